"""Challenges: the two arms' sums under another reading of their data."""

import enum
import itertools
import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from savings_kit import checks, schema
from savings_kit.stats.intervals import Flags, Floats

FREE = 1e-7  # a cost below that of a single token stands for none
FEWEST_RISING = 20  # rows, before a cost that only rises may be a running total
NEARLY_ALWAYS = 0.98  # a pass rate at which a pass may only mean that nothing crashed
_ROUNDING = 0.005  # of a cost, as files print it
_MOST_PARTS = 10  # columns, among which to look for those that add up to the cost
_ALIKE = 0.25  # a column within this share of an arm's cost may be another count of the same money

# By quantity, each with the baseline's and then the variant's. "runs", "cost" and "passes" are always there, and scores
# stand in for passes. There may be "graded", where only some runs have a grade; each kind of token; and "seconds".
Sums = Mapping[str, Floats]


@dataclass(frozen=True, eq=False)
class Challenge:
    code: str  # of the doubt that it raises
    assumption: str  # opens a sentence: "by the column total_cost"
    sums: Sums
    seen: str  # the sentence that says why the data may be read so
    fix: str = ""
    may_be_the_change: bool = False  # so it fails only if it takes away half of a saving


def moved(sums: Sums, **by: Floats) -> Sums:
    return {**sums, **{name: sums[name] + step for name, step in by.items()}}


def pass_rates(sums: Sums) -> Floats:
    with np.errstate(all="ignore"):
        return sums["passes"] / sums.get("graded", sums["runs"])


class ColumnKind(enum.Enum):
    """What an unread column holds. NaN is a blank. The values are stored in exports, so they never change."""

    COST = "other_cost"  # money
    STEPS = "cost_steps"  # the steps of the cost itself, where that only rises
    RECOUNT = "recounted_cost"  # the whole cost, by the run's calls or at given prices
    GRADE = "other_grade"  # from 0 to 1, where 1 is good
    FLAG = "other_flag"  # from 0 to 1, of unknown meaning. It counts only where the grade hardly varies
    TURNED = "turned_grade"  # the chosen grade turned round, where its name says that lower is better
    ERROR = "other_error"  # 1 where the run ended in an error, else 0
    TOKENS = "other_tokens"  # tokens beyond the four kinds that were read


class UnusedColumn(NamedTuple):
    """A column that is in no figure, and could stand in for one that is."""

    kind: ColumnKind
    name: str  # as the source has it

    @property
    def is_amount(self) -> bool:
        """Whether it is money or tokens, which add up."""
        return self.kind in (ColumnKind.COST, ColumnKind.STEPS, ColumnKind.RECOUNT, ColumnKind.TOKENS)

    @property
    def column(self) -> str:
        """Its name in a table of runs."""
        return f"{self.kind.value}:{self.name}"

    def key(self, part: str) -> str:
        """Name one of its sums in the evidence."""
        return f"{part} {self.column}"


_KINDS = {kind.value: kind for kind in ColumnKind}


def unused_column_in(column: str) -> UnusedColumn | None:
    kind, colon, name = column.partition(":")
    return UnusedColumn(_KINDS[kind], name) if colon and kind in _KINDS else None


@dataclass(frozen=True, eq=False)
class Records:
    """The runs or requests of any design, with an item for each in every array."""

    cost: Floats  # NaN where it is unknown
    quality: Floats | None  # a pass or a score, NaN where it is unknown; None where the records have no grade
    rivals: Mapping[UnusedColumn, Floats]
    errored: Flags | bool = False  # by their status
    free_below: float = FREE

    @cached_property
    def lost(self) -> Flags:
        """The failures that ended in an error, or that cost nothing. With no grades, a free run is no failure."""
        lost = (self.cost < self.free_below) & (self.quality is not None) | self.errored
        for rival, values in self.rivals.items():
            if rival.kind is ColumnKind.ERROR:
                lost |= values > 0
        return lost if self.quality is None else lost & ~(self.quality > 0)

    def evidence(self) -> dict[str, Floats]:
        """Give the values whose sums by arm the challenges need.

        Each is 0, or absent, for records that have nothing to say on it. So the sums of any two parts of a source
        add up, though a column be in only one of them.
        """
        cost, quality, lost = self.cost, self.quality, self.lost
        found: dict[str, Floats | Flags] = {}
        if lost.any():
            found |= {"lost_runs": lost, "lost_cost": cost * lost}
            if quality is not None:
                found["lost_graded"] = lost & ~np.isnan(quality)
        if (free := cost < self.free_below).any():
            found |= {"free_runs": free, "free_passes": free & ~lost}
        for rival, values in self.rivals.items():
            # The step is what the cost, or the passes, would move by if the column were read.
            parts = {"total": values, "known": ~np.isnan(values)}
            if rival.is_amount:
                parts |= {
                    "step": values - cost,
                    "smaller": values < cost * (1 - _ROUNDING),
                    "rises": values > 0,
                }
            elif quality is not None:
                steps = {ColumnKind.TURNED: values - quality, ColumnKind.ERROR: -values * quality}
                parts["step"] = steps.get(rival.kind, (values - 1) * quality)
            found |= {rival.key(part): each for part, each in parts.items()}
        return {key: np.nan_to_num(np.asarray(each, float)) for key, each in found.items()}


_NAME_THE_GRADE = "Name the column that grades a run with columns= or --column, as in --column passed=NAME."
# The code, the assumption, what was seen and the fix. No fix names a column whose direction is unknown.
_WORDS = {
    ColumnKind.COST: (
        "other_cost",
        "by the column {name}",
        "The column {name} holds money too, and is in no figure.",
        "If that is the cost, name it with columns={keyword} or --column {flag}.",
    ),
    ColumnKind.RECOUNT: (
        "other_cost",
        "by the {name}",
        "The calls or the prices do not bear out the stated costs.",
        "If they are right, correct the costs.",
    ),
    ColumnKind.STEPS: (
        "other_cost",
        "if {name} is a running total",
        "The column {name} only rises from one row to the next.",
        "If it is a running total, give each run's own cost.",
    ),
    ColumnKind.TOKENS: (
        "usage_unaccounted",
        "with the other tokens of {name} counted as output",
        "The column {name} holds tokens beyond those that were read.",
        "If they are billed, add them to the input or the output tokens.",
    ),
    ColumnKind.GRADE: (
        "other_grade",
        "by the column {name}",
        "The column {name} grades the runs too, and does not always agree.",
        _NAME_THE_GRADE,
    ),
    ColumnKind.FLAG: (
        "other_grade",
        "if {name} is the grade",
        "The grade that was read hardly varies, and {name} does.",
        _NAME_THE_GRADE,
    ),
    ColumnKind.TURNED: (
        "other_grade",
        "if a lower {name} is better",
        "A higher {name} was taken as better, though its name says otherwise.",
        "If lower is better, subtract each value from the highest, and give that column another name.",
    ),
    ColumnKind.ERROR: (
        "other_grade",
        "if a run with {name} fails",
        "Some runs count as successes, though the column {name} marks them.",
        "If they failed, correct their grade.",
    ),
}


def by_column(rival: UnusedColumn, sums: Sums) -> Challenge:
    """Make the challenge that reading this column gives these sums."""
    name = rival.name
    fields = {"name": name, "keyword": json.dumps({"cost": name}), "flag": shlex.quote(f"cost={name}")}
    code, assumption, seen, fix = (text.format_map(fields) for text in _WORDS[rival.kind])
    return Challenge(code, assumption, sums, seen, fix)


@dataclass(eq=False)
class Observed:
    """Two arms' sums, and those of their `Records.evidence`. Iterate over it for the challenges of unpaired records."""

    names: tuple[str, str]
    own: Sums
    evidence: Sums

    def __iter__(self) -> Iterator[Challenge]:
        yield from self.other_costs()
        rises = sum((self.total("rises", rival) for rival in self.rivals(ColumnKind.STEPS)), np.zeros(2))
        if ((rises >= FEWEST_RISING) & (rises > self.own["runs"] / 2)).any():
            yield from self.running_totals()
        if self.own["cost"].any():
            yield from self.free_passes(self.total("free_passes"))
        yield from self.of_outcomes()

    def of_outcomes(self) -> Iterator[Challenge]:
        """Give those challenges of unpaired records that need no recorded cost."""
        if self.own["graded"].all():
            yield from self.other_grades()
        if self.own["cost"].any():
            without = {name: each - self.total(f"lost_{name}") for name, each in self.own.items()}
            fix = "If an outage caused them, leave its hours out with since and until."
            yield from self.errors(self.total("lost_runs"), without, fix)

    def total(self, part: str, rival: UnusedColumn | None = None) -> Floats:
        return self.evidence.get(rival.key(part) if rival else part, np.zeros(2))

    def rivals(self, *kinds: ColumnKind, having: str = "known") -> list[UnusedColumn]:
        """List those with a sum `having` that is not 0, by name, whatever the order of the columns or the files."""
        every = map(unused_column_in, sorted({key.partition(" ")[2] for key in self.evidence}))
        return [rival for rival in every if rival and rival.kind in kinds and self.total(having, rival).any()]

    def other_costs(self) -> Iterator[Challenge]:
        """A column that is never below the cost may replace it, and a smaller one may be missing from it.

        Columns that add up to the cost, in each arm, are its parts.
        """
        own, rivals = self.own, self.rivals(ColumnKind.COST, having="total")
        smaller = [rival for rival in rivals if self.total("smaller", rival).any()]
        parts = {
            rival
            for size in range(2, _MOST_PARTS + 1)
            for some in itertools.combinations(smaller[:_MOST_PARTS], size)
            if np.allclose(self._together(some), own["cost"], rtol=_ROUNDING, atol=0)
            for rival in some
        }
        for rival in (rival for rival in rivals if rival not in parts):
            step = self.total("step", rival)
            is_whole = rival not in smaller or (np.abs(step) <= _ALIKE * own["cost"]).all()
            yield by_column(rival, moved(own, cost=step)) if is_whole else self._added([rival])
        if len(added := [rival for rival in smaller if rival not in parts]) > 1:
            yield self._added(added)
        for rival in self.rivals(ColumnKind.RECOUNT):
            yield by_column(rival, moved(own, cost=self.total("step", rival)))

    def _together(self, rivals: Sequence[UnusedColumn]) -> Floats:
        return sum((self.total("total", rival) for rival in rivals), np.zeros(2))

    def _added(self, rivals: Sequence[UnusedColumn]) -> Challenge:
        names = [rival.name for rival in rivals]
        holds = f"column {names[0]} holds" if len(names) == 1 else f"columns {checks.listing(names)} hold"
        named = " and ".join(names) if len(names) < 4 else f"{len(names)} other columns"
        return Challenge(
            "other_cost",
            f"with {named} added to the cost",
            moved(self.own, cost=self._together(rivals)),
            f"The {holds} money that is in no figure.",
            "If that is billed too, put the whole cost in one column, and name it with columns= or --column.",
        )

    def unread_costs(self) -> Iterator[Challenge]:
        """Where tokens stand in for the cost, money need not fall by their share, so half the saving is enough."""
        for rival in self.rivals(ColumnKind.COST, having="total"):
            cost = self.total("total", rival) / np.maximum(self.total("known", rival), 1) * self.own["runs"]
            yield replace(
                by_column(rival, {**self.own, "cost": cost}),
                seen=f"The column {rival.name} holds money, and the answer comes from the tokens alone.",
                may_be_the_change=True,
            )

    def running_totals(self) -> Iterator[Challenge]:
        for rival in self.rivals(ColumnKind.STEPS):
            rises_throughout = np.isclose(self.total("known", rival), self.own["runs"])
            if rises_throughout.any():
                yield by_column(rival, moved(self.own, cost=rises_throughout * self.total("step", rival)))

    def other_grades(self) -> Iterator[Challenge]:
        rates = pass_rates(self.own)
        hardly_varies = np.ptp(rates) < 1e-12 or (rates >= NEARLY_ALWAYS).all()
        for rival in self.rivals(
            ColumnKind.GRADE, ColumnKind.ERROR, ColumnKind.TURNED, ColumnKind.FLAG, having="step"
        ):
            total, known = self.total("total", rival), self.total("known", rival)
            varies = ((total > 0) & (total < known - 1e-9)).all()
            if rival.kind is not ColumnKind.FLAG or (hardly_varies and varies):
                yield by_column(rival, moved(self.own, passes=self.total("step", rival)))

    def errors(self, counts: Floats, without: Sums, fix: str) -> Iterator[Challenge]:
        if counts.any():
            seen = f"Some runs ended in an error, or failed at no cost: {by_arm(counts, self.names)}."
            yield Challenge("errors_decide", "without the runs that ended in an error", without, seen, fix)

    def free_passes(self, counts: Floats) -> Iterator[Challenge]:
        """An arm that is free throughout takes the other's mean."""
        paid = self.own["runs"] - self.total("free_runs")
        means = self.own["cost"] / np.where(paid > 1e-9, paid, np.nan)
        means = np.where(np.isnan(means), means[::-1], means)
        if counts.any() and not np.isnan(means).any():
            yield Challenge(
                "zero_cost_passes",
                "with the free runs at the usual cost",
                moved(self.own, cost=self.total("free_passes") * means),
                f"Some successful runs cost nothing, where others cost something: {by_arm(counts, self.names)}.",
                "If that is a missing price or a replay from a cache, give their real cost.",
            )


def by_arm(counts: Floats, names: tuple[str, str]) -> str:
    return f"{counts[0]:,.0f} of {names[0]}, and {counts[1]:,.0f} of {names[1]}"


INPUT, OUTPUT, READ, WRITE = range(4)  # the order of `schema.TOKEN_KINDS`
USUAL_PRICES = np.array([[1, 5, 0.1, 1.25]] * 2)  # in proportion, where an arm's own are unknown


class Usage(NamedTuple):
    """The tokens and their prices are both by (arm, kind). A kind that the records lack is 0."""

    tokens: Floats
    prices: Floats = USUAL_PRICES

    def recounted(self, own: Sums, tokens: Floats, *, reprices: bool) -> Sums:
        """Give the sums with these tokens. Where that `reprices` them, the cost moves as their price does."""
        counts = {kind: tokens[:, at] for at, kind in enumerate(schema.TOKEN_KINDS) if kind in own}
        before, after = (np.array([self.tokens, tokens]) * self.prices).sum(axis=-1)
        scale = np.divide(after, before, np.ones(2), where=(before > 0) & reprices)
        return {**own, **counts, "cost": own["cost"] * scale}


def cache(own: Sums, usage: Usage, names: tuple[str, str]) -> Iterator[Challenge]:
    sent = usage.tokens[:, [INPUT, READ, WRITE]]
    sent_by_arm = sent.sum(axis=1)
    if not sent[:, 1:].any() or not sent_by_arm.all():
        return
    alike = usage.tokens.copy()
    alike[:, [INPUT, READ, WRITE]] = np.outer(sent_by_arm, sent.sum(axis=0) / sent.sum())
    served = sent[:, 1] / sent_by_arm
    yield Challenge(
        "cache_decides",
        "with an equally warm cache",
        {**own, "cost": usage.recounted(own, alike, reprices=True)["cost"]},
        f"The cache served {served[1]:.0%} of the input of {names[1]}, and {served[0]:.0%} of that of {names[0]}.",
        "Unless the change itself is what alters the cache, give both versions the same chance to warm it.",
        may_be_the_change=True,
    )
