"""Tokens and money as tools record them, in our terms: the kinds are disjoint, and None is unknown."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from savings_kit.errors import InputError, SavingsKitError


class Spend(NamedTuple):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost: float | None = None

    def less(self, other: "Spend") -> "Spend":
        pairs = zip(self, other, strict=True)
        left: list[Any] = [None if a is None or b is None else max(a - b, 0) for a, b in pairs]
        return Spend(*left)

    @property
    def tokens(self) -> int:
        """Of those that are known."""
        return sum(kind or 0 for kind in self[:4])


UNKNOWN, NOTHING = Spend(), Spend(0, 0, 0, 0, 0.0)


@dataclass(frozen=True)
class Request:
    """What can be priced: one model's usage. It is several requests together unless `is_single`."""

    model: str | None
    spend: Spend
    time: Any = None
    provider: str | None = None
    hour_writes: int = 0  # of the cache writes, those kept for an hour, which cost more
    is_single: bool = True


def total(spends: Iterable[Spend]) -> Spend:
    sums: list[Any] = [
        None if None in values else sum(values) for values in zip(NOTHING, *spends, strict=True)
    ]
    return Spend(*sums)


def count(record: Mapping[str, Any] | None, *names: str) -> int | None:
    """The count under the first of `names` that has one. They are other names for it, so they are never added."""
    value = amount(record, *names)
    if value is not None and not value.is_integer():
        raise ValueError
    return None if value is None else int(value)


def amount(record: Mapping[str, Any] | None, *names: str) -> float | None:
    value = next((found for name in names if (found := (record or {}).get(name)) not in (None, "")), None)
    if value is not None and not 0 <= float(value) < math.inf:
        raise ValueError
    return None if value is None else float(value)


def inclusive(
    inputs: int | None, output: int | None, read: int | None, write: int | None, cost: float | None
) -> Spend:
    """From an input count that holds the cache counts. Tools leave out a cache count that is 0."""
    if inputs is None:
        return Spend(None, output, read, write, cost)
    uncached = inputs - (read or 0) - (write or 0)
    return Spend(uncached if uncached >= 0 else None, output, read or 0, write or 0, cost)


@contextmanager
def written_by(tool: str, place: str) -> Iterator[None]:
    """Turn a record of the wrong shape into a message, which quotes none of it: it may hold a prompt."""
    try:
        yield
    except SavingsKitError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        what = (
            f"it has no field {error}"
            if isinstance(error, KeyError)
            else "a field has a value of the wrong kind"
        )
        raise InputError(
            f"{place}: this is not as {tool} writes it ({what}). Export it again, unedited."
        ) from None
