"""What every importer does alike: grade a run by its scores, gather runs and findings, and check them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from savings_kit import checks, wording
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding, with_cure
from savings_kit.option_declaration import resolved
from savings_kit.options import ReadOptions
from savings_kit.prices.apply import request_table
from savings_kit.prices.spend import Request, Spend, unaccounted
from savings_kit.runs.table import SourceRuns, as_columns, load_table, of_scorers
from savings_kit.tables.table import from_records

APPLIED_OPTIONS = ("scorer", "threshold", "passing", "score_range", "ungraded", "where", "keep")


class Batch:
    """The runs of one file or folder."""

    def __init__(self, source: str, options: ReadOptions) -> None:
        self.source, self.scorer = source, options.scorer
        self._options = resolved(ReadOptions, options)
        self.threshold = self._options["threshold"]
        self.by_rating = bool(self._options["passing"])
        self.by_score = (
            self.by_rating or self.threshold is not None or self._options["score_range"] is not None
        )
        self._rows: list[dict[str, Any]] = []
        self._chosen: str | None = None  # the scorer
        self._scores: list[Mapping[str, Any]] = []  # all of each run's
        self._requests: dict[int, Sequence[Request]] = {}
        self.unknown_usage: set[str] = set()  # fields that are not zero, and not understood
        self._findings: list[Finding] = []
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._repeats: Counter[tuple[Any, str]] = Counter()

    def choose_scorer(self, names: Sequence[str], default: str | None = None) -> str | None:
        """The user's scorer; else the only one; else the tool's `default`, and a finding says so."""
        self._chosen = self._scorer_among(names, default)
        return self._chosen

    def _scorer_among(self, names: Sequence[str], default: str | None) -> str | None:
        if self.scorer is not None:
            if self.scorer not in names:
                raise ConfigurationError(
                    f"{self.source}: there is no scorer {self.scorer!r}.{checks.suggestion(self.scorer, names)} "
                    f"The scorers are {checks.listing(names) or 'none'}."
                )
            return self.scorer
        if len(names) < 2 or self._options["ungraded"]:
            return next(iter(names), None)
        scorers, choose = f"the scorers are {checks.listing(names)}.", "Choose one with scorer= or --scorer."
        if default not in names:
            raise InputError(f"{self.source}: {scorers} {choose}")
        self.note("scorer_chosen", f"passes are judged by {default!r}, and {scorers}", choose)
        return default

    def passes(self, score: Any) -> Any:
        """Whether a full score was reached. Where the user has a rule for the scores, they are left to the table."""
        if self.by_score or self._options["ungraded"]:
            return score
        if score is None or math.isnan(score):
            return None
        if not 0 <= score <= 1:
            raise InputError(
                f"{self.source}: a score is {score:g}, which is outside 0 to 1. Say what passes with threshold= "
                "or --threshold, or compare the scores with score_range= or --score-range."
            )
        if 0 < score < 1:
            self.count(
                "partial_scores",
                "had a partial score, which fails.",
                "Change that with threshold= or --threshold.",
            )
        return score == 1

    def has_passed(self, grade: Any) -> bool:
        """For what `passes` gave."""
        if self.threshold is not None:
            return grade is not None and bool(grade >= self.threshold)
        return bool(grade)

    def add(
        self,
        case: object,
        spend: Spend,
        requests: Sequence[Request] = (),
        scores: Mapping[str, Any] | None = None,
        **columns: Any,
    ) -> None:
        """A run without a `repeat` is numbered in the order of adding. `scores` are by every scorer's name."""
        if not isinstance(case, str | int):
            raise TypeError
        self._repeats[key := (columns.get("arm"), str(case))] += 1
        if requests:
            self._requests[len(self._rows)] = requests
        self._scores.append(scores or {})
        given = {name: value for name, value in columns.items() if value is not None or name == "passed"}
        self._rows.append({"case": str(case), "repeat": self._repeats[key], **spend._asdict(), **given})

    def note(self, code: str, text: str, cure: str = "") -> None:
        self._findings.append(with_cure(code, f"In {Path(self.source).name}, {text}", cure))

    def count(self, code: str, text: str, cure: str = "") -> None:
        """Note something of one run. `text` goes on from the number of such runs."""
        self._counts[code, text, cure] += 1

    def loaded(self, label: str | None = None, checksums: Mapping[str, str] | None = None) -> SourceRuns:
        """`label` names the arm of a source that is one arm."""
        for (code, text, cure), runs in self._counts.items():
            self.note(code, f"{wording.count(runs, 'run')} {text}", cure)
        options = {name: self._options[name] for name in APPLIED_OPTIONS if name != "scorer"}
        heading = self.scorer or "score" if self.by_score else "passed"
        rows = [
            {heading if name == "passed" else name: value for name, value in row.items()}
            for row in self._rows
        ]
        columns = {} if options["ungraded"] else {"columns": {"passed": heading}}
        loaded = load_table(from_records(rows, self.source), options | columns, needs_arm=False)
        loaded = self._with_other_scorers(loaded)
        loaded.provenance.columns.clear()
        loaded.provenance.findings += [
            *self._findings,
            *unaccounted(self.unknown_usage, Path(self.source).name),
        ]
        loaded.provenance.currency = "$"
        return replace(
            loaded.with_requests(request_table(self._requests)), label=label, checksums=checksums or {}
        )

    def _with_other_scorers(self, loaded: SourceRuns) -> SourceRuns:
        """They are rivals of the chosen one, unless the user chose it."""
        others = [
            {name: score for name, score in self._scores[row].items() if name != self._chosen}
            for row in (loaded.rows if self.scorer is None else ())
        ]
        chosen = None if self.by_rating else self._chosen
        rivals = of_scorers(loaded.data, loaded.provenance.grading, chosen, others)
        for name, column in as_columns(rivals).items():
            loaded = loaded.with_text(name, column)
        return loaded
