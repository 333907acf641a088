"""What a scheduled report says now that it did not say at the last run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from savings_kit.errors import InputError
from savings_kit.finding_codes import declared
from savings_kit.io.tables import json_text
from savings_kit.reports import manifest
from savings_kit.stored import upgrade

ANSWERS: Mapping[str | None, str] = {"yes": "yes", "no": "no", "open": "inconclusive", None: ""}


@dataclass(frozen=True)
class Said:
    answer: str
    doubts: tuple[str, ...]  # their codes
    heading: str


def said_in(folder: Path) -> Said | None:
    """None where there is no report, or it cannot be read."""
    try:
        stored, result = manifest.read(folder), json_text.read_document(folder / manifest.RESULT)
        doubts = dict.fromkeys(each["code"] for each in result["findings"] if each.get("is_doubt"))
        return Said(ANSWERS[stored["answer"]], tuple(doubts), upgrade.first_screen(stored, result)["heading"])
    except (InputError, KeyError, TypeError, ValueError, AttributeError):
        return None


def change(before: Said | None, now: Said | None) -> str:
    """It goes on from the report's name. A new doubt counts too, since an open answer would hide a dead feed."""
    if before is None or now is None:
        return ""
    if before.answer != now.answer:
        return f"was {before.answer}, and is now {now.answer}. {now.heading}"
    if new := [declared(code).doubt for code in now.doubts if code not in before.doubts]:
        return f"is still {now.answer}, but has a new doubt: {' and '.join(new)}."
    return ""
