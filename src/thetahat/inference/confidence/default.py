"""The default among the methods of the likelihood: r*, unless the rows show that a profile is as good.

Small fits always get r*. In others r* - r is foretold from the rows' scores, for each target. With u a row's share of
the target's standardised score and h its leverage, r has a mean of about sum(u h) / 2, and a variance that differs from
1 by about sum(u^2 h) at most (Pierce and Peters, 1992). Those stay large, however many rows there are, with rare
events, a rare level or many coefficients. In a series, it is foretold by how far allowing for the mean moves the
estimates of the dependence, which is far where the series is persistent.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.inference.confidence.cox_reid import adjusted_fit, coefficients_of
from thetahat.inference.confidence.likelihood import ByLikelihood
from thetahat.inference.confidence.peak import is_regular
from thetahat.inference.confidence.rstar import is_small, is_within_reach
from thetahat.inference.confidence.student import root_of
from thetahat.inference.targets import Targets
from thetahat.likelihood.bound import Bound
from thetahat.spec.types import Flags, Floats, Ints

_HARMLESS = 0.15  # in either moment, which leaves a 95% interval about 94.5% or more
# r* takes 1 - p / 2n for sqrt(1 - p / n), which is 3% out at this share, as with a coefficient for each pair of rows.
_CROWDED, _MANY = 0.4, 20
_SAMPLE = 4000  # rows


def departures(fitted: Fitted, gradients: Floats, rows: int | None = None) -> Floats:
    """For each target, the larger of those two moments. The scores are rescaled, as they may be overdispersed.

    A sample of `rows` can speak only for a target whose information it holds a fair share of. Others get 1.
    """
    root, sums, total = root_of(fitted.maximum.covariance), np.zeros((4, len(gradients))), 0.0
    loadings = gradients @ root
    loadings /= np.linalg.norm(loadings, axis=1)[:, None]
    for whole, into in fitted.objective.summands:
        part = (rows and whole.subsample(rows)) or whole
        assert isinstance(part, Bound)
        weights, first = part.unit_weights() * whole.weight[0] / part.weight[0], 0
        for block in part.score_blocks(into(fitted.point)):
            scores, own = into.back(block) @ root, weights[first : first + len(block)]
            shares, leverages = scores @ loadings.T, own * np.einsum("ij,ij->i", scores, scores)
            squares = shares * shares
            sums += [own @ squares, leverages @ shares, leverages @ squares, own @ (squares * squares)]
            first, total = first + len(block), total + leverages.sum() / len(root)
    # A row that alone determines a target has no score at all.
    seen, mean, variance = sums[0] / total, sums[1] / (2 * total * np.sqrt(sums[0])), sums[2] / (total * sums[0])
    return np.max(
        [abs(mean), variance, sums[3] / sums[0] ** 2, (seen < 0.8) | (total < 0.2) if rows else seen < 0.1], axis=0
    )


class Default:
    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self._plain = fitted, ByLikelihood(fitted, "auto")

    @cached_property
    def _adjusted(self) -> ByLikelihood | None:
        fitted, objective = self.fitted, self.fitted.objective
        if fitted.maximum.kinked and not (fitted.maximum.ends or fitted.penalty or objective.sampling.dependence):
            # There is no curvature to adjust by. Locations that share an estimated spread are as in least squares.
            continuous = not any(binding.family.traits.discrete for binding in fitted.bindings)
            spread = continuous and objective.sampling.complete and objective.space.linked.any()
            freedom = fitted.nobs - int((~objective.space.linked).sum())
            return ByLikelihood(fitted, "profile", "adjusted", freedom) if spread else None
        adjusted = adjusted_fit(fitted) if is_regular(fitted) and not objective.geometry.constrained else None
        return ByLikelihood(adjusted, "profile", "adjusted") if adjusted else None

    def _needs_rstar(self, targets: Targets, which: Ints) -> Flags:
        fitted, objective, everyone = self.fitted, self.fitted.objective, np.ones(len(which), bool)
        if coefficients_of(fitted).sum() > max(_MANY, _CROWDED * fitted.nobs) and self._adjusted:
            return ~everyone
        if not is_regular(fitted):
            return ~everyone
        if is_small(objective) or not is_within_reach(objective):
            return everyone & is_small(objective)
        if objective.sampling.dependence:
            moves = abs((self._adjusted or self).fitted.values - fitted.values) / fitted.errors
            far = any(move > _HARMLESS for move, name in zip(moves, fitted.names) if "sigma" not in name)
            return everyone & far
        gradients = targets.function(objective, np.tile(fitted.point, (len(which), 1)), which, None, 1)[1]
        if fitted.nobs > 4 * _SAMPLE and np.all(departures(fitted, gradients, _SAMPLE) < _HARMLESS / 2):
            return ~everyone
        return departures(fitted, gradients) > _HARMLESS

    def ends(self, targets: Targets, which: Ints, tail: float, alpha: float) -> tuple[Floats, list[str]]:
        ends, methods = np.empty((2, len(which))), np.full(len(which), "", object)
        if (modified := self._needs_rstar(targets, which)).any():
            ends[:, modified], methods[modified] = self._plain.ends(targets, which[modified], tail, alpha)
            # Where r* is too far from r to be trusted, an adjusted profile is better than a plain one.
            untrusted = (methods == "profile") & (self._plain.modifier is not None)
            if untrusted.any() and not self.fitted.objective.geometry.symmetric and self._adjusted:
                modified &= ~untrusted
        if not modified.all():
            source = self._adjusted or self._plain
            ends[:, ~modified], methods[~modified] = source.ends(targets, which[~modified], tail, alpha, modified=False)
        return ends, methods.tolist()

    def roots_of_zero(self, targets: Targets, which: Ints, method: str) -> Floats:
        return ((method == "adjusted" and self._adjusted) or self._plain).roots_of_zero(targets, which, method)
