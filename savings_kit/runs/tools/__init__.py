"""The results of eval tools, one module for each."""
