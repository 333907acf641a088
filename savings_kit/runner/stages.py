"""Run what a journal lacks, stage by stage, with a look after each where the comparison may stop early."""

from collections.abc import Mapping
from typing import Any

from savings_kit.comparison.compare import judge_paired
from savings_kit.comparison.settings import resolve_settings
from savings_kit.comparison.totals import pair
from savings_kit.io.formats import exports
from savings_kit.io.formats.journal import Journal, is_to_be_made_again
from savings_kit.runner.experiment import Experiment, Run
from savings_kit.runner.recording import Recorder
from savings_kit.runner.schedule import Schedule, Stop
from savings_kit.stats import looks
from savings_kit.stats.resampled import draw


async def run_what_is_missing(experiment: Experiment, schedule: Schedule, record: Recorder) -> bool:
    """Whether there was anything to run."""
    journal, ledger = record.journal, schedule.ledger
    seed = journal.header["settings"]["seed"] if journal.looks else None
    plan = list(experiment.pairs(journal.header["comparison_id"], seed))
    stages, stop, has_started = journal.looks or [len(plan)], None, False
    for look, end in enumerate(stages):
        variants = [name for name in journal.arms[1:] if name not in journal.dropped]
        if not variants:
            break
        is_due = bool(journal.looks) and look < len(stages) - 1 and look >= journal.looked
        if look < journal.looked:
            continue  # its runs were judged as they stood
        pairs = _missing(plan[:end], journal, [journal.arms[0], *variants])
        if pairs and journal.exhausted is not None and ledger.budget <= journal.exhausted:
            stop = Stop(
                "budget",
                journal.why if journal.stopped == "budget" else "A run used up its share of the budget.",
            )
        elif pairs:
            if not has_started:
                for run in journal.runs.values():
                    ledger.learn(run)
                record.write("start", budget=ledger.budget)
            stop, has_started = await schedule.run(pairs), True
        if stop:
            break
        if is_due:
            stops = {name: why for name in variants if (why := _look(journal, name, look))}
            record.write("look", look=look, stops=stops)
    if (stop.code if stop else None) != journal.stopped:
        record.write(
            "end",
            stopped=stop and stop.code,
            why=stop.why if stop else "",
            **({"arm": stop.arm} if stop and stop.arm else {}),
        )
    return has_started or stop is not None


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
    export = exports.combined([journal.source_runs({}, variant)])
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
