"""From a likelihood and the options of `th.fit` to a fit."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.estimation.search import maximise
from thetahat.families.specification import LIMIT
from thetahat.likelihood.assembly import fix, penalise
from thetahat.likelihood.bound import Bound
from thetahat.likelihood.objective import Objective
from thetahat.likelihood.replication import bound_parts
from thetahat.model.space import ParameterSpace
from thetahat.spec.entries import by_entry
from thetahat.spec.errors import ModelError, unknown
from thetahat.spec.types import Floats


def estimate(objective: Objective, start: Any = None, penalty: Any = None, fixed: Any = None, seed: int = 0) -> Fitted:
    if fixed is not None:
        held = checked_values(objective.space, fixed, "fixed value")
        objective = fix(objective, _idle_correlations(objective, held) | held)
    if penalty is not None:
        objective = penalise(objective, penalty)
    given = {} if start is None else checked_values(objective.space, start, "start")
    restricted = [part for part in bound_parts(objective) if part.binding.integration.restricted]
    for part in restricted:
        integrated = {name for each in part.binding.arguments.of_main() for name in each.names}
        if tied := part.space.declared.tied & integrated:
            raise ModelError(f"reml=True integrates over {min(tied)}, so it cannot be fixed, shared or penalised.")
    found = maximise(objective, given, seed)
    if restricted:
        found = found._replace(covariance=_given_the_spreads(found.covariance, len(objective.space.axes)))
    return Fitted(objective, found, seed)


def _idle_correlations(objective: Objective, held: dict[str, float]) -> dict[str, float]:
    """A correlation with an effect whose standard deviation is fixed at 0 is not in the likelihood."""
    idle = [
        (into.names.get(name, name), any(held.get(into.names.get(sd, sd)) == 0 for sd in sds))
        for part, into in objective.summands
        for term in (part.binding.arguments.latent.random if isinstance(part, Bound) else ())
        for name, sds in term.sds_of_correlations().items()
    ]
    return {name: 0.0 for name, _ in idle if (name, False) not in idle}


def _given_the_spreads(covariance: Floats, scalars: int) -> Floats:
    """As is usual under REML, the coefficients' covariance is that at the estimated spreads, (X' V^-1 X)^-1."""
    of_spreads, crossed, covariance = covariance[:scalars, :scalars], covariance[scalars:, :scalars], covariance.copy()
    scale = np.sqrt(of_spreads.diagonal()) + (of_spreads.diagonal() == 0)
    covariance[scalars:, scalars:] -= (
        crossed / scale @ np.linalg.pinv(of_spreads / scale / scale[:, None]) @ (crossed / scale).T
    )
    covariance[scalars:, :scalars] = covariance[:scalars, scalars:] = 0
    return covariance


def checked_values(space: ParameterSpace, values: Any, role: str) -> dict[str, float]:
    """A user's {name: value}, with every name known and every value a number in its domain."""
    if not hasattr(values, "items"):
        raise ModelError(f"Give each {role} by its parameter's name, as in {{{next(iter(space.names), 'mu')!r}: 1.0}}.")
    ends = dict(zip(space.names, space.domains().T.tolist()))
    values = by_entry(values, space.names)
    for name, value in values.items():
        if name not in ends:
            raise ModelError(unknown("parameter", name, ends))
        if not (isinstance(value, Real) or (isinstance(value, np.ndarray) and value.ndim == 0)) or value != value:
            raise ModelError(f"The {role} of {name} must be a number, not {value!r:.40}.")
        low, high = ends[name]
        # Only a positive parameter has a limit at infinity that a large number can stand for.
        may_be_infinite = role == "value" or (role == "fixed value" and low > -math.inf)
        if not (low <= value <= high and (may_be_infinite or math.isfinite(value))):
            raise ModelError(f"The {role} of {name} must lie between {low:g} and {high:g}, not at {value:g}.")
    return {
        name: LIMIT if value == math.inf and ends[name][0] > -math.inf else float(value)
        for name, value in values.items()
    }
