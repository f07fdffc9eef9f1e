"""The beta-binomial family."""

import numpy as np

from thetahat.engine.special import log_rising_excess
from thetahat.families.continuous.beta import OddsAndTotal
from thetahat.families.description import Pair, Params, Start
from thetahat.families.discrete.binomial import Trials, log_binomial
from thetahat.families.sample import Sample, off_the_ends
from thetahat.spec.domains import POSITIVE
from thetahat.spec.types import Value


class BetaBinomial(Trials):
    """BetaBinomial(n, a, b): a binomial whose p is drawn from Beta(a, b) for each row. n is always given."""

    domains = {"a": POSITIVE, "b": POSITIVE}
    joint_domains = (OddsAndTotal(("a", "b")),)

    def log_density(self, y: Value, p: Params) -> Value:
        total = p.a + p.b
        binomial = log_binomial(y, p.n, p.a / total, p.b / total, -np.log1p(p.b / p.a), -np.log1p(p.a / p.b))
        return binomial + log_rising_excess(p.a, y) + log_rising_excess(p.b, p.n - y) - log_rising_excess(total, p.n)

    def moments(self, p: Params) -> Pair:
        total = p.a + p.b
        return p.n * p.a / total, p.n * (p.a / total) * (p.b / total) * (total + p.n) / (total + 1)

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        return rng.binomial(p.n.astype(np.int64), rng.beta(p.a, p.b, size))

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        if np.all(p.a + p.b > 1e30):
            return "binom", {"n": p.n.astype(np.int64), "p": p.a / (p.a + p.b)}
        return "betabinom", {"n": p.n.astype(np.int64), "a": p.a, "b": p.b}

    def starts(self, sample: Sample) -> list[Start]:
        n = sample.known["n"]
        share = off_the_ends(sample.mean / n, sample.count * n)
        correlation = (sample.sd**2 / (n * share * (1 - share)) - 1) / np.maximum(n - 1, 1)
        total = 1 / np.clip(correlation, 0.05 / n, 0.9) - 1
        return [{"a": share * total, "b": (1 - share) * total}]
