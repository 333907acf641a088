"""What all results share: an estimate, strict JSON, and the ways to show themselves."""

import dataclasses
import enum
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, SupportsFloat

from savings_kit.answer import Answer, Gate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from savings_kit.show.document import Document

NOT_IN_JSON = {"json": False}  # field metadata


@dataclass(frozen=True)
class Estimate:
    """A figure and its interval.

    Attributes:
        value: None where it is undefined or unknown.
        low, high: The ends of its interval. An infinite end is unbounded.
    """

    value: float | None
    low: float | None
    high: float | None


UNDEFINED = Estimate(None, None, None)


def estimate(value: SupportsFloat, low: SupportsFloat, high: SupportsFloat) -> Estimate:
    if not math.isfinite(value):
        return UNDEFINED
    return Estimate(float(value) + 0.0, float(low) + 0.0, float(high) + 0.0)  # + 0.0: no negative zero


def converted(figure: Estimate, convert: Callable[[float], float]) -> Estimate:
    """The figure on another scale, which may run the other way. It is undefined if any part of it is."""
    if figure.value is None or figure.low is None or figure.high is None:
        return UNDEFINED
    low, high = sorted((convert(figure.low), convert(figure.high)))
    return estimate(convert(figure.value), low, high)


def finite(value: SupportsFloat) -> float | None:
    return float(value) if math.isfinite(value) else None


def plain(value: Any) -> Any:
    """Turn a result into what strict JSON can hold."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, float):
        return finite(value)
    if isinstance(value, Result):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        return _plain_fields(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "columns"):
        return plain(value.astype(object).where(value.notna(), None).to_dict("records"))
    return value


def stored_fields(value: Any) -> list[str]:
    """The names of a dataclass's fields that its JSON holds. A result's keyword-only ones serve its views."""
    fields = (each for each in dataclasses.fields(value) if each.metadata.get("json", True))
    return [each.name for each in fields if not each.kw_only]


def _plain_fields(value: Any) -> dict[str, Any]:
    return {name: plain(getattr(value, name)) for name in stored_fields(value)}


class HoldsMappings:
    """Lets a class with read-only mappings be pickled and copied, which those cannot."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: dict(value) if isinstance(value, Mapping) else value for name, value in vars(self).items()
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            vars(self)[name] = MappingProxyType(value) if isinstance(value, dict) else value


class Result:
    """A result that shows itself in a terminal, in Jupyter and in Markdown, all from one document."""

    _FORMAT: ClassVar[tuple[str, int]]  # its name and version

    def _document(self) -> "Document":
        from savings_kit.show import document

        return document.describe_result(self)

    def _plot(self, kind: str | None, ax: "Axes | None") -> "Figure | Axes":
        from savings_kit.show import document

        return document.plot_result(self, kind, ax)

    def _window(self) -> Mapping[str, str | None]:
        """The `since` and `until` of the records that it is about, where it is about a stretch of time."""
        return {}

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON values."""
        name, version = self._FORMAT
        return {"format": name, "format_version": version, **_plain_fields(self)}

    def summary(self) -> str:
        """The result as plain text."""
        return self._document().brief().text()

    def to_markdown(self) -> str:
        """The result as Markdown, fit for a pull-request comment."""
        return self._document().brief().markdown()

    def show(self, *sections: str) -> "Document":
        """The named sections of the full report (all, if none is named), for display in a notebook."""
        return self._document().only(sections)

    def _repr_html_(self) -> str:
        return self._document().brief()._repr_html_()

    def __repr__(self) -> str:
        return self.summary()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _plain_fields(other) == _plain_fields(self)

    def __hash__(self) -> int:
        return hash(type(self))


class Gated(Result):
    """A result that answers yes, no or open."""

    @property
    def answer(self) -> Answer:
        raise NotImplementedError

    def gate(self) -> Gate:
        """The answer that the first screen and the exit code give: "yes", "no" or "open"."""
        return self.answer.gate

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON values."""
        return super().to_dict() | {"gate": self.answer.gate}


def window_of(result: Result) -> Mapping[str, str | None]:
    return result._window()  # noqa: SLF001


def document_of(result: Result) -> "Document":
    return result._document()  # noqa: SLF001


def as_floats(figure: Estimate) -> list[float]:
    """Give the value and the two ends, with NaN for None, so that any comparison with an unknown one is false."""
    return [math.nan if part is None else part for part in vars(figure).values()]
