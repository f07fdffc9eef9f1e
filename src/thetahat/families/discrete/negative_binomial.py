"""The negative binomial family."""

from math import inf

import numpy as np

from thetahat.engine.incomplete import beta_tails
from thetahat.engine.special import beta_kernel
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.discrete.poisson import draw_poisson
from thetahat.families.family import Family
from thetahat.families.sample import Held, Sample
from thetahat.families.specification import LIMIT
from thetahat.spec.domains import POSITIVE
from thetahat.spec.types import Value


def _shares(p: Params) -> tuple[Value, Value, Value, Value]:
    """The probabilities of success and of failure in the underlying trials, and their logarithms."""
    total = p.mu + p.size
    return p.size / total, p.mu / total, -np.log1p(p.mu / p.size), -np.log1p(p.size / p.mu)


class NegativeBinomial(Family):
    """NegativeBinomial(mu, size): counts with variance mu + mu**2 / size. size = inf is the Poisson."""

    domains = {"mu": POSITIVE, "size": POSITIVE}
    traits = Traits(limits={"mu": (0,), "size": (inf,)}, discrete=True)

    def support(self, p: Params) -> Pair:
        return 0, inf

    def log_density(self, y: Value, p: Params) -> Value:
        shares = _shares(p)
        return np.where(y == 0, p.size * shares[2], beta_kernel(p.size, y, *shares) - np.log(y))

    def log_tails(self, y: Value, p: Params) -> Pair:
        return beta_tails(p.size, y + 1, *_shares(p))

    def moments(self, p: Params) -> Pair:
        return p.mu, p.mu + p.mu**2 / p.size

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        return draw_poisson(rng, rng.gamma(p.size, p.mu / p.size, size), size)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        if np.all(p.size >= LIMIT):
            return "poisson", {"mu": p.mu}
        return "nbinom", {"n": p.size, "p": p.size / (p.size + p.mu)}

    def starts(self, sample: Sample) -> list[Start]:
        mean = np.maximum(sample.mean, 0.5 / sample.count)
        return [
            {"mu": mean, "size": mean**2 / np.maximum(sample.sd**2 - mean, 0.05 * mean)},
            {"mu": mean, "size": Held(inf)},
        ]
