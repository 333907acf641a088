"""The entry point."""

from typing import Any

import click

from savings_kit.cli import analyse, output, plan, report, run
from savings_kit.errors import ReportError, SavingsKitError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SavingsKitError as error:
            output.tell(f"Error: {error}")
            ctx.exit(output.NOTEBOOK_FAILED if isinstance(error, ReportError) else output.BAD_INPUT)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="savings-kit")
def main() -> None:
    """Tell whether a change to an LLM agent really saves money.

    Exit codes: 0 done, 1 the answer is no, 2 bad input or usage, 3 inconclusive, 4 a notebook failed.
    """


for command in (
    analyse.demo,
    analyse.compare,
    analyse.export,
    analyse.audit,
    analyse.account,
    analyse.calls,
    plan.plan,
    plan.notebooks,
    report.report,
    report.verify,
    run.start,
    run.show,
):
    main.add_command(command)
