"""Make the simulated examples in this folder: python data/simulate.py

No agent ran, and the prices are invented. Each file says that it is simulated in its first line.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import savings_kit as sk

PRICES = {"input_tokens": 3.0, "output_tokens": 15.0, "cache_read_tokens": 0.3, "cache_write_tokens": 3.75}


def runs(rng: np.random.Generator, cases: int, repeats: int, context: dict[str, float]) -> pd.DataFrame:
    """Arms that pass equally often. `context` scales what each arm reads."""
    rows = []
    for case in range(1, cases + 1):
        size, chance = rng.lognormal(0, 0.55), rng.beta(2.4, 0.15)
        for arm, scale in context.items():
            share = scale * rng.lognormal(0, 0.15)
            for repeat in range(1, repeats + 1):
                length = size * rng.lognormal(0, 0.2)
                tokens = np.rint(length * np.array([3000 * share, 600, 24000 * share, 2500 * share])).astype(
                    int
                )
                row = {
                    "case": f"case-{case:03}",
                    "arm": arm,
                    "repeat": repeat,
                    "passed": rng.random() < chance,
                }
                cost = round(float(tokens @ list(PRICES.values())) / 1e6, 6)
                rows.append({**row, "cost": cost, **dict(zip(PRICES, tokens, strict=True))})
    return pd.DataFrame(rows)


def usage(rng: np.random.Generator, count: int) -> pd.DataFrame:
    """Shaping trims about 30% of each prompt, and makes replies 15% shorter. A tenth of the runs is held out."""
    policy, ids = sk.HoldoutPolicy(fraction=0.1), [f"run-{number}" for number in range(count)]
    shaped = np.array([policy.arm(run) == "shaped" for run in ids])
    tenant = rng.choice(3, count, p=[0.6, 0.35, 0.05])
    before = rng.lognormal(7.5, 0.5, count).astype(int)
    output = rng.lognormal(np.array([5.5, 6.0, 5.0])[tenant], 0.5) * np.where(shaped, 0.85, 1)
    return pd.DataFrame(
        {
            "run_id": ids,
            "tenant": np.array(["search", "support", "billing"])[tenant],
            "arm": np.where(shaped, "shaped", "holdout"),
            "input_tokens_before": before,
            "input_tokens_after": (before * np.where(shaped, rng.uniform(0.5, 0.9, count), 1)).astype(int),
            "output_tokens": output.astype(int),
        }
    )


def traffic(rng: np.random.Generator, users: int) -> pd.DataFrame:
    """Half of the users get `routed`, which costs a quarter less and succeeds as often."""
    user = np.repeat(np.arange(users), rng.geometric(0.2, users))
    is_routed = (rng.random(users) < 0.5)[user]
    cost = rng.lognormal(-4, 0.4, users)[user] * rng.lognormal(0, 0.5, len(user))
    minutes = pd.to_timedelta(rng.integers(0, 14 * 24 * 60, len(user)), "min")
    table = pd.DataFrame(
        {
            "time": (pd.Timestamp("2026-03-02") + minutes).strftime("%Y-%m-%dT%H:%MZ"),
            "user_id": [f"u{number}" for number in user],
            "arm": np.where(is_routed, "routed", "current"),
            "passed": (rng.random(len(user)) < 0.92).astype(int),
            "cost": (cost * np.where(is_routed, 0.75, 1)).round(5),
        }
    )
    return table.sort_values(list(table.columns))


def billed(rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    """In August traffic grows, more of it goes to `small`, and `large` costs 10% more and hits its cache less.

    The invoice is August's. It adds tax, and is 3% below the recorded costs.
    """
    days = pd.date_range("2026-05-01", "2026-08-31")
    day = days.repeat(rng.poisson(np.where(days.month == 8, 34, 22)))
    is_august = day.month == 8
    is_small = rng.random(len(day)) < np.where(is_august, 0.4, 0.25)
    inputs = rng.lognormal(11.5, 0.3, len(day)).astype(int)
    read = (inputs * np.where(is_august & ~is_small, 0.72, 0.8)).astype(int)
    tokens = {
        "input_tokens": inputs - read,
        "output_tokens": rng.lognormal(8, 0.3, len(day)).astype(int),
        "cache_read_tokens": read,
    }
    level = np.where(is_small, 1 / 3, np.where(is_august, 1.1, 1))
    calls = pd.DataFrame(
        {
            "date": day.strftime("%Y-%m-%d"),
            "model": np.where(is_small, "small", "large"),
            **tokens,
            "cost": (level * sum(tokens[name] * PRICES[name] for name in tokens) / 1e6).round(5),
        }
    )
    usage = (0.97 * calls[is_august].groupby("date")["cost"].sum()).round(2)
    lines = [(date, "Usage", amount) for date, amount in usage.items()]
    lines.append(("2026-08-31", "Tax", round(0.08 * usage.sum(), 2)))
    return {"calls": calls, "invoice": pd.DataFrame(lines, columns=["date", "type", "amount"])}


def examples() -> dict[str, pd.DataFrame]:
    return {
        "runs": runs(np.random.default_rng(1), 120, 3, {"baseline": 1.0, "short-prompt": 0.68}),
        "pilot": runs(np.random.default_rng(3), 60, 3, {"baseline": 1.0, "short-prompt": 0.68}),
        "usage": usage(np.random.default_rng(4), 2500),
        "traffic": traffic(np.random.default_rng(5), 600),
        **billed(np.random.default_rng(6)),
    }


def write(folder: Path) -> None:
    for name, table in examples().items():
        text = "# simulated: by data/simulate.py\n" + table.to_csv(index=False, lineterminator="\n")
        (folder / f"simulated_{name}.csv").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write(Path(__file__).parent)
