"""`th.Likelihood`: a model and its data, to be looked at anywhere."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.api.deferred import information
from thetahat.estimation.candidate import inverse
from thetahat.estimation.estimate import checked_values
from thetahat.estimation.fitted import Fitted
from thetahat.estimation.search import maximise
from thetahat.likelihood import replication
from thetahat.likelihood.assembly import Renamed, assemble
from thetahat.likelihood.bound import Function
from thetahat.likelihood.objective import Objective
from thetahat.model.binding import bind, check_response
from thetahat.spec.errors import ModelError, listing, unknown
from thetahat.spec.types import Floats

At = Mapping[str, float]


class Likelihood:
    """The likelihood of a model for some data. `a + b` joins two, and parameters of equal name are then one.

    Every method takes the parameters as {name: value}. Arrays follow the order of `names`.
    """

    def __init__(
        self, model: Any, y: Any = None, data: Any = None, *, weights: Any = None, sampling_weights: Any = None
    ) -> None:
        self._parts: tuple[Renamed, ...] = (Renamed(bind(model, y, data, weights, sampling_weights)),)
        check_response(self._parts[0].binding)

    @classmethod
    def _of(cls, parts: tuple[Renamed, ...]) -> Likelihood:
        made = cls.__new__(cls)
        made._parts = parts
        return made

    @classmethod
    def _of_fit(cls, fitted: Fitted) -> Likelihood:
        if isinstance(fitted.objective, Function):
            made = cls._of(())
            made._objective, made._maximum = fitted.objective.without_links(), fitted.maximum.value
            return made
        if not fitted.objective.sampling.in_memory:
            raise ModelError("A Likelihood needs its rows in memory. For a Dask frame use fit.profile() or fit.test().")
        return cls._of(tuple(map(Renamed, fitted.bindings, (into.names for _, into in fitted.objective.summands))))

    def renamed(self, names: Mapping[str, str] | None = None, *, prefix: str = "") -> Likelihood:
        """The same likelihood under other names, so that a sum shares only what it should.

        `names` maps old names to new ones. `prefix` goes before each name that it leaves out.
        """
        if not self._parts:
            raise ModelError("The parameters of a whole-data function are named by its arguments.")
        names = {} if names is None else names
        if not isinstance(names, Mapping) or not all(isinstance(new, str) for new in (prefix, *names.values())):
            raise ModelError("Write renamed({old: new}) or renamed(prefix=...), with every name as text.")
        for old in names.keys() - set(self.names):
            raise ModelError(unknown("parameter", old, self.names))
        new = {old: names.get(old, prefix + old) for old in self.names}
        if repeated := [name for name, count in Counter(new.values()).items() if count > 1 or not name]:
            raise ModelError(
                f"Each parameter needs a name of its own, and {repeated[0]!r} is not one. To tie two, use th.Param."
            )
        return self._of(
            tuple(
                Renamed(binding, {own: new[into.names.get(own, own)] for own in part.space.names})
                for (binding, _), (part, into) in zip(self._parts, self._objective.summands)
            )
        )

    def __add__(self, other: Likelihood) -> Likelihood:
        if not isinstance(other, Likelihood):
            return NotImplemented
        if not (self._parts and other._parts):
            raise ModelError("To add to a whole-data function, add inside the function.")
        return self._of(self._parts + other._parts)

    def __radd__(self, other: int) -> Likelihood:
        return self if other == 0 else NotImplemented  # so that sum() works

    def __repr__(self) -> str:
        return f"<Likelihood of {' + '.join(repr(each.binding.family) for each in self._parts)}, {self.nobs:,} rows>"

    @cached_property
    def _objective(self) -> Objective:
        return assemble(self._parts, natural=True)

    @cached_property
    def _jacobian(self) -> Floats:
        return self._objective.space.parameters(np.zeros((1, self._objective.space.size)))[1][0]

    @cached_property
    def _to_parameters(self) -> Floats:
        """Takes slopes in the coordinates to slopes in the parameters, along any constraint that they must meet."""
        return np.linalg.pinv(self._jacobian)

    @cached_property
    def _maximum(self) -> float:
        return maximise(assemble(self._parts)).value

    @property
    def names(self) -> tuple[str, ...]:
        """The estimated parameters."""
        return self._objective.space.names

    @property
    def nobs(self) -> int:
        """The number of rows used, counting repeats."""
        return sum(each.binding.nobs for each in self._parts)

    def _point(self, at: At) -> Floats:
        space = self._objective.space
        values = checked_values(space, at, "value")
        if absent := [name for name in self.names if name not in values]:
            raise ModelError(f"Give a value for {listing(absent)} too.")
        for domain in space.declared.joint:
            domain.parameterisation({name: {**space.declared.held, **values}[name] for name in domain.names}, True)
        return space.point(np.array([values[name] for name in self.names]))[None]

    def loglik(self, at: At) -> float:
        """The log-likelihood, with all its constants. It is -inf where the data are impossible."""
        value = float(self._objective.derivatives(self._point(at))[0][0])
        return -np.inf if np.isnan(value) else value

    def relative(self, at: At) -> float:
        """The likelihood as a share of its maximum."""
        return float(np.exp(self.loglik(at) - self._maximum))

    def contributions(self, at: At) -> Floats:
        """Each row's log-likelihood, times its weight."""
        values = self._objective.unit_scores(self._point(at))[0][0]
        return np.where(np.isnan(values), -np.inf, values) * self._objective.unit_weights()

    def scores(self, at: At) -> Floats:
        """The slope of each row's contribution: rows x parameters."""
        return (
            self._objective.unit_scores(self._point(at))[1][0]
            * self._objective.unit_weights()[:, None]
            @ self._to_parameters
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
        return self._in_parameters(replication.outer_product(self._objective, self._point(at)[0]))

    def cramer_rao_bound(self, at: At, *, seed: int = 0) -> Floats:
        """The smallest covariance that an unbiased estimator can have from this many rows."""
        expected = information.expected(self._objective, self._point(at)[0], seed)
        return self._jacobian @ inverse(expected, np.zeros(len(expected), bool)) @ self._jacobian.T
