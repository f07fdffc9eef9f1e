"""The generalised Pareto family, for excesses over a threshold."""

from math import inf

import numpy as np

from thetahat.engine.elementary import log1mexp
from thetahat.families.continuous.gev import reduced, unreduced
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.types import Value


class GenPareto(Family):
    """GenPareto(scale, shape): P(Y > y) = (1 + shape * y / scale)**(-1 / shape). shape > 0 is the heavy tail."""

    domains = {"scale": POSITIVE, "shape": REAL}
    traits = Traits(
        closed=True,
        multimodal=True,
        unbounded="for shape < -1, as the upper end of the support nears the largest value",
    )

    def support(self, p: Params) -> Pair:
        return 0, np.where(p.shape < 0, -p.scale / p.shape, inf)

    def log_density(self, y: Value, p: Params) -> Value:
        return -(1 + p.shape) * reduced(y / p.scale, p.shape) - np.log(p.scale)

    def log_tails(self, y: Value, p: Params) -> Pair:
        log_sf = -reduced(y / p.scale, p.shape)
        return log1mexp(log_sf), log_sf

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        return p.scale * unreduced(-log_sf, p.shape)

    def moments(self, p: Params) -> Pair:
        mean = p.scale / (1 - p.shape)
        return np.where(p.shape < 1, mean, inf), np.where(p.shape < 0.5, mean**2 / (1 - 2 * p.shape), inf)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "genpareto", {"c": p.shape, "scale": p.scale}

    def starts(self, sample: Sample) -> list[Start]:
        typical = np.where(sample.median > 0, sample.median, sample.mean)
        shapes = [sample.given("shape", trial) for trial in (0.1, -0.4, 1.5)]
        scales = [typical * (shape + 1e-9) / np.expm1((shape + 1e-9) * np.log(2)) for shape in shapes]
        found = [
            {"scale": np.maximum(scale, -1.25 * shape * sample.maximum), "shape": shape}
            for scale, shape in zip(scales, shapes)
        ]
        if sample.is_small and "shape" not in sample.known:
            # A very heavy tail, with its scale set by the lowest row.
            found.append({"scale": np.where(sample.minimum > 0, 10 * sample.minimum, typical), "shape": 5.0})
        return found
