"""The kinds of report: what each computes, and from which parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from savings_kit import checks
from savings_kit.auditing.audit import audit
from savings_kit.auditing.result import Audit
from savings_kit.auditing.totals import audit_totals
from savings_kit.comparison.compare import compare, open_runs
from savings_kit.comparison.result import Comparison
from savings_kit.comparison.settings import BASELINE_NAMES, resolve_settings
from savings_kit.errors import ConfigurationError
from savings_kit.holdout.accounting import by_tenant
from savings_kit.holdout.records import HoldoutPolicy
from savings_kit.option_declaration import Option, declared, only
from savings_kit.options import (
    AccountOptions,
    AuditOptions,
    CompareOptions,
    PlanOptions,
    PolicyOptions,
    TotalsSwitch,
    TrafficOptions,
)
from savings_kit.planning.plan import plan
from savings_kit.results import Result
from savings_kit.traffic.compare import compare_traffic

Figures = Mapping[str, Any]


@dataclass(frozen=True)
class Kind:
    """`compute` takes the source and then `options`. `headline` gives a result's fields for the history."""

    title: str
    compute: Callable[..., Result]
    options: Mapping[str, Option]
    headline: Callable[[Figures, str], Figures]
    seed: Callable[[Figures, Figures], int | None]  # from the result and the parameters
    more: tuple[str, ...] = ()  # parameters that become options before the notebook runs
    stores_runs: bool = False
    streams: bool = False

    def result(self, parameters: Mapping[str, Any]) -> Result:
        options = {name: value for name, value in parameters.items() if name in self.options}
        return self.compute(parameters.get("source"), **options)


def _audit(source: Any, totals: bool = False, **options: Any) -> Result:
    return (audit_totals if checks.flag("totals", totals) else audit)(source, **options)


def _plan(source: Any, **options: Any) -> Result:
    options.setdefault("pilot", source)
    return plan(**options)


def _holdout(
    source: Any, fraction: float | None = None, salt: str = HoldoutPolicy.salt, **options: Any
) -> Result:
    if fraction is None:
        raise ConfigurationError(
            "A holdout report needs fraction, the share of runs that the policy holds out."
        )
    return by_tenant(source, policy=HoldoutPolicy(fraction, salt), **options)


def refuse_guessed_baseline(result: Result, parameters: Figures) -> None:
    """Of two files without arms the first is the baseline, and the order of a pattern's matches means nothing."""
    result = result.comparison if isinstance(result, Audit) else result
    if not isinstance(result, Comparison) or {"baseline", "variant"} & set(parameters):
        return
    source = parameters["source"]
    if len(source) == 2 and result.baseline.name.lower() not in BASELINE_NAMES:
        raise ConfigurationError(
            "The pattern matches two files. Say which is the baseline, or list them in order."
        )


def _of_comparison(result: Figures, _answer: str) -> Figures:
    measure = (
        "relative_cost_per_success" if result.get("grading", "pass") == "pass" else "relative_cost_per_run"
    )
    return {
        "verdict": result["verdict"]["reason"],
        "measure": measure,
        "basis": result["cost_basis"],
        **result["change"][measure],
        **{name: result[name] for name in ("confidence", "method", "currency")},
    }


def _of_audit(result: Figures, answer: str) -> Figures:
    claim, figures = result["claim"], {}
    if "totals" in result:
        figures = {"measure": "relative_cost_per_run", "basis": "reported", **result["relative_cost_per_run"]}
    else:
        figures = dict(_of_comparison(result[result["method"]], answer))
    if claim:  # the figure that decided it
        measure = (
            "relative_cost_per_run"
            if claim["statistic"] == "total_cost"
            else f"relative_{claim['statistic']}"
        )
        figures["claim"] = {"saving": claim["saving"], "measure": measure, **claim["change"]}
    return {**figures, "verdict": result["outcome"]}


def _of_plan(result: Figures, _answer: str) -> Figures:
    return {
        "verdict": "no_budget"
        if result["budget"] is None
        else "fits_budget"
        if result["fits_budget"]
        else "over_budget",
        "measure": "estimate",
        "basis": "estimated",
        "value": result["price"],
        "currency": result["currency"],
    }


def _of_holdout(result: Figures, answer: str) -> Figures:
    """The bill, where it is known."""
    bill = result.get("bill")
    figure = bill or result["output"]
    return {
        "verdict": {"yes": "net_saving", "no": "net_loss", "open": "no_net_saving_shown"}[answer],
        "measure": "bill_saved" if bill else "output_tokens_saved",
        "value": figure["amount" if bill else "tokens"],
        **{name: figure.get(name) for name in ("basis", "low", "high", "currency")},
        "input_tokens_saved": result["input"]["tokens"],
        "confidence": result["confidence"],
        "method": "sequential" if result["sequential"] else result["method"],
    }


def _of_traffic(result: Figures, answer: str) -> Figures:
    method = "sequential" if result["sequential"] else result["method"]
    return _of_comparison({**result, "cost_basis": "reported", "method": method}, answer)


def _plans_seed(result: Figures, parameters: Figures) -> int | None:
    if result["simulation"] is None:
        return None
    options = only(CompareOptions, parameters)
    return resolve_settings(
        open_runs(parameters.get("pilot") or parameters["source"], options), options
    ).rule.seed


KINDS = {
    "comparison": Kind(
        "Does the variant save money?",
        compare,
        declared(CompareOptions),
        _of_comparison,
        lambda result, _: result["seed"],
        stores_runs=True,
    ),
    "audit": Kind(
        "Is the quoted saving true?",
        _audit,
        {**declared(AuditOptions), **declared(TotalsSwitch)},
        _of_audit,
        lambda result, _: result.get("standard", {}).get("seed"),
        stores_runs=True,
    ),
    "plan": Kind("What will the comparison take?", _plan, declared(PlanOptions), _of_plan, _plans_seed),
    "holdout": Kind(
        "What did shaping save?",
        _holdout,
        {**declared(PolicyOptions), **declared(AccountOptions)},
        _of_holdout,
        lambda *_: None,
        more=("days",),
        streams=True,
    ),
    "traffic": Kind(
        "Does the variant save money on live traffic?",
        compare_traffic,
        declared(TrafficOptions),
        _of_traffic,
        lambda *_: None,
        more=("days",),
        streams=True,
    ),
}


OPTIONS = {name: option for kind in KINDS.values() for name, option in kind.options.items()}
