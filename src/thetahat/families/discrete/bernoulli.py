"""The Bernoulli family."""

import numpy as np

from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Sample, off_the_ends
from thetahat.spec.domains import PROBABILITY
from thetahat.spec.types import Value


class Bernoulli(Family):
    """Bernoulli(p): 1 with probability p, else 0. A response with two labels counts the later one as 1."""

    domains = {"p": PROBABILITY}
    traits = Traits(limits={"p": (0, 1)}, discrete=True, sufficient={"y": lambda y: y}, natural_exponential=True)

    def support(self, p: Params) -> Pair:
        return 0, 1

    def log_density(self, y: Value, p: Params) -> Value:
        return np.where(y == 1, np.log(p.p), np.log1p(-p.p))

    def log_tails(self, y: Value, p: Params) -> Pair:
        return np.log1p(-p.p), np.log(p.p)

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        return log_cdf > np.log1p(-p.p)

    def moments(self, p: Params) -> Pair:
        return p.p, p.p * (1 - p.p)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "bernoulli", {"p": p.p}

    def starts(self, sample: Sample) -> list[Start]:
        return [{"p": off_the_ends(sample.mean, sample.count)}]
