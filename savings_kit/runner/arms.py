"""Arms and cases that have more to tell the runner than a plain function or mapping does."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from savings_kit.findings import Finding
from savings_kit.io.tables.privacy import safe_name
from savings_kit.runner.outcome import Outcome, RunContext

ArmFunction: TypeAlias = Callable[[Any, RunContext], Any]

NOT_GRADED = Finding(
    "not_graded",
    "A run passes if it completes. Nothing checks that its answer is right: that takes a command's check, or "
    "an agent's eval cases.",
)


class PreparedArm:
    """An arm that checks itself before any run, and knows how its costs come about."""

    currency: str | None = None
    cost_basis: str | None = None

    def grading(self) -> list[str]:
        """How it grades a run, where the cases do not say."""
        return []

    def paths(self, case: str) -> list[Path]:
        """The files and folders that its runs of a case depend on."""
        return []

    async def __call__(self, given: Any, context: RunContext) -> Outcome:
        raise NotImplementedError

    async def check(self, given: Sequence[Any]) -> list[Finding]:
        """Refuse a bad set-up, spending nothing. `given` holds the cases' inputs."""
        raise NotImplementedError

    def check_names(self, cases: Iterable[str]) -> None:
        """Refuse a case by its name, where the arm makes use of that."""

    def identity(self) -> object:
        """What must stay the same throughout a comparison."""
        raise NotImplementedError

    def guarded(self) -> AbstractContextManager[object]:
        """Held from before the check until after the last run."""
        return nullcontext()


@dataclass(frozen=True)
class Unreplayable:
    """Stands for the input of a case that is known not to replay. Its runs are skipped."""

    reason: str


def case_name(key: str, given: Any) -> str:
    """What a case is called in the journal, where a key that is cut from its input counts as a prompt."""
    return safe_name(key, "input" if key in str(getattr(given, "inputs", given)) else "")


class Cases(dict[str, Any]):
    """Cases, with what their loader has to say about them."""

    def __init__(self, cases: Mapping[str, Any], findings: Iterable[Finding] = ()) -> None:
        super().__init__(cases)
        self.findings = tuple(findings)
