"""The commands for planning."""

from typing import Any

import click

import savings_kit as sk
from savings_kit.cli import options, output
from savings_kit.options import PlanOptions


@click.command()
@options.flags_for(PlanOptions)
@options.forms
def plan(form: str | None, **flags: Any) -> None:
    """Say how many runs a comparison needs, and what they will cost. Exits 1 if that is over the budget."""
    result = sk.plan(**options.given(flags))
    output.show(result, form)
    if form is None:
        click.echo(f"\n{result.show('running').text()}")
    output.exit_by_budget(result)


@click.command()
@click.argument("folder", default="notebooks")
def notebooks(folder: str) -> None:
    """Copy the explorers and the report notebooks into FOLDER."""
    for path in sk.copy_notebooks(folder):
        click.echo(path)
