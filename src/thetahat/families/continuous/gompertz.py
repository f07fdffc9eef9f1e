"""The Gompertz family, for lifetimes whose hazard grows exponentially."""

from math import inf, pi, sqrt

import numpy as np

from thetahat.engine.elementary import log1mexp
from thetahat.families.continuous.gev import reduced, unreduced
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.joint_domains import Reparameterised
from thetahat.spec.types import Value


def _total_hazard(y: Value, p: Params) -> Value:
    """rate * (exp(shape * y) - 1) / shape, also where a tiny rate meets an exponential that would overflow."""
    return np.exp(np.log(p.rate) + p.shape * y) * unreduced(y, -p.shape)


class _LogRate(Reparameterised):
    """log(rate) is about -shape * mean, which can pass the range of a log link for values far from zero."""

    coordinates = (REAL,)
    to_parameters = staticmethod(lambda log_rate: (np.exp(log_rate),))
    from_parameters = staticmethod(lambda rate: (np.log(rate),))


class Gompertz(Family):
    """Gompertz(shape, rate): the hazard is rate * exp(shape * y). shape = 0 is the exponential."""

    domains = {"shape": POSITIVE, "rate": POSITIVE}
    traits = Traits(limits={"shape": (0,)}, closed=True)
    joint_domains = (_LogRate(("rate",)),)

    def support(self, p: Params) -> Pair:
        return 0, inf

    def log_density(self, y: Value, p: Params) -> Value:
        return np.log(p.rate) + p.shape * y - _total_hazard(y, p)

    def log_tails(self, y: Value, p: Params) -> Pair:
        log_sf = -_total_hazard(y, p)
        return log1mexp(log_sf), log_sf

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        return reduced(-log_sf / p.rate, p.shape)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        if np.all(p.shape == 0):
            return "expon", {"scale": 1 / p.rate}
        return ("gompertz", {"c": p.rate / p.shape, "scale": 1 / p.shape}) if np.all(p.shape > 0) else None

    def starts(self, sample: Sample) -> list[Start]:
        # Far from zero it is a reversed Gumbel of scale 1 / shape; where sd reaches the mean, an exponential.
        steepness = pi / sqrt(6) * np.maximum(1 - sample.sd / sample.mean, 0.05) / sample.sd
        shape = sample.given("shape", np.minimum(steepness, 50 / sample.maximum)) + 1e-9 / sample.mean
        rate = shape / sample.average(np.expm1(sample.by_row(shape) * sample.y))  # the best for this shape
        return [{"shape": shape, "rate": rate}]
