"""Maxima where a coordinate has a kink, or non-smooth point, at every value in the data, as a Laplace location has.

The profile over the kinks is scanned, and an active-set method then holds and releases coordinates near the best.
"""

import numpy as np

from thetahat.engine.solver import INVALID, LEVEL, PEAK, RUNNING
from thetahat.estimation.candidate import SAME_HEIGHT, Candidate, ascend
from thetahat.estimation.optimality import holds, least_step, rounding_of_slope, side_slopes
from thetahat.estimation.racing import race
from thetahat.likelihood import degeneracy, proposals
from thetahat.likelihood.objective import Kink, Objective
from thetahat.spec.types import Flags, Floats

_ALL_KINKS = 400  # up to this many, each one is tried
_FEW_KINKS = 40  # up to this many, so are the places between them
_MANY_ROWS = 20_000  # from here the profile is all but smooth, and the scan begins near the candidate
_OFFSETS = np.array([-4, -3, -2, -1, 1, 2, 3, 4]) / 8
_RAN_OFF = 8  # on a link's scale: a factor of 3,000 from the start
_GAIN = 1e-9  # of log-likelihood: the least that is not rounding


def block_ascent(objective: Objective, points: Floats, held: Flags) -> Floats:
    """Higher points, from moving each kinked coordinate alone and then all the others, which a kink would stall."""
    kinks = [kink for kink in proposals.kinks(objective) if len(kink.places)]
    kinked = np.isin(np.arange(objective.space.size), [kink.coordinate for kink in kinks])
    for turn in range(3):
        for kink in kinks if turn else ():
            points = np.where(held[:, kink.coordinate, None], points, _moved_alone(objective, points, kink))
        points = ascend(objective, points, held | kinked, iterations=5, tolerance=1e-4).points
    return points


def _moved_alone(objective: Objective, points: Floats, kink: Kink) -> Floats:
    """Each point with one coordinate on the best of ever closer kinks, if that is higher."""
    count, last = len(points), len(kink.places) - 1
    best, heights, reach = points.copy(), np.nan_to_num(objective.values(points), nan=-np.inf), float(last)
    while reach >= 2:
        centres = np.searchsorted(kink.places, best[:, kink.coordinate])
        tried = np.clip(centres[:, None] + (reach * _OFFSETS).round().astype(int), 0, last)
        trials = np.repeat(best[:, None], len(_OFFSETS), axis=1)
        trials[..., kink.coordinate] = kink.places[tried]
        values = objective.values(trials.reshape(-1, objective.space.size))
        values = np.nan_to_num(values, nan=-np.inf).reshape(count, -1)
        higher = values.max(axis=1) > heights
        best[higher], heights[higher] = trials[np.arange(count), values.argmax(axis=1)][higher], values.max(1)[higher]
        reach /= 4
    return best


def best_active_set(objective: Objective, candidate: Candidate) -> Candidate:
    """The best point on a kink, or between two, or the candidate itself if that is better."""
    kinks = [kink for kink in proposals.kinks(objective) if len(kink.places)]
    inner = [kink for kink in kinks if not kink.is_edge]
    best = candidate if len(inner) == 1 else _settled(objective, candidate, kinks)
    for _ in range(4 if len(inner) > 1 else 1):
        before = best.value
        for kink in sorted(kinks, key=lambda kink: kink.is_edge):
            # An end of the support seldom has more than the one peak that settling finds.
            if kink.is_edge and best.state == PEAK and (inner or len(kink.places) > _FEW_KINKS):
                continue
            for top in _scan(objective, best, kink, kinks):
                best = _better(objective, best, _settled(objective, top, kinks), kink)
        if best.value < before + _GAIN:
            break
    return best


def _better(objective: Objective, best: Candidate, found: Candidate, kink: Kink) -> Candidate:
    """A tie goes to the point on the kink, unless the other is a smooth peak."""
    # A higher point that is not yet a peak gives way to one only where it may be on a spike.
    comparable = objective.geometry.unbounded or objective.geometry.has_components or found.value > best.value - 1e-3
    if best.state not in (PEAK, LEVEL) and ((found.state == PEAK and comparable) or found.value > best.value):
        return found
    smooth = best.state == PEAK and not best.held[kink.coordinate] and best.is_healthy(objective)
    return found if found.value > best.value + (_GAIN if smooth else -SAME_HEIGHT) else best


def _scan(objective: Objective, candidate: Candidate, kink: Kink, kinks: list[Kink]) -> list[Candidate]:
    """The highest few peaks of the profile over one coordinate's kinks."""
    coordinate, places = kink.coordinate, kink.places
    held = candidate.held.copy()
    held[[each.coordinate for each in kinks if each.is_edge]] = False
    # A coordinate that ran off suits only the place that it ran off from.
    ran_off = objective.space.linked & ~held & (abs(candidate.point - candidate.origin) > _RAN_OFF)
    base = np.where(ran_off, candidate.origin, candidate.point)
    held[coordinate] = True
    if len(places) <= _FEW_KINKS and len(kinks) > 1:
        places = np.sort(np.concatenate([places, 0.5 * (places[1:] + places[:-1])]))
    large = objective.weight[0] > _MANY_ROWS and len(places) > _ALL_KINKS
    first, last, count = 0, len(places) - 1, 21 if large else _ALL_KINKS
    quick, (heat, tolerance) = objective, (3, 1e-9) if large else (6, 1e-12)
    if objective.sampling.dependence:  # whose exact curvature takes a pass over the rows for each coordinate
        quick, count = proposals.far_from_peak(objective) or objective, min(count, _FEW_KINKS)
    if narrowed := large:
        centre, reach = np.searchsorted(places, base[coordinate]), int(8 * np.sqrt(objective.weight[0]))
        first, last = max(int(centre) - reach, 0), min(int(centre) + reach, last)
    while True:
        whole = last - first < max(count, _FEW_KINKS)
        tried = np.arange(first, last + 1) if whole else np.linspace(first, last, count).round().astype(int)
        starts = np.tile(base, (len(tried), 1))
        starts[:, coordinate] = places[tried]
        climbs = race(quick, starts, np.tile(held, (len(tried), 1)), heat, 60, tolerance, margin=1)
        finished = (climbs.states != INVALID) & (climbs.decrements < 1e-4)
        # A climb that another kink stopped still shows how high its place can reach at least.
        unfinished_count = (len(kinks) > 1 or large) and not objective.geometry.unbounded
        heights = np.where(finished | unfinished_count, climbs.values, -np.inf)
        while heights[top := int(heights.argmax())] > -np.inf and degeneracy.is_spike(
            objective, climbs.points[top], heights[top]
        ):
            heights[top] = -np.inf
        if heights[top] == -np.inf:
            return []
        if narrowed and 0 < tried[top] < len(places) - 1 and tried[top] in (first, last):
            first, last = 0, len(places) - 1  # the peak is farther off than it seemed
        elif whole:
            break
        else:
            first, last, count = tried[max(top - 3, 0)], tried[min(top + 3, len(tried) - 1)], min(count, 60)
            ran_off = objective.space.linked & (abs(climbs.points[top] - base) > _RAN_OFF)
            base = np.where(ran_off, base, climbs.points[top])
        narrowed = False
    padded = np.concatenate([[-np.inf], heights, [-np.inf]])
    peaks = np.flatnonzero((heights > padded[:-2]) & (heights >= padded[2:]) & (heights > heights[top] - 1))
    chosen = peaks[np.argsort(-heights[peaks])][: 3 if len(kinks) > 1 and not large else 1]
    return [candidate._replace(kinked=True).resumed(objective, climbs.points[index], held) for index in chosen]


def _settled(objective: Objective, candidate: Candidate, kinks: list[Kink]) -> Candidate:
    """The maximum nearby: each coordinate that a kink has stopped is held, and each that would gain is released."""
    for _ in range(40):
        moved = (_released if candidate.state == PEAK else _activated)(objective, candidate, kinks)
        if moved is None and candidate.state == LEVEL:
            moved = _released(objective, candidate, kinks)
        if moved is None:
            return _midway(objective, candidate, kinks) if candidate.state == PEAK else candidate
        candidate = moved
    return candidate._replace(state=RUNNING)


def _highest(
    objective: Objective, candidate: Candidate, moves: list[tuple[int, float]], hold: bool
) -> Candidate | None:
    """The best of the climbs that each begin with one coordinate moved, and then held or not."""
    if not moves:
        return None
    starts, held = np.tile(candidate.point, (len(moves), 1)), np.tile(candidate.held, (len(moves), 1))
    for index, (coordinate, place) in enumerate(moves):
        starts[index, coordinate], held[index, coordinate] = place, hold
    climbs = ascend(objective, starts, held, iterations=60 if hold or objective.weight[0] <= _MANY_ROWS else 15)
    ends = Candidate.each(climbs, np.tile(candidate.origin, (len(moves), 1)), held)
    best = max(ends, key=lambda each: each.value + 1e-8 * (each.state == PEAK))
    kinked = bool(best.held.any() or best.state != PEAK)
    return best._replace(units=np.minimum(best.units, candidate.units), kinked=kinked)


def _activated(objective: Objective, candidate: Candidate, kinks: list[Kink]) -> Candidate | None:
    moves, space = [], objective.space
    finite = space.at_finite_ends(space.far)
    for coordinate, places, is_edge in kinks:
        if not candidate.held[coordinate]:
            nearest = places[abs(places - candidate.point[coordinate]).argmin()]
            # An end that meets another parameter there may be just past it, once it is rounded.
            beside = 0.1 * least_step(objective, coordinate, nearest) * np.array([-1, 1] * is_edge)
            moves += [(coordinate, place) for place in (nearest, *(nearest + beside))]
            moves += [(coordinate, end) for end in space.far[finite[:, coordinate], coordinate] if is_edge]
    found = _highest(objective, candidate, moves, hold=True)
    return found if found and found.value > candidate.value - SAME_HEIGHT else None


def _beside(candidate: Candidate, kink: Kink, side: int) -> float:
    """The next kink on one side, or a place a moderate step away if there is none."""
    here = candidate.point[kink.coordinate]
    index = np.searchsorted(kink.places, here, "left" if side < 0 else "right") - (side < 0)
    return float(
        kink.places[index] if 0 <= index < len(kink.places) else here + side * candidate.units[kink.coordinate]
    )


def _released(objective: Objective, candidate: Candidate, kinks: list[Kink]) -> Candidate | None:
    moves, point = [], candidate.point
    for kink in kinks:
        coordinate = kink.coordinate
        if not candidate.held[coordinate]:
            continue
        if objective.space.at_ends(point)[coordinate]:
            if not holds(objective, point[None], (np.arange(len(point)) == coordinate)[None])[0]:
                inwards = -int(np.sign(point[coordinate]))
                moves.append((coordinate, _beside(candidate, kink, inwards) - 3 * inwards))
            continue
        rises = side_slopes(objective, point[None], coordinate)[:, 0]
        if rises.max() > 0 and rises.max() > rounding_of_slope(objective, point[None], coordinate):
            beyond = _beside(candidate, kink, 2 * int(rises.argmax()) - 1)
            moves.append((coordinate, point[coordinate] + 1e-3 * (beyond - point[coordinate])))
    found = _highest(objective, candidate, moves, hold=False)
    return found if found and found.value > candidate.value + 1e-11 else None


def _midway(objective: Objective, candidate: Candidate, kinks: list[Kink]) -> Candidate:
    """The middle of a flat top, where the peak is at one end of one."""
    for kink in kinks:
        coordinate = kink.coordinate
        if not candidate.held[coordinate] or objective.space.at_finite_ends(candidate.point)[coordinate]:
            continue
        rises = side_slopes(objective, candidate.point[None], coordinate)[:, 0]
        if rises.max() >= -rounding_of_slope(objective, candidate.point[None], coordinate):
            point = candidate.point.copy()
            point[coordinate] = 0.5 * (point[coordinate] + _beside(candidate, kink, 2 * int(rises.argmax()) - 1))
            middle = candidate.resumed(objective, point)
            if abs(middle.value - candidate.value) < 1e-10 * (1 + abs(candidate.value)):
                candidate = middle
    return candidate
