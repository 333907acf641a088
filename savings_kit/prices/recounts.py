"""Forwards to `calls.sums`."""

from savings_kit.calls.sums import recount_by_calls as by_calls
from savings_kit.calls.sums import recount_by_prices as by_prices

__all__ = ["by_calls", "by_prices"]
