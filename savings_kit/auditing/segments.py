"""The comparison for each value of a column, with the chance of any false claim among them held."""

from collections.abc import Mapping

import pandas as pd

from savings_kit import schema
from savings_kit.comparison.compare import Comparison, analyse
from savings_kit.errors import ConfigurationError
from savings_kit.results import UNDEFINED
from savings_kit.stats.multiplicity import confidence_of_each

MOST_SEGMENTS = 50
BLANK = "(blank)"


def compare_by(whole: Comparison, by: str) -> dict[str, Comparison]:
    runs, settings = whole.paired.runs, whole.settings
    column = next((name for name in runs.columns if schema.plain_name(name) == schema.plain_name(by)), None)
    if column is None:
        raise ConfigurationError(f"These runs have no column {by!r} to go by. Keep it when you read them.")
    labels = runs[column].astype("string").fillna(BLANK)
    if (count := labels.nunique()) > MOST_SEGMENTS:
        raise ConfigurationError(
            f"{by!r} has {count:,} values, and at most {MOST_SEGMENTS} can be judged together. Group them first."
        )
    if not (runs["arm"].groupby(labels).nunique() == 2).any():
        raise ConfigurationError(
            f"No value of {by!r} ran on both versions, so none can be compared. Is it what differs between them?"
        )
    each = settings.with_rule(confidence=confidence_of_each(settings.rule.confidence, count))
    return {str(label): analyse(part, each) for label, part in runs.groupby(labels)}


def table(segments: Mapping[str, Comparison]) -> pd.DataFrame:
    def row(label: str, result: Comparison) -> dict[str, object]:
        verdict = result.verdict
        cells = {"segment": label, "cases": result.cases, "reason": verdict.reason}
        cells |= {"cost": verdict.cost, "quality": verdict.quality, "confidence": result.confidence}
        for name in ("relative_cost_per_success", "relative_cost_per_run", "pass_rate", "score"):
            change = getattr(result.change, name, UNDEFINED)
            ends = {name: change.value, f"{name}_low": change.low, f"{name}_high": change.high}
            cells |= {key: float("nan") if value is None else value for key, value in ends.items()}
        return cells

    return pd.DataFrame([row(*each) for each in segments.items()])
