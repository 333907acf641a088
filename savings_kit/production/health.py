"""The checks over time: whether the records keep coming, and whether the last days go against the total."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from savings_kit import wording
from savings_kit.findings import Finding, with_cure
from savings_kit.production import sums
from savings_kit.production.sums import A_DAY, ArmDays, ArmKey, Window, day_of, period_start, start_of
from savings_kit.results import UNDEFINED, Estimate, converted, estimate
from savings_kit.stats import unpaired
from savings_kit.stats.intervals import Flags, Floats, Ints
from savings_kit.stats.unpaired import MINIMUM_ARM, Sample

if TYPE_CHECKING:
    from savings_kit.production.records import Tally

_USUAL = 30  # records in a day, from which a day with none is not put down to chance
_LONGEST_WEEKEND = 3  # days
_IN_ORDER = 0.99  # of the pairs of one record from each arm, where one arm followed the other
_MOST_NAMED = 4  # gaps
_UNASKED_AGE = pd.Timedelta(days=3)


@dataclass(frozen=True)
class Feed:
    newest: pd.Timestamp | None  # the time of the last record, where all have one
    age: pd.Timedelta | None  # of that record, where `max_age` asked for it
    is_concurrent: bool  # as far as the times can tell
    findings: tuple[Finding, ...]


def check(tally: "Tally", arms: Mapping[ArmKey, ArmDays], window: Window, max_age: str | None) -> Feed:
    """Of two `arms`. A `window` that is over is judged as at its end."""
    ends = [own for arm, own in tally.arrivals().ends.items() if arm in arms]
    newest = pd.Timestamp(max(last for _, last in ends), unit="us", tz="UTC") if ends else None
    now = sums.now()
    judged_at = min(now, window.until or now)
    found = list(stale(newest, window, max_age))
    is_concurrent = True
    if ends:
        first, end = _days_to_check(ends, window, judged_at)
        counts = [arm.records_by_day(first, end) for arm in arms.values()]
        is_concurrent = not _ran_apart(counts, ends)
        found += [] if is_concurrent else [_NOT_CONCURRENT]
        found += _missing(counts[0] + counts[1], first)
    age = (
        max(now - newest, pd.Timedelta(0))
        if max_age not in (None, "none") and newest and judged_at == now
        else None
    )
    return Feed(None if tally.undated else newest, age, is_concurrent, tuple(found))


def stale(newest: pd.Timestamp | None, window: Window, max_age: str | None) -> Iterator[Finding]:
    """A `window` that is over is judged as at its end."""
    if max_age is None or max_age == "none" or (max_age == "auto" and newest is None):
        return
    limit, now = _UNASKED_AGE if max_age == "auto" else pd.Timedelta(max_age), sums.now()
    judged_at = min(now, window.until or now)
    if newest is None:
        yield with_cure(
            "stale_data",
            "No record that counts has a time, so nothing shows that they are still arriving.",
            "max_age needs a column of times, written as 2026-01-31T09:30:00Z.",
        )
    elif judged_at - newest > limit:
        when = "when the date window ended" if judged_at < now else f"on {judged_at:%F}"
        yield with_cure(
            "stale_data",
            f"The newest record is from {newest:%F %R} UTC, and was {age_in_words(judged_at - newest)} old {when}. "
            "The records may have stopped arriving.",
            f"max_age allows {age_in_words(limit)}. Check the job that exports them.",
        )


def age_in_words(age: pd.Timedelta) -> str:
    return wording.count(age.days, "day") if age.days >= 3 else wording.duration(age.total_seconds())


def _days_to_check(
    ends: Sequence[tuple[int, int]], window: Window, judged_at: pd.Timestamp
) -> tuple[int, int]:
    """Those that the records span, and any other whole day of a chosen window that is over."""
    first, end = min(first for first, _ in ends) // A_DAY, max(last for _, last in ends) // A_DAY + 1
    # A `since` that is further from the first record than the last one is only a loose bound.
    if window.since and 0 < first - (chosen := day_of(window.since.ceil("D"))) < end - first:
        first = chosen
    if window.until:
        end = max(end, day_of(judged_at))
    return first, end


def _gaps(is_empty: Flags) -> Ints:
    """The first place, and the one after the last, of each run of empty days."""
    return np.flatnonzero(np.diff(np.r_[0, is_empty, 0])).reshape(-1, 2)


def _missing(counts: Floats, first: int) -> list[Finding]:
    is_empty = counts == 0
    # A short gap may be how the week goes, as a weekend is. A long one says nothing of what is usual.
    is_telling = np.ones(len(counts), bool)
    for start, end in _gaps(is_empty):
        is_telling[start:end] = end - start <= _LONGEST_WEEKEND
    is_missing = np.zeros(len(counts), bool)
    for weekday in range(7):
        peers = np.sort(counts[weekday::7][is_telling[weekday::7]])
        others = peers[1:] if len(peers) and not peers[0] else peers  # an empty day is not its own witness
        usual = np.median(others if len(others) else counts[~is_empty])
        is_missing[weekday::7] = is_empty[weekday::7] & (usual >= _USUAL)
    if not is_missing.any():
        return []
    gaps = [_dates(first + start, first + end - 1) for start, end in _gaps(is_missing)]
    named = ", ".join(gaps[:_MOST_NAMED]) + (" and more" if len(gaps) > _MOST_NAMED else "")
    fact = (
        f"There are no records for {wording.count(int(is_missing.sum()), 'day')} that would usually have some: "
        f"{named}. Whatever was spent then is not in these figures."
    )
    cure = (
        "Export those days again. If nothing ran then, leave them out with since and until, or accept this."
    )
    return [with_cure("records_missing", fact, cure)]


def _dates(first: int, last: int) -> str:
    return f"{start_of(first):%F}" + ("" if first == last else f" to {start_of(last):%F}")


def _ran_apart(counts: Sequence[Floats], ends: Sequence[tuple[int, int]]) -> bool:
    """Whether one arm followed the other, a few stragglers aside; or they took whole days in turn."""
    if min(each.sum() for each in counts) < MINIMUM_ARM:
        return False
    if max(first for first, _ in ends) > min(last for _, last in ends):
        return True
    is_shared, both = (counts[0] > 0) & (counts[1] > 0), counts[0] + counts[1]
    if not is_shared.any() and np.median(both[both > 0]) >= _USUAL:
        return True
    one, other = (each / each.sum() for each in counts)
    in_order = max(one @ (1 - other.cumsum()), other @ (1 - one.cumsum()))
    # One arm may have run alone for long before a true test. Most of the other's records then have company.
    has_company = any(own[rest >= 0.1 * own].sum() > own.sum() / 2 for own, rest in (counts, counts[::-1]))
    return bool(in_order >= _IN_ORDER and not has_company)


_NOT_CONCURRENT = with_cure(
    "not_concurrent",
    "The two versions did not run side by side. Anything else that changed between their dates, such as the traffic "
    "or the prices, reads as the change's doing.",
    "To see why the bill moved, use explain_bill or savings-kit bill. To measure a saving, split traffic at random.",
)


Sums = Mapping[str, float]  # of one arm, over some days
Saving = Callable[[Sums, Sums, float], Estimate]  # from the baseline's, the variant's, and a normal quantile
_WEEK = 7


@dataclass(frozen=True)
class Lately:
    name: str  # of the days, such as "the last 7 days"
    days: Window
    saved: Estimate  # by the variant in those days. A loss is negative
    is_reversal: bool

    def findings(self, loss: str = "a loss") -> list[Finding]:
        if not self.is_reversal:
            return []
        fact = f"The total shows a saving, but in {self.name} there was {loss}, beyond chance."
        cure = f"Find out what changed. To judge those days alone, give since={self.days.since:%F}."
        return [with_cure("recent_reversal", fact, cure)]


@dataclass(frozen=True)
class Trend:
    """Two arms' sums by day, over a `span` whose ends are known."""

    baseline: ArmDays
    variant: ArmDays
    span: Window
    every: str | None
    confidence: float

    def lately(self, saving: Saving, whole: Estimate, deciding: Saving | None = None) -> Lately | None:
        """Of the last whole period if that is a reversal, and otherwise of the last seven days.

        `whole` is the result's own saving, over all the days, by the measure that is `deciding`. The sums by day
        know nothing of clusters or of repeated looks, so their interval is widened by as much as the whole's is.
        """
        if not (self.span.since and self.span.until):
            return None
        first, end = day_of(self.span.since), day_of(self.span.until.ceil("D"))
        deciding, z = deciding or saving, unpaired.boundary(self.confidence)
        widening = 1.0
        if plain_width := _width(self._over(deciding, first, end, z)):
            widening = max(1.0, _width(whole) / plain_width)
        found = None
        for name, start, stop in self._stretches(first, end):
            is_loss = (_widened(self._over(deciding, start, stop, z), widening).high or 0) < 0
            days = Window(start_of(start), start_of(stop))
            saved = _widened(self._over(saving, start, stop, z), widening)
            found = Lately(name, days, saved, is_loss and (whole.low or 0) > 0)
            if found.is_reversal:
                break
        return found

    def _over(self, saving: Saving, first: int, end: int, z: float) -> Estimate:
        return saving(self.baseline.between(first, end), self.variant.between(first, end), z)

    def _stretches(self, first: int, end: int) -> Iterator[tuple[str, int, int]]:
        """Only those that leave some earlier days to go against."""
        if self.every:
            stop = period_start(end, self.every)
            start = period_start(stop - 1, self.every)
            if start > first:
                yield f"the last whole {self.every}", start, stop
        if end - _WEEK > first:
            yield f"the last {wording.count(_WEEK, 'day')}", end - _WEEK, end


def _width(saved: Estimate) -> float:
    return 0.0 if saved.low is None or saved.high is None else saved.high - saved.low


def _widened(saved: Estimate, factor: float) -> Estimate:
    centre = saved.value or 0.0
    return converted(saved, lambda end: centre + factor * (end - centre))


def _sample(sums: Sums, name: str) -> Sample:
    """Records that lack the value count at the mean of the others."""
    known, records = sums.get(f"{name}_known", 0), sums["records"]
    if known < MINIMUM_ARM:
        return Sample(0, 0, 0)
    least_variance = (1e-6 * sums[name] / known) ** 2
    return Sample(
        int(records), sums[name] * records / known, sums[f"{name}_squares"] * records / known, least_variance
    )


def _saved(baseline: Sample, variant: Sample, z: float) -> Estimate:
    if not (baseline.runs and variant.runs):
        return UNDEFINED
    return estimate(*unpaired.for_costs(unpaired.as_observed(variant, baseline), z))


def saving_in(name: str) -> Saving:
    """What the variant's records would have added up to at the baseline's mean, less what they did."""
    return lambda baseline, variant, z: _saved(_sample(baseline, name), _sample(variant, name), z)


def saving_per_record(baseline: Sums, variant: Sums, z: float) -> Estimate:
    """In the cost of one record."""
    return converted(saving_in("cost")(baseline, variant, z), lambda amount: amount / variant["records"])


def saving_per_success(baseline: Sums, variant: Sums, z: float) -> Estimate:
    """In the cost of one success."""
    change = _saved(_per_success(baseline), _per_success(variant), z)
    return converted(change, lambda amount: amount / variant["records"])


def _per_success(sums: Sums) -> Sample:
    """The costs over the pass rate, with that rate's uncertainty in their spread."""
    costs, graded = _sample(sums, "cost"), sums.get("passed_known", 0)
    if not costs.runs or graded < MINIMUM_ARM:
        return Sample(0, 0, 0)
    rate = (sums["passed"] + 0.5) / (graded + 1)  # never zero
    mean = costs.total / costs.runs / rate
    variance = costs.variance / rate**2 + mean**2 * costs.runs * (1 - rate) / (rate * graded)
    return Sample(costs.runs, mean * costs.runs, mean**2 * costs.runs + variance * (costs.runs - 1), 0.0)
