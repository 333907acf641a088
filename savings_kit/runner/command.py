"""An arm that runs a command, such as a coding agent's."""

import asyncio
import json
import os
import re
import shutil
import signal
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.io import files
from savings_kit.io.tables import yaml_text
from savings_kit.runner import replies
from savings_kit.runner.arms import ArmFunction, PreparedArm
from savings_kit.runner.halt import Halt
from savings_kit.runner.outcome import Outcome, RunContext, state_of

_INPUT = "{input}"
_OUTAGE = re.compile(  # whole words, so that a failure in test_rate_limiter.py is none
    rb"(?i)(?<![\w/-])(rate[ _]?limit(ed|[ _]?(error|exceeded|reached))|overloaded(_error)?|too many requests"
    rb"|(error|status)\W{1,3}(429|503|529)|connection (error|refused|reset))\b"
)
_WARNING = "A command is no shadow run: it really runs, with your permissions, and only its working folder is a copy."


class CommandFailed(Exception):
    """Its message is the end of what the command wrote to standard error."""


class ServiceUnavailable(CommandFailed):
    """The command failed, and spoke of a rate limit, an overload or a lost connection."""


def command_arm(
    command: Sequence[str], *, check: Sequence[str] | None = None, workspace: files.PathLike | None = None
) -> ArmFunction:
    """Make an arm for `run_comparison` that runs a command. It is no shadow run, and no sandbox.

    The cost is read from the command's standard output, in any format that `read_calls` reads. No shell is used. A
    timeout ends the command's whole process group.

    Args:
        command: The program and its arguments. ``{input}`` stands for the case's input, which stays inside that one
            argument. Without it, the input goes to standard input. An input that is not text is given as JSON.
        check: A command to run afterwards in the same folder. The run passes if it exits 0. Without it, a run passes
            if `command` exits 0.
        workspace: A folder of which each run gets a fresh copy to work in. Without it, a run gets an empty one.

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
    if folder is not None and not folder.is_dir():
        raise ConfigurationError(
            f"The workspace {workspace} is not a folder. Give the folder that each run starts from."
        )
    return CommandArm(
        _checked("command", command, folder),
        None if check is None else _checked("check", check, folder),
        folder,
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
    if workspace is not None and os.sep in program and (workspace / program).is_file():
        return program, *arguments  # the copy's own
    if _INPUT in program or (found := shutil.which(program)) is None:
        raise ConfigurationError(f"The program {program!r} of {name} is not found. Give its path.")
    return str(Path(found).absolute()), *arguments


@dataclass(frozen=True)
class CommandArm(PreparedArm):
    command: tuple[str, ...]
    grader: tuple[str, ...] | None
    workspace: Path | None

    async def __call__(self, given: Any, context: RunContext) -> Outcome:
        text = given if isinstance(given, str) else json.dumps(given, default=str)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            work, output = Path(scratch, "work"), Path(scratch, "output.jsonl")
            if self.workspace is None:
                work.mkdir()
            else:
                await asyncio.to_thread(shutil.copytree, self.workspace, work, symlinks=True)
            try:
                code, told = await _run(self.command, text, work, output)
            finally:
                is_priced = _charge(output, context, may_be_cut=True)
            if code:
                last_words = told.strip().rpartition(b"\n")[2]
                is_outage = _OUTAGE.search(
                    last_words if context.spent else told + output.read_bytes()[-2000:]
                )
                raise (ServiceUnavailable if is_outage else CommandFailed)(
                    f"exit code {code}: {told.decode(errors='replace')}"
                )
            if not is_priced:
                _charge(output, context, may_be_cut=False)
            return Outcome(
                self.grader is None or (await _run(self.grader, text, work, Path(os.devnull)))[0] == 0
            )

    async def check(self, given: Sequence[Any]) -> list[Finding]:
        return [Finding("no_shadow", _WARNING)]

    def identity(self) -> object:
        return [
            self.command[1:],
            self.grader and self.grader[1:],
            Path(self.command[0]).name,
            self.workspace and self.workspace.name,
        ]

    def guarded(self) -> AbstractContextManager[object]:
        return nullcontext()


def _charge(output: Path, context: RunContext, *, may_be_cut: bool) -> bool:
    """Whether the output gave the run's usage. A run that ended well must give it, or no budget could hold."""
    state = state_of(context)
    try:
        calls = replies.priced_calls(output, state.prices)
    except (InputError, ConfigurationError) as error:
        if may_be_cut:
            return False
        why = str(error).replace(str(output), "its output")
        raise Halt(
            f"The command's cost cannot be read, so the budget cannot hold: {why} Make it print its usage as JSON."
        ) from None
    if may_be_cut and not any(spend.cost != 0 for spend in replies.spends(calls)):
        return False
    state.record_calls(calls)
    return True


async def _run(command: Sequence[str], text: str, folder: Path, output: Path) -> tuple[int, bytes]:
    """Its exit code, and the end of its standard error. Nothing that it started outlives it."""
    with output.open("wb") as stdout, tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stderr:
        if not any(_INPUT in part for part in command):
            stdin.write(text.encode())
            stdin.seek(0)
        arguments = [part.replace(_INPUT, text) for part in command]
        process = await asyncio.create_subprocess_exec(
            *arguments, cwd=folder, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
        )
        try:
            code = await process.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
        stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - 2000))
        return code, stderr.read()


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
