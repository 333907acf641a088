"""From the cells of a table to checked runs."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, schema
from savings_kit.challenges.readings import Kind, Rival, rival_in
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding, each_once
from savings_kit.option_declaration import resolved
from savings_kit.options import ReadOptions, as_flags, as_keywords
from savings_kit.runs import grades, rows
from savings_kit.runs.shapes import is_wide, one_row_a_run
from savings_kit.schema import CASE_ORDER
from savings_kit.stats.intervals import Floats
from savings_kit.tables import column_words, privacy
from savings_kit.tables.cells import (
    Cells,
    about_the_rest,
    as_floats,
    blanks,
    drop_unreadable,
    is_input_apart,
    named,
    read_tokens,
    take_by_words,
)
from savings_kit.tables.column_words import baseline_likeness
from savings_kit.tables.documents import Page
from savings_kit.tables.money import one_currency, read_amounts
from savings_kit.tables.open import open_table
from savings_kit.tables.privacy import name_among
from savings_kit.tables.provenance import Provenance
from savings_kit.tables.table import Table, inner_paths, plain_array, to_arrow, with_paths
from savings_kit.tables.unused_columns import Unread, as_grade, rivals_of


def as_options(options: Mapping[str, Any]) -> str:
    """On two lines of their own, for the command line and for Python."""
    return f" Try:\n    {shlex.join(as_flags(options))}\nor in Python:\n    {as_keywords(options)}"


def refusal(cells: Cells, problem: str) -> InputError:
    found = [name for name in cells.table.header if not name.startswith("{")]
    return InputError(f"{cells.table.source}: {problem} The columns are {checks.listing(found, most=30)}.")


_KIND_OF_ROLE = {"cost": Kind.COST, "passed": Kind.GRADE}


def found_in(
    cells: Cells,
    data: Mapping[str, pa.Array],
    grading: str | None,
    stored: Provenance | None,
    *,
    is_rated: bool,
) -> dict[Rival, Floats]:
    """`data` is what was read. A table that we made gains rivals only by the columns that were added to it."""
    found = rivals_of(cells, cost=as_floats(data["cost"]), quality=_quality(data, grading))

    def counts(rival: Rival) -> bool:
        if rival.kind is Kind.TURNED and is_rated:
            return False  # the user said which ratings are good
        if stored is None or rival.column in cells.table.header:
            return True
        return rival.kind is not Kind.STEPS and rival.name not in stored.labels

    return {rival: values for rival, values in found.items() if counts(rival)}


def of_scorers(
    runs: pa.Table, grading: str | None, chosen: str | None, others: Sequence[Mapping[str, Any]]
) -> dict[Rival, Floats]:
    """For an eval tool's runs. `others` has, for each of them, the scores that were not read."""
    data = {
        name: plain_array(runs[name]) for name in ("passed", "score", "status") if name in runs.column_names
    }
    if (quality := _quality(data, grading)) is None:
        return {}
    found = (
        {Rival(Kind.TURNED, chosen): 1 - quality} if chosen and column_words.lower_is_better(chosen) else {}
    )
    for name in dict.fromkeys(name for scores in others for name in scores):
        found |= as_grade(Unread(name, to_arrow([scores.get(name) for scores in others]), "."), quality)
    return found


def as_columns(found: Mapping[Rival, Floats]) -> dict[str, pa.Array]:
    return {
        rival.column: pa.array(found[rival], pa.float64(), from_pandas=True)
        for rival in sorted(found, key=lambda rival: rival.column)
    }


def by_their_own_names(columns: schema.Columns, header: Sequence[str]) -> dict[str, str | None]:
    """So that the cure of a doubt, which names the source's column, works on a table that we made too."""
    named = dict(columns)
    for role, kind in _KIND_OF_ROLE.items():
        if (name := named.get(role)) and name not in header and Rival(kind, name).column in header:
            named[role] = Rival(kind, name).column
    return named


def _quality(data: Mapping[str, pa.Array], grading: str | None) -> Floats | None:
    """Unknown for a run that ended in an error."""
    column = data.get("score" if grading == "score" else "passed")
    if grading == "none" or column is None:
        return None
    errored = pc.equal(data["status"], "error").to_numpy(zero_copy_only=False)
    return np.where(errored, np.nan, as_floats(column))


_NEW_TEXT = pa.large_string()
_TEXT_COLUMNS = ("case", "arm", "repeat", "reason", "run_id", "model", "started_at", "currency")


@dataclass(frozen=True)
class SourceRuns:
    """The runs of one source. Without an arm column, they are one arm that is yet to be named."""

    source: str
    data: pa.Table
    provenance: Provenance
    place: Callable[[int], str]
    as_found: Callable[[int], dict[str, Any]]  # a run's whole row, for messages
    rows: Sequence[int]  # each run's position in the table that it came from
    label: str | None = None  # a name for that arm, where the file's own is none
    requests: pd.DataFrame | None = None  # of the runs whose requests are known, each with its run's `row`
    if_doubled: "SourceRuns | None" = (
        None  # the same runs, should another source show that tokens were counted twice
    )
    page: Page | None = None  # where the file says that it is one
    checksums: Mapping[str, str] = field(default_factory=dict)  # of each case's versions, with spaces between
    renamed: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # as `Cells` has it
    stated: Mapping[str, Any] = field(default_factory=dict)  # every value that an export states
    settings: Mapping[str, Any] = field(default_factory=dict)  # those of them that say how to judge the runs

    @property
    def arm_name(self) -> str:
        """For runs that are one arm."""
        return self.label or Path(self.source.removesuffix(".gz")).stem

    def with_requests(self, requests: pd.DataFrame | None) -> "SourceRuns":
        """`requests` are by the rows of the table that the runs came from."""
        if requests is None or not len(requests):
            return self
        rows = pd.Index(self.rows).get_indexer(pd.Index(requests["row"]))
        return replace(self, requests=requests.assign(row=rows)[rows >= 0])

    def with_text(self, name: str, values: pa.Array) -> "SourceRuns":
        others = self.data.drop_columns([name]) if name in self.data.column_names else self.data
        return replace(self, data=others.append_column(name, values))

    def in_round(self, name: str) -> "SourceRuns":
        """As one of several repeats of a whole file, which may have repeats of its own."""
        repeats = pa.repeat(pa.scalar(name, _NEW_TEXT), len(self.data))
        if "repeat" in self.data.column_names and pc.count_distinct(self.data["repeat"]).as_py() > 1:
            repeats = pc.binary_join_element_wise(repeats, self.data["repeat"], pa.scalar("/", _NEW_TEXT))
        return self.with_text("repeat", repeats)

    def as_arm(self, name: str) -> "SourceRuns":
        return self.with_text("arm", pa.repeat(pa.scalar(privacy.safe_name(name), _NEW_TEXT), len(self.data)))


def columns_of(options: Mapping[str, Any]) -> schema.Columns:
    """In a plain table, the scorer is the column that holds the grades."""
    scorer = options.get("scorer")
    return {**({} if scorer is None else {"passed": scorer}), **(options.get("columns") or {})}


def load_table(
    table: Table, given: Mapping[str, Any], *, needs_arm: bool = True, stored: Provenance | None = None
) -> SourceRuns:
    """`stored` is what we know of a table that we made ourselves, whose rows are all runs and whose columns ours."""
    if not len(table.labels):
        raise InputError(f"{table.source}: there are no runs in it. If it was cut short, export it again.")
    options = resolved(ReadOptions, given)
    grades.refuse_mixed_options(options)
    cells, provenance, guessed = _locate(table, options, stored)
    grades.take_shares(cells, options, provenance)
    data = _names(cells)
    _refuse_missing(cells, data, options, provenance, needs_arm=needs_arm)
    before = len(cells)
    _choose_rows(cells, options, provenance, stored)
    data = data if len(cells) == before else _names(cells)
    for name in ("case", "arm"):
        if name in data:
            cells.refuse(
                name if name in cells else "run_id",
                blanks(data[name]),
                f"gives this run no {name}. Fill it in; if the row is a total or a note, remove it.",
            )
    costs = read_amounts(cells, "cost") if "cost" in cells else np.full(len(cells), np.nan)
    data["cost"], provenance.currency = pa.array(costs, from_pandas=True), cells.currency
    provenance.findings += drop_unreadable(cells, guessed)
    data = {name: column for name, column in data.items() if name != "model" or name in cells}
    provenance.columns = {
        ours: heading
        for ours in cells.positions
        if ours in schema.RUNS.names and (heading := cells.heading(ours)) not in (ours, f"{{{ours}}}")
    }
    data |= _grades(cells, options, provenance, data.get("reason"), stored)
    for name, counts in read_tokens(cells, options["input_includes_cache"], provenance.findings).items():
        data[name] = pa.array(counts, from_pandas=True).cast(pa.int64())
    data |= _optional_columns(cells)
    provenance.input_is_apart = is_input_apart(cells, options["input_includes_cache"])
    rivals = found_in(cells, data, provenance.grading, stored, is_rated=bool(options["passing"]))
    provenance.findings += [] if stored else about_the_rest(cells, rivals)
    data |= rows.label_columns(cells, provenance.labels)
    provenance.findings += rows.about_pasting(data) if table.separator is not None and not stored else []
    data |= as_columns(rivals)

    def as_found(row: int) -> dict[str, Any]:
        return {name: cells.table.values(at)[cells.rows[row]] for at, name in enumerate(cells.table.header)}

    runs = SourceRuns(table.source, pa.table(data), provenance, cells.place, as_found, cells.rows)  # type: ignore[arg-type]
    return replace(runs, renamed=cells.renamed)


def _locate(
    table: Table, options: Mapping[str, Any], stored: Provenance | None
) -> tuple[Cells, Provenance, list[str]]:
    """Our columns by the names that were given or are known, and then by their words. Gives the latter too."""
    columns = dict(columns_of(options))
    checks.known_names("column", columns, schema.RUNS.names)
    if score := columns.pop("score", None):
        columns["passed"] = score
    columns = by_their_own_names(columns, table.header)
    inner = inner_paths(table)
    if is_wide(columns):
        table, long_columns = one_row_a_run(with_paths(table, inner), columns)
        columns, inner = dict(long_columns), []
    columns = schema.placeholder_columns(table.header) | columns
    columns |= _column_of_grades(table, columns, options, stored)
    table = with_paths(table, [*(options["keep"] or ()), *(options["where"] or ())])
    cells = Cells(
        table,
        schema.RUNS,
        {"score": None, "seconds": None, "total_tokens": None} | columns,
        options["decimal"],
    )
    provenance = Provenance.in_columns(cells)
    provenance.findings += table.findings
    provenance.grading = provenance.grading or (stored.grading if stored else None)
    if (stored or provenance.grading) and "score" in table.header and "score" not in columns.values():
        cells.take("score", list(table.header).index("score"))
    cells.table = with_paths(cells.table, [path for path in inner if column_words.may_be_used(path)])
    return cells, provenance, take_by_words(cells, schema.RUNS.names.keys() - columns.keys())


def _column_of_grades(
    table: Table, columns: schema.Columns, options: Mapping[str, Any], stored: Provenance | None
) -> dict[str, str | None]:
    """Where the way of grading settles it."""
    if options["ungraded"]:
        return {"passed": None}
    by_score = options["score_range"] or (options["threshold"] is not None and stored and stored.grading)
    if by_score and "passed" not in columns and "score" in map(schema.plain_name, table.header):
        return {"passed": "score"}
    return {}


def _names(cells: Cells) -> dict[str, pa.Array]:
    data = {name: cells.text(name) for name in _TEXT_COLUMNS if name in cells}
    if "case" in cells.columns and cells.columns["case"] is None and not _has_job_names(data):
        data["case"] = pa.repeat(pa.scalar(schema.ONE_TASK, _NEW_TEXT), len(cells))
    _fill_from_job_names(data)
    return data


def _optional_columns(cells: Cells) -> dict[str, pa.Array]:
    data = {}
    if "seconds" in cells:
        data["seconds"] = pa.array(cells.seconds("seconds"), from_pandas=True)
    if schema.CASE_ORDER in cells:
        data[schema.CASE_ORDER] = pa.array(cells.counts(schema.CASE_ORDER), from_pandas=True)
    if "cost_basis" in cells:
        bases = {basis: code for code, basis in enumerate(schema.COST_BASES)}
        codes = cells.words("cost_basis", bases, "is not one of reported, billed and computed. Correct it.")
        data["cost_basis"] = named(codes, schema.COST_BASES)
    return data


def _refuse_missing(
    cells: Cells,
    data: Mapping[str, Any],
    options: Mapping[str, Any],
    provenance: Provenance,
    *,
    needs_arm: bool,
) -> None:
    has_tokens = any(name in cells for name in (*schema.TOKEN_COLUMNS, "total_tokens"))
    excused = {
        "arm": not needs_arm,
        "passed": options["ungraded"] or (provenance.grading and not options["score_range"]),
        "cost": options["prices"] is not None or options["calls"] is not None or has_tokens,
    }
    if missing := [
        name for name in schema.RUNS.required if not (name in cells or name in data or excused.get(name))
    ]:
        raise refusal(cells, f"no column for {checks.listing(missing)}.")
    if not len(cells):
        raise InputError(f"{cells.table.source}: it has a header and no runs. Export it again.")


def _choose_rows(
    cells: Cells, options: Mapping[str, Any], provenance: Provenance, stored: Provenance | None
) -> None:
    kept = [
        *(name for name in (stored.labels if stored else ()) if name in cells.table.header),
        *(options["keep"] or ()),
    ]
    provenance.labels = list(rows.take_labels(cells, kept, "keep").values())
    if options["where"]:
        labels, findings = rows.keep_where(cells, options["where"])
        provenance.labels += labels
        provenance.findings += findings
    if not stored:
        provenance.findings += rows.drop_totals(cells)
        rows.refuse_steps(cells)


def _grades(
    cells: Cells,
    options: Mapping[str, Any],
    provenance: Provenance,
    reason: pa.Array | None,
    stored: Provenance | None,
) -> dict[str, pa.Array]:
    if "passed" in cells and not (stored or provenance.grading) and grades.has_no_grade(cells):
        problem = (
            f"the column {cells.heading('passed')!r} is blank throughout, in one arm or all, so those runs have "
            "no grade."
        )
        raise refusal(cells, problem)
    return grades.read_grades(cells, options, provenance, reason)


def _has_job_names(data: Mapping[str, pa.Array]) -> bool:
    return "run_id" in data and bool(
        pc.any(pc.match_substring_regex(data["run_id"], schema.JOB_NAME)).as_py()
    )


def _fill_from_job_names(data: dict[str, pa.Array]) -> None:
    lacking = [name for name in ("case", "arm", "repeat") if name not in data or data[name].null_count]
    if "run_id" not in data or not {"case", "arm"} & set(lacking):
        return
    parts = pc.extract_regex(data["run_id"], schema.JOB_NAME)
    if parts.null_count == len(parts):
        return
    for name in lacking:
        found = pc.struct_field(parts, name)
        if name == "arm":
            found = pc.if_else(pc.equal(found, "b"), "baseline", "variant").cast(_NEW_TEXT)
        data[name] = pc.coalesce(data[name], found) if name in data else found


_QUOTING_CASES = ("cases_differ", "cases_not_compared", "rows_selected", "totals_left_out")
_QUOTED = re.compile(r"""(?<!\w)(['"])((?:\\.|[^\\])*?)\1""")


def settle(data: pa.Table, provenance: Provenance, sources: Sequence[SourceRuns]) -> pa.Table:
    """Give each case one name and its earlier place in the order, and bring the provenance into line."""
    provenance.findings = list(map(_without_content, provenance.findings))
    provenance.baseline = provenance.baseline and privacy.safe_name(provenance.baseline)
    provenance.variant = provenance.variant and privacy.safe_name(provenance.variant)
    alike = data["case"].filter(pc.starts_with(data["case"], "text-")).unique().to_pylist()
    short_names = set(filter(privacy.SHORT_NAME.fullmatch, alike))
    if short_names or any(each.renamed for each in sources):
        provenance.findings = each_once([*provenance.findings, privacy.RENAMED])
    if not short_names and CASE_ORDER not in data.column_names:
        return data

    cases = data["case"].to_pandas()
    # A text that one source renamed for its heading may stand as it is in another.
    names = {case: privacy.short_name(case) for case in cases.unique()}
    cases = cases.map({case: name if name in short_names else case for case, name in names.items()})
    # Resamples are drawn over the sorted cases, so the figures stay the same only if that order does.
    texts = {name: text for each in sources for text, name in each.renamed.get("case", {}).items()}
    places = data[CASE_ORDER].to_numpy() if CASE_ORDER in data.column_names else 0
    keys = pd.DataFrame({"case": cases, "place": places}).groupby("case").min()
    keys["text"] = [texts.get(case, case) for case in keys.index]
    order = keys.sort_values(["place", "text"]).index.get_indexer(cases)
    others = data.select([name for name in data.column_names if name not in ("case", CASE_ORDER)])
    return others.append_column("case", pa.array(cases)).append_column(CASE_ORDER, pa.array(order))


def _without_content(finding: Finding) -> Finding:
    """Older releases quoted long cases in some of the findings that they stored."""
    if finding.code not in _QUOTING_CASES:
        return finding
    text = _QUOTED.sub(lambda found: found[1] + privacy.safe_name(found[2]) + found[1], finding.text)
    return Finding(finding.code, text)


_RESULTS = ("passed", "cost", "status", "started_at", "run_id", "reason")
_COPIED = 0.8  # the share of a file's runs that, found in another too, makes it a copy
_FEWEST_COSTS = 5  # different ones, without which equal rows prove nothing


def to_frame(sources: Sequence[SourceRuns]) -> pd.DataFrame:
    _refuse_mixed_grading(sources)
    with_costs = [each for each in sources if each.data["cost"].null_count < len(each.data)]
    one_currency([each.provenance.currency for each in with_costs])
    data = pa.concat_tables([each.data for each in sources], promote_options="permissive")
    provenance = Provenance.merged([each.provenance for each in sources])
    data = settle(data, provenance, sources)
    if "repeat" in data.column_names:
        data = data.set_column(
            data.column_names.index("repeat"), "repeat", _whole_if_possible(data["repeat"])
        )
    labels = [name for name in provenance.labels if name in data.column_names]
    cure = 'Remove one. If the column only numbers the repeats, say so: columns={"repeat": "run_id"}.'
    _refuse_twice(data, ["run_id"], labels, sources, cure)
    _refuse_twice(
        data, ["case", "arm", "repeat"], labels, sources, "Remove one, or give each run its own repeat."
    )
    if len(sources) > 1:
        _refuse_copies(data, labels, sources)
    types: dict[Any, Any] = {pa.int64(): pd.Int64Dtype()} | (
        {pa.bool_(): pd.BooleanDtype()} if provenance.grading else {}
    )
    frame = data.select(_worth_keeping(data, labels)).to_pandas(types_mapper=types.get, use_threads=False)
    checksums = {
        (privacy.safe_name(case), digest)
        for each in sources
        for case, digests in each.checksums.items()
        for digest in digests.split()
    }
    versions = Counter(case for case, _ in checksums)
    if changed := sorted(case for case, number in versions.items() if number > 1):
        frame["status"] = frame["status"].mask(frame["case"].isin(changed), "skipped")
        text = f"The arms ran different versions of {checks.listing(changed, most=5)}, so those are left out."
        provenance.findings.append(Finding("cases_differ", text))
    return provenance.mark(frame)


def _worth_keeping(data: pa.Table, labels: list[str]) -> list[str]:
    names = [name for name in schema.RUNS.names if name in data.column_names]
    for name in data.column_names:  # one experiment's name says nothing
        if name not in names and (
            name in labels or rival_in(name) or pc.count_distinct(data[name]).as_py() > 1
        ):
            names.append(name)
    return names


def _whole_if_possible(labels: pa.ChunkedArray) -> pa.ChunkedArray:
    for kind in (pa.int64(), pa.float64()):
        try:
            return labels.cast(kind).cast(pa.int64())
        except pa.ArrowInvalid:
            continue
    return labels


def _refuse_mixed_grading(sources: Sequence[SourceRuns]) -> None:
    ways = {each.provenance.grading: each.source for each in sources}
    if len(ways) > 1:
        raise InputError(
            f"{' and '.join(ways.values())} are not graded alike. Read them with the same options."
        )


def _refuse_twice(
    data: pa.Table, names: list[str], labels: list[str], sources: Sequence[SourceRuns], cure: str
) -> None:
    """Rows that have the last of `names` must differ in one of those, or in a label."""
    if not set(names) <= set(data.column_names):
        return
    key: Any = np.zeros(len(data), np.int64)
    for name in [*names, *labels]:
        encoded = plain_array(data[name]).dictionary_encode(null_encoding="encode")
        if int(key.max(initial=0) + 1) * len(encoded.dictionary) >= 2**62:
            key = pd.factorize(key)[0]
        key = key * len(encoded.dictionary) + encoded.indices.to_numpy()
    named = ~blanks(plain_array(data[names[-1]]))
    ordered = key[named]
    ordered.sort()
    if not (repeated := int((ordered[1:] == ordered[:-1]).sum())):
        return
    rows = np.flatnonzero(named)
    second = int(rows[pd.Series(key[rows]).duplicated().argmax()])
    first = int((key == key[second]).argmax())
    starts = np.cumsum([0, *(len(each.data) for each in sources)])
    which = np.searchsorted(starts, [first, second], side="right") - 1
    both = [(sources[at], row - int(starts[at])) for at, row in zip(which, (first, second), strict=True)]
    shared = ", ".join(f"{name} {data[name][second].as_py()!r}" for name in names)
    also = f" {repeated:,} rows repeat an earlier one." if repeated > 1 else ""
    raise ConfigurationError(
        f"A run is counted twice: {' and '.join(each.place(row) for each, row in both)} both have {shared}.{also} "
        + (_telling_apart(*(each.as_found(row) for each, row in both)) or cure)
    )


def _telling_apart(first: dict[str, Any], second: dict[str, Any]) -> str:
    def is_label(name: str) -> bool:
        is_result = schema.RUNS.named_by(name, {}) in _RESULTS or column_words.looks_like_reply(name)
        is_figure = column_words.looks_like_spend(name) or column_words.kind_of(name) in ("seconds", "passed")
        is_short = isinstance(first[name], str | int) and privacy.may_quote(str(first[name]), name)
        return is_short and not (is_result or is_figure)

    differing = [name for name in first if name in second and first[name] != second[name]]
    labels = sorted(
        filter(is_label, differing),
        key=lambda name: (not column_words.names_an_experiment(name), str(first[name])[:1].isdigit()),
    )
    if not labels:
        return ""
    return (
        f"They differ in {checks.listing(differing)}. If they are of different experiments, read one at a time, or "
        f"all with keep=[{labels[0]!r}] (--keep).{as_options({'where': {labels[0]: first[labels[0]]}})}"
    )


def _refuse_copies(data: pa.Table, labels: list[str], sources: Sequence[SourceRuns]) -> None:
    """A workbook beside its CSV, or yesterday's shorter export. Where repeats have no number, only the rows tell."""
    rows = data.select(["case", "arm", "cost"]).to_pandas().round({"cost": 9})
    for name in dict.fromkeys(["repeat", "run_id", *labels]):
        if name in data.column_names and not data[name].null_count:
            rows[name] = data[name].to_pandas()
    rows["row"] = rows.groupby(list(rows.columns), dropna=False, sort=False).ngroup()
    rows["source"] = np.repeat(np.arange(len(sources)), [len(each.data) for each in sources])
    rows = rows[rows["cost"] > 0].drop_duplicates(["row", "source"])
    sizes = rows["source"].value_counts()
    rows["first_in"] = rows.groupby("row")["source"].transform("first")
    for (first, second), shared in rows[rows["first_in"] != rows["source"]].groupby(["first_in", "source"]):
        if (
            len(shared) >= _COPIED * min(sizes[first], sizes[second])
            and shared["cost"].nunique() >= _FEWEST_COSTS
        ):
            raise ConfigurationError(
                f"{sources[first].source} and {sources[second].source} hold {len(shared):,} of the same runs, down to "
                "their costs, so those would be counted twice. Give one of the two; if they are true repeats, "
                "number them in a column called repeat."
            )


BASELINE_NAMES = ("baseline", "control", "b")


def named_baseline(arms: Sequence[str], among: Sequence[str]) -> str | None:
    """The one arm, `among` some of the `arms`, that is called the baseline."""
    # Beside an arm called A, B is the second arm of an A/B test, and hardly short for baseline.
    is_lettered = "a" in [arm.lower() for arm in arms]
    named = [
        arm for arm in among if arm.lower() in BASELINE_NAMES and not (arm.lower() == "b" and is_lettered)
    ]
    return named[0] if len(named) == 1 else None


def baseline_and_variant(both: Sequence[SourceRuns]) -> tuple[list[str], str]:
    """The arms' names, and why the order cannot be trusted, if it cannot. A shell puts new.csv before old.csv."""
    names = [runs.arm_name for runs in both]
    is_named = (
        names[0].lower() != names[1].lower() and "{" not in "".join(names) and "*" not in "".join(names)
    )
    telling = names if is_named else _differing_parts(*(runs.source for runs in both))
    if _seem_reversed(*telling):
        return (
            telling,
            f"Say which is the baseline: the first file is taken to be, but {telling[1]!r} sounds like it.",
        )
    names = names if is_named else ["baseline", "variant"]
    both[0].provenance.baseline, both[0].provenance.variant = names
    return names, ""


def _differing_parts(first: str, second: str) -> list[str]:
    pairs = zip(reversed(Path(first).parts), reversed(Path(second).parts), strict=False)
    return next(([one, other] for one, other in pairs if one != other), ["", ""])


def _seem_reversed(first: str, second: str) -> bool:
    versions = [re.fullmatch(r"(?i)(.*?)\bv(\d+)", name.replace("_", " ")) for name in (first, second)]
    if versions[0] and versions[1] and versions[0][1] == versions[1][1]:
        return int(versions[0][2]) > int(versions[1][2])
    return baseline_likeness(first) < baseline_likeness(second)


def open_totals(source: Any, columns: schema.Columns, sheet: str | None) -> Table:
    if isinstance(source, list | tuple) and source and not isinstance(source[0], Mapping):
        if len(source) > 1:
            raise ConfigurationError("Give the totals in one table, with a row for each version.")
        source = source[0]
    checks.known_names("column", columns, schema.TOTALS.names)
    return open_table(source, schema.TOTALS, columns, sheet)


def read_totals(source: Any, options: Mapping[str, Any]) -> tuple[pd.DataFrame, str, list[Finding]]:
    """The totals, their currency, and what reading them found. Unknown passes or costs are NaN."""
    columns = options["columns"] or {}
    table = open_totals(source, columns, options["sheet"])
    cells = Cells(table, schema.TOTALS, columns, options["decimal"])
    excused = {"passes": options["ungraded"], "cost": "total_tokens" in cells}
    if missing := [name for name in schema.TOTALS.required if name not in cells and not excused.get(name)]:
        or_ungraded = (
            " If nothing was graded, give ungraded=True or --ungraded." if "passes" in missing else ""
        )
        raise InputError(
            f"{table.source}: no column for {checks.listing(missing)}. The columns are "
            f"{checks.listing(table.header, most=30)}. Name it, as with --column {missing[0]}=NAME.{or_ungraded}"
        )
    if not len(cells):
        raise InputError(f"{table.source}: it has a header and no totals. Export it again.")
    arms, runs, unknown = cells.text("arm"), cells.counts("runs"), np.full(len(cells), np.nan)
    passes = unknown if options["ungraded"] else cells.counts("passes")
    cells.refuse("arm", blanks(arms), "names no version. Fill it in, or remove the row.")
    cells.refuse("runs", ~(runs > 0), "is not a number of runs. Give how many there were.")
    if not options["ungraded"]:
        cells.refuse("passes", np.greater(passes, runs), "is more than the runs. Correct one of them.")
    cost = read_amounts(cells, "cost") if "cost" in cells else unknown
    frame = pd.DataFrame({"arm": arms.to_pylist(), "runs": runs, "passes": passes, "cost": cost})
    if "total_tokens" in cells:
        frame["total_tokens"] = cells.values("total_tokens", whole=True)
    return frame, cells.currency or "$", list(table.findings)


def arm_names(runs: pd.DataFrame) -> list[str]:
    return sorted(runs["arm"].unique())


def choose_baseline(runs: pd.DataFrame, baseline: object, variant: object = None) -> str:
    arms, provenance = arm_names(runs), Provenance.of(runs)
    if baseline is not None:
        return _known_arm("baseline", baseline, arms)
    others = [arm for arm in arms if variant is None or arm != str(variant)]
    if len(others) == 1 and variant is not None:
        return others[0]
    if provenance.baseline in others:
        return str(provenance.baseline)
    if (named := named_baseline(arms, others)) is None:
        text = f"Say which arm is the baseline, with baseline= or --baseline. The arms are {checks.listing(arms)}."
        raise _asking(text, "baseline", others)
    return named


def _asking(text: str, role: str, arms: list[str]) -> ConfigurationError:
    error = ConfigurationError(text)
    error.choices = {role: arms}
    return error


def choose_arms(runs: pd.DataFrame, baseline: object, variant: object) -> tuple[str, str]:
    arms, provenance = arm_names(runs), Provenance.of(runs)
    if len(arms) < 2:
        if baseline is None and variant is None and provenance.baseline and provenance.variant:
            return (
                provenance.baseline,
                provenance.variant,
            )  # a comparison that stopped before its second arm ran
        raise ConfigurationError(
            f"A comparison needs two arms, and these runs have only {checks.listing(arms)}. Add the other arm's runs. "
            "To look for a saving in these alone, use find_savings or savings-kit find."
        )
    second = None if variant is None else _known_arm("variant", variant, arms)
    first = choose_baseline(runs, baseline, second)
    if second is None:
        others = [arm for arm in arms if arm != first]
        if len(others) > 1:
            raise _asking(
                f"Say which arm is the variant, with variant= or --variant. Beside the baseline {first!r}, "
                f"the arms are {checks.listing(others)}.",
                "variant",
                others,
            )
        second = others[0]
    if first == second:
        raise ConfigurationError(f"baseline and variant are both {first!r}. Name two different arms.")
    for chosen in (first, second):
        refuse_two_spellings(chosen, [arm for arm in arms if arm not in (first, second)])
    return first, second


def refuse_two_spellings(chosen: str, others: list[str]) -> None:
    for arm in others:
        if arm.strip().lower() == chosen.strip().lower():
            raise ConfigurationError(
                f"The arms {chosen!r} and {arm!r} differ only in letter case or spaces, so some runs of "
                "one arm may be left out. Spell them alike, or give them distinct names."
            )


def _known_arm(role: str, name: object, arms: list[str]) -> str:
    name = name_among(unicodedata.normalize("NFC", str(name)), arms)
    if name not in arms:
        raise ConfigurationError(
            f"{role} {name!r} is not an arm of these runs.{checks.suggestion(name, arms)} "
            f"The arms are {checks.listing(arms)}."
        )
    return name
