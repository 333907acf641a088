"""Checks that a holdout's arms are alike."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from savings_kit import checks, wording
from savings_kit.findings import Finding, with_cure
from savings_kit.holdout.figures import Estimator
from savings_kit.holdout.totals import Arms, strata
from savings_kit.stats import holdout as stats
from savings_kit.stats.holdout import MINIMUM_ARM, SUSPICIOUS, is_lopsided
from savings_kit.streams.blank_costs import about_dear_blanks

_MOST_NAMED = 5


def about_arms(
    estimator: Estimator, arms: Arms, tenants: Sequence[Arms], checked: int, misassigned: int
) -> Iterator[Finding]:
    if stats.ratio_p_value(arms.holdout.runs, arms.runs, estimator.fraction) < SUSPICIOUS:
        yield Finding(
            "sample_ratio_mismatch",
            f"{wording.percent(arms.holdout.runs / arms.runs)} of the runs are held out, where the policy holds "
            f"out {wording.level(estimator.fraction)}. That is beyond chance: runs may be lost or misassigned.",
        )
    if len(tenants) > 1 and (
        stats.balance_p_value([(each.shaped.runs, each.holdout.runs) for each in tenants]) < SUSPICIOUS
        or _mix_decides(arms, tenants, estimator.confidence)
    ):
        text = "The holdout's mix of tenants is not that of the shaped runs."
        if estimator.method.compares_within_tenants:
            yield Finding("tenant_imbalance", f"{text} The robust method allows for that.")
        else:
            yield with_cure("tenant_imbalance", f"{text} That can read as a saving.", 'Use method="robust".')
    if misassigned:
        yield Finding(
            "assignment_mismatch",
            f"{misassigned:,} of the {checked:,} runs checked are not in the arm that the policy gives them. "
            "Check the fraction and the salt; arms that were not drawn at random bias the estimate. If the policy was "
            "asked about whole conversations, name their column as the cluster.",
        )
    if shortened := arms.holdout.shortened:
        yield Finding(
            "holdout_was_shaped",
            f"The prompt was shortened in {wording.count(shortened, 'held-out run')}, so the "
            "control is not clean. Bypass shaping for those runs.",
        )


def about_records(arms: Arms) -> Iterator[Finding]:
    """A gap in the records that falls on one arm more than on the other reads as a difference between them."""
    shaped, holdout = arms

    def by_arm(counts: Sequence[int]) -> str:
        return f"{counts[0]:,} of {shaped.runs:,} shaped, and {counts[1]:,} of {holdout.runs:,} held out"

    for name, arm in (("shaped", shaped), ("held-out", holdout)):
        if dear := about_dear_blanks(arm.recorded_costs()):
            yield Finding(
                "missing_cost",
                f"There is no cost for {wording.count(arm.without_cost, f'{name} run')}.{dear}",
            )
    if (shaped.priced or holdout.priced) and is_lopsided([(arm.priced, arm.runs) for arm in arms]):
        yield Finding(
            "recorded_unevenly",
            f"Costs were computed from prices more often in one arm: {by_arm([shaped.priced, holdout.priced])}. Any "
            "gap between those prices and the billed ones then reads as a change. Record every cost, or none.",
        )
    if (shaped.graded or holdout.graded) and is_lopsided([(arm.graded, arm.runs) for arm in arms]):
        yield Finding(
            "recorded_unevenly",
            f"Runs lack a grade more often in one arm: {by_arm([arm.runs - arm.graded for arm in arms])}. If those "
            "failed, its pass rate is too high. Grade them.",
        )


def _mix_decides(arms: Arms, tenants: Sequence[Arms], confidence: float) -> bool:
    """Whether the standard figure excludes zero, and most of it goes once tenants are taken apart."""
    if arms.smaller < MINIMUM_ARM:
        return False
    whole = stats.STANDARD.estimate(
        [(arms.shaped.outputs(), arms.holdout.outputs())], stats.boundary(confidence)
    )
    apart = sum(
        holdout.output * shaped.runs / holdout.runs - shaped.output for shaped, holdout in strata(tenants)[0]
    )
    return whole.low * whole.high > 0 and apart / whole.value < 0.5


def other_spellings(names: Iterable[str]) -> dict[str, list[str]]:
    """For each tenant whose name another has too, but for its letter case: all those names."""
    alike = defaultdict(list)
    for name in sorted(names):
        alike[name.strip().casefold()].append(name)
    return {name: group for group in alike.values() if len(group) > 1 for name in group}


def about_spellings(groups: Iterable[Sequence[str]]) -> list[Finding]:
    named = list(dict.fromkeys(" and ".join(checks.listing([name]) for name in group) for group in groups))
    if not named:
        return []
    more = f"; and {len(named) - _MOST_NAMED:,} more" if len(named) > _MOST_NAMED else ""
    text = (
        f"Some tenants' names differ only in letter case or spaces, and are counted apart: "
        f"{'; '.join(named[:_MOST_NAMED])}{more}. If they are one tenant, spell them alike."
    )
    return [Finding("tenant_spellings", text)]
