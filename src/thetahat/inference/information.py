"""Expected information for any model, and the statistics that an exponential family's fit matches."""

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.likelihood.independent import Independent
from thetahat.likelihood.information import expected_mean
from thetahat.likelihood.objective import Objective
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats

_SIMULATED_ROWS = 400_000


def expected(objective: Objective, point: Floats, seed: int) -> Floats:
    """By quadrature or summation where the model allows, and otherwise the mean curvature over simulated data."""
    exact = objective.expected_information(point)
    if exact is not None:
        return exact
    if objective.counts_rows:  # for a Poisson process, the scores' outer product estimates it directly
        return objective.outer_product(point)
    times = int(np.clip(_SIMULATED_ROWS // objective.weight[0], 1, max(2e9 // objective.work, 20)))
    drawn = objective.simulated(point, np.random.default_rng(seed), times)
    return -drawn.derivatives(np.tile(point, (times, 1)), np.arange(times))[2].mean(axis=0)


def sufficient_statistics(fitted: Fitted) -> dict[str, tuple[float, float]]:
    """Each statistic's mean in the data and under the fit."""
    objective, binding = fitted.plain, fitted.only_binding("A table of sufficient statistics")
    if not (isinstance(objective, Independent) and binding.family.sufficient) or "kind" in objective.rows.columns:
        raise ModelError("Only an exponential family fitted to uncensored data has sufficient statistics to show.")
    y, weights = objective.rows.columns["y"], objective.row_weights()
    return {
        name: (float(np.average(function(y), weights=weights)), expected_mean(objective, fitted.point, function))
        for name, function in binding.family.sufficient.items()
    }
