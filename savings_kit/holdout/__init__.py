"""Holdout accounting for production traffic. Private."""
