"""A table's token counts, with the cache taken out of the input where it was in it."""

import numpy as np

from savings_kit import checks, schema
from savings_kit.findings import Finding, with_cure
from savings_kit.io.tables import column_words
from savings_kit.io.tables.cells import Cells
from savings_kit.stats.arrays import Floats


def read_tokens(cells: Cells, includes_cache: bool | None, findings: list[Finding]) -> dict[str, Floats]:
    checks.flag("input_includes_cache", includes_cache or False)
    tokens = {name: cells.counts(name) for name in (*schema.TOKEN_COLUMNS, "total_tokens") if name in cells}
    if "input_tokens" not in tokens:
        return tokens
    cached = [tokens[name] for name in ("cache_read_tokens", "cache_write_tokens") if name in tokens]
    if includes_cache:
        if not cached:
            raise schema.RUNS.missing(["cache_read_tokens"], cells.table.header, cells.table.source)
        cells.refuse(
            "input_tokens",
            tokens["input_tokens"] < np.nansum(cached, axis=0),
            "is below the run's cache counts, so it cannot include them. Leave out input_includes_cache.",
        )
        tokens["input_tokens"] = tokens["input_tokens"] - np.sum(cached, axis=0)
    elif includes_cache is None and (heading := _suggests_inclusion(cells, tokens)):
        tokens["input_tokens"] = np.full(len(cells), np.nan)
        text = (
            f"The column {heading!r} suggests that the input tokens include cached ones, so no input-token "
            "figure is given. Costs are not affected."
        )
        cure = (
            "Settle it with input_includes_cache=True or False "
            "(--input-includes-cache or --input-excludes-cache)."
        )
        findings.append(with_cure("input_may_include_cache", text, cure))
    return tokens


def is_input_apart(cells: Cells, includes_cache: bool | None) -> bool:
    """Whether the user or the names settle it. Those say "uncached", or are the names in Anthropic's replies."""
    if includes_cache is not None:
        return True
    if "input_tokens" not in cells or "cache_read_tokens" not in cells:
        return False
    own_names = [
        schema.plain_name(cells.heading(name).rpartition(".")[2])
        for name in ("input_tokens", "cache_read_tokens")
    ]
    return "uncached" in own_names[0] or own_names == ["input_tokens", "cache_read_input_tokens"]


def _suggests_inclusion(cells: Cells, tokens: dict[str, Floats]) -> str | None:
    """The heading that suggests it, where the counts allow it."""
    if "cache_read_tokens" not in cells:
        return None
    reads = tokens["cache_read_tokens"]
    if not (reads > 0).any() or (reads > tokens["input_tokens"]).any():
        return None  # it makes no difference, or the input cannot hold them
    return column_words.suggests_cache_in_input(
        cells.heading("cache_read_tokens"), cells.heading("input_tokens")
    )
