"""Intervals for an end of a component's support, where the likelihood jumps at every row that the end passes."""

import numpy as np

from thetahat.estimation.candidate import ascend
from thetahat.estimation.fitted import Fitted
from thetahat.estimation.optimality import least_step
from thetahat.likelihood import proposals
from thetahat.likelihood.objective import Kink
from thetahat.spec.types import Floats

_ROWS_EACH_WAY = 300


def jumps_of(fitted: Fitted) -> list[Kink]:
    maximum = fitted.maximum
    # Listing the kinks sorts every row, so the usual boundary, at the end of a domain, is ruled out first.
    inside = maximum.pinned & ~maximum.at_limits(fitted.objective)
    if not (fitted.objective.geometry.nonsmooth_at_data and maximum.ends and inside.any()):
        return []
    found = []
    for kink in proposals.kinks(fitted.objective):
        place, beside = maximum.point[kink.coordinate], np.tile(maximum.point, (2, 1))
        beside[:, kink.coordinate] = place + np.array([-2, 2]) * least_step(fitted.objective, kink.coordinate, place)
        held = inside[kink.coordinate] and not kink.is_edge and place in kink.places
        if held and np.isfinite(fitted.objective.values(beside)).all():  # or else it is a constraint
            found.append(kink)
    return found


def jump_interval(fitted: Fitted, jump: Kink, drop: float) -> tuple[str, Floats]:
    """The parameter, and the least range that holds every value whose profile is within `drop` of the maximum."""
    objective, maximum, (coordinate, places, _) = fitted.objective, fitted.maximum, jump
    here = int(np.searchsorted(places, maximum.point[coordinate]))
    places = places[max(here - _ROWS_EACH_WAY, 0) : here + _ROWS_EACH_WAY]
    beyond = np.ptp(places) * np.geomspace(1e-4, 30, 80)
    # A jump lies just to one side of each row, and between rows the profile is nearly straight.
    beside = places + np.array([[-1], [0], [1]]) * least_step(objective, coordinate, places)
    grid = np.unique([*(places[0] - beyond), *beside.ravel(), *(places[-1] + beyond)])
    starts = np.tile(maximum.point, (len(grid), 1))
    starts[:, coordinate] = grid
    climbs = ascend(objective, starts, np.tile(maximum.pinned, (len(grid), 1)), iterations=15, tolerance=1e-8)
    room = climbs.values - (maximum.value - drop)
    outermost = np.flatnonzero(room > 0)[[0, -1]]
    outside = np.clip(outermost + np.array([-1, 1]), 0, len(grid) - 1)
    shares = np.nan_to_num(room[outermost] / (room[outermost] - room[outside]), posinf=0)
    starts[:2, coordinate] = grid[outermost] + shares * (grid[outside] - grid[outermost])
    values, slopes = objective.space.parameters(starts[:2])
    own = int(abs(slopes[0, :, coordinate]).argmax())
    return objective.space.names[own], np.sort(values[:, own])
