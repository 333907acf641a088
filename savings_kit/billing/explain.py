"""Say why a bill moved between two periods."""

from dataclasses import replace
from typing import Any, Unpack

import pandas as pd

from savings_kit import checks
from savings_kit.billing import daily, findings, periods, steps
from savings_kit.billing.invoice import Invoice, read_invoice
from savings_kit.billing.periods import Period
from savings_kit.billing.reconciliation import walk
from savings_kit.billing.result import BillExplanation, CacheFall, Spent
from savings_kit.billing.sources import tally_calls
from savings_kit.errors import InputError
from savings_kit.findings import accepting
from savings_kit.io.costs.prices import open_prices
from savings_kit.io.tables.numbers import currency_code
from savings_kit.option_declaration import lists_options, only, refuse_unknown, resolved
from savings_kit.options import BillOptions, CallOptions
from savings_kit.streams import feed
from savings_kit.streams.window import Window

_MOST_GUESSED = 0.01  # of a period's calls
_LEAST_CACHE_FALL = 0.02  # of a model's input


@lists_options
def explain_bill(calls: Any, **options: Unpack[BillOptions]) -> BillExplanation:
    """Split the change in a bill between two periods into volume, mix of models, size of calls, cache and prices.

    It describes what changed. With no experiment it shows no cause, so it never gives a measured saving.

    Args:
        calls: One record for each model call, with its time, `model`, token counts and `cost`. Give anything that
            `read_calls` reads, or a Dask DataFrame. Plain tables are read a piece at a time.
        **options: Those of `BillOptions`.

    Returns:
        A result with `steps`, a DataFrame of each `step` and its `change`, which add up to the change in the bill:
        for a day, where the periods differ in length. With an invoice, `reconciliation` is a DataFrame of each
        `item` and its `amount`, from the records' sum to the invoice's. It also has `findings` and `plot()`.

    Raises:
        InputError: The calls or the invoice cannot be read, a period has no calls, or too few costs are known.
        ConfigurationError: An option is not valid, or a call is counted twice.

    Examples:
        >>> import savings_kit as sk
        >>> bill = sk.explain_bill(sk.example("calls"))  # simulated
        >>> bill.steps["step"].tolist()
        ['volume', 'mix', 'size', 'cache', 'price']
    """
    refuse_unknown(BillOptions, options)
    given = resolved(BillOptions, options)
    chosen = periods.Chosen.of(given)
    prices = None if given["prices"] is None else open_prices(given["prices"])
    invoice = None if given["invoice"] is None else read_invoice(given["invoice"])
    tally = tally_calls(calls, only(CallOptions, given), prices)
    hours, currency = daily.by_hour(tally), tally.currency()
    listed = daily.listed_rates(hours, prices)
    rates = daily.fixed_rates(listed)
    days, recorded = daily.by_day(hours, rates), periods.whole_days(hours)
    *earlier, before, after = periods.choose(chosen, recorded)
    both = Period(before.start, after.end).rows(days)
    models = sorted(both["model"].unique())
    by_model = _by_model(days, before, models), _by_model(days, after, models)
    _refuse_other_currency(invoice, currency)
    lengths = (before.days, after.days) if before.days != after.days else (1, 1)
    changes = steps.split(by_model[0] / lengths[0], by_model[1] / lengths[1], rates.loc[models])
    walked = walk(days, invoice) if invoice else None
    result = BillExplanation(
        steps=pd.DataFrame(changes.items(), columns=["step", "change"]),
        reconciliation=pd.DataFrame(walked.items.items(), columns=["item", "amount"]) if walked else None,
        findings=(),
        before=_spent(days, before),
        after=_spent(days, after),
        earlier=[_spent(days, period) for period in earlier],
        every=chosen.every if chosen.change_at is None else None,
        currency=currency,
        by_day=days.groupby("day")["bill"].sum(),
        by_model=by_model,
        undated=tally.undated,
        cache_falls=_cache_falls(*by_model),
        walk=walked,
    )
    unlisted = [model for model in models if pd.isna(listed.loc[model, "input_tokens"])]
    found = (
        *feed.stale(tally.newest, Window.chosen(given), given["max_age"]),
        *findings.of_the_days(result, recorded),
        *findings.of_the_calls(both, currency, unlisted),
        *(walked.findings if walked else ()),
        *findings.of_the_source(tally),
    )
    return replace(result, findings=accepting(found, given["accept"] or ()))


def _by_model(days: pd.DataFrame, period: Period, models: list[str]) -> pd.DataFrame:
    sums = period.rows(days).drop(columns="day").groupby("model").sum().reindex(models, fill_value=0)
    if not sums["calls"].any():
        recorded = Period(days["day"].min(), days["day"].max() + 1)
        raise InputError(f"There are no calls in the period {period}. The records cover {recorded}.")
    if sums["guessed"].sum() > _MOST_GUESSED * sums["calls"].sum():
        raise InputError(
            f"No call of {checks.listing(sums.index[sums['guessed'] > 0])} has a cost, so the bill is unknown. "
            "Compute it from the tokens, with prices= or --prices that list them."
        )
    return sums


def _spent(days: pd.DataFrame, period: Period) -> Spent:
    rows = period.rows(days)
    return Spent(
        period,
        calls=int(rows["calls"].sum()),
        bill=float(rows["bill"].sum()),
        estimated=float(rows["estimated"].sum()),
        without_cost=int(rows["without_cost"].sum()),
        days_without_records=period.days_without_records(rows),
    )


def _cache_falls(before: pd.DataFrame, after: pd.DataFrame) -> list[CacheFall]:
    """The model that now costs the most comes first."""
    first, second = (sums["cache_read_tokens"] / sums[steps.INPUTS].sum(axis=1) for sums in (before, after))
    fallen = after["bill"][first - second >= _LEAST_CACHE_FALL].sort_values(ascending=False, kind="stable")
    return [CacheFall(model, float(first[model]), float(second[model])) for model in fallen.index]


def _refuse_other_currency(invoice: Invoice | None, currency: str) -> None:
    if invoice and invoice.currency not in (None, currency):
        raise InputError(
            f"The invoice is in {currency_code(invoice.currency or '$')}, and the records are read as "
            f"{currency_code(currency)}. Convert one of them, or give the records a column currency."
        )
