"""Chooses the values that the sliders stop at, and the parameters that each position stands for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.likelihood.objective import Objective
from thetahat.spec.errors import ModelError, listing, unknown
from thetahat.spec.joint_domains import Simplex
from thetahat.spec.types import Flags, Floats

Span = tuple[float, float]
_STOPS = {1: 160, 2: 44}  # for each slider, by how many there are
_ERRORS = 3.5  # how far a slider reaches, in standard errors
_DROP = _ERRORS**2 / 2
_RIDGE = 0.94  # past this correlation, a ridge is so narrow that it would slip between the stops


@dataclass(frozen=True)
class Sliders:
    """One slider or two. Arrays have a line for every position, the last slider's changing fastest."""

    centre: Floats  # all the parameters, with 0 for an infinite one that a slider moves
    places: list[int]  # of those that have a slider
    ways: Floats  # how the parameters move with each of those: parameters x sliders
    axes: list[Floats]
    domains: Floats  # 2 x parameters
    ridge: float = 0.0  # the slope at which the first parameter follows the second slider

    @cached_property
    def stops(self) -> Floats:
        return np.stack(np.meshgrid(*self.axes, indexing="ij"), -1).reshape(-1, len(self.axes))

    @cached_property
    def moved(self) -> tuple[Floats, Floats]:
        """The sliders' parameters, and their derivatives along each slider (positions x parameters x sliders).

        On a ridge, g(a) = g(first stop) + k (h(b) - h(estimate of b)), with k such that da/db = `ridge` at the
        estimate. g and h are logarithms for positive parameters, which straightens ridges such as shape * scale = mean.
        """
        values, slopes = self.stops.copy(), np.tile(np.eye(len(self.axes)), (len(self.stops), 1, 1))
        if self.ridge:
            (a, b), (a_hat, b_hat) = values.T, self.centre[self.places]
            log_a, log_b = self.domains[0, self.places] == 0
            shift, rate = (b_hat * np.log(b / b_hat), b_hat / b) if log_b else (b - b_hat, 1.0)
            a[:] = a * np.exp(self.ridge * shift / a_hat) if log_a else a + self.ridge * shift
            slopes[:, 0, 1] = self.ridge * rate * (a / a_hat if log_a else 1.0)
        return values, slopes

    def parameters(self) -> Floats:
        """All of them, and NaN where one is outside its domain."""
        values = self.centre + (self.moved[0] - self.centre[self.places]) @ self.ways.T
        values[:, self.places] = self.moved[0]  # free of rounding
        values[np.any((values < self.domains[0]) | (values > self.domains[1]), axis=1)] = np.nan
        return values


def sliders_over(spans: Sequence[Span], domains: Floats) -> Sliders:
    """For every parameter of a model with no estimate."""
    axes = [_stops(span, _STOPS[len(spans)], domain, np.nan) for span, domain in zip(spans, domains.T)]
    return Sliders(np.mean(spans, axis=1), list(range(len(spans))), np.eye(len(spans)), axes, domains)


def sliders_around(fitted: Fitted, natural: Objective, names: Sequence[str], spans: Sequence[Span]) -> Sliders:
    """For the named parameters, or else for the first two."""
    places, domains, ridge = _places(fitted, names), natural.space.domains(), 0.0
    ways = _directions(fitted, places)
    held = ~ways.any(axis=1)
    centre = np.where(np.isfinite(fitted.values), fitted.values, np.where(held, fitted.at_point[0], 0))
    covariance = _conditional_covariance(fitted, places, held)
    errors = np.sqrt(covariance.diagonal().clip(0))
    if len(places) == 2 and abs(covariance[0, 1]) > _RIDGE * errors.prod() > 0:
        ridge = covariance[0, 1] / covariance[1, 1]
        errors[0] = np.sqrt(max(covariance[0, 0] - ridge * covariance[0, 1], 0))
    spans = spans or [
        _reach(fitted, natural, np.where(way, centre, fitted.at_point[0]), place, way, error)
        for place, way, error in zip(places, ways.T, errors)
    ]
    axes = [
        _stops(span, _STOPS[len(places)], domains[:, place], fitted.values[place]) for span, place in zip(spans, places)
    ]
    return Sliders(centre, places, ways, axes, domains, ridge)


def _places(fitted: Fitted, names: Sequence[str]) -> list[int]:
    if len(names) > 2 or len(set(names)) < len(names):
        raise ModelError("The explorer moves one parameter, or two different ones.")
    for name in names:
        if name not in fitted.names:
            raise ModelError(unknown("parameter", name, fitted.names))
    if not fitted.names:
        raise ModelError("Every parameter is given, so there is none for a slider to move.")
    largest = max(_shares(fitted), key=fitted.values.__getitem__, default=None)  # it follows from the others
    constant = fitted.objective.space.constant
    finite = [
        place
        for place, value in enumerate(fitted.values)
        if np.isfinite(value) and place != largest and not constant[place]
    ]
    return [fitted.names.index(name) for name in names] or finite[:2] or [0]


def _shares(fitted: Fitted) -> list[int]:
    """The places of the parameters whose sum is fixed: a mixture's weights, or the probabilities of labels."""
    simplexes = [domain.names for domain in fitted.objective.space.declared.joint if isinstance(domain, Simplex)]
    return [place for place, name in enumerate(fitted.names) if simplexes and name in simplexes[0]]


def _directions(fitted: Fitted, places: list[int]) -> Floats:
    """How each slider moves the parameters (parameters x sliders).

    A share takes from the rest in proportion. Infinite estimates keep their ratios, as a beta-binomial's must.
    """
    moves, tied = np.eye(len(fitted.names))[:, places], _shares(fitted)
    rest = [place for place in tied if place not in places]
    if tied and not fitted.values[rest].sum() > 0:
        raise ModelError(f"{listing(fitted.names[place] for place in tied)} have a fixed sum, so move fewer of them.")
    if tied:
        moves[rest] = -np.outer(fitted.values[rest] / fitted.values[rest].sum(), moves[tied].sum(axis=0))
    infinite = np.isinf(fitted.values) & np.isfinite(fitted.at_point[0])
    if infinite[places].sum() > 1:
        raise ModelError(f"{listing(fitted.names[place] for place in places)} are both infinite, so move one of them.")
    for slider in np.flatnonzero(infinite[places]):
        moves[infinite, slider] = fitted.at_point[0][infinite] / fitted.at_point[0][places[slider]]
    return moves


def _conditional_covariance(fitted: Fitted, places: list[int], held: Flags) -> Floats:
    """Of the sliders' parameters given the held ones: the Schur complement. It is NaN on a boundary."""
    given = np.flatnonzero(held & (fitted.errors > 0))
    across = fitted.covariance[places][:, given] / fitted.errors[given]
    correlation = fitted.covariance[np.ix_(given, given)] / np.outer(fitted.errors[given], fitted.errors[given])
    return fitted.covariance[np.ix_(places, places)] - across @ np.linalg.pinv(correlation, hermitian=True) @ across.T


def _reach(fitted: Fitted, natural: Objective, centre: Floats, place: int, direction: Floats, error: float) -> Span:
    """A range in which the likelihood rises and falls, or only rises if the estimate is infinite."""
    estimate, (low, high) = float(fitted.values[place]), natural.space.domains()[:, place]

    @np.errstate(all="ignore")
    def drops(values: Floats) -> Floats:
        trials = centre + np.outer(values - centre[place], direction)
        trials[:, place] = values
        heights = natural.derivatives(np.array([natural.space.point(trial) for trial in trials]))[0]
        return fitted.loglik - np.nan_to_num(heights, nan=-np.inf)

    if np.isinf(estimate):
        values = np.sign(estimate) * 2.0 ** np.arange(-60, 60, 0.25)
        below = drops(values)
        level = values[np.argmax(below - below.min() < min(0.2, np.ptp(below.clip(max=_DROP)) / 10))]
        return min(level, 0), max(level, 0)
    steps = (abs(estimate) or 1.0) * 2.0 ** np.arange(-40, 4, 0.25)
    distances = []
    for side in (-1, 1):
        fallen = drops(estimate + side * steps) > _DROP
        distance = steps[fallen.argmax()] if fallen.any() else steps[-1]
        # With a second slider the peak is wider, and a small sample's tail must not dwarf it.
        distances.append(np.clip(distance, _ERRORS * error, 2 * _ERRORS * error) if error > 0 else distance)
    below, above = np.maximum(distances, max(distances) / 4)  # a view beyond a boundary
    return max(estimate - below, low), min(estimate + above, high)


def _stops(span: Span, count: int, domain: Floats, estimate: float) -> Floats:
    """At most `count` round numbers inside the domain, and the estimate if it is finite."""
    wanted = (span[1] - span[0]) / count
    decade = int(np.floor(np.log10(wanted)))
    step = next(size * 10.0**decade for size in (1, 2, 2.5, 4, 5, 10) if size * 10.0**decade >= wanted * (1 - 1e-9))
    values: Floats = np.round(np.arange(np.ceil(span[0] / step - 1e-9), span[1] / step + 1e-9) * step, 1 - decade)
    values = values[(values > domain[0]) & (values < domain[1])]
    if not np.isfinite(estimate):
        return values
    return np.sort(np.append(values[abs(values - estimate) > 0.01 * step], estimate))
