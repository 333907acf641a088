"""From a file's bytes to checked cells, whatever the table is of."""
