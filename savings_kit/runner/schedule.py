"""Start pairs while the budget covers them, and record each run as it ends."""

import asyncio
import json
import os
import threading
import traceback
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import filelock

from savings_kit import progress, wording
from savings_kit.comparison.compare import judge_paired
from savings_kit.comparison.pair import pair, resolve_settings
from savings_kit.errors import ConfigurationError
from savings_kit.prices.apply import Prices
from savings_kit.runner.attempt import attempt
from savings_kit.runner.budget import Purse
from savings_kit.runner.experiment import Experiment, Run
from savings_kit.runner.outages import Outage
from savings_kit.runner.outcome import NO_PRICE, Halt, RunContext, state_of
from savings_kit.runner.processes import without_secrets
from savings_kit.schema import TIMEOUT
from savings_kit.stats import looks
from savings_kit.stats.resampling import draw
from savings_kit.stored import journal
from savings_kit.stored.export import combined
from savings_kit.stored.journal import (
    FORMAT,
    Journal,
    is_journal,
    is_to_be_made_again,
    read,
    source_runs,
    version_for,
    whole_lines,
)
from savings_kit.tables import files


class Recorder:
    """Without a path, the journal is kept in memory alone."""

    journal: journal.Journal

    def __init__(self, path: Path | None) -> None:
        self._path, self._lock = path, threading.Lock()
        self._stream: BinaryIO | None = None
        self.failure: Halt | None = None  # kept, since an arm may swallow it
        self.earlier = None
        if path is not None and path.exists() and (path.is_dir() or path.stat().st_size):
            if not is_journal(path):
                raise ConfigurationError(
                    f"{path} is not a journal, so it is left alone. Choose another path."
                )
            self.earlier = read(path)

    @contextmanager
    def writing(self, header: Mapping[str, Any]) -> Iterator[None]:
        """`header` is for a journal that is new."""
        header = {"format": FORMAT, "format_version": version_for(header), **header}
        self.journal = self.earlier or Journal(str(self._path or "the comparison"), header)
        with ExitStack() as stack:
            if self._path is not None:
                if self.earlier is None:
                    files.write_atomically(self._path, json.dumps(header) + "\n")
                try:
                    self._stream = stack.enter_context(self._path.open("r+b", buffering=0))
                    self._stream.seek(len(whole_lines(self._stream.read())))
                    self._stream.truncate()
                except OSError as error:
                    raise files.unwritable(self._path, error) from None
            try:
                yield
            finally:
                with self._lock:
                    self._stream = None

    def write(self, event: str, **fields: Any) -> None:
        record = {"event": event, **fields}
        with self._lock:
            self.journal.add(record)
            if self._stream is None or self._path is None:
                return
            line = json.dumps(record, allow_nan=False).encode() + b"\n"
            try:
                while line:
                    line = line[self._stream.write(line) :]
                os.fsync(self._stream.fileno())
            except OSError as error:
                self._stream = None  # nothing may follow part of a line
                self.failure = Halt(str(files.unwritable(self._path, error)))
                raise self.failure from None


@contextmanager
def recorder(given: files.PathLike | None) -> Iterator[Recorder]:
    if given is None:
        yield Recorder(None)
        return
    path = files.local_path(given).resolve()
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise ConfigurationError(
            f"{given} is being written by another comparison. Wait for that one, or choose another journal."
        ) from None
    except OSError as error:
        raise files.unwritable(path, error) from None
    try:
        yield Recorder(path)
    finally:
        lock.release()


_BROKEN_AFTER = 5  # of an arm's runs in a row
_STRIDE = 0.618  # of the plan. Its multiples fall far apart


class Stop(NamedTuple):
    code: str
    why: str
    arm: str | None = None  # whose own runs all raised, or gave no grade or no cost
    traceback: str = ""


def _fault(row: Mapping[str, Any], error: BaseException | None) -> str:
    if row["reason"] == TIMEOUT and row["cost"] is None:
        return (
            "timed out with no cost, so the budget cannot hold. Call context.spend, or give a longer timeout"
        )
    if error:
        return f"all raised, the last of them {type(error).__name__}"
    if row["cost"] is not None:
        return "gave no grade. Return passed or score; to compare costs alone, start anew with ungraded=True"
    return "gave no cost, so the budget cannot hold. Return the cost, or call context.spend"


class Schedule:
    def __init__(
        self,
        experiment: Experiment,
        purse: Purse,
        recorder: Recorder,
        concurrency: int,
        timeout: float | None,
        prices: Prices | None,
    ) -> None:
        self._experiment, self.purse, self._recorder, self._timeout = experiment, purse, recorder, timeout
        self._is_paired = len(experiment.arms) > 1  # otherwise each "pair" is one run
        self._most_pairs = max(concurrency // 2, 1) if self._is_paired else concurrency
        self._slots = asyncio.Semaphore(concurrency)
        self._stop: Stop | None = None
        self._prices, self._unusable, self._outages = prices, Counter[str](), Counter[str]()
        self._has_worked = recorder.journal.working_arms
        self._further_on: set[tuple[str, int]] = set()  # the pairs that were taken out of turn
        self._tried_before = set(recorder.journal.runs)
        self._is_first_pair = True

    async def run(self, pairs: Sequence[Sequence[Run]]) -> Stop | None:
        """Why it stopped before the last pair, if it did."""
        with progress.bar("Running", sum(map(len, pairs)), "runs") as self._bar:
            stop = await self._run(pairs)
        if stop and stop.code == "broken":
            progress.tell(without_secrets(stop.traceback) + stop.why)
        return stop

    async def _run(self, pairs: Sequence[Sequence[Run]]) -> Stop | None:
        waiting, running = deque(pairs), set[asyncio.Task[None]]()
        self._waiting = waiting
        try:
            while True:
                while waiting and not self._stop and len(running) < self._most_pairs:
                    self._try_further_on(waiting)
                    about_to_start = min(self._most_pairs - len(running), len(waiting))
                    if (task := self._start(waiting[0], about_to_start, alone=not running)) is None:
                        break
                    waiting.popleft()
                    running.add(task)
                if not running:
                    return self._stop
                done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for failure in [task.exception() for task in done] + [self._recorder.failure]:
                    if failure:
                        raise failure
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
            await self._note_files()

    async def _note_files(self) -> None:
        """Record the commands' files as the runs left them, so that what a run wrote is no change on resuming."""
        header, is_first = self._recorder.journal.header, self._is_first_pair
        self._is_first_pair = False
        if header.get("files"):
            now = await asyncio.to_thread(self._experiment.files.look, learn_written=is_first)
            if any(header[name] != now[name] for name in now):
                self._recorder.write("amend", header=now, again=[])

    def _try_further_on(self, waiting: deque[Sequence[Run]]) -> None:
        """While an arm has only failed, take the next pair from elsewhere. Its first cases may just be bad ones."""
        if any(count and arm not in self._has_worked for arm, count in self._unusable.items()):
            at = int(len(waiting) * (len(self._further_on) + 1) * _STRIDE) % len(waiting)
            pair = waiting[at]
            del waiting[at]
            waiting.appendleft(pair)
            self._further_on.add((pair[0].case, pair[0].repeat))

    def _start(self, pair: Sequence[Run], about_to_start: int, *, alone: bool) -> "asyncio.Task[None] | None":
        if what := self._experiment.changed(pair[0].case):
            self._stop = Stop("changed", f"It stopped because the {what} changed while it ran.")
            return None
        shares = self.purse.shares([run.arm for run in pair], about_to_start)
        if shares is None:
            if alone:  # otherwise a run in flight may yet give back part of its share
                unit = "pair" if self._is_paired else "run"
                self._stop = Stop(
                    "budget",
                    f"What was left of the budget of {self._budget} did not cover another {unit}.",
                )
            return None
        contexts = [
            RunContext(run.run_id, run.repeat, share, partial(self._spend, run.run_id))
            for run, share in zip(pair, shares, strict=True)
        ]
        for run, context in zip(pair, contexts, strict=True):
            state = state_of(context)
            state.arm, state.case, state.prices = run.arm, self._experiment.spelled(run.case), self._prices
            self.purse.open(state)
        return asyncio.create_task(self._pair(pair, contexts))

    async def _pair(self, pair: Sequence[Run], contexts: Sequence[RunContext]) -> None:
        given = self._experiment.input(pair[0].case)
        try:
            async with asyncio.TaskGroup() as group:
                for run, context in zip(pair, contexts, strict=True):
                    group.create_task(self._one(run, given, context))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        self.purse.release([state_of(context) for context in contexts])
        if self._is_first_pair:
            await self._note_files()

    async def _one(self, run: Run, given: object, context: RunContext) -> None:
        async with self._slots:
            row = asdict(run) | await attempt(self._experiment.arms[run.arm], given, context, self._timeout)
        if self._recorder.journal.header["settings"].get("cost_basis") == "computed":
            row["cost_basis"] = "computed"
        state = state_of(context)
        charged = self.purse.close(state, row)
        has_tokens = None not in (row["input_tokens"], row["output_tokens"])
        if row["status"] == "ok" and row["cost"] is None and has_tokens:
            row |= {"status": "skipped", "reason": "it had no price", "again": True}
            self._recorder.write("run", **row, charged=charged)
            raise Halt(f"A run of {run.arm} gave its tokens, and no cost or price for them. {NO_PRICE}")
        self._recorder.write("run", **row, charged=charged)
        if row["status"] == "budget":
            self._stop = self._stop or Stop(
                "budget", f"A run used up its share of the budget of {self._budget}."
            )
        self._watch(row, state.error)
        self._bar.set_postfix_str(f"{self._money(self.purse.spent)} of {self._budget}", refresh=False)
        self._bar.update()

    def _watch(self, row: Mapping[str, Any], error: BaseException | None) -> None:
        """Stop paying for an arm that cannot work, whose spend is unknown, or that no provider answers."""
        arm = row["arm"]
        if self._recorder.journal.has_worked(row):
            self._has_worked.add(arm)
            if self._stop and self._stop.arm == arm:  # its failures were only quicker than its successes
                self._stop = None
        is_only_late = error is None and row["cost"] is not None
        is_unusable = row["status"] == "ok" or (row["status"] == "error" and not is_only_late)
        self._unusable[arm] += is_unusable and arm not in self._has_worked
        if row["run_id"] not in self._tried_before:  # or cases that always fail would bar the way to the rest
            self._outages[arm] = self._outages[arm] + 1 if isinstance(error, Outage) else 0
        if self._stop:
            return
        is_fair = (row["case"], row["repeat"]) in self._further_on or not self._waiting
        told = "".join(traceback.format_exception(error)) if error else ""
        if self._unusable[arm] >= _BROKEN_AFTER and arm not in self._has_worked and is_unusable and is_fair:
            why = f"The first {_BROKEN_AFTER} runs of {arm} {_fault(row, error)}."
            self._stop = Stop(
                "broken", f"{why} Mend it and run the same call: the other runs are kept.", arm, told
            )
        elif self._outages[arm] >= _BROKEN_AFTER:
            why = f"An outage of {arm}'s provider did not end. The same call resumes it."
            self._stop = Stop("broken", why, traceback=told)

    def _spend(self, run_id: str, cost: float) -> None:
        self.purse.add(cost)
        self._recorder.write("spend", run_id=run_id, cost=cost)

    @property
    def _budget(self) -> str:
        return self._money(self.purse.budget)

    def _money(self, amount: float) -> str:
        return wording.money(amount, self._recorder.journal.header["currency"], total=True)


async def run_what_is_missing(experiment: Experiment, schedule: Schedule, record: Recorder) -> bool:
    """Whether there was anything to run."""
    journal, purse = record.journal, schedule.purse
    seed = journal.header["settings"]["seed"] if journal.looks else None
    plan = list(experiment.pairs(journal.header["comparison_id"], seed))
    stage_ends = journal.looks or [len(plan)]
    stop, has_started = None, False
    for look, end in enumerate(stage_ends):
        variants = [name for name in journal.arms[1:] if name not in journal.dropped]
        if not variants and not journal.is_one_arm:
            break
        if look < journal.looked:
            continue  # its runs were judged as they stood
        if pairs := _missing(plan[:end], journal, [journal.arms[0], *variants]):
            if stop := _still_out_of_money(journal, purse):
                break
            if not has_started:
                _start(record, purse)
                has_started = True
            if stop := await schedule.run(pairs):
                break
        if look < len(stage_ends) - 1:
            _record_look(record, variants, look)
    _record_end(record, stop)
    return has_started or stop is not None


def _still_out_of_money(journal: Journal, purse: Purse) -> Stop | None:
    """A budget that ran out once is not tried again, unless it has been raised."""
    if journal.exhausted is None or purse.budget > journal.exhausted:
        return None
    why = journal.why if journal.stopped == "budget" else "A run used up its share of the budget."
    return Stop("budget", why)


def _start(record: Recorder, purse: Purse) -> None:
    for run in record.journal.runs.values():
        purse.learn(run)
    record.write("start", budget=purse.budget)


def _record_look(record: Recorder, variants: list[str], look: int) -> None:
    stops = {name: why for name in variants if (why := _look(record.journal, name, look))}
    record.write("look", look=look, stops=stops)


def _record_end(record: Recorder, stop: Stop | None) -> None:
    """Only where it differs from the end that the journal already has."""
    if (stop.code if stop else None) == record.journal.stopped:
        return
    if stop is None:
        record.write("end", stopped=None, why="")
    elif stop.arm:
        record.write("end", stopped=stop.code, why=stop.why, arm=stop.arm)
    else:
        record.write("end", stopped=stop.code, why=stop.why)


def _missing(plan: list[list[Run]], journal: Journal, arms: list[str]) -> list[list[Run]]:
    finished = {run_id for run_id, run in journal.runs.items() if not is_to_be_made_again(run)}
    every = ([run for run in runs if run.arm in arms and run.run_id not in finished] for runs in plan)
    # Those that met an outage go last, as they may meet it again.
    return sorted(
        filter(None, every),
        key=lambda runs: any(journal.runs.get(run.run_id, {}).get("again") for run in runs),
    )


def _look(journal: Journal, variant: str, look: int) -> str | None:
    """Why this variant's comparison should stop, if it should."""
    export = combined([source_runs(journal, {}, variant)])
    settings = resolve_settings(export, {})
    paired, rule = pair(export.runs, settings), settings.rule
    if not len(paired.cases):
        return None
    judgement = judge_paired(draw(paired.for_method(rule.method), rule), paired)
    aim: Mapping[str, Any] = journal.header["aim"]
    last = looks.last_z(journal.shares, journal.confidence)
    is_decided, is_futile = looks.decide(
        judgement, journal.shares[look], last, aim["goal"], aim["cost_margin"]
    )
    return "decided" if is_decided else "futile" if is_futile else None
