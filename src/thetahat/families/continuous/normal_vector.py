"""The multivariate normal with each entry a parameter of its own, so that a larger model can trace it."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from thetahat.engine.special import LOG_SQRT_2PI
from thetahat.families.continuous.multivariate_normal import MultivariateNormal
from thetahat.families.continuous.normal import Normal
from thetahat.families.description import Params, Start
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.families.vector import VectorFamily
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.errors import ModelError
from thetahat.spec.joint_domains import Covariance, Triangle, cholesky
from thetahat.spec.parameters import Linear
from thetahat.spec.types import Value


class NormalVector(VectorFamily, register=False):
    """Its parameters are `mu[a]` for each column, and `cov[a,b]` for each pair."""

    domains = {"mu": REAL}
    most_columns = 20

    def __init__(self, source: MultivariateNormal) -> None:
        mean, covariance = source.given.get("mu"), source.given.get("cov")
        self.given = {"mu": mean} if isinstance(mean, Linear) else {}
        if source.labels:
            means = np.moveaxis(mean, -1, 0) if isinstance(mean, np.ndarray) else [mean] * len(source.labels)
            pairs = zip(*np.triu_indices(len(source.labels)))
            self._describe(source.labels, [*means, *(None if covariance is None else covariance[at] for at in pairs)])

    def _describe(self, labels: Sequence[str], values: Sequence[Any]) -> None:
        self._set_labels(labels)
        self._means = [f"mu[{a}]" for a in labels]
        self._triangle = [[f"cov[{a},{b}]" for a in labels[: i + 1]] for i, b in enumerate(labels)]
        pairs = zip(*np.triu_indices(len(labels)))
        self.domains = dict.fromkeys(self._means, REAL) | {
            self._triangle[j][i]: POSITIVE if i == j else REAL for i, j in pairs
        }
        self.joint_domains = (Covariance(tuple(name for line in self._triangle for name in line)),)
        self.given = {name: value for name, value in zip(self.domains, values) if value is not None}

    def resolved(self, labels: Sequence[str]) -> Self:
        other = self.with_given({})
        other._describe(labels, [self.given.get(name) for name in self.domains] * (1 if self.labels else len(labels)))
        return other

    def with_formula(self, formula: Linear) -> Self:
        means = self._means if self.labels else ["mu"]
        if not self.given.keys().isdisjoint(means):
            raise ModelError(f"mu is given twice: in {self!r} and by the formula. Keep one of them.")
        return self.with_given(self.given | dict.fromkeys(means, formula))

    @property
    def name(self) -> str:
        return "MultivariateNormal"

    @property
    def structure(self) -> object:
        return type(self), self.labels

    def __repr__(self) -> str:
        formula = next(iter(self.given.values()), None)
        if not isinstance(formula, Linear):
            return super().__repr__()
        known = self.with_given({name: value for name, value in self.given.items() if value is not formula})
        return repr(known).replace("(", f"(mu={formula.formula!r}{', ' * bool(known.given)}", 1)

    def _root(self, p: Params) -> Triangle:
        return cholesky([[p[name] for name in line] for line in self._triangle])

    def log_density(self, y: Value, p: Params) -> Value:
        root, whitened = self._root(p), list[Value]()
        for value, mean, line in zip(y, self._means, root):
            whitened.append((value - p[mean] - sum(a * b for a, b in zip(line, whitened))) * (1 / line[-1]))
        return -0.5 * sum(z * z for z in whitened) - sum(np.log(line[-1]) + LOG_SQRT_2PI for line in root)

    def marginals(self, p: Params) -> list[tuple[Family, Params]]:
        return [
            (Normal(), Params(mu=p[mean], sigma=np.sqrt(p[line[-1]])))
            for mean, line in zip(self._means, self._triangle)
        ]

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        noise = rng.standard_normal((len(self.labels), *size))
        lines = zip(self._means, self._root(p))
        return np.stack([p[mean] + sum(a * b for a, b in zip(line, noise)) for mean, line in lines], -1)

    def starts(self, sample: Sample) -> list[Start]:
        means = [sample.given(name, sample.average(column)) for name, column in zip(self._means, sample.y)]
        centred = [column - mean for column, mean in zip(sample.y, means)]
        covariances = {
            name: sample.average(centred[i] * centred[j]) * (1 if i == j else 0.99)
            for i, line in enumerate(self._triangle)
            for j, name in enumerate(line)
        }
        return [dict(zip(self._means, means)) | covariances]
