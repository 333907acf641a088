"""Many variants against one baseline, with the chance of any false claim held."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Unpack, cast

import pandas as pd

from savings_kit.comparison.compare import analyse, open_runs
from savings_kit.comparison.result import Comparison
from savings_kit.comparison.settings import arm_names, choose_baseline, resolve_settings
from savings_kit.errors import ConfigurationError
from savings_kit.io.proposal.refusal import explains_refusals
from savings_kit.io.sources import Source
from savings_kit.option_declaration import lists_options
from savings_kit.options import CompareOptions
from savings_kit.results import HoldsMappings, Result, Tone, as_gated, facts_of, impasse_of
from savings_kit.standing import Impasse
from savings_kit.stats.multiplicity import confidence_of_each

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Comparisons(Result, HoldsMappings, Mapping[str, Comparison]):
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

    def _as_gated(self) -> "Comparisons":
        variants = {name: cast(Comparison, as_gated(each)) for name, each in self.items()}
        return replace(self, variants=MappingProxyType(variants))

    def _answer(self) -> Tone:
        return tone_of_all((each.gate() for each in self.values()), goal_of(self))

    def _impasse(self) -> Impasse | None:
        return next(filter(None, map(impasse_of, self.values())), None)


def tone_of_all(tones: Iterable[Tone], goal: str) -> Tone:
    """One saving is a find, but one regression is a regression."""
    order: tuple[Tone, ...] = ("no", "open", "yes") if goal == "no_worse" else ("yes", "open", "no")
    return min(tones, key=order.index)


def goal_of(family: Comparisons) -> str:
    return facts_of(next(iter(family.values()))).goal.name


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
    results = {one.variant: analyse(export.runs, one.with_rule(confidence=each)).result for one in every}
    return Comparisons(baseline, confidence, MappingProxyType(results))
