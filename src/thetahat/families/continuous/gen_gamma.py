"""The generalised gamma family, in Prentice's (1974) form.

With w = (log(y) - mu) / sigma and a = 1 / q**2, the variable a * exp(q * w) is gamma with shape a. Every formula
here is written in powers of q, so that it and its derivatives pass smoothly through the log-normal at q = 0.
"""

from math import factorial, inf, pi, sqrt

import numpy as np

from thetahat.engine.elementary import polynomial
from thetahat.engine.incomplete import both_tails, gamma_tails
from thetahat.engine.routine import routine
from thetahat.engine.special import LOG_SQRT_2PI, erfcx, log1p_ratio, stirling_error
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.joint_domains import Reparameterised
from thetahat.spec.types import Value

# Within these bounds on |q| and |q * w|, so many terms of the expansion of a tail give every digit.
_SMALL_Q, _SMALL_QW, _TERMS = 0.2, 0.5, 24


@routine()
def exp_remainder(x: Value) -> Value:
    """(exp(x) - 1 - x) / x**2, smooth through 0."""
    return np.where(abs(x) < 0.5, polynomial(x, [1 / factorial(n + 2) for n in range(17)]), (np.expm1(x) / x - 1) / x)


def _stirling_error_at_inverse(x: Value) -> Value:
    """stirling_error(1 / x), smooth down to 0."""
    return np.where(x < 0.01, x * polynomial(x * x, [1 / 12, -1 / 360, 1 / 1260, -1 / 1680]), stirling_error(1 / x))


def _log_standard(w: Value, q: Value) -> Value:
    return -w * w * exp_remainder(q * w) - (LOG_SQRT_2PI + _stirling_error_at_inverse(q * q))


def _jacobian_series() -> list[float]:
    """The Taylor coefficients of dx / de = e / u, where e**2 / 2 = exp(x) - 1 - x and u = exp(x) - 1."""
    u, ratio = [0.0, 1.0], [1.0]
    for n in range(2, _TERMS + 1):
        u.append((u[n - 1] - sum(k * u[k] * u[n + 1 - k] for k in range(2, n))) / (n + 1))  # from u u' = e (1 + u)
        ratio.append(-sum(u[n - k] * ratio[k] for k in range(n - 1)))
    return ratio


@routine()
def _log_tail_over_density(w: Value, q: Value) -> Value:
    """log(P(W > w) / f(w)) for w >= 0 and small q, by Temme's (1979) uniform expansion.

    In z = e / q the density is a normal one times dx / de, and each power of e integrates by parts.
    """
    z = w * np.sqrt(2 * exp_remainder(q * w))
    integrals, edge = [sqrt(pi / 2) * erfcx(z * sqrt(0.5)), q], q
    for n in range(2, _TERMS):
        edge = edge * (q * z)
        integrals.append(edge + (n - 1) * (q * q) * integrals[n - 2])
    return np.log(sum(coefficient * integral for coefficient, integral in zip(_jacobian_series(), integrals)))


def log_gamma_tails(w: Value, q: Value) -> Pair:
    """log P(W <= w) and log P(W > w), in a time that does not grow with the shape 1 / q**2."""
    near, side = (abs(q) < _SMALL_Q) & (abs(q * w) < _SMALL_QW), np.where(w < 0, -1, 1)
    expanded = both_tails(w < 0, _log_standard(w, q) + _log_tail_over_density(side * w, side * q))
    x = np.where(near, -40, q * w)  # where its result is not used, the continued fraction ends at once
    below, above = gamma_tails(1 / np.where(near, 1, q * q), np.exp(x), x)
    lower, upper = np.where(q > 0, below, above), np.where(q > 0, above, below)
    return np.where(near, expanded[0], lower), np.where(near, expanded[1], upper)


def _log_moment(t: Value, q: Value) -> Value:
    """log E exp(t W) = log(Gamma(a + t / q) / (Gamma(a) a**(t / q))), by Stirling's formula with its error."""
    u = t * q
    main = (t * log1p_ratio(u)) ** 2 * (1 + u) * exp_remainder(-np.log1p(u)) - 0.5 * np.log1p(u)
    return main + (_stirling_error_at_inverse(q * q / (1 + u)) - _stirling_error_at_inverse(q * q))


class _SpreadAndShape(Reparameterised):
    """The standard deviation of log(y) is about sigma * hypot(1, q), which the data fix even where q runs off."""

    coordinates = POSITIVE, REAL
    to_parameters = staticmethod(lambda spread, q: (spread / np.hypot(1, q), q))
    from_parameters = staticmethod(lambda sigma, q: (sigma * np.hypot(1, q), q))


class GenGamma(Family):
    """GenGamma(mu, sigma, q): Prentice's generalised gamma. q = 0 is log-normal, 1 is Weibull and sigma is gamma."""

    domains = {"mu": REAL, "sigma": POSITIVE, "q": REAL}
    traits = Traits(limits={"q": ()}, position=("mu", np.log, np.exp), multimodal=True)
    joint_domains = (_SpreadAndShape(("sigma", "q")),)

    def support(self, p: Params) -> Pair:
        return 0, inf

    def log_density(self, y: Value, p: Params) -> Value:
        return _log_standard((np.log(y) - p.mu) / p.sigma, p.q) - np.log(p.sigma) - np.log(y)

    def log_tails(self, y: Value, p: Params) -> Pair:
        return log_gamma_tails((np.log(y) - p.mu) / p.sigma, p.q)

    def moments(self, p: Params) -> Pair:
        first, second = _log_moment(p.sigma, p.q), _log_moment(2 * p.sigma, p.q)
        mean, lean = np.exp(p.mu + first), p.sigma * p.q
        return np.where(lean > -1, mean, inf), np.where(lean > -0.5, mean**2 * np.expm1(second - 2 * first), inf)

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        normal = abs(p.q) < 1e-6  # beyond that shape, gamma values have too few digits of their own
        q = np.where(normal, 1, p.q)
        # Gamma(a) is Gamma(a + 1) times a uniform value to the power 1 / a, whose logarithm cannot underflow.
        w = np.log(rng.gamma(q**-2 + 1, q**2, size)) / q - q * rng.standard_exponential(size)
        return np.exp(p.mu + p.sigma * np.where(normal, rng.standard_normal(size), w))

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        if np.any(abs(p.q) < 0.05 * np.maximum(p.sigma, 1)):  # SciPy's scale underflows towards the log-normal
            return None
        scale = np.exp(p.mu + p.sigma * np.log(p.q**2) / p.q)
        return "gengamma", {"a": p.q**-2, "c": p.q / p.sigma, "scale": scale}

    def starts(self, sample: Sample) -> list[Start]:
        logs = sample.of(np.log(sample.y))
        skew = logs.average(((logs.y - logs.by_row(logs.mean)) / logs.by_row(logs.sd)) ** 3)
        found, sharp = [], 4 * np.sqrt(sample.count)  # a q at which the light tail ends within the gap between rows
        for trial in (np.clip(-skew, -1.5, 1.5), 2.5, -2.5, sharp, -sharp):
            q = sample.given("q", trial)
            q = np.where(abs(q) < 1e-3, 1e-3, q)
            # W has a variance of about 1 + q**2, and no row may lie far out in its light tail.
            edge = np.where(q > 0, logs.maximum, logs.minimum)
            least = np.minimum(abs(q), 1 / abs(q)) * abs(edge - logs.mean) / 12
            sigma = sample.given("sigma", np.maximum(logs.sd / np.hypot(1, q), least))
            reach = logs.average(np.exp((logs.y - logs.by_row(edge)) * logs.by_row(q / sigma)))
            found.append({"mu": edge + sigma / q * np.log(reach), "sigma": sigma, "q": q})  # the best mu for these
        return found
