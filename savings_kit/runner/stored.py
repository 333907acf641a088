"""Runs that were made earlier, as the baseline of a comparison."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from savings_kit import checks, wording
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.finding_codes import BY_TOPIC
from savings_kit.findings import Finding, to_stored, with_cure
from savings_kit.io import files, sources
from savings_kit.io.formats import exports, journal
from savings_kit.io.one_source import read_source
from savings_kit.io.provenance import CARRYING_COLUMNS, Provenance
from savings_kit.io.tables import numbers
from savings_kit.io.tables.privacy import name_among
from savings_kit.results import plain
from savings_kit.runner import fingerprint
from savings_kit.runner.experiment import Experiment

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
    digest = fingerprint.of_data(plain(every[["case", "passed", "cost", "status"]].assign(case=spelled)))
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
    first, *others = read_source(source, {}, needs_arm=False)
    arms = first.data["arm"].unique().to_pylist() if "arm" in first.data.column_names else []
    if others or len(arms) > 1:
        raise InputError(
            f"{place}: it holds the arms {checks.listing(arms)}, and a stored baseline is one arm's runs. Store one "
            "with run_baseline (--baseline-only), or give a table of that arm's rows."
        )
    exports.refuse_if_incomplete(first.stated, len(first.data), first.source)
    export = exports.combined([first.as_arm(name)])
    if prices is not None and export.runs["cost"].isna().any():
        export = sources.complete(export, {"prices": prices})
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
