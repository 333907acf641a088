"""One description of a result, from which its text, HTML and Markdown are all made.

Blocks hold plain text only, and each form escapes it, so nothing that a user named can become markup.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from importlib import resources
from typing import Literal

from savings_kit import checks
from savings_kit.results import Tone


def stylesheet(name: str) -> str:
    return resources.files("savings_kit.views").joinpath(name).read_text(encoding="utf-8")


def printable(text: str) -> str:
    """Control characters could move a terminal's cursor or reverse a line, so they are spelled out."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: repr(found[0])[1:-1], text)


def as_markdown(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]|~$])", r"\\\1", escape(printable(text), quote=False))
    return re.sub(r"(@|#|:(?=//)|www)", "\\1\u200b", escaped)  # no mention, issue link or bare link


@dataclass(frozen=True)
class Answer:
    title: str
    sentence: str
    tone: Tone
    more: Sequence[str] = ()  # further lines
    doubts: Sequence[str] = ()  # which come before any figure

    @property
    def _lines(self) -> list[str]:
        return [*self.doubts, self.sentence, *self.more]

    def text(self) -> str:
        return "\n".join(map(printable, self._lines))

    def html(self) -> str:
        lines = "".join(f"<p>{escape(line)}</p>" for line in self._lines)
        return (
            f'<div class="sk-answer sk-{self.tone}"><p class="sk-title">{escape(self.title)}</p>{lines}</div>'
        )

    def markdown(self) -> str:
        return "### " + "\n\n".join(map(as_markdown, (self.title, *self._lines)))


@dataclass(frozen=True)
class Paragraph:
    words: str
    quiet: bool = False

    def text(self) -> str:
        return printable(self.words)

    def html(self) -> str:
        return f'<p class="{"sk-quiet" if self.quiet else "sk-text"}">{escape(self.words)}</p>'

    def markdown(self) -> str:
        return as_markdown(self.words)


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]

    def text(self) -> str:
        return "\n".join(f"- {printable(item)}" for item in self.items)

    def html(self) -> str:
        return "<ul>" + "".join(f"<li>{escape(item)}</li>" for item in self.items) + "</ul>"

    def markdown(self) -> str:
        return "\n".join(f"- {as_markdown(item)}" for item in self.items)


@dataclass(frozen=True)
class Cell:
    """A figure with something to say beside it, such as its interval. `style` marks what is no measurement."""

    main: str
    aside: str = ""
    style: Literal["", "estimated", "flagged"] = ""
    link: str = ""  # a relative address, for HTML

    def __str__(self) -> str:
        return f"{self.main} ({self.aside})" if self.aside else self.main

    def html(self) -> str:
        aside = f' <span class="sk-aside">{escape(self.aside)}</span>' if self.aside else ""
        main = f'<a href="{escape(self.link)}">{escape(self.main)}</a>' if self.link else escape(self.main)
        return f'<span class="sk-{self.style or "figure"}">{main}</span>{aside}'


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    words: int = 1  # how many columns, from the left, hold words and not figures

    def text(self) -> str:
        lines = [[printable(str(cell)) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def html(self) -> str:
        def line(tag: str, cells: Sequence[str | Cell]) -> str:
            parts = (
                f'<{tag} class="{"sk-words" if at < self.words else "sk-number"}">'
                f"{cell.html() if isinstance(cell, Cell) else escape(cell)}</{tag}>"
                for at, cell in enumerate(cells)
            )
            return f"<tr>{''.join(parts)}</tr>"

        body = "".join(line("td", row) for row in self.rows)
        table = f"<table><thead>{line('th', self.header)}</thead><tbody>{body}</tbody></table>"
        return f'<div class="sk-scroll">{table}</div>'

    def markdown(self) -> str:
        def written(cell: str | Cell) -> str:
            mark = {"estimated": "_", "flagged": "**"}.get(cell.style, "") if isinstance(cell, Cell) else ""
            return mark + as_markdown(str(cell)) + mark

        rule = ["---" if at < self.words else "---:" for at in range(len(self.header))]
        lines = [map(written, self.header), rule, *(map(written, row) for row in self.rows)]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


Block = Answer | Paragraph | Bullets | Grid


@dataclass(frozen=True)
class Section:
    """`brief` sections make the summary. A section with no blocks is not shown."""

    name: str
    title: str
    blocks: Sequence[Block]
    brief: bool = True


@dataclass(frozen=True, repr=False)
class Document:
    sections: Sequence[Section]

    def brief(self) -> "Document":
        return Document([section for section in self.sections if section.brief])

    def only(self, names: Sequence[str]) -> "Document":
        by_name = {section.name: section for section in self.sections}
        checks.known_names("section", names, by_name)
        return Document([by_name[name] for name in names]) if names else self

    def text(self) -> str:
        return "\n\n".join(
            (f"{printable(section.title)}\n" if section.title else "")
            + "\n\n".join(block.text() for block in section.blocks)
            for section in self._shown()
        )

    def markdown(self) -> str:
        parts: list[str] = []
        for section in self._shown():
            parts += [f"#### {as_markdown(section.title)}"] if section.title else []
            parts += [block.markdown() for block in section.blocks]
        return "\n\n".join(parts)

    def html(self) -> str:
        parts: list[str] = []
        for section in self._shown():
            parts += [f"<h2>{escape(section.title)}</h2>"] if section.title else []
            parts += [block.html() for block in section.blocks]
        # The last two classes stop Jupyter from reading the text between two dollar signs as mathematics.
        return f'<div class="sk tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _repr_html_(self) -> str:
        return f"<style>{stylesheet('result.css')}</style>{self.html()}"

    def __repr__(self) -> str:
        return self.text()

    def _shown(self) -> Iterable[Section]:
        return (section for section in self.sections if section.blocks)
