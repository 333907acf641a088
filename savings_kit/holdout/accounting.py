"""What shaping saved, overall and by tenant."""

from types import MappingProxyType
from typing import Any, Unpack

from savings_kit.holdout.ledger import Ledger
from savings_kit.holdout.records import HoldoutPolicy
from savings_kit.holdout.result import HoldoutReport, TenantReports
from savings_kit.option_declaration import lists_options
from savings_kit.options import AccountOptions


@lists_options
def account(runs: Any, *, policy: HoldoutPolicy, **options: Unpack[AccountOptions]) -> HoldoutReport:
    """Work out what prompt shaping saved in production, from runs of which some were held out of shaping.

    The input saved is measured, since each run has its count before and after shaping. The output saved can only
    be estimated, by setting the shaped runs against the held-out ones, and needs 30 runs in each arm. Where the
    records have a cost, or cache counts and you give `prices`, the bill is estimated too, and decides the answer.

    Args:
        runs: The usage records, with the fields of `ShapedRun`. Give `ShapedRun` objects, a DataFrame or a Dask
            DataFrame; or files, folders and patterns, which are read a piece at a time. With `request`, a record
            is one call, and the source may be anything that `read_calls` reads.
        policy: The `HoldoutPolicy` that assigned the runs, or with `cluster` whole conversations, to their arms.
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
        >>> report = sk.account(usage, policy=sk.HoldoutPolicy(fraction=0.1))
        >>> report.input.tokens, report.input.basis
        (1389012, 'measured')
        >>> round(report.output.tokens), report.output.basis
        (124109, 'estimated')
    """
    return Ledger(runs, policy, options).overall()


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
    ledger = Ledger(runs, policy, options)
    return TenantReports(ledger.overall(), MappingProxyType(ledger.by_tenant()))
