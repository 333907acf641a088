"""Live explorers for Jupyter. Each shows the Python call that gives its current view."""

import os
from collections.abc import Callable, Mapping
from html import escape
from typing import Any, Unpack

import ipywidgets as widgets
import numpy as np

from savings_kit.comparison.compare import compare, open_runs
from savings_kit.comparison.result import Comparison
from savings_kit.comparison.settings import arm_names, resolve_settings, rule_of
from savings_kit.errors import ConfigurationError, SavingsKitError
from savings_kit.io.sources import Source
from savings_kit.option_declaration import lists_options, only, refuse_unknown
from savings_kit.options import CompareOptions, JudgeOptions, ReadOptions
from savings_kit.planning.pilot import read_pilot
from savings_kit.planning.plan import Plan, plan
from savings_kit.stats.methods import METHODS
from savings_kit.stats.resampled import BASELINE
from savings_kit.views import canvas

_STYLE = {"style": {"description_width": "7.5em"}, "layout": {"width": "24em"}}


@lists_options
def explore_power(pilot: Source | None = None, **options: Unpack[CompareOptions]) -> widgets.Widget:
    """Show controls for planning a comparison in Jupyter, with a power curve that follows them.

    The explorer also shows the call of `plan` that gives its current view.

    Args:
        pilot: The runs of a small trial, in any form that `compare` takes. They set the starting pass rate and
            cost, and add the simulated chance of the whole verdict.
        **options: Those of `CompareOptions`.

    Returns:
        A widget. Put it on the last line of a cell to display it.

    Raises:
        InputError: The pilot cannot be read or simulated from.
        ConfigurationError: A starting setting is not valid. Later problems are shown in the widget itself.

    Examples:
        >>> import savings_kit as sk
        >>> explorer = sk.explore_power(margin=0.1)
        >>> explorer  # doctest: +SKIP
    """
    refuse_unknown(CompareOptions, options)
    export = None if pilot is None else open_runs(pilot, options)
    study = None if export is None else read_pilot(export, options)
    rule = study.rule if study else rule_of(options)
    rate, cost = (study.pilot.rates[BASELINE], study.pilot.costs[BASELINE]) if study else (0.9, 0.05)
    controls = {
        "pass_rate": _slider("Pass rate", round(float(rate), 2), 0, 1),
        **_rule_controls(rule.margin, rule.confidence),
        "cases": widgets.SelectionSlider(
            description="Cases", options=_round_sizes(), value=50, continuous_update=False, **_STYLE
        ),
        "repeats": widgets.IntSlider(
            3, min=1, max=10, description="Repeats", continuous_update=False, **_STYLE
        ),
        "cost_per_run": widgets.FloatText(
            float(f"{cost:.3g}"), step=0.01, description="Cost per run", **_STYLE
        ),
        "budget": widgets.FloatText(float(f"{cost * 400:.2g}"), description="Budget", **_STYLE),
    }
    if study:
        controls |= {"saving": _slider("True saving", 0.2, 0, 0.95), "method": _method(rule.method.name)}

    def view(values: dict[str, Any]) -> tuple[Plan, str]:
        given: dict[str, Any] = {**options, **values}
        return plan(pilot=export, **given), _call(
            "plan", [f"pilot={_name(pilot, 'pilot')}"] * bool(study), given
        )

    return _explorer(controls, view, lambda result: result.plot())


@lists_options
def explore_comparison(runs: Source, **options: Unpack[CompareOptions]) -> widgets.Widget:
    """Show controls for a comparison in Jupyter: change its arms and settings, or leave cases out.

    The verdict and its plot follow the controls, and the explorer shows the call of `compare` that gives them.

    Args:
        runs: The runs of two or more arms, in any form that `compare` takes.
        **options: Those of `CompareOptions`.

    Returns:
        A widget. Put it on the last line of a cell to display it.

    Raises:
        InputError: The runs cannot be read.
        ConfigurationError: A starting setting is not valid. Later problems are shown in the widget itself.

    Examples:
        >>> import savings_kit as sk
        >>> explorer = sk.explore_comparison(sk.example("runs"))  # simulated
        >>> explorer  # doctest: +SKIP
    """
    export = open_runs(runs, options)
    table, arms = export.runs, arm_names(export.runs)
    try:
        settings = resolve_settings(export, options)
    except ConfigurationError:  # the arms do not say which is which, so start from any two
        first = options.get("baseline") or next((arm for arm in arms if arm != options.get("variant")), None)
        second = options.get("variant") or next((arm for arm in arms if arm != first), None)
        settings = resolve_settings(export, {**options, "baseline": first, "variant": second})
    rule = settings.rule
    controls = {
        "baseline": widgets.Dropdown(options=arms, value=settings.baseline, description="Baseline", **_STYLE),
        "variant": widgets.Dropdown(options=arms, value=settings.variant, description="Variant", **_STYLE),
        **_rule_controls(rule.margin, rule.confidence),
        "method": _method(rule.method.name),
        "left_out": widgets.SelectMultiple(
            options=sorted(table["case"].unique()), rows=4, description="Leave out", **_STYLE
        ),
    }
    fixed = {
        name: value for name, value in only(JudgeOptions, export._settings()).items() if name != "cost_basis"
    }
    fixed |= {name: value for name, value in options.items() if name not in only(ReadOptions, options)}

    def view(values: dict[str, Any]) -> tuple[Comparison, str]:
        left_out = list(values.pop("left_out"))
        kept = table[~table["case"].isin(left_out)]
        source = f'runs[~runs["case"].isin({left_out!r})]' if left_out else "runs"
        given = fixed | values
        reading = _call("read_runs", [_name(runs, "runs")], only(ReadOptions, options))
        code = f"runs = {reading}\n{_call('compare', [source], given)}"
        return compare(kept, **given), code

    return _explorer(controls, view, lambda result: result.plot("changes"))


def _explorer(
    controls: Mapping[str, widgets.Widget],
    view: Callable[[dict[str, Any]], tuple[Plan | Comparison, str]],
    draw: Callable[[Any], canvas.Picture],
) -> widgets.Widget:
    answer, call = widgets.HTML(), widgets.HTML()
    image = widgets.Image(format="png", layout={"width": "100%", "max_width": "52em"})

    def refresh(_change: object = None) -> None:
        values = {name: control.value for name, control in controls.items()}
        try:
            result, code = view(
                {name: float(f"{v:.10g}") if isinstance(v, float) else v for name, v in values.items()}
            )
        except SavingsKitError as error:
            answer.value, call.value, image.layout.display = _verbatim(str(error)), "", "none"
            return
        answer.value, call.value = result._repr_html_(), _verbatim(code)
        image.value, image.layout.display = draw(result).png(), None

    for control in controls.values():
        control.observe(refresh, "value")
    refresh()
    panel = widgets.Box(list(controls.values()), layout={"flex_flow": "row wrap", "max_width": "54em"})
    return widgets.VBox([panel, call, answer, image])


def _slider(label: str, value: float, least: float, most: float, step: float = 0.01) -> widgets.Widget:
    return widgets.FloatSlider(
        value,
        min=min(least, value),
        max=max(most, value),
        step=step,
        description=label,
        readout_format=".1%",
        continuous_update=False,
        **_STYLE,
    )


def _rule_controls(margin: float, confidence: float) -> dict[str, widgets.Widget]:
    return {
        "margin": _slider("Margin", margin, 0.01, 0.3, 0.005),
        "confidence": _slider("Confidence", confidence, 0.8, 0.995, 0.005),
    }


def _method(value: str) -> widgets.Widget:
    return widgets.Dropdown(options=list(METHODS), value=value, description="Method", **_STYLE)


def _round_sizes() -> list[int]:
    return [int(size) for size in np.r_[3:20, 20:100:5, 100:500:20, 500:2001:100]]


def _name(source: object, variable: str) -> str:
    return repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else variable


def _call(function: str, first: list[str], options: Mapping[str, Any]) -> str:
    return f"sk.{function}({', '.join([*first, *(f'{name}={value!r}' for name, value in options.items())])})"


def _verbatim(text: str) -> str:
    style = (
        "white-space: pre-wrap; word-break: normal; line-height: 1.4; max-width: 54rem; padding: .5em; "
        "background: #8882"
    )
    return f'<pre class="tex2jax_ignore mathjax_ignore" style="{style}">{escape(text)}</pre>'
