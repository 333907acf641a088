"""Results as text, HTML, plots and widgets."""
