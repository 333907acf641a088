"""Live explorers for Jupyter. Each shows the Python call that gives its current view."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack

import ipywidgets as widgets

from savings_kit.comparison.compare import compare, open_runs
from savings_kit.comparison.result import Comparison
from savings_kit.comparison.settings import arm_names, resolve_settings, rule_of
from savings_kit.errors import ConfigurationError
from savings_kit.io.formats import exports
from savings_kit.io.sources import Source
from savings_kit.option_declaration import lists_options, only, refuse_unknown, resolved
from savings_kit.options import MOST_REPEATS_RUN, CompareOptions, GateOptions, JudgeOptions, ReadOptions
from savings_kit.planning.pilot import read_pilot
from savings_kit.planning.plan import Plan, make_plan
from savings_kit.planning.search import SEARCHED_CASES
from savings_kit.stats.methods import METHODS
from savings_kit.stats.resampled import BASELINE
from savings_kit.stats.verdict import MINIMUM_CASES
from savings_kit.views.live import Explorer

_STYLE = {"style": {"description_width": "7.5em"}, "layout": {"width": "24em"}}


@lists_options
def explore_power(pilot: Source | None = None, **options: Unpack[CompareOptions]) -> widgets.Widget:
    """Show controls for planning a comparison in Jupyter, with an answer that follows them.

    It answers at once by the normal approximation, and then refines that by simulation. It also shows the call of
    `plan` that gives its current view.

    Args:
        pilot: The runs of a small trial, in any form that `compare` takes. They set the starting pass rate and
            cost, and show how your cases differ.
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
    rate, cost = (study.pilot.rates.mean(), study.pilot.costs[BASELINE]) if study else (0.9, 0.05)
    goal = resolved(GateOptions, options)["goal"]
    controls = {
        "pass_rate": _percent("Pass rate", round(float(rate), 3), 1, 100),
        "saving": _percent("Saving", 0.2 if goal == "saving" else 0, 0, 95),
        **_rule_controls(rule.margin, rule.confidence),
        "cases": widgets.BoundedIntText(
            100, min=MINIMUM_CASES, max=SEARCHED_CASES, description="Cases", **_STYLE
        ),
        "repeats": widgets.BoundedIntText(3, min=1, max=MOST_REPEATS_RUN, description="Repeats", **_STYLE),
        "cost_per_run": widgets.FloatText(
            float(f"{cost:.3g}"), step=0.01, description="Cost per run", **_STYLE
        ),
        "budget": widgets.FloatText(float(f"{cost * 1000:.2g}"), description="Budget", **_STYLE),
        "method": _method(rule.method.name),
        "goal": _goal(goal),
    }
    if study and study.pilot.is_scored:
        del controls["pass_rate"]

    def view(values: dict[str, Any], *, simulate: bool = False) -> tuple[Plan, str]:
        given: dict[str, Any] = {**options, **values}
        arguments = [f"pilot={_name(pilot, 'pilot')}"] if study else []
        code = _call("plan", arguments, given)
        return make_plan({"pilot": export, **given}, simulate=simulate), code

    return Explorer(controls, view, lambda result: result.plot(), refined=partial(view, simulate=True)).widget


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
    guess = ""
    try:
        settings = resolve_settings(export, options)
    except ConfigurationError:  # the arms do not say which is which, so start from any two
        guess = "The runs do not say which is the baseline and which the variant, so these two are a guess. Check them."
        first = options.get("baseline") or next((arm for arm in arms if arm != options.get("variant")), None)
        second = options.get("variant") or next((arm for arm in arms if arm != first), None)
        settings = resolve_settings(export, {**options, "baseline": first, "variant": second})
    rule = settings.rule
    controls = {
        "baseline": widgets.Dropdown(options=arms, value=settings.baseline, description="Baseline", **_STYLE),
        "variant": widgets.Dropdown(options=arms, value=settings.variant, description="Variant", **_STYLE),
        **_rule_controls(rule.margin, rule.confidence),
        "method": _method(rule.method.name),
        "goal": _goal(settings.options["goal"]),
        "left_out": widgets.SelectMultiple(
            options=sorted(table["case"].unique()), rows=4, description="Leave out", **_STYLE
        ),
    }
    fixed = {
        name: value
        for name, value in only(JudgeOptions, exports.settings_of(export)).items()
        if name != "cost_basis"
    }
    fixed |= {name: value for name, value in options.items() if name not in only(ReadOptions, options)}

    def view(values: dict[str, Any]) -> tuple[Comparison, str]:
        left_out = list(values.pop("left_out"))
        kept = table[~table["case"].isin(left_out)]
        if kept.empty:
            raise ConfigurationError("Every case is left out. Put some back.")
        source = f'runs[~runs["case"].isin({left_out!r})]' if left_out else "runs"
        given = fixed | values
        reading = _call("read_runs", [_name(runs, "runs")], only(ReadOptions, options))
        code = f"runs = {reading}\n{_call('compare', [source], given)}"
        return compare(kept, **given), code

    put_back = widgets.Button(description="Put all back")
    put_back.on_click(lambda _: setattr(controls["left_out"], "value", ()))
    extras = [put_back]
    if guess:
        extras.append(note := widgets.HTML(f"<b>{guess}</b>"))
        for role in ("baseline", "variant"):
            controls[role].observe(lambda _: setattr(note, "value", ""), "value")
    return Explorer(controls, view, lambda result: result.plot("changes"), extras=extras).widget


def _percent(label: str, share: float, least: float, most: float, step: float = 0.5) -> widgets.Widget:
    """In percent, since a slider reads a typed ``90%`` as 90."""
    value = round(100 * share, 8)
    return widgets.FloatSlider(
        value,
        min=min(least, value),
        max=max(most, value),
        step=step,
        description=f"{label}, %",
        readout_format=".1f",
        continuous_update=False,
        **_STYLE,
    )


def _rule_controls(margin: float, confidence: float) -> dict[str, widgets.Widget]:
    return {
        "margin": _percent("Margin", margin, 0.5, 30, 0.5),
        "confidence": _percent("Confidence", confidence, 80, 99.5, 0.5),
    }


def _goal(value: str) -> widgets.Widget:
    return widgets.Dropdown(
        options=[("a saving", "saving"), ("no worse", "no_worse")], value=value, description="Goal", **_STYLE
    )


def _method(value: str) -> widgets.Widget:
    return widgets.Dropdown(options=list(METHODS), value=value, description="Method", **_STYLE)


def _name(source: object, variable: str) -> str:
    return repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else variable


def _call(function: str, first: list[str], options: Mapping[str, Any]) -> str:
    return f"sk.{function}({', '.join([*first, *(f'{name}={value!r}' for name, value in options.items())])})"
