"""What a fit says about things that were not observed: components, states, group effects and the future."""

from typing import Any

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.families.dependent.hidden_markov import HiddenMarkov
from thetahat.families.family import Family
from thetahat.families.mixture import Mixture
from thetahat.inference.replicates import checked_count
from thetahat.likelihood import hidden_states
from thetahat.likelihood.gaussian_mixture import GaussianMixture
from thetahat.likelihood.grouped import Grouped
from thetahat.likelihood.independent import Independent
from thetahat.likelihood.sequential import Sequential
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats, Ints


def memberships(fitted: Fitted) -> Floats:
    """Components x rows."""
    objective, family = fitted.plain, fitted.bindings[0].family
    if isinstance(objective, GaussianMixture):
        return objective.memberships(fitted.point)
    if isinstance(objective, Sequential) and isinstance(family, HiddenMarkov):
        return hidden_states.smoothed(objective, fitted.point)
    family = family.innermost
    if not (isinstance(objective, Independent) and isinstance(family, Mixture)):
        raise ModelError("Only a mixture or a hidden Markov model has components for rows to belong to.")
    if (found := objective.memberships(fitted.point)) is None:
        raise ModelError("Memberships need the Shifted or ZeroInflated inside the mixture, not around it.")
    return found


def states(fitted: Fitted) -> Ints:
    if isinstance(fitted.plain, Sequential) and isinstance(fitted.plain.family, HiddenMarkov):
        return hidden_states.likeliest_path(fitted.plain, fitted.point)
    return memberships(fitted).argmax(axis=0) + 1


def forecast(fitted: Fitted, steps: int | None, at: Any) -> Family:
    if not isinstance(fitted.plain, Sequential):
        raise ModelError("Only a model of a series forecasts. For new rows of any other, use predict().")
    return fitted.plain.forecast(fitted.point, None if steps is None else checked_count(steps, "steps", 1), at)


def group_effects(fitted: Fitted) -> tuple[dict[str, Floats], list[Any]]:
    """The columns of the table, and the groups."""
    if not isinstance(fitted.plain, Grouped):
        raise ModelError("Only th.Mixed has effects for groups.")
    (modes, spread), columns = fitted.plain.effects(fitted.point), dict[str, Floats]()
    for name, values, errors in zip(fitted.plain.family.effects, modes.T, np.linalg.norm(spread, axis=2).T):
        columns |= {name: values, f"{name}_sd": errors}
    return columns, list(fitted.plain.groups.levels or ())
