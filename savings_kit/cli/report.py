"""The commands that write reports."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import click

import savings_kit as sk
from savings_kit.cli import options, output
from savings_kit.options import GateOptions

if TYPE_CHECKING:
    from savings_kit.reports.kind import Kind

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
    from savings_kit.reports.schedule import changes_in
    from savings_kit.views.document import printable

    done = sk.write_reports(config, force=force, **options.given(flags))
    output.show(done, form)
    for change in changes_in(done) if form else ():
        output.tell(f"Changed since the last run: {printable(change)}")
    for each in done.reports:
        if each.error and form:
            output.tell(f"Error: {each.name}: {each.error}")
    output.tell(f"\nWrote {done.index}")
    if not done.ok:
        is_notebook = any(each.has_crashed for each in done.reports)
        context.exit(output.NOTEBOOK_FAILED if is_notebook else output.BAD_INPUT)
    if gate:
        output.exit_by_answer(done)


@click.command()
@click.argument("folder", metavar="DIR")
@click.option("--inputs", metavar="DIR", help="Where to look for inputs that have moved.")
@options.forms
def verify(folder: str, inputs: str | None, form: str | None) -> None:
    """Recompute a report's result from its inputs, and say what differs.

    Exits 0 if it is reproduced, 1 if it or an input was changed, and 3 if this release gives other figures or a new
    doubt.
    """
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


def _command(name: str, kind: "Kind") -> click.Command:
    def write(**flags: Any) -> None:
        _write(name, **flags)

    metavar = f"{kind.source_name}..." if kind.needs_source else f"[{kind.source_name}]..."
    source = click.argument("files", metavar=metavar, nargs=-1, required=kind.needs_source)
    window = [days] if kind.has_window else []
    with_flags = options.together(source, options.flags_for(*kind.groups), *window, publishing)
    return click.command(name, help=kind.summary)(with_flags(write))
