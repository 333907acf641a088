"""`account` on simulated Parquet usage, beside pandas and plain DuckDB. Each runs in a process of its own."""

import sys
import tempfile
from pathlib import Path

import duckdb

from benchmarks import harness

WRITE = """COPY (
    SELECT 'run-' || i AS run_id, 'tenant-' || hash(i, 1) % {tenants} AS tenant,
           if(hash(i, 2) % 20 = 0, 'holdout', 'shaped') AS arm,
           (1000 + hash(i, 3) % 4000)::BIGINT AS input_tokens_before,
           (hash(i, 4) % 1000)::BIGINT AS input_tokens_after, (hash(i, 5) % 900)::BIGINT AS output_tokens {more}
    FROM range({rows}) t(i)) TO '{path}'"""
BILLED = """, (hash(i, 6) % 100000) / 1e6 AS cost, hash(i, 7) % 10 > 0 AS passed,
    (hash(i, 8) % 500)::BIGINT AS cache_read_tokens, (hash(i, 9) % 100)::BIGINT AS cache_write_tokens,
    TIMESTAMP '2026-01-01' + to_milliseconds(i * 250) AS time"""
PANDAS = """
table = pd.read_parquet(path)
assert not table.run_id.duplicated().any()
table["saved"] = table.input_tokens_before - table.input_tokens_after
table.groupby(["tenant", "arm"]).agg({"saved": "sum", "output_tokens": ["count", "mean", "var"]})"""
DUCKDB = """
table = duckdb.read_parquet(path)
table.aggregate("count(*) - count(DISTINCT run_id)").fetchall()
table.aggregate("tenant, arm, count(*), sum(input_tokens_before - input_tokens_after), "
                "avg(output_tokens), var_samp(output_tokens) {}").fetchall()"""
BILLED_TOTALS = (
    ", sum(input_tokens_before), var_samp(input_tokens_before - input_tokens_after), "
    "count_if(input_tokens_after < input_tokens_before), count(cost), avg(cost), var_samp(cost), count(passed), "
    "count_if(passed), sum(cache_read_tokens), sum(input_tokens_after), min(time), max(time)"
)
OURS = "sk.{}(path, policy=sk.HoldoutPolicy(fraction=0.05), {})"
SETUP = (
    "import duckdb, pandas as pd, savings_kit as sk; sk.account; duckdb.sql('SET enable_progress_bar = "
    "false'); path = {!r}"
)


def measure(
    rows: int, tenants: int, contenders: dict[str, str], rounds: int, more: str = ""
) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "usage.parquet"))
        duckdb.sql("SET enable_progress_bar = false")
        duckdb.sql(WRITE.format(rows=rows, tenants=tenants, path=path, more=more))
        turns = [
            [harness.in_new_process(code, SETUP.format(path)) for code in contenders.values()]
            for _ in range(rounds)
        ]
    best = map(min, zip(*turns, strict=True))
    return [
        [f"{rows:,}", f"{tenants:,}", name, f"{s:.2f} s", f"{gb:.2f} GB"]
        for name, (s, gb) in zip(contenders, best, strict=True)
    ]


if __name__ == "__main__":
    standard, robust = "method='standard'", "method='robust'"
    account = OURS.format("account", standard)
    rows = measure(10**7, 50, {"account": account, "pandas": PANDAS, "DuckDB": DUCKDB.format("")}, 5)
    billed = {
        "account, with costs, passes, cache counts and times": account,
        "DuckDB, the same totals": DUCKDB.format(BILLED_TOTALS),
        "account, robust and by day": OURS.format("account", f"{robust}, every='day'"),
        "compare_traffic": "sk.compare_traffic(path, baseline='holdout')",
    }
    rows += measure(10**7, 50, billed, 5, BILLED)
    many = {
        "by_tenant": OURS.format("by_tenant", standard),
        "by_tenant, robust": OURS.format("by_tenant", robust),
    }
    rows += measure(10**7, 10_000, {"account": account, **many}, 3)
    if "--quick" not in sys.argv:
        rows += measure(10**8, 50, {"account": account}, 1)
    harness.table(["Rows", "Tenants", "By", "Time", "Peak memory"], rows)
