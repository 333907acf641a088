"""One proposal for a source: what could fill each role, what was tried and read it, and what is left to ask."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from savings_kit import schema
from savings_kit.errors import SavingsKitError
from savings_kit.io import sources
from savings_kit.io.proposal import design, measures
from savings_kit.io.proposal.candidate import Candidate, Ranking, merged
from savings_kit.io.proposal.fields import Fields, fields_of, with_inner_fields
from savings_kit.io.proposal.layouts import AS_IT_IS, Opened
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs import arm_order, wide
from savings_kit.io.runs.table import columns_of
from savings_kit.io.tables.table import Table, from_frame
from savings_kit.option_declaration import only
from savings_kit.options import ReadOptions

ROLES = ("records", "case", "arm", "cost", "tokens", "grade")
ASKED_AS = {"tokens": "total_tokens", "grade": "scorer"}  # a role's key in `choices`, where it has another
_FIRST_ROWS, _MOST_LAYOUTS = 5, 4


@dataclass(frozen=True)
class Proposal:
    """`options` hold the given ones too. With an answer to each of the `choices`, they read the source."""

    first_rows: pd.DataFrame = field(default_factory=pd.DataFrame)
    candidates: Mapping[str, tuple[Candidate, ...]] = field(default_factory=lambda: dict.fromkeys(ROLES, ()))
    options: Mapping[str, Any] = field(default_factory=dict)
    choices: Mapping[str, list[Any]] = field(default_factory=dict)
    chosen: Mapping[str, Candidate] = field(default_factory=dict)  # by role; none for one that is left open
    runs: int | None = None  # how many were read, or None if no way to read them was found
    lacking: tuple[str, ...] = ()  # the roles that nothing seems to fill
    problem: str = ""  # what stopped the best try


def propose(source: Any, options: Mapping[str, Any]) -> Proposal:
    """`options` may be any of a comparison's."""
    given = {name: value for name, value in only(ReadOptions, options).items() if value is not None}
    runs = None
    with suppress(SavingsKitError):
        runs = _read(source, given, options)
    proposals = []
    with suppress(SavingsKitError):
        opened = Opened.of(source, given)
        layouts = opened.layouts()
        for layout in layouts.candidates[:_MOST_LAYOUTS]:
            with suppress(SavingsKitError):
                proposals.append(_in_layout(opened, layouts, layout, options, runs))
                if proposals[-1].runs is not None:
                    return proposals[-1]
    if runs is not None:  # an eval tool's, or one of ours, whose format settles every role
        first_rows = _first_rows(from_frame(runs.head(_FIRST_ROWS), ""))
        return Proposal(first_rows, options=given, choices=about_arms(runs, options), runs=len(runs))
    return proposals[0] if proposals else Proposal()


def about_arms(runs: pd.DataFrame, options: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The arms, for whichever of the baseline and the variant nobody has named."""
    arms = [str(arm) for arm in runs["arm"].unique()]
    stated = Provenance.of(runs)
    variant = options.get("variant") or stated.variant
    others = [arm for arm in arms if arm != variant]
    baseline = options.get("baseline") or stated.baseline or arm_order.named_baseline(arms, others)
    choices: dict[str, list[Any]] = {}
    if baseline not in arms and len(others) > 1:
        choices["baseline"] = others
    if variant not in arms and len(arms) > 2:
        choices["variant"] = [arm for arm in arms if arm != baseline]
    return choices


def _read(source: Any, reading: Any, options: Mapping[str, Any]) -> pd.DataFrame:
    return sources.as_recorded(source, reading, options.get("comparison_id")).runs


def _in_layout(
    opened: Opened, layouts: Ranking, layout: Candidate, options: Mapping[str, Any], runs: pd.DataFrame | None
) -> Proposal:
    """`runs` are what the given options read, if they do."""
    given = opened.options
    table, needs_arm = opened.records(layout)
    if table is None:
        return Proposal()
    table = with_inner_fields(table)
    rankings = {"records": layouts, **_rankings(table, given, needs_arm=needs_arm)}
    shown = Proposal(_first_rows(table), {role: rankings[role].candidates for role in ROLES})
    best = {"records": layout, **_best(rankings, given, needs_arm=needs_arm)}
    if runs is not None:
        as_read = {role: each for role, each in best.items() if not each.options}
        if layout is not AS_IT_IS and layout.options:
            return shown
        return replace(
            shown, options=given, choices=about_arms(runs, options), chosen=as_read, runs=len(runs)
        )
    if lacking := _lacking(best, given, needs_arm=needs_arm):
        return replace(shown, chosen=best, lacking=lacking)
    try:
        runs = _read(opened.source, merged(*(each.on_trial() for each in best.values()), given), options)
    except SavingsKitError as error:
        return replace(shown, chosen=best, problem=str(error))
    chosen = {role: each for role, each in best.items() if not rankings[role].is_open}
    choices = {
        ASKED_AS.get(role, role): [each.label for each in real_ones(rankings[role].candidates)]
        for role in best
        if role not in chosen
    }
    if "grade" in chosen:
        choices |= chosen["grade"].asks
    if {"records", "arm"}.isdisjoint(choices):
        choices |= about_arms(runs, options)
    found = merged(*(each.options for each in chosen.values()), given)
    return replace(shown, options=found, choices=choices, chosen=chosen, runs=len(runs))


def real_ones(candidates: tuple[Candidate, ...]) -> tuple[Candidate, ...]:
    """Without "no grade", and what comes after it."""
    return (
        candidates[: candidates.index(measures.UNGRADED)] if measures.UNGRADED in candidates else candidates
    )


def _rankings(table: Table, given: Mapping[str, Any], *, needs_arm: bool) -> dict[str, Ranking]:
    columns = columns_of(given)
    if wide.is_wide(columns):
        table, columns = wide.one_row_a_run(table, columns)
    fields = fields_of(table, columns)
    rankings = _of_fields(fields, given, needs_arm=needs_arm)
    templates = design.wide_templates(fields) if needs_arm and "arm" not in fields.read else []
    if not templates:
        return rankings
    if rankings["arm"].candidates and "cost" in fields.read:
        return rankings | {
            "arm": replace(rankings["arm"], candidates=(*rankings["arm"].candidates, *templates))
        }
    templates = [design.with_partner(each, fields) for each in templates]
    long = fields_of(*wide.one_row_a_run(table, {**columns, **templates[0].options["columns"]}))
    # A grade that all of a row's arms share says nothing about any of them.
    of_one_arm = {name: each for name, each in long.every.items() if name not in table.header}
    grades = measures.grades(replace(long, every=of_one_arm), given)
    return _of_fields(long, given, needs_arm=True) | {"arm": Ranking(tuple(templates)), "grade": grades}


def _of_fields(fields: Fields, given: Mapping[str, Any], *, needs_arm: bool) -> dict[str, Ranking]:
    cases, arms = design.cases_and_arms(fields, needs_arm=needs_arm, is_one_task=_is_one_task(given))
    return {
        "case": cases,
        "arm": arms,
        "cost": measures.costs(fields),
        "tokens": measures.tokens(fields),
        "grade": measures.grades(fields, given),
    }


def _is_one_task(given: Mapping[str, Any]) -> bool:
    return columns_of(given).get("case", "") is None


def _best(
    rankings: Mapping[str, Ranking], given: Mapping[str, Any], *, needs_arm: bool
) -> dict[str, Candidate]:
    """The first candidate for each role, unless the given options or the other roles leave no need of it."""
    best = {role: rankings[role].candidates[0] for role in ROLES[1:] if rankings[role].candidates}
    columns = columns_of(given)
    scorer = columns.get("passed") or columns.get("score")
    is_graded = any(given.get(name) is not None for name in ("threshold", "score_range", "passing"))
    unwanted = {
        "case": best["case"] is design.ONE_TASK or "case" in columns,
        "arm": not needs_arm or "arm" in columns,
        "cost": "cost" in columns or given.get("prices") is not None,
        "tokens": "cost" in best,
        "grade": given.get("ungraded")
        or (scorer and best["grade"].label != scorer)
        or (is_graded and best["grade"] is measures.UNGRADED),
    }
    return {role: each for role, each in best.items() if not (unwanted[role] and each.options)}


def _lacking(best: Mapping[str, Candidate], given: Mapping[str, Any], *, needs_arm: bool) -> tuple[str, ...]:
    """Without these, it is not worth reading the whole source to try it."""
    is_filled = {
        "case": "case" in best or _is_one_task(given),
        "arm": "arm" in best or not needs_arm,
        "cost": "cost" in best or "tokens" in best or given.get("calls") is not None,
    }
    return tuple(role for role, filled in is_filled.items() if not filled)


def _first_rows(table: Table) -> pd.DataFrame:
    columns = {
        name: table.column(position)[:_FIRST_ROWS].to_pylist()
        for position, name in enumerate(table.header)
        if not any(other.startswith(f"{name}.") for other in table.header)
    }
    return pd.DataFrame(columns).rename(columns=lambda name: schema.PLACEHOLDER.sub(r"(\1)", name))
