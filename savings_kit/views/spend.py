"""Sums of calls, for the command line."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from savings_kit import schema, wording
from savings_kit.findings import Finding, doubts_among
from savings_kit.io.provenance import Provenance
from savings_kit.results import Result
from savings_kit.views import parts
from savings_kit.views.document import Document, Grid, Paragraph, Section


@dataclass(frozen=True, repr=False, eq=False)
class Spending(Result):
    _FORMAT = ("savings-kit/spend", 1)

    currency: str
    sums: pd.DataFrame
    findings: tuple[Finding, ...]

    @classmethod
    def of(cls, sums: pd.DataFrame) -> "Spending":
        notes = Provenance.of(sums)
        return cls(notes.currency or "$", sums, tuple(notes.findings))

    def _document(self) -> Document:
        keys = [name for name in ("run_id", "purpose") if name in self.sums]
        rows = [
            [
                *("(none)" if pd.isna(row[key]) else row[key] for key in keys),
                *(
                    "unknown" if pd.isna(row[name]) else f"{row[name]:,}"
                    for name in ("calls", *schema.TOKEN_COLUMNS)
                ),
                self._cost(row),
            ]
            for row in self.sums.to_dict("records")
        ]
        header = [
            name.replace("_", " ").capitalize() for name in (*keys, "calls", *schema.TOKEN_KINDS, "cost")
        ]
        doubts = [Paragraph(f"In doubt: {found.text}") for found in doubts_among(self.findings)]
        rest = [found for found in self.findings if not found.is_doubt]
        return Document(
            [Section("sums", "", [*doubts, Grid(header, rows, len(keys))]), parts.findings_section(rest)]
        )

    def _cost(self, row: Any) -> str:
        known = f"{wording.money(row['known_cost'], self.currency, total=True)} {row['cost_basis']}"
        return f"unknown (at least {known})" if row["calls_without_cost"] else known
