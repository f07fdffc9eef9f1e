"""Maxima at non-smooth points and on constraints, where Newton's method stalls.

- `active_set`: a coordinate is non-smooth at each value in the data, as a Laplace location is.
- `barrier`: the graph shows other non-smooth points or constraints, which become smooth functions and log barriers.
- `undeclared`: nothing shows them, and they are found from values alone.
"""

import numpy as np

from thetahat.engine.solver import PEAK, STALLED
from thetahat.estimation.candidate import Candidate, distinct
from thetahat.estimation.nonsmooth.active_set import best_active_set
from thetahat.estimation.nonsmooth.barrier import follow_path
from thetahat.estimation.nonsmooth.undeclared import follow_surface
from thetahat.estimation.optimality import is_verified
from thetahat.likelihood.objective import Objective
from thetahat.spec.types import Floats

_LEADERS = 3  # each costs several climbs, and one from further down seldom wins
_MOST_SPIKES = 12  # collapsed components do not count as leaders, up to this many in all
_MANY_ROWS = 64_000  # from here, stalled climbs towards the only peak differ by up to 0.1 in log-likelihood


def finish(objective: Objective, candidates: list[Candidate], starts: Floats) -> list[Candidate]:
    """The candidates, with the leading ones carried on to their maxima. Some of the `starts` should be feasible."""
    geometry = objective.geometry
    if geometry.nonsmooth_or_constrained:
        candidates = _declared(objective, candidates, starts)
    if not geometry.maybe_nonsmooth:
        return candidates
    # What a stalled climb has yet to gain grows with the root of the number of rows.
    least = max((each.value for each in candidates if each.state == PEAK), default=-np.inf)
    least -= 2 + 0.1 * objective.weight[0] ** 0.5
    stalled = [each for each in candidates if each.state == STALLED and each.value > least]
    leaders = set(map(id, sorted(stalled, key=lambda each: -each.value)[:_LEADERS]))
    return [follow_surface(objective, each) if id(each) in leaders else each for each in candidates]


def _declared(objective: Objective, candidates: list[Candidate], starts: Floats) -> list[Candidate]:
    geometry, wanted = objective.geometry, _LEADERS

    def is_spike(each: Candidate) -> bool:
        return geometry.symmetric and each.is_spike(objective)

    one_peak = objective.weight[0] > _MANY_ROWS and not geometry.multimodal
    candidates = sorted(distinct(candidates, 0.1) if one_peak else distinct(candidates), key=is_spike)
    for index, each in enumerate(candidates):
        if index >= wanted:
            break
        if geometry.nonsmooth_at_data:
            on_kink = (each.held & ~objective.space.at_ends(each.point)).any()
            rests = each.state == PEAK and each.held.any()
            if rests and on_kink and not geometry.approximate and is_verified(objective, each):
                each = each._replace(kinked=True)
            elif on_kink or not rests:
                each = best_active_set(objective, each)
        if each.state != PEAK and (geometry.nonsmooth_elsewhere or (geometry.constrained and index == 0)):
            each = follow_path(objective, each, starts[:8])
        candidates[index] = each
        wanted += wanted < _MOST_SPIKES and is_spike(each)
    return candidates[:wanted] if geometry.nonsmooth else candidates
