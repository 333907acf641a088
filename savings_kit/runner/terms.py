"""The terms of a comparison, fixed before any run: its settings, its plan, and its journal's header."""

import os
import re
import secrets
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from savings_kit import checks, wording
from savings_kit.comparison.pair import rule_of
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import BY_TOPIC, Finding, to_stored, with_cure
from savings_kit.option_declaration import resolved
from savings_kit.options import CostingOptions, JudgeOptions, ReadOptions, RunOptions
from savings_kit.planning.assumptions import HEADROOM, recent_jobs
from savings_kit.planning.plan import Plan, make_plan
from savings_kit.planning.search import expected_share
from savings_kit.prices.apply import Prices, open_prices
from savings_kit.prices.table import OwnPrices
from savings_kit.results import plain
from savings_kit.runner.experiment import Experiment, of_data
from savings_kit.runner.outcome import PreparedArm
from savings_kit.runner.schedule import Recorder
from savings_kit.runs.read import complete, read_source
from savings_kit.stats import looks
from savings_kit.stats.intervals import confidence_of_each
from savings_kit.stats.methods import METHODS, method_for_design
from savings_kit.stats.resampling import Method, seed_from
from savings_kit.stored import journal, upgrade
from savings_kit.stored.export import combined, refuse_if_incomplete
from savings_kit.stored.journal import ARMS, Journal
from savings_kit.tables import files, numbers
from savings_kit.tables.privacy import name_among
from savings_kit.tables.provenance import CARRYING_COLUMNS, Provenance

StoredSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame

# How the earlier running went says nothing of this comparison. A timeout's missing spend does.
_OF_ITS_OWN_RUNNING = BY_TOPIC["A comparison that savings_kit ran"].keys() - {"timeouts"}


def is_stored(baseline: object) -> bool:
    return isinstance(baseline, str | os.PathLike | pd.DataFrame)


@dataclass(frozen=True)
class StoredBaseline:
    """What of the stored runs can be set against today's cases.

    Attributes:
        runs: Those that count, of the cases that are unchanged.
        digest: Of all the stored runs, so that it stays the same when cases are added.
        findings: What their source said, and which cases and runs are left out.
    """

    runs: pd.DataFrame
    provenance: Provenance
    digest: str
    findings: list[Finding]

    @property
    def cases(self) -> set[str]:
        return set(self.runs["case"])

    def premises(self) -> dict[str, float]:
        """The `cost_per_run` and `pass_rate` that the runs show."""
        shown = {}
        if self.runs["cost"].mean() > 0:
            shown["cost_per_run"] = float(self.runs["cost"].mean())
        if self.provenance.grading != "none":
            grades = self.runs["score" if self.provenance.grading == "score" else "passed"]
            shown["pass_rate"] = float(grades.astype(float).fillna(0).mean())
        return shown

    def refuse_other_currency(self, currency: str) -> None:
        theirs = self.provenance.currency or "$"
        if numbers.currency_code(theirs) != numbers.currency_code(currency):
            raise ConfigurationError(
                f"The stored runs' costs are in {theirs}, and the new ones would be in {currency}. Convert them to "
                "one currency."
            )

    def for_header(self) -> dict[str, Any]:
        """The journal holds the runs themselves, so that it is judged without their file."""
        runs = self.runs.drop(columns=CARRYING_COLUMNS, errors="ignore")
        runs = runs.assign(repeat=runs.groupby("case").cumcount() + 1)
        if self.provenance.cost_basis == "computed" and "cost_basis" not in runs:
            runs = runs.assign(cost_basis="computed")
        has_even_repeats = runs["case"].value_counts().nunique() == 1
        return {
            "digest": self.digest,
            "ran_at": _first_time(runs),
            "grading": self.provenance.grading,
            "input_is_apart": self.provenance.input_is_apart,
            "runs_accounted_for": self.provenance.knows_every_run or has_even_repeats,
            "findings": list(map(to_stored, self.findings)),
            "runs": plain(runs),
        }


def read(source: StoredSource, experiment: Experiment, options: Mapping[str, Any]) -> StoredBaseline:
    """Refuse now whatever could not be judged once the money is spent."""
    place = "The stored baseline" if isinstance(source, pd.DataFrame) else str(source)
    _refuse_as_journal(source, options.get("journal"))
    every, renamed = _one_arm(source, place, experiment.names[0], options["prices"])
    provenance = Provenance.of(every)
    if not (every["status"] == "ok").any():
        raise InputError(
            f"{place}: none of its runs ended well. Mend the agent, and store the baseline again."
        )
    if provenance.grading == "none" and not options["ungraded"]:
        raise ConfigurationError(
            f"{place}: its runs have no grade. To compare costs alone, give ungraded=True (--ungraded)."
        )
    spelled = every["case"].replace({name: text for text, name in renamed.items()})
    digest = of_data(plain(every[["case", "passed", "cost", "status"]].assign(case=spelled)))
    every = every.assign(case=[name_among(case, experiment.case_digests) for case in every["case"]])
    runs, about_cases = _of_unchanged_cases(every, experiment, place)
    if options["method"] == "suite" and runs["case"].value_counts().max() < 2:
        raise ConfigurationError(
            f"{place}: it has one run of each case, and the suite method needs at least 2. "
            "Choose another method."
        )
    carried = [found for found in provenance.findings if found.code not in _OF_ITS_OWN_RUNNING]
    findings = [*about_cases, *_about_lost_runs(every, provenance), *carried]
    return StoredBaseline(_with_counts(runs, source), provenance, digest, findings)


def _with_counts(runs: pd.DataFrame, source: StoredSource) -> pd.DataFrame:
    """Add a journal's counts of unmeasured spend, which a table of runs does not keep."""
    if isinstance(source, pd.DataFrame) or not journal.is_journal(path := files.local_path(source)):
        return runs
    recorded = pd.DataFrame.from_dict(journal.read(path).runs, orient="index")
    return runs.join(recorded.filter(["stub_calls", "provider_tool_calls", "cut_off"]), on="run_id")


def _refuse_as_journal(source: StoredSource, own: files.PathLike | None) -> None:
    if own is None or isinstance(source, pd.DataFrame):
        return
    if files.local_path(source).resolve() == files.local_path(own).resolve():
        raise ConfigurationError(
            f"{Path(source).name} holds the stored baseline, so this comparison needs another journal."
        )


def _one_arm(
    source: StoredSource, place: str, name: str, prices: Any
) -> tuple[pd.DataFrame, Mapping[str, str]]:
    first, *others = read_source(source, ReadOptions(), needs_arm=False)
    arms = first.data["arm"].unique().to_pylist() if "arm" in first.data.column_names else []
    if others or len(arms) > 1:
        raise InputError(
            f"{place}: it holds the arms {checks.listing(arms)}, and a stored baseline is one arm's runs. Store one "
            "with run_baseline (--baseline-only), or give a table of that arm's rows."
        )
    refuse_if_incomplete(first.stated, len(first.data), first.source)
    export = combined([first.as_arm(name)])
    if prices is not None and export.runs["cost"].isna().any():
        export = complete(export, ReadOptions({"prices": prices}))
    return export.runs, first.renamed.get("case", {})


def _of_unchanged_cases(
    every: pd.DataFrame, experiment: Experiment, place: str
) -> tuple[pd.DataFrame, list[Finding]]:
    runs = every[every["status"].isin(["ok", "error"])]
    stored, today = set(runs["case"]), set(experiment.case_digests)
    runs = runs[runs["case"].isin(today)]
    is_same = _whether_inputs_are_the_same(runs, experiment, is_ours=Provenance.of(every).knows_every_run)
    changed = {case for case, answer in is_same.items() if not answer}
    left_out = {
        "changed since the baseline was stored": changed,
        "that the stored baseline lacks": today - stored,
        "that only the stored baseline has": stored - today,
    }
    said = "; ".join(
        f"{wording.count(len(cases), 'case')} {why} ({checks.listing(sorted(cases))})"
        for why, cases in left_out.items()
        if cases
    )
    runs = runs[~runs["case"].isin(changed)]
    if runs.empty:
        raise ConfigurationError(
            f"{place}: no case is left to compare. There are {said}. A case changes with its input, and with "
            "how it is graded. Store the baseline again."
        )
    findings = [Finding("cases_not_compared", f"Left out: {said}.")] if said else []
    if unchecked := set(runs["case"]) - is_same.keys():
        fact = (
            f"The stored runs do not say what input {wording.count(len(unchecked), 'case')} had, so they are matched "
            "by name, and a changed input cannot be told."
        )
        findings.append(
            with_cure("inputs_unchecked", fact, "The runs of run_baseline (--baseline-only) do say.")
        )
    return runs, findings


def _whether_inputs_are_the_same(
    runs: pd.DataFrame, experiment: Experiment, *, is_ours: bool
) -> dict[str, bool]:
    """By case, where the IDs of its runs tell."""
    if "run_id" not in runs:
        return {}
    answers: dict[str, bool] = {}
    for case, run_id in zip(runs["case"], runs["run_id"], strict=True):
        if (answer := experiment.had_this_input(case, str(run_id))) is not None:
            answers[case] = answer and answers.get(case, True)
    # Another tool's IDs may have the shape of ours, and then none would match.
    return answers if is_ours or any(answers.values()) else {}


def _about_lost_runs(every: pd.DataFrame, provenance: Provenance) -> list[Finding]:
    found = []
    if provenance.stopped:
        found.append(
            Finding("baseline_incomplete", "The stored baseline stopped before all its runs were made.")
        )
    if lost := Counter(status for status in every["status"] if status not in ("ok", "error")):
        why = ", ".join(f"{number:,} with the status {status}" for status, number in lost.items())
        found.append(Finding("baseline_incomplete", f"Some stored runs do not count: {why}."))
    return found


def _first_time(runs: pd.DataFrame) -> str | None:
    if "started_at" not in runs:
        return None
    times = pd.to_datetime(runs["started_at"], utc=True, errors="coerce", format="ISO8601").dropna()
    return times.min().isoformat() if len(times) else None


def resolved_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Checked now, so that no money is spent on a comparison that cannot be judged."""
    options: dict[str, Any] = resolved(RunOptions, RunOptions(given))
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
        name for name, option in JudgeOptions.declared.items() if option.is_stated and name != "comparison_id"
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
    options = {**CostingOptions.among(given), **JudgeOptions.among(given)}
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
    return of_data(table.rates if isinstance(table, OwnPrices) else None)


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
