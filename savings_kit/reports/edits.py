"""Where the parts of a report disagree with each other, which shows an edit whatever its inputs give today."""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import nbformat
from bs4 import BeautifulSoup
from nbformat import NotebookNode

from savings_kit.errors import InputError
from savings_kit.io import files
from savings_kit.reports import archive, history, manifest, render
from savings_kit.reports.template import assignments
from savings_kit.stored import upgrade
from savings_kit.views.document import as_markdown

_MALFORMED = (
    InputError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    SyntaxError,
    nbformat.ValidationError,
)


def find(folder: Path, made: Mapping[str, Any], stored: Mapping[str, Any]) -> list[str]:
    """Give a sentence for each sign of an edit to a report whose files match their hashes."""
    signs = []
    if not manifest.is_intact(made):
        signs.append("The manifest was changed: it does not match its own key.")
    try:
        signs += _disagreements(folder, made, stored)
    except _MALFORMED:
        signs.append("One of the report's files is not in the form that a report writes.")
    return signs


def _disagreements(folder: Path, made: Mapping[str, Any], stored: Mapping[str, Any]) -> Iterator[str]:
    if not history.agrees_with(folder, made):
        yield f"The report is not the one that {history.NAME} recorded."
    notebook = nbformat.reads(files.read_text(folder / manifest.NOTEBOOK), as_version=4)
    page = archive.without_banner(files.read_text(folder / manifest.PAGE))
    again = render.to_page(notebook, made["title"], manifest.footer(made))
    with_style = manifest.is_of_this_release(made)
    if _content(page, with_style) != _content(again, with_style):
        yield f"{manifest.PAGE} is not the page that the notebook and the manifest give."
    if not _ran_with(notebook, made["parameters"]):
        yield "The manifest's parameters are not those that the notebook ran with."
    if made["seed"] != stored.get("standard", stored).get("seed", made["seed"]):
        yield f"The manifest's seed is not that of {manifest.RESULT}."
    screen = upgrade.first_screen(made, stored)
    sentences = [screen["heading"], *screen.get("lines", {}).values(), *screen.get("doubts", ())]
    if not _holds(files.read_text(folder / manifest.SUMMARY), map(as_markdown, sentences)):
        yield f"{manifest.SUMMARY} does not give the answer that the report records."
    verdicts = BeautifulSoup(render.verdicts_in(notebook), "html.parser").get_text(" ")
    if verdicts and not _holds(verdicts, sentences):
        yield f"{manifest.NOTEBOOK} does not give the answer that the report records."


def _content(page: str, with_style: bool) -> list[Any]:
    """Give what a page shows, without the markup that varies with the version of nbconvert."""
    soup = BeautifulSoup(page, "html.parser")
    if not with_style and soup.style:
        soup.style.decompose()
    words = " ".join(soup.find_all(string=True)).split()
    marked = soup.select("img, source, iframe, object, embed, link, [class*=sk-], [style], [hidden]")
    return [words, [tag.attrs for tag in marked]]


def _ran_with(notebook: NotebookNode, parameters: Mapping[str, Any]) -> bool:
    for cell in notebook.cells:
        if "injected-parameters" in cell.metadata.get("tags", []):
            given = {name: ast.literal_eval(node) for name, node in assignments(cell.source).items() if node}
            return _words(json.dumps(given)) == _words(json.dumps(parameters))
    return True


def _holds(text: str, sentences: Iterable[str]) -> bool:
    words = _words(text)
    return all(_words(each) in words for each in sentences)


def _words(text: str) -> str:
    """Leave out paths, which a notebook holds shortened, and Markdown's escapes."""
    return " ".join(word for word in re.sub("[\\\\\u200b]", "", text).split() if "/" not in word)
