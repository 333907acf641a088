"""The commands that run a comparison, and show its journal."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

import click

import savings_kit as sk
from savings_kit.cli import options, output
from savings_kit.options import GateOptions, RunOptions

_FOR_ARMS = ("baseline_offload", "read_only", "delegates", "deps", "prices")


class Named(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """An object of the user's, from a module in the current folder or an installed one."""

    name = "module:name"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from savings_kit import extras

        extras.require("agents", "pydantic_ai", "pydantic_evals")
        if str(Path.cwd()) not in sys.path:
            sys.path.insert(0, str(Path.cwd()))
        if ":" not in value:
            self.fail(f"{value!r} is not like MODULE:NAME, as in support.agents:triage.", param, ctx)
        try:
            return pkgutil.resolve_name(value.replace(".py:", ":"))
        except Exception as error:
            self.fail(f"{value!r} cannot be imported ({type(error).__name__}: {error}).", param, ctx)


def _offload(_context: click.Context, _param: click.Parameter, value: str | None) -> str | int | None:
    return int(value) if value and value.isdecimal() else value


@click.command()
@click.argument("agent", type=Named(), metavar="MODULE:AGENT")
@click.argument("file")
@click.option(
    "--cases",
    type=click.Choice(["evals", "recent"]),
    default="evals",
    help="What FILE holds. Default: evals.",
)
@click.option("--max-cases", type=int, help="The most cases to take. Default: 50 evals, or 10 recent jobs.")
@click.option("--input-type", type=Named(), help="What a recent job's input must be. Default: str.")
@click.option("--variant-model", help="The variant uses this model.")
@click.option(
    "--variant-tools",
    multiple=True,
    callback=options.comma_list,
    metavar="NAMES",
    help="The variant has only these function tools.",
)
@click.option(
    "--variant-tool-loading", type=click.Choice(["lazy", "eager"]), help="How the variant loads its tools."
)
@click.option(
    "--variant-cache",
    type=click.Choice(["off"]),
    help="The variant sends no prompt-cache settings or cache points.",
)
@click.option(
    "--variant-offload",
    callback=_offload,
    metavar="off|on|N",
    help="The variant stores tool results above N tokens.",
)
@click.option(
    "--baseline-offload",
    callback=_offload,
    metavar="off|on|N",
    help="The same for the baseline. On is 2000. Default: off.",
)
@click.option(
    "--read-only",
    multiple=True,
    callback=options.comma_list,
    metavar="NAMES",
    help="The tools that may execute.",
)
@click.option("--delegate", "delegates", type=Named(), multiple=True, help="An agent that its tools call.")
@click.option("--deps", type=Named(), help="The agent's dependencies, or a function of a case's input.")
@click.option("--prices", metavar="FILE", help="The table of prices to use. Default: genai-prices.")
@click.option("--budget", type=float, required=True, help="The most to spend.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and run nothing.")
@options.flags_for(RunOptions)
@options.gate
@options.forms
def start(agent: Any, file: str, cases: str, gate: bool, form: str | None, **flags: Any) -> None:
    """Run a pydantic-ai agent beside one change to it, on the cases in FILE. The same command resumes.

    The journal is comparison.jsonl, unless you name another.
    """
    from savings_kit.io.formats import journal

    given: dict[str, Any] = {"journal": "comparison.jsonl"} | options.given(flags)
    reading: dict[str, Any] = {name: given.pop(name) for name in ("max_cases", "input_type") if name in given}
    if cases == "evals" and "input_type" in reading:
        raise click.UsageError("--input-type goes with --cases recent.")
    for_arms = {
        name: given.pop(name) for name in list(given) if name in _FOR_ARMS or name.startswith("variant_")
    }
    arms = sk.agent_arms(agent, **for_arms)
    if cases == "recent" and journal.is_journal(path := Path(given["journal"]).expanduser()):
        reading["as_of"] = journal.read(path).header["started_at"]  # so that the same jobs are recent
    chosen = (sk.eval_cases if cases == "evals" else sk.recent_cases)(file, **reading)
    if cases == "recent" and not {"cost_per_run", "history", "pilot"} & set(given):
        given["history"] = file
    try:
        result = sk.run_comparison(*arms, chosen, **given)
    except sk.OverBudget as refusal:
        output.tell(str(refusal))
        click.get_current_context().exit(output.NO)
    except KeyboardInterrupt:
        output.tell(f"\nStopped. The finished runs are in {given['journal']}; the same command resumes.")
        click.get_current_context().exit(output.INTERRUPTED)
    output.show(result, form)
    if isinstance(result, sk.Plan):
        output.exit_by_budget(result)
    if gate:
        output.exit_by_answer(result)


@click.command()
@click.argument("journal")
@options.flags_for(GateOptions)
@options.gate
@options.forms
def show(journal: str, gate: bool, form: str | None, **flags: Any) -> None:
    """Judge the runs in a journal so far."""
    result = sk.compare(journal, **options.given(flags))
    output.show(result, form)
    if gate:
        output.exit_by_answer(result)
