"""Randomised quantile residuals, which are standard normal when the model is right, whatever the family."""

from __future__ import annotations

import numpy as np

from thetahat.engine.graph import symbol
from thetahat.engine.kernel import evaluate
from thetahat.engine.special import normal_quantile
from thetahat.estimation.fitted import Fitted
from thetahat.inference.replicates import own_stream
from thetahat.likelihood import replication
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats


def off_the_edge(tails: Floats, count: float) -> Floats:
    """An edge of the support sits on an observation, whose tail is then exactly zero. It gets half a row's share."""
    edge = np.isinf(tails).any(axis=0)
    return (
        np.where(edge, np.where(tails > -np.inf, np.log1p(-0.5 / count), np.log(0.5 / count)), tails)
        if edge.any()
        else tails
    )


def normal_scores(tails: Floats) -> Floats:
    return evaluate([normal_quantile(symbol("lower"), symbol("upper"))], {"lower": tails[0], "upper": tails[1]})[0]


def quantile_residuals(fitted: Fitted, seed: int | None = 0) -> Floats:
    tails = replication.tails(fitted.plain, fitted.point[None], None, own_stream(seed))
    if tails is None:
        raise ModelError("Quantile residuals need the rows in memory, and a family of single numbers.")
    return normal_scores(off_the_edge(tails, fitted.nobs))[0]
