"""Cases from a pydantic-evals dataset, graded by pydantic-evals itself."""

import contextlib
import copy
import dataclasses
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_evals import Case, Dataset, evaluators
from yaml import YAMLError

from savings_kit import checks
from savings_kit.errors import InputError
from savings_kit.io import files
from savings_kit.io.importers.batch import error_type
from savings_kit.results import Finding
from savings_kit.runner.arms import Cases
from savings_kit.runner.outcome import Outcome

_BLIND = (evaluators.IsInstance, evaluators.MaxDuration, evaluators.MaxModelRequests, evaluators.MaxToolCalls)
_JUDGES = (evaluators.LLMJudge, evaluators.GEval, evaluators.StructuredJudge)


@dataclass(frozen=True)
class EvalCase:
    """`case` holds the dataset's evaluators as well as its own."""

    case: Case[Any, Any, Any]

    async def grade(self, answer: Callable[[Any], Awaitable[Any]]) -> Outcome:
        """A run passes if every assertion holds and every score is a full 1."""
        case, raised = self._copy(), []

        async def task(inputs: Any) -> Any:
            try:
                output = await answer(inputs)
            except Exception as error:
                raised.append(error)  # `evaluate` would keep only its message
                raise
            case.expected_output = _like(output, case.expected_output)
            return output

        report = await Dataset(name="comparison", cases=[case]).evaluate(task, progress=False)
        if raised:
            raise raised[0]
        failures = report.failures or report.cases[0].evaluator_failures
        if failures:
            return Outcome(None, status="error", reason=f"ungraded: {error_type(failures[0].error_message)}")
        results = [*report.cases[0].assertions.values(), *report.cases[0].scores.values()]
        return Outcome(all(result.value >= 1 for result in results) if results else None)

    def _copy(self) -> Case[Any, Any, Any]:
        return _with(self.case, self.case.evaluators)

    def __deepcopy__(self, memo: dict[int, Any]) -> "EvalCase":
        """An evaluator may hold a client, which must be shared."""
        case = self._copy()
        case.inputs = copy.deepcopy(case.inputs, memo)
        return EvalCase(case)


def _with(case: Case[Any, Any, Any], graders: Sequence[Any]) -> Case[Any, Any, Any]:
    return dataclasses.replace(case, evaluators=tuple(graders))  # type: ignore[arg-type]


def _like(output: Any, expected: Any) -> Any:
    """A file holds a structured expectation as a plain mapping, which equals no model."""
    if isinstance(expected, dict) and (isinstance(output, BaseModel) or dataclasses.is_dataclass(output)):
        with contextlib.suppress(ValidationError):
            return TypeAdapter(type(output)).validate_python(expected)
    if isinstance(expected, list) and isinstance(output, list) and len(expected) == len(output):
        return list(map(_like, output, expected))
    return expected


def read_cases(source: Any, most: int, evaluator_types: Sequence[Any]) -> Cases:
    dataset = source if isinstance(source, Dataset) else _read(source, evaluator_types)
    place = "the dataset" if dataset is source else source
    cases = {}
    for number, case in enumerate(dataset.cases[:most], 1):
        name, graders = case.name or f"Case {number}", [*case.evaluators, *dataset.evaluators]
        if case.expected_output is not None and all(isinstance(each, _BLIND) for each in graders):
            graders.append(evaluators.EqualsExpected())
        if (
            all(isinstance(each, evaluators.EqualsExpected) for each in graders)
            and case.expected_output is None
        ):
            raise InputError(
                f"{place}: the case {name!r} expects nothing. Give it an expected_output or an evaluator."
            )
        if name in cases:
            raise InputError(f"{place}: two cases are called {name!r}. Rename one.")
        cases[name] = EvalCase(_with(case, graders))
    if not cases:
        raise InputError(f"{place}: there are no cases in it. Add some.")
    findings = []
    if len(dataset.cases) > most:
        findings.append(
            Finding("cases_left_out", f"These are the first {most:,} of {len(dataset.cases):,} cases.")
        )
    if any(isinstance(each, _JUDGES) for case in cases.values() for each in case.case.evaluators):
        text = "A model judges the runs. Its spend is in neither the costs nor the budget."
        findings.append(Finding("judge_not_counted", text))
    return Cases(cases, findings)


def _read(source: files.PathLike, evaluator_types: Sequence[Any]) -> Dataset[Any, Any, Any]:
    path = files.local_path(source)
    text = files.decode(files.read_bytes(path), str(path))
    form: Any = "json" if files.suffix(path) == ".json" else "yaml"
    try:
        return Dataset[Any, Any, Any].from_text(text, form, evaluator_types, default_name=path.stem)
    except ValidationError as error:
        first = error.errors()[0]
        why = f"{checks.listing(['.'.join(map(str, first['loc']))])}: {first['msg']}"
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        why = "it is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")
    except ExceptionGroup as group:
        why = str(group.exceptions[0]).rstrip(".")
    except (ValueError, RecursionError) as error:
        why = str(error).rstrip(".")
    raise InputError(f"{path}: this is not a pydantic-evals dataset that can be read ({why}). Correct it.")
