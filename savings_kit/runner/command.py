"""An arm that runs a command, such as a coding agent's."""

import asyncio
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from savings_kit import progress
from savings_kit.calls import claude_code, codex
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.runner import outcome, processes
from savings_kit.runner.outages import Outage
from savings_kit.runner.outcome import (
    NOT_GRADED,
    ArmFunction,
    Halt,
    Outcome,
    PreparedArm,
    RunContext,
    RunState,
    priced_calls,
    state_of,
)
from savings_kit.tables import files
from savings_kit.tables.documents import parse_yaml
from savings_kit.tables.privacy import safe_name


class Kind(Enum):
    FINISHED = auto()
    FAILED = auto()  # the agent's own failure
    OUTAGE = auto()
    REFUSED = auto()  # an outage that no retry mends: a usage limit, spent credit or an expired login


class Ending(NamedTuple):
    kind: Kind
    message: str = ""  # the tool's own, which may quote a prompt


_CLAUDE_ERRORS = {  # the `error` of an assistant's message
    "authentication_failed": Kind.REFUSED,
    "billing_error": Kind.REFUSED,
    "rate_limit": Kind.OUTAGE,
    "overloaded": Kind.OUTAGE,
    "server_error": Kind.OUTAGE,
    "max_output_tokens": Kind.FAILED,
}
# Anthropic gives spent credit the status of a bad request, and some versions give a refusal no status at all.
_CLAUDE_REFUSAL = re.compile(r"(?i)credit balance|usage limit|hit your .*limit|/login|login expired")
# Codex's events hold only a message. These are the fixed openings that its type `CodexErr` gives them.
_CODEX_OPENINGS = {
    Kind.FAILED: r"stream disconnected before completion: Incomplete response",  # filtered, or too long
    Kind.REFUSED: r"You.ve hit your |Your workspace is out of credits|You hit your spend cap|Quota exceeded"
    r"|To use Codex with your|Your access token could not be refreshed",
    Kind.OUTAGE: r"stream disconnected|Selected model is at capacity|We.re currently experiencing high demand"
    r"|Connection failed|Error while reading the server response|request timed out|rate limit exceeded"
    r"|exceeded retry limit|Reconnecting",
}
_OUTAGE_WORDS = re.compile(  # whole words, so that a failure in test_rate_limiter.py is none
    r"(?i)(?<![\w/-])(rate[ _]?limit(ed|[ _]?(error|exceeded|reached))|overloaded(_error)?|too many requests"
    r"|(error|status)\W{1,3}(429|503|529)|connection (error|refused|reset))\b"
)


def reported(events: Sequence[dict[str, Any]]) -> Ending | None:
    """By the last event that tells of an ending. An error that the tool got over is followed by another."""
    is_codex = any(map(codex.recognises, events))
    for at in reversed(range(len(events))):
        event = events[at]
        kind = event.get("type")
        if kind == "result" and claude_code.recognises(event):
            return _of_claude_code(event, events[:at])
        if kind == "turn.completed":
            return Ending(Kind.FINISHED)
        if kind == "turn.failed" or (is_codex and kind == "error" and event is events[-1]):
            error = event.get("error") or event
            return _of_codex(str(error.get("message") if isinstance(error, dict) else error))
    return None


def speaks_of_outage(text: str) -> bool:
    """For a program whose output has no structure that we know."""
    return bool(_OUTAGE_WORDS.search(text))


def is_waiting(events: Sequence[dict[str, Any]]) -> bool:
    """Whether the last thing that it told of was an outage, or a retry after one."""
    if events and events[-1].get("subtype") == "api_retry":
        return True
    ending = reported(events)
    return ending is not None and ending.kind in (Kind.OUTAGE, Kind.REFUSED)


def _of_status(status: int) -> Kind:
    if status in (401, 402, 403):
        return Kind.REFUSED
    return Kind.OUTAGE if status in (408, 429) or status >= 500 else Kind.FAILED


def _of_claude_code(result: dict[str, Any], earlier: Sequence[dict[str, Any]]) -> Ending:
    """An error of the API has `is_error` with the subtype "success". Later versions add a `terminal_reason`."""
    subtype, reason = str(result.get("subtype")), result.get("terminal_reason")
    if not result.get("is_error") and not subtype.startswith("error"):
        return Ending(Kind.FINISHED)
    message = str(result.get("result") or reason or subtype)
    is_from_api = reason == "api_error" or (subtype == "success" and reason in (None, "completed"))
    if not is_from_api or result.get("stop_reason") in ("refusal", "max_tokens"):
        return Ending(Kind.FAILED, message)
    last_reply: dict[str, Any] = next(
        (event for event in reversed(earlier) if event.get("type") == "assistant"), {}
    )
    return Ending(_of_api_error(result, str(last_reply.get("error")), message), message)


def _of_api_error(result: dict[str, Any], category: str, message: str) -> Kind:
    if _CLAUDE_REFUSAL.search(message):
        return Kind.REFUSED
    if category in _CLAUDE_ERRORS:
        return _CLAUDE_ERRORS[category]
    if isinstance(status := result.get("api_error_status"), int):
        return _of_status(status)
    if stated := re.match(r"API Error: (\d{3})\b", message):
        return _of_status(int(stated[1]))
    if category == "invalid_request" or "output token maximum" in message:
        return Kind.FAILED
    # With no status, no reply came: the connection failed, or the stream dropped.
    has_no_reply = result.get("terminal_reason") == "api_error" or message.startswith("API Error")
    return Kind.OUTAGE if has_no_reply or speaks_of_outage(message) else Kind.FAILED


def _of_codex(message: str) -> Ending:
    if stated := re.match(r"unexpected status (\d{3})\b", message):
        return Ending(_of_status(int(stated[1])), message)
    kinds = (kind for kind, opening in _CODEX_OPENINGS.items() if re.match(opening, message))
    return Ending(next(kinds, Kind.FAILED), message)


_OPENING = re.compile(r'(\[\s*)?\{\s*"')
_ABOUT_USAGE = re.compile(r'(?i)"\w*(usage|cost|tokens)\w*"\s*:')
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@dataclass
class Output:
    documents: list[Any] = field(default_factory=list)
    has_unread_usage: bool = False

    @property
    def events(self) -> list[dict[str, Any]]:
        """With `--verbose`, Claude Code prints its events as one list."""
        lists = (document if isinstance(document, list) else [document] for document in self.documents)
        return [event for events in lists for event in events if isinstance(event, dict)]


def read(printed: str) -> Output:
    """Usage that follows other text on its line counts only if there is no other: it may be an echo of that."""
    text = _COLOUR.sub("", printed).replace("\r", "\n")
    output, decoder, at = Output(), json.JSONDecoder(), 0
    after_text = []
    while opening := _OPENING.search(text, at):
        start = opening.start()
        try:
            document, at = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            at = _after_damage(text, start, getattr(error, "pos", start))
            output.has_unread_usage |= bool(_ABOUT_USAGE.search(text, start, at))
            continue
        before = text[text.rfind("\n", 0, start) + 1 : start].strip()
        if not before or (output.documents and before.endswith("}")):
            output.documents.append(document)
        elif _ABOUT_USAGE.search(text, start, at):
            after_text.append(document)
    if after_text and _ABOUT_USAGE.search(json.dumps(output.documents)):
        output.has_unread_usage = True
    else:
        output.documents += after_text
    return output


def _after_damage(text: str, start: int, fault: int) -> int:
    """Where to read on, so that no part of a broken document is taken for a whole one."""
    line_of_fault = text.rfind("\n", start, fault) + 1
    if line_of_fault and text.startswith("{", line_of_fault):
        return line_of_fault
    line_end = text.find("\n", fault)
    return len(text) if line_end < 0 else line_end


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
            output = read(printed)
            path.write_text("\n".join(map(json.dumps, output.documents)))
            if code is None and is_waiting(output.events):
                state.is_in_outage = True
            if output.has_unread_usage:
                state.unaccounted.add("a command printed usage that was cut short, or inside a line of text")
            is_priced = _charge(path, state, may_be_cut=True)
        ending = reported(output.events)
        if code and (ending is None or ending.kind is Kind.FINISHED):
            words = told.strip().rpartition("\n")[2] if state.spent else told + printed[-2000:]
            ending = Ending(Kind.OUTAGE if speaks_of_outage(words) else Kind.FAILED)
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
        calls = priced_calls(output, state.prices, state.arm)
    except (InputError, ConfigurationError) as error:
        if may_be_cut:
            return False
        why = (
            str(error).replace(str(output), "its output") if output.stat().st_size else "it printed no JSON."
        )
        raise Halt(
            f"The command's cost cannot be read, so the budget cannot hold: {why} Make it print its usage as JSON."
        ) from None
    if may_be_cut and not any(spend.cost != 0 for spend in outcome.spends(calls)):
        return False
    state.unaccounted |= outcome.said(calls, "records_missing")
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
    documents = parse_yaml(files.read_text(files.local_path(path)), str(path))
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
