"""What is known about a table's rows as a whole, carried with the table so that results can say it.

All of it is in the DataFrame's `attrs`. pandas drops those in `merge` and `concat`, so the facts without which a
result would mislead are columns too, wherever there is such a fact.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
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
_GRADINGS = {"score": "graded_by_score", "none": "ungraded"}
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
        if caveats := self._caveats():
            frame["caveats"] = " ".join(caveats)
        return self.attach(frame)

    def _caveats(self) -> list[str]:
        codes = sorted({finding.code for finding in self.findings} & _CAVEATS.keys())
        codes += [_GRADINGS[self.grading]] if self.grading else []
        return [*codes, _STOPPED + schema.plain_name(self.stopped)] if self.stopped else codes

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
            elif code in _GRADINGS.values():
                provenance.grading = next(name for name in _GRADINGS if _GRADINGS[name] == code)
            elif code in _CAVEATS and code not in known:
                provenance.findings.append(Finding(code, _CAVEATS[code]))
        return provenance

    @classmethod
    def merged(cls, every: Sequence["Provenance"]) -> "Provenance":
        """Of several tables as one. An arm's role is dropped where they disagree about it."""

        def stated(name: str) -> list[str]:
            return sorted({getattr(each, name) for each in every} - {None})

        def agreed(name: str) -> str | None:
            return stated(name)[0] if len(stated(name)) == 1 else None

        if len(currencies := stated("currency")) > 1:
            raise InputError(f"The costs are in {' and '.join(currencies)}. Convert them to one currency.")
        bases = {each.cost_basis for each in every}
        return cls(
            {ours: theirs for each in every for ours, theirs in each.columns.items()},
            each_once(finding for each in every for finding in each.findings),
            agreed("currency"),
            agreed("baseline"),
            agreed("variant"),
            min(stated("stopped"), key=lambda why: why != "budget", default=None),
            "computed" if "computed" in bases else bases.pop() if len(bases) == 1 else None,
            agreed("grading"),
            len(every) == 1 and every[0].ran_side_by_side,
            all(each.input_is_apart for each in every),
            list(dict.fromkeys(label for each in every for label in each.labels)),
            {name: value for each in every for name, value in each.read_with.items()},
            all(each.runs_accounted_for for each in every),
        )
