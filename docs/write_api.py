"""Write docs/api.md from the docstrings of the public names. `make docs` runs this."""

import enum
import inspect
import re
import textwrap
from collections import ChainMap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import savings_kit as sk
from savings_kit.results import Gated, Result

PAGE = Path(__file__).with_name("api.md")
_INTRODUCTION = """# API reference

`make docs` writes this page from the docstrings, so `help()` says the same. [Names and commands](reference.md) is the
overview, and the [glossary](glossary.md) explains the terms.
An option that is left out, or is None, takes its default."""
_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises|Warns|Examples):\n", re.MULTILINE)


def _as_list(body: str) -> str:
    entries = (entry.partition(": ") for entry in re.split(r"\n(?=\S)", body))
    return "\n".join(f"- `{name}`: {_with_sublist(text)}" for name, _, text in entries)


def _with_sublist(text: str) -> str:
    first, *codes = re.split(r"\n    (?=[a-z_]+: )", text) if ":\n" in text else [text]
    return "\n  - ".join(" ".join(part.split()) for part in (first, *codes))


def _as_markdown(value: Any) -> str:
    summary, *rest = _SECTION.split(inspect.getdoc(value) or "")
    parts = [summary.strip()]
    for title, indented in zip(rest[::2], rest[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if title == "Examples":
            parts.append(f"```text\n{body}\n```")
        elif title == "Returns":
            parts.append(f"**Returns:** {body}")
        else:
            parts.append(f"**{'Arguments' if title == 'Args' else title}**\n\n{_as_list(body)}")
    return "\n\n".join(parts)


def _call(name: str, function: Any) -> str:
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    shown = [each.name for each in parameters if each.kind != each.KEYWORD_ONLY]
    shown += [
        f"{each.name}="
        for each in parameters
        if each.kind == each.KEYWORD_ONLY and each.default is each.empty
    ]
    return f"`{name}({', '.join([*shown, '...'] if len(shown) < len(parameters) else shown)})`"


def _members(kind: type) -> Iterator[str]:
    own = [base for base in kind.__mro__ if base.__module__.startswith("savings_kit")]
    members = ChainMap(*(dict(vars(base)) for base in own if base is kind or base not in (Result, Gated)))
    for name, member in members.items():
        if name.startswith("_") or issubclass(kind, enum.Enum) or not member.__doc__:
            continue
        if isinstance(member, property):
            yield f"#### `{kind.__name__}.{name}`\n\n{_as_markdown(member)}"
        elif inspect.isfunction(member):
            yield f"#### {_call(f'{kind.__name__}.{name}', member)}\n\n{_as_markdown(member)}"


def page() -> str:
    public = {name: getattr(sk, name) for name in sorted(sk.__all__, key=str.lower)}
    functions = {name: value for name, value in public.items() if inspect.isfunction(value)}
    classes = {name: value for name, value in public.items() if inspect.isclass(value)}
    parts = [_INTRODUCTION]
    for title, names in (("Functions", functions), ("Classes", classes)):
        parts.append(
            f"**{title}:** "
            + ", ".join(f"[{name}](#{name.lower()}{_again(name, functions)})" for name in names)
        )
    parts.append("## Functions")
    for name, function in functions.items():
        parts += [f"### {name}", _call(f"sk.{name}", function), _as_markdown(function)]
    parts += ["## Classes", "Every `Result` below has these methods too.", *_members(Result)]
    for name, kind in classes.items():
        note = ["It is a `Result`."] if issubclass(kind, Result) else []
        parts += [f"### {name}", _as_markdown(kind), *note, *_members(kind)]
    return "\n\n".join(parts) + "\n"


def _again(name: str, functions: dict[str, Any]) -> str:
    """`Plan` comes after `plan`, and GitHub numbers a heading that it has seen."""
    return "-1" if name not in functions and name.lower() in functions else ""


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
