"""The audit for an analyst who writes no Python: a form in Jupyter, which can save its answer as a report."""
