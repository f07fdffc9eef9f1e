"""The log-likelihood of independent rows from a traced family."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from math import inf
from typing import Any

import numpy as np

from thetahat.compute.bins import MOST_OPEN, BinnedSum, Bins
from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import RowSum
from thetahat.compute.strata import Strata
from thetahat.compute.summation import Derivatives, Summation, Sums
from thetahat.engine.derivative import linearised, slope
from thetahat.engine.graph import hold, lift, rewrite, substitute, symbol, where
from thetahat.families.continuous.lognormal import LogNormal
from thetahat.families.continuous.normal import Normal
from thetahat.families.mixture import Mixture
from thetahat.families.whole_line import log_tails_anywhere
from thetahat.likelihood.objective import Restricted, Starts, Tangents
from thetahat.likelihood.summands import checks
from thetahat.likelihood.summands.information import expected_information, expected_mean, first_order_bias
from thetahat.likelihood.summands.parameterised import Parameterised
from thetahat.likelihood.summands.starting import find_starts
from thetahat.model.arguments import is_estimated
from thetahat.model.binding import kinds_in, numeric
from thetahat.model.condensing import by_kind, condense, has_loop
from thetahat.model.graphs import Graphs, row_likelihood
from thetahat.model.response import EXACT, INTERVAL
from thetahat.model.smoothing import smoothed_row
from thetahat.model.space import ParameterSpace
from thetahat.model.tails import random_shares, randomised_tails, signed_tail, unsigned_tails
from thetahat.spec.errors import ModelError
from thetahat.spec.inputs import CENSORING
from thetahat.spec.joint_domains import Ordered
from thetahat.spec.types import Flags, Floats, Ints, Value
from thetahat.terms.design import spread_rows

_CELLS_AT_ONCE = 2**22
# From these numbers of rows, bins and a sum for each kind of censoring save time. Neither changes a result.
_ROWS_FOR_BINS, _ROWS_FOR_KINDS = 50_000, 10_000
_WORTH_A_PASS = 1e5  # nanoseconds; below this the Hessians cost less than compiling a kernel without them


class Independent(Parameterised):
    traced = True
    _curvature_kept: Flags | None = None
    _device: str | None = None
    _whole: Independent | None = None  # the likelihood of all the rows, if these are the nodes of their bins

    def _set_rows(self, rows: Rows, root: Value) -> None:
        super()._set_rows(rows, root)
        self.summation: Summation = self.of(root)

    def on_device(self, device: str) -> Independent:
        """Passes over all the rows then run on a JAX device. Samples of them, and results by row, stay on the CPU."""
        other = copy.copy(self)
        other._device = device
        return other.in_space(self.space)

    def _set_space(self, space: ParameterSpace, rows: Rows) -> None:
        super()._set_space(space, rows)
        if self._device:
            from thetahat.compute.on_device import DeviceSum

            self.summation = DeviceSum(self.space.graph(self.root), self.rows, self.layout, self._device)

    def in_same_coordinates(self, rows: Rows) -> Independent:
        return self._variant(replace(rows, scalars=self.rows.scalars), self.binding.graphs(rows).row)

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        values, gradients, hessians = self.summation.derivatives(points, problems)
        return (
            values,
            gradients,
            hessians if self._curvature_kept is None else np.where(self._curvature_kept, hessians, 0),
        )

    def gradients(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        if (
            type(self.summation) is not RowSum
            or problems is not None
            or self.work < _WORTH_A_PASS
            or not self.rows.designs
        ):
            return super().gradients(points, problems)
        return self.summation.total_gradients(points)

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
        return self.summation.totals(points)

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
        graphs = randomised_tails(
            self.binding.family.row_family, tuple(self.binding.params().values()), kinds_in(self.rows)
        )
        rows = self.rows
        if "share" in graphs[0].inputs:
            rows = rows.with_columns({"share": random_shares(rng, len(rows))})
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

    def compressed(self, exactly: bool) -> Independent | None:
        if type(self.summation) is not RowSum or len(self.weight) > 1:
            return None
        if (rows := condense(self.binding, self.rows)) is not None:
            return self.in_same_coordinates(rows)
        if not exactly and len(self.rows) >= _ROWS_FOR_BINS and (bins := _bins_of(self)):
            return self._on_nodes(self._binned(bins))
        if CENSORING not in self.rows.columns or len(self.rows) < _ROWS_FOR_KINDS or not has_loop(self.root):
            return None
        other = self._variant(self.rows)
        other.summation = self._by_kind(self.rows)
        return other

    def _by_kind(self, rows: Rows) -> Sums:
        """A censored row's tail holds up its whole vector, so each kind of row is evaluated apart from the others."""
        return Sums([self.in_same_coordinates(part).summation for part in by_kind(self.binding, rows)])

    def _binned(self, bins: Bins) -> BinnedSum:
        def summed(rows: Rows) -> Summation:
            if CENSORING in rows.columns and len(rows) >= _ROWS_FOR_KINDS:
                return self._by_kind(rows)
            return self.of(self._graphs_of(rows).row, rows)

        def kinks(point: Floats) -> Floats:
            return self.space.parameters(point[None])[0][
                0, np.isin(self.space.names, list(dict(self.graphs.nonsmooth_at_data)))
            ]

        return BinnedSum(
            self.rows,
            bins,
            (bins.kinds == INTERVAL) | (self.graphs.moving_support and bins.outermost()),
            summed,
            partial(self.of, self.graphs.unweighted),
            kinks if self.geometry.nonsmooth_at_data else None,
            narrow=self.geometry.has_components,
        )

    def _graphs_of(self, rows: Rows) -> Graphs:
        return self.binding.model.graphs(self.binding.kinds_of(self.rows), "weight" in rows.columns)

    def _on_nodes(self, binned: BinnedSum) -> Independent:
        other = copy.copy(self)
        other._whole = self
        other._follow(binned)
        return other

    def _follow(self, binned: BinnedSum) -> None:
        """Results by row are then those of the rows that the bins now add up."""
        assert self._whole is not None
        self.graphs = self._whole._graphs_of(binned.rows)
        self._set_rows(binned.rows, self.graphs.row)
        self.summation, self.weight = binned, self._whole.weight
        self.geometry = self.geometry._replace(approximate=binned.approximate)

    def refine(self, point: Floats) -> bool:
        if changed := self.summation.refine(point):
            assert isinstance(self.summation, BinnedSum)
            self._follow(self.summation)
        return changed

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        if self._whole is None:
            return super().starts(given, rest)
        if self.geometry.has_components and not self.geometry.nonsmooth_at_data:
            return self._whole.starts(given, rest)  # nodes say nothing of the rows between them
        return find_starts(self.binding, self.space, self.rows, given, rest, self.known_for_starts())

    @cached_property
    def _strata(self) -> Strata:
        return Strata(self.rows)

    def subsample(self, rows: int, fair: bool = True) -> Independent | None:
        if self._whole:
            smaller = fair or rows < len(self.rows) or (self.geometry.has_components and 4 * rows < _ROWS_FOR_BINS)
            return self._whole.subsample(rows, fair) if smaller else None
        wanted = max(rows, 100 * self.space.size)
        if len(self.rows) < 4 * wanted or len(self.weight) > 1:
            return None
        mixed = isinstance(self.binding.family.innermost, Mixture) and "y" in self.rows.columns
        if mixed and not fair and self.root is self.graphs.row:
            return self.in_same_coordinates(self._strata.rows(wanted))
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
        row, gaps = smoothed_row(self.graphs.unweighted, (*self.graphs.constraints, *margins))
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
        whole = self._whole or self
        return checks.is_spike(whole, value) or checks.has_collapsed_component(whole, point)

    def settles(self, before: Floats, after: Floats) -> bool:
        return checks.settles(self._whole or self, before, after)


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
    if bins is None or bins.counts[bins.kinds == INTERVAL].sum() > MOST_OPEN * source.weight[0]:
        return None
    return bins
