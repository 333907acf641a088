"""How often the holdout's intervals cover a known effect, on requests drawn from the Azure traces. Seeded."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness
from savings_kit.production.experiment import Arms, Totals, pooled
from savings_kit.production.usage import Estimator
from savings_kit.stats.unpaired import BINS, ROBUST, STANDARD, bin_of

FRACTION, EFFECT, LOOKS = 0.05, 0.8, 30
METHODS = (STANDARD, ROBUST)
CACHED, LOST_CACHE = 0.85, 0.5  # the chance that a prompt hits the cache


class World:
    """Each request of a trace, as it would be in either arm. Rows are its bin, its output and its cost."""

    def __init__(self, trace: pd.DataFrame, shaping: Callable = lambda output: output * EFFECT, hits=CACHED):
        prompt, output = trace["ContextTokens"].to_numpy(), trace["GeneratedTokens"].to_numpy()
        rng = np.random.default_rng(0)

        def arm(sent: np.ndarray, output: np.ndarray, hits: float) -> np.ndarray:
            input_price = np.where(rng.random(len(sent)) < hits, 0.3, 3.75)
            return np.stack([bin_of(prompt), output, (sent * input_price + output * 15) / 1e6])

        self.shaped, self.held = (
            arm(0.7 * prompt, np.rint(shaping(output)), hits),
            arm(prompt, output, CACHED),
        )

    def draw(self, rng: np.random.Generator, held: int) -> Arms:
        sizes = ((self.shaped, round(held * (1 - FRACTION) / FRACTION)), (self.held, held))
        shaped, holdout = (totals(arm[:, rng.integers(arm.shape[1], size=runs)]) for arm, runs in sizes)
        return Arms(holdout, shaped)

    def truth(self, arms: Arms, row: int) -> float:
        return (self.held[row].mean() - self.shaped[row].mean()) * arms.variant.runs


def read_trace(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(folder / "azure-trace" / f"AzureLLMInferenceTrace_{name}.csv")


def totals(requests: np.ndarray) -> Totals:
    place, output, cost = requests
    bins = [np.bincount(place.astype(int), each, BINS).astype(int) for each in (None, output)]
    return Totals(
        runs=len(output),
        output=int(output.sum()),
        output_squares_low=int(output @ output),
        with_cost=len(cost),
        cost=cost.sum(),
        cost_squares=cost @ cost,
        bins=(np.column_stack([np.arange(BINS), *bins]),),
    )


def intervals(tenants: list[Arms], figure: str = "output", *, sequential: bool = False) -> np.ndarray:
    """The low and the high ends, by each of the `METHODS`. The standard one is never sequential."""
    estimators = (Estimator(FRACTION, method, sequential and method != STANDARD, 0.95) for method in METHODS)
    figures = [getattr(estimator, figure)(pooled(tenants), tenants) for estimator in estimators]
    return np.array([(each.low, each.high) for each in figures]).T


def coverage(worlds: list[World], held: int, trials: int, figure: str = "output") -> dict[str, np.ndarray]:
    """By each of the `METHODS`. Each world is a tenant, with as many held-out runs as the others."""
    rng, row, found = np.random.default_rng(held), 1 if figure == "output" else 2, []
    for _ in range(trials):
        tenants = [world.draw(rng, held) for world in worlds]
        truth = sum(world.truth(arms, row) for world, arms in zip(worlds, tenants, strict=True))
        low, high = intervals(tenants, figure)
        found.append([(low <= truth) & (truth <= high), high < truth, high - low])
    covers, understates, width = np.mean(found, axis=0)
    return {"covers": covers, "understates": understates, "width": width}


def ever_misses(world: World, held_a_look: int, trials: int, figure: str = "output") -> np.ndarray:
    """How often the standard interval, and the sequential one, exclude the truth at any look."""
    rng, row, misses = np.random.default_rng(held_a_look), 1 if figure == "output" else 2, np.zeros(2)
    for _ in range(trials):
        arms, ever = Arms(), np.zeros(2, bool)
        for _ in range(LOOKS):
            arms = pooled([arms, world.draw(rng, held_a_look)])
            low, high = intervals([arms], figure, sequential=True)
            ever |= (world.truth(arms, row) < low) | (world.truth(arms, row) > high)
        misses += ever
    return misses / trials


def capped(output: np.ndarray) -> np.ndarray:
    return np.minimum(output, np.quantile(output, 0.95))


def _rows(trials: int):
    traces = {"code": read_trace(harness.PUBLIC, "code"), "conversation": read_trace(harness.PUBLIC, "conv")}
    sizes = (30, 100, 500)

    def shares(values: np.ndarray) -> str:
        return " / ".join(f"{value:.1%}" for value in values)

    for name, trace in traces.items():
        plain = [coverage([World(trace)], held, trials) for held in sizes]
        yield [f"Covers a 20% fall in output, {name}", *(shares(each["covers"]) for each in plain)]
        cap = [coverage([World(trace, capped)], held, trials) for held in sizes]
        yield [f"Covers a cap on long outputs, {name}", *(shares(each["covers"]) for each in cap)]
        yield ["Understates that saving", *(shares(each["understates"]) for each in cap)]
        for label, hits in (("kept", CACHED), ("down to half", LOST_CACHE), ("all lost", 0)):
            bills = (coverage([World(trace, hits=hits)], held, trials, "bill") for held in sizes)
            yield [f"Covers the bill, cache {label}, {name}", *(shares(each["covers"]) for each in bills)]
        for figure, world in (
            ("output", World(trace, lambda output: output)),
            ("bill", World(trace, hits=LOST_CACHE)),
        ):
            looks = (ever_misses(world, held, trials // 10, figure) for held in sizes)
            yield [f"Ever misses the {figure} in {LOOKS} looks, {name}", *map(shares, looks)]
    by_length = traces["conversation"].sort_values("ContextTokens")
    parts = [traces["code"], traces["conversation"], by_length[:9000], by_length[9000:]]
    for figure in ("output", "bill"):
        tenants = [World(part, hits=LOST_CACHE) for part in parts]
        found = [coverage(tenants, held, trials // 2, figure) for held in sizes]
        yield [
            f"Covers the {figure}, 4 unlike tenants of this size",
            *(shares(each["covers"]) for each in found),
        ]


if __name__ == "__main__":
    header = ["Held-out runs (standard / robust)", "30", "100", "500"]
    harness.table(header, _rows(1000 if "--quick" in sys.argv else 10_000))
