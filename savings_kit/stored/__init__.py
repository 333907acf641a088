"""What we store, and how files of earlier releases are opened."""
