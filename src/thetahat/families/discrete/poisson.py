"""The Poisson family."""

from math import inf

import numpy as np

from thetahat.engine.incomplete import gamma_tails
from thetahat.engine.special import gamma_kernel, log_ratio
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE
from thetahat.spec.types import Value


def draw_poisson(rng: np.random.Generator, rate: Value, size: tuple[int, ...]) -> Value:
    # NumPy refuses rates near 2**63, where a count is normal to every digit.
    counts = rng.poisson(np.minimum(rate, 1e15), size)
    return np.where(rate > 1e15, np.round(rate + (counts - 1e15) * np.sqrt(rate / 1e15)), counts)


class Poisson(Family):
    """Poisson(rate): counts with mean rate."""

    domains = {"rate": POSITIVE}
    traits = Traits(limits={"rate": (0,)}, discrete=True, sufficient={"y": lambda y: y}, natural_exponential=True)

    def support(self, p: Params) -> Pair:
        return 0, inf

    def log_density(self, y: Value, p: Params) -> Value:
        positive = gamma_kernel(y, log_ratio(p.rate, y), (p.rate - y) * (1 / y)) - np.log(y)
        return np.where(y == 0, -p.rate, positive)

    def log_tails(self, y: Value, p: Params) -> Pair:
        upper, lower = gamma_tails(y + 1, p.rate / (y + 1), log_ratio(p.rate, y + 1))
        return lower, upper

    def moments(self, p: Params) -> Pair:
        return p.rate, p.rate

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        return draw_poisson(rng, p.rate, size)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "poisson", {"mu": p.rate}

    def starts(self, sample: Sample) -> list[Start]:
        return [{"rate": np.maximum(sample.mean, 0.5 / sample.count)}]
