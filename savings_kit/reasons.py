"""Every reason that a verdict can give: its class, which decides the exit code, and its words."""

import enum
from dataclasses import dataclass


class Kind(enum.Enum):
    SAVING = enum.auto()
    REFUTED = enum.auto()  # a gate says "no" where an interval shows it; `stats.gate` has that rule
    INCONCLUSIVE = enum.auto()  # more runs could settle it
    WITHHELD = enum.auto()  # something other than the number of runs is lacking


@dataclass(frozen=True)
class Reason:
    """`clause` is a template, whose fields are the phrases of `comparison.verdict.VerdictWords`."""

    kind: Kind
    why_not: str
    clause: str

    @property
    def headline(self) -> str:
        return f"No measured saving: {self.why_not}" if self.why_not else "Measured saving"


SAVING, IN_DOUBT = "measured_saving", "in_doubt"
REASONS = {
    SAVING: Reason(Kind.SAVING, "", "{cost}"),
    IN_DOUBT: Reason(Kind.WITHHELD, "it is in doubt", ""),
    "budget_ran_out": Reason(
        Kind.WITHHELD,
        "the budget ran out",
        "the budget ran out before the comparison could decide",
    ),
    "too_few_cases": Reason(Kind.INCONCLUSIVE, "too few cases to tell", "{too_few_cases}"),
    "quality_unknown": Reason(
        Kind.WITHHELD,
        "quality was not measured",
        "the {noun}s do not say whether quality held",
    ),
    "no_successes": Reason(Kind.REFUTED, "an arm never passed", "{without_passes} never passed"),
    "cost_unknown": Reason(
        Kind.WITHHELD,
        "some costs are unknown",
        "some {noun}s of {without_cost} have no cost",
    ),
    "costs_more": Reason(Kind.REFUTED, "the variant costs more", "{cost}"),
    "pass_rate_not_equal": Reason(
        Kind.REFUTED,
        "quality is not shown to hold",
        "{not_equal} ({pass_rate})",
    ),
    "too_few_runs": Reason(
        Kind.INCONCLUSIVE,
        "too few runs to tell",
        "there are too few {noun}s to rule out a fall of {margin} in the {quality} ({pass_rate})",
    ),
    "cost_includes_zero": Reason(
        Kind.INCONCLUSIVE,
        "the cost may not have changed",
        "the interval of the cost change includes zero, as {cost}",
    ),
}
