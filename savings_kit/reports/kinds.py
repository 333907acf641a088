"""The kinds of report: what each computes, and from which parameters."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from savings_kit.auditing.audit import audit
from savings_kit.comparison.compare import compare
from savings_kit.comparison.settings import CompareOptions
from savings_kit.results import Result


@dataclass(frozen=True)
class Kind:
    """`compute` takes the source and then `options`. `inputs` are the options that name files."""

    title: str
    compute: Callable[..., Result]
    options: Collection[str]
    inputs: tuple[str, ...] = ()
    needs_source: bool = True

    def result(self, parameters: Mapping[str, Any]) -> Result:
        options = {name: value for name, value in parameters.items() if name in self.options}
        return self.compute(parameters.get("source"), **options)


KINDS = {
    "comparison": Kind("Does the variant save money?", compare, CompareOptions.__annotations__),
    "audit": Kind(
        "Is the quoted saving true?",
        audit,
        ("claim", "claim_of", "cases", "exclude", *CompareOptions.__annotations__),
        inputs=("exclude",),
    ),
}
