"""What could make a comparison wrong, and what else its reader should know."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from savings_kit import checks, schema, wording
from savings_kit.answer import METHOD_WORDS
from savings_kit.challenges.readings import (
    FREE,
    INPUT,
    READ,
    USUAL_PRICES,
    WRITE,
    Challenge,
    Records,
    Sums,
    Usage,
    cache,
    errors,
    free_passes,
    input_with_cache,
    lost_to_errors,
    other_costs,
    other_grades,
    other_tokens,
    rival_in,
    running_totals,
    to_sum,
)
from savings_kit.challenges.trials import Trial, doubts_from
from savings_kit.comparison.pair import (
    COST_UNKNOWN,
    UNPAIRED,
    WHY_LEFT_OUT,
    Paired,
    Settings,
    cure_for_no_costs,
)
from savings_kit.effect import Effect, Measure
from savings_kit.findings import Finding, Trait, accepting, has_trait, with_cure
from savings_kit.options import GateOptions
from savings_kit.stats import implied_prices, suite
from savings_kit.stats.intervals import Flags, Floats, Ints, z_score
from savings_kit.stats.paired import Ratio, log_ratio_spread
from savings_kit.stats.resampling import BASELINE, COST, PASSES, RUNS, VARIANT
from savings_kit.tables.column_words import names_an_experiment

_MOST_UNPAIRED = 0.1  # of an arm's runs. Above it, absent runs go by the code `cases_unpaired`
_PLACEHOLDER = 1e-4  # of the median cost: a run that costs less has no real price
_FEWEST_UNEVEN = 0.2  # of the cases, for their rows to be the steps of one run


class PairedChallenges:
    """For runs of which some count."""

    def __init__(self, paired: Paired, settings: Settings) -> None:
        self._paired, self._settings = paired, settings
        self._names, self._arm = (settings.baseline, settings.variant), paired.arm[paired.rows]
        self._pools_runs = settings.rule.method.name == "standard"
        self._rows = {"runs": RUNS, "passes": PASSES, "cost": COST}
        self._rows |= {kind: paired.token_rows[kind] for kind in paired.known_token_kinds}
        if paired.seconds_row is not None:
            self._rows["seconds"] = paired.seconds_row
        self.own = self._summed(paired.totals[list(self._rows.values())])

    def _summed(self, totals: Floats) -> Sums:
        """From (quantity, arm, case), less the cases that an arm has no run of."""
        totals = totals[..., (totals[RUNS] > 0).all(axis=0)]
        weighed = totals if self._pools_runs else totals / totals[RUNS]
        return dict(zip(self._rows, weighed.sum(axis=-1), strict=True))

    def __iter__(self) -> Iterator[Challenge]:
        paired, own, records = self._paired, self.own, self._records()
        lost = lost_to_errors(records) if records.cost.any() else np.zeros(len(self._arm), bool)
        weights = 1.0 if self._pools_runs else 1 / paired.totals[RUNS].ravel()[paired.cells]
        evidence = {key: self._by_arm(values * weights) for key, values in to_sum(records, lost)}
        yield from other_costs(own, evidence)
        yield from running_totals(own, evidence)
        yield from other_grades(own, evidence)
        if {"input", "output"} & own.keys():
            is_computed = self._settings.options["cost_basis"] == "computed"
            is_explained = (
                self._usage.prices != USUAL_PRICES
            ).any()  # by the tokens that were read, and no others
            yield from other_tokens(
                own, evidence, self._usage, costs_are_computed=is_computed or bool(is_explained)
            )
            if self.input_may_hold_cache:
                yield input_with_cache(own, self._usage, costs_are_computed=is_computed)
        if lost.any():
            yield errors(self._without(lost), self._by_arm(lost), self._names)
        yield from free_passes(
            own, evidence, self._by_arm((records.cost < records.free_below) & ~lost), self._names
        )
        if not paired.provenance.knows_every_run:
            yield from self._absent()
        if not paired.provenance.ran_side_by_side:
            yield from self._cache()

    def _by_arm(self, values: Floats | Flags) -> Floats:
        return np.asarray(np.bincount(self._arm, values, 2), float)

    def _records(self) -> Records:
        paired = self._paired
        rivals = {
            rival: paired.runs[name].to_numpy(float, na_value=np.nan)[paired.rows]
            for name in paired.runs.columns
            if (rival := rival_in(name))
        }
        quality = None if self._settings.rule.grading == "none" else paired.by_run[PASSES]
        cost = paired.by_run[COST]  # in ascending order
        free_below = float(np.fmax(FREE, _PLACEHOLDER * cost[len(cost) // 2]))
        return Records(cost, quality, rivals, paired.has_status("error")[paired.rows], free_below)

    def _without(self, lost: Flags) -> Sums:
        """A case keeps its weight, and goes from both arms if one has no run of it left. So the mix of cases stays."""
        paired = self._paired
        values, cells = paired.by_run[list(self._rows.values())][:, ~lost], paired.cells[~lost]
        left = np.stack([np.bincount(cells, each, 2 * len(paired.cases)).reshape(2, -1) for each in values])
        return self._summed(left * paired.totals[RUNS] / np.maximum(left[RUNS], 1))

    @cached_property
    def _tokens(self) -> Floats:
        """(run, kind), with 0 for a kind that is unknown."""
        by_run, none = self._paired.by_run, np.zeros(len(self._arm))
        return np.column_stack(
            [by_run[self._rows[kind]] if kind in self._rows else none for kind in schema.TOKEN_KINDS]
        )

    @cached_property
    def _usage(self) -> Usage:
        cost = self._paired.by_run[COST]
        prices = [
            implied_prices.in_proportion(
                self._tokens[self._arm == arm], cost[self._arm == arm], USUAL_PRICES[arm]
            )
            for arm in (0, 1)
        ]
        return Usage.of(self.own, np.array(prices))

    @cached_property
    def input_may_hold_cache(self) -> bool:
        if "input" not in self.own or self._paired.provenance.input_is_apart:
            return False
        cached = self._tokens[:, READ] + self._tokens[:, WRITE]
        return bool(cached.any() and (self._tokens[:, INPUT] >= cached).all())

    def _cache(self) -> Iterator[Challenge]:
        """Where the input may hold the cache, both readings are tried, and the one that moves the cost more counts."""
        if not self.own.keys() >= {"input", "output", "cache_read"} or np.isnan(self.own["cost"]).any():
            return
        readings = (
            [self._usage, Usage(self._usage.with_cache_apart())]
            if self.input_may_hold_cache
            else [self._usage]
        )
        tried = [each for usage in readings for each in cache(self.own, usage, self._names)]
        if tried and self.own["cost"].all():
            yield max(tried, key=lambda each: each.sums["cost"][1] / each.sums["cost"][0])

    @cached_property
    def _made(self) -> Floats:
        """(quantity, arm, case), of every case, paired or not."""
        paired = self._paired
        rows = np.flatnonzero(np.isin(paired.left_out, [0, WHY_LEFT_OUT.index(UNPAIRED)]))
        values = {"runs": np.ones(len(paired.arm)), "passes": paired.quality, "cost": paired.cost}
        for name in list(self._rows)[len(values) :]:
            column = name if name == "seconds" else f"{name}_tokens"
            values[name] = paired.runs[column].to_numpy(float, na_value=np.nan)
        return np.stack([self._by_cell(rows, each[rows]) for each in values.values()])

    def _by_cell(self, rows: Ints | Flags, values: Floats | None = None) -> Floats:
        paired, cases = self._paired, int(self._paired.case.max()) + 1
        cells = paired.arm[rows] * cases + paired.case[rows]
        return np.asarray(np.bincount(cells, values, 2 * cases), float).reshape(2, cases)

    @cached_property
    def absent(self) -> Floats:
        """(arm, case): how many fewer runs an arm has than the other. Those that the user left out are not absent."""
        why = [UNPAIRED, COST_UNKNOWN, *(["error"] if self._settings.chose_errors else [])]
        there = self._by_cell(np.isin(self._paired.left_out, [0, *map(WHY_LEFT_OUT.index, why)]))
        missing: Floats = there.max(axis=0) - there
        return missing

    def _absent(self) -> Iterator[Challenge]:
        if not self.absent.any():
            return
        made, counts = self._made, self.absent.sum(axis=1)
        with np.errstate(all="ignore"):
            means = made / made[RUNS]
        means = np.where(made[RUNS] > 0, means, means[:, ::-1])
        means[PASSES] = 0
        filled = made + np.where(self.absent > 0, self.absent * means, 0)
        filled[RUNS] *= (
            ~np.isnan(filled[COST]) | np.isnan(self.own["cost"]).any()
        )  # no blank may hide the others
        lone = np.bincount(
            self._paired.arm[self._paired.left_out == WHY_LEFT_OUT.index(UNPAIRED)], minlength=2
        )
        code = (
            "cases_unpaired"
            if (lone > _MOST_UNPAIRED * np.bincount(self._paired.arm)).any()
            else "runs_absent"
        )
        seen = " ".join(
            f"{self._names[arm]} lacks {wording.count(int(counts[arm]), 'run')} that {self._names[1 - arm]} has, in "
            f"{wording.count(int((self.absent[arm] > 0).sum()), 'case')}."
            for arm in np.flatnonzero(counts)
        )
        cure = "Give every run that was made, failed ones too, each as one row."
        yield Challenge(code, "if the absent runs failed", self._summed(filled), seen, cure)
        totals = self._paired.totals[list(self._rows.values())]
        if (totals[RUNS, 0] != totals[RUNS, 1]).mean() >= _FEWEST_UNEVEN:
            totals[[RUNS, PASSES]] /= totals[RUNS]
            yield Challenge(
                code, "if a case's rows are the steps of one run", self._summed(totals), seen, cure
            )


_FEWEST_CASES = 5  # that match, so that a rare fallback is not taken for a design
_FEWEST_CROSSED = (
    2 / 3
)  # of the cases with several values of a label. A router's choices match in a third at most


def about_design(paired: Paired, settings: Settings) -> Iterator[Finding]:
    if len(paired.cases):
        yield from _lost_to_one_arm(paired, (settings.baseline, settings.variant))
        yield from _mixed_experiments(paired)


def about_gaps(paired: Paired, names: tuple[str, str]) -> str:
    """Names the arm that lacks a case, though it is the other's runs that are left out."""
    lone = paired.left_out == WHY_LEFT_OUT.index(UNPAIRED)
    cases = {
        arm: paired.runs["case"][lone & (paired.arm == arm)].nunique() for arm in np.unique(paired.arm[lone])
    }
    return ", and ".join(
        f"{names[1 - arm]} has no run that counts for {wording.count(number, 'case')} that {names[arm]} ran"
        for arm, number in cases.items()
    )


def _lost_to_one_arm(paired: Paired, names: tuple[str, str]) -> Iterator[Finding]:
    """The pairs of a comparison that we ran, which were left out because one of their runs could not be made."""
    if "reason" not in paired.runs or not (skipped := paired.has_status("skipped")).any():
        return
    alone = skipped & (paired.runs["reason"] == schema.PAIR_COULD_NOT_RUN).to_numpy(bool, na_value=False)
    lost, runs = np.bincount(paired.arm[alone], minlength=2), np.bincount(paired.arm, minlength=2)
    for arm in np.flatnonzero(lost > _MOST_UNPAIRED * runs):
        yield Finding(
            "cases_unpaired",
            f"{names[1 - arm]} could not make {lost[arm]:,} of the {runs[arm]:,} runs that {names[arm]} made, so those "
            "count for neither. If they were the hard or the dear ones, the answer is wrong.",
        )


def _mixed_experiments(paired: Paired) -> Iterator[Finding]:
    runs = paired.runs
    labels = [
        name for name in runs.columns if name == "model" or not (name in schema.RUNS.names or rival_in(name))
    ]
    if not labels:
        return
    runs = runs[paired.counted]
    are_told_apart = (
        "repeat" in runs and runs.dropna(subset="repeat").duplicated(["case", "arm", "repeat"]).any()
    )
    for name in (name for name in labels if are_told_apart or names_an_experiment(name)):
        mixed = _under_several_values(runs, name)
        if len(mixed) and (are_told_apart or _is_crossed(runs, name)):
            yield with_cure(
                "mixed_experiments",
                f"{wording.count(mixed['case'].nunique(), 'case')} ran on both versions under several values "
                f"of {name}: {checks.listing(sorted(mixed[name].unique()), most=6)}. They are pooled here as repeats, "
                "so the answer may hold for none of them.",
                f"Look at one at a time, as with --where {name}=VALUE.",
            )
            return


def _under_several_values(runs: pd.DataFrame, name: str) -> pd.DataFrame:
    """Each case and value that both arms ran, of the cases that have several such."""
    ran = runs[["case", "arm", name]].dropna().drop_duplicates()
    ran = ran[~ran[name].str.contains(" + ", regex=False)]  # one run that used several models
    in_both = ran[ran.duplicated(["case", name])]
    return in_both[in_both.duplicated("case", keep=False)]


def _is_crossed(runs: pd.DataFrame, name: str) -> bool:
    """A design gives both arms the same values of a label, equally often. A router or a fallback does not."""
    counts = runs.groupby(["case", name, "arm"]).size().unstack(fill_value=0)
    is_matched = (counts.iloc[:, 0] == counts.iloc[:, 1]).groupby("case")
    of_several = is_matched.all()[is_matched.size() > 1]
    is_enough = of_several.sum() >= min(_FEWEST_CASES, runs["case"].nunique())
    return bool(is_enough and of_several.mean() > _FEWEST_CROSSED)


_USUAL_COST_MARGIN = GateOptions.declared["cost_margin"].default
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


def cap(cost: Ratio, runs: int) -> float:
    """As a multiple of the average run of the variant, which made `runs`."""
    totals = cost.totals
    if totals.rule.method.needs_moments:
        variance = totals.over_cases(lambda each: suite.log_ratio_parts(each, cost.top, cost.bottom))[0].sum()
    else:
        variance = totals.over_cases(lambda each: log_ratio_spread(each, cost.top, cost.bottom))[0]
    change = math.log(cost.observed[VARIANT] / cost.observed[BASELINE])
    return float(runs * (change**2 / z_score(totals.rule.confidence) ** 2 - variance) / abs(change))


def sentence(cost: Ratio, paired: Paired) -> str:
    """For a measured saving."""
    costs = paired.by_run[COST][paired.cells >= len(paired.cases)]
    if not costs.any():
        return ""
    times, seen = cap(cost, len(costs)), costs.max() / costs.mean()
    if times < seen:
        return (
            f"The runs are too few to rule out rare, very dear ones: the dearest seen cost {seen:.1f} times the "
            "average."
        )
    return (
        f"The saving holds as long as no run can cost more than {times:,.1f} times the average, or "
        f"{wording.money(times * costs.mean(), paired.currency, total=True)}; the dearest seen was {seen:.1f} times."
    )
