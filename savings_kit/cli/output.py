"""What commands print, and the codes that they exit with."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING

import click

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
