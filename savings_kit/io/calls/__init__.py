"""Usage records with one row a model call. Private."""
