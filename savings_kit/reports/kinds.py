"""The kinds of report. A new analysis gets its report, command and history from an entry in `KINDS`."""

from typing import Any

from savings_kit import checks
from savings_kit.auditing.audit import audit
from savings_kit.auditing.result import Audit
from savings_kit.auditing.totals import audit_totals
from savings_kit.billing.explain import explain_bill
from savings_kit.comparison.compare import Comparison, compare, open_runs
from savings_kit.comparison.settings import resolve_settings
from savings_kit.errors import ConfigurationError
from savings_kit.holdout.accounting import by_tenant
from savings_kit.holdout.records import HoldoutPolicy
from savings_kit.io.runs.arm_order import BASELINE_NAMES
from savings_kit.option_declaration import only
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
from savings_kit.planning.plan import plan
from savings_kit.replay.find import find_savings
from savings_kit.reports import headlines
from savings_kit.reports.kind import Figures, Kind, Parameters
from savings_kit.results import Gated
from savings_kit.traffic.compare import compare_traffic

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
    options = only(CompareOptions, parameters)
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
        headline=headlines.of_comparison,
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
        headline=headlines.of_audit,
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
        headline=headlines.of_savings,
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
        headline=headlines.of_plan,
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
        headline=headlines.of_holdout,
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
        headline=headlines.of_bill,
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
        headline=headlines.of_traffic,
    ),
}
OPTIONS = {name: option for kind in KINDS.values() for name, option in kind.options.items()}
