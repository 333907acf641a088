"""Choose the arms and the settings, decide which runs count, and reduce them to totals by case and arm."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from savings_kit import checks, schema, wording
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.option_declaration import resolved
from savings_kit.options import JudgeOptions
from savings_kit.runs.table import named_baseline
from savings_kit.stats.intervals import Flags, Floats, Ints
from savings_kit.stats.methods import METHODS, method_for_design
from savings_kit.stats.resampling import (
    COST,
    FEWEST_RESAMPLES,
    PASSES,
    RUNS,
    VARIANT,
    Method,
    Rule,
    seed_from,
    with_moments,
)
from savings_kit.stats.verdict import MINIMUM_CASES
from savings_kit.stored.export import Export, conflicts_of, settings_of
from savings_kit.tables.privacy import name_among
from savings_kit.tables.provenance import Provenance
from savings_kit.tables.table import columns_in


@dataclass(frozen=True)
class Settings:
    """`options` has the value of each of `JudgeOptions`; `rule` has those that the statistics need."""

    baseline: str
    variant: str
    rule: Rule
    options: Mapping[str, Any]
    prices: Any = field(default=None, compare=False)  # as the user gave them, for `explain`
    chose_errors: bool = False  # the user said what becomes of errors, and no file did
    variant_is_a_copy: bool = False  # of the baseline's runs, for a replay

    @property
    def named_method(self) -> str | None:
        """By the user or the export. Without one, the design picks it."""
        name: str | None = self.options["method"]
        return name

    def with_rule(self, **changes: Any) -> "Settings":
        return replace(self, rule=self.rule.changed(**changes))

    def by_method(self, name: str) -> "Settings":
        return replace(
            self, rule=self.rule.with_method(METHODS[name]), options={**self.options, "method": name}
        )

    def for_design(self, runs: ArrayLike) -> "Settings":
        """With the method that decides, given the `runs` of each case in each arm."""
        return self if self.named_method else self.with_rule(method=method_for_design(runs))


def resolve_settings(export: Export, given: Mapping[str, Any]) -> Settings:
    return settings_for(export, given, None)


def settings_for(export: Export, given: Mapping[str, Any], arms: tuple[str, str] | None) -> Settings:
    """Without `arms`, they are chosen from the runs."""
    for name, conflict in conflicts_of(export).items():
        settled_by = {"baseline": "variant"}.get(name, name)
        if given.get(name) is None and given.get(settled_by) is None:
            raise ConfigurationError(f"{conflict} Settle it with {name}= or --{name.replace('_', '-')}.")
    options = resolved(JudgeOptions, JudgeOptions.among(settings_of(export), given))
    options["comparison_id"] = (
        None if options["comparison_id"] in (None, "") else str(options["comparison_id"])
    )
    arms = arms or choose_arms(export.runs, given.get("baseline"), given.get("variant"))
    options["cost_basis"] = _cost_basis(export.runs, arms, options["cost_basis"])
    settings = Settings(
        *arms,
        rule_of(options),
        options,
        given.get("prices"),
        given.get("errors") == "exclude",
    )
    return settings.with_rule(grading=Provenance.of(export.runs).grading or "pass")


def rule_of(given: Mapping[str, Any], repeats: int = 1) -> Rule:
    options = resolved(JudgeOptions, given)
    seed = seed_from(options["comparison_id"]) if options["seed"] is None else options["seed"]
    rule = Rule(
        METHODS[options["method"]] if options["method"] else method_for_design(repeats),
        options["margin"],
        options["confidence"],
        options["resamples"] or FEWEST_RESAMPLES,
        seed,
        are_resamples_chosen=options["resamples"] is not None,
    )
    return rule.changed()


def _cost_basis(runs: pd.DataFrame, arms: tuple[str, str], chosen: str | None) -> str:
    marked = (
        set(runs["cost_basis"][runs["arm"].isin(arms)].fillna("reported")) if "cost_basis" in runs else set()
    )
    if "computed" in marked and chosen not in (None, "computed"):
        raise ConfigurationError(
            f"cost_basis cannot be {chosen!r}: some of these costs were computed from prices. Leave it out."
        )
    if "computed" in marked:
        return "computed"
    return chosen or ("billed" if marked == {"billed"} else "reported")


def arm_names(runs: pd.DataFrame) -> list[str]:
    return sorted(runs["arm"].unique())


def choose_baseline(runs: pd.DataFrame, baseline: object, variant: object = None) -> str:
    arms, provenance = arm_names(runs), Provenance.of(runs)
    if baseline is not None:
        return _known_arm("baseline", baseline, arms)
    others = [arm for arm in arms if variant is None or arm != str(variant)]
    if len(others) == 1 and variant is not None:
        return others[0]
    if provenance.baseline in others:
        return str(provenance.baseline)
    if (named := named_baseline(arms, others)) is None:
        text = f"Say which arm is the baseline, with baseline= or --baseline. The arms are {checks.listing(arms)}."
        raise _asking(text, "baseline", others)
    return named


def _asking(text: str, role: str, arms: list[str]) -> ConfigurationError:
    error = ConfigurationError(text)
    error.choices = {role: arms}
    return error


def choose_arms(runs: pd.DataFrame, baseline: object, variant: object) -> tuple[str, str]:
    arms, provenance = arm_names(runs), Provenance.of(runs)
    if len(arms) < 2:
        if baseline is None and variant is None and provenance.baseline and provenance.variant:
            return (
                provenance.baseline,
                provenance.variant,
            )  # a comparison that stopped before its second arm ran
        raise ConfigurationError(
            f"A comparison needs two arms, and these runs have only {checks.listing(arms)}. Add the other arm's runs. "
            "To look for a saving in these alone, use find_savings or savings-kit find."
        )
    second = None if variant is None else _known_arm("variant", variant, arms)
    first = choose_baseline(runs, baseline, second)
    if second is None:
        others = [arm for arm in arms if arm != first]
        if len(others) > 1:
            raise _asking(
                f"Say which arm is the variant, with variant= or --variant. Beside the baseline {first!r}, "
                f"the arms are {checks.listing(others)}.",
                "variant",
                others,
            )
        second = others[0]
    if first == second:
        raise ConfigurationError(f"baseline and variant are both {first!r}. Name two different arms.")
    for chosen in (first, second):
        refuse_two_spellings(chosen, [arm for arm in arms if arm not in (first, second)])
    return first, second


def refuse_two_spellings(chosen: str, others: list[str]) -> None:
    for arm in others:
        if arm.strip().lower() == chosen.strip().lower():
            raise ConfigurationError(
                f"The arms {chosen!r} and {arm!r} differ only in letter case or spaces, so some runs of "
                "one arm may be left out. Spell them alike, or give them distinct names."
            )


def _known_arm(role: str, name: object, arms: list[str]) -> str:
    name = name_among(unicodedata.normalize("NFC", str(name)), arms)
    if name not in arms:
        raise ConfigurationError(
            f"{role} {name!r} is not an arm of these runs.{checks.suggestion(name, arms)} "
            f"The arms are {checks.listing(arms)}."
        )
    return name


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
