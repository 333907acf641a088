"""Start pairs while the budget covers them, and record each run as it ends."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

from savings_kit import progress, wording
from savings_kit.runner.attempt import attempt
from savings_kit.runner.experiment import Experiment, Run
from savings_kit.runner.ledger import Ledger
from savings_kit.runner.outcome import RunContext
from savings_kit.runner.recording import Recorder

Stop = tuple[str, str]  # its code, and a sentence


class Schedule:
    def __init__(
        self,
        experiment: Experiment,
        ledger: Ledger,
        recorder: Recorder,
        concurrency: int,
        timeout: float | None,
    ) -> None:
        self._experiment, self._ledger, self._recorder, self._timeout = experiment, ledger, recorder, timeout
        self._most_pairs, self._slots = max(concurrency // 2, 1), asyncio.Semaphore(concurrency)
        self._stop: Stop | None = None

    async def run(self, pairs: Sequence[Sequence[Run]]) -> Stop | None:
        """Why it stopped before the last pair, if it did."""
        with progress.bar("Running", sum(map(len, pairs)), "runs") as self._bar:
            return await self._run(pairs)

    async def _run(self, pairs: Sequence[Sequence[Run]]) -> Stop | None:
        waiting, running = deque(pairs), set[asyncio.Task[None]]()
        try:
            while True:
                while waiting and not self._stop and len(running) < self._most_pairs:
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

    def _start(self, pair: Sequence[Run], about_to_start: int, *, alone: bool) -> "asyncio.Task[None] | None":
        if what := self._experiment.changed(pair[0].case):
            self._stop = "changed", f"It stopped because the {what} changed while it ran."
            return None
        shares = self._ledger.shares([run.arm for run in pair], about_to_start)
        if shares is None:
            if alone:  # otherwise a run in flight may yet give back part of its share
                self._stop = (
                    "budget",
                    f"What was left of the budget of {self._budget} did not cover another pair.",
                )
            return None
        contexts = [
            RunContext(run.run_id, run.repeat, share, partial(self._spend, run.run_id))
            for run, share in zip(pair, shares, strict=True)
        ]
        for context in contexts:
            self._ledger.open(context)
        return asyncio.create_task(self._pair(pair, contexts))

    async def _pair(self, pair: Sequence[Run], contexts: Sequence[RunContext]) -> None:
        given = self._experiment.input(pair[0].case)
        try:
            async with asyncio.TaskGroup() as group:
                for run, context in zip(pair, contexts, strict=True):
                    group.create_task(self._one(run, given, context))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _one(self, run: Run, given: object, context: RunContext) -> None:
        async with self._slots:
            row = asdict(run) | await attempt(self._experiment.arms[run.arm], given, context, self._timeout)
        if self._recorder.journal.header["settings"].get("cost_basis") == "computed":
            row["cost_basis"] = "computed"
        self._recorder.write("run", **row, charged=self._ledger.close(context, row))
        if row["status"] == "budget":
            self._stop = self._stop or ("budget", f"A run used up its share of the budget of {self._budget}.")
        self._bar.set_postfix_str(f"{self._money(self._ledger.spent)} of {self._budget}", refresh=False)
        self._bar.update()

    def _spend(self, run_id: str, cost: float) -> None:
        self._ledger.add(cost)
        self._recorder.write("spend", run_id=run_id, cost=cost)

    @property
    def _budget(self) -> str:
        return self._money(self._ledger.budget)

    def _money(self, amount: float) -> str:
        return wording.money(amount, self._recorder.journal.header["currency"], total=True)
