"""Every option that more than one interface takes, declared once. `option_declaration` says what follows from that."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, TypedDict

from savings_kit import checks, schema
from savings_kit.answer import METHOD_WORDS, MethodName
from savings_kit.errors import ConfigurationError
from savings_kit.findings import DOUBTS
from savings_kit.option_declaration import Option

if TYPE_CHECKING:
    from datetime import date
    from os import PathLike

    from pandas import DataFrame

Statistic = Literal[
    "cost_per_success", "total_cost", "geometric_mean", "tokens", "input_tokens", "output_tokens", "seconds"
]
MAX_REPEATS = 1000  # in a plan
MOST_REPEATS_RUN = 10  # in a comparison that we run, and so in any that we advise
Table: TypeAlias = "str | PathLike[str] | DataFrame | None"
Moment: TypeAlias = "str | date | None"
_ANY_SHARE = partial(checks.fraction, zero=True, one=True)


def _saving(name: str, value: Any) -> Any:
    return value if value == "observed" else checks.fraction(name, value, zero=True)


def _money(name: str, value: Any) -> Any:
    """A number; or the text as it was typed, where that names a currency."""
    size, currency = checks.money(name, value)
    return value if currency else size


def _spend(name: str, value: Any) -> Any:
    checks.amount(name, checks.money(name, value)[0])
    return _money(name, value)


def _age(name: str, value: Any) -> str:
    """As a number and one of the units min, h, D and W, which pandas reads; or "auto" or "none"."""
    if str(value).strip().lower() in ("none", "off", "never", "false", "inf"):
        return "none"
    if value == "auto":
        return "auto"
    if isinstance(value, timedelta):
        value = f"{value.total_seconds() / 60:f}min"
    units = {"min": "min|mins|minutes?", "h": "h|hrs?|hours?", "D": "d|days?", "W": "w|weeks?"}
    for unit, spellings in units.items():
        typed = re.fullmatch(rf"\s*(\d+\.?\d*)\s*(?:{spellings})\s*", str(value), re.IGNORECASE)
        if typed and 0 < float(typed[1]) < 10_000 * (1440 if unit == "min" else 1):
            return f"{typed[1]}{unit}"
    raise ConfigurationError(
        f'{name} must be a length of time, such as "90min", "12h" or "2d", or "none", not {value!r}.'
    )


def _names(name: str, value: Any) -> list[str]:
    return [] if value in ([], ()) else [str(each) for each in checks.several(name, value)]


def _doubts(name: str, value: Any) -> list[str]:
    return [checks.choice(name, code, DOUBTS) for code in _names(name, value)]


def _conditions(name: str, value: Any) -> dict[str, list[Any]]:
    if not isinstance(value, Mapping):
        raise ConfigurationError(f'{name} must map a column to its value, as in {{"agent": "claude"}}.')
    return {str(column): checks.several(f"{name} {column}", wanted) for column, wanted in value.items()}


def _score_range(name: str, value: Any) -> list[float]:
    ends = checks.several(name, value)
    if isinstance(value, str) and (
        typed := re.fullmatch(r"\s*(-?[\d.]+)\s*(?:[,:; -]|to)\s*(-?[\d.]+)\s*", value)
    ):
        ends = [checks.number_or_percent(name, end) for end in typed.groups()]
    if len(ends) != 2 or checks.number(name, ends[0]) >= checks.number(name, ends[1]):
        raise ConfigurationError(
            f"{name} must be the lowest and the highest possible score, as in 0,10, not {value!r}. If a lower score "
            "is better, subtract each from the highest first."
        )
    return [float(end) for end in ends]


class TableOptions(TypedDict, total=False):
    columns: Annotated[schema.Columns | None, Option("pairs", flag="--column", metavar="OURS=THEIRS")]
    """Which column holds what, as our name and then the file's. With nothing for the file's, none does. A name may
    be a dotted path. In a wide table of runs, {arm}, {case} or {repeat} stands for the part that varies."""
    decimal: Annotated[str | None, Option(choices=(".", ","))]
    """The decimal mark, for a file that does not show it."""
    sheet: Annotated[str | None, Option()]
    """The sheet to read, for a workbook with several tables."""


class CallOptions(TableOptions, total=False):
    input_includes_cache: Annotated[
        bool | None, Option("switch", flag="--input-includes-cache/--input-excludes-cache")
    ]
    """Whether the input tokens hold the cache counts."""
    prices: Annotated[Any, Option("path")]
    """Compute unknown costs from tokens, at the list prices of "genai-prices" or from a table of each model's
    input, output, cache_read and cache_write prices for a million tokens."""
    reprice: Annotated[bool | None, Option("switch", False)]
    """Compute every cost from the prices, known or not."""


class ReadOptions(CallOptions, total=False):
    records: Annotated[str | None, Option(metavar="PATH")]
    """The dotted path to the runs in a JSON or YAML document, where several lists could be the runs. {arm}, {case}
    or {repeat} stands for a key that varies. Commas join several lists. For a folder, it is a
    pattern of the files in it."""
    where: Annotated[
        Mapping[str, Any] | None, Option("conditions", check=_conditions, metavar="COLUMN=VALUE")
    ]
    """Read only the rows that have this value, or one of these values, in a column."""
    keep: Annotated[Sequence[str] | None, Option("list", check=_names, metavar="COLUMN")]
    """Further columns of short labels to keep. They tell apart runs that are otherwise the same."""
    scorer: Annotated[str | None, Option()]
    """The score or rating that grades a run. In a table, it is a column. An object of scores gives their mean."""
    threshold: Annotated[float | None, Option("fraction", check=checks.number_or_percent, metavar="SCORE")]
    """The least score that passes. Without it, only a full score does."""
    passing: Annotated[Sequence[str] | None, Option("list", check=_names, metavar="RATING")]
    """The ratings that pass. Any other fails."""
    score_range: Annotated[Sequence[float] | str | None, Option(check=_score_range, metavar="LOW,HIGH")]
    """The lowest and the highest possible score. Without a threshold, the scores are compared, and nothing passes or
    fails."""
    ungraded: Annotated[bool | None, Option("switch", False)]
    """The runs have no grade, so compare their cost alone. That never gives a measured saving."""
    calls: Annotated[Any, Option("paths")]
    """The runs' call records: spend logs, spans or replies. They fill in the costs and tokens that the runs lack.
    An audit changes no cost, and sets each against its calls."""


class ConfidenceOption(TypedDict, total=False):
    confidence: Annotated[float | None, Option("fraction", 0.95, checks.confidence, is_stated=True)]
    """The two-sided confidence of every interval."""


class MarginOption(TypedDict, total=False):
    margin: Annotated[float | None, Option("fraction", 0.05, is_stated=True)]
    """The largest fall in pass rate, or in a score's share of its range, that counts as equal."""


class AcceptOption(TypedDict, total=False):
    accept: Annotated[Sequence[str] | None, Option("list", check=_doubts, metavar="DOUBT")]
    """The codes of doubts that you have looked into. They are still shown, and no longer hold the answer open."""


class GateOptions(TypedDict, total=False):
    goal: Annotated[Literal["saving", "no_worse"] | None, Option(default="saving")]
    """What a gate says yes to: a measured saving, or a change that is no worse in quality or in cost."""
    cost_margin: Annotated[float | None, Option("fraction", 0.05)]
    """The largest rise in cost that counts as no worse."""


class MethodOptions(TypedDict, total=False):
    method: Annotated[MethodName | None, Option(choices=METHOD_WORDS, is_stated=True)]
    """What the verdict speaks of: suite is these very cases, robust is other cases like them, and standard is the
    published rule. Without it, that is suite where the cases were repeated, and otherwise robust."""


class CountingOptions(TypedDict, total=False):
    """Which runs count, and how they are resampled."""

    resamples: Annotated[int | None, Option("whole", check=checks.resamples, is_stated=True)]
    """How many bootstrap resamples to draw. Without it, enough to put 5 in each tail, and at least 2,000."""
    seed: Annotated[int | None, Option("whole", check=checks.seed, is_stated=True)]
    """The seed of the resampling. Without it, a hash of the comparison's ID serves, or 0."""
    comparison_id: Annotated[str | None, Option(is_stated=True)]
    """Names the comparison, or picks one from a file of several."""
    errors: Annotated[Literal["count", "exclude"] | None, Option(default="count", is_stated=True)]
    """Whether a run that ended in an error counts as a failure, with its cost, or is left out."""
    missing_cost: Annotated[
        Literal["withhold", "drop_cases"] | None, Option(default="withhold", is_stated=True)
    ]
    """Whether an unknown cost withholds the saving, or drops its case from both arms."""
    cost_basis: Annotated[Literal["reported", "billed", "computed"] | None, Option(is_stated=True)]
    """The word for the costs. Without it, the runs decide, or else it is "reported"."""


class JudgeOptions(
    MarginOption, AcceptOption, ConfidenceOption, GateOptions, MethodOptions, CountingOptions, total=False
):
    """Of the verdict on two arms."""


class ArmOptions(TypedDict, total=False):
    baseline: Annotated[str | None, Option(is_stated=True)]
    """The arm to compare against. One called baseline or control need not be named."""
    variant: Annotated[str | None, Option(is_stated=True)]
    """The arm with the change. Of only two arms, it need not be named."""


class CompareOptions(ArmOptions, JudgeOptions, ReadOptions, total=False):
    """Of `compare`."""


class ReplayOptions(TypedDict, total=False):
    false_accepts: Annotated[float | None, Option("fraction", check=_ANY_SHARE)]
    """The share of wrong answers that your checker passes. With it, cascades are tried."""
    false_rejects: Annotated[float | None, Option("fraction", check=_ANY_SHARE)]
    """The share of right answers that it rejects. Without it, none."""
    check_cost: Annotated[float | None, Option("number", check=partial(checks.amount, zero=True))]
    """What one check costs. Without it, nothing."""
    spend: Annotated[float | str | None, Option(check=_spend, metavar="AMOUNT")]
    """Your bill for a month, such as 10000 or "$10,000", to say what the saving is worth."""


class FindOptions(
    ReplayOptions, MarginOption, ConfidenceOption, AcceptOption, CountingOptions, ReadOptions, total=False
):
    """Of `find_savings`."""

    baseline: Annotated[str | None, Option(is_stated=True)]
    """The arm that you run today. The only one, or one called baseline or control, need not be named."""


class QuoteOptions(TypedDict, total=False):
    claim: Annotated[float | str | None, Option(metavar="SAVING")]
    """The quoted saving, such as 0.3, 30%, 30-65%, "up to 44%", half, 14x, "65x median" or "33% fewer input tokens"."""
    claim_of: Annotated[Statistic | None, Option()]
    """What the claim is about. Without it, that is whichever of cost per success and total cost it matches, or else
    the smaller saving of the two."""
    spend: Annotated[float | str | None, Option(check=_spend, metavar="AMOUNT")]
    """Your bill for a month, such as 10000 or "$10,000", to say what the saving is worth."""
    fee: Annotated[float | str | None, Option(check=_money, metavar="AMOUNT")]
    """What the change itself costs a month, such as a tool's price."""


class ClaimOptions(QuoteOptions, total=False):
    by: Annotated[str | None, Option(metavar="COLUMN")]
    """A column, such as model, for each of whose values the answer is given too."""
    cases: Annotated[Iterable[str] | None, Option("texts", flag="--case")]
    """The cases that the claim is about. The verdict is still on all."""
    exclude: Annotated[Table, Option("path")]
    """A table of case, arm, repeat and reason. Results are shown without those runs too."""


class AuditOptions(ClaimOptions, CompareOptions, total=False):
    """Of `audit`."""


class TotalsOptions(QuoteOptions, ArmOptions, ConfidenceOption, MarginOption, TableOptions, total=False):
    """Of `audit_totals`."""

    ungraded: Annotated[bool | None, Option("switch", False)]
    """The totals have no passes, so check the bill or the tokens alone."""


class TotalsSwitch(TypedDict, total=False):
    totals: Annotated[bool | None, Option("switch", False)]
    """The file holds each version's totals, and no runs: the columns arm, runs, passes and cost."""


class CostingOptions(TypedDict, total=False):
    repeats: Annotated[
        int | None, Option("whole", 3, partial(checks.whole, most=MAX_REPEATS), flag="--repeats --runs")
    ]
    """How often each arm runs each case."""
    cost_per_run: Annotated[float | None, Option("number")]
    """What a run costs, where no history of jobs shows it."""
    pass_rate: Annotated[float | None, Option("fraction", check=_ANY_SHARE)]
    """The baseline's pass rate. Without it, the history or the pilot gives it."""
    history: Annotated[Table, Option("path")]
    """A table of the agent's jobs. Those of the last 30 days give the cost and the pass rate."""
    pilot: Annotated[Any, Option("paths")]
    """The runs of a small trial, which show how your cases differ."""
    saving: Annotated[float | Literal["observed"] | None, Option("fraction", 0.2, _saving)]
    """The saving to expect. With the goal no_worse, none is expected unless you give one."""
    power: Annotated[float | None, Option("fraction", 0.8)]
    """The chance of showing it that a design must reach."""


class DesignOptions(CostingOptions, total=False):
    cases: Annotated[int | None, Option("whole")]
    """How many cases to run. Without it, the cheapest design is found."""
    budget: Annotated[float | None, Option("number")]
    """The most to spend."""
    as_of: Annotated[Moment, Option(metavar="DATE")]
    """When the history's 30 days end, if not now."""


class PlanOptions(DesignOptions, CompareOptions, total=False):
    """Of `plan`."""


class RunnerOptions(CostingOptions, total=False):
    journal: Annotated["str | PathLike[str] | None", Option("path")]
    """The file that keeps each finished run, so that the same call resumes."""
    concurrency: Annotated[int | None, Option("whole", 4)]
    """The most runs in flight."""
    timeout: Annotated[float | None, Option("number", 600, checks.amount)]
    """The seconds that a run may take. In Python, None is no limit."""
    version: Annotated[str | None, Option(flag="--agent-version")]
    """Your name for the state of both arms, in place of our check that they are unchanged."""
    stop_early: Annotated[bool | None, Option("switch", False)]
    """Look at the result a few times on the way, and stop once it is known."""
    names: Annotated[Sequence[str] | None, Option("list", check=_names, metavar="BASELINE,VARIANT")]
    """What to call the baseline and the variant."""
    simulated: Annotated[bool | None, Option("switch", False, flag="")]
    """Label the result as simulated."""
    ungraded: Annotated[bool | None, Option("switch", False)]
    """The arms give no grade, so compare their cost alone. That never gives a measured saving."""


class RunOptions(RunnerOptions, JudgeOptions, total=False):
    """Of `run_comparison`."""

    prices: Annotated[Any, Option("path")]
    """A table of prices, or "genai-prices", for runs that give their tokens and no cost."""


class AgeOption(TypedDict, total=False):
    max_age: Annotated[str | timedelta | bool | None, Option(check=_age, metavar="AGE")]
    """How old the newest record may be, such as 12h or 2d. Older records hold the answer open. "none" is no limit.
    A schedule with no `until` takes "auto", which is three days where the records have times."""


class BillOptions(AgeOption, AcceptOption, TableOptions, total=False):
    """Of `explain_bill`."""

    change_at: Annotated[Moment, Option(metavar="DATE")]
    """The first day of the later period. Without it, the last whole month, week or day is the later period."""
    since: Annotated[Moment, Option(metavar="DATE")]
    """With change_at, the first day of the earlier period, which is otherwise as long as the later one. Without it,
    the first day to look at."""
    until: Annotated[Moment, Option(metavar="DATE")]
    """The day after the last one to look at. Without it, the records' last whole day is the last."""
    every: Annotated[Literal["day", "week", "month"] | None, Option(default="month")]
    """The length of the periods, where change_at is not given."""
    invoice: Annotated[Table, Option("path")]
    """A FOCUS file, or a table of dates and amounts, to set the records against."""
    prices: Annotated[Any, Option("path")]
    """A table of each model's prices for a million tokens, or "genai-prices". They weigh the kinds of token in both
    periods, and give the costs that the records lack."""
    input_includes_cache: Annotated[
        bool | None, Option("switch", flag="--input-includes-cache/--input-excludes-cache")
    ]
    """Whether the input tokens hold the cache counts."""


class PolicyOptions(TypedDict, total=False):
    """A `HoldoutPolicy`, as commands and reports take it."""

    fraction: Annotated[float, Option("fraction", check=_ANY_SHARE, is_required=True)]
    """The share of runs that the policy holds out."""
    salt: Annotated[str, Option(default="savings")]
    """The policy's salt."""


class LiveOptions(AgeOption, ConfidenceOption, AcceptOption, total=False):
    """Of records from production."""

    sequential: Annotated[bool | None, Option("switch", False, flag="--sequential/--no-sequential")]
    """Give wider intervals, which hold however often you look. A holdout's method is then robust."""
    since: Annotated[Moment, Option(metavar="DATE")]
    """Count runs from this time on."""
    until: Annotated[Moment, Option(metavar="DATE")]
    """Count runs before this time."""


class HoldoutOptions(LiveOptions, MarginOption, total=False):
    method: Annotated[Literal["standard", "robust"] | None, Option(default="robust")]
    """How the interval is made. The robust one allows for skewed outputs, the mix of tenants and the size of each
    prompt. The standard one is the published rule."""
    tenant: Annotated[str | None, Option()]
    """Count this tenant's runs alone."""
    every: Annotated[Literal["day", "week", "month"] | None, Option()]
    """Give the trend too, in periods of this length. The records need a time."""
    prices: Annotated[Any, Option("path")]
    """One row of input, output, cache_read and cache_write prices for a million tokens. With the records' cache
    counts, they give the costs that the records lack, and so the bill."""
    input_price: Annotated[float | None, Option("number")]
    """The price of a million input tokens, for an estimate at list prices."""
    output_price: Annotated[float | None, Option("number")]
    """The price of a million output tokens."""
    detect: Annotated[float | None, Option("fraction", 0.1)]
    """The fall in output to size the holdout for."""
    check_assignment: Annotated[Literal["sample", "all"] | None, Option(default="sample")]
    """Whose arms to check against the policy: those of 10,000 runs, or of all."""


class RequestOptions(TypedDict, total=False):
    """Of records that are not yet one graded row for each request."""

    request: Annotated[str | None, Option(metavar="COLUMN")]
    """The column, or the field of a call's metadata, that says which request a call is part of. Each request's calls
    are summed. The source may then be anything that read_calls reads."""
    outcomes: Annotated[Any, Option("paths")]
    """A second source, with a request's ID and whether it passed. It may grade only some of the requests."""


class AccountOptions(HoldoutOptions, RequestOptions, TableOptions, total=False):
    """Of `account`."""

    cluster: Annotated[str | None, Option(metavar="COLUMN")]
    """The column that the policy was asked about, such as conversation_id, if that was not the run's ID. Each
    cluster's records are summed, and count as one run."""


class TrafficOptions(
    ArmOptions, MarginOption, GateOptions, LiveOptions, RequestOptions, TableOptions, total=False
):
    """Of `compare_traffic`."""

    cluster: Annotated[str | None, Option(metavar="COLUMN")]
    """The column by which requests were assigned to an arm, such as user_id. Without it, each request was assigned
    by itself."""
    fraction: Annotated[float | None, Option("fraction")]
    """The share of the two arms' clusters, or requests, that was meant to get the variant. The split is checked
    against it."""
    ungraded: Annotated[bool | None, Option("switch", False)]
    """The requests have no grade, so compare their cost alone. That never gives a measured saving."""
