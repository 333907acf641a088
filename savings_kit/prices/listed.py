"""Forwards to `prices.lists`."""

from savings_kit.prices.lists import ListPrices, provider_at

__all__ = ["ListPrices", "provider_at"]
