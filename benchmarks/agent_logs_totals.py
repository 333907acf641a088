"""Set our totals, and ccusage's, against the truth of simulated Claude Code and Codex sessions.

    npm install --prefix SCRATCH ccusage@20.0.24
    python -m benchmarks.agent_logs_totals SCRATCH/node_modules/.bin/ccusage

ccusage runs offline, and sees only the simulated sessions. Exits 1 if our totals are not the true ones.
"""

import json
import math
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import savings_kit as sk
from savings_kit import schema

KINDS = ("plain", "resumes", "forks", "tiers", "subagents")
FAMILIES = 10  # of sessions, for each tool and kind
Records = list[dict[str, Any]]


class Simulation:
    """Writes sessions, and keeps their true totals at list prices."""

    def __init__(self, folder: Path, kind: str) -> None:
        self.folder, self.kind = folder, kind
        self.random = random.Random(kind)
        self.now = datetime(2026, 11, 10)
        self.tokens, self.cost = 0, 0.0

    def stamp(self, wait: float = 0) -> str:
        self.now += timedelta(seconds=wait)
        return self.now.isoformat(timespec="milliseconds") + "Z"

    def name(self) -> str:
        return f"{self.random.getrandbits(64):016x}"

    def request(self, *prices: float) -> list[int]:
        """A count for each price."""
        counts = [self.random.randint(100, 20_000) for _ in prices]
        self.tokens += sum(counts)
        self.cost += sum(count * price for count, price in zip(counts, prices, strict=True)) / 1e6
        return counts

    def save(self, name: str, records: Records) -> None:
        path = self.folder / f"{name}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))


def codex_turns(world: Simulation, total: Counter[str], has_usage_records: bool) -> Records:
    records: Records = []

    def log(kind: str, wait: float = 0, **payload: Any) -> None:
        records.append({"timestamp": world.stamp(wait), "type": kind, "payload": payload})

    for _ in range(world.random.randint(2, 5)):
        tier = world.random.choice(["default", "priority"]) if world.kind == "tiers" else "default"
        settings = {"model": "gpt-5.4", "service_tier": tier}
        log("event_msg", 5, type="thread_settings_applied", thread_settings=settings)
        log("turn_context", model="gpt-5.4")
        factor = 2 if tier == "priority" else 1
        fresh, cached, output = world.request(2.5 * factor, 0.25 * factor, 15 * factor)
        last = {"input_tokens": fresh + cached, "cached_input_tokens": cached, "output_tokens": output}
        last["total_tokens"] = fresh + cached + output
        total.update(last)
        world.stamp(4)
        if has_usage_records:
            log("token_usage_record", response_id=world.name(), usage=last)
        for _ in range(world.random.randint(1, 2)):
            log(
                "event_msg",
                0.1,
                type="token_count",
                info={"total_token_usage": dict(total), "last_token_usage": last},
            )
    return records


def codex_family(world: Simulation) -> None:
    """Forks and subagents go three deep. A resumed session goes on in the newer format."""
    history: Records = []
    total: Counter[str] = Counter()
    parent = None
    for _ in range(4 if world.kind in ("forks", "subagents") else 1):
        meta: dict[str, Any] = {"id": world.name()}
        if parent and world.kind == "forks":
            meta["forked_from_id"] = parent
        elif parent:
            meta["source"] = {"subagent": {"thread_spawn": {"parent_thread_id": parent}}}
        head = {"timestamp": world.stamp(60), "type": "session_meta", "payload": meta}
        copy = [record | {"timestamp": world.stamp(0.001)} for record in history]
        history = [head, *copy, *codex_turns(world, total, has_usage_records=False)]
        if world.kind == "resumes":
            history += codex_turns(world, total, has_usage_records=True)
        parent = meta["id"]
        world.save(f"sessions/rollout-{parent}", history)


def claude_turns(world: Simulation, session: str, **fields: Any) -> Records:
    records: Records = []
    for _ in range(world.random.randint(2, 5)):
        tier = world.random.choice(["standard", "batch"]) if world.kind == "tiers" else "standard"
        factor = 0.5 if tier == "batch" else 1
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        counts = world.request(*(price * factor for price in (3, 15, 0.3, 3.75)))
        usage = dict(zip(names, counts, strict=True)) | {"service_tier": tier}
        message = {"id": f"msg_{world.name()}", "model": "claude-sonnet-4-5-20250929", "usage": usage}
        record = {"type": "assistant", "sessionId": session, "requestId": world.name(), "message": message}
        records += [record | fields | {"timestamp": world.stamp(5)}] * world.random.randint(1, 3)
    return records


def claude_family(world: Simulation) -> None:
    session = world.name()
    history = claude_turns(world, session)
    world.save(f"projects/p/{session}", history)
    for _ in range(3):
        name = world.name()
        if world.kind == "subagents":
            turns = claude_turns(world, session, agentId=name, isSidechain=True)
            world.save(f"projects/p/{session}/subagents/agent-{name}", turns)
        elif world.kind in ("resumes", "forks"):
            if world.kind == "forks":
                history = [record | {"sessionId": name} for record in history]
            history = history + claude_turns(world, name)
            world.save(f"projects/p/{name}", history)


def ccusage(program: str, tool: str, folder: Path) -> tuple[int, float]:
    homes = dict.fromkeys(("HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR"), str(folder))
    done = subprocess.run(
        [program, tool, "daily", "--json", "--offline"],
        env={"PATH": os.environ["PATH"], **homes},
        cwd=folder,
        capture_output=True,
        check=True,
    )
    totals = json.loads(done.stdout)["totals"]
    return totals["totalTokens"], totals.get("totalCost", totals.get("costUSD"))


def main(program: str) -> int:
    is_right = True
    for tool, family in (("claude", claude_family), ("codex", codex_family)):
        for kind in KINDS:
            with tempfile.TemporaryDirectory() as folder:
                world = Simulation(Path(folder), kind)
                for _ in range(FAMILIES):
                    family(world)
                calls = sk.read_calls(sorted(world.folder.rglob("*.jsonl")), prices="genai-prices")
                tokens, cost = calls[list(schema.TOKEN_COLUMNS)].sum().sum(), calls["cost"].sum()
                their_tokens, their_cost = ccusage(program, tool, world.folder)
            is_right &= tokens == world.tokens and math.isclose(cost, world.cost)
            print(
                f"{tool:7}{kind:10} true {world.tokens:>9,} ${world.cost:.4f} | ours {tokens:>9,} ${cost:.4f}"
                f" | ccusage {their_tokens:>9,} ${their_cost:.4f}"
            )
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main(str(Path(sys.argv[1]).absolute())))
