"""Run what a journal lacks, stage by stage, with a look after each where the comparison may stop early."""

from collections.abc import Mapping
from typing import Any

from savings_kit.comparison.compare import judge_paired
from savings_kit.comparison.settings import resolve_settings
from savings_kit.comparison.totals import pair
from savings_kit.io.formats import exports, journal_runs
from savings_kit.io.formats.journal import Journal, is_to_be_made_again
from savings_kit.runner.experiment import Experiment, Run
from savings_kit.runner.purse import Purse
from savings_kit.runner.recording import Recorder
from savings_kit.runner.schedule import Schedule, Stop
from savings_kit.stats import looks
from savings_kit.stats.resampled import draw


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
    export = exports.combined([journal_runs.source_runs(journal, {}, variant)])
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
