"""What a reader should know of how a comparison went: its looks, its stops, and the spend that is in no figure."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from savings_kit import schema, wording
from savings_kit.findings import Finding, from_stored, with_cure
from savings_kit.io.formats.journal import Journal

_MOST_CUT_AWAY = 0.02  # of an arm's cost
_BEYOND_CHANCE = 2.58  # standard errors, which equal arms pass once in 100 times

Row = Mapping[str, Any]


def of(journal: Journal, variant: str | None) -> list[Finding]:
    own = [*_about_looks(journal, variant), *_about_the_runs(journal), *_runaways(journal, variant)]
    if journal.is_one_arm:
        own = [_ran_alone(journal), *own]
    elif journal.stored:
        own = [_about_stored_baseline(journal), *own, *map(from_stored, journal.stored["findings"])]
    if journal.header["settings"].get("ungraded"):  # nothing is said of quality
        return [found for found in own if found.code != "not_graded"]
    return own


def about_unmeasured_spend(rows: Sequence[Row], arms: Sequence[str]) -> Iterator[Finding]:
    """Spend that is known to be missing is a doubt where the arms do not miss it alike."""
    counted = [row for row in rows if row["status"] in ("ok", "error")]
    baseline, *variants = ([row for row in counted if row["arm"] == arm] for arm in arms)
    for name, variant in zip(arms[1:], variants, strict=True):
        if not baseline or not variant:
            continue
        if _mean(variant, _timed_out) > _mean(baseline, _timed_out):
            fact = f"{name} timed out more often than {arms[0]}, and what such a run had not recorded is in no cost."
            yield with_cure("usage_unaccounted", fact, "Run it again with a longer timeout.")
        if _mean(variant, _cut_off) > _mean(baseline, _cut_off) + _MOST_CUT_AWAY:
            fact = f"{name} had more requests cut off than {arms[0]}. They may have been billed, and are in no cost."
            yield Finding("usage_unaccounted", fact)
        if _excess(baseline, variant, "provider_tool_calls") > _BEYOND_CHANCE:
            fact = f"{name} called the provider's own tools more than {arms[0]}, and their fees may be in no cost."
            yield Finding("usage_unaccounted", fact)
        if abs(excess := _excess(baseline, variant, "stub_calls")) > _BEYOND_CHANCE:
            fact = (
                f"{name} called stubbed tools {'more' if excess > 0 else 'less'} often than {arms[0]}, and the "
                "tokens of their real results are in no cost."
            )
            yield with_cure(
                "usage_unaccounted", fact, "List those that change nothing in read_only (--read-only)."
            )


def _timed_out(row: Row) -> bool:
    """With a cost that looks whole, since an unknown one is not taken at its word anyway."""
    return row.get("reason") == schema.TIMEOUT and row.get("cost") is not None


def _cut_off(row: Row) -> float:
    return float(row.get("cut_off") or 0)


def _mean(rows: Sequence[Row], value: Callable[[Row], float]) -> float:
    return sum(map(value, rows)) / len(rows)


def _excess(baseline: Sequence[Row], variant: Sequence[Row], count: str) -> float:
    """How many standard errors the variant's count is above the baseline's, over the pairs that have both."""
    before, after = (
        {(row["case"], row["repeat"]): float(row[count]) for row in rows if row.get(count) is not None}
        for rows in (baseline, variant)
    )
    differences = [after[pair] - before[pair] for pair in before.keys() & after.keys()]
    return sum(differences) / (math.hypot(*differences) or 1)


def _money(journal: Journal, amount: float) -> str:
    return wording.money(amount, journal.header["currency"], total=True)


def _ran_alone(journal: Journal) -> Finding:
    began = datetime.fromisoformat(journal.header["started_at"])
    name = Path(journal.source).name
    return Finding(
        "ran_alone",
        f"The runs of {name} date from {began:%Y-%m-%d %H:%M} UTC, and no version ran side by side.",
    )


def _about_stored_baseline(journal: Journal) -> Finding:
    """The age is as of the comparison's start, so that a journal always reads the same."""
    age = "of unknown age, as its runs have no dates"
    if journal.stored["ran_at"]:
        ran_at = datetime.fromisoformat(journal.stored["ran_at"])
        gap = datetime.fromisoformat(journal.header["started_at"]) - ran_at
        length = (
            wording.count(gap.days, "day")
            if gap >= timedelta(days=2)
            else wording.duration(gap.total_seconds())
        )
        age = f"{length} old ({ran_at:%Y-%m-%d})"
    return Finding(
        "stored_baseline",
        f"The baseline is stored, and {age}. The versions did not run side by side, so a change at the provider "
        "since then counts as the new version's.",
    )


def _about_looks(journal: Journal, variant: str | None) -> Iterator[Finding]:
    if not journal.looks:
        return
    after = ", ".join(f"{pairs:,}" for pairs in journal.looks)
    yield Finding(
        "looks",
        f"It was to be judged after {after} pairs of runs, and its ranges are widened to allow for that.",
    )
    for name, (why, look) in journal.dropped.items():
        if variant in (None, name):
            ran = [
                run["charged"]
                for run in journal.runs.values()
                if run["arm"] == name or len(journal.arms) == 2
            ]
            saved = _money(journal, math.fsum(ran) * (1 / journal.shares[look] - 1))
            cause = (
                "the answer was known"
                if why == "decided"
                else "more runs were unlikely to show it, which is no proof against it"
            )
            text = (
                f"{name} stopped after {journal.shares[look]:.0%} of the plan, as {cause}. An estimated "
                f"{saved} was not spent."
            )
            yield Finding(f"stopped_{why}", text)


def _runaways(journal: Journal, variant: str | None) -> Iterator[Finding]:
    """An attempt that the budget cut short is in no figure, which flatters an arm that sometimes runs away."""
    for arm in [journal.arms[0], variant] if variant else journal.arms:
        costs = [
            run["charged"]
            for run in journal.runs.values()
            if run["arm"] == arm and run["status"] in ("ok", "error")
        ]
        dearest = max(costs, default=math.inf)
        dearer = [spent for whose, spent in journal.cut_short if whose == arm and spent > dearest]
        if math.fsum(spent - dearest for spent in dearer) > _MOST_CUT_AWAY * math.fsum(costs):
            spent = _money(journal, math.fsum(dearer))
            text = (
                f"The budget cut short {wording.count(len(dearer), 'run')} of {arm} that had cost more than any "
                f"that finished: {spent}, which is in no figure. If it runs away like that in use, it is dearer "
                "than shown."
            )
            yield Finding("usage_unaccounted", text)


def _about_the_runs(journal: Journal) -> list[Finding]:
    found = [Finding(item["code"], item["text"]) for item in journal.header["findings"]]
    if journal.stopped:
        done = sum(run["status"] != "budget" for run in journal.runs.values())
        opening = "The journal holds" if journal.is_one_arm else "The comparison is judged on"
        why = "It is still running, or was interrupted; the same call resumes it."
        text = (
            f"{opening} {done:,} of its {journal.header['planned_runs']:,} planned runs. "
            f"{why if journal.stopped == 'unfinished' else journal.why}"
        )
        found.append(Finding(f"stopped_{journal.stopped}", text))
    if again := [run for run in journal.runs.values() if run.get("again")]:
        spent = _money(journal, math.fsum(run["charged"] for run in again))
        text = (
            f"{wording.count(len(again), 'run')} met an outage or could not be replayed, after spending {spent}. "
            + ("They do not count." if journal.is_one_arm else "Their pairs count for neither version.")
            + ("" if journal.looks else " The same call runs them again.")
        )
        found.append(Finding("outage", text))
    if journal.lost:
        text = (
            f"At least {_money(journal, journal.lost)} more was spent outside "
            "the finished runs. It counts against the budget, and for neither arm."
        )
        found.append(Finding("unfinished_spend", text))
    if journal.cut_off:
        text = (
            f"{wording.count(journal.cut_off, 'command')} did not finish, and may have spent more than is recorded. "
            "That is in no figure, and is not charged to the budget: see your provider's bill."
        )
        found.append(Finding("unfinished_spend", text))
    if journal.requests_cut_off:
        text = (
            f"An outage cut off {wording.count(journal.requests_cut_off, 'request')} that had been sent, and may "
            "have been billed. What no reply stated is in neither the spend nor the budget."
        )
        found.append(Finding("maybe_billed", text))
    if gaps := sorted({gap for run in journal.runs.values() for gap in run.get("unaccounted", ())}):
        found.append(Finding("usage_unaccounted", f"Some usage is in no cost: {'; '.join(gaps[:5])}."))
    if late := sum(run.get("reason") == schema.TIMEOUT for run in journal.runs.values()):
        text = (
            f"{wording.count(late, 'run')} timed out. What a run had not recorded by then is not in its cost."
        )
        found.append(Finding("timeouts", text))
    return found
