"""Judge the runs in a journal."""

from types import MappingProxyType
from typing import Any

import pandas as pd

from savings_kit.comparison.compare import Comparison, compare
from savings_kit.comparison.family import Comparisons
from savings_kit.io.formats import exports, journal_runs
from savings_kit.io.formats.journal import Journal


def runs_of(journal: Journal) -> pd.DataFrame:
    return exports.combined([journal_runs.source_runs(journal, {})]).runs


def judge(journal: Journal, *, is_family: bool = False, **options: Any) -> Comparison | Comparisons:
    """Each variant is set against the baseline's runs of the pairs that it took part in."""
    options, results = {**journal.header.get("aim", {}), **options}, {}
    for name in journal.arms[1:]:
        results[name] = compare(exports.combined([journal_runs.source_runs(journal, {}, name)]), **options)
    if len(results) == 1 and not is_family:
        return results[journal.arms[1]]
    return Comparisons(journal.arms[0], journal.header["settings"]["confidence"], MappingProxyType(results))
