"""Power predicted from pilots, beside the share of fresh comparisons that find the saving. All simulated."""

import warnings

import numpy as np
import pandas as pd

import savings_kit as sk
from benchmarks import harness

SAVING = 0.1


def world(rng: np.random.Generator, cases: int, repeats: int) -> pd.DataFrame:
    """Cases differ in difficulty and cost, some suit one arm, and failures cost half as much again."""
    case, arm, repeat = np.indices((cases, 2, repeats)).reshape(3, -1)
    chance = rng.beta(1.2, 0.15, (cases, 2))
    chance = np.where(rng.random((cases, 1)) < 0.9, chance[:, :1], chance)
    level = rng.lognormal(-3, 0.8, (cases, 1)) * rng.lognormal(0, 0.2, (cases, 2)) * [1, 1 - SAVING]
    passed = rng.random(len(case)) < chance[case, arm]
    cost = level[case, arm] * rng.lognormal(0, 0.35, len(case)) * np.where(passed, 1, 1.5)
    arms = np.array(["baseline", "variant"])[arm]
    return pd.DataFrame({"case": case, "arm": arms, "repeat": repeat, "passed": passed, "cost": cost})


def measure(method: str, cases: int, repeats: int, pilots: int, fresh: int) -> tuple[np.ndarray, float]:
    rng = np.random.default_rng([cases, repeats])
    design = {"cases": cases, "repeats": repeats, "saving": SAVING, "method": method, "trials": 1000}
    with warnings.catch_warnings(action="ignore", category=sk.PilotWarning):
        predicted = [sk.simulate_power(world(rng, 400, 5), **design)["power"][0] for _ in range(pilots)]
    found = [sk.compare(world(rng, cases, repeats), method=method).verdict.is_saving for _ in range(fresh)]
    return np.array(predicted), float(np.mean(found))


def row(method: str, cases: int, repeats: int) -> list[str]:
    predicted, found = measure(method, cases, repeats, 10, 1000)
    error = np.abs(predicted - found).mean()
    return [method, f"{cases} x {repeats}", f"{predicted.mean():.1%}", f"{found:.1%}", f"{100 * error:.1f}"]


if __name__ == "__main__":
    designs = [(400, 1), (100, 3), (200, 3), (150, 5), (120, 10)]
    harness.table(
        [
            "Method",
            "Design",
            "Predicted, mean of 10 pilots",
            "Found, of 1,000",
            "One pilot's mean error, in points",
        ],
        (row(method, *design) for method in ("standard", "robust") for design in designs),
    )
