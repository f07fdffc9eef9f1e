"""Keeps BLAS to one thread.

Its threads gain nothing on small products, and spin for a while after each. That takes the cores from this package's
own threads, and on a busy machine it makes every call wait.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_lock, _users = threading.Lock(), list[list[int]]()  # for each caller in `one_thread`, the numbers to go back to


@cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401 (SciPy has a BLAS of its own, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set(counts: list[int]) -> None:
    for library, count in zip(_libraries(), counts):
        library.set_num_threads(count)


@contextmanager
def one_thread() -> Iterator[None]:
    with _lock:
        _users.append(_users[0] if _users else [library.num_threads for library in _libraries()])
        if len(_users) == 1:
            _set([1] * len(_users[0]))
    try:
        yield
    finally:
        with _lock:
            usual = _users.pop()
            if not _users:
                _set(usual)
