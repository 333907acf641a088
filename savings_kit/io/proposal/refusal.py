"""A refusal that says everything at once: what was read, one command that was tried, and what is left to ask."""

import functools
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeVar, cast

from savings_kit import checks, schema, wording
from savings_kit.errors import InputError, SavingsKitError
from savings_kit.io.proposal.candidate import Candidate
from savings_kit.io.proposal.measures import UNGRADED
from savings_kit.io.proposal.propose import ASKED_AS, Proposal, propose, real_ones
from savings_kit.io.proposal.totals import propose_totals
from savings_kit.io.runs.advice import as_flags, as_keywords
from savings_kit.io.tables.arrow_streams import as_frame
from savings_kit.typed_command import COMMAND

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
