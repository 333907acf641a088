"""How often the holdout's intervals cover a known effect, on outputs drawn from the Azure traces. Seeded."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness
from savings_kit.holdout.figures import Estimator
from savings_kit.stats.holdout import ROBUST, STANDARD, Arms, Totals

FRACTION, EFFECT, LOOKS = 0.05, 0.8, 30


def outputs(folder: Path, trace: str) -> np.ndarray:
    return pd.read_csv(folder / "azure-trace" / f"AzureLLMInferenceTrace_{trace}.csv")[
        "GeneratedTokens"
    ].to_numpy()


def totals(values: np.ndarray) -> Totals:
    return Totals(len(values), int(values.sum()), int(values @ values))


def interval(arms: Arms, *, robust: bool, sequential: bool = False) -> tuple[float, float]:
    figure = Estimator(FRACTION, ROBUST if robust else STANDARD, sequential, 0.95).output(arms, [arms])
    return figure.low, figure.high


def coverage(trace: np.ndarray, held: int, trials: int, *, capped: bool = False) -> np.ndarray:
    """Of the standard and the robust interval. Shaping scales outputs, or else caps them at the 95th percentile."""
    rng, runs = np.random.default_rng(held), round(held * (1 - FRACTION) / FRACTION)
    shaped = np.rint(np.minimum(trace, np.quantile(trace, 0.95)) if capped else trace * EFFECT).astype(int)
    truth, hits = (trace.mean() - shaped.mean()) * runs, np.zeros(2)
    for _ in range(trials):
        arms = Arms(totals(rng.choice(shaped, runs)), totals(rng.choice(trace, held)))
        hits += [
            low <= truth <= high for low, high in (interval(arms, robust=robust) for robust in (False, True))
        ]
    return hits / trials


def false_alarms(trace: np.ndarray, held_a_look: int, trials: int) -> np.ndarray:
    """How often the standard and the sequential interval ever exclude zero, where there is no effect."""
    rng, alarms = np.random.default_rng(held_a_look), np.zeros(2)
    for _ in range(trials):
        arms, ever = Arms(), np.zeros(2, bool)
        for _ in range(LOOKS):
            arms = arms.plus(
                Arms(totals(rng.choice(trace, 19 * held_a_look)), totals(rng.choice(trace, held_a_look)))
            )
            ever |= [
                low * high > 0
                for low, high in (interval(arms, robust=on, sequential=on) for on in (False, True))
            ]
        alarms += ever
    return alarms / trials


if __name__ == "__main__":
    code, conversation = outputs(harness.PUBLIC, "code"), outputs(harness.PUBLIC, "conv")
    lines = {
        "Covers a 20% fall, code trace": lambda held: coverage(code, held, 10_000),
        "Covers a 20% fall, conversation trace": lambda held: coverage(conversation, held, 10_000),
        "Covers a cap on long outputs, code trace": lambda held: coverage(code, held, 10_000, capped=True),
        "Ever excludes zero in 30 looks, code trace (standard / sequential)": lambda held: false_alarms(
            code, held, 2000
        ),
    }
    harness.table(
        ["Held-out runs (for looks, added at each)", "30", "100", "500"],
        (
            [label, *("{:.1%} / {:.1%}".format(*line(held)) for held in (30, 100, 500))]
            for label, line in lines.items()
        ),
    )
