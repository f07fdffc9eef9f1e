"""Shares independent pieces of work among threads. Which thread does a piece never changes its result."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from thetahat.spec.errors import ModelError

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Piece = TypeVar("Piece")


def thread_count() -> int:
    """THETAHAT_THREADS if it is set, and otherwise the number of cores that this process may use."""
    asked = os.environ.get("THETAHAT_THREADS")
    if not asked:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not asked.isdecimal() or int(asked) < 1:
        raise ModelError(f"THETAHAT_THREADS must be a whole number from 1, not {asked!r}.")
    return int(asked)


@cache
def _pool() -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max(os.cpu_count() or 1, 2), thread_name_prefix="thetahat")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # the parent's threads do not exist in the child


def share(work: Callable[[Piece], object], pieces: Sequence[Piece]) -> None:
    """Calls `work` on every piece. The caller works too, so a busy pool only slows it down."""
    waiting = list(reversed(pieces))

    def drain() -> None:
        while waiting:
            try:
                piece = waiting.pop()
            except IndexError:
                return
            work(piece)

    helpers = [_pool().submit(drain) for _ in range(min(thread_count(), len(pieces)) - 1)]
    try:
        drain()
    finally:
        # Also on Ctrl-C: no thread may still be writing when the caller's arrays are freed.
        waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
