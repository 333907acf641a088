"""The entry point."""

import errno
import io
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from savings_kit.cli import analyse, options, output, plan, report, run
from savings_kit.errors import ReportError, SavingsKitError
from savings_kit.typed_command import typed_as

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
            output.NOTEBOOK_FAILED if isinstance(error, ReportError) else output.BAD_INPUT,
        )
    except OSError as error:
        message, code = f"Error: reading or writing failed ({error}).", output.BAD_INPUT
        sys.stdout = io.StringIO()  # or Python would try again as it exits
    except (KeyboardInterrupt, click.Abort):
        message, code = "Stopped.", output.INTERRUPTED
    except (Exception, SystemExit):
        message, code = (
            f"{traceback.format_exc()}Error: savings-kit failed, so there is no answer.",
            output.CRASHED,
        )
    output.tell(message)
    raise click.exceptions.Exit(code)


def _repeatable(arguments: list[str]) -> list[str]:
    """The command, for a refusal to add its flags to. Nothing where a file holds the options."""
    has_config = any(each.partition("=")[0] == "--config" for each in arguments)
    return [] if has_config else ["savings-kit", *arguments]


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_TYPED] = list(args)
        with _exit_code_for_failures():
            return super().parse_args(ctx, options.with_ranges_joined(args))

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
    analyse.demo,
    analyse.compare,
    analyse.export,
    analyse.audit,
    analyse.find,
    analyse.account,
    analyse.traffic,
    analyse.bill,
    analyse.calls,
    plan.plan,
    plan.notebooks,
    report.report,
    report.verify,
    run.start,
    run.show,
):
    main.add_command(command)
