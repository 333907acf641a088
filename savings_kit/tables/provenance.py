"""What is known about a table's rows as a whole, carried with the table so that results can say it.

All of it is in the DataFrame's `attrs`. pandas drops those in `merge` and `concat`, so the facts without which a
result would mislead are columns too, wherever there is such a fact.
"""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pandas as pd

from savings_kit import schema
from savings_kit.errors import InputError
from savings_kit.findings import CODES, Finding, each_once, from_stored, to_stored
from savings_kit.results import plain
from savings_kit.tables import numbers
from savings_kit.tables.cells import Cells

CARRYING_COLUMNS = ["currency", "caveats"]
_KEY, _STOPPED = "savings_kit", "stopped_"
_AGREED = ("currency", "baseline", "variant", "grading")
_GRADINGS = {"graded_by_score": "score", "ungraded": "none"}  # by their caveats
_CAVEATS = {name: code.carried for name, code in CODES.items() if code.carried}


@dataclass
class Provenance:
    columns: dict[str, str] = field(default_factory=dict)  # ours: theirs, where the names differ
    findings: list[Finding] = field(default_factory=list)
    currency: str | None = None
    baseline: str | None = None
    variant: str | None = None
    stopped: str | None = None  # why the comparison ended early
    cost_basis: str | None = None
    grading: str | None = None  # "score" or "none", where the runs do not pass or fail
    ran_side_by_side: bool = False  # by our own runner, whose journal accounts for every run
    input_is_apart: bool = False  # the source or the user said whether the input tokens hold the cached ones
    labels: list[str] = field(default_factory=list)  # the columns that were asked for with `keep` or `where`
    read_with: dict[str, Any] = field(default_factory=dict)  # the reading options that have been applied
    runs_accounted_for: bool = False  # the arms ran apart, and our journals say why one has more runs

    @property
    def knows_every_run(self) -> bool:
        return self.ran_side_by_side or self.runs_accounted_for

    def attach(self, frame: pd.DataFrame) -> pd.DataFrame:
        stored = plain(self) | {"findings": list(map(to_stored, self.findings))}
        frame.attrs = {_KEY: stored}  # plain, since `to_parquet` writes attrs as JSON
        return frame

    def mark(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`attach`, and fill in the carrying columns that have something to carry."""
        if self.currency not in (None, "$") or "currency" in frame:
            frame["currency"] = numbers.currency_code(self.currency or "$")
        caveats = sorted({finding.code for finding in self.findings} & _CAVEATS.keys())
        caveats += [code for code in _GRADINGS if _GRADINGS[code] == self.grading]
        if self.stopped:
            caveats.append(_STOPPED + schema.plain_name(self.stopped))
        if caveats:
            frame["caveats"] = " ".join(caveats)
        return self.attach(frame)

    @staticmethod
    def is_on(frame: pd.DataFrame) -> bool:
        return _KEY in frame.attrs

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Provenance":
        stored = frame.attrs.get(_KEY, {})
        findings = list(map(from_stored, stored.get("findings", [])))
        return cls(**{**stored, "findings": findings})

    @classmethod
    def in_columns(cls, cells: Cells) -> "Provenance":
        """What a table's caveats say, less any that its own `findings` say better."""
        provenance = cls()
        known = {finding.code for finding in cells.table.findings}
        for code in sorted(set(" ".join(cells.distinct("caveats")[0]).split())) if "caveats" in cells else ():
            if code.startswith(_STOPPED) and provenance.stopped != "budget":
                provenance.stopped = code.removeprefix(_STOPPED)
            elif code in _GRADINGS:
                provenance.grading = _GRADINGS[code]
            elif code in _CAVEATS and code not in known:
                provenance.findings.append(Finding(code, _CAVEATS[code]))
        return provenance

    @classmethod
    def merged(cls, every: Sequence["Provenance"]) -> "Provenance":
        """Describe several tables as one. An arm's role is dropped where they disagree about it."""

        def of_each(name: str) -> list[Any]:
            return [getattr(each, name) for each in every]

        stated = {name: sorted(set(of_each(name)) - {None}) for name in (*_AGREED, "stopped")}
        if len(stated["currency"]) > 1:
            raise InputError(
                f"The costs are in {' and '.join(stated['currency'])}. Convert them to one currency."
            )
        bases = set(of_each("cost_basis"))
        return cls(
            **{name: stated[name][0] for name in _AGREED if len(stated[name]) == 1},
            columns=dict(ChainMap(*of_each("columns")[::-1])),
            findings=each_once(chain(*of_each("findings"))),
            stopped=min(stated["stopped"], key="budget".__ne__, default=None),
            cost_basis="computed" if "computed" in bases else bases.pop() if len(bases) == 1 else None,
            ran_side_by_side=of_each("ran_side_by_side") == [True],
            input_is_apart=all(of_each("input_is_apart")),
            labels=list(dict.fromkeys(chain(*of_each("labels")))),
            read_with=dict(ChainMap(*of_each("read_with")[::-1])),
            runs_accounted_for=all(of_each("runs_accounted_for")),
        )
