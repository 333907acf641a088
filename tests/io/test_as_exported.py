"""Times, IDs, rows of totals, statuses and folders, as other programs write them."""

import pandas as pd
import pytest

import savings_kit as sk
from tests.helpers import codes, finding, joined, noisy, noted

RUNS = noisy(cases=40, repeats=1, rate=0.8)[["case", "arm", "passed", "cost"]].round(6)
REQUESTS = RUNS.drop(columns="case")


def times(*values):
    return sk.read_calls([{"started_at": each, "cost": 1} for each in values])["started_at"]


@pytest.mark.parametrize(
    "written",
    [
        "Mon Mar 02 2026 20:00:00 GMT-0800",
        "Mon Mar 02 2026 20:00:00 GMT-0800 (Pacific Standard Time)",
        "2026-03-02 20:00:00 UTC-08:00",
        "2026-03-02 20:00:00 -0800 PST",
        "3 March 2026 9:30 AM GMT+5:30",
        "March 2, 2026 8:00 PM UTC-8",
        "Tue, 03 Mar 2026 04:00:00 GMT",
        2026030304,
        "202603030400",
        20260303040000,
        1772510400,
    ],
)
def test_a_time_is_the_moment_that_it_says(written):
    moment = pd.Timestamp("2026-03-03T04:00Z")
    assert times(written)[0] == times(str(written), "2026-01-31")[0] == moment


@pytest.mark.parametrize("written", ["2026-03-02 20:00:00 CST", "2026030225", "2026133010"])
def test_an_unclear_time_is_refused(written):
    with pytest.raises(sk.InputError, match=written):
        times(written)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (["12.0", "13", "007"], ["12", "13", "007"]),
        (["1.0", "1.1", "1.10"], ["1.0", "1.1", "1.10"]),
        ([123456789012345.0], ["123456789012345"]),
    ],
)
def test_an_id_that_was_saved_as_a_float_is_the_same_id(written, read):
    runs = pd.DataFrame({"case": written, "arm": "1.0", "passed": True, "cost": 1})
    assert sk.read_runs(runs)[["case", "arm"]].to_numpy().tolist() == [[case, "1.0"] for case in read]


def test_users_do_not_split_on_a_point_zero():
    whole = pd.concat([REQUESTS.assign(user=[str(at) for at in range(80)])] * 2)
    split = whole.assign(user=whole["user"] + ([""] * 80 + [".0"] * 80))
    assert (
        sk.compare_traffic(split, cluster="user").summary()
        == sk.compare_traffic(whole, cluster="user").summary()
    )


def summaries(name, how, **columns):
    return RUNS.groupby("arm", as_index=False)["cost"].agg(how).round(6).assign(case=name, **columns)


@pytest.mark.parametrize(
    "rows",
    [
        [summaries("Totale", "sum")],
        [summaries("合計", "sum", passed=True)],
        [summaries("Somme", "sum"), summaries("Moyenne", "mean")],
        [pd.DataFrame([{"case": "Totale", "cost": RUNS["cost"].sum()}])],
    ],
)
def test_totals_are_told_by_their_values_in_any_language(rows):
    assert sk.read_runs(joined(RUNS, *rows))["cost"].tolist() == RUNS["cost"].tolist()


def test_a_scored_case_may_be_called_median():
    runs = RUNS.drop(columns="passed").assign(score=0.8).replace("c0003", "median")
    assert len(sk.read_runs(runs)) == 80


def test_a_run_that_happens_to_cost_as_much_as_the_others_stays():
    assert len(sk.read_runs(RUNS[:3].assign(cost=[1, 2, 3]))) == 3


def test_a_row_of_totals_among_calls_is_left_out():
    calls = sk.read_calls(pd.DataFrame({"run_id": [*"abcde", "Totale"], "cost": [1, 2, 3, 4, 5, 15]}))
    assert list(calls["cost"]) == [1, 2, 3, 4, 5]
    assert "totals_left_out" in noted(calls)


def test_a_row_of_totals_below_a_tools_table_is_left_out():
    rows = {
        "request_id": ["a", "b", "Total"],
        "startTime": ["2026-01-01", "2026-01-02", None],
        "spend": [1, 2, 3],
    }
    calls = sk.read_calls(pd.DataFrame(rows))
    assert list(calls["cost"]) == [1, 2]
    assert "totals_left_out" in noted(calls)


def test_a_status_of_failed_is_an_error_unless_it_repeats_the_grade():
    runs = RUNS[:3].assign(status=["success", "success", "failed"])
    assert sk.read_runs(runs.assign(passed=[True, True, False]))["status"].tolist() == ["ok"] * 3
    assert sk.read_runs(runs.assign(passed=[True, False, False]))["status"].tolist() == ["ok", "ok", "error"]


def test_empty_and_unfinished_files_hold_no_records(tmp_path):
    (tmp_path / "_temporary").mkdir()
    for name in ("a.csv", "_temporary/a.csv"):
        REQUESTS.to_csv(tmp_path / name, index=False)
    alone = sk.compare_traffic(tmp_path / "a.csv")
    assert codes(sk.compare_traffic(tmp_path)) == codes(alone)
    (tmp_path / "b.jsonl").touch()
    result = sk.compare_traffic(tmp_path)
    assert result.baseline == alone.baseline
    assert "b.jsonl" in finding(result, "files_not_read")


@pytest.mark.parametrize("given", ["", "t", "t/**/*.json"])
def test_a_delta_table_is_refused_by_name(given, tmp_path):
    (tmp_path / "t/_delta_log").mkdir(parents=True)
    (tmp_path / "t/_delta_log/0.json").write_text('{"commitInfo": {}}')
    REQUESTS.to_csv(tmp_path / "t/a.csv", index=False)
    with pytest.raises(sk.InputError, match="Delta Lake"):
        sk.compare_traffic(tmp_path / given)
