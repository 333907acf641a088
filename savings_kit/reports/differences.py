"""What differs between a stored result and the same result computed again."""

from collections.abc import Mapping, Sequence
from typing import Any

from savings_kit import wording
from savings_kit.finding_codes import declared
from savings_kit.stats.arrays import ROUNDING

_PROSE = ("text", "assumptions", "cost_source", "pass_rate_source")  # a later release may word these better
_NOISE = 1e-15  # a figure that should be zero has no scale of its own
_HELD_OPEN = {"manifest.answer": "open", "outcome": "fragile"}  # what a doubt turns each into


class Differences:
    """Sentences on what differs. Keys that only the new result has were added by a later release.

    Attributes:
        figures: All that was not reproduced.
        new_findings: One for each code that the stored result lacks.
        held_open: The answers that changed because a new finding casts doubt on them.
    """

    def __init__(self, stored: Any, now: Mapping[str, Any]) -> None:
        self._changed: dict[str, str] = {}  # by key
        self._new: dict[str, str] = {}  # by code
        self._open: list[str] = []
        self._has_new_doubt = False
        self._compare("", stored, now, 0.0)
        excused = self._open if self._has_new_doubt else []
        self.figures = [text for key, text in self._changed.items() if key not in excused]
        self.new_findings = [f"New finding, {code}: {text}" for code, text in self._new.items()]
        self.held_open = [f"With the new findings, {self._changed[key]}" for key in excused]

    def _compare(self, key: str, stored: Any, now: Any, scale: float) -> None:
        if isinstance(stored, Mapping) and isinstance(now, Mapping):
            self._compare_fields(key, stored, now)
        elif isinstance(stored, list) and isinstance(now, list):
            self._compare_items(key, stored, now)
        elif not _is_same(stored, now, scale):
            self._changed[key] = (
                f"{key or 'The result'} is {stored!r:.80} in the report, and {now!r:.80} now."
            )
            if key in _HELD_OPEN and now == _HELD_OPEN[key]:
                self._open.append(key)

    def _compare_fields(self, key: str, stored: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        ends = [abs(end) for name in ("value", "low", "high") if isinstance(end := now.get(name), float)]
        for name, value in stored.items():
            inner = f"{key}.{name}".lstrip(".")
            if name == "findings" and _are_findings(value) and _are_findings(now.get(name)):
                self._compare_findings(inner, value, now[name])
            elif name not in _PROSE or not isinstance(value, str):
                self._compare(inner, value, now.get(name), max(ends, default=0.0))

    def _compare_items(self, key: str, stored: Sequence[Any], now: Sequence[Any]) -> None:
        if len(stored) != len(now):
            items = wording.count(len(stored), "item")
            self._changed[key] = f"{key} has {items} in the report, and {len(now):,} now."
            return
        for at, (before, after) in enumerate(zip(stored, now, strict=True)):
            self._compare(f"{key}[{at}]", before, after, 0.0)

    def _compare_findings(self, key: str, stored: Sequence[Any], now: Sequence[Any]) -> None:
        """By code, since a new finding may stand anywhere among the others."""
        unmatched = list(now)
        for before in stored:
            inner = f"{key}[{before['code']}]"
            after = next((each for each in unmatched if each["code"] == before["code"]), None)
            if after is None:
                self._changed[inner] = f"{key} has {before['code']!r:.80} in the report, and not now."
            else:
                unmatched.remove(after)
                self._compare_fields(inner, before, after)
        for new in unmatched:
            self._new.setdefault(new["code"], new["text"])
            if new["is_doubt"] or declared(new["code"]).weakness:
                self._has_new_doubt = True


def _are_findings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, Mapping) and "code" in each for each in value)


def _is_same(stored: Any, now: Any, scale: float) -> bool:
    if isinstance(stored, float) and isinstance(now, float):
        return abs(stored - now) <= max(ROUNDING * max(abs(now), scale), _NOISE)
    return bool(stored == now)
