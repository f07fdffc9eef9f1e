"""The search for the maximum of one likelihood."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from thetahat.engine.solver import LEVEL, PEAK
from thetahat.estimation import messages, nonsmooth
from thetahat.estimation.candidate import Candidate, Maximum, distinct, inverse
from thetahat.estimation.diagnosis import examine, plain_peak
from thetahat.estimation.exploration import climb_from, explore
from thetahat.estimation.optimality import is_verified
from thetahat.estimation.trials import fill, scattered
from thetahat.likelihood import degeneracy, proposals
from thetahat.likelihood.objective import Objective, Starts
from thetahat.likelihood.sum import penalty_of, without_penalty
from thetahat.spec.errors import ConvergenceError, EstimationError, ModelError, NoMLEError, ThetahatError, listing
from thetahat.spec.types import Flags, Floats

_MOST_REFINEMENTS = 200
_RIVAL_WITHIN = 2.0  # of log-likelihood: inside a 95% region for one parameter
_CLEARLY_HIGHER = 5.0  # of log-likelihood: a likelihood ratio of about 150


@np.errstate(all="ignore")
def maximise(
    objective: Objective, given: Mapping[str, float] | None = None, seed: int = 0, thorough: bool = True
) -> Maximum:
    """The verified maximum. Raises an EstimationError where there is none, if `thorough` only after a wider look."""
    if not objective.space.size:
        point = np.zeros(0)
        value = float(objective.derivatives(point[None])[0][0])
        return Maximum(point, value, np.zeros((0, 0)), np.zeros(0, bool))
    degeneracy.refuse_early(objective)
    for part, _ in objective.summands:
        part.begin_with(lambda simpler: _simpler_maximum(simpler, given or {}, seed))
    try:
        found = _on_fewest_rows(objective, given or {}, seed, thorough)
    except EstimationError as error:
        # A density that is not normalised often has no maximum, and that is the more useful thing to say.
        degeneracy.verify(objective, fill(objective, proposals.starts(objective, given or {}, True), seed).points[0, 0])
        if isinstance(error, messages.UnboundedError):
            raise NoMLEError(str(error), error.names) from None
        raise
    degeneracy.verify(objective, found.point)
    if (penalty := penalty_of(objective)) and not penalty.informative:
        hessian = without_penalty(objective).derivatives(found.point[None])[2][0]
        return found._replace(covariance=inverse(-hessian, found.pinned))
    return found


def _simpler_maximum(objective: Objective, given: Mapping[str, float], seed: int) -> tuple[Floats, Flags, float]:
    found = maximise(objective, {name: own for name, own in given.items() if name in objective.space.names}, seed)
    return found.point, found.pinned, found.value


def _on_fewest_rows(objective: Objective, given: Mapping[str, float], seed: int, thorough: bool) -> Maximum:
    def search(quicker: Objective) -> Maximum:
        found = _search(quicker, given, seed, thorough)
        for _ in range(_MOST_REFINEMENTS):
            if not quicker.refine(found.point):
                break
            found = _search(quicker, given, seed, thorough)
        return _in_conventional_order(quicker, found)

    quickest = objective.compressed(exactly=False) or objective
    try:
        return search(quickest)
    except ThetahatError:
        if not quickest.geometry.approximate:
            raise
    return search(
        objective.compressed(exactly=True) or objective
    )  # only the rows themselves can show that there is no estimate


def _in_conventional_order(objective: Objective, found: Maximum) -> Maximum:
    point = proposals.canonical(objective, found.point)
    if point is None:
        return found
    held = objective.space.linked & objective.space.at_ends(point)
    candidate = Candidate.climbed(objective, point, held)
    if objective.geometry.nonsmooth_at_data:
        candidate = nonsmooth.finish(objective, [candidate], point[None])[0]
    return examine(objective, candidate)._replace(notes=found.notes)


def _search(objective: Objective, given: Mapping[str, float], seed: int, thorough: bool = True) -> Maximum:
    from_user = bool(given) or objective.geometry.has_own_starts
    starts = proposals.starts(objective, given, objective.geometry.multimodal or objective.geometry.constrained)
    if from_user and objective.geometry.multimodal:
        starts = Starts.joined(starts, proposals.starts(objective, None, True))
    starts = fill(objective, starts, seed)
    candidates = explore(objective, starts)
    if given and objective.geometry.multimodal and candidates:
        # A sample of the rows can lead the user's own start astray.
        own, held = starts.points[:1, 0], starts.held[:1, 0]
        if objective.values(own)[0] > max(each.value for each in candidates):
            candidates += climb_from(objective, own, own, held, 200)
    try:
        if candidates and (objective.geometry.multimodal or is_verified(objective, candidates[0])):
            return _choose(objective, candidates)
    except EstimationError as error:
        doubtful = objective.geometry.multimodal or from_user or isinstance(error, messages.UnboundedError)
        if not (isinstance(error, ConvergenceError) or (thorough and doubtful)):
            raise
    # Before saying that there is no estimate, look more widely.
    more = proposals.starts(objective, None, True)
    if candidates and not candidates[0].held.any():
        more = Starts.joined(
            more, scattered(objective, candidates[0].origin, candidates[0].units_at_origin(objective), seed)
        )
    more = fill(objective, more, seed + 1)
    released = more.held & (abs(more.points) < np.abs(objective.space.far).min(axis=0))
    candidates = [each for each in candidates if is_verified(objective, each)]
    candidates += explore(
        objective, Starts(more.points, more.held & ~released) if objective.geometry.nonsmooth_at_data else more
    )
    if not candidates:
        blank = np.full((1, 1, objective.space.size), np.nan)
        candidates = explore(objective, fill(objective, Starts(blank, np.zeros(blank.shape, bool)), seed))
    if not candidates:
        degeneracy.explain_impossible(objective, more.points[:, 0])
        raise ModelError("The log-likelihood is not finite at any start. Check the model, or give start=.")
    return _choose(objective, candidates)


def _choose(objective: Objective, candidates: list[Candidate]) -> Maximum:
    """The highest proper maximum. A corner where the likelihood is unbounded loses to any peak."""
    if len(candidates) == 1:
        found = examine(objective, candidates[0])
        return found._replace(notes=_unbounded_note(objective, None)) if objective.geometry.unbounded else found
    degenerate: EstimationError | None = None
    ranked = distinct(candidates)
    for index, candidate in enumerate(ranked):
        if index > 1 and degenerate and candidate.state not in (PEAK, LEVEL):
            continue
        if (
            objective.geometry.multimodal
            and index + 1 < len(ranked)
            and not is_verified(objective, candidate, ends=False)
        ):
            continue
        try:
            found = examine(objective, candidate)
        except messages.UnboundedError as error:
            degenerate = degenerate or error
            continue
        except NoMLEError as error:
            # Such a family's estimate is its best peak, unless the data clearly prefer a limit outside the model.
            close = (each for each in ranked[index + 1 :] if candidate.value - each.value < _CLEARLY_HIGHER)
            peaks = (
                plain_peak(objective, each)
                for each in close
                if objective.geometry.unbounded and is_verified(objective, each)
            )
            if (peak := next(filter(None, peaks), None)) is None:
                raise
            gap = candidate.value - peak.value
            note = f"The log-likelihood is about {gap:.2g} higher towards a degenerate limit in {listing(error.names)}."
            return peak._replace(notes=(*_unbounded_note(objective, None), note))
        if any(other.state == PEAK and other.value > found.value + 1e-7 for other in ranked[index + 1 :]):
            continue
        rivals = [other for other in ranked[index + 1 :] if 1e-5 < found.value - other.value < _RIVAL_WITHIN]
        return found._replace(notes=_unbounded_note(objective, degenerate) + _rival_note(objective, found, rivals))
    assert degenerate is not None
    raise degenerate


def _unbounded_note(objective: Objective, met: EstimationError | None) -> tuple[str, ...]:
    if not (objective.geometry.unbounded or met):
        return ()
    where = objective.geometry.unbounded or f"at a degenerate corner in {listing(met.names if met else ())}"
    return (f"The likelihood can be unbounded {where}. This is the best peak away from there.",)


def _rival_note(objective: Objective, best: Maximum, others: list[Candidate]) -> tuple[str, ...]:
    notes: list[str] = []
    for other in [each for each in others if each.state == PEAK and not each.held.any()][:3]:
        if plain_peak(objective, other):
            point = proposals.canonical(objective, other.point)
            values = objective.space.parameters((other.point if point is None else point)[None])[0][0]
            where = listing(f"{name} = {value:.4g}" for name, value in zip(objective.space.names, values))
            which, gap = "Another" if notes else "A second", best.value - other.value
            notes.append(f"{which} peak, at {where}, is nearly as high: its log-likelihood is {gap:.2g} lower.")
    return tuple(notes)
