"""The search for a whole-data function, where curvature is costly: limited memory first, and Newton to finish."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.estimation import messages
from thetahat.estimation.candidate import SAME_HEIGHT, Candidate, Maximum, ascend, inverse
from thetahat.estimation.diagnosis import examine, plain_peak
from thetahat.estimation.fitted import Fitted
from thetahat.estimation.search import maximise
from thetahat.likelihood import degeneracy
from thetahat.likelihood.bound import Function
from thetahat.spec.errors import ConvergenceError, ModelError, NoMLEError, listing
from thetahat.spec.types import Flags, Floats

_NEWTON_ALONE = 6  # parameters, up to which a Hessian costs no more than the steps that it saves
_STEPS_TO_A_PEAK = 12  # a climb that takes more is often on its way to an end of a domain
MOST_FOR_NEWTON = 200  # above this a Hessian takes longer than the rest of the fit
_NUDGE, _STRIDE = 0.01, 0.1  # of each coordinate's size
_TIE = 1e-11  # of the log-likelihood's size: what two runs to the top of one ridge may differ by
_GRADIENT_LEFT = 1e-3  # of the largest slope, as a multiple of the root of the log-likelihood's size


def _limited_memory(objective: Function, origin: Floats, hold: int | None = None) -> tuple[Any, Flags]:
    """L-BFGS-B's result in the objective's coordinates, and which of them it put on an end of their domain.

    Where the function is finite on an end, that end is a plain bound, which is reached far sooner than along a link.
    """
    from scipy.optimize import Bounds, minimize

    start, ends = objective.space.natural_values(origin), objective.space.domains()
    on_ends = [
        np.where(np.isfinite(end) & block, end, start) for block in objective.space.block_masks() for end in ends
    ]
    finite = np.isfinite(objective.without_links().values(np.array(on_ends))).reshape(-1, 2).all(axis=1)
    boxed = objective.space.linked & np.any(objective.space.block_masks()[finite], axis=0)
    mixed, floor = objective.without_links(boxed), objective.values(origin[None])[0]

    def cost(point: Floats) -> tuple[float, Floats]:
        value, gradient = mixed.value_and_gradient(point)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return -value, -gradient
        return -floor + 1 + abs(floor), np.zeros(len(point))  # worse than the start, so the line search backs off

    options = {"maxiter": 20_000, "maxfun": 40_000, "ftol": 1e-14, "gtol": 1e-7, "maxcor": 20}
    bounds = Bounds(*np.where(boxed, ends, [[-np.inf], [np.inf]]))
    first = np.where(boxed, start, origin)
    if hold is not None:
        bounds.lb[hold] = bounds.ub[hold] = first[hold]
    result = minimize(cost, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    held = boxed & (result.x == ends).any(axis=0)
    result.x = np.where(boxed, objective.space.point(mixed.space.natural_values(result.x)), result.x)
    result.jac = result.jac * ~held
    return result, held


def _refuse_ridge(objective: Function, point: Floats, value: float, held: Flags) -> None:
    """A climb from a random point nearby returns to a peak, but on a ridge it keeps its place along the ridge.

    The profile of the coordinate that returned least then shows whether the ridge is level.
    """
    linked = objective.space.linked
    reach = np.where(linked, 1, abs(point) + (np.median(abs(point[~linked])) or 1 if not linked.all() else 0))
    free = ~held & ~(linked & (abs(point) > 10))  # one that is nearing an end of its domain has no effect either
    nudge = _NUDGE * reach * free * np.random.default_rng(0).normal(size=len(point))
    left = np.where(free, _limited_memory(objective, point + nudge)[0].x - point, 0)
    shares = abs(left) / reach
    if not shares.max() > 0.01 * _NUDGE / np.sqrt(len(point)):  # a ridge keeps about 100 times as much
        return
    profile = _limited_memory(objective, point + left * _STRIDE / shares.max(), int(shares.argmax()))[0]
    if -profile.fun > value - _TIE * (1 + abs(value)):
        moved = abs(np.where(free, profile.x - point, 0)) > 0.03 * _STRIDE * reach
        raise messages.ridge([name for name, on_ridge in zip(objective.space.names, moved) if on_ridge])


@np.errstate(all="ignore")
def estimate_function(objective: Function) -> Fitted:
    small = objective.space.size <= _NEWTON_ALONE
    if small and not objective.space.linked.any():
        return Fitted(objective, maximise(objective))
    origin = objective.starts(None, False).points[0, 0]
    if small:
        first = Candidate.climbed(objective, origin, np.zeros(len(origin), bool), iterations=_STEPS_TO_A_PEAK)
        if found := plain_peak(objective, first):
            return Fitted(objective, found)
    result, held = _limited_memory(objective, origin)
    # It is sensitive to units, so a small problem keeps its result only where that saves a long walk to an end.
    if small and not (held.any() and result.success):
        return Fitted(objective, maximise(objective))
    if objective.space.size > MOST_FOR_NEWTON:
        return _Unexamined.of(objective, origin, result, held)
    climbs = ascend(objective, result.x[None], held[None], tolerance=1e-10)
    point, inside = climbs.points[0], np.where(held, origin - 8 * np.sign(origin - result.x), climbs.points[0])
    if np.any(objective.values(np.where(np.diag(held)[held], inside, point)) > climbs.values[0] + SAME_HEIGHT):
        held[:] = False  # with the others at their best, one gains by leaving its end after all
        climbs = ascend(objective, inside[None], tolerance=1e-10)
    try:
        return Fitted(objective, examine(objective, Candidate.each(climbs, origin[None], held[None])[0]))
    except messages.UnboundedError as error:
        raise NoMLEError(str(error), error.names) from None


@dataclass(frozen=True, eq=False)
class _Unexamined(Fitted):
    """A maximum verified by its gradient alone. Its curvature is found when something first needs it."""

    @staticmethod
    def of(objective: Function, origin: Floats, result: Any, held: Flags) -> _Unexamined:
        value, steepest = -float(result.fun), float(abs(result.jac).max())
        values = objective.space.natural_values(result.x)
        if not steepest < _GRADIENT_LEFT * np.sqrt(1 + abs(value)):
            raise ConvergenceError(
                f"The search stopped at a log-likelihood of {value:.6g}, with a slope of {steepest:.3g} left.\n"
                "The function may have no maximum, or may not be smooth. Try another start or a penalty.",
                dict(zip(objective.space.names, values.tolist())),
            )
        twice_as_far = np.where(held, result.x, 2 * result.x - origin)
        if objective.values(twice_as_far[None])[0] > value - 1e-9 and np.any((result.x != origin) & ~held):
            names = [block.name for block in objective.space.blocks]
            raise NoMLEError(
                f"The likelihood has no maximum: it keeps rising as {listing(names)} move on.\n"
                "Add a penalty or a prior.",
                names,
            )
        _refuse_ridge(objective, result.x, value, held)
        note = (
            "The maximum is verified by its gradient. With so many parameters, curvature is left until it is asked for."
        )
        ends = {objective.space.names[k]: float(values[k]) for k in np.flatnonzero(held)}
        return _Unexamined(objective, Maximum(result.x, value, np.zeros((0, 0)), held, ends, notes=(note,)))

    @cached_property
    def values(self) -> Floats:
        assert isinstance(self.objective, Function)
        return self.objective.space.natural_values(self.point)

    @property
    def has_covariance(self) -> bool:
        return "coordinate_covariance" in self.__dict__

    @cached_property
    def coordinate_covariance(self) -> Floats:
        if not degeneracy.is_current(self.objective, self.point, self.maximum.value):
            raise ModelError(
                "The function no longer gives the value that it gave in the fit, so its curvature is lost."
            )
        return inverse(-self.objective.derivatives(self.point[None])[2][0], self.maximum.pinned)

    def examined(self) -> Fitted:
        covariance = self.coordinate_covariance
        return Fitted(self.objective, self.maximum._replace(covariance=covariance, notes=()))
