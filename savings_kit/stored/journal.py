"""The journal of a comparison that we ran: a header, then one event a line. docs/formats.md describes it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from savings_kit import schema, wording
from savings_kit.errors import InputError
from savings_kit.findings import Finding, from_stored, with_cure
from savings_kit.prices import spend
from savings_kit.runs.table import SourceRuns, load_table
from savings_kit.stats import looks
from savings_kit.stats.intervals import confidence_of_each
from savings_kit.stored import upgrade
from savings_kit.stored.export import stated_settings, with_settings
from savings_kit.tables import files
from savings_kit.tables.documents import parse_json
from savings_kit.tables.privacy import short_name
from savings_kit.tables.provenance import Provenance
from savings_kit.tables.table import from_records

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
    return from_events(parse_json(text, str(path)), str(path))


def from_events(numbered: Sequence[tuple[int, Any]], source: str) -> Journal:
    (_, header), *events = numbered
    files.check_version(header.get("format_version"), FORMAT_VERSION, source)
    journal = Journal(source, header)
    for line, event in events:
        with spend.written_by("savings_kit", f"{source}, line {line}"):
            journal.add(event)
    return journal


_MOST_CUT_AWAY = 0.02  # of an arm's cost
_BEYOND_CHANCE = 2.58  # standard errors, which equal arms pass once in 100 times

Row = Mapping[str, Any]


def of(journal: Journal, variant: str | None) -> list[Finding]:
    own = [*_about_looks(journal, variant), *_about_the_runs(journal), *_runaways(journal, variant)]
    if journal.is_one_arm:
        own = [_ran_alone(journal), *own]
    elif journal.stored:
        own = [_about_stored_baseline(journal), *own, *map(from_stored, journal.stored["findings"])]
    if journal.header["settings"].get("ungraded"):  # nothing is said of quality
        return [found for found in own if found.code != "not_graded"]
    return own


def about_unmeasured_spend(rows: Sequence[Row], arms: Sequence[str]) -> Iterator[Finding]:
    """Spend that is known to be missing is a doubt where the arms do not miss it alike."""
    counted = [row for row in rows if row["status"] in ("ok", "error")]
    baseline, *variants = ([row for row in counted if row["arm"] == arm] for arm in arms)
    for name, variant in zip(arms[1:], variants, strict=True):
        if not baseline or not variant:
            continue
        if _mean(variant, _timed_out) > _mean(baseline, _timed_out):
            fact = f"{name} timed out more often than {arms[0]}, and what such a run had not recorded is in no cost."
            yield with_cure("usage_unaccounted", fact, "Run it again with a longer timeout.")
        if _mean(variant, _cut_off) > _mean(baseline, _cut_off) + _MOST_CUT_AWAY:
            fact = f"{name} had more requests cut off than {arms[0]}. They may have been billed, and are in no cost."
            yield Finding("usage_unaccounted", fact)
        if _excess(baseline, variant, "provider_tool_calls") > _BEYOND_CHANCE:
            fact = f"{name} called the provider's own tools more than {arms[0]}, and their fees may be in no cost."
            yield Finding("usage_unaccounted", fact)
        if abs(excess := _excess(baseline, variant, "stub_calls")) > _BEYOND_CHANCE:
            fact = (
                f"{name} called stubbed tools {'more' if excess > 0 else 'less'} often than {arms[0]}, and the "
                "tokens of their real results are in no cost."
            )
            yield with_cure(
                "usage_unaccounted", fact, "List those that change nothing in read_only (--read-only)."
            )


def _timed_out(row: Row) -> bool:
    """With a cost that looks whole, since an unknown one is not taken at its word anyway."""
    return row.get("reason") == schema.TIMEOUT and row.get("cost") is not None


def _cut_off(row: Row) -> float:
    return float(row.get("cut_off") or 0)


def _mean(rows: Sequence[Row], value: Callable[[Row], float]) -> float:
    return sum(map(value, rows)) / len(rows)


def _excess(baseline: Sequence[Row], variant: Sequence[Row], count: str) -> float:
    """How many standard errors the variant's count is above the baseline's, over the pairs that have both."""
    before, after = (
        {(row["case"], row["repeat"]): float(row[count]) for row in rows if row.get(count) is not None}
        for rows in (baseline, variant)
    )
    differences = [after[pair] - before[pair] for pair in before.keys() & after.keys()]
    return sum(differences) / (math.hypot(*differences) or 1)


def _money(journal: Journal, amount: float) -> str:
    return wording.money(amount, journal.header["currency"], total=True)


def _ran_alone(journal: Journal) -> Finding:
    began = datetime.fromisoformat(journal.header["started_at"])
    name = Path(journal.source).name
    return Finding(
        "ran_alone",
        f"The runs of {name} date from {began:%Y-%m-%d %H:%M} UTC, and no version ran side by side.",
    )


def _about_stored_baseline(journal: Journal) -> Finding:
    """The age is as of the comparison's start, so that a journal always reads the same."""
    age = "of unknown age, as its runs have no dates"
    if journal.stored["ran_at"]:
        ran_at = datetime.fromisoformat(journal.stored["ran_at"])
        gap = datetime.fromisoformat(journal.header["started_at"]) - ran_at
        length = (
            wording.count(gap.days, "day")
            if gap >= timedelta(days=2)
            else wording.duration(gap.total_seconds())
        )
        age = f"{length} old ({ran_at:%Y-%m-%d})"
    return Finding(
        "stored_baseline",
        f"The baseline is stored, and {age}. The versions did not run side by side, so a change at the provider "
        "since then counts as the new version's.",
    )


def _about_looks(journal: Journal, variant: str | None) -> Iterator[Finding]:
    if not journal.looks:
        return
    after = ", ".join(f"{pairs:,}" for pairs in journal.looks)
    yield Finding(
        "looks",
        f"It was to be judged after {after} pairs of runs, and its ranges are widened to allow for that.",
    )
    for name, (why, look) in journal.dropped.items():
        if variant in (None, name):
            ran = [
                run["charged"]
                for run in journal.runs.values()
                if run["arm"] == name or len(journal.arms) == 2
            ]
            saved = _money(journal, math.fsum(ran) * (1 / journal.shares[look] - 1))
            cause = (
                "the answer was known"
                if why == "decided"
                else "more runs were unlikely to show it, which is no proof against it"
            )
            text = (
                f"{name} stopped after {journal.shares[look]:.0%} of the plan, as {cause}. An estimated "
                f"{saved} was not spent."
            )
            yield Finding(f"stopped_{why}", text)


def _runaways(journal: Journal, variant: str | None) -> Iterator[Finding]:
    """An attempt that the budget cut short is in no figure, which flatters an arm that sometimes runs away."""
    for arm in [journal.arms[0], variant] if variant else journal.arms:
        costs = [
            run["charged"]
            for run in journal.runs.values()
            if run["arm"] == arm and run["status"] in ("ok", "error")
        ]
        dearest = max(costs, default=math.inf)
        dearer = [spent for whose, spent in journal.cut_short if whose == arm and spent > dearest]
        if math.fsum(spent - dearest for spent in dearer) > _MOST_CUT_AWAY * math.fsum(costs):
            spent = _money(journal, math.fsum(dearer))
            text = (
                f"The budget cut short {wording.count(len(dearer), 'run')} of {arm} that had cost more than any "
                f"that finished: {spent}, which is in no figure. If it runs away like that in use, it is dearer "
                "than shown."
            )
            yield Finding("usage_unaccounted", text)


def _about_the_runs(journal: Journal) -> list[Finding]:
    found = [Finding(item["code"], item["text"]) for item in journal.header["findings"]]
    if journal.stopped:
        done = sum(run["status"] != "budget" for run in journal.runs.values())
        opening = "The journal holds" if journal.is_one_arm else "The comparison is judged on"
        why = "It is still running, or was interrupted; the same call resumes it."
        text = (
            f"{opening} {done:,} of its {journal.header['planned_runs']:,} planned runs. "
            f"{why if journal.stopped == 'unfinished' else journal.why}"
        )
        found.append(Finding(f"stopped_{journal.stopped}", text))
    if again := [run for run in journal.runs.values() if run.get("again")]:
        spent = _money(journal, math.fsum(run["charged"] for run in again))
        text = (
            f"{wording.count(len(again), 'run')} met an outage or could not be replayed, after spending {spent}. "
            + ("They do not count." if journal.is_one_arm else "Their pairs count for neither version.")
            + ("" if journal.looks else " The same call runs them again.")
        )
        found.append(Finding("outage", text))
    if journal.lost:
        text = (
            f"At least {_money(journal, journal.lost)} more was spent outside "
            "the finished runs. It counts against the budget, and for neither arm."
        )
        found.append(Finding("unfinished_spend", text))
    if journal.cut_off:
        text = (
            f"{wording.count(journal.cut_off, 'command')} did not finish, and may have spent more than is recorded. "
            "That is in no figure, and is not charged to the budget: see your provider's bill."
        )
        found.append(Finding("unfinished_spend", text))
    if journal.requests_cut_off:
        text = (
            f"An outage cut off {wording.count(journal.requests_cut_off, 'request')} that had been sent, and may "
            "have been billed. What no reply stated is in neither the spend nor the budget."
        )
        found.append(Finding("maybe_billed", text))
    if gaps := sorted({gap for run in journal.runs.values() for gap in run.get("unaccounted", ())}):
        found.append(Finding("usage_unaccounted", f"Some usage is in no cost: {'; '.join(gaps[:5])}."))
    if late := sum(run.get("reason") == schema.TIMEOUT for run in journal.runs.values()):
        text = (
            f"{wording.count(late, 'run')} timed out. What a run had not recorded by then is not in its cost."
        )
        found.append(Finding("timeouts", text))
    return found


_BOOKKEEPING = ("again", "charged")  # the journal's own findings speak of these
_MOST_LOST = 0.1  # of one arm's runs, to outages. Above it, the challenge of absent runs applies


def source_runs(journal: Journal, options: Mapping[str, Any], variant: str | None = None) -> SourceRuns:
    """Of every arm; or of one `variant`, with the baseline's runs beside it."""
    variant = variant or (journal.arms[1] if len(journal.arms) == 2 else None)
    if not journal.runs:
        raise InputError(
            f"{journal.source}: no run has finished yet. Start the comparison again to resume it."
        )
    with spend.written_by("savings_kit", journal.source):
        rows, grading = _rows(journal, variant), _grading(journal)
    loaded = load_table(from_records(rows, journal.source), options, stored=Provenance(grading=grading))
    with spend.written_by("savings_kit", journal.source):
        values = {
            **journal.header["settings"],
            "comparison_id": journal.header["comparison_id"],
            **_as_looked_at(journal, variant),
        }
        if any(run.get("cost_basis") == "computed" for run in _every_run(journal)):
            del values["cost_basis"]  # the runs say which were
        facts = {
            **({} if journal.is_one_arm else {"baseline": journal.arms[0]}),
            **({"variant": variant} if variant else {}),
            "currency": journal.header["currency"],
            "stopped": journal.dropped[variant][0] if variant in journal.dropped else journal.stopped,
        }
        _say_how_it_ran(journal, loaded.provenance)
        loaded = replace(loaded, checksums=journal.header.get("inputs", {}))
        loaded.provenance.findings += [
            *of(journal, variant),
            *about_unmeasured_spend(rows, journal.arms),
            *upgrade.about_other_version(values),
        ]
        return with_settings(loaded, stated_settings(values, journal.source) | facts)


def without_arm(runs: SourceRuns, journal: Journal) -> SourceRuns:
    """A journal of one arm, as one side of a comparison. Unless its arm was given a name, it takes its file's."""
    label = None if journal.arms[0] == ARMS[0] else journal.arms[0]
    return replace(runs, data=runs.data.drop_columns(["arm"]), label=label)


def _say_how_it_ran(journal: Journal, provenance: Provenance) -> None:
    provenance.input_is_apart = journal.stored.get("input_is_apart", True)
    if journal.stored:
        provenance.runs_accounted_for = journal.stored["runs_accounted_for"]
    elif journal.is_one_arm:
        lost = sum(bool(run.get("again")) for run in journal.runs.values())
        provenance.runs_accounted_for = lost <= _MOST_LOST * len(journal.runs)
    else:
        provenance.ran_side_by_side = True


def _every_run(journal: Journal) -> list[dict[str, Any]]:
    """A stored baseline's runs of a case join once the case has been run."""
    begun = {run["case"]: run["case"] for run in journal.runs.values()}
    begun |= {short_name(case): case for case in begun}  # an older journal spells its long cases out
    stored = [
        run | {"case": begun[run["case"]]} for run in journal.stored.get("runs", ()) if run["case"] in begun
    ]
    return [*stored, *journal.runs.values()]


def _rows(journal: Journal, variant: str | None) -> list[dict[str, Any]]:
    """A run that has no partner, because that met an outage, counts for neither arm."""
    pairs = defaultdict[tuple[str, int], list[dict[str, Any]]](list)
    for run in _every_run(journal):
        if variant is None or run["arm"] in (journal.arms[0], variant):
            pairs[run["case"], run["repeat"]].append(run)
    rows = []
    for runs in pairs.values():
        if variant in journal.dropped and all(run["arm"] != variant for run in runs):
            continue
        for run in runs:
            others = [
                each for each in runs if (each["arm"] == journal.arms[0]) != (run["arm"] == journal.arms[0])
            ]
            is_alone = (
                others and all(each.get("again") for each in others) and run["status"] in ("ok", "error")
            )
            row = run | {"status": "skipped", "reason": schema.PAIR_COULD_NOT_RUN} if is_alone else run
            rows.append({name: value for name, value in row.items() if name not in _BOOKKEEPING})
    return rows


def _as_looked_at(journal: Journal, variant: str | None) -> dict[str, Any]:
    """The settings that allow for several variants, and for the looks. `compare_all` does the first itself."""
    settings = journal.header["settings"]
    confidence = journal.confidence if variant and len(journal.arms) > 2 else settings.get("confidence")
    if not journal.looks:
        return {"confidence": confidence}
    is_last = journal.stopped is None and (variant not in journal.dropped if variant else not journal.dropped)
    confidence, resamples = looks.settings_at(
        confidence, settings["resamples"], journal.shares, is_last=is_last
    )
    return {"confidence": confidence, "resamples": resamples}


def _grading(journal: Journal) -> str | None:
    if journal.header.get("settings", {}).get("ungraded"):
        return "none"
    ended_well = [run for run in journal.runs.values() if run["status"] == "ok"]
    is_scored = any(run.get("score") is not None for run in ended_well)
    grading = "score" if is_scored and all(run.get("passed") is None for run in ended_well) else None
    if not journal.stored:
        return grading
    stored: str | None = journal.stored["grading"]
    if stored != grading and journal.working_arms:
        raise InputError(
            f"{journal.source}: the stored baseline and the new runs are not graded alike, as one has scores and the "
            "other passes. Store the baseline again."
        )
    return stored
