"""The public functions for call-level usage."""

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
    """One row a model call, from LiteLLM logs, OpenTelemetry spans, OpenAI or Anthropic replies, or a plain table.

    `source` is a file, folder or pattern, a list of those, a list of records, or a DataFrame. The options are those
    of `read_runs`. For a tool's records, `columns={"run_id": NAME}` names the field or attribute that holds the run.
    """
    refuse_unknown(CallOptions, options)
    calls = pricing.apply(
        load_calls(source, options), options.get("prices"), options.get("reprice"), {}, "call"
    )
    return Provenance.of(calls).mark(calls)


def sum_calls(calls: CallSource, *, by: Literal["run", "purpose"] = "run") -> pd.DataFrame:
    """Calls summed by run, or by purpose: production, comparison, shadow, eval and judge.

    `cost` is unknown where any call's is; `known_cost` is the sum of the rest. A judge's calls get rows of their own.
    """
    table = load_calls(calls, {})
    if checks.choice("by", by, ("run", "purpose")) == "run":
        result = sums.summed(table, ["run_id", "case", "arm", "repeat", "purpose"]).reset_index()
    else:
        result = sums.summed(table, ["purpose"])
        result = result.loc[[name for name in jobs.PURPOSES if name in result.index]].reset_index()
    return Provenance.of(table).attach(result)
