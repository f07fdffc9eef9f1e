"""The log-normal family."""

from math import inf

import numpy as np

from thetahat.families.continuous.normal import Normal
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.types import Value

_LOG = Normal()


class LogNormal(Family):
    """LogNormal(mu, sigma): the mean and standard deviation of log(y)."""

    domains = {"mu": REAL, "sigma": POSITIVE}
    traits = Traits(
        sufficient={"log(y)": np.log, "log(y)**2": lambda y: np.log(y) ** 2}, position=("mu", np.log, np.exp)
    )

    def support(self, p: Params) -> Pair:
        return 0, inf

    def log_density(self, y: Value, p: Params) -> Value:
        return _LOG.log_density(np.log(y), p) - np.log(y)

    def log_tails(self, y: Value, p: Params) -> Pair:
        return _LOG.log_tails(np.log(y), p)

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        return np.exp(_LOG.inverse(log_cdf, log_sf, p))

    def moments(self, p: Params) -> Pair:
        mean = np.exp(p.mu + 0.5 * p.sigma**2)
        return mean, mean**2 * np.expm1(p.sigma**2)

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        return rng.lognormal(p.mu, p.sigma, size)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "lognorm", {"s": p.sigma, "scale": np.exp(p.mu)}

    def starts(self, sample: Sample) -> list[Start]:
        return _LOG.starts(sample.of(np.log(sample.y)))
