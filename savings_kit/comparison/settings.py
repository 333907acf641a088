"""The options of a comparison: what the caller gave, else what the export states, else the default."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from savings_kit import checks
from savings_kit.errors import ConfigurationError
from savings_kit.io.formats import exports
from savings_kit.io.formats.exports import Export
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs.arm_order import named_baseline
from savings_kit.io.tables.privacy import name_among
from savings_kit.option_declaration import only, resolved
from savings_kit.options import JudgeOptions
from savings_kit.stats.methods import METHODS, method_for_design
from savings_kit.stats.resampling import FEWEST_RESAMPLES, seed_from
from savings_kit.stats.rule import Rule


@dataclass(frozen=True)
class Settings:
    """`options` has the value of each of `JudgeOptions`; `rule` has those that the statistics need."""

    baseline: str
    variant: str
    rule: Rule
    options: Mapping[str, Any]
    prices: Any = field(default=None, compare=False)  # as the user gave them, for `explain`
    chose_errors: bool = False  # the user said what becomes of errors, and no file did
    variant_is_a_copy: bool = False  # of the baseline's runs, for a replay

    @property
    def named_method(self) -> str | None:
        """By the user or the export. Without one, the design picks it."""
        name: str | None = self.options["method"]
        return name

    def with_rule(self, **changes: Any) -> "Settings":
        return replace(self, rule=self.rule.changed(**changes))

    def by_method(self, name: str) -> "Settings":
        return replace(
            self, rule=self.rule.with_method(METHODS[name]), options={**self.options, "method": name}
        )

    def for_design(self, runs: ArrayLike) -> "Settings":
        """With the method that decides, given the `runs` of each case in each arm."""
        return self if self.named_method else self.with_rule(method=method_for_design(runs))


def resolve_settings(export: Export, given: Mapping[str, Any]) -> Settings:
    return settings_for(export, given, None)


def settings_for(export: Export, given: Mapping[str, Any], arms: tuple[str, str] | None) -> Settings:
    """Without `arms`, they are chosen from the runs."""
    for name, conflict in exports.conflicts_of(export).items():
        settled_by = {"baseline": "variant"}.get(name, name)
        if given.get(name) is None and given.get(settled_by) is None:
            raise ConfigurationError(f"{conflict} Settle it with {name}= or --{name.replace('_', '-')}.")
    options = resolved(JudgeOptions, exports.settings_of(export) | only(JudgeOptions, given))
    options["comparison_id"] = (
        None if options["comparison_id"] in (None, "") else str(options["comparison_id"])
    )
    arms = arms or choose_arms(export.runs, given.get("baseline"), given.get("variant"))
    options["cost_basis"] = _cost_basis(export.runs, arms, options["cost_basis"])
    settings = Settings(
        *arms,
        rule_of(options),
        options,
        given.get("prices"),
        given.get("errors") == "exclude",
    )
    return settings.with_rule(grading=Provenance.of(export.runs).grading or "pass")


def rule_of(given: Mapping[str, Any], repeats: int = 1) -> Rule:
    options = resolved(JudgeOptions, given)
    seed = seed_from(options["comparison_id"]) if options["seed"] is None else options["seed"]
    rule = Rule(
        METHODS[options["method"]] if options["method"] else method_for_design(repeats),
        options["margin"],
        options["confidence"],
        options["resamples"] or FEWEST_RESAMPLES,
        seed,
        are_resamples_chosen=options["resamples"] is not None,
    )
    return rule.changed()


def _cost_basis(runs: pd.DataFrame, arms: tuple[str, str], chosen: str | None) -> str:
    marked = (
        set(runs["cost_basis"][runs["arm"].isin(arms)].fillna("reported")) if "cost_basis" in runs else set()
    )
    if "computed" in marked and chosen not in (None, "computed"):
        raise ConfigurationError(
            f"cost_basis cannot be {chosen!r}: some of these costs were computed from prices. Leave it out."
        )
    if "computed" in marked:
        return "computed"
    return chosen or ("billed" if marked == {"billed"} else "reported")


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
    if (named := named_baseline(arms, others)) is None:
        text = f"Say which arm is the baseline, with baseline= or --baseline. The arms are {checks.listing(arms)}."
        raise _asking(text, "baseline", others)
    return named


def _asking(text: str, role: str, arms: list[str]) -> ConfigurationError:
    error = ConfigurationError(text)
    error.choices = {role: arms}
    return error


def choose_arms(runs: pd.DataFrame, baseline: object, variant: object) -> tuple[str, str]:
    arms, provenance = arm_names(runs), Provenance.of(runs)
    if len(arms) < 2:
        if baseline is None and variant is None and provenance.baseline and provenance.variant:
            return (
                provenance.baseline,
                provenance.variant,
            )  # a comparison that stopped before its second arm ran
        raise ConfigurationError(
            f"A comparison needs two arms, and these runs have only {checks.listing(arms)}. Add the other arm's runs. "
            "To look for a saving in these alone, use find_savings or savings-kit find."
        )
    second = None if variant is None else _known_arm("variant", variant, arms)
    first = choose_baseline(runs, baseline, second)
    if second is None:
        others = [arm for arm in arms if arm != first]
        if len(others) > 1:
            raise _asking(
                f"Say which arm is the variant, with variant= or --variant. Beside the baseline {first!r}, "
                f"the arms are {checks.listing(others)}.",
                "variant",
                others,
            )
        second = others[0]
    if first == second:
        raise ConfigurationError(f"baseline and variant are both {first!r}. Name two different arms.")
    for chosen in (first, second):
        refuse_two_spellings(chosen, [arm for arm in arms if arm not in (first, second)])
    return first, second


def refuse_two_spellings(chosen: str, others: list[str]) -> None:
    for arm in others:
        if arm.strip().lower() == chosen.strip().lower():
            raise ConfigurationError(
                f"The arms {chosen!r} and {arm!r} differ only in letter case or spaces, so some runs of "
                "one arm may be left out. Spell them alike, or give them distinct names."
            )


def _known_arm(role: str, name: object, arms: list[str]) -> str:
    name = name_among(unicodedata.normalize("NFC", str(name)), arms)
    if name not in arms:
        raise ConfigurationError(
            f"{role} {name!r} is not an arm of these runs.{checks.suggestion(name, arms)} "
            f"The arms are {checks.listing(arms)}."
        )
    return name
