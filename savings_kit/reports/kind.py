"""All that reports, schedules, the history and the command line need to know of one analysis."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from savings_kit.option_declaration import Option, declared
from savings_kit.results import Gated

Figures = Mapping[str, Any]  # a result's `to_dict()`
Parameters = Mapping[str, Any]


def _stated_seed(result: Figures, _parameters: Parameters) -> int | None:
    return result.get("seed")


def _nothing_to_check(_result: Gated, _parameters: Parameters) -> None:
    return None


@dataclass(frozen=True, kw_only=True)
class Kind:
    """A kind of report. Its notebook is the one of the same name in notebooks/."""

    title: str  # of its page
    summary: str  # of its command
    compute: Callable[..., Gated]  # takes the source, and then the options
    groups: tuple[type, ...]  # of options, which become its flags, its keys and its notebook's parameters
    usual: Mapping[str, str]  # the parameters that its notebook lists first, each with an example

    source_name: str = "FILE"
    needs_source: bool = True
    stores_runs: bool = False  # a DataFrame may be its source, and is kept in the report
    takes_one_arm: bool = False  # its runs need name no arm
    streams: bool = False  # a folder stands for its files
    check_matches: Callable[[Gated, Parameters], None] = _nothing_to_check  # where a pattern gave the files
    follows_clock_with: str | None = None  # given this option and no `as_of`, it is of the day it is made

    headline: Callable[[Figures, str], Figures]  # its fields for the history, from the result and the answer
    seed: Callable[[Figures, Parameters], int | None] = _stated_seed

    @cached_property
    def options(self) -> Mapping[str, Option]:
        return {name: option for group in self.groups for name, option in declared(group).items()}

    @property
    def has_window(self) -> bool:
        """Whether it takes `since` and `until`, so that a report also takes `days`."""
        return "until" in self.options

    @property
    def parameters(self) -> set[str]:
        """The options, and what becomes an option before the notebook runs."""
        return {*self.options, "days"} if self.has_window else set(self.options)

    def result(self, parameters: Parameters) -> Gated:
        options = {name: value for name, value in parameters.items() if name in self.options}
        return self.compute(parameters.get("source"), **options)
