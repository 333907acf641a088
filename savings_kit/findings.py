"""A finding: something that a reader should know about a result. `finding_codes` declares each kind."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from savings_kit import checks
from savings_kit.finding_codes import Trait, Weakness, declared, has_trait
from savings_kit.results import NOT_IN_JSON

_ACCEPTED = "Accepted:"


class Parts(NamedTuple):
    fact: str  # for any reader
    cure: str = ""  # for whoever runs the tool. It may name options, so a page folds it away
    is_accepted: bool = False
    heading: str = ""  # of a doubt that knows what the figure would be otherwise
    said_of_names: str = ""  # where the fact is one thing that is said of a list of `names`
    names: tuple[str, ...] = ()

    @property
    def without_cure(self) -> str:
        return f"{_ACCEPTED} {self.fact}" if self.is_accepted else self.fact

    @property
    def text(self) -> str:
        return " ".join(filter(None, [self.without_cure, self.cure]))


@dataclass(frozen=True, init=False)
class Finding:
    """Something that a reader should know about a result.

    Attributes:
        code: Stable, for programs to test. docs/findings.md lists the codes.
        text: For people. It may be reworded.
        is_doubt: Whether it could make the answer wrong, and has not been accepted by name.
    """

    code: str
    text: str
    is_doubt: bool = field(init=False)
    _parts: Parts = field(init=False, repr=False, compare=False, metadata=NOT_IN_JSON)

    def __init__(self, code: str, text: str | Parts) -> None:
        parts = Parts(text) if isinstance(text, str) else text
        is_doubt = bool(declared(code).doubt) and not parts.is_accepted
        vars(self).update(code=code, text=parts.text, is_doubt=is_doubt, _parts=parts)


def with_cure(code: str, fact: str, cure: str) -> Finding:
    return Finding(code, Parts(fact, cure))


def about_each(code: str, said: str, names: Iterable[str], cure: str = "") -> Finding:
    """One thing that is `said` of several files or columns. `each_once` joins those that say the same."""
    names = tuple(dict.fromkeys(names))
    return Finding(code, Parts(f"{said}: {checks.listing(names)}.", cure, said_of_names=said, names=names))


def each_once(findings: Iterable[Finding]) -> list[Finding]:
    """Without repeats, and with those that differ only in what they name joined into one."""
    found: dict[object, Finding] = {}
    for finding in findings:
        parts = parts_of(finding)
        key = (finding.code, parts.said_of_names, parts.cure) if parts.names else finding
        if key not in found:
            found[key] = finding
        elif parts.names:
            names = (*parts_of(found[key]).names, *parts.names)
            found[key] = about_each(finding.code, parts.said_of_names, names, parts.cure)
    return list(found.values())


def parts_of(finding: Finding) -> Parts:
    return finding._parts  # noqa: SLF001


SIMULATED = Finding("simulated", declared("simulated").carried)


def to_stored(finding: Finding) -> dict[str, Any]:
    """As a table carries it."""
    parts = parts_of(finding)
    stored = {"code": finding.code, "text": finding.text, "is_doubt": finding.is_doubt}
    if parts.names:
        stored |= {"said_of_names": parts.said_of_names, "names": list(parts.names)}
    return stored | {"fact": parts.fact, "cure": parts.cure} if parts.cure else stored


def from_stored(stored: Mapping[str, Any]) -> Finding:
    """Never accepted: a file cannot accept a doubt for its reader. An export has only the text, with that mark."""
    code, cure = str(stored.get("code")), str(stored.get("cure") or "")
    if stored.get("said_of_names") and isinstance(stored.get("names"), list):
        return about_each(code, str(stored["said_of_names"]), map(str, stored["names"]), cure)
    fact = stored.get("fact") or str(stored.get("text")).removeprefix(f"{_ACCEPTED} ")
    return with_cure(code, str(fact), cure)


def accepting(findings: Iterable[Finding], codes: Collection[str]) -> tuple[Finding, ...]:
    """With the doubts of these `codes` marked as accepted, and no others."""
    codes = [code for code in codes if not has_trait(code, Trait.NEVER_ACCEPTED)]
    return tuple(
        Finding(each.code, parts_of(each)._replace(is_accepted=each.code in codes)) for each in findings
    )


def doubts_among(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(finding for finding in findings if finding.is_doubt)


def with_doubts_of(others: Iterable[Finding], findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """The `findings`, led by those doubts among the `others` whose codes are new."""
    codes = {each.code for each in doubts_among(findings)}
    return (*(each for each in doubts_among(others) if each.code not in codes), *findings)


def weaknesses_among(findings: Iterable[Finding]) -> list[Weakness]:
    return list(dict.fromkeys(weakness for each in findings if (weakness := declared(each.code).weakness)))


def said_on_line(label: str, findings: Iterable[Finding]) -> str:
    return " ".join(each.text for each in findings if declared(each.code).line == label)


def in_doubt_because(doubts: Sequence[Finding]) -> str:
    """What a heading or a verdict opens with."""
    if headings := [each.heading for each in map(parts_of, doubts) if each.heading]:
        return f"In doubt: {headings[0]}"
    return f"In doubt, as {' and '.join(dict.fromkeys(declared(each.code).doubt for each in doubts))}"
