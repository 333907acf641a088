"""Notebooks run into published, verifiable reports."""
