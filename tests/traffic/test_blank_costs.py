"""A few blank costs take their arm's mean, in an A/B test and in a holdout, and the answer must survive them."""

import dask.dataframe as dd
import numpy as np
import pytest

import savings_kit as sk
from savings_kit.results import tone_of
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
    assert (tone_of(within), beyond.bill.basis) == ("yes", "insufficient")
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
