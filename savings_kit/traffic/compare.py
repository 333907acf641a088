"""Compare two versions on live traffic."""

from typing import Any, Unpack

from savings_kit import schema
from savings_kit.challenges.trials import doubts_from
from savings_kit.comparison.verdict import with_doubts
from savings_kit.effect import Goal
from savings_kit.findings import accepting, doubts_among
from savings_kit.io.streamed import Reading
from savings_kit.option_declaration import lists_options, only, refuse_unknown, resolved
from savings_kit.options import TableOptions, TrafficOptions
from savings_kit.streams.spending import Spending
from savings_kit.streams.window import Window
from savings_kit.traffic import arms, challenges, money, over_time
from savings_kit.traffic.judging import TrafficFigures
from savings_kit.traffic.requests import tally_traffic
from savings_kit.traffic.result import TrafficComparison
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
    has_enough = figures.effect.has_enough
    trials = challenges.trials(totals, tally.evidence, figures.effect, cluster, filled) if has_enough else ()
    names = [arm.name for arm in totals]
    feed = over_time.check_feed(tally, names, given)
    lately = over_time.lately(tally, names, given, figures.effect) if has_enough else None
    findings = [
        *feed.findings,
        *over_time.about_lately(lately, figures.effect),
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
    every = accepting(findings, given["accept"] or ())
    spending = Spending.of([arm.recorded_costs() for arm in recorded], sum(arm.cost for arm in totals))
    return TrafficComparison(
        verdict=with_doubts(figures.verdict(tally.currency()), doubts_among(every)),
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
        spent=spending.spent,
        saved=money.saved(
            (baseline, variant),
            figures.effect.per_run,
            has_enough=has_enough,
            is_concurrent=feed.is_concurrent,
            confidence=given["confidence"],
            currency=tally.currency(),
        ),
        effect=figures.effect,
        goal=Goal(given["goal"], given["cost_margin"]),
        trials=trials,
        days=tally.span(dates),
        feed=feed,
        lately=lately,
        unrated=sum(arm.requests - arm.rated for arm in totals),
        spending=spending,
    )
