"""Forwards `read_usage`, which is in usage.py."""

from savings_kit.production.usage import read_usage as read_usage
