"""Where a change in cost comes from, as words and as a document."""

from typing import NamedTuple

import pandas as pd

from savings_kit import wording
from savings_kit.comparison.explanation import Explanation
from savings_kit.views import parts
from savings_kit.views.document import Block, Document, Grid, Paragraph, Section


class _Words(NamedTuple):
    label: str
    as_saving: str
    as_loss: str


_STEPS = {
    "pass_rate": _Words("Failed runs", "fewer failures", "more failures"),
    "input": _Words("Input tokens", "less input", "more input"),
    "output": _Words("Output tokens", "less output", "more output"),
    "cache_read": _Words("Cache reads", "fewer cache reads", "more cache reads"),
    "cache_write": _Words("Cache writes", "fewer cache writes", "more cache writes"),
    "prices": _Words("Prices", "lower prices", "higher prices"),
    "unexplained": _Words("Unexplained", "not explained by tokens", "not explained by tokens"),
}
_COST_OF_A_RUN = _Words("Cost of a run", "cheaper runs", "dearer runs")
_SMALL = 0.1  # of the change


def _words(explained: Explanation, step: str) -> _Words:
    return _COST_OF_A_RUN if step == "unexplained" and explained.prices is None else _STEPS[step]


def labelled_steps(explained: Explanation) -> dict[str, float]:
    """Less those that are too small to show beside the change."""
    least = 1e-4 * explained.steps["change"].abs().max()
    return {
        _words(explained, step).label: change
        for step, change in explained.steps.itertuples(index=False)
        if abs(change) > least
    }


def causes(explained: Explanation) -> str:
    """Empty where it would say only that the runs cost less."""
    total = explained.variant - explained.baseline
    if not total:
        return ""
    shares = (explained.steps.set_index("step")["change"] / total).sort_values(ascending=False)
    if explained.prices is None and abs(shares["pass_rate"]) < _SMALL:
        return ""

    def cause(step: str) -> str:
        words = _words(explained, step)
        return words.as_saving if shares[step] * total < 0 else words.as_loss

    noun = "saving" if total < 0 else "rise"
    main, *more = map(cause, shares.index[(shares >= _SMALL) | (shares == shares.max())])
    against = [
        cause(step) for step in shares.index[::-1] if shares[step] <= -_SMALL and step != "unexplained"
    ]
    if against or shares.iloc[0] > 1:
        offset = f", partly offset by {' and '.join(against[:2])}" if against else ""
        return f"The {noun} is {' and '.join([main, *more[:1]])}{offset}."
    rest = f"; most of the rest is {' and '.join(more[:2])}" if more else ""
    return f"{shares.iloc[0]:.0%} of the {noun} is {main}{rest}."


def spread(explained: Explanation) -> str:
    found, text = explained.concentration, ""
    is_saving = explained.variant < explained.baseline
    fall, each = ("saving", "") if is_saving else ("fall in the bill", " a run")
    if found.top_share is not None:
        top = (
            "5% of the cases give"
            if found.top_cases > 2
            else ("One case gives", "Two cases give")[found.top_cases - 1]
        )
        text = (
            f"{top} {f'{found.top_share:.0%}' if found.top_share <= 1 else 'more than all'} of the {fall}. "
        )
    median = (
        "is dearer" if found.median_change is None else f"costs {wording.less_or_more(found.median_change)}"
    )
    median = "costs the same" if found.median_change == 0 else median
    return f"{text}The median case {median}{each}, and {found.share_dearer:.0%} of the cases cost more."


def amount(explained: Explanation, value: float) -> str:
    """A step of the cost of 1,000. All are given to the cent, unless that cost is itself small."""
    if 1000 * explained.baseline >= 10:
        return f"{explained.currency}{value:,.2f}"
    return wording.money(value, explained.currency, total=True)


def saved_or_lost(explained: Explanation, change: float) -> str:
    return f"{amount(explained, abs(change))} {'lost' if change > 0 else 'saved'}"


def blocks(explained: Explanation) -> list[Block]:
    changes = labelled_steps(explained) | {"In all": explained.variant - explained.baseline}
    rows = [[label, saved_or_lost(explained, 1000 * change)] for label, change in changes.items()]
    table = Grid(["Cause", f"For {wording.count(1000, explained.per)}"], rows)
    return [table, Paragraph(_about_prices(explained), quiet=True)]


def _about_prices(explained: Explanation) -> str:
    if explained.prices is None:
        return "The cost of a run is not split by tokens: no prices were given, and the runs imply none."
    lists = {
        row["arm"]: ", ".join(
            f"{_STEPS[str(kind)].label.lower()} {wording.chosen_money(float(f'{price:.3g}'), explained.currency)}"
            for kind, price in row.items()
            if kind in _STEPS and pd.notna(price)
        )
        for row in explained.prices.to_dict("records")
    }
    each = (
        next(iter(lists.values()))
        if len(set(lists.values())) == 1
        else "; ".join(f"for {arm}, {text}" for arm, text in lists.items())
    )
    source = (
        "implied by the runs' own costs" if explained.prices["basis"].iloc[0] == "implied" else "as given"
    )
    return f"Prices for a million tokens, {source}: {each}."


def describe(explained: Explanation) -> Document:
    total = explained.variant - explained.baseline
    title = f"Where the {'saving' if total < 0 else 'change in cost'} comes from"
    lines = {"Why": causes(explained), "Spread": spread(explained)}
    note = Paragraph(
        "These are the observed changes, with no intervals. The comparison says whether the total is proven.",
        quiet=True,
    )
    answer = parts.answer(title, "", "open", explained.findings, lines=lines)
    return Document([Section("verdict", "", [answer, *blocks(explained), note])])
