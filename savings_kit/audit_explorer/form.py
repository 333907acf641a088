"""What the analyst has given and chosen so far, and the audit that follows from it. No widget is needed here."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from savings_kit.audit_explorer import reading
from savings_kit.audit_explorer.command import command_line
from savings_kit.audit_explorer.reading import Menu, Reading
from savings_kit.audit_explorer.runs import Runs
from savings_kit.auditing import quoted
from savings_kit.errors import SavingsKitError
from savings_kit.io import files
from savings_kit.option_declaration import declared
from savings_kit.options import AuditOptions
from savings_kit.results import Result

_OF_THE_CLAIM = ("claim", "claim_of", "spend", "fee")
_OF_THE_GRADE = ("score_range", "passing")
_ARMS = ("baseline", "variant")
_ASKED = {
    "baseline": "Choose the version to compare against. The file does not say which it is.",
    "variant": "Choose the version that the claim is about.",
    "score_range": "Type the lowest and the highest score that could be given, and press Enter. Higher must be better.",
    "passing": "Choose every rating that counts as a pass. Hold Ctrl or Cmd for several.",
}
_OPEN_ROLE = "Choose one. The file does not settle this."


class Form:
    """Files are read again only when something changes how they are read.

    Attributes:
        answers: What was typed or chosen, other than the roles.
        questions: What only the user can say, each with the values that were seen.
        problems: A sentence for each control that needs one; or for "reading" or "answer", where it is no one control.
        options: Those that give `result`.
    """

    def __init__(self, source: Any, given: Mapping[str, Any]) -> None:
        given = {name: value for name, value in given.items() if value is not None}
        self.answers = {
            name: given.pop(name) for name in (*_OF_THE_CLAIM, *_ARMS, *_OF_THE_GRADE) if name in given
        }
        self._given = given
        self.questions: dict[str, list[Any]] = {}
        self.problems: dict[str, str] = {}
        self.options: dict[str, Any] = {}
        self.result: Result | None = None
        self._picks: dict[str, Menu] = {}
        self._starts: dict[str, str | None] = {}
        self._take(source)

    def open(self, lines: Sequence[str]) -> None:
        """Read these paths. What was chosen for other files is forgotten, and the claim is kept."""
        paths = [_whole_path(line.strip().strip("\"'")) for line in lines if line.strip()]
        if self.source is not None and paths != self.paths:
            self._given = reading.without_roles(self._given)
            self._picks = {}
            self.answers = {name: value for name, value in self.answers.items() if name in _OF_THE_CLAIM}
        self._take(paths or None)

    def pick(self, role: str, label: str) -> None:
        """A role that is put back where it started is left to the loader again, so its rivals count again."""
        menu = self.reading.menus[role]
        if role not in self._picks:
            self._starts[role] = menu.chosen
        if role == "records":  # other records have other columns
            self._picks = {}
        self._picks.pop(role, None)
        if label != self._starts[role]:
            self._picks[role] = Menu(menu.candidates, label)
        outdated = {"grade": _OF_THE_GRADE, "arm": _ARMS, "records": (*_OF_THE_GRADE, *_ARMS)}
        for name in outdated.get(role, ()):
            self.answers.pop(name, None)
        self._propose()

    def answer(self, name: str, value: Any) -> None:
        """To choose the arm that has the other role swaps the two."""
        if name in _ARMS:
            other = _ARMS[1 - _ARMS.index(name)]
            if self.answers.get(other) == value:
                self.answers[other] = self.answers.get(name)
        self.answers[name] = value
        self.update()

    def typed(self, name: str) -> str:
        value = self.answers.get(name)
        if isinstance(value, list | tuple):
            return " to ".join(map(str, value))
        return "" if value is None else str(value)

    @property
    def command(self) -> str | None:
        """None for a source that only Python can give."""
        return command_line(self.paths, self.options) if self.paths else None

    def _take(self, source: Any) -> None:
        items = files.listed(source)
        are_paths = all(isinstance(item, str | os.PathLike) for item in items)
        self.paths = [_whole_path(item) for item in items] if are_paths else []
        self.source: Any = self.paths[0] if len(self.paths) == 1 else self.paths or source
        self._propose()

    def _propose(self) -> None:
        self.reading = (
            Reading() if self.source is None else reading.proposed(self.source, self._given, self._picks)
        )
        self._runs: Runs | None = None
        self.update()

    def update(self) -> None:
        """Work out the questions, the problems and the result from the `answers`."""
        self.result = None
        self.problems = {role: _OPEN_ROLE for role, menu in self.reading.menus.items() if menu.chosen is None}
        self.questions = {name: seen for name, seen in self.reading.choices.items() if name not in _ARMS}
        self.questions |= {
            name: list(self.answers[name]) if name == "passing" else []
            for name in _OF_THE_GRADE
            if self.answers.get(name) and name not in self.questions
        }
        self.options = self.reading.options | self._checked(list(self.questions), needed=True)
        runs = None if self.problems else self._read()
        self._ask_for_arms(runs)
        self.options |= self._claim()
        if runs and not self.problems:
            try:
                self.result = runs.audited(self.options)
            except SavingsKitError as error:
                self.problems["answer"] = str(error)

    def _read(self) -> Runs | None:
        if self.source is None:
            return None
        if self._runs is None or self._runs.options != self.options:
            self._runs = Runs(self.source, dict(self.options))
        if self._runs.problem:
            about_grade = [name for name in _OF_THE_GRADE if name in self.questions]
            if about_grade and not self.reading.problem:  # it reads with other answers to these
                self.problems[about_grade[0]] = self._runs.problem
            else:
                self.problems["reading"] = self.reading.problem or self._runs.problem
            return None
        return self._runs

    def _ask_for_arms(self, runs: Runs | None) -> None:
        arms = (
            runs.arms
            if runs
            else sorted({arm for role in _ARMS for arm in self.reading.choices.get(role, ())})
        )
        if not arms:
            return
        if runs and not self.answers.get("baseline"):
            self.answers["baseline"] = runs.evident_baseline(self.answers.get("variant"))
        for role, other in (_ARMS[::-1], _ARMS):
            if len(arms) == 2 and self.answers.get(other) in arms and not self.answers.get(role):
                self.answers[role] = arms[1 - arms.index(self.answers[other])]
        for role in _ARMS:
            self.questions[role] = arms
            if (arm := self.answers.get(role)) in arms:
                self.options[role] = arm
            else:
                self.problems[role] = f"There is no version {arm!r}. Choose one." if arm else _ASKED[role]

    def _claim(self) -> dict[str, Any]:
        options = self._checked(_OF_THE_CLAIM, needed=False)
        if "claim" in options:
            self._try("claim", lambda: quoted.read(options["claim"], options.get("claim_of")))
        else:
            options.pop("claim_of", None)
        if "fee" in options and not self.typed("spend").strip():
            self.problems["spend"] = "Type your bill for a month too, to set the fee against."
        return options

    def _checked(self, names: Sequence[str], *, needed: bool) -> dict[str, Any]:
        """The answers to these that are valid."""
        options = {}
        for name in names:
            value = _as_option(self.answers.get(name))
            if value is not None:
                option = declared(AuditOptions)[name]
                if self._try(name, lambda: option.checked(name, value)):  # noqa: B023 - it is called at once
                    options[name] = value
            elif needed:
                self.problems[name] = _ASKED.get(name, declared(AuditOptions)[name].help)
                if name == "score_range" and (seen := self.reading.scores_seen):
                    self.problems[name] += f" Those in the file go from {seen[0]:g} to {seen[1]:g}."
        return options

    def _try(self, name: str, check: Callable[[], object]) -> bool:
        try:
            check()
        except SavingsKitError as error:
            self.problems[name] = str(error)
        return name not in self.problems


def _as_option(value: Any) -> Any:
    """None where nothing was typed or chosen."""
    if isinstance(value, list | tuple):
        return list(value) or None
    return (value.strip() or None) if isinstance(value, str) else value


def _whole_path(path: files.PathLike) -> str:
    """So that the command works from any folder."""
    return str(Path.cwd() / files.local_path(path))
