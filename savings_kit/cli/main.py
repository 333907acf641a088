"""The entry point."""

import errno
import io
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import click

import savings_kit as sk
from savings_kit.cli import run
from savings_kit.cli.flags import (
    BAD_INPUT,
    CRASHED,
    INTERRUPTED,
    NOTEBOOK_FAILED,
    allow_open,
    as_json,
    exit_by_answer,
    exit_by_budget,
    files,
    flags_for,
    forms,
    gate,
    given,
    show,
    tell,
    together,
    with_ranges_joined,
)
from savings_kit.errors import ReportError, SavingsKitError, typed_as
from savings_kit.options import (
    AccountOptions,
    AuditOptions,
    BillOptions,
    CallOptions,
    CompareOptions,
    FindOptions,
    GateOptions,
    PlanOptions,
    PolicyOptions,
    TotalsSwitch,
    TrafficOptions,
)

if TYPE_CHECKING:
    from savings_kit.reports.kinds import Kind


@click.command()
@click.option(
    "-o", "--output", "folder", default="demo-report", show_default=True, help="The report's folder."
)
@forms
def demo(folder: str, form: str | None) -> None:
    """Print a verdict and write a report, on simulated runs."""
    report = sk.write_report("comparison", sk.example(), output=folder)
    show(report.result, form)
    tell(f"\nWrote {report.page}")


@click.command()
@files
@flags_for(CompareOptions)
@click.option("--all", "every", is_flag=True, help="Compare every other arm with the baseline.")
@gate
@forms
def compare(files: tuple[str, ...], every: bool, gate: bool, form: str | None, **flags: Any) -> None:
    """Say whether the variant costs less per successful run, at an equal pass rate."""
    result = (sk.compare_all if every else sk.compare)(files, **given(flags))
    show(result, form)
    if gate:
        exit_by_answer(result)


@click.command()
@files
@click.option("-o", "--output", "path", required=True, help="The file to write.")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["csv", "json"]),
    help="The format, where the suffix does not give it.",
)
@flags_for(CompareOptions)
@as_json
def export(
    files: tuple[str, ...],
    path: str,
    file_format: Literal["csv", "json"] | None,
    form: str | None,
    **flags: Any,
) -> None:
    """Write a comparison with its settings, verdict and every run, for others to audit."""
    from savings_kit.tables.files import refuse_to_overwrite

    refuse_to_overwrite([path], files)
    result = sk.compare(files, **given(flags))
    written = result.export(path, format=file_format)
    if form:
        show(result, form)
    tell(f"Wrote {written}")


@click.command()
@files
@flags_for(AuditOptions, TotalsSwitch)
@allow_open
@forms
def audit(files: tuple[str, ...], totals: bool, form: str | None, **flags: Any) -> None:
    """Recompute a quoted saving from its runs, and say what it rests on.

    Exits 0 if it is confirmed, 3 if it is fragile or not shown, and 1 otherwise.
    """
    result = (sk.audit_totals if totals else sk.audit)(files, **given(flags))
    show(result, form)
    exit_by_answer(result)


@click.command()
@files
@flags_for(PolicyOptions, AccountOptions)
@click.option("--by-tenant", is_flag=True, help="Give each tenant's figures too.")
@gate
@forms
def account(files: tuple[str, ...], by_tenant: bool, gate: bool, form: str | None, **flags: Any) -> None:
    """Say what prompt shaping saved, from usage files, folders or patterns."""
    options = given(flags)
    policy = sk.HoldoutPolicy(**{name: options.pop(name) for name in ("fraction", "salt") if name in options})
    result = (sk.by_tenant if by_tenant else sk.account)(files, policy=policy, **options)
    show(result, form)
    if gate:
        exit_by_answer(result)


@click.command()
@files
@flags_for(TrafficOptions)
@gate
@forms
def traffic(files: tuple[str, ...], gate: bool, form: str | None, **flags: Any) -> None:
    """Say whether the variant costs less per success, in an A/B test whose arms got different requests."""
    result = sk.compare_traffic(files, **given(flags))
    show(result, form)
    if gate:
        exit_by_answer(result)


@click.command()
@files
@flags_for(BillOptions)
@forms
def bill(files: tuple[str, ...], form: str | None, **flags: Any) -> None:
    """Say why the bill moved between two periods, from call records, and tie them to an invoice."""
    show(sk.explain_bill(files, **given(flags)), form)


@click.command()
@files
@click.option(
    "--by", type=click.Choice(["purpose", "run"]), default="purpose", help="What to sum by. Default: purpose."
)
@flags_for(CallOptions)
@as_json
def calls(files: tuple[str, ...], by: Literal["purpose", "run"], form: str | None, **flags: Any) -> None:
    """Sum call records, with comparison, shadow and eval spend apart from production's."""
    from savings_kit.show.bill import Spending

    show(Spending.of(sk.sum_calls(sk.read_calls(files, **given(flags)), by=by)), form)


@click.command()
@files
@flags_for(FindOptions)
@forms
def find(files: tuple[str, ...], form: str | None, **flags: Any) -> None:
    """Replay caps, switches and cascades on runs that were made, and say which would save money."""
    show(sk.find_savings(files, **given(flags)), form)


@click.command()
@flags_for(PlanOptions)
@forms
def plan(form: str | None, **flags: Any) -> None:
    """Say how many runs a comparison needs, and what they will cost. Exits 1 if that is over the budget."""
    result = sk.plan(**given(flags))
    show(result, form)
    if form is None:
        click.echo(f"\n{result.show('running').text()}")
    exit_by_budget(result)


@click.command()
@click.argument("folder", default="notebooks")
def notebooks(folder: str) -> None:
    """Copy the explorers and the report notebooks into FOLDER."""
    for path in sk.copy_notebooks(folder):
        click.echo(path)


force = click.option("--force", is_flag=True, help="Run it even if nothing has changed.")
days = click.option("--days", type=int, help="Count this many whole days, in UTC, before today.")
publishing = together(
    click.option("-o", "--output", required=True, metavar="DIR", help="The report's folder."),
    click.option("--title", help="The page's heading."),
    click.option("--timeout", type=float, help="The seconds that the notebook may take. Default: 600."),
    click.option("--template", metavar="NOTEBOOK", help="Your own notebook, in place of ours."),
    click.option(
        "--set", "own", multiple=True, metavar="NAME=TEXT", help="A parameter of your template's own."
    ),
    force,
    gate,
    forms,
)


class _Kinds(click.Group):
    """A command for each kind of report. The kinds are slow to import, so they load when they are asked for."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        del self.commands  # click sets it, which would hide the property

    @cached_property
    def commands(self) -> dict[str, click.Command]:  # type: ignore[override]
        from savings_kit.reports.kinds import KINDS

        return {name: _command(name, kind) for name, kind in KINDS.items()}


@click.group(cls=_Kinds, invoke_without_command=True, no_args_is_help=True)
@click.option("--config", metavar="FILE", help="Make all the reports of a reports.toml, with their history.")
@force
@flags_for(GateOptions)
@gate
@forms
@click.pass_context
def report(
    context: click.Context, /, config: str | None, force: bool, gate: bool, form: str | None, **flags: Any
) -> None:
    """Run a notebook, and publish it as a page that can be sent to anyone."""
    if context.invoked_subcommand:
        if config or force or gate or form or given(flags):
            raise click.UsageError("Give either --config, or a kind of report followed by its options.")
        return
    if config is None:
        raise click.UsageError("Give --config, or a kind of report.")
    from savings_kit.reports.schedule import changes_in
    from savings_kit.show.document import printable

    done = sk.write_reports(config, force=force, **given(flags))
    show(done, form)
    for change in changes_in(done) if form else ():
        tell(f"Changed since the last run: {printable(change)}")
    for each in done.reports:
        if each.error and form:
            tell(f"Error: {each.name}: {each.error}")
    tell(f"\nWrote {done.index}")
    if not done.ok:
        is_notebook = any(each.has_crashed for each in done.reports)
        context.exit(NOTEBOOK_FAILED if is_notebook else BAD_INPUT)
    if gate:
        exit_by_answer(done)


@click.command()
@click.argument("folder", metavar="DIR")
@click.option("--inputs", metavar="DIR", help="Where to look for inputs that have moved.")
@forms
def verify(folder: str, inputs: str | None, form: str | None) -> None:
    """Recompute a report's result from its inputs, and say what differs.

    Exits 0 if it is reproduced, 1 if it or an input was changed, and 3 if this release gives other figures or a new
    doubt.
    """
    result = sk.verify_report(folder, inputs=inputs)
    show(result, form)
    exit_by_answer(result)


def _write(
    kind: str, files: tuple[str, ...], own: tuple[str, ...], gate: bool, form: str | None, **flags: Any
) -> None:
    source = files[0] if len(files) == 1 else list(files) or None
    if bad := [
        pair for pair in own if "=" not in pair or pair.partition("=")[0] in ("kind", "source", *flags)
    ]:
        raise click.UsageError(f"--set takes NAME=TEXT for a parameter that has no flag, not {bad[0]!r}.")
    parameters: dict[str, Any] = dict(pair.split("=", 1) for pair in own) | given(flags)
    written = sk.write_report(kind, source, **parameters)
    show(written.result, form)
    tell(f"\nWrote {written.page}" if written.is_new else f"\n{written.page} is up to date.")
    if gate:
        exit_by_answer(written.result)


def _command(name: str, kind: "Kind") -> click.Command:
    def write(**flags: Any) -> None:
        _write(name, **flags)

    metavar = f"{kind.source_name}..." if kind.needs_source else f"[{kind.source_name}]..."
    source = click.argument("files", metavar=metavar, nargs=-1, required=kind.needs_source)
    window = [days] if kind.has_window else []
    with_flags = together(source, flags_for(*kind.groups), *window, publishing)
    return click.command(name, help=kind.summary)(with_flags(write))


_TYPED = "savings_kit.typed"


@contextmanager
def _exit_code_for_failures() -> Iterator[None]:
    """Python and click end a crash, a closed pipe and Ctrl-C with 1, which a gate would read as "no"."""
    try:
        if sys.stdout is None:
            raise OSError(errno.EBADF, "Standard output is closed")
        yield
        return
    except (click.ClickException, click.exceptions.Exit):
        raise
    except SavingsKitError as error:
        message, code = (
            f"Error: {error}",
            NOTEBOOK_FAILED if isinstance(error, ReportError) else BAD_INPUT,
        )
    except OSError as error:
        message, code = f"Error: reading or writing failed ({error}).", BAD_INPUT
        sys.stdout = io.StringIO()  # or Python would try again as it exits
    except (KeyboardInterrupt, click.Abort):
        message, code = "Stopped.", INTERRUPTED
    except (Exception, SystemExit):
        message, code = (
            f"{traceback.format_exc()}Error: savings-kit failed, so there is no answer.",
            CRASHED,
        )
    tell(message)
    raise click.exceptions.Exit(code)


def _repeatable(arguments: list[str]) -> list[str]:
    """The command, for a refusal to add its flags to. Nothing where a file holds the options."""
    has_config = any(each.partition("=")[0] == "--config" for each in arguments)
    return [] if has_config else ["savings-kit", *arguments]


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_TYPED] = list(args)
        with _exit_code_for_failures():
            return super().parse_args(ctx, with_ranges_joined(args))

    def invoke(self, ctx: click.Context) -> Any:
        with _exit_code_for_failures(), typed_as(_repeatable(ctx.meta[_TYPED])):
            return super().invoke(ctx)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="savings-kit")
def main() -> None:
    """Tell whether a change to an LLM agent really saves money.

    Exit codes: 0 done, 1 the answer is no, 2 bad input, usage or output, 3 inconclusive, 4 a notebook failed,
    5 a crash.
    """


for command in (
    demo,
    compare,
    export,
    audit,
    find,
    account,
    traffic,
    bill,
    calls,
    plan,
    notebooks,
    report,
    verify,
    run.start,
    run.show,
):
    main.add_command(command)
