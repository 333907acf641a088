"""Allow for the number of things that were tried."""


def confidence_of_each(together: float, count: int) -> float:
    """At which `count` intervals all hold with the confidence `together`, by Bonferroni's rule."""
    return 1 - (1 - together) / count
