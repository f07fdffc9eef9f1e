"""Maxima that Newton's method cannot reach by itself: on a kink, along a crease, or against a wall."""

from dataclasses import replace

import numpy as np

from thetahat.engine.solver import INVALID, LEVEL, PEAK
from thetahat.estimation.candidate import Candidate, ascend
from thetahat.models.objective import Kink, Objective
from thetahat.spec.types import Flags, Floats, Ints

_ALL_KINKS = 400  # up to this many, each one is tried
_MANY_ROWS = 20_000


def side_slopes(objective: Objective, points: Floats, coordinate: int, problems: Ints | None = None) -> Floats:
    """How fast the value rises just below and just above each point, moving away from it. -inf is a wall."""
    sides, both = np.repeat([-1.0, 1.0], len(points)), np.vstack([points, points])
    place = both[:, coordinate]
    place += sides * (1e-11 if objective.linked[coordinate] else 2 * np.spacing(np.maximum(abs(place), 1e-100)))
    values, gradients, _ = objective.derivatives(both, None if problems is None else np.tile(problems, 2))
    return np.where(values > -np.inf, sides * gradients[:, coordinate], -np.inf).reshape(2, -1)


def holds(objective: Objective, points: Floats, held: Flags, problems: Ints | None = None) -> Flags:
    """Whether the value falls when each held coordinate is let go."""
    at_end = held & ((points <= objective.far[0]) | (points >= objective.far[1]))
    verified = np.ones(len(points), bool)
    if (at_end & objective.linked).any():
        # Just short of an end, the slope still has its sign.
        inside = np.where(at_end & objective.linked, np.sign(points) * np.where(abs(points) > 500, 60, 12), points)
        outwards = objective.derivatives(inside, problems)[1] * np.sign(points)
        verified &= ((outwards >= 0) | ~(at_end & objective.linked)).all(axis=1)
    for coordinate in np.flatnonzero((held & ~at_end).any(axis=0)).tolist():
        rises = side_slopes(objective, points, coordinate, problems)
        verified &= (rises.max(axis=0) <= _rounding(objective, points, coordinate)) | ~(held & ~at_end)[:, coordinate]
    return verified


def _rounding(objective: Objective, points: Floats, coordinate: int) -> float:
    """A slope so small that it is only the rounding of a sum."""
    one = objective.problem(0)
    typical = np.nanmedian(abs((one.thinned(256) or one).scores(points[:1])[1][0, :, coordinate]))
    return float(1e-11 * typical * one.weight[0]) if typical > 0 else 0.0


def _nearest(places: Floats, place: float) -> float:
    return float(places[abs(places - place).argmin()])


def along_kinks(objective: Objective, candidate: Candidate) -> Candidate:
    """The best point on a kink, or between two, or the candidate itself if that is better."""
    best = candidate
    kinks = [kink for kink in objective.kinks() if len(kink.places)]
    if len(kinks) > 1 and candidate.state != PEAK:
        # While one coordinate is scanned, the others must rest on kinks of their own, or no climb would finish.
        point, held = candidate.point.copy(), candidate.held.copy()
        for coordinate, places in kinks:
            point[coordinate], held[coordinate] = _nearest(places, point[coordinate]), True
        if (snapped := replace(candidate, kinked=True).resumed(objective, point, held)).state == PEAK:
            best = snapped
    for _ in range(4 if len(kinks) > 1 else 1):
        before = best.value
        for kink in kinks:
            found = _scan(objective, best, kink)
            smooth = best.state == PEAK and not best.held[kink.coordinate] and best.is_healthy(objective)
            if found and found.value > best.value - (
                -1e-9 if smooth else 1e-7 if best.state in (PEAK, LEVEL) else np.inf
            ):
                best = found
        if best.value < before + 1e-9:
            break
    return best


def _scan(objective: Objective, candidate: Candidate, kink: Kink) -> Candidate | None:
    coordinate, places = kink
    held = candidate.held.copy()
    held[coordinate] = True
    # A coordinate that ran off suits only the place that it ran off from.
    base = np.where(objective.linked & (abs(candidate.point - candidate.origin) > 8), candidate.origin, candidate.point)
    large = objective.weight[0] > _MANY_ROWS and len(places) > _ALL_KINKS
    first, last = 0, len(places) - 1
    if large:
        centre, reach = np.searchsorted(places, base[coordinate]), int(8 * np.sqrt(len(places)))
        first, last = max(int(centre) - reach, 0), min(int(centre) + reach, last)
    while True:
        tried = np.unique(
            np.linspace(first, last, 17 if large else _ALL_KINKS if first == 0 else 60).round().astype(int)
        )
        starts = np.tile(base, (len(tried), 1))
        starts[:, coordinate] = places[tried]
        climbs = ascend(objective, starts, np.tile(held, (len(tried), 1)), iterations=0 if large else 60)
        finished = (climbs.states != INVALID) & (climbs.decrements < 1e-4)
        heights = climbs.values + (0.5 * climbs.decrements * ~finished if large else np.where(finished, 0, -np.inf))
        if not np.isfinite(heights).any():
            return None
        top = int(heights.argmax())
        if len(tried) == last - first + 1:
            break
        first, last = tried[max(top - 2, 0)], tried[min(top + 2, len(tried) - 1)]
    best = replace(candidate, kinked=True).resumed(objective, climbs.points[top], held)
    index = tried[top]
    for side, rise in zip((-1, 1), side_slopes(objective, best.point[None], coordinate)[:, 0]):
        if rise < -_rounding(objective, best.point[None], coordinate):
            continue
        beyond = (
            places[index + side]
            if 0 <= index + side < len(places)
            else places[index] + side * candidate.units[coordinate]
        )
        point = best.point.copy()
        point[coordinate] = 0.5 * (places[index] + beyond)
        middle = best.resumed(objective, point)
        if abs(middle.value - best.value) < 1e-10 * (1 + abs(best.value)) and abs(rise) <= _rounding(
            objective, point[None], coordinate
        ):
            return middle  # a flat top
        point[coordinate] = places[index] + 1e-3 * (beyond - places[index])
        released = replace(best, kinked=False).resumed(
            objective, point, candidate.held & (np.arange(len(held)) != coordinate)
        )
        if released.value > best.value + 1e-11:
            if released.state != PEAK:  # it was stopped by another kink
                point = released.point.copy()
                point[coordinate] = _nearest(places, point[coordinate])
                if (rested := best.resumed(objective, point, held)).state == PEAK and rested.value > best.value:
                    return rested
            return replace(released, kinked=released.state != PEAK or bool(released.held.any()))
    return best


def through_smoothing(objective: Objective, candidate: Candidate, others: Floats) -> Candidate:
    """Follows the maximum of ever less rounded versions of the objective.

    The path must begin strictly inside the walls, so at one of the `others` if the candidate began on one.
    """
    origins = np.vstack([candidate.origin, np.where(candidate.held, candidate.origin, others)])
    first = objective.smoothed(candidate.origin, 0.3) or objective
    candidate = replace(candidate, origin=origins[np.isfinite(first.values(origins)).argmax()])
    current = replace(candidate, point=candidate.origin)
    curvature, held = np.zeros(0), candidate.held
    for softness in np.logspace(-0.5, -9.5, 10):
        smooth = objective.smoothed(current.point, softness)
        if (
            smooth is None
            or (following := current.resumed(smooth, iterations=80, tolerance=1e-6 * softness**0.6)).state == INVALID
        ):
            return candidate
        current = following
        if not curvature.size:
            curvature = abs(current.hessian.diagonal())
            if current.state != PEAK:  # the trouble is not the corners
                return candidate if candidate.value > current.value else current.resumed(objective, iterations=0)
    value = float(objective.derivatives(current.point[None])[0][0])
    if not value > candidate.value - 1e-6:
        return candidate
    stiffened = (abs(current.hessian.diagonal()) > 1e5 * curvature) & ~held
    ran_off = (objective.linked & (abs(current.point - candidate.origin) > 12)).any()
    if ran_off or not (objective.has_corners or stiffened.any()):
        return current.resumed(objective, iterations=0 if objective.has_corners else 50)
    walled = None if objective.has_corners else stiffened
    return replace(current, value=value, state=PEAK, kinked=objective.has_corners, walled=walled)
