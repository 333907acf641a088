"""Harbor job folders: a result.json for the job, and one in each trial's folder."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from savings_kit import wording
from savings_kit.errors import InputError
from savings_kit.options import ReadOptions
from savings_kit.prices import spend
from savings_kit.runs.table import SourceRuns
from savings_kit.runs.tools.batch import Batch
from savings_kit.tables import files
from savings_kit.tables.documents import read_document

TOOL = "Harbor"
_KNOWN_USAGE = (
    "n_input_tokens",
    "n_output_tokens",
    "n_cache_tokens",
    "cost_usd",
    "model_usage",
    "metadata",
    "rollout_details",
)
_NO_CHANGE = (
    "name",
    "model_name",
    "n_concurrent",
    "concurrency_group",
    "model_api_key_name",
    "load_trajectory",
)


def refuse_part(document: Any, source: str) -> None:
    if isinstance(document, dict) and (
        "n_total_trials" in document or {"trial_name", "task_name"} <= document.keys()
    ):
        raise InputError(f"{source}: this is one file of a Harbor job. Give the job's folder.")


@dataclass
class _Trial:
    case: str
    run_id: Any
    checksum: Any
    agent: tuple[str, Any, str]  # its name, model and settings
    model: Any
    started_at: str | None
    reason: str | None  # the type of its first exception
    rewards: dict[str, float | None]
    requests: list[spend.Request]
    unknown: list[str]
    used: spend.Spend


def read_job(folder: Path, options: ReadOptions, *, needs_arm: bool) -> SourceRuns:
    jobs: dict[Path, Any] = {}
    found = dict(_trials_below(folder, jobs))
    trials = [_trial(document, path) for path, document in found.items()]
    if not trials:
        raise InputError(
            f"{folder}: this folder is not a Harbor job, which holds a result.json for each trial. Give a job's "
            f"folder, or files, or a path like '{folder}/{{arm}}/{{case}}.json'."
        )
    if needs_arm:
        _refuse_several_jobs(folder, list(jobs), trials)
    batch = Batch(str(folder), options)
    trials_in_order = sorted(trials, key=lambda trial: trial.started_at or "")
    scorer = batch.choose_scorer(_reward_names(trials), "reward")
    _add_trials(batch, trials_in_order, scorer)
    for job, document in (jobs or {folder: {}}).items():
        _note_the_job(batch, job, document, [path for path in found if path.is_relative_to(job)])
    checksums: dict[str, str] = {}
    for trial in trials_in_order:
        checksums[trial.case] = f"{checksums.get(trial.case, '')} {trial.checksum or ''}"
    return batch.loaded(folder.resolve().name, checksums)


def _refuse_several_jobs(folder: Path, jobs: list[Path], trials: list[_Trial]) -> None:
    if len(jobs) > 1 and (len(_arms(trials)) == 1 or all(job.parent == folder for job in jobs)):
        raise InputError(
            f"{folder}: this folder holds whole Harbor jobs. Give one for each arm, such as {jobs[0]}."
        )


def _reward_names(trials: list[_Trial]) -> list[str]:
    return list(dict.fromkeys(name for trial in trials for name in trial.rewards))


def _add_trials(batch: Batch, trials: list[_Trial], scorer: str | None) -> None:
    arms = _arms(trials)
    for trial in trials:
        passed = batch.passes(None if scorer is None else trial.rewards.get(scorer))
        has_passed = batch.has_passed(passed)
        if trial.reason and has_passed:
            batch.count("passed_despite_error", "earned a valid reward in spite of an exception, and passed.")
        batch.add(
            trial.case,
            trial.used,
            trial.requests,
            trial.rewards,
            passed=passed,
            status="error" if trial.reason and not has_passed else "ok",
            reason=trial.reason,
            model=trial.model,
            started_at=trial.started_at,
            run_id=trial.run_id,
            arm=arms[trial.agent] if len(arms) > 1 else None,
        )
        batch.unknown_usage.update(trial.unknown)
    if any(trial.used.input_tokens is not None for trial in trials):
        batch.note(
            "cache_writes_in_input",
            "the input tokens hold any cache writes, which Harbor does not count apart. Recorded costs are not "
            "affected; costs computed from these tokens may be too low.",
        )


def _trials_below(
    folder: Path, jobs: dict[Path, Any], above: tuple[Path, ...] = ()
) -> Iterator[tuple[Path, Any]]:
    """At any depth, but not inside a trial, where the agent's own files are. The jobs that it meets go into `jobs`."""
    if (real := folder.resolve()) in above:
        return
    if (path := folder / "result.json").is_file():
        document = read_document(path)
        if isinstance(document, dict) and "n_total_trials" in document:
            jobs[folder] = document
        elif above and (len(above) == 1 or (isinstance(document, dict) and "task_name" in document)):
            yield path, document
            return
    for member in files.members(folder):
        if member.is_dir():
            yield from _trials_below(member, jobs, (*above, real))


def _trial(trial: Any, path: Path) -> _Trial:
    with spend.written_by(TOOL, str(path)):
        steps = [trial] if trial.get("agent_result") else trial.get("step_results") or [trial]
        results = [step.get("agent_result") or {} for step in steps]
        name, model, settings = _agent(trial)
        return _Trial(
            case=str(trial["task_name"]),
            run_id=trial.get("id"),
            checksum=trial.get("task_checksum"),
            agent=(name, model, settings),
            model=model,
            started_at=str(trial.get("started_at") or "") or None,
            reason=_first_exception([trial, *steps]),
            rewards=_rewards(trial),
            requests=[request for result in results for request in _requests(result, trial)],
            unknown=[field for result in results for field in _unknown_in(result)],
            used=spend.total(map(_spend, results)),
        )


def _agent(trial: Any) -> tuple[str, Any, str]:
    agent = trial["agent_info"]
    model = (agent.get("model_info") or {}).get("name")
    settings = (trial.get("config") or {}).get("agent") or {}
    return str(agent["name"]), model, _set_up(settings)


def _first_exception(parts: list[Any]) -> Any:
    for part in parts:
        if part.get("exception_info"):
            return part["exception_info"]["exception_type"]
    return None


def _rewards(trial: Any) -> dict[str, float | None]:
    rewards = (trial.get("verifier_result") or {}).get("rewards") or {}
    if trial.get("reward_valid") is False:
        return {}
    return {name: None if value is None else float(value) for name, value in rewards.items()}


def _spend(result: Any) -> spend.Spend:
    inputs, output, read = (spend.count(result, f"n_{kind}_tokens") for kind in ("input", "output", "cache"))
    cost = spend.amount(result, "cost_usd") or None  # 0 is written for a model with no price
    if not inputs and not output:  # some agents write 0 for what they do not know
        return spend.Spend(cost=cost)
    return spend.inclusive(inputs, output, read, 0, cost)._replace(cache_write_tokens=None)


def _set_up(settings: dict[str, Any]) -> str:
    """All that can change what an agent does: its arguments, its tools, its skills and the like."""
    return json.dumps(
        {name: value for name, value in settings.items() if value and name not in _NO_CHANGE}, sort_keys=True
    )


def _requests(result: Any, trial: Any) -> list[spend.Request]:
    """Each model's usage, where the agent tells them apart, so that each has its own price."""
    by_model = result.get("model_usage") or {}
    return [
        spend.Request(
            model, _spend(usage)._replace(cache_write_tokens=0), trial.get("started_at"), is_single=False
        )
        for model, usage in by_model.items()
    ]


def _unknown_in(result: Any) -> list[str]:
    usages = [result, *(result.get("model_usage") or {}).values()]
    return [name for usage in usages for name in spend.unknown_fields(usage, _KNOWN_USAGE)]


def _arms(trials: list[_Trial]) -> dict[tuple[str, ...], str]:
    """A name for each agent, model and settings. The settings may hold a prompt, so they are only numbered."""
    agents = sorted({trial.agent for trial in trials}, key=str)
    names = [" ".join(filter(None, agent[:2])) for agent in agents]
    times = Counter(names)
    return {
        agent: name if times[name] == 1 else f"{name} #{names[: at + 1].count(name)}"
        for at, (agent, name) in enumerate(zip(agents, names, strict=True))
    }


def _note_the_job(batch: Batch, folder: Path, job: Any, trials: list[Path]) -> None:
    found = len(trials)
    begun = sum(1 for parent in {path.parents[1] for path in trials} for _ in parent.glob("*/config.json"))
    with spend.written_by(TOOL, str(folder / "result.json")):
        planned, retries = (
            spend.count(job, "n_total_trials") or begun,
            spend.count(job.get("stats"), "n_retries"),
        )
    if planned > found:
        batch.note(
            "eval_incomplete", f"only {found:,} of the job's {wording.count(planned, 'trial')} have a result."
        )
    if retries:
        batch.note(
            "usage_unaccounted",
            f"Harbor deleted {wording.count(retries, 'failed attempt')} and the spend with them, so the "
            "costs are too low.",
        )
