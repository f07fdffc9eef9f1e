"""Special functions in forms that do not cancel, so that densities hold at huge and tiny shapes."""

import math
from math import inf, nan

from thetahat.engine.elementary import exp, expm1, external, floor, log, log1p, log_abs, polynomial, sin, sqrt
from thetahat.engine.graph import Expr, where
from thetahat.engine.routine import Routine, routine
from thetahat.spec.types import Value

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_STIRLING_FROM = 10

# (1 + 2x) erfcx(x) as a polynomial in (x - 4) / (x + 4): a Chebyshev fit in 60-digit arithmetic, good to 2e-18.
_ERFCX = (
    1.2329951186255526, -0.1396211168405625, 0.01537965210261959, 0.0680970542546913, -0.1010390660362999,
    0.0937328349984105, -0.06633036581219905, 0.03716751553632399, -0.01619773405968329, 0.0050319699895242515,
    -0.000757773262030915, -0.00019925676026410458, 0.00015062149237837335, -2.43989944557621e-05,
    -1.1221292615314274e-05, 5.709314113532492e-06, 2.9198219084548256e-07, -8.25078338681245e-07,
    7.74606863568198e-08, 1.1025271999000152e-07, -2.05545313698593e-08, -1.4806988146925795e-08,
    3.1672611119361695e-09, 1.825695118953907e-09, -2.655726616312575e-10, -1.4311318470928162e-10,
)  # fmt: skip


def _stirling_series(x: Value) -> Value:
    r = 1 / x
    return r * polynomial(r * r, [b / ((2 * k + 1) * (2 * k + 2)) for k, b in enumerate(_BERNOULLI)])


def _gammaln_positive(x: Value) -> Value:
    small = x < _STIRLING_FROM
    z = where(small, x + _STIRLING_FROM, x)
    # x (x + 1) ... (x + 9), paired from both ends.
    pair = x * (x + 9)
    rising = where(small, pair * ((pair + 8) * (pair + 14)) * ((pair + 18) * (pair + 20)), 1)
    return (z - 0.5) * log_abs(z) - z + LOG_SQRT_2PI + _stirling_series(z) - log_abs(rising)


@routine(guarded=True)
def _log_reflection(x: Value) -> Value:
    return math.log(math.pi) - log_abs(sin(math.pi * (x - floor(x + 0.5))))


@routine()
def gammaln(x: Value) -> Value:
    negative = x < 0
    positive = _gammaln_positive(where(negative, 1 - x, x))
    return where(negative, _log_reflection(negative, x) - positive, where(x == inf, inf, positive))


def _constant_gammaln(x: Expr) -> Value:
    return math.lgamma(x.data) if x.op == "const" and 0 < x.data < 1e300 else None


gammaln.shortcut = _constant_gammaln


@routine()
def stirling_error(x: Value) -> Value:
    """gammaln(x) less Stirling's approximation to it."""
    direct = _gammaln_positive(x) - ((x - 0.5) * log_abs(x) - x + LOG_SQRT_2PI)
    return where(x < _STIRLING_FROM, direct, _stirling_series(x))


@routine(partials=lambda result, x: [-x / (1 + x)], inline=True)
def _log1p_minus_small(x: Value) -> Value:
    return (x * x) * polynomial(x, [(-1) ** (n + 1) / n for n in range(2, 13)])


@routine(partials=lambda result, x, y: [1 / x, -1 / y], inline=True)
def log_ratio(x: Value, y: Value) -> Value:
    """log(x / y) for positive x and y, accurate when they are close and when their ratio would overflow."""
    return where(abs(x - y) < 0.5 * y, log1p((x - y) / y), log(x) - log(y))


@routine(partials=lambda result, x, y: [y, x], inline=True)
def product(x: Value, y: Value) -> Value:
    """x * y, which keeps the form exp(...) when both have it."""
    return x * y


def _is_exp(x: Expr) -> bool:
    return x.op == "call" and x.data[0] is exp


log_ratio.shortcut = lambda x, y: log(x) - log(y) if _is_exp(x) or _is_exp(y) else None
product.shortcut = lambda x, y: exp(log(x) + log(y)) if _is_exp(x) and _is_exp(y) else None


def log_shortfall(log_r: Value, excess: Value) -> Value:
    """log(r) - (r - 1), from log(r) and r - 1. It is never positive, and accurate near r = 1."""
    return where(abs(excess) < 0.03, _log1p_minus_small(excess), log_r - excess)


def gamma_kernel(a: Value, log_r: Value, excess: Value) -> Value:
    """log(x**a exp(-x) / Gamma(a)), from log(x / a) and x / a - 1."""
    return a * log_shortfall(log_r, excess) + (0.5 * log(a) - LOG_SQRT_2PI - stirling_error(a))


def beta_kernel(a: Value, b: Value, x: Value, y: Value, log_x: Value, log_y: Value) -> Value:
    """log(x**a y**b / Beta(a, b)), for x + y = 1."""
    total, gap = a + b, a * y - b * x
    log_a, log_b = -log1p(b / a), -log1p(a / b)  # of each share in the total
    constant = 0.5 * (log(a) + log_b) - LOG_SQRT_2PI + stirling_error(total) - stirling_error(a) - stirling_error(b)
    return a * log_shortfall(log_x - log_a, -gap * (1 / a)) + b * log_shortfall(log_y - log_b, gap * (1 / b)) + constant


def log_rising_excess(a: Value, k: Value) -> Value:
    """log(Gamma(a + k) / (Gamma(a) a**k)), which tends to 0 as a grows."""
    u = k / a
    growth = log1p(u)
    return a * log_shortfall(growth, u) + (k - 0.5) * growth + (stirling_error(a + k) - stirling_error(a))


def _log1p_square_slope(result: Value, x: Value) -> list[Value]:
    return [2 * (x * (1 / (1 + x * x)))]


@routine(partials=_log1p_square_slope, inline=True)
def log1p_square(x: Value) -> Value:
    """log(1 + x**2), also where the square would overflow."""
    huge = abs(x) > 1e150
    return log1p(where(huge, abs(x), x * x)) * where(huge, 2, 1)


@routine()
def log1p_ratio(x: Value) -> Value:
    """log1p(x) / x, smooth through 0."""
    return where(abs(x) < 0.05, polynomial(x, [(-1) ** n / (n + 1) for n in range(16)]), log1p(x) / x)


@routine()
def exprel(x: Value) -> Value:
    """expm1(x) / x, smooth through 0."""
    return where(abs(x) < 0.3, polynomial(x, [1 / math.factorial(n + 1) for n in range(15)]), expm1(x) / x)


def _erfcx_positive(x: Value) -> Value:
    return polynomial(1 - 8 / (x + 4), _ERFCX) / (1 + 2 * x)


@routine()
def erfcx(x: Value) -> Value:
    tail = _erfcx_positive(abs(x))
    return where(x < 0, 2 * exp(x * x) - tail, tail)


@routine()
def log_ndtr(x: Value) -> Value:
    """The logarithm of the standard normal CDF."""
    scaled = 0.5 * _erfcx_positive(abs(x) * math.sqrt(0.5))
    upper = where(x > 40, 0, log1p(-scaled * exp(-0.5 * (x * x))))
    return where(x < 0, log_abs(scaled) - 0.5 * (x * x), upper)


@routine(partials=lambda result, x: [exp(-0.5 * (x * x) - LOG_SQRT_2PI)])
def ndtr(x: Value) -> Value:
    tail = 0.5 * _erfcx_positive(abs(x) * math.sqrt(0.5)) * exp(-0.5 * (x * x))
    return where(x < 0, tail, 1 - tail)


ndtr.identities = {"log": log_ndtr, "log1p of minus": lambda x: log_ndtr(-x), "complement": lambda x: ndtr(-x)}


@routine(partials=lambda result, x: [2 / math.sqrt(math.pi) * exp(-(x * x))])
def erf(x: Value) -> Value:
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(13)]
    body = 1 - _erfcx_positive(abs(x)) * exp(-(x * x))
    return where(abs(x) < 0.5, x * polynomial(x * x, series), where(x < 0, -body, body))


@routine(partials=lambda result, log_p: [exp(log_p + 0.5 * (result * result) + LOG_SQRT_2PI)])
def ndtri_exp(log_p: Value) -> Value:
    return external("scipy", "ndtri_exp", log_p)


def normal_quantile(log_cdf: Value, log_sf: Value) -> Value:
    lower = log_cdf < log_sf
    return where(lower, 1, -1) * ndtri_exp(where(lower, log_cdf, log_sf))


@routine()
def log_i0e(x: Value) -> Value:
    """log(I0(x) exp(-x)), for x >= 0."""
    near = polynomial(x * x * (1 / 256), [64.0**n / math.factorial(n) ** 2 for n in range(50)])
    terms = [1.0]
    for n in range(1, 19):
        terms.append(terms[-1] * (2 * n - 1) ** 2 / (8 * n))
    far = polynomial(1 / x, terms)
    return where(x < 30, log_abs(near) - x, log_abs(far) - 0.5 * log_abs(x) - LOG_SQRT_2PI)


@routine()
def hurwitz_zeta(s: Value, q: Value) -> Value:
    """The sum of (q + k)**-s over k >= 0, for s > 1, by Euler and Maclaurin's formula."""
    z = q + 12
    correction, factor = z / (s - 1) + 0.5, s / z
    for k, b in enumerate(_BERNOULLI):
        correction += b / math.factorial(2 * k + 2) * factor
        factor *= (s + (2 * k + 1)) * (s + (2 * k + 2)) / (z * z)
    total = sum(exp(-s * log(q + k)) for k in range(12)) + exp(-s * log(z)) * correction
    return where(s > 1, total, where(s == 1, inf, nan))


def _scalar(library: str, name: str, partials: Value, arity: int = 1) -> Routine:
    return routine(name, arity=arity, partials=partials)(lambda *args: external(library, name, *args))


def _in_order(function: Routine, order: Value, x: Value) -> Value:
    """A Bessel function's slope in its order, which has no closed form, by a fourth-order difference."""
    near, far = (function(order + step, x) - function(order - step, x) for step in (0.002, 0.004))
    return (8 * near - far) / 0.024


arctan = _scalar("libm", "atan", lambda result, x: [1 / (1 + x * x)])
arcsin = _scalar("libm", "asin", lambda result, x: [1 / sqrt(1 - x * x)])
arccos = _scalar("libm", "acos", lambda result, x: [-1 / sqrt(1 - x * x)])
arcsinh = _scalar("libm", "asinh", lambda result, x: [1 / sqrt(x * x + 1)])
arccosh = _scalar("libm", "acosh", lambda result, x: [1 / sqrt(x * x - 1)])
arctan2 = _scalar("libm", "atan2", lambda result, y, x: [x / (x * x + y * y), -y / (x * x + y * y)], 2)
erfinv = _scalar("scipy", "erfinv", lambda result, x: [math.sqrt(math.pi) / 2 * exp(result * result)])
exp1 = _scalar("scipy", "exp1", lambda result, x: [-exp(-x) / x])
expi = _scalar("scipy", "expi", lambda result, x: [exp(x) / x])
dawsn = _scalar("scipy", "dawsn", lambda result, x: [1 - 2 * x * result])
jv: Routine = _scalar("scipy", "jv", lambda _, v, x: [_in_order(jv, v, x), 0.5 * (jv(v - 1, x) - jv(v + 1, x))], 2)
ive: Routine = _scalar(
    "scipy",
    "ive",
    lambda result, v, x: [_in_order(ive, v, x), 0.5 * (ive(v - 1, x) + ive(v + 1, x)) - where(x < 0, -result, result)],
    2,
)
kve: Routine = _scalar(
    "scipy", "kve", lambda result, v, x: [_in_order(kve, v, x), result - 0.5 * (kve(v - 1, x) + kve(v + 1, x))], 2
)
owens_t = _scalar(
    "scipy",
    "owens_t",
    lambda result, h, a: [
        -0.5 * exp(-0.5 * (h * h) - LOG_SQRT_2PI) * erf(a * h * math.sqrt(0.5)),
        exp(-0.5 * (h * h) * (1 + a * a)) / (2 * math.pi * (1 + a * a)),
    ],
    2,
)
