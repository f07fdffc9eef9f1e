"""What each NumPy and scipy.special name means when it is applied to a traced value."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import inf, nan
from typing import Any

import numpy as np

from thetahat.engine import elementary as el
from thetahat.engine import exact
from thetahat.engine import special as sp
from thetahat.engine.elementary import exp, expm1, floor, log, log1p, sqrt
from thetahat.engine.graph import Expr, build, const, lift, where
from thetahat.engine.incomplete import beta_tails, gamma_tails
from thetahat.engine.routine import routine
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Value


def _constant(value: Any) -> Expr:
    if isinstance(getattr(value, "graph", None), Expr):  # a Tracer
        return value.graph  # type: ignore[no-any-return]
    array = real_numbers(value)
    if array.size != 1:
        raise ModelError(f"A single number is needed here, not an array of shape {array.shape}.")
    return const(array.item())


def real_numbers(value: Any) -> Any:
    """As an array, with NaN for what is masked."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ModelError(f"A traced function works on real numbers, and met {value!r:.60}.")
    return np.where(value.mask, nan, array) if isinstance(value, np.ndarray) and hasattr(value, "mask") else array


def _round(x: Value, decimals: int = 0) -> Value:
    scale = 10.0 ** abs(decimals)
    return exact.rint(x * scale) / scale if decimals >= 0 else exact.rint(x / scale) * scale


@routine(partials=lambda result, x: [0], inline=True)
def _sign_of_gamma(x: Value) -> Value:
    return where((x < 0) & (floor(x) != 2 * floor(0.5 * x)), -1, 1)


@routine()
def _log_beta(a: Value, b: Value) -> Value:
    small, large = where(a < b, a, b), where(a < b, b, a)
    return sp.gammaln(small) - small * log(large) - sp.log_rising_excess(large, small)


def _binomial(n: Value, k: Value) -> Value:
    sign = _sign_of_gamma(k + 1) * _sign_of_gamma(n - k + 1)
    return _but_for_poles(n, sign * exp(-log1p(n) - _log_beta(k + 1, n - k + 1)))


def _huber(delta: Value, r: Value) -> Value:
    return where(delta < 0, inf, where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta)))


def _xlogy(x: Value, logarithm: Value) -> Value:
    return where((x == 0) & ~(abs(logarithm) < inf), 0, x * logarithm)


@routine()
def _tanh(x: Value) -> Value:
    return where(abs(x) < 0.5, expm1(2 * x) / (expm1(2 * x) + 2), el.expit(2 * x) - el.expit(-2 * x))


def _student_cdf(df: Value, t: Value) -> Value:
    tail = 0.5 * exp(beta_tails(0.5 * df, 0.5, df / (df + t * t), t * t / (df + t * t))[0])
    return where(t < 0, tail, 1 - tail)


def _gamma_tail(side: int, a: Value, x: Value) -> Value:
    return where(a < 0, nan, where(x == 0, side, exp(gamma_tails(a, x / a, log(x / a))[side])))


def _beta_tail(side: int, a: Value, b: Value, x: Value) -> Value:
    inside = exp(beta_tails(a, b, x, 1 - x, log(x), log1p(-x))[side])
    return where((a < 0) | (b < 0), nan, where(x == 0, side, where(x == 1, 1 - side, inside)))


def _box_cox(logarithm: Value, power: Value) -> Value:
    return where(logarithm == -inf, where(power > 0, -1 / power, -inf), logarithm * sp.exprel(power * logarithm))


def _but_for_poles(x: Value, result: Value) -> Value:
    return where((x < 0) & (x == floor(x)), nan, result)


def _select(condlist: Sequence[Value], choicelist: Sequence[Value], default: Value = 0) -> Value:
    return reduce(lambda rest, pair: where(pair[0], pair[1], rest), reversed(list(zip(condlist, choicelist))), default)


def _clip(x: Value, low: Value = None, high: Value = None, **named: Value) -> Value:
    low, high = named.get("a_min", named.get("min", low)), named.get("a_max", named.get("max", high))
    low, high = lift(-inf if low is None else low), lift(inf if high is None else high)
    clipped = el.clip(lift(x), low if high is const(inf) else where(high < low, high, low), high)
    return where((low != low) | (high != high), nan, clipped)


def _astype(x: Value, dtype: Any) -> Value:
    return {"b": x != 0, "f": x}.get(np.dtype(dtype).kind, exact.trunc(x))


def _isin(x: Value, test_elements: Any, invert: bool = False) -> Value:
    found = reduce(lambda found, each: found | (lift(x) == each), list(test_elements), const(0))
    return ~found if invert else found


def _ndtri(p: Value) -> Value:
    return sp.normal_quantile(log(p), log1p(-p))


_PRIMITIVES = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg", "absolute": "abs",
    "fabs": "abs", "sqrt": "sqrt", "floor": "floor", "less": "lt", "less_equal": "le", "equal": "eq",
    "not_equal": "ne", "logical_and": "and", "bitwise_and": "and", "logical_or": "or", "bitwise_or": "or",
    "logical_not": "not", "invert": "not", "where": "where",
}  # fmt: skip

RULES: dict[str, Callable[..., Value]] = {
    **{name: partial(build, op) for name, op in _PRIMITIVES.items()},
    **{name: getattr(el, name) for name in ("exp", "expm1", "log", "log1p", "power", "sin", "cos", "expit")},
    **{name: getattr(el, name) for name in ("maximum", "minimum", "logaddexp", "softplus")},
    **{name: getattr(sp, name) for name in ("arctan", "arcsin", "arccos", "arcsinh", "arccosh", "arctan2")},
    **{name: getattr(sp, name) for name in ("gammaln", "erf", "erfcx", "ndtr", "log_ndtr", "ndtri_exp", "exprel")},
    **{name: getattr(sp, name) for name in ("erfinv", "exp1", "expi", "dawsn", "jv", "ive", "kve", "owens_t")},
    "constant": _constant,
    "positive": lambda x: x,
    "copy": lambda x: x,
    "astype": _astype,
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    **dict.fromkeys(("logical_xor", "bitwise_xor"), lambda a, b: (lift(a) != 0) != (lift(b) != 0)),
    "isin": _isin,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == inf,
    "isfinite": lambda x: abs(x) < inf,
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, where(x == 0, 0, nan))),
    "heaviside": lambda x, middle: where(x > 0, 1, where(x < 0, 0, where(x == 0, middle, nan))),
    "ceil": lambda x: -floor(-x),
    "trunc": exact.trunc,
    "rint": exact.rint,
    "round": _round,
    "floor_divide": exact.floor_divide,
    "remainder": exact.remainder,
    "fmax": lambda a, b: where((a >= b) | (b != b), a, b),
    "fmin": lambda a, b: where((a <= b) | (b != b), a, b),
    "clip": _clip,
    "select": _select,
    "ones_like": lambda x, *_, **__: const(1),
    "zeros_like": lambda x, *_, **__: const(0),
    "full_like": lambda x, fill_value, *_, **__: lift(fill_value),
    "polyval": lambda coefficients, x: reduce(lambda total, next_: total * x + next_, coefficients, 0),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "float_power": el.power,
    "cbrt": lambda x: where(x < 0, -1, 1) * el.power(abs(x), 1 / 3),
    "hypot": lambda a, b: sqrt(a * a + b * b),
    "exp2": lambda x: el.power(2, x),
    "exp10": lambda x: el.power(10, x),
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "degrees": lambda x: x * (180 / math.pi),
    "tan": lambda x: el.sin(x) / el.cos(x),
    "sinc": lambda x: where(x == 0, 1, el.sin(math.pi * x) / (math.pi * x)),
    "sinh": lambda x: 0.5 * (expm1(x) - expm1(-x)),
    "cosh": lambda x: 0.5 * (exp(x) + exp(-x)),
    "tanh": _tanh,
    "arctanh": lambda x: 0.5 * (log1p(x) - log1p(-x)),
    "logit": lambda p: log(p) - log1p(-p),
    "log_expit": lambda x: -el.softplus(-x),
    "xlogy": lambda x, y: _xlogy(x, log(y)),
    "xlog1py": lambda x, y: _xlogy(x, log1p(y)),
    "entr": lambda x: where(x < 0, -inf, -_xlogy(x, log(x))),
    "boxcox": lambda x, power: _box_cox(log(x), power),
    "boxcox1p": lambda x, power: _box_cox(log1p(x), power),
    "huber": _huber,
    "gamma": lambda x: _but_for_poles(x, _sign_of_gamma(x) * exp(sp.gammaln(x))),
    "rgamma": lambda x: _sign_of_gamma(x) * exp(-sp.gammaln(x)),
    "loggamma": lambda x: where(x < 0, nan, sp.gammaln(x)),
    "psi": lambda x: _but_for_poles(x, sp.gammaln.partial((0,), [x])),
    "betaln": _log_beta,
    "beta": lambda a, b: _sign_of_gamma(a) * _sign_of_gamma(b) * _sign_of_gamma(a + b) * exp(_log_beta(a, b)),
    "binom": _binomial,
    "poch": lambda a, k: exp(sp.log_rising_excess(a, k) + k * log(a)),
    "gammainc": partial(_gamma_tail, 0),
    "gammaincc": partial(_gamma_tail, 1),
    "betainc": partial(_beta_tail, 0),
    "betaincc": partial(_beta_tail, 1),
    "stdtr": _student_cdf,
    "erfc": lambda x: 2 * sp.ndtr(-math.sqrt(2) * x),
    "ndtri": _ndtri,
    "_zeta": sp.hurwitz_zeta,
    "_riemann_zeta": lambda s: sp.hurwitz_zeta(s, 1),
    "i0e": lambda x: exp(sp.log_i0e(abs(x))),
    "i0": lambda x: exp(sp.log_i0e(abs(x)) + abs(x)),
    "i1e": lambda x: sp.ive(1, x),
    "i1": lambda x: sp.ive(1, x) * exp(abs(x)),
    "iv": lambda v, x: sp.ive(v, x) * exp(abs(x)),
    "k0e": lambda x: sp.kve(0, x),
    "k1e": lambda x: sp.kve(1, x),
    "k0": lambda x: sp.kve(0, x) * exp(-x),
    "k1": lambda x: sp.kve(1, x) * exp(-x),
    "kv": lambda v, x: sp.kve(v, x) * exp(-x),
    "j0": lambda x: sp.jv(0, x),
    "j1": lambda x: sp.jv(1, x),
}


def rule(name: str) -> Callable[..., Value]:
    if name in RULES:
        return RULES[name]
    raise ModelError(
        f"{name} cannot be traced. Write it with arithmetic, np.where and the functions listed in "
        "docs/own-family.md, or compute it beforehand as a column if it depends on the data alone."
    )


def install() -> None:
    Expr.rule = staticmethod(rule)
