"""A progress bar for long work, shown only to a person who is watching."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_QUIET_SECONDS = 1.0


class _Bar:
    def __init__(self, label: str, total: int | None) -> None:
        self._label, self._total, self._done, self._began = label, total, 0, time.monotonic()
        self.shown: Any = None

    def advance(self, count: int) -> None:
        self._done += count
        if self.shown is not None:
            self.shown.update(count)
        elif time.monotonic() - self._began > _QUIET_SECONDS and _is_watched():
            from tqdm.auto import tqdm

            unit = "it" if self._total else " steps"
            self.shown = tqdm(total=self._total, initial=self._done, desc=self._label, unit=unit, leave=False)


_current: ContextVar[_Bar | None] = ContextVar("progress", default=None)


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def counting_steps(label: str) -> Iterator[None]:
    """Shows each `step` of the work inside, unless that is part of other such work."""
    token = _current.set(bar := _current.get() or _Bar(label, None))
    try:
        yield
    finally:
        _current.reset(token)
        if _current.get() is None and bar.shown is not None:
            bar.shown.close()


def step() -> None:
    if bar := _current.get():
        bar.advance(1)


def batches(total: int, most: int, label: str) -> Iterator[int]:
    """The sizes of the batches that make up `total`. Ctrl-C takes effect between them at the latest."""
    sizes: Sequence[int] = [min(most, total - first) for first in range(0, total, most)]
    bar = _Bar(label, total)
    try:
        for size in sizes:
            bar.advance(0)
            yield size
            bar.advance(size)
    finally:
        if bar.shown is not None:
            bar.shown.close()
