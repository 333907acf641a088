"""What an A/B test's sums by day say of its feed and of its last days."""

from collections.abc import Mapping, Sequence
from typing import Any

from savings_kit.effect import Effect
from savings_kit.findings import Finding
from savings_kit.results import converted
from savings_kit.streams import feed
from savings_kit.streams.days import ArmDays, ArmKey
from savings_kit.streams.engines import Tally
from savings_kit.streams.lately import Lately, Trend, saving_in, saving_per_record, saving_per_success
from savings_kit.streams.window import Window


def check_feed(tally: Tally, names: Sequence[str], options: Mapping[str, Any]) -> feed.Feed:
    arms: dict[ArmKey, ArmDays] = {name: tally.by_day.arm([name]) for name in names}
    return feed.check(tally, arms, Window.chosen(options), options["max_age"])


def lately(tally: Tally, names: Sequence[str], options: Mapping[str, Any], effect: Effect) -> Lately | None:
    """It gives the money, and is a reversal by what decides: the cost of a success, where there are grades."""
    baseline, variant = (tally.by_day.arm([name]) for name in names)
    trend = Trend(
        baseline, variant, tally.by_day.span().within(Window.chosen(options)), None, options["confidence"]
    )
    deciding = saving_per_success if effect.per == "success" else saving_per_record
    saved = converted(effect.cost.change, lambda change: -change)
    return trend.lately(saving_in("cost"), saved, deciding)


def about_lately(recent: Lately | None, effect: Effect) -> list[Finding]:
    return recent.findings(f"a higher cost for each {effect.per}") if recent else []
