"""Take the columns that the words of their names point to, and name those that look like spend and were not taken."""

from collections.abc import Collection

import pyarrow as pa

from savings_kit import schema
from savings_kit.challenges.rivals import Kind, Rival
from savings_kit.errors import InputError
from savings_kit.findings import Finding, about_each
from savings_kit.io.tables import column_words, numbers
from savings_kit.io.tables.cells import Cells

_SAMPLED = 200  # cells, to tell a column of numbers


def take_by_words(cells: Cells, wanted: Collection[str]) -> list[str]:
    """Take each of the `wanted` that the table lacks, if just one column could be it. Gives those that it took."""
    found = column_words.sole_candidates(cells.table.header, list(cells.positions.values()))
    taken = [ours for ours in found if ours in wanted and ours not in cells]
    for ours in taken:
        cells.take(ours, found[ours])
    return taken


def drop_unreadable(cells: Cells, guessed: Collection[str]) -> list[Finding]:
    """A count or a time that nobody asked for must not stop the load."""
    findings = []
    for name in guessed:
        try:
            if name == "seconds":
                cells.seconds(name)
            elif name in (*schema.TOKEN_COLUMNS, "total_tokens"):
                cells.counts(name)
            elif name == "model" and not cells.holds_labels(name):
                raise InputError("places it reads like a prompt or a reply.")
        except InputError as error:
            why = str(error).removeprefix(f"{cells.table.source}, ")
            findings.append(
                Finding("columns_not_read", f"{cells.heading(name)!r} was not read as {name}: in {why}")
            )
            cells.drop(name)
    return findings


def about_the_rest(cells: Cells, rivals: Collection[Rival] = ()) -> list[Finding]:
    """The challenges tell of the `rivals`."""
    taken = set(cells.positions.values())
    challenged = {
        name for rival in rivals if rival.kind is not Kind.FLAG for name in (rival.name, rival.column)
    }
    names = [
        name
        for position, name in enumerate(cells.table.header)
        if position not in taken
        and name not in challenged
        and name not in ("known_cost", "calls_without_cost")  # of `sum_calls`, which only describe its cost
        and (
            column_words.looks_like_spend(name)
            or ("seconds" not in cells and column_words.looks_like_time(name))
        )
        and holds_numbers(cells.table.column(position))
    ]
    if not names:
        return []
    said = "These columns look like tokens, money or time, and are in no figure"
    return [
        about_each("columns_not_read", said, names, "If one should be, name it with columns= or --column.")
    ]


def holds_numbers(column: pa.Array) -> bool:
    values = column.drop_null()[:_SAMPLED].to_pylist()
    return any(
        not isinstance(value, bool) and numbers.spell(str(value)[:50].removesuffix("%")) for value in values
    )
