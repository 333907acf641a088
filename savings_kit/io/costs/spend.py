"""Tokens and money as tools record them, in our terms: the kinds are disjoint, and None is unknown."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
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


class FieldError(ValueError):
    """Says which field is wrong, and how. `written_by` adds where it is."""


def count(record: Mapping[str, Any] | None, *names: str) -> int | None:
    value = amount(record, *names, whole=True)
    return None if value is None else int(value)


def amount(record: Mapping[str, Any] | None, *names: str, whole: bool = False) -> float | None:
    """The number under the first of `names` that has one. They are other names for it, so they are never added."""
    for name in names:
        given: Any = (record or {}).get(name)
        if given in (None, ""):
            continue
        with suppress(TypeError, ValueError, OverflowError):
            value = float(given)
            if not isinstance(given, bool) and 0 <= value < math.inf and (value.is_integer() or not whole):
                return value
        raise FieldError(f"its field {name!r} is not a {'whole' if whole else 'finite'} number of 0 or more")
    return None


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
        what = "a field has a value of the wrong kind"
        if isinstance(error, KeyError):
            what = f"it has no field {error}"
        elif isinstance(error, FieldError):
            what = str(error)
        raise InputError(
            f"{place}: this is not as {tool} writes it ({what}). Export it again, unedited."
        ) from None
