"""Challenges: the two arms' sums under another reading of their data."""

import enum
import itertools
import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from savings_kit import checks, schema
from savings_kit.stats.intervals import Flags, Floats

# By quantity, each with the baseline's and then the variant's. "runs", "cost" and "passes" are always there, and scores
# stand in for passes. There may be "graded", where only some runs have a grade; each kind of token; and "seconds".
Sums = Mapping[str, Floats]


@dataclass(frozen=True, eq=False)
class Challenge:
    code: str  # of the doubt that it raises
    assumption: str  # opens a sentence: "by the column total_cost"
    sums: Sums
    seen: str  # the sentence that says why the data may be read so
    cure: str = ""
    may_be_the_change: bool = False  # so it fails only if it takes away half of a saving


def moved(sums: Sums, **by: Floats) -> Sums:
    return {**sums, **{name: sums[name] + step for name, step in by.items()}}


def pass_rates(sums: Sums) -> Floats:
    with np.errstate(all="ignore"):
        return sums["passes"] / sums.get("graded", sums["runs"])


def ratio(sums: Sums, quantities: tuple[str, ...], *, per_success: bool) -> float:
    """The variant's over the baseline's, of these quantities together."""
    with np.errstate(all="ignore"):
        each = np.sum([sums[name] for name in quantities], axis=0) / sums["runs"]
        before, after = each / pass_rates(sums) if per_success else each
        return float(after / before)


class Kind(enum.Enum):
    """What the numbers are. NaN is a blank. The values are stored in exports, so they never change."""

    COST = "other_cost"  # money
    STEPS = "cost_steps"  # the steps of the cost itself, where that only rises
    RECOUNT = "recounted_cost"  # the whole cost, by the run's calls or at given prices
    GRADE = "other_grade"  # from 0 to 1, where 1 is good
    FLAG = (
        "other_flag"  # from 0 to 1, of unknown meaning. It counts only where the chosen grade hardly varies
    )
    TURNED = "turned_grade"  # the chosen grade turned round, where its name says that lower is better
    ERROR = "other_error"  # 1 where the run ended in an error, else 0
    TOKENS = "other_tokens"  # tokens beyond the four kinds that were read


class Rival(NamedTuple):
    kind: Kind
    name: str  # as the source has it

    @property
    def is_amount(self) -> bool:
        """Whether it is money or tokens, which add up."""
        return self.kind in (Kind.COST, Kind.STEPS, Kind.RECOUNT, Kind.TOKENS)

    @property
    def column(self) -> str:
        """Its name in a table of runs."""
        return f"{self.kind.value}:{self.name}"


_KINDS = {kind.value: kind for kind in Kind}


def rival_in(column: str) -> Rival | None:
    kind, colon, name = column.partition(":")
    return Rival(_KINDS[kind], name) if colon and kind in _KINDS else None


# Each sum is 0 for records that have nothing to say on it. So the sums of any two parts of a source add up, though a
# column be in only one of them.


FREE = 1e-7  # a cost below that of a single token stands for none
_ROUNDING = 0.005  # of a cost, as files print it


class Key(NamedTuple):
    part: str
    rival: Rival | None = None


Evidence = Mapping[Key, Floats]  # each the baseline's sum, and then the variant's


@dataclass(frozen=True, eq=False)
class Records:
    cost: Floats  # NaN where it is unknown
    quality: Floats | None  # a pass or a score, NaN where it is unknown; None where the records have no grade
    rivals: Mapping[Rival, Floats]
    errored: Flags | None = None  # by their status
    free_below: float = FREE


def lost_to_errors(records: Records) -> Flags:
    """The failures that ended in an error, whatever its words, or that cost nothing."""
    lost = records.cost < records.free_below
    if records.quality is None:  # a free run is then no known failure
        lost = np.zeros(len(lost), bool)
    if records.errored is not None:
        lost = lost | records.errored
    for rival, values in records.rivals.items():
        if rival.kind is Kind.ERROR:
            lost = lost | (values > 0)
    return lost & ~(records.quality > 0) if records.quality is not None and lost.any() else lost


def to_sum(records: Records, lost: Flags) -> Iterator[tuple[Key, Floats]]:
    """For each key, a value a record. The caller sums them by arm. `lost` is what `lost_to_errors` gives."""
    cost = records.cost
    if lost.any():
        yield Key("lost_runs"), lost.astype(float)
        yield Key("lost_cost"), np.where(lost, np.nan_to_num(cost), 0)
        if records.quality is not None:
            yield Key("lost_graded"), (lost & ~np.isnan(records.quality)).astype(float)
    if (free := cost < records.free_below).any():
        yield Key("free_runs"), free.astype(float)
        yield Key("free_passes"), (free & ~lost).astype(float)
    for rival, values in records.rivals.items():
        for part, each in _of_rival(rival.kind, values, records).items():
            yield Key(part, rival), np.nan_to_num(np.asarray(each, float))


def _of_rival(kind: Kind, values: Floats, records: Records) -> Mapping[str, Floats | Flags]:
    cost, quality, is_known = records.cost, records.quality, ~np.isnan(values)
    if kind is Kind.COST:
        is_smaller = values < cost * (1 - _ROUNDING)
        return {"total": values, "beyond_cost": values - cost, "smaller": is_smaller, "known": is_known}
    if kind in (Kind.STEPS, Kind.RECOUNT):
        return {"beyond_cost": values - cost, "known": is_known}
    if kind is Kind.TOKENS:
        return {"total": values}
    if quality is None:
        return {}
    if kind is Kind.TURNED:
        return {"beyond_passes": values - quality}
    agrees = 1 - values if kind is Kind.ERROR else values
    return {"beyond_passes": quality * (agrees - 1), "total": values, "known": is_known}


def rivals_among(evidence: Evidence, *kinds: Kind) -> list[Rival]:
    """In the order of their names, whatever that of the columns or the files."""
    rivals = {key.rival for key in evidence if key.rival and key.rival.kind in kinds}
    return sorted(rivals, key=lambda rival: rival.column)


FEWEST_RISING = 20  # rows, before a cost that only rises may be a running total
NEARLY_ALWAYS = 0.98  # a pass rate at which a pass may only mean that nothing crashed
_MOST_PARTS = 10  # among which to look for those that add up to the cost
_ADDS_UP = 0.005  # of an arm's cost
_ALIKE = 0.25  # a column within this share of an arm's cost may be another count of the same money


def _naming(role: str, name: str) -> str:
    return f"columns={json.dumps({role: name})} or --column {shlex.quote(f'{role}={name}')}"


def if_that_is_the_cost(rival: Rival) -> str:
    return f"If that is the cost, name it with {_naming('cost', rival.name)}."


def other_costs(own: Sums, evidence: Evidence) -> Iterator[Challenge]:
    rivals = [rival for rival in rivals_among(evidence, Kind.COST) if evidence[Key("total", rival)].any()]
    smaller = [rival for rival in rivals if evidence[Key("smaller", rival)].any()]
    added = _less_the_parts(smaller, own, evidence)
    for rival in rivals:
        if rival not in smaller or (rival in added and _is_like_the_cost(rival, own, evidence)):
            yield Challenge(
                "other_cost",
                f"by the column {rival.name}",
                moved(own, cost=evidence[Key("beyond_cost", rival)]),
                f"The column {rival.name} holds money too, and is in no figure.",
                if_that_is_the_cost(rival),
            )
        else:
            yield from _added([rival] if rival in added else [], own, evidence)
    if len(added) > 1:
        yield from _added(added, own, evidence)
    for rival in rivals_among(evidence, Kind.RECOUNT):
        yield Challenge(
            "other_cost",
            f"by the {rival.name}",
            moved(own, cost=evidence[Key("beyond_cost", rival)]),
            "The calls or the prices do not bear out the stated costs.",
            "If they are right, correct the costs.",
        )


def _added(rivals: Sequence[Rival], own: Sums, evidence: Evidence) -> Iterator[Challenge]:
    if not rivals:
        return
    names = (
        " and ".join(rival.name for rival in rivals) if len(rivals) < 4 else f"{len(rivals)} other columns"
    )
    holds = (
        f"The column {names} holds"
        if len(rivals) == 1
        else f"The columns {checks.listing(r.name for r in rivals)} hold"
    )
    yield Challenge(
        "other_cost",
        f"with {names} added to the cost",
        moved(own, cost=np.sum([evidence[Key("total", rival)] for rival in rivals], axis=0)),
        f"{holds} money that is in no figure.",
        "If that is billed too, put the whole cost in one column, and name it with columns= or --column.",
    )


def _less_the_parts(rivals: Sequence[Rival], own: Sums, evidence: Evidence) -> list[Rival]:
    """Columns that add up to the cost, in each arm, are its parts."""
    parts: set[Rival] = set()
    for size in range(2, len(rivals) + 1):
        for some in itertools.combinations(rivals[:_MOST_PARTS], size):
            total = np.sum([evidence[Key("total", rival)] for rival in some], axis=0)
            if np.allclose(total, own["cost"], rtol=_ADDS_UP, atol=0):
                parts.update(some)
    return [rival for rival in rivals if rival not in parts]


def _is_like_the_cost(rival: Rival, own: Sums, evidence: Evidence) -> bool:
    return bool((np.abs(evidence[Key("beyond_cost", rival)]) <= _ALIKE * own["cost"]).all())


def running_totals(own: Sums, evidence: Evidence) -> Iterator[Challenge]:
    for rival in rivals_among(evidence, Kind.STEPS):
        rises_throughout = np.isclose(evidence[Key("known", rival)], own["runs"])
        if rises_throughout.any():
            yield Challenge(
                "other_cost",
                f"if {rival.name} is a running total",
                moved(own, cost=rises_throughout * evidence[Key("beyond_cost", rival)]),
                f"The column {rival.name} only rises from one row to the next.",
                "If it is a running total, give each run's own cost.",
            )


def other_grades(own: Sums, evidence: Evidence) -> Iterator[Challenge]:
    kinds = [Kind.GRADE, Kind.ERROR, Kind.TURNED]
    rates = pass_rates(own)
    if np.ptp(rates) < 1e-12 or (rates >= NEARLY_ALWAYS).all():
        kinds.append(Kind.FLAG)
    for rival in rivals_among(evidence, *kinds):
        lost = evidence.get(Key("beyond_passes", rival))
        if lost is None or not lost.any() or (rival.kind is Kind.FLAG and not _varies(rival, evidence)):
            continue
        assumption, seen, cure = _words(rival)
        yield Challenge("other_grade", assumption, moved(own, passes=lost), seen, cure)


def _varies(rival: Rival, evidence: Evidence) -> bool:
    total, known = evidence[Key("total", rival)], evidence[Key("known", rival)]
    return bool(((total > 0) & (total < known - 1e-9)).all())


def _words(rival: Rival) -> tuple[str, str, str]:
    """A challenge's assumption, what was seen, and the cure. No cure names a column whose direction is unknown."""
    name = rival.name
    if rival.kind is Kind.TURNED:
        return (
            f"if a lower {name} is better",
            f"A higher {name} was taken as better, though its name says otherwise.",
            "If lower is better, subtract each value from the highest, and give that column another name.",
        )
    if rival.kind is Kind.ERROR:
        return (
            f"if a run with {name} fails",
            f"Some runs count as successes, though the column {name} marks them.",
            "If they failed, correct their grade.",
        )
    cure = "Name the column that grades a run with columns= or --column, as in --column passed=NAME."
    if rival.kind is Kind.FLAG:
        return f"if {name} is the grade", f"The grade that was read hardly varies, and {name} does.", cure
    return f"by the column {name}", f"The column {name} grades the runs too, and does not always agree.", cure


def by_arm(counts: Floats, names: tuple[str, str]) -> str:
    return f"{counts[0]:,.0f} of {names[0]}, and {counts[1]:,.0f} of {names[1]}"


def less_the_errors(own: Sums, evidence: Evidence) -> Sums:
    """For records that are not paired."""
    steps = {name: -evidence[Key(f"lost_{name}")] for name in own if Key(f"lost_{name}") in evidence}
    return moved(own, **steps)


def errors(without: Sums, lost: Floats, names: tuple[str, str]) -> Challenge:
    return Challenge(
        "errors_decide",
        "without the runs that ended in an error",
        without,
        f"Some runs ended in an error, or failed at no cost: {by_arm(lost, names)}.",
        "If that was not the agent's doing, run them again.",
    )


def free_passes(own: Sums, evidence: Evidence, counts: Floats, names: tuple[str, str]) -> Iterator[Challenge]:
    """An arm that is free throughout takes the other's mean."""
    free = evidence.get(Key("free_passes"))
    if free is None or not free.any():
        return
    paid = own["runs"] - evidence[Key("free_runs")]
    with np.errstate(all="ignore"):
        means = np.where(paid > 1e-9, own["cost"] / paid, np.nan)
    means = np.where(np.isnan(means), means[::-1], means)
    if not np.isnan(means).any():
        yield Challenge(
            "zero_cost_passes",
            "with the free runs at the usual cost",
            moved(own, cost=free * means),
            f"Some successful runs cost nothing, where others cost something: {by_arm(counts, names)}.",
            "If that is a missing price or a replay from a cache, give their real cost.",
        )


INPUT, OUTPUT, READ, WRITE = range(4)  # the order of `schema.TOKEN_KINDS`
USUAL_PRICES = np.array([[1, 5, 0.1, 1.25]] * 2)  # in proportion, where an arm's own are unknown


class Usage(NamedTuple):
    """Each by (arm, kind of token). A kind that the records lack is 0."""

    tokens: Floats
    prices: Floats = USUAL_PRICES

    @classmethod
    def of(cls, sums: Sums, prices: Floats = USUAL_PRICES) -> "Usage":
        return cls(np.stack([sums.get(kind, np.zeros(2)) for kind in schema.TOKEN_KINDS], axis=1), prices)

    def recounted(self, own: Sums, tokens: Floats, *, reprices: bool) -> Sums:
        """The sums with these tokens. Where that `reprices` them, the cost moves as their price does."""
        counts = {kind: tokens[:, at] for at, kind in enumerate(schema.TOKEN_KINDS) if kind in own}
        before, after = ((each * self.prices).sum(axis=1) for each in (self.tokens, tokens))
        scale = np.divide(after, before, np.ones(2), where=before > 0) if reprices else 1
        return {**own, **counts, "cost": own["cost"] * scale}

    def with_cache_apart(self) -> Floats:
        tokens = self.tokens.copy()
        tokens[:, INPUT] -= tokens[:, READ] + tokens[:, WRITE]
        return tokens


def cache(own: Sums, usage: Usage, names: tuple[str, str]) -> Iterator[Challenge]:
    sent = usage.tokens[:, [INPUT, READ, WRITE]]
    if not sent[:, 1:].any() or not sent.sum(axis=1).all():
        return
    alike = usage.tokens.copy()
    alike[:, [INPUT, READ, WRITE]] = np.outer(sent.sum(axis=1), sent.sum(axis=0) / sent.sum())
    served = sent[:, 1] / sent.sum(axis=1)
    yield Challenge(
        "cache_decides",
        "with an equally warm cache",
        {**own, "cost": usage.recounted(own, alike, reprices=True)["cost"]},
        f"The cache served {served[1]:.0%} of the input of {names[1]}, and {served[0]:.0%} of that of {names[0]}.",
        "Unless the change itself is what alters the cache, give both versions the same chance to warm it.",
        may_be_the_change=True,
    )


def input_with_cache(own: Sums, usage: Usage, *, costs_are_computed: bool) -> Challenge:
    """For input counts that are never below their cache counts."""
    return Challenge(
        "usage_unaccounted",
        "if the input tokens include the cached ones",
        usage.recounted(own, usage.with_cache_apart(), reprices=costs_are_computed),
        "The input tokens are never fewer than the cached ones, so those may be counted twice.",
        "Say which it is with input_includes_cache=True or False (--input-includes-cache or --input-excludes-cache).",
    )


def other_tokens(
    own: Sums, evidence: Evidence, usage: Usage, *, costs_are_computed: bool
) -> Iterator[Challenge]:
    for rival in rivals_among(evidence, Kind.TOKENS):
        if (more := evidence[Key("total", rival)]).any():
            tokens = usage.tokens.copy()
            tokens[:, OUTPUT] += more
            yield Challenge(
                "usage_unaccounted",
                f"with the other tokens of {rival.name} counted as output",
                usage.recounted(own, tokens, reprices=costs_are_computed),
                f"The column {rival.name} holds tokens beyond those that were read.",
                "If they are billed, add them to the input or the output tokens.",
            )
