"""The skew-normal family."""

from math import inf, pi

import numpy as np

from thetahat.engine.incomplete import both_tails
from thetahat.engine.quadrature import log_integral
from thetahat.engine.special import LOG_SQRT_2PI, log_ndtr
from thetahat.families.description import Pair, Params, Start, same
from thetahat.families.family import Family
from thetahat.families.sample import Held, Sample
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.types import Value


def _standard(z: Value, shape: Value) -> Value:
    skew = np.where(abs(shape) == inf, np.where(np.sign(shape) * z >= 0, 0, -inf), log_ndtr(shape * z))
    return -0.5 * z * z + skew + (np.log(2) - LOG_SQRT_2PI)


def _tilt(shape: Value) -> Value:
    return np.where(abs(shape) > 1e9, np.sign(shape), shape / np.sqrt(1 + shape * shape))


class SkewNormal(Family):
    """SkewNormal(loc, scale, shape): Azzalini's skew-normal. An infinite shape is a half-normal."""

    domains = {"loc": REAL, "scale": POSITIVE, "shape": REAL}
    limits = {"shape": (-inf, inf)}
    position = "loc", same, same
    several_peaks = True

    def log_density(self, y: Value, p: Params) -> Value:
        return _standard((y - p.loc) / p.scale, p.shape) - np.log(p.scale)

    def log_tails(self, y: Value, p: Params) -> Pair:
        z = (y - p.loc) / p.scale
        lower = z < 0.7 * _tilt(p.shape)  # near the median
        half = abs(p.shape) == inf
        tail = log_integral(_standard, z, np.where(lower, -inf, inf), [p.shape], needed=~half)
        half_tail = np.where(np.sign(p.shape) * z > 0, np.log(2) + log_ndtr(-abs(z)), 0)
        return both_tails(np.where(half, p.shape < 0, lower), np.where(half, half_tail, tail))

    def moments(self, p: Params) -> Pair:
        mean = np.sqrt(2 / pi) * _tilt(p.shape)
        return p.loc + p.scale * mean, p.scale**2 * (1 - mean**2)

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        angle = np.arctan(p.shape)
        folded, free = abs(rng.standard_normal(size)), rng.standard_normal(size)
        return p.loc + p.scale * (np.sin(angle) * folded + np.cos(angle) * free)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return ("skewnorm", {"a": p.shape, "loc": p.loc, "scale": p.scale}) if np.all(np.isfinite(p.shape)) else None

    def starts(self, sample: Sample) -> list[Start]:
        # Shape 0 is always a stationary point, so the starts keep to either side of it.
        centred = sample.y - sample.by_row(sample.mean)
        lean = np.where(sample.average(centred * centred * centred) < 0, -1, 1)
        found: list[Start] = []
        for size in (2, -1.5, 8):
            shape = sample.given("shape", size * lean)
            mean = np.sqrt(2 / pi) * np.sin(np.arctan(shape))
            scale = sample.sd / np.sqrt(1 - mean**2)
            found.append({"loc": sample.mean - scale * mean, "scale": scale, "shape": shape})
        for edge, limit in zip(sample.edges, (inf, -inf)):
            edge = sample.given("loc", edge)
            found.append({"loc": Held(edge), "scale": sample.deviation(edge), "shape": Held(limit)})
            if sample.censored_edges:  # the edge of the half-normal may then lie within an interval
                found.append(found[-1] | {"loc": edge - np.sign(limit) * 0.3 * sample.sd})
        return found
