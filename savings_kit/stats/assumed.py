"""Pilots that nobody ran: for a plan that has none, or that has one of another pass rate."""

from dataclasses import astuple, dataclass
from functools import lru_cache

import numpy as np
from scipy.special import betaincinv

from savings_kit.stats.arrays import Floats
from savings_kit.stats.population import Pilot

_CASES, _REPEATS = 3000, 10


@dataclass(frozen=True)
class Shape:
    """How cases differ. The last three are standard deviations of the log of a run's cost."""

    concentration: (
        float  # a + b of the cases' Beta chances of passing. Below 1, most always pass or always fail
    )
    shared: float  # the share of cases that are as hard for both arms
    case: float
    effect: float  # of a case in one arm
    run: float


# Fitted to public runs by benchmarks/power_accuracy.py. docs/methods.md credits them.
PUBLIC = {
    "axi-github, axi": Shape(0.16, 0.06, 0.33, 0.08, 0.17),
    "axi-github, mcp-with-toolsearch": Shape(0.35, 0.88, 0.92, 0.0, 0.57),
    "humaneval-agents, warming-gpt-4": Shape(0.35, 0.89, 1.19, 0.63, 0.43),
    "humaneval-agents, escalation": Shape(0.14, 0.47, 0.98, 0.87, 0.15),
    "lemoncrow-swebench, lemoncrow": Shape(0.81, 0.49, 0.55, 0.19, 0.37),
}
TYPICAL = Shape(*np.median([astuple(shape) for shape in PUBLIC.values()], axis=0).tolist())
_SCORE_NOISE = (
    0.065  # of one run. In repowise's runs, a case's two scores differ by 0.086 and 0.096 of the range
)


def shape_of(pilot: Pilot) -> Shape:
    a, b, shared = pilot.difficulty
    means = pilot.levelled.sum(axis=-1) / pilot.runs
    level = means.mean(axis=0)
    effect = (np.diff(means, axis=0) ** 2).sum() / (level**2).sum() * (1 - pilot.cost_noise) / 2
    variations = level.var() / level.mean() ** 2, effect, np.average(pilot.within_cases[0], weights=level**2)
    return Shape(a + b, float(shared.mean()), *np.sqrt(np.log1p(variations)).tolist())


@lru_cache(maxsize=16)
def made_up(shape: Shape, rate: float, *, is_scored: bool = False) -> Pilot:
    """Its runs cost 1 on average."""
    rng = np.random.default_rng(0)
    cost = rng.lognormal(0, shape.case, (_CASES, 1)) * rng.lognormal(0, shape.effect, (2, _CASES, 1))
    cost = cost * rng.lognormal(0, shape.run, (2, _CASES, _REPEATS))
    grades = rng.normal(0.5, _SCORE_NOISE, cost.shape) if is_scored else _passes(shape, rate, cost.shape, rng)
    return Pilot(
        grades, cost / cost.mean(axis=(1, 2), keepdims=True), np.full((2, _CASES), _REPEATS), is_scored
    )


@lru_cache(maxsize=16)
def at_pass_rate(pilot: Pilot, rate: float) -> Pilot:
    """With the pilot's own costs, and cases as unequal as its own. One that always passes says nothing of that."""
    rng, chosen = (
        np.random.default_rng(0),
        np.resize(np.arange(pilot.runs.shape[1]), max(_CASES, pilot.runs.shape[1])),
    )
    shape = shape_of(pilot) if 0 < pilot.rates.mean() < 1 else TYPICAL
    runs, cost = pilot.runs[:, chosen], pilot.cost[:, chosen]
    ran = np.arange(cost.shape[-1]) < runs[..., None]
    return Pilot(ran * _passes(shape, rate, cost.shape, rng), cost, runs)


def _passes(shape: Shape, rate: float, size: tuple[int, ...], rng: np.random.Generator) -> Floats:
    cases = size[1]
    if not 0 < rate < 1:
        return np.full(size, float(rate))
    spaced = betaincinv(
        rate * shape.concentration, (1 - rate) * shape.concentration, (np.arange(cases) + 0.5) / cases
    )
    first = rng.permutation(spaced)
    second, apart = first.copy(), rng.random(cases) >= shape.shared
    second[apart] = rng.permutation(first[apart])
    passes: Floats = (rng.random(size) < np.stack([first, second])[..., None]).astype(float)
    return passes
