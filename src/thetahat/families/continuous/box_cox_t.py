"""The Box-Cox t family of Rigby and Stasinopoulos (2006), for centile charts.

z = ((y / mu)**nu - 1) / (nu * sigma) has Student's t distribution, cut off where y would be negative: at a distance
of 1 / (sigma * |nu|) from zero, on the side opposite to the sign of nu.
"""

from functools import reduce
from math import inf

import numpy as np

from thetahat.engine.elementary import log1mexp, logaddexp
from thetahat.engine.incomplete import both_tails
from thetahat.engine.quadrature import gauss_rule
from thetahat.engine.special import log_ratio
from thetahat.families.continuous.gev import unreduced
from thetahat.families.continuous.student_t import StudentT
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Held, Sample
from thetahat.families.specification import LIMIT
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.types import Value

_T = StudentT()


def _standard(p: Params) -> Params:
    return Params(loc=0, scale=1, df=p.tau)


def _cut(p: Params) -> tuple[Value, Value, Value]:
    """The distance to the cut, and the logarithms of the probabilities that the t loses and keeps."""
    nearness = p.sigma * abs(p.nu)
    absent = nearness < 1 / LIMIT
    distance = 1 / np.where(absent, 1 / LIMIT, nearness)
    lost, kept = _T.log_tails(-distance, _standard(p))
    return distance, np.where(absent, -inf, lost), np.where(absent, 0, kept)


class BoxCoxT(Family):
    """BoxCoxT(mu, sigma, nu, tau): ((y / mu)**nu - 1) / (nu * sigma) is t with tau degrees of freedom."""

    domains = {"mu": POSITIVE, "sigma": POSITIVE, "nu": REAL, "tau": POSITIVE}
    traits = Traits(
        limits={"sigma": (), "tau": (inf,)},
        position=("mu", np.log, np.exp),
        multimodal=True,
        unbounded="as sigma and tau shrink to 0 with mu on an observation",
    )

    def support(self, p: Params) -> Pair:
        return 0, inf

    def log_density(self, y: Value, p: Params) -> Value:
        x = log_ratio(y, p.mu)
        of_z = _T.log_density(unreduced(x, p.nu) / p.sigma, _standard(p))
        return of_z + p.nu * x - np.log(y) - (np.log(p.sigma) + _cut(p)[2])

    def log_tails(self, y: Value, p: Params) -> Pair:
        x, (distance, lost, kept) = log_ratio(y, p.mu), _cut(p)
        # With z reversed for a negative nu, the cut is always below it.
        below, above = _T.log_tails(np.where(p.nu < 0, -1, 1) * unreduced(x, p.nu) / p.sigma, _standard(p))
        # Next to the cut the two tails cancel, so the density is integrated over the gap between them.
        log_gap = p.nu * x + np.log(distance)
        heights = [
            np.log(weight) + _T.log_density(node * np.exp(log_gap) - distance, _standard(p))
            for node, weight in gauss_rule(3)
        ]
        inner = np.where(below - lost < 1e-3, log_gap + reduce(logaddexp, heights), below + log1mexp(lost - below))
        lower, upper = both_tails(inner < above, np.where(inner < above, inner, above) - kept)
        return np.where(p.nu < 0, upper, lower), np.where(p.nu < 0, lower, upper)

    def moments(self, p: Params) -> Pair:
        # P(Y > y) falls as y to the power of minus this, and moments exist below it.
        order = np.where(p.nu < 0, -p.nu, np.where(p.tau < LIMIT, p.nu * p.tau, inf))
        mean, variance = super().moments(p)
        return np.where(order > 1, mean, inf), np.where(order > 2, variance, inf)

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        sigma, nu, tau = (np.broadcast_to(p[name], size) for name in ("sigma", "nu", "tau"))
        spread, again = np.empty(size), np.ones(size, bool)
        while again.any():  # at least half of the values are kept each time
            spread[again] = sigma[again] * rng.standard_t(tau[again])
            again = np.asarray(nu * spread <= -1)
        return p.mu * np.exp(np.where(nu == 0, spread, np.log1p(nu * spread) / np.where(nu == 0, 1, nu)))

    def starts(self, sample: Sample) -> list[Start]:
        logs = sample.of(np.log(sample.y))
        centre, sigma = np.exp(logs.median), 1.3 * logs.half_iqr
        # The power that makes the outer deciles symmetric, to first order.
        low, high = logs.quantile(0.1) - logs.median, logs.quantile(0.9) - logs.median
        lean = np.clip(-2 * (low + high) * sigma / (low**2 + high**2 + 1e-9 * sigma**2), -0.5, 0.5)
        return [
            {"mu": centre, "sigma": sigma, "nu": lean / sigma, "tau": 6},
            {"mu": np.exp(logs.mean), "sigma": logs.sd, "nu": 0, "tau": Held(inf)},
            # There can be further peaks where much of the t is cut off.
            *({"mu": centre, "sigma": sigma, "nu": side / sigma, "tau": 3} for side in (0.7, -0.7)),
        ]
