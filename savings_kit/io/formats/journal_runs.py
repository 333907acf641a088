"""The runs that a journal holds, with the settings to judge them by."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from savings_kit import schema
from savings_kit.errors import InputError
from savings_kit.io.costs import spend
from savings_kit.io.formats import journal_findings, stated
from savings_kit.io.formats.exports import with_settings
from savings_kit.io.formats.journal import ARMS, Journal
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs.table import SourceRuns, load_table
from savings_kit.io.tables.privacy import short_name
from savings_kit.io.tables.table import from_records
from savings_kit.stats import looks
from savings_kit.stored import upgrade

_BOOKKEEPING = ("again", "charged")  # the journal's own findings speak of these
_MOST_LOST = 0.1  # of one arm's runs, to outages. Above it, the challenge of absent runs applies


def source_runs(journal: Journal, options: Mapping[str, Any], variant: str | None = None) -> SourceRuns:
    """Of every arm; or of one `variant`, with the baseline's runs beside it."""
    variant = variant or (journal.arms[1] if len(journal.arms) == 2 else None)
    if not journal.runs:
        raise InputError(
            f"{journal.source}: no run has finished yet. Start the comparison again to resume it."
        )
    with spend.written_by("savings_kit", journal.source):
        rows, grading = _rows(journal, variant), _grading(journal)
    loaded = load_table(from_records(rows, journal.source), options, stored=Provenance(grading=grading))
    with spend.written_by("savings_kit", journal.source):
        values = {
            **journal.header["settings"],
            "comparison_id": journal.header["comparison_id"],
            **_as_looked_at(journal, variant),
        }
        if any(run.get("cost_basis") == "computed" for run in _every_run(journal)):
            del values["cost_basis"]  # the runs say which were
        facts = {
            **({} if journal.is_one_arm else {"baseline": journal.arms[0]}),
            **({"variant": variant} if variant else {}),
            "currency": journal.header["currency"],
            "stopped": journal.dropped[variant][0] if variant in journal.dropped else journal.stopped,
        }
        _say_how_it_ran(journal, loaded.provenance)
        loaded = replace(loaded, checksums=journal.header.get("inputs", {}))
        loaded.provenance.findings += [
            *journal_findings.of(journal, variant),
            *journal_findings.about_unmeasured_spend(rows, journal.arms),
            *upgrade.about_other_version(values),
        ]
        return with_settings(loaded, stated.settings(values, journal.source) | facts)


def without_arm(runs: SourceRuns, journal: Journal) -> SourceRuns:
    """A journal of one arm, as one side of a comparison. Unless its arm was given a name, it takes its file's."""
    label = None if journal.arms[0] == ARMS[0] else journal.arms[0]
    return replace(runs, data=runs.data.drop_columns(["arm"]), label=label)


def _say_how_it_ran(journal: Journal, provenance: Provenance) -> None:
    provenance.input_is_apart = journal.stored.get("input_is_apart", True)
    if journal.stored:
        provenance.runs_accounted_for = journal.stored["runs_accounted_for"]
    elif journal.is_one_arm:
        lost = sum(bool(run.get("again")) for run in journal.runs.values())
        provenance.runs_accounted_for = lost <= _MOST_LOST * len(journal.runs)
    else:
        provenance.ran_side_by_side = True


def _every_run(journal: Journal) -> list[dict[str, Any]]:
    """A stored baseline's runs of a case join once the case has been run."""
    begun = {run["case"]: run["case"] for run in journal.runs.values()}
    begun |= {short_name(case): case for case in begun}  # an older journal spells its long cases out
    stored = [
        run | {"case": begun[run["case"]]} for run in journal.stored.get("runs", ()) if run["case"] in begun
    ]
    return [*stored, *journal.runs.values()]


def _rows(journal: Journal, variant: str | None) -> list[dict[str, Any]]:
    """A run that has no partner, because that met an outage, counts for neither arm."""
    pairs = defaultdict[tuple[str, int], list[dict[str, Any]]](list)
    for run in _every_run(journal):
        if variant is None or run["arm"] in (journal.arms[0], variant):
            pairs[run["case"], run["repeat"]].append(run)
    rows = []
    for runs in pairs.values():
        if variant in journal.dropped and all(run["arm"] != variant for run in runs):
            continue
        for run in runs:
            others = [
                each for each in runs if (each["arm"] == journal.arms[0]) != (run["arm"] == journal.arms[0])
            ]
            is_alone = (
                others and all(each.get("again") for each in others) and run["status"] in ("ok", "error")
            )
            row = run | {"status": "skipped", "reason": schema.PAIR_COULD_NOT_RUN} if is_alone else run
            rows.append({name: value for name, value in row.items() if name not in _BOOKKEEPING})
    return rows


def _as_looked_at(journal: Journal, variant: str | None) -> dict[str, Any]:
    """The settings that allow for several variants, and for the looks. `compare_all` does the first itself."""
    settings = journal.header["settings"]
    confidence = journal.confidence if variant and len(journal.arms) > 2 else settings.get("confidence")
    if not journal.looks:
        return {"confidence": confidence}
    is_last = journal.stopped is None and (variant not in journal.dropped if variant else not journal.dropped)
    confidence, resamples = looks.settings_at(
        confidence, settings["resamples"], journal.shares, is_last=is_last
    )
    return {"confidence": confidence, "resamples": resamples}


def _grading(journal: Journal) -> str | None:
    if journal.header.get("settings", {}).get("ungraded"):
        return "none"
    ended_well = [run for run in journal.runs.values() if run["status"] == "ok"]
    is_scored = any(run.get("score") is not None for run in ended_well)
    grading = "score" if is_scored and all(run.get("passed") is None for run in ended_well) else None
    if not journal.stored:
        return grading
    stored: str | None = journal.stored["grading"]
    if stored != grading and journal.working_arms:
        raise InputError(
            f"{journal.source}: the stored baseline and the new runs are not graded alike, as one has scores and the "
            "other passes. Store the baseline again."
        )
    return stored
