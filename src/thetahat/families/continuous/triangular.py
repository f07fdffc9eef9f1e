"""The triangular family."""

import numpy as np

from thetahat.engine.incomplete import both_tails
from thetahat.families.description import Boundaries, Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import REAL
from thetahat.spec.joint_domains import Ordered
from thetahat.spec.types import Value


class Triangular(Family):
    """Triangular(low, mode, high)."""

    domains = {"low": REAL, "mode": REAL, "high": REAL}
    joint_domains = (Ordered(("low", "mode", "high"), "low <= mode <= high and low < high", span=True),)
    traits = Traits(closed=True)

    @property
    def main(self) -> str:
        return "mode"

    def support(self, p: Params) -> Pair:
        return p.low, p.high

    def log_density(self, y: Value, p: Params) -> Value:
        rising, falling = np.log(y - p.low) - np.log(p.mode - p.low), np.log(p.high - y) - np.log(p.high - p.mode)
        return np.where(y < p.mode, rising, np.where(y > p.mode, falling, 0)) + np.log(2 / (p.high - p.low))

    def boundaries(self, y: Value, p: Params) -> Boundaries:
        return super().boundaries(y, p)._replace(nonsmooth=[y - p.mode])

    def log_tails(self, y: Value, p: Params) -> Pair:
        rising = y < p.mode
        near, side = np.where(rising, y - p.low, p.high - y), np.where(rising, p.mode - p.low, p.high - p.mode)
        return both_tails(rising, 2 * np.log(near) - np.log(side) - np.log(p.high - p.low))

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        width = p.high - p.low
        rising = p.low + np.sqrt(width * (p.mode - p.low)) * np.exp(0.5 * log_cdf)
        falling = p.high - np.sqrt(width * (p.high - p.mode)) * np.exp(0.5 * log_sf)
        return np.where(np.exp(log_cdf) * width < p.mode - p.low, rising, falling)

    def moments(self, p: Params) -> Pair:
        left, right = p.mode - p.low, p.high - p.mode
        return p.mode + (right - left) / 3, (left * left + left * right + right * right) / 18

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "triang", {"c": (p.mode - p.low) / (p.high - p.low), "loc": p.low, "scale": p.high - p.low}

    def starts(self, sample: Sample) -> list[Start]:
        mode, room = sample.given("mode", sample.median), sample.width / np.sqrt(sample.count)
        return [
            {
                "low": np.minimum(sample.minimum, mode) - room,
                "mode": mode,
                "high": np.maximum(sample.maximum, mode) + room,
            }
        ]
