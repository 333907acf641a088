"""The public functions for call-level usage."""

from dataclasses import replace
from typing import Literal, Unpack

import pandas as pd

from savings_kit import checks
from savings_kit.io import jobs
from savings_kit.io.calls import sums
from savings_kit.io.calls.table import CallSource, load_calls
from savings_kit.io.costs import pricing
from savings_kit.io.provenance import Provenance
from savings_kit.option_declaration import lists_options, refuse_unknown
from savings_kit.options import CallOptions


@lists_options
def read_calls(source: CallSource, **options: Unpack[CallOptions]) -> pd.DataFrame:
    """Read records of model calls: LiteLLM logs, OpenTelemetry spans, OpenAI or Anthropic replies, or a table.

    For a tool's records, ``columns={"run_id": NAME}`` names the field or attribute that holds each call's run.

    Args:
        source: A file, a folder or a pattern, a list of those, a list of records as dictionaries, or a DataFrame.
        **options: Those of `CallOptions`.

    Returns:
        A DataFrame with one row for each call. `call_id`, `run_id`, `case`, `arm`, `repeat` and `purpose` say what
        it belongs to. The other columns are `model`, `provider`, `started_at`, `status` ("ok", "error" or
        "cached"), the token counts, `cost` and `cost_basis`. What a record does not give is missing, and not zero.

    Raises:
        InputError: A file cannot be read, holds no model calls, or has a value that is not valid.
        ConfigurationError: An option or the type of the source is not valid, or a call is counted twice.

    Examples:
        >>> import savings_kit as sk
        >>> import pandas as pd
        >>> log = pd.DataFrame({"run_id": ["a"], "model": ["small"], "input_tokens": [2000], "output_tokens": [200]})
        >>> calls = sk.read_calls(log, prices={"small": {"input": 1, "output": 5}})  # invented prices
        >>> calls[["run_id", "cost", "cost_basis"]]
          run_id   cost cost_basis
        0      a  0.003   computed
    """
    refuse_unknown(CallOptions, options)
    calls = pricing.apply(
        load_calls(source, options), options.get("prices"), options.get("reprice"), None, "call"
    )
    return Provenance.of(calls).mark(calls)


def sum_calls(calls: CallSource, *, by: Literal["run", "purpose"] = "run") -> pd.DataFrame:
    """Add up the tokens and costs of model calls, for each run or for each purpose.

    Args:
        calls: A table from `read_calls`, or anything that `read_calls` takes.
        by: "run" gives a row for each run, with a judge's calls in rows of their own. "purpose" gives a row for
            each of production, comparison, shadow, eval and judge that has any calls.

    Returns:
        A DataFrame with the number of `calls` and the sums of their tokens and `cost`. A sum is missing if any of
        its parts is; `known_cost` adds up the costs that are known, and `calls_without_cost` counts the others.
        `cached_calls` counts the replies from a response cache. `cost_basis` is "computed" if any cost was
        computed from prices, and otherwise "reported".

    Raises:
        InputError: The calls cannot be read.
        ConfigurationError: `by` or the type of `calls` is not valid, or a call is counted twice.

    Examples:
        >>> import savings_kit as sk
        >>> import pandas as pd
        >>> calls = pd.DataFrame({"run_id": ["a", "a", "b", "b"], "cost": [0.01, 0.02, 0.04, None]})
        >>> sk.sum_calls(calls)[["run_id", "calls", "cost", "known_cost"]]
          run_id  calls  cost  known_cost
        0      a      2  0.03        0.03
        1      b      2   NaN        0.04
    """
    table = load_calls(calls, {})
    if checks.choice("by", by, ("run", "purpose")) == "run":
        result = sums.summed(table, ["run_id", "case", "arm", "repeat", "purpose"]).reset_index()
    else:
        result = sums.summed(table, ["purpose"])
        result = result.loc[[name for name in jobs.PURPOSES if name in result.index]].reset_index()
    return replace(Provenance.of(table), input_is_apart=True).mark(result)
