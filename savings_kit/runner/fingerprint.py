"""Digests that tell whether a case or an arm is what it was, in this process or another."""

import contextlib
import dis
import functools
import hashlib
import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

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
