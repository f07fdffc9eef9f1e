"""The negative binomial family whose variance is proportional to its mean."""

from math import inf

import numpy as np

from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.discrete.negative_binomial import NegativeBinomial
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.families.specification import LIMIT
from thetahat.spec.domains import POSITIVE
from thetahat.spec.types import Value

_BY_SIZE = NegativeBinomial()


def _by_size(p: Params) -> Params:
    """The same distribution as a NegativeBinomial. With a mean of 0, any size will do."""
    return Params(mu=p.mu, size=np.where(p.mu > 0, p.mu, 1) / np.where(p.phi > 0, p.phi, 1 / LIMIT))


class NegativeBinomial1(Family):
    """NegativeBinomial1(mu, phi): counts with variance mu * (1 + phi). phi = 0 is the Poisson."""

    domains = {"mu": POSITIVE, "phi": POSITIVE}
    traits = Traits(limits={"mu": (0,), "phi": (0,)}, discrete=True)

    def support(self, p: Params) -> Pair:
        return 0, inf

    def log_density(self, y: Value, p: Params) -> Value:
        return _BY_SIZE.log_density(y, _by_size(p))

    def log_tails(self, y: Value, p: Params) -> Pair:
        return _BY_SIZE.log_tails(y, _by_size(p))

    def moments(self, p: Params) -> Pair:
        return p.mu, p.mu * (1 + p.phi)

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        return _BY_SIZE.draw(rng, _by_size(p), size)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return ("poisson", {"mu": p.mu}) if np.all(p.phi == 0) else _BY_SIZE.scipy_form(_by_size(p))

    def starts(self, sample: Sample) -> list[Start]:
        mean = np.maximum(sample.mean, 0.5 / sample.count)
        return [{"mu": mean, "phi": np.maximum(sample.sd**2 / mean - 1, 0.05)}]
