"""The JSON in a command's standard output, among whatever else it printed."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

_OPENING = re.compile(r'(\[\s*)?\{\s*"')
_ABOUT_USAGE = re.compile(r'(?i)"\w*(usage|cost|tokens)\w*"\s*:')
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@dataclass
class Output:
    documents: list[Any] = field(default_factory=list)
    has_unread_usage: bool = False

    @property
    def events(self) -> list[dict[str, Any]]:
        """With `--verbose`, Claude Code prints its events as one list."""
        lists = (document if isinstance(document, list) else [document] for document in self.documents)
        return [event for events in lists for event in events if isinstance(event, dict)]


def read(printed: str) -> Output:
    """Usage that follows other text on its line counts only if there is no other: it may be an echo of that."""
    text = _COLOUR.sub("", printed).replace("\r", "\n")
    output, decoder, at = Output(), json.JSONDecoder(), 0
    after_text = []
    while opening := _OPENING.search(text, at):
        start = opening.start()
        try:
            document, at = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            at = _after_damage(text, start, getattr(error, "pos", start))
            output.has_unread_usage |= bool(_ABOUT_USAGE.search(text, start, at))
            continue
        before = text[text.rfind("\n", 0, start) + 1 : start].strip()
        if not before or (output.documents and before.endswith("}")):
            output.documents.append(document)
        elif _ABOUT_USAGE.search(text, start, at):
            after_text.append(document)
    if after_text and _ABOUT_USAGE.search(json.dumps(output.documents)):
        output.has_unread_usage = True
    else:
        output.documents += after_text
    return output


def _after_damage(text: str, start: int, fault: int) -> int:
    """Where to read on, so that no part of a broken document is taken for a whole one."""
    line_of_fault = text.rfind("\n", start, fault) + 1
    if line_of_fault and text.startswith("{", line_of_fault):
        return line_of_fault
    line_end = text.find("\n", fault)
    return len(text) if line_end < 0 else line_end
