"""From starting values to the ends of their climbs: on samples of the rows, on all of them, and to neighbours."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from thetahat.engine.solver import INVALID, LEVEL, PEAK, Climbs
from thetahat.estimation import nonsmooth
from thetahat.estimation.candidate import Candidate, ascend, distinct
from thetahat.estimation.nonsmooth.active_set import block_ascent
from thetahat.estimation.optimality import to_limits
from thetahat.estimation.racing import race
from thetahat.estimation.survey import SAME_PEAK, SAME_PEAK_BY_SCORING, Support, survey, within_chance
from thetahat.likelihood import proposals
from thetahat.likelihood.objective import Objective, Starts
from thetahat.spec.types import Flags, Floats

_ROWS_FOR_MANY_STARTS, _ROWS_FOR_ONE_START = 2000, 16_000
_TOLERANCE, _TOLERANCE_ON_A_SAMPLE = 1e-12, 1e-8  # what a climb may leave to gain, for each row
_TOLERANCE_OF_APPROACH = 1e-7  # likewise, for steps with an estimated curvature that exact ones will follow
_COSTLY = 1e6  # nanoseconds for the curvature
_MOST_MOVES = 6  # from one maximum to a higher neighbour
_MOST_FOLLOWED = 6  # ends of climbs that go on to more rows, or to the exact curvature
_NO_CURVATURE, _WAY_BACK = 1e-2, 5  # a linked coordinate that has run off returns to within this of its start


class Explored(NamedTuple):
    candidates: list[Candidate]
    support: Support | None = None


class _Route(NamedTuple):
    """Where some climbs are, where they began, and what they hold."""

    points: Floats
    origins: Floats
    held: Flags

    @staticmethod
    def of(ends: list[Candidate]) -> _Route:
        return _Route(*(np.array([getattr(each, field) for each in ends]) for field in ("point", "origin", "held")))

    @staticmethod
    def beginning(starts: Starts) -> _Route:
        return _Route(origins := starts.points[:, 0], origins, starts.held[:, 0])

    @property
    def is_under_way(self) -> bool:
        return self.points is not self.origins


def explore(objective: Objective, starts: Starts, seed: int = 0, thorough: bool = True) -> Explored:
    """Climbs from every start, on a sample of the rows first if there are many."""
    route, support = _Route.beginning(starts), None
    if objective.geometry.has_components and not objective.geometry.nonsmooth_or_constrained:
        few = objective.subsample(_ROWS_FOR_MANY_STARTS, fair=False)
        ends, support = survey(few or objective, starts, seed, thorough)
        if ends:
            route = _Route.of([each._replace(point=_onward(objective, each)) for each in ends] if few else ends)
    elif len(route.points) > 1:
        route = _on_a_sample(objective, _ROWS_FOR_MANY_STARTS, route)
    route = _on_a_sample(objective, _ROWS_FOR_ONE_START, route)
    candidates = _on_all_rows(objective, route)
    if not candidates and route.is_under_way:
        candidates = climb_from(objective, starts)
    return Explored(_with_neighbours(objective, nonsmooth.finish(objective, candidates, starts.points[:, 0])), support)


def climb_from(objective: Objective, starts: Starts) -> list[Candidate]:
    return _climb(objective, _Route.beginning(starts), 200)


def _steps(objective: Objective) -> int:
    """A climb among non-smooth points seldom finishes, and need only come near."""
    if not objective.geometry.nonsmooth:
        return 200
    return 40 if objective.geometry.nonsmooth_elsewhere and objective.weight[0] <= 4 * _ROWS_FOR_ONE_START else 12


def _on_a_sample(objective: Objective, rows: int, route: _Route) -> _Route:
    sample = objective.subsample(rows, fair=False)
    if not sample or (route.held.any() if len(route.held) == 1 and not route.is_under_way else route.held.all()):
        return route
    ends = _worth_following(sample, _climb(sample, route, 25 if objective.geometry.nonsmooth else 60, on_sample=True))
    return _Route.of([each._replace(point=_onward(objective, each)) for each in ends]) if ends else route


def _on_all_rows(objective: Objective, route: _Route) -> list[Candidate]:
    if route.is_under_way and not objective.geometry.nonsmooth_at_data:
        _refine_near(objective, route.points)
        if objective.geometry.has_components and len(objective.summands) == 1:
            route = _at_best_neighbours(objective, route)
    candidates = _climb(objective, route, _steps(objective))
    if objective.geometry.nonsmooth and candidates and _refine_near(objective, (route := _Route.of(candidates)).points):
        return _climb(objective, route, 2)
    return candidates


def _at_best_neighbours(objective: Objective, route: _Route) -> _Route:
    """A choice that no climb can make is cheaper to make before the last climb than after it."""
    points, held = route.points.copy(), route.held.copy()
    for index, point in enumerate(route.points):
        if others := proposals.neighbours(objective, point):
            points[index], held[index] = others.points[0, 0], held[index] | others.held[0, 0]
    return _Route(points, route.origins, held)


def _with_neighbours(objective: Objective, candidates: list[Candidate]) -> list[Candidate]:
    """Moves on from the best maximum while a neighbour leads higher."""

    def best() -> Candidate:
        return max(candidates, key=lambda each: (each.state in (PEAK, LEVEL), each.value))

    stalls = objective.geometry.nonsmooth_or_constrained
    for _ in range(_MOST_MOVES if candidates else 0):
        top, others = best(), [proposals.neighbours(objective, best().point)]
        if objective.geometry.has_components and stalls:  # which the survey passed over
            few = objective.subsample(_ROWS_FOR_MANY_STARTS, fair=False) or objective
            others.append(proposals.rearranged(few, top.point))
        if not any(others):
            break
        route = _Route.beginning(Starts.joined(*filter(None, others)))
        route = _on_a_sample(objective, _ROWS_FOR_MANY_STARTS, route) if stalls else route
        ends = _climb(objective, route, _steps(objective))
        near = [each for each in ends if each.value > top.value - within_chance(objective)]
        candidates = candidates + nonsmooth.finish(objective, near, route.origins)
        if best().value < top.value + SAME_PEAK:
            break
    return candidates


def _refine_near(objective: Objective, points: Floats) -> bool:
    """Finding that an approximation is too coarse before the last climbs saves doing them twice."""
    return objective.geometry.approximate and sum(map(objective.refine, points)) > 0


def _onward(objective: Objective, candidate: Candidate) -> Floats:
    """Where to go on from with more rows. A limit that suited the sample is no safe start."""
    if objective.geometry.symmetric and objective.geometry.nonsmooth_or_constrained:
        # The ends that suit the sample may shut out other rows.
        nearer = candidate.point + np.array([0, 1e-3, 0.01, 0.1, 0.3])[:, None] * (candidate.origin - candidate.point)
        return next((point for point in nearer if objective.values(point[None])[0] > -np.inf), candidate.origin)
    if candidate.state == PEAK or objective.geometry.nonsmooth:
        return candidate.point
    if objective.geometry.often_on_boundary:
        ran_off = objective.space.linked & ~candidate.held & (abs(candidate.hessian.diagonal()) < _NO_CURVATURE)
        nearer = np.clip(candidate.point, candidate.origin - _WAY_BACK, candidate.origin + _WAY_BACK)
        return np.where(ran_off, nearer, candidate.point)
    return candidate.origin


def _climb(objective: Objective, route: _Route, iterations: int, on_sample: bool = False) -> list[Candidate]:
    """First with any safer or cheaper curvature that the likelihood offers, and then with the exact one."""
    geometry, tolerance = objective.geometry, _TOLERANCE_ON_A_SAMPLE if on_sample else _TOLERANCE
    dependent, (points, origins, held) = objective.sampling.dependence, route
    if (dependent or not route.is_under_way) and (cheaper := proposals.far_from_peak(objective)):
        if dependent:
            climbs, held = _by_scoring(cheaper, route, tolerance, on_sample)
            if on_sample and (climbs.states == PEAK).all():
                return Candidate.each(climbs, origins, held)
        else:
            climbs = ascend(cheaper, points, held, iterations=60, tolerance=_TOLERANCE_OF_APPROACH)
        # A start that is already the peak stays as it is, so that its gradient is not taken twice.
        stays = (climbs.decrements < tolerance * objective.weight[0]) & (climbs.evaluated() == points).all(1)
        points = np.where(stays[:, None], points, climbs.points)
        if dependent and len(points) > 1:
            points, origins, held = _Route.of(_leaders(objective, Candidate.each(climbs, origins, held)))
    if geometry.nonsmooth_at_data and geometry.symmetric:
        points = block_ascent(proposals.far_from_peak(objective) or objective, points, held)
    if len(points) > 2 and iterations > 40:
        heat = 40 if geometry.symmetric or geometry.curve_parameters else 15
        climbs = race(objective, points, held, heat, iterations, tolerance)
    else:
        climbs = ascend(objective, points, held, iterations=iterations, tolerance=tolerance)
    return [each for each in Candidate.each(climbs, origins, held) if each.state != INVALID]


def _by_scoring(cheaper: Objective, route: _Route, tolerance: float, on_sample: bool) -> tuple[Climbs, Flags]:
    """Climbs for dependent rows, with an estimate of the information as the curvature; and what they then hold."""
    has_components, held = cheaper.geometry.has_components, route.held.copy()
    # Near the peak, a few more cheap steps save passes for the exact curvature, where those are costly.
    costly = route.is_under_way if has_components else cheaper.work > _COSTLY
    tolerance = tolerance if costly else _TOLERANCE_OF_APPROACH
    # With components the highest peak may be a spike, so no climb is dropped for being below it.
    climbs = ascend(cheaper, route.points, held, iterations=25, tolerance=tolerance, racing=not has_components)
    if has_components and route.is_under_way and not on_sample:
        to_limits(cheaper, climbs, held)  # a probability that is at 0 needs no curvature
    return climbs, held


def _leaders(objective: Objective, ends: list[Candidate]) -> list[Candidate]:
    """The exact curvature of dependent rows is costly, so only these get it."""
    ends = distinct(ends, SAME_PEAK_BY_SCORING)
    sound = [each for each in ends if each.state != INVALID and not each.is_spike(objective)]
    margin = 4 + 0.2 * objective.weight[0] ** 0.5
    return [each for each in sound if each.value + each.decrement > sound[0].value - margin][:5] or ends[:1]


def _worth_following(sample: Objective, candidates: list[Candidate]) -> list[Candidate]:
    """Those ends that could be the best on all the rows, allowing for the chance of the sample."""
    seldom_end = sample.geometry.symmetric and sample.geometry.nonsmooth_or_constrained
    ended = [each for each in candidates if seldom_end or each.state in (PEAK, LEVEL)]
    ended = [each for each in ended if not each.is_spike(sample)] or candidates
    best, kept = max((each.value for each in ended), default=0), list[Candidate]()
    for each in sorted(ended, key=lambda each: each.state != PEAK):
        apart = all(abs(each.value - other.value) > SAME_PEAK or (each.held != other.held).any() for other in kept)
        if apart and each.value > best - within_chance(sample):
            kept.append(each)
    return sorted(kept, key=lambda each: -each.value)[:_MOST_FOLLOWED]
