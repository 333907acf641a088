"""Notebooks that ship with the package."""
