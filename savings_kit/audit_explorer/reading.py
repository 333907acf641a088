"""What the explorer offers for each role of a source: the proposal, with the analyst's own picks over it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from savings_kit import schema
from savings_kit.errors import SavingsKitError
from savings_kit.io.proposal.candidate import Candidate, merged, naming
from savings_kit.io.proposal.measures import UNGRADED
from savings_kit.io.proposal.propose import ASKED_AS, ROLES, Proposal, propose
from savings_kit.io.proposal.totals import propose_totals
from savings_kit.io.tables.content import open_table

_GRADING = ("scorer", "threshold", "passing", "score_range", "ungraded")
_TOTALS = Candidate("totals, with a row for each version", {"totals": True})
_NOT_USED = Candidate("not used", {})


@dataclass(frozen=True)
class Menu:
    """What could fill one role, by label. Nothing is `chosen` where only the user can say."""

    candidates: Mapping[str, Candidate]
    chosen: str | None

    @classmethod
    def of(cls, candidates: Sequence[Candidate], chosen: Candidate | None) -> "Menu":
        return cls({each.label: each for each in candidates}, chosen.label if chosen else None)


@dataclass(frozen=True)
class Reading:
    """`options` name only what the analyst picked, and what the loader would not take unasked."""

    first_rows: pd.DataFrame = field(default_factory=pd.DataFrame)
    menus: Mapping[str, Menu] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    choices: Mapping[str, list[Any]] = field(default_factory=dict)  # other than a role
    scores_seen: tuple[float, ...] = ()  # the lowest and the highest
    problem: str = ""


def proposed(source: Any, given: Mapping[str, Any], picks: Mapping[str, Menu]) -> Reading:
    """Each of `picks` is a menu as it stood when the analyst chose from it."""
    picked = {role: menu.candidates[menu.chosen] for role, menu in picks.items() if menu.chosen}
    options = merged(
        _without_grade(given) if "grade" in picked else given, *(each.options for each in picked.values())
    )
    if "records" not in picked and _holds_only_totals(source, given):
        options |= _TOTALS.options
    try:
        found = _of_totals(source, options) if options.get("totals") else _of_runs(source, options, picked)
    except SavingsKitError as error:
        found = Reading(options=options, problem=str(error))
    return replace(found, menus={**found.menus, **picks})


def _holds_only_totals(source: Any, given: Mapping[str, Any]) -> bool:
    return propose_totals(source, given).runs is not None and propose(source, given).runs is None


def _of_runs(source: Any, options: Mapping[str, Any], picked: Mapping[str, Candidate]) -> Reading:
    proposal = propose(source, options)
    options = merged(proposal.options, options)
    menus = {role: _menu(role, proposal, options) for role in ROLES if proposal.candidates[role]}
    asked_as_roles = {ASKED_AS.get(role, role) for role in ROLES}
    choices = {name: seen for name, seen in proposal.choices.items() if name not in asked_as_roles}
    grade = picked.get("grade") or proposal.chosen.get("grade")
    if grade:
        choices = {**grade.asks, **choices}
    return Reading(
        proposal.first_rows, menus, options, choices, grade.seen if grade else (), proposal.problem
    )


def _menu(role: str, proposal: Proposal, options: Mapping[str, Any]) -> Menu:
    ranked = list(proposal.candidates[role])
    if role == "records":
        ranked.append(_TOTALS)
    if ASKED_AS.get(role, role) in proposal.choices:
        return Menu.of(ranked, None)
    in_force = [each for each in ranked if merged(options, each.options) == options]
    chosen = proposal.chosen.get(role) or max(in_force, key=lambda each: bool(each.options), default=None)
    if chosen or (proposal.runs is None and role in ("records", "case")):
        return Menu.of(ranked, chosen)
    return Menu.of([_NOT_USED, *ranked], _NOT_USED)


def _of_totals(source: Any, options: Mapping[str, Any]) -> Reading:
    named = options.get("columns") or {}
    table = open_table(source, schema.TOTALS, named, options.get("sheet"))
    header, located = list(table.header), dict[str, int]()
    with suppress(SavingsKitError):  # then each role is asked for
        located = schema.TOTALS.locate(header, named, table.source)
    menus = {"records": Menu.of([Candidate("runs, with a row for each", {}), _TOTALS], _TOTALS)}
    for role in ("arm", "runs", "passes", "cost"):
        candidates = [naming(role, name) for name in header]
        chosen = candidates[located[role]] if role in located else None
        without = {"passes": [UNGRADED], "cost": [_NOT_USED] if "total_tokens" in located else []}
        menus[role] = Menu.of([*candidates, *without.get(role, [])], chosen)
    first_rows = pd.DataFrame({name: table.values(position)[:5] for position, name in enumerate(header)})
    return Reading(first_rows, menus, dict(options))


def _without_grade(options: Mapping[str, Any]) -> dict[str, Any]:
    rest = {name: value for name, value in options.items() if name not in (*_GRADING, "columns")}
    columns = options.get("columns") or {}
    others = {ours: theirs for ours, theirs in columns.items() if ours not in ("passed", "score")}
    return rest | {"columns": others} if others else rest


def without_roles(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that still make sense for another file."""
    of_one_file = (
        "columns",
        "records",
        "sheet",
        "where",
        "keep",
        "by",
        "cases",
        "exclude",
        "calls",
        *_GRADING,
    )
    return {name: value for name, value in options.items() if name not in of_one_file}
