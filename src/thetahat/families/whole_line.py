"""A family's formulas, extended from its support to every value and to intervals."""

from math import inf
from typing import Any, Protocol

import numpy as np

from thetahat.engine.elementary import floor, log, log1mexp, logaddexp, minimum
from thetahat.engine.graph import lift, where
from thetahat.families.description import Boundaries, Pair, Params, Traits
from thetahat.spec.types import Value


class Formulas(Protocol):
    traits: Traits

    def support(self, p: Params) -> Pair: ...
    def boundaries(self, y: Value, p: Params) -> Boundaries: ...
    def log_density(self, y: Value, p: Params) -> Value: ...
    def log_tails(self, y: Value, p: Params) -> Pair: ...


def _inside(family: Any, y: Value, p: Params) -> Value:
    if isinstance(y, list):  # a family of vectors says so itself
        return family.inside(y, p)
    within, own = (abs(y) < inf) & (y == floor(y)) if family.traits.discrete else abs(y) < inf, family.boundaries(y, p)
    for low, high, closed in own.ranges:
        within &= (y >= low) & (y <= high) if closed else (y > low) & (y < high)
    return within | own.exempt


def log_density_anywhere(family: Formulas, y: Value, p: Params) -> Value:
    return where(_inside(family, y, p), family.log_density(y, p), -inf)


def log_tails_anywhere(family: Formulas, y: Value, p: Params) -> Pair:
    low, high = family.support(p)
    y = floor(y) if family.traits.discrete else lift(y)
    below, above = (y < low) if family.traits.discrete or family.traits.mass_at_zero else (y <= low), y >= high
    lower, upper = family.log_tails(y, p)
    return where(below, -inf, where(above, 0, lower)), where(below, 0, where(above, -inf, upper))


def log_between(family: Formulas, low: Value, high: Value, p: Params, may_be_wide: bool = False) -> Value:
    """log P(low < Y <= high). On a circle, the arc may pass the end of the support.

    With `may_be_wide`, a tiny probability that matters may come from a long interval and a thinly spread density.
    """
    if not family.traits.periodic or family.traits.has_components:
        return _log_difference(family, low, high, p, may_be_wide)
    turns = 2 * np.pi * floor((low - family.support(p)[0]) / (2 * np.pi))
    low, high = low - turns, high - turns
    wrapped = log_tails_anywhere(family, high - 2 * np.pi, p)[0]
    return minimum(logaddexp(_log_difference(family, low, high, p, may_be_wide), wrapped), 0)


def _log_difference(family: Formulas, low: Value, high: Value, p: Params, may_be_wide: bool) -> Value:
    """Of whichever tails are smaller."""
    (cdf_low, sf_low), (cdf_high, sf_high) = log_tails_anywhere(family, low, p), log_tails_anywhere(family, high, p)
    use_cdf = cdf_high < sf_low
    outer, inner = where(use_cdf, cdf_high, sf_low), where(use_cdf, cdf_low, sf_high)
    difference = where(outer == -inf, -inf, outer + log1mexp(inner - outer))
    if family.traits.discrete:
        return difference
    # The tails cancel over a very short interval, where the midpoint rule is exact enough.
    middle = log_density_anywhere(family, 0.5 * (low + high), p)
    short = middle + log(high - low)
    if may_be_wide:
        uneven = abs(log_density_anywhere(family, 0.9 * low + 0.1 * high, p) - middle) > 1e-4
        short = where(uneven, where(outer - inner < 1e-9, np.nan, difference), short)
    return where(outer - inner < 1e-6, short, difference)
