"""Several sources' runs as one table, in which no run is counted twice."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, schema
from savings_kit.challenges.rivals import rival_in
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs import renaming
from savings_kit.io.runs.advice import as_options
from savings_kit.io.runs.table import SourceRuns
from savings_kit.io.tables import column_words, privacy, units
from savings_kit.io.tables.cells import blanks
from savings_kit.io.tables.table import plain_array

_RESULTS = ("passed", "cost", "status", "started_at", "run_id", "reason")
_COPIED = 0.8  # the share of a file's runs that, found in another too, makes it a copy
_FEWEST_COSTS = 5  # different ones, without which equal rows prove nothing


def to_frame(sources: Sequence[SourceRuns]) -> pd.DataFrame:
    _refuse_mixed_grading(sources)
    with_costs = [each for each in sources if each.data["cost"].null_count < len(each.data)]
    units.one_currency([each.provenance.currency for each in with_costs])
    data = pa.concat_tables([each.data for each in sources], promote_options="permissive")
    provenance = Provenance.merged([each.provenance for each in sources])
    data = renaming.settle(data, provenance, sources)
    if "repeat" in data.column_names:
        data = data.set_column(
            data.column_names.index("repeat"), "repeat", _whole_if_possible(data["repeat"])
        )
    labels = [name for name in provenance.labels if name in data.column_names]
    cure = 'Remove one. If the column only numbers the repeats, say so: columns={"repeat": "run_id"}.'
    _refuse_twice(data, ["run_id"], labels, sources, cure)
    _refuse_twice(
        data, ["case", "arm", "repeat"], labels, sources, "Remove one, or give each run its own repeat."
    )
    if len(sources) > 1:
        _refuse_copies(data, labels, sources)
    types: dict[Any, Any] = {pa.int64(): pd.Int64Dtype()} | (
        {pa.bool_(): pd.BooleanDtype()} if provenance.grading else {}
    )
    frame = data.select(_worth_keeping(data, labels)).to_pandas(types_mapper=types.get, use_threads=False)
    checksums = {
        (privacy.safe_name(case), digest)
        for each in sources
        for case, digests in each.checksums.items()
        for digest in digests.split()
    }
    versions = Counter(case for case, _ in checksums)
    if changed := sorted(case for case, number in versions.items() if number > 1):
        frame["status"] = frame["status"].mask(frame["case"].isin(changed), "skipped")
        text = f"The arms ran different versions of {checks.listing(changed, most=5)}, so those are left out."
        provenance.findings.append(Finding("cases_differ", text))
    return provenance.mark(frame)


def _worth_keeping(data: pa.Table, labels: list[str]) -> list[str]:
    names = [name for name in schema.RUNS.names if name in data.column_names]
    for name in data.column_names:  # one experiment's name says nothing
        if name not in names and (
            name in labels or rival_in(name) or pc.count_distinct(data[name]).as_py() > 1
        ):
            names.append(name)
    return names


def _whole_if_possible(labels: pa.ChunkedArray) -> pa.ChunkedArray:
    for kind in (pa.int64(), pa.float64()):
        try:
            return labels.cast(kind).cast(pa.int64())
        except pa.ArrowInvalid:
            continue
    return labels


def _refuse_mixed_grading(sources: Sequence[SourceRuns]) -> None:
    ways = {each.provenance.grading: each.source for each in sources}
    if len(ways) > 1:
        raise InputError(
            f"{' and '.join(ways.values())} are not graded alike. Read them with the same options."
        )


def _refuse_twice(
    data: pa.Table, names: list[str], labels: list[str], sources: Sequence[SourceRuns], cure: str
) -> None:
    """Rows that have the last of `names` must differ in one of those, or in a label."""
    if not set(names) <= set(data.column_names):
        return
    key: Any = np.zeros(len(data), np.int64)
    for name in [*names, *labels]:
        encoded = plain_array(data[name]).dictionary_encode(null_encoding="encode")
        if int(key.max(initial=0) + 1) * len(encoded.dictionary) >= 2**62:
            key = pd.factorize(key)[0]
        key = key * len(encoded.dictionary) + encoded.indices.to_numpy()
    named = ~blanks(plain_array(data[names[-1]]))
    ordered = key[named]
    ordered.sort()
    if not (repeated := int((ordered[1:] == ordered[:-1]).sum())):
        return
    rows = np.flatnonzero(named)
    second = int(rows[pd.Series(key[rows]).duplicated().argmax()])
    first = int((key == key[second]).argmax())
    starts = np.cumsum([0, *(len(each.data) for each in sources)])
    which = np.searchsorted(starts, [first, second], side="right") - 1
    both = [(sources[at], row - int(starts[at])) for at, row in zip(which, (first, second), strict=True)]
    shared = ", ".join(f"{name} {data[name][second].as_py()!r}" for name in names)
    also = f" {repeated:,} rows repeat an earlier one." if repeated > 1 else ""
    raise ConfigurationError(
        f"A run is counted twice: {' and '.join(each.place(row) for each, row in both)} both have {shared}.{also} "
        + (_telling_apart(*(each.as_found(row) for each, row in both)) or cure)
    )


def _telling_apart(first: dict[str, Any], second: dict[str, Any]) -> str:
    def is_label(name: str) -> bool:
        is_result = schema.RUNS.named_by(name, {}) in _RESULTS or column_words.looks_like_reply(name)
        is_figure = column_words.looks_like_spend(name) or column_words.kind_of(name) in ("seconds", "passed")
        is_short = isinstance(first[name], str | int) and privacy.may_quote(str(first[name]), name)
        return is_short and not (is_result or is_figure)

    differing = [name for name in first if name in second and first[name] != second[name]]
    labels = sorted(
        filter(is_label, differing),
        key=lambda name: (not column_words.names_an_experiment(name), str(first[name])[:1].isdigit()),
    )
    if not labels:
        return ""
    return (
        f"They differ in {checks.listing(differing)}. If they are of different experiments, read one at a time, or "
        f"all with keep=[{labels[0]!r}] (--keep).{as_options({'where': {labels[0]: first[labels[0]]}})}"
    )


def _refuse_copies(data: pa.Table, labels: list[str], sources: Sequence[SourceRuns]) -> None:
    """A workbook beside its CSV, or yesterday's shorter export. Where repeats have no number, only the rows tell."""
    rows = data.select(["case", "arm", "cost"]).to_pandas().round({"cost": 9})
    for name in dict.fromkeys(["repeat", "run_id", *labels]):
        if name in data.column_names and not data[name].null_count:
            rows[name] = data[name].to_pandas()
    rows["row"] = rows.groupby(list(rows.columns), dropna=False, sort=False).ngroup()
    rows["source"] = np.repeat(np.arange(len(sources)), [len(each.data) for each in sources])
    rows = rows[rows["cost"] > 0].drop_duplicates(["row", "source"])
    sizes = rows["source"].value_counts()
    rows["first_in"] = rows.groupby("row")["source"].transform("first")
    for (first, second), shared in rows[rows["first_in"] != rows["source"]].groupby(["first_in", "source"]):
        if (
            len(shared) >= _COPIED * min(sizes[first], sizes[second])
            and shared["cost"].nunique() >= _FEWEST_COSTS
        ):
            raise ConfigurationError(
                f"{sources[first].source} and {sources[second].source} hold {len(shared):,} of the same runs, down to "
                "their costs, so those would be counted twice. Give one of the two; if they are true repeats, "
                "number them in a column called repeat."
            )
