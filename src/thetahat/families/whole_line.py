"""A family's formulas, extended from its support to every value."""

from math import inf
from typing import Protocol

from thetahat.engine.elementary import floor
from thetahat.engine.graph import lift, where
from thetahat.families.description import Pair, Params, Traits
from thetahat.spec.types import Value


class Formulas(Protocol):
    traits: Traits

    def support(self, p: Params) -> Pair: ...
    def inside(self, y: Value, p: Params) -> Value: ...
    def log_density(self, y: Value, p: Params) -> Value: ...
    def log_tails(self, y: Value, p: Params) -> Pair: ...


def log_density_anywhere(family: Formulas, y: Value, p: Params) -> Value:
    return where(family.inside(y, p), family.log_density(y, p), -inf)


def log_tails_anywhere(family: Formulas, y: Value, p: Params) -> Pair:
    low, high = family.support(p)
    y = floor(y) if family.traits.discrete else lift(y)
    below, above = (y < low) if family.traits.discrete or family.traits.mass_at_zero else (y <= low), y >= high
    lower, upper = family.log_tails(y, p)
    return where(below, -inf, where(above, 0, lower)), where(below, 0, where(above, -inf, upper))
