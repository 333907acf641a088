"""Programs written against a release keep working, and the files that it stored keep opening."""

import dataclasses
import enum
import inspect
import json
import re
import shutil
from pathlib import Path

import click
import pytest
from nbformat.v4 import new_notebook

import savings_kit as sk
from savings_kit.cli.main import main
from savings_kit.finding_codes import CODES, Code

FIXTURES = Path(__file__).parent / "fixtures"
FORMATS = FIXTURES / "formats"


def signature(name, function):
    yield name
    for at, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name != "self" and each.kind != each.VAR_KEYWORD:
            default = "" if each.default is each.empty else f"={each.default!r}"
            yield f"{name}({'*' if each.kind == each.KEYWORD_ONLY else at}, {each.name}{default})"


def members(name, kind):
    yield name + "".join(f" < {base.__name__}" for base in kind.__bases__ if issubclass(base, Exception))
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{each.name} = {each.value}" for each in kind)
        return
    if name in ("HoldoutPolicy", "ShapedRun", "Outcome"):
        yield from list(signature(name, kind))[1:]
    fields = [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    ours = [base for base in kind.__mro__ if base.__module__.startswith("savings_kit")]
    for member in {*fields, *(each for base in ours for each in vars(base))}:
        if not member.startswith("_"):
            value = getattr(kind, member, None)
            yield from (
                signature(f"{name}.{member}", value) if inspect.isfunction(value) else [f"{name}.{member}"]
            )


def flags(name, command):
    yield name
    options = [each for each in command.params if isinstance(each, click.Option)]
    yield from (f"{name} {flag}" for each in options for flag in (*each.opts, *each.secondary_opts))
    for inner, each in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {inner}", each)


def public_surface():
    yield from flags("savings-kit", main)
    for name in sk.__all__:
        value = getattr(sk, name)
        yield from (
            members(name, value)
            if inspect.isclass(value)
            else signature(name, value)
            if callable(value)
            else [name]
        )


def test_the_public_names_and_signatures_are_pinned():
    pinned, now = set((FIXTURES / "api.txt").read_text().splitlines()), set(public_surface())
    optional = {
        line: re.sub(r"=.*", "=)", line) for line in now
    }  # "name=)" pins an option, and not its default
    now = {each for line in now for each in pinned & {line, optional[line]} or {line}}
    now = {
        re.sub(r"=None\)", ")", line) if re.sub(r"=None\)", ")", line) in pinned else line for line in now
    }  # no longer required
    assert sorted(pinned - now) == [], "these were released, and must keep working"
    assert sorted(now - pinned) == [], "if these are meant to be public, add them to tests/fixtures/api.txt"


@pytest.mark.parametrize("name", ["export-1.csv", "export-1.json", "journal-1.jsonl"])
def test_stored_runs_give_the_result_that_they_gave(name):
    stored, result = json.loads((FORMATS / "export-1.json").read_text()), sk.compare(FORMATS / name)
    assert sorted(result.runs["case"]) == sorted(run["case"] for run in stored["runs"])
    assert (result.seed, result.margin, result.stopped) == (stored["seed"], 0.3, "budget")
    assert vars(result.change.cost_per_success) == pytest.approx(
        stored["change"]["cost_per_success"], rel=1e-9
    )
    assert sk.audit(FORMATS / name).outcome == "confirmed"


def test_a_stored_journal_resumes(tmp_path):
    journal, ran = shutil.copy(FORMATS / "journal-1.jsonl", tmp_path), []

    def arm(given, context):
        ran.append(context.run_id)
        return sk.Outcome(passed=True, cost=0.01)

    cases = {name: n for n, name in enumerate(["007", "=1+1", "a.b", *"cdefghijk"])}
    options = {"repeats": 2, "margin": 0.3, "version": "1", "budget": 5, "cost_per_run": 0.01}
    result = sk.run_comparison(arm, arm, cases, journal=journal, **options)
    assert (len(result.runs), result.stopped) == (48, None)
    assert len(ran) == 48 - (sk.read_runs(FORMATS / "journal-1.jsonl")["status"] == "ok").sum()


STORED_REPORTS = [
    *(f"reports-1/{name}" for name in ("comparison", "audit", "plan", "holdout")),
    *(f"reports-2/{name}" for name in ("comparison", "audit", "totals", "plan", "holdout", "traffic")),
]


@pytest.mark.parametrize("report", STORED_REPORTS)
def test_a_stored_report_verifies(report):
    checked = sk.verify_report(FORMATS / report)
    assert checked.differences == ()
    by_a_method = (
        r"refuse|method_version|, ((standard|robust|suite)\.)?(change|baseline|variant)\S*\.(low|high) "
    )
    assert [note for note in checked.notes if re.search(by_a_method, note)] == []


def add_toy_finding(monkeypatch, doubt):
    """Every analysis finds it, before anything else."""
    monkeypatch.setitem(CODES, "toy", Code("It is a toy.", doubt=doubt))

    def with_toy(init):
        def patched(self, *args, **fields):
            others = [each for each in fields["findings"] if each.code != "toy"]
            init(self, *args, **fields | {"findings": (sk.Finding("toy", "It is a toy."), *others)})

        return patched

    for result in (sk.Comparison, sk.TotalsAudit, sk.Plan, sk.HoldoutReport, sk.TrafficComparison):
        monkeypatch.setattr(result, "__init__", with_toy(result.__init__))


@pytest.mark.parametrize("doubt", ["", "it is a toy"])
@pytest.mark.parametrize("report", STORED_REPORTS)
def test_a_new_finding_fails_no_stored_report(report, doubt, monkeypatch):
    add_toy_finding(monkeypatch, doubt)
    checked = sk.verify_report(FORMATS / report)
    assert checked.differences == ()
    assert "New finding, toy: It is a toy." in checked.notes


def test_a_new_doubt_may_hold_open_a_report_of_todays_rules(monkeypatch, tmp_path):
    monkeypatch.setattr("savings_kit.reports.execute.execute", lambda *_: new_notebook())
    sk.write_report("audit", FORMATS / "export-1.json", output=tmp_path / "out")
    add_toy_finding(monkeypatch, "it is a toy")
    checked = sk.verify_report(tmp_path / "out")
    assert (checked.ok, checked.summary().split(":")[0]) == (True, "Verified, but now in doubt")
    assert "outcome is 'confirmed' in the report, and 'fragile' now" in checked.summary()


@pytest.mark.parametrize(
    ("folder", "verdicts"),
    [
        ("reports-1", ["measured_saving", "confirmed", "no_budget", "net_saving"]),
        (
            "reports-2",
            [
                "not_shown",
                "not_shown",
                "no_budget",
                "net_saving",
                "too_few_runs",
                "measured_saving",
                "confirmed",
                "not_shown",
                "no_budget",
                "net_saving",
                "too_few_runs",
            ],
        ),
    ],
)
def test_a_stored_history_opens(folder, verdicts):
    history = sk.read_history(FORMATS / folder)
    assert history["verdict"].tolist() == verdicts
    assert history["value"].notna().all()
