"""Simulated examples that ship with the package."""
