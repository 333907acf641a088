"""Records with one row a run: plain tables, and eval tools' results. Private."""
