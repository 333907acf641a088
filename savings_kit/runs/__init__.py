"""Records with one row for each run."""
