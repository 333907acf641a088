"""What a reader should know about the runs behind a verdict."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from savings_kit import schema, wording
from savings_kit.challenges.trials import Trial, doubts_from
from savings_kit.comparison.doubts import about_design, about_gaps
from savings_kit.comparison.settings import Settings
from savings_kit.comparison.totals import COST_UNKNOWN, WHY_LEFT_OUT, Paired, cure_for_no_costs
from savings_kit.effect import Effect, Measure
from savings_kit.finding_codes import Trait, has_trait
from savings_kit.findings import Finding, accepting, with_cure
from savings_kit.method_words import METHOD_WORDS
from savings_kit.option_declaration import declared
from savings_kit.options import GateOptions
from savings_kit.stats.arrays import Flags
from savings_kit.stats.resampled import BASELINE, RUNS

_USUAL_COST_MARGIN = declared(GateOptions)["cost_margin"].default
_AS = {"pass": "as failures", "score": "with the lowest score", "none": "as runs"}


@dataclass(frozen=True)
class _Words:
    """How some of the runs are named."""

    paired: Paired
    settings: Settings

    def by_arm(self, flags: Flags) -> str:
        before, after = np.bincount(self.paired.arm[flags], minlength=2)
        if self.settings.variant_is_a_copy:
            return f"{wording.count(int(before), 'run')} of {self.settings.baseline}"
        runs = wording.count(int(before + after), "run")
        return f"{runs} ({before:,} of {self.settings.baseline}, {after:,} of {self.settings.variant})"

    def spend(self, flags: Flags) -> str:
        if self.settings.variant_is_a_copy:
            flags = flags & (self.paired.arm == BASELINE)
        costs = np.sort(self.paired.cost[flags])
        known = wording.money(float(np.nansum(costs)), self.paired.currency, total=True)
        if np.isnan(costs).all():
            return "an unknown amount"
        return f"{known} and an unknown amount more" if np.isnan(costs).any() else known


def gathered(
    paired: Paired, settings: Settings, trials: Sequence[Trial], more: Iterable[Finding] = ()
) -> tuple[Finding, ...]:
    """The doubts first, and last what the source itself gave. Those that the user accepts are marked."""
    found = [*doubts_from(trials), *about_design(paired, settings)]
    found += _about_runs(paired, settings, {each.code for each in found})
    of_the_source = [
        each for each in paired.provenance.findings if not has_trait(each.code, Trait.RECOMPUTED)
    ]
    return accepting(dict.fromkeys([*found, *more, *of_the_source]), settings.options["accept"] or ())


def _about_runs(paired: Paired, settings: Settings, doubts: set[str]) -> Iterator[Finding]:
    words = _Words(paired, settings)
    if (errors := paired.counted & paired.has_status("error")).any():
        yield Finding(
            "errors_counted",
            f"{words.by_arm(errors)} ended in an error or had no grade, and cost {words.spend(errors)}. "
            f"Such runs count {_AS[settings.rule.grading]}, and their cost counts.",
        )
    yield from _unknown_costs(paired, settings, words)
    yield from _free_runs(paired, words, doubts)
    yield from _left_out(paired, settings, words, doubts)
    if paired.seconds_row is None and "seconds" in paired.runs:
        untimed = paired.counted & paired.runs["seconds"].isna().to_numpy()
        if 0 < untimed.sum() < paired.counted.sum():
            yield Finding(
                "time_partly_known", f"The time is unknown for {words.by_arm(untimed)}, so none is compared."
            )
    if settings.options["goal"] == "saving" and settings.options["cost_margin"] != _USUAL_COST_MARGIN:
        yield Finding("cost_margin_unused", "The cost margin changes nothing, unless the goal is no_worse.")
    yield from _repeats(paired, settings)


def _unknown_costs(paired: Paired, settings: Settings, words: _Words) -> Iterator[Finding]:
    if (unknown := paired.counted & np.isnan(paired.cost)).any():
        cure = (
            'Fill it in, or leave those cases out with missing_cost="drop_cases" (--missing-cost drop_cases).'
        )
        if unknown.sum() == paired.counted.sum():
            cure = cure_for_no_costs(paired)
        yield with_cure(
            "missing_cost", f"The cost is unknown for {words.by_arm(unknown)}, so no saving is stated.", cure
        )
    if np.isnan(paired.cost).all():
        yield from _partly_known_tokens(paired, settings)
    if (dropped := paired.left_out == WHY_LEFT_OUT.index(COST_UNKNOWN)).any():
        yield Finding(
            "missing_cost",
            f"Cases with a run of unknown cost are left out of both arms: {words.by_arm(dropped)}. "
            "If the runs with no cost were unusually dear or cheap, the result is biased.",
        )


def _free_runs(paired: Paired, words: _Words, doubts: set[str]) -> Iterator[Finding]:
    free = paired.counted & (paired.cost == 0)
    if not free.any():
        return
    if "zero_cost_passes" not in doubts and (free & paired.passed).any() and (paired.cost > 0).any():
        yield Finding(
            "few_zero_cost_passes",
            f"{words.by_arm(free & paired.passed)} succeeded at no cost. At the usual cost, they would not change the "
            "answer.",
        )
    if (free_failures := free & ~paired.passed).any():
        yield Finding(
            "zero_cost_failures",
            f"{words.by_arm(free_failures)} failed at no cost. That is often a quota or an outage, and not the agent's "
            "doing, yet it lowers that version's pass rate.",
        )
    if (suspect := free & _has_tokens(paired)).any():
        yield Finding(
            "zero_cost_with_tokens",
            f"{words.by_arm(suspect)} used tokens and cost exactly 0. The 0 is kept. If it stands for a missing price, "
            "leave the cost blank.",
        )


def _left_out(paired: Paired, settings: Settings, words: _Words, doubts: set[str]) -> Iterator[Finding]:
    left_out = ~paired.counted
    if settings.variant_is_a_copy and left_out.any():
        yield Finding(
            "not_replayed", f"Left out: {words.by_arm(left_out)}, which cost {words.spend(left_out)}."
        )
    if not np.ptp(np.bincount(paired.arm[left_out], minlength=2)):
        return
    text = f"Left out: {words.by_arm(left_out)}, which cost {words.spend(left_out)}."
    if not doubts & {"cases_unpaired", "runs_absent"}:  # which say more
        gaps = (
            about_gaps(paired, (settings.baseline, settings.variant))
            or "The arms did not lose equally many runs"
        )
        text = f"{gaps}. {text} If those were the hard or dear ones, the arm that lost them is flattered."
    yield Finding("uneven_exclusions", text)


def _repeats(paired: Paired, settings: Settings) -> Iterator[Finding]:
    method, runs = settings.rule.method, paired.totals[RUNS]
    if uneven := int((runs[0] != runs[1]).sum()):
        said = METHOD_WORDS[method.name]
        text = f"The arms ran unequally often in {wording.count(uneven, 'case')}. {said.uneven_repeats}"
        yield with_cure("uneven_repeats", text, said.uneven_repeats_cure)


def _partly_known_tokens(paired: Paired, settings: Settings) -> Iterator[Finding]:
    """With no cost at all, tokens are all that there is, and one blank count would leave nothing to see."""
    kinds = [kind for kind in schema.TOKEN_KINDS if kind in paired.token_rows]
    counts = paired.totals[[paired.token_rows[kind] for kind in kinds]] / paired.totals[RUNS]
    is_known = ~np.isnan(counts).any(axis=(0, 1))
    if is_known.all() or not is_known.any() or "total" in paired.token_rows:
        return
    sums = dict(zip(kinds, counts[..., is_known].sum(axis=-1), strict=True))
    sums["all"] = np.sum(list(sums.values()), axis=0)
    changes = [
        f"{kind.replace('_', ' ')} {wording.less_or_more(after / before - 1)}"
        for kind, (before, after) in sums.items()
        if before
    ]
    recorded = [
        f"{kind.replace('_', ' ')} "
        + " against ".join(
            wording.tokens(paired.runs[f"{kind}_tokens"][paired.counted & (paired.arm == arm)].sum())
            for arm in (1, 0)
        )
        for kind in kinds
    ]
    yield Finding(
        "tokens_partly_known",
        f"Some token counts are blank in {wording.count(int((~is_known).sum()), 'case')}, so no figure covers all. "
        f"In the other {is_known.sum():,}, {settings.variant} used these tokens: {', '.join(changes)}. Every "
        f"count that was recorded adds up to: {', '.join(recorded)}.",
    )


def _has_tokens(paired: Paired) -> Flags:
    counts = paired.runs[[name for name in schema.TOKEN_COLUMNS if name in paired.runs]]
    return np.asarray((counts.to_numpy(float, na_value=0) > 0).any(axis=1))


def about_tokens(effect: Effect, kinds: list[str]) -> Iterator[Finding]:
    """Of the known `kinds` together. It speaks of the bill only where that moved as the cost of a success did."""
    tokens, cost, per = effect.tokens.get("all", Measure()).relative, effect.cost.change, effect.per
    if tokens.value is None or tokens.high is None or cost.value is None or cost.high is None:
        return
    if tokens.value < 0 <= cost.value:
        what = "bill" if np.sign(effect.per_run.value or 0) == np.sign(cost.value) else f"cost for each {per}"
        bill = f"a higher {what}" if cost.value > 0 else f"the same {what}"
    elif tokens.high < 0 <= cost.high:
        what = "bill" if (effect.per_run.high or 0) >= 0 else f"cost for each {per}"
        bill = f"a {what} not shown to be lower"
    else:
        return
    counted = ", ".join(kind.replace("_", " ") for kind in kinds)
    yield Finding(
        "tokens_down_bill_not",
        f"The variant has fewer tokens, but {bill}: it used {wording.percent(-tokens.value)} fewer tokens per {per} "
        f"({counted}). Tokens differ in price, and cached ones are the cheapest, so fewer tokens are no saving.",
    )
