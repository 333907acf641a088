"""What results say of each method. `stats.methods` has the arithmetic, which `--help` must not wait for."""

from dataclasses import dataclass
from typing import Literal

MethodName = Literal["standard", "robust"]


@dataclass(frozen=True)
class MethodWords:
    question: str  # what a verdict by this method answers
    scope: str  # what it does and does not speak of
    intervals: str  # how they are made
    uneven_repeats: str  # what it means that the arms ran a case unequally often


METHOD_WORDS = {
    "standard": MethodWords(
        question="On the cases that ran (standard)",
        scope="The standard method speaks of the cases that ran. It can miss a change that breaks a kind of "
        "case that was not among them.",
        intervals="Intervals come from resampling whole cases, both arms together. The pass-rate interval is widened "
        "to Newcombe's where that is wider.",
        uneven_repeats="The standard method pools runs, so fewer runs of a dear case can fake a saving. "
        'Check with method="robust".',
    ),
    "robust": MethodWords(
        question="For other cases like them (robust)",
        scope="The robust method asks whether the result holds for other cases like these, so it needs more "
        "cases, and running the same ones again helps little.",
        intervals="Every case weighs the same, however often it ran. The pass-rate interval is a score interval on "
        "the cases' differences; the cost interval is the wider of a bootstrap over cases and a sign-flip test.",
        uneven_repeats="The robust method weighs every case alike, so this does not bias it; the total bills are not "
        "comparable.",
    ),
}
