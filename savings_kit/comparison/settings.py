"""The options of a comparison: what the caller gave, else what the export states, else the default."""

import unicodedata
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import pandas as pd

from savings_kit import checks, schema
from savings_kit.errors import ConfigurationError
from savings_kit.io.formats import stated
from savings_kit.io.formats.exports import Export
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs.table import ReadOptions
from savings_kit.stats.resampling import seed_from
from savings_kit.stats.sums import METHODS, Rule

Method = Literal["standard", "robust"]
ErrorPolicy = Literal["count", "exclude"]
MissingCostPolicy = Literal["withhold", "drop_cases"]
CostBasis = Literal["reported", "billed", "computed"]

BASELINE_NAMES = ("baseline", "control", "b")


class CompareOptions(ReadOptions, total=False):
    """The options of `compare`, for the functions that pass them on."""

    baseline: str | None
    variant: str | None
    margin: float | None
    confidence: float | None
    resamples: int | None
    seed: int | None
    comparison_id: str | None
    method: Method | None
    errors: ErrorPolicy | None
    missing_cost: MissingCostPolicy | None
    cost_basis: CostBasis | None


@dataclass(frozen=True)
class Settings:
    baseline: str
    variant: str
    rule: Rule
    comparison_id: str | None
    errors: str
    missing_cost: str
    cost_basis: str
    stopped: str | None

    def with_rule(self, **changes: Any) -> "Settings":
        return replace(self, rule=replace(self.rule, **changes))


def reading(options: CompareOptions) -> ReadOptions:
    """The options that are for the loader. Any that nobody knows are refused."""
    checks.known_names("option", options, CompareOptions.__annotations__)
    kept = {name: value for name, value in options.items() if name in ReadOptions.__annotations__}
    return cast(ReadOptions, kept)


def resolve_settings(export: Export, options: CompareOptions) -> Settings:
    def pick(name: str, default: Any) -> Any:
        return next(
            (value for value in (options.get(name), getattr(export, name)) if value is not None), default
        )

    comparison_id = pick("comparison_id", None)
    comparison_id = None if comparison_id in (None, "") else str(comparison_id)
    rule = checked_rule(
        pick("method", Rule.method),
        pick("margin", Rule.margin),
        pick("confidence", Rule.confidence),
        pick("resamples", Rule.resamples),
        pick("seed", seed_from(comparison_id)),
    )
    baseline, variant = choose_arms(export.runs, options.get("baseline"), options.get("variant"))
    return Settings(
        baseline,
        variant,
        rule,
        comparison_id,
        checks.choice("errors", pick("errors", "count"), stated.ERROR_POLICIES),
        checks.choice("missing_cost", pick("missing_cost", "withhold"), stated.MISSING_COST_POLICIES),
        _cost_basis(export.runs, (baseline, variant), pick("cost_basis", None)),
        export.stopped,
    )


def checked_rule(method: Any, margin: Any, confidence: Any, resamples: Any, seed: Any) -> Rule:
    return Rule(
        checks.choice("method", method, METHODS),
        checks.fraction("margin", margin),
        checks.confidence(confidence),
        checks.whole("resamples", resamples, least=checks.MIN_RESAMPLES, most=checks.MAX_RESAMPLES),
        checks.whole("seed", seed, least=0),
    )


def _cost_basis(runs: pd.DataFrame, arms: tuple[str, str], chosen: str | None) -> str:
    marked = (
        set(runs["cost_basis"][runs["arm"].isin(arms)].fillna("reported")) if "cost_basis" in runs else set()
    )
    if "computed" in marked and chosen not in (None, "computed"):
        raise ConfigurationError(
            f"cost_basis cannot be {chosen!r}: some of these costs were computed from prices. Leave it out."
        )
    default = "computed" if "computed" in marked else "billed" if marked == {"billed"} else "reported"
    return checks.choice("cost_basis", chosen or default, schema.COST_BASES)


def arm_names(runs: pd.DataFrame) -> list[str]:
    return sorted(runs["arm"].unique())


def choose_baseline(runs: pd.DataFrame, baseline: object, variant: object = None) -> str:
    arms, provenance = arm_names(runs), Provenance.of(runs)
    if baseline is not None:
        return _known_arm("baseline", baseline, arms)
    others = [arm for arm in arms if variant is None or arm != str(variant)]
    if len(others) == 1 and variant is not None:
        return others[0]
    if provenance.baseline in others:
        return str(provenance.baseline)
    lowered = [arm.lower() for arm in arms]
    # Beside an arm called A, B is the second arm of an A/B test, and hardly short for baseline.
    named = [
        arm for arm in others if arm.lower() in BASELINE_NAMES and not (arm.lower() == "b" and "a" in lowered)
    ]
    if len(named) != 1:
        raise ConfigurationError(
            f"Say which arm is the baseline, with baseline= or --baseline. The arms are {checks.listing(arms)}."
        )
    return named[0]


def choose_arms(runs: pd.DataFrame, baseline: object, variant: object) -> tuple[str, str]:
    arms, provenance = arm_names(runs), Provenance.of(runs)
    if len(arms) < 2:
        if baseline is None and variant is None and provenance.baseline and provenance.variant:
            return (
                provenance.baseline,
                provenance.variant,
            )  # a comparison that stopped before its second arm ran
        raise ConfigurationError(
            f"A comparison needs two arms, and these runs have only {checks.listing(arms)}. Add the other arm's runs."
        )
    second = None if variant is None else _known_arm("variant", variant, arms)
    first = choose_baseline(runs, baseline, second)
    if second is None:
        others = [arm for arm in arms if arm != first]
        if len(others) > 1:
            raise ConfigurationError(
                f"Say which arm is the variant, with variant= or --variant. Beside the baseline {first!r}, "
                f"the arms are {checks.listing(others)}."
            )
        second = others[0]
    if first == second:
        raise ConfigurationError(f"baseline and variant are both {first!r}. Name two different arms.")
    for arm in arms:
        for chosen in (first, second):
            if arm not in (first, second) and arm.strip().lower() == chosen.strip().lower():
                raise ConfigurationError(
                    f"The arms {chosen!r} and {arm!r} differ only in letter case or spaces, so some runs of "
                    "one arm may be left out. Spell them alike, or give them distinct names."
                )
    return first, second


def _known_arm(role: str, name: object, arms: list[str]) -> str:
    name = unicodedata.normalize("NFC", str(name))
    if name not in arms:
        raise ConfigurationError(
            f"{role} {name!r} is not an arm of these runs.{checks.suggestion(name, arms)} "
            f"The arms are {checks.listing(arms)}."
        )
    return name
