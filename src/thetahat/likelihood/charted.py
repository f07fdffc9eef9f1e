"""What every objective built on a family's parameters shares: coordinates, starts and checks."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace
from math import inf
from typing import Self

import numpy as np

from thetahat.compute.rowsum import RowSum
from thetahat.engine.graph import symbol
from thetahat.likelihood import checks
from thetahat.likelihood.objective import Kink, Objective, Starts
from thetahat.likelihood.simulation import parameter_values
from thetahat.likelihood.starting import find_starts, nearest_edge, random_trials
from thetahat.model.binding import Binding, numeric
from thetahat.model.chart import Axis, Chart, declared_axes, shared_chart
from thetahat.model.rows import Rows
from thetahat.spec.domains import Between
from thetahat.spec.types import Floats, Ints, Value
from thetahat.terms.design import spread_rows

_START_ROWS = 4096


class Charted(Objective):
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
        family, arguments, graphs = binding.family, binding.arguments, binding.graphs(rows)
        self.graphs = graphs
        edges: dict[str, Value] = {}
        if family.is_bare and not (shared or graphs.moving_support):
            self.chart = shared_chart(arguments, natural)
        else:
            axes, edges = self._axes(rows)
            self.chart = Chart(arguments, axes, frozenset(self.shared), natural, graphs.slants)
        self.names, self.far, self.linked = self.chart.names, self.chart.far, self.chart.linked
        self.several_peaks = family.several_peaks or bool(arguments.functions)
        self.unbounded, self.has_kinks = family.unbounded, bool(graphs.kinks)
        self.has_corners, self.has_walls = graphs.rough, bool(graphs.walls)
        self.may_crease = ("kind" in rows.columns or family.innermost.is_opaque) and not family.dependence
        self.curve_parameters, self.has_own_starts = arguments.curve_parameters, bool(arguments.own_starts)
        self.edge_parameters = frozenset(dict(graphs.edges))
        self.is_complete = family.is_complete
        self.has_equivalents = self.many_limits = family.has_equivalents
        self.counts_rows = "row count" in graphs.row.inputs
        if self.counts_rows:
            edges["row count"] = rows.weight[0] if rows.count == 1 else rows.weight
        self._set_rows(rows.with_scalars(edges), self.graphs.row)

    def _axes(self, rows: Rows) -> tuple[tuple[Axis, ...], dict[str, Value]]:
        """Each scalar's domain. One that is an end of the support cannot pass the data, which so narrow its domain."""
        axes = {axis.name: axis for axis in declared_axes(self.binding.arguments, self.shared)}
        edges: dict[str, Value] = {}
        for name, (side, rest, _) in () if self.natural else self.graphs.edges:
            edge = nearest_edge(self.binding, rows, side, rest)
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

    def _variant(self, rows: Rows, root: Value = None) -> Self:
        """The same coordinates, for other rows or another function of them."""
        other = copy.copy(self)
        other._set_rows(rows, self.root if root is None else root)
        return other

    def of(self, graph: Value, rows: Rows | None = None) -> RowSum:
        """Any expression in the model's inputs, on these rows or others, in this objective's coordinates."""
        if rows is not None:
            rows = Rows(rows.columns, {**self.rows.scalars, **rows.scalars}, rows.designs, rows.bounds)
        return RowSum(self.chart.graph(graph), self.rows if rows is None else rows, self.chart.layout)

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
        few = None if self.has_kinks or self.graphs.moving_support else self.sketch(_START_ROWS)
        if few and isinstance(few, Charted):
            found = find_starts(self.binding, self.chart, few.rows, given, rest, self.known_for_starts())
            if not (found.held & np.isinf(found.points)).any():
                return found
        return find_starts(self.binding, self.chart, self.rows, given, rest, self.known_for_starts())

    def known_for_starts(self) -> Mapping[str, float]:
        """What a family's starts need to know besides the response."""
        return {"rows": float(self.weight[0] if self.count == 1 else self.weight.mean())}

    def trials(self, rng: np.random.Generator, count: int) -> Floats:
        return random_trials(self.binding, self.chart, self.rows, rng, count)

    def kinks(self) -> list[Kink]:
        found, names = [], [axis.name for axis in self.chart.axes]
        for name, column in self.graphs.kinks if self.has_kinks else ():
            if name in names and column in self.rows.columns:
                with np.errstate(all="ignore"):
                    line = self.chart.axes[names.index(name)].line(self.rows.scalars)
                    keys = (column, "upper")[: 1 + (column == "y")]
                    values = np.array([self.rows.columns[key] for key in keys if key in self.rows.columns])
                    rests = [numeric(limit.end, self.rows) for own, limit in self.graphs.edges if own == name]
                    places = np.sort(line.place(np.unique([values - rest for rest in rests or [0]])))
                places += self.chart.outwards(self.graphs.jumps)[names.index(name)]
                found.append(Kink(names.index(name), places[np.isfinite(places)], name in self.edge_parameters))
        return found

    def at_ends_marked(self, signed: Floats, points: Floats, problems: Ints | None) -> Floats:
        """Signed log tails, made infinite for the rows that an estimated end lies on but for rounding."""
        y = self.rows.columns["y"]
        for end in self.graphs.ends_on_rows:
            gaps = self.of(abs(symbol("y") - end) - 1e-13 * abs(end)).values(points, problems)
            slight = (gaps < 1e-7 * y.std()) & (abs(signed) > np.log(2 * self.weight.mean()))
            signed = np.where(slight, np.copysign(inf, signed), signed)
        return signed

    def row_weights(self) -> Floats:
        return self.rows.columns["weight"] if "weight" in self.rows.columns else np.ones(len(self.rows))

    def on(self, rows: Rows) -> Self:
        """The same model for other data."""
        return type(self)(self.binding, rows, self.shared, self.natural)

    def problem(self, index: int) -> Self:
        return self if self.count == 1 else self._variant(self.rows.problem(index))

    @property
    def huge(self) -> float:
        y = self.rows.columns.get("y", np.zeros(1))
        return max(super().huge, 1e6 * float(abs(y[:: len(y) // 1000 + 1]).max()))

    def refuse_early(self) -> None:
        checks.refuse_collinear(self.binding)
        checks.refuse_extreme_units(self)
        checks.refuse_empty_domains(self)
        checks.refuse_empty_levels(self.binding)

    def verify(self, point: Floats) -> None:
        checks.refuse_unnormalised(self, point)

    def cause(self) -> str:
        return checks.evident_cause(self)

    def equivalents(self, point: Floats) -> Floats | None:
        family, arguments = self.binding.family, self.binding.arguments
        if not self.has_equivalents:
            return None
        one = self.problem(0)
        values = dict(zip(self.names, one.parameters(point[None])[0][0]))
        typical = parameter_values(one, point, one.rows.take(spread_rows(len(one.rows), 200)))
        changed = family.conventional(values, typical, arguments.plain)
        return (
            None
            if changed is None
            else np.nan_to_num(
                one.point(np.array([changed[name] for name in self.names])), nan=-800, posinf=np.inf, neginf=-np.inf
            )
        )
