"""The coordinates that the search moves in, and how they give the parameters that users read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from math import inf
from typing import NamedTuple

import numpy as np

from thetahat.compute.rowsum import Layout
from thetahat.engine.derivative import gradient_and_hessian, slope
from thetahat.engine.graph import Expr, lift, substitute, symbol
from thetahat.engine.kernel import NO_COLUMNS, Kernel, compile_kernel, evaluate
from thetahat.engine.loops import Signature
from thetahat.engine.segments import repeated
from thetahat.families.description import MAX_SCALARS, Params, per_structure
from thetahat.families.family import Family
from thetahat.families.line import Line
from thetahat.model.arguments import Arguments
from thetahat.model.rows import Rows
from thetahat.spec.domains import Between
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats, Ints, Value

# So far along the line that a finite end is met exactly, and an infinite one in every digit that matters.
_AT_FINITE_END, _AT_INFINITE_END = 800.0, 100.0


Slant = tuple[str, Expr]


class Axis(NamedTuple):
    """One scalar coordinate. An end of its domain that the data set is read from the scalar input of that name."""

    name: str
    low: float | str
    high: float | str

    def line(self, read: Mapping[str, Value] | None = None) -> Line:
        low, high = (
            end if not isinstance(end, str) else symbol(end) if read is None else read[end] for end in self[1:]
        )
        return Line(low, high, (self.low != -inf, self.high != inf))

    @property
    def is_fixed(self) -> bool:
        return not (isinstance(self.low, str) or isinstance(self.high, str))

    @property
    def far(self) -> tuple[float, float]:
        if self.low == -inf and self.high == inf:
            return -inf, inf
        return -(
            _AT_INFINITE_END if self.low == -inf else _AT_FINITE_END
        ), _AT_INFINITE_END if self.high == inf else _AT_FINITE_END


class _Scalars(NamedTuple):
    axes: tuple[Axis, ...]
    graphs: tuple[Expr, ...]  # each scalar parameter, from the inputs "u0", "u1", ...
    far: Floats


@per_structure
def _scalars(
    family: Family, axes: tuple[Axis, ...], reworked: tuple[str, ...], natural: bool, slant: Slant | None
) -> _Scalars:
    """`reworked` are the scalars that the family's working coordinates replace, in its order."""
    working = family.working if reworked else None
    own = [Axis(axis.name, -inf, inf) if natural else axis for axis in axes if axis.name not in reworked]
    if working:
        own += [Axis(f"~{name}", domain.low, domain.high) for name, domain in working.domains.items()]
    values = {axis.name: axis.line().value(symbol(f"u{index}")) for index, axis in enumerate(own)}
    if working:
        made = working.to_parameters(Params({name: values[f"~{name}"] for name in working.domains}))
        values |= {name: made[parameter] for name, parameter in zip(reworked, working.replaces)}
    if slant:
        values[slant[0]] -= substitute([slant[1]], {f"param:{name}": lift(value) for name, value in values.items()})[0]
    far = np.array([axis.far for axis in own]).reshape(-1, 2).T
    return _Scalars(tuple(own), tuple(lift(values[axis.name]) for axis in axes), far)


@lru_cache(maxsize=256)
def _kernel(graphs: tuple[Expr, ...], inputs: tuple[str, ...], second: bool) -> tuple[Kernel, tuple[str, ...]]:
    if second:
        sums = [entry for graph in graphs for line in gradient_and_hessian(graph, inputs)[1] for entry in line]
    else:
        sums = [*graphs, *(slope(graph, name) for graph in graphs for name in inputs)]
    known = tuple(sorted(frozenset().union(*(graph.inputs for graph in graphs)) - set(inputs)))
    return compile_kernel(Signature(sums=tuple(sums), scalars=inputs + known)), known


@lru_cache(maxsize=1024)
def _in_coordinates(root: Expr, names: tuple[str, ...], graphs: tuple[Expr, ...]) -> Expr:
    return substitute([root], {f"param:{name}": graph for name, graph in zip(names, graphs)})[0]


class Chart:
    """`axes` gives each scalar's domain. Scalars in `apart` keep an axis of their own; `natural` drops all links.

    Where an end of the support is one of the `slants`, a scalar plus a term in the others, that sum is the scalar's
    coordinate. The wall is then straight, and a climb need not creep around it.
    """

    def __init__(
        self,
        arguments: Arguments,
        axes: tuple[Axis, ...],
        apart: frozenset[str] = frozenset(),
        natural: bool = False,
        slants: tuple[Slant, ...] = (),
    ) -> None:
        family = self.family = arguments.family
        if len(axes) > MAX_SCALARS:
            raise ModelError(f"The model has {len(axes)} parameters outside formulas, and the limit is {MAX_SCALARS}.")
        self.declared, self.scalar_names = axes, tuple(axis.name for axis in axes)
        self.reworked = () if natural else _replaceable(arguments, axes, apart)
        free = (each for each in slants if Axis(each[0], -inf, inf) in axes and each[0] not in {*apart, *self.reworked})
        self._slant = None if natural else next(free, None)
        self.axes, self._graphs, far = _scalars(family, axes, self.reworked, natural, self._slant)
        self.predictors = arguments.predictors
        widths = tuple(len(predictor.basis.names) for predictor in self.predictors.values())
        self.layout = Layout(tuple(f"u{index}" for index in range(len(self.axes))), tuple(self.predictors), widths)
        self.size = self.layout.size
        self.far = np.hstack([far, np.tile([[-inf], [inf]], sum(widths))]) if self.predictors else far
        self.linked = self.far[0] > -inf
        self._lines = [axis.line() if axis.is_fixed else None for axis in self.axes]
        names: list[str] = []
        for key in arguments.order:
            names += self.predictors[key].names if key in self.predictors else [key.removeprefix("param:")]
        if len(set(names)) < len(names):
            raise ModelError(f"Two parameters are named {next(name for name in names if names.count(name) > 1)}.")
        self.names = tuple(names)
        self.scalar_places = [names.index(name) for name in self.scalar_names]
        # The part of the parameters that is linear in the predictors' coordinates.
        self.linear = np.zeros((len(names), self.size - len(self.axes)))
        for predictor, block in zip(self.predictors.values(), self.layout.blocks if self.predictors else ()):
            basis, columns = predictor.basis, slice(block.start - len(self.axes), block.stop - len(self.axes))
            if basis.names:
                first = names.index(predictor.names[0])
                self.linear[first : first + len(basis.names), columns] = basis.to_coefficients
            for name in family.intercepts:
                self.linear[names.index(name), columns] = basis.centre @ basis.to_coefficients

    def graph(self, root: Value) -> Expr:
        """An expression in the parameters, as one in the coordinates."""
        return _in_coordinates(lift(root), self.scalar_names, self._graphs)

    def _run(self, graphs: tuple[Expr, ...], points: Floats, rows: Rows, problems: Ints | None, second: bool) -> Floats:
        if not graphs:
            return np.zeros((len(points), 0))
        kernel, known = _kernel(graphs, self.layout.scalars, second)
        scalars = rows.scalar_table(points[:, : len(self.axes)], known, problems)
        return kernel(scalars, NO_COLUMNS, repeated(0, 1, len(points)))[0]

    def functions(self, graphs: Iterable[Value], points: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """Expressions in the scalars at each point, and their derivatives (points x expressions x coordinates)."""
        own, width = tuple(map(self.graph, graphs)), len(self.axes)
        sums, slopes = self._run(own, points, rows, None, False), np.zeros((len(points), len(own), self.size))
        slopes[:, :, :width] = sums[:, len(own) :].reshape(len(points), len(own), width)
        return sums[:, : len(own)], slopes

    def sides(self, jumps: Sequence[tuple[int, Expr]]) -> Floats:
        """-1 or 1 for each coordinate that is a lower or an upper end of a component, and 0 for the others."""
        sides = np.zeros(self.size)
        for side, end in jumps:
            sides[[index for index, axis in enumerate(self.axes) if f"param:{axis.name}" in end.inputs]] = side
        return sides

    def outwards(self, jumps: Sequence[tuple[int, Expr]]) -> Floats:
        """What to add to each coordinate so that such an end keeps the row that it lies on, however its link rounds."""
        return 1e-13 * self.linked * self.sides(jumps)

    def parameters(self, points: Floats, rows: Rows, problems: Ints | None) -> tuple[Floats, Floats]:
        """The parameters at each point, and their derivatives (points x parameters x coordinates)."""
        count, width = len(self._graphs), len(self.axes)
        sums = self._run(self._graphs, points, rows, problems, False)
        values, slopes = sums[:, :count], sums[:, count:].reshape(len(points), count, width)
        if not self.predictors:
            return values, slopes
        everything, jacobian = points[:, width:] @ self.linear.T, np.zeros((len(points), len(self.names), self.size))
        everything[:, self.scalar_places] += values
        jacobian[:, self.scalar_places, :width], jacobian[:, :, width:] = slopes, self.linear
        return everything, jacobian

    def bend(self, points: Floats, weights: Floats, rows: Rows, problems: Ints | None) -> Floats:
        """The Hessian of a weighted sum of the parameters."""
        width = len(self.axes)
        second = self._run(self._graphs, points, rows, problems, True).reshape(
            len(points), len(self._graphs), width, width
        )
        total = np.zeros((len(points), self.size, self.size))
        total[:, :width, :width] = np.einsum("bm,bmij->bij", weights[:, self.scalar_places], second)
        return total

    def scalar_coordinates(self, values: Mapping[str, Value], rows: Rows) -> list[Value]:
        """The coordinate on each axis, or NaN where a value is absent or outside its domain."""
        if self._slant:
            name, rest = self._slant
            inputs = {key: values.get(key.removeprefix("param:"), np.nan) for key in rest.inputs}
            values = {**values, name: values.get(name, np.nan) + evaluate([rest], inputs)[0]}
        if self.reworked and (working := self.family.working):
            made = working.from_parameters(
                Params(zip(working.replaces, (np.float64(values.get(name, np.nan)) for name in self.reworked)))
            )
            values = {**values, **{f"~{name}": value for name, value in made.items()}}
        return [
            (line or axis.line(rows.scalars)).place(np.float64(values.get(axis.name, np.nan)))
            for axis, line in zip(self.axes, self._lines)
        ]

    def point(self, values: Floats, rows: Rows) -> Floats:
        """The coordinates of one full set of parameters."""
        point, width = np.zeros(self.size), len(self.axes)
        for predictor, block in zip(self.predictors.values(), self.layout.blocks):
            places = [self.names.index(name) for name in predictor.names]
            point[block] = np.linalg.solve(predictor.basis.to_coefficients, values[places])
        rest = values - self.linear @ point[width:]
        with np.errstate(all="ignore"):
            point[:width] = self.scalar_coordinates(dict(zip(self.scalar_names, rest[self.scalar_places])), rows)
        return np.clip(point, *self.far)


@lru_cache(maxsize=256)
def shared_chart(arguments: Arguments, natural: bool) -> Chart:
    """The chart of a bare family with a fixed support."""
    return Chart(arguments, declared_axes(arguments, {}), natural=natural)


def declared_axes(arguments: Arguments, shared: Mapping[str, Between]) -> tuple[Axis, ...]:
    return tuple(Axis(name, *_ends(shared.get(name, scalar.domain))) for name, scalar in arguments.scalars.items())


def _replaceable(arguments: Arguments, axes: tuple[Axis, ...], apart: frozenset[str]) -> tuple[str, ...]:
    """The scalars that the family's working coordinates stand for, if each is free over its whole domain."""
    family = arguments.family
    working = family.working
    if not working or not all(parameter in arguments.plain for parameter in working.replaces):
        return ()
    names = tuple(arguments.plain[parameter] for parameter in working.replaces)
    whole = {Axis(name, *_ends(family.domains[parameter])) for name, parameter in zip(names, working.replaces)}
    return names if len(set(names)) == len(names) and apart.isdisjoint(names) and whole <= set(axes) else ()


def _ends(domain: Between) -> tuple[float, float]:
    return domain.low, domain.high
