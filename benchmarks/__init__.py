"""Speed and error rates. Run each as `python -m benchmarks.NAME`; docs/ holds the results."""
