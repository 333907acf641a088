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
    """Simulate the chance that a comparison of each size shows a measured saving, if the assumptions are true.

    The simulated cases keep the pilot's spread of difficulty and cost, and the likeness of a case's repeats.
    Each simulated comparison is judged as `compare` would judge it.

    Args:
        pilot: The runs of a small trial, in any form that `compare` takes. It needs both arms, or one arm with
            at least two repeats.
        cases: One number of cases to try, or several. Each must be at least 3.
        repeats: One number of repeats to try, or several. Each is tried with every number of cases.
        saving: The true fall in cost per success to assume, as a fraction. "observed" takes the pilot's.
        pass_rate_change: The true change in pass rate to assume; -0.02 is two points lower. "observed" takes the
            pilot's, including whatever was luck.
        at_least: Count a trial only if its whole interval shows a saving larger than this fraction.
        trials: How many comparisons to simulate for each design. At least 100 are needed.
        **options: Those of `CompareOptions`.

    Returns:
        A DataFrame with one row for each design of `cases` and `repeats`. `power` is the share of trials that
        showed a saving, and `low` to `high` is its 95% Monte Carlo interval. `width` is the median width of the
        interval for the relative change in cost per success, and `spend` is what the design is expected to cost.

    Raises:
        InputError: The pilot cannot be read or simulated from. It needs at least 3 cases, every cost, and a pass.
        ConfigurationError: An option is unknown or out of range.

    Warns:
        PilotWarning: The pilot has too few cases or repeats for the largest design, or has only one arm.

    Examples:
        >>> import savings_kit as sk
        >>> pilot = sk.example("pilot")  # simulated
        >>> table = sk.simulate_power(pilot, cases=[50, 100], repeats=3, saving=0.2, trials=100)
        >>> table[["cases", "repeats", "power", "spend"]].round(1)
           cases  repeats  power  spend
        0     50        3    0.5   10.7
        1    100        3    0.8   21.3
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
