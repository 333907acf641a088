"""The arms and cases of one comparison: their checks, the order and names of the runs, and what has changed."""

import inspect
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from savings_kit import checks
from savings_kit.errors import ConfigurationError
from savings_kit.io.formats.journal import ARMS, Journal
from savings_kit.options import MOST_REPEATS_RUN
from savings_kit.runner import fingerprint
from savings_kit.runner.arms import ArmFunction, PreparedArm, Unreplayable, case_name
from savings_kit.runner.command_files import CommandFiles

_RUN_ID = re.compile(r"cmp\.(?P<comparison>[\w-]+)\.[bv]\d*\..*\.(?P<input>[0-9a-f]{8})\.\d+", re.DOTALL)


@dataclass(frozen=True)
class Run:
    case: str
    arm: str
    repeat: int
    run_id: str


class Experiment:
    """`names` has every arm, and `arms` those that are to run: a stored baseline is not among them."""

    files: CommandFiles

    def __init__(
        self,
        arms: Mapping[str, ArmFunction],
        cases: Mapping[Any, Any],
        repeats: int,
        version: str | None,
        stored_name: str | None = None,
    ) -> None:
        self.names = [*arms] if stored_name is None else [stored_name, *arms]
        self.arms = {name: _checked_arm(name, arm) for name, arm in arms.items()}
        self.roles = {name: ARMS[n] if n < len(ARMS) else f"variant {n}" for n, name in enumerate(self.names)}
        self.repeats = checks.whole("repeats", repeats, most=MOST_REPEATS_RUN)
        self._cases, self._version = cases, version
        self._arm_digests: dict[str, str] = {}
        self.prepared = [arm for arm in self.arms.values() if isinstance(arm, PreparedArm)]
        self._checks = {tuple(arm.grading()) for arm in self.prepared if arm.grading()}
        self._name_cases(_case_names(cases))

    def _name_cases(self, keys: dict[str, Any]) -> None:
        self._keys = keys
        self.case_digests = {name: self._case_digest(name) for name in self._keys}
        self.replayable = [name for name in self._keys if not isinstance(self.input(name), Unreplayable)]

    def _case_digest(self, case: str) -> str:
        return fingerprint.of_data([self.input(case), self._checks] if self._checks else self.input(case))

    def spelled(self, case: str) -> str:
        """As the user gave it, which may be a prompt."""
        return unicodedata.normalize("NFC", str(self._keys[case]))

    def keep_names_of(self, earlier: Journal | None) -> None:
        """A journal of an older release spells its long cases out, leaves the check out of its IDs, and goes on so."""
        if earlier and "files" not in earlier.header:
            self._checks = set()
            self._name_cases(self._keys)
        spelled = {self.spelled(name): key for name, key in self._keys.items()}
        long_cases = spelled.keys() - self._keys.keys()
        if earlier and any(run["case"] in long_cases for run in earlier.runs.values()):
            self._name_cases(spelled)

    def _digest_of_cases(self, names: Collection[str]) -> str:
        return fingerprint.of_data({self.spelled(name): self.case_digests[name] for name in names})

    def input(self, case: str) -> Any:
        return self._cases[self._keys[case]]

    def cases_among(self, names: Collection[str]) -> dict[Any, Any]:
        return {key: self._cases[key] for name, key in self._keys.items() if name in names}

    def had_this_input(self, case: str, run_id: str) -> bool | None:
        """Whether an earlier run of the case had today's input. None where its ID is not one of ours."""
        parts = _RUN_ID.fullmatch(run_id)
        if parts is None:
            return None
        without_check = fingerprint.of_data(self.input(case))  # as older releases have it
        digests = self.case_digests[case], without_check
        return any(parts["input"] == _input_code(parts["comparison"], digest) for digest in digests)

    @property
    def planned_runs(self) -> int:
        return len(self.arms) * len(self._keys) * self.repeats

    def pairs(self, comparison_id: str, seed: int | None = None) -> Iterator[list[Run]]:
        """All cases before any repeat, shuffled if there is a `seed`. The first arm goes round from pair to pair, and
        within each case."""
        names, arms, number = list(self._keys), list(self.arms), 0
        if seed is not None:
            names.sort(key=lambda case: fingerprint.of_data([seed, case]))
        codes = {arm: role[0] + role.partition(" ")[2] for arm, role in self.roles.items()}
        for repeat in range(1, self.repeats + 1):
            turn = len(names) % 2 == 0 and repeat % 2 == 0  # or each case would keep its first arm
            for case in names[turn:] + names[:turn]:
                digest, first = _input_code(comparison_id, self.case_digests[case]), number % len(arms)
                yield [
                    Run(case, arm, repeat, f"cmp.{comparison_id}.{codes[arm]}.{case}.{digest}.{repeat}")
                    for arm in arms[first:] + arms[:first]
                ]
                number += 1

    def fix(self) -> dict[str, str]:
        """Take the digests that later states are held to."""
        self._arm_digests = {name: self._digest(arm) for name, arm in self.arms.items()}
        by_role = {self.roles[name]: digest for name, digest in self._arm_digests.items()}
        return {"cases": self._digest_of_cases(self._keys), **by_role}

    def fix_files(self, earlier: Journal | None) -> dict[str, Any]:
        """Take the digests of the commands' files, unless a `version` stands for them."""
        paths = {
            case: [path for arm in self.prepared for path in arm.paths(self.spelled(case))]
            for case in (self.replayable if self._version is None else ())
        }
        written = earlier.header.get("written", ()) if earlier else ()
        self.files = CommandFiles({case: each for case, each in paths.items() if each}, written)
        return self.files.look()

    def includes(self, digest: str, count: int, ran: Collection[str]) -> bool:
        """Whether the earlier cases of this digest are all still here: the first `count`, or those that `ran`."""
        candidates = list(self._keys)[:count], [name for name in self._keys if name in ran]
        return digest in map(self._digest_of_cases, candidates)

    @property
    def cases(self) -> int:
        return len(self._keys)

    def changed(self, case: str) -> str | None:
        """What is no longer as it was fixed, of all that a pair of this case depends on."""
        if (
            len(self._cases) != len(self._keys)
            or self._keys[case] not in self._cases
            or self._case_digest(case) != self.case_digests[case]
        ):
            return "cases"
        return next(
            (name for name, arm in self.arms.items() if self._digest(arm) != self._arm_digests[name]), None
        )

    def _digest(self, arm: ArmFunction) -> str:
        if self._version is not None:
            return fingerprint.of_data(str(self._version))
        if isinstance(arm, PreparedArm):
            return fingerprint.of_data(arm.identity())
        return fingerprint.of_function(arm)


def _input_code(comparison_id: str, case_digest: str) -> str:
    return fingerprint.of_data([comparison_id, case_digest])[:8]


def _checked_arm(name: str, arm: ArmFunction) -> ArmFunction:
    try:
        inspect.signature(arm).bind(None, None)
    except (TypeError, ValueError):
        raise ConfigurationError(
            f"The {name} must be a function of (input, context) that returns an Outcome. For a pydantic-ai agent, "
            "use agent_arms."
        ) from None
    return arm


def _case_names(cases: Mapping[Any, Any]) -> dict[str, Any]:
    if not isinstance(cases, Mapping) or not cases:
        raise ConfigurationError("cases must map the name of each case to its input, and hold at least one.")
    keys: dict[str, Any] = {}
    for key in cases:
        name = case_name(unicodedata.normalize("NFC", str(key)), cases[key])
        if not str(key).strip() or name in keys:
            raise ConfigurationError(f"The case {name!r} has a blank name, or another case's. Rename it.")
        keys[name] = key
    return keys


def named_arms(baseline: Any, variant: Any, names: Sequence[str] | None) -> dict[str, Any]:
    """`variant` is an arm, or a mapping of several by name. `names` then has the baseline's alone."""
    variants = dict(variant) if isinstance(variant, Mapping) else {ARMS[1]: variant}
    every = [unicodedata.normalize("NFC", str(name)).strip() for name in (ARMS[0], *variants)]
    every[: len(names or ())] = names or ()
    if (
        not variants
        or len(every) != len(variants) + 1
        or len({name.lower() for name in every if name}) < len(every)
    ):
        raise ConfigurationError("Give a baseline and at least one variant, each with a name of its own.")
    return dict(zip(every, (baseline, *variants.values()), strict=True))
