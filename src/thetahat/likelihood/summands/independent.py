"""The log-likelihood of independent rows from a traced family."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from thetahat.compute.bins import NODES, Bins, are_rough
from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import Derivatives, RowSum, Sums
from thetahat.engine.derivative import linearised, slope
from thetahat.engine.graph import hold, lift, rewrite, substitute, symbol, where
from thetahat.families.continuous.lognormal import LogNormal
from thetahat.families.continuous.normal import Normal
from thetahat.families.mixture import Mixture
from thetahat.families.whole_line import log_tails_anywhere
from thetahat.likelihood.objective import Restricted, Starts, Tangents
from thetahat.likelihood.summands import checks
from thetahat.likelihood.summands.charted import Charted
from thetahat.likelihood.summands.information import expected_information, expected_mean, first_order_bias
from thetahat.likelihood.summands.starting import find_starts
from thetahat.model.arguments import is_estimated
from thetahat.model.binding import kinds_in, numeric
from thetahat.model.condensing import by_kind, condense, has_loop, stratified
from thetahat.model.graphs import randomised_tails, row_likelihood, signed_tail, unsigned_tails
from thetahat.model.response import EXACT, INTERVAL
from thetahat.model.smoothing import rounded
from thetahat.model.space import ParameterSpace
from thetahat.spec.errors import ModelError
from thetahat.spec.inputs import CENSORING
from thetahat.spec.joint_domains import Ordered
from thetahat.spec.types import Flags, Floats, Ints, Value
from thetahat.terms.design import spread_rows

_CELLS_AT_ONCE = 2**22


class Independent(Charted):
    traced = True
    _curvature_kept: Flags | None = None
    _device: str | None = None

    def _set_rows(self, rows: Rows, root: Value) -> None:
        super()._set_rows(rows, root)
        self._sum: RowSum = self.of(root)
        self.__dict__.pop("_unweighted", None)

    def on_device(self, device: str) -> Independent:
        """Passes over all the rows then run on a JAX device. Samples of them, and results by row, stay on the CPU."""
        other = copy.copy(self)
        other._device = device
        return other.in_space(self.space)

    def _set_space(self, space: ParameterSpace, rows: Rows) -> None:
        super()._set_space(space, rows)
        if self._device:
            from thetahat.compute.on_device import DeviceSum

            self._sum = DeviceSum(self._sum.root, self.rows, self.layout, self._device)

    def in_same_coordinates(self, rows: Rows) -> Independent:
        return self._variant(replace(rows, scalars=self.rows.scalars), self.binding.graphs(rows).row)

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        values, gradients, hessians = self._sum.derivatives(points, problems)
        return (
            values,
            gradients,
            hessians if self._curvature_kept is None else np.where(self._curvature_kept, hessians, 0),
        )

    def expected_information(self, point: Floats) -> Floats | None:
        return expected_information(self, point)

    def first_order_bias(self, point: Floats) -> tuple[Floats, Floats] | None:
        return first_order_bias(self, point)

    def expected_mean(self, point: Floats, function: Callable[[Value], Value]) -> float:
        return expected_mean(self, point, function)

    def information_at_a_kink(self, point: Floats) -> Floats:
        # Near an end of the support that moves, the expectation is infinite.
        return self.outer_product(point) if self.graphs.moving_support else super().information_at_a_kink(point)

    @cached_property
    def _unweighted(self) -> RowSum:
        return self.of(self.graphs.unweighted)

    def contributions(self, points: Floats) -> Floats:
        return self._unweighted.values(points)

    def unit_scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        return self._unweighted.gradients(points, problems)

    def values(self, points: Floats) -> Floats:
        at_once = max(_CELLS_AT_ONCE // len(self.rows), 1)
        with np.errstate(all="ignore"):
            return np.concatenate(
                [self._sum.values(points[k : k + at_once]).sum(1) for k in range(0, len(points), at_once)]
            )

    def score_blocks(self, point: Floats) -> Iterator[Floats]:
        at_once = max(_CELLS_AT_ONCE // self.space.size, 1)
        for first in range(0, len(self.rows), at_once):
            rows = self.rows.take(np.arange(first, min(first + at_once, len(self.rows))))
            yield self.of(self.graphs.unweighted, rows).gradients(point[None])[1][0]

    def outer_product(self, point: Floats, power: int = 1) -> Floats:
        slopes = np.nan_to_num(self._unweighted.by_row("slopes", point[None])[1:, 0], posinf=0, neginf=0)
        return self._unweighted.gram(slopes[:, None] * (slopes * self.unit_weights() ** power))

    def tails(self, points: Floats, problems: Ints | None, rng: np.random.Generator) -> Floats | None:
        if "y" not in self.rows.columns:
            return None
        graphs, rows = (
            randomised_tails(
                self.binding.family.row_family, tuple(self.binding.params().values()), kinds_in(self.rows)
            ),
            self.rows,
        )
        if "share" in graphs[0].inputs:
            rows = rows.with_columns({"share": rng.integers(1, 2**53, len(rows)) / 2**53})
        signed = self.of(signed_tail(*graphs), rows).values(points, problems)
        return unsigned_tails(self.at_ends_marked(signed, points, problems))

    def tangents(self, points: Floats) -> Tangents | None:
        family, p, columns = self.binding.family.row_family, self.binding.params(), self.rows.columns
        problems = None if len(self.weight) == 1 else np.arange(len(self.weight))
        if family.traits.discrete and family.traits.natural_exponential and CENSORING not in columns:
            # A count moves as its mean does, and the slope in it is the canonical parameter.
            low = family.support(p)[0]
            at_low, above = (substitute([self.graphs.row], {"y": lift(low + step)})[0] for step in (0, 1))
            return [(self.of(family.moments(p)[0]).gradients(points, problems)[1], self.of(above - at_low).gradients)]
        if family.traits.discrete or family.traits.mass_at_zero or "y" not in columns or "upper" in columns:
            return None
        if CENSORING in columns and np.all(columns[CENSORING] != EXACT):
            return None
        # Each value moves so as to keep its probability. A censoring limit is taken to move in the same way.
        lower, upper = log_tails_anywhere(family, symbol("y"), p)
        tail = where(lower < upper, lower, upper)
        directions = self.of(tail / hold(-slope(tail, "y"))).gradients(points, problems)[1]
        return [(np.nan_to_num(directions, posinf=0, neginf=0), self.of(slope(self.graphs.row, "y")).gradients)]

    def restricted(self) -> Restricted | None:
        binding, space, p = self.binding, self.space, self.binding.params()
        if type(binding.family) not in (Normal, LogNormal) or CENSORING in self.rows.columns or binding.sampling:
            return None
        mean, sigma, unknown = space.graph(p.mu), space.graph(p.sigma), {*space.inputs, *self.layout.predictors}
        linked = {name for name, own in zip(space.inputs, space.linked) if own}
        if mean.inputs & linked or any(slope(mean, name).inputs & unknown for name in unknown):
            return None
        if sigma.inputs & unknown != linked or len(linked) > 1:
            return None
        if linked:  # its coordinate must be log(sigma), up to known factors
            values = self.of(sigma, self.rows.take(spread_rows(len(self.rows), 50))).values(
                np.outer([0, 1, -2], space.linked)
            )
            if not np.allclose(values / values[0], np.exp([[0], [1], [-2]]), rtol=1e-10):
                return None
        return Restricted(~space.linked, None)

    def memberships(self, point: Floats) -> Floats:
        family, p = self.binding.family.innermost, self.binding.params()
        if not isinstance(family, Mixture):
            return super().memberships(point)
        if "shift" in p or "zero" in p:
            raise ModelError("Memberships need the Shifted or ZeroInflated inside the mixture, not around it.")
        logs = [row_likelihood(each, own, kinds_in(self.rows), guarded=True) for each, own in family.parts(p)]
        return np.array([self.of(share).values(point[None])[0] for share in family.shares_given(p, logs)[1]])

    def neighbours(self, point: Floats) -> Starts | None:
        """Two unlike components of a mixture, each begun afresh on the rows of the other."""
        family, p = self.binding.family.innermost, self.binding.params()
        if not (isinstance(family, Mixture) and family.exchanges()) or "shift" in p or "zero" in p:
            return None
        facts = {**self.known_for_starts(), "memberships": np.nan_to_num(self.memberships(point)) + 1e-9}
        points, held = find_starts(self.binding, self.space, self.rows, None, True, facts)
        complete = ~np.isnan(points).any(axis=(1, 2))
        return Starts(points[complete], held[complete]) if complete.any() else None

    def compressed(self, exactly: bool) -> Independent | None:
        if type(self._sum) is not RowSum:
            return None
        if (rows := condense(self.binding, self.rows)) is not None:
            return self.in_same_coordinates(rows)
        if not exactly and len(self.weight) == 1 and len(self.rows) >= 50_000 and (bins := _bins_of(self)):
            return Binned(self, bins)
        if (
            CENSORING not in self.rows.columns
            or len(self.rows) < 30_000
            or len(self.weight) > 1
            or not has_loop(self.root)
        ):
            return None
        other = self._variant(self.rows)
        other._sum_by_kind()
        return other

    def _sum_by_kind(self) -> None:
        """A censored row's tail holds up its whole vector, so each kind of row is evaluated apart from the others."""
        self._sum = Sums([self.in_same_coordinates(part)._sum for part in by_kind(self.binding, self.rows)])

    def subsample(self, rows: int, fair: bool = True) -> Independent | None:
        wanted = max(rows, 100 * self.space.size)
        if len(self.rows) < 4 * wanted or len(self.weight) > 1:
            return None
        mixed = isinstance(self.binding.family.innermost, Mixture) and "y" in self.rows.columns
        if mixed and not fair and self.root is self.graphs.row:
            return self.in_same_coordinates(stratified(self.rows, wanted))
        index = spread_rows(len(self.rows), wanted)
        if self.graphs.moving_support:
            y = self.rows.columns["y"]
            index[[0, -1]] = y.argmin(), y.argmax()
        return self._variant(self.rows.take(index))

    def far_from_peak(self) -> Independent | None:
        """Gauss-Newton for nonlinear functions: their own curvature is dropped, and so is their tie to the rest."""
        arguments = self.binding.arguments
        if not arguments.functions:
            return None
        curves = {arguments.graphs[name] for name in arguments.functions}
        other = self._variant(
            self.rows, rewrite([self.root], lambda old, new: linearised(new) if old in curves else new)[0]
        )
        inside = frozenset().union(*(self.space.graph(curve).inputs for curve in curves))
        member = self.layout.coordinates_of(inside)
        other._curvature_kept = member[:, None] == member
        return other

    def smoothed(self, point: Floats, softness: float) -> Independent | None:
        margins = [
            lift(gap)
            for domain in self.binding.family.joint_domains
            if isinstance(domain, Ordered)
            for gap in domain.gaps(self.binding.params())
            if is_estimated(gap)
        ]
        row, gaps = rounded(self.graphs.unweighted, (*self.graphs.walls, *margins))
        scalars: dict[str, Any] = {"softness": 0.1 * softness}
        for index, gap in enumerate(gaps):
            sizes = abs(self.problem(0).of(gap).values(point[None])[0])
            sizes = sizes[(sizes > 0) & (sizes < inf)]
            scalars[f"radius {index}"] = softness * (np.median(sizes) if len(sizes) else 1e-140)
        return self._variant(
            self.rows.with_scalars(scalars), symbol("weight") * row if "weight" in self.rows.columns else row
        )

    def explain_impossible(self, points: Floats) -> None:
        checks.refuse_impossible(self, points)

    def is_spike(self, point: Floats, value: float) -> bool:
        return checks.is_spike(self, value) or checks.has_collapsed_component(self, point)

    def settles(self, before: Floats, after: Floats) -> bool:
        return checks.settles(self, before, after)


_MOST_KEPT = 0.3  # the share of the rows that may be left as they are before bins stop paying


def _bins_of(source: Independent) -> Bins | None:
    family, rows = source.binding.family, source.rows
    if rows.designs or family.traits.discrete or family.traits.mass_at_zero:
        return None
    if "y" not in rows.columns or not rows.columns.keys() <= {"y", CENSORING, "upper", "weight"}:
        return None
    extremes, room = source.binding.extremes_of(rows), [inf, inf]
    for side, end, _ in source.graphs.fixed_limits:
        room[side > 0] = min(room[side > 0], abs(float(np.squeeze(numeric(end, rows))) - extremes[side > 0]))
    bins = Bins.of(rows, extremes, room, source.binding.kinds_of(rows)[-1] + 1, source.geometry.nonsmooth_at_data)
    if bins is None or bins.counts[bins.kinds == INTERVAL].sum() > _MOST_KEPT * source.weight[0]:
        return None
    return bins


class Binned(Independent):
    """The nodes of the bins come first among its rows, and then the source's own rows from the other bins."""

    def __init__(self, source: Independent, bins: Bins) -> None:
        self.__dict__.update(source.__dict__)
        self._source, self._bins = source, bins
        self._open((bins.kinds == INTERVAL) | (self.graphs.moving_support and bins.outermost()))
        self.geometry = self.geometry._replace(approximate=True)

    def _open(self, opened: Flags) -> None:
        """Puts the rows of these bins in place of their nodes."""
        bins, source = self._bins, self._source
        if bins.counts[opened].sum() > _MOST_KEPT * source.weight[0]:
            self.__dict__.update((source.compressed(True) or source).__dict__)
            self.__dict__.pop("_unweighted", None)
            self._opened = np.ones_like(opened)
            return
        columns = {"y": bins.nodes[~opened].ravel(), "weight": bins.weights[~opened].ravel()}
        if CENSORING in source.rows.columns:
            columns[CENSORING] = np.repeat(bins.kinds[~opened].astype(float), NODES)
        if opened.any():
            index = bins.rows_in(opened)
            own = {"weight": np.ones(len(index)), **source.rows.take(index).columns}
            columns = {name: np.concatenate([columns.get(name, columns["y"]), own[name]]) for name in own}
        rows = Rows(columns, source.rows.scalars, {}, np.array([0, len(columns["y"])]))
        self._opened, self.graphs = opened, source.binding.model.graphs(source.binding.kinds_of(source.rows), True)
        self._set_rows(rows, self.graphs.row)
        self.weight = source.weight
        if CENSORING in columns and len(rows) > 10_000:
            self._sum_by_kind()

    def refine(self, point: Floats) -> bool:
        closed = np.flatnonzero(~self._opened)
        if not len(closed):
            return False
        rough, bins = np.zeros_like(self._opened), self._bins
        values = self.contributions(point[None])[0, : NODES * len(closed)].reshape(-1, NODES)
        rough[closed] = are_rough(values, bins.counts[closed])
        for name, value in (
            zip(self.space.names, self.space.parameters(point[None])[0][0]) if self.geometry.nonsmooth_at_data else ()
        ):
            if name in dict(self.graphs.kinks):  # a jump from a bin's last node into empty space looks smooth
                rough[closed] |= abs(bins.nodes[closed] - value).min(axis=1) <= 1e-12 * abs(value)
        if not rough.any():
            return False
        # A kink is found by looking to both sides of it.
        self._open(
            self._opened
            | (bins.around(rough, 4 * np.sqrt(self.weight[0])) if self.geometry.nonsmooth_at_data else rough)
        )
        return True

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        return find_starts(self.binding, self.space, self.rows, given, rest, self.known_for_starts())

    def subsample(self, rows: int, fair: bool = True) -> Independent | None:
        return self._source.subsample(rows, fair) if fair or rows < len(self.rows) else None

    def is_spike(self, point: Floats, value: float) -> bool:
        return self._source.is_spike(point, value)

    def settles(self, before: Floats, after: Floats) -> bool:
        return self._source.settles(before, after)
