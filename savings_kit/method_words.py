"""What results say of each method. `stats.methods` has the arithmetic, which `--help` must not wait for."""

from dataclasses import dataclass
from typing import Literal

MethodName = Literal["standard", "robust", "suite"]


@dataclass(frozen=True)
class MethodWords:
    question: str  # what a verdict by this method answers
    scope: str  # what it does and does not speak of
    intervals: str  # how they are made
    uneven_repeats: str  # what it means that the arms ran a case unequally often
    uneven_repeats_cure: str = ""


METHOD_WORDS = {
    "standard": MethodWords(
        question="By the published rule (standard)",
        scope="The standard method is the published rule. It speaks neither of these cases alone nor of others like "
        "them: it resamples cases, and also counts repeats as if they were new cases.",
        intervals="The published rule's intervals come from a bootstrap of whole cases, both arms together. That "
        "of the pass rate is widened to Newcombe's where that is wider.",
        uneven_repeats="The standard method pools runs, so fewer runs of a dear case can fake a saving.",
        uneven_repeats_cure="Leave the method out, and every case weighs the same.",
    ),
    "robust": MethodWords(
        question="On other cases like them (robust)",
        scope="The robust method asks whether the result holds for other cases like these, so it needs more "
        "cases, and running the same ones again helps little.",
        intervals="Every case weighs the same, however often it ran. The pass-rate interval is a score interval on "
        "the cases' differences; the cost interval is the widest of a bootstrap over cases, a sign-flip "
        "test and an allowance for unseen cases, which may be dear ones or lost passes.",
        uneven_repeats="The robust method weighs every case alike, so this does not bias it; the total bills are not "
        "comparable.",
    ),
    "suite": MethodWords(
        question="On these cases (suite)",
        scope="The suite method asks whether the result holds on these very cases, so repeats help. It says nothing of "
        "other cases, and the two versions must have run side by side, in the same hours.",
        intervals="Every case weighs the same. The intervals allow only for how a case's runs differ from each other, "
        "and for rare runs that were not seen. Nothing is resampled.",
        uneven_repeats="The suite method weighs every case alike, so this does not bias it; the total bills are not "
        "comparable.",
    ),
}
