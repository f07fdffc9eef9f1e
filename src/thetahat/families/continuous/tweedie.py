"""The Tweedie family with a power between 1 and 2: the sum of a Poisson number of gamma values.

The number has mean mu**r / (phi * r), where r = 2 - power, and each value has shape a = r / (power - 1). The density
and the tails are sums over that number. Their terms peak near m = y**r / (phi * r), as Dunn and Smyth (2005) show.
"""

from collections.abc import Callable
from math import inf, nan

import numpy as np

from thetahat.engine.elementary import log1mexp, logaddexp
from thetahat.engine.incomplete import both_tails
from thetahat.engine.routine import Loop, routine
from thetahat.engine.special import LOG_SQRT_2PI, gamma_kernel, log_ratio, log_shortfall, stirling_error
from thetahat.families.continuous.gen_gamma import exp_remainder, log_gamma_tails
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.discrete.poisson import draw_poisson
from thetahat.families.family import Family
from thetahat.families.sample import Held, Sample
from thetahat.families.specification import LIMIT
from thetahat.spec.domains import POSITIVE, Between
from thetahat.spec.types import Value

_NEGLIGIBLE = -36  # the logarithm of a term's share in a sum that it cannot change
_NODES_PER_SD = 1.6  # the trapezoid rule's error on a bell curve is exp(-2 (pi * nodes)**2)
_MAX_TERMS = 2000  # each way. Only a tail at a power within 1e-4 of 1 can need more, and it is then NaN


def _log_series(term: Callable[[Value, Value], Value], m: Value, a: Value) -> Loop:
    """The logarithm of the sum over j = 1, 2, ... of exp(term(j, m - j)), taken outwards from the peak.

    The peak has a variance of m / (1 + a). If it is wide and clear of zero, the sum equals an integral to every digit,
    and about 30 nodes give that however large m is.
    """
    spacing = np.sqrt(m / (1 + a)) / _NODES_PER_SD
    wide = (spacing > 1) & (m > 40)
    spacing, centre = np.where(wide, spacing, 1), np.where(wide, m, np.maximum(np.floor(m + 0.5), 1))

    def step(total: Value, k: Value) -> tuple[list[Value], Value]:
        value = term(centre + k * spacing, np.where(wide, 0, m - centre) - k * spacing)
        total = np.where(abs(k) < _MAX_TERMS, logaddexp(total, value), nan)
        matters = value - total > _NEGLIGIBLE + 1e-15 * abs(total)
        following = np.where(k < 0, k - 1, np.where(matters, k + 1, -1))
        return [total, following], (matters | (k >= 0)) & (centre + following * spacing > 0.5)

    return Loop([-inf, 0], step, lambda total, _: total + np.log(spacing))


@routine()
def _log_tweedie_peak(log_m: Value, a: Value) -> Loop:
    """log(y f(y)) when the mean is y. Each term is a Poisson probability times a gamma density, in Stirling's form."""
    m, constant = np.exp(log_m), 0.5 * np.log(a) - 2 * LOG_SQRT_2PI

    def term(j: Value, gap: Value) -> Value:
        errors = stirling_error(j) + stirling_error(j * a)
        return (1 + a) * j * log_shortfall(np.log(m / j), gap / j) - errors + constant

    return _log_series(term, m, a)


@routine()
def _log_tweedie_tail(log_m: Value, a: Value, x: Value, lower: Value) -> Loop:
    """log P(0 < Y <= y) or log P(Y > y), where x = log(mu / y). A term is a Poisson probability times a gamma tail."""
    m, rise, fall = np.exp(log_m), x * (a / (1 + a)), x / (1 + a)

    def term(j: Value, gap: Value) -> Value:
        log_share = np.log(m / j)
        chance = gamma_kernel(j, log_share + rise, (m * np.expm1(rise) + gap) / j) - np.log(j)
        root = np.sqrt(j * a)
        return chance + np.where(lower, *log_gamma_tails((log_share - fall) * root, 1 / root))

    return _log_series(term, m, a)


def _powers(p: Params) -> Pair:
    """2 - power, kept above 0 by too little to matter, and power - 1."""
    return np.where(p.power < 2, 2 - p.power, 1 / LIMIT), p.power - 1


def _log_count(y: Value, p: Params) -> Value:
    """The logarithm of the mean number of gamma values when the mean is y."""
    r = _powers(p)[0]
    return r * np.log(y) - (np.log(p.phi) + np.log(r))


def _log_zero(p: Params) -> Value:
    return np.where(p.power < 2, -np.exp(_log_count(p.mu, p)), -inf)


class Tweedie(Family):
    """Tweedie(mu, phi, power): amounts with exact zeros and variance phi * mu**power. power = 2 is the gamma."""

    domains = {"mu": POSITIVE, "phi": POSITIVE, "power": Between(1, 2)}
    traits = Traits(
        limits={"mu": (0,), "power": (2,)},
        closed=True,
        mass_at_zero=True,
        unbounded="as power nears 1, if every value is a multiple of phi",
    )

    def support(self, p: Params) -> Pair:
        return 0, inf

    def log_density(self, y: Value, p: Params) -> Value:
        (r, s), x = _powers(p), log_ratio(p.mu, y)
        half_deviance = y**r * x * x * (r * exp_remainder(r * x) + s * exp_remainder(-s * x))
        positive = _log_tweedie_peak(_log_count(y, p), r / s) - np.log(y) - half_deviance / p.phi
        return np.where(y == 0, _log_zero(p), np.where(p.mu > 0, positive, -inf))

    def log_tails(self, y: Value, p: Params) -> Pair:
        (r, s), zero = _powers(p), _log_zero(p)
        only_zero = (y == 0) | (p.mu == 0)
        lower = only_zero | ((y < p.mu) & (zero < -1))
        tail = _log_tweedie_tail(_log_count(y, p), r / s, log_ratio(p.mu, y), lower)
        return both_tails(lower, np.where(only_zero, zero, np.where(lower, logaddexp(zero, tail), tail)))

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        zero = _log_zero(p)
        positive = log_cdf > zero * (1 - 1e-14) + 2e-16  # the slack keeps ppf(cdf(0)) at 0 after rounding
        # Other levels have no root, so the search is given one that it finds quickly.
        middle = log1mexp(zero) - np.log(2)
        levels = np.where(positive, log_cdf, log1mexp(middle)), np.where(positive, log_sf, middle)
        return np.where(positive, super().inverse(*levels, p), 0)

    def moments(self, p: Params) -> Pair:
        return p.mu, p.phi * p.mu**p.power

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        r, s = _powers(p)
        return rng.gamma(draw_poisson(rng, p.mu**r / (p.phi * r), size) * (r / s), p.phi * s * p.mu**s, size)

    def starts(self, sample: Sample) -> list[Start]:
        mean = np.where(sample.mean > 0, sample.mean, 1)
        dispersion, zeros = (sample.sd / mean) ** 2, sample.average(1.0 * (sample.y == 0))
        # The power that matches the variance and the share of zeros, kept away from the spikes that form near 1.
        power = sample.given("power", np.clip(2 + 1 / (dispersion * np.log(zeros)), 1.3, 1.8))
        found = [{"mu": mean, "phi": dispersion * mean ** (2 - power), "power": power}]
        return found + [{"mu": mean, "phi": dispersion, "power": Held(2)}] * bool(np.any(zeros == 0))
