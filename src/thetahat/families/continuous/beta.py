"""The beta family, by shapes and by mean."""

import numpy as np

from thetahat.engine.elementary import expit
from thetahat.engine.incomplete import beta_tails
from thetahat.engine.special import beta_kernel
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE, PROBABILITY
from thetahat.spec.joint_domains import Reparameterised
from thetahat.spec.types import Value


class OddsAndTotal(Reparameterised):
    """a / b and a + b, for any family with two such shapes."""

    coordinates = POSITIVE, POSITIVE
    to_parameters = staticmethod(lambda odds, total: (total * expit(np.log(odds)), total * expit(-np.log(odds))))
    from_parameters = staticmethod(lambda a, b: (a / b, a + b))


class _Beta(Family, register=False):
    traits = Traits(sufficient={"log(y)": np.log, "log(1 - y)": lambda y: np.log1p(-y)})

    def _shapes(self, p: Params) -> Pair:
        raise NotImplementedError

    def support(self, p: Params) -> Pair:
        return 0, 1

    def log_density(self, y: Value, p: Params) -> Value:
        return beta_kernel(*self._shapes(p), y, 1 - y, np.log(y), np.log1p(-y)) - np.log(y) - np.log1p(-y)

    def log_tails(self, y: Value, p: Params) -> Pair:
        return beta_tails(*self._shapes(p), y, 1 - y, np.log(y), np.log1p(-y))

    def moments(self, p: Params) -> Pair:
        a, b = self._shapes(p)
        return a / (a + b), a / (a + b) * b / (a + b) / (a + b + 1)

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        return rng.beta(*self._shapes(p), size)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "beta", dict(zip("ab", self._shapes(p)))

    def starts(self, sample: Sample) -> list[Start]:
        mean, rest = sample.mean, sample.average(1 - sample.y)
        total = np.maximum(mean * rest / sample.sd**2 - 1, 0.01)
        return [{"a": mean * total, "b": rest * total, "mu": mean, "phi": total}]


class Beta(_Beta):
    """Beta(a, b): the density is proportional to y**(a - 1) * (1 - y)**(b - 1)."""

    domains = {"a": POSITIVE, "b": POSITIVE}
    joint_domains = (OddsAndTotal(("a", "b")),)

    def _shapes(self, p: Params) -> Pair:
        return p.a, p.b


class BetaMean(_Beta):
    """BetaMean(mu, phi): Beta(a=mu * phi, b=(1 - mu) * phi)."""

    domains = {"mu": PROBABILITY, "phi": POSITIVE}

    def _shapes(self, p: Params) -> Pair:
        return p.mu * p.phi, (1 - p.mu) * p.phi
