"""The summaries of a response that families build their starting values from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thetahat.spec.types import Flags, Floats, Ints, Value


class Held(NamedTuple):
    """A start that the search leaves where it is and then verifies: an edge, a non-smooth point or a limit."""

    value: Value


def off_the_ends(share: Value, trials: Value) -> Value:
    """A share of successes, moved half a trial inwards if it is 0 or 1."""
    return np.minimum(np.maximum(share, 0.5 / trials), 1 - 0.5 / trials)


@dataclass(frozen=True)
class Sample:
    """One data set, or many end to end between `bounds`. Each summary is a number, or one per data set."""

    y: Floats
    bounds: Ints
    weights: Floats | None = None
    known: Mapping[str, Value] = field(default_factory=dict)
    censored_edges: tuple[Value, Value] | None = None

    def given(self, name: str, otherwise: Value) -> Value:
        """The typical value of a parameter that is not estimated, or that the user gave a start for."""
        return self.known.get(name, otherwise)

    def of(self, values: Floats) -> Sample:
        """The same rows with other values."""
        return Sample(values, self.bounds, self.weights, self.known)

    def only(self, keep: Flags) -> Sample:
        """Leaves rows out of every summary, by giving them no weight and the largest value."""
        weights = keep.astype(float) if self.weights is None else self.weights * keep
        return replace(self, y=np.where(keep, self.y, self.by_row(self.maximum)), weights=weights)

    def within(self, keep: Flags) -> Sample:
        """The same, but with the extremes too taken from the rows that are kept, of which there must be some."""
        low = self._reduce(np.minimum, np.where(keep, self.y, np.inf))
        high = self._reduce(np.maximum, np.where(keep, self.y, -np.inf))
        return replace(self.only(keep), y=np.clip(self.y, self.by_row(low), self.by_row(high)))

    def by_row(self, summary: Value) -> Value:
        return (
            summary if isinstance(summary, float) or np.ndim(summary) == 0 else np.repeat(summary, np.diff(self.bounds))
        )

    @property
    def _is_one_column(self) -> bool:
        return len(self.bounds) == 2 and self.y.ndim == 1

    def _reduce(self, ufunc: np.ufunc, values: Value) -> Value:
        return ufunc.reduce(values) if len(self.bounds) == 2 else ufunc.reduceat(values, self.bounds[:-1])

    @cached_property
    def count(self) -> Value:
        if self.weights is not None:
            return self._reduce(np.add, self.weights)
        return self.y.shape[-1] if len(self.bounds) == 2 else np.diff(self.bounds)

    @property
    def is_small(self) -> bool:
        """Whether a data set has so few rows that chance can raise extra peaks, which are then cheap to look for."""
        return bool(np.min(self.count) <= 50)

    def average(self, values: Value) -> Value:
        return self._reduce(np.add, values if self.weights is None else values * self.weights) / self.count

    @cached_property
    def mean(self) -> Value:
        return self.average(self.y)

    def deviation(self, centre: Value) -> Value:
        """The root mean square distance from `centre`."""
        return np.sqrt(self.average(np.square(self.y - self.by_row(centre))))

    @cached_property
    def sd(self) -> Value:
        """The standard deviation or, where all values are equal, a stand-in of their size."""
        return self.deviation(self.mean) + self._stand_in

    @property
    def edges(self) -> tuple[Value, Value]:
        """The highest that the lower end of the support can be, and the lowest that the upper end can be."""
        return self.censored_edges or (self.minimum, self.maximum)

    @property
    def width(self) -> Value:
        """The range or, where all values are equal, a stand-in of their size."""
        return self.maximum - self.minimum + self._stand_in

    @property
    def _stand_in(self) -> Value:
        if self._is_one_column and self.y[0] != self.y[-1]:
            return 0.0
        return (self.minimum == self.maximum) * (abs(self.minimum) + (self.minimum == 0))

    @cached_property
    def minimum(self) -> Value:
        return self.y[self.y.argmin()] if self._is_one_column else self._reduce(np.minimum, self.y)

    @cached_property
    def maximum(self) -> Value:
        return self.y[self.y.argmax()] if self._is_one_column else self._reduce(np.maximum, self.y)

    @cached_property
    def _ranked(self) -> tuple[Floats, Floats | None]:
        if len(self.bounds) == 2 and self.weights is None:
            return np.sort(self.y), None
        order = np.lexsort((self.y, np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))))
        return self.y[order], np.cumsum(np.ones(len(order)) if self.weights is None else self.weights[order])

    def quantile(self, share: float) -> Value:
        """The value with that share of the weight below it, midway where that falls between two rows."""
        values, running = self._ranked
        if running is None:
            place = share * len(values)
            return 0.5 * (values[max(int(np.ceil(place)) - 1, 0)] + values[min(int(place), len(values) - 1)])
        first, last = self.bounds[:-1], self.bounds[1:] - 1
        target = running[last] - (1 - share) * self.count
        below, above = (np.clip(running.searchsorted(target, side), first, last) for side in ("left", "right"))
        middle = 0.5 * (values[below] + values[above])
        return middle[0] if len(middle) == 1 else middle

    def widest_gaps(self, count: int) -> Floats:
        """The middles of the emptiest stretches of one data set, not counting the thinning of its tails."""
        values, running = self._ranked
        below = (np.arange(1, len(values) + 1) if running is None else running)[:-1]
        widest = np.sort(np.argsort(np.diff(values) * below * (self.count - below))[-count:])
        return 0.5 * (values[widest] + values[widest + 1])

    @cached_property
    def median(self) -> Value:
        return self.quantile(0.5)

    @cached_property
    def half_iqr(self) -> Value:
        """Half the distance between the quartiles, or the standard deviation where they coincide."""
        half = 0.5 * (self.quantile(0.75) - self.quantile(0.25))
        return half if np.all(half > 0) else np.where(half > 0, half, self.sd)
