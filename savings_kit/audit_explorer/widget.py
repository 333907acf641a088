"""The controls of the audit explorer. `form` decides what they offer, and what the answer is."""

import asyncio
import base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import pandas as pd

from savings_kit import examples
from savings_kit.audit_explorer.form import UPLOAD_LIMIT, Form, Menu, Storage
from savings_kit.auditing.claim import NAMES
from savings_kit.errors import SavingsKitError
from savings_kit.option_declaration import lists_options
from savings_kit.options import AuditOptions
from savings_kit.reports.write import Report
from savings_kit.results import document_of
from savings_kit.runs.sources import Source
from savings_kit.show.document import NO_MATHS, printable, verbatim
from savings_kit.tables import files
from savings_kit.tables.files import SUFFIXES
from savings_kit.tables.privacy import safe_name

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


_STYLE = {"style": {"description_width": "7.5em"}, "layout": {"width": "30em", "flex": "none"}}
_LABELS = {"score_range": "Score range", "passing": "Ratings that pass", "claim_of": "It is about"}
_EXAMPLES = {
    "claim": "such as 40%, 30-65% or half",
    "spend": "your bill for a month, if you like",
    "fee": "what the change costs a month",
    "score_range": "lowest,highest",
}
_MEANINGS = {
    "records": "Where the runs are in the file.",
    "case": "The task that each run tried.",
    "arm": "The version that made each run.",
    "grade": "How well each run did.",
}
_PAUSE = 0.25  # seconds without a key, after which the answer follows what was typed
_STATISTICS = [("what its words say", ""), *((words, name) for name, words in NAMES.items())]


@lists_options(AuditOptions)
def explore_audit(source: Source | None = None, **given: Any) -> widgets.Widget:
    """Show a form in Jupyter that audits a quoted saving, with no code to write.

    Upload files or give a path, check which column holds what, and type the claim. The answer follows the controls,
    with the command that repeats it, and a button saves it as a report. Uploads are kept in audit-uploads and
    reports in audit-reports, both in the working folder.

    Args:
        source: The runs to start from, in any form that `audit` takes.
        **given: Those of `AuditOptions`.

    Returns:
        A widget. Put it on the last line of a cell to display it.

    Raises:
        ConfigurationError: There is no option of that name. Other problems are shown in the widget itself.

    Examples:
        >>> import savings_kit as sk
        >>> explorer = sk.explore_audit(sk.example("runs"), claim="40%")  # simulated
        >>> explorer  # doctest: +SKIP
    """
    options = AuditOptions(given)
    return _Explorer(Form(source, options), Path.cwd()).widget


class _Row:
    """A control, with room for a sentence beside it."""

    def __init__(self, control: widgets.Widget) -> None:
        self.control, self.note = control, widgets.HTML(layout={"flex": "1 1 18em"})
        self.widget = widgets.Box([control, self.note], layout={"flex_flow": "row wrap"})


class _Explorer:
    def __init__(self, form: Form, home: Path) -> None:
        self._form, self._storage, self._is_drawing = form, Storage(home), False
        self._rows: dict[str, _Row] = {}
        self._waiting: asyncio.TimerHandle | None = None
        self._first_rows, self._about_source, self._about_reading = (widgets.HTML() for _ in range(3))
        self._answer, self._command = widgets.HTML(), widgets.HTML()
        self._roles, self._questions = widgets.VBox(), widgets.VBox()
        self._save = _Row(widgets.Button(description="Save as a page", button_style="primary"))
        self._save.control.on_click(self._on_save)
        self._paths = widgets.Textarea(
            "\n".join(form.paths),
            placeholder="a file, or a pattern such as results/*.json; one on each line",
            description="Path",
            rows=2,
            continuous_update=False,
            style=_STYLE["style"],
            layout={"width": "46em"},
        )
        about_claim = [
            self._text("claim"),
            self._dropdown("claim_of"),
            self._text("spend"),
            self._text("fee"),
        ]
        self._after_source = widgets.VBox(
            [
                self._first_rows,
                widgets.HTML(heading("2. Check what is read")),
                self._roles,
                self._questions,
                self._about_reading,
                widgets.HTML(heading("3. Type the claim")),
                *(row.widget for row in about_claim),
                self._answer,
                self._save.widget,
                self._command,
            ]
        )
        self.widget = widgets.VBox(
            [*self._source_controls(home), self._after_source], layout={"max_width": "66em"}
        )
        self._draw()

    def _source_controls(self, home: Path) -> list[widgets.Widget]:
        self._upload = _Row(widgets.FileUpload(multiple=True, description="Upload files"))
        self._upload.note.value = hint(UPLOAD_LIMIT)
        self._upload.control.observe(self._on_upload, "value")
        nearby = widgets.Dropdown(options=_files_in(home), value=None, description="Or pick", **_STYLE)
        nearby.observe(lambda change: setattr(self._paths, "value", change.new), "value")
        self._paths.observe(self._on_paths, "value")
        read = widgets.Button(description="Read", layout={"width": "6em"})
        read.on_click(self._on_paths)
        return [
            widgets.HTML(heading("1. Give the results")),
            self._upload.widget,
            nearby,
            widgets.HBox([self._paths, read]),
            self._about_source,
        ]

    def _on_upload(self, change: Any) -> None:
        if not change.new:
            return
        try:
            path = self._storage.keep([(file["name"], bytes(file["content"])) for file in change.new])
        except SavingsKitError as error:
            self._upload.note.value = problem(str(error))
            self._paths.value = ""  # or the last file's answer would pass for this one's
        else:
            self._upload.note.value = hint(UPLOAD_LIMIT)
            self._paths.value = str(path)

    def _on_paths(self, _event: object) -> None:
        self._change(self._form.open, self._paths.value.splitlines())

    def _change(self, action: Callable[[Any], None], value: Any) -> None:
        if not self._is_drawing:
            action(value)
            if self._waiting is None:
                self._draw()

    def _on_text(self, name: str, text: str) -> None:
        """An audit takes longer than a key, so in a kernel it waits for a pause in the typing."""
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            self._form.answer(name, text)
            return
        if self._waiting:
            self._waiting.cancel()
        self._form.answers[name] = text
        self._waiting = loop.call_later(_PAUSE, self._catch_up)

    def _catch_up(self) -> None:
        if self._waiting:
            self._waiting.cancel()
            self._waiting = None
            self._form.update()
            self._draw()

    def _on_save(self, _button: object) -> None:
        self._catch_up()
        if self._form.result is None:
            return
        self._save.control.disabled, self._save.note.value = True, hint("Making the page…")
        try:
            report = self._storage.save(self._form.source, self._form.options)
        except SavingsKitError as error:
            self._save.note.value = problem(str(error))
        else:
            self._save.note.value = download(report)
            shown = self._form.result
            if shown is not None and document_of(report.result).answer != document_of(shown).answer:
                self._save.note.value += problem(
                    "The page's answer is not the one above, since the files have changed. Press Read."
                )
        finally:
            self._save.control.disabled = False

    def _row(self, name: str, kind: type, action: Callable[[str, Any], None], **settings: Any) -> _Row:
        if name not in self._rows:
            label = _LABELS.get(name, name.replace("_", " ").capitalize())
            self._rows[name] = _Row(kind(description=label, **_STYLE, **settings))
            self._rows[name].control.observe(
                lambda change: self._change(partial(action, name), change.new), "value"
            )
        return self._rows[name]

    def _text(self, name: str) -> _Row:
        """What changes how the file is read waits for Enter."""
        settings = {
            "placeholder": _EXAMPLES.get(name, ""),
            "continuous_update": name in ("claim", "spend", "fee"),
        }
        return self._row(name, widgets.Text, self._on_text, **settings)

    def _dropdown(self, name: str) -> _Row:
        return self._row(name, widgets.Dropdown, self._form.answer)

    def _role(self, role: str, menu: Menu) -> widgets.Widget:
        row = self._row(role, widgets.Dropdown, self._form.pick)
        labels = list({each.label: each for each in menu.candidates})
        _offer(row.control, labels, menu.chosen and menu.chosen.label)
        return row.widget

    def _question(self, name: str, seen: Sequence[Any]) -> widgets.Widget:
        answer = self._form.answers.get(name)
        if name == "passing":
            row = self._row(name, widgets.SelectMultiple, self._form.answer)
            _offer(row.control, seen, tuple(each for each in answer or () if each in seen))
        elif name == "score_range" or not seen:
            row = self._text(name)
        else:
            row = self._dropdown(name)
            _offer(row.control, seen, answer if answer in seen else None)
        return row.widget

    def _draw(self) -> None:
        """Make the controls show the form. What that changes in them is no choice of the user's."""
        form, self._is_drawing = self._form, True
        try:
            self._roles.children = [self._role(role, menu) for role, menu in form.menus.items()]
            self._questions.children = [self._question(name, seen) for name, seen in form.questions.items()]
            _offer(self._rows["claim_of"].control, _STATISTICS, form.answers.get("claim_of", ""))
            self._show_beside_controls(form.problems)
        finally:
            self._is_drawing = False
        has_rows = not form.proposal.first_rows.empty or bool(form.menus or form.questions)
        self._after_source.layout.display = None if has_rows else "none"
        about_reading = problem(form.problems.get("reading", ""))
        self._about_source.value = "" if has_rows else about_reading
        self._about_reading.value = about_reading if has_rows else ""
        self._first_rows.value = first_rows(form.proposal.first_rows)
        self._show_answer()

    def _show_beside_controls(self, problems: Mapping[str, str]) -> None:
        for name, row in self._rows.items():
            row.note.value = problem(problems.get(name, "")) or hint(_MEANINGS.get(name, ""))
            if isinstance(row.control, widgets.Text) and row.control.value != self._form.typed(name):
                row.control.value = self._form.typed(name)

    def _show_answer(self) -> None:
        form, result = self._form, self._form.result
        self._save.control.disabled, self._save.note.value = result is None, ""
        if result is None:
            waiting = hint("The answer will appear here, once what is marked above is settled.")
            self._answer.value = problem(form.problems.get("answer", "")) or waiting
            self._command.value = ""
        else:
            self._answer.value = result._repr_html_()
            self._command.value = command(line) if (line := form.command()) else ""


def _offer(control: widgets.Widget, options: Sequence[Any], value: Any) -> None:
    if tuple(options) != tuple(control.options):
        control.options = options
    control.value = value


def _files_in(home: Path) -> list[tuple[str, str]]:
    suffixes = (*SUFFIXES, ".yml", ".yaml")
    found = [(path.name, str(path)) for path in files.members(home) if files.suffix(path) in suffixes]
    return [*found, ("an example, of simulated runs", str(examples.example()))]
