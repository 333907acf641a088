"""Set each value that an export states beside what its own runs give."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from savings_kit import checks
from savings_kit.auditing import statements
from savings_kit.auditing.statements import Meaning, Printed
from savings_kit.auditing.tolerance import Tolerance, figures_of
from savings_kit.comparison.compare import Comparison
from savings_kit.comparison.verdict import verdict_in_doubt
from savings_kit.findings import Finding
from savings_kit.io.formats import stated
from savings_kit.io.formats.exports import Export
from savings_kit.io.tables.privacy import safe_name
from savings_kit.reasons import IN_DOUBT
from savings_kit.stats.arrays import ROUNDING

AGREES, DIFFERS, SETTING, NOT_UNDERSTOOD = "agrees", "differs", "setting", "not understood"

_PUBLISHED = "published."
_FIGURES = re.compile(r"cases|(baseline|variant|change)\.(?!name$).*")
_DESCRIPTIVE = re.compile(
    r"format|format_version|method_version|grading|simulated|gate|(findings?|challenges)(\..*)?|verdict\.(text|\w+_needed)"
)
_BY_THE_METHOD = re.compile(r"^(verdict|is_saving)|\.(low|high)$")
_VERDICT_WORDS = {"verdict", "is", "saving", "measured", "reason", "reasons", "label", "outcome", "status"}
_ENDS_AND_ARMS = {"low", "high", "baseline", "variant"}


@dataclass(frozen=True)
class Reproduction:
    checks: pd.DataFrame
    findings: list[Finding]

    @property
    def differences(self) -> pd.DataFrame:
        return self.checks[self.checks["status"] == DIFFERS]


def reproduce(export: Export, result: Comparison) -> Reproduction:
    """`result` is the comparison of the export's runs, under its own settings."""
    own, published = dict(export.stated), {}
    if is_ours := stated.is_ours(own):
        published = {
            key.removeprefix(_PUBLISHED): own.pop(key) for key in export.stated if key.startswith(_PUBLISHED)
        }
    checker = _Checker(export, own, result, is_ours=is_ours)
    rows = checker.rows()
    if published:
        rows += _Checker(export, published, result.published, is_ours=True).rows(_PUBLISHED)
    table = pd.DataFrame(rows, columns=["key", "stated", "recomputed", "status"], dtype=object)
    if unknown := table["key"][table["status"] == NOT_UNDERSTOOD].tolist():
        text = (
            f"These stated values were not understood, so they were not checked: {checks.listing(unknown)}."
        )
        checker.findings.append(Finding("not_understood", text))
    return Reproduction(table, list(dict.fromkeys(checker.findings)))


def without_prompts(key: str, value: Any) -> Any:
    """A file may state prompts, as an older export does in its list of excluded runs."""
    if isinstance(value, list):
        return (
            len(value)
            if any(isinstance(each, dict) for each in value)
            else [without_prompts(key, each) for each in value]
        )
    return safe_name(value, key) if isinstance(value, str) and "verdict" not in key else value


class _Checker:
    def __init__(
        self, export: Export, values: Mapping[str, Any], result: Comparison, *, is_ours: bool
    ) -> None:
        self.findings: list[Finding] = []
        self._export, self._result, self._ours = export, result, is_ours
        self._is_other_version = is_ours and str(values.get("method_version")) != str(result.method_version)
        # Doubts come and go with `accept` and with releases, so the verdict is checked as the runs alone give it.
        self._is_in_doubt = IN_DOUBT in (values.get("verdict"), values.get("verdict.reason"))
        self._tolerance = Tolerance(export.runs, result)
        self._arms = {} if is_ours else {"baseline": result.baseline.name, "variant": result.variant.name}
        self._statements = list(values.items() if is_ours else statements.with_ends_apart(values))
        self._figures = figures_of(result)
        self._keys = {statements.meaning(key, {}): key for key in self._figures if _FIGURES.fullmatch(key)}
        self._alike: dict[Meaning, list[Printed]] = defaultdict(list)
        for key, value in self._statements:
            if number := statements.printed(value):
                self._alike[statements.meaning(key, self._arms) - _ENDS_AND_ARMS].append(number)

    def rows(self, prefix: str = "") -> list[tuple[str, Any, Any, str]]:
        """Each key, its stated and its recomputed value, and the status."""
        rows = []
        for key, value in self._statements:
            if not _DESCRIPTIVE.fullmatch(key):
                ours, status = self.check(key, value)
                if status == DIFFERS and self._is_other_version and _BY_THE_METHOD.search(key):
                    ours, status = None, NOT_UNDERSTOOD
                rows.append((prefix + key, without_prompts(key, value), ours, status))
        return rows

    def check(self, key: str, value: Any) -> tuple[Any, str]:
        """The recomputed value, and the status."""
        if stated.is_setting(key.partition("#")[0]):
            used = self._ours or getattr(self._export, stated.setting_name(key), True) is not None
            return None, SETTING if used or statements.is_blank(value) else NOT_UNDERSTOOD
        if self._ours and key in ("rows", "excluded"):
            return self._count(key, value)
        if self._ours and key in ("verdict.cost", "verdict.quality"):
            answer = getattr(self._result.verdict, key.partition(".")[2])
            return answer, _status(value == answer)
        words = statements.meaning(key, self._arms)
        if words <= _VERDICT_WORDS and words & {"verdict", "saving", "reason"}:
            return self._verdict(words, value)
        return self._number(words, value)

    def _count(self, key: str, value: Any) -> tuple[Any, str]:
        ours = len(self._export.runs if key == "rows" else self._result.excluded)
        return ours, _status(str(len(value) if isinstance(value, list) else value) == str(ours))

    def _number(self, words: Meaning, value: Any) -> tuple[Any, str]:
        number = statements.printed(value)
        in_percent = "percent" in words or (number is not None and number.is_percent)
        relative = {"relative"} if in_percent and "change" in words and "rate" not in words else set()
        ours_key = self._keys.get(words - {"percent"} | relative)
        if ours_key is None or (number is None and not statements.is_blank(value)):
            return None, DIFFERS if self._ours and ours_key else NOT_UNDERSTOOD
        return self._figure(ours_key, words, number, in_percent)

    def _verdict(self, words: Meaning, value: Any) -> tuple[Any, str]:
        verdict = self._result.before_doubts
        if self._is_in_doubt:
            verdict = verdict_in_doubt(verdict, "")
        ours = (
            list(verdict.reasons)
            if "reasons" in words
            else verdict.is_saving
            if "saving" in words
            else verdict.reason
        )
        stated_saving = statements.says_saving(value[0] if isinstance(value, list) and value else value)
        if self._ours:
            return ours, _status(stated_saving == ours if isinstance(ours, bool) else value == ours)
        if stated_saving is None:
            return None, NOT_UNDERSTOOD
        if stated_saving != verdict.is_saving and self._tolerance.allows_verdict(stated_saving):
            text = (
                "The stated verdict is not the recomputed one, but the result is so close to the line that another "
                'seed, or the other reading of "the wider interval", could give it. More cases would settle it.'
            )
            self.findings.append(Finding("seed_sensitive", text))
            return ours, AGREES
        return ours, _status(stated_saving == verdict.is_saving)

    def _figure(self, key: str, words: Meaning, number: Printed | None, in_percent: bool) -> tuple[Any, str]:
        ours, (measure, _, end) = self._figures[key], key.rpartition(".")
        if ours is None and end in ("low", "high") and self._figures[f"{measure}.value"] is not None:
            ours = -math.inf if end == "low" else math.inf
        if number is None:
            return ours, _status(ours is None or math.isinf(ours)) if self._ours else NOT_UNDERSTOOD
        if ours is None:
            return None, DIFFERS
        if self._ours or isinstance(ours, int):
            return ours, _status(abs(number.value - ours) <= ROUNDING * self._scale(key, ours) < math.inf)
        is_share = "rate" in words or "relative" in key
        scales = (100,) if in_percent else (1, 100) if is_share else (1,)
        slack = self._last_digit(words, number) / 2
        return ours, _status(
            any(
                low * scale - slack <= number.value <= high * scale + slack
                for low, high in self._tolerance.ranges(key, ours)
                for scale in scales
            )
        )

    def _scale(self, key: str, ours: float) -> float:
        """A change is a difference, so its rounding is that of the arms' figures."""
        if not key.startswith("change."):
            return abs(ours)
        arms = (f"{arm}.{key.partition('.')[2].rpartition('.')[0]}.value" for arm in ("baseline", "variant"))
        return float(max(abs(ours), *(self._figures.get(arm, 1) or 0 for arm in arms)))

    def _last_digit(self, words: Meaning, number: Printed) -> float:
        """Writers drop trailing zeros, so 0.9 beside 0.8765 was good to four digits too."""
        alike = self._alike[words - _ENDS_AND_ARMS]
        by_digits = number.unit * 10.0 ** (number.digits - max(other.digits for other in alike))
        finest = max(min(other.unit for other in alike), by_digits if number.value else 0)
        return min(number.unit, finest) + 2 * ROUNDING * abs(number.value)


def _status(agrees: bool) -> str:
    return AGREES if agrees else DIFFERS
