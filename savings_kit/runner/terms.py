"""The terms of a comparison, fixed before any run: its settings, its plan, and its journal's header."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from savings_kit import checks, wording
from savings_kit.comparison.settings import rule_of
from savings_kit.errors import ConfigurationError
from savings_kit.findings import Finding
from savings_kit.io import files
from savings_kit.io.costs.own_prices import OwnPrices
from savings_kit.io.costs.prices import Prices, open_prices
from savings_kit.io.formats.journal import ARMS, Journal
from savings_kit.option_declaration import declared, only, refuse_unknown, resolved
from savings_kit.options import CostingOptions, JudgeOptions, RunOptions
from savings_kit.planning.history import recent_jobs
from savings_kit.planning.outlook import expected_share
from savings_kit.planning.plan import Plan, make_plan
from savings_kit.planning.spending import HEADROOM
from savings_kit.results import plain
from savings_kit.runner import fingerprint
from savings_kit.runner.arms import PreparedArm
from savings_kit.runner.experiment import Experiment
from savings_kit.runner.recording import Recorder
from savings_kit.runner.stored import StoredBaseline
from savings_kit.stats import looks
from savings_kit.stats.methods import METHODS, method_for_design
from savings_kit.stats.multiplicity import confidence_of_each
from savings_kit.stats.resampling import seed_from
from savings_kit.stats.rule import Method
from savings_kit.stored import upgrade


def resolved_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Checked now, so that no money is spent on a comparison that cannot be judged."""
    refuse_unknown(RunOptions, given)
    options: dict[str, Any] = resolved(RunOptions, given)
    if "timeout" in given and given["timeout"] is None:
        options["timeout"] = None
    if options["stop_early"] and (options["method"] == "standard" or options["ungraded"]):
        raise ConfigurationError(
            "stop_early needs graded runs, and the method robust or suite. The published rule has no looks."
        )
    if options["method"] == "suite" and options["repeats"] < 2:
        raise ConfigurationError(
            "The suite method needs at least 2 repeats. Give more, or choose another method."
        )
    if options["prices"] is not None:
        open_prices(options["prices"])
    return options


def _method_of_design(repeats: int, stored: StoredBaseline | None) -> Method:
    """The one that will decide, if every run is made."""
    earlier = stored.runs["case"].value_counts().tolist() if stored else [repeats]
    return method_for_design([*earlier, *[repeats] * len(earlier)])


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
    return settings | {"cost_basis": basis or options["cost_basis"] or "reported"}


def plan_for(
    experiment: Experiment,
    budget: float,
    given: Mapping[str, Any],
    stored: StoredBaseline | None,
    *,
    simulate: bool,
) -> Plan:
    """What the user does not say of a run comes from a stored baseline. One arm alone needs no cost to start from."""
    stated = {name: value for name, value in given.items() if value is not None}
    if (method := _method_of_design(experiment.repeats, stored)) != method_for_design(experiment.repeats):
        given = {**given, "method": given.get("method") or method.name}
    if {"history", "pilot"} & stated.keys():
        return _plan(experiment, budget, given, simulate=simulate)
    premises: dict[str, float] = {}
    origin = ""
    if stored:
        premises, origin = stored.premises(), "the mean of the stored baseline"
    elif len(experiment.names) == 1:
        premises = {"cost_per_run": budget / HEADROOM / experiment.planned_runs}
        origin = "not known, so the budget is spread over the runs"
    premises = {name: value for name, value in premises.items() if name not in stated}
    planned = _plan(experiment, budget, {**given, **premises}, simulate=simulate)
    return replace(
        planned,
        cost_source=origin if "cost_per_run" in premises else planned.cost_source,
        pass_rate_source=origin if "pass_rate" in premises else planned.pass_rate_source,
    )


def _plan(experiment: Experiment, budget: float, given: Mapping[str, Any], *, simulate: bool) -> Plan:
    if not experiment.replayable:
        raise ConfigurationError(
            "None of the cases can be replayed. Check their inputs against the input type."
        )
    options = only(CostingOptions, given) | only(JudgeOptions, given)
    settled = resolved_options(given)
    if len(experiment.names) > 2:
        options["confidence"] = confidence_of_each(settled["confidence"], len(experiment.names) - 1)
    history = options.get("history")
    assumed = not {"pass_rate", "pilot"} & set(options) and (
        history is None or not len(recent_jobs(history, None, {}).passes)
    )
    options |= {"cases": len(experiment.replayable), "repeats": experiment.repeats, "budget": budget}
    options |= {"pass_rate": 0.5} if assumed else {}
    planned = make_plan(
        options, simulate=simulate, concurrency=settled["concurrency"], arms=len(experiment.arms)
    )
    is_ungraded, share = bool(settled["ungraded"]), planned.expected_share
    if settled["stop_early"]:
        share = expected_share(planned.outlook.study, planned.cases, planned.repeats)
    return replace(
        planned,
        chance=0.0 if is_ungraded else planned.chance,
        chance_range=(0.0, 0.0) if is_ungraded else planned.chance_range,
        pass_rate_source="assumed, as the hardest to show" if assumed else planned.pass_rate_source,
        expected_share=share,
        is_pass_rate_assumed=assumed,
        is_ungraded=is_ungraded,
    )


def about_earlier_runs(path: files.PathLike | None) -> list[Finding]:
    earlier = None if path is None else Recorder(files.local_path(path)).earlier
    if earlier is None:
        return []
    spent = wording.money(earlier.spent, earlier.header["currency"], total=True)
    text = (
        f"The journal already holds {wording.count(len(earlier.runs), 'run')}, for {spent}. This plan includes them, "
        "and they are not paid for again."
    )
    return [Finding("journal_begun", text)]


def header_for(
    experiment: Experiment,
    settings: dict[str, Any],
    currency: str,
    findings: list[Finding],
    options: Mapping[str, Any],
    earlier: Journal | None,
    stored: StoredBaseline | None,
) -> dict[str, Any]:
    name = (
        options.get("comparison_id") or (earlier and earlier.header["comparison_id"]) or secrets.token_hex(4)
    )
    if not isinstance(name, str) or not re.fullmatch(r"[\w-]+", name):
        raise ConfigurationError(f"comparison_id must be text of letters, digits, - and _, not {name!r}.")
    by_design = _method_of_design(experiment.repeats, stored)
    # Looks are planned for one method. Without them, the runs that are made pick it.
    method = options["method"] or (by_design.name if options["stop_early"] else None)
    settings = settings | {
        "method": method,
        **({"method_version": METHODS[method].version} if method else {}),
    }
    if earlier:
        settings |= upgrade.journal_settings(earlier.header, options)
        if options["method"] is None and settings["method"] not in (None, by_design.name):
            findings = [*findings, upgrade.BEGAN_OTHERWISE]
    header: dict[str, Any] = {
        "comparison_id": name,
        "settings": settings | ({"seed": seed_from(name)} if settings["seed"] is None else {}),
        "started_at": datetime.now(UTC).isoformat(),
        "planned_runs": experiment.planned_runs,
        "currency": currency,
        "fingerprints": experiment.fix() | {"prices": _digest_of(options["prices"])},
        "findings": plain(findings),
        "arms": experiment.names,
    }
    if earlier is None or "files" in earlier.header:
        header |= experiment.fix_files(earlier)
    if stored:
        header["stored"] = stored.for_header()
    if len(experiment.names) == 1:
        header["inputs"] = experiment.case_digests
    if options["stop_early"]:
        by_rounds = settings["method"] == "suite"
        header["looks"] = looks.planned(experiment.cases, experiment.repeats, by_rounds=by_rounds)
        header["aim"] = {name: options[name] for name in ("goal", "cost_margin")}
    if settings["resamples"] is None:
        header["settings"]["resamples"] = _enough_resamples(
            options, max(len(experiment.names) - 1, 1), header.get("looks")
        )
    return header


def _enough_resamples(options: Mapping[str, Any], variants: int, ends: list[int] | None) -> int:
    """For the confidence at which each variant is judged. `ends` has the number of pairs at each look."""
    rule = rule_of(options)
    confidence = confidence_of_each(rule.confidence, variants)
    if not ends:
        return rule.changed(confidence=confidence).resamples
    early = rule.changed(confidence=looks.early_confidence(confidence)).resamples
    if early > looks.EARLY_RESAMPLES:  # which an early look draws in any case
        return early
    shares = tuple(end / ends[-1] for end in ends)
    last, _ = looks.settings_at(confidence, rule.resamples, shares, is_last=True)
    return rule.changed(confidence=last).resamples


def _digest_of(prices: Prices | None) -> str:
    table = None if prices is None else open_prices(prices)
    return fingerprint.of_data(table.rates if isinstance(table, OwnPrices) else None)


_FILES = "a command's files or workspace"
_EXTENDED = Finding(
    "extended_after_look",
    "More runs were added after a result could be seen. If that result decided it, a false saving is likelier than the "
    "ranges say.",
)


def amendment(earlier: Journal, header: Mapping[str, Any], experiment: Experiment) -> dict[str, Any] | None:
    """What a journal must record to go on under this header: more cases or repeats, broken arms that were mended,
    or other prices before any was used. Any other change is refused."""
    before, now = _fixed_terms(earlier.header), _fixed_terms(header)
    changed = [name for name in before if before[name] != now.get(name)]
    grown = _grown(earlier, before, now, experiment)
    mended = [arm for arm in earlier.arms_run if earlier.broken and arm not in earlier.working_arms]
    may_change = [*grown, *_not_yet_used(earlier, experiment, mended)]
    if _files_differ(earlier, header):
        changed.append(_FILES)
    if refused := [name for name in changed if name not in may_change]:
        raise ConfigurationError(
            f"{earlier.source} cannot be resumed, because {checks.listing(refused)} changed since it began. "
            "Nothing was run. Undo the change, or choose another journal."
        )
    is_noted = [plain(upgrade.BEGAN_OTHERWISE) in each["findings"] for each in (earlier.header, header)]
    if earlier.stopped and is_noted == [False, True]:
        changed.append("findings")
    if not changed and not mended and header.get("stored", {}) == earlier.stored:
        return None
    return {"header": _amended(earlier, header, has_grown=bool(grown)), "again": mended}


def _not_yet_used(earlier: Journal, experiment: Experiment, mended: list[str]) -> list[str]:
    """The terms on which no run that is kept depends, and the files, where a broken arm is mended."""
    names = [experiment.roles[arm] for arm in mended if arm in experiment.roles]
    if mended or not earlier.runs:
        names.append(_FILES)
    if not any(run.get("cost_basis") == "computed" for run in earlier.runs.values()):
        names.append("prices")
    return names


def _files_differ(earlier: Journal, header: Mapping[str, Any]) -> bool:
    before = earlier.header.get("files", {})
    return any(header["files"].get(case, digest) != digest for case, digest in before.items())


def _amended(earlier: Journal, header: Mapping[str, Any], *, has_grown: bool) -> dict[str, Any]:
    findings = list(earlier.header["findings"])
    is_extended = has_grown and earlier.runs and not earlier.is_one_arm
    for finding, holds in (
        (_EXTENDED, is_extended),
        (upgrade.BEGAN_OTHERWISE, plain(upgrade.BEGAN_OTHERWISE) in header["findings"]),
    ):
        if holds and plain(finding) not in findings:
            findings.append(plain(finding))
    settings = earlier.header["settings"] | {"repeats": header["settings"]["repeats"]}
    names = ("planned_runs", "fingerprints", "stored", "inputs", "files")
    kept = {name: header[name] for name in names if name in header}
    return {**kept, "settings": settings, "findings": findings}


def _fixed_terms(header: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "comparison_id": header["comparison_id"],
        **header["settings"],
        **header["fingerprints"],
        "names": header.get("arms", list(ARMS)),
        "baseline_runs": header.get("stored", {}).get("digest"),
        "stop_early": header.get("looks"),
        "goal": header.get("aim"),
    }


def _grown(
    earlier: Journal, before: Mapping[str, Any], now: Mapping[str, Any], experiment: Experiment
) -> list[str]:
    """Which of the repeats and the cases there are now more of, with all the earlier ones among them."""
    grown = []
    if now["repeats"] > before["repeats"]:
        grown.append("repeats")
    if "cases" in before and before["cases"] != now["cases"]:
        count = earlier.header["planned_runs"] // (len(earlier.arms_run) * before["repeats"])
        already_run = {run["case"] for run in earlier.runs.values()}
        if experiment.includes(before["cases"], count, already_run):
            grown.append("cases")
    return grown
