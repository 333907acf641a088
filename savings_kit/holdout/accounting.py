"""What shaping saved, overall and by tenant."""

import unicodedata
from collections import Counter
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Unpack

from savings_kit import wording
from savings_kit.errors import ConfigurationError
from savings_kit.holdout import bill, figures
from savings_kit.holdout.engines import tally_all
from savings_kit.holdout.records import HoldoutPolicy
from savings_kit.holdout.result import Basis, Figure, HoldoutReport, TenantReports
from savings_kit.holdout.tally import Request, misassigned
from savings_kit.io.tables.times import moment
from savings_kit.io.usage import OPTIONAL
from savings_kit.option_declaration import lists_options, only, refuse_unknown, resolved
from savings_kit.options import AccountOptions, TableOptions
from savings_kit.results import Finding, accepting
from savings_kit.stats.holdout import METHODS, ROBUST, Arms, pooled


@lists_options
def account(runs: Any, *, policy: HoldoutPolicy, **options: Unpack[AccountOptions]) -> HoldoutReport:
    """Work out what prompt shaping saved in production, from runs of which some were held out of shaping.

    The input saved is measured, since each run has its count before and after shaping. The output saved can only
    be estimated, by setting the shaped runs against the held-out ones, and needs 30 runs in each arm.

    Args:
        runs: The usage records, with the fields of `ShapedRun`. Give `ShapedRun` objects, a DataFrame or a Dask
            DataFrame; or files, folders and patterns, which are read a piece at a time.
        policy: The `HoldoutPolicy` that assigned the runs to their arms.
        **options: Those of `AccountOptions`.

    Returns:
        A `HoldoutReport`, in which each figure says whether it is measured, estimated or insufficient.

    Raises:
        InputError: A file cannot be read, or a column or a value is missing.
        ConfigurationError: An option or the policy is not valid, the named tenant has no runs, a token count is
            not valid, a run is counted twice, or a prompt grew.

    Examples:
        >>> import savings_kit as sk
        >>> usage = sk.example("usage")  # simulated
        >>> report = sk.account(usage, policy=sk.HoldoutPolicy(fraction=0.1), method="robust")
        >>> report.input.tokens, report.input.basis
        (1389012, 'measured')
        >>> round(report.output.tokens), report.output.basis
        (128039, 'estimated')
    """
    return _Ledger(runs, policy, options).overall()


@lists_options
def by_tenant(runs: Any, *, policy: HoldoutPolicy, **options: Unpack[AccountOptions]) -> TenantReports:
    """Work out what prompt shaping saved for each tenant, as `account` does for all of them together.

    No tenant's figure draws on another's traffic, so a small tenant's output figure may be insufficient.

    Args:
        runs: The usage records, in any form that `account` takes.
        policy: The `HoldoutPolicy` that assigned the runs to their arms.
        **options: Those of `AccountOptions`.

    Returns:
        A `TenantReports`, which maps each tenant's name to its `HoldoutReport`, and also has the `overall` one.

    Raises:
        InputError: A file cannot be read, or a column or a value is missing.
        ConfigurationError: An option or the policy is not valid, the named tenant has no runs, a token count is
            not valid, a run is counted twice, or a prompt grew.

    Examples:
        >>> import savings_kit as sk
        >>> usage = sk.example("usage")  # simulated
        >>> reports = sk.by_tenant(usage, policy=sk.HoldoutPolicy(fraction=0.1))
        >>> {name: reports[name].output.basis for name in sorted(reports)}
        {'billing': 'insufficient', 'search': 'estimated', 'support': 'estimated'}
    """
    ledger = _Ledger(runs, policy, options)
    reports = {name: ledger.report({name: arms}, name) for name, arms in ledger.tenants.items()}
    return TenantReports(ledger.overall(), MappingProxyType(reports))


class _Ledger:
    def __init__(self, runs: Any, policy: HoldoutPolicy, options: AccountOptions) -> None:
        refuse_unknown(AccountOptions, options)
        if not isinstance(policy, HoldoutPolicy):
            raise ConfigurationError("policy must be a HoldoutPolicy, such as HoldoutPolicy(fraction=0.05).")
        given = resolved(AccountOptions, options)
        method = ROBUST if given["sequential"] else METHODS[given["method"]]
        self._estimator = figures.Estimator(policy.fraction, method, given["sequential"], given["confidence"])
        self._fall, self._accepted = given["detect"], given["accept"] or ()
        self._prices = [given[name] for name in ("input_price", "output_price") if given[name] is not None]
        if len(self._prices) == 1:
            raise ConfigurationError("Give both input_price and output_price, each for a million tokens.")
        self._request = _request(policy, given)
        self._tally = tally = tally_all(runs, self._request)
        self.tenants = tally.tenants()
        if len(tally.currencies) > 1:
            raise ConfigurationError(
                f"The costs are in {' and '.join(sorted(tally.currencies))}. Convert them to one currency."
            )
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
        costs, passes, cached = (
            [self._tally.arms_of(column, tenant) for tenant in tenants] for column in OPTIONAL
        )
        return HoldoutReport(
            bill=bill.bill(estimator, costs, runs) if self._tally.optional else None,
            pass_rate=bill.pass_rate(estimator, pooled(passes)) if self._tally.optional else None,
            _pass_rates=bill.means(pooled(passes)) if self._tally.optional else None,
            _cache_reads=bill.means(pooled(cached)) if self._tally.optional else None,
            _currency=next(iter(self._tally.currencies), "$"),
            runs=runs,
            shaped=arms.shaped.runs,
            holdout=arms.holdout.runs,
            input=saved[0],
            output=saved[1],
            findings=(
                *accepting(findings, self._accepted),
                *more,
                *sorted(self._tally.findings, key=lambda found: found.text),
            ),
            forgone_input=saved[2],
            money=figures.priced(*saved, *self._prices) if self._prices else None,
            sizing=estimator.sizing(arms, self._fall),
            fraction=estimator.fraction,
            method=estimator.method.name,
            method_version=estimator.method.version,
            sequential=estimator.sequential,
            confidence=estimator.confidence,
            tenant=name,
            since=request.since.isoformat() if request.since else None,
            until=request.until.isoformat() if request.until else None,
        )


def _request(policy: HoldoutPolicy, given: Mapping[str, Any]) -> Request:
    since, until = (
        moment(name, given[name]) if given[name] is not None else None for name in ("since", "until")
    )
    if since and until and since >= until:
        raise ConfigurationError(
            f"since ({since:%Y-%m-%d %H:%M}) must be before until ({until:%Y-%m-%d %H:%M})."
        )
    return Request(
        policy,
        only(TableOptions, given),
        given["check_assignment"] == "all",
        unicodedata.normalize("NFC", str(given["tenant"])) if given["tenant"] is not None else None,
        since,
        until,
    )
