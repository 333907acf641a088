"""The error that ends a whole comparison."""

from savings_kit.errors import ConfigurationError

NO_PRICE = "Without a cost the budget cannot hold, so give a price with prices= or --prices."


class Halt(ConfigurationError):
    """A fault in the set-up, met during a run. It ends the comparison, and is no arm's failure."""
