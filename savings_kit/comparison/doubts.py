"""Findings about the runs that could make the answer wrong."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from savings_kit import checks, schema, wording
from savings_kit.challenges.rivals import rival_in
from savings_kit.comparison.settings import Settings
from savings_kit.comparison.totals import UNPAIRED, WHY_LEFT_OUT, Paired
from savings_kit.findings import Finding, with_cure
from savings_kit.io.tables.column_words import names_an_experiment

_MOST_UNPAIRED = 0.1  # of an arm's runs
_FEWEST_CASES = 5  # that match, so that a rare fallback is not taken for a design
_FEWEST_CROSSED = (
    2 / 3
)  # of the cases with several values of a label. A router's choices match in a third at most


def about_design(paired: Paired, settings: Settings) -> Iterator[Finding]:
    if len(paired.cases):
        yield from _lost_to_one_arm(paired, (settings.baseline, settings.variant))
        yield from _mixed_experiments(paired)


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


def _mixed_experiments(paired: Paired) -> Iterator[Finding]:
    runs = paired.runs
    labels = [
        name for name in runs.columns if name == "model" or not (name in schema.RUNS.names or rival_in(name))
    ]
    if not labels:
        return
    runs = runs[paired.counted]
    are_told_apart = (
        "repeat" in runs and runs.dropna(subset="repeat").duplicated(["case", "arm", "repeat"]).any()
    )
    for name in (name for name in labels if are_told_apart or names_an_experiment(name)):
        mixed = _under_several_values(runs, name)
        if len(mixed) and (are_told_apart or _is_crossed(runs, name)):
            yield with_cure(
                "mixed_experiments",
                f"{wording.count(mixed['case'].nunique(), 'case')} ran on both versions under several values "
                f"of {name}: {checks.listing(sorted(mixed[name].unique()), most=6)}. They are pooled here as repeats, "
                "so the answer may hold for none of them.",
                f"Look at one at a time, as with --where {name}=VALUE.",
            )
            return


def _under_several_values(runs: pd.DataFrame, name: str) -> pd.DataFrame:
    """Each case and value that both arms ran, of the cases that have several such."""
    ran = runs[["case", "arm", name]].dropna().drop_duplicates()
    ran = ran[~ran[name].str.contains(" + ", regex=False)]  # one run that used several models
    in_both = ran[ran.duplicated(["case", name])]
    return in_both[in_both.duplicated("case", keep=False)]


def _is_crossed(runs: pd.DataFrame, name: str) -> bool:
    """A design gives both arms the same values of a label, equally often. A router or a fallback does not."""
    counts = runs.groupby(["case", name, "arm"]).size().unstack(fill_value=0)
    is_matched = (counts.iloc[:, 0] == counts.iloc[:, 1]).groupby("case")
    of_several = is_matched.all()[is_matched.size() > 1]
    is_enough = of_several.sum() >= min(_FEWEST_CASES, runs["case"].nunique())
    return bool(is_enough and of_several.mean() > _FEWEST_CROSSED)
