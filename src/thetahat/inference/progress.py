"""A progress bar for long work, shown only to a person who is watching."""

import sys
import time
from collections.abc import Iterator, Sequence

_QUIET_SECONDS = 1.0


def batches(total: int, most: int, label: str) -> Iterator[int]:
    """The sizes of the batches that make up `total`. Ctrl-C takes effect between them at the latest."""
    sizes: Sequence[int] = [min(most, total - first) for first in range(0, total, most)]
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    began, done, bar = time.monotonic(), 0, None
    try:
        for size in sizes:
            if bar is None and watched and time.monotonic() - began > _QUIET_SECONDS:
                from tqdm.auto import tqdm

                bar = tqdm(total=total, initial=done, desc=label, leave=False)
            yield size
            done += size
            if bar is not None:
                bar.update(size)
    finally:
        if bar is not None:
            bar.close()
