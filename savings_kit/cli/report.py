"""The commands that write reports."""

from typing import Any

import click

import savings_kit as sk
from savings_kit.cli import options, output

publishing = options.together(
    click.option("-o", "--output", required=True, metavar="DIR", help="The report's folder."),
    click.option("--title", help="The page's heading."),
    click.option("--timeout", type=float, help="Seconds that the notebook may take. [600]"),
    options.gate,
    options.forms,
)


@click.group()
def report() -> None:
    """Run a notebook, and publish it as a page that can be sent to anyone."""


def _write(kind: str, files: tuple[str, ...], gate: bool, form: str | None, **flags: Any) -> None:
    source = files[0] if len(files) == 1 else list(files) or None
    written = sk.write_report(kind, source, **options.given(flags))
    output.show(written.result, form)
    output.tell(f"\nWrote {written.page}")
    if gate:
        output.exit_by_answer(written.result)


@report.command()
@options.files
@options.comparing
@publishing
def comparison(**flags: Any) -> None:
    """A baseline against a variant."""
    _write("comparison", **flags)


@report.command()
@options.files
@options.auditing
@publishing
def audit(**flags: Any) -> None:
    """A quoted saving, recomputed."""
    _write("audit", **flags)


@report.command()
@click.argument("files", metavar="[PILOT]...", nargs=-1)
@options.planning
@publishing
def plan(**flags: Any) -> None:
    """What a comparison will take, and can show."""
    _write("plan", **flags)


@report.command()
@options.files
@options.accounting
@publishing
def holdout(**flags: Any) -> None:
    """What shaping saved in production, overall and by tenant."""
    _write("holdout", **flags)
