"""Narrow bins of the response, each with eight weighted nodes that stand for its rows in any smooth sum.

The weights match the rows' first eight moments, so a sum over the nodes is the sum over the rows of the polynomial
through the nodes. The highest terms of that polynomial show where it cannot be trusted.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from thetahat.compute.rows import Rows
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

    def outermost(self) -> Flags:
        """The bins at each end of each kind of row, whose nodes may lie beyond those rows."""
        ends, centres = np.zeros(len(self.kinds), bool), self.nodes.mean(1)
        for kind in np.unique(self.kinds):
            own = np.flatnonzero(self.kinds == kind)
            order = own[np.argsort(centres[own])]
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


def are_rough(values: Floats, counts: Floats) -> Flags:
    """Whether a function, given at the nodes of each of some bins, is too far from a polynomial there."""
    highest = abs(values @ _rule()[2]) @ np.ones(2)
    return ~((highest < _ROUGH_PER_ROW * (1 + abs(values[:, 0]))) | (highest * counts < _ROUGH_IN_ALL))
