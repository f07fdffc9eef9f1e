"""One weighted row for each narrow band of the response. Unlike a sample, they keep rare clumps and faint bumps."""

from functools import cached_property

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.spec.types import Ints

_SHORTEST, _MOST_CLUMPS = 12, 4  # rows in a clump; and clumps of each length that are resolved
_BANDS_PER_CLUMP = 24


class Strata:
    def __init__(self, rows: Rows) -> None:
        self._rows, y = rows, rows.columns["y"]
        self._order = None if rows.columns.keys() == {"y"} and not rows.designs else np.argsort(y)
        self._y = np.sort(y) if self._order is None else y[self._order]

    def rows(self, count: int) -> Rows:
        """Half the bands are equally full and half equally wide, and clumps that they would hide get some more."""
        y, rows, order = self._y, self._rows, self._order
        low, high = y[np.searchsorted(y, -np.inf, "right")], y[np.searchsorted(y, np.inf) - 1]
        by_value = np.searchsorted(y, np.linspace(low, high, count // 2)[:-1])
        edges = np.unique(np.concatenate([np.arange(0, len(y), 2 * len(y) // count), by_value, self._clumps, [len(y)]]))
        middles, weights = (edges[:-1] + edges[1:]) // 2, np.diff(edges).astype(float)
        if order is None:
            return Rows({"y": y[middles], "weight": weights}, rows.scalars, {}, np.array([0, len(middles)]))
        if "weight" in rows.columns:
            weights = np.add.reduceat(rows.columns["weight"][order], edges[:-1])
        return rows.take(order[middles]).with_columns({"weight": weights})

    @cached_property
    def _clumps(self) -> Ints:
        """Ranks in and around each run of rows that lie so close together that it gains about log(n) / 2 or more."""
        y, length, found = self._y, _SHORTEST, [np.zeros(0, np.int64)]
        while 100 * length < len(y):
            marks = y[:: length // 2]
            with np.errstate(all="ignore"):
                # The run's width, as a share of what the eight times as many rows around it would have it be.
                share = 8 * (marks[9:-7] - marks[7:-9]) / (marks[16:] - marks[:-16])
                runs = np.flatnonzero((share > 0) & (share < np.exp(-np.sqrt(np.log(len(y)) / length))))
                gains = length * (share[runs] - 1 - np.log(share[runs]))  # the Poisson likelihood ratio
            for run in runs[np.argsort(-gains)[:_MOST_CLUMPS]]:
                found.append(np.linspace(run + 4, run + 12, _BANDS_PER_CLUMP) * (length // 2))
            length *= 2
        return np.concatenate(found).astype(np.int64)
