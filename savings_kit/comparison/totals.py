"""Decide which runs count, and reduce them to totals by case and arm."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import checks, schema, wording
from savings_kit.comparison.settings import Settings
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.io.provenance import Provenance
from savings_kit.io.tables.table import columns_in
from savings_kit.stats.arrays import Flags, Floats, Ints
from savings_kit.stats.resampled import COST, PASSES, RUNS, VARIANT, with_moments
from savings_kit.stats.rule import Method
from savings_kit.stats.verdict import MINIMUM_CASES

NEVER_COUNTED = ("budget", "skipped", "cached")
UNPAIRED, COST_UNKNOWN = "unpaired", "cost_unknown"


@dataclass(frozen=True, eq=False)
class Paired:
    """Two arms' runs, and their totals. The arrays `arm` to `counted` have one item a row of `runs`."""

    runs: pd.DataFrame
    provenance: Provenance
    arm: Ints
    case: Ints  # among all the cases, counted or not
    cost: Floats
    quality: Floats  # a pass or a score; 1 for a run with no grade that did not err
    passed: Flags  # or, where runs do not pass or fail, ended with some result
    status: Ints  # an index into schema.STATUSES
    left_out: Ints  # 0, or an index into WHY_LEFT_OUT
    counted: Flags
    cases: pd.Index  # those that count, sorted
    totals: Floats  # (quantity, arm, case)
    by_run: Floats  # (quantity, run), of the runs that count
    rows: Ints  # each of those runs' row in `runs`
    cells: Ints  # each of those runs' place in a flat (arm, case)
    token_rows: dict[
        str, int
    ]  # the quantity of each known kind of token, of "all" together, and of any "total" for that
    seconds_row: int | None  # where every run's time is known

    def for_method(self, method: Method, quantities: Sequence[int] | None = (RUNS, PASSES, COST)) -> Floats:
        """The totals of these quantities, or of all, in the form that the method needs. A verdict needs the first
        three."""
        rows = list(range(len(self.totals)) if quantities is None else quantities)
        if not method.needs_moments:
            return self.totals[rows]
        values = self.by_run[rows]
        squares, products = (
            _by_cell(each, self.cells, len(self.cases)) for each in (values**2, values * self.by_run[PASSES])
        )
        return with_moments(self.totals[rows], squares, products)

    @property
    def currency(self) -> str:
        return self.provenance.currency or "$"

    @property
    def known_token_kinds(self) -> list[str]:
        """Those that are known for every run, and so make up "all"."""
        rows = self.token_rows
        if "total" in rows:
            return ["total"]
        return [
            kind
            for kind in schema.TOKEN_KINDS
            if kind in rows and not np.isnan(self.totals[rows[kind]]).any()
        ]

    @property
    def stopped(self) -> str | None:
        return "budget" if self.has_status("budget").any() else self.provenance.stopped

    @property
    def variant_was_cut_short(self) -> bool:
        return bool((self.has_status("budget") & (self.arm == VARIANT)).any())

    def has_status(self, status: str) -> Flags:
        flags: Flags = self.status == schema.STATUSES.index(status)
        return flags


WHY_LEFT_OUT = (*schema.STATUSES, UNPAIRED, COST_UNKNOWN)


def pair(runs: pd.DataFrame, settings: Settings) -> Paired:
    columns = {str(column.name): column for column in columns_in(runs)}
    arm = _codes(columns["arm"], (settings.baseline, settings.variant))
    if (arm < 0).any():
        return pair(runs[arm >= 0], settings)
    case, names = pd.factorize(columns["case"], sort=True)
    if schema.CASE_ORDER in columns:  # as they sorted before they were renamed
        names = pd.Index(runs.sort_values(schema.CASE_ORDER)["case"].unique())
        case = names.get_indexer(pd.Index(columns["case"]))
    cost, passed = columns["cost"].to_numpy(float), columns["passed"].to_numpy(bool, na_value=False)
    status = _codes(columns["status"], schema.STATUSES)

    quality = passed.astype(float)
    if settings.rule.grading != "pass":
        grades = columns["score"].to_numpy(float, na_value=0) if settings.rule.grading == "score" else 1.0
        quality = np.where(status == schema.STATUSES.index("error"), 0.0, grades)
        passed = quality > 0
    uncounted = [*NEVER_COUNTED, *(["error"] if settings.options["errors"] == "exclude" else [])]
    left_out = np.where(np.isin(status, [schema.STATUSES.index(name) for name in uncounted]), status, 0)
    present = np.zeros((2, len(names)), bool)
    present[arm[left_out == 0], case[left_out == 0]] = True
    kept = present[0] & present[1]
    left_out[(left_out == 0) & ~kept[case]] = WHY_LEFT_OUT.index(UNPAIRED)
    if not kept.all():
        _refuse_two_spellings(names, kept)
    if settings.options["missing_cost"] == "drop_cases":
        kept[case[(left_out == 0) & np.isnan(cost)]] = False
        left_out[(left_out == 0) & ~kept[case]] = WHY_LEFT_OUT.index(COST_UNKNOWN)
    counted = left_out == 0

    # Sums of floats depend on their order, so add costs in ascending order, whatever the order of the rows.
    rows = np.flatnonzero(counted)
    if "seconds" in columns or "score" in columns:  # which are no whole numbers either
        seconds = columns["seconds"].to_numpy(float, na_value=0) if "seconds" in columns else quality
        rows = rows[np.lexsort((seconds[rows], quality[rows], cost[rows]))]
    else:
        rows = rows[np.argsort(cost[rows])]
    cases = int(kept.sum())
    cell = arm[rows] * cases + (np.cumsum(kept) - 1)[case[rows]]
    tokens = _known_tokens(columns, rows)
    quantities = [np.ones(len(rows)), quality[rows], cost[rows], *tokens.values()]
    if (
        has_times := "seconds" in columns
        and not np.isnan(seconds := columns["seconds"].to_numpy(float)[rows]).any()
    ):
        quantities.append(seconds)
    by_run = np.stack(quantities)
    token_rows = {kind: row for row, kind in enumerate(tokens, COST + 1)}
    return Paired(
        runs,
        Provenance.of(runs),
        arm,
        case,
        cost,
        quality,
        passed,
        status,
        left_out,
        counted,
        names[kept],
        _by_cell(by_run, cell, cases),
        by_run,
        rows,
        cell,
        token_rows,
        len(quantities) - 1 if has_times else None,
    )


def _by_cell(by_run: Floats, cells: Ints, cases: int) -> Floats:
    return np.stack([np.bincount(cells, values, 2 * cases).reshape(2, cases) for values in by_run]).astype(
        float
    )


def _refuse_two_spellings(names: pd.Index, is_paired: Flags) -> None:
    spellings = pd.Series(names).str.casefold().str.replace(r"\s+", "", regex=True)
    lone = spellings.duplicated(keep=False).to_numpy() & ~is_paired
    if lone.any():
        alike = names[(spellings == spellings[lone.argmax()]).to_numpy()]
        raise ConfigurationError(
            f"The cases {alike[0]!r} and {alike[1]!r} differ only in letter case or spaces, so their runs do not pair. "
            f"That holds for {wording.count(spellings[lone].nunique(), 'case')}. Spell them alike, or give them "
            "distinct names."
        )


def refuse_single_runs(paired: Paired, method: Method) -> None:
    """A comparison that stopped early is judged on what ran, which then shows nothing."""
    runs = paired.totals[RUNS]
    if method.needs_moments and runs.size and not paired.stopped and (runs < 2).all(axis=-1).any():
        raise ConfigurationError(
            f"The {method.name} method goes by how a case's runs differ, so it needs at least 2 runs of each case in "
            "each arm. Repeat the runs, or choose another method."
        )


def cure_for_no_costs(paired: Paired) -> str:
    """Nothing for a lone total of tokens, which cannot be priced."""
    return "" if paired.known_token_kinds == ["total"] else "Tokens give a cost with prices= or --prices."


def require_evidence(paired: Paired, purpose: str) -> Paired:
    """Refuse runs from which no cost per success can be simulated."""
    if len(paired.cases) < MINIMUM_CASES:
        raise InputError(
            f"{purpose} needs at least {MINIMUM_CASES} cases that ran on both arms. Add more cases."
        )
    if np.isnan(paired.cost[paired.counted]).all():
        raise InputError(f"{purpose} needs costs, and no run has one. {cure_for_no_costs(paired)}".strip())
    if (is_unknown := np.isnan(paired.totals[COST]).any(axis=0)).any():
        raise InputError(
            f"{purpose} needs every cost, and one is blank in {wording.count(int(is_unknown.sum()), 'case')}: "
            f"{checks.listing(paired.cases[is_unknown], most=5)}. Fill in the blank ones, or leave their cases out "
            'with missing_cost="drop_cases" (--missing-cost drop_cases).'
        )
    if not paired.totals[PASSES].any():
        raise InputError(f"{purpose} needs runs that passed, and none did. Check the column of passes.")
    return paired


def _codes(column: "pd.Series[str]", names: tuple[str, ...]) -> Ints:
    index, distinct = column.array.factorize()
    codes: Ints = np.array([names.index(name) if name in names else -1 for name in distinct.tolist()], int)[
        index
    ]
    return codes


def _known_tokens(columns: Mapping[str, "pd.Series[Any]"], rows: Ints) -> dict[str, Floats]:
    """A kind with a blank count has NaN totals for that arm. A kind with no count at all is left out."""
    tokens = {
        kind: columns[column].to_numpy(float, na_value=np.nan)[rows]
        for kind, column in zip(schema.TOKEN_KINDS, schema.TOKEN_COLUMNS, strict=True)
        if column in columns
    }
    tokens = {kind: counts for kind, counts in tokens.items() if not np.isnan(counts).all()}
    complete = [counts for counts in tokens.values() if not np.isnan(counts).any()]
    has_the_parts = all(kind in tokens and not np.isnan(tokens[kind]).any() for kind in ("input", "output"))
    if "total_tokens" in columns and not has_the_parts:
        total = columns["total_tokens"].to_numpy(float, na_value=np.nan)[rows]
        if not np.isnan(total).any():
            return tokens | {"total": total, "all": total}
    return tokens | {"all": np.sum(complete, axis=0)} if complete else tokens
