"""An arm that runs a command, such as a coding agent's."""

import asyncio
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from savings_kit import progress
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.io import files
from savings_kit.io.tables import yaml_text
from savings_kit.io.tables.privacy import safe_name
from savings_kit.runner import command_endings, command_output, processes, replies
from savings_kit.runner.arms import NOT_GRADED, ArmFunction, PreparedArm
from savings_kit.runner.command_endings import Ending, Kind
from savings_kit.runner.halt import Halt
from savings_kit.runner.outages import Outage
from savings_kit.runner.outcome import Outcome, RunContext, state_of
from savings_kit.runner.state import RunState

_INPUT, _CASE = "{input}", "{case}"
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # which a terminal would obey
_WARNING = "A command is no shadow run: it really runs, with your permissions, and only its working folder is a copy."


class CommandFailed(Exception):
    """Its message is the end of what the command wrote to standard error."""


class ServiceUnavailable(CommandFailed):
    """The command met a rate limit, an overload or a lost connection."""


def command_arm(
    command: Sequence[str], *, check: Sequence[str] | None = None, workspace: files.PathLike | None = None
) -> ArmFunction:
    """Make an arm for `run_comparison` that runs a command. It is no shadow run, and no sandbox.

    The cost is read from the command's standard output, in any format that `read_calls` reads. No shell is used. A
    timeout ends the command and its children, and so does the death of this process.

    Args:
        command: The program and its arguments. ``{input}`` stands for the case's input, which stays inside that one
            argument. Without it, the input goes to standard input. An input that is not text is given as JSON.
        check: A command to run afterwards in the same folder. The run passes if it exits 0. Without it, a run passes
            if `command` exits 0. It may hold ``{input}``, and ``{case}`` for the case's name.
        workspace: A folder of which each run gets a fresh copy to work in. Without it, a run gets an empty one.
            With ``{case}`` in its path, each case has its own.

    Returns:
        The arm.

    Raises:
        ConfigurationError: A command is not a list of texts, its program is not found, or the workspace is no folder.

    Examples:
        >>> import sys
        >>> import savings_kit as sk
        >>> arm = sk.command_arm([sys.executable, "agent.py", "{input}"], check=[sys.executable, "check.py"])
        >>> callable(arm)
        True
    """
    folder = None if workspace is None else files.local_path(workspace).resolve()
    if folder is not None and _CASE not in str(folder):
        _check_folder(folder)
    return CommandArm(
        _checked("command", command, folder),
        None if check is None else _checked("check", check, folder),
        folder,
    )


def _check_folder(workspace: Path) -> None:
    if not workspace.is_dir():
        raise ConfigurationError(
            f"The workspace {workspace} is not a folder. Give the folder that each run starts from."
        )


def _checked(name: str, command: Sequence[str], workspace: Path | None) -> tuple[str, ...]:
    if (
        isinstance(command, str)
        or not command
        or not all(isinstance(part, str | os.PathLike) for part in command)
    ):
        raise ConfigurationError(
            f'{name} must be a list of texts, such as ["my-agent", "{_INPUT}"]. No shell reads it.'
        )
    program, *arguments = map(os.fspath, command)
    depends_on_case = _CASE in program or (os.sep in program and _CASE in str(workspace))
    return program if depends_on_case else _located(name, program, workspace), *arguments


def _located(name: str, program: str, workspace: Path | None) -> str:
    if workspace is not None and os.sep in program and (workspace / program).is_file():
        return program  # the copy's own
    if _INPUT in program or (found := shutil.which(program)) is None:
        raise ConfigurationError(f"The program {program!r} of {name} is not found. Give its path.")
    return str(Path(found).absolute())


def _check_name(case: str) -> None:
    """In a path it must lead nowhere but down, and as an argument it must be no option."""
    if case.startswith("-") or "\0" in case or {"", ".", ".."} & set(case.split("/")):
        raise ConfigurationError(
            f"The case {safe_name(case)!r} cannot stand for {_CASE}: it could be read as an option, or as another "
            "folder. Rename it."
        )


def _filled(part: str, values: dict[str, str]) -> str:
    """In one pass, so that a value which holds a placeholder stays as it is."""
    return re.sub("|".join(map(re.escape, values)), lambda found: values[found[0]], part)


@dataclass(frozen=True)
class CommandArm(PreparedArm):
    command: tuple[str, ...]
    grader: tuple[str, ...] | None
    workspace: Path | None
    _shown: set[str] = field(default_factory=set, compare=False, repr=False)

    async def __call__(self, given: Any, context: RunContext) -> Outcome:
        text = given if isinstance(given, str) else json.dumps(given, default=str)
        state = state_of(context)
        command, grader, workspace = self._for_case(state.case)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            work = Path(scratch, "work")
            if workspace is None:
                work.mkdir()
            else:
                await asyncio.to_thread(_copy, workspace, work)
            has_finished = await self._run_agent(command, text, work, state)
            if grader is None:
                return Outcome(has_finished)
            code, told = await _run(grader, {_INPUT: text, _CASE: state.case}, work, Path(os.devnull))
            if code and told.strip():
                self._show("check", state, code, told)
            return Outcome(code == 0)

    async def _run_agent(self, command: Sequence[str], text: str, work: Path, state: RunState) -> bool:
        """Whether it finished by its own account. Raises if it exits with an error, or has met an outage."""
        path = work.with_name("output.jsonl")
        path.touch()
        state.on_spend(0.0)  # tells the journal that a command has begun, whose spend is not yet known
        code = None
        try:
            code, told = await _run(command, {_INPUT: text}, work, path)
        finally:
            printed = path.read_text("utf-8-sig", errors="replace")
            output = command_output.read(printed)
            path.write_text("\n".join(map(json.dumps, output.documents)))
            if code is None and command_endings.is_waiting(output.events):
                state.is_in_outage = True
            if output.has_unread_usage:
                state.unaccounted.add("a command printed usage that was cut short, or inside a line of text")
            is_priced = _charge(path, state, may_be_cut=True)
        ending = command_endings.reported(output.events)
        if code and (ending is None or ending.kind is Kind.FINISHED):
            words = told.strip().rpartition("\n")[2] if state.spent else told + printed[-2000:]
            ending = Ending(Kind.OUTAGE if command_endings.speaks_of_outage(words) else Kind.FAILED)
        if ending is not None and ending.kind is not Kind.FINISHED:
            self._fail(ending, code, told, state)
        if not is_priced:
            _charge(path, state, may_be_cut=False)
        return ending is None or ending.kind is Kind.FINISHED

    def _fail(self, ending: Ending, code: int, told: str, state: RunState) -> None:
        """An agent that gave up, and yet exited 0, is left to its check."""
        reported = processes.without_secrets(ending.message)[:500]
        said = _CONTROL.sub("", f"{told.strip()}\n{reported}").strip()
        self._show("command", state, code, said)
        message = f"exit code {code}: {said}"
        if ending.kind is Kind.REFUSED:
            raise Outage("CommandRefused") from CommandFailed(message)
        if ending.kind is Kind.OUTAGE:
            raise ServiceUnavailable(message)
        if code:
            raise CommandFailed(message)

    def _show(self, name: str, state: RunState, code: int, said: str) -> None:
        """Each text once, and on the terminal alone, since it may quote a prompt or a key."""
        if said not in self._shown:
            self._shown.add(said)
            heading = f"The {name} of {state.arm} failed on {safe_name(state.case)!r}, with exit code {code}."
            progress.tell(_CONTROL.sub("", f"{heading}\n{said}").strip())

    def _for_case(self, case: str) -> tuple[Sequence[str], Sequence[str] | None, Path | None]:
        """The command, the check and the workspace, with the programs found."""
        workspace, grader = self.workspace, self.grader
        if any(_CASE in part for part in (str(workspace), *(grader or ()))):
            _check_name(case)
        if workspace is not None:
            workspace = Path(str(workspace).replace(_CASE, case))
            _check_folder(workspace)
        if grader is not None:
            grader = _located("check", grader[0].replace(_CASE, case), workspace), *grader[1:]
        return (_located("command", self.command[0], workspace), *self.command[1:]), grader, workspace

    def check_names(self, cases: Iterable[str]) -> None:
        for case in cases:
            self._for_case(case)

    async def check(self, given: Sequence[Any]) -> list[Finding]:
        return [Finding("no_shadow", _WARNING), *([] if self.grader else [NOT_GRADED])]

    def grading(self) -> list[str]:
        return [Path(self.grader[0]).name, *self.grader[1:]] if self.grader else []

    def paths(self, case: str) -> list[Path]:
        command, grader, workspace = self._for_case(case)
        parts = [part.replace(_CASE, case) for part in (*command, *(grader or ()))]
        words = dict.fromkeys([*parts, *re.split(r"""[\s=@'";<>|&]+""", " ".join(parts))])
        named = [Path(workspace or "", word) for word in words if not word.startswith("/dev/")]
        found = [path for path in named if path.is_absolute() and not os.path.isdir(path)]  # noqa: PTH112
        return [*found, workspace] if workspace else found

    def identity(self) -> object:
        return [
            self.command[1:],
            self.grader and self.grader[1:],
            Path(self.command[0]).name,
            self.workspace and self.workspace.name,
        ]


def _copy(workspace: Path, work: Path) -> None:
    """A link that leads into the workspace leads into the copy, so that no run changes the original."""
    shutil.copytree(workspace, work, symlinks=True)
    original = workspace.resolve()
    for link in filter(Path.is_symlink, work.rglob("*")):
        target = Path(os.path.realpath(workspace / link.relative_to(work)))
        if target.is_relative_to(original):
            link.unlink()
            link.symlink_to(work / target.relative_to(original))


def _charge(output: Path, state: RunState, *, may_be_cut: bool) -> bool:
    """Whether the output gave the run's usage. A run that ended well must give it, or no budget could hold."""
    try:
        calls = replies.priced_calls(output, state.prices, state.arm)
    except (InputError, ConfigurationError) as error:
        if may_be_cut:
            return False
        why = (
            str(error).replace(str(output), "its output") if output.stat().st_size else "it printed no JSON."
        )
        raise Halt(
            f"The command's cost cannot be read, so the budget cannot hold: {why} Make it print its usage as JSON."
        ) from None
    if may_be_cut and not any(spend.cost != 0 for spend in replies.spends(calls)):
        return False
    state.unaccounted |= replies.said(calls, "records_missing")
    state.record_calls(calls)
    return True


async def _run(command: Sequence[str], values: dict[str, str], folder: Path, output: Path) -> tuple[int, str]:
    program, *arguments = command
    given = "" if any(_INPUT in part for part in arguments) else values[_INPUT]
    return await processes.run(
        [program, *(_filled(part, values) for part in arguments)], given, folder, output
    )


def read_inputs(path: files.PathLike) -> dict[str, Any]:
    """From JSON or YAML: each case's input by its name, or the `cases` of a pydantic-evals dataset."""
    documents = yaml_text.parse_yaml(files.read_text(files.local_path(path)), str(path))
    document = documents[0] if len(documents) == 1 else None
    if not isinstance(document, dict):
        raise InputError(f"{path}: it must map the name of each case to its input, in JSON or YAML.")
    listed = document.get("cases")
    if not isinstance(listed, list) or not all(
        isinstance(each, dict) and "inputs" in each for each in listed
    ):
        return document
    cases = {each.get("name") or f"Case {number}": each["inputs"] for number, each in enumerate(listed, 1)}
    if len(cases) < len(listed):
        raise InputError(f"{path}: two cases have the same name. Rename one.")
    return cases
