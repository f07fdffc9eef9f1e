"""An expression for one row, summed over the rows, with its derivatives in a model's coordinates.

The kernel differentiates by the scalar coordinates and the few linear predictors; BLAS takes those to coefficients.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.summation import Derivatives as Derivatives
from thetahat.compute.summation import Summation
from thetahat.engine.derivative import gradient_and_hessian, slope
from thetahat.engine.graph import ZERO, Expr, rewrite, symbol, topological
from thetahat.engine.kernel import Columns, Kernel, compile_kernel, evaluate
from thetahat.engine.loops import Signature
from thetahat.engine.segments import Segments, repeated
from thetahat.engine.threads import share
from thetahat.spec.types import Flags, Floats, Ints
from thetahat.terms.design import STRETCH, Pieces

_VALUES_AT_ONCE = 2**22
_CELLS_PER_PIECE = 2**19  # of a design, so that a piece stays in the cache while it is used


class Layout(NamedTuple):
    """A point holds the scalar coordinates, then each predictor's block of coordinates."""

    scalars: tuple[str, ...]
    predictors: tuple[str, ...] = ()
    widths: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return len(self.scalars) + sum(self.widths)

    def coordinates_of(self, inputs: Container[str]) -> Flags:
        """Those that these scalars and predictors are made of."""
        return np.repeat(
            [name in inputs for name in (*self.scalars, *self.predictors)], [1] * len(self.scalars) + list(self.widths)
        ).astype(bool)

    @property
    def blocks(self) -> list[slice]:
        stops = np.cumsum([len(self.scalars), *self.widths]).tolist()
        return list(map(slice, stops, stops[1:]))


class _Program(NamedTuple):
    kernel: Kernel
    known: tuple[str, ...]
    stored: dict[str, Expr]  # costly terms in the data alone, worked out once
    pairs: tuple[tuple[int, int], ...]


@lru_cache(maxsize=256)
def _program(
    root: Expr, what: str, scalars: tuple[str, ...], predictors: tuple[str, ...], columns: frozenset[str]
) -> _Program:
    names, count = scalars + predictors, len(scalars)
    sums: list[Expr] = []
    pairs: tuple[tuple[int, int], ...] = ()
    if what == "derivatives":
        gradient, hessian = gradient_and_hessian(root, names)
        sums = [root, *gradient[:count], *(entry for line in hessian[:count] for entry in line[:count])]
        rows = [entry for k in range(count, len(names)) for entry in (gradient[k], *hessian[k][:count])]
        span = range(len(predictors))
        pairs = tuple((i, j) for i in span for j in span if i <= j and hessian[count + i][count + j] is not ZERO)
        rows += [hessian[count + i][count + j] for i, j in pairs]
    else:
        rows = [root, *(slope(root, name) for name in names if what == "slopes")]
    roots, stored = with_stored_terms(sums + rows, columns if what == "derivatives" else frozenset())
    used = frozenset().union(*(each.inputs for each in roots))
    by_row = tuple(sorted(used & {*columns, *stored}))
    known = tuple(sorted(used - {*by_row, *names}))
    signature = Signature(roots[: len(sums)], roots[len(sums) :], scalars + known, by_row, predictors)
    return _Program(compile_kernel(signature), known, stored, pairs)


def with_stored_terms(roots: list[Expr], columns: frozenset[str]) -> tuple[tuple[Expr, ...], dict[str, Expr]]:
    """The graphs with an input in place of each costly term in these columns alone, and those terms by name."""
    costly: set[Expr] = set()
    found: dict[Expr, str] = {}
    for node in topological(roots):
        if not node.inputs <= columns:
            found |= {arg: "" for arg in node.args if arg in costly}
        elif node.inputs and (
            (node.op == "call" and not (node.data[0].cheap or node.data[0].inline)) or not costly.isdisjoint(node.args)
        ):
            costly.add(node)
    names = {term: f"stored {index}" for index, term in enumerate(found)}
    changed = rewrite(roots, lambda old, new: symbol(names[old]) if old in names else new)
    return tuple(changed), dict(zip(names.values(), names))


class RowSum(Summation):
    def __init__(self, root: Expr, rows: Rows, layout: Layout) -> None:
        self.root, self.rows, self.layout = root, rows, layout
        self._ready: dict[str, tuple[_Program, Columns]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return RowSum, (self.root, self.rows, self.layout)

    def _prepared(self, what: str) -> tuple[_Program, Columns]:
        if what not in self._ready:
            columns = dict(self.rows.columns)
            program = _program(self.root, what, self.layout.scalars, self.layout.predictors, frozenset(columns))
            if program.stored:
                columns |= zip(program.stored, evaluate(list(program.stored.values()), columns))
            self._ready[what] = program, Columns([columns[name] for name in program.kernel.signature.columns])
        return self._ready[what]

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        (program, columns), count = self._prepared("derivatives"), len(self.layout.scalars)
        scalars = self.rows.scalar_table(points[:, :count], program.known, problems)
        segments = self.rows.segments(problems, len(points))
        if not self.layout.predictors:
            sums = program.kernel(scalars, columns, segments)[0]
            return sums[:, 0], sums[:, 1 : count + 1], sums[:, count + 1 :].reshape(len(points), count, count)
        pieces = list(self._pieces(segments))
        results: dict[int, Derivatives] = {}

        def work(index: int) -> None:
            members, starts, length = pieces[index]
            with np.errstate(all="ignore"):
                results[index] = self._with_predictors(points[members], scalars[members], starts, length)

        share(work, range(len(pieces)))
        if len(pieces) == 1:
            return results[0]
        size = self.layout.size
        totals = np.zeros(len(points)), np.zeros((len(points), size)), np.zeros((len(points), size, size))
        with np.errstate(all="ignore"):
            for index, (members, _, _) in enumerate(pieces):
                for total, part in zip(totals, results[index]):
                    total[members] += part
        return totals

    @cached_property
    def _blocks(self) -> list[slice]:
        return self.layout.blocks

    def _pieces(self, segments: Segments) -> Iterator[tuple[Ints, Ints, int]]:
        """Cuts the work into runs of equal length: long segments in parts, and short ones side by side."""
        sparse = any(design.sparse is not None for design in self.rows.designs.values())
        widest = max(self.layout.widths) + 4
        longest = 2**62 if sparse else (max(_CELLS_PER_PIECE // widest, 8 * self.layout.size) // STRETCH + 1) * STRETCH
        for length in dict.fromkeys(segments.lengths.tolist()):
            equal = np.flatnonzero(segments.lengths == length)
            together = 1 if sparse else max(longest // max(length, 1), 1)
            for first in range(0, len(equal), together):
                members = equal[first : first + together]
                for offset in range(0, length, longest):
                    yield members, segments.starts[members] + offset, min(longest, length - offset)

    def _run(
        self, what: str, points: Floats, scalars: Floats, starts: Ints, length: int
    ) -> tuple[Floats, Floats, list[Any]]:
        program, columns = self._prepared(what)
        cut = {design: design.pieces(starts, length) for design in set(self.rows.designs.values())}
        designs = [cut[self.rows.designs[name]] for name in self.layout.predictors]
        predictors = [design.times(points[:, block]).reshape(-1) for design, block in zip(designs, self._blocks)]
        first = int(starts[0])
        segments = repeated(first, first + length) if len(starts) == 1 else Segments(starts, starts + length)
        sums, rows = program.kernel(scalars, columns, segments, Columns(predictors), threads=False)
        return sums, rows.reshape(len(rows), len(starts), length), designs

    def _with_predictors(self, points: Floats, scalars: Floats, starts: Ints, length: int) -> Derivatives:
        sums, rows, designs = self._run("derivatives", points, scalars, starts, length)
        count, blocks = len(self.layout.scalars), self._blocks
        gradient, hessian = np.empty(points.shape), np.zeros((*points.shape, points.shape[1]))
        gradient[:, :count] = sums[:, 1 : count + 1]
        hessian[:, :count, :count] = sums[:, count + 1 :].reshape(len(points), count, count)
        for index, (design, block) in enumerate(zip(designs, blocks)):
            crossed = design.cross(rows[index * (count + 1) : (index + 1) * (count + 1)].swapaxes(0, 1))
            gradient[:, block], hessian[:, block, :count] = crossed[:, :, 0], crossed[:, :, 1:]
            hessian[:, :count, block] = crossed[:, :, 1:].swapaxes(1, 2)
        for (i, j), weights in zip(self._ready["derivatives"][0].pairs, rows[len(designs) * (count + 1) :]):
            gram = designs[i].gram(weights, designs[j])
            hessian[:, blocks[j], blocks[i]], hessian[:, blocks[i], blocks[j]] = gram.swapaxes(1, 2), gram
        return sums[:, 0], gradient, hessian

    def total_gradients(self, points: Floats) -> tuple[Floats, Floats]:
        """The values and gradients of `derivatives`, with each stretch of a design read once for many points."""
        count, total = len(self.layout.scalars), len(self.rows)
        scalars = self.rows.scalar_table(points[:, :count], self._prepared("slopes")[0].known, None)
        sparse = any(design.sparse is not None for design in self.rows.designs.values())
        together = 1 if sparse else 64
        longest = total if sparse else _CELLS_PER_PIECE // (4 * together)
        pieces = [(first, start) for first in range(0, len(points), together) for start in range(0, total, longest)]
        results: dict[int, Floats] = {}

        def work(index: int) -> None:
            some, start = slice(pieces[index][0], pieces[index][0] + together), pieces[index][1]
            with np.errstate(all="ignore"):
                starts = np.full(len(points[some]), start)
                _, rows, designs = self._run("slopes", points[some], scalars[some], starts, min(longest, total - start))
                crossed = (design.cross(slopes[None])[0] for design, slopes in zip(designs, rows[count + 1 :]))
                results[index] = np.vstack([rows[: count + 1].sum(2), *crossed]).T

        share(work, range(len(pieces)))
        sums = np.zeros((len(points), 1 + self.layout.size))
        with np.errstate(all="ignore"):
            for index, (first, _) in enumerate(pieces):
                sums[first : first + together] += results[index]
        return sums[:, 0], sums[:, 1:]

    def by_row(self, what: str, points: Floats, problems: Ints | None = None) -> Floats:
        """For each point, every row's value and, for "slopes", its slope in each scalar and predictor.

        The result is outputs x points x rows, so the problems must be equally long.
        """
        (program, columns), count = self._prepared(what), len(self.layout.scalars)
        scalars = self.rows.scalar_table(points[:, :count], program.known, problems)
        segments = self.rows.segments(problems, len(points))
        length = int(segments.lengths[0])
        if not self.layout.predictors:
            rows = program.kernel(scalars, columns, segments)[1]
            return rows.reshape(len(rows), len(points), length)
        result = np.empty((len(program.kernel.signature.rows), len(points), length))
        for members, starts, size in self._pieces(segments):
            offset = starts[0] - segments.starts[members[0]]
            result[:, members, offset : offset + size] = self._run(
                what, points[members], scalars[members], starts, size
            )[1]
        return result

    def _whole_designs(self) -> list[Pieces]:
        """One for each scalar, which is a column of ones, and one for each predictor."""
        ones = Pieces(np.ones((1, 1, len(self.rows))))
        return [ones] * len(self.layout.scalars) + [self.rows.designs[name].whole for name in self.layout.predictors]

    def cross(self, slopes: Floats) -> Floats:
        """Takes each row's slopes in the scalars and predictors (rows last) to their sum in the coordinates."""
        return np.concatenate(
            [design.cross(own[None, None])[0, :, 0] for design, own in zip(self._whole_designs(), slopes)]
        )

    def gram(self, weights: Floats) -> Floats:
        """Likewise for a matrix in each row."""
        designs = self._whole_designs()
        return np.block(
            [[a.gram(weight[None], b)[0] for b, weight in zip(designs, line)] for a, line in zip(designs, weights)]
        )

    def spreads(self, covariance: Floats) -> Floats:
        """Takes a covariance of the coordinates to that of each row's scalars and predictors (rows last)."""
        count = len(self.layout.scalars)
        places = [slice(k, k + 1) for k in range(count)] + self._blocks
        result = np.empty((len(places), len(places), len(self.rows)))
        for first in range(0, len(self.rows), 4096):
            last = min(first + 4096, len(self.rows))
            blocks = [np.ones((1, last - first))] * count
            blocks += [self.rows.designs[name].block(first, last) for name in self.layout.predictors]
            for a, b in np.ndindex(len(places), len(places)):
                result[a, b, first:last] = (covariance[places[a], places[b]] @ blocks[b] * blocks[a]).sum(0)
        return result

    def values(self, points: Floats, problems: Ints | None = None) -> Floats:
        return self.by_row("values", points, problems)[0]

    @np.errstate(all="ignore")
    def totals(self, points: Floats) -> Floats:
        at_once = max(_VALUES_AT_ONCE // len(self.rows), 1)
        return np.concatenate([self.values(points[k : k + at_once]).sum(1) for k in range(0, len(points), at_once)])

    def gradients(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        """Every row's value (points x rows) and gradient (points x rows x coordinates)."""
        rows, count = self.by_row("slopes", points, problems), len(self.layout.scalars)
        gradients = np.empty((*rows.shape[1:], self.layout.size))
        gradients[:, :, :count] = np.moveaxis(rows[1 : count + 1], 0, -1)
        starts, length = self.rows.segments(problems, len(points)).starts, rows.shape[2]
        for name, block, slopes in zip(self.layout.predictors, self._blocks, rows[count + 1 :]):
            design = self.rows.designs[name]
            if design.sparse is None:
                values = design.pieces(starts, length).dense
            else:
                values = np.array([design.block(start, start + length) for start in starts])
            np.multiply(values.swapaxes(1, 2), slopes[:, :, None], out=gradients[:, :, block])
        return rows[0], gradients
