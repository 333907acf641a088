"""The commands that run a comparison, and show its journal."""

import json
import math
import pkgutil
import shlex
import sys
import textwrap
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import savings_kit as sk
from savings_kit import wording
from savings_kit.cli import flags as cli_flags
from savings_kit.cli.flags import comma_list, flags_for, forms, gate
from savings_kit.options import GateOptions, RunOptions
from savings_kit.results import plain

if TYPE_CHECKING:
    from savings_kit.stored.journal import Journal

_FOR_ARMS = ("baseline_offload", "read_only", "delegates", "deps", "prices")


class Named(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """An object of the user's, from a module in the current folder or an installed one."""

    name = "module:name"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from savings_kit import errors

        errors.require("agents", "pydantic_ai", "pydantic_evals")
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


def _texts(_context: click.Context, _param: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    from savings_kit.tables import files

    return tuple(
        files.read_text(files.local_path(each[1:])) if each.startswith("@") else each for each in values
    )


def _objects(_context: click.Context, _param: click.Parameter, values: tuple[str, ...]) -> tuple[Any, ...]:
    try:
        return tuple(map(json.loads, values))
    except ValueError:
        raise click.BadParameter("it must be JSON, such as '{\"max_tokens\": 500}'.") from None


def _of_commands(file: str, given: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The arms and the cases. Takes its own options out of `given`."""
    from savings_kit.runner.command import read_inputs

    def split(line: str) -> list[str]:
        try:
            return shlex.split(line)
        except ValueError as error:
            raise click.UsageError(f"{line!r} cannot be split into arguments: {error}.") from None

    check = split(given.pop("check")) if "check" in given else None
    lines, workspace = [given.pop("command"), *given.pop("variant_command", ())], given.pop("workspace", None)
    baseline, *variants = (sk.command_arm(split(line), check=check, workspace=workspace) for line in lines)
    by_name = {f"variant-{n}": arm for n, arm in enumerate(variants, 1)}
    cases = dict(islice(read_inputs(file).items(), given.pop("max_cases", None)))
    return baseline, variants[0] if len(variants) == 1 else by_name, cases


def _of_agent(agent: Any, file: str, cases: str, given: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The arms and the cases. Takes its own options out of `given`."""
    from savings_kit.stored import journal as stored_journal

    if {"variant_command", "check", "workspace"} & set(given):
        raise click.UsageError("--variant-command, --check and --workspace go with --command.")
    reading: dict[str, Any] = {
        name: given.pop(name) for name in ("max_cases", "input_type", "evaluator_types") if name in given
    }
    if ("input_type" if cases == "evals" else "evaluator_types") in reading:
        raise click.UsageError("--input-type goes with --cases recent, and --evaluator with --cases evals.")
    for_arms = {
        name: given.pop(name) for name in list(given) if name in _FOR_ARMS or name.startswith("variant_")
    }
    for name, value in for_arms.items():
        if name.startswith("variant_") and isinstance(value, tuple) and len(value) == 1:
            for_arms[name] = value[0]
    arms = sk.agent_arms(agent, **for_arms)
    if cases == "recent" and stored_journal.is_journal(path := Path(given["journal"]).expanduser()):
        reading["as_of"] = stored_journal.read(path).header["started_at"]  # so that the same jobs are recent
    if cases == "recent" and not {"cost_per_run", "history", "pilot"} & set(given):
        given["history"] = file
    return *arms, (sk.eval_cases if cases == "evals" else sk.recent_cases)(file, **reading)


def _arms_and_cases(
    sources: tuple[str, ...], cases: str, given: dict[str, Any]
) -> tuple[Any, Any, dict[str, Any]]:
    if len(sources) != (1 if "command" in given else 2):
        raise click.UsageError("Give MODULE:AGENT and FILE; or FILE alone, with --command.")
    if "command" in given:
        return _of_commands(sources[0], given)
    agent = Named().convert(sources[0], None, None)
    return _of_agent(agent, sources[1], cases, given)


def _end_baseline(path: str, form: str | None) -> None:
    from savings_kit.stored import journal as stored_journal
    from savings_kit.tables import files

    stored = stored_journal.read(files.local_path(path))
    baseline_show(stored, form)
    exit_by_completeness(stored)


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="[MODULE:AGENT] FILE")
@click.option(
    "--command", help="In place of an agent, the baseline's command. {input} stands for a case's input."
)
@click.option("--variant-command", multiple=True, help="The variant's command.")
@click.option("--check", help="A command that grades a run of those: it passes if this exits 0.")
@click.option("--workspace", metavar="FOLDER", help="Each run of those works in a fresh copy of this folder.")
@click.option(
    "--evaluator",
    "evaluator_types",
    type=Named(),
    multiple=True,
    help="An evaluator class of your own that FILE names.",
)
@click.option(
    "--cases",
    type=click.Choice(["evals", "recent"]),
    default="evals",
    help="What FILE holds. Default: evals.",
)
@click.option("--max-cases", type=int, help="The most cases to take. Default: all evals, or 10 recent jobs.")
@click.option("--input-type", type=Named(), help="What a recent job's input must be. Default: str.")
@click.option(
    "--variant-model", multiple=True, help="The variant uses this model. Repeat it for several variants."
)
@click.option(
    "--variant-instructions",
    multiple=True,
    metavar="TEXT|@FILE",
    callback=_texts,
    help="The variant has these instructions.",
)
@click.option(
    "--variant-settings",
    multiple=True,
    metavar="JSON",
    callback=_objects,
    help="The variant has these model settings too.",
)
@click.option("--variant-agent", type=Named(), multiple=True, help="The variant is this other agent.")
@click.option(
    "--variant-tools",
    multiple=True,
    callback=comma_list,
    metavar="NAMES",
    help="The variant has only these function tools.",
)
@click.option(
    "--variant-tool-loading",
    type=click.Choice(["lazy", "eager"]),
    multiple=True,
    help="How the variant loads its tools.",
)
@click.option(
    "--variant-cache",
    type=click.Choice(["off"]),
    help="The variant sends no prompt-cache settings or cache points.",
)
@click.option(
    "--variant-offload",
    multiple=True,
    callback=lambda context, param, values: tuple(_offload(context, param, value) for value in values),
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
    callback=comma_list,
    metavar="NAMES",
    help="The tools that may execute.",
)
@click.option("--delegate", "delegates", type=Named(), multiple=True, help="An agent that its tools call.")
@click.option("--deps", type=Named(), help="The agent's dependencies, or a function of a case's input.")
@click.option(
    "--baseline-only", is_flag=True, help="Run it as it stands, and nothing else, to store a baseline."
)
@click.option(
    "--baseline-runs",
    metavar="FILE",
    help="The baseline is these stored runs. With no --variant flag, the variant is the agent as it stands.",
)
@click.option("--budget", type=float, required=True, help="The most to spend.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and run nothing.")
@flags_for(RunOptions)
@gate
@forms
def start(
    sources: tuple[str, ...],
    cases: str,
    baseline_only: bool,
    baseline_runs: str | None,
    gate: bool,
    form: str | None,
    **flags: Any,
) -> None:
    """Run a pydantic-ai agent or a command beside a change to it, on the cases in FILE. The same command resumes.

    The journal is comparison.jsonl, or baseline.jsonl with --baseline-only, unless you name another.
    """
    journal = "baseline.jsonl" if baseline_only else "comparison.jsonl"
    given: dict[str, Any] = {"journal": journal} | cli_flags.given(flags)
    has_variant = any(name.startswith("variant_") for name in given)
    if baseline_only and (has_variant or gate or baseline_runs is not None):
        raise click.UsageError(
            "--baseline-only runs one arm, so it takes no variant, --baseline-runs or --gate."
        )
    as_it_stands, variant, inputs = _arms_and_cases(sources, cases, given)
    try:
        if baseline_only:
            result = sk.run_baseline(as_it_stands, inputs, **given)
        elif baseline_runs is not None:
            result = sk.run_comparison(
                baseline_runs, variant if has_variant else as_it_stands, inputs, **given
            )
        else:
            result = sk.run_comparison(as_it_stands, variant, inputs, **given)
    except sk.OverBudget as refusal:
        cli_flags.tell(str(refusal))
        click.get_current_context().exit(cli_flags.NO)
    except KeyboardInterrupt:
        cli_flags.tell(f"\nStopped. The finished runs are in {given['journal']}; the same command resumes.")
        click.get_current_context().exit(cli_flags.INTERRUPTED)
    if baseline_only and not isinstance(result, sk.Plan):
        _end_baseline(given["journal"], form)
    cli_flags.show(result, form)
    if isinstance(result, sk.Plan):
        if form is None:
            click.echo(f"\n{result.show('published').text()}")  # it counts the runs that would be made
        cli_flags.exit_by_budget(result)
    if gate:
        cli_flags.exit_by_answer(result)


@click.command()
@click.argument("journal")
@cli_flags.flags_for(GateOptions)
@cli_flags.gate
@cli_flags.forms
def show(journal: str, gate: bool, form: str | None, **flags: Any) -> None:
    """Judge the runs in a journal so far, or sum up those of a stored baseline."""
    from savings_kit.runner.run import judge
    from savings_kit.stored import journal as stored_journal
    from savings_kit.tables import files

    path, given = files.local_path(journal), cli_flags.given(flags)
    read = stored_journal.read(path) if stored_journal.is_journal(path) else None
    if read and read.is_one_arm:
        if gate:
            raise click.UsageError("This journal has one arm, so there is no answer for --gate to go by.")
        baseline_show(read, form)
        return
    result = judge(read, **given) if read else sk.compare(journal, **given)
    cli_flags.show(result, form)
    if gate:
        cli_flags.exit_by_answer(result)


def baseline_show(journal: "Journal", form: str | None) -> None:
    from savings_kit.runner.run import runs_of
    from savings_kit.tables.provenance import Provenance

    runs = runs_of(journal)
    provenance = Provenance.of(runs)
    if form == "json":
        facts = {"spent": journal.spent, "currency": journal.header["currency"], "stopped": journal.stopped}
        click.echo(
            json.dumps(facts | {"findings": plain(provenance.findings), "runs": plain(runs)}, indent=2)
        )
        return
    counted = runs[runs["status"].isin(["ok", "error"])]
    spent = wording.money(journal.spent, journal.header["currency"], total=True)
    lines = [
        f"The baseline is {'not complete' if journal.stopped else 'stored'}: {wording.count(len(counted), 'run')} of "
        f"{wording.count(counted['case'].nunique(), 'case')}, for {spent}."
    ]
    if provenance.grading is None and len(counted):
        lines.append(f"{wording.percent(counted['passed'].mean())} of them passed.")
    if errors := int((counted["status"] == "error").sum()):
        lines.append(f"{wording.count(errors, 'run')} ended in an error.")
    if unknown := sum(map(math.isnan, counted["cost"])):
        lines.append(f"The cost of {wording.count(unknown, 'run')} is unknown, and was charged at the mean.")
    if not journal.stopped:
        lines.append("To set a change against it, give this journal to start as --baseline-runs.")
    text = "\n".join([*lines, "", *(f"- {finding.text}" for finding in provenance.findings)])
    click.echo(
        textwrap.indent(text, "    ") if form == "markdown" else text
    )  # as a block, so that names stay text


def exit_by_completeness(journal: "Journal") -> None:
    """So that a job does not go on to store part of a baseline."""
    is_complete = not journal.stopped and journal.working_arms
    click.get_current_context().exit(cli_flags.DONE if is_complete else cli_flags.INCONCLUSIVE)
