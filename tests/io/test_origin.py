"""A tool's records go through its reader in whatever form they come. The logs are made up."""

import json

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pytest

import savings_kit as sk

CALLS = [(day, f"2026-03-{day:02}T{hour:02}:00:00Z") for day in range(1, 15) for hour in range(0, 24, 2)]


def as_parquet(frame, folder):
    frame.to_parquet(folder / "calls.parquet")
    return folder / "calls.parquet"


def beside_a_plain_table(frame, folder):
    frame.to_csv(folder / "a.csv", index=False)
    (folder / "b.csv").write_text("started_at,model,cost,input_tokens,output_tokens\n2026-03-01,m,0,0,0\n")
    return folder


FORMS = {
    "DataFrame": lambda frame, _: frame,
    "Dask": lambda frame, _: dd.from_pandas(frame, npartitions=2),
    "Arrow": lambda frame, _: pa.table(frame),
    "Parquet": as_parquet,
    "folder": beside_a_plain_table,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_span_that_restates_its_generation_is_no_part_of_a_bill(form, tmp_path):
    observations = pd.DataFrame(
        {
            "id": f"{kind} {time}",
            "traceId": time,
            "type": kind,
            "startTime": time,
            "model": "m",
            "totalCost": 1.0 if day < 8 else 2.0,
            "usageDetails": '{"input": 100, "output": 10}',
        }
        for day, time in CALLS
        for kind in ("SPAN", "GENERATION")
    )
    bill = sk.explain_bill(FORMS[form](observations, tmp_path), change_at="2026-03-08")
    assert bill.steps["change"].sum() == pytest.approx(7 * 12)


@pytest.mark.parametrize("form", FORMS)
def test_a_model_that_litellm_has_no_price_for_is_no_saving(form, tmp_path):
    logs = pd.DataFrame(
        {
            "request_id": time,
            "startTime": time,
            "model": "m" if day < 8 else "unpriced",
            "spend": 1.0 if day < 8 else 0.0,
            "prompt_tokens": 100,
            "completion_tokens": 10,
        }
        for day, time in CALLS
    )
    with pytest.raises(sk.InputError, match="cost"):
        sk.explain_bill(FORMS[form](logs, tmp_path), change_at="2026-03-08")


@pytest.mark.parametrize("form", ["DataFrame", "Dask", "Arrow", "Parquet"])
def test_a_span_that_is_rows_away_from_its_generation_is_no_part_of_traffic(form, tmp_path):
    observations = pd.DataFrame(
        {
            "id": f"{kind} {number}",
            "traceId": str(number),
            "type": kind,
            "startTime": time,
            "model": "m",
            "totalCost": 1.0,
            "usageDetails": '{"input": 100, "output": 10}',
            "metadata": json.dumps({"arm": "variant" if number % 2 else "baseline"}),
        }
        for kind in ("SPAN", "GENERATION")
        for number, (_, time) in enumerate(CALLS)
    )
    result = sk.compare_traffic(FORMS[form](observations, tmp_path), request="run_id", ungraded=True)
    assert result.spent == len(CALLS)


@pytest.mark.parametrize("form", ["DataFrame", "Dask", "Arrow", "Parquet"])
def test_any_column_of_litellms_table_may_be_the_cluster(form, tmp_path):
    logs = pd.DataFrame(
        {
            "request_id": time,
            "session_id": time,
            "end_user": f"user {number % 24}",
            "startTime": time,
            "model": "m",
            "spend": 1.0,
            "prompt_tokens": 100,
            "completion_tokens": 10,
            "total_tokens": 110,
            "model_parameters": '{"service_tier": "default"}',
            "metadata": json.dumps({"spend_logs_metadata": {"arm": "variant" if number % 2 else "baseline"}}),
        }
        for number, (_, time) in enumerate(CALLS)
    )
    result = sk.compare_traffic(
        FORMS[form](logs, tmp_path), request="session_id", cluster="end_user", ungraded=True
    )
    assert (result.spent, result.clusters) == (len(CALLS), (12, 12))
