"""How often each method sees a fall in cost that is not there, on the user's own runs."""

from typing import Unpack

import numpy as np
import pandas as pd

from savings_kit import checks, progress
from savings_kit.comparison.compare import open_runs
from savings_kit.comparison.intervals import wilson
from savings_kit.comparison.settings import resolve_settings
from savings_kit.comparison.totals import pair, require_evidence
from savings_kit.io.sources import Source
from savings_kit.option_declaration import lists_options
from savings_kit.options import CompareOptions
from savings_kit.stats.methods import METHODS
from savings_kit.stats.trials import judge_trials, swapped
from savings_kit.stats.verdict import MINIMUM_CASES


@lists_options
def calibrate(
    runs: Source, *, trials: int = 2000, cases: int | None = None, **options: Unpack[CompareOptions]
) -> pd.DataFrame:
    """Swap the arms at random within each case, and count how often each method then says "cheaper".

    After the swap neither arm is cheaper, so every such claim is false. A method that keeps its promise makes
    one at most `nominal` of the time: 2.5% at 95% confidence.

    Args:
        trials: How many swapped comparisons to judge.
        cases: Use this many of the cases, drawn anew for each trial. Default: all.
        **options: As for `compare`.

    Returns:
        A row a method: `false_claim_rate`, its 95% Monte Carlo interval `low` to `high`, and `nominal`.
    """
    export = open_runs(runs, options)
    settings = resolve_settings(export, options)
    totals = require_evidence(pair(export.runs, settings), "Calibration").core
    trials = checks.trials(trials)
    size = checks.whole(
        "cases", totals.shape[-1] if cases is None else cases, least=MINIMUM_CASES, most=totals.shape[-1]
    )
    methods = [settings.rule.method] if options.get("method") else list(METHODS.values())
    rows = []
    with progress.bar("Swapping arms", trials * len(methods), "trials") as bar:
        for method in methods:
            claims = 0
            for batch in judge_trials(
                swapped(totals, size), size, trials, settings.with_rule(method=method).rule
            ):
                claims += int(np.sum(batch.is_cheaper))
                bar.update(len(batch.is_saving))
            rate = wilson(claims, trials)
            rows.append(
                (
                    method.name,
                    rate.value,
                    rate.low,
                    rate.high,
                    (1 - settings.rule.confidence) / 2,
                    size,
                    trials,
                )
            )
    return pd.DataFrame(
        rows, columns=["method", "false_claim_rate", "low", "high", "nominal", "cases", "trials"]
    )
