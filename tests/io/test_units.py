"""A stated unit or currency is applied or refused, wherever it stands."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import savings_kit as sk
from tests.helpers import usage

RUNS = pd.DataFrame({"case": ["a", "a"], "arm": ["old", "new"], "passed": True, "cost": [250.0, 1.234]})
REQUESTS = pd.DataFrame({"arm": ["baseline", "new"] * 20, "passed": True, "cost": np.arange(40.0)})


def priced(prices):
    """Price one call of a million input tokens, and one of a million output tokens."""
    calls = pd.DataFrame({"model": "m", "input_tokens": [10**6, 0], "output_tokens": [0, 10**6]})
    return sk.read_calls(calls, prices=prices)


def first_cost(source, **options):
    runs = sk.read_runs(source, **options)
    return runs["cost"][0], runs["currency"][0] if "currency" in runs else "USD"


@pytest.mark.parametrize(
    ("heading", "cost", "currency"),
    [
        ("Cost (¢)", 2.5, "USD"),
        ("cost_eur_cents", 2.5, "EUR"),
        ("Cost (pence)", 2.5, "GBP"),
        ("costMicros", 0.00025, "USD"),
        ("Cost ($000)", 250_000, "USD"),
        ("Cost (k€)", 250_000, "EUR"),
        ("Cost (R$)", 250, "BRL"),
        ("Cost (₫)", 250, "₫"),
        ("cost_at_k", 250, "USD"),
        ("cost per run", 250, "USD"),
    ],
)
def test_a_headings_unit_is_applied(heading, cost, currency):
    assert first_cost(RUNS.rename(columns={"cost": heading}), columns={"cost": heading}) == (cost, currency)


@pytest.mark.parametrize("heading", ["cost per 1K runs", "cost_per_token"])
def test_a_rate_is_no_cost(heading):
    with pytest.raises(sk.InputError, match="is a rate"):
        sk.read_runs(RUNS.rename(columns={"cost": heading}), columns={"cost": heading})


@pytest.mark.parametrize("name", ["unit", "cost_unit", "ccy", "billing_currency", "Währung"])
def test_a_column_of_currencies_counts_under_any_plain_name(name):
    assert first_cost(RUNS.assign(**{name: "GBP"})) == (250, "GBP")
    mixed = RUNS.assign(**{name: ["USD", "GBP"]})
    with pytest.raises(sk.InputError, match="one currency"):
        sk.read_runs(mixed)
    assert first_cost(mixed, columns={"currency": None}) == (250, "USD")


@pytest.mark.parametrize("column", [{"unit": "Sales"}, {"unit": "tokens"}, {"customer_currency": "EUR"}])
def test_a_column_about_something_else_is_no_unit(column):
    assert first_cost(RUNS.assign(**column)) == (250, "USD")


def test_each_rows_unit_is_applied_once():
    runs = sk.read_runs(RUNS.assign(unit=["cents", "USD"]), keep=["unit"])
    assert sk.read_runs(runs)["cost"].tolist() == [2.5, 1.234]


def test_a_title_may_state_the_currency(saved):
    assert first_cost(saved("All costs in EUR\n" + RUNS.to_csv(index=False))) == (250, "EUR")


@pytest.mark.parametrize("text", ["Cost (¢)\na,old,1,$1", "cost_usd,currency\na,old,1,1,CAD"])
def test_statements_that_disagree_are_refused(text, saved):
    with pytest.raises(sk.InputError, match="one currency"):
        sk.read_runs(saved(f"case,arm,passed,{text}\n"))


def test_a_workbooks_number_format_states_a_currency(tmp_path):
    def workbook(*formats):
        RUNS.to_excel(path := tmp_path / "runs.xlsx", index=False)
        book = openpyxl.load_workbook(path)
        book.active["D2"].number_format, book.active["D3"].number_format = formats
        book.save(path)
        return path

    runs = sk.read_runs(workbook("#,##0.00\\ [$€-407]", '_-"€"* #,##0.00_-'))
    assert (runs["cost"].tolist(), runs["currency"][0]) == ([250, 1.234], "EUR")
    assert first_cost(workbook("[$-409]0.00", "0.0E+00")) == (250, "USD")
    with pytest.raises(sk.InputError, match="mixes the currencies"):
        sk.read_runs(workbook('"$"0.00', "[$£-809]0.00"))


@pytest.mark.parametrize(
    "text",
    [
        "model,input_price,output_price,unit\n*,0.003,0.015,per 1K tokens",
        "model,input,output,unit\n*,0.003,0.015,1K",
        "model,input,output,per\n*,0.003,0.015,1000",
        "model,input,output,unit\n*,0.000003,0.000015,USD/token",
        "model,input,output,unit\n*,300,1500,cents per million tokens",
        'model,input,output,note\n*,0.003,0.015,"list price, per 1,000 tokens"',
        "model,Input ($/1K tokens),Output ($/MTok)\n*,0.003,15",
        "model,input_cost_per_token,output_cost_per_token\n*,3e-6,1.5e-5",
        "Prices per 1K tokens\nmodel,input,output\n*,0.003,0.015",
        "model,input_mtok,output_tokens\n*,3,15",
    ],
)
def test_prices_are_brought_to_a_million_tokens(text, saved):
    assert priced(saved(text + "\n"))["cost"].tolist() == pytest.approx([3, 15])


@pytest.mark.parametrize(
    "text",
    [
        "input,output,unit\n1,2,per 1K characters",
        "input_mtok,output_mtok,unit\n1,2,per 1K tokens",
        "input (EUR),output (USD)\n1,2",
    ],
)
def test_prices_in_an_unclear_unit_are_refused(text, saved):
    with pytest.raises(sk.InputError, match=r"unit|currency"):
        priced(saved(text + "\n"))


def test_totals_and_prices_keep_their_currency():
    totals = pd.DataFrame({"arm": ["old", "new"], "runs": 9, "passes": 9, "cost": 5, "unit": "GBP"})
    assert sk.audit_totals(totals, claim="10% cheaper", baseline="old").currency == "£"
    assert set(priced({"input": 3, "output": 15, "currency": "EUR"})["currency"]) == {"EUR"}


@pytest.mark.parametrize("name", ["unit", "devise"])
def test_traffic_in_parquet_keeps_its_currency(name, tmp_path):
    REQUESTS.assign(**{name: "EUR"}).to_parquet(tmp_path / "t.parquet")
    assert sk.compare_traffic(tmp_path / "t.parquet").currency == "€"


@pytest.mark.parametrize(
    ("read", "rows"),
    [(sk.read_runs, RUNS), (sk.compare_traffic, REQUESTS), (sk.read_usage, usage(40).assign(cost=1.0))],
)
def test_a_file_with_no_currency_is_not_added_to_one_in_yen(read, rows, tmp_path):
    half = len(rows) // 2
    rows[:half].to_csv(tmp_path / "a.csv", index=False)
    rows[half:].assign(currency="JPY").to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(sk.SavingsKitError, match="JPY and some in no stated currency"):
        read([tmp_path / "a.csv", tmp_path / "b.csv"])
