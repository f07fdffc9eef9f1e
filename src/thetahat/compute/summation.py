"""The one interface of every way to add up a function of the rows.

- `RowSum`: a compiled kernel, over the rows or over fewer weighted ones with exactly the same sum.
- `Sums`: several of those, each over some of the rows.
- `DeviceSum`: JAX.
- `PartitionSum`: Dask's workers.
- `BinnedSum`: the nodes of bins. It alone is approximate.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any

import numpy as np

from thetahat.spec.types import Floats, Ints

Derivatives = tuple[Floats, Floats, Floats]  # values, gradients and Hessians, one of each per point


def impossible(points: Floats) -> Derivatives:
    """The derivatives where there is no likelihood, to be filled in at the points that have one."""
    return np.full(len(points), -np.inf), np.zeros(points.shape), np.zeros((*points.shape, points.shape[1]))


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


class Sums(Summation):
    def __init__(self, parts: Sequence[Summation]) -> None:
        self._parts = parts

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        found = zip(*(part.derivatives(points) for part in self._parts))
        values, gradients, hessians = (np.sum(own, axis=0) for own in found)
        return values, gradients, hessians

    def totals(self, points: Floats) -> Floats:
        return np.sum([part.totals(points) for part in self._parts], axis=0)


class PartitionSum(Summation):
    """`total` adds up a function of each partition's own sum, wherever that partition is."""

    def __init__(self, total: Callable[[Callable[[Summation], Any]], Any]) -> None:
        self._total = total

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        return self._total(methodcaller("derivatives", points))  # type: ignore[no-any-return]

    def totals(self, points: Floats) -> Floats:
        return self._total(methodcaller("totals", points))
