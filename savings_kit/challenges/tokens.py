"""The challenges that come from the tokens: the cache's warmth, and usage that the costs may have wrong."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from savings_kit import schema
from savings_kit.challenges.challenge import Challenge, Sums
from savings_kit.challenges.evidence import Evidence, Key, rivals_among
from savings_kit.challenges.rivals import Kind
from savings_kit.stats.arrays import Floats

INPUT, OUTPUT, READ, WRITE = range(4)  # the order of `schema.TOKEN_KINDS`
USUAL_PRICES = np.array([[1, 5, 0.1, 1.25]] * 2)  # in proportion, where an arm's own are unknown


class Usage(NamedTuple):
    """Each by (arm, kind of token). A kind that the records lack is 0."""

    tokens: Floats
    prices: Floats = USUAL_PRICES

    @classmethod
    def of(cls, sums: Sums, prices: Floats = USUAL_PRICES) -> "Usage":
        return cls(np.stack([sums.get(kind, np.zeros(2)) for kind in schema.TOKEN_KINDS], axis=1), prices)

    def recounted(self, own: Sums, tokens: Floats, *, reprices: bool) -> Sums:
        """The sums with these tokens. Where that `reprices` them, the cost moves as their price does."""
        counts = {kind: tokens[:, at] for at, kind in enumerate(schema.TOKEN_KINDS) if kind in own}
        before, after = ((each * self.prices).sum(axis=1) for each in (self.tokens, tokens))
        scale = np.divide(after, before, np.ones(2), where=before > 0) if reprices else 1
        return {**own, **counts, "cost": own["cost"] * scale}

    def with_cache_apart(self) -> Floats:
        tokens = self.tokens.copy()
        tokens[:, INPUT] -= tokens[:, READ] + tokens[:, WRITE]
        return tokens


def cache(own: Sums, usage: Usage, names: tuple[str, str]) -> Iterator[Challenge]:
    sent = usage.tokens[:, [INPUT, READ, WRITE]]
    if not sent[:, 1:].any() or not sent.sum(axis=1).all():
        return
    alike = usage.tokens.copy()
    alike[:, [INPUT, READ, WRITE]] = np.outer(sent.sum(axis=1), sent.sum(axis=0) / sent.sum())
    served = sent[:, 1] / sent.sum(axis=1)
    yield Challenge(
        "cache_decides",
        "with an equally warm cache",
        {**own, "cost": usage.recounted(own, alike, reprices=True)["cost"]},
        f"The cache served {served[1]:.0%} of the input of {names[1]}, and {served[0]:.0%} of that of {names[0]}.",
        "Unless the change itself is what alters the cache, give both versions the same chance to warm it.",
        may_be_the_change=True,
    )


def input_with_cache(own: Sums, usage: Usage, *, costs_are_computed: bool) -> Challenge:
    """For input counts that are never below their cache counts."""
    return Challenge(
        "usage_unaccounted",
        "if the input tokens include the cached ones",
        usage.recounted(own, usage.with_cache_apart(), reprices=costs_are_computed),
        "The input tokens are never fewer than the cached ones, so those may be counted twice.",
        "Say which it is with input_includes_cache=True or False (--input-includes-cache or --input-excludes-cache).",
    )


def other_tokens(
    own: Sums, evidence: Evidence, usage: Usage, *, costs_are_computed: bool
) -> Iterator[Challenge]:
    for rival in rivals_among(evidence, Kind.TOKENS):
        if (more := evidence[Key("total", rival)]).any():
            tokens = usage.tokens.copy()
            tokens[:, OUTPUT] += more
            yield Challenge(
                "usage_unaccounted",
                f"with the other tokens of {rival.name} counted as output",
                usage.recounted(own, tokens, reprices=costs_are_computed),
                f"The column {rival.name} holds tokens beyond those that were read.",
                "If they are billed, add them to the input or the output tokens.",
            )
