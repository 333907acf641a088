"""Runs a comparison. No analysis imports this package."""
