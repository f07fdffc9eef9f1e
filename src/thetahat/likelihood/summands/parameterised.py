"""What every objective built on a family's parameters shares: coordinates, starts and checks."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property
from math import inf
from typing import Any, Self

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import Layout, RowSum
from thetahat.dependence.arima import ARIMA
from thetahat.dependence.hidden_markov import HiddenMarkov
from thetahat.engine.graph import symbol
from thetahat.families.description import Params
from thetahat.families.family import Family
from thetahat.families.mixture import Mixture
from thetahat.families.partitions import Partition, moves
from thetahat.likelihood.bound import Bound
from thetahat.likelihood.geometry import Geometry, Sampling
from thetahat.likelihood.objective import Kink, Starts
from thetahat.likelihood.summands import checks
from thetahat.likelihood.summands.starting import complete_points, find_starts, nearest_edge, outwards, representative
from thetahat.model.arguments import is_estimated
from thetahat.model.binding import Binding, numeric
from thetahat.model.curve_structure import centring, plan_scan
from thetahat.model.declaration import declare
from thetahat.model.space import AT_FINITE_END, Declared, ParameterSpace, tighter
from thetahat.spec.errors import CannotSimulateError, ModelError
from thetahat.spec.inputs import CENSORING, PREDICTOR
from thetahat.spec.types import Flags, Floats, Ints, Value
from thetahat.terms.design import spread_rows

_START_ROWS, _MIXTURE_ROWS = 4096, 2000
_TRIALS = 30  # for each parameter of a component that is moved


@cache
def cached_names(kind: type) -> list[str]:
    return [name for base in kind.__mro__ for name, member in vars(base).items() if isinstance(member, cached_property)]


class Parameterised(Bound):
    def __init__(self, binding: Binding, rows: Rows | None = None, natural: bool = False) -> None:
        self.binding = binding
        rows = binding.rows if rows is None else replace(rows, scalars=binding.rows.scalars)
        traits, self.graphs = binding.family.traits, binding.graphs(rows)
        self.declared = self._declared(
            declare(
                binding.arguments,
                {} if natural else self._edges(rows),
                [*self.graphs.substitutions, *centring(binding.arguments, binding.rows)],
            )
        )
        self.sampling = self._sampling(Sampling(traits.dependence, bool(traits.yields), complete=traits.complete))
        if traits.yields:
            rows = rows.with_scalars({"row count": rows.weight[0] if rows.count == 1 else rows.weight})
        self._set_space(ParameterSpace(self.declared, natural), rows)

    def _edges(self, rows: Rows) -> dict[tuple[str, int], Value]:
        """A scalar that is an end of the support cannot pass the data, which so narrow its domain."""
        edges: dict[tuple[str, int], Value] = {}
        for name, (side, rest, _) in self.graphs.edges:
            if np.isfinite(edge := nearest_edge(self.binding, rows, side, rest)).all():
                key = name, int(side < 0)
                edges[key] = tighter(key[1], edge, edges.get(key, edge))
        return edges

    def _declared(self, declared: Declared) -> Declared:
        return declared

    def _sampling(self, sampling: Sampling) -> Sampling:
        return sampling

    def _geometry(self, geometry: Geometry) -> Geometry:
        """Its own, from that of independent rows."""
        return geometry

    def _set_space(self, space: ParameterSpace, rows: Rows) -> None:
        family, arguments, graphs = self.binding.family, self.binding.arguments, self.graphs
        self.space, traits, free = space, family.traits, {axis.name for axis in space.axes}
        widths = tuple(len(predictor.names) for predictor in arguments.predictors.values())
        self.layout = Layout(space.inputs, tuple(arguments.predictors), widths)
        y = rows.columns.get("y", np.zeros(1))
        self._scan = plan_scan(arguments, rows)
        geometry = Geometry(
            multimodal=traits.multimodal or bool(arguments.functions),
            symmetric=traits.symmetric,
            has_components=traits.has_components,
            often_on_boundary=traits.often_on_boundary,
            nonsmooth_at_data=not free.isdisjoint(dict(graphs.nonsmooth_at_data)),
            nonsmooth_elsewhere=graphs.nonsmooth_elsewhere,
            maybe_nonsmooth=(CENSORING in rows.columns or traits.opaque) and not traits.dependence,
            constrained=bool(graphs.constraints),
            moving_support=graphs.moving_support,
            has_own_starts=bool(arguments.own_starts),
            curve_parameters=arguments.curve_parameters & free
            | {name for own in arguments.of_curves for name in arguments.predictors[PREDICTOR + own].names},
            scan_size=self._scan.size,
            edge_parameters=frozenset(dict(graphs.edges)) & free,
            unbounded=traits.unbounded,
            improper_limit=() in traits.limits.values() and bool(traits.unbounded) and not traits.has_components,
            huge=max(Geometry().huge, 1e6 * float(abs(y[:: len(y) // 1000 + 1]).max())),
        )
        self.geometry = self._geometry(geometry)
        self._set_rows(rows.with_scalars(space.known), graphs.row)

    def in_space(self, space: ParameterSpace) -> Self:
        other = copy.copy(self)
        other._set_space(space, self.rows)
        return other

    def _set_rows(self, rows: Rows, root: Value) -> None:
        """Every cached property is dropped, since it may be of the rows before."""
        self.rows, self.weight, self.root = rows, rows.weight, root
        for name in cached_names(type(self)):
            vars(self).pop(name, None)

    def _variant(self, rows: Rows, root: Value = None) -> Self:
        """The same coordinates, for other rows or another function of them."""
        other = copy.copy(self)
        other._set_rows(rows, self.root if root is None else root)
        return other

    def of(self, graph: Value, rows: Rows | None = None) -> RowSum:
        if rows is not None:
            rows = Rows(rows.columns, {**self.rows.scalars, **rows.scalars}, rows.designs, rows.bounds)
        return RowSum(self.space.graph(graph), self.rows if rows is None else rows, self.layout)

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        # Edges, non-smooth points and the reach of a support depend on every row.
        wanted = _MIXTURE_ROWS if self.geometry.has_components else _START_ROWS
        few = (
            None
            if self.geometry.nonsmooth_at_data or self.graphs.moving_support
            else self.subsample(wanted, fair=False)
        )
        if few and isinstance(few, Parameterised):
            facts = {**few.known_for_starts(), "rows": self.known_for_starts()["rows"]}
            found = find_starts(self.binding, self.space, few.rows, given, rest, facts)
            if not (found.held & np.isinf(found.points)).any():
                return found
        return find_starts(self.binding, self.space, self.rows, given, rest, self.known_for_starts())

    def known_for_starts(self) -> Mapping[str, Value]:
        """What a family's starts need to know besides the response."""
        rows = float(self.weight[0] if len(self.weight) == 1 else self.weight.mean())
        return {"rows": rows, "tied": bool(self.space.declared.tied)}

    def random_starts(self, rng: np.random.Generator) -> Starts | None:
        return self._starts_knowing(rng=rng) if self.geometry.has_components else None

    def rearranged(self, point: Floats) -> Starts | None:
        def logs_of(partitions: list[Partition]) -> Floats:
            points = self._starts_knowing(partitions=partitions).points[:, 0]
            return self.contributions(np.where(np.isnan(points), point, points))

        family = self.binding.family
        owner = family if isinstance(family, HiddenMarkov) else family.innermost
        if not isinstance(owner, (Mixture, HiddenMarkov)):
            return None
        try:
            memberships = self.memberships(point)
        except ModelError:  # a wrapper or random effects hide them
            return None
        y, weights = representative(self.rows), self.unit_weights()
        kinds = range(len(memberships)) if self.space.declared.tied else owner.kinds()
        found = moves(y, weights, memberships, kinds, logs_of, family.traits.discrete)
        starts, rng = self._starts_knowing(partitions=found), np.random.default_rng(0)
        mixture = owner.row_family if isinstance(owner, HiddenMarkov) else owner
        if len(starts.points) == len(found):
            for start, (shares, changed, _) in zip(starts.points[:, 0], found[:-1]):
                for j in changed[-1:] if changed else ():
                    names = [mixture.name_in(name, j + 1) for name in mixture.components[j].domains]
                    self._try_on_rows(start, point, names, shares[j] >= 0.5 * shares[j].max(), rng)
        return starts

    def _try_on_rows(
        self, start: Floats, point: Floats, names: list[str], rows: Flags, rng: np.random.Generator
    ) -> None:
        """Parameters with no start of their own get the best of some trials that these rows suggest."""
        scalars = {self.binding.arguments.plain.get(name) for name in names}
        unknown = [k for k, axis in enumerate(self.space.axes) if axis.name in scalars and np.isnan(start[k])]
        if unknown:
            trials = np.tile(np.where(np.isnan(start), point, start), (_TRIALS * len(unknown), 1))
            trials[:, unknown] = np.nan
            members = self.rows.take(np.flatnonzero(rows))
            trials = complete_points(self.binding, self.space, members, rng, trials, self._scan.cycles)
            start[:] = trials[np.nan_to_num(self.values(trials), nan=-inf).argmax()]

    def _starts_knowing(self, **facts: Any) -> Starts:
        return find_starts(self.binding, self.space, self.rows, None, True, {**self.known_for_starts(), **facts})

    def trials(self, rng: np.random.Generator, points: Floats) -> Floats:
        return complete_points(self.binding, self.space, self.rows, rng, points, self._scan.cycles)

    def kinks(self) -> list[Kink]:
        found, names = [], [None if axis.joint else axis.name for axis in self.space.axes]
        for name, column in self.graphs.nonsmooth_at_data if self.geometry.nonsmooth_at_data else ():
            if name in names and column in self.rows.columns:
                with np.errstate(all="ignore"):
                    line = self.space.axes[names.index(name)].line(self.rows.scalars)
                    keys = (column, "upper")[: 1 + (column == "y")]
                    values = np.array([self.rows.columns[key] for key in keys if key in self.rows.columns])
                    rests = [numeric(limit.end, self.rows) for own, limit in self.graphs.edges if own == name]
                    places = np.sort(line.place(np.unique([values - rest for rest in rests or [0]])))
                places += outwards(self.space, self.graphs.jumps)[names.index(name)]
                found.append(
                    Kink(names.index(name), places[np.isfinite(places)], name in self.geometry.edge_parameters)
                )
        return found

    def at_ends_marked(self, signed: Floats, points: Floats, problems: Ints | None) -> Floats:
        """Signed log tails, made infinite for the rows that an estimated end lies on but for rounding."""
        y = self.rows.columns["y"]
        for end in self.graphs.ends_on_rows:
            gaps = self.of(abs(symbol("y") - end) - 1e-13 * abs(end)).values(points, problems)
            slight = (gaps < 1e-7 * y.std()) & (abs(signed) > np.log(2 * self.weight.mean()))
            signed = np.where(slight, np.copysign(inf, signed), signed)
        return signed

    def on(self, rows: Rows) -> Self:
        return type(self)(self.binding, rows, self.space.natural)

    def parameter_values(self, point: Floats, rows: Rows, graphs: Params | None = None) -> Params:
        """Each of the family's parameters, or of these graphs: a number, or one per row."""
        values = Params()
        for name, graph in (graphs or self.binding.params()).items():
            if not is_estimated(graph):
                values[name] = np.asarray(numeric(graph, rows))
            elif graph.inputs.isdisjoint({*rows.columns, *rows.designs}):
                values[name] = self.of(graph, rows.take(np.zeros(1, np.int64))).values(point[None])[0, 0, ...]
            else:
                values[name] = self.of(graph, rows.as_one()).values(point[None])[0]
        return values

    def distribution(self, point: Floats, at: Any) -> tuple[Family, Flags]:
        rows, complete = self.binding.rows_for(at)
        return self.family_at(point, rows), complete

    def family_at(self, point: Floats, rows: Rows) -> Family:
        values = self.parameter_values(point, rows).items()
        family: Family = self.binding.family.row_family
        return family.with_given({name: own.item() if own.size == 1 else own for name, own in values})

    def drawn(self, point: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        return self._draw(self.binding.family.row_family, self.parameter_values(point, rows), len(rows), rng)

    def _draw(self, family: Family, p: Params, count: int, rng: np.random.Generator) -> Floats:
        if not family.traits.drawable:
            raise CannotSimulateError(
                f"{family.innermost.name} has no support= or sampler=, so it cannot be simulated."
            )
        values = np.asarray(family.draw(rng, p, (count,)), float)
        if values.shape[:1] != (count,):
            raise CannotSimulateError(f"The sampler of {family.name} gave shape {values.shape} for size ({count},).")
        for side, end, closed in self.graphs.fixed_limits:
            if not closed and end.op == "const" and not family.traits.mass_at_zero:  # a draw can round onto an open end
                values = (np.maximum if side < 0 else np.minimum)(values, np.nextafter(end.data, -side * inf))
        return values

    def problem(self, index: int) -> Self:
        if len(self.weight) == 1:
            return self
        other = self._variant(self.rows.problem(index))
        other.space = self.space.problem(index)
        return other

    def refuse_early(self) -> None:
        checks.refuse_collinear(self.binding)
        checks.refuse_extreme_units(self)
        checks.refuse_empty_domains(self)
        if self.space.declared.tied.isdisjoint(self.binding.family.traits.intercepts):
            checks.refuse_empty_levels(self.binding)

    def verify(self, point: Floats) -> None:
        checks.refuse_unnormalised(self, point)

    def cause(self) -> str:
        return checks.evident_cause(self)

    def canonical(self, point: Floats) -> Floats | None:
        family, arguments = self.binding.family.innermost, self.binding.arguments
        if not (self.geometry.symmetric and isinstance(family, (Mixture, HiddenMarkov, ARIMA))):
            return None
        one = self.problem(0)
        values = dict(zip(self.space.names, one.space.parameters(point[None])[0][0]))
        typical = one.parameter_values(point, one.rows.take(spread_rows(len(one.rows), 200)))
        changed = family.conventional(values, typical, arguments.plain)
        if changed is None:
            return None
        point = one.space.point(np.array([changed[name] for name in self.space.names]))
        return np.where(np.isnan(point), -AT_FINITE_END, point)
