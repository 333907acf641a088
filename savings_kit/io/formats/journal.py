"""The journal of a comparison that we ran: a header, then one event a line. docs/formats.md describes it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from savings_kit import schema
from savings_kit.errors import InputError
from savings_kit.io import files
from savings_kit.io.costs import spend
from savings_kit.io.tables import json_text
from savings_kit.stats.multiplicity import confidence_of_each

FORMAT, FORMAT_VERSION = "savings-kit/journal", 2
ARMS = ("baseline", "variant")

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
    broken: str | None = None  # the arm whose runs all raised
    looked: int = 0  # how many early looks were taken
    dropped: dict[str, tuple[str, int]] = field(default_factory=dict)  # by variant: why, and at which look
    _unfinished: dict[str, float] = field(default_factory=dict)
    _lost: float = 0.0
    _commands: set[str] = field(default_factory=set)  # the runs whose command has begun, and not ended
    _cut_off: int = 0
    cut_short: list[tuple[str, float]] = field(default_factory=list)  # each such attempt's arm and spend
    requests_cut_off: int = 0  # by an outage, after they were sent

    @property
    def arms(self) -> list[str]:
        """The baseline's name, and then each variant's."""
        return list(self.header.get("arms", ARMS))

    @property
    def is_one_arm(self) -> bool:
        return len(self.arms) == 1

    @property
    def stored(self) -> Mapping[str, Any]:
        """The baseline's `runs` and what is known of them, where those were made earlier. Otherwise it is empty."""
        stored: Mapping[str, Any] = self.header.get("stored", {})
        return stored

    @property
    def arms_run(self) -> list[str]:
        """Those whose runs are this journal's events."""
        return self.arms[1:] if self.stored else self.arms

    @property
    def looks(self) -> list[int]:
        """After how many pairs it is judged, if it may stop early."""
        return list(self.header.get("looks", ()))

    @property
    def shares(self) -> tuple[float, ...]:
        return tuple(pairs / self.looks[-1] for pairs in self.looks)

    @property
    def confidence(self) -> float:
        """Of each variant's comparison, so that all hold together."""
        together: float = self.header["settings"]["confidence"]
        return together if len(self.arms) <= 2 else confidence_of_each(together, len(self.arms) - 1)

    def has_worked(self, run: Mapping[str, Any]) -> bool:
        """Whether it ended well, with a cost, and with a grade if one is needed."""
        is_graded = run.get("passed") is not None or run.get("score") is not None
        has_cost = run["status"] == "ok" and run.get("cost") is not None
        return has_cost and bool(is_graded or self.header["settings"].get("ungraded"))

    @property
    def working_arms(self) -> set[str]:
        return {run["arm"] for run in self.runs.values() if self.has_worked(run)}

    def add(self, event: Mapping[str, Any]) -> None:
        kind = event["event"]
        if kind == "start":
            self._lost, self._unfinished = self.lost, {}
            self._cut_off, self._commands = self.cut_off, set()
            self.budget, self.stopped = float(event["budget"]), "unfinished"
        elif kind == "spend":
            self._add_spend(event["run_id"], event["cost"])
        elif kind == "run":
            self._add_run(event)
        elif kind == "end":
            self.stopped, self.why, self.broken = event["stopped"], event["why"], event.get("arm")
        elif kind == "look":
            self.looked = event["look"] + 1
            self.dropped |= {name: (why, event["look"]) for name, why in event["stops"].items()}
        elif kind == "amend":
            self.header, self.stopped, self.broken = {**self.header, **event["header"]}, "unfinished", None
            for run_id in [key for key, run in self.runs.items() if run["arm"] in event["again"]]:
                self._lost += self.runs.pop(run_id)["charged"]
        else:
            raise ValueError
        if "budget" in (event.get("status"), event.get("stopped")):
            self.exhausted = self.budget

    def _add_spend(self, run_id: str, cost: float) -> None:
        """A request that was in flight when its run timed out is that run's. Its tokens are not known."""
        run = self.runs.get(run_id)
        if not cost:
            self._commands.add(run_id)
        elif run and run.get("reason") == schema.TIMEOUT:
            run |= dict.fromkeys(schema.TOKEN_COLUMNS)
            run |= {"cost": (run["cost"] or 0) + cost, "charged": run["charged"] + cost}
        else:
            self._unfinished[run_id] = self._unfinished.get(run_id, 0.0) + cost

    def _add_run(self, run: Mapping[str, Any]) -> None:
        if earlier := self.runs.get(run["run_id"]):
            if not is_to_be_made_again(earlier):
                raise InputError(f"{self.source}: the run {run['run_id']!r} is in it twice. Remove one line.")
            self._lost += earlier["charged"]
        if run["status"] == "budget":
            self.cut_short.append((run["arm"], float(run["charged"])))
        self.requests_cut_off += run.get("cut_off", 0)
        self._unfinished.pop(run["run_id"], None)
        self._cut_off += (
            run["run_id"] in self._commands and run["status"] == "skipped" and run["cost"] is None
        )
        self._commands.discard(run["run_id"])
        self.runs[run["run_id"]] = {**run, "charged": float(run["charged"])}

    @property
    def cut_off(self) -> int:
        """How many commands have not said what they spent: those interrupted, and some that met an outage."""
        return self._cut_off + len(self._commands)

    @property
    def lost(self) -> float:
        """The spend of attempts that are in no run: those interrupted, and those cut short and then made again."""
        return self._lost + math.fsum(self._unfinished.values())

    @property
    def spent(self) -> float:
        return self.lost + math.fsum(run["charged"] for run in self.runs.values())


def version_for(header: Mapping[str, Any]) -> int:
    """The oldest that is read rightly. A reader of version 1 takes every journal for arms that ran side by side."""
    return 2 if "stored" in header or len(header["arms"]) == 1 else 1


def is_to_be_made_again(run: Mapping[str, Any]) -> bool:
    return bool(run["status"] == "budget" or run.get("again"))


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
