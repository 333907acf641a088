"""The public intervals for pass rates."""

from savings_kit import checks
from savings_kit.results import Estimate, estimate
from savings_kit.stats import proportions
from savings_kit.stats.arrays import Interval


def wilson(passes: int, runs: int, *, confidence: float = 0.95) -> Estimate:
    """A pass rate with its Wilson score interval."""
    return estimate(*_checked(passes, runs, confidence, ""))


def newcombe(
    first_passes: int, first_runs: int, second_passes: int, second_runs: int, *, confidence: float = 0.95
) -> Estimate:
    """The first pass rate minus the second, with Newcombe's interval for independent proportions."""
    first = _checked(first_passes, first_runs, confidence, "first_")
    second = _checked(second_passes, second_runs, confidence, "second_")
    return estimate(*proportions.newcombe(first, second))


def _checked(passes: int, runs: int, confidence: float, prefix: str) -> Interval:
    runs = checks.whole(prefix + "runs", runs)
    passes = checks.whole(prefix + "passes", passes, least=0, most=runs)
    return proportions.wilson(passes, runs, checks.confidence("confidence", confidence))
