"""Comparison exports, ours and other tools': reading their runs and all that they state, and writing ours."""

import contextlib
import csv
import io
import itertools
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import pandas as pd

from savings_kit import checks, schema
from savings_kit.challenges.readings import rival_in
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import SIMULATED, Finding, from_stored
from savings_kit.options import CompareOptions, ReadOptions
from savings_kit.results import HoldsMappings, plain
from savings_kit.runs.shapes import failures_apart, runs_in
from savings_kit.runs.table import SourceRuns, columns_of, load_table, to_frame
from savings_kit.stored import upgrade
from savings_kit.tables import files, numbers
from savings_kit.tables.documents import page_of, to_json
from savings_kit.tables.open import Json, list_under
from savings_kit.tables.provenance import Provenance
from savings_kit.tables.table import Table, from_records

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
STATED_OPTIONS = [name for name, option in CompareOptions.declared.items() if option.is_stated]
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


def stated_settings(stated: Mapping[str, Any], source: str) -> dict[str, Any]:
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
    option = CompareOptions.declared[name]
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


FORMATS = ("csv", "json")

# Text that a spreadsheet would run as a formula, trim, or turn into a number, a date or a truth value.
_FRAGILE = re.compile(
    r"(?is)[=+\-@'\s].*|.*\s|true|false|(?!(?:0|[1-9]\d{0,10})$)(?=.*\d)[\d.,/:e+\-%$ ]+|#.*|.*[;\t][=+\-@].*"
)


def refuse_other_file(path: Path) -> None:
    """Only an earlier export is written over, since any other file may be an input."""
    start = files.head(path) if path.is_file() else b""
    if start and not re.match(rf'\W*format\W+{FORMAT}[",\s]'.encode(), start):
        raise ConfigurationError(
            f"{path} is not an export, and writing there would lose it. Choose another file, or delete it."
        )


def render(result: Mapping[str, Any], runs: pd.DataFrame, form: str) -> str:
    result = {**result, **facts_about(runs)}
    if form == "json":
        return to_json({**result, "runs": plain(runs)})
    out = io.StringIO()
    for key, value in _header(result, len(runs)):
        out.write(f"# {key}: {_header_value(value)}".rstrip() + "\n")
    minimal = csv.writer(out, lineterminator="\n")
    quoted = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
    minimal.writerow(map(_cell, runs.columns))
    for run in plain(runs):
        cells = [_cell(value) for value in run.values()]
        (quoted if re.search(r"[\r;\t]", "".join(cells)) else minimal).writerow(cells)
    return out.getvalue()


def facts_about(runs: pd.DataFrame) -> dict[str, bool]:
    """What the challenges know of the runs, and the rows do not show. Each is stated only where it matters."""
    provenance = Provenance.of(runs)
    facts = {"ran_side_by_side": True} if provenance.ran_side_by_side else {}
    if provenance.runs_accounted_for:
        facts["runs_accounted_for"] = True
    if not provenance.input_is_apart and {"cache_read_tokens", "cache_write_tokens"} & set(runs.columns):
        facts["input_is_apart"] = False
    return facts


def _header(result: Mapping[str, Any], rows: int) -> Iterator[tuple[str, Any]]:
    yield from ((key, value) for key, value in result.items() if not isinstance(value, dict | list))
    yield "rows", rows
    for role in ("baseline", "variant"):
        yield role, result[role]["name"]
        yield from ((f"{role}.{key}", result[role][key]) for key in ("runs", "passes", "total_cost"))
    for prefix, judged in (("", result), ("published.", result["published"])):
        yield f"{prefix}verdict", judged["verdict"]["reason"]
        yield f"{prefix}is_saving", judged["verdict"]["is_saving"]
        yield from _leaves(f"{prefix}change", judged["change"])
    yield "published.method_version", result["published"]["method_version"]
    for number, finding in enumerate(result["findings"], 1):
        yield f"finding.{number}.{finding['code']}", finding["text"]


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        yield key, value
        return
    for name, item in value.items():
        yield from _leaves(f"{key}.{name}", item)


def _header_value(value: Any) -> str:
    """Text that could end the line or start a cell is written as a JSON string with those marks escaped."""
    if not isinstance(value, str):
        return _cell(value)
    if re.fullmatch(r"[\w$€£(][\w ./()$%'+:=-]*(?<! )|[$€£]", value):
        return value
    return re.sub(r"[,;|]", lambda mark: f"\\u{ord(mark[0]):04x}", json.dumps(value))


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str) and _FRAGILE.fullmatch(value):
        return "'" + value + ("'" if value[-1].isspace() or value[-1] == "'" else "")
    return str(value)


_FACTS = ("baseline", "variant", "stopped", "cost_basis")
_ABOUT_THE_RUNS = ("grading", "findings", "ran_side_by_side", "runs_accounted_for", "input_is_apart")


@dataclass(frozen=True, eq=False)
class Export(HoldsMappings):
    """A comparison as a file tells it. A setting that the file does not state is None.

    Attributes:
        runs: The table of runs, as `read_runs` gives it.
        stated: Every value that the file states, known to us or not, under lower-case dotted keys.
        source: The file's name, for messages.
        baseline, variant: The arms' names.
        method, margin, confidence, resamples, seed: As for `compare`.
        comparison_id, errors, missing_cost, cost_basis: As for `compare`.
        stopped: Why the comparison ended early, if it did.
    """

    runs: pd.DataFrame = field(repr=False)
    stated: Mapping[str, Any] = field(default_factory=lambda: MappingProxyType({}), repr=False)
    source: str = "runs"
    baseline: str | None = None
    variant: str | None = None
    method: str | None = None
    margin: float | None = None
    confidence: float | None = None
    resamples: int | None = None
    seed: int | None = None
    comparison_id: str | None = None
    errors: str | None = None
    missing_cost: str | None = None
    cost_basis: str | None = None
    stopped: str | None = None
    _requests: pd.DataFrame | None = field(default=None, repr=False)
    # By setting, where sources disagree.
    _conflicts: Mapping[str, str] = field(default_factory=dict, repr=False)


def settings_of(export: Export) -> dict[str, Any]:
    """The settings that it states."""
    return {
        name: value
        for name in (*STATED_OPTIONS, "stopped")
        if (value := getattr(export, name, None)) is not None
    }


def requests_of(export: Export) -> pd.DataFrame | None:
    """The model requests that its runs are known to have made, each with its run's `row`."""
    return export._requests  # noqa: SLF001


def with_requests(export: Export, requests: pd.DataFrame | None) -> Export:
    return replace(export, _requests=requests)


def conflicts_of(export: Export) -> Mapping[str, str]:
    """For each setting that the user must settle, why."""
    return export._conflicts  # noqa: SLF001


def with_conflicts(export: Export, conflicts: Mapping[str, str]) -> Export:
    """With these beside those that it has."""
    return replace(export, _conflicts={**conflicts_of(export), **conflicts})


def combined(sources: Sequence[SourceRuns]) -> Export:
    """The sources as one comparison. Every `Export` that we make is made here."""
    runs = to_frame(sources)
    provenance = Provenance.of(runs)
    starts = itertools.accumulate((len(each.data) for each in sources), initial=0)
    known = [
        each.requests.assign(row=each.requests["row"] + start)
        for start, each in zip(starts, sources, strict=False)
        if each.requests is not None
    ]
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # pandas 2, of a column of blanks
        requests = pd.concat(known, ignore_index=True) if known else None
    settings, conflicts = {name: getattr(provenance, name) for name in _FACTS}, {}
    for name in dict.fromkeys(name for each in sources for name in each.settings):
        stated_by = {each.settings[name]: each.source for each in sources if name in each.settings}
        if len(stated_by) == 1:
            (settings[name],) = stated_by
        elif name not in ("comparison_id", "seed"):  # together they are a new comparison, with its own
            told = " and ".join(f"{source} states {value}" for value, source in stated_by.items())
            conflicts[name] = f"The sources disagree about {name}: {told}."
    if len(sources) > 1:
        for each in sources:
            refuse_if_incomplete(each.stated, len(each.data), each.source)
        return Export(runs, **settings, _requests=requests, _conflicts=conflicts)
    return Export(
        runs, MappingProxyType(dict(sources[0].stated)), sources[0].source, **settings, _requests=requests
    )


def with_settings(runs: SourceRuns, settings: Mapping[str, Any]) -> SourceRuns:
    """Facts about the runs go into their provenance, and travel with them. How to judge them stays beside them."""
    facts = {name: value for name, value in settings.items() if name in (*_FACTS, "currency")}
    rest = {name: value for name, value in settings.items() if name not in facts}
    return replace(runs, provenance=replace(runs.provenance, **facts), settings=rest)


def comparisons_in(content: Table | Json, options: ReadOptions, *, needs_arm: bool) -> list[SourceRuns]:
    if isinstance(content, Table):
        return [_exported_runs(content, from_lines(content.preamble, content.source), options, needs_arm)]
    first = content.documents[0]
    documents = first if isinstance(first, list) else list_under(first, "comparisons") or content.documents
    if options.get("records") or not any(is_export(document) for document in documents):
        table = runs_in(content, options.get("records"), columns_of(options))
        runs = load_table(table, options, needs_arm=needs_arm)
        return [replace(runs, page=page_of(first, len(table.labels)))]
    if documents is not content.documents and len(content.documents) > 1:
        raise InputError(f"{content.source}, line {content.lines[1]}: more follows the list. Split the file.")
    comparisons = []
    for number, document in enumerate(documents, 1):
        source = content.source if len(documents) == 1 else f"{content.source}, comparison {number}"
        values = from_document(document) if isinstance(document, dict) else {}
        _check_format(values, source)
        if (records := list_under(document, "runs")) is None:
            raise InputError(f"{source}: it holds no list of runs. Export the comparison with its runs.")
        found = [*content.findings, *([] if is_ours(values) else failures_apart(document, ["runs"]))]
        comparisons.append(
            _exported_runs(replace(from_records(records, source), findings=found), values, options, needs_arm)
        )
    return comparisons


def is_export(document: Any) -> bool:
    return list_under(document, "runs") is not None or (isinstance(document, dict) and is_ours(document))


def _check_format(values: Mapping[str, Any], source: str) -> None:
    if is_ours(values):
        files.check_version(values.get("format_version"), FORMAT_VERSION, source)


def _exported_runs(table: Table, values: dict[str, Any], options: ReadOptions, needs_arm: bool) -> SourceRuns:
    _check_format(values, table.source)
    settings = stated_settings(values, table.source)
    ours = is_ours(values)
    stored = None
    if ours:
        is_apart = says(values, "input_is_apart", unless_stated=True)
        includes_cache = None if is_apart else options.get("input_includes_cache")
        options = options.replace(input_includes_cache=bool(includes_cache))
        stored, table = _stored(table, values), replace(table, is_guarded=table.separator is not None)
    loaded = load_table(table, options, needs_arm=needs_arm, stored=stored)
    arms = (
        set(loaded.data["arm"].unique().to_pylist())
        if values and "arm" in loaded.data.column_names
        else set()
    )
    for role in ("baseline", "variant"):
        if settings.get(role) not in arms and not ours:
            settings.pop(role, None)  # another tool may describe an arm there, and not name it
    statements = _statements(values)
    if ours:
        loaded.provenance.findings += _findings(values)
        loaded.provenance.findings += upgrade.about_other_version(values) if statements is values else []
        loaded.provenance.input_is_apart = is_apart or includes_cache is not None
        loaded.provenance.ran_side_by_side = says(values, "ran_side_by_side", unless_stated=False)
        loaded.provenance.runs_accounted_for = says(values, "runs_accounted_for", unless_stated=False)
    if is_simulated(values):
        loaded.provenance.findings.append(SIMULATED)
    return with_settings(replace(loaded, stated=statements), settings)


def as_read(export: Export, statements: Mapping[str, Any]) -> str:
    """A file of the runs alone, which passes on these `statements` of their source for an audit to check."""
    provenance = Provenance.of(export.runs)
    document = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        **settings_of(export),
        **facts_about(export.runs),
        "currency": provenance.currency,
        "grading": provenance.grading,
        "findings": plain(provenance.findings),
        "source_states": [{"key": key, "value": value} for key, value in statements.items()],
        "runs": plain(export.runs),
    }
    return to_json(document)


def _statements(values: dict[str, Any]) -> dict[str, Any]:
    """What a file states, which for one from `as_read` is what its source stated."""
    passed_on = values.get("source_states")
    own = {key for key in values if not is_setting(key)} - {*_ABOUT_THE_RUNS}
    if own != {"format", "format_version", "source_states"} or not isinstance(passed_on, list):
        return values
    return {str(each.get("key")): each.get("value") for each in passed_on if isinstance(each, dict)}


def _stored(table: Table, values: Mapping[str, Any]) -> Provenance:
    """What we know of the table in our own export."""
    grading = values.get("grading")
    labels = [name for name in table.header if name and name not in schema.RUNS.names and not rival_in(name)]
    labels += ["model"] if "model" in table.header else []
    return Provenance(grading=grading if grading in ("score", "none") else None, labels=labels)


def _findings(values: Mapping[str, Any]) -> list[Finding]:
    listed = values.get("findings")
    found = [
        from_stored(item) for item in (listed if isinstance(listed, list) else []) if isinstance(item, dict)
    ]
    lines = ((key.split(".")[-1], text) for key, text in values.items() if key.startswith("finding."))
    return found + [from_stored({"code": code, "text": text}) for code, text in lines]


def refuse_if_incomplete(values: Mapping[str, Any], rows: int, source: str) -> None:
    """Our own export says how many runs it holds. Only an audit of it alone may go on when that is not so."""
    written = values.get("rows")
    if is_ours(values) and written is not None and str(written) != str(rows):
        raise InputError(
            f"{source}: it was written with {written} runs and now holds {rows}, so it was "
            "cut short or edited. Export it again, or see what differs with `savings-kit audit`."
        )
