"""The commands that write reports."""

from typing import Any

import click

import savings_kit as sk
from savings_kit.cli import options, output
from savings_kit.options import (
    AccountOptions,
    AuditOptions,
    CompareOptions,
    GateOptions,
    PlanOptions,
    PolicyOptions,
    TotalsSwitch,
    TrafficOptions,
)

force = click.option("--force", is_flag=True, help="Run it even if nothing has changed.")
days = click.option("--days", type=int, help="Count this many whole days, in UTC, before today.")
publishing = options.together(
    click.option("-o", "--output", required=True, metavar="DIR", help="The report's folder."),
    click.option("--title", help="The page's heading."),
    click.option("--timeout", type=float, help="The seconds that the notebook may take. Default: 600."),
    click.option("--template", metavar="NOTEBOOK", help="Your own notebook, in place of ours."),
    click.option(
        "--set", "own", multiple=True, metavar="NAME=TEXT", help="A parameter of your template's own."
    ),
    force,
    options.gate,
    options.forms,
)


@click.group(invoke_without_command=True, no_args_is_help=True)
@click.option("--config", metavar="FILE", help="Make all the reports of a reports.toml, with their history.")
@force
@options.flags_for(GateOptions)
@options.gate
@options.forms
@click.pass_context
def report(
    context: click.Context, /, config: str | None, force: bool, gate: bool, form: str | None, **flags: Any
) -> None:
    """Run a notebook, and publish it as a page that can be sent to anyone."""
    if context.invoked_subcommand:
        if config or force or gate or form or options.given(flags):
            raise click.UsageError("Give either --config, or a kind of report followed by its options.")
        return
    if config is None:
        raise click.UsageError("Give --config, or a kind of report.")
    done = sk.write_reports(config, force=force, **options.given(flags))
    output.show(done, form)
    for each in done.reports:
        if each.error and form:
            output.tell(f"Error: {each.name}: {each.error}")
    output.tell(f"\nWrote {done.index}")
    if not done.ok:
        context.exit(
            output.NOTEBOOK_FAILED if any(r._notebook_failed for r in done.reports) else output.BAD_INPUT
        )
    if gate:
        output.exit_by_answer(done)


@click.command()
@click.argument("folder", metavar="DIR")
@click.option("--inputs", metavar="DIR", help="Where to look for inputs that have moved.")
@options.forms
def verify(folder: str, inputs: str | None, form: str | None) -> None:
    """Recompute a report's result from its inputs, and say what differs. Exits 1 if anything does."""
    result = sk.verify_report(folder, inputs=inputs)
    output.show(result, form)
    output.exit_by_answer(result)


def _write(
    kind: str, files: tuple[str, ...], own: tuple[str, ...], gate: bool, form: str | None, **flags: Any
) -> None:
    source = files[0] if len(files) == 1 else list(files) or None
    if bad := [
        pair for pair in own if "=" not in pair or pair.partition("=")[0] in ("kind", "source", *flags)
    ]:
        raise click.UsageError(f"--set takes NAME=TEXT for a parameter that has no flag, not {bad[0]!r}.")
    parameters: dict[str, Any] = dict(pair.split("=", 1) for pair in own) | options.given(flags)
    written = sk.write_report(kind, source, **parameters)
    output.show(written.result, form)
    output.tell(f"\nWrote {written.page}" if written.is_new else f"\n{written.page} is up to date.")
    if gate:
        output.exit_by_answer(written.result)


@report.command()
@options.files
@options.flags_for(CompareOptions)
@publishing
def comparison(**flags: Any) -> None:
    """A baseline against a variant."""
    _write("comparison", **flags)


@report.command()
@options.files
@options.flags_for(AuditOptions, TotalsSwitch)
@publishing
def audit(**flags: Any) -> None:
    """A quoted saving, recomputed."""
    _write("audit", **flags)


@report.command()
@click.argument("files", metavar="[PILOT]...", nargs=-1)
@options.flags_for(PlanOptions)
@publishing
def plan(**flags: Any) -> None:
    """What a comparison will take, and can show."""
    _write("plan", **flags)


@report.command()
@options.files
@options.flags_for(PolicyOptions, AccountOptions)
@days
@publishing
def holdout(**flags: Any) -> None:
    """What shaping saved in production, overall and by tenant."""
    _write("holdout", **flags)


@report.command()
@options.files
@options.flags_for(TrafficOptions)
@days
@publishing
def traffic(**flags: Any) -> None:
    """An A/B test on live traffic."""
    _write("traffic", **flags)
