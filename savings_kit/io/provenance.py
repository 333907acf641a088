"""What a loader learnt about a table, carried in the DataFrame's `attrs` so that results can say it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from savings_kit.errors import InputError
from savings_kit.results import Finding, plain

_KEY = "savings_kit"


@dataclass
class Provenance:
    columns: dict[str, str] = field(default_factory=dict)  # ours: theirs, where the names differ
    findings: list[Finding] = field(default_factory=list)
    currency: str | None = None
    baseline: str | None = None
    variant: str | None = None

    def attach(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame.attrs = {_KEY: plain(self)}  # plain, since `to_parquet` writes attrs as JSON
        return frame

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Provenance":
        stored = frame.attrs.get(_KEY, {})
        return cls(
            dict(stored.get("columns", {})),
            [Finding(**finding) for finding in stored.get("findings", [])],
            stored.get("currency"),
            stored.get("baseline"),
            stored.get("variant"),
        )

    @classmethod
    def merged(cls, every: Sequence["Provenance"]) -> "Provenance":
        currencies = sorted({provenance.currency for provenance in every if provenance.currency})
        if len(currencies) > 1:
            raise InputError(f"The costs are in {' and '.join(currencies)}. Convert them to one currency.")
        return cls(
            {ours: theirs for provenance in every for ours, theirs in provenance.columns.items()},
            list(dict.fromkeys(finding for provenance in every for finding in provenance.findings)),
            next(iter(currencies), None),
            next((provenance.baseline for provenance in every if provenance.baseline), None),
            next((provenance.variant for provenance in every if provenance.variant), None),
        )
