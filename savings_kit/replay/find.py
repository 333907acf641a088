"""Find a saving in runs that were already paid for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from savings_kit import checks
from savings_kit.comparison.compare import analyse
from savings_kit.comparison.settings import Settings, arm_names, choose_baseline, settings_for
from savings_kit.comparison.totals import pair, require_evidence
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.io.formats.exports import Export
from savings_kit.io.proposal.propose import propose
from savings_kit.io.proposal.refusal import explains_refusals
from savings_kit.io.sources import Source, load
from savings_kit.option_declaration import lists_options, only, refuse_unknown, resolved
from savings_kit.options import FindOptions, ReadOptions, ReplayOptions
from savings_kit.replay import judging, policies
from savings_kit.replay.policies import Checker, Policy
from savings_kit.replay.result import Savings, SavingsFacts
from savings_kit.stats.multiplicity import confidence_of_each
from savings_kit.stats.resampled import COST
from savings_kit.stats.verdict import MINIMUM_CASES

_LEAST_LEAD = 0.02  # a smaller saving is not worth confirming


@lists_options
@explains_refusals(arms=["baseline"])
def find_savings(runs: Source, **options: Unpack[FindOptions]) -> Savings:
    """Which change would save money? Replay caps, switches and cascades, allowing for their number.

    Args:
        runs: Anything that `compare` takes. One arm is enough.
        **options: Those of `FindOptions`.

    Returns:
        A result with every one of the `policies`, and the `best` that is proven.

    Raises:
        InputError: The runs cannot be read, do not pass or fail, or the baseline lacks a cost.
        ConfigurationError: An option is wrong, or it is not clear which arm is the baseline.

    Examples:
        >>> import savings_kit as sk
        >>> sorted(set(sk.find_savings(sk.example()).policies["kind"]))  # simulated runs
        ['cap', 'switch']
    """
    refuse_unknown(FindOptions, options)
    chosen = resolved(ReplayOptions, only(ReplayOptions, options))
    checker, export = _checker(chosen), _open(runs, options)
    arms = arm_names(export.runs)
    baseline = choose_baseline(export.runs, options.get("baseline") or (arms[0] if len(arms) == 1 else None))
    given = {**options, "method": "robust", "method_version": 3}
    settings = settings_for(export, given, (baseline, f"{baseline} with a cap"))
    if settings.rule.grading != "pass":
        raise InputError("A replay needs runs that pass or fail. For scores, give the threshold that passes.")
    own = require_evidence(policies.beside_itself(export.runs, settings), "A replay")
    others, left_out = _other_arms(export.runs, settings, checker)
    every = [*policies.caps(own, settings), *others]
    rule = settings.rule.changed(confidence=confidence_of_each(settings.rule.confidence, max(1, len(every))))
    table = judging.judged(every, rule)
    place = _answer_in(table, rule.margin)
    behind = None
    if place is not None:
        behind = judging.as_comparison(every[place], replace(every[place].settings, rule=rule))
    currency = own.provenance.currency or "$"
    spend = None
    if chosen["spend"] is not None:
        amount, sign = checks.money("spend", chosen["spend"])
        spend = amount, sign or currency
    return Savings(
        baseline=baseline,
        margin=rule.margin,
        confidence=settings.rule.confidence,
        seed=rule.seed,
        method_version=rule.method.version,
        currency=currency,
        policies=table[judging.COLUMNS].reset_index(drop=True),
        findings=(*(behind or analyse(own.runs, settings).result).findings, *left_out),
        _facts=SavingsFacts(
            own, table, None if place is None else table.loc[[place]].iloc[0], behind, checker, spend
        ),
    )


def _open(source: Source, options: Mapping[str, Any]) -> Export:
    """A source that names no arm holds the baseline's runs."""
    reading = only(ReadOptions, options)
    try:
        return load(source, reading)
    except (InputError, ConfigurationError):
        if isinstance(source, Mapping) or "arm" not in propose(source, options).lacking:
            raise
    one_arm: dict[str, Any] = {options.get("baseline") or "baseline": source}
    return load(one_arm, reading)


def _checker(chosen: Mapping[str, Any]) -> Checker | None:
    if chosen["false_accepts"] is not None:
        return Checker(chosen["false_accepts"], chosen["false_rejects"] or 0.0, chosen["check_cost"] or 0.0)
    if chosen["false_rejects"] is not None or chosen["check_cost"] is not None:
        raise ConfigurationError(
            "A checker needs false_accepts too: the share of wrong answers that it passes."
        )
    return None


def _other_arms(
    runs: pd.DataFrame, settings: Settings, checker: Checker | None
) -> tuple[list[Policy], list[Finding]]:
    found: list[Policy] = []
    left_out = []
    for arm in (arm for arm in arm_names(runs) if arm != settings.baseline):
        with_arm = replace(settings, variant=arm)
        paired = pair(runs, with_arm)
        if len(paired.cases) < MINIMUM_CASES:
            left_out.append(
                Finding("not_replayed", f"{arm} was not replayed: it shares too few cases with the baseline.")
            )
        elif np.isnan(paired.totals[COST]).any():
            left_out.append(
                Finding("not_replayed", f"{arm} was not replayed: some of its costs are unknown.")
            )
        else:
            found += policies.with_arm(paired, with_arm, checker)
    return found, left_out


def _answer_in(table: pd.DataFrame, margin: float) -> int | None:
    """The best proven policy. Or else a lead: the cheapest whose observed fall leaves room to prove it."""
    leads = table[(table["change"] < -_LEAST_LEAD) & (table["pass_rate_change"] > -margin / 2)]
    return next((int(place) for place in (*table.index[table["proven"]], *leads.index)), None)
