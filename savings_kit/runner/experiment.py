"""The arms and cases of one comparison: their checks, the order and names of the runs, and what has changed."""

import contextlib
import dis
import functools
import hashlib
import inspect
import json
import os
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from savings_kit import checks
from savings_kit.errors import ConfigurationError
from savings_kit.options import MOST_REPEATS_RUN
from savings_kit.runner.outcome import ArmFunction, PreparedArm, Unreplayable, case_name
from savings_kit.stored.journal import ARMS, Journal, is_journal

_SCALARS = (str, int, float, bool, type(None))


def of_data(value: object) -> str:
    """A function stands for its code and the fixed values that it names."""
    walk = _Walk()
    plain = walk.plain(value, ())
    if walk.rebound:  # only now are they all known
        plain = walk.plain(value, ())
    return hashlib.blake2b(json.dumps(plain).encode(), digest_size=16).hexdigest()


def of_function(function: Callable[..., Any]) -> str:
    """For an object that is called, too."""
    return of_data(functools.partial(function))


class _Walk:
    """`above` is the chain of objects that led to a value, which ends any cycle."""

    def __init__(self) -> None:
        self.rebound: set[str] = set()  # names that some function assigns to, such as counters

    def plain(self, value: Any, above: tuple[int, ...]) -> Any:
        if isinstance(value, _SCALARS):
            return value
        if inspect.isroutine(value) or isinstance(value, functools.partial):
            return self._callable(value, above)
        if id(value) in above:
            return "itself"
        inner = functools.partial(self.plain, above=(*above, id(value)))
        if isinstance(value, Mapping):
            return sorted(([inner(key), inner(item)] for key, item in value.items()), key=json.dumps)
        if isinstance(value, list | tuple):
            return list(map(inner, value))
        if isinstance(value, set | frozenset):
            return sorted(map(inner, value), key=json.dumps)
        if isinstance(value, type) or inspect.ismodule(value):
            return value.__name__
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, inner(value.co_consts)]
        for whole in ("to_csv", "tolist"):  # tables and arrays, whose repr leaves out the middle
            if hasattr(type(value), whole):
                return inner(getattr(value, whole)())
        public = {
            name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")
        }
        return [type(value).__name__, inner(public) or re.sub(r" at 0x\w+", "", repr(value))]

    def _callable(self, function: Any, above: tuple[int, ...]) -> Any:
        if id(function) in above:
            return "itself"
        above = (*above, id(function))
        if isinstance(function, functools.partial):
            parts = [dict(enumerate(function.args)), function.keywords]
            return [self._callable(function.func, above), *(self._fixed(part, above) for part in parts)]
        if isinstance(function, FunctionType):
            return self._function(function, above)
        return self._method(function, above)

    def _method(self, function: Any, above: tuple[int, ...]) -> Any:
        """A bound method, or an object that is called: its code, and the texts that its owner holds."""
        owner = getattr(function, "__self__", function)
        method = getattr(function, "__func__", type(function).__call__)
        texts = {name: item for name, item in getattr(owner, "__dict__", {}).items() if isinstance(item, str)}
        code = self._callable(method, above) if isinstance(method, FunctionType) else ""
        return [code, self._fixed(texts, above)]

    def _function(self, function: FunctionType, above: tuple[int, ...]) -> Any:
        code = function.__code__
        steps = [step for each in _nested(code) for step in dis.get_instructions(each)]
        assigned = {step.argval for step in steps if step.opname in ("STORE_DEREF", "STORE_GLOBAL")}
        self.rebound |= assigned - set(code.co_cellvars)
        named = _outer_values(function, steps)
        kept = {name: value for name, value in named.items() if name not in self.rebound}
        parts = [dict(enumerate(function.__defaults__ or ())), function.__kwdefaults__ or {}, kept]
        return [self.plain(code, above), *(self._fixed(part, above) for part in parts)]

    def _fixed(self, values: Any, above: tuple[int, ...]) -> Any:
        """Lists, mappings and clients are left out, since they may change as it runs."""
        kinds = (*_SCALARS, FunctionType, functools.partial)
        return self.plain({name: value for name, value in values.items() if isinstance(value, kinds)}, above)


def _outer_values(function: FunctionType, steps: list[dis.Instruction]) -> dict[str, Any]:
    """What it takes from its closure and its module, without the functions of other modules."""
    scope = function.__globals__
    loaded = {step.argval: scope.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"}
    named = {name: value for name, value in loaded.items() if getattr(value, "__globals__", scope) is scope}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            named[name] = cell.cell_contents
    return named


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


_MOST_FILES, _MOST_BYTES = 5000, 2**20  # of one workspace, and of one file
_PASSED_OVER = (".git", ".venv", "node_modules", "__pycache__", ".*_cache", ".*.lock", ".DS_Store")


class CommandFiles:
    """`paths` has each case's files and folders, and `written` the IDs of the files that the commands write."""

    def __init__(self, paths: Mapping[str, list[Path]], written: Iterable[str]) -> None:
        self._paths, self._written = paths, set(written)
        self._roots = {root for roots in paths.values() for root in roots}
        self._folders = set(filter(os.path.isdir, self._roots))  # not those that a command goes on to make
        self._digests: dict[Path, dict[str, str]] = {}

    def look(self, *, learn_written: bool = False) -> dict[str, Any]:
        """Give the header's fields; with `learn_written`, what changed since the last look is the commands' own."""
        before, now = self._digests, {root: self._digests_under(root) for root in self._roots}
        if learn_written:
            for root in self._roots:
                self._written |= {name for name, _ in before[root].items() ^ now[root].items()}
        kept = {
            root: of_data({name: digest for name, digest in digests.items() if name not in self._written})
            for root, digests in now.items()
        }
        self._digests, empty = now, of_data({})
        by_case = {
            case: of_data([kept[root] for root in roots if kept[root] != empty])
            for case, roots in self._paths.items()
        }
        return {"files": by_case, "written": sorted(self._written)}

    def _digests_under(self, root: Path) -> dict[str, str]:
        found = _files(root) if root in self._folders else filter(os.path.isfile, [root])
        files = islice((path for path in found if not is_journal(path)), _MOST_FILES)
        return {of_data(str(path.relative_to(root.parent))): _digest(path) for path in files}


def _files(root: Path) -> Iterator[Path]:
    """Nearest the top first, and not through links to folders."""
    waiting = deque([root])
    while waiting:
        path = waiting.popleft()
        if not os.access(path, os.R_OK):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and (path == root or not path.is_symlink()):
            waiting += sorted(each for each in path.iterdir() if not any(map(each.match, _PASSED_OVER)))


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return f"{path.stat().st_size} {hashlib.sha256(stream.read(_MOST_BYTES)).hexdigest()}"
    except OSError:
        return ""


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
        return of_data([self.input(case), self._checks] if self._checks else self.input(case))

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
        return of_data({self.spelled(name): self.case_digests[name] for name in names})

    def input(self, case: str) -> Any:
        return self._cases[self._keys[case]]

    def cases_among(self, names: Collection[str]) -> dict[Any, Any]:
        return {key: self._cases[key] for name, key in self._keys.items() if name in names}

    def had_this_input(self, case: str, run_id: str) -> bool | None:
        """Whether an earlier run of the case had today's input. None where its ID is not one of ours."""
        parts = _RUN_ID.fullmatch(run_id)
        if parts is None:
            return None
        without_check = of_data(self.input(case))  # as older releases have it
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
            names.sort(key=lambda case: of_data([seed, case]))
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
            return of_data(str(self._version))
        if isinstance(arm, PreparedArm):
            return of_data(arm.identity())
        return of_function(arm)


def _input_code(comparison_id: str, case_digest: str) -> str:
    return of_data([comparison_id, case_digest])[:8]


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
