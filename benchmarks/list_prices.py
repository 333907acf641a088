"""Our list prices against genai-prices' own `calc_price`, on simulated requests: every model and price variant that
it lists, a short and a long request, on the days either side of each change. It fails on an unexplained difference.
"""

import math
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta
from typing import Any

import numpy as np
import pandas as pd
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot

from savings_kit.prices.lists import LikeRequests, ListPrices

DAY = datetime(2026, 12, 15, tzinfo=UTC)
SHORT = {"input_tokens": 9000, "output_tokens": 700, "cache_read_tokens": 5000, "cache_write_tokens": 300}
SIZES = (SHORT, {unit: 40 * count for unit, count in SHORT.items()})
UNEXPLAINED = "unexplained"


def names_in(clause: Any) -> Iterator[str]:
    for part in getattr(clause, "or_", ()):
        yield from names_in(part)
    for kind in ("equals", "starts_with", "contains", "ends_with"):
        if hasattr(clause, kind):
            yield getattr(clause, kind)


def name_of(provider: Any, model: Any) -> str | None:
    """A name by which genai-prices finds this entry."""
    return next(
        (name for name in (model.id, *names_in(model.match)) if provider.find_model(name) is model), None
    )


def moments_of(model: Any) -> list[datetime]:
    moments = {DAY}
    for dated in (*(model.prices if isinstance(model.prices, list) else ()), *(model.price_variants or ())):
        rule, changes = dated.constraint, []
        if hasattr(rule, "start_date"):
            changes.append(datetime.combine(rule.start_date, time(), UTC))
        if hasattr(rule, "start_time"):
            changes += [datetime.combine(DAY, hour, UTC) for hour in (rule.start_time, rule.end_time)]
        moments |= {change - timedelta(seconds=before) for change in changes for before in (0, 1)}
    return sorted(moments)


def outcome(ours: float, theirs: float, codes: set[str], is_listed: bool) -> str:
    is_equal = math.isclose(ours, theirs, rel_tol=1e-9)
    if not is_listed:
        if "price_assumed" in codes:
            return "a variant before its date: they take the plain rate, and we its ratio, with a finding"
        return UNEXPLAINED
    if math.isnan(ours) and theirs == 0:
        return "no price by the token: they say 0, and we unknown"
    return "equal" if is_equal and not codes else UNEXPLAINED


def compare(provider: Any, model: Any, name: str, context: dict[str, str]) -> Iterator[str]:
    requests = [(moment, size) for moment in moments_of(model) for size in SIZES]
    counts = {unit: np.array([size[unit] for _, size in requests], float) for unit in SHORT}
    stated = " ".join(f"{key}={value}" for key, value in context.items()) or None
    times = pd.DatetimeIndex([moment for moment, _ in requests])
    like = LikeRequests(model=name, provider=provider.id, price_context=stated, counts=counts, times=times)
    costs, remarks = ListPrices().price(like), like.remarks
    variants = [each for each in model.price_variants or () if each.when == context]
    for at, (moment, size) in enumerate(requests):
        inputs = size["input_tokens"] + size["cache_read_tokens"] + size["cache_write_tokens"]
        theirs = calc_price(
            Usage(**size | {"input_tokens": inputs}),
            name,
            provider_id=provider.id,
            genai_request_timestamp=moment,
            price_context=context,
        ).total_price
        codes = {remark.code for remark, flags in remarks.items() if flags[at]}
        is_listed = not context or any(
            not each.constraint or each.constraint.active(moment) for each in variants
        )
        result = outcome(costs[at], float(theirs), codes, is_listed)
        if result == UNEXPLAINED:
            print(provider.id, name, context, moment, costs[at], theirs, codes)
        yield result


if __name__ == "__main__":
    outcomes: Counter[str] = Counter()
    models = variants = 0
    for provider in get_snapshot().providers:
        for model in provider.models:
            if (name := name_of(provider, model)) is None:
                print(f"Left out, since no name was found that reaches it: {provider.id} {model.id}")
                continue
            contexts = {tuple(each.when.items()) for each in model.price_variants or ()}
            models, variants = models + 1, variants + len(contexts)
            for context in ((), *sorted(contexts)):
                outcomes.update(compare(provider, model, name, dict(context)))
    print(f"{outcomes.total():,} requests, of {models:,} models and {variants} variants")
    for result, number in outcomes.most_common():
        print(f"{number:7,}  {result}")
    raise SystemExit(UNEXPLAINED in outcomes)
