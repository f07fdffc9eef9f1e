"""The modified likelihood root r*, which is standard normal to a higher order than the likelihood root r.

Both of its forms compare the two fits through a local canonical parameter: Fraser, Reid and Wu's from how continuous
data move with the parameters, and Skovgaard's from how the score covaries with the log-likelihood.
"""

from __future__ import annotations

import numpy as np

from thetahat.estimation.batch import Peaks
from thetahat.likelihood import replication
from thetahat.likelihood.objective import Objective, Tangents
from thetahat.spec.errors import CannotSimulateError
from thetahat.spec.types import Flags, Floats, Ints

_SIMULATED_ROWS = 3000
_SIMULATED_SETS = 200
_MOST_TRUSTED = 2.5  # adjustment, for mixtures and dependent rows
_CELLS_AT_ONCE = 2**22
_SMALL_CELLS, _SMALL_SERIES_CELLS, _SMALL_SIZE = 1e5, 1500, 60  # rows x coordinates, and coordinates
_MOST_CELLS = 5e7  # rows x coordinates
_MOST_WORK = 5e9  # rows x coordinates^3, roughly, which for every parameter's interval is several seconds


class Modifier:
    def __init__(self, peaks: Peaks, tangents: Tangents, most: float) -> None:
        self.most, self._is_mixture = most, peaks.objective.geometry.has_components
        self._tangents, self._batched = tangents, len(peaks.points) > 1
        self.at_peak, slopes = self.canonical(peaks.points, np.arange(len(peaks.points)))
        with np.errstate(all="ignore"):
            self.log_scale = -_log_size(slopes) - 0.5 * _log_size(peaks.covariances)

    def canonical(self, points: Floats, problems: Ints) -> tuple[Floats, Floats]:
        """The local canonical parameter at each point, and its Jacobian."""
        values, slopes = np.zeros(points.shape), np.zeros((*points.shape, points.shape[1]))
        for directions, by_row in self._tangents:
            at_once = max(_CELLS_AT_ONCE // directions[0].size, 1)
            for first in range(0, len(points), at_once):
                part = slice(first, first + at_once)
                own = (directions[problems[part]] if self._batched else directions).mT
                rows, gradients = by_row(points[part], problems[part] if self._batched else None)
                with np.errstate(all="ignore"):
                    values[part] += (own @ rows[:, :, None])[:, :, 0]
                    slopes[part] += own @ gradients
        return values, slopes

    def adjustment(
        self, roots: Floats, points: Floats, bases: Floats, information: Floats, leads: Ints, problems: Ints
    ) -> Floats:
        """r* - r at constrained maxima, described as in `Slices`; or NaN where it cannot be trusted."""
        values, slopes = self.canonical(points, problems)
        with np.errstate(all="ignore"):
            departure = slopes @ bases
            departure[np.arange(len(leads)), :, leads] = self.at_peak[problems] - values
            log_q = _log_size(departure) + self.log_scale[problems] - 0.5 * _log_size(information)
            adjustment = (log_q - np.log(abs(roots))) / roots
        if self._is_mixture:  # r* is local, and misses the ridges that make a mixture's root too large
            adjustment = np.where(adjustment * roots > 0, 0, adjustment)
        return np.where((abs(roots) > 2e-3) & (abs(adjustment) < self.most), adjustment, np.nan)


def _log_size(matrices: Floats) -> Floats:
    usable: Flags = np.isfinite(matrices).all((1, 2))
    return np.where(usable, np.linalg.slogdet(np.where(usable[:, None, None], matrices, 0))[1], np.nan)


def is_small(objective: Objective) -> bool:
    """Whether r* costs too little to ask if it is needed."""
    used = 0.0  # each summand uses its own share, so that a small unrelated one does not change the method
    for part, _ in objective.summands:
        if not part.sampling.dependence:
            used += len(part.unit_weights()) * part.space.size / _SMALL_CELLS
        else:  # only series are quick to simulate and evaluate by the hundred
            used += part.weight[0] * part.space.size / _SMALL_SERIES_CELLS if part.sampling.in_time_order else np.inf
    return bool(used <= 1 and objective.space.size <= _SMALL_SIZE)


def is_within_reach(objective: Objective) -> bool:
    """Whether r* takes seconds at most."""
    sampling, size = objective.sampling, objective.space.size
    if not (sampling.complete and sampling.in_memory):
        return False
    if sampling.dependence:
        series = all(part.sampling.in_time_order for part, _ in objective.summands if part.sampling.dependence)
        return series and _SIMULATED_SETS * objective.weight[0] * size**2 <= 2 * _MOST_CELLS
    return len(objective.unit_weights()) * size**2 * (size + 20) <= _MOST_WORK


def modifier_for(peaks: Peaks) -> Modifier | None:
    """None where r* does not apply. A batch of problems gets it for continuous data and the simplest counts only."""
    objective = peaks.objective
    sampling, single = objective.sampling, len(objective.weight) == 1
    if (
        sampling.counts_rows
        or not sampling.complete
        or len(objective.unit_weights()) * objective.space.size > _MOST_CELLS
    ):
        return None
    if objective.geometry.symmetric and not single:  # each mixture has other maxima of its own to allow for
        return None
    if sampling.dependence:
        # Simulated data keep the fitted smooths, and so are not from the likelihood that integrates over them.
        smooths = any(part.binding.arguments.latent.smooths for part in replication.bound_parts(objective))
        whole = _by_data_sets(objective, peaks.points[0]) if single and not smooths else None
        return None if whole is None else Modifier(peaks, whole, _MOST_TRUSTED)
    # In sparse counts and in mixtures, a large adjustment is the approximation failing and not a bias to be removed.
    # With many coefficients it is also a sum of many small biases, and so may be larger.
    counts = any(part.binding.family.traits.discrete for part in replication.bound_parts(objective))
    tangents, most = replication.tangents(objective, peaks.points), max(1, np.sqrt(objective.space.size) / 3)
    if tangents is not None:
        return Modifier(peaks, tangents, most if counts else _MOST_TRUSTED if objective.geometry.symmetric else np.inf)
    return Modifier(peaks, _by_covariance(objective, peaks.points[0]), most) if single else None


def _by_covariance(objective: Objective, point: Floats) -> Tangents:
    """Skovgaard's covariances, over simulated rows if the real ones are few and can be simulated."""
    sample = objective
    if objective.weight[0] < _SIMULATED_ROWS and not objective.geometry.edge_parameters:
        try:
            sample = replication.simulated(
                objective, point, np.random.default_rng(0), int(_SIMULATED_ROWS // objective.weight[0]) + 1
            )
        except CannotSimulateError:
            sample = objective
    copies = np.arange(len(sample.weight))

    def by_row(points: Floats, _: Ints | None) -> tuple[Floats, Floats]:
        values, scores = sample.unit_scores(np.repeat(points, len(copies), axis=0), np.tile(copies, len(points)))
        return values.reshape(len(points), -1), scores.reshape(len(points), -1, objective.space.size)

    scores = by_row(point[None], None)[1].reshape(len(copies), -1, objective.space.size)
    if sample is objective:
        return [(scores * objective.unit_weights()[:, None], by_row)]
    # Each row's score has mean zero, and making that exact removes most of the simulation's noise.
    centred = scores - scores.mean(axis=0)
    return [(centred.reshape(1, -1, objective.space.size), by_row)]


def _by_data_sets(objective: Objective, point: Floats) -> Tangents | None:
    """The same for dependent rows, whose scores covary with each other's, and so count only as a whole."""
    try:
        sample = replication.simulated(objective, point, np.random.default_rng(0), _SIMULATED_SETS)
    except CannotSimulateError:
        return None
    copies = np.arange(_SIMULATED_SETS)

    def by_set(points: Floats, _: Ints | None) -> tuple[Floats, Floats]:
        values, scores = replication.gradients(sample, np.repeat(points, len(copies), 0), np.tile(copies, len(points)))
        return values.reshape(len(points), -1), scores.reshape(len(points), len(copies), -1)

    scores = by_set(point[None], None)[1]
    return [(scores - scores.mean(axis=1), by_set)]
