"""How options are declared, and what follows from that: their checks, their defaults and their help."""

import inspect
import re
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar, cast

from savings_kit import checks, wording
from savings_kit.errors import ConfigurationError

Function = TypeVar("Function", bound=Callable[..., Any])
Value = TypeVar("Value")
OptionKind = Literal[
    "text", "texts", "list", "conditions", "fraction", "number", "whole", "switch", "pairs", "path", "paths"
]
_USUAL_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "fraction": checks.fraction,
    "number": partial(checks.amount, zero=True),
    "whole": checks.whole,
    "switch": checks.flag,
}


@dataclass(frozen=True, eq=False)
class Option(Generic[Value]):
    """One option of the functions, the commands, reports.toml and the notebooks.

    Attributes:
        kind: How it is typed as a flag. A report hashes the files of a "path" or "paths".
        check: Given the name and a value, returns the value to use, or raises `ConfigurationError`. Without it,
            the kind's usual check applies.
        is_stated: Whether an export may state it. Its default then applies only where none does.
        flag: Where it is not the name with hyphens. "" is for an option that no command takes.
    """

    kind: OptionKind = "text"
    default: Any = None
    check: Callable[[str, Any], Any] | None = None
    _: KW_ONLY
    help: str
    choices: Collection[str] = ()
    is_stated: bool = False
    is_required: bool = False
    flag: str | None = None
    metavar: str | None = None

    def __get__(self, options: object, group: object) -> Value:
        """Only the class itself comes here, since an instance has its own checked value of every option."""
        return cast(Value, self.default)

    def checked(self, name: str, value: Any) -> Any:
        if value is None:
            if self.is_required:
                raise ConfigurationError(f"{name} is needed. {self.help}")
            return self.default
        if self.choices:
            return checks.choice(
                name, value.replace("-", "_") if isinstance(value, str) else value, self.choices
            )
        check = self.check or _USUAL_CHECKS.get(self.kind)
        return check(name, value) if check else value

    def flag_for(self, name: str) -> str:
        return self.flag or f"--{name.replace('_', '-')}"

    def as_arguments(self, name: str, value: Any) -> list[str]:
        """Spell a value as the arguments of a command, not yet quoted for a shell."""
        flag, _, opposite = self.flag_for(name).partition("/")
        if self.kind == "switch":
            return (flag if value else opposite).split()
        if isinstance(value, Mapping):
            values = [
                f"{key}={'' if each is None else each}"
                for key, wanted in value.items()
                for each in checks.several(name, wanted)
            ]
        else:
            values = [str(each) for each in checks.several(name, value)]
            if self.kind not in ("texts", "paths"):
                values = [",".join(values)]
        return [word for each in values for word in (flag, each)]

    def description(self) -> str:
        """The help, with the default."""
        if self.default is None or self.kind == "switch":
            return self.help
        return f"{self.help} Default: {wording.level(self.default) if self.kind == 'fraction' else self.default}."


class Options(Mapping[str, Any]):
    """A group of options, which a subclass declares as `Option` attributes. A group includes those of its bases.

    Each attribute of an instance is the checked value, or else the default. As a mapping, an instance holds only
    what was given, as it was given, so it can be passed on or recorded. None is the same as not given.
    """

    declared: ClassVar[dict[str, Option[Any]]] = {}

    def __init_subclass__(cls) -> None:
        inherited = [vars(base).get("declared", {}) for base in cls.__bases__]
        cls.declared = {
            name: option
            for names in (*inherited, vars(cls))
            for name, option in names.items()
            if isinstance(option, Option)
        }

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        checks.known_names("option", given or {}, self.declared)
        self._given = {name: value for name, value in (given or {}).items() if value is not None}
        for name, option in self.declared.items():
            setattr(self, name, option.checked(name, self._given.get(name)))

    @classmethod
    def among(cls, *sources: Mapping[str, Any]) -> Self:
        """Pick this group's options out of some that may hold others too. A later source wins."""
        return cls(
            {
                name: value
                for source in sources
                for name, value in source.items()
                if name in cls.declared and value is not None
            }
        )

    def replace(self, **changes: Any) -> Self:
        """Give some options other values. None takes one back to its default."""
        return type(self)(self._given | changes)

    def __getitem__(self, name: str) -> Any:
        return self._given[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._given)

    def __len__(self) -> int:
        return len(self._given)


def lists_options(group: type[Options]) -> Callable[[Function], Function]:
    """Spell out a function's last parameter, ``**given``, in the signature and docstring that `help()` shows."""

    def spell_out(function: Function) -> Function:
        signature = inspect.signature(function)
        *parameters, _ = signature.parameters.values()
        entries = []
        for name, option in group.declared.items():
            default = None if option.is_stated else option.default
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
            choices = f" One of {checks.listing(option.choices)}." if option.choices else ""
            entry = f"{name}: {option.description()}{choices}"
            entries.append(textwrap.fill(entry, 100, initial_indent=" " * 4, subsequent_indent=" " * 8))
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__doc__ = re.sub(
            r" +\*\*given:.*", lambda _: "\n".join(entries), inspect.getdoc(function) or ""
        )
        return function

    return spell_out
