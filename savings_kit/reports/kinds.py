"""The kinds of report. A new analysis gets its report, command and history from an entry in `KINDS`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from savings_kit import checks
from savings_kit.auditing.audit import audit
from savings_kit.auditing.claim import Audit
from savings_kit.auditing.totals import audit_totals
from savings_kit.comparison.compare import Comparison, compare, open_runs
from savings_kit.comparison.pair import resolve_settings
from savings_kit.errors import ConfigurationError
from savings_kit.option_declaration import Option, Options
from savings_kit.options import (
    AccountOptions,
    AuditOptions,
    BillOptions,
    CompareOptions,
    FindOptions,
    PlanOptions,
    PolicyOptions,
    TotalsSwitch,
    TrafficOptions,
)
from savings_kit.planning.find import find_savings
from savings_kit.planning.plan import plan
from savings_kit.production.bill import explain_bill
from savings_kit.production.holdout import by_tenant
from savings_kit.production.policy import HoldoutPolicy
from savings_kit.production.traffic import compare_traffic
from savings_kit.results import Gated
from savings_kit.runs.table import BASELINE_NAMES
from savings_kit.show.parts import Measure

Figures = Mapping[str, Any]  # a result's `to_dict()`
Parameters = Mapping[str, Any]


def _stated_seed(result: Figures, _parameters: Parameters) -> int | None:
    return result.get("seed")


def _nothing_to_check(_result: Gated, _parameters: Parameters) -> None:
    return None


@dataclass(frozen=True, kw_only=True)
class Kind:
    """A kind of report. Its notebook is the one of the same name in notebooks/."""

    title: str  # of its page
    summary: str  # of its command
    compute: Callable[..., Gated]  # takes the source, and then the options
    groups: tuple[
        type[Options], ...
    ]  # of options, which become its flags, its keys and its notebook's parameters
    usual: Mapping[str, str]  # the parameters that its notebook lists first, each with an example

    source_name: str = "FILE"
    needs_source: bool = True
    stores_runs: bool = False  # a DataFrame may be its source, and is kept in the report
    takes_one_arm: bool = False  # its runs need name no arm
    streams: bool = False  # a folder stands for its files
    check_matches: Callable[[Gated, Parameters], None] = _nothing_to_check  # where a pattern gave the files
    follows_clock_with: str | None = None  # given this option and no `as_of`, it is of the day it is made

    headline: Callable[[Figures, str], Figures]  # its fields for the history, from the result and the answer
    seed: Callable[[Figures, Parameters], int | None] = _stated_seed

    @cached_property
    def options(self) -> Mapping[str, Option[Any]]:
        return {name: option for group in self.groups for name, option in group.declared.items()}

    @property
    def has_window(self) -> bool:
        """Whether it takes `since` and `until`, so that a report also takes `days`."""
        return "until" in self.options

    @property
    def parameters(self) -> set[str]:
        """The options, and what becomes an option before the notebook runs."""
        return {*self.options, "days"} if self.has_window else set(self.options)

    def result(self, parameters: Parameters) -> Gated:
        options = {name: value for name, value in parameters.items() if name in self.options}
        return self.compute(parameters.get("source"), **options)


MEASURES = {  # each that a headline may name
    "relative_cost_per_run": Measure("Change in cost per run", "change"),
    "relative_cost_per_success": Measure("Change in cost per success", "change"),
    "relative_geometric_mean": Measure("Change in the typical case's cost", "change"),
    "relative_median": Measure("Change in the median case's cost", "change"),
    "relative_median_tokens": Measure("Change in the median case's tokens", "change"),
    "relative_tokens": Measure("Change in tokens", "change"),
    "relative_input_tokens": Measure("Change in input tokens", "change"),
    "relative_output_tokens": Measure("Change in output tokens", "change"),
    "relative_seconds": Measure("Change in time", "change"),
    "estimate": Measure("Estimated spend", "price"),
    "spent": Measure("Spent in the later period", "money_spent"),
    "bill_saved": Measure("Saved on the bill", "money_saved"),
    "output_tokens_saved": Measure("Output tokens saved", "tokens_saved"),
}


def of_comparison(result: Figures, _answer: str) -> Figures:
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


def of_audit(result: Figures, answer: str) -> Figures:
    claim = result["claim"]
    if "totals" in result:
        figures = {"measure": "relative_cost_per_run", "basis": "reported", **result["relative_cost_per_run"]}
    else:
        figures = dict(of_comparison(result[result["method"]], answer))
    if claim:  # the figure that decided it
        measure = (
            "relative_cost_per_run"
            if claim["statistic"] == "total_cost"
            else f"relative_{claim['statistic']}"
        )
        figures["claim"] = {"saving": claim["saving"], "measure": measure, **claim["change"]}
    return {**figures, "verdict": result["outcome"]}


def of_savings(result: Figures, _answer: str) -> Figures:
    best: Figures = next((row for row in result["policies"] if row["proven"]), {})
    return {
        "verdict": "policy_proven" if best else "no_policy_proven",
        "measure": "relative_cost_per_success",
        "basis": "estimated",
        "value": best.get("change"),
        "low": best.get("low"),
        "high": best.get("high"),
        "confidence": result["confidence"],
        "method": "robust",
        "currency": result["currency"],
    }


def of_plan(result: Figures, _answer: str) -> Figures:
    verdict = "fits_budget" if result["fits_budget"] else "over_budget"
    return {
        "verdict": "no_budget" if result["budget"] is None else verdict,
        "measure": "estimate",
        "basis": "estimated",
        "value": result["price"],
        "currency": result["currency"],
    }


def of_holdout(result: Figures, answer: str) -> Figures:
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


def of_bill(result: Figures, _answer: str) -> Figures:
    return {
        "verdict": "described",
        "measure": "spent",
        "basis": "estimated" if result["after"]["estimated"] else "reported",
        "value": result["after"]["bill"],
        "currency": result["currency"],
    }


def of_traffic(result: Figures, answer: str) -> Figures:
    method = "sequential" if result["sequential"] else result["method"]
    return of_comparison({**result, "cost_basis": "reported", "method": method}, answer)


_ARMS = {"source": '"runs.csv"', "baseline": '"old"', "variant": '"new"'}


def _audit(source: Any, totals: bool = False, **options: Any) -> Gated:
    return (audit_totals if checks.flag("totals", totals) else audit)(source, **options)


def _plan(source: Any, **options: Any) -> Gated:
    options.setdefault("pilot", source)
    return plan(**options)


def _holdout(
    source: Any, fraction: float | None = None, salt: str = HoldoutPolicy.salt, **options: Any
) -> Gated:
    if fraction is None:
        raise ConfigurationError(
            "A holdout report needs fraction, the share of runs that the policy holds out."
        )
    return by_tenant(source, policy=HoldoutPolicy(fraction, salt), **options)


def _refuse_guessed_baseline(result: Gated, parameters: Parameters) -> None:
    """Of two files without arms the first is the baseline, and the order of a pattern's matches means nothing."""
    result = result.comparison if isinstance(result, Audit) else result
    if not isinstance(result, Comparison) or {"baseline", "variant"} & set(parameters):
        return
    source = parameters["source"]
    if len(source) == 2 and result.baseline.name.lower() not in BASELINE_NAMES:
        raise ConfigurationError(
            "The pattern matches two files. Say which is the baseline, or list them in order."
        )


def _plans_seed(result: Figures, parameters: Parameters) -> int | None:
    if result["simulation"] is None:
        return None
    options = CompareOptions.among(parameters)
    return resolve_settings(
        open_runs(parameters.get("pilot") or parameters["source"], options), options
    ).rule.seed


KINDS = {
    "comparison": Kind(
        title="Does the variant save money?",
        summary="A baseline against a variant.",
        compute=compare,
        groups=(CompareOptions,),
        usual={**_ARMS, "method": '"standard", for the published rule'},
        stores_runs=True,
        check_matches=_refuse_guessed_baseline,
        headline=of_comparison,
    ),
    "audit": Kind(
        title="Is the quoted saving true?",
        summary="A quoted saving, recomputed.",
        compute=_audit,
        groups=(AuditOptions, TotalsSwitch),
        usual={
            **_ARMS,
            "claim": '"30%", "about 50%" or "14x"',
            "by": '"model", for the answer on each',
            "spend": "10_000, your bill for a month",
            "fee": "500, the tool's price for a month",
        },
        stores_runs=True,
        check_matches=_refuse_guessed_baseline,
        headline=of_audit,
        seed=lambda result, _: result.get("standard", {}).get("seed"),
    ),
    "find": Kind(
        title="Which change would save money?",
        summary="Caps, switches and cascades, replayed on runs that were made.",
        compute=find_savings,
        groups=(FindOptions,),
        usual={"source": '"runs.csv"', "baseline": '"old"', "spend": "10_000, your bill for a month"},
        stores_runs=True,
        takes_one_arm=True,
        headline=of_savings,
    ),
    "plan": Kind(
        title="What will the comparison take?",
        summary="What a comparison will take, and can show.",
        compute=_plan,
        groups=(PlanOptions,),
        usual={
            "source": '"pilot.csv", if you have a pilot',
            "pass_rate": '"90%"',
            "cost_per_run": "0.05",
            "saving": '"20%", the saving that you expect',
            "cases": "100",
            "budget": "50",
        },
        source_name="PILOT",
        needs_source=False,
        follows_clock_with="history",
        headline=of_plan,
        seed=_plans_seed,
    ),
    "holdout": Kind(
        title="What did shaping save?",
        summary="What shaping saved in production, overall and by tenant.",
        compute=_holdout,
        groups=(PolicyOptions, AccountOptions),
        usual={
            "source": '"usage/*.parquet"',
            "fraction": '"10%", the share that is held out',
            "every": '"week", for the trend',
        },
        streams=True,
        headline=of_holdout,
    ),
    "bill": Kind(
        title="Why did the bill move?",
        summary="Why the bill moved, and how it ties to the invoice.",
        compute=explain_bill,
        groups=(BillOptions,),
        usual={
            "source": '"calls/*.parquet"',
            "change_at": '"2026-11-15", or else the last whole month is explained',
            "invoice": '"invoice.csv"',
        },
        streams=True,
        headline=of_bill,
    ),
    "traffic": Kind(
        title="Does the variant save money on live traffic?",
        summary="An A/B test on live traffic.",
        compute=compare_traffic,
        groups=(TrafficOptions,),
        usual={
            **_ARMS,
            "source": '"requests/*.parquet"',
            "cluster": '"user_id", if each user stayed in one arm',
            "fraction": '"50%", the share that was meant to get the variant',
        },
        streams=True,
        headline=of_traffic,
    ),
}
OPTIONS = {name: option for kind in KINDS.values() for name, option in kind.options.items()}
