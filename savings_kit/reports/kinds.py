"""The kinds of report: what each computes, and from which parameters."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from inspect import signature
from typing import Any

from savings_kit.auditing.audit import audit
from savings_kit.comparison.compare import compare
from savings_kit.comparison.settings import CompareOptions
from savings_kit.errors import ConfigurationError
from savings_kit.holdout.accounting import AccountOptions, by_tenant
from savings_kit.holdout.records import HoldoutPolicy
from savings_kit.planning.plan import plan
from savings_kit.results import Result


@dataclass(frozen=True)
class Kind:
    """`compute` takes the source and then `options`. `inputs` are the options that name files."""

    title: str
    compute: Callable[..., Result]
    options: Collection[str]
    inputs: tuple[str, ...] = ()

    def result(self, parameters: Mapping[str, Any]) -> Result:
        options = {name: value for name, value in parameters.items() if name in self.options}
        return self.compute(parameters.get("source"), **options)


def _own_options(function: Callable[..., Any]) -> list[str]:
    return [name for name, each in signature(function).parameters.items() if each.kind == each.KEYWORD_ONLY]


def _plan(source: Any, **options: Any) -> Result:
    if "cases" not in options:
        raise ConfigurationError("A plan needs cases, the number of cases to run.")
    return plan(**{"pilot": source, **options})


def _holdout(
    source: Any, fraction: float | None = None, salt: str = HoldoutPolicy.salt, **options: Any
) -> Result:
    if fraction is None:
        raise ConfigurationError(
            "A holdout report needs fraction, the share of runs that the policy holds out."
        )
    return by_tenant(source, policy=HoldoutPolicy(fraction, salt), **options)


KINDS = {
    "comparison": Kind(
        "Does the variant save money?", compare, CompareOptions.__annotations__, ("calls", "prices")
    ),
    "audit": Kind(
        "Is the quoted saving true?",
        audit,
        (*_own_options(audit), *CompareOptions.__annotations__),
        inputs=("exclude", "calls", "prices"),
    ),
    "plan": Kind(
        "What will the comparison take?",
        _plan,
        (*_own_options(plan), *CompareOptions.__annotations__),
        inputs=("history", "pilot", "calls", "prices"),
    ),
    "holdout": Kind(
        "What did shaping save?", _holdout, ("fraction", "salt", *AccountOptions.__annotations__)
    ),
}
