"""The inverse Gaussian family."""

from math import inf

import numpy as np

from thetahat.engine.incomplete import both_tails
from thetahat.engine.special import LOG_SQRT_2PI, erfcx
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE
from thetahat.spec.types import Value


class InverseGaussian(Family):
    """InverseGaussian(mu, lam): the mean is mu and the variance mu**3 / lam."""

    domains = {"mu": POSITIVE, "lam": POSITIVE}
    traits = Traits(sufficient={"y": lambda y: y, "1 / y": np.reciprocal}, carrier=np.log, limits={"mu": (inf,)})

    def support(self, p: Params) -> Pair:
        return 0, inf

    def log_density(self, y: Value, p: Params) -> Value:
        return 0.5 * np.log(p.lam) - LOG_SQRT_2PI - 1.5 * np.log(y) - 0.5 * p.lam * ((y - p.mu) / p.mu) ** 2 * (1 / y)

    def log_tails(self, y: Value, p: Params) -> Pair:
        # Both terms of the textbook formula share the factor exp(-near**2), which would underflow.
        root = np.sqrt(0.5 * p.lam / y)
        near, far = root * ((y - p.mu) / p.mu), root * ((y + p.mu) / p.mu)
        lower = near < 0
        scaled = erfcx(abs(near)) + np.where(lower, 1, -1) * erfcx(far)
        return both_tails(lower, np.log(0.5 * scaled) - near * near)

    def moments(self, p: Params) -> Pair:
        return p.mu, p.mu**3 / p.lam

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        # The smaller root of Michael, Schucany and Haas's equation, in a form that does not cancel.
        half = 0.5 * p.mu / p.lam * rng.standard_normal(size) ** 2
        ratio = 1 + half + np.sqrt(half * (2 + half))
        return np.where(rng.random(size) * (1 + ratio) < ratio, p.mu / ratio, p.mu * ratio)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "invgauss", {"mu": p.mu / p.lam, "scale": p.lam}

    def starts(self, sample: Sample) -> list[Start]:
        mean = sample.by_row(sample.given("mu", sample.mean))
        return [{"mu": sample.mean, "lam": 1 / sample.average(((sample.y - mean) / mean) ** 2 / sample.y)}]
