"""Two sources without arms are the baseline and the variant, in that order, unless their names say otherwise."""

import re
from collections.abc import Sequence
from pathlib import Path

from savings_kit.io.runs.table import SourceRuns
from savings_kit.io.tables.column_words import baseline_likeness

BASELINE_NAMES = ("baseline", "control", "b")


def named_baseline(arms: Sequence[str], among: Sequence[str]) -> str | None:
    """The one arm, `among` some of the `arms`, that is called the baseline."""
    # Beside an arm called A, B is the second arm of an A/B test, and hardly short for baseline.
    is_lettered = "a" in [arm.lower() for arm in arms]
    named = [
        arm for arm in among if arm.lower() in BASELINE_NAMES and not (arm.lower() == "b" and is_lettered)
    ]
    return named[0] if len(named) == 1 else None


def baseline_and_variant(both: Sequence[SourceRuns]) -> tuple[list[str], str]:
    """The arms' names, and why the order cannot be trusted, if it cannot. A shell puts new.csv before old.csv."""
    names = [runs.arm_name for runs in both]
    is_named = (
        names[0].lower() != names[1].lower() and "{" not in "".join(names) and "*" not in "".join(names)
    )
    telling = names if is_named else _differing_parts(*(runs.source for runs in both))
    if _seem_reversed(*telling):
        return (
            telling,
            f"Say which is the baseline: the first file is taken to be, but {telling[1]!r} sounds like it.",
        )
    names = names if is_named else ["baseline", "variant"]
    both[0].provenance.baseline, both[0].provenance.variant = names
    return names, ""


def _differing_parts(first: str, second: str) -> list[str]:
    pairs = zip(reversed(Path(first).parts), reversed(Path(second).parts), strict=False)
    return next(([one, other] for one, other in pairs if one != other), ["", ""])


def _seem_reversed(first: str, second: str) -> bool:
    versions = [re.fullmatch(r"(?i)(.*?)\bv(\d+)", name.replace("_", " ")) for name in (first, second)]
    if versions[0] and versions[1] and versions[0][1] == versions[1][1]:
        return int(versions[0][2]) > int(versions[1][2])
    return baseline_likeness(first) < baseline_likeness(second)
