"""Operations whose results jump, so that they must agree with NumPy's to the last bit."""

from collections.abc import Callable
from math import inf, nan

from thetahat.engine.elementary import floor
from thetahat.engine.graph import lift, where
from thetahat.engine.routine import Loop, routine
from thetahat.spec.types import Value

_EXACT_BELOW = 2.0**53  # past this, floats skip whole numbers


def trunc(x: Value) -> Value:
    return where(x < 0, -floor(-x), floor(x))


@routine(partials=lambda result, x: [0], inline=True)
def rint(x: Value) -> Value:
    """The nearest whole number, and the even one at a tie."""
    below = floor(x)
    return below + ((x - below > 0.5) | ((x - below == 0.5) & (below != 2 * floor(0.5 * below))))


@routine(partials=lambda result, x: [1], inline=True)
def whole_if_nearly(x: Value) -> Value:
    """Undoes the rounding error of a power or a logarithm whose true value is a whole number."""
    return where(abs(x - rint(x)) <= 2e-14 * abs(x), rint(x), x)


def _halves(x: Value) -> tuple[Value, Value]:
    """Two numbers of 26 bits that add up to x, so that products of them are exact."""
    scaled = 2.0**27 * x + x
    high = scaled - (scaled - x)
    return high, x - high


def _division(a: Value, b: Value) -> tuple[Value, Value]:
    """The floor of a / b and the remainder. The rounded ratio can be one too high, as in 1 / 0.1.

    a - q b is found exactly by Dekker's (1971) product, since not every processor fuses a multiplication and a sum.
    """
    q = floor(a / b)
    (q1, q2), (b1, b2) = _halves(q), _halves(b)
    rest = where(q == 0, a, where(abs(q) < 2.0**26, (a - q * b1) - q * b2, a - q1 * b1 - q1 * b2 - q2 * b1 - q2 * b2))
    over = where(b < 0, rest > 0, rest < 0)
    return q - over, where(abs(q) < _EXACT_BELOW, where(over, rest + b, rest), nan)


@routine(partials=lambda result, a, b: [0, 0], inline=True)
def floor_divide(a: Value, b: Value) -> Value:
    return _division(a, b)[0]


@routine(partials=lambda result, a, b: [1, -floor_divide(a, b)], inline=True)
def remainder(a: Value, b: Value) -> Value:
    return _division(a, b)[1]


def _exact(x: Value) -> Value:
    return where(abs(lift(x)) < _EXACT_BELOW, x, nan)


@routine(partials=lambda result, a, b: [0, 0])
def bitwise_and(a: Value, b: Value) -> Loop:
    """From the lowest bit up. In two's complement, what is left of a negative number ends as -1."""

    def step(a: Value, b: Value, total: Value, bit: Value) -> tuple[list[Value], Value]:
        left, right = floor(0.5 * a), floor(0.5 * b)
        again = (abs(left + 0.5) > 0.5) | (abs(right + 0.5) > 0.5)
        return [left, right, total + bit * (a - 2 * left) * (b - 2 * right), 2 * bit], again & (bit < _EXACT_BELOW)

    whole = (a == floor(a)) & (b == floor(b)) & (abs(a + b) < inf)
    start = [_exact(a), _exact(b), where(whole, 0, nan), 1]
    return Loop(start, step, lambda a, b, total, bit: total - bit * a * b)


# Where a name means something else for integers than for conditions or floats.
ON_INTEGERS: dict[str, Callable[..., Value]] = {
    "bitwise_and": bitwise_and,
    "bitwise_or": lambda a, b: a + b - bitwise_and(a, b),
    "bitwise_xor": lambda a, b: a + b - 2 * bitwise_and(a, b),
    "invert": lambda a: -1 - a,
    "floor_divide": lambda a, b: where(b == 0, 0, floor_divide(a, b)),
    "remainder": lambda a, b: where(b == 0, 0, remainder(_exact(a), b)),
    "reciprocal": lambda a: trunc(1 / a),
}
