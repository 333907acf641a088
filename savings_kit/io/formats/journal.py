"""The journal of a comparison that we ran: a header, then one event a line. docs/formats.md describes it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from savings_kit import wording
from savings_kit.errors import InputError
from savings_kit.io import files
from savings_kit.io.costs import spend
from savings_kit.io.formats import stated
from savings_kit.io.formats.exports import with_settings
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs.table import SourceRuns, load_table
from savings_kit.io.tables import json_text
from savings_kit.io.tables.table import from_records
from savings_kit.results import Finding

FORMAT, FORMAT_VERSION = "savings-kit/journal", 1
ARMS = ("baseline", "variant")
TIMEOUT = "timeout"  # a run's reason

_OPENING = f'{{"format": "{FORMAT}"'.encode()


@dataclass
class Journal:
    """What the events so far add up to."""

    source: str
    header: Mapping[str, Any]
    runs: dict[str, dict[str, Any]] = field(default_factory=dict)  # by run ID
    stopped: str | None = "unfinished"
    why: str = ""
    budget: float = 0.0
    exhausted: float | None = None  # the budget at which money last stopped the comparison
    _unfinished: dict[str, float] = field(default_factory=dict)
    _lost: float = 0.0

    def add(self, event: Mapping[str, Any]) -> None:
        kind = event["event"]
        if kind == "start":
            self._lost, self._unfinished = self.lost, {}
            self.budget, self.stopped = float(event["budget"]), "unfinished"
        elif kind == "spend":
            self._unfinished[event["run_id"]] = self._unfinished.get(event["run_id"], 0.0) + event["cost"]
        elif kind == "run":
            self._add_run(event)
        elif kind == "end":
            self.stopped, self.why = event["stopped"], event["why"]
        else:
            raise ValueError
        if "budget" in (event.get("status"), event.get("stopped")):
            self.exhausted = self.budget

    def _add_run(self, run: Mapping[str, Any]) -> None:
        if earlier := self.runs.get(run["run_id"]):
            if earlier["status"] != "budget":
                raise InputError(f"{self.source}: the run {run['run_id']!r} is in it twice. Remove one line.")
            self._lost += earlier["charged"]
        self._unfinished.pop(run["run_id"], None)
        self.runs[run["run_id"]] = {**run, "charged": float(run["charged"]), "status": run["status"]}

    @property
    def lost(self) -> float:
        """The spend of attempts that are in no run: those interrupted, and those cut short and then made again."""
        return self._lost + math.fsum(self._unfinished.values())

    @property
    def spent(self) -> float:
        return self.lost + math.fsum(run["charged"] for run in self.runs.values())

    def source_runs(self, options: Mapping[str, Any]) -> SourceRuns:
        if not self.runs:
            raise InputError(
                f"{self.source}: no run has finished yet. Start the comparison again to resume it."
            )
        loaded = load_table(
            from_records(list(self.runs.values()), self.source),
            options,
            stored=Provenance(grading=self._grading()),
        )
        with spend.written_by("savings_kit", self.source):
            values = {
                "method_version": 1,
                **self.header["settings"],
                "comparison_id": self.header["comparison_id"],
            }
            facts = {
                "baseline": ARMS[0],
                "variant": ARMS[1],
                "currency": self.header["currency"],
                "stopped": self.stopped,
            }
            loaded.provenance.findings += self._findings()
            return with_settings(loaded, stated.settings(values, self.source) | facts)

    def _grading(self) -> str | None:
        if self.header.get("settings", {}).get("ungraded"):
            return "none"
        ended_well = [run for run in self.runs.values() if run["status"] == "ok"]
        is_scored = any(run.get("score") is not None for run in ended_well)
        return "score" if is_scored and all(run.get("passed") is None for run in ended_well) else None

    def _findings(self) -> list[Finding]:
        found = [Finding(item["code"], item["text"]) for item in self.header["findings"]]
        if self.stopped:
            done = sum(run["status"] != "budget" for run in self.runs.values())
            why = "It is still running, or was interrupted; the same call resumes it."
            text = (
                f"The comparison is judged on {done:,} of its {self.header['planned_runs']:,} planned runs. "
                f"{why if self.stopped == 'unfinished' else self.why}"
            )
            found.append(Finding(f"stopped_{self.stopped}", text))
        if self.lost:
            text = (
                f"At least {wording.money(self.lost, self.header['currency'], total=True)} more was spent outside "
                "the finished runs. It counts against the budget, and for neither arm."
            )
            found.append(Finding("unfinished_spend", text))
        if gaps := sorted({gap for run in self.runs.values() for gap in run.get("unaccounted", ())}):
            found.append(Finding("usage_unaccounted", f"Some usage is in no cost: {'; '.join(gaps[:5])}."))
        if late := sum(run.get("reason") == TIMEOUT for run in self.runs.values()):
            text = f"{wording.count(late, 'run')} timed out. What a run had not recorded by then is not in its cost."
            found.append(Finding("timeouts", text))
        return found


def is_header(document: object) -> bool:
    return isinstance(document, dict) and document.get("format") == FORMAT


def is_journal(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return stream.read(len(_OPENING)) == _OPENING
    except OSError:
        return False


def whole_lines(data: bytes) -> bytes:
    """An event counts once its line has ended. A kill can leave part of the last one."""
    return data[: data.rfind(b"\n") + 1]


def read(path: Path) -> Journal:
    text, _ = files.decode(whole_lines(files.read_bytes(path)), str(path))
    return from_events(json_text.parse_json(text, str(path)), str(path))


def from_events(numbered: Sequence[tuple[int, Any]], source: str) -> Journal:
    (_, header), *events = numbered
    files.check_version(header.get("format_version"), FORMAT_VERSION, source)
    journal = Journal(source, header)
    for line, event in events:
        with spend.written_by("savings_kit", f"{source}, line {line}"):
            journal.add(event)
    return journal
