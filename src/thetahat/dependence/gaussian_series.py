"""Series that are linear filters of normal shocks, so that a Kalman filter gives their exact likelihood."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from thetahat.dependence.series import Series
from thetahat.engine.graph import symbol, where
from thetahat.families.description import Params, same
from thetahat.spec.domains import REAL
from thetahat.spec.errors import ModelError
from thetahat.spec.parameters import Linear
from thetahat.spec.types import Floats, Value

MAX_LAG = 800  # a year of days, both as a difference and as a lag. With gaps, time and memory grow as its square

Polynomial = dict[int, Value]  # in the lag B: the term at each power that has one


def times(*factors: Polynomial) -> Polynomial:
    product: Polynomial = {0: 1}
    for factor in factors:
        before, product = product, {}
        for i, first in before.items():
            for j, second in factor.items():
                product[i + j] = product.get(i + j, 0) + first * second
    return {lag: term for lag, term in sorted(product.items()) if not (isinstance(term, int) and term == 0)}


class Equation(NamedTuple):
    """y = mu + x + noise, where ar(B) difference(B) x is the sum of each polynomial in `shocks` applied to its own."""

    ar: Polynomial
    shocks: Sequence[tuple[Value, Polynomial]]  # each one's variance, and its polynomial
    noise: Value = 0  # its variance


class GaussianSeries(Series):
    """The state is the prediction of y - mu and its variance. The input "diffuse" marks a row that has none.

    Differencing removes a constant, so such a model has `mu` only if it is given, and no intercept in its formula.
    """

    traits = Series.traits._replace(position=("mu", same, same))
    differences: tuple[int, ...] = ()  # the lag of each

    def _differenced_at(self, lags: Sequence[int], reach: int = 0) -> None:
        """`reach` is the longest lag of the equation otherwise."""
        if (longest := sum(lags) + reach) > MAX_LAG:
            raise ModelError(
                f"{self.name} would look back {longest:,} rows, and the limit is {MAX_LAG}. "
                "For a longer season, put sines and cosines in the formula."
            )
        self.differences = tuple(lags)
        if lags:
            self.traits = self.traits._replace(position=None, intercepts=("the first rows",))

    def _with_mean(self) -> None:
        self.domains = self.domains if "mu" in self.domains else {"mu": REAL, **self.domains}
        self.traits = self.traits._replace(position=("mu", same, same))

    def _give(self, positional: Sequence[Any], given: Mapping[str, Any]) -> None:
        if given.get("mu") is not None:
            self._with_mean()
        super()._give(positional, given)

    def with_formula(self, formula: Linear) -> Self:
        if self.differences and formula.formula.split() == ["~", "1"]:
            return self
        other = self.with_given(self.given)
        other.origin = self.origin._replace(written=None)
        other._with_mean()
        return super(GaussianSeries, other).with_formula(formula)

    @property
    def main(self) -> str:
        return "mu"

    @property
    def difference(self) -> Polynomial:
        return times(*({0: 1, lag: -1} for lag in self.differences))

    def differenced(self, values: Floats) -> Floats:
        """Along the last axis."""
        for lag in self.differences:
            values = values[..., lag:] - values[..., :-lag]
        return values

    def equation(self, p: Params) -> Equation:
        raise NotImplementedError

    def conditional(self, state: Sequence[Value], p: Params) -> Params:
        mean, sd = p.get("mu", 0) + state[0], np.sqrt(state[1])
        if self.differences:
            mean, sd = (where(symbol("diffuse"), np.nan, each) for each in (mean, sd))
        return Params(mu=mean, sigma=sd)

    def log_density(self, state: Sequence[Value], y: Value, p: Params) -> Value:
        # From the error and not the prediction, so that a mean far from zero costs no digits.
        error = y - p.get("mu", 0) - state[0]
        term = -0.5 * (np.log(2 * np.pi * state[1]) + error * error / state[1])
        return where(symbol("diffuse"), 0, term) if self.differences else term
