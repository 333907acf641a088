"""Set the costs of runs against their call records, and against their tokens at given prices."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from savings_kit import checks, wording
from savings_kit.findings import Finding
from savings_kit.io import jobs
from savings_kit.io.calls import sums
from savings_kit.io.costs import prices as lists
from savings_kit.io.costs import pricing
from savings_kit.io.provenance import Provenance
from savings_kit.stats.arrays import Floats, Ints

_COLUMNS = ["run_id", "case", "arm", "repeat", "problem", "cost", "calls_cost"]
_PRICE_TOLERANCE = 0.01  # of a run's cost


def _rounding(costs: Floats) -> float:
    """How far printing may have moved a cost. Fewer than four decimals are taken to be exact to four."""
    known = costs[~np.isnan(costs)]
    digits = next((n for n in range(4, 10) if np.allclose(known, known.round(n), rtol=0, atol=1e-12)), 9)
    return float(0.51 * 10.0**-digits)


def against_calls(runs: pd.DataFrame, calls: pd.DataFrame, rows: Ints) -> tuple[pd.DataFrame, list[Finding]]:
    """A row for each run that its calls do not bear out, and for each that only the calls know."""
    currency = Provenance.merged([Provenance.of(runs), Provenance.of(calls)]).currency or "$"
    theirs = sums.by_row(calls, rows, len(runs))
    stated, billed = runs["cost"].to_numpy(float), theirs["cost"].to_numpy(float)
    slack = _rounding(stated) + 1e-9 * stated
    problem = np.select(
        [
            theirs["calls"].isna().to_numpy() & (stated != 0),
            (np.abs(stated - billed) > slack) | (theirs["known_cost"].to_numpy(float) > stated + slack),
            theirs["calls"].notna().to_numpy() & np.isnan(stated + billed),
        ],
        ["no_calls", "cost_differs", "cost_unknown"],
        "",
    )
    listed = runs.reindex(columns=_COLUMNS).assign(problem=problem, calls_cost=billed)[problem != ""]
    related = sums.strays(calls, rows)
    strays = sums.summed(calls[related], ["run_id", "case", "arm", "repeat"]).reset_index()
    left_out = (
        strays.rename(columns={"cost": "calls_cost"}).assign(problem="not_in_runs").reindex(columns=_COLUMNS)
    )
    records = [*listed.to_dict("records"), *left_out.to_dict("records")]
    table = pd.DataFrame(records, columns=_COLUMNS, dtype=object).astype({"cost": float, "calls_cost": float})

    def by_arm(amounts: "pd.Series[float]", arms: "pd.Series[str]", *, signed: bool = False) -> str:
        totals = amounts.groupby(arms.astype(object).fillna("no known arm")).sum()
        return ", ".join(
            f"{wording.money(total, currency, total=True, signed=signed)} for {arm}"
            for arm, total in totals.items()
        )

    findings = []
    if len(differs := listed[listed["problem"] == "cost_differs"]):
        gap = (
            differs["calls_cost"].fillna(pd.Series(theirs["known_cost"].to_numpy(), runs.index))
            - differs["cost"]
        )
        text = (
            f"The cost of {wording.count(len(differs), 'run')} is not the sum of the calls. The calls "
            f"differ by {by_arm(gap, differs['arm'], signed=True)}."
        )
        findings.append(Finding("cost_differs_from_calls", text))
    if len(strays):
        more = ", and an unknown amount more" if strays["calls_without_cost"].any() else ""
        text = (
            f"The runs leave out {wording.count(int(related.sum()), 'call')}: "
            f"{by_arm(strays['known_cost'], strays['arm'])}{more}."
        )
        findings.append(Finding("spend_left_out", text))
    if unchecked := int(np.isin(problem, ["no_calls", "cost_unknown"]).sum()):
        text = (
            f"{wording.count(unchecked, 'run')} could not be checked against calls: there are none, or a "
            "cost is unknown."
        )
        findings.append(Finding("runs_unreconciled", text))
    if others := int(((rows == sums.NO_RUN) & ~related | (calls["purpose"] == jobs.JUDGE).to_numpy()).sum()):
        text = (
            f"Set aside, as a judge's, production's or another comparison's: {wording.count(others, 'call')}."
        )
        findings.append(Finding("other_calls", text))
    return table, findings


def against_prices(
    runs: pd.DataFrame, prices: lists.Prices, requests: pd.DataFrame | None
) -> Iterator[Finding]:
    price_list, currency = lists.open_prices(prices), Provenance.of(runs).currency
    lists.refuse_other_currency(price_list, currency)
    stated = runs["cost"].to_numpy(float)
    wanted = ~np.isnan(stated) & (runs["status"] != "cached").to_numpy()
    costs, remarks = pricing.computed(runs, price_list, requests, wanted)
    gap = stated - costs
    odd = runs.assign(gap=gap)[np.abs(gap) > _PRICE_TOLERANCE * stated + _rounding(stated)]
    parts = [
        f"{wording.money(part['gap'].sum(), currency or '$', total=True, signed=True)} for {arm}, in "
        f"{checks.listing(part.groupby('case')['gap'].sum().abs().sort_values(ascending=False).index, most=5)}"
        for arm, part in odd.groupby("arm")
    ]
    if parts:
        text = (
            f"The tokens at {price_list.name} do not explain the cost of {wording.count(len(odd), 'run')}. "
            f"Stated minus computed: {'; '.join(parts)}."
        )
        yield Finding("cost_not_explained_by_tokens", text)
    elif checked := int((~np.isnan(gap)).sum()):
        yield Finding(
            "cost_explained_by_tokens",
            f"The tokens at {price_list.name} give the cost of {wording.count(checked, 'run')} to within 1%.",
        )
    for (code, remark), number in remarks.items():
        if code != "usage_unaccounted" or not any(other == ("not_priced", remark) for other in remarks):
            # The costs are the stated ones, so a gap in the prices is no doubt about them.
            text = f"In checking the cost of {wording.count(number, 'run')}: {remark}."
            yield Finding("not_priced" if code == "not_priced" else "price_assumed", text)
