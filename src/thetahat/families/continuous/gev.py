"""The generalised extreme value family."""

from math import inf, pi

import numpy as np

from thetahat.engine.special import exprel, gammaln, log1p_ratio
from thetahat.families.continuous.gumbel import log_exponential_cdf
from thetahat.families.description import Pair, Params, Start, Traits, same
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.types import Value


def reduced(z: Value, shape: Value) -> Value:
    """log(1 + shape * z) / shape, which is z at shape 0."""
    return z * log1p_ratio(shape * z)


def unreduced(value: Value, shape: Value) -> Value:
    return value * exprel(shape * value)


class GEV(Family):
    """GEV(loc, scale, shape): the CDF is exp(-(1 + shape * z)**(-1 / shape)). shape > 0 is the heavy tail."""

    domains = {"loc": REAL, "scale": POSITIVE, "shape": REAL}
    traits = Traits(
        position=("loc", same, same),
        multimodal=True,
        unbounded="for shape < -1, as the upper end of the support nears the largest value",
    )

    def support(self, p: Params) -> Pair:
        end = p.loc - p.scale / p.shape
        return np.where(p.shape > 0, end, -inf), np.where(p.shape < 0, end, inf)

    def log_density(self, y: Value, p: Params) -> Value:
        gumbel = reduced((y - p.loc) / p.scale, p.shape)
        return -(1 + p.shape) * gumbel - np.exp(-gumbel) - np.log(p.scale)

    def log_tails(self, y: Value, p: Params) -> Pair:
        gumbel = reduced((y - p.loc) / p.scale, p.shape)
        return -np.exp(-gumbel), log_exponential_cdf(-gumbel)

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        return p.loc + p.scale * unreduced(-np.log(-log_cdf), p.shape)

    def moments(self, p: Params) -> Pair:
        # gammaln(1 - x) / x and (gammaln(1 - 2x) - 2 gammaln(1 - x)) / x**2, by series where they cancel.
        x, zeta = p.shape, (1.2020569031595942, pi**4 / 90, 1.03692775514337)
        first = np.euler_gamma + x * (pi**2 / 12 + x * (zeta[0] / 3 + x * zeta[1] / 4))
        second = pi**2 / 6 + x * (2 * zeta[0] + x * (3.5 * zeta[1] + x * 6 * zeta[2]))
        first = np.where(abs(x) < 2e-3, first, gammaln(1 - x) / x)
        second = np.where(abs(x) < 2e-3, second, (gammaln(1 - 2 * x) - 2 * gammaln(1 - x)) / x**2)
        variance = p.scale**2 * np.exp(2 * x * first) * unreduced(second, x * x)
        return np.where(x < 1, p.loc + p.scale * unreduced(first, x), inf), np.where(x < 0.5, variance, inf)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "genextreme", {"c": -p.shape, "loc": p.loc, "scale": p.scale}

    def starts(self, sample: Sample) -> list[Start]:
        found = []
        for trial in (0.1, -0.35, 0.8, 2.0):
            shape = sample.given("shape", trial)
            low, middle, high = (
                np.expm1(-(shape + 1e-9) * np.log(-np.log(q))) / (shape + 1e-9) for q in (0.25, 0.5, 0.75)
            )
            # Wide enough that the support holds every row with room to spare.
            reach = np.maximum(shape * (sample.median - sample.minimum), shape * (sample.median - sample.maximum))
            scale = np.maximum(2 * sample.half_iqr / (high - low), 1.25 * reach / (1 + shape * middle))
            found.append({"loc": sample.median - scale * middle, "scale": scale, "shape": shape})
        if sample.is_small and "shape" not in sample.known:
            # A very heavy tail, with its narrow peak on the lowest few rows.
            scale = 0.03 * sample.half_iqr
            found.append({"loc": sample.edges[0] + 0.24 * scale, "scale": scale, "shape": 3.0})
        return found
