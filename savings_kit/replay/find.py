"""Find a saving in runs that were already paid for."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from savings_kit import checks, wording
from savings_kit.comparison import findings
from savings_kit.comparison.challenges import PairedChallenges
from savings_kit.comparison.settings import (
    Settings,
    arm_names,
    choose_baseline,
    refuse_two_spellings,
    settings_for,
)
from savings_kit.comparison.totals import pair, require_evidence
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.finding_codes import Trait, has_trait
from savings_kit.findings import Finding, parts_of, with_cure
from savings_kit.io.formats.exports import Export
from savings_kit.io.proposal.propose import propose
from savings_kit.io.proposal.refusal import explaining
from savings_kit.io.sources import Source, load
from savings_kit.io.tables.arrow_streams import as_frame
from savings_kit.option_declaration import lists_options, only, refuse_unknown, resolved
from savings_kit.options import FindOptions, ReadOptions, ReplayOptions
from savings_kit.replay import judging, policies
from savings_kit.replay.challenging import Challenged, challenged
from savings_kit.replay.policies import Checker, Policy
from savings_kit.replay.result import Savings
from savings_kit.stats.multiplicity import confidence_of_each
from savings_kit.stats.resampled import COST
from savings_kit.stats.verdict import MINIMUM_CASES


@lists_options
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
    checker = _checker(chosen)
    source, export = with_an_arm(as_frame(runs), options)
    with explaining(source, options, ["baseline"], needs_grade=True):
        return _search(export or load(source, only(ReadOptions, options)), options, checker, chosen["spend"])


def _search(
    export: Export, options: Mapping[str, Any], checker: Checker | None, spend: float | str | None
) -> Savings:
    baseline = _baseline_of(export.runs, options.get("baseline"))
    settings = replace(_settings(export, options, baseline, f"{baseline} with a cap"), variant_is_a_copy=True)
    own = require_evidence(policies.beside_itself(export.runs, settings), "A replay")
    others, left_out = _other_arms(export, options, baseline, checker)
    every = [*policies.caps(own, settings), *others]
    rule = settings.rule.changed(confidence=confidence_of_each(settings.rule.confidence, max(1, len(every))))
    table = judging.judged(every, rule)
    savings = [challenged(every[place], table.loc[place]) for place in table.index[table["is_saving"]]]
    table["proven"] = table.index.isin([each.row.name for each in savings if not each.doubts])
    answer = _best_of(savings) or _lead(every, table, rule.margin)
    about_runs = answer.findings if answer else findings.gathered(own, settings, ())
    return Savings(
        baseline=baseline,
        margin=rule.margin,
        confidence=settings.rule.confidence,
        seed=rule.seed,
        method_version=rule.method.version,
        currency=own.currency,
        cost_basis=(answer.policy.settings if answer else settings).options["cost_basis"],
        policies=table[[*judging.COLUMNS, "proven"]].reset_index(drop=True),
        findings=(*_passed_over(savings, answer), *about_runs, *left_out),
        own=own,
        rule=rule,
        replayed=every,
        table=table,
        chosen=answer,
        spend=_spend(spend, own.currency),
        checker=checker,
        input_may_hold_cache=PairedChallenges(own, settings).input_may_hold_cache,
    )


def _baseline_of(runs: pd.DataFrame, named: str | None) -> str:
    arms = arm_names(runs)
    for place, arm in enumerate(arms):
        refuse_two_spellings(arm, arms[place + 1 :])
    return choose_baseline(runs, named or (arms[0] if len(arms) == 1 else None))


def _settings(export: Export, options: Mapping[str, Any], baseline: str, variant: str) -> Settings:
    settings = settings_for(export, {**options, "method": "robust"}, (baseline, variant))
    if settings.rule.grading != "pass":
        raise InputError(
            "A replay needs runs that pass or fail. For scores, give the lowest that passes with threshold= or "
            "--threshold."
        )
    # The resamples that an export states were enough for its one interval, and not for the tails of many.
    are_chosen = options.get("resamples") is not None
    return replace(settings, rule=replace(settings.rule, are_resamples_chosen=are_chosen))


def _spend(given: float | str | None, currency: str) -> tuple[float, str] | None:
    if given is None:
        return None
    amount, sign = checks.money("spend", given)
    return amount, sign or currency


def with_an_arm(source: Source, options: Mapping[str, Any]) -> tuple[Source, Export | None]:
    """The source, and its runs if they read as they are. One that names no arm holds the baseline's runs."""
    with suppress(InputError, ConfigurationError):
        return source, load(source, only(ReadOptions, options))
    if isinstance(source, Mapping) or "arm" not in propose(source, options).lacking:
        return source, None
    one_arm: dict[str, Any] = {options.get("baseline") or "baseline": source}
    return one_arm, None


def _checker(chosen: Mapping[str, Any]) -> Checker | None:
    if chosen["false_accepts"] is not None:
        return Checker(chosen["false_accepts"], chosen["false_rejects"] or 0.0, chosen["check_cost"] or 0.0)
    if chosen["false_rejects"] is not None or chosen["check_cost"] is not None:
        raise ConfigurationError(
            "A checker needs false_accepts too: the share of wrong answers that it passes."
        )
    return None


def _other_arms(
    export: Export, options: Mapping[str, Any], baseline: str, checker: Checker | None
) -> tuple[list[Policy], list[Finding]]:
    found: list[Policy] = []
    left_out = []
    for arm in (arm for arm in arm_names(export.runs) if arm != baseline):
        with_arm = _settings(export, options, baseline, arm)
        paired = pair(export.runs, with_arm)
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


def _best_of(savings: Sequence[Challenged]) -> Challenged | None:
    """The first that is in no doubt, or else the first of all."""
    return min(savings, key=lambda each: bool(each.doubts), default=None)


def _lead(every: Sequence[Policy], table: pd.DataFrame, margin: float) -> Challenged | None:
    leads = judging.leads(table, margin)
    return challenged(every[leads.index[0]], leads.iloc[0]) if len(leads) else None


def _passed_over(savings: Sequence[Challenged], answer: Challenged | None) -> Iterator[Finding]:
    """Whoever settles the doubt about the best saving would get another answer."""
    if savings and (best := savings[0]) is not answer:
        doubt, less = best.doubts[0], wording.rounded(best.row["change"])
        fact = f"{best.policy.name}: each success would cost {less} less, but that is in doubt. {parts_of(doubt).fact}"
        cure = parts_of(doubt).cure
        if not has_trait(doubt.code, Trait.NEVER_ACCEPTED):
            cure += f" If you have looked into it and the runs are right, say so with --accept {doubt.code}."
        yield with_cure("policy_in_doubt", fact, cure.strip())
