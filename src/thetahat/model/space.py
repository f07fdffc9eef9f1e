"""The parameters of a fit, and the unconstrained coordinates that the search moves in.

A scalar reaches the ends of its domain through a logarithm or a logit, and the members of a joint domain through that
domain's own coordinates. The other parameters, such as coefficients, are linear in the coordinates that follow.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from math import inf
from typing import Any, NamedTuple, Self

import numpy as np

from thetahat.compute.rows import scalar_table
from thetahat.engine.derivative import gradient_and_hessian, slope
from thetahat.engine.elementary import exp
from thetahat.engine.graph import Expr, called, lift, rewrite, substitute, symbol, where
from thetahat.engine.kernel import NO_COLUMNS, Kernel, compile_kernel, evaluate
from thetahat.engine.loops import Signature
from thetahat.engine.segments import repeated
from thetahat.families.description import MAX_SCALARS
from thetahat.families.line import Line
from thetahat.spec.copying import shallow_copy
from thetahat.spec.domains import REAL, Between
from thetahat.spec.errors import ModelError
from thetahat.spec.inputs import SCALAR
from thetahat.spec.joint_domains import JointDomain, Parameterisation
from thetahat.spec.types import Flags, Floats, Ints, Value

AT_FINITE_END = 800.0  # on a link's scale: exp(-800) is 0 in double precision, so the end is met exactly
FAR_OUT = 100.0  # likewise: an end is met in every digit that matters, so this stands for an infinite one
# A change of one coordinate: a scalar, and its value as a linear function of its own input, given other scalars.
Substitution = tuple[str, Expr]


class Declared(NamedTuple):
    """What a likelihood says of its parameters."""

    names: tuple[str, ...]
    scalars: Mapping[str, Between]
    linear: Value  # names x coordinates
    origin: Floats  # what is added to that product
    sizes: Floats  # of the column that each coefficient multiplies; 0 for any other parameter
    ranges: Mapping[str, Between] = {}  # of linear parameters, which the likelihood itself keeps to
    joint: tuple[JointDomain, ...] = ()
    held: Mapping[str, float] = {}  # scalars, and members of joint domains, that have a known value
    edges: Mapping[tuple[str, int], Value] = {}  # for a scalar and a side, where the data end its domain
    substitutions: tuple[Substitution, ...] = ()  # they make a constraint a bound, or centre a curve
    lone: Mapping[str, Between] = {}  # intercepts alone in their formulas, and the domain that each one's link spans
    unitless: frozenset[str] = frozenset()  # the coefficients of formulas that have a link
    tied: frozenset[str] = frozenset()  # the parameters that are shared, fixed or penalised

    def with_scalars(self, more: Mapping[str, Between]) -> Declared:
        if twice := more.keys() & set(self.names):
            raise ModelError(f"Two parameters are named {twice.pop()}.")
        return self._replace(
            names=(*self.names, *more),
            scalars={**self.scalars, **more},
            linear=np.pad(self.linear, ((0, len(more)), (0, 0))),
            origin=np.pad(self.origin, (0, len(more))),
            sizes=np.pad(self.sizes, (0, len(more))),
        )


def tighter(side: int, first: Value, second: Value) -> Value:
    """Of two lower ends (side 0) or two upper ends (side 1)."""
    return np.minimum(first, second) if side else np.maximum(first, second)


class Axis(NamedTuple):
    """One scalar coordinate. An end of its domain that the data set is read from the input of that name."""

    name: str
    low: float | str
    high: float | str
    joint: bool = False  # whether it is a coordinate of a joint domain, and not simply the named parameter's

    def line(self, read: Mapping[str, Value] | None = None) -> Line:
        low, high = (
            end if not isinstance(end, str) else symbol(end) if read is None else read[end] for end in self[1:3]
        )
        return Line(low, high, (self.low != -inf, self.high != inf))

    @property
    def far(self) -> tuple[float, float]:
        if self.low == -inf and self.high == inf:
            return -inf, inf
        low, high = (FAR_OUT if end in (-inf, inf) else AT_FINITE_END for end in self[1:3])
        return -low, high


@lru_cache(maxsize=256)
def _scalars(
    declared: tuple[Axis, ...],
    joint: tuple[JointDomain, ...],
    held: tuple[tuple[str, float], ...],
    substitutions: tuple[Substitution, ...],
    natural: bool,
) -> tuple[tuple[Axis, ...], dict[str, Expr], list[Parameterisation]]:
    """The axes; each scalar as a graph in their inputs "u0", "u1", ...; and the maps of the joint domains."""
    values: dict[str, Value] = dict(held)
    maps, replaced = [], set(values)
    for domain in joint:
        if found := domain.parameterisation({name: values[name] for name in domain.names if name in values}, natural):
            maps.append(found)
            replaced.update(domain.names)
    axes = [Axis(axis.name, -inf, inf) if natural else axis for axis in declared if axis.name not in replaced]
    axes += [Axis(name, each.low, each.high, True) for joined in maps for name, each in joined.coordinates.items()]
    coordinates = {axis.name: axis.line().value(symbol(f"u{index}")) for index, axis in enumerate(axes)}
    values |= coordinates
    for joined in maps:
        values |= joined.to_parameters({name: coordinates[name] for name in joined.coordinates})
    for name, graph in substitutions:
        values[name] = substitute([graph], {SCALAR + own: lift(value) for own, value in values.items()})[0]
    return tuple(axes), {axis.name: lift(values[axis.name]) for axis in declared}, maps


@lru_cache(maxsize=256)
def _kernel(graphs: tuple[Expr, ...], inputs: tuple[str, ...], second: bool) -> tuple[Kernel, tuple[str, ...]]:
    """The graphs and their slopes; or with `second`, the Hessian of their sum with weights that follow the inputs."""
    if second:
        weights = [symbol(f"weight {index}") for index in range(len(graphs))]
        total = lift(sum(where(weight != 0, weight * graph, 0) for weight, graph in zip(weights, graphs)))
        sums = [entry for line in gradient_and_hessian(total, inputs)[1] for entry in line]
        inputs += tuple(weight.data for weight in weights)
    else:
        sums = [*graphs, *(slope(graph, name) for graph in graphs for name in inputs)]
    known = tuple(sorted(frozenset().union(*(graph.inputs for graph in graphs)) - set(inputs)))
    return compile_kernel(Signature(sums=tuple(sums), scalars=inputs + known)), known


@lru_cache(maxsize=1024)
def _in_coordinates(root: Expr, names: tuple[str, ...], graphs: tuple[Expr, ...]) -> Expr:
    values = {symbol(SCALAR + name): graph for name, graph in zip(names, graphs)}

    def replaced(old: Expr, new: Expr) -> Expr:
        # A centred curve is u exp(-b c) exp(b x), whose factors may overflow where u exp(b x - b c) does not.
        for factor, other in (
            (new.args, new.args[::-1]) if new.op == "mul" and not values.keys().isdisjoint(old.args) else ()
        ):
            if factor.op == "mul" and called(factor.args[1]) == called(other) == "exp":
                return lift(factor.args[0] * exp(other.args[0] + factor.args[1].args[0]))
        return values.get(old, new)

    return rewrite([root], replaced)[0]


class ParameterSpace:
    """With `natural` there are no links, so that the coordinates are linear in the parameters.

    Wherever a method takes `points` and `problems`, each point belongs to the data set at the same place.
    """

    def __init__(self, declared: Declared, natural: bool = False) -> None:
        if len(declared.scalars) > MAX_SCALARS:
            raise ModelError(
                f"The model has {len(declared.scalars)} parameters outside formulas, and the limit is {MAX_SCALARS}."
            )
        self.declared, self.natural, self.names, self.coefficients = declared, natural, declared.names, declared.sizes
        self.known: dict[str, Value] = {}
        axes = []
        for name, domain in declared.scalars.items():
            ends: list[float | str] = [domain.low, domain.high]
            for side in (0, 1):
                if (name, side) in declared.edges and name not in declared.held:
                    ends[side] = key = f"{name} {('at least', 'at most')[side]}"
                    self.known[key] = tighter(side, declared.edges[name, side], (domain.low, domain.high)[side])
            axes.append(Axis(name, ends[0], ends[1]))
        self._declared_axes, self._substitutions = tuple(axes), () if natural else declared.substitutions
        self.axes, self._graphs, self._maps = _scalars(
            self._declared_axes, declared.joint, tuple(declared.held.items()), self._substitutions, natural
        )
        self.inputs = tuple(f"u{index}" for index in range(len(self.axes)))
        self.size: int = len(self.axes) + declared.linear.shape[1]
        # Where each coordinate meets the ends of its domain: 2 x coordinates, infinite if it has no link.
        self.far = (
            np.array([axis.far for axis in self.axes] + [(-inf, inf)] * declared.linear.shape[1]).reshape(-1, 2).T
        )
        for name, domain in declared.lone.items():  # such an intercept is on the same scale as a scalar's coordinate
            row = declared.linear[self.names.index(name)]
            if np.count_nonzero(row) == 1 and abs(row.sum() - 1) < 1e-9 and not natural:
                self.far[:, len(self.axes) + row.argmax()] = Axis(name, domain.low, domain.high).far
        self.linked: Flags = self.far[0] > -inf  # on such a scale a step of 1 means the same in any units
        self._places = [place for place, name in enumerate(self.names) if name in declared.scalars]
        self._listed = tuple(self._graphs[self.names[place]] for place in self._places)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.declared, self.natural), {"known": self.known}

    __copy__ = shallow_copy

    @cached_property
    def unitless(self) -> Ints:
        """The coordinates of formulas that have a link."""
        places = [place for place, name in enumerate(self.names) if name in self.declared.unitless]
        return len(self.axes) + np.flatnonzero(self.declared.linear[places].any(axis=0)) if places else np.zeros(0, int)

    @property
    def constant(self) -> Flags:
        """The parameters that are fixed, or that fixed ones determine."""
        moving: Flags = self.declared.linear.any(axis=1)
        moving[self._places] |= np.array([bool(graph.inputs) for graph in self._listed], bool)
        return ~moving

    def problem(self, index: int) -> Self:
        """The space of one data set in a batch."""
        other = copy.copy(self)
        other.known = {name: value[index] if np.ndim(value) else value for name, value in self.known.items()}
        return other

    def of_axes(self, flags: Iterable[bool]) -> Flags:
        """A flag for each axis, as one for each coordinate."""
        return np.array([*flags, *[False] * (self.size - len(self.axes))], bool)

    def at_ends(self, points: Floats) -> Flags:
        """Which coordinates are at an end of their domain."""
        return (points <= self.far[0]) | (points >= self.far[1])

    def far_out(self, points: Floats) -> Flags:
        """Which coordinates are so far along a link that they have no effect: at an end, or as good as there."""
        return self.linked & (abs(points) >= FAR_OUT)

    def at_finite_ends(self, points: Floats) -> Flags:
        """Which coordinates put their parameter exactly on a bound, such as a probability on 0."""
        return self.linked & (abs(points) >= AT_FINITE_END)

    def domains(self) -> Floats:
        """The lower and upper end of each parameter: 2 x parameters."""
        ends = {axis.name: axis.line(self.known) for axis in self._declared_axes}
        found = (ends.get(name) or self.declared.ranges.get(name, REAL) for name in self.names)
        return np.array([(each.low, each.high) for each in found], float).reshape(-1, 2).T

    def graph(self, root: Value) -> Expr:
        """An expression in the scalars, as one in the coordinates."""
        return _in_coordinates(lift(root), tuple(self._graphs), tuple(self._graphs.values()))

    def _run(self, graphs: tuple[Expr, ...], inputs: Floats, problems: Ints | None, second: bool) -> Floats:
        if not graphs:
            return np.zeros((len(inputs), 0))
        kernel, known = _kernel(graphs, self.inputs, second)
        return kernel(scalar_table(inputs, self.known, known, problems), NO_COLUMNS, repeated(0, 1, len(inputs)))[0]

    def functions(self, graphs: Iterable[Value], points: Floats, known: Mapping[str, Value]) -> tuple[Floats, Floats]:
        """Expressions in the scalars at each point, and their derivatives (points x expressions x coordinates)."""
        roots, width, other = tuple(map(self.graph, graphs)), len(self.axes), copy.copy(self)
        other.known = {**known, **self.known}
        sums, slopes = other._run(roots, points[:, :width], None, False), np.zeros((len(points), len(roots), self.size))
        slopes[:, :, :width] = sums[:, len(roots) :].reshape(len(points), len(roots), width)
        return sums[:, : len(roots)], slopes

    def parameters(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        """The parameters at each point, and their derivatives (points x parameters x coordinates)."""
        count, width, linear = len(self._listed), len(self.axes), self.declared.linear
        sums = self._run(self._listed, points[:, :width], problems, False)
        values = points[:, width:] @ linear.T + self.declared.origin
        jacobian = np.zeros((len(points), len(self.names), self.size))
        values[:, self._places] += sums[:, :count]
        jacobian[:, self._places, :width] = sums[:, count:].reshape(len(points), count, width)
        jacobian[:, :, width:] = linear
        return values, jacobian

    def bend(self, points: Floats, weights: Floats, problems: Ints | None = None) -> Floats:
        """The Hessian of a weighted sum of the parameters."""
        width, total = len(self.axes), np.zeros((len(points), self.size, self.size))
        if width and self._listed:
            inputs = np.hstack([points[:, :width], weights[:, self._places]])
            total[:, :width, :width] = self._run(self._listed, inputs, problems, True).reshape(-1, width, width)
        return total

    def scalar_coordinates(self, values: Mapping[str, Value]) -> list[Value]:
        """The coordinate on each axis, or NaN where a value is absent or outside its domain."""
        given = {name: np.float64(values.get(name, np.nan)) for name in self.declared.scalars} | dict(
            self.declared.held
        )
        for name, graph in self._substitutions:
            inputs = {key: given[key.removeprefix(SCALAR)] for key in graph.inputs} | {SCALAR + name: 0.0}
            shift, factor = evaluate([graph, slope(graph, SCALAR + name)], inputs)
            given[name] = (given[name] - shift) / factor
        for joined in self._maps:
            given |= joined.from_parameters(given)
        return [axis.line(self.known).place(np.float64(given[axis.name])) for axis in self.axes]

    def point(self, values: Floats) -> Floats:
        """The coordinates of one full set of parameters."""
        declared, values = self.declared, values - self.declared.origin
        is_linear: Flags = declared.linear.any(axis=1)
        is_linear[self._places] = False
        linear = np.linalg.solve(declared.linear[is_linear], values[is_linear])
        with np.errstate(all="ignore"):
            scalars = self.scalar_coordinates(dict(zip(self.names, values - declared.linear @ linear)))
        return np.clip(np.append(scalars, linear), *self.far)
