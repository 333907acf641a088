"""Many variants against one baseline, with the chance of any false claim held."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Unpack

import pandas as pd

from savings_kit.answer import Answer
from savings_kit.comparison.compare import Comparison, analyse, open_runs
from savings_kit.comparison.settings import arm_names, choose_baseline, resolve_settings
from savings_kit.effect import Goal
from savings_kit.errors import ConfigurationError
from savings_kit.io.proposal.refusal import explains_refusals
from savings_kit.io.sources import Source
from savings_kit.option_declaration import lists_options
from savings_kit.options import CompareOptions
from savings_kit.results import Gated, HoldsMappings
from savings_kit.stats.multiplicity import confidence_of_each

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Comparisons(Gated, HoldsMappings, Mapping[str, Comparison]):
    """Several variants, each compared with one baseline, as `compare_all` returns them.

    Use it like a dictionary: ``results["short-prompt"]`` is that variant's comparison. `to_frame` gives a table.

    Attributes:
        baseline: The name of the arm that every variant is compared with.
        confidence: The confidence of all the comparisons together. With several, each has a higher one of its own.
        variants: Each variant's `Comparison`, by name.
    """

    _FORMAT = ("savings-kit/comparisons", 1)

    baseline: str
    confidence: float
    variants: Mapping[str, Comparison]

    def __getitem__(self, variant: str) -> Comparison:
        return self.variants[variant]

    def __iter__(self) -> Iterator[str]:
        return iter(self.variants)

    def __len__(self) -> int:
        return len(self.variants)

    def to_frame(self) -> pd.DataFrame:
        """One row a variant: its verdict, its figures, and its changes with their intervals."""
        rows = []
        for name, each in self.items():
            row = {
                "variant": name,
                "is_saving": each.verdict.is_saving,
                "reason": each.verdict.reason,
                "cases": each.cases,
                "confidence": each.confidence,
                "pass_rate": each.variant.pass_rate.value,
                "cost_per_success": each.variant.cost_per_success.value,
            }
            for measure in ("relative_cost_per_success", "pass_rate"):
                change = getattr(each.change, measure)
                ends = {"change": change.value, "change_low": change.low, "change_high": change.high}
                row |= {f"{measure}_{end}": value for end, value in ends.items()}
            rows.append(row)
        return pd.DataFrame(rows)

    def plot(self, *, ax: "Axes | None" = None) -> "Figure | Axes":
        """Plot cost per success against pass rate, with the frontier of the arms that no other beats on both.

        Args:
            ax: The matplotlib axes to draw on. Without it, a new figure is made.

        Returns:
            The new figure, or `ax` if you gave one.
        """
        return self._plot(None, ax)

    @property
    def goal(self) -> Goal:
        return next(iter(self.values())).goal

    @property
    def answer(self) -> Answer:
        # One saving is a find, but one regression is a regression.
        return Answer.of_all(
            (each.answer for each in self.values()), one_is_enough=self.goal.name == "saving"
        )


@lists_options
@explains_refusals(arms=["baseline"])
def compare_all(
    runs: Source, *, variants: Sequence[str] | None = None, **options: Unpack[CompareOptions]
) -> Comparisons:
    """Compare several variants with one baseline.

    Each comparison is made at a higher confidence, so that trying more variants does not make a false saving
    more likely. With k variants it is 1 - (1 - confidence) / k: two variants at 95% are each judged at 97.5%.

    Args:
        runs: The runs of the baseline and the variants, in any form that `compare` takes.
        variants: A list of the arms to compare with the baseline. Without it, every other arm is compared. Use
            this in place of the option `variant`, which is refused here.
        **options: Those of `CompareOptions`.

    Returns:
        A `Comparisons`, which maps each variant's name to its `Comparison`.

    Raises:
        InputError: The runs cannot be read.
        ConfigurationError: An option is unknown or out of range, `variants` is a single string, an arm is unknown,
            there is no variant, or it is not clear which arm is the baseline.

    Examples:
        >>> import savings_kit as sk
        >>> results = sk.compare_all(sk.example("runs"))  # simulated
        >>> {name: result.verdict.reason for name, result in results.items()}
        {'short-prompt': 'measured_saving'}
    """
    if options.get("variant") is not None or isinstance(variants, str):
        raise ConfigurationError(
            "Give the variants as a list, variants=[...], or leave them out to take all."
        )
    export = open_runs(runs, options)
    baseline = choose_baseline(export.runs, options.get("baseline"))
    names = [arm for arm in arm_names(export.runs) if arm != baseline] if variants is None else variants
    if not len(names):
        raise ConfigurationError(f"There is no variant beside {baseline!r}. Add another arm's runs.")
    every = [
        resolve_settings(export, {**options, "baseline": baseline, "variant": name})
        for name in dict.fromkeys(names)
    ]
    confidence = every[0].rule.confidence
    each = confidence_of_each(confidence, len(every))
    results = {one.variant: analyse(export.runs, one.with_rule(confidence=each)) for one in every}
    return Comparisons(baseline, confidence, MappingProxyType(results))
