"""The flags that commands share. A flag that is not given is None, and Python's default applies."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from savings_kit import checks
from savings_kit.results import Gated, Result

if TYPE_CHECKING:
    from savings_kit.planning.plan import Plan

DONE, NO, BAD_INPUT, INCONCLUSIVE, NOTEBOOK_FAILED, CRASHED, INTERRUPTED = 0, 1, 2, 3, 4, 5, 130
ALLOW_OPEN = "savings_kit.allow_open"
EXIT_CODES = {"yes": DONE, "no": NO, "open": INCONCLUSIVE}


def show(result: Result, form: str | None) -> None:
    if form == "json":
        click.echo(json.dumps(result.to_dict(), indent=2, allow_nan=False))
    else:
        click.echo(result.to_markdown() if form == "markdown" else result.summary())


def tell(message: str) -> None:
    """A line about the work, kept off standard output so that the result can be piped."""
    with suppress(OSError):
        click.echo(message, err=True)


def exit_by_answer(result: Gated) -> None:
    context, code = click.get_current_context(), EXIT_CODES[result.answer.gate]
    if code == INCONCLUSIVE and context.meta.get(ALLOW_OPEN):
        if blocker := result.answer.lasting_blocker:
            tell(f"--allow-open does not pass this answer: it is open because {blocker.value}.")
        else:
            code = DONE
    context.exit(code)


def exit_by_budget(plan: "Plan") -> None:
    """A plan that fits is done, however small its chance."""
    click.get_current_context().exit(DONE if plan.fits_budget else NO)


Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Fraction(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "fraction"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        share = checks.parse_fraction(str(value))
        if share is None:
            self.fail(f"{value!r} is not a fraction like 0.05 or 5%.", param, ctx)
        return share


class Choice(click.Choice):  # type: ignore[type-arg, unused-ignore]
    """``no-worse`` is ``no_worse``."""

    def normalize_choice(self, choice: Any, ctx: click.Context | None) -> str:
        return str(choice).replace("-", "_")


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None and value != ()}


def _pairs(
    _context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any] | None:
    if bad := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"{bad[0]!r} is not like {parameter.metavar}.")
    return {name.strip(): value or None for name, _, value in (pair.partition("=") for pair in pairs)} or None


def _conditions(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any] | None:
    conditions: dict[str, list[Any]] = {}
    for pair in pairs:
        for name, value in (_pairs(context, parameter, (pair,)) or {}).items():
            conditions.setdefault(name, []).append(value or "")
    return conditions or None


def comma_list(
    _context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]
) -> list[str] | None:
    return [name.strip() for value in values for name in value.split(",") if name.strip()] if values else None


def with_ranges_joined(arguments: list[str]) -> list[str]:
    """``--score-range 0 10`` is ``--score-range 0,10``. A flag of click's takes a fixed number of values."""
    for at in range(len(arguments) - 2):
        ends = arguments[at + 1 : at + 3]
        if arguments[at] == "--score-range" and all(re.fullmatch(r"-?[\d.]+", end) for end in ends):
            return [*arguments[: at + 1], ",".join(ends), *arguments[at + 3 :]]
    return arguments


_KINDS: dict[str, dict[str, Any]] = {
    "text": {},
    "texts": {"multiple": True},
    "list": {"multiple": True, "callback": comma_list},
    "conditions": {"multiple": True, "callback": _conditions},
    "fraction": {"type": Fraction()},
    "number": {"type": float},
    "whole": {"type": int},
    "switch": {"is_flag": True, "default": None},
    "pairs": {"multiple": True, "callback": _pairs},
    "path": {"metavar": "FILE"},
    "paths": {"multiple": True, "metavar": "FILE"},
}


def flags_for(*groups: Any) -> Decorator:
    """A flag for each option of these groups."""
    flags = []
    for name, option in (each for group in groups for each in group.declared.items() if each[1].flag != ""):
        settings = {"metavar": option.metavar, **_KINDS[option.kind]}
        if option.choices:
            settings["type"] = Choice(list(option.choices))
        names = (option.flag or f"--{name.replace('_', '-')}").split()
        flags.append(
            click.option(*names, name, help=option.description(), required=option.is_required, **settings)
        )
    return together(*flags)


def _remember_allow_open(context: click.Context, _parameter: click.Parameter, value: bool) -> None:
    context.meta[ALLOW_OPEN] = value or context.meta.get(ALLOW_OPEN)


files = click.argument("files", metavar="FILE...", nargs=-1, required=True)
as_json = click.option(
    "--json", "form", flag_value="json", help="Print the result as JSON, and nothing else."
)
as_markdown = click.option("--markdown", "form", flag_value="markdown", help="Print the result as Markdown.")
forms = together(as_json, as_markdown)
allow_open = click.option(
    "--allow-open",
    is_flag=True,
    expose_value=False,
    callback=_remember_allow_open,
    help="Exit 0 for an answer that is open only for want of runs.",
)
gate = together(
    click.option(
        "--gate",
        is_flag=True,
        help="Exit 0 if the goal is met, 1 if the runs show that it is not, and 3 if it is open.",
    ),
    allow_open,
)
