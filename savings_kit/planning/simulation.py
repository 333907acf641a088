"""The chance of the whole verdict, simulated from a pilot."""

from collections.abc import Iterable
from itertools import product
from typing import Unpack

import numpy as np
import pandas as pd

from savings_kit import checks, progress
from savings_kit.comparison.intervals import wilson
from savings_kit.io.provenance import Provenance
from savings_kit.io.sources import Source
from savings_kit.option_declaration import lists_options
from savings_kit.options import MAX_REPEATS, CompareOptions
from savings_kit.planning.pilot import MAX_CASES, Assumed, Study, read_pilot, warn
from savings_kit.stats.verdict import MINIMUM_CASES

COLUMNS = ["cases", "repeats", "power", "low", "high", "width", "spend"]


@lists_options
def simulate_power(
    pilot: Source,
    *,
    cases: int | Iterable[int] = (25, 50, 100, 200),
    repeats: int | Iterable[int] = (1, 3),
    saving: Assumed = 0.2,
    pass_rate_change: Assumed = 0.0,
    at_least: float = 0.0,
    trials: int = 2000,
    **options: Unpack[CompareOptions],
) -> pd.DataFrame:
    """The chance that a comparison of each size shows a measured saving, if the assumptions are true.

    The simulated cases keep the pilot's spread of difficulty and cost, and the likeness of a case's repeats.
    A `PilotWarning` says when the pilot cannot support the largest design.

    Args:
        pilot: Runs of both arms, or of one arm with at least two repeats.
        cases, repeats: The grid of designs.
        saving: The true fall in cost per success. "observed" takes the pilot's.
        pass_rate_change: The true change in pass rate. "observed" takes the pilot's, luck and all.
        at_least: A saving that the interval must clear.
        trials: Simulated comparisons for each design.
        **options: As for `compare`, such as `method`, `margin` and `seed`.

    Returns:
        A row a design: `power` with its 95% Monte Carlo interval `low` to `high`, the median `width` of the
        interval of the relative change in cost per success, and the expected `spend`.
    """
    sizes = [
        checks.whole("cases", size, least=MINIMUM_CASES, most=MAX_CASES)
        for size in checks.several("cases", cases)
    ]
    depths = [
        checks.whole("repeats", depth, most=MAX_REPEATS) for depth in checks.several("repeats", repeats)
    ]
    study = read_pilot(pilot, options).assuming(saving, pass_rate_change, at_least)
    table = over_grid(study, sizes, depths, checks.trials(trials))
    warn(tuple(Provenance.of(table).findings))
    return table


def over_grid(study: Study, sizes: list[int], depths: list[int], trials: int) -> pd.DataFrame:
    rows = []
    with progress.bar("Simulating", len(sizes) * len(depths) * trials, "comparisons") as bar:
        for size, depth in product(sizes, depths):
            results = study.run(size, depth, trials, bar.update)
            power, width = wilson(int(results.found.sum()), trials), float(np.median(results.width))
            rows.append((size, depth, power.value, power.low, power.high, width, study.spend(size, depth)))
    provenance = Provenance(findings=list(study.cautions(max(sizes), max(depths))), currency=study.currency)
    return provenance.attach(pd.DataFrame(rows, columns=COLUMNS))
