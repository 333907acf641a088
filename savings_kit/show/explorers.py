"""Live explorers for Jupyter. Each shows the Python call that gives its current view."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import ipywidgets as widgets

from savings_kit import progress, wording
from savings_kit.comparison.compare import Comparison, compare, open_runs
from savings_kit.comparison.pair import Settings, arm_names, resolve_settings, rule_of
from savings_kit.errors import ConfigurationError, SavingsKitError
from savings_kit.option_declaration import lists_options, resolved
from savings_kit.options import MOST_REPEATS_RUN, CompareOptions, GateOptions, JudgeOptions, ReadOptions
from savings_kit.planning.pilot import Study, read_pilot
from savings_kit.planning.plan import Plan, make_plan
from savings_kit.planning.search import SEARCHED_CASES
from savings_kit.results import Result
from savings_kit.runs.read import Source
from savings_kit.show.document import Document, FirstScreen, Section, verbatim
from savings_kit.show.plots import canvas
from savings_kit.stats.resampling import BASELINE
from savings_kit.stats.verdict import MINIMUM_CASES
from savings_kit.stored.export import Export, settings_of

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


_STYLE = {"style": {"description_width": "7.5em"}, "layout": {"width": "24em"}}
_METHODS = [
    ("by the design", ""),
    ("robust: other cases like these", "robust"),
    ("suite: these very cases", "suite"),
    ("standard: the published rule", "standard"),
]


@lists_options(CompareOptions)
def explore_power(pilot: Source | None = None, **given: Any) -> widgets.Widget:
    """Show controls for planning a comparison in Jupyter, with an answer that follows them.

    It gives a provisional chance at once, by the normal approximation, and then the answer by simulation. It also
    shows the call of `plan` that gives its current view.

    Args:
        pilot: The runs of a small trial, in any form that `compare` takes. They set the starting pass rate and
            cost, and show how your cases differ.
        **given: Those of `CompareOptions`.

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
    options = CompareOptions(given)
    export = None if pilot is None else open_runs(pilot, options)
    arms = _Arms(export, options) if export and len(arm_names(export.runs)) > 1 else None
    study = None if export is None else read_pilot(export, arms.among(options) if arms else options)
    rule = study.rule if study else rule_of(options)
    rate, cost = _rate_and_cost(study) if study else (0.9, 0.05)
    goal = resolved(GateOptions, options)["goal"]
    controls = {
        **(arms.controls if arms else {}),
        "pass_rate": _percent("Pass rate", rate, 1, 100),
        "saving": _percent("Saving", 0.2 if goal == "saving" else 0, 0, 95),
        **_rule_controls(rule.margin, rule.confidence),
        "cases": widgets.BoundedIntText(
            100, min=MINIMUM_CASES, max=SEARCHED_CASES, description="Cases", **_STYLE
        ),
        "repeats": widgets.BoundedIntText(3, min=1, max=MOST_REPEATS_RUN, description="Repeats", **_STYLE),
        "cost_per_run": widgets.FloatText(cost, step=0.01, description="Cost per run", **_STYLE),
        "budget": widgets.Text(placeholder="none", continuous_update=False, description="Budget", **_STYLE),
        "method": _method(options.get("method") or (export.method if export else None)),
        "goal": _goal(goal),
    }
    if study and study.pilot.is_scored:
        del controls["pass_rate"]

    def follow_arms(_change: object) -> None:
        assert export is not None
        assert arms is not None
        with suppress(SavingsKitError):  # the view meets the same error, and shows it
            rate, cost = _rate_and_cost(read_pilot(export, arms.among(options)))
            controls["cost_per_run"].value = cost
            if "pass_rate" in controls:
                controls["pass_rate"].value = 100 * rate

    def view(values: dict[str, Any], *, simulate: bool = True) -> tuple[Plan, str]:
        given = _chosen(options, values | {"budget": _budget(values["budget"])})
        arguments = [f"pilot={_name(pilot, 'pilot')}"] if study else []
        code = _call("plan", arguments, given)
        return make_plan({"pilot": export and replace(export, method=None), **given}, simulate=simulate), code

    for control in arms.controls.values() if arms else ():
        control.observe(follow_arms, "value")
    rough = Rough(partial(view, simulate=False), _provisional)
    extras = arms.notes if arms else []
    return Explorer(controls, view, lambda result: result.plot(), rough=rough, extras=extras).widget


def _rate_and_cost(study: Study) -> tuple[float, float]:
    return round(float(study.pilot.rates.mean()), 3), float(f"{study.pilot.costs[BASELINE]:.3g}")


def _budget(typed: str) -> float | None:
    try:
        return float(typed) if typed.strip() else None
    except ValueError:
        raise ConfigurationError(
            f"The budget must be a plain number, such as 1500, not {typed!r}. Leave it empty for none."
        ) from None


def _provisional(plan: Plan) -> Document:
    """It neither judges a design nor advises one, since the simulation may land on the other side of the target."""
    price = wording.rough_money(plan.price, plan.currency)
    title = f"Provisional: the chance is roughly {plan.chance:.0%}, for about {price}"
    sentence = "A simulation is running. Its answer will replace this estimate, and may differ."
    return Document([Section("verdict", "", [FirstScreen(title, sentence, "open")])])


@lists_options(CompareOptions)
def explore_comparison(runs: Source, **given: Any) -> widgets.Widget:
    """Show controls for a comparison in Jupyter: change its arms and settings, or leave cases out.

    The answer and its plot follow the controls, and the explorer shows the call of `compare` that gives them.

    Args:
        runs: The runs of two or more arms, in any form that `compare` takes.
        **given: Those of `CompareOptions`.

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
    options = CompareOptions(given)
    export = open_runs(runs, options)
    table, arms = export.runs, _Arms(export, options)
    settings, rule = arms.settings, arms.settings.rule
    controls = {
        **arms.controls,
        **_rule_controls(rule.margin, rule.confidence),
        "method": _method(settings.named_method),
        "goal": _goal(settings.options["goal"]),
        "left_out": widgets.SelectMultiple(
            options=sorted(table["case"].unique()), rows=4, description="Leave out", **_STYLE
        ),
    }
    fixed = {
        name: value for name, value in JudgeOptions.among(settings_of(export)).items() if name != "cost_basis"
    }
    fixed |= {name: value for name, value in options.items() if name not in ReadOptions.among(options)}

    def view(values: dict[str, Any]) -> tuple[Comparison, str]:
        left_out = list(values.pop("left_out"))
        kept = table[~table["case"].isin(left_out)]
        if kept.empty:
            raise ConfigurationError("Every case is left out. Put some back.")
        source = f'runs[~runs["case"].isin({left_out!r})]' if left_out else "runs"
        given = _chosen(fixed, values)
        reading = _call("read_runs", [_name(runs, "runs")], ReadOptions.among(options))
        code = f"runs = {reading}\n{_call('compare', [source], given)}"
        return compare(kept, **given), code

    put_back = widgets.Button(description="Put all back")
    put_back.on_click(lambda _: setattr(controls["left_out"], "value", ()))
    extras = [put_back, *arms.notes]
    return Explorer(controls, view, lambda result: result.plot("changes"), extras=extras).widget


class _Arms:
    """A dropdown for each role. To choose the arm that has the other role swaps the two."""

    def __init__(self, export: Export, options: CompareOptions) -> None:
        self.notes: list[widgets.Widget] = []
        names = arm_names(export.runs)
        try:
            self.settings: Settings = resolve_settings(export, options)
        except ConfigurationError:  # the arms do not say which is which, so start from any two
            first = options.get("baseline") or next(
                (arm for arm in names if arm != options.get("variant")), None
            )
            second = options.get("variant") or next((arm for arm in names if arm != first), None)
            self.settings = resolve_settings(export, {**options, "baseline": first, "variant": second})
            guess = (
                "The runs do not say which is the baseline and which the variant, so these two are a guess."
            )
            self.notes.append(widgets.HTML(f"<b>{guess} Check them.</b>"))
        self.controls = {
            role: widgets.Dropdown(options=names, value=arm, description=role.capitalize(), **_STYLE)
            for role, arm in (("baseline", self.settings.baseline), ("variant", self.settings.variant))
        }
        for control in self.controls.values():
            control.observe(self._moved, "value")

    def among(self, options: CompareOptions) -> CompareOptions:
        return options.replace(
            baseline=self.controls["baseline"].value, variant=self.controls["variant"].value
        )

    def _moved(self, change: Any) -> None:
        for note in self.notes:
            note.value = ""
        for control in self.controls.values():
            if control is not change.owner and control.value == change.new:
                control.value = change.old


def _chosen(fixed: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a view."""
    given = {**fixed, **values, "method": values["method"] or None}
    return {name: value for name, value in given.items() if value is not None}


def _percent(label: str, share: float, least: float, most: float) -> widgets.Widget:
    """In percent, since a slider reads a typed ``90%`` as 90."""
    value = round(100 * share, 8)
    return widgets.FloatSlider(
        value,
        min=min(least, value),
        max=max(most, value),
        step=0.5,
        description=f"{label}, %",
        readout_format=".1f",
        continuous_update=False,
        **_STYLE,
    )


def _rule_controls(margin: float, confidence: float) -> dict[str, widgets.Widget]:
    return {
        "margin": _percent("Margin", margin, 0.5, 30),
        "confidence": _percent("Confidence", confidence, 80, 99.5),
    }


def _method(named: str | None) -> widgets.Widget:
    return widgets.Dropdown(options=_METHODS, value=named or "", description="Method", **_STYLE)


def _goal(value: str) -> widgets.Widget:
    return widgets.Dropdown(
        options=[("a saving", "saving"), ("no worse", "no_worse")], value=value, description="Goal", **_STYLE
    )


def _name(source: object, variable: str) -> str:
    return repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else variable


def _call(function: str, first: list[str], options: Mapping[str, Any]) -> str:
    return f"sk.{function}({', '.join([*first, *(f'{name}={value!r}' for name, value in options.items())])})"
