"""The progress bar: shown only once the work has proved slow, and gone when it is done."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

DELAY_SECONDS = 1.5
IN_BACKGROUND = "savings_kit background"  # the name of a thread that has no cell to show a bar in

Tick = Callable[[int], object]  # told how much more is done


@contextmanager
def bar(label: str, total: int | None, unit: str, *, is_shown: bool = True) -> Iterator[Any]:
    """In Jupyter it is a widget, since text on standard error leaves a red band."""
    kind: Any = tqdm
    if in_jupyter := "ipykernel" in sys.modules:
        from tqdm.notebook import tqdm as widget

        kind, is_shown = widget, is_shown and threading.current_thread().name != IN_BACKGROUND
    with kind(
        desc=label,
        total=total,
        unit=f" {unit}",
        unit_scale=total is None or total >= 100_000,
        delay=DELAY_SECONDS,
        mininterval=0.2 if in_jupyter or sys.stderr.isatty() else 2,
        leave=False,
        disable=not is_shown,
    ) as shown:
        try:
            yield shown
        finally:
            shown.total = None  # a widget that ends short of its total stays, in red
