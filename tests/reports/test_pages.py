"""The shipped notebooks, really run, and their pages in a browser."""

import papermill
import pytest

import savings_kit as sk
from savings_kit.reports.kinds import KINDS
from savings_kit.reports.template import read_template
from savings_kit.show.document import as_markdown
from tests.helpers import noisy, usage

HOSTILE = '<img src="http://127.0.0.1:9/x" onerror="document.title=1"><script>document.title=1</script>$x^$'


@pytest.mark.slow
def test_pages_are_whole_offline_fit_a_phone_and_keep_text_as_text(browser, saved, tmp_path):
    runs = noisy().replace({"variant": HOSTILE, "c0001": "=1+1", "c0002": HOSTILE})
    source = {"source": saved(runs.to_csv(index=False)), "title": HOSTILE}
    traffic = saved(usage(600, tenant=HOSTILE).to_csv(index=False), "usage.csv")
    reports = [
        {"name": "comparison", "kind": "comparison", **source},
        {"name": "audit", "kind": "audit", "claim": 0.3, **source},
        {"name": "plan", "kind": "plan", "cases": 20, **source},
        {"name": "holdout", "kind": "holdout", "fraction": 0.1, **source, "source": traffic},
    ]
    reports.append({"name": "find", "kind": "find", **source})
    reports.append({"name": "traffic", "kind": "traffic", "baseline": "baseline", **source})
    calls = saved(sk.example("calls").read_text().replace("large", HOSTILE.replace('"', "'")), "calls.csv")
    reports.append({"name": "bill", "kind": "bill", **source, "source": calls})
    done = sk.write_reports({"output": tmp_path / "out", "title": HOSTILE, "report": reports})
    assert done.ok, done.summary()
    assert "No budget was set" not in done.index.read_text()
    for path in [done.index, *(done.folder / kind / "report.html" for kind in KINDS)]:
        page, requests = browser.new_page(viewport={"width": 380, "height": 800}, bypass_csp=True), []
        page.on("request", lambda request, seen=requests: seen.append(request.url))
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert (page.title(), page.locator("script, iframe, link, [onerror], .input_area").count()) == (
            HOSTILE,
            0,
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        images = page.evaluate("[...document.images].map(image => [image.naturalWidth, image.alt])")
        assert images
        assert all(width and alt and "No description" not in alt for width, alt in images)
        if path != done.index:
            verdict = (path.parent / "summary.md").read_text().splitlines()[0].removeprefix("### ")
            assert as_markdown(page.locator(".sk-title").first.inner_text()) == verdict
            assert sk.verify_report(path.parent)
        page.close()


@pytest.mark.parametrize("kind", KINDS)
def test_a_notebook_passes_on_every_parameter(kind, tmp_path):
    sk.copy_notebooks(tmp_path)
    template = read_template(tmp_path / f"{kind}.ipynb")
    code = template.notebook.cells[3].source
    assert set(template.parameters) == {"source", *KINDS[kind].options}
    assert [name for name in KINDS[kind].options if code.count(name) < 2] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", [*KINDS, "run_comparison", "tutorial"])
def test_a_notebook_runs_under_plain_papermill(name, tmp_path):
    sk.copy_notebooks(tmp_path)
    done = papermill.execute_notebook(
        tmp_path / f"{name}.ipynb", None, cwd=tmp_path, progress_bar=False, shutdown_kernel="immediate"
    )
    assert {cell.metadata.papermill.status for cell in done.cells} == {"completed"}
    shown = [out.get("data", {}) for cell in done.cells for out in cell.get("outputs", [])]
    assert any("image/png" in each for each in shown)
    label = "for a typical agent" if name == "plan" else "(simulated data)"  # a plan takes no pilot unasked
    assert label in "".join(each.get("text/html", "") for each in shown)
    assert name != "run_comparison" or "Outcome: confirmed" in shown[-1]["text/plain"]
