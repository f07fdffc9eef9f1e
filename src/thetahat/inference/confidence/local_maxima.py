"""The other local maxima of a small mixture.

Its highest maximum is often a narrow one, with a small component on a chance cluster, while the truth lies under a
lower and broader one. Each maximum gets a share by Laplace's approximation to the likelihood's integral around it,
exp(l) |C|^(1/2). One with the share s widens an interval to hold its own, with tails 1 / s times as large.
"""

from __future__ import annotations

import numpy as np

from thetahat.engine.solver import PEAK
from thetahat.estimation.batch import Peaks
from thetahat.estimation.candidate import Maximum, ascend, inverse, is_healthy
from thetahat.likelihood import degeneracy, proposals

_LEAST_SHARE = 1e-3
_SAME = 1e-4  # a difference in log-likelihood


def lower_maxima(peaks: Peaks) -> list[tuple[Peaks, float]]:
    """Each with its share."""
    objective, free = peaks.objective, np.zeros(peaks.points.shape[1], bool)
    starts = proposals.starts(objective, {}, True).points[:, 0]
    climbs = ascend(objective, np.where(np.isnan(starts), peaks.points, starts), iterations=60)
    covariances = inverse(-climbs.hessians, np.zeros(1, bool))
    healthy = is_healthy(covariances, climbs.hessians, climbs.points, climbs.units, objective.space.linked)
    found = [peaks.special[0]]
    for index in np.flatnonzero(healthy & (climbs.states == PEAK) & (climbs.values < peaks.values[0])):
        point, value = climbs.points[index], float(climbs.values[index])
        if all(abs(value - own.value) > _SAME for own in found) and not degeneracy.is_spike(objective, point, value):
            point = point if (ordered := proposals.canonical(objective, point)) is None else ordered
            found.append(Maximum(point, value, inverse(-objective.derivatives(point[None])[2][0], free), free))
    masses = np.array([own.value + 0.5 * np.linalg.slogdet(own.covariance)[1] for own in found])
    masses = np.nan_to_num(np.exp(masses - np.nanmax(masses)))
    shares = masses / masses.sum()
    return [(Peaks.of(objective, own), share) for own, share in zip(found[1:], shares[1:]) if share > _LEAST_SHARE]
