"""A maximum together with what it maximises: all that inference and the views need."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thetahat.estimation.candidate import Maximum
from thetahat.families.specification import LIMIT
from thetahat.likelihood.bound import Bound
from thetahat.likelihood.objective import Objective
from thetahat.likelihood.replication import bound_parts
from thetahat.likelihood.sum import fixed_in, penalty_of, without_penalty
from thetahat.model.binding import Binding
from thetahat.model.sharing import Embedding
from thetahat.spec.errors import ModelError, listing
from thetahat.spec.types import Floats, Ints


class Robust(NamedTuple):
    """A covariance of the coordinates that does not lean on the model being right."""

    label: str
    covariance: Floats
    freedom: float = math.inf  # if every cluster, or row, has the same leverage
    clusters: tuple[Ints, ...] | None = None  # each row's, in no, one or two ways; None where leverage is not known
    lags: int = 0


class Corrected(NamedTuple):
    """The parameters less their bias."""

    label: str
    values: Floats


@dataclass(frozen=True, eq=False)
class Fitted:
    objective: Objective  # with the penalty, if there is one
    maximum: Maximum
    seed: int = 0
    robust: Robust | None = None
    corrected: Corrected | None = None
    options: str = ""  # those of th.fit, as Python
    adjustments: str = ""  # and the calls since, such as ".robust()"
    plausible: Floats | None = None  # the points that new values are averaged over, if there are no rows to find them

    @cached_property
    def plain(self) -> Objective:
        """The log-likelihood without any penalty."""
        return without_penalty(self.objective)

    @property
    def penalty(self) -> str | None:
        return penalty.label if (penalty := penalty_of(self.objective)) else None

    @property
    def fixed(self) -> dict[str, float]:
        return {name: math.inf if value == LIMIT else value for name, value in fixed_in(self.objective).items()}

    @property
    def bindings(self) -> list[Binding]:
        return [part.binding for part in bound_parts(self.objective)]

    @property
    def model(self) -> str:
        return " + ".join(part.described.model for part, _ in self.objective.summands)

    @cached_property
    def nobs(self) -> int:
        """0 for a whole-data function whose number of observations was not given."""
        return sum(part.described.nobs for part, _ in self.objective.summands)

    @property
    def notes(self) -> list[str]:
        """What was done with the data, and how the parameters are tied."""
        summands = self.objective.summands
        lines = [line for part, into in summands for line in (*part.described.notes, *part.remarks(into(self.point)))]
        if len(summands) > 1:
            uses = Counter(into.names.get(name, name) for part, into in summands for name in part.space.names)
            shared = listing(name for name, count in uses.items() if count > 1)
            lines.append(f"The likelihoods share {shared}." if shared else "The likelihoods share no parameter.")
        if self.fixed:
            lines.append(f"Fixed, and not counted as estimated: {listing(self.fixed)}.")
        return lines

    def only(self, purpose: str) -> tuple[Bound, Embedding]:
        """The likelihood of the fit's one model, and how its coordinates follow from the fit's."""
        (part, into), *others = self.objective.summands
        if not isinstance(part, Bound):
            raise ModelError(f"{purpose} needs a family and rows of data, and a whole-data function has neither.")
        if others:
            raise ModelError(f"{purpose} needs one family and one data set, and this is a sum of likelihoods.")
        return part, into

    @property
    def names(self) -> tuple[str, ...]:
        return self.objective.space.names

    @cached_property
    def point(self) -> Floats:
        """The coordinates of the reported estimates."""
        return self.maximum.point if self.corrected is None else self.objective.space.point(self.corrected.values)

    @property
    def coordinate_covariance(self) -> Floats:
        return (self.robust or self.maximum).covariance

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
        values, jacobian = self.objective.space.parameters(self.point[None])
        return values[0], np.where(self.maximum.pinned, 0, jacobian[0])

    @cached_property
    def values(self) -> Floats:
        if self.corrected is not None:
            return self.corrected.values
        ends = {**self.maximum.ends, **self.fixed}
        return np.array(list(map(ends.get, self.names, self.at_point[0]))) if ends else self.at_point[0]

    @cached_property
    def covariance(self) -> Floats:
        inner, jacobian = self.coordinate_covariance, self.at_point[1]
        with np.errstate(all="ignore"):
            covariance: Floats = jacobian @ inner @ jacobian.T
        if self.maximum.pinned.any():
            meaningless = ~(jacobian.any(axis=1) | self.objective.space.constant)
            meaningless |= np.isin(self.names, list(self.maximum.ends))
            covariance[meaningless], covariance[:, meaningless] = np.nan, np.nan
        return covariance

    @cached_property
    def errors(self) -> Floats:
        with np.errstate(all="ignore"):
            errors: Floats = np.sqrt(self.covariance.diagonal())
            if (extreme := (errors < 1e-150) | (errors > 1e150)).any():  # the variance is beyond the range of a double
                sizes = abs(self.at_point[1][extreme]).max(axis=1, initial=1e-300)
                slopes = self.at_point[1][extreme] / sizes[:, None]
                errors[extreme] = sizes * np.sqrt(((slopes @ self.coordinate_covariance) * slopes).sum(1))
        return errors

    @cached_property
    def loglik(self) -> float:
        if self.penalty is None and self.corrected is None:
            return float(self.maximum.value)
        return float(self.plain.derivatives(self.point[None])[0][0])

    @cached_property
    def charged(self) -> float:
        """The parameters that a criterion charges for: with a ridge or priors, tr((I + P)^-1 I) for curvatures I, P."""
        size, penalty = self.objective.space.size, penalty_of(self.objective)
        if not (penalty and penalty.informative):
            return size
        curvature = np.nan_to_num(-penalty.derivatives(self.objective, self.maximum.point[None], None)[2][0])
        return float(np.clip(size - np.sum(self.maximum.covariance * curvature), 0, size))

    @cached_property
    def edf(self) -> float:
        """With no formula, every parameter counts."""
        space, summands = self.objective.space, self.objective.summands
        others = len(space.axes) if space.coefficients.any() else 0
        return self.charged - others + sum(part.latent_coefficients(into(self.point)) for part, into in summands)

    @property
    def aic(self) -> float:
        return 2 * self.charged - 2 * self.loglik

    @property
    def aicc(self) -> float:
        size, room = self.charged, self.nobs - self.charged - 1
        return self.aic + 2 * size * (size + 1) / room if room > 0 else math.inf if self.nobs else math.nan

    @property
    def bic(self) -> float:
        return self.charged * math.log(self.nobs) - 2 * self.loglik if self.nobs else math.nan

    @property
    def status(self) -> str:
        return "boundary" if self.maximum.ends else "converged"
