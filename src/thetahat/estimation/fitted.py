"""A maximum together with what it maximises: all that inference and the views need."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from thetahat.estimation.candidate import Maximum
from thetahat.estimation.search import maximise
from thetahat.likelihood.assembly import assemble
from thetahat.likelihood.objective import Objective
from thetahat.likelihood.penalties import Penalised, penalty_for
from thetahat.model.binding import Binding
from thetahat.spec.errors import ModelError, unknown
from thetahat.spec.types import Floats


class Robust(NamedTuple):
    """A covariance of the coordinates that does not lean on the model being right."""

    label: str
    covariance: Floats


class Corrected(NamedTuple):
    """The parameters less their bias."""

    label: str
    values: Floats


@dataclass(frozen=True, eq=False)
class Fitted:
    bindings: tuple[Binding, ...]
    objective: Objective  # with the penalty, if there is one
    maximum: Maximum
    seed: int = 0
    robust: Robust | None = None
    corrected: Corrected | None = None
    options: str = ""  # those of th.fit, as Python
    adjustments: str = ""  # and the calls since, such as ".robust()"

    @property
    def plain(self) -> Objective:
        """The log-likelihood without any penalty."""
        return self.objective.base if isinstance(self.objective, Penalised) else self.objective

    @property
    def penalty(self) -> str | None:
        return self.objective.penalty.label if isinstance(self.objective, Penalised) else None

    @property
    def names(self) -> tuple[str, ...]:
        return self.objective.names

    @cached_property
    def point(self) -> Floats:
        """The coordinates of the reported estimates."""
        return self.maximum.point if self.corrected is None else self.objective.point(self.corrected.values)

    @property
    def coordinate_covariance(self) -> Floats:
        return (self.robust or self.maximum).covariance

    @property
    def model(self) -> str:
        described = self.plain.described
        return described.model if described else " + ".join(repr(binding.family) for binding in self.bindings)

    @property
    def nobs(self) -> int:
        """0 for a whole-data function whose number of observations was not given."""
        described = self.plain.described
        return (described.nobs or 0) if described else sum(binding.nobs for binding in self.bindings)

    @property
    def has_covariance(self) -> bool:
        """Whether it is at hand. With very many parameters it is formed only on request."""
        return True

    def examined(self) -> Fitted:
        """The fit with its curvature in `maximum`, as inference needs."""
        return self

    @cached_property
    def at_point(self) -> tuple[Floats, Floats]:
        """The parameters at the point, which are finite stand-ins where the estimate is not, and their slopes."""
        values, jacobian = self.objective.parameters(self.point[None])
        return values[0], np.where(self.maximum.pinned, 0, jacobian[0])

    @cached_property
    def values(self) -> Floats:
        if self.corrected is not None:
            return self.corrected.values
        ends = self.maximum.ends
        return (
            np.array([ends.get(name, value) for name, value in zip(self.names, self.at_point[0])])
            if ends
            else self.at_point[0]
        )

    @cached_property
    def covariance(self) -> Floats:
        inner, jacobian = self.coordinate_covariance, self.at_point[1]
        with np.errstate(all="ignore"):
            covariance: Floats = jacobian @ inner @ jacobian.T
        if self.maximum.pinned.any():
            meaningless = ~jacobian.any(axis=1) | np.isin(self.names, list(self.maximum.ends))
            covariance[meaningless], covariance[:, meaningless] = np.nan, np.nan
        return covariance

    @cached_property
    def errors(self) -> Floats:
        with np.errstate(all="ignore"):
            return np.sqrt(self.covariance.diagonal())

    @cached_property
    def loglik(self) -> float:
        if self.penalty is None and self.corrected is None:
            return float(self.maximum.value)
        return float(self.plain.derivatives(self.point[None])[0][0])

    @property
    def aic(self) -> float:
        return 2 * self.objective.size - 2 * self.loglik

    @property
    def aicc(self) -> float:
        size, room = self.objective.size, self.nobs - self.objective.size - 1
        return self.aic + 2 * size * (size + 1) / room if room > 0 else math.inf if self.nobs else math.nan

    @property
    def bic(self) -> float:
        return self.objective.size * math.log(self.nobs) - 2 * self.loglik if self.nobs else math.nan

    @property
    def status(self) -> str:
        return "boundary" if self.maximum.ends else "converged"

    def only_binding(self, purpose: str) -> Binding:
        if not self.bindings:
            raise ModelError(f"{purpose} needs a family and rows of data, and a whole-data function has neither.")
        if len(self.bindings) > 1:
            raise ModelError(f"{purpose} needs one family and one data set, and this is a sum of likelihoods.")
        return self.bindings[0]


def estimate(
    bindings: Sequence[Binding],
    start: Any = None,
    penalty: Any = None,
    seed: int = 0,
    objective: Objective | None = None,
) -> Fitted:
    objective = objective or assemble(bindings)
    if penalty is not None:
        objective = Penalised(objective, penalty_for(penalty, objective))
    given = {} if start is None else checked_values(objective, start, "start")
    return Fitted(tuple(bindings), objective, maximise(objective, given, seed), seed)


def checked_values(objective: Objective, values: Any, role: str) -> dict[str, float]:
    """A user's {name: value}, with every name known and every value a number in its domain."""
    if not hasattr(values, "items"):
        raise ModelError(f"{role} must map parameter names to numbers, as in {{{objective.names[0]!r}: 1.0}}.")
    low, high = objective.domains()
    for name, value in values.items():
        if name not in objective.names:
            raise ModelError(unknown("parameter", name, objective.names))
        place = objective.names.index(name)
        if not (isinstance(value, Real) or (isinstance(value, np.ndarray) and value.ndim == 0)) or value != value:
            raise ModelError(f"The {role} of {name} must be a number, not {value!r:.40}.")
        if role == "start" and not (low[place] <= value <= high[place] and math.isfinite(value)):
            raise ModelError(
                f"The start of {name} must lie between {low[place]:g} and {high[place]:g}, not at {value:g}."
            )
    return {name: float(value) for name, value in values.items()}
