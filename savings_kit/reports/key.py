"""A manifest's key: a hash of what was asked, and of what came out."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from savings_kit.reports import archive, inputs, manifest

_ASKED = ("kind", "title", "parameters", "inputs", "template", "versions", "rule_versions")


def identity(asked: Mapping[str, Any], day: str | None) -> str:
    """`day` is given for a report that follows the clock."""
    return json.dumps([asked, day or False], sort_keys=True)


def answer_in(recorded: Mapping[str, Any]) -> str:
    """All that a gate takes from a manifest."""
    answer, impasse = recorded.get("answer"), recorded.get("impasse")
    return f"{answer} {impasse}" if impasse else str(answer)


def key_of(identity: str, answer: object, result_sha256: object) -> str:
    return inputs.digest_of(f"{identity} {answer} {result_sha256}".encode())


def is_intact(recorded: Mapping[str, Any]) -> bool:
    """Whether a manifest still gives its own key. Before 0.3.0, a key did not cover the result."""
    answer, result_sha256 = answer_in(recorded), recorded["files"].get(manifest.RESULT)
    return any(
        recorded.get("key")
        in (key_of(each, answer, result_sha256), inputs.digest_of(f"{each} {answer}".encode()))
        for each in _possible_identities(recorded)
    )


def _possible_identities(recorded: Mapping[str, Any]) -> Iterator[str]:
    """A manifest does not say whether it is an archived copy, or whether the clock gave its `as_of`."""
    for original in (recorded, archive.as_published(recorded)):
        asked = {name: original[name] for name in _ASKED if name in original}
        yield identity(asked, None)
        given = {name: value for name, value in asked["parameters"].items() if name != "as_of"}
        yield identity(asked | {"parameters": given}, recorded["made_at"][:10])
