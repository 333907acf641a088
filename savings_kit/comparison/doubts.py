"""Findings about the runs that could make the answer wrong."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from savings_kit import checks, schema, wording
from savings_kit.comparison.settings import Settings
from savings_kit.comparison.totals import UNPAIRED, WHY_LEFT_OUT, Paired
from savings_kit.findings import Finding, with_cure
from savings_kit.io.tables.column_words import names_an_experiment
from savings_kit.results import MOST_FREE
from savings_kit.stats.arrays import Flags
from savings_kit.stats.resampled import COST, PASSES, RUNS

_MOST_UNPAIRED = 0.1  # of an arm's runs
_OUTAGE = re.compile(
    r"(?i)rate.?limit|quota|overload|too.?many.?requests|unavailable|connect|credit|exhausted|(?<!\d)(429|50[023]|529)(?!\d)"
)


def about_runs(paired: Paired, settings: Settings) -> Iterator[Finding]:
    names = (settings.baseline, settings.variant)
    if len(paired.cases):
        yield from _unpaired(paired, names)
        yield from _lost_to_one_arm(paired, names)
        yield from _uneven_repeats(paired, settings)
        yield from _uneven_grades(paired, names)
    yield from _free_passes(paired, names)
    yield from _mixed_experiments(paired)


def _unpaired(paired: Paired, names: tuple[str, str]) -> Iterator[Finding]:
    lone = paired.left_out == WHY_LEFT_OUT.index(UNPAIRED)
    lost, runs = np.bincount(paired.arm[lone], minlength=2), np.bincount(paired.arm, minlength=2)
    if not (lost > _MOST_UNPAIRED * runs).any():
        return
    yield Finding(
        "cases_unpaired",
        f"The answer rests on {wording.count(len(paired.cases), 'case')}: {about_gaps(paired, names)}. If the "
        "missing ones were the hard or the dear ones, it is wrong.",
    )


def about_gaps(paired: Paired, names: tuple[str, str]) -> str:
    """Names the arm that lacks a case, though it is the other's runs that are left out."""
    lone = paired.left_out == WHY_LEFT_OUT.index(UNPAIRED)
    cases = {
        arm: paired.runs["case"][lone & (paired.arm == arm)].nunique() for arm in np.unique(paired.arm[lone])
    }
    return ", and ".join(
        f"{names[1 - arm]} has no run that counts for {wording.count(number, 'case')} that {names[arm]} ran"
        for arm, number in cases.items()
    )


def _lost_to_one_arm(paired: Paired, names: tuple[str, str]) -> Iterator[Finding]:
    """The pairs of a comparison that we ran, which were left out because one of their runs could not be made."""
    if "reason" not in paired.runs or not (skipped := paired.has_status("skipped")).any():
        return
    alone = skipped & (paired.runs["reason"] == schema.PAIR_COULD_NOT_RUN).to_numpy(bool, na_value=False)
    lost, runs = np.bincount(paired.arm[alone], minlength=2), np.bincount(paired.arm, minlength=2)
    for arm in np.flatnonzero(lost > _MOST_UNPAIRED * runs):
        yield Finding(
            "cases_unpaired",
            f"{names[1 - arm]} could not make {lost[arm]:,} of the {runs[arm]:,} runs that {names[arm]} made, so those "
            "count for neither. If they were the hard or the dear ones, the answer is wrong.",
        )


def _uneven_repeats(paired: Paired, settings: Settings) -> Iterator[Finding]:
    """Whether a third of the change, and 2 points of it, comes from which cases each arm ran more often."""
    runs = paired.totals[RUNS]
    if (runs[0] == runs[1]).all():
        return
    with np.errstate(all="ignore"):
        unit = PASSES if settings.rule.grading == "pass" else RUNS
        method = settings.rule.method
        sums = (each.sum(axis=-1) for each in (method.weigh(paired.for_method(method)), paired.totals / runs))
        shown, alike = (after / before - 1 for before, after in (each[COST] / each[unit] for each in sums))
    if np.isfinite([shown, alike]).all() and abs(shown - alike) > max(0.02, abs(shown) / 3):
        yield with_cure(
            "recorded_unevenly",
            "The versions ran some cases more often than others, and not the same ones. With every case counted "
            f"alike, the variant costs {wording.less_or_more(alike)}, not {wording.less_or_more(shown)}.",
            'Use method="robust".',
        )


def _uneven_grades(paired: Paired, names: tuple[str, str]) -> Iterator[Finding]:
    """Whether one arm has more runs with no grade: by 2% of its runs, and beyond chance."""
    if "reason" not in paired.runs or not (errors := paired.counted & paired.has_status("error")).any():
        return
    ungraded = errors & (paired.runs["reason"] == "ungraded").to_numpy(bool, na_value=False)
    blank, runs = np.bincount(paired.arm[ungraded], minlength=2), paired.totals[RUNS].sum(axis=-1)
    if np.ptp(blank / runs) > max(0.02, 2 * np.sqrt((blank / runs**2).sum())):
        yield with_cure(
            "recorded_unevenly",
            f"{blank[0]:,} runs of {names[0]} have no grade, against {blank[1]:,} of {names[1]}, and they count as "
            "failures.",
            'If the grader failed, and not the agent, grade them or leave them out with errors="exclude".',
        )


def _free_passes(paired: Paired, names: tuple[str, str]) -> Iterator[Finding]:
    passes = paired.counted & paired.passed
    free = np.bincount(paired.arm[passes & (paired.cost == 0)], minlength=2)
    if not free.any() or not (paired.cost[paired.counted] > 0).any():
        return
    every = np.bincount(paired.arm[passes], minlength=2)
    shares = " and ".join(
        f"{free[arm]:,} of the {every[arm]:,} of {names[arm]}" for arm in np.flatnonzero(free)
    )
    yield Finding(
        "zero_cost_passes" if (free > MOST_FREE * every).any() else "few_zero_cost_passes",
        f"Some successful runs cost exactly 0, where others cost something: {shares}. That is often a missing price "
        "or a replay from a cache, and it makes that version look cheaper than it is.",
    )


def _mixed_experiments(paired: Paired) -> Iterator[Finding]:
    runs = paired.runs
    labels = [name for name in runs.columns if name == "model" or name not in schema.RUNS.names]
    if not labels:
        return
    runs = runs[paired.counted]
    are_told_apart = (
        "repeat" in runs and runs.dropna(subset="repeat").duplicated(["case", "arm", "repeat"]).any()
    )
    for name in (name for name in labels if are_told_apart or names_an_experiment(name)):
        ran = runs[["case", "arm", name]].dropna().drop_duplicates()
        ran = ran[~ran[name].str.contains(" + ", regex=False)]  # one run that used several models
        in_both = ran[ran.duplicated(["case", name])]
        mixed = in_both[in_both.duplicated("case", keep=False)]
        if len(mixed):
            values = sorted(mixed[name].unique())
            yield with_cure(
                "mixed_experiments",
                f"{wording.count(mixed['case'].nunique(), 'case')} ran on both versions under several values "
                f"of {name}: {checks.listing(values, most=6)}. They are pooled here as repeats, so the answer may "
                "hold for none of them.",
                f"Look at one at a time, as with --where {name}=VALUE.",
            )
            return


def outage_runs(paired: Paired) -> Flags:
    """The runs that count as failures and look like an outage: a rate limit, a quota, or no cost at all."""
    failed = paired.counted & ~paired.passed
    outage = failed & (paired.cost == 0) & (paired.cost > 0).any()
    if "reason" in paired.runs and (errors := failed & paired.has_status("error")).any():
        index, reasons = pd.factorize(paired.runs["reason"].fillna(""))
        outage |= errors & np.array([bool(_OUTAGE.search(reason)) for reason in reasons])[index]
    return np.asarray(outage)


def about_outage(paired: Paired, outage: Flags, settings: Settings, otherwise: str) -> Finding:
    before, after = np.bincount(paired.arm[outage], minlength=2)
    return Finding(
        "errors_decide",
        f"{wording.count(int(before + after), 'run')} failed as in an outage, on a rate limit or a quota or at no cost "
        f"({before:,} of {settings.baseline}, {after:,} of {settings.variant}). Without them the answer is "
        f"{otherwise!r}. Replace them with new runs.",
    )
