"""The Dirichlet family, for shares that add up to one."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from thetahat.engine.special import LOG_SQRT_2PI, stirling_error
from thetahat.families.continuous.beta import Beta
from thetahat.families.description import Params, Start
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.families.specification import known_value
from thetahat.families.vector import VectorFamily, numbered
from thetahat.spec.domains import POSITIVE
from thetahat.spec.errors import DataError
from thetahat.spec.parameters import Linear
from thetahat.spec.types import Value


class Dirichlet(VectorFamily):
    """Dirichlet(alpha): positive shares that add up to 1. With a formula, each alpha has its own coefficients."""

    domains = {"alpha": POSITIVE}
    most_columns = 60

    def __init__(self, *positional: Any, alpha: Any = None) -> None:
        super().__init__(*positional, alpha=alpha)
        if np.ndim(alpha):
            values = np.moveaxis(known_value(self, "alpha", alpha), -1, 0)
            self._describe(numbered(len(values)), list(values))

    def _describe(self, labels: Sequence[str], values: Sequence[Any]) -> None:
        self._set_labels(labels)
        self.domains = dict.fromkeys((f"alpha[{label}]" for label in labels), POSITIVE)
        self.given = {name: value for name, value in zip(self.domains, values) if value is not None}

    def resolved(self, labels: Sequence[str]) -> Self:
        if len(labels) < 2:
            raise DataError("Dirichlet needs a response of two or more columns.")
        other = self.with_given({})
        other._describe(labels, list(self.given.values()) if self.labels else [self.given.get("alpha")] * len(labels))
        return other

    @property
    def main(self) -> str:
        return "alpha"

    @property
    def structure(self) -> object:
        return type(self), self.labels

    def __repr__(self) -> str:
        formula = next(iter(self.given.values()), None)
        return f"Dirichlet(alpha={formula.formula!r})" if isinstance(formula, Linear) else super().__repr__()

    def inside(self, y: Value, p: Params) -> Value:
        within = abs(sum(y) - 1) < 1e-6
        for share in y:
            within &= share > 0
        return within

    def log_density(self, y: Value, p: Params) -> Value:
        # Stirling's form of the gamma functions, whose largest terms cancel on paper.
        alphas = [p[name] for name in self.domains]
        total = sum(alphas)
        constant = stirling_error(total) + (total - 0.5) * np.log(total) - (len(alphas) - 1) * LOG_SQRT_2PI
        constant -= sum(stirling_error(alpha) + (alpha - 0.5) * np.log(alpha) for alpha in alphas)
        return constant + sum((alpha - 1) * np.log(share) for alpha, share in zip(alphas, y))

    def _alphas(self, p: Params) -> Value:
        return np.stack(np.broadcast_arrays(*(p[name] for name in self.domains)), -1)

    def marginals(self, p: Params) -> list[tuple[Family, Params]]:
        others = {name: sum(p[other] for other in self.domains if other != name) for name in self.domains}
        return [(Beta(), Params(a=p[name], b=rest)) for name, rest in others.items()]

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        # In logarithms, because a gamma draw with a small shape underflows.
        alphas, shape = self._alphas(p), (*size, len(self.labels))
        logs = np.log(rng.gamma(alphas + 1, size=shape)) - rng.standard_exponential(shape) / alphas
        parts = np.exp(logs - logs.max(-1, keepdims=True))
        return parts / parts.sum(-1, keepdims=True)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "dirichlet", {"alpha": self._alphas(p)}

    def starts(self, sample: Sample) -> list[Start]:
        shares = [sample.of(column) for column in sample.y]
        total = sum(share.mean * (1 - share.mean) for share in shares) / sum(share.sd**2 for share in shares) - 1
        return [{name: share.mean * np.maximum(total, 0.05) for name, share in zip(self.domains, shares)}]
