"""Production records of any number, reduced a chunk at a time to totals that merge."""
