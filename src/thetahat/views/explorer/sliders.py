"""Chooses the values that a slider stops at."""

from __future__ import annotations

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.models.objective import Objective
from thetahat.spec.types import Floats

_ERRORS = 3.5  # how far a slider reaches, in standard errors
_DROP = _ERRORS**2 / 2


def reach(fitted: Fitted, natural: Objective, place: int) -> tuple[float, float]:
    """A range round the estimate in which the likelihood rises and falls."""
    values, error = fitted.at_point[0], fitted.errors[place]
    estimate, (low, high) = float(fitted.values[place]), natural.domains()[:, place]
    steps = (abs(estimate) or 1.0) * 2.0 ** np.arange(-40, 4, 0.25)
    distances = []
    for side in (-1, 1):
        trials = np.tile(values, (len(steps), 1))
        trials[:, place] = estimate + side * steps
        with np.errstate(all="ignore"):
            heights = natural.derivatives(np.array([natural.point(trial) for trial in trials]))[0]
        fallen = ~(heights > fitted.loglik - _DROP)
        distance = steps[fallen.argmax()] if fallen.any() else steps[-1]
        # With the other parameters free the peak is wider, and a small sample's tail must not dwarf it.
        distances.append(np.clip(distance, _ERRORS * error, 2 * _ERRORS * error) if error > 0 else distance)
    below, above = np.maximum(distances, max(distances) / 4)  # a view beyond a corner
    return max(estimate - below, low), min(estimate + above, high)


def stops(span: tuple[float, float], count: int, domain: Floats, estimate: float | None) -> Floats:
    """At most `count` round numbers inside the domain, and the estimate."""
    wanted = (span[1] - span[0]) / count
    decade = int(np.floor(np.log10(wanted)))
    step = next(size * 10.0**decade for size in (1, 2, 2.5, 4, 5, 10) if size * 10.0**decade >= wanted * (1 - 1e-9))
    values: Floats = np.round(np.arange(np.ceil(span[0] / step - 1e-9), span[1] / step + 1e-9) * step, 1 - decade)
    values = values[(values > domain[0]) & (values < domain[1])]
    if estimate is None:
        return values
    return np.sort(np.append(values[abs(values - estimate) > 1e-6 * step], estimate))
