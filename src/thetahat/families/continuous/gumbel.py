"""The Gumbel family, for maxima."""

from math import pi, sqrt

import numpy as np

from thetahat.engine.elementary import log1mexp
from thetahat.families.description import Pair, Params, Start, Traits, same
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.types import Value


def log_exponential_cdf(log_hazard: Value) -> Value:
    """log(1 - exp(-hazard)), also where the hazard itself would underflow."""
    return np.where(log_hazard < -40, log_hazard, log1mexp(-np.exp(log_hazard)))


class Gumbel(Family):
    """Gumbel(loc, scale): the CDF is exp(-exp(-(y - loc) / scale))."""

    domains = {"loc": REAL, "scale": POSITIVE}
    traits = Traits(position=("loc", same, same))

    def log_density(self, y: Value, p: Params) -> Value:
        z = (y - p.loc) / p.scale
        return -z - np.exp(-z) - np.log(p.scale)

    def log_tails(self, y: Value, p: Params) -> Pair:
        z = (y - p.loc) / p.scale
        return -np.exp(-z), log_exponential_cdf(-z)

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        return p.loc - p.scale * np.log(-log_cdf)

    def moments(self, p: Params) -> Pair:
        return p.loc + np.euler_gamma * p.scale, (pi * p.scale) ** 2 / 6

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "gumbel_r", {"loc": p.loc, "scale": p.scale}

    def starts(self, sample: Sample) -> list[Start]:
        scale = sample.given("scale", np.maximum(sqrt(6) / pi * sample.sd, (sample.mean - sample.minimum) / 12))
        # The best location for this scale, which keeps exp(-z) in range for every row.
        reach = np.exp((sample.by_row(sample.minimum) - sample.y) / sample.by_row(scale))
        return [{"loc": sample.minimum - scale * np.log(sample.average(reach)), "scale": scale}]
