"""`th.Likelihood`: a model and its data, to be looked at anywhere."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.estimation.candidate import inverse
from thetahat.estimation.fitted import Fitted, checked_values
from thetahat.estimation.search import maximise
from thetahat.families.family import LIMIT
from thetahat.inference import information
from thetahat.likelihood.assembly import assemble
from thetahat.likelihood.checks import check_shares
from thetahat.likelihood.objective import Objective
from thetahat.likelihood.partitioned import Partitioned
from thetahat.likelihood.whole_data import WholeData
from thetahat.model.binding import Binding, bind, check_response
from thetahat.spec.errors import ModelError, listing
from thetahat.spec.types import Floats

At = Mapping[str, float]


class Likelihood:
    """The likelihood of a model for some data. `a + b` joins two, and parameters of equal name are then one.

    Every method takes the parameters as {name: value}. Arrays follow the order of `names`.
    """

    def __init__(
        self, model: Any, y: Any = None, data: Any = None, *, weights: Any = None, sampling_weights: Any = None
    ) -> None:
        self._bindings: tuple[Binding, ...] = (bind(model, y, data, weights, sampling_weights),)
        check_response(self._bindings[0])

    @classmethod
    def _of(cls, bindings: tuple[Binding, ...]) -> Likelihood:
        made = cls.__new__(cls)
        made._bindings = bindings
        return made

    @classmethod
    def _of_fit(cls, fitted: Fitted) -> Likelihood:
        if isinstance(fitted.plain, Partitioned):
            raise ModelError("A Likelihood needs its rows in memory. For a Dask frame use fit.profile() or fit.test().")
        made = cls._of(fitted.bindings)
        if isinstance(fitted.plain, WholeData):
            made._objective, made._maximum = fitted.plain.without_links(), fitted.maximum.value
        return made

    def __add__(self, other: Likelihood) -> Likelihood:
        if not isinstance(other, Likelihood):
            return NotImplemented
        if not (self._bindings and other._bindings):
            raise ModelError("To add to a whole-data function, add inside the function.")
        return self._of(self._bindings + other._bindings)

    def __radd__(self, other: int) -> Likelihood:
        return self if other == 0 else NotImplemented  # so that sum() works

    def __repr__(self) -> str:
        return f"<Likelihood of {' + '.join(repr(each.family) for each in self._bindings)}, {self.nobs:,} rows>"

    @cached_property
    def _objective(self) -> Objective:
        return assemble(self._bindings, natural=True)

    @cached_property
    def _to_parameters(self) -> Floats:
        """Takes slopes in the coordinates to slopes in the parameters."""
        return np.linalg.pinv(self._objective.parameters(np.zeros((1, self._objective.size)))[1][0])

    @cached_property
    def _maximum(self) -> float:
        return maximise(assemble(self._bindings)).value

    @property
    def names(self) -> tuple[str, ...]:
        """The estimated parameters."""
        return self._objective.names

    @property
    def nobs(self) -> int:
        """The number of rows used, counting repeats."""
        return sum(binding.nobs for binding in self._bindings)

    def _point(self, at: At) -> Floats:
        values = checked_values(self._objective, at, "value")
        if absent := [name for name in self.names if name not in values]:
            raise ModelError(f"Give a value for {listing(absent)} too.")
        ordered, (low, high) = np.array([values[name] for name in self.names]), self._objective.domains()
        for name, value, *ends in zip(self.names, ordered, low, high):
            if not ends[0] <= value <= ends[1]:
                raise ModelError(f"{name} must lie between {ends[0]:g} and {ends[1]:g}, not at {value:g}.")
        for binding in self._bindings:
            check_shares(binding, values)
        return self._objective.point(np.where(np.isinf(ordered) & (low > -np.inf), LIMIT, ordered))[None]

    def loglik(self, at: At) -> float:
        """The log-likelihood, with all its constants. It is -inf where the data are impossible."""
        value = float(self._objective.derivatives(self._point(at))[0][0])
        return -np.inf if np.isnan(value) else value

    def relative(self, at: At) -> float:
        """The likelihood as a share of its maximum."""
        return float(np.exp(self.loglik(at) - self._maximum))

    def contributions(self, at: At) -> Floats:
        """Each row's log-likelihood, times its weight."""
        values = self._objective.contributions(self._point(at))[0]
        return np.where(np.isnan(values), -np.inf, values) * self._objective.row_weights()

    def scores(self, at: At) -> Floats:
        """The slope of each row's contribution: rows x parameters."""
        return (
            self._objective.scores(self._point(at))[1][0] * self._objective.row_weights()[:, None] @ self._to_parameters
        )

    def score(self, at: At) -> Floats:
        """The slope of the log-likelihood."""
        return self._objective.derivatives(self._point(at))[1][0] @ self._to_parameters

    def _in_parameters(self, matrix: Floats) -> Floats:
        return self._to_parameters.T @ matrix @ self._to_parameters

    def observed_information(self, at: At) -> Floats:
        """Minus the second derivatives of the log-likelihood."""
        return self._in_parameters(-self._objective.derivatives(self._point(at))[2][0])

    def expected_information(self, at: At, *, seed: int = 0) -> Floats:
        """The variance of the score under the model. Only for censored data is it found by simulation."""
        return self._in_parameters(information.expected(self._objective, self._point(at)[0], seed))

    def outer_product_information(self, at: At) -> Floats:
        """The sum over the rows of each score's outer product with itself."""
        return self._in_parameters(self._objective.outer_product(self._point(at)[0]))

    def cramer_rao_bound(self, at: At, *, seed: int = 0) -> Floats:
        """The smallest covariance that an unbiased estimator can have from this many rows."""
        return inverse(self.expected_information(at, seed=seed), np.zeros(len(self.names), bool))
