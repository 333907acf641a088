"""Files in, tables out, and the formats that we store. Private."""
