"""The log-logistic family."""

from math import inf, pi

import numpy as np

from thetahat.engine.elementary import softplus
from thetahat.engine.special import log_ratio
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE
from thetahat.spec.types import Value


class LogLogistic(Family):
    """LogLogistic(shape, scale): the CDF is 1 / (1 + (y / scale)**-shape), so scale is the median."""

    domains = {"shape": POSITIVE, "scale": POSITIVE}
    traits = Traits(position=("scale", np.log, np.exp))

    def support(self, p: Params) -> Pair:
        return 0, inf

    def log_density(self, y: Value, p: Params) -> Value:
        return sum(self.log_tails(y, p)) + np.log(p.shape) - np.log(y)

    def log_tails(self, y: Value, p: Params) -> Pair:
        log_odds = p.shape * log_ratio(y, p.scale)
        return -softplus(-log_odds), -softplus(log_odds)

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        return p.scale * np.exp((log_cdf - log_sf) / p.shape)

    def moments(self, p: Params) -> Pair:
        angle = pi / p.shape
        mean = p.scale * angle / np.sin(angle)
        excess = np.where(angle < 1e-3, angle**2 / 3 * (1 + 0.4 * angle**2), np.tan(angle) / angle - 1)
        return np.where(p.shape > 1, mean, inf), np.where(p.shape > 2, mean**2 * excess, inf)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "fisk", {"c": p.shape, "scale": p.scale}

    def starts(self, sample: Sample) -> list[Start]:
        logs = sample.of(np.log(sample.y))
        return [{"shape": pi / np.sqrt(3) / logs.sd, "scale": np.exp(logs.mean)}]
