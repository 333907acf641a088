"""A refusal that says everything at once: what was read, one command that was tried, and what is left to ask."""

import functools
import os
import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar, cast

import pandas as pd

from savings_kit import checks, schema, wording
from savings_kit.errors import COMMAND, InputError, SavingsKitError
from savings_kit.option_declaration import resolved
from savings_kit.options import ReadOptions, TableOptions, TotalsOptions, as_flags, as_keywords
from savings_kit.runs import fields as runs_fields
from savings_kit.runs import run_files, sources
from savings_kit.runs.fields import (
    UNGRADED,
    Candidate,
    Fields,
    Ranking,
    fields_of,
    merged,
    naming,
    wide_templates,
    with_inner_fields,
    with_partner,
)
from savings_kit.runs.shapes import is_wide, one_row_a_run, runs_in, ways_in
from savings_kit.runs.sources import RunFiles, as_recorded, inside_folders
from savings_kit.runs.table import columns_of, named_baseline, open_totals, read_totals
from savings_kit.tables import column_words, files
from savings_kit.tables.open import Json, as_frame, open_content
from savings_kit.tables.provenance import Provenance
from savings_kit.tables.table import Table, from_frame, from_records

AS_IT_IS = Candidate("as it is", {})
_MOST_FILES = 50  # of a list of sources, in looking at their records
_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml", ".csv")


@dataclass(frozen=True)
class Opened:
    """A source, with its first file parsed once for all the layouts."""

    source: Any
    options: Any
    first: Any
    content: Table | Json | None

    @classmethod
    def of(cls, source: Any, options: Mapping[str, Any]) -> "Opened":
        first = next(iter(_items(source)), None)
        return cls(source, options, first, _content(first, options))

    def layouts(self) -> Ranking:
        if given := self.options.get("records"):
            return Ranking((Candidate(given, {}),))
        if isinstance(self.content, Json):
            paths, is_open = ways_in(self.content, columns_of(self.options))
            found = [AS_IT_IS if path is None else Candidate(path, {"records": path}) for path in paths]
            return Ranking(tuple(found), is_open)
        if isinstance(self.first, str | os.PathLike) and (folder := files.local_path(self.first)).is_dir():
            return Ranking(tuple(Candidate(each, {"records": each}) for each in _patterns_in(folder)))
        return Ranking((AS_IT_IS,))

    def records(self, layout: Candidate) -> tuple[Table | None, bool]:
        """The records, and whether one of their fields must be the arm."""
        if self.first is None:
            return None, True
        source, options = inside_folders(self.source, {**self.options, **layout.options})
        if isinstance(source, Mapping):
            found = sources.expand(_items(source)[:1], options)
            return self._table(found[0][0], options), False
        found = sources.expand(_items(source), options)
        needs_arm = len(found) != 2 and "arm" not in found[0][1]
        if len(found) == 1 or not needs_arm:
            return self._table(found[0][0], options), needs_arm
        tables = [self._table(item, options) for item, _ in found[:_MOST_FILES]]
        return _stacked([table for table in tables if table]), True

    def _table(self, item: object, options: Mapping[str, Any]) -> Table | None:
        columns = columns_of(options)
        if isinstance(item, RunFiles):
            return run_files.table_of(item.patterns, item.grades, options.get("records"), columns)[0]
        content = self.content if item is self.first else _content(item, options)
        if not isinstance(content, Json):
            return content
        if run_files.is_log(content.documents):
            return run_files.table_of_log(content)[0]
        return runs_in(content, options.get("records"), columns)


def _items(source: Any) -> list[Any]:
    if isinstance(source, Mapping):
        return [each for item in source.values() for each in _items(item)]
    return files.listed(source)


def _content(item: object, options: Mapping[str, Any]) -> Table | Json | None:
    if isinstance(item, pd.DataFrame):
        return from_frame(item, "the DataFrame")
    if not isinstance(item, str | os.PathLike) or not files.local_path(item).is_file():
        return None
    columns = columns_of(options)

    def likeness(cells: Sequence[str]) -> int:
        """To a header, which may have none of our names."""
        has_spend = any(len(cell) < 60 and column_words.looks_like_spend(cell) for cell in cells)
        return schema.RUNS.recognised(cells, columns) or int(has_spend and len(cells) > 1)

    return open_content(files.local_path(item), likeness, options.get("sheet"))


def _stacked(tables: list[Table]) -> Table | None:
    records = [record for table in tables for record in table.records()]
    return replace(from_records(records, tables[0].source), unit="row") if tables else None


def _patterns_in(folder: Path) -> list[str]:
    """For a folder of a file or two a run. The case and the arm are in the files, or else in their paths."""
    names = [name for name in files.Pattern(folder, "**/*").found() if name.endswith(_SUFFIXES)]
    if not names:
        return []
    shapes = Counter((name.count("/"), Path(name).suffix) for name in names)
    depth, suffix = shapes.most_common(1)[0][0]
    names = [name for name in names if (name.count("/"), Path(name).suffix) == (depth, suffix)]
    stems = [Path(name).stem for name in names]
    above = "*/" * depth
    if parts := _parts_of_a_run(folder, names):
        return [",".join(f"{above}{part}{suffix}" for part in parts)]
    found = [f"{above}*", *(above + name for name in _named_by_both(stems))]
    if depth:
        folders = {name.split("/")[depth - 1] for name in names}
        levels = "{case}/{arm}" if len(folders) > len(set(stems)) else "{arm}/{case}"
        found.insert(1, "*/" * (depth - 1) + levels)
    else:
        found.append("{arm}")
    return [each + suffix for each in found]


def _separator(stems: list[str]) -> str:
    return max("-_.", key=lambda mark: sum(mark in stem for stem in stems))


def _last_words(stems: list[str]) -> list[str]:
    return sorted({re.split(r"[-_.]", stem)[-1] for stem in stems})


def _named_by_both(stems: list[str]) -> list[str]:
    """For names like ``task1-old``. There are fewer arms than cases."""
    mark = _separator(stems)
    if not all(mark in stem for stem in stems):
        return []
    is_arm_last = len(_last_words(stems)) <= len({stem.split(mark)[0] for stem in stems})
    return [mark.join(["{case}", "{arm}"] if is_arm_last else ["{arm}", "{case}"])]


def _parts_of_a_run(folder: Path, names: list[str]) -> list[str]:
    """For names like ``task1-old-metrics`` and ``task1-old-judge``."""
    stems = [Path(name).stem for name in names]
    mark, ends = _separator(stems), _last_words(stems)
    if (
        all(stem.count(mark) >= 2 for stem in stems)
        and 2 <= len(ends) <= 3
        and _hold_parts(folder, names, ends)
    ):
        return [mark.join(["{case}", "{arm}", end]) for end in ends]
    return []


def _hold_parts(folder: Path, names: list[str], ends: list[str]) -> bool:
    """Whether files whose names end differently hold different fields, as a run's metrics and its grade do."""
    fields = set()
    for end in ends:
        name = next(name for name in names if Path(name).stem.endswith(end))
        content = _content(folder / name, {})
        if isinstance(content, Json) and isinstance(content.documents[0], dict):
            fields.add(frozenset(content.documents[0]))
    return len(fields) == len(ends)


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
    given = {name: value for name, value in ReadOptions.among(options).items() if value is not None}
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
    baseline = options.get("baseline") or stated.baseline or named_baseline(arms, others)
    choices: dict[str, list[Any]] = {}
    if baseline not in arms and len(others) > 1:
        choices["baseline"] = others
    if variant not in arms and len(arms) > 2:
        choices["variant"] = [arm for arm in arms if arm != baseline]
    return choices


def _read(source: Any, reading: Any, options: Mapping[str, Any]) -> pd.DataFrame:
    return as_recorded(source, ReadOptions(reading), options.get("comparison_id")).runs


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
    return candidates[: candidates.index(UNGRADED)] if UNGRADED in candidates else candidates


def _rankings(table: Table, given: Mapping[str, Any], *, needs_arm: bool) -> dict[str, Ranking]:
    columns = columns_of(given)
    if is_wide(columns):
        table, columns = one_row_a_run(table, columns)
    fields = fields_of(table, columns)
    rankings = _of_fields(fields, given, needs_arm=needs_arm)
    templates = wide_templates(fields) if needs_arm and "arm" not in fields.read else []
    if not templates:
        return rankings
    if rankings["arm"].candidates and "cost" in fields.read:
        return rankings | {
            "arm": replace(rankings["arm"], candidates=(*rankings["arm"].candidates, *templates))
        }
    templates = [with_partner(each, fields) for each in templates]
    long = fields_of(*one_row_a_run(table, {**columns, **templates[0].options["columns"]}))
    # A grade that all of a row's arms share says nothing about any of them.
    of_one_arm = {name: each for name, each in long.every.items() if name not in table.header}
    grades = runs_fields.grades(replace(long, every=of_one_arm), given)
    return _of_fields(long, given, needs_arm=True) | {"arm": Ranking(tuple(templates)), "grade": grades}


def _of_fields(fields: Fields, given: Mapping[str, Any], *, needs_arm: bool) -> dict[str, Ranking]:
    cases, arms = runs_fields.cases_and_arms(fields, needs_arm=needs_arm, is_one_task=_is_one_task(given))
    return {
        "case": cases,
        "arm": arms,
        "cost": runs_fields.costs(fields),
        "tokens": runs_fields.tokens(fields),
        "grade": runs_fields.grades(fields, given),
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
        "case": best["case"] is runs_fields.ONE_TASK or "case" in columns,
        "arm": not needs_arm or "arm" in columns,
        "cost": "cost" in columns or given.get("prices") is not None,
        "tokens": "cost" in best,
        "grade": given.get("ungraded")
        or (scorer and best["grade"].label != scorer)
        or (is_graded and best["grade"] is runs_fields.UNGRADED),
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


def propose_totals(source: Any, options: Mapping[str, Any]) -> Proposal:
    """Nothing, unless the source reads as totals."""
    with suppress(SavingsKitError):
        return _tried(source, options)
    return Proposal()


def _tried(source: Any, options: Mapping[str, Any]) -> Proposal:
    given = {name: value for name, value in TableOptions.among(options).items() if value is not None}
    columns = given.get("columns") or {}
    table = open_totals(source, columns, given.get("sheet"))
    found = schema.TOTALS.locate(table.header, columns, table.source)
    counts = []
    if "passes" not in found and not options.get("ungraded"):
        counts = [
            name
            for name, field in fields_of(table, {}).every.items()
            if column_words.names_success(name) and field.is_number and not column_words.names_a_share(name)
        ]
    trial = merged(naming("passes", counts[0]).options, given) if counts else given
    totals = read_totals(source, resolved(TotalsOptions, merged(TotalsOptions.among(options), trial)))[0]
    if totals["arm"].duplicated().any():
        return Proposal()
    choices = {"passes": counts} if len(counts) > 1 else {}
    return Proposal(
        options=given if choices else trial, choices=choices | about_arms(totals, options), runs=len(totals)
    )


Function = TypeVar("Function", bound=Callable[..., Any])
BOTH_ARMS = ("baseline", "variant")
_IS_EXPLAINING = ContextVar("is_explaining", default=False)
_MOST_VALUES = 30
_LACKING = {
    "case": "Name the case with --column case=NAME, or say that every run is of one task with --column case=. "
    f"{schema.ABOUT_TRAFFIC}",
    "arm": "Name the arm with --column arm=NAME, or give a file for each arm, or a path with {arm} in it.",
    "cost": "Name the cost with --column cost=NAME, or the tokens with --column total_tokens=NAME.",
    "grade": "This needs runs that pass or fail, and no column seems to say. If one does, name it with --scorer NAME.",
}


def explains_refusals(
    arms: Collection[str] = BOTH_ARMS, *, of_totals: bool = False
) -> Callable[[Function], Function]:
    """For a function whose first parameter is a source. `arms` are those that it needs to be told."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def explained(*arguments: Any, **options: Any) -> Any:
            if arguments:  # a proposal reads the source again, which a cursor does not allow
                arguments = (as_frame(arguments[0]), *arguments[1:])
            source = arguments[0] if arguments else options.get(function.__code__.co_varnames[0])
            with explaining(source, options, arms, of_totals=of_totals):
                return function(*arguments, **options)

        return cast("Function", explained)

    return decorate


@contextmanager
def explaining(
    source: Any,
    options: Mapping[str, Any],
    arms: Collection[str] = (),
    *,
    of_totals: bool = False,
    needs_grade: bool = False,
) -> Iterator[None]:
    """Adds the proposal to a refusal of the source or of its arms. Of several, only the outermost does."""
    is_outermost, token = not _IS_EXPLAINING.get(), _IS_EXPLAINING.set(True)
    try:
        yield
    except SavingsKitError as error:
        if is_outermost and (isinstance(error, InputError) or error.choices):
            _explain(error, source, options, arms, of_totals=of_totals, needs_grade=needs_grade)
        raise
    finally:
        _IS_EXPLAINING.reset(token)


def _explain(
    error: SavingsKitError,
    source: Any,
    options: Mapping[str, Any],
    arms: Collection[str],
    *,
    of_totals: bool,
    needs_grade: bool,
) -> None:
    proposal = (propose_totals if of_totals else propose)(source, options)
    are_totals = False
    if "case" in proposal.lacking and (totals := propose_totals(source, options)).runs:
        proposal, are_totals = totals, True
    if needs_grade and proposal.chosen.get("grade") is UNGRADED:
        proposal = replace(proposal, runs=None, lacking=(*proposal.lacking, "grade"))
    if proposal.runs is None:
        error.args = (" ".join([str(error), *_what_lacks(proposal, str(error))]),)
        return
    choices = {name: seen for name, seen in proposal.choices.items() if name in arms or name not in BOTH_ARMS}
    proposal, added = replace(proposal, choices=choices), _added(proposal.options, options)
    if not (added or are_totals or error.choices or choices.keys() - set(BOTH_ARMS)):
        return  # the source reads as it is, so something else was refused
    error.options, error.choices = {} if are_totals else dict(proposal.options), choices
    lines = [
        str(error),
        _what_was_read(proposal, of_totals=of_totals or are_totals),
        *_the_command(proposal, added, are_totals=are_totals),
        *_questions(proposal),
        *_about_no_grade(proposal),
    ]
    error.args = ("\n".join(lines),)


def _added(tried: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    added = {name: value for name, value in tried.items() if given.get(name) is None}
    named = given.get("columns") or {}
    if columns := {ours: theirs for ours, theirs in tried.get("columns", {}).items() if ours not in named}:
        added["columns"] = columns
    return added


def _what_lacks(proposal: Proposal, said: str) -> list[str]:
    if proposal.problem:
        tried = [_typed(each.options) for each in proposal.chosen.values() if each.options]
        is_news = tried and proposal.problem != said
        return [f"With {_joined(tried)}, this is in the way: {proposal.problem}"] if is_news else []
    return [_LACKING[role] for role in proposal.lacking]


def _what_was_read(proposal: Proposal, *, of_totals: bool) -> str:
    if of_totals:
        return f"Read: the totals of {wording.count(proposal.runs or 0, 'version')}."
    roles = [
        f"{role} from {each.label}"
        for role, each in proposal.chosen.items()
        if role != "records" and each is not UNGRADED and not schema.PLACEHOLDER.fullmatch(each.label)
    ]
    roles += ["no grade"] if proposal.chosen.get("grade") is UNGRADED else []
    return "; ".join([f"Read: {wording.count(proposal.runs or 0, 'run')}", *roles]) + "."


def _the_command(proposal: Proposal, added: Mapping[str, Any], *, are_totals: bool) -> list[str]:
    heading = "This was tried, and reads the source"
    heading += ", once you add what is asked below:" if proposal.choices else ":"
    if not (typed := list(COMMAND.get())):
        if are_totals:
            return [
                heading,
                f"    sk.audit_totals({', '.join(filter(None, ['source', as_keywords(proposal.options)]))})",
            ]
        return [heading, f"    {as_keywords(proposal.options)}"] if proposal.options else []
    if are_totals and typed[1] != "audit":
        return ["Only an audit takes totals: use savings-kit audit with --totals."]
    end = typed.index("--") if "--" in typed else len(typed)
    flags = as_flags({"totals": True, **added} if are_totals else added)
    return [heading, f"    {shlex.join([*typed[:end], *flags, *typed[end:]])}"]


def _questions(proposal: Proposal) -> list[str]:
    lines = []
    roles = {ASKED_AS.get(role, role): role for role in proposal.candidates}
    grade = proposal.chosen.get("grade")
    for name, seen in proposal.choices.items():
        if name in BOTH_ARMS:
            lines.append(f"  {_typed({name: 'ARM'})}: one of {_values(seen)}")
        elif name == "passes":
            lines.append(f"  {_typed({'columns': {name: 'NAME'}})}: one of {_values(seen)}")
        elif name in roles:
            lines.append(
                f"  The {roles[name]}{', as one of these, which differ' if len(seen) > 1 else ', if it is this'}:"
            )
            lines += [f"    {_choosing(each)}" for each in real_ones(proposal.candidates[roles[name]])]
        elif grade:
            lines.append(f"  {_asking(grade)}")
    return ["Only you can say:", *lines] if lines else []


def _choosing(candidate: Candidate) -> str:
    return _joined([_typed(candidate.options), *([_asking(candidate)] if candidate.asks else [])])


def _asking(grade: Candidate) -> str:
    if "passing" in grade.asks:
        return f"{_typed({'passing': ['RATING']})}: those that pass, of {_values(grade.asks['passing'])}"
    return (
        f"{_typed({'score_range': ['LOW', 'HIGH']})}: the lowest and the highest possible score, where higher is "
        f"better. Those seen run from {grade.seen[0]:g} to {grade.seen[1]:g}"
    )


def _about_no_grade(proposal: Proposal) -> list[str]:
    if proposal.chosen.get("grade") is not UNGRADED:
        return []
    grades = proposal.candidates["grade"]
    turned = [
        f"If {each.options['scorer']!r} says that a run failed, put {_typed(each.options)} in place of "
        f"{_typed(UNGRADED.options)}."
        for each in grades[grades.index(UNGRADED) + 1 :]
    ]
    return turned or [
        f"If a column holds the grade, put {_typed({'scorer': 'NAME'})} in place of {_typed(UNGRADED.options)}."
    ]


def _typed(options: Mapping[str, Any]) -> str:
    return shlex.join(as_flags(options)) if COMMAND.get() else as_keywords(options)


def _joined(typed: list[str]) -> str:
    return (" " if COMMAND.get() else ", ").join(typed)


def _values(seen: list[Any]) -> str:
    return checks.listing(seen, most=_MOST_VALUES)
