"""Which tool wrote a file or folder, if any did."""

from pathlib import Path

from savings_kit.io.costs import spend
from savings_kit.io.runs.importers import harbor, inspect_ai, inspect_archive, promptfoo, pydantic_evals
from savings_kit.io.runs.table import SourceRuns
from savings_kit.io.tables.content import Json
from savings_kit.options import ReadOptions

_TOOLS = (inspect_ai, promptfoo, pydantic_evals)  # that write JSON


def from_path(path: Path, options: ReadOptions, *, needs_arm: bool) -> SourceRuns | None:
    """The runs of what is not read whole: a folder, or an archive."""
    if path.is_dir():
        return harbor.read_job(path, options, needs_arm=needs_arm)
    if inspect_archive.is_log(path):
        return inspect_ai.read_archive(path, options)
    return None


def from_json(content: Json, options: ReadOptions) -> SourceRuns | None:
    first, documents = content.documents[0], content.documents
    if len(documents) == 1 and isinstance(first, list) and first:
        first, documents = first[0], first
    harbor.refuse_part(first, content.source)
    for tool in _TOOLS:
        if tool.recognises(first):
            with spend.written_by(tool.TOOL, content.source):
                loaded: SourceRuns = tool.read_json(documents, content.source, options)
                return loaded
    return None


def is_a_tools(document: object) -> bool:
    return any(tool.recognises(document) for tool in _TOOLS)
