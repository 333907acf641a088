"""The flags that commands share. A flag that is not given is None, and Python's default applies."""

from collections.abc import Callable
from typing import Any

import click

from savings_kit import checks

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Fraction(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "fraction"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        share = checks.parse_fraction(str(value))
        if share is None:
            self.fail(f"{value!r} is not a fraction like 0.05 or 5%.", param, ctx)
        return share


FRACTION = Fraction()


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None and value != ()}


def _columns(
    _context: click.Context, _param: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str | None] | None:
    if bad := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"{bad[0]!r} is not like OURS=THEIRS, as in arm=condition.")
    return {
        ours.strip(): theirs or None for ours, _, theirs in (pair.partition("=") for pair in pairs)
    } or None


files = click.argument("files", metavar="FILE...", nargs=-1, required=True)
as_json = click.option(
    "--json", "form", flag_value="json", help="Print the result as JSON, and nothing else."
)
as_markdown = click.option("--markdown", "form", flag_value="markdown", help="Print the result as Markdown.")
forms = together(as_json, as_markdown)
gate = click.option("--gate", is_flag=True, help="Exit 0 for a saving, 1 for none, 3 if it is inconclusive.")
margin = click.option(
    "--margin", type=FRACTION, help="The largest fall in pass rate that counts as equal. [5%]"
)
confidence = click.option("--confidence", type=FRACTION, help="Of every interval. [95%]")
method = click.option("--method", type=click.Choice(["standard", "robust"]), help="[standard]")
arms = together(
    click.option("--baseline", help="The arm to compare against."),
    click.option("--variant", help="The arm with the change."),
)
tables = together(
    click.option(
        "--column",
        "columns",
        multiple=True,
        callback=_columns,
        metavar="OURS=THEIRS",
        help="Say which column is which.",
    ),
    click.option(
        "--decimal", type=click.Choice([".", ","]), help="The file's decimal mark, if it is ambiguous."
    ),
    click.option("--sheet", help="The sheet of a workbook."),
)
pricing = together(
    click.option(
        "--prices",
        metavar="FILE",
        help='Compute unknown costs from this price table, or from "genai-prices".',
    ),
    click.option("--reprice", is_flag=True, default=None, help="Compute every cost from the prices."),
)
cache = click.option(
    "--input-includes-cache/--input-excludes-cache",
    default=None,
    help="Whether the input tokens hold the cache counts.",
)
reading = together(
    tables,
    cache,
    click.option("--scorer", help="The score that decides a pass."),
    click.option("--threshold", type=float, help="The least score that passes. [1]"),
    click.option(
        "--calls", multiple=True, metavar="FILE", help="The runs' call records: spend logs, spans or replies."
    ),
    pricing,
)
judging = together(
    method,
    margin,
    confidence,
    click.option("--resamples", type=int, help="Of the bootstrap. [2000]"),
    click.option("--seed", type=int, help="[a hash of the comparison's ID, or 0]"),
    click.option("--comparison-id", help="Names the comparison, or picks one from a file of several."),
    click.option(
        "--errors", type=click.Choice(["count", "exclude"]), help="What to do with errored runs. [count]"
    ),
    click.option(
        "--missing-cost",
        type=click.Choice(["withhold", "drop_cases"]),
        help="What an unknown cost does. [withhold]",
    ),
)
comparing = together(
    arms,
    judging,
    click.option(
        "--cost-basis",
        type=click.Choice(["reported", "billed", "computed"]),
        help="The word for the costs. [reported]",
    ),
    reading,
)
auditing = together(
    click.option("--claim", type=FRACTION, help="The quoted saving, such as 30%."),
    click.option(
        "--claim-of",
        type=click.Choice(["cost_per_success", "total_cost", "geometric_mean", "tokens"]),
        help="What the claim is about.",
    ),
    click.option(
        "--case", "cases", multiple=True, help="A case that the claim is about. Give it once for each."
    ),
    click.option("--exclude", metavar="FILE", help="A table of runs to show the results without."),
    comparing,
)
repeats = click.option("--repeats", "--runs", type=int, help="Runs per arm and case. [3]")
costing = together(
    click.option("--cost-per-run", type=float, help="Serves where there is no history."),
    click.option("--pass-rate", type=FRACTION, help="The baseline's pass rate."),
    click.option("--history", metavar="FILE", help="A table of recent jobs, for the cost and the pass rate."),
)
planning = together(
    click.option("--cases", type=int, required=True, help="How many cases."),
    repeats,
    costing,
    click.option("--budget", type=float, help="The most to spend."),
    click.option("--power", type=FRACTION, help="The power to find the needed runs for. [80%]"),
    click.option("--as-of", metavar="DATE", help="The end of the history's 30 days. [now]"),
    click.option("--pilot", metavar="FILE", help="Runs to simulate the whole verdict from."),
    click.option("--saving", type=FRACTION, help="The true saving to simulate. [20%]"),
    comparing,
)
accounting = together(
    click.option(
        "--fraction", type=FRACTION, required=True, help="The share of runs that the policy holds out."
    ),
    click.option("--salt", help="The policy's salt. [savings]"),
    method,
    confidence,
    click.option(
        "--sequential/--no-sequential", default=None, help="An interval that holds over repeated looks."
    ),
    click.option("--tenant", help="Count this tenant's runs alone."),
    click.option("--since", metavar="DATE", help="Count runs from this time on."),
    click.option("--until", metavar="DATE", help="Count runs before this time."),
    click.option("--input-price", type=float, help="Of a million input tokens."),
    click.option("--output-price", type=float, help="Of a million output tokens."),
    click.option("--detect", type=FRACTION, help="The fall in output to size the holdout for. [10%]"),
    click.option(
        "--check-assignment", type=click.Choice(["sample", "all"]), help="Which runs' arms to check. [sample]"
    ),
    tables,
)
