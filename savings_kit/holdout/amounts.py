"""Tokens and money that shaping saved. Every figure carries its basis."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from savings_kit import wording


class Basis(enum.StrEnum):
    """How a figure is known. Each member compares equal to its string.

    Attributes:
        MEASURED: "measured". The figure was counted directly, so it has no interval.
        ESTIMATED: "estimated". The figure was inferred, by setting one arm's runs against the other's.
        INSUFFICIENT: "insufficient". There were too few runs for an estimate, so the figure has no number.
    """

    MEASURED = "measured"
    ESTIMATED = "estimated"
    INSUFFICIENT = "insufficient"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Figure:
    """A number of tokens saved, together with how it is known.

    Attributes:
        tokens: The tokens saved. It is negative if more were used, and None if the basis is "insufficient".
        basis: "measured", "estimated" or "insufficient"; see `Basis`.
        low: The lower end of an estimate's interval, or None if there is no interval.
        high: The upper end of that interval, or None.
        reason: Why there is no number or no interval, or what the number leaves out. Otherwise it is None.
        confidence: The confidence of the interval, or None if there is no interval.
        share: The tokens saved, as a share of all the input, or all the output, that the runs of both arms would
            have had without shaping. It is None where there is no such figure.
    """

    tokens: float | None
    basis: Basis
    low: float | None = None
    high: float | None = None
    reason: str | None = None
    confidence: float | None = None
    share: float | None = field(default=None, compare=False)

    def label(self) -> str:
        """The number with its basis, and with its interval if it has one."""
        return _label(self, self.tokens, wording.tokens, " tokens")

    def __str__(self) -> str:
        return self.label()


@dataclass(frozen=True)
class MoneyFigure:
    """An amount of money saved, together with how it is known.

    Attributes:
        amount: The money saved. It is negative if more was spent, and None if the basis is "insufficient".
        basis: "measured", "estimated" or "insufficient"; see `Basis`.
        low: The lower end of an estimate's interval, or None if there is no interval.
        high: The upper end of that interval, or None.
        reason: Why there is no number or no interval, or what the number leaves out. Otherwise it is None.
        confidence: The confidence of the interval, or None if there is no interval.
        currency: The sign that the amounts are printed with.
    """

    amount: float | None
    basis: Basis
    low: float | None = None
    high: float | None = None
    reason: str | None = None
    confidence: float | None = None
    currency: str = "$"

    def label(self) -> str:
        """The amount with its basis, and with its interval if it has one."""
        return _label(self, self.amount, partial(wording.money, currency=self.currency, total=True), "")

    def __str__(self) -> str:
        return self.label()


def _label(
    figure: Figure | MoneyFigure, value: float | None, write: Callable[[float | None], str], unit: str
) -> str:
    if value is None:
        return f"{figure.basis} ({figure.reason})"
    notes = [str(figure.basis)]
    if figure.confidence is not None:
        notes.append(
            f"{wording.level(figure.confidence)} interval {write(figure.low)} to {write(figure.high)}"
        )
    if figure.reason:
        notes.append(figure.reason)
    return f"{write(value)}{unit} ({'; '.join(notes)})"


@dataclass(frozen=True)
class Money:
    """A holdout's tokens at list prices. It is an estimate and no bill: with a cache, it can have the wrong sign.

    Attributes:
        input_price: The price that you gave for a million input tokens.
        output_price: The price that you gave for a million output tokens.
        input: The input tokens saved, at their price.
        output: The output tokens saved, at their price.
        total: Input plus output. It has the basis of the output, which is the less certain part.
        forgone_input: What shaping the held-out runs too would have saved on input.
    """

    input_price: float
    output_price: float
    input: MoneyFigure
    output: MoneyFigure
    total: MoneyFigure
    forgone_input: MoneyFigure


@dataclass(frozen=True)
class Sizing:
    """How large a holdout it takes to detect a fall in output.

    Attributes:
        fall: The fall in output to detect, as a fraction. The option `detect` sets it.
        power: The chance of detecting that fall which the sizes aim for.
        runs: How many runs it takes in all, at the policy's fraction. It is None if that fraction is 0 or 1.
        fraction: What share to hold out, at the number of runs so far. It is None if no share would be enough.
    """

    fall: float
    power: float
    runs: int | None
    fraction: float | None
