"""What each arm's models cost, so that a blank of a dear or unpriced model does not take its arm's mean."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from savings_kit.io.streamed import MODEL, RecordCells
from savings_kit.io.tables import ids
from savings_kit.stats.arrays import Floats
from savings_kit.streams.sums import Groups


@dataclass
class ModelCosts:
    """Sums by arm, model and quantity."""

    sums: Counter[tuple[str, str, str]] = field(default_factory=Counter)

    @classmethod
    def of(cls, cells: RecordCells, cost: Floats, arms: pa.DictionaryArray) -> "ModelCosts":
        found, column = cls(), next(iter(cells.unread(MODEL.__contains__).values()), None)
        if column is None:
            return found
        models = column.dictionary_encode()
        names = [(name or "").strip() for name in ids.as_text(models.dictionary).to_pylist()]
        codes = models.indices.fill_null(len(names))
        groups = Groups(pa.DictionaryArray.from_arrays(codes, [*names, ""]), arm=arms.indices.to_numpy())
        blanks = groups.count(is_blank := np.isnan(cost))
        total = groups.sum(np.where(is_blank, 0, cost) if blanks.any() else cost)
        for row in groups.table({"blanks": blanks, "known": groups.rows - blanks, "cost": total}).to_pylist():
            for quantity in ("blanks", "known", "cost") if row["name"] else ():
                found.sums[arms.dictionary[row["arm"]].as_py(), row["name"], quantity] += row[quantity]
        return found

    def add(self, other: "ModelCosts") -> None:
        self.sums.update(other.sums)

    def of_blanks(self, arm: str, count: int) -> float:
        """What so many of an arm's blanks cost at their models' means: infinite where a model has none."""
        if not count:
            return 0.0
        own: Counter[tuple[str, str]] = Counter()
        for (name, model, quantity), value in self.sums.items():
            if name in (arm, ""):  # a call may leave its arm to the request's other calls
                own[model, quantity] += value
        blanks = {model: value for (model, quantity), value in own.items() if quantity == "blanks" and value}
        if not all(own[model, "known"] for model in blanks):
            return math.inf
        cost = sum(number * own[model, "cost"] / own[model, "known"] for model, number in blanks.items())
        return cost * count / max(count, sum(blanks.values()))
