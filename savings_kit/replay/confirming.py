"""The new runs that would probably confirm a lead, by the planner."""

from dataclasses import replace

import numpy as np

from savings_kit.planning.pilot import Study, pilot_of
from savings_kit.planning.settling import Settlement, settlement_of
from savings_kit.replay import policies
from savings_kit.replay.policies import Checker, Policy
from savings_kit.stats.population import Pilot
from savings_kit.stats.resampled import BASELINE, VARIANT
from savings_kit.stats.rule import Rule


def cheapest_to_confirm(policy: Policy, searched_by: Rule) -> Settlement | None:
    """A switch is confirmed by a comparison. A cap or a cascade is confirmed by another search, on new runs of the
    arms that it replays, and only those are paid for."""
    paired = policies.capped(policy) if policy.kind == "cap" else policy.paired
    pilot = pilot_of(paired, is_scored=False)
    cost_of_a_case = float(pilot.costs[BASELINE] if policy.kind == "cap" else pilot.costs.sum())
    if policy.checker:
        pilot = _as_cascade(pilot, policy.checker, searched_by.seed)
    if not (pilot.costs.all() and pilot.rates.all()):
        return None
    rule = policy.settings.rule if policy.kind == "switch" else searched_by
    study = Study(pilot, rule, paired.currency, (), pilot_cases=len(paired.cases))
    study = study.as_observed()
    if policy.kind == "cap":  # it can only lose successes, so no part of a fall is put down to luck
        study = replace(study.assuming("observed", "observed", 0.0), is_saving_observed=True)
    way = settlement_of(study)
    if way is None or policy.kind == "switch":
        return way
    return replace(way, spend=way.cases * way.repeats * cost_of_a_case)


def _as_cascade(pilot: Pilot, checker: Checker, seed: int) -> Pilot:
    """The planner needs whole runs, so the checker's mistakes are drawn. Each cheap run falls back on the baseline's
    run of the same case and repeat."""
    runs = pilot.runs.min(axis=0)
    ran = np.arange(pilot.cost.shape[-1]) < runs[:, None]
    passed, cost = pilot.passed * ran, pilot.cost * ran
    chance_to_stand = np.where(passed[VARIANT] > 0, 1 - checker.false_rejects, checker.false_accepts)
    stands = np.random.default_rng(seed).random(ran.shape) < chance_to_stand
    passed[VARIANT] = np.where(stands, passed[VARIANT], passed[BASELINE])
    cost[VARIANT] += checker.cost * ran + np.where(stands, 0, cost[BASELINE])
    return Pilot(passed, cost, np.stack([runs, runs]))
