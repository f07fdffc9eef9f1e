"""The exponential family."""

from math import inf

import numpy as np

from thetahat.engine.elementary import log1mexp
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE
from thetahat.spec.types import Value


class Exponential(Family):
    """Exponential(rate): the mean is 1 / rate."""

    domains = {"rate": POSITIVE}
    traits = Traits(closed=True, sufficient={"y": lambda y: y}, natural_exponential=True)

    def support(self, p: Params) -> Pair:
        return 0, inf

    def log_density(self, y: Value, p: Params) -> Value:
        return np.log(p.rate) - p.rate * y

    def log_tails(self, y: Value, p: Params) -> Pair:
        return log1mexp(-p.rate * y), -p.rate * y

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        return -log_sf / p.rate

    def moments(self, p: Params) -> Pair:
        return 1 / p.rate, p.rate**-2

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "expon", {"scale": 1 / p.rate}

    def starts(self, sample: Sample) -> list[Start]:
        return [{"rate": 1 / sample.mean}]
