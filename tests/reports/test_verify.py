import hashlib
import json
import shutil
from pathlib import Path

import pytest

import savings_kit as sk
from savings_kit import rule_versions
from savings_kit.stats.methods import METHODS, VERSIONS

FORMATS = Path(__file__).parents[1] / "fixtures/formats"


@pytest.fixture
def out(tmp_path, runs, kernels):
    prices = {"input": 1, "output": 2}
    return sk.write_report("audit", runs, output=tmp_path / "out", claim=0.3, prices=prices).folder


def edit(out, change):
    """Change the result, and cover the tracks in the manifest."""
    result, manifest = (json.loads((out / name).read_text()) for name in ("result.json", "manifest.json"))
    change(result.get("standard", result), manifest)
    (out / "result.json").write_text(text := json.dumps(result))
    manifest["files"]["result.json"] = hashlib.sha256(text.encode()).hexdigest()
    (out / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(("factor", "code"), [(1, 0), (1 + 1e-11, 0), (1 + 1e-8, 1)])
def test_figures_are_held_to_one_part_in_a_billion(factor, code, out, cli):
    edit(out, lambda result, _: result["variant"].update(total_cost=result["variant"]["total_cost"] * factor))
    done = cli("verify", out)
    assert (done.exit_code, "standard.variant.total_cost is" in done.stdout) == (code, bool(code))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (
            lambda result, _: result["verdict"].update(is_saving=False),
            "is_saving is False in the report, and True",
        ),
        (
            lambda result, _: result["findings"].append({"code": "toy"}),
            "has 'toy' in the report, and not now",
        ),
        (lambda _, manifest: manifest.update(answer="no"), "manifest.answer is 'no'"),
        (lambda result, _: result["findings"].append({}), "findings has"),
        (lambda _, manifest: manifest["parameters"].update(seed=5), "seed is 0 in the report, and 5"),
        (lambda _, manifest: manifest["parameters"].update(margin=5), "cannot be checked"),
    ],
)
def test_it_says_what_differs(change, said, out):
    edit(out, change)
    assert said in " ".join(sk.verify_report(out).differences)


def test_another_release_may_add_keys_and_change_words(out):
    def older(result, manifest):
        del result["currency"]
        result["verdict"]["text"], manifest["versions"]["numpy"] = "Other words.", "1.0"

    edit(out, older)
    checked = sk.verify_report(out)
    assert checked.ok
    assert "numpy 1.0" in checked.summary()


def cheaper(result, _manifest):
    result["variant"]["total_cost"] /= 2


def correct_a_rule(monkeypatch):
    monkeypatch.setitem(rule_versions.CURRENT, "costs", rule_versions.CURRENT["costs"] + 1)


def test_a_result_that_was_edited_alone_is_named(out, monkeypatch):
    (out / "result.json").write_text((out / "result.json").read_text().replace('"cases": 90', '"cases": 900'))
    assert "standard.cases is 900 in the report, and 90 now." in sk.verify_report(out).differences
    correct_a_rule(monkeypatch)
    assert sk.verify_report(out).differences == ("result.json is missing, or was changed.",)


def test_a_later_correction_excuses_no_edit(out, monkeypatch):
    edit(out, cheaper)
    correct_a_rule(monkeypatch)
    assert sk.verify_report(out).differences == ("The manifest was changed: it does not match its own key.",)


def test_an_edit_cannot_claim_older_rules(out):
    edit(out, cheaper)
    edit(out, lambda _, manifest: manifest.pop("rule_versions"))
    assert not sk.verify_report(out)


def test_a_finding_that_was_cut_out_is_not_new(tmp_path, kernels):
    out = sk.write_report("comparison", sk.example(), output=tmp_path / "out").folder
    edit(out, lambda result, _: result["findings"].clear())
    assert not sk.verify_report(out)


@pytest.mark.parametrize("release", ["reports-1", "reports-2"])
def test_the_history_shows_an_edit_to_an_earlier_releases_report(release, tmp_path, monkeypatch):
    out = shutil.copytree(FORMATS, tmp_path / "formats") / release / "comparison"
    correct_a_rule(monkeypatch)
    edit(out, cheaper)
    assert sk.verify_report(out).differences == ("result.json is not the one that history.jsonl recorded.",)
    (out.parent / "history.jsonl").unlink()
    first, *notes = sk.verify_report(out).summary().splitlines()
    assert first.startswith("Verified by its hashes only")
    assert "variant.total_cost is" in " ".join(notes)


def test_todays_refusal_of_an_older_report_is_a_note(scheduled, monkeypatch):
    def refuse(*_):
        raise sk.InputError("These are steps.")

    monkeypatch.setattr("savings_kit.reports.kind.Kind.result", refuse)
    assert not any(map(sk.verify_report, scheduled))
    correct_a_rule(monkeypatch)
    for checked in map(sk.verify_report, scheduled):
        assert checked.notes == ("The report names older rules, and today's refuse it: These are steps.",)
        assert checked.summary().startswith("Verified by its hashes only")


@pytest.fixture
def scheduled(tmp_path, runs, kernels):
    """A scheduled report, and its archived copy."""
    report = {"name": "r", "kind": "comparison", "source": runs}
    root = sk.write_reports({"output": tmp_path / "reports", "report": [report]}).folder
    return [root / "r", root / sk.read_history(root)["folder"][0]]


@pytest.mark.parametrize(
    ("kind", "options"), [("comparison", {"method": "robust"}), ("audit", {"method": "standard"})]
)
def test_a_stated_method_version_is_reproduced(kind, options, tmp_path, runs, kernels, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setitem(METHODS, "robust", VERSIONS["robust", 1])
        sk.write_report(kind, runs, output=tmp_path / "out", **options)
    assert '"method_version": 3' not in (tmp_path / "out/result.json").read_text()
    checked = sk.verify_report(tmp_path / "out")
    assert (checked.differences, checked.notes) == ((), ())


def test_the_stated_resamples_outlast_their_default(out, runs, monkeypatch):
    monkeypatch.setattr("savings_kit.stats.resampling.FEWEST_RESAMPLES", 500)
    assert sk.compare(runs).resamples == 500
    checked = sk.verify_report(out)
    assert (checked.differences, checked.notes) == ((), ())


def test_an_edited_page_or_input_is_named(out, runs):
    (out / "report.html").write_text("A saving of 90%.")
    runs.write_text(runs.read_text().replace("True", "False", 1))
    checked = sk.verify_report(out)
    assert not checked
    assert checked.differences[:2] == (
        "report.html is missing, or was changed.",
        "The input ../data/runs.csv has changed.",
    )


def test_inputs_that_moved_are_found_by_name_and_hash(out, runs, tmp_path, saved):
    saved("another file", "moved/a/runs.csv")
    shutil.move(runs.parent, tmp_path / "moved/b")
    assert "is missing" in sk.verify_report(out).differences[0]
    assert sk.verify_report(out, inputs=tmp_path / "moved")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format_version": 2}, "newer"),
        ({"inputs": [1]}, "damaged"),
        ({"format": ""}, "not the"),
        ({"rule_versions": {"costs": "1"}}, "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_read(fields, message, out, cli):
    edit(out, lambda _, manifest: manifest.update(fields))
    done = cli("verify", out)
    assert (done.exit_code, message in done.stderr) == (2, True)
