"""Both tails of the incomplete gamma and beta functions, in log space and differentiable in their shapes."""

from collections.abc import Callable
from math import inf

from thetahat.engine.elementary import log, log1mexp, log_abs
from thetahat.engine.graph import where
from thetahat.engine.routine import Loop, routine
from thetahat.engine.special import beta_kernel, gamma_kernel
from thetahat.spec.types import Value

_MAX_TERMS = 2_000_000  # the count at the centre grows as the cube root of the shape


def _log_fraction(first: Value, terms: Callable[[Value], tuple[Value, Value]]) -> Loop:
    """log(first + a1 / (b1 + a2 / (b2 + ...))), where terms(m) gives am and bm, by Steed's recurrence."""

    def step(total: Value, change: Value, ratio: Value, m: Value) -> tuple[list[Value], Value]:
        a, b = terms(m)
        following = 1 / (b + a * ratio)
        change = a * following * where(m == 1, 1, -ratio * change)
        return [total + change, change, following, m + 1], m < _MAX_TERMS

    return Loop([first, 0, 0, 1], step, lambda total, *_: log_abs(total), settle=True)


def _below_mean_of_gamma(a: Value, ratio: Value) -> Value:
    return a * (ratio - 1) < 0.9


@routine()
def _gamma_fraction(a: Value, ratio: Value) -> Loop:
    x, gap, lower = a * ratio, a * (1 - ratio), _below_mean_of_gamma(a, ratio)

    def terms(m: Value) -> tuple[Value, Value]:
        reach = x / (a + (2 * m - 1))
        below = m + m * reach + (a + m) / (a + (2 * m + 1)) * (gap + (2 * m + 1))
        return m * where(lower, (a + (m - 1)) * (reach * reach), a - m), where(lower, below, (2 * m + 1) - gap)

    return _log_fraction(where(lower, a / (a + 1) * (1 + gap), 1 - gap), terms)


def gamma_tails(a: Value, ratio: Value, log_ratio: Value) -> tuple[Value, Value]:
    """log P(a, x) and log Q(a, x), from x / a and its logarithm."""
    near = gamma_kernel(a, log_ratio, ratio - 1) - _gamma_fraction(a, ratio)
    return both_tails(_below_mean_of_gamma(a, ratio), where(ratio == inf, -inf, near))


def _below_mean_of_beta(a: Value, b: Value, odds: Value) -> Value:
    return odds * (b + 0.9) < a + 0.9


@routine()
def _beta_fraction(first: Value, second: Value, odds: Value) -> Loop:
    """DiDonato and Morris's fraction, which stays accurate when one shape is huge."""
    lower = _below_mean_of_beta(first, second, odds)
    a, b = where(lower, first, second), where(lower, second, first)
    small, large = odds / (1 + odds), 1 / (1 + odds)
    x, y = where(lower, small, large), where(lower, large, small)
    gap = a * y - b * x + 1

    def terms(m: Value) -> tuple[Value, Value]:
        reach = x / (a + (2 * m - 1))
        shared = m * ((b - m) * reach)
        numerator = shared * ((a + (m - 1)) * ((a + b + (m - 1)) * reach))
        return numerator, m + shared + (a + m) / (a + (2 * m + 1)) * (gap + m * (1 + y))

    return _log_fraction(a / (a + 1) * gap, terms)


def beta_tails(a: Value, b: Value, x: Value, y: Value, log_x: Value = None, log_y: Value = None) -> tuple[Value, Value]:
    """log I(x; a, b) and the logarithm of its complement, for x + y = 1."""
    kernel = beta_kernel(a, b, x, y, log(x) if log_x is None else log_x, log(y) if log_y is None else log_y)
    odds = where(y > 1e-300, x / y, 1e300)
    return both_tails(_below_mean_of_beta(a, b, odds), kernel - _beta_fraction(a, b, odds))


def both_tails(is_lower: Value, log_tail: Value) -> tuple[Value, Value]:
    """The lower and the upper log tail, from whichever of them was computed."""
    rest = log1mexp(where(log_tail > 0, 0, log_tail))
    return where(is_lower, log_tail, rest), where(is_lower, rest, log_tail)
