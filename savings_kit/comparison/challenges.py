"""The challenges of a paired comparison. Its sums weigh the cases as its method does."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from savings_kit import schema, wording
from savings_kit.challenges import columns, runs, tokens
from savings_kit.challenges.challenge import Challenge, Sums
from savings_kit.challenges.evidence import FREE, Records, lost_to_errors, to_sum
from savings_kit.challenges.rivals import rival_in
from savings_kit.challenges.tokens import USUAL_PRICES, Usage
from savings_kit.comparison.settings import Settings
from savings_kit.comparison.totals import COST_UNKNOWN, UNPAIRED, WHY_LEFT_OUT, Paired
from savings_kit.stats import implied_prices
from savings_kit.stats.arrays import Flags, Floats, Ints
from savings_kit.stats.resampled import COST, PASSES, RUNS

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
        yield from columns.other_costs(own, evidence)
        yield from columns.running_totals(own, evidence)
        yield from columns.other_grades(own, evidence)
        if {"input", "output"} & own.keys():
            is_computed = self._settings.options["cost_basis"] == "computed"
            is_explained = (
                self._usage.prices != USUAL_PRICES
            ).any()  # by the tokens that were read, and no others
            yield from tokens.other_tokens(
                own, evidence, self._usage, costs_are_computed=is_computed or bool(is_explained)
            )
            if self.input_may_hold_cache:
                yield tokens.input_with_cache(own, self._usage, costs_are_computed=is_computed)
        if lost.any():
            yield runs.errors(self._without(lost), self._by_arm(lost), self._names)
        yield from runs.free_passes(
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
        cached = self._tokens[:, tokens.READ] + self._tokens[:, tokens.WRITE]
        return bool(cached.any() and (self._tokens[:, tokens.INPUT] >= cached).all())

    def _cache(self) -> Iterator[Challenge]:
        """Where the input may hold the cache, both readings are tried, and the one that moves the cost more counts."""
        if not self.own.keys() >= {"input", "output", "cache_read"} or np.isnan(self.own["cost"]).any():
            return
        readings = (
            [self._usage, Usage(self._usage.with_cache_apart())]
            if self.input_may_hold_cache
            else [self._usage]
        )
        tried = [each for usage in readings for each in tokens.cache(self.own, usage, self._names)]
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
