"""The uniform family."""

import numpy as np

from thetahat.engine.incomplete import both_tails
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Held, Sample
from thetahat.spec.domains import REAL
from thetahat.spec.joint_domains import Ordered
from thetahat.spec.types import Value


class Uniform(Family):
    """Uniform(low, high)."""

    domains = {"low": REAL, "high": REAL}
    joint_domains = (Ordered(("low", "high"), "low < high", span=True),)
    traits = Traits(closed=True)

    def support(self, p: Params) -> Pair:
        return p.low, p.high

    def log_density(self, y: Value, p: Params) -> Value:
        return -np.log(p.high - p.low)

    def log_tails(self, y: Value, p: Params) -> Pair:
        below, above = (y - p.low) / (p.high - p.low), (p.high - y) / (p.high - p.low)
        return both_tails(below < 0.5, np.log(np.where(below < 0.5, below, above)))

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        width = p.high - p.low
        return np.where(log_cdf < log_sf, p.low + width * np.exp(log_cdf), p.high - width * np.exp(log_sf))

    def moments(self, p: Params) -> Pair:
        return 0.5 * (p.low + p.high), (p.high - p.low) ** 2 / 12

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "uniform", {"loc": p.low, "scale": p.high - p.low}

    def starts(self, sample: Sample) -> list[Start]:
        room = 0.1 * sample.width
        return [
            {"low": Held(sample.edges[0]), "high": Held(sample.edges[1])},
            {"low": sample.minimum - room, "high": sample.maximum + room},
        ]
