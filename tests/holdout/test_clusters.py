"""A holdout of whole conversations, of calls, and with outcomes. All data is simulated."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import savings_kit as sk
from tests.helpers import codes, finding

POLICY = sk.HoldoutPolicy(fraction=0.2)
PRICES = {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}


def turns(conversations=400, *, asked_about="conversation_id"):
    """Shaping takes a tenth off a prompt. A turn reads the last one's prompt from the cache, if their arms agree."""
    rng, count = np.random.default_rng(1), conversations * 5
    frame = pd.DataFrame({"conversation_id": [f"c{number // 5}" for number in range(count)], "tenant": "t"})
    frame["run_id"] = [f"r{number}" for number in range(count)]
    frame["arm"] = [str(POLICY.arm(each)) for each in frame[asked_about]]
    before = rng.integers(800, 1200, (conversations, 5)).cumsum(axis=1).ravel()
    frame["input_tokens_before"] = before
    frame["input_tokens_after"] = np.where(frame["arm"] == "shaped", before * 9 // 10, before)
    frame["output_tokens"] = rng.integers(50, 150, count)
    earlier = frame.groupby("conversation_id")[["arm", "input_tokens_after"]].shift()
    frame["cache_read_tokens"] = (
        earlier["input_tokens_after"].where(earlier["arm"] == frame["arm"], 0).astype(int)
    )
    frame["cache_write_tokens"] = frame["input_tokens_after"] - frame["cache_read_tokens"]
    frame["cost"] = frame[["output_tokens", "cache_read_tokens", "cache_write_tokens"]] @ [
        15e-6,
        3e-7,
        3.75e-6,
    ]
    return frame


def by_conversation(source, **options):
    return sk.account(source, policy=POLICY, cluster="conversation_id", **options)


def bill(report):
    return report.bill.amount, report.bill.low, report.bill.high


@pytest.fixture(scope="module")
def summed():
    sums = turns().drop(columns="run_id").groupby(["conversation_id", "tenant", "arm"], as_index=False).sum()
    return sk.account(sums.rename(columns={"conversation_id": "run_id"}), policy=POLICY)


def test_a_cluster_is_summed_and_treated_as_a_run(summed):
    assert "assignment_mismatch" in codes(sk.account(turns(), policy=POLICY))
    shuffled = turns().sample(frac=1, random_state=0).reset_index(drop=True)
    for source in (shuffled, dd.from_pandas(shuffled, npartitions=3)):
        report = by_conversation(source)
        assert bill(report) == pytest.approx(bill(summed))
        assert (report.input, report.output, report.runs) == (summed.input, summed.output, 400)
        assert (report.doubts, report.bill.low > 0) == ((), True)


def test_turns_that_were_held_out_alone_are_in_doubt_and_no_clusters():
    frame = turns(asked_about="run_id")
    assert "cache_decides" in codes(sk.account(frame, policy=POLICY))
    with pytest.raises(sk.InputError, match="not asked about whole clusters"):
        by_conversation(frame)


def test_each_arm_needs_thirty_clusters():
    frame = turns(80)
    assert (frame["arm"] == "holdout").sum() >= 30
    assert by_conversation(frame).bill.basis == "insufficient"


def test_calls_are_priced_one_by_one_and_summed_into_requests(summed):
    calls = turns().drop(columns="run_id")
    calls.loc[::2, "cost"] = None
    report = sk.account(calls, policy=POLICY, request="conversation_id", prices=PRICES)
    assert bill(report) == pytest.approx(bill(summed))
    assert "costs_computed" in codes(report)
    with pytest.raises(sk.InputError, match="Every request has a row with no cost"):
        sk.account(calls, policy=POLICY, request="conversation_id")


def test_a_turn_with_no_cost_leaves_its_clusters_unknown():
    frame = turns()
    frame.loc[::50, "cost"] = None
    assert by_conversation(frame).bill.reason == "40 of the 400 runs have no cost"


def test_a_prompt_that_grew_is_refused_though_its_cluster_shrank():
    frame = turns()
    row = frame.index[frame["arm"] == "shaped"][0]
    frame.loc[row, "input_tokens_after"] = frame["input_tokens_before"][row] + 1
    with pytest.raises(sk.ConfigurationError, match="the prompt grew"):
        by_conversation(frame)


def test_outcomes_give_the_pass_rate_of_the_rated():
    frame = turns(asked_about="run_id")
    frame["passed"] = np.where(frame.index % 4 == 0, frame.index % 3 > 0, None)
    joined = sk.account(
        frame.drop(columns="passed"), policy=POLICY, outcomes=frame[["run_id", "passed"]].dropna()
    )
    assert joined.pass_rate == sk.account(frame, policy=POLICY).pass_rate
    assert "grade 500 of the 2,000" in finding(joined, "outcomes_joined")


def test_a_cluster_passes_by_the_share_of_its_runs_that_did():
    frame = turns()
    grades = frame.assign(passed=(frame["arm"] == "holdout") | (frame.index % 5 > 0))[["run_id", "passed"]]
    assert by_conversation(frame, outcomes=grades).pass_rate.value == pytest.approx(-0.2)


def test_dates_choose_runs_and_a_long_cluster_leaves_no_days_missing():
    frame = turns()
    frame["time"] = pd.Timestamp.now("UTC").floor("D") - pd.to_timedelta(5 - frame.index % 5, "D")
    assert not by_conversation(frame, max_age="3d").doubts
    late = by_conversation(frame, since=frame["time"][3])
    assert late.spent == pytest.approx(frame["cost"][frame.index % 5 >= 3].sum())
    assert "1,200 runs" in finding(late, "outside_window")
    assert by_conversation(frame, until="2000-01-01").runs == 0


def test_a_tools_log_may_hold_a_holdouts_fields_in_its_metadata(summed):
    logs = [
        {
            "request_id": turn.run_id,
            "spend": turn.cost,
            "prompt_tokens": turn.input_tokens_after,
            "completion_tokens": turn.output_tokens,
            "startTime": "2026-03-02T09:00:00Z",
            "metadata": {
                "usage_object": {"prompt_tokens_details": {"cached_tokens": turn.cache_read_tokens}},
                "spend_logs_metadata": {
                    name: getattr(turn, name)
                    for name in ("arm", "tenant", "conversation_id", "input_tokens_before")
                },
            },
        }
        for turn in turns().itertuples()
    ]
    report = by_conversation(logs, request="request_id")
    assert (bill(report), report.input) == (pytest.approx(bill(summed)), summed.input)


def test_a_cluster_whose_tokens_add_up_to_more_than_the_limit_is_refused():
    with pytest.raises(sk.InputError, match=r"The cluster 'c.*limit of 2,000,000,000 tokens"):
        by_conversation(turns(20).assign(output_tokens=1_000_000_000))


def test_a_tenant_with_no_costs_has_its_last_days_in_tokens():
    runs = turns().assign(time=pd.date_range("2026-03-01", periods=2000, freq="15min"))
    runs = runs.drop(columns=["conversation_id", "cache_read_tokens", "cache_write_tokens"])
    other = runs.assign(tenant="other", run_id="other " + runs["run_id"])
    alone = sk.by_tenant(runs.drop(columns="cost"), policy=POLICY)["t"]
    beside = sk.by_tenant(pd.concat([runs.assign(cost=np.nan), other]), policy=POLICY)["t"]
    lines = [
        [line for line in each.summary().splitlines() if "last 7 days" in line] for each in (alone, beside)
    ]
    assert lines[0] == lines[1] != []
