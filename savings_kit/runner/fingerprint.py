"""Digests that tell whether a case or an arm is what it was, in this process or another."""

import dis
import functools
import hashlib
import inspect
import json
import re
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

_SCALARS = (str, int, float, bool, type(None))


def of_data(value: object) -> str:
    return hashlib.blake2b(json.dumps(_plain(value, ())).encode(), digest_size=16).hexdigest()


def of_function(function: object) -> str:
    return of_data(_callable(function, ()))


def _plain(value: Any, above: tuple[int, ...]) -> Any:
    if isinstance(value, _SCALARS):
        return value
    if id(value) in above:
        return "itself"
    above = (*above, id(value))
    if isinstance(value, Mapping):
        return sorted(([_plain(k, above), _plain(v, above)] for k, v in value.items()), key=json.dumps)
    if isinstance(value, list | tuple):
        return [_plain(item, above) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((_plain(item, above) for item in value), key=json.dumps)
    if isinstance(value, type) or inspect.ismodule(value):
        return value.__name__
    if inspect.isroutine(value) or isinstance(value, functools.partial):
        return _callable(value, above[:-1])
    if isinstance(value, CodeType):
        return _code(value)
    for whole in ("to_csv", "tolist"):  # tables and arrays, whose repr leaves out the middle
        if hasattr(type(value), whole):
            return _plain(getattr(value, whole)(), above)
    public = {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
    return [type(value).__name__, _plain(public, above) or re.sub(r" at 0x\w+", "", repr(value))]


def _callable(function: Any, above: tuple[int, ...]) -> Any:
    """Its code and the fixed values that it names. Counters, lists and clients may change as it runs."""
    if id(function) in above:
        return "itself"
    above = (*above, id(function))
    if isinstance(function, functools.partial):
        bound: dict[Any, Any] = {**dict(enumerate(function.args)), **function.keywords}
        return [_callable(function.func, above), _fixed(bound, above)]
    if not isinstance(function, FunctionType):
        owner = getattr(function, "__self__", function)
        method = getattr(function, "__func__", type(function).__call__)
        texts = {name: item for name, item in getattr(owner, "__dict__", {}).items() if isinstance(item, str)}
        return [_callable(method, above) if isinstance(method, FunctionType) else "", _fixed(texts, above)]
    code = function.__code__
    steps = [step for each in _nested(code) for step in dis.get_instructions(each)]
    rebound = {step.argval for step in steps if step.opname in ("STORE_DEREF", "STORE_GLOBAL")}
    named = {
        step.argval: found
        for step in steps
        if step.opname == "LOAD_GLOBAL"
        and (
            isinstance(found := function.__globals__.get(step.argval), str)
            or (isinstance(found, FunctionType) and found.__globals__ is function.__globals__)
        )
    }
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            named[name] = cell.cell_contents
        except ValueError:  # not yet assigned
            continue
    defaults: dict[Any, Any] = {
        **dict(enumerate(function.__defaults__ or ())),
        **(function.__kwdefaults__ or {}),
    }
    kept = {name: value for name, value in named.items() if name not in rebound}
    return [_code(code), _fixed(defaults, above), _fixed(kept, above)]


def _fixed(values: Mapping[Any, Any], above: tuple[int, ...]) -> Any:
    kinds = (*_SCALARS, FunctionType, functools.partial)
    return _plain({name: value for name, value in values.items() if isinstance(value, kinds)}, above)


def _code(code: CodeType) -> list[Any]:
    return [code.co_code.hex(), code.co_names, _plain(code.co_consts, ())]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
