import threading

import ipywidgets
import pytest
from bs4 import BeautifulSoup

import savings_kit as sk
from savings_kit import progress
from savings_kit.show.explorers import Explorer
from tests.helpers import joined, noisy


def parts(explorer):
    panel, call, answer, image = explorer.children
    return {control.description: control for control in panel.children}, call, answer, image


def run_call(call, **names):
    *setup, last = BeautifulSoup(call.value, "html.parser").get_text().splitlines()
    names["sk"] = sk
    exec("\n".join(setup), names)
    return eval(last, names)


def test_the_call_shown_gives_the_comparison_shown(tmp_path):
    explorer = sk.explore_comparison(sk.compare(noisy(), seed=5).export(tmp_path / "saving.csv"))
    assert isinstance(explorer, ipywidgets.Widget)
    controls, call, answer, image = parts(explorer)
    controls["Method"].value, controls["Leave out"].value = "robust", ("c0001", "c0002")
    result = run_call(call)
    assert (result.cases, result.seed, result._repr_html_()) == (38, 5, answer.value)
    controls["Variant"].value = "baseline"
    swapped = run_call(call)
    assert (swapped.baseline.name, swapped.variant.name) == ("variant", "baseline")
    assert (swapped._repr_html_(), image.layout.display) == (answer.value, None)


@pytest.mark.usefixtures("no_plots")
def test_the_comparison_explorer_starts_by_saying_what_compare_says():
    _, call, answer, _ = parts(sk.explore_comparison(noisy()))
    assert answer.value == sk.compare(noisy())._repr_html_()
    assert "method=" not in call.value


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("savings_kit.show.plots.canvas.Picture.png", lambda _: b"")


def test_the_power_explorer_starts_provisional_with_no_budget_and_follows_a_pilots_arms(monkeypatch):
    monkeypatch.setattr(Explorer, "_refine", lambda *_: None)
    pilot = noisy().replace({"arm": {"baseline": "a", "variant": "c"}})
    controls, call, answer, _ = parts(sk.explore_power(pilot))
    assert ("Provisional" in answer.value, "too little" in answer.value) == (True, False)
    assert "budget" not in call.value
    controls["Baseline"].value = "c"
    assert controls["Variant"].value == "a"
    mean = pilot.query("arm == 'c'")["cost"].mean()
    assert controls["Cost per run"].value == pytest.approx(mean, rel=0.01)
    controls["Budget"].value = "lots"
    assert "plain number" in answer.value


@pytest.mark.slow
@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("pilot", [None, noisy()], ids=["alone", "pilot"])
def test_the_power_explorer_accepts_the_design_that_it_advised(pilot):
    controls, call, answer, _ = parts(sk.explore_power(pilot, resamples=200, margin=0.1))
    controls["Cases"].value = 20
    refined()
    advised = run_call(call, pilot=pilot).outlook.cheapest
    shown = []
    controls["Repeats"].value = advised.repeats
    refined()
    answer.observe(lambda change: shown.append(change.new), "value")
    controls["Cases"].value = advised.cases
    refined()
    assert ["Provisional" in each for each in shown] == [True, False]
    assert not any("too little" in each for each in shown)


def refined():
    for thread in threading.enumerate():
        if thread.name == progress.IN_BACKGROUND:
            thread.join()


@pytest.mark.slow
@pytest.mark.parametrize("pilot", [None, noisy()], ids=["alone", "pilot"])
def test_the_call_shown_gives_the_plan_shown(pilot):
    controls, call, answer, _ = parts(sk.explore_power(pilot, resamples=200))
    controls["Margin, %"].value, controls["Cases"].value = 10, 283
    refined()
    assert run_call(call, pilot=pilot)._repr_html_() == answer.value
    assert "10 points" in answer.value
    assert "283 cases" in answer.value


SHARED_MOVES = {"Margin, %": 8, "Confidence, %": 80, "Method": "robust", "Goal": "no_worse"}
POWER_MOVES = {
    "Pass rate, %": 70,
    "Saving, %": 5,
    "Cases": 61,
    "Repeats": 2,
    "Cost per run": 0.001,
    "Budget": "0.01",
}


@pytest.mark.slow
@pytest.mark.parametrize("pilot", [None, noisy()], ids=["alone", "pilot"])
def test_every_control_of_the_power_explorer_moves_the_call(pilot, monkeypatch):
    monkeypatch.setattr(Explorer, "_refine", lambda *_: None)
    controls, call, _, _ = parts(sk.explore_power(pilot))
    assert controls.keys() - {"Baseline", "Variant"} == (POWER_MOVES | SHARED_MOVES).keys()
    for name, value in (POWER_MOVES | SHARED_MOVES).items():
        before, controls[name].value = call.value, value
        assert call.value not in (before, ""), name


@pytest.mark.slow
def test_every_control_of_the_comparison_explorer_moves_the_answer():
    runs = joined(
        noisy().replace({"arm": {"baseline": "a", "variant": "c"}}),
        noisy(1).replace({"arm": {"baseline": "d", "variant": "e"}}),
    )
    controls, _, answer, _ = parts(sk.explore_comparison(runs))
    assert "a guess" in controls[""].value
    moves = {"Baseline": "d", "Variant": "e", **SHARED_MOVES, "Method": "standard", "Leave out": ("c0001",)}
    for name, value in moves.items():
        before, controls[name].value = answer.value, value
        assert answer.value != before, name
    assert controls[""].value == ""
    controls["Leave out"].value = controls["Leave out"].options
    assert "Every case is left out" in answer.value
    controls["Put all back"].click()
    assert answer.value == before


def test_copying_the_notebooks_keeps_a_users_edits(cli, tmp_path):
    assert cli("notebooks", tmp_path).exit_code == 0
    (tmp_path / "plan.ipynb").write_text("mine")
    assert cli("notebooks", tmp_path).exit_code == 2
    assert (tmp_path / "plan.ipynb").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["explore_power", "explore_comparison"])
def test_a_control_moves_the_figure_in_jupyterlab(name, lab, browser, tmp_path):
    page = browser.new_page(viewport={"width": 1400, "height": 1250})
    page.set_default_timeout(90_000)
    page.goto(lab.format(name))
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
    )
    page.evaluate("() => { window.jupyterapp.commands.execute('notebook:run-all-cells') }")
    figure = page.locator("img.widget-image").first
    before = figure.screenshot()
    source = figure.get_attribute("src")
    page.locator(".widget-slider", has_text="Margin").first.locator(".noUi-handle").press("ArrowRight")
    page.locator("pre", has_text="margin=0.055").first.wait_for()
    page.wait_for_function("old => document.querySelector('img.widget-image').src !== old", arg=source)
    assert figure.screenshot() != before
    readout = page.locator(".widget-slider", has_text="Confidence").first.locator(".widget-readout")
    readout.fill("90%")
    readout.press("Enter")
    page.locator("pre", has_text="confidence=0.9,").first.wait_for()
    page.screenshot(path=tmp_path / f"{name}.png")
    page.close()


@pytest.mark.slow
def test_the_other_notebooks_open_in_jupyterlab(lab, browser):
    page = browser.new_page()
    page.set_default_timeout(90_000)
    page.goto(lab.format("tutorial"))
    has_kernel = """path => {
        const context = window.jupyterapp?.shell.currentWidget?.sessionContext
        return context?.path === path && context.session?.kernel
    }"""
    page.wait_for_function(has_kernel, arg="tutorial.ipynb")
    for name in ("comparison", "audit", "plan", "holdout", "traffic", "run_comparison", "tutorial"):
        path = f"{name}.ipynb"
        page.evaluate("path => { window.jupyterapp.commands.execute('docmanager:open', {path}) }", path)
        page.wait_for_function(has_kernel, arg=path)
        assert (
            page.locator(".jp-Dialog").count() == 0
        )  # such as for an invalid notebook, or to choose a kernel
    page.close()
