"""The terms of a comparison, fixed before any run: its settings, its plan, and its journal's header."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from savings_kit import checks
from savings_kit.comparison.settings import rule_of
from savings_kit.errors import ConfigurationError
from savings_kit.io.formats.journal import Journal
from savings_kit.option_declaration import declared, only, refuse_unknown, resolved
from savings_kit.options import CostingOptions, JudgeOptions, RunOptions
from savings_kit.planning.history import recent_jobs
from savings_kit.planning.plan import Plan, make_plan
from savings_kit.results import Finding, plain
from savings_kit.runner.arms import PreparedArm
from savings_kit.runner.experiment import Experiment
from savings_kit.stats.resampling import seed_from


def resolved_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Checked now, so that no money is spent on a comparison that cannot be judged."""
    refuse_unknown(RunOptions, given)
    options: dict[str, Any] = resolved(RunOptions, given)
    if "timeout" in given and given["timeout"] is None:
        options["timeout"] = None
    return options


def journal_settings(options: Mapping[str, Any], prepared: list[PreparedArm]) -> dict[str, Any]:
    basis = next((arm.cost_basis for arm in prepared if arm.cost_basis), None)
    if basis and options["cost_basis"] not in (None, basis):
        raise ConfigurationError(f"These arms' costs are {basis}, so leave out cost_basis.")
    names = [
        name
        for name, option in declared(JudgeOptions).items()
        if option.is_stated and name != "comparison_id"
    ]
    settings = {name: options[name] for name in (*names, "repeats", "timeout", "ungraded")}
    settings["method_version"] = (method := rule_of(options).method).version
    if method.needs_moments and options["repeats"] < 2:
        raise ConfigurationError(
            f"The {method.name} method needs at least 2 repeats. Give more, or choose another method."
        )
    return settings | {"cost_basis": basis or options["cost_basis"] or "reported"}


def plan_for(experiment: Experiment, budget: float, given: Mapping[str, Any], *, simulate: bool) -> Plan:
    if not experiment.replayable:
        raise ConfigurationError(
            "None of the cases can be replayed. Check their inputs against the input type."
        )
    options = only(CostingOptions, given) | only(JudgeOptions, given)
    history = options.get("history")
    assumed = not {"pass_rate", "pilot"} & set(options) and (
        history is None or not len(recent_jobs(history, None, {}).passes)
    )
    options |= {"cases": len(experiment.replayable), "repeats": experiment.repeats, "budget": budget}
    options |= {"pass_rate": 0.5} if assumed else {}
    planned = make_plan(options, simulate=simulate, concurrency=resolved(RunOptions, given)["concurrency"])
    return replace(planned, pass_rate_source="assumed, as the hardest to show") if assumed else planned


def header_for(
    experiment: Experiment,
    settings: dict[str, Any],
    currency: str,
    findings: list[Finding],
    options: Mapping[str, Any],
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
