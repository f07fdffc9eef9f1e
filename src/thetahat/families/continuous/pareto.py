"""The Pareto family, of type I."""

from math import inf

import numpy as np

from thetahat.engine.elementary import log1mexp
from thetahat.engine.special import log_ratio
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Held, Sample
from thetahat.spec.domains import POSITIVE
from thetahat.spec.types import Value


class Pareto(Family):
    """Pareto(shape, scale): P(Y > y) = (scale / y)**shape for y >= scale."""

    domains = {"shape": POSITIVE, "scale": POSITIVE}
    traits = Traits(position=("scale", np.log, np.exp), closed=True)

    def support(self, p: Params) -> Pair:
        return p.scale, inf

    def log_density(self, y: Value, p: Params) -> Value:
        return np.log(p.shape) - np.log(y) - p.shape * log_ratio(y, p.scale)

    def log_tails(self, y: Value, p: Params) -> Pair:
        log_sf = -p.shape * log_ratio(y, p.scale)
        return log1mexp(log_sf), log_sf

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        return p.scale * np.exp(-log_sf / p.shape)

    def moments(self, p: Params) -> Pair:
        mean = p.scale * p.shape / (p.shape - 1)
        return np.where(p.shape > 1, mean, inf), np.where(p.shape > 2, mean**2 / (p.shape * (p.shape - 2)), inf)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "pareto", {"b": p.shape, "scale": p.scale}

    def starts(self, sample: Sample) -> list[Start]:
        scale = sample.given("scale", sample.minimum)
        excess = sample.average(np.log(sample.y / sample.by_row(scale)))
        inside = scale * np.exp(-excess / np.sqrt(sample.count))
        return [{"shape": 1 / excess, "scale": Held(sample.edges[0])}, {"shape": 1 / excess, "scale": inside}]
