"""The readers of version 1 of the rule `costs`. Only `verify` uses them, so that a stored report reproduces. Frozen."""
