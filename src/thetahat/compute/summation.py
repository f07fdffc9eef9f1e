"""The one interface of every way to add up a function of the rows.

- `RowSum`: a compiled kernel, over the rows or over fewer weighted ones with exactly the same sum.
- `Sums`: several of those, each over some of the rows.
- `DeviceSum`: JAX.
- `PartitionSum`: Dask's workers.
- `BinnedSum`: the nodes of bins. It alone is approximate.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from thetahat.spec.types import Floats, Ints

Derivatives = tuple[Floats, Floats, Floats]  # values, gradients and Hessians, one of each per point


class Summation(ABC):
    approximate = False

    @abstractmethod
    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives: ...

    @abstractmethod
    def totals(self, points: Floats) -> Floats:
        """The values alone."""

    def refine(self, point: Floats) -> bool:
        """If it is approximate and too coarse at this point, makes it finer, and says that it did."""
        return False


def _added(parts: Iterable[Derivatives]) -> Derivatives:
    values, gradients, hessians = (np.sum(own, axis=0) for own in zip(*parts))
    return values, gradients, hessians


class Sums(Summation):
    def __init__(self, parts: Sequence[Summation]) -> None:
        self._parts = parts

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        return _added(part.derivatives(points) for part in self._parts)

    def totals(self, points: Floats) -> Floats:
        return np.sum([part.totals(points) for part in self._parts], axis=0)


def _derivatives_of(points: Floats, part: Summation) -> Derivatives:
    return part.derivatives(points)


def _totals_of(points: Floats, part: Summation) -> Floats:
    return part.totals(points)


class PartitionSum(Summation):
    """`on_each` applies a function to each partition's own sum, wherever that partition is."""

    def __init__(self, on_each: Callable[[Callable[[Summation], Any]], list[Any]]) -> None:
        self._on_each = on_each

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        return _added(self._on_each(partial(_derivatives_of, points)))

    def totals(self, points: Floats) -> Floats:
        return np.sum(self._on_each(partial(_totals_of, points)), axis=0)
