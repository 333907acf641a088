"""The policy and the record that a shaping path needs. This module loads no heavy library."""

import enum
import hashlib
from dataclasses import dataclass

from savings_kit import checks, schema
from savings_kit.errors import ConfigurationError


class HoldoutArm(enum.StrEnum):
    """Each compares equal to its string."""

    SHAPED = "shaped"
    HOLDOUT = "holdout"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class HoldoutPolicy:
    """Holds a `fraction` of runs out of shaping, by their IDs. Another `salt` gives an independent slice."""

    fraction: float
    salt: str = "savings"

    def __post_init__(self) -> None:
        object.__setattr__(self, "fraction", checks.fraction("fraction", self.fraction, zero=True, one=True))
        if not isinstance(self.salt, str):
            raise ConfigurationError(f"salt must be text, not {self.salt!r}.")

    def position(self, run_id: str) -> float:
        """Where the run falls between 0 and 1. It is held out if that is below the fraction."""
        digest = hashlib.blake2b(f"{self.salt}:{run_id}".encode(), digest_size=8).digest()
        return int.from_bytes(digest, "big") / 2**64

    def arm(self, run_id: str) -> HoldoutArm:
        """The run's arm, the same on every retry. The caller bypasses shaping for a held-out run."""
        return HoldoutArm.HOLDOUT if self.position(run_id) < self.fraction else HoldoutArm.SHAPED


@dataclass(frozen=True, kw_only=True, slots=True)
class ShapedRun:
    """One run's counts, and never its content."""

    run_id: str
    tenant: str
    arm: HoldoutArm | str
    input_tokens_before: int
    input_tokens_after: int
    output_tokens: int

    def __post_init__(self) -> None:
        run = f"Run {self.run_id!r}"
        for name in ("run_id", "tenant"):
            if getattr(self, name) is None or getattr(self, name) == "":
                raise ConfigurationError(f"{run} has no {name}.")
        if self.arm not in tuple(HoldoutArm):
            raise ConfigurationError(f"{run}: arm must be 'shaped' or 'holdout', also where shaping was off.")
        object.__setattr__(self, "arm", HoldoutArm(self.arm))
        for name in schema.USAGE.required[3:]:
            count = getattr(self, name)
            if isinstance(count, str):
                raise ConfigurationError(f"{run}: {name} must be a count, not text.")
            object.__setattr__(
                self, name, checks.whole(f"{run}: {name}", count, least=0, most=schema.MAX_RUN_TOKENS)
            )
        if self.input_saved < 0:
            raise ConfigurationError(
                f"{run}: the prompt grew from {self.input_tokens_before:,} to {self.input_tokens_after:,} tokens. "
                "Shaping may only shorten it."
            )

    @property
    def input_saved(self) -> int:
        return self.input_tokens_before - self.input_tokens_after
