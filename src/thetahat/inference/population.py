"""Expectations over the population of groups as graphs, whose exact derivatives make their profiles quick."""

from __future__ import annotations

import numpy as np

from thetahat.engine.derivative import slope
from thetahat.engine.elementary import sqrt
from thetahat.engine.graph import ZERO, Expr, lift, substitute, symbol
from thetahat.estimation.fitted import Fitted
from thetahat.inference.targets import Targets
from thetahat.likelihood.bound import Bound
from thetahat.spec.inputs import PREDICTOR
from thetahat.spec.types import Floats, Value

_NODES = 15
_CLOSE = 1e-3
_LEAST_VARIANCE = 1e-200  # keeps the slope of a square root finite


def has_population(model: Bound) -> bool:
    """Whether all that is latent is one normal shift of each row's predictor."""
    latent = model.binding.arguments.latent
    return bool(latent.random) and not latent.smooths and len(latent.channels) == 1


def agrees(fitted: Fitted, targets: Targets, accurate: Floats, close: float = _CLOSE) -> bool:
    """The fixed rule of `over_groups` is too coarse where the groups differ far more than the rows within them."""
    return bool(np.allclose(targets.at(fitted.objective, fitted.point)[0], accurate, close, 0, equal_nan=True))


def shift_variance(model: Bound) -> Expr:
    """The total of |z'L|^2 over the random terms."""
    variance = lift(_LEAST_VARIANCE)
    for term in model.binding.arguments.latent.random:
        pairs = [(symbol(effect.key), line) for effect, line in zip(term.effects, term.factor())]
        variance += sum(sum(z * line[k] for z, line in pairs[k:]) ** 2 for k in range(len(pairs)))
    return variance


def over_groups(model: Bound, graph: Value) -> Value:
    """Its expectation over that shift, by Gauss-Hermite's rule."""
    keys, graph = [PREDICTOR + name for name in model.binding.arguments.latent.channels[0]], lift(graph)
    if all(slope(slope(graph, key), other) is ZERO for key in keys for other in keys):
        return graph  # a linear function does not depend on the spread at all
    (nodes, weights), spread = np.polynomial.hermite_e.hermegauss(_NODES), sqrt(shift_variance(model))
    shifted = (substitute([graph], {key: symbol(key) + node * spread for key in keys})[0] for node in nodes.tolist())
    return sum(share * each for share, each in zip((weights / weights.sum()).tolist(), shifted))
