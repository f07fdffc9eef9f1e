"""The factor L of correlated effects' covariance, straight from the coordinates of the search.

Those are the logarithms of the standard deviations and the logits of the partial correlations. A singular covariance
is infinitely far away in them, but an ordinary point in the entries of L, so the first climb uses those instead.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from thetahat.engine.elementary import exp, expit
from thetahat.engine.graph import symbol
from thetahat.model.latent import Centred, RandomTerm, uncentred
from thetahat.model.space import AT_FINITE_END, ParameterSpace
from thetahat.spec.joint_domains import Triangle
from thetahat.spec.types import Floats, Ints

NEGLIGIBLE = 1e-7  # of log-likelihood


class Block(NamedTuple):
    """One term. `places[i, j]` is the coordinate of a standard deviation if i = j, and else of a correlation."""

    places: Ints
    centres: tuple[float, ...]  # of the columns, if the coordinates are those of the centred ones

    @staticmethod
    def of(term: RandomTerm, space: ParameterSpace) -> Block | None:
        """None unless every parameter of its covariance is free."""
        sds, correlations = [each.sd for each in term.effects], term.correlation.names
        axes = {axis.name: (index, axis) for index, axis in enumerate(space.axes)}
        ranges = dict.fromkeys(sds, (0, np.inf)) | dict.fromkeys(correlations, (-1, 1))
        if not correlations or any(name not in axes or axes[name][1][1:3] != ends for name, ends in ranges.items()):
            return None
        domain = next((each for each in space.declared.joint if correlations[0] in each.names), None)
        if len(sds) > 2 and not (
            axes[correlations[0]][1].joint and domain and domain.names[-len(correlations) :] == correlations
        ):
            return None
        places = np.diag([axes[name][0] for name in sds])
        places.T[np.triu_indices(len(sds), 1)] = [axes[name][0] for name in correlations]
        return Block(places, domain.centres if isinstance(domain, Centred) else ())

    @property
    def coordinates(self) -> Ints:
        return self.places[np.tril_indices(len(self.places))]

    def factor(self, direct: bool) -> Triangle:
        """The rows of L as graphs; if `direct`, for coordinates that are its entries."""
        lines = [[symbol(f"u{place}") for place in line[: i + 1]] for i, line in enumerate(self.places)]
        for line in () if direct else lines:
            left = exp(line[-1])
            for j, logit in enumerate(line[:-1]):
                line[j], left = left * (expit(logit) - expit(-logit)), left * 2 * np.sqrt(expit(logit) * expit(-logit))
            line[-1] = left
        return uncentred(lines, self.centres)

    def to_entries(self, point: Floats) -> None:
        for i, line in enumerate(self.places):
            left = np.exp(point[line[i]])
            for place in line[:i]:
                point[place], left = left * np.tanh(point[place] / 2), left / np.cosh(point[place] / 2)
            point[line[i]] = left

    @np.errstate(all="ignore")
    def from_entries(self, point: Floats, curvatures: Floats | None) -> None:
        """Given each entry's curvature, a column that is too small to matter becomes zero."""
        factor = np.tril(point[self.places])
        factor *= np.where(factor.diagonal() < 0, -1, 1)
        if curvatures is not None:
            factor *= np.tril(curvatures[self.places] * factor**2).sum(0) > NEGLIGIBLE
        for i, (line, entries) in enumerate(zip(self.places, factor)):
            lengths = np.sqrt(np.cumsum(entries[::-1] ** 2)[::-1])
            point[line[:i]], point[line[i]] = 2 * np.arcsinh(entries[:i] / lengths[1 : i + 1]), np.log(lengths[0])
        point[self.coordinates] = np.nan_to_num(point[self.coordinates], nan=AT_FINITE_END).clip(
            -AT_FINITE_END, AT_FINITE_END
        )
