"""The multivariate normal family. Its formulas are matrix algebra, so they are not traced."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from thetahat.engine.special import LOG_SQRT_2PI
from thetahat.families.continuous.normal import Normal
from thetahat.families.description import Params
from thetahat.families.family import Family, given_values
from thetahat.families.specification import known_value
from thetahat.families.vector import VectorFamily, numbered
from thetahat.spec.domains import REAL
from thetahat.spec.errors import ModelError
from thetahat.spec.parameters import Linear
from thetahat.spec.types import Floats, Value

_MOST_TRACED = 20  # parameters of a mixture


def log_normal_density(residuals: Floats, factor: Floats) -> Floats:
    """The log-density of each residual vector, given the lower Cholesky factor of their covariance."""
    whitened = residuals @ np.linalg.inv(factor).T
    constant = np.log(np.diag(factor)).sum() + len(factor) * LOG_SQRT_2PI
    return -0.5 * np.einsum("...i,...i->...", whitened, whitened) - constant


class MultivariateNormal(VectorFamily):
    """MultivariateNormal(mu, cov): a mean vector, or a formula for each column's mean, and a covariance matrix."""

    domains = {"mu": REAL, "cov": REAL}
    most_columns = 50

    def __init__(self, *positional: Any, mu: Any = None, cov: Any = None) -> None:
        super().__init__(*positional, mu=mu, cov=cov)
        for name, value in self.given.items():
            if name == "mu" and isinstance(value, Linear) and value.link in (None, "identity"):
                continue
            if np.ndim(value) not in ((1, 2) if name == "mu" else (2,)):
                raise ModelError("MultivariateNormal takes a vector or a formula for mu, and a matrix for cov.")
            self.given[name] = known_value(self, name, value)
            self._set_labels(numbered(np.shape(value)[-1]))
        if cov is not None:
            matrix = self.given["cov"]
            if (
                matrix.shape[0] != matrix.shape[1]
                or not np.allclose(matrix, matrix.T, atol=0)
                or np.linalg.eigvalsh(matrix)[0] <= 0
            ):
                raise ModelError("cov must be a symmetric, positive definite matrix.")

    def resolved(self, labels: Sequence[str]) -> Self:
        other = self.with_given(self.given)
        other._set_labels(labels)
        return other

    def log_density(self, y: Value, p: Params) -> Value:
        return log_normal_density(y - p.mu, np.linalg.cholesky(p.cov))

    def logpdf(self, y: Any) -> Any:
        return self.log_density(self._vectors(y), given_values(self))[()]

    def columns(self) -> dict[str, Family]:
        p = given_values(self)
        pairs = zip(np.moveaxis(p.mu, -1, 0), np.sqrt(np.diag(p.cov)))
        return {label: Normal(mu=mean, sigma=spread) for label, (mean, spread) in zip(self.labels, pairs)}

    def mean(self) -> Any:
        return given_values(self).mu

    def var(self) -> Any:
        return np.diag(given_values(self).cov).copy()

    def rvs(self, size: int | tuple[int, ...] | None = None, seed: int | np.random.Generator | None = None) -> Any:
        p = given_values(self)
        return self.draw(np.random.default_rng(seed), p, p.mu.shape[:-1] if size is None else np.broadcast_shapes(size))

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        return p.mu + rng.standard_normal((*size, len(p.cov))) @ np.linalg.cholesky(p.cov).T

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "multivariate_normal", {"mean": p.mu, "cov": p.cov}


class NormalMixture(MultivariateNormal, register=False):
    """What `Mixture` makes of MultivariateNormal with nothing given. `general` makes the same as a traced mixture."""

    most_columns = 20

    def __init__(self, count: int, general: Callable[[], Any]) -> None:
        super().__init__()
        self.count, self.general = count, general

    def resolved(self, labels: Sequence[str]) -> Any:
        """A small model is quicker traced, and a large one would take long to compile."""
        small = self.count * (len(labels) + 1) * (len(labels) + 2) // 2 <= _MOST_TRACED
        return self.general().resolved(labels) if small else super().resolved(labels)

    def with_formula(self, formula: Linear) -> Any:
        return self.general().with_formula(formula)

    @property
    def name(self) -> str:
        return "Mixture"

    def __repr__(self) -> str:
        return f"Mixture(MultivariateNormal(), k={self.count})"
