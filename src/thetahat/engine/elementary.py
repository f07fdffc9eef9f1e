"""Vector exp, log, powers and trigonometry: within 2 ulp, and right on NaN, infinities and subnormals."""

import math
from collections.abc import Callable, Sequence
from math import inf, nan

import numpy as np

from thetahat.engine.graph import Expr, build, lift, node, where
from thetahat.engine.routine import Routine, routine
from thetahat.spec.types import Value

# The leading parts have enough trailing zeros that a whole multiple of them is exact.
_LOG2 = (0.6931471803691238, 1.9082149292705877e-10)
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
_ROUNDER = 1.5 * 2.0**52


def fma(a: Value, b: Value, c: Value) -> Value:
    return build("fma", a, b, c)


def sqrt(x: Value) -> Value:
    return build("sqrt", x)


def floor(x: Value) -> Value:
    return build("floor", x)


def maximum(a: Value, b: Value) -> Value:
    return where((lift(a) >= b) | (a != a), a, b)


def minimum(a: Value, b: Value) -> Value:
    return where((lift(a) <= b) | (a != a), a, b)


def clip(x: Value, low: Value, high: Value) -> Value:
    return where(x < low, low, where(x > high, high, x))


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The sum of coefficients[k] * x**k. Long ones run as two chains, which halves the latency."""
    if len(coefficients) > 7:
        square = x * x
        return fma(x, _horner(square, coefficients[1::2]), _horner(square, coefficients[::2]))
    return _horner(x, coefficients)


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    total: Value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def external(library: str, name: str, *args: Value) -> Value:
    """A scalar C function from "libm" or "scipy", called lane by lane. It has no derivative of its own."""
    return node("external", tuple(map(lift, args)), (library, name))


def _nearest_integer(x: Value) -> Value:
    return (x + _ROUNDER) - _ROUNDER


def _reduce_by_log2(x: Value) -> tuple[Value, Value, Value]:
    """k, head and tail with exp(x) = 2**k * (1 + head + tail)."""
    k = _nearest_integer(x * (1 / math.log(2)))
    head, low = fma(k, -_LOG2[0], x), k * -_LOG2[1]
    r = head + low
    return k, head, fma(r * r, polynomial(r, [1 / math.factorial(n) for n in range(2, 14)]), low)


@routine(partials=lambda result, x: [result], cheap=True)
def exp(x: Value) -> Value:
    k, head, tail = _reduce_by_log2(clip(x, -746.0, 710.0))
    half = _nearest_integer(0.5 * k)  # two factors reach subnormals and infinity
    return (1 + (head + tail)) * build("pow2", half) * build("pow2", k - half)


@routine(partials=lambda result, x: [exp(x)], cheap=True)
def expm1(x: Value) -> Value:
    k, head, tail = _reduce_by_log2(clip(x, -50.0, 710.0))
    half = build("pow2", k - 1)
    return where(abs(x) < 1e-17, x, 2 * fma(half, tail, fma(half, head, half - 0.5)))


def _log_of_size(x: Value, correction: Value) -> Value:
    """log|x| + correction, for a correction near rounding size."""
    size = abs(x)
    subnormal = size < 2.0**-1022
    scaled = where(subnormal, size * 2.0**54, size)
    mantissa, k = build("mantissa", scaled), build("exponent", scaled) - where(subnormal, 54, 0)
    high = mantissa > math.sqrt(2)
    f, k = where(high, 0.5 * mantissa, mantissa) - 1, k + high
    # log(1 + f) = 2 atanh(s), arranged so that f itself, which is exact, carries most of the value.
    s, half_square = f / (2 + f), 0.5 * (f * f)
    series = (s * s) * polynomial(s * s, [2 / n for n in range(3, 23, 2)])
    small = fma(s, half_square + series, fma(k, _LOG2[1], correction))
    return where(size < inf, where(size == 0, -inf, fma(k, _LOG2[0], f - (half_square - small))), size)


@routine(partials=lambda result, x: [1 / x], cheap=True)
def log_abs(x: Value) -> Value:
    return _log_of_size(x, 0)


@routine(partials=lambda result, x: [1 / x], inline=True)
def log(x: Value) -> Value:
    return where(x < 0, nan, log_abs(x))


@routine(partials=lambda result, x: [1 / (1 + x)], cheap=True)
def log1p(x: Value) -> Value:
    rounded = 1 + x
    return where(x < -1, nan, where(abs(x) < 1e-17, x, _log_of_size(rounded, (x - (rounded - 1)) / rounded)))


def _power_partials(result: Value, x: Value, y: Value) -> list[Value]:
    return [where(x == 0, y == 1, y * (result * (1 / x))), where(x == 0, 0, result * log_abs(x))]


@routine(partials=_power_partials, inline=True)
def power(x: Value, y: Value) -> Value:
    sign = where(y == floor(y), where(0.5 * y == floor(0.5 * y), 1, -1), nan)
    return where((y == 0) | (x == 1), 1, exp(y * log_abs(x)) * where(x < 0, sign, 1))


def _constant_power(x: Value, y: Expr) -> Value:
    if y.op != "const" or not (abs(y.data) <= 64 and 2 * y.data == int(2 * y.data)):
        return None
    if y.data < 0:
        return 1 / power(x, -y.data)
    if y.data <= 1:
        return {0: 1, 0.5: sqrt(x), 1: x}[y.data]
    half = power(x, y.data // 2 or 0.5)
    return half * half * power(x, y.data - 2 * (y.data // 2 or 0.5))


def _sine(x: Value, quarter_turns: int, name: str) -> Value:
    k = _nearest_integer(x * (2 / math.pi))
    r = fma(k, -_HALF_PI[2], fma(k, -_HALF_PI[1], fma(k, -_HALF_PI[0], x)))
    z = r * r
    odd = fma(r * z, polynomial(z, [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)]), r)
    even = fma(z, polynomial(z, [(-1) ** n / math.factorial(2 * n) for n in range(1, 10)]), 1)
    quadrant = (k + quarter_turns) - 4 * floor(0.25 * (k + quarter_turns))
    near = where((quadrant == 0) | (quadrant == 2), odd, even)
    far = abs(x) > 1e6
    return where(far, _FAR_TRIGONOMETRY[name](far, x), where(quadrant >= 2, -near, near))


def _from_libm(name: str) -> Routine:
    return routine(f"libm {name}", guarded=True)(lambda x: external("libm", name, x))


_FAR_TRIGONOMETRY = {name: _from_libm(name) for name in ("sin", "cos")}


def _sine_slope(result: Value, x: Value) -> list[Value]:
    return [cos(x)]


@routine(partials=_sine_slope)
def sin(x: Value) -> Value:
    return _sine(x, 0, "sin")


@routine(partials=lambda result, x: [-sin(x)])
def cos(x: Value) -> Value:
    return _sine(x, 1, "cos")


def _expit_slope(result: Value, x: Value) -> list[Value]:
    return [result * expit(-x)]


@routine(partials=_expit_slope, inline=True)
def expit(x: Value) -> Value:
    small = exp(-abs(x))
    return where(x > 0, 1, small) * (1 / (1 + small))


@routine(partials=lambda result, x: [expit(x)], inline=True)
def softplus(x: Value) -> Value:
    """log(1 + exp(x))."""
    return where(x > 0, x, 0) + log1p(abs(exp(-abs(x))))  # the outer abs stops this being rewritten as itself


@routine(partials=lambda result, x: [where(x < -700, 0, -1 / expm1(-x))])
def _log1mexp(x: Value) -> Value:
    return where(x > -math.log(2), log(-expm1(x)), log1p(-exp(x)))


def log1mexp(x: Value) -> Value:
    """log(1 - exp(x)), for x <= 0."""
    return where(x < -700, -exp(where(x < -750, -inf, x)), _log1mexp(x))


def logaddexp(a: Value, b: Value) -> Value:
    gap = where(a > b, b - a, a - b)
    return where(a > b, a, b) + where((gap < -750) | (abs(a) == inf), 0, softplus(gap))


def _identity(applied: str, x: Expr) -> Value:
    """A simpler form of `applied(x)`, where x is the result of a routine that declares one."""
    negated = x.op == "neg"
    inner = x.args[0] if negated else x
    return inner.data[0].identity(applied + " of minus" * negated, inner) if inner.op == "call" else None


def _folding(ufunc: Callable[..., Value], otherwise: Callable[[Expr], Value] | None = None) -> Callable[[Expr], Value]:
    def shortcut(x: Expr) -> Value:
        if x.op == "const":
            with np.errstate(all="ignore"):
                return float(ufunc(x.data))
        return otherwise(x) if otherwise else None

    return shortcut


# A link and the logarithm that a density takes of it cancel exactly, which keeps far tails and saves time.
exp.shortcut = _folding(np.exp)
log.shortcut = _folding(np.log, lambda x: _identity("log", x))
log_abs.shortcut = _folding(lambda x: np.log(abs(x)), lambda x: _identity("log", x))
log1p.shortcut = _folding(np.log1p, lambda x: _identity("log1p", x))
power.shortcut = _constant_power
exp.identities = {"log": lambda x: x, "reciprocal": lambda x: exp(-x), "log1p": softplus}
expm1.identities = {"log1p": lambda x: x}
expit.identities = {
    "log": lambda x: -softplus(-x),
    "log1p of minus": lambda x: -softplus(x),
    "complement": lambda x: expit(-x),
}
