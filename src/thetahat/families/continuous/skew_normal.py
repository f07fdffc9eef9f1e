"""The skew-normal family."""

from math import inf, pi

import numpy as np

from thetahat.engine.elementary import log1mexp, logaddexp
from thetahat.engine.incomplete import both_tails
from thetahat.engine.quadrature import gauss_rule
from thetahat.engine.routine import routine
from thetahat.engine.special import LOG_SQRT_2PI, erf, erfcx, log1p_square, log_ndtr
from thetahat.families.description import Pair, Params, Start, Traits, same
from thetahat.families.family import Family
from thetahat.families.sample import Held, Sample
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.types import Value


def _standard(z: Value, shape: Value) -> Value:
    skew = np.where(abs(shape) == inf, np.where(np.sign(shape) * z >= 0, 0, -inf), log_ndtr(shape * z))
    return -0.5 * z * z + skew + (np.log(2) - LOG_SQRT_2PI)


def _tilt(shape: Value) -> Value:
    return np.where(abs(shape) > 1e9, np.sign(shape), shape / np.sqrt(1 + shape * shape))


def _log_light_tail(distance: Value, steepness: Value) -> Value:
    """Beyond this distance on the side that the shape leans away from: a normal tail times a slowly changing factor."""
    start = np.sqrt(distance**2 + (distance * steepness) ** 2)
    width = 76 / (start + np.sqrt(start * start + 76))  # over which the normal factor falls by exp(-38)
    total = sum(
        weight
        * np.exp(-width * node * (start + 0.5 * width * node))
        * erfcx((start + width * node) * _tilt(steepness) * 0.5**0.5)
        for node, weight in gauss_rule(28)
    )
    tail = np.log(total * width) - 0.5 * (start * start + log1p_square(steepness)) - LOG_SQRT_2PI
    return np.where(start < 1e150, tail, -inf)


def _cdf_slopes(log_cdf: Value, z: Value, shape: Value) -> list[Value]:
    in_shape = -np.exp(-0.5 * (z * z + (z * shape) ** 2) - log1p_square(shape) - log_cdf) / pi
    return [np.exp(_standard(z, shape) - log_cdf), np.where(abs(shape) == inf, 0, in_shape)]


@routine(partials=_cdf_slopes)
def _log_skew_cdf(z: Value, shape: Value) -> Value:
    """For z up to about the median. The tails of two opposite shapes add up to that of a half-normal."""
    light, half = _log_light_tail(abs(z), abs(shape)), np.log(2) + log_ndtr(z)
    heavy = np.where(light == -inf, half, half + log1mexp(light - half))
    return np.where(z > 0, logaddexp(np.log(erf(z * 0.5**0.5)), light), np.where(shape < 0, heavy, light))


class SkewNormal(Family):
    """SkewNormal(loc, scale, shape): Azzalini's skew-normal. An infinite shape is a half-normal."""

    domains = {"loc": REAL, "scale": POSITIVE, "shape": REAL}
    traits = Traits(limits={"shape": (-inf, inf)}, position=("loc", same, same), multimodal=True)

    def log_density(self, y: Value, p: Params) -> Value:
        return _standard((y - p.loc) / p.scale, p.shape) - np.log(p.scale)

    def log_tails(self, y: Value, p: Params) -> Pair:
        z = (y - p.loc) / p.scale
        lower = z < 0.7 * _tilt(p.shape)  # near the median
        side = np.where(lower, 1, -1)
        return both_tails(lower, _log_skew_cdf(side * z, side * p.shape))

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
        for size in (2, -1.5, 8, 0.6, 30, -12)[: 6 if sample.is_small else 3]:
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
