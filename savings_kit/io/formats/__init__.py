"""The files of runs that we store: exports and journals. Private."""
