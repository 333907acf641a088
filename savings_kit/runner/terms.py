"""The terms of a comparison, fixed before any run: its settings, its plan, and its journal's header."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any, TypedDict

import pandas as pd

from savings_kit import checks, schema
from savings_kit.comparison.settings import CostBasis, ErrorPolicy, Method, MissingCostPolicy, checked_rule
from savings_kit.errors import ConfigurationError
from savings_kit.io.files import PathLike
from savings_kit.io.formats import stated
from savings_kit.io.formats.journal import Journal
from savings_kit.planning.history import recent_jobs
from savings_kit.planning.plan import Plan, plan
from savings_kit.results import Finding, plain
from savings_kit.runner.arms import PreparedArm
from savings_kit.runner.experiment import Experiment
from savings_kit.stats.resampling import seed_from
from savings_kit.stats.sums import Rule


class RunOptions(TypedDict, total=False):
    """`run_comparison` describes each option."""

    repeats: int
    cost_per_run: float | None
    pass_rate: float | None
    history: PathLike | pd.DataFrame | None
    journal: PathLike | None
    concurrency: int
    timeout: float | None
    version: str | None
    simulated: bool
    comparison_id: str | None
    method: Method
    margin: float
    confidence: float
    resamples: int
    seed: int | None
    errors: ErrorPolicy
    missing_cost: MissingCostPolicy
    cost_basis: CostBasis | None


DEFAULTS: RunOptions = {
    "repeats": 3,
    "concurrency": 4,
    "timeout": 600,
    "simulated": False,
    "method": "standard",
    "margin": Rule.margin,
    "confidence": Rule.confidence,
    "resamples": Rule.resamples,
    "errors": "count",
    "missing_cost": "withhold",
}


def checked_settings(options: RunOptions, prepared: list[PreparedArm]) -> dict[str, Any]:
    """Checked now, so that no money is spent on a comparison that cannot be judged."""
    seed, timeout = options.get("seed"), options["timeout"]
    rule = checked_rule(
        options["method"], options["margin"], options["confidence"], options["resamples"], seed or 0
    )
    basis = next((arm.cost_basis for arm in prepared if arm.cost_basis), None)
    if basis and options.get("cost_basis") not in (None, basis):
        raise ConfigurationError(f"These arms' costs are {basis}, so leave out cost_basis.")
    return {
        **asdict(rule),
        "seed": None if seed is None else rule.seed,
        "errors": checks.choice("errors", options["errors"], stated.ERROR_POLICIES),
        "missing_cost": checks.choice("missing_cost", options["missing_cost"], stated.MISSING_COST_POLICIES),
        "cost_basis": checks.choice(
            "cost_basis", basis or options.get("cost_basis") or "reported", schema.COST_BASES
        ),
        "repeats": int(options["repeats"]),
        "timeout": None if timeout is None else checks.amount("timeout", timeout),
    }


def plan_for(experiment: Experiment, budget: float, options: RunOptions) -> Plan:
    if not experiment.replayable:
        raise ConfigurationError(
            "None of the cases can be replayed. Check their inputs against the input type."
        )
    rate, history = options.get("pass_rate"), options.get("history")
    assumed = rate is None and (history is None or not len(recent_jobs(history, None, {}).passes))
    planned = plan(
        cases=len(experiment.replayable),
        repeats=experiment.repeats,
        cost_per_run=options.get("cost_per_run"),
        pass_rate=0.5 if assumed else rate,
        history=history,
        budget=budget,
        margin=options["margin"],
        confidence=options["confidence"],
    )
    return replace(planned, pass_rate_source="assumed, as the hardest to show") if assumed else planned


def header_for(
    experiment: Experiment,
    settings: dict[str, Any],
    currency: str,
    findings: list[Finding],
    options: RunOptions,
    earlier: Journal | None,
) -> dict[str, Any]:
    name = (
        options.get("comparison_id") or (earlier and earlier.header["comparison_id"]) or secrets.token_hex(4)
    )
    if not isinstance(name, str) or not re.fullmatch(r"[\w-]+", name):
        raise ConfigurationError(f"comparison_id must be text of letters, digits, - and _, not {name!r}.")
    header = {
        "comparison_id": name,
        "settings": settings | ({"seed": seed_from(name)} if settings["seed"] is None else {}),
        "started_at": datetime.now(UTC).isoformat(),
        "planned_runs": experiment.planned_runs,
        "currency": currency,
        "fingerprints": experiment.fix(),
        "findings": plain(findings),
    }
    if earlier is not None:
        _refuse_changes(earlier, header)
    return header


def _refuse_changes(earlier: Journal, header: Mapping[str, Any]) -> None:
    def fixed(of: Mapping[str, Any]) -> dict[str, Any]:
        return {"comparison_id": of["comparison_id"], **of["settings"], **of["fingerprints"]}

    before, now = fixed(earlier.header), fixed(header)
    if changed := [name for name in before if before[name] != now.get(name)]:
        raise ConfigurationError(
            f"{earlier.source} cannot be resumed, because {checks.listing(changed)} changed since it began. "
            "Nothing was run. Undo the change, or choose another journal."
        )
