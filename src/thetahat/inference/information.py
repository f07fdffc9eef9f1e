"""Expected information for any model, and the statistics that an exponential family's fit matches."""

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.likelihood import replication
from thetahat.likelihood.objective import Objective
from thetahat.spec.errors import ModelError
from thetahat.spec.inputs import CENSORING
from thetahat.spec.types import Floats

_SIMULATED_ROWS = 400_000


def expected(objective: Objective, point: Floats, seed: int) -> Floats:
    """By quadrature or summation where the model allows, and otherwise the mean curvature over simulated data."""
    exact = replication.expected_information(objective, point)
    if exact is not None:
        return exact
    if objective.sampling.counts_rows:  # for a Poisson process, the scores' outer product estimates it directly
        return replication.outer_product(objective, point)
    times = int(np.clip(_SIMULATED_ROWS // objective.weight[0], 1, max(2e9 // objective.work, 20)))
    drawn = replication.simulated(objective, point, np.random.default_rng(seed), times)
    return -drawn.derivatives(np.tile(point, (times, 1)), np.arange(times))[2].mean(axis=0)


def sufficient_statistics(fitted: Fitted) -> dict[str, tuple[float, float]]:
    """Each statistic's mean in the data and under the fit."""
    objective, into = fitted.only("A table of sufficient statistics")
    binding = objective.binding
    if (
        not (objective.sampling.in_memory and objective.traced and binding.family.traits.sufficient)
        or CENSORING in objective.rows.columns
    ):
        raise ModelError("Only an exponential family fitted to uncensored data has sufficient statistics to show.")
    y, weights = objective.rows.columns["y"], objective.unit_weights()
    return {
        name: (float(np.average(function(y), weights=weights)), objective.expected_mean(into(fitted.point), function))
        for name, function in binding.family.traits.sufficient.items()
    }
