"""The Weibull family."""

from math import inf, pi

import numpy as np

from thetahat.engine.special import gammaln, log_ratio
from thetahat.families.continuous.gumbel import Gumbel, log_exponential_cdf
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE
from thetahat.spec.types import Value


class Weibull(Family):
    """Weibull(shape, scale): P(Y > y) = exp(-(y / scale)**shape)."""

    domains = {"shape": POSITIVE, "scale": POSITIVE}
    traits = Traits(position=("scale", np.log, np.exp))

    def support(self, p: Params) -> Pair:
        return 0, inf

    def log_density(self, y: Value, p: Params) -> Value:
        log_hazard = p.shape * log_ratio(y, p.scale)
        return np.log(p.shape) - np.log(y) + log_hazard - np.exp(log_hazard)

    def log_tails(self, y: Value, p: Params) -> Pair:
        log_hazard = p.shape * log_ratio(y, p.scale)
        return log_exponential_cdf(log_hazard), -np.exp(log_hazard)

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        return p.scale * (-log_sf) ** (1 / p.shape)

    def moments(self, p: Params) -> Pair:
        first, second = gammaln(1 + 1 / p.shape), gammaln(1 + 2 / p.shape)
        # For a large shape the difference cancels, and its series does not.
        u = 1 / p.shape
        series = u * u * (pi**2 / 6 - u * (2.4041138063191885 - u * (3.788131317988984 - u * 6.22156653086022)))
        mean = p.scale * np.exp(first)
        return mean, mean**2 * np.expm1(np.where(p.shape > 500, series, second - 2 * first))

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "weibull_min", {"c": p.shape, "scale": p.scale}

    def starts(self, sample: Sample) -> list[Start]:
        known = {"scale": 1 / sample.known["shape"]} if "shape" in sample.known else {}
        flipped = Gumbel().starts(Sample(-np.log(sample.y), sample.bounds, sample.weights, known))[0]
        return [{"shape": 1 / flipped["scale"], "scale": np.exp(-flipped["loc"])}]
