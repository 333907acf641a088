"""Compare two versions on live traffic."""

from dataclasses import replace
from typing import Any, Unpack

from savings_kit import schema
from savings_kit.challenges.trials import doubts_from
from savings_kit.comparison.facts import Goal
from savings_kit.findings import accepting, doubts_among
from savings_kit.io.streamed import Reading
from savings_kit.option_declaration import lists_options, only, refuse_unknown, resolved
from savings_kit.options import TableOptions, TrafficOptions
from savings_kit.standing import Standing
from savings_kit.streams.spending import Spending
from savings_kit.streams.window import Window
from savings_kit.traffic import arms, challenges, money, over_time
from savings_kit.traffic.judging import TrafficFigures
from savings_kit.traffic.requests import tally_traffic
from savings_kit.traffic.result import TrafficComparison, TrafficFacts
from savings_kit.traffic.tally import TrafficCounting

METHOD, METHOD_VERSION = "unpaired", 1


@lists_options
def compare_traffic(requests: Any, **options: Unpack[TrafficOptions]) -> TrafficComparison:
    """Say whether a variant costs less for each success, in an A/B test whose arms got different requests.

    `compare` needs both arms to have run the same cases. Here each request, or each cluster of requests such as a
    user's, went to one arm at random. Each arm needs 30 of them.

    Args:
        requests: One record for each request, with its `arm`, its `cost` and whether it `passed`. A `request_id` is
            checked for repeats, and a `time` serves date windows. Give a DataFrame, a Dask DataFrame or a list of
            dictionaries; or files, folders and patterns, which are read a piece at a time. With `request`, a
            record is one call, and the source may be anything that `read_calls` reads.
        **options: Those of `TrafficOptions`.

    Returns:
        A `TrafficComparison`, whose `verdict`, `change` and `gate` are those of a `Comparison`.

    Raises:
        InputError: A file cannot be read, a column or a value is missing, or there are no requests.
        ConfigurationError: An option is not valid, it is not clear which arms to compare, or a request is counted
            twice.

    Examples:
        >>> import savings_kit as sk
        >>> requests = sk.example("traffic")  # simulated
        >>> result = sk.compare_traffic(requests, baseline="current", variant="routed", cluster="user_id")
        >>> result.verdict.reason, round(result.change.relative_cost_per_success.value, 2)
        ('measured_saving', -0.29)
    """
    refuse_unknown(TrafficOptions, options)
    given = resolved(TrafficOptions, options)
    table_options = only(TableOptions, given)
    columns = {"cluster": None, **table_options.get("columns", {})}
    if given["cluster"] is not None:
        columns["cluster"] = str(given["cluster"])
    reading, cluster = Reading(schema.TRAFFIC, table_options | {"columns": columns}), columns["cluster"]
    dates = Window.chosen(given)
    tally = tally_traffic(requests, TrafficCounting(reading, dates, is_graded=not given["ungraded"]), given)
    recorded, about_others = arms.two_arms(tally, given)
    totals, filled = challenges.with_few_blanks_filled(recorded, tally.evidence)
    figures = TrafficFigures(totals, given)
    has_enough = figures.answers.has_enough_cases
    trials = (
        challenges.trials(totals, tally.evidence, figures.measures, cluster, filled) if has_enough else ()
    )
    names = [arm.name for arm in totals]
    feed = over_time.check_feed(tally, names, given)
    lately = over_time.lately(tally, names, given, figures.measures) if has_enough else None
    findings = [
        *feed.findings,
        *over_time.about_lately(lately, figures.measures),
        *doubts_from(trials),
        *arms.findings(totals, cluster, given["fraction"]),
        *arms.about_costs(totals),
        *arms.about_grades(totals),
        *(arms.about_timing(totals, tally) if feed.is_concurrent else ()),
        *tally.users.findings(has_clusters=cluster is not None),
        *([filled.finding("request")] if filled else ()),
        *about_others,
        *tally.about_dates("request"),
        *tally.ordered_findings(),
    ]
    baseline, variant = figures.arms()
    verdict, every = figures.verdict(), accepting(findings, given["accept"] or ())
    if not feed.is_concurrent:
        verdict = replace(verdict, text=over_time.NOT_MEASURED)
    standing = Standing(
        verdict.cost,
        verdict.quality,
        has_doubts=bool(doubts_among(every)),
        an_arm_never_passed="no_successes" in verdict.reasons,
        has_enough=has_enough,
    )
    facts = TrafficFacts(
        standing=standing,
        measures=figures.measures,
        per_run=figures.change().relative_cost_per_run,
        answers=figures.answers,
        goal=Goal(given["goal"], given["cost_margin"]),
        trials=trials,
        at_least=figures.at_least(),
        is_saving=verdict.is_saving,
        variant_was_cut_short=False,
        days=tally.span(dates),
        feed=feed,
        lately=lately,
        unrated=sum(arm.requests - arm.rated for arm in totals),
        spending=Spending.of([arm.recorded_costs() for arm in recorded], sum(arm.cost for arm in totals)),
    )
    return TrafficComparison(
        verdict=verdict,
        baseline=baseline,
        variant=variant,
        change=figures.change(),
        cluster=cluster,
        clusters=figures.units if cluster else None,
        findings=every,
        grading="none" if given["ungraded"] else "pass",
        currency=tally.currency(),
        method=METHOD,
        method_version=METHOD_VERSION,
        **{name: given[name] for name in ("margin", "confidence", "sequential", "fraction")},
        **dates.as_text(),
        spent=facts.spending.spent,
        saved=money.saved(
            (baseline, variant),
            facts.per_run,
            has_enough=has_enough,
            is_concurrent=feed.is_concurrent,
            confidence=given["confidence"],
            currency=tally.currency(),
        ),
        _facts=facts,
    )
