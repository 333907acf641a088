"""The explorer's pieces of HTML. Whatever a user typed or named is escaped here."""

import base64
from collections.abc import Iterable
from html import escape

import pandas as pd

from savings_kit.io.tables.privacy import safe_name
from savings_kit.reports.write import Report
from savings_kit.views.document import NO_MATHS, printable, verbatim

_LONGEST_CELL = 40


def _text(value: object) -> str:
    return escape(printable(str(value)))


def heading(title: str) -> str:
    return f'<h3 style="margin: .9em 0 .1em">{_text(title)}</h3>'


def hint(sentence: str) -> str:
    return _paragraph(sentence, "opacity: .75")


def problem(sentence: str) -> str:
    return _paragraph(sentence, "border-left: 3px solid #d55e00; padding-left: .5em")


def _paragraph(sentence: str, style: str) -> str:
    plain = "line-height: 1.4; padding-top: .3em; white-space: pre-wrap; overflow-wrap: anywhere"
    return f'<div class="{NO_MATHS}" style="{plain}; {style}">{_text(sentence)}</div>' if sentence else ""


def first_rows(rows: pd.DataFrame) -> str:
    def line(tag: str, values: Iterable[object]) -> str:
        style = "padding: .15em .6em; text-align: left; border-bottom: 1px solid #8884"
        return (
            "<tr>" + "".join(f'<{tag} style="{style}">{_text(value)}</{tag}>' for value in values) + "</tr>"
        )

    if rows.empty:
        return ""
    cells = rows.astype(object).where(rows.notna(), "")
    body = "".join(line("td", map(_shortened, row, rows.columns)) for row in cells.itertuples(index=False))
    style = "border-collapse: collapse; white-space: nowrap; line-height: 1.4"
    table = f'<table style="{style}">{line("th", rows.columns)}{body}</table>'
    return f'<div class="{NO_MATHS}" style="overflow-x: auto">{table}</div>'


def _shortened(value: object, heading: str) -> str:
    text = f"{value:.10g}" if isinstance(value, float) else safe_name(str(value), heading)
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…"


def command(line: str) -> str:
    return hint("To repeat this in a terminal:") + verbatim(printable(line))


def download(report: Report) -> str:
    """The link holds the page itself, so it works wherever the server keeps its files."""
    address = "data:text/html;base64," + base64.b64encode(report.page.read_bytes()).decode()
    style = "font-weight: bold; text-decoration: underline; color: var(--jp-content-link-color, #0072b2)"
    link = f'<a download="audit.html" href="{address}" style="{style}">Download the page</a>'
    return link + hint(f"It is saved in {report.folder}. Keep that folder: `savings-kit verify` checks it.")
