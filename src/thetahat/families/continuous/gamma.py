"""The gamma family, by scale and by mean."""

from math import inf

import numpy as np

from thetahat.engine.incomplete import gamma_tails
from thetahat.engine.special import gamma_kernel, log_ratio, product
from thetahat.families.description import Pair, Params, Start, Traits, same
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE
from thetahat.spec.joint_domains import Reparameterised
from thetahat.spec.types import Value


class _Gamma(Family, register=False):
    traits = Traits(sufficient={"y": same, "log(y)": np.log})

    def _mean(self, p: Params) -> Value:
        raise NotImplementedError

    def support(self, p: Params) -> Pair:
        return 0, inf

    def log_density(self, y: Value, p: Params) -> Value:
        mean = self._mean(p)
        return gamma_kernel(p.shape, log_ratio(y, mean), (y - mean) / mean) - np.log(y)

    def log_tails(self, y: Value, p: Params) -> Pair:
        mean = self._mean(p)
        return gamma_tails(p.shape, y / mean, log_ratio(y, mean))

    def moments(self, p: Params) -> Pair:
        return self._mean(p), self._mean(p) ** 2 / p.shape

    def starts(self, sample: Sample) -> list[Start]:
        ratio = sample.y / sample.by_row(sample.mean)
        gap = np.maximum(sample.average(ratio - 1 - np.log(ratio)), 1e-32)
        # Minka's approximation to the root of log(shape) - digamma(shape) = gap.
        shape = sample.given("shape", (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap))
        shape = sample.given("shape", sample.mean / sample.known["scale"]) if "scale" in sample.known else shape
        return [{"shape": shape, "scale": sample.mean / shape, "mu": sample.mean}]


class _ShapeAndMean(Reparameterised):
    """These two are orthogonal."""

    coordinates = POSITIVE, POSITIVE
    to_parameters = staticmethod(lambda shape, mean: (shape, product(mean, 1 / shape)))
    from_parameters = staticmethod(lambda shape, scale: (shape, shape * scale))


class Gamma(_Gamma):
    """Gamma(shape, scale): the mean is shape * scale."""

    domains = {"shape": POSITIVE, "scale": POSITIVE}
    traits = _Gamma.traits._replace(position=("scale", np.log, np.exp))
    joint_domains = (_ShapeAndMean(("shape", "scale")),)

    def _mean(self, p: Params) -> Value:
        return product(p.shape, p.scale)

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        return rng.gamma(p.shape, p.scale, size)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "gamma", {"a": p.shape, "scale": p.scale}


class GammaMean(_Gamma):
    """GammaMean(mu, shape): the variance is mu**2 / shape."""

    domains = {"mu": POSITIVE, "shape": POSITIVE}
    traits = _Gamma.traits._replace(position=("mu", np.log, np.exp))

    def _mean(self, p: Params) -> Value:
        return p.mu

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        return rng.gamma(p.shape, p.mu / p.shape, size)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "gamma", {"a": p.shape, "scale": p.mu / p.shape}
