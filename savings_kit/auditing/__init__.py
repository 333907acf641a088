"""Audit a quoted saving: reproduce it, judge the claim, and find what it rests on."""
