"""Sums over the ranges that hold each place, and over the places in each range, with no subtraction.

A difference of running sums loses every digit when the terms vary widely. Here each range is instead cut where its
ends first differ in binary, into the tail of one aligned block and the head of the next (a disjoint sparse table), so
that running sums within blocks give every total.
"""

import numpy as np

from thetahat.spec.types import Floats, Ints


class Ranges:
    """The ranges from each `first` to its `last`, both included, among `size` places. A range may be empty."""

    def __init__(self, first: Ints, last: Ints, size: int) -> None:
        from scipy.sparse import csc_array

        levels = np.frexp(first ^ last)[1] - 1  # the highest bit in which the ends differ; -1 if they are equal
        levels[last < first] = -2
        cells, owners, places, self._spans = [], [], [], list[tuple[slice, int]]()
        count = 0
        for level in np.flatnonzero(np.bincount(levels + 2)[1:]).tolist():
            members, shift = np.flatnonzero(levels == level - 1), max(level - 1, 0)
            ends, width = np.append(first[members], last[members]) if level else first[members], 1 << shift
            used = np.bincount(ends >> shift) > 0
            blocks, mirrors = np.flatnonzero(used), np.arange(len(used)) % 2 * (width - 1)  # a head is stored backwards
            cells.append(count + (np.cumsum(used) - 1)[ends >> shift] * width + (ends % width ^ mirrors[ends >> shift]))
            owners.append(np.tile(members, 2 if level else 1))
            places.append(((blocks * width)[:, None] + (np.arange(width) ^ mirrors[blocks, None])).ravel())
            self._spans.append((slice(count, count := count + len(blocks) * width), width))
        cell, owner, place = (np.concatenate([np.zeros(0, int), *each]) for each in (cells, owners, places))
        inside = np.flatnonzero(place < size)
        self._into_cells = csc_array((np.ones(len(cell)), (cell, owner)), (count, len(first)))
        self._into_places = csc_array((np.ones(len(inside)), (place[inside], inside)), (size, count))

    def _accumulated(self, table: Floats, way: int) -> Floats:
        for span, width in self._spans:
            blocks = table[span].reshape(len(table[span]) // width, width, *table.shape[1:])[:, ::way]
            np.cumsum(blocks, axis=1, out=blocks)
        return table

    def by_place(self, values: Floats) -> Floats:
        """For each place, the sum of the values (ranges first) of the ranges that hold it."""
        return self._into_places @ self._accumulated(np.ascontiguousarray(self._into_cells @ values), 1)

    def by_range(self, values: Floats) -> Floats:
        """For each range, the sum of the values (places first) at its places."""
        return self._into_cells.T @ self._accumulated(np.ascontiguousarray(self._into_places.T @ values), -1)
