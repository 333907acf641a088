"""A rival: a column that was not read, and might change the answer. Loaders keep its numbers, and never its text."""

import enum
from typing import NamedTuple


class Kind(enum.Enum):
    """What the numbers are. NaN is a blank. The values are stored in exports, so they never change."""

    COST = "other_cost"  # money
    STEPS = "cost_steps"  # the steps of the cost itself, where that only rises
    RECOUNT = "recounted_cost"  # the whole cost, by the run's calls or at given prices
    GRADE = "other_grade"  # from 0 to 1, where 1 is good
    FLAG = (
        "other_flag"  # from 0 to 1, of unknown meaning. It counts only where the chosen grade hardly varies
    )
    TURNED = "turned_grade"  # the chosen grade turned round, where its name says that lower is better
    ERROR = "other_error"  # 1 where the run ended in an error, else 0
    TOKENS = "other_tokens"  # tokens beyond the four kinds that were read


class Rival(NamedTuple):
    kind: Kind
    name: str  # as the source has it

    @property
    def is_amount(self) -> bool:
        """Whether it is money or tokens, which add up."""
        return self.kind in (Kind.COST, Kind.STEPS, Kind.RECOUNT, Kind.TOKENS)

    @property
    def column(self) -> str:
        """Its name in a table of runs."""
        return f"{self.kind.value}:{self.name}"


_KINDS = {kind.value: kind for kind in Kind}


def rival_in(column: str) -> Rival | None:
    kind, colon, name = column.partition(":")
    return Rival(_KINDS[kind], name) if colon and kind in _KINDS else None
