"""The binomial family."""

import numpy as np

from thetahat.engine.incomplete import beta_tails
from thetahat.engine.special import beta_kernel
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Sample, off_the_ends
from thetahat.spec.domains import PROBABILITY
from thetahat.spec.types import Value


def log_binomial(y: Value, n: Value, p: Value, q: Value, log_p: Value, log_q: Value) -> Value:
    inner = beta_kernel(y, n - y, p, q, log_p, log_q) + np.log(n / (y * (n - y)))
    return np.where(n == 0, 0, np.where(y == 0, n * log_q, np.where(y == n, n * log_p, inner)))


class Trials(Family, register=False):
    """Successes in n trials."""

    required = ("n",)
    traits = Traits(discrete=True, counts=("n",))

    def support(self, p: Params) -> Pair:
        return 0, p.n


class Binomial(Trials):
    """Binomial(n, p): successes in n trials. n is always given."""

    domains = {"p": PROBABILITY}
    traits = Trials.traits._replace(limits={"p": (0, 1)}, sufficient={"y": lambda y: y}, natural_exponential=True)

    def log_density(self, y: Value, p: Params) -> Value:
        return log_binomial(y, p.n, p.p, 1 - p.p, np.log(p.p), np.log1p(-p.p))

    def log_tails(self, y: Value, p: Params) -> Pair:
        upper, lower = beta_tails(y + 1, p.n - y, p.p, 1 - p.p, np.log(p.p), np.log1p(-p.p))
        return lower, upper

    def moments(self, p: Params) -> Pair:
        return p.n * p.p, p.n * p.p * (1 - p.p)

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        return rng.binomial(p.n.astype(np.int64), p.p, size)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "binom", {"n": p.n.astype(np.int64), "p": p.p}

    def starts(self, sample: Sample) -> list[Start]:
        return [{"p": off_the_ends(sample.mean / sample.known["n"], sample.count * sample.known["n"])}]
