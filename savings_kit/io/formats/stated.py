"""What an export says about itself: its keys in one spelling, and its settings as values."""

import contextlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from savings_kit import checks, schema
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.io.tables import numbers
from savings_kit.option_declaration import declared
from savings_kit.options import CompareOptions

FORMAT, FORMAT_VERSION = "savings-kit/comparison", 1

_LINE = re.compile(r"#+\s*(?P<key>[^:=,;\t]+?)\s*[:=,;\t][\s,;]*(?P<value>.*)")
_WRAPPERS = re.compile(r"^(settings|config|parameters|params|metadata|meta|bootstrap|analysis)_")
_OTHER_NAMES = {
    "margin": "pass_rate_margin equivalence_margin non_inferiority_margin noninferiority_margin margin_points",
    "confidence": "confidence_level",
    "resamples": "n_resamples num_resamples samples iterations",
    "seed": "random_seed rng_seed",
    "comparison_id": "comparison id",
    "baseline": "baseline_name baseline_arm",
    "variant": "variant_name variant_arm",
}
STATED_OPTIONS = [name for name, option in declared(CompareOptions).items() if option.is_stated]
_SETTINGS = (*STATED_OPTIONS, "stopped", "currency")
_OUR_NAME = {other: ours for ours, others in _OTHER_NAMES.items() for other in others.split()}


def from_lines(lines: Iterable[str], source: str) -> dict[str, Any]:
    """The ``# key: value``, ``# key=value`` and ``# key,value`` lines above a table."""
    stated: dict[str, Any] = {}
    for match in filter(None, (_LINE.fullmatch(line.strip()) for line in lines)):
        key, value = _key(match["key"]), match["value"].strip()
        if value.startswith('"'):
            with contextlib.suppress(ValueError):
                value = json.loads(value)
        if key not in stated:
            stated[key] = value
        elif stated[key] != value:
            if is_setting(key):
                raise InputError(
                    f"{source}: {key} is stated twice, as {stated[key]!r} and {value!r}. Keep one."
                )
            stated[f"{key}#{len(stated)}"] = value
    return stated


def from_document(document: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A JSON export's values, less its runs, under dotted keys."""
    stated: dict[str, Any] = {}
    for name, value in document.items():
        key = prefix + _key(str(name))
        if isinstance(value, dict):
            stated |= from_document(value, key + ".")
        elif key != "runs" or not isinstance(value, list):
            stated[key] = value
    return stated


def _key(name: str) -> str:
    return ".".join(schema.plain_name(part) for part in name.replace("%", " percent").split("."))


def setting_name(key: str) -> str:
    """Our name for a key, whichever of the usual spellings it has."""
    bare = _WRAPPERS.sub("", _WRAPPERS.sub("", key.replace(".", "_")))
    return _OUR_NAME.get(bare, bare)


def is_simulated(stated: Mapping[str, Any]) -> bool:
    return str(stated.get("simulated", "no")).lower() not in ("no", "false")


def says(stated: Mapping[str, Any], key: str, *, unless_stated: bool) -> bool:
    return str(stated.get(key, unless_stated)).lower() == "true"


def is_setting(key: str) -> bool:
    return setting_name(key) in _SETTINGS


def is_ours(stated: Mapping[str, Any]) -> bool:
    return str(stated.get("format", "")).lower() == FORMAT


def settings(stated: Mapping[str, Any], source: str) -> dict[str, Any]:
    """The settings among the stated values.

    Another tool's word for its method or its seed may mean nothing here, and is passed over. A margin or a
    confidence that cannot be read is refused, since a default in its place would change the verdict.
    """
    found = {}
    for key, value in stated.items():
        name = setting_name(key)
        if name not in _SETTINGS or value is None or value == "":
            continue
        try:
            found[name] = _parsed(name, f"{value} points" if key.endswith("_points") else value)
        except ConfigurationError as error:
            if is_ours(stated) or name in ("margin", "confidence"):
                raise InputError(f"{source}: the stated {error} Correct that line of the file.") from None
    return found


def _parsed(name: str, value: Any) -> Any:
    text = str(value)
    if name == "stopped":
        return None if text.lower() in {"false", "no", *numbers.UNKNOWN_WORDS} else text.lower()
    if name == "currency":
        return numbers.currency_named(text)
    option = declared(CompareOptions)[name]
    if option.kind == "fraction":
        if (share := checks.parse_fraction(text)) is None:
            raise ConfigurationError(f"{name} {value!r} is not a number like 0.05, 5% or 5 points.")
        return option.checked(name, share / 100 if name == "confidence" and 50 <= share < 100 else share)
    if option.kind == "whole":
        spelled = numbers.spell(text)
        if spelled is None or spelled.exponent:  # a spreadsheet writes 4.5E+15 for a seed that it has rounded
            raise ConfigurationError(f"{name} {value!r} is not a whole number written in full.")
        whole = spelled.value(spelled.decimal_mark or ("," if "." in spelled.digits else "."))
        return option.checked(name, text if whole is None else whole)
    return option.checked(name, text.strip().lower() if option.choices else text)
