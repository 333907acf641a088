"""What differs between a stored result and the same result computed again."""

from collections.abc import Mapping, Sequence
from typing import Any

from savings_kit import wording
from savings_kit.finding_codes import declared
from savings_kit.stats.arrays import ROUNDING

_NAMES = ("name", "case", "arm", "tenant", "model")  # the user's words, which no release rewords
_NOISE = 1e-15  # a figure that should be zero has no scale of its own


class Differences:
    """Sentences on what differs. Unless it is `exact`, words may differ and the new result may have more keys.

    Attributes:
        figures: All that was not reproduced.
        new_doubts, new_findings: By code, the doubts and the other findings that the stored result lacks.
    """

    def __init__(self, stored: Mapping[str, Any], now: Mapping[str, Any], *, exact: bool) -> None:
        self._exact = exact
        self.figures: list[str] = []
        self.new_doubts: dict[str, str] = {}
        self.new_findings: dict[str, str] = {}
        self._compare_fields("", stored, now)

    def _compare(self, key: str, stored: Any, now: Any, scale: float) -> None:
        if isinstance(stored, Mapping) and isinstance(now, Mapping):
            self._compare_fields(key, stored, now)
        elif key.endswith("findings") and _are_findings(stored) and _are_findings(now):
            self._compare_findings(key, stored, now)
        elif isinstance(stored, list) and isinstance(now, list):
            self._compare_items(key, stored, now)
        elif not _is_same(stored, now, scale) and (self._exact or not _may_change(key, stored, now)):
            self.figures.append(f"{key} is {stored!r:.80} in the report, and {now!r:.80} now.")

    def _compare_fields(self, key: str, stored: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        ends = [abs(end) for name in ("value", "low", "high") if isinstance(end := now.get(name), float)]
        for name in {**stored, **now} if self._exact else stored:
            self._compare(
                f"{key}.{name}".lstrip("."), stored.get(name), now.get(name), max(ends, default=0.0)
            )

    def _compare_items(self, key: str, stored: Sequence[Any], now: Sequence[Any]) -> None:
        if len(stored) != len(now):
            items = wording.count(len(stored), "item")
            self.figures.append(f"{key} has {items} in the report, and {len(now):,} now.")
            return
        for at, (before, after) in enumerate(zip(stored, now, strict=True)):
            self._compare(f"{key}[{at}]", before, after, 0.0)

    def _compare_findings(self, key: str, stored: Sequence[Any], now: Sequence[Any]) -> None:
        """By code, since a new finding may stand anywhere among the others."""
        unmatched = list(now)
        for before in stored:
            after = next((each for each in unmatched if each["code"] == before["code"]), None)
            if after is None:
                self.figures.append(f"{key} has {before['code']!r:.80} in the report, and not now.")
                continue
            self._compare_fields(f"{key}[{before['code']}]", before, after)
            if before.get("is_doubt") or not after["is_doubt"]:  # or else it has become a doubt
                unmatched.remove(after)
        for new in unmatched:
            code = new["code"]
            if new["is_doubt"] or declared(code).weakness:
                self.new_doubts.setdefault(code, f"New doubt, {code}: {new['text']}")
            else:
                self.new_findings.setdefault(code, f"New finding, {code}: {new['text']}")


def _are_findings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, Mapping) and "code" in each for each in value)


def _may_change(key: str, stored: Any, now: Any) -> bool:
    """Say whether it is a version's number or a sentence, which another release may change with no figure changing."""
    name = key.rpartition(".")[2]
    are_sentences = all(isinstance(each, str) and " " in each for each in (stored, now))
    return name in ("format_version", "method_version") or (are_sentences and name not in _NAMES)


def _is_same(stored: Any, now: Any, scale: float) -> bool:
    if isinstance(stored, float) and isinstance(now, float):
        return abs(stored - now) <= max(ROUNDING * max(abs(now), scale), _NOISE)
    return bool(stored == now)
