"""The runs that a journal holds, with the settings to judge them by."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from savings_kit import schema
from savings_kit.errors import InputError
from savings_kit.io.costs import spend
from savings_kit.io.formats import journal_findings, stated
from savings_kit.io.formats.exports import with_settings
from savings_kit.io.formats.journal import Journal
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs.table import SourceRuns, load_table
from savings_kit.io.tables.table import from_records
from savings_kit.stats import looks


def source_runs(journal: Journal, options: Mapping[str, Any], variant: str | None = None) -> SourceRuns:
    """Of every arm; or of one `variant`, with the baseline's runs beside it."""
    variant = variant or (journal.arms[1] if len(journal.arms) == 2 else None)
    if not journal.runs:
        raise InputError(
            f"{journal.source}: no run has finished yet. Start the comparison again to resume it."
        )
    loaded = load_table(
        from_records(_rows(journal, variant), journal.source),
        options,
        stored=Provenance(grading=_grading(journal)),
    )
    with spend.written_by("savings_kit", journal.source):
        values = {
            "method_version": 1,
            **journal.header["settings"],
            "comparison_id": journal.header["comparison_id"],
            **_as_looked_at(journal, variant),
        }
        if any(run.get("cost_basis") == "computed" for run in journal.runs.values()):
            del values["cost_basis"]  # the runs say which were
        facts = {
            "baseline": journal.arms[0],
            **({"variant": variant} if variant else {}),
            "currency": journal.header["currency"],
            "stopped": journal.dropped[variant][0] if variant in journal.dropped else journal.stopped,
        }
        loaded.provenance.ran_side_by_side = loaded.provenance.input_is_apart = True
        loaded.provenance.findings += journal_findings.of(journal, variant)
        return with_settings(loaded, stated.settings(values, journal.source) | facts)


def _rows(journal: Journal, variant: str | None) -> list[dict[str, Any]]:
    """A run that has no partner, because that met an outage, counts for neither arm."""
    pairs = defaultdict[tuple[str, int], list[dict[str, Any]]](list)
    for run in journal.runs.values():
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
            rows.append({name: value for name, value in row.items() if name != "again"})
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
    return "score" if is_scored and all(run.get("passed") is None for run in ended_well) else None
