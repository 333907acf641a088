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
           (hash(i, 4) % 1000)::BIGINT AS input_tokens_after, (hash(i, 5) % 900)::BIGINT AS output_tokens
    FROM range({rows}) t(i)) TO '{path}'"""
PANDAS = """
table = pd.read_parquet(path)
assert not table.run_id.duplicated().any()
table["saved"] = table.input_tokens_before - table.input_tokens_after
table.groupby(["tenant", "arm"]).agg({"saved": "sum", "output_tokens": ["count", "mean", "var"]})"""
DUCKDB = """
table = duckdb.read_parquet(path)
table.aggregate("count(*) - count(DISTINCT run_id)").fetchall()
table.aggregate("tenant, arm, count(*), sum(input_tokens_before - input_tokens_after), "
                "avg(output_tokens), var_samp(output_tokens)").fetchall()"""
OURS = "sk.{}(path, policy=sk.HoldoutPolicy(fraction=0.05))"
SETUP = (
    "import duckdb, pandas as pd, savings_kit as sk; sk.account; duckdb.sql('SET enable_progress_bar = "
    "false'); path = {!r}"
)


def measure(rows: int, tenants: int, contenders: dict[str, str], rounds: int) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "usage.parquet"))
        duckdb.sql("SET enable_progress_bar = false")
        duckdb.sql(WRITE.format(rows=rows, tenants=tenants, path=path))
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
    rows = measure(10**7, 50, {"account": OURS.format("account"), "pandas": PANDAS, "DuckDB": DUCKDB}, 5)
    if "--quick" not in sys.argv:
        rows += measure(10**7, 10_000, {"by_tenant": OURS.format("by_tenant")}, 1)
        rows += measure(10**8, 50, {"account": OURS.format("account")}, 1)
    harness.table(["Rows", "Tenants", "By", "Time", "Peak memory"], rows)
