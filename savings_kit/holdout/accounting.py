"""What shaping saved, overall and by tenant."""

import unicodedata
from collections import Counter
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal, Unpack, cast

from savings_kit import checks, wording
from savings_kit.errors import ConfigurationError
from savings_kit.holdout import figures
from savings_kit.holdout.engines import tally_all
from savings_kit.holdout.records import HoldoutPolicy
from savings_kit.holdout.result import Basis, Figure, HoldoutReport, TenantReports
from savings_kit.holdout.tally import Request, misassigned
from savings_kit.io.tables.times import Moment, moment
from savings_kit.io.usage import UsageOptions
from savings_kit.results import SIMULATED, Finding
from savings_kit.stats.holdout import Arms, pooled
from savings_kit.stats.sums import METHODS

METHOD_VERSION = 1  # raised by any change to a method's figures


class AccountOptions(UsageOptions, total=False):
    """The options of `account`, which describes them. None takes the default."""

    method: Literal["standard", "robust"] | None
    sequential: bool | None
    confidence: float | None
    tenant: str | None
    since: Moment | None
    until: Moment | None
    input_price: float | None
    output_price: float | None
    detect: float | None
    check_assignment: Literal["sample", "all"] | None


def account(runs: Any, *, policy: HoldoutPolicy, **options: Unpack[AccountOptions]) -> HoldoutReport:
    """The input that shaping saved, which is measured, and the output, which is estimated from the holdout.

    Args:
        runs: ShapedRuns, a DataFrame, a Dask DataFrame, or files, folders and patterns, which are streamed.
        policy: The policy that assigned the arms.
        method: "standard" (default), or "robust", which allows for skewed outputs and the mix of tenants.
        sequential: Give an interval that holds however often you look. It is always the robust one.
        confidence: Default 0.95.
        tenant: Count this tenant's runs alone.
        since, until: Count runs from `since` and before `until`. The records need a column of times.
        input_price, output_price: Of a million tokens, for figures in money.
        detect: The fall in output to size the holdout for. Default 0.1.
        check_assignment: Check the arms of a "sample" of 10,000 runs against the policy (default), or of "all".
        columns, decimal, sheet: As for `read_runs`.
    """
    return _Ledger(runs, policy, options).overall()


def by_tenant(runs: Any, *, policy: HoldoutPolicy, **options: Unpack[AccountOptions]) -> TenantReports:
    """`account` for each tenant, in one pass. No tenant's figure draws on another's traffic."""
    ledger = _Ledger(runs, policy, options)
    reports = {name: ledger.report({name: arms}, name) for name, arms in ledger.tenants.items()}
    return TenantReports(ledger.overall(), MappingProxyType(reports))


class _Ledger:
    def __init__(self, runs: Any, policy: HoldoutPolicy, options: AccountOptions) -> None:
        checks.known_names("option", options, AccountOptions.__annotations__)
        if not isinstance(policy, HoldoutPolicy):
            raise ConfigurationError("policy must be a HoldoutPolicy, such as HoldoutPolicy(fraction=0.05).")
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        sequential = checks.flag("sequential", given.get("sequential", False))
        robust = checks.choice("method", given.get("method", "standard"), METHODS) == "robust" or sequential
        self._estimator = figures.Estimator(
            policy.fraction, robust, sequential, checks.confidence(given.get("confidence", 0.95))
        )
        self._fall = checks.fraction("detect", given.get("detect", 0.1))
        self._prices = [
            checks.amount(name, given[name], zero=True)
            for name in ("input_price", "output_price")
            if name in given
        ]
        if len(self._prices) == 1:
            raise ConfigurationError("Give both input_price and output_price, each for a million tokens.")
        self._request = _request(policy, given)

        self._tally = tally = tally_all(runs, self._request)
        self.tenants = tally.tenants()
        if self._request.tenant is not None and not self.tenants and not tally.outside_window:
            raise ConfigurationError(
                f"There is no run of the tenant {self._request.tenant!r}. Check its name."
            )
        sample = tally.sampled()
        self._misassigned = tally.misassigned + misassigned(sample, policy)
        self._sampled = Counter(tenant for _, tenant, _ in sample)

    def overall(self) -> HoldoutReport:
        outside = self._tally.outside_window
        text = f"Left out, as outside the date window: {wording.count(outside, 'run')}."
        return self.report(
            self.tenants, self._request.tenant, *[Finding("outside_window", text)] * bool(outside)
        )

    def report(self, tenants: Mapping[str, Arms], name: str | None, *more: Finding) -> HoldoutReport:
        estimator, request, groups = self._estimator, self._request, list(tenants.values())
        arms = groups[0] if len(groups) == 1 else pooled(groups)
        runs = arms.shaped.runs + arms.holdout.runs
        checked = runs if request.check_all else sum(self._sampled[tenant] for tenant in tenants)
        findings = estimator.findings(
            arms, groups, checked, sum(self._misassigned[tenant] for tenant in tenants)
        )
        saved = (
            Figure(arms.shaped.saved, Basis.MEASURED),
            estimator.output(arms, groups),
            estimator.forgone(arms),
        )
        return HoldoutReport(
            runs=runs,
            shaped=arms.shaped.runs,
            holdout=arms.holdout.runs,
            input=saved[0],
            output=saved[1],
            findings=(*findings, *more, *[SIMULATED] * self._tally.is_simulated),
            forgone_input=saved[2],
            money=figures.priced(*saved, *self._prices) if self._prices else None,
            sizing=estimator.sizing(arms, self._fall),
            fraction=estimator.fraction,
            method="robust" if estimator.robust else "standard",
            method_version=METHOD_VERSION,
            sequential=estimator.sequential,
            confidence=estimator.confidence,
            tenant=name,
            since=request.since.isoformat() if request.since else None,
            until=request.until.isoformat() if request.until else None,
        )


def _request(policy: HoldoutPolicy, given: Mapping[str, Any]) -> Request:
    since, until = (moment(name, given[name]) if name in given else None for name in ("since", "until"))
    if since and until and since >= until:
        raise ConfigurationError(
            f"since ({since:%Y-%m-%d %H:%M}) must be before until ({until:%Y-%m-%d %H:%M})."
        )
    return Request(
        policy,
        cast(UsageOptions, {name: given[name] for name in UsageOptions.__annotations__ if name in given}),
        checks.choice("check_assignment", given.get("check_assignment", "sample"), ("sample", "all"))
        == "all",
        unicodedata.normalize("NFC", str(given["tenant"])) if "tenant" in given else None,
        since,
        until,
    )
