"""The log-likelihood of very many rows with no covariates, from bins wherever it is smooth across them."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf

import numpy as np

from thetahat.compute.bins import NODES, Bins, are_rough
from thetahat.likelihood.independent import Independent
from thetahat.likelihood.objective import Starts
from thetahat.likelihood.starting import find_starts
from thetahat.model.binding import numeric
from thetahat.model.response import INTERVAL
from thetahat.model.rows import Rows
from thetahat.spec.types import Flags, Floats

_MOST_KEPT = 0.3  # the share of the rows that may be left as they are before bins stop paying


def binned(source: Independent) -> Binned | None:
    family, rows = source.binding.family, source.rows
    if rows.designs or family.discrete or family.mass_at_zero:
        return None
    if "y" not in rows.columns or not rows.columns.keys() <= {"y", "kind", "upper", "weight"}:
        return None
    extremes, room = source.binding.extremes_of(rows), [inf, inf]
    for side, end, _ in source.graphs.fixed_limits:
        room[side > 0] = min(room[side > 0], abs(float(np.squeeze(numeric(end, rows))) - extremes[side > 0]))
    bins = Bins.of(rows, extremes, room, source.binding.kinds_of(rows)[-1] + 1, source.has_kinks)
    if bins is None or bins.counts[bins.kinds == INTERVAL].sum() > _MOST_KEPT * source.weight[0]:
        return None
    return Binned(source, bins)


class Binned(Independent):
    """The nodes of the bins come first among its rows, and then the source's own rows from the other bins."""

    is_approximate = True

    def __init__(self, source: Independent, bins: Bins) -> None:
        self.__dict__.update(source.__dict__)
        self._source, self._bins = source, bins
        self._open((bins.kinds == INTERVAL) | (self.graphs.moving_support and bins.outermost()))

    def _open(self, opened: Flags) -> None:
        """Puts the rows of these bins in place of their nodes."""
        bins, source = self._bins, self._source
        if bins.counts[opened].sum() > _MOST_KEPT * source.weight[0]:
            self.__dict__.update((source.condensed() or source).__dict__)
            self.__dict__.pop("_unweighted", None)
            self._opened = np.ones_like(opened)
            return
        columns = {"y": bins.nodes[~opened].ravel(), "weight": bins.weights[~opened].ravel()}
        if "kind" in source.rows.columns:
            columns["kind"] = np.repeat(bins.kinds[~opened].astype(float), NODES)
        if opened.any():
            index = bins.rows_in(opened)
            own = {"weight": np.ones(len(index)), **source.rows.take(index).columns}
            columns = {name: np.concatenate([columns.get(name, columns["y"]), own[name]]) for name in own}
        rows = Rows(columns, source.rows.scalars, {}, np.array([0, len(columns["y"])]))
        self._opened, self.graphs = opened, source.binding.graphs_for(source.binding.kinds_of(source.rows), True)
        self._set_rows(rows, self.graphs.row)
        self.weight = source.weight
        if "kind" in columns and len(rows) > 10_000:
            self._sum_by_kind()

    def sharpen(self, point: Floats) -> bool:
        closed = np.flatnonzero(~self._opened)
        if not len(closed):
            return False
        rough, bins = np.zeros_like(self._opened), self._bins
        values = self.contributions(point[None])[0, : NODES * len(closed)].reshape(-1, NODES)
        rough[closed] = are_rough(values, bins.counts[closed])
        for name, value in zip(self.names, self.parameters(point[None])[0][0]) if self.has_kinks else ():
            if name in dict(self.graphs.kinks):  # a jump from a bin's last node into empty space looks smooth
                rough[closed] |= abs(bins.nodes[closed] - value).min(axis=1) <= 1e-12 * abs(value)
        if not rough.any():
            return False
        # A kink is found by looking to both sides of it.
        self._open(self._opened | (bins.around(rough, 4 * np.sqrt(self.weight[0])) if self.has_kinks else rough))
        return True

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        return find_starts(self.binding, self.chart, self.rows, given, rest, self.known_for_starts())

    def thinned(self, rows: int) -> Independent | None:
        return self._source.thinned(rows)

    def sketch(self, rows: int) -> Independent | None:
        return self._source.sketch(rows) if rows < len(self.rows) else None

    def is_spike(self, point: Floats, value: float) -> bool:
        return self._source.is_spike(point, value)

    def settles(self, before: Floats, after: Floats) -> bool:
        return self._source.settles(before, after)
