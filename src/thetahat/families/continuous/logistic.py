"""The logistic family."""

from math import pi, sqrt

import numpy as np

from thetahat.engine.elementary import softplus
from thetahat.families.description import Pair, Params, Start, Traits, same
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.types import Value


class Logistic(Family):
    """Logistic(loc, scale): the CDF is expit((y - loc) / scale)."""

    domains = {"loc": REAL, "scale": POSITIVE}
    traits = Traits(position=("loc", same, same))

    def log_density(self, y: Value, p: Params) -> Value:
        return sum(self.log_tails(y, p)) - np.log(p.scale)

    def log_tails(self, y: Value, p: Params) -> Pair:
        z = (y - p.loc) / p.scale
        return -softplus(-z), -softplus(z)

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        return p.loc + p.scale * (log_cdf - log_sf)

    def moments(self, p: Params) -> Pair:
        return p.loc, (pi * p.scale) ** 2 / 3

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "logistic", {"loc": p.loc, "scale": p.scale}

    def starts(self, sample: Sample) -> list[Start]:
        return [{"loc": sample.mean, "scale": sqrt(3) / pi * sample.sd}]
