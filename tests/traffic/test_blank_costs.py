"""A few blank costs take their arm's mean, in an A/B test and in a holdout, and the answer must survive them."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import savings_kit as sk
from tests.helpers import finding
from tests.holdout.test_challenges import COST, IS_SHAPED, POLICY, RUNS
from tests.traffic.test_traffic import compared, requests

TABLE, USAGE = requests(), RUNS.assign(cost=COST)


def blanked(table, **counts):
    """The first so many rows of each arm."""
    is_blank = table.groupby("arm").cumcount() < table["arm"].map(counts).fillna(0)
    return table.assign(cost=table["cost"].mask(is_blank))


def at_the_mean(table):
    return table.assign(cost=table["cost"].fillna(table.groupby("arm")["cost"].transform("mean")))


@pytest.mark.parametrize("cluster", [None, "seat"])
def test_a_few_blanks_leave_a_clear_saving_standing(cluster):
    table = blanked(requests(cost=0.5, passes=0.95), a=3, b=5)
    result, filled = (compared(each, cluster=cluster) for each in (table, at_the_mean(table)))
    assert (result.gate(), result.doubts) == ("yes", ())
    assert result.variant.total_cost == pytest.approx(filled.variant.total_cost)
    change, expected = result.change.relative_cost_per_success, filled.change.relative_cost_per_success
    assert vars(change) == pytest.approx(vars(expected), abs=1e-3)
    assert "8 requests: 3 of a, and 5 of b" in str(finding(result, "missing_cost"))


@pytest.mark.parametrize("partitions", [0, 3])
def test_the_challenge_takes_zero_and_the_99th_percentile(partitions):
    table = blanked(TABLE, a=10, b=19)
    high = table["cost"][table["arm"] == "b"].quantile(0.99, interpolation="higher")
    least, most = (
        compared(
            table.assign(cost=table["cost"].fillna((table["arm"] == "b") * cost))
        ).change.relative_cost_per_success.value
        for cost in (0.97 * high, high * 17 / 16)
    )
    result = compared(dd.from_pandas(table, npartitions=partitions) if partitions else table)
    assert least < result.challenges["cost"][0] < most


def test_blanks_that_could_undo_the_saving_are_a_doubt():
    table = TABLE.assign(
        cost=np.where(TABLE["arm"] == "b", 0.7, 1) * np.where(TABLE.index % 50, 1, 100), passed=True
    )
    table = table.loc[table.index.repeat(10)].drop(columns="request_id").reset_index(drop=True)
    assert compared(table).gate() == "yes"
    result = compared(blanked(table, b=190))
    assert (result.gate(), [doubt.code for doubt in result.doubts]) == ("open", ["other_cost"])


def test_the_limit_is_one_in_a_hundred_of_each_arm():
    most = (~IS_SHAPED).sum() // 100
    within, beyond = (sk.account(blanked(USAGE, holdout=count), policy=POLICY) for count in (most, most + 1))
    assert (within.gate(), beyond.bill.basis) == ("yes", "insufficient")
    most = (TABLE["arm"] == "b").sum() // 100
    assert compared(blanked(TABLE, b=most)).variant.total_cost
    assert compared(blanked(TABLE, b=most + 1)).verdict.reason == "cost_unknown"


@pytest.mark.parametrize("method", ["standard", "robust"])
def test_a_holdouts_bill_has_its_blanks_at_the_mean(method):
    usage = blanked(USAGE, holdout=2, shaped=9)
    report, filled = (sk.account(each, policy=POLICY, method=method) for each in (usage, at_the_mean(usage)))
    assert (report.bill.amount, report.spent) == pytest.approx((filled.bill.amount, usage["cost"].sum()))
    assert report.bill.low < filled.bill.low
    assert "2 of the holdout, and 9 of shaping" in str(finding(report, "missing_cost"))
    assert report.challenges[["code", "survives"]].to_numpy().tolist() == [["other_cost", True]]


def test_a_blank_does_not_hide_a_running_total():
    table = TABLE.assign(cost=TABLE["cost"].groupby(TABLE["arm"]).cumsum().mask(TABLE.index == 5))
    assert (
        compared(table).challenges["assumption"].tolist()[:-1]
        == compared(table.dropna()).challenges["assumption"].tolist()
        != []
    )


def as_calls(table, arm, count, cost):
    """Each row is a call. So many requests of one arm make two more: one of this cost, and one with none."""
    table = table.drop(columns=["request_id", "run_id"], errors="ignore").assign(session=range(len(table)))
    longer = table[table["arm"] == arm][:count]
    return pd.concat([table, longer.assign(cost=cost), longer.assign(cost=np.nan)], ignore_index=True)


def holdout_of(calls, **options):
    return sk.account(calls, policy=POLICY, accept=["assignment_mismatch"], **options)


@pytest.mark.parametrize("count", [2, 100])
def test_what_was_spent_has_the_known_calls_of_a_request_with_a_blank(count):
    calls = as_calls(TABLE, "b", count, 0.001)
    assert compared(calls, request="session").spent == pytest.approx(calls["cost"].sum())
    calls = as_calls(USAGE, "shaped", count, 0.001)
    assert holdout_of(calls, request="session").spent == pytest.approx(calls["cost"].sum())
    turns = calls.assign(run_id=range(len(calls)))
    assert holdout_of(turns, cluster="session").spent == pytest.approx(calls["cost"].sum())


def test_money_was_spent_though_every_request_has_a_blank():
    calls = TABLE.drop(columns="request_id").assign(session=range(len(TABLE)))
    result = compared(pd.concat([calls, calls.assign(cost=np.nan)]), request="session")
    assert result.spent == pytest.approx(TABLE["cost"].sum())


def test_a_request_that_is_known_to_be_dear_does_not_take_the_mean():
    table = requests(cost=0.5, passes=0.95)
    assert compared(as_calls(table, "b", 1, 0.001), request="session").gate() == "yes"
    result = compared(as_calls(table, "b", 1, table["cost"].sum()), request="session")
    assert (result.gate(), result.verdict.reason, result.saved.amount) == ("open", "cost_unknown", None)
    assert "more than its mean" in finding(result, "missing_cost")

    assert holdout_of(as_calls(USAGE, "shaped", 1, 0.001), request="session").gate() == "yes"
    report = holdout_of(as_calls(USAGE, "shaped", 1, USAGE["cost"].sum()), request="session")
    assert (report.gate(), report.bill.amount) == ("open", None)
    assert "more than its mean" in finding(report, "missing_cost")


def test_the_challenge_puts_a_blank_no_lower_than_its_known_calls():
    table = TABLE.assign(cost=1.0, passed=True)
    result = compared(as_calls(table, "b", 1, 9.0), request="session")
    assert result.challenges["cost"][0] == pytest.approx(9 / (table["arm"] == "b").sum())


def test_no_rise_is_shown_against_a_baseline_whose_blanks_are_known_to_be_dear():
    table = requests(cost=1.5, passes=0.95)
    assert compared(as_calls(table, "a", 100, 0.0), request="session").gate() == "no"
    assert compared(as_calls(table, "a", 100, table["cost"].sum()), request="session").gate() == "open"

    usage = USAGE.assign(cost=USAGE["cost"] * np.where(IS_SHAPED, 3, 1))
    for cost, tone in ((0.0, "no"), (usage["cost"].sum(), "open")):
        assert holdout_of(as_calls(usage, "holdout", 20, cost), request="session").gate() == tone


def test_the_last_days_have_no_figure_where_a_blank_is_known_to_be_dear():
    days = pd.to_timedelta(np.arange(len(USAGE)) % 20, "D")
    usage = USAGE.assign(time=pd.Timestamp("2026-03-21") - days)
    for cost, is_shown in ((0.001, True), (usage["cost"].sum(), False)):
        report = holdout_of(as_calls(usage, "shaped", 1, cost), request="session")
        assert ("The last 7 days saved" in str(report)) == is_shown
