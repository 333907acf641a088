"""The challenges that come from columns which were not read: another cost, or another grade."""

import itertools
import json
import shlex
from collections.abc import Iterator, Sequence

import numpy as np

from savings_kit import checks
from savings_kit.challenges.challenge import Challenge, Sums, moved, pass_rates
from savings_kit.challenges.evidence import Evidence, Key, rivals_among
from savings_kit.challenges.rivals import Kind, Rival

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
