import hashlib
import json
import shutil

import pytest

import savings_kit as sk


@pytest.fixture
def out(tmp_path, runs, kernels):
    prices = {"input": 1, "output": 2}
    return sk.write_report("audit", runs, output=tmp_path / "out", claim=0.3, prices=prices).folder


def edit(out, change):
    """Change the result, and cover the tracks in the manifest."""
    result, manifest = (json.loads((out / name).read_text()) for name in ("result.json", "manifest.json"))
    change(result["standard"], manifest)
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
    [({"format_version": 2}, "newer"), ({"inputs": [1]}, "damaged"), ({"format": ""}, "not the")],
)
def test_a_manifest_that_cannot_be_read(fields, message, out, cli):
    edit(out, lambda _, manifest: manifest.update(fields))
    done = cli("verify", out)
    assert (done.exit_code, message in done.stderr) == (2, True)
