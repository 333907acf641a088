"""The design picks the method of a comparison that we run, unless its journal states one."""

import shutil
from pathlib import Path

import pytest

import savings_kit as sk
from tests.helpers import arm, codes, finding

FORMATS = Path(__file__).parents[1] / "fixtures/formats"
CASES = {f"c{number}": number for number in range(4)}


async def old(given, context):
    return sk.Outcome(passed=True, cost=0.01)


async def new(given, context):
    return sk.Outcome(passed=True, cost=0.005)


def run(baseline=old, cases=CASES, **options):
    return sk.run_comparison(baseline, new, cases, budget=5, cost_per_run=0.01, version="1", **options)


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize(("repeats", "method"), [(1, "robust"), (3, "suite")])
def test_the_plan_the_result_and_the_journal_have_one_method(repeats, method, stop_early, tmp_path):
    options = {"repeats": repeats, "stop_early": stop_early, "journal": tmp_path / "journal.jsonl"}
    assert run(dry_run=True, **options).outlook.own.method == method
    result = run(**options)
    assert (result.method, sk.compare(options["journal"]).verdict) == (method, result.verdict)
    assert "older_method" not in codes(run(**options))


def test_more_repeats_make_it_a_suite(tmp_path):
    journal = tmp_path / "journal.jsonl"
    assert [run(repeats=repeats, journal=journal).method for repeats in (1, 2)] == ["robust", "suite"]


@pytest.mark.parametrize("stop_early", [False, True])
def test_a_stored_baseline_of_single_runs_is_no_suite(stop_early):
    stored, cases = arm("baseline", 4), {f"c{number:04}": number for number in range(4)}
    assert run(stored, cases, dry_run=True, stop_early=stop_early).outlook.own.method == "robust"
    assert run(stored, cases, stop_early=stop_early).method == "robust"


@pytest.mark.parametrize(
    ("name", "options", "method", "words"),
    [
        ("standard", {}, ("standard", 1), "began under another method"),
        ("robust-2", {"method": "robust"}, ("robust", 3), "version '2' of the robust method"),
    ],
)
def test_an_unfinished_old_journal_resumes_with_a_finding(name, options, method, words, tmp_path):
    journal = shutil.copy(FORMATS / f"journal-1-unfinished-{name}.jsonl", tmp_path)
    result = run(journal=journal, simulated=True, **options)
    assert ((result.method, result.method_version), result.variant.runs, result.stopped) == (method, 12, None)
    assert words in finding(result, "older_method")
    assert run(journal=journal, simulated=True, **options) == result
    assert sk.audit(journal).method == "suite"
