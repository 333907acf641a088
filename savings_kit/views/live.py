"""Controls, with an answer that follows them."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import ipywidgets as widgets

from savings_kit import progress
from savings_kit.errors import SavingsKitError
from savings_kit.results import Result
from savings_kit.views import canvas
from savings_kit.views.document import Document, verbatim

View = Callable[
    [dict[str, Any]], tuple[Result, str]
]  # from the controls' values: a result, and the call that gives it


class Rough(NamedTuple):
    """What stands in for a slow view until it is ready."""

    view: View
    describe: Callable[[Any], Document]  # its result, marked as provisional


class Explorer:
    """A `rough` answer comes at once. That of `view` replaces it, unless a control has moved on since."""

    def __init__(
        self,
        controls: Mapping[str, widgets.Widget],
        view: View,
        draw: Callable[[Any], canvas.Picture],
        *,
        rough: Rough | None = None,
        extras: Sequence[widgets.Widget] = (),
    ) -> None:
        self._controls, self._view, self._draw, self._rough = controls, view, draw, rough
        self._answer, self._call = widgets.HTML(), widgets.HTML()
        self._image = widgets.Image(format="png", layout={"width": "100%", "max_width": "52em"})
        self._showing, self._refining, self._latest = threading.Lock(), threading.Lock(), dict[str, Any]()
        panel = widgets.Box(
            [*controls.values(), *extras], layout={"flex_flow": "row wrap", "max_width": "54em"}
        )
        self.widget = widgets.VBox([panel, self._call, self._answer, self._image])
        for control in controls.values():
            control.observe(self._refresh, "value")
        self._refresh()

    def _refresh(self, _change: object = None) -> None:
        values = {name: _value_of(control) for name, control in self._controls.items()}
        if values == self._latest:  # one control moved another, and that has been answered
            return
        self._latest = values
        if self._show(values, self._rough) and self._rough:
            threading.Thread(target=self._refine, args=(values,), name=progress.IN_BACKGROUND).start()

    def _refine(self, values: dict[str, Any]) -> None:
        with self._refining:
            if values is self._latest:
                self._show(values)

    def _show(self, values: dict[str, Any], rough: Rough | None = None) -> bool:
        view = rough.view if rough else self._view
        try:
            result, code = view(dict(values))
        except SavingsKitError as error:
            result, code = None, str(error)
        with self._showing:
            if values is not self._latest:
                return False
            if result is None:
                self._answer.value, self._call.value, self._image.layout.display = verbatim(code), "", "none"
                return False
            self._answer.value = rough.describe(result).html() if rough else result._repr_html_()
            self._call.value = verbatim(code)
            if not rough:  # a plot may mark a design, and a rough one is no advice
                self._image.value = self._draw(result).png()
            self._image.layout.display = "none" if rough else None
        return True


def _value_of(control: widgets.Widget) -> Any:
    """A slider is in percent."""
    value = control.value / 100 if isinstance(control, widgets.FloatSlider) else control.value
    return float(f"{value:.10g}") if isinstance(value, float) else value
