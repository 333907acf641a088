"""Notice users, teams and the like who were assigned whole though nobody said so, and conversations that were not.

Each column's users with the lowest hashes are kept, with all their requests. That sample is the same however the
records are cut into chunks, and holds no name.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit.findings import Finding, with_cure
from savings_kit.io.streamed import RecordCells
from savings_kit.io.tables import ids
from savings_kit.io.tables.table import plain_array
from savings_kit.stats.arrays import Floats, Ints
from savings_kit.streams.repeats import hashes_of

_SAMPLE = 5000  # users of each column
_FEWEST_CHANGES = 7  # of arm that chance would give. To see none of 7 happens once in a thousand times
_MOST_SEEN = 0.1  # of those changes
_FEW_SPLIT = 0.01  # of the held-out runs
_KEYS = ["user", "arm", "cluster"]


@dataclass
class Users:
    """By heading, the hashes of the `_KEYS` and their `rows`."""

    samples: dict[str, pd.DataFrame] = field(default_factory=dict)

    @classmethod
    def of(cls, cells: RecordCells, is_wanted: Callable[[str], bool], arms: pa.DictionaryArray) -> "Users":
        columns = cells.unread(is_wanted)
        return cls({heading: _sample(cells, plain_array(each), arms) for heading, each in columns.items()})

    def add(self, other: "Users") -> None:
        for heading, sample in other.samples.items():
            both = _counted(pd.concat([self.samples[heading], sample])) if heading in self.samples else sample
            self.samples[heading] = both[both["user"].isin(np.unique(both["user"])[:_SAMPLE])]

    def findings(self, *, has_clusters: bool) -> list[Finding]:
        whole = [
            (sample["user"].nunique(), heading)
            for heading, sample in self.samples.items()
            if _keep_to_one_arm(sample.assign(rows=1) if has_clusters else sample)
        ]
        if not whole:
            return []
        name = min(whole)[1]
        text = (
            f"Requests with the same {name} are in the same arm, and were counted as unrelated, so the "
            "ranges may be far too narrow."
        )
        return [with_cure("clusters_ignored", text, f'Give cluster="{name}" or --cluster {name}.')]

    def about_single_turns(self) -> list[Finding]:
        """The doubt of a holdout whose conversations lie in both arms."""
        split = [heading for heading, sample in self.samples.items() if _are_split(sample)]
        if not split:
            return []
        text = (
            f"Runs with the same {min(split)} are in both arms. A turn that is held out alone misses its "
            "conversation's cache, which can read as a saving."
        )
        cure = (
            f'Ask the policy about whole conversations, and give cluster="{min(split)}". If their runs share no '
            "prompt, accept this."
        )
        return [with_cure("clusters_ignored", text, cure)]


def user_columns(cells: RecordCells, is_wanted: Callable[[str], bool]) -> dict[str, pa.Array]:
    """The unread columns of users, teams and the like, as text."""
    return {heading: ids.as_text(plain_array(each)) for heading, each in cells.unread(is_wanted).items()}


def _sample(cells: RecordCells, column: pa.Array, arms: pa.DictionaryArray) -> pd.DataFrame:
    coded = column.dictionary_encode(null_encoding="encode")
    names = ids.without_point_zero(pc.utf8_trim_whitespace(ids.as_text(coded.dictionary))).fill_null("")
    hashes, index = hashes_of(names), coded.indices.to_numpy()
    is_named = pc.not_equal(names, "").to_numpy(zero_copy_only=False)
    highest = np.unique(hashes[is_named])[:_SAMPLE].max(initial=0)
    rows = np.flatnonzero((is_named & (hashes <= highest))[index])
    arm = hashes_of(arms.dictionary)[arms.indices.to_numpy()[rows]]
    seen = {"user": hashes[index[rows]], "arm": arm, "rows": 1}
    seen["cluster"] = _hashes(cells, "cluster", rows) if "cluster" in cells else 0
    return _counted(pd.DataFrame(seen))


def _hashes(cells: RecordCells, name: str, rows: Ints) -> Ints:
    texts, index = cells.distinct(name)
    return hashes_of(pa.array(texts, pa.large_string()))[index[rows]]


def _counted(seen: pd.DataFrame) -> pd.DataFrame:
    return seen.groupby(_KEYS, as_index=False, sort=False)[["rows"]].sum()


def _by_arm(sample: pd.DataFrame) -> Floats:
    """The rows of each user in each arm."""
    return sample.groupby(["user", "arm"])["rows"].sum().unstack(fill_value=0).to_numpy(float)


def _are_split(sample: pd.DataFrame) -> bool:
    """Whether more than a few of the smaller arm's runs have a conversation in the other arm too."""
    counts = _by_arm(sample)
    if len(counts) < 2 or counts.shape[1] < 2:  # one value for all is a placeholder
        return False
    smaller = counts[:, counts.sum(axis=0).argmin()]
    return bool(smaller[counts.all(axis=1)].sum() > _FEW_SPLIT * smaller.sum())


def _keep_to_one_arm(sample: pd.DataFrame) -> bool:
    """Whether two requests of one user are in different arms far less often than any two requests are."""
    counts = _by_arm(sample)
    rows = counts.sum(axis=1)
    if len(counts) <= counts.shape[1] or rows.sum() < 1.1 * len(counts):
        return False
    seen = (rows - (counts**2).sum(axis=1) / rows).sum()
    by_chance = (rows - 1).sum() * (1 - ((counts.sum(axis=0) / rows.sum()) ** 2).sum())
    return bool(by_chance >= _FEWEST_CHANGES and seen <= _MOST_SEEN * by_chance)
