"""The search for the maximum of one likelihood."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from thetahat.engine.solver import INVALID, LEVEL, PEAK, STALLED
from thetahat.estimation import messages
from thetahat.estimation.candidate import Candidate, Maximum, ascend, inverse, race
from thetahat.estimation.corners import through_smoothing
from thetahat.estimation.creases import along_crease
from thetahat.estimation.diagnosis import examine, plain_peak
from thetahat.estimation.kinks import along_kinks, holds
from thetahat.estimation.trials import fill, scattered
from thetahat.models.objective import Objective, Starts
from thetahat.models.penalties import Firth, Penalised
from thetahat.spec.errors import ConvergenceError, EstimationError, ModelError, NoMLEError, ThetahatError, listing
from thetahat.spec.types import Flags, Floats

_ROWS_FOR_MANY_STARTS, _ROWS_FOR_ONE_START = 2000, 16_000
_RIVAL_WITHIN = 2.0  # of log-likelihood: inside a 95% region for one parameter


@np.errstate(all="ignore")
def maximise(
    objective: Objective, given: Mapping[str, float] | None = None, seed: int = 0, thorough: bool = True
) -> Maximum:
    """The verified maximum. Raises an EstimationError where there is none, if `thorough` only after a wider look."""
    if not objective.size:
        point = np.zeros(0)
        value = float(objective.derivatives(point[None])[0][0])
        return Maximum(point, value, np.zeros((0, 0)), np.zeros(0, bool))
    objective.refuse_early()
    try:
        if isinstance(objective, Penalised) and isinstance(objective.penalty, Firth):
            found = _with_firth(objective, objective.penalty, given or {}, seed)
        else:
            found = _on_fewest_rows(objective, given or {}, seed, thorough)
    except EstimationError as error:
        # A density that is not normalised often has no maximum, and that is the more useful thing to say.
        objective.verify(fill(objective, objective.starts(given or {}, False), seed).points[0, 0])
        if isinstance(error, messages.UnboundedError):
            raise NoMLEError(str(error), error.names) from None
        raise
    objective.verify(found.point)
    return found


def _on_fewest_rows(objective: Objective, given: Mapping[str, float], seed: int, thorough: bool) -> Maximum:
    def search(quicker: Objective) -> Maximum:
        found = _search(quicker, given, seed, thorough)
        while quicker.sharpen(found.point):
            found = _search(quicker, given, seed, thorough)
        return _in_conventional_order(quicker, found)

    quickest = objective.approximated() or objective
    try:
        return search(quickest)
    except ThetahatError:
        if not quickest.is_approximate:
            raise
    return search(objective.condensed() or objective)  # only the rows themselves can show that there is no estimate


def _in_conventional_order(objective: Objective, found: Maximum) -> Maximum:
    point = objective.equivalents(found.point)
    if point is None:
        return found
    held = objective.linked & ((point <= objective.far[0]) | (point >= objective.far[1]))
    (candidate,) = Candidate.each(ascend(objective, point[None], held[None]), point[None], held[None])
    if objective.has_kinks:
        candidate = along_kinks(objective, candidate)
    return replace(examine(objective, candidate), notes=found.notes)


def _with_firth(objective: Penalised, firth: Firth, given: Mapping[str, float], seed: int) -> Maximum:
    """The penalty is taken at the current values of any unpenalised parameters, until those stop changing."""
    firth.reference = fill(objective.base, objective.starts(given, False), seed).points[0, 0, : firth.first]
    for _ in range(50):
        found = _search(objective, given, seed)
        change, firth.reference = found.point[: firth.first] - firth.reference, found.point[: firth.first]
        if np.all(abs(change) <= 1e-7 * np.sqrt(found.covariance.diagonal()[: firth.first])):
            break
    # As is usual for this penalty, the errors come from the information alone.
    return replace(found, covariance=inverse(-objective.base.derivatives(found.point[None])[2][0], found.pinned))


def _search(objective: Objective, given: Mapping[str, float], seed: int, thorough: bool = True) -> Maximum:
    from_user = bool(given) or objective.has_own_starts
    starts = objective.starts(given, objective.several_peaks or objective.has_walls)
    if from_user and objective.several_peaks:
        starts = _together(starts, objective.starts(None, True))
    starts = fill(objective, starts, seed)
    candidates = _explore(objective, starts)
    if given and objective.several_peaks and candidates:
        # A sample of the rows can lead the user's own start astray.
        own, held = starts.points[:1, 0], starts.held[:1, 0]
        if objective.values(own)[0] > max(each.value for each in candidates):
            candidates += _climb(objective, own, own, held, 200)
    try:
        if candidates and (objective.several_peaks or _is_verified(objective, candidates[0])):
            return _choose(objective, candidates)
    except EstimationError as error:
        doubtful = objective.several_peaks or from_user or isinstance(error, messages.UnboundedError)
        if not (isinstance(error, ConvergenceError) or (thorough and doubtful)):
            raise
    # Before saying that there is no estimate, look more widely.
    more = objective.starts(None, True)
    if candidates and not candidates[0].held.any():
        more = _together(
            more, scattered(objective, candidates[0].origin, _units_at_origin(objective, candidates[0]), seed)
        )
    more = fill(objective, more, seed + 1)
    released = more.held & (abs(more.points) < np.abs(objective.far).min(axis=0))
    candidates = [each for each in candidates if _is_verified(objective, each)]
    candidates += _explore(objective, Starts(more.points, more.held & ~released) if objective.has_kinks else more)
    if not candidates:
        blank = np.full((1, 1, objective.size), np.nan)
        candidates = _explore(objective, fill(objective, Starts(blank, np.zeros(blank.shape, bool)), seed))
    if not candidates:
        objective.explain_impossible(more.points[:, 0])
        raise ModelError("The log-likelihood is not finite at any start. Check the model, or give start=.")
    return _choose(objective, candidates)


def _units_at_origin(objective: Objective, candidate: Candidate) -> Floats:
    return ascend(objective, candidate.origin[None], iterations=0).units[0]


def _together(*groups: Starts) -> Starts:
    return Starts(*map(np.concatenate, zip(*groups)))


def _is_verified(objective: Objective, candidate: Candidate, ends: bool = True) -> bool:
    """A start that was held in place counts only if letting it go would not gain."""
    if not np.count_nonzero(candidate.held):
        return True
    held = candidate.held & (ends | ((candidate.point > objective.far[0]) & (candidate.point < objective.far[1])))
    return bool(candidate.kinked or not held.any() or holds(objective, candidate.point[None], held[None])[0])


def _explore(objective: Objective, starts: Starts) -> list[Candidate]:
    """Climbs from every start, on a sample of the rows first if there are many."""
    origins, held = starts.points[:, 0], starts.held[:, 0]
    points = origins
    cornered = objective.has_kinks or objective.has_corners
    for rows in (_ROWS_FOR_MANY_STARTS, _ROWS_FOR_ONE_START)[len(origins) == 1 :]:
        if (few := objective.sketch(rows)) and not (held.any() if len(origins) == 1 else held.all()):
            found = _worth_following(few, _climb(few, points, origins, held, 25 if cornered else 60, 1e-8))
            if len(found) == 1 and (others := few.neighbours(found[0].point)):  # cheaper to move now than later
                heights = few.values(others.points[:, 0])
                if heights.max() > found[0].value:
                    found = [replace(found[0], point=others.points[heights.argmax(), 0])]
            if found:
                points = np.array([_onward(objective, each, cornered) for each in found])
                origins, held = np.array([each.origin for each in found]), np.array([each.held for each in found])
    if points is not origins and not objective.has_kinks:
        _sharpen_near(objective, points)
    large = objective.weight[0] > 4 * _ROWS_FOR_ONE_START
    # A climb among corners seldom finishes, and need only come near.
    steps = 200 if not cornered else 40 if objective.has_corners and not large else 12
    candidates = _climb(objective, points, origins, held, steps)
    if cornered and candidates and _sharpen_near(objective, ends := np.array([each.point for each in candidates])):
        origins, held = np.array([each.origin for each in candidates]), np.array([each.held for each in candidates])
        candidates = _climb(objective, points := ends, origins, held, 2)
    if not candidates and points is not origins:
        candidates = _climb(objective, starts.points[:, 0], starts.points[:, 0], starts.held[:, 0], 200)
    if candidates and (others := objective.neighbours(max(candidates, key=_proper_height).point)):
        candidates += _climb(objective, others.points[:, 0], others.points[:, 0], others.held[:, 0], 200)
    if cornered or objective.has_walls:
        candidates = _over_corners(objective, candidates, starts, large)
    if objective.may_crease:
        order = sorted(range(len(candidates)), key=lambda index: -candidates[index].value)
        peak = max((each.value for each in candidates if each.state == PEAK), default=-np.inf)
        for index in [index for index in order if candidates[index].state == STALLED][:3]:
            if candidates[index].value > peak - 2 - 0.1 * objective.weight[0] ** 0.5:
                candidates[index] = along_crease(objective, candidates[index])
    return candidates


def _sharpen_near(objective: Objective, points: Floats) -> bool:
    """Finding that an approximation is too coarse before the last climbs saves doing them twice."""
    return objective.is_approximate and sum(map(objective.sharpen, points)) > 0


def _over_corners(objective: Objective, candidates: list[Candidate], starts: Starts, large: bool) -> list[Candidate]:
    candidates = _distinct(candidates, 0.1 if large and not objective.several_peaks else 1e-7)
    for index, candidate in enumerate(candidates[:3]):
        on_kink = candidate.held & (candidate.point > objective.far[0]) & (candidate.point < objective.far[1])
        rests = candidate.state == PEAK and candidate.held.any()
        if (
            rests
            and on_kink.any()
            and objective.has_kinks
            and not objective.is_approximate
            and _is_verified(objective, candidate)
        ):
            candidate = replace(candidate, kinked=True)
        elif objective.has_kinks and (on_kink.any() or not rests):
            candidate = along_kinks(objective, candidate)
        if (
            (objective.has_corners or objective.has_walls)
            and candidate.state != PEAK
            and (index == 0 or objective.has_corners)
        ):
            candidate = through_smoothing(objective, candidate, starts.points[:8, 0])
        candidates[index] = candidate
    return candidates[:3] if objective.has_kinks or objective.has_corners else candidates


def _onward(objective: Objective, candidate: Candidate, cornered: bool) -> Floats:
    """Where to go on from with more rows. A limit that suited the sample is no safe start."""
    if candidate.state == PEAK or cornered:
        return candidate.point
    if objective.many_limits:
        ran_off = objective.linked & ~candidate.held & (abs(candidate.hessian.diagonal()) < 1e-2)
        return np.where(ran_off, np.clip(candidate.point, candidate.origin - 5, candidate.origin + 5), candidate.point)
    return candidate.origin


def _proper_height(candidate: Candidate) -> tuple[bool, float]:
    return candidate.state in (PEAK, LEVEL), candidate.value


def _climb(
    objective: Objective,
    points: Floats,
    origins: Floats,
    held: Flags,
    iterations: int,
    tolerance: float = 1e-12,
) -> list[Candidate]:
    near = points is not origins
    if (not near or objective.dependence) and (gentle := objective.far_from_peak()):
        # For a lone climb on many rows, a few more cheap steps save a pass for the exact curvature.
        close = 0.1 * tolerance if near and len(points) == 1 and objective.weight[0] > 30_000 else 1e-7
        climbs = ascend(gentle, points, held, iterations=25 if objective.dependence else 60, tolerance=close)
        points = climbs.points
        if objective.dependence and len(points) > 1:  # exact curvature is costly, so only the leaders get it
            ends = _distinct(Candidate.each(climbs, origins, held), 0.02)
            sound = [each for each in ends if each.state != INVALID and not objective.is_spike(each.point, each.value)]
            leaders = [
                each
                for each in sound
                if each.value + each.decrement > sound[0].value - 4 - 0.2 * objective.weight[0] ** 0.5
            ][:5] or ends[:1]
            points, origins, held = (
                np.array([getattr(each, field) for each in leaders]) for field in ("point", "origin", "held")
            )
    if len(points) > 2 and iterations > 40:
        climbs = race(
            objective,
            points,
            held,
            40 if objective.has_equivalents or objective.curve_parameters else 15,
            iterations,
            tolerance,
        )
    else:
        climbs = ascend(objective, points, held, iterations=iterations, tolerance=tolerance)
    return [each for each in Candidate.each(climbs, origins, held) if each.state != INVALID]


def _distinct(candidates: list[Candidate], apart: float = 1e-7) -> list[Candidate]:
    """One candidate for each height, highest first. Of equals, a peak is preferred, and then the earlier start."""
    kept: list[Candidate] = []
    for each in sorted(candidates, key=lambda each: (each.state != PEAK, each.state != LEVEL)):
        if all(abs(each.value - other.value) > apart + 1e-12 * abs(each.value) for other in kept):
            kept.append(each)
    return sorted(kept, key=lambda each: -each.value)


def _worth_following(sample: Objective, candidates: list[Candidate]) -> list[Candidate]:
    """Those ends that could be the best on all the rows, allowing for the luck of the sample."""
    ended = [
        each for each in candidates if each.state in (PEAK, LEVEL) and not sample.is_spike(each.point, each.value)
    ] or candidates
    best, kept = max((each.value for each in ended), default=0), list[Candidate]()
    for each in sorted(ended, key=lambda each: each.state != PEAK):
        apart = all(abs(each.value - other.value) > 1e-3 or (each.held != other.held).any() for other in kept)
        if apart and each.value > best - 5 - 0.4 * np.sqrt(sample.weight[0]):
            kept.append(each)
    return sorted(kept, key=lambda each: -each.value)[:6]


def _choose(objective: Objective, candidates: list[Candidate]) -> Maximum:
    """The highest proper maximum. A corner where the likelihood is unbounded loses to any peak."""
    if len(candidates) == 1:
        found = examine(objective, candidates[0])
        return replace(found, notes=_unbounded_note(objective, None)) if objective.unbounded else found
    degenerate: EstimationError | None = None
    ranked = _distinct(candidates)
    for index, candidate in enumerate(ranked):
        if index > 1 and degenerate and candidate.state not in (PEAK, LEVEL):
            continue
        if objective.several_peaks and index + 1 < len(ranked) and not _is_verified(objective, candidate, ends=False):
            continue
        try:
            found = examine(objective, candidate)
        except messages.UnboundedError as error:
            degenerate = degenerate or error
            continue
        if any(other.state == PEAK and other.value > found.value + 1e-7 for other in ranked[index + 1 :]):
            continue
        rivals = [other for other in ranked[index + 1 :] if 1e-5 < found.value - other.value < _RIVAL_WITHIN]
        return replace(found, notes=_unbounded_note(objective, degenerate) + _rival_note(objective, found, rivals))
    assert degenerate is not None
    raise degenerate


def _unbounded_note(objective: Objective, met: EstimationError | None) -> tuple[str, ...]:
    if not (objective.unbounded or met):
        return ()
    where = objective.unbounded or f"at a degenerate corner in {listing(met.names if met else ())}"
    return (f"The likelihood can be unbounded {where}. This is the best peak away from there.",)


def _rival_note(objective: Objective, best: Maximum, others: list[Candidate]) -> tuple[str, ...]:
    notes: list[str] = []
    for other in [each for each in others if each.state == PEAK and not each.held.any()][:3]:
        if plain_peak(objective, other):
            point = objective.equivalents(other.point)
            values = objective.parameters((other.point if point is None else point)[None])[0][0]
            where = listing(f"{name} = {value:.4g}" for name, value in zip(objective.names, values))
            which, gap = "Another" if notes else "A second", best.value - other.value
            notes.append(f"{which} peak, at {where}, is nearly as high: its log-likelihood is {gap:.2g} lower.")
    return tuple(notes)
