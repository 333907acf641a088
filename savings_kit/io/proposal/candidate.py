"""One way to fill one role."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Candidate:
    """`options` choose it. They are empty for what is read unasked, since to name a column removes its rivals."""

    label: str
    options: Mapping[str, Any]
    asks: Mapping[str, list[Any]] = field(default_factory=dict)  # what it needs as well, with the values seen
    seen: tuple[float, ...] = ()  # a score's lowest and highest value

    def on_trial(self) -> dict[str, Any]:
        """Its options, with stand-ins for what it asks. They show that the source reads, and give no figure."""
        options = dict(self.options)
        if "passing" in self.asks:
            options["passing"] = self.asks["passing"][:1]
        if "score_range" in self.asks:
            options["score_range"] = [self.seen[0] - 1, self.seen[1] + 1]
        return options


@dataclass(frozen=True)
class Ranking:
    """The candidates for a role, best first. Where it `is_open`, only the user can choose among them."""

    candidates: tuple[Candidate, ...] = ()
    is_open: bool = False


def naming(role: str, column: str) -> Candidate:
    return Candidate(column, {"columns": {role: column}})


def merged(*each: Mapping[str, Any]) -> dict[str, Any]:
    """Several sets of options as one. The later wins, and `columns` add up."""
    options: dict[str, Any] = {}
    for more in each:
        columns = {**(options.get("columns") or {}), **(more.get("columns") or {})}
        options |= more
        if columns:
            options["columns"] = columns
    return options
