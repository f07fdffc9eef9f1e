"""Chooses the values that a slider stops at."""

from __future__ import annotations

import numpy as np

from thetahat.estimation.candidate import inverse
from thetahat.estimation.fitted import Fitted
from thetahat.likelihood.objective import Objective
from thetahat.spec.errors import ModelError, listing
from thetahat.spec.types import Floats

_ERRORS = 3.5  # how far a slider reaches, in standard errors
_DROP = _ERRORS**2 / 2


def shares(fitted: Fitted) -> list[int]:
    """The places of the parameters whose sum is fixed: a mixture's weights, or the probabilities of labels."""
    if len(fitted.names) == fitted.objective.size:
        return []
    weights = [place for place, name in enumerate(fitted.names) if name.startswith("weight[")]
    return weights or list(range(len(fitted.names)))


def directions(fitted: Fitted, places: list[int]) -> Floats:
    """How each slider moves the parameters (parameters x sliders). A share takes from the rest in proportion."""
    moves, tied = np.eye(len(fitted.names))[:, places], shares(fitted)
    rest = [place for place in tied if place not in places]
    if tied and not fitted.values[rest].sum() > 0:
        raise ModelError(f"{listing(fitted.names[place] for place in tied)} have a fixed sum, so move fewer of them.")
    if tied:
        moves[rest] = -np.outer(fitted.values[rest] / fitted.values[rest].sum(), moves[tied].sum(axis=0))
    return moves


def reaches(fitted: Fitted, natural: Objective, places: list[int]) -> list[tuple[float, float]]:
    moves, errors = directions(fitted, places), fitted.errors[places]
    if fitted.status == "converged" and not fitted.maximum.kinked:
        # With the other parameters held, the peak may be far narrower than the standard errors say.
        point = natural.point(fitted.values)[None]
        slopes = np.linalg.solve(natural.parameters(point)[1][0], moves)
        errors = np.sqrt(inverse(-slopes.T @ natural.derivatives(point)[2][0] @ slopes, np.zeros(1, bool)).diagonal())
    return [_reach(fitted, natural, *each) for each in zip(places, moves.T, errors)]


def _reach(fitted: Fitted, natural: Objective, place: int, direction: Floats, error: float) -> tuple[float, float]:
    """A range round the estimate in which the likelihood rises and falls."""
    estimate, (low, high) = float(fitted.values[place]), natural.domains()[:, place]
    steps = (abs(estimate) or 1.0) * 2.0 ** np.arange(-40, 4, 0.25)
    distances = []
    for side in (-1, 1):
        trials = fitted.at_point[0] + np.outer(side * steps, direction)
        with np.errstate(all="ignore"):
            heights = natural.derivatives(np.array([natural.point(trial) for trial in trials]))[0]
        fallen = ~(heights > fitted.loglik - _DROP)
        distance = steps[fallen.argmax()] if fallen.any() else steps[-1]
        # With a second slider the peak is wider, and a small sample's tail must not dwarf it.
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
