"""The public intervals for pass rates."""

from savings_kit import checks
from savings_kit.results import Estimate, estimate
from savings_kit.stats import proportions
from savings_kit.stats.arrays import Interval


def wilson(passes: int, runs: int, *, confidence: float = 0.95) -> Estimate:
    """Estimate a pass rate, with its Wilson score interval. The runs are taken to be independent.

    Args:
        passes: How many runs passed.
        runs: How many runs there were in all.
        confidence: The two-sided confidence of the interval.

    Returns:
        An `Estimate` whose `value` is the pass rate, and whose interval runs from `low` to `high`.

    Raises:
        ConfigurationError: A count is not a whole number, there are no runs, `passes` is not between 0 and `runs`,
            or the confidence is out of range.

    Examples:
        >>> import savings_kit as sk
        >>> rate = sk.wilson(45, 50)
        >>> rate.value, round(rate.low, 3), round(rate.high, 3)
        (0.9, 0.786, 0.957)
    """
    return estimate(*_checked(passes, runs, confidence, ""))


def newcombe(
    first_passes: int, first_runs: int, second_passes: int, second_runs: int, *, confidence: float = 0.95
) -> Estimate:
    """Estimate the first pass rate minus the second, with Newcombe's interval for independent proportions.

    To get the change that a variant makes, give the variant's counts first.

    Args:
        first_passes: How many runs of the first group passed.
        first_runs: How many runs the first group has.
        second_passes: How many runs of the second group passed.
        second_runs: How many runs the second group has.
        confidence: The two-sided confidence of the interval.

    Returns:
        An `Estimate` of the difference, as a fraction: 0.2 is twenty points.

    Raises:
        ConfigurationError: A count is not a whole number, a group has no runs, its passes are not between 0 and its
            runs, or the confidence is out of range.

    Examples:
        >>> import savings_kit as sk
        >>> change = sk.newcombe(56, 70, 48, 80)
        >>> round(change.value, 3), round(change.low, 3), round(change.high, 3)
        (0.2, 0.052, 0.334)
    """
    first = _checked(first_passes, first_runs, confidence, "first_")
    second = _checked(second_passes, second_runs, confidence, "second_")
    return estimate(*proportions.newcombe(first, second))


def _checked(passes: int, runs: int, confidence: float, prefix: str) -> Interval:
    runs = checks.whole(prefix + "runs", runs)
    passes = checks.whole(prefix + "passes", passes, least=0, most=runs)
    return proportions.wilson(passes, runs, checks.confidence("confidence", confidence))
