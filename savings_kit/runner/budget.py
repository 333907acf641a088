"""The budget: what is spent, what the runs in flight may still spend, and what the next pair gets."""

import math
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from savings_kit.runner.outcome import RunState
from savings_kit.stats.intervals import ROUNDING

_ROOM = 8  # times its expected cost, without which a pair runs alone


class Purse:
    def __init__(self, budget: float, cost_per_run: float, spent: float) -> None:
        self.budget, self._prior, self.spent = budget, cost_per_run, spent
        self._seen = defaultdict[str, tuple[int, float]](lambda: (0, 0.0))  # runs, and their cost
        self._dearest = 0.0
        self._in_flight: set[RunState] = set()
        self._lock = threading.Lock()

    def expected(self, arm: str) -> float:
        """The arm's mean so far. Where that is below the plan's cost, the plan's counts as one more run."""
        runs, cost = self._seen[arm]
        return max(cost / max(runs, 1), (cost + self._prior) / (runs + 1))

    def learn(self, run: Mapping[str, Any]) -> None:
        if run["cost"] is not None and run["status"] in ("ok", "error"):
            runs, cost = self._seen[run["arm"]]
            self._seen[run["arm"]] = runs + 1, cost + run["cost"]
            self._dearest = max(self._dearest, run["cost"])

    def shares(self, arms: Sequence[str], pairs: int) -> list[float] | None:
        """The budgets of one pair's runs, when `pairs` are about to start. None if it must not start yet.

        As money gets short, fewer pairs run at once: thin shares would cut short runs that the budget can cover.
        """
        promised = math.fsum(max(run.budget - run.spent, 0.0) for run in self._in_flight)
        left = self.budget - self.spent - promised
        expected = [self.expected(arm) for arm in arms]
        needed = math.fsum(expected)
        roomy = max(_ROOM * needed, 2 * len(arms) * self._dearest)
        if (roomy if self._in_flight else needed) - left > ROUNDING * self.budget:
            return None
        allowed = max(left / pairs, min(roomy, left), needed)
        return [allowed * (cost / needed if needed else 1 / len(arms)) for cost in expected]

    def add(self, cost: float) -> None:
        with self._lock:
            self.spent += cost

    def open(self, state: RunState) -> None:
        self._in_flight.add(state)

    def release(self, pair: Sequence[RunState]) -> None:
        """Both shares come back together, or the next pair would take one of them and starve the pair after it."""
        self._in_flight.difference_update(pair)

    def close(self, state: RunState, run: Mapping[str, Any]) -> float:
        """Settle a finished run, and give what it is charged. An unknown cost is charged as expected."""
        guess = 0.0 if run["status"] in ("skipped", "cached") else self.expected(run["arm"])
        charged: float = max(state.spent, guess if run["cost"] is None else run["cost"])
        self.add(charged - state.spent)
        self.learn(run)
        return charged
