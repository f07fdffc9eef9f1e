"""The normal family."""

import numpy as np

from thetahat.engine.special import LOG_SQRT_2PI, log_ndtr, normal_quantile
from thetahat.families.description import Pair, Params, Start, Traits, same
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.types import Value


class Normal(Family):
    """Normal(mu, sigma): mean and standard deviation."""

    domains = {"mu": REAL, "sigma": POSITIVE}
    traits = Traits(sufficient={"y": same, "y**2": np.square}, position=("mu", same, same))

    def log_density(self, y: Value, p: Params) -> Value:
        return -0.5 * ((y - p.mu) / p.sigma) ** 2 - (np.log(p.sigma) + LOG_SQRT_2PI)

    def log_tails(self, y: Value, p: Params) -> Pair:
        z = (y - p.mu) / p.sigma
        return log_ndtr(z), log_ndtr(-z)

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        return p.mu + p.sigma * normal_quantile(log_cdf, log_sf)

    def moments(self, p: Params) -> Pair:
        return p.mu, p.sigma**2

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        return rng.normal(p.mu, p.sigma, size)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "norm", {"loc": p.mu, "scale": p.sigma}

    def starts(self, sample: Sample) -> list[Start]:
        return [
            {"mu": sample.mean, "sigma": sample.deviation(sample.known["mu"]) if "mu" in sample.known else sample.sd}
        ]
