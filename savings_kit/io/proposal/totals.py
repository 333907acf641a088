"""A table with a row for each version, and no cases, is one of totals."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from savings_kit import schema
from savings_kit.errors import SavingsKitError
from savings_kit.io.proposal.candidate import merged, naming
from savings_kit.io.proposal.fields import fields_of
from savings_kit.io.proposal.propose import Proposal, about_arms
from savings_kit.io.runs.totals import open_totals, read_totals
from savings_kit.io.tables import column_words
from savings_kit.option_declaration import only, resolved
from savings_kit.options import TableOptions, TotalsOptions


def propose_totals(source: Any, options: Mapping[str, Any]) -> Proposal:
    """Nothing, unless the source reads as totals."""
    with suppress(SavingsKitError):
        return _tried(source, options)
    return Proposal()


def _tried(source: Any, options: Mapping[str, Any]) -> Proposal:
    given = {name: value for name, value in only(TableOptions, options).items() if value is not None}
    columns = given.get("columns") or {}
    table = open_totals(source, columns, given.get("sheet"))
    found = schema.TOTALS.locate(table.header, columns, table.source)
    counts = []
    if "passes" not in found and not options.get("ungraded"):
        counts = [
            name
            for name, field in fields_of(table, {}).every.items()
            if column_words.names_success(name) and field.is_number and not column_words.names_a_share(name)
        ]
    trial = merged(naming("passes", counts[0]).options, given) if counts else given
    totals = read_totals(source, resolved(TotalsOptions, merged(only(TotalsOptions, options), trial)))[0]
    if totals["arm"].duplicated().any():
        return Proposal()
    choices = {"passes": counts} if len(counts) > 1 else {}
    return Proposal(
        options=given if choices else trial, choices=choices | about_arms(totals, options), runs=len(totals)
    )
