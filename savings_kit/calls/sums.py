"""Sum calls by run or by purpose, and find each call's run in a table of runs."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from savings_kit import schema, wording
from savings_kit.errors import InputError
from savings_kit.findings import Finding, Trait, has_trait
from savings_kit.runs.grades import read_passed
from savings_kit.stats.intervals import Flags, Ints
from savings_kit.tables import numbers
from savings_kit.tables.cells import BLANK, Cells
from savings_kit.tables.privacy import name_among
from savings_kit.tables.provenance import Provenance
from savings_kit.tables.times import read_times

PRODUCTION, JUDGE = "production", "judge"
PURPOSES = (PRODUCTION, "comparison", "shadow", "eval", JUDGE)
_UNFINISHED = 2
_OUTCOMES = (
    dict.fromkeys(["completed", "complete", "ok", "done", "success", "succeeded", "passed", "finished"], 1)
    | dict.fromkeys(["failed", "failure", "error", "errored", "timeout", "timed_out"], 0)
    | dict.fromkeys(["running", "queued", "pending", "waiting", "cancelled", "canceled"], _UNFINISHED)
    | dict.fromkeys(["budget", "skipped", "cached"], _UNFINISHED)
)
_PURPOSES = {"comparison": r"cmp\.", "shadow": r"shadow(?:-|$)", "eval": r"eval(?:s|uation)?(?:[-._:]|$)"}


def is_job_name(text: str) -> bool:
    return text.startswith(("cmp.", "shadow-"))


def purposes(*labels: "pd.Series[str]") -> "pd.Series[str]":
    """Whether each job is a comparison's, a shadow's, an eval's or production's, by its name or its kind."""
    found = pd.Series(PRODUCTION, labels[0].index, dtype=object)
    for purpose, start in _PURPOSES.items():
        for label in labels:
            found[
                label.astype(object).fillna("").astype(str).str.match(start, case=False)
                & (found == PRODUCTION)
            ] = purpose
    return found


def texts(cells: Cells, name: str) -> "pd.Series[str]":
    """A column in lower case, with "" for a blank or a no."""
    if name not in cells:
        return pd.Series("", range(len(cells)), dtype=object)
    distinct, index = cells.distinct(name)
    words = [
        "" if (word := numbers.tidy(text)) in {*numbers.UNKNOWN_WORDS, "false", "no"} else word
        for text in distinct
    ]
    return pd.Series(np.array(words, object)[index], dtype=object)


def outcomes(cells: Cells) -> Ints:
    """1 for a job that completed, 0 for one that failed, 2 for one that is unfinished, or `BLANK`."""
    if "status" not in cells:
        return np.full(len(cells), BLANK)
    return cells.words("status", _OUTCOMES, "is not a job's status. Use completed, failed or running.")


def passes(cells: Cells) -> Ints:
    """1 or 0 by the column of passes, or else by the status; `BLANK` where neither tells."""
    status = outcomes(cells)
    return np.where(status == 0, 0, read_passed(cells)) if "passed" in cells else status


def recent(
    cells: Cells, now: pd.Timestamp, days: int, others: Mapping[str, Flags]
) -> tuple[Flags, dict[str, int]]:
    """The finished, top-level production jobs of the last `days`, and how many were left out for each reason."""
    reasons = {
        "comparison, shadow or eval": (
            purposes(texts(cells, "job_id"), texts(cells, "kind")) != PRODUCTION
        ).to_numpy(),
        "not top-level": (texts(cells, "parent_id") != "").to_numpy(),
        "unfinished": outcomes(cells) == _UNFINISHED,
    }
    if "time" in cells:
        times = read_times(cells, "time")
        reasons["undated"] = np.asarray(times.isna())
        reasons[f"outside the last {days} days"] = (times < now - pd.Timedelta(days=days)) | (times > now)
    kept, counts = np.ones(len(cells), bool), {}
    for reason, holds in (reasons | dict(others)).items():
        if count := int((kept & holds).sum()):
            counts[reason] = count
        kept &= ~holds
    return kept, counts


def require(cells: Cells, *names: str) -> None:
    if not len(cells) and not cells.table.header:
        raise InputError(f"{cells.table.source}: there are no jobs in it. Export it again.")
    cells.refuse_totals()
    if missing := [name for name in names if name not in cells]:
        raise schema.JOBS.missing(missing, cells.table.header, cells.table.source)


SPEND = [*schema.TOKEN_COLUMNS, "cost"]
NO_RUN = -1
_MOST_NAMELESS = 0.01  # of the calls


def summed(calls: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """A sum with an unknown part is unknown. `known_cost` is the rest of it."""
    flags = {"cached": calls["status"] == "cached", "computed": calls["cost_basis"] == "computed"}
    groups = calls[[*keys, *SPEND]].assign(**flags).groupby(list(keys), dropna=False)
    known, sizes = groups[SPEND].sum(), groups.size()
    sums = known.where(groups[SPEND].count().eq(sizes, axis=0))
    sums.insert(0, "calls", sizes)
    return sums.assign(
        known_cost=known["cost"],
        calls_without_cost=sizes - groups["cost"].count(),
        cached_calls=groups["cached"].sum(),
        cost_basis=np.where(groups["computed"].any(), "computed", "reported"),
    )


def rows_of(calls: pd.DataFrame, runs: pd.DataFrame) -> Ints:
    """The position in `runs` of each call's run, by its ID or else by its arm, case and repeat; or `NO_RUN`."""
    rows = np.full(len(calls), NO_RUN)
    if schema.CASE_ORDER in runs:  # some cases were renamed, perhaps only for their heading
        cases = set(runs["case"])
        calls = calls.assign(case=calls["case"].map(lambda case: name_among(case, cases), na_action="ignore"))
    has_id = runs["run_id"].notna().to_numpy() if "run_id" in runs else np.zeros(len(runs), bool)
    for keys in (["run_id"], ["arm", "case", "repeat"], ["arm", "case"]):
        if not set(keys) <= set(runs):
            continue
        theirs = runs[keys].reset_index(drop=True).dropna().astype(str).drop_duplicates(keep=False)
        index = pd.MultiIndex.from_frame(theirs)
        found = np.append(theirs.index, NO_RUN)[
            index.get_indexer(pd.MultiIndex.from_frame(calls[keys].astype(str)))
        ]
        usable = calls[keys].notna().all(axis=1).to_numpy() & (rows == NO_RUN) & (found != NO_RUN)
        if keys != ["run_id"]:  # a job of another name is another run, such as an attempt that was left out
            usable &= ~(calls["run_id"].str.match(schema.JOB_NAME, na=False).to_numpy(bool) & has_id[found])
        if "repeat" not in keys and "repeat" in runs and keys != ["run_id"]:
            usable &= calls["repeat"].isna().to_numpy()
        rows[usable] = found[usable]
    if (rows == NO_RUN).all():
        raise InputError(
            "No call belongs to any of these runs. Both need the same run_id, or the same arm, case and repeat. "
            'If another field of the calls holds the ID, say which: read_calls(..., columns={"run_id": "NAME"}).'
        )
    return rows


def strays(calls: pd.DataFrame, rows: Ints) -> Flags:
    """The calls of no run that have the purpose, and the comparison's ID if any, of those that have a run."""
    kind = calls["purpose"] + " " + calls["run_id"].str.extract(schema.JOB_NAME)["comparison"].fillna("")
    alike = kind.isin(set(kind[rows != NO_RUN])) & (calls["purpose"] != JUDGE)
    return np.asarray(alike.to_numpy() & (rows == NO_RUN))


def by_row(calls: pd.DataFrame, rows: Ints, size: int) -> pd.DataFrame:
    """The agent's spend for each of `size` runs: NaN for one with no call."""
    return summed(_of_the_agent(calls, rows), ["row"]).reindex(range(size))


def _of_the_agent(calls: pd.DataFrame, rows: Ints) -> pd.DataFrame:
    """The calls that are part of a run, with its `row`. A judge's are not."""
    own = (rows != NO_RUN) & (calls["purpose"] != JUDGE).to_numpy()
    requests: pd.DataFrame = calls[own].assign(row=rows[own])
    return requests


def with_requests(known: pd.DataFrame | None, calls: pd.DataFrame, rows: Ints) -> pd.DataFrame:
    """The requests of each run, for pricing: its calls, or else those that were `known`."""
    requests = _of_the_agent(calls, rows)
    if known is None or not len(others := known[~known["row"].isin(requests["row"])]):
        return requests
    both: pd.DataFrame = pd.concat(
        [each.dropna(axis=1, how="all") for each in (requests, others)], ignore_index=True
    )
    return pd.DataFrame(both, columns=requests.columns.union(others.columns))


def attach(runs: pd.DataFrame, calls: pd.DataFrame, rows: Ints) -> pd.DataFrame:
    """The runs, with what they lack filled in from their calls. What they state is kept."""
    sums, provenance = by_row(calls, rows, len(runs)).set_axis(runs.index), Provenance.of(runs)
    provenance.input_is_apart |= "input_tokens" not in runs  # the calls give them, and each kind apart
    provenance.currency = Provenance.merged([provenance, Provenance.of(calls)]).currency
    runs, filled = runs.copy(), runs["cost"].isna() & sums["cost"].notna()
    for name in SPEND:
        runs[name] = runs[name].fillna(sums[name]) if name in runs else sums[name]
    if (computed := filled & (sums["cost_basis"] == "computed")).any():
        runs.loc[computed, "cost_basis"] = "computed"
    runs.loc[(sums["cached_calls"] > 0) & (runs["status"] == "ok"), "status"] = "cached"
    text = (
        f"{wording.count(int(sums['calls'].notna().sum()), 'run')} of {len(runs):,} have call records, which gave "
        f"{wording.count(int(filled.sum()), 'missing cost')}."
    )
    if left_out := int((rows == NO_RUN).sum()):
        text += f" Left out, as part of no run: {wording.count(left_out, 'call')}."
    provenance.findings += [Finding("calls_attached", text), *_nameless(calls)]
    provenance.findings += [
        each
        for each in Provenance.of(calls).findings
        if each.is_doubt or has_trait(each.code, Trait.PASSED_ON)
    ]
    return provenance.attach(runs)


def _nameless(calls: pd.DataFrame) -> list[Finding]:
    """A call that names another run is that run's. One that names none may be part of any."""
    own = calls[calls["purpose"] != JUDGE]
    nameless = int(own[["run_id", "case"]].isna().all(axis=1).sum())
    if nameless <= _MOST_NAMELESS * len(own):
        return []
    text = (
        f"{nameless:,} of the {len(own):,} calls name no run, so they are in no cost. If they are part of these runs, "
        "the figures are too low."
    )
    return [Finding("usage_unaccounted", text)]
