"""The progress bar: on standard error, and only once the work has proved slow."""

import sys
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

DELAY_SECONDS = 1.5

Tick = Callable[[int], object]  # told how much more is done


def bar(label: str, total: int | None, unit: str) -> Any:
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        desc=label,
        total=total,
        unit=f" {unit}",
        unit_scale=total is None or total >= 100_000,
        delay=DELAY_SECONDS,
        mininterval=0.2 if watched else 2,
        leave=False,
    )
