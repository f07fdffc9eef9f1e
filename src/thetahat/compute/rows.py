"""The numbers that a model's graph reads: one data set, or many end to end."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thetahat.engine.segments import Segments, repeated
from thetahat.spec.types import Floats, Ints, Value
from thetahat.terms.design import Design


@dataclass(frozen=True, eq=False)
class Rows:
    """Each data set is a problem, with the rows between two `bounds`. A scalar is one number, or one per problem."""

    columns: Mapping[str, Floats]
    scalars: Mapping[str, Value]
    designs: Mapping[str, Design]
    bounds: Ints

    @property
    def count(self) -> int:
        return len(self.bounds) - 1

    def __len__(self) -> int:
        return self.bounds.item(-1)

    @cached_property
    def weight(self) -> Floats:
        """Each problem's total weight."""
        if "weight" in self.columns:
            return np.add.reduceat(self.columns["weight"], self.bounds[:-1])
        return np.array([float(len(self))]) if len(self.bounds) == 2 else np.diff(self.bounds).astype(float)

    def segments(self, problems: Ints | None, points: int) -> Segments:
        if self.count == 1 or problems is None:
            return repeated(0, self.bounds.item(1), points)
        return Segments(self.bounds[problems], self.bounds[problems + 1])

    def take(self, index: Ints, bounds: Ints | None = None) -> Rows:
        shared = {design: design.take(index) for design in set(self.designs.values())}
        return Rows(
            {name: column[index] for name, column in self.columns.items()},
            self.scalars,
            {name: shared[design] for name, design in self.designs.items()},
            np.array([0, len(index)]) if bounds is None else bounds,
        )

    def problem(self, index: int) -> Rows:
        scalars = {name: value[index] if np.ndim(value) else value for name, value in self.scalars.items()}
        return replace(self.take(np.arange(self.bounds[index], self.bounds[index + 1])), scalars=scalars)

    def as_one(self) -> Rows:
        """All the rows as a single problem."""
        return replace(self, bounds=np.array([0, len(self)]))

    def each_alone(self) -> Rows:
        """Every row as a problem of its own."""
        return replace(self, bounds=np.arange(len(self) + 1))

    def with_columns(self, columns: Mapping[str, Floats]) -> Rows:
        return Rows({**self.columns, **columns}, self.scalars, self.designs, self.bounds)

    def with_scalars(self, scalars: Mapping[str, Value]) -> Rows:
        return Rows(self.columns, {**self.scalars, **scalars}, self.designs, self.bounds) if scalars else self

    def scalar_table(self, coordinates: Floats, names: tuple[str, ...], problems: Ints | None) -> Floats:
        return scalar_table(coordinates, self.scalars, names, problems)


def scalar_table(
    coordinates: Floats, scalars: Mapping[str, Value], names: tuple[str, ...], problems: Ints | None
) -> Floats:
    """A kernel's scalars for each point: its coordinates, then the named ones."""
    width = coordinates.shape[1]
    table = np.empty((len(coordinates), width + len(names)))
    table[:, :width] = coordinates
    for place, name in enumerate(names, width):
        value = scalars[name]
        table[:, place] = value if problems is None or np.ndim(value) == 0 else value[problems]
    return table
