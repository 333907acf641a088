"""Forwards to `prices.lists`."""

from savings_kit.prices.lists import OwnPrices, PriceList, Remark, read_prices, spellings

__all__ = ["OwnPrices", "PriceList", "Remark", "read_prices", "spellings"]
