"""The search for a whole-data function, where curvature is costly: limited memory first, and Newton to finish."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.estimation import messages
from thetahat.estimation.candidate import Candidate, Maximum, ascend, inverse
from thetahat.estimation.diagnosis import examine
from thetahat.estimation.fitted import Fitted
from thetahat.estimation.search import maximise
from thetahat.models.whole_data import WholeData
from thetahat.spec.errors import ConvergenceError, ModelError, NoMLEError, listing
from thetahat.spec.types import Floats

_NEWTON_ALONE, MOST_FOR_NEWTON = 6, 200
_GRADIENT_LEFT = 1e-3  # of the largest slope, as a multiple of the root of the log-likelihood's size


def _limited_memory(objective: WholeData, origin: Floats) -> Any:
    from scipy.optimize import minimize

    floor = objective.values(origin[None])[0]

    def cost(point: Floats) -> tuple[float, Floats]:
        value, gradient = objective.value_and_gradient(point)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return -value, -gradient
        return -floor + 1 + abs(floor), np.zeros(len(point))  # worse than the start, so the line search backs off

    options = {"maxiter": 20_000, "maxfun": 40_000, "ftol": 1e-14, "gtol": 1e-7, "maxcor": 20}
    return minimize(cost, origin, jac=True, method="L-BFGS-B", options=options)


@np.errstate(all="ignore")
def estimate_function(objective: WholeData) -> Fitted:
    if objective.size <= _NEWTON_ALONE:
        return Fitted((), objective, maximise(objective))
    origin = objective.starts(None, False).points[0, 0]
    result = _limited_memory(objective, origin)
    if objective.size > MOST_FOR_NEWTON:
        return _Unexamined.of(objective, origin, result)
    # Whatever has run towards a finite end is put there, and stays if the function falls on letting it go.
    at_ends = np.where(result.x > 0, objective.far[1], objective.far[0])
    trials = np.where(np.eye(objective.size, dtype=bool), at_ends, result.x)
    held = objective.linked & (abs(at_ends) == 800) & (abs(result.x - origin) > 5)
    held[held] = objective.values(trials[held]) >= -result.fun - 1e-10
    inwards = np.where(np.eye(objective.size, dtype=bool), 0.5 * (result.x + origin), result.x)
    held[held] = objective.values(inwards[held]) <= -result.fun
    climbs = ascend(objective, np.where(held, at_ends, result.x)[None], held[None], tolerance=1e-10)
    try:
        return Fitted((), objective, examine(objective, Candidate.each(climbs, origin[None], held[None])[0]))
    except messages.UnboundedError as error:
        raise NoMLEError(str(error), error.names) from None


@dataclass(frozen=True, eq=False)
class _Unexamined(Fitted):
    """A maximum verified by its gradient alone. Its curvature is found when something first needs it."""

    @staticmethod
    def of(objective: WholeData, origin: Floats, result: Any) -> _Unexamined:
        value, steepest = -float(result.fun), float(abs(result.jac).max())
        values = objective.natural_values(result.x)
        if not steepest < _GRADIENT_LEFT * np.sqrt(1 + abs(value)):
            raise ConvergenceError(
                f"The search stopped at a log-likelihood of {value:.6g}, with a slope of {steepest:.3g} left.\n"
                "The function may have no maximum, or may not be smooth. Try another start or a penalty.",
                dict(zip(objective.names, values.tolist())),
            )
        if objective.values((2 * result.x - origin)[None])[0] > value - 1e-9 and np.any(result.x != origin):
            names = [block.name for block in objective.blocks]
            raise NoMLEError(
                f"The likelihood has no maximum: it keeps rising as {listing(names)} move on.\nAdd a penalty or a prior.",
                names,
            )
        note = (
            "The maximum is verified by its gradient. With so many parameters, curvature is left until it is asked for."
        )
        return _Unexamined(
            (), objective, Maximum(result.x, value, np.zeros((0, 0)), np.zeros(objective.size, bool), notes=(note,))
        )

    @cached_property
    def values(self) -> Floats:
        assert isinstance(self.objective, WholeData)
        return self.objective.natural_values(self.point)

    @property
    def has_covariance(self) -> bool:
        return "coordinate_covariance" in self.__dict__

    @cached_property
    def coordinate_covariance(self) -> Floats:
        if not self.objective.is_current(self.point, self.maximum.value):
            raise ModelError(
                "The function no longer gives the value that it gave in the fit, so its curvature is lost."
            )
        return inverse(-self.objective.derivatives(self.point[None])[2][0], self.maximum.pinned)

    def examined(self) -> Fitted:
        covariance = self.coordinate_covariance
        return Fitted((), self.objective, Maximum(self.point, self.maximum.value, covariance, self.maximum.pinned))
