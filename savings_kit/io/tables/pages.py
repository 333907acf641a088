"""One page of a log is not the log."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from savings_kit import schema
from savings_kit.findings import Finding

_OF_MORE = ("has_more", "cursor", "next_cursor", "next_page", "next_page_token")
_MARKS = {"page", "total_pages", "page_size", *_OF_MORE}


class Page(NamedTuple):
    records: int
    total: int | None  # records on all pages
    pages: int | None
    has_more: bool
    number: int | None


def page_of(document: Any, records: int) -> Page | None:
    """What a reply of a paged API says of its place, as LiteLLM, Langfuse and OpenAI write it."""
    if not isinstance(document, dict):
        return None
    parts = [
        document,
        *(document[key] for key in ("meta", "pagination") if isinstance(document.get(key), dict)),
    ]
    said = {schema.plain_name(str(key)): value for part in parts for key, value in part.items()}
    if (
        not _MARKS & said.keys()
        and not {"data", "meta", "limit"} <= said.keys()
        and not {"data", "total"} <= said.keys()
    ):
        return None

    def count(*names: str) -> int | None:
        return next((int(said[name]) for name in names if str(said.get(name)).isdecimal()), None)

    has_more = any(said.get(name) for name in _OF_MORE)
    return Page(
        records, count("total", "total_items", "total_count"), count("total_pages"), has_more, count("page")
    )


def missing(pages: Mapping[str, Page]) -> list[Finding]:
    """Pages that state the same total are taken to be of one log."""
    findings = []
    for total, count in dict.fromkeys((page.total, page.pages) for page in pages.values()):
        sources = [source for source, page in pages.items() if (page.total, page.pages) == (total, count)]
        # A page that is here twice is one.
        own = {pages[source].number or source: pages[source] for source in sources}
        held, name = sum(page.records for page in own.values()), Path(sources[0]).name
        if total is not None:
            lacking = f"{held:,} of its {total:,} records are here" if held < total else ""
        elif count is not None:
            lacking = f"{len(own):,} of its {count:,} pages are here" if len(own) < count else ""
        else:
            lacking = "its last page is not here" if all(page.has_more for page in own.values()) else ""
        if lacking:
            findings.append(
                Finding(
                    "records_missing", f"{name} is a page of a longer log, and {lacking}. Give every page."
                )
            )
    return findings
