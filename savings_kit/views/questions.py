"""The questions for the vendor, with which an audit's first screen ends."""

import math
from collections.abc import Iterator

from savings_kit import wording
from savings_kit.auditing.questions import BestOf, Questions, Warming
from savings_kit.views.document import Bullets, Section


def section(questions: Questions, names: tuple[str, str]) -> Section:
    asked = list(_asked(questions, names))
    return Section("questions", "Ask the vendor", [Bullets(asked)] if asked else [])


def _asked(questions: Questions, names: tuple[str, str]) -> Iterator[str]:
    for name, absent in zip(names, questions.absent, strict=True):
        if absent:
            yield f"{name} lacks {wording.count(absent, 'run')} that the other version has. What became of them?"
    if apart := questions.apart:
        yield (
            f"{apart.first} ran until about {apart.ended:%F %R}, and {apart.second} from {apart.began:%F %R} (UTC). "
            "Were the model, the prices and the load the same?"
        )
    if questions.warming:
        yield _about_warming(questions.warming, names[1])
    if questions.constant:
        what = "costs the same" if questions.constant == "cost" else "uses as many tokens"
        yield f"Every run of {names[0]} {what}. Was it measured, or assumed?"
    if (change := questions.input_if_cache_is_inside) is not None:
        moved = f"{'fell' if change < 0 else 'rose'} {wording.rounded(change)}"
        yield f"Do the input tokens include the cached ones? If so, input {moved}."
    if questions.best_of and not questions.best_of.survives:
        yield f"Was {names[1]} chosen before the {questions.best_of.variants} versions were run, or after?"


def _about_warming(warming: Warming, variant: str) -> str:
    first, last = warming.served
    text = f"The cache served {first:.0%} of the input of {warming.arm} in the first repeat, "
    text += f"and {last:.0%} in the last."
    if all(map(math.isfinite, warming.cost_change)):
        before, after = map(wording.less_or_more, warming.cost_change)
        text += f" A run of {variant} cost {before} in the first, and {after} in the last."
    return f"{text} Which is like everyday use?"


def best_of(best: BestOf | None) -> str:
    if best is None:
        return ""
    outcome = "and that is not just luck" if best.survives else "and that may be luck"
    return f"It is the best of {best.variants} versions in the file, {outcome}."
