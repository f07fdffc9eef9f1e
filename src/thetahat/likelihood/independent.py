"""The log-likelihood of independent rows from a traced family."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from thetahat.compute.rowsum import Derivatives, RowSum, Sums
from thetahat.engine.derivative import linearised, slope
from thetahat.engine.graph import hold, lift, rewrite, symbol, where
from thetahat.engine.solver import EvaluateOne
from thetahat.families.mixture import Mixture
from thetahat.likelihood import checks, simulation
from thetahat.likelihood.charted import Charted
from thetahat.likelihood.information import expected_information
from thetahat.likelihood.objective import Objective, Starts, Tangents
from thetahat.likelihood.starting import find_starts
from thetahat.model.arguments import is_estimated
from thetahat.model.binding import kinds_in
from thetahat.model.condensing import by_kind, condense, has_loop, stratified
from thetahat.model.graphs import randomised_tails, row_likelihood, signed_tail, unsigned_tails
from thetahat.model.response import EXACT
from thetahat.model.rows import Rows
from thetahat.model.smoothing import rounded
from thetahat.spec.types import Flags, Floats, Ints, Value
from thetahat.terms.design import spread_rows

_CELLS_AT_ONCE = 2**22


class Independent(Charted):
    _curvature_kept: Flags | None = None

    def _set_rows(self, rows: Rows, root: Value) -> None:
        super()._set_rows(rows, root)
        self._sum: RowSum = self.of(root)
        self.__dict__.pop("_unweighted", None)

    def move_to(self, device: str) -> None:
        """Passes over all the rows then run on a JAX device. Samples of them, and results by row, stay on the CPU."""
        from thetahat.compute.on_device import DeviceSum

        self._sum = DeviceSum(self._sum.root, self.rows, self.chart.layout, device)

    def in_same_coordinates(self, rows: Rows) -> Independent:
        return self._variant(replace(rows, scalars=self.rows.scalars), self.binding.graphs(rows).row)

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        values, gradients, hessians = self._sum.derivatives(points, problems)
        return (
            values,
            gradients,
            hessians if self._curvature_kept is None else np.where(self._curvature_kept, hessians, 0),
        )

    def at_one_point(self) -> EvaluateOne | None:
        return self._sum.at_one_point() if type(self._sum) is RowSum and self._curvature_kept is None else None

    def expected_information(self, point: Floats) -> Floats | None:
        return expected_information(self, point)

    def information_at_a_kink(self, point: Floats) -> Floats:
        # Near an end of the support that moves, the expectation is infinite.
        return self.outer_product(point) if self.graphs.moving_support else super().information_at_a_kink(point)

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
        signed = self.of(signed_tail(*graphs), rows).values(points, problems)
        return unsigned_tails(self.at_ends_marked(signed, points, problems))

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

    def memberships(self, point: Floats) -> Floats | None:
        """For a mixture, the probability that each row came from each component: components x rows."""
        family, p = self.binding.family.innermost, self.binding.params()
        if not isinstance(family, Mixture) or "shift" in p or "zero" in p:
            return None
        logs = [row_likelihood(each, own, kinds_in(self.rows), guarded=True) for each, own in family.parts(p)]
        return np.array([self.of(share).values(point[None])[0] for share in family.shares_given(p, logs)[1]])

    def neighbours(self, point: Floats) -> Starts | None:
        """Two unlike components of a mixture, each begun afresh on the rows of the other."""
        family = self.binding.family.innermost
        if not (isinstance(family, Mixture) and family.exchanges()) or (shares := self.memberships(point)) is None:
            return None
        facts = {**self.known_for_starts(), "memberships": np.nan_to_num(shares) + 1e-9}
        points, held = find_starts(self.binding, self.chart, self.rows, None, True, facts)
        complete = ~np.isnan(points).any(axis=(1, 2))
        return Starts(points[complete], held[complete]) if complete.any() else None

    def condensed(self) -> Independent | None:
        return self._from_fewer_rows(exactly=True)

    def approximated(self) -> Independent | None:
        return self._from_fewer_rows(exactly=False)

    def _from_fewer_rows(self, exactly: bool) -> Independent | None:
        if type(self._sum) is not RowSum:
            return None
        if (rows := condense(self.binding, self.rows)) is not None:
            return self.in_same_coordinates(rows)
        if not exactly and self.count == 1 and len(self.rows) >= 50_000:
            from thetahat.likelihood.binned import binned

            if found := binned(self):
                return found
        if "kind" not in self.rows.columns or len(self.rows) < 30_000 or self.count > 1 or not has_loop(self.root):
            return None
        other = self._variant(self.rows)
        other._sum_by_kind()
        return other

    def _sum_by_kind(self) -> None:
        """A censored row's tail holds up its whole vector, so each kind of row is evaluated apart from the others."""
        self._sum = Sums([self.in_same_coordinates(part)._sum for part in by_kind(self.binding, self.rows)])

    def thinned(self, rows: int) -> Independent | None:
        wanted = max(rows, 100 * self.size)
        if len(self.rows) < 4 * wanted or self.count > 1:
            return None
        index = spread_rows(len(self.rows), wanted)
        if self.graphs.moving_support:
            y = self.rows.columns["y"]
            index[[0, -1]] = y.argmin(), y.argmax()
        return self._variant(self.rows.take(index))

    def sketch(self, rows: int) -> Independent | None:
        few = self.thinned(rows)
        if (
            few
            and isinstance(self.binding.family.innermost, Mixture)
            and self.root is self.graphs.row
            and "y" in self.rows.columns
        ):
            return self.in_same_coordinates(stratified(self.rows, len(few.rows)))
        return few

    def far_from_peak(self) -> Independent | None:
        """Gauss-Newton for nonlinear functions: their own curvature is dropped, and so is their tie to the rest."""
        arguments = self.binding.arguments
        if not arguments.functions:
            return None
        curves = {arguments.graphs[name] for name in arguments.functions}
        other = self._variant(
            self.rows, rewrite([self.root], lambda old, new: linearised(new) if old in curves else new)[0]
        )
        inside = frozenset().union(*(self.chart.graph(curve).inputs for curve in curves))
        member = np.array([f"u{index}" in inside for index in range(self.size)])
        other._curvature_kept = member[:, None] == member
        return other

    def smoothed(self, point: Floats, softness: float) -> Independent | None:
        margins = [each for each in map(lift, self.binding.family.margins(self.binding.params())) if is_estimated(each)]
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
