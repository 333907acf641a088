"""Replay other policies on runs that were already paid for."""
