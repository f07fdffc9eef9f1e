"""The log-likelihood of independent rows from a traced family."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from math import inf
from typing import Any, Self

import numpy as np

from thetahat.engine.derivative import linearised, slope
from thetahat.engine.graph import ZERO, hold, lift, rewrite, symbol, where
from thetahat.models import checks, simulation
from thetahat.models.binding import Binding, kinds_in, numeric
from thetahat.models.chart import Axis, Chart
from thetahat.models.condensing import condense
from thetahat.models.design import spread_rows
from thetahat.models.graphs import randomised_tails
from thetahat.models.information import expected_information
from thetahat.models.objective import Kink, Objective, Starts, Tangents
from thetahat.models.response import EXACT
from thetahat.models.rows import Rows
from thetahat.models.rowsum import Derivatives, RowSum
from thetahat.models.smoothing import rounded
from thetahat.models.starting import edge_values, find_starts, nearest_edge, random_trials
from thetahat.spec.domains import Between
from thetahat.spec.errors import DataError
from thetahat.spec.types import Flags, Floats, Ints, Value

_START_ROWS = 4096
_CELLS_AT_ONCE = 2**22


class Independent(Objective):
    """`shared` gives the domains of scalars that other likelihoods use too. `natural` makes coordinates linear."""

    def __init__(
        self,
        binding: Binding,
        rows: Rows | None = None,
        shared: Mapping[str, Between] | None = None,
        natural: bool = False,
    ) -> None:
        self.binding, self.shared, self.natural = binding, shared or {}, natural
        rows = binding.rows if rows is None else replace(rows, scalars=binding.rows.scalars)
        self.graphs = binding.graphs(rows)
        axes, edges = self._axes(rows)
        self.chart = Chart(binding.arguments, axes, frozenset(self.shared), natural)
        self.names, self.far = self.chart.names, self.chart.far
        self.several_peaks = binding.family.several_peaks or bool(binding.arguments.functions)
        self.unbounded, self.has_kinks = binding.family.unbounded, bool(self.graphs.kinks)
        self.has_corners, self.has_walls = self.graphs.rough, bool(self.graphs.walls)
        self.curve_parameters = frozenset(binding.arguments.scalars.keys() - binding.arguments.plain.values())
        self.has_own_starts = any(scalar.start is not None for scalar in binding.arguments.scalars.values())
        self.edge_parameters = frozenset(name for name, _ in self.graphs.edges)
        self.is_complete = binding.family.is_complete
        self._curvature_kept: Flags | None = None
        self._set_rows(rows.with_scalars(edges), self.graphs.row)

    def _axes(self, rows: Rows) -> tuple[tuple[Axis, ...], dict[str, Value]]:
        """Each scalar's domain. One that is an end of the support cannot pass the data, which so narrow its domain."""
        axes = {}
        for name, scalar in self.binding.arguments.scalars.items():
            domain = self.shared.get(name, scalar.domain)
            axes[name] = Axis(name, domain.low, domain.high)
        edges: dict[str, Value] = {}
        for name, (side, rest, _) in () if self.natural else self.graphs.edges:
            exempt = numeric(lift(self.binding.family.exempt(symbol("y"), self.binding.params())), rows)
            room = edge_values(rows, side) if rest is ZERO else edge_values(rows, side) - numeric(rest, rows)
            edge = nearest_edge(rows, side, np.where(exempt, -side * inf, room) if np.any(exempt) else room)
            if name in self.shared or not np.isfinite(edge).all():
                continue
            key, declared = ("high", axes[name].high) if side < 0 else ("low", axes[name].low)
            edges[f"{key}:{name}"] = (np.minimum if side < 0 else np.maximum)(
                edge, edges.get(f"{key}:{name}", declared)
            )
            axes[name] = axes[name]._replace(**{key: f"{key}:{name}"})
        return tuple(axes.values()), edges

    def _set_rows(self, rows: Rows, root: Value) -> None:
        self.rows, self.weight, self.root = rows, rows.weight, root
        self._sum = self.of(root)

    def _variant(self, rows: Rows, root: Value = None) -> Self:
        """The same coordinates, for other rows or another function of them."""
        other = copy.copy(self)
        other._set_rows(rows, self.root if root is None else root)
        other.__dict__.pop("_unweighted", None)
        return other

    def of(self, graph: Value, rows: Rows | None = None) -> RowSum:
        """Any expression in the model's inputs, on these rows or others, in this objective's coordinates."""
        if rows is not None:
            rows = Rows(rows.columns, {**self.rows.scalars, **rows.scalars}, rows.designs, rows.bounds)
        return RowSum(self.chart.graph(graph), self.rows if rows is None else rows, self.chart.layout)

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        values, gradients, hessians = self._sum.derivatives(points, problems)
        return (
            values,
            gradients,
            hessians if self._curvature_kept is None else np.where(self._curvature_kept, hessians, 0),
        )

    def parameters(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        return self.chart.parameters(points, self.rows, problems)

    def bend(self, points: Floats, weights: Floats, problems: Ints | None = None) -> Floats:
        return self.chart.bend(points, weights, self.rows, problems)

    def point(self, values: Floats) -> Floats:
        return self.chart.point(values, self.rows)

    def domains(self) -> Floats:
        ends = np.tile([[-inf], [inf]], len(self.names))
        for place, axis in zip(self.chart.scalar_places, self.chart.declared):
            line = axis.line(self.rows.scalars)
            ends[:, place] = line.low, line.high
        return ends

    @property
    def coefficients(self) -> Floats:
        sizes = {
            name: size for each in self.chart.predictors.values() for name, size in zip(each.names, each.basis.sizes)
        }
        return np.array([sizes.get(name, 0.0) for name in self.names])

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        # Edges, corners and the reach of a support depend on every row.
        if not (self.has_kinks or self.graphs.moving_support) and (few := self.thinned(_START_ROWS)):
            found = find_starts(self.binding, self.chart, few.rows, given, rest)
            if not (found.held & np.isinf(found.points)).any():
                return found
        return find_starts(self.binding, self.chart, self.rows, given, rest)

    def expected_information(self, point: Floats) -> Floats | None:
        return expected_information(self, point)

    def information_at_a_kink(self, point: Floats) -> Floats:
        # Near an end of the support that moves, the expectation is infinite.
        return self.outer_product(point) if self.graphs.moving_support else super().information_at_a_kink(point)

    def trials(self, rng: np.random.Generator, count: int) -> Floats:
        return random_trials(self.binding, self.chart, self.rows, rng, count)

    @cached_property
    def _unweighted(self) -> RowSum:
        return self.of(self.graphs.unweighted)

    def contributions(self, points: Floats) -> Floats:
        return self._unweighted.values(points)

    def scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        return self._unweighted.gradients(points, problems)

    def values(self, points: Floats) -> Floats:
        at_once = max(_CELLS_AT_ONCE // len(self.rows), 1)
        with np.errstate(all="ignore"):
            return np.concatenate(
                [self._sum.values(points[k : k + at_once]).sum(1) for k in range(0, len(points), at_once)]
            )

    def score_blocks(self, point: Floats) -> Iterator[Floats]:
        at_once = max(_CELLS_AT_ONCE // self.size, 1)
        for first in range(0, len(self.rows), at_once):
            rows = self.rows.take(np.arange(first, min(first + at_once, len(self.rows))))
            yield self.of(self.graphs.unweighted, rows).gradients(point[None])[1][0]

    def outer_product(self, point: Floats, power: int = 1) -> Floats:
        slopes = np.nan_to_num(self._unweighted.by_row("slopes", point[None])[1:, 0], posinf=0, neginf=0)
        return self._unweighted.gram(slopes[:, None] * (slopes * self.row_weights() ** power))

    def simulated(self, point: Floats, rng: np.random.Generator, times: int) -> Independent:
        return self.on(simulation.observed_rows(self, point, rng, times))

    def resampled(self, rng: np.random.Generator, times: int, clusters: Ints | None = None) -> Independent:
        return self.on(simulation.resampled_rows(self.rows, self.binding.sampling, rng, times, clusters))

    def with_response_of(self, other: Objective) -> Independent:
        return self.on(simulation.with_response(self.rows, other))

    def tails(self, points: Floats, problems: Ints | None, rng: np.random.Generator) -> Floats | None:
        if "y" not in self.rows.columns:
            return None
        graphs, rows = (
            randomised_tails(self.binding.family, tuple(self.binding.params().values()), kinds_in(self.rows)),
            self.rows,
        )
        if "share" in graphs[0].inputs:
            rows = rows.with_columns({"share": rng.integers(1, 2**53, len(rows)) / 2**53})
        # One kernel gives both tails, as the smaller one and which it is.
        signed = self.of(where(graphs[0] < graphs[1], graphs[0], -graphs[1]), rows).values(points, problems)
        with np.errstate(all="ignore"):
            near, far = -abs(signed), np.log1p(-np.exp(-abs(signed)))
        return np.array([np.where(signed < 0, near, far), np.where(signed < 0, far, near)])

    def tangents(self, points: Floats) -> Tangents | None:
        family, p, columns = self.binding.family, self.binding.params(), self.rows.columns
        if family.discrete or family.mass_at_zero or "y" not in columns or "upper" in columns:
            return None
        if "kind" in columns and np.all(columns["kind"] != EXACT):
            return None
        # Each value moves so as to keep its probability. A censoring limit is taken to move in the same way.
        lower, upper = family.log_tails_anywhere(symbol("y"), p)
        tail = where(lower < upper, lower, upper)
        problems = None if self.count == 1 else np.arange(self.count)
        directions = self.of(tail / hold(-slope(tail, "y"))).gradients(points, problems)[1]
        return [(np.nan_to_num(directions, posinf=0, neginf=0), self.of(slope(self.graphs.row, "y")).gradients)]

    def row_weights(self) -> Floats:
        return self.rows.columns["weight"] if "weight" in self.rows.columns else np.ones(len(self.rows))

    def on(self, rows: Rows) -> Independent:
        """The same model for other data."""
        return Independent(self.binding, rows, self.shared, self.natural)

    def problem(self, index: int) -> Independent:
        return self if self.count == 1 else self._variant(self.rows.problem(index))

    def kinks(self) -> list[Kink]:
        found, names = [], [axis.name for axis in self.chart.axes]
        for name, column in self.graphs.kinks:
            if name in names and column in self.rows.columns:
                with np.errstate(all="ignore"):
                    line = self.chart.axes[names.index(name)].line(self.rows.scalars)
                    values = [
                        self.rows.columns[key]
                        for key in (column, "upper")[: 1 + (column == "y")]
                        if key in self.rows.columns
                    ]
                    places = np.sort(line.place(np.unique(values)))
                found.append(Kink(names.index(name), places[np.isfinite(places)]))
        return found

    def condensed(self) -> Independent | None:
        rows = condense(self.binding.family, self.rows)
        return None if rows is None else self._variant(rows, self.binding.graphs(rows).row)

    def thinned(self, rows: int) -> Independent | None:
        wanted = max(rows, 100 * self.size)
        if self.count > 1 or len(self.rows) < 4 * wanted:
            return None
        index = spread_rows(len(self.rows), wanted)
        if self.graphs.moving_support:
            y = self.rows.columns["y"]
            index[[0, -1]] = y.argmin(), y.argmax()
        return self._variant(self.rows.take(index))

    def far_from_peak(self) -> Independent | None:
        """Gauss-Newton for nonlinear functions: their own curvature is dropped, and so is their tie to the rest."""
        arguments = self.binding.arguments
        curves = {arguments.graphs[name] for name in arguments.functions}
        if not curves:
            return None
        other = self._variant(
            self.rows, rewrite([self.root], lambda old, new: linearised(new) if old in curves else new)[0]
        )
        inside = frozenset().union(*(self.chart.graph(curve).inputs for curve in curves))
        member = np.array([f"u{index}" in inside for index in range(self.size)])
        other._curvature_kept = member[:, None] == member
        return other

    def smoothed(self, point: Floats, softness: float) -> Independent | None:
        row, gaps = rounded(self.graphs.unweighted, self.graphs.walls)
        scalars: dict[str, Any] = {"softness": 0.1 * softness}
        for index, gap in enumerate(gaps):
            sizes = abs(self.problem(0).of(gap).values(point[None])[0])
            sizes = sizes[(sizes > 0) & (sizes < inf)]
            scalars[f"radius {index}"] = softness * (np.median(sizes) if len(sizes) else 1e-140)
        return self._variant(
            self.rows.with_scalars(scalars), symbol("weight") * row if "weight" in self.rows.columns else row
        )

    def refuse_early(self) -> None:
        checks.refuse_collinear(self.binding)
        checks.refuse_extreme_units(self)
        for axis in self.chart.declared if self.graphs.edges else ():
            line = axis.line(self.rows.scalars)
            if np.any(line.low >= line.high):
                raise DataError(
                    f"No {axis.name} fits {self.binding.response.name}: the values need it to be "
                    f"{'at most' if isinstance(axis.high, str) else 'at least'} "
                    f"{np.min(line.high if isinstance(axis.high, str) else line.low):g}, which its domain does not allow."
                )

    def verify(self, point: Floats) -> None:
        checks.refuse_unnormalised(self, point)

    def explain_impossible(self, points: Floats) -> None:
        checks.refuse_impossible(self, points)

    def is_spike(self, point: Floats, value: float) -> bool:
        return checks.is_spike(self, value)

    def settles(self, before: Floats, after: Floats) -> bool:
        return checks.settles(self, before, after)

    def cause(self) -> str:
        return checks.evident_cause(self)
