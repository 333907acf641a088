"""One spelling for an ID that is a whole number. A column with a blank is often saved as floats, so 12 becomes 12.0."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

COLUMNS = ("case", "repeat", "run_id", "tenant", "cluster", "request", "call_id", "job_id", "parent_id")


def as_text(array: pa.Array) -> pa.Array:
    """Arrow alone writes a large whole float with an exponent."""
    if pa.types.is_floating(array.type):
        with suppress(pa.ArrowInvalid):  # some are not whole
            array = array.cast(pa.int64())
    return array.cast(pa.large_string())


def without_point_zero(texts: pa.Array) -> pa.Array:
    """Beside an ID such as 1.1, the point is part of the name, and 1.0 stays."""
    characters = np.frombuffer(texts.buffers()[2] or b"", np.uint8)  # far faster to search than each ID
    if not (characters == ord(".")).any() or not pc.any(pc.ends_with(texts, ".0")).as_py():
        return texts
    whole = pc.replace_substring_regex(texts, r"^(0|-?[1-9]\d*)\.0$", r"\1")
    return texts if pc.any(pc.match_substring_regex(whole, r"^\d+\.\d+$")).as_py() else whole
