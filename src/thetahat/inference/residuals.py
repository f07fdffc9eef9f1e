"""Randomised quantile residuals, which are standard normal when the model is right, whatever the family."""

from __future__ import annotations

import numpy as np

from thetahat.engine.graph import symbol
from thetahat.engine.kernel import evaluate
from thetahat.engine.special import normal_quantile
from thetahat.estimation.fitted import Fitted
from thetahat.models.objective import Objective
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats, Ints


def log_tails(objective: Objective, points: Floats, problems: Ints | None, rng: np.random.Generator) -> Floats:
    """Both log tail probabilities of every row: 2 x points x rows. A count or a censored row is spread over its range."""
    found = objective.tails(points, problems, rng)
    if found is None:
        raise ModelError("Quantile residuals need a response of single numbers from one family.")
    return found


def normal_scores(tails: Floats) -> Floats:
    return evaluate([normal_quantile(symbol("lower"), symbol("upper"))], {"lower": tails[0], "upper": tails[1]})[0]


def quantile_residuals(fitted: Fitted, seed: int | None = 0) -> Floats:
    return normal_scores(log_tails(fitted.plain, fitted.point[None], None, np.random.default_rng(seed)))[0]
