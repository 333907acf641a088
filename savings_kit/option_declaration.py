"""How an option is declared, and what follows from a declaration: its check, its place in a signature, and its help.

Options stand in TypedDicts, each as ``name: Annotated[type, Option(...)]`` above a docstring, which is its help.
`options` holds them all.
"""

import ast
import inspect
import itertools
import re
import sys
import textwrap
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, partial
from typing import Any, Literal, TypeVar, get_args, get_origin

from savings_kit import checks, wording
from savings_kit.errors import ConfigurationError

Function = TypeVar("Function", bound=Callable[..., Any])
Kind = Literal[
    "text", "texts", "list", "conditions", "fraction", "number", "whole", "switch", "pairs", "path", "paths"
]
_USUAL_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "fraction": checks.fraction,
    "number": partial(checks.amount, zero=True),
    "whole": checks.whole,
    "switch": checks.flag,
}


@dataclass(frozen=True, eq=False)
class Option:
    """One option of the functions, the commands, reports.toml and the notebooks.

    Attributes:
        kind: How it is typed as a flag. A report hashes the files of a "path" or "paths".
        check: Given the name and a value, returns the value to use, or raises `ConfigurationError`. Without it,
            the kind's usual check applies.
        choices: Where the option's type is no `Literal` that lists them.
        is_stated: Whether an export may state it. Its default then applies only where none does.
        flag: Where it is not the name with hyphens. "" is for an option that no command takes.
    """

    kind: Kind = "text"
    default: Any = None
    check: Callable[[str, Any], Any] | None = None
    _: KW_ONLY
    choices: Collection[str] = ()
    is_stated: bool = False
    is_required: bool = False
    flag: str | None = None
    metavar: str | None = None
    help: str = ""  # filled in from the docstring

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

    def description(self) -> str:
        """The help, with the default."""
        if self.default is None or self.kind == "switch":
            return self.help
        return f"{self.help} Default: {wording.level(self.default) if self.kind == 'fraction' else self.default}."


@cache
def declared(group: Any) -> Mapping[str, Option]:
    options, helps = {}, _docstrings(group.__module__)
    for name, annotation in group.__annotations__.items():
        kind, option = get_args(annotation)
        literal = get_args(kind)[0] if not option.choices and get_args(kind) else None
        choices = get_args(literal) if get_origin(literal) is Literal else option.choices
        options[name] = replace(option, choices=choices, help=helps[id(annotation)])
    return options


@cache
def _docstrings(module_name: str) -> dict[int, str]:
    """By the identity of its annotation, each option's docstring. Python keeps those only in the source."""
    module, found = sys.modules[module_name], {}
    for group in (
        node for node in ast.parse(inspect.getsource(module)).body if isinstance(node, ast.ClassDef)
    ):
        for field, after in itertools.pairwise(group.body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                annotation = getattr(module, group.name).__annotations__[ast.unparse(field.target)]
                found[id(annotation)] = " ".join(ast.literal_eval(after.value).split())
    return found


def only(group: Any, given: Mapping[str, Any]) -> Any:
    """Those of the `given` options that belong to `group` and have a value."""
    return {name: value for name, value in given.items() if name in declared(group) and value is not None}


def resolved(group: Any, given: Mapping[str, Any]) -> Any:
    """Every option of `group`: checked where it was given, and otherwise its default."""
    return {name: option.checked(name, given.get(name)) for name, option in declared(group).items()}


def refuse_unknown(group: Any, given: Mapping[str, Any]) -> None:
    checks.known_names("option", given, declared(group))


def lists_options(function: Function) -> Function:
    """Spell out ``**options: Unpack[Group]`` in the signature and the docstring that `help()` and Shift-Tab show."""
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    (group,) = get_args(rest.annotation)
    entries = []
    for name, option in declared(group).items():
        default = (
            inspect.Parameter.empty if option.is_required else None if option.is_stated else option.default
        )
        own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
        choices = f" One of {checks.listing(option.choices)}." if option.choices else ""
        entry = f"{name}: {option.description()}{choices}"
        entries.append(textwrap.fill(entry, 100, initial_indent=" " * 4, subsequent_indent=" " * 8))
    function.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
    function.__doc__ = re.sub(
        r" +\*\*options:.*", lambda _: "\n".join(entries), inspect.getdoc(function) or ""
    )
    return function
