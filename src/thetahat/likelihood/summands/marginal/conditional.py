"""Each row's log-likelihood given the shifts of its channels, with the derivatives that the integrals need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import Layout, with_stored_terms
from thetahat.engine.derivative import differentiate, slope
from thetahat.engine.graph import ONE, Expr, lift, symbol
from thetahat.engine.kernel import Columns, Kernel, compile_kernel, evaluate
from thetahat.engine.loops import Signature
from thetahat.engine.segments import Segments, repeated
from thetahat.model.latent import Channel
from thetahat.spec.inputs import PREDICTOR
from thetahat.spec.types import Floats, Ints


class Place(NamedTuple):
    """Some points, the data set of each, and the predictors that they give before any shift."""

    points: Floats
    problems: Ints
    predictors: list[Floats]


class _Graphs(NamedTuple):
    local: tuple[Expr, ...]  # l, its slope in each channel, and W = minus its curvature in each pair
    slopes: tuple[Expr, ...]  # l, and its slope in each variable
    of_trace: tuple[Expr, ...]  # the slopes of "share" * l + sum P[c, e] W[c, e], with P for the slope of -log|H| / 2
    of_drift: tuple[Expr, ...]  # the slopes of sum d[c] l[c], with d for the movement of the mode
    information: tuple[Expr, ...]  # minus the curvature in each pair of variables


def in_channel(graphs: Sequence[Expr], channel: Channel) -> list[Expr]:
    return differentiate(graphs, {PREDICTOR + name: ONE for name in channel})


@lru_cache(maxsize=64)
def _graphs(row: Expr, channels: tuple[Channel, ...], variables: tuple[str, ...]) -> _Graphs:
    first, span = [in_channel([row], channel)[0] for channel in channels], range(len(channels))
    weights = [lift(-in_channel([first[min(c, e)]], channels[max(c, e)])[0]) for c in span for e in span]
    trace = lift(symbol("share") * row + sum(symbol(f"P {k}") * each for k, each in enumerate(weights)))
    drift = lift(sum(symbol(f"d {c}") * each for c, each in enumerate(first)))
    slopes = [slope(row, name) for name in variables]
    pairs = [(min(pair), max(pair)) for pair in np.ndindex(len(variables), len(variables))]
    return _Graphs(
        (row, *first, *weights),
        (row, *slopes),
        tuple(slope(trace, name) for name in variables),
        tuple(slope(drift, name) for name in variables),
        tuple(lift(-slope(slopes[a], variables[b])) for a, b in pairs),
    )


@lru_cache(maxsize=256)
def _program(
    roots: tuple[Expr, ...], columns: frozenset[str], packed: tuple[str, ...]
) -> tuple[Kernel, dict[str, Expr]]:
    """The kernel, and the costly terms in the data alone that it reads as columns."""
    roots, stored = with_stored_terms(list(roots), columns)
    used = frozenset().union(*(root.inputs for root in roots))
    by_row = tuple(sorted(used & {*columns, *stored}))
    signature = Signature((), roots, tuple(sorted(used - {*by_row, *packed})), by_row, packed)
    return compile_kernel(signature), stored


class _Ready(NamedTuple):
    kernel: Kernel
    columns: Columns
    known: Floats  # one line of the kernel's scalars
    slots: list[int]  # those that are coordinates
    coordinates: list[int]


class Conditional:
    """Its variables are the scalar coordinates that a row depends on, and then the predictors.

    If the rows are several data sets, they differ in nothing but the response and what is known with it.
    """

    def __init__(self, row: Expr, rows: Rows, layout: Layout, channels: Sequence[Channel]) -> None:
        self.rows, self.layout, self.channels, self.length = rows, layout, tuple(channels), int(rows.bounds[1])
        self.scalars = [index for index, name in enumerate(layout.scalars) if name in row.inputs]
        self.variables = (*(layout.scalars[index] for index in self.scalars), *layout.predictors)
        self.graphs, self.blocks = _graphs(row, self.channels, self.variables), layout.blocks
        self.members = [[self.variables.index(PREDICTOR + name) for name in channel] for channel in channels]
        self.in_weights = frozenset().union(*(each.inputs for each in self.graphs.local[1 + len(channels) :]))
        self.quadratic = self.in_weights.isdisjoint(self.variables[k] for own in self.members for k in own)
        self._designs = [rows.designs[key].pieces(np.zeros(1, np.int64), self.length) for key in layout.predictors]
        self._ready: dict[tuple[tuple[Expr, ...], float], _Ready] = {}

    def place(self, points: Floats, problems: Ints) -> Place:
        return Place(
            points, problems, [design.times(points[:, block]) for design, block in zip(self._designs, self.blocks)]
        )

    def _prepared(self, roots: tuple[Expr, ...], more: tuple[str, ...], share: float) -> _Ready:
        kernel, stored = _program(roots, frozenset(self.rows.columns), (*self.layout.predictors, *more))
        columns, names = dict(self.rows.columns), kernel.signature.scalars
        columns |= zip(stored, evaluate(list(stored.values()), columns)) if stored else ()
        known = np.array([[{**self.rows.scalars, "share": share}.get(name, 0) for name in names]], float)
        slots = [slot for slot, name in enumerate(names) if name in self.layout.scalars]
        by_row = Columns([columns[name] for name in kernel.signature.columns])
        return _Ready(kernel, by_row, known, slots, [self.layout.scalars.index(names[slot]) for slot in slots])

    def run(
        self, roots: tuple[Expr, ...], place: Place, shifts: Floats, more: Mapping[str, Floats] = {}, share: float = 1.0
    ) -> Floats:
        """The graphs, first, at shifts that are channels x points x rows, or channels x points x lines x rows."""
        if not (ready := self._ready.get((roots, share))):
            ready = self._ready[roots, share] = self._prepared(roots, tuple(more), share)
        shape, lines, predictors = shifts.shape[1:], 1, list(place.predictors)
        if len(shape) == 3:
            lines, predictors = shape[1], [np.broadcast_to(each[:, None], shape) for each in predictors]
        for members, shift in zip(self.members, shifts):
            for k in members:
                predictors[k - len(self.scalars)] = predictors[k - len(self.scalars)] + shift
        packed = Columns([np.ascontiguousarray(each).reshape(-1) for each in (*predictors, *more.values())])
        scalars = ready.known.repeat(shape[0], 0)
        scalars[:, ready.slots] = place.points.take(ready.coordinates, 1)
        if self.rows.count == 1:
            segments = repeated(0, self.length, shape[0] * lines)
        else:
            segments = Segments(starts := self.length * place.problems.repeat(lines), starts + self.length)
        return ready.kernel(scalars.repeat(lines, 0), ready.columns, segments, packed)[1].reshape(-1, *shape)

    def by_channel(self, slopes: Floats) -> Floats:
        """Slopes in the variables, along the first axis, as slopes in the shifts."""
        if len(self.members) == 1 == len(self.members[0]):
            return slopes[self.members[0][0]][None]
        return np.array([slopes[members].sum(0) for members in self.members]).reshape(-1, *slopes.shape[1:])

    def design(self, variable: int) -> tuple[slice, Floats]:
        """The coordinates that a variable is linear in, and its slope in each: coordinates x rows."""
        if variable < len(self.scalars):
            return slice(self.scalars[variable], self.scalars[variable] + 1), np.ones((1, self.length))
        design = self.rows.designs[self.variables[variable]]
        return self.blocks[variable - len(self.scalars)], design.block(0, self.length)

    def total(self, slopes: Floats) -> Floats:
        """The rows' slopes in the variables, as their sum's in the coordinates."""
        gradients = np.zeros((slopes.shape[1], self.layout.size))
        gradients[:, self.scalars] = slopes[: len(self.scalars)].sum(2).T
        for design, block, by_row in zip(self._designs, self.blocks, slopes[len(self.scalars) :]):
            gradients[:, block] = design.cross(by_row[None])[0].T
        return gradients
