"""One module for each eval tool whose results are read as runs. Private."""
