"""What a model of a series says: given a state that sums up the past, the distribution of the next row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

from thetahat.dependence.dependence import Dependence
from thetahat.families.continuous.normal import Normal
from thetahat.families.description import Params, Traits
from thetahat.families.family import Family
from thetahat.families.specification import shown
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Value

MAX_ORDER = 12

# Gives a row's log-likelihood, censored or not, under a family at some parameters.
RowLikelihood = Callable[[Family, Params], Value]


class Series(Dependence):
    """The rows are in time order. A row with a missing value is a gap, at which the input "observed" is 0."""

    traits = Traits(dependence="the order of the rows in a series", censorable=False)
    row_family: Family = Normal()
    # Whether a row after a gap has the distribution that `conditional` says; or if not, at least its mean and variance.
    gaps_are_exact = True
    gaps_keep_moments = True

    def initial(self, p: Params) -> Sequence[Value]:
        raise NotImplementedError

    def average(self, y: Value, p: Params) -> Value:
        """An expression whose mean over the whole series `initial` reads as the input "average", if it needs one."""
        return None

    def conditional(self, state: Sequence[Value], p: Params) -> Params:
        """The parameters of `row_family` for the next row."""
        raise NotImplementedError

    def advance(self, state: Sequence[Value], y: Value, p: Params, loglik_under: RowLikelihood) -> Sequence[Value]:
        """The state after a row."""
        raise NotImplementedError

    def term(self, state: Sequence[Value], y: Value, p: Params, loglik_under: RowLikelihood) -> Value:
        """An observed row's log-likelihood, given those before it."""
        return loglik_under(self.row_family, self.conditional(state, p))

    def stationary(self, p: Params) -> Params:
        """The parameters of `row_family` for a row about whose past nothing is known."""
        raise ModelError(f"{self.name} has no long-run distribution to describe. Use fit.forecast().")

    @property
    def settings(self) -> list[str]:
        """The arguments that give the model its form, as they are written."""
        return []

    @property
    def structure(self) -> object:
        return type(self), tuple(self.settings), tuple(self.domains)

    def __repr__(self) -> str:
        given = (f"{name}={shown(value)}" for name, value in self.given.items())
        return f"{self.name}({', '.join([*self.settings, *given])})"


def checked_orders(name: str, *orders: Any) -> tuple[int, ...]:
    for order in orders:
        if not (isinstance(order, Integral) and 0 <= int(order) <= MAX_ORDER):
            raise ModelError(f"The orders of {name} must be whole numbers from 0 to {MAX_ORDER}, not {order!r:.40}.")
    return tuple(map(int, orders))


def lag_names(kind: str, order: int) -> tuple[str, ...]:
    return tuple(f"{kind}[{lag}]" for lag in range(1, order + 1))
