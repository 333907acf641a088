"""From a table of runs to a verdict."""
