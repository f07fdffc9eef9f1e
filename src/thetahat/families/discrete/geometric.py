"""The geometric family."""

from math import inf

import numpy as np

from thetahat.engine.elementary import log1mexp
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import PROBABILITY
from thetahat.spec.types import Value


class Geometric(Family):
    """Geometric(p): the number of trials up to and including the first success, so from 1."""

    domains = {"p": PROBABILITY}
    traits = Traits(limits={"p": (1,)}, discrete=True, sufficient={"y": lambda y: y}, natural_exponential=True)

    def support(self, p: Params) -> Pair:
        return 1, inf

    def log_density(self, y: Value, p: Params) -> Value:
        return np.log(p.p) + np.where(y == 1, 0, (y - 1) * np.log1p(-p.p))

    def log_tails(self, y: Value, p: Params) -> Pair:
        log_sf = y * np.log1p(-p.p)
        return log1mexp(log_sf), log_sf

    def moments(self, p: Params) -> Pair:
        return 1 / p.p, (1 - p.p) / p.p**2

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        return rng.geometric(p.p, size)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "geom", {"p": p.p}

    def starts(self, sample: Sample) -> list[Start]:
        return [{"p": 1 / np.maximum(sample.mean, 1 + 0.5 / sample.count)}]
