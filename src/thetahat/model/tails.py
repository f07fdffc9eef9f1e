"""The probabilities below and above each row, in logarithms, from which quantile residuals follow."""

from __future__ import annotations

from math import inf

import numpy as np

from thetahat.engine.elementary import log, log1p, logaddexp
from thetahat.engine.graph import Expr, lift, symbol, where
from thetahat.families.description import Params, per_structure
from thetahat.families.family import Family
from thetahat.families.whole_line import log_tails_anywhere
from thetahat.model.response import EXACT, INTERVAL, LEFT, RIGHT
from thetahat.spec.inputs import CENSORING
from thetahat.spec.types import Floats, Value


@per_structure
def randomised_tails(family: Family, arguments: tuple[Expr, ...], kinds: tuple[int, ...]) -> tuple[Expr, Expr]:
    """Both log tails at the input "share" of the way through the probability that a row covers."""
    p, y = Params(zip((*family.domains, *family.required), arguments)), symbol("y")
    kind = symbol(CENSORING) if len(kinds) > 1 else lift(kinds[0])
    lower = log_tails_anywhere(family, y, p)
    if kinds == (EXACT,) and not (family.traits.discrete or family.traits.mass_at_zero):
        return lift(lower[0]), lift(lower[1])
    upper = log_tails_anywhere(family, symbol("upper"), p) if INTERVAL in kinds else lower
    if family.traits.discrete or family.traits.mass_at_zero:
        before = log_tails_anywhere(family, y - 1 if family.traits.discrete else where(y == 0, -1e-300, y), p)
        lower = where(kind == EXACT, before[0], lower[0]), where(kind == EXACT, before[1], lower[1])
    starts = where(kind == LEFT, -inf, lower[0]), where(kind == LEFT, 0, lower[1])
    stops = where(kind == RIGHT, 0, upper[0]), where(kind == RIGHT, -inf, upper[1])
    cdf, sf = (logaddexp(log1p(-symbol("share")) + a, log(symbol("share")) + b) for a, b in zip(starts, stops))
    return cdf, sf


def random_shares(rng: np.random.Generator, count: int) -> Floats:
    """Values for the input "share": uniform, and never 0 or 1, whose logarithms and quantiles are infinite."""
    return rng.integers(1, 2**53, count) / 2**53


def signed_tail(lower: Value, upper: Value) -> Value:
    """The smaller log tail, made positive if it is the upper one, so that one kernel output holds both."""
    return where(lower < upper, lower, -upper)


def unsigned_tails(signed: Floats) -> Floats:
    with np.errstate(all="ignore"):
        near, far = -abs(signed), np.log1p(-np.exp(-abs(signed)))
    return np.array([np.where(signed < 0, near, far), np.where(signed < 0, far, near)])
