"""Narrow bins of the response, each with eight weighted nodes that stand for its rows in any smooth sum.

The weights match the rows' first eight moments, so a sum over the nodes is the sum over the rows of the polynomial
through the nodes. The highest terms of that polynomial show where it cannot be trusted.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import RowSum
from thetahat.compute.summation import Derivatives, Summation
from thetahat.engine.elementary import fma
from thetahat.engine.graph import Expr, build, lift, symbol, where
from thetahat.engine.tally import Cells
from thetahat.spec.inputs import CENSORING
from thetahat.spec.types import Flags, Floats, Ints
from thetahat.terms.design import spread_rows

NODES = 8
_PER_OCTAVE, _MOST_OCTAVES = 16, 64
_SIDES = np.array([1.0, -1.0, 1.0, -1.0])
# A bin is smooth if its highest terms are this small for each row, or in all. The error is then far smaller.
_ROUGH_PER_ROW, _ROUGH_IN_ALL = 1e-9, 1e-8
_MISSED = 1e-6  # what a bin's sum may differ by from that of its rows, besides rounding
MOST_OPEN = 0.3  # the share of the rows that may be left as they are before bins stop paying


@cache
def _rule() -> tuple[Floats, Floats, Floats]:
    """The nodes' shares of the way across a bin; moments to weights; and values to the two highest terms.

    The nodes include both ends, so that a kink cannot hide between two bins.
    """
    angles = np.linspace(np.pi, 0, NODES)
    to_terms = np.linalg.inv(np.cos(np.outer(angles, np.arange(NODES))))
    return (np.cos(angles) + 1) / 2, np.linalg.inv(np.vander(np.cos(angles), increasing=True)), to_terms[-2:].T


@cache
def _place(censored: bool) -> Expr:
    y = symbol("y")

    def own(name: str) -> Expr:
        below, above = (
            where(y < symbol(f"limit {k}"), symbol(f"{name} {k}"), symbol(f"{name} {k + 1}")) for k in (0, 2)
        )
        return lift(where(y < symbol("limit 1"), below, above))

    stretched = fma(abs(y - own("anchor")), own("rate"), 1)
    first = own("first") + symbol(CENSORING) * symbol("per kind") if censored else own("first")
    return lift(fma(_PER_OCTAVE, build("exponent", stretched) + build("mantissa", stretched), first - _PER_OCTAVE))


class Bins:
    """Bins widen with their distance from the least value, the median or the greatest, whichever is nearest.

    So they are fine in the bulk and by a singular end, and few in a long tail. Empty bins are dropped.
    """

    def __init__(self, rows: Rows, anchors: Floats, reaches: Floats, kinds: int) -> None:
        halves = np.repeat(0.5 * (anchors[1::2] - anchors[::2]), 2)
        reaches = np.clip(reaches, halves * 2.0**-_MOST_OCTAVES, halves)
        sizes = _PER_OCTAVE * np.ceil(np.log2(1 + halves / reaches)).astype(int) + 1
        firsts, per_kind = np.cumsum(sizes) - sizes, int(sizes.sum())
        limits = anchors[0] + halves[0], anchors[1], anchors[2] + halves[2]
        inputs = {"anchor": anchors, "rate": 1 / reaches, "first": firsts, "limit": limits}
        scalars = {f"{name} {k}": value for name, values in inputs.items() for k, value in enumerate(values)}
        self._cells = Cells(
            _place(CENSORING in rows.columns), per_kind * kinds, rows.columns, scalars | {"per kind": per_kind}
        )
        moments = self._cells.moments(NODES)
        self._held = moments[:, 0] > 0
        self.kinds, cells = np.divmod(np.flatnonzero(self._held), per_kind)
        zones = np.searchsorted(firsts, cells, "right") - 1
        octaves, steps = np.divmod(cells - firsts[zones], _PER_OCTAVE)
        shares, to_weights, _ = _rule()
        scale = _SIDES[zones] * reaches[zones]
        starts = anchors[zones] + scale * (np.ldexp(1 + steps / _PER_OCTAVE, octaves) - 1)
        self.nodes: Floats = starts[:, None] + np.ldexp(scale / _PER_OCTAVE, octaves)[:, None] * shares
        moments = moments[self._held]
        self.counts, self.weights = moments[:, 0], moments @ to_weights

    @staticmethod
    def of(rows: Rows, extremes: Sequence[float], room: Sequence[float], kinds: int, fine: bool) -> Bins | None:
        """None if the values are so tied, or so far from zero for their spread, that bins cannot resolve them.

        `room` is how far beyond each extreme the support is known to end. `fine` narrows the bins by the median.
        """
        few = np.sort(rows.columns["y"][spread_rows(len(rows), 256)])
        (low, high), median, spread = extremes, few[len(few) // 2], 0.25 * (few[-len(few) // 4] - few[len(few) // 4])
        if not (low < median < high and spread > 1e-5 * abs(median) + 1e-150 and high - low < 1e150):
            return None
        gaps = few[few > low][0] - low, high - few[few < high][-1]
        ends = [min(0.05 * gap, beyond or np.inf) for gap, beyond in zip(gaps, room)]
        middle = spread / 4 if fine else spread
        return Bins(rows, np.array([low, median, median, high]), np.array([ends[0], middle, middle, ends[1]]), kinds)

    def rows_in(self, chosen: Flags) -> Ints:
        cells = np.zeros(len(self._held), bool)
        cells[self._held] = chosen
        return self._cells.rows_in(cells)

    def totals(self, values: Floats) -> Floats:
        return self._cells.totals(values)[self._held]

    def outermost(self) -> Flags:
        """The bins at each end of each kind of row, whose nodes may lie beyond those rows."""
        ends, centres = np.zeros(len(self.kinds), bool), self.nodes.mean(1)
        for kind in np.unique(self.kinds):
            of_kind = np.flatnonzero(self.kinds == kind)
            order = of_kind[np.argsort(centres[of_kind])]
            ends[order[:2]] = ends[order[-2:]] = True
        return ends

    def around(self, chosen: Flags, rows: float) -> Flags:
        """The chosen bins, and their neighbours up to this many rows away."""
        order = np.argsort(self.nodes.mean(1))
        after = np.cumsum(self.counts[order])
        before, marked = after - self.counts[order], chosen[order]
        from_below = before - np.maximum.accumulate(np.where(marked, after, -np.inf))
        from_above = np.minimum.accumulate(np.where(marked, before, np.inf)[::-1])[::-1] - after
        return (np.minimum(from_below, from_above) < rows)[np.argsort(order)]


def _are_rough(values: Floats, counts: Floats) -> Flags:
    """Whether a function, given at the nodes of each of some bins, is too far from a polynomial there."""
    highest = abs(values @ _rule()[2]) @ np.ones(2)
    return ~((highest < _ROUGH_PER_ROW * (1 + abs(values[:, 0]))) | (highest * counts < _ROUGH_IN_ALL))


class BinnedSum(Summation):
    """The sum over the nodes of the closed bins, and over the rows of the open ones. `rows` has them in that order.

    `summed` and `terms` give the function's sum over any rows, and each row's unweighted value. `kinks` gives the
    responses where it is not smooth at a point. If it may have `narrow` features, which the nodes can miss
    altogether, `refine` takes a pass over the rows.
    """

    def __init__(
        self,
        whole: Rows,
        bins: Bins,
        opened: Flags,
        summed: Callable[[Rows], Summation],
        terms: Callable[[Rows], RowSum],
        kinks: Callable[[Floats], Floats] | None,
        narrow: bool,
    ) -> None:
        self._whole, self._bins, self._summed, self._terms = whole, bins, summed, terms
        self._kinks, self._narrow = kinks, narrow
        self._open(opened)

    def _open(self, opened: Flags) -> None:
        bins, whole = self._bins, self._whole
        self._opened, self.rows = opened, whole
        self.approximate = bool(bins.counts[opened].sum() <= MOST_OPEN * whole.weight[0])
        if self.approximate:
            columns = {"y": bins.nodes[~opened].ravel(), "weight": bins.weights[~opened].ravel()}
            if CENSORING in whole.columns:
                columns[CENSORING] = np.repeat(bins.kinds[~opened].astype(float), NODES)
            if opened.any():
                index = bins.rows_in(opened)
                unbinned = {"weight": np.ones(len(index)), **whole.take(index).columns}
                columns = {name: np.concatenate([columns.get(name, columns["y"]), unbinned[name]]) for name in unbinned}
            self.rows = Rows(columns, whole.scalars, {}, np.array([0, len(columns["y"])]))
        self._sum = self._summed(self.rows)

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        return self._sum.derivatives(points)

    def totals(self, points: Floats) -> Floats:
        return self._sum.totals(points)

    def refine(self, point: Floats) -> bool:
        bins, closed, rough = self._bins, np.flatnonzero(~self._opened), np.zeros_like(self._opened)
        if not self.approximate:
            return False
        values = self._terms(self.rows).values(point[None])[0, : NODES * len(closed)].reshape(-1, NODES)
        rough[closed] = _are_rough(values, bins.counts[closed])
        for place in self._kinks(point) if self._kinks else ():  # a jump from a last node into empty space looks smooth
            rough[closed] |= abs(bins.nodes[closed] - place).min(axis=1) <= 1e-12 * abs(place)
        if self._narrow:
            exact = self._terms(self._whole).values(point[None])[0]
            exact = bins.totals(exact * self._whole.columns["weight"] if "weight" in self._whole.columns else exact)
            missed = abs(exact[closed] - (values * bins.weights[closed]).sum(1))
            rough[closed] |= ~(missed < _MISSED + 1e-10 * abs(exact[closed]))
        if rough.any():
            # A kink is found by looking to both sides of it.
            self._open(
                self._opened | (bins.around(rough, 4 * np.sqrt(self._whole.weight[0])) if self._kinks else rough)
            )
        return bool(rough.any())
