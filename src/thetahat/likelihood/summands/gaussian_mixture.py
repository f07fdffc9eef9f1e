"""A mixture of multivariate normals. Each component is a `Gaussian` of the rows, weighted by their memberships."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import inf
from typing import Any, Self

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import Derivatives
from thetahat.compute.summation import impossible
from thetahat.engine.graph import symbol
from thetahat.families.continuous.multivariate_normal import NormalMixture
from thetahat.families.family import Family
from thetahat.families.partitions import hard, moves, nearest_of_random_centres
from thetahat.likelihood.bound import Bound
from thetahat.likelihood.geometry import Geometry, Sampling
from thetahat.likelihood.objective import Starts, problem_of_each
from thetahat.likelihood.summands.checks import collapsed
from thetahat.likelihood.summands.gaussian import Gaussian
from thetahat.model.binding import Binding
from thetahat.model.space import Declared, ParameterSpace
from thetahat.spec.domains import PROBABILITY
from thetahat.spec.errors import ModelError
from thetahat.spec.inputs import SCALAR
from thetahat.spec.joint_domains import Simplex
from thetahat.spec.types import Flags, Floats, Ints
from thetahat.terms.design import spread_rows

_MAX_SIZE = 1000
_THINNEST = 1e-12  # a variance, as a share of the data's, that rounding cannot tell from a plane
_EM_ROWS, _EM_STEPS, _KEPT = 3000, 40, 6


class GaussianMixture(Bound):
    """The coordinates are those of the weights' simplex, then each component's own."""

    geometry = Geometry(
        multimodal=True, symmetric=True, has_components=True, unbounded="as a component shrinks onto a point or a plane"
    )
    sampling = Sampling()

    def __init__(
        self, binding: Binding, rows: Rows | None = None, natural: bool = False, single: Gaussian | None = None
    ) -> None:
        assert isinstance(binding.family, NormalMixture)
        self.binding, self._single, self.components = binding, single or Gaussian(binding, rows), binding.family.count
        self.rows, self.weight, part = self._single.rows, self._single.weight, self._single.declared
        numbers, count = range(1, self.components + 1), self.components
        weights = tuple(f"weight[{j}]" for j in numbers)
        names = (*weights, *(name.replace("[", f"[{j}][", 1) for j in numbers for name in part.names))
        if len(names) > _MAX_SIZE:
            raise ModelError(f"This mixture has {len(names):,} parameters, and the limit is {_MAX_SIZE:,}.")
        self.declared = Declared(
            names,
            dict.fromkeys(weights, PROBABILITY),
            np.pad(np.kron(np.eye(count), part.linear), ((count, 0), (0, 0))),
            np.pad(np.tile(part.origin, count), (count, 0)),
            np.zeros(len(names)),
            {name.replace("[", f"[{j}][", 1): domain for j in numbers for name, domain in part.ranges.items()},
            (Simplex(weights),),
        )
        self.space = ParameterSpace(self.declared, natural)

    def _split(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        """The weights, the slopes of their logarithms, and each component's coordinates."""
        width, names = len(self.space.axes), self.space.names[: self.components]
        (weights,), (slopes,) = self.space.functions([symbol(SCALAR + name) for name in names], point[None], {})
        with np.errstate(all="ignore"):
            log_slopes = np.nan_to_num(slopes[:, :width] / weights[:, None])
        return weights, log_slopes, point[width:].reshape(self.components, -1)

    def _point(self, weights: Floats, parts: Floats) -> Floats:
        return np.append(self.space.scalar_coordinates(dict(zip(self.space.names, weights))), parts)

    def _by_row(self, point: Floats, problem: int) -> tuple[Floats, Floats, Floats]:
        """Each row's log-likelihood, its memberships (components x rows), and its score within each component."""
        weights, _, parts = self._split(point)
        logs, scores = self._single.unit_scores(parts, np.full(self.components, problem))
        logs += np.log(weights)[:, None]
        top = logs.max(axis=0)
        shares = np.exp(logs - top)
        return top + np.log(shares.sum(0)), shares / shares.sum(0), scores

    def _scores(self, point: Floats, shares: Floats, within: Floats) -> Floats:
        return np.hstack([shares.T @ self._split(point)[1], *(within * shares[:, :, None])])

    def unit_scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        logs, shares, within = zip(*map(self._by_row, points, problem_of_each(points, problems).tolist()))
        return np.array(logs), np.array(list(map(self._scores, points, shares, within)))

    def memberships(self, point: Floats) -> Floats:
        return self._by_row(point, 0)[1]

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        """By Louis's identity: the mean curvature given the components, plus the variance of the score over them."""
        values, gradients, hessians = impossible(points)
        last, width = len(self.space.axes), self._single.space.size
        for index, (point, problem) in enumerate(zip(points, problem_of_each(points, problems).tolist())):
            weights, pulls, parts = self._split(point)
            if not self._single.is_valid(parts, 0.01 * _THINNEST).all():
                continue
            logs, shares, within = self._by_row(point, problem)
            repeats = self.unit_weights()[self.rows.bounds[problem] : self.rows.bounds[problem + 1]]
            scores, hessian = self._scores(point, shares, within), hessians[index]
            values[index], gradients[index] = repeats @ logs, repeats @ scores
            hessian -= (scores.T * repeats) @ scores
            by_weight = np.where(weights > 0, shares @ repeats / weights, 0)
            hessian += self.space.bend(point[None], np.pad(by_weight, (0, self.components * width))[None])[0]
            curvatures = self._single.weighted(parts, shares * repeats, problem)[2]
            for j, (share, score, curvature) in enumerate(zip(shares * repeats, within, curvatures)):
                block, pull = slice(last + j * width, last + (j + 1) * width), pulls[j]
                hessian[:last, block] += np.outer(pull, share @ score)
                hessian[block, :last] = hessian[:last, block].T
                hessian[block, block] += curvature + (score.T * share) @ score
        return values, gradients, hessians

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        found = (self.subsample(_EM_ROWS) or self).random_starts(np.random.default_rng(0))
        if not given:
            return found
        values = dict(zip(self.space.names, self.space.parameters(found.points[0])[0][0])) | dict(given)
        point = self.space.point(np.array(list(values.values())))[None, None]
        return Starts.joined(Starts(point, self.space.at_ends(point)), found)

    def random_starts(self, rng: np.random.Generator) -> Starts:
        y, scaled, count = self._single.whitened, self._single.standardised(), self.components
        labels = (nearest_of_random_centres(scaled if trial % 3 else y, count, rng) for trial in range(8 + 4 * count))
        return self._after_em(hard(each, count, 0.01) for each in labels)

    def rearranged(self, point: Floats) -> Starts:
        (logs, shares, _), y = self._by_row(point, 0), self._single.standardised().T
        found = moves(y, self.unit_weights(), shares, [0] * len(shares), lambda merges: np.tile(logs, (len(merges), 1)))
        return self._after_em(each.shares for each in found)

    def _after_em(self, partitions: Iterable[Floats]) -> Starts:
        """The best few ends of short EM runs."""
        single, repeats, found = self._single, self.unit_weights(), []
        for shares in partitions:
            height = -inf
            for _ in range(_EM_STEPS):
                parts, totals = single.closed_form(shares * repeats), shares @ repeats
                if not single.is_valid(parts, _THINNEST).all():
                    break
                logs = single.log_densities(parts) + np.log(totals / totals.sum())[:, None]
                shares, before = np.exp(logs - logs.max(0)), height
                height, shares = repeats @ (logs.max(0) + np.log(shares.sum(0))), shares / shares.sum(0)
                if height - before < 1e-5 * len(repeats):
                    break
            if single.is_valid(parts, _THINNEST).all():
                found.append((not self._is_collapsed(shares), height, self._point(totals, parts)))
        ranked = sorted(found, key=lambda each: each[:2], reverse=True)
        # Up to three that end alike are kept, as evidence that their peak is easy to reach.
        kept = [each[2] for k, each in enumerate(ranked) if k < 3 or abs(each[1] - ranked[k - 1][1]) > 0.05][:_KEPT]
        return Starts.free(np.array(kept or [self._point(np.ones(self.components), parts)])[:, None])

    def _is_collapsed(self, shares: Floats) -> bool:
        return collapsed(shares * self.unit_weights(), [self._single.dimension + 1] * self.components)

    def is_spike(self, point: Floats, value: float) -> bool:
        parts = self._split(point)[2]
        return not self._single.is_valid(parts, _THINNEST).all() or self._is_collapsed(self.memberships(point))

    def canonical(self, point: Floats) -> Floats | None:
        weights, _, parts = self._split(point)
        order = np.argsort(self._single.space.parameters(parts)[0][:, 0])
        return None if np.all(np.diff(order) > 0) else self._point(weights[order], parts[order])

    def on(self, rows: Rows) -> Self:
        return type(self)(self.binding, rows, self.space.natural, self._single.on(rows)).in_space(self.space)

    def problem(self, index: int) -> Self:
        return self if len(self.weight) == 1 else self.on(self.rows.problem(index))

    def subsample(self, rows: int, fair: bool = True) -> GaussianMixture | None:
        wanted = max(rows, 50 * self.space.size)
        if len(self.weight) > 1 or len(self.rows) < 4 * wanted:
            return None
        return self.on(self.rows.take(spread_rows(len(self.rows), wanted)))

    def distribution(self, point: Floats, at: Any) -> tuple[Family, Flags]:
        assert isinstance(self.binding.family, NormalMixture)
        values = dict(zip(self.space.names, self.space.parameters(point[None])[0][0].tolist()))
        family = self.binding.family.general().resolved(self._single.labels)
        return family.with_given(values), self.binding.rows_for(at)[1]

    def drawn(self, point: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        weights, _, parts = self._split(point)
        choices = np.array([self._single.drawn(each, rows, rng) for each in parts])
        return choices[rng.choice(self.components, len(rows), p=weights), np.arange(len(rows))]

    def refuse_early(self) -> None:
        self._single.refuse_early()
