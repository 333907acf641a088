"""Parts of the runs that an audit shows beside the whole: a subset of the cases, and all but some runs."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import checks, schema, wording
from savings_kit.auditing import claims
from savings_kit.comparison.compare import Comparison, analyse
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.io.tables.cells import Cells
from savings_kit.io.tables.content import open_table
from savings_kit.io.tables.privacy import name_among

_KEYS = ("case", "arm", "repeat", "run_id")


def analyse_scopes(
    runs: pd.DataFrame, whole: Comparison, cases: Iterable[object] | None, exclude: object
) -> tuple[dict[str, Comparison], list[Finding]]:
    """The comparison in each scope that was asked for, and what there is to say of those."""
    by_scope, findings = {claims.ALL: whole}, []
    if cases is not None:
        by_scope[claims.SUBSET] = analyse(_only_cases(runs, cases), whole.settings)
        subset = by_scope[claims.SUBSET]
        text = (
            f"The claim is about {subset.cases:,} of the {wording.count(whole.cases, 'case')}. "
            "Cases chosen after the results were seen flatter it, so the verdict is on all. "
            f"On the subset alone: {subset.verdict.text}"
        )
        findings.append(Finding("subset_claim", text))
    if exclude is not None:
        marked, unmatched = _without(runs, exclude)
        by_scope[claims.WITHOUT_EXCLUDED] = analyse(marked, whole.settings)
        rest = by_scope[claims.WITHOUT_EXCLUDED]
        fewer = wording.count(len(rest.excluded) - len(whole.excluded), "run")
        text = f"Without the {fewer} that the exclusions take out: {rest.verdict.text}"
        findings += [Finding("without_excluded", text), *unmatched]
    return by_scope, findings


def _only_cases(runs: pd.DataFrame, cases: Iterable[object]) -> pd.DataFrame:
    if isinstance(cases, str | os.PathLike):
        raise ConfigurationError(f"cases must be a list of names, such as [{str(cases)!r}].")
    known = set(runs["case"].unique())
    names = [name_among(unicodedata.normalize("NFC", str(case)), known) for case in cases]
    if not names:
        raise ConfigurationError("cases is empty. Name the cases that the claim is about, or leave it out.")
    checks.known_names("case", names, known)
    return runs[runs["case"].isin(names)]


def _without(runs: pd.DataFrame, exclude: object) -> tuple[pd.DataFrame, list[Finding]]:
    """The runs, with those that `exclude` names marked as skipped. A blank arm or repeat there means all."""
    cells = Cells(open_table(exclude, schema.EXCLUSIONS, {}), schema.EXCLUSIONS, {})
    if "case" not in cells and "run_id" not in cells:
        raise InputError(
            f"{cells.table.source}: it needs the columns case, arm, repeat and reason, or run_id."
        )
    given = {name: _as_in(runs, name, cells.text(name).to_pylist()) for name in cells.positions}
    rows: dict[tuple[str, ...], dict[tuple[str, ...], list[int]]] = {}
    reasons = np.full(len(runs), None, object)
    unmatched = []
    for at in range(len(cells)):
        wanted = {name: _label(name, given[name][at]) for name in _KEYS if name in given and given[name][at]}
        keys = tuple(wanted)
        if keys not in rows:
            rows[keys] = _rows_by(runs, keys) if {"case", "run_id"} & set(keys) else {}
        if found := rows[keys].get(tuple(wanted.values())):
            reasons[found] = (given["reason"][at] if "reason" in given else None) or "excluded by request"
        else:
            unmatched.append(
                ", ".join(f"{name} {value!r}" for name, value in wanted.items()) or "a blank case"
            )
    if unmatched and len(unmatched) == len(cells):
        raise InputError(
            f"{cells.place(0)}: no run has {unmatched[0]}, and no other row names a run. Check the table."
        )
    named = pd.notna(reasons)
    earlier = runs["reason"].to_numpy(object) if "reason" in runs else reasons
    marked = runs.assign(
        status=runs["status"].mask(named, "skipped"), reason=np.where(named, reasons, earlier)
    )
    if not unmatched:
        return marked, []
    text = (
        f"{len(unmatched):,} of the {len(cells):,} exclusions name no run here. The first has {unmatched[0]}."
    )
    return marked, [Finding("exclusions_unmatched", text)]


def _as_in(runs: pd.DataFrame, column: str, texts: list[Any]) -> list[Any]:
    known = set(runs[column].unique()) if column in ("case", "arm") else set()
    return [text and name_among(text, known) for text in texts]


def _label(name: str, value: object) -> str:
    return str(value).removesuffix(".0").lstrip("0") or "0" if name == "repeat" else str(value)


def _rows_by(runs: pd.DataFrame, keys: tuple[str, ...]) -> dict[tuple[str, ...], list[int]]:
    rows = defaultdict(list)
    if set(keys) <= set(runs.columns):
        columns = ([_label(name, value) for value in runs[name].tolist()] for name in keys)
        for row, key in enumerate(zip(*columns, strict=True)):
            rows[key].append(row)
    return rows
