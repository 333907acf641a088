"""What the last days saved by themselves, and whether they go against the total."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from savings_kit import wording
from savings_kit.findings import Finding, with_cure
from savings_kit.results import UNDEFINED, Estimate, converted, estimate
from savings_kit.stats import holdout as stats
from savings_kit.stats.holdout import MINIMUM_ARM, Sample
from savings_kit.streams.days import ArmDays
from savings_kit.streams.window import Window, day_of, period_start, start_of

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
        deciding, z = deciding or saving, stats.boundary(self.confidence)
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
    return estimate(*stats.for_costs(stats.as_observed(variant, baseline), z))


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
