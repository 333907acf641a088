"""The design of least spend that reaches a given power."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Unpack

import numpy as np

from savings_kit import checks, progress, wording
from savings_kit.answer import Answer, Blocker
from savings_kit.comparison.intervals import wilson
from savings_kit.findings import Finding, doubts_among
from savings_kit.io.sources import Source
from savings_kit.option_declaration import lists_options
from savings_kit.options import CompareOptions
from savings_kit.planning import search
from savings_kit.planning.pilot import MAX_CASES, Assumed, Study, Trials, read_pilot, warn
from savings_kit.planning.search import SEARCHED_CASES
from savings_kit.results import Gated
from savings_kit.stats.verdict import MINIMUM_CASES


@dataclass(frozen=True, repr=False, eq=False)
class Design(Gated):
    """The cheapest design that reaches a given power, as `cheapest_design` returns it.

    If no design within the limits reaches the power, every figure but `reachable_margin` is None.

    Attributes:
        text: The answer and its assumptions, in sentences. The wording may change between releases.
        findings: What to know before relying on the answer. The codes are "pilot_too_small",
            "pilot_too_few_repeats", "pilot_has_one_arm" and "simulated".
        cases: How many cases to run.
        repeats: How often each arm should run each case.
        spend: What the runs of both arms are expected to cost, in the pilot's currency.
        power: The share of simulated comparisons of this design that showed a measured saving.
        low: The lower end of the 95% interval for `power`. It reflects only the number of trials.
        high: The upper end of that interval.
        reachable_margin: If no design was found, the narrowest margin at which one would reach the power. It is
            None if a design was found, or if no margin would help.
    """

    _FORMAT = ("savings-kit/design", 1)

    text: str
    findings: tuple[Finding, ...]
    cases: int | None = None
    repeats: int | None = None
    spend: float | None = None
    power: float | None = None
    low: float | None = None
    high: float | None = None
    reachable_margin: float | None = None

    @property
    def answer(self) -> Answer:
        return (
            Answer("no")
            if self.cases is None
            else Answer.unless({Blocker.DOUBT: doubts_among(self.findings)})
        )


@lists_options
def cheapest_design(
    pilot: Source,
    *,
    saving: Assumed = 0.2,
    power: float = 0.8,
    pass_rate_change: Assumed = 0.0,
    at_least: float = 0.0,
    max_cases: int = SEARCHED_CASES,
    max_repeats: int = 10,
    budget: float | None = None,
    trials: int = 2000,
    **options: Unpack[CompareOptions],
) -> Design:
    """Find the numbers of cases and repeats that give a good chance of showing a saving at the least expense.

    The normal approximation gives a first guess, which is then simulated from the pilot, as in `simulate_power`.

    Args:
        pilot: The runs of a small trial, in any form that `compare` takes. It needs both arms, or one arm with
            at least two repeats.
        saving: The true fall in cost per success to assume, as a fraction. "observed" takes the pilot's.
        power: The chance of a measured saving that the design must reach.
        pass_rate_change: The true change in pass rate to assume; -0.02 is two points lower. "observed" takes the
            pilot's, including whatever was luck.
        at_least: Count a trial only if its whole interval shows a saving larger than this fraction.
        max_cases: The largest number of cases to consider.
        max_repeats: The largest number of repeats to consider, up to 100.
        budget: The most that a design may be expected to cost. Without it, there is no limit.
        trials: How many comparisons to simulate for each design. At least 100 are needed.
        **options: Those of `CompareOptions`.

    Returns:
        A `Design`. Its `cases` is None if no design within the limits reaches the power.

    Raises:
        InputError: The pilot cannot be read or simulated from. It needs at least 3 cases, every cost, and a pass.
        ConfigurationError: An option is unknown or out of range.

    Warns:
        PilotWarning: The pilot has too few cases or repeats for the design, or has only one arm.

    Examples:
        >>> import savings_kit as sk
        >>> pilot = sk.example("pilot")  # simulated
        >>> design = sk.cheapest_design(pilot, saving=0.3, margin=0.1, max_repeats=2, trials=100)
        >>> design.cases, design.repeats
        (42, 2)
    """
    target, trials = checks.fraction("power", power), checks.trials(trials)
    most = checks.whole("max_cases", max_cases, least=MINIMUM_CASES, most=MAX_CASES)
    depths = range(1, checks.whole("max_repeats", max_repeats, most=100) + 1)
    money = math.inf if budget is None else checks.amount("budget", budget)
    study = read_pilot(pilot, options).assuming(saving, pass_rate_change, at_least)
    caps = {depth: int(min(most, money / study.spend(1, depth))) for depth in depths}
    caps = {depth: cap for depth, cap in caps.items() if cap >= MINIMUM_CASES}
    limits = f"{most:,} cases and {wording.count(depths[-1], 'repeat')}"
    limits += "" if budget is None else f", for {wording.money(money, study.currency, total=True)} or less"

    with progress.bar("Searching designs", None, "comparisons") as bar:
        run = cache(lambda cases, repeats: study.run(cases, repeats, trials, bar.update))
        if best := search.cheapest(study, target, caps, lambda *size: float(run(*size).found.mean())):
            design = _found(study, *best, run(*best), target)
        else:
            largest = (
                [search.likeliest(study.judged_by(margin=0.2), caps), search.likeliest(study, caps)]
                if caps
                else []
            )
            design = _none(study, {size: run(*size) for size in largest}, target, limits)
    warn(design.findings)
    return design


def _found(study: Study, cases: int, repeats: int, results: Trials, target: float) -> Design:
    power, spend = wilson(int(results.found.sum()), len(results.found)), study.spend(cases, repeats)
    text = (
        f"{cases:,} cases x {wording.count(repeats, 'repeat')} is the cheapest design with {wording.level(target)} "
        f"power: an expected spend of {wording.money(spend, study.currency, total=True)}, and a simulated "
        f"{wording.percent(power.value)} chance of a measured saving ({wording.percent(power.low)} to "
        f"{wording.percent(power.high)}). {study.assumptions(repeats)}"
    )
    return Design(
        text, tuple(study.cautions(cases, repeats)), cases, repeats, spend, power.value, power.low, power.high
    )


def _none(study: Study, largest: dict[tuple[int, int], Trials], target: float, limits: str) -> Design:
    text = f"No design reaches {wording.level(target)} power within {limits}, where the search stops."
    if not largest:
        return Design(f"{text} The budget does not cover {MINIMUM_CASES} cases.", study.findings)

    def margin(results: Trials) -> float:
        needed = np.where(results.cheap_enough, -results.pass_rate_low, np.inf)
        return float(np.sort(needed)[math.ceil(target * len(needed)) - 1])

    design = min(largest, key=lambda design: margin(largest[design]))
    findings, needed = tuple(study.cautions(*design)), margin(largest[design])
    text += f" The best has {wording.percent(max(results.found.mean() for results in largest.values()))}."
    if needed >= 0.999:
        return Design(
            f"{text} No margin would do: the saving is too small to show. {study.assumptions(design[1])}",
            findings,
        )
    reachable = math.floor(needed * 1000 + 1) / 1000
    text += f" A margin of {wording.margin_points(reachable)} is reachable, with {design[0]:,} cases x {design[1]}."
    return Design(f"{text} {study.assumptions(design[1])}", findings, reachable_margin=reachable)
