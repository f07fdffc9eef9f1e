"""Every traceable function gives NumPy's or SciPy's values and the right derivatives; the rest are named."""

import math

import numpy as np
import pytest
from scipy import special, stats

import thetahat as th
from thetahat.engine.derivative import gradient_and_hessian
from thetahat.engine.graph import lift, symbol
from thetahat.engine.kernel import evaluate
from thetahat.engine.tracer import Tracer
from thetahat.engine.tracing import RULES

REAL, POSITIVE, UNIT, SIGNED_UNIT, ABOVE_ONE = (-6, 6), (0.1, 15), (0.02, 0.98), (-0.95, 0.95), (1.2, 9)
RANGES = {
    (REAL,): "negative positive absolute fabs floor ceil trunc rint round sign square reciprocal cbrt exp expm1 exp2 "
    "exp10 sin cos tan sinc sinh cosh tanh arctan arcsinh deg2rad radians rad2deg degrees expit log_expit softplus "
    "erf erfc erfcx ndtr log_ndtr exprel dawsn expi gamma rgamma gammaln psi i0 i0e i1 i1e j0 j1 isnan isinf isfinite "
    "copy ones_like zeros_like",
    (POSITIVE,): "sqrt log log1p log2 log10 entr loggamma exp1 k0 k0e k1 k1e",
    (UNIT,): "logit ndtri",
    (SIGNED_UNIT,): "arcsin arccos arctanh erfinv",
    (ABOVE_ONE,): "arccosh",
    ((-30, -0.05),): "ndtri_exp",
    (REAL, REAL): "add subtract multiply maximum minimum fmax fmin hypot arctan2 "
    "logaddexp less less_equal greater greater_equal equal not_equal heaviside owens_t",
    (POSITIVE, REAL): "power float_power boxcox boxcox1p huber stdtr",
    (REAL, POSITIVE): "xlogy xlog1py",
    (REAL, ABOVE_ONE): "divide floor_divide remainder",
    (POSITIVE, POSITIVE): "beta betaln poch gammainc gammaincc jv iv ive kv kve",
    ((6, 30), (0, 6)): "binom",
    (POSITIVE, POSITIVE, UNIT): "betainc betaincc",
}


def public(name):
    return getattr(special, name) if hasattr(special, name) and name != "round" else getattr(np, name)


CASES = {name: (public(name), ranges) for ranges, names in RANGES.items() for name in names.split()} | {
    **{
        name: (lambda a, b, name=name: getattr(np, name)(a > 0, b > 1), (REAL, REAL))
        for name in ("logical_and", "logical_or", "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor")
    },
    "logical_not": (lambda a: np.logical_not(a > 0), (REAL,)),
    "invert": (lambda a: np.invert(a > 0), (REAL,)),
    "isin": (lambda a: np.isin(np.floor(a), [1, 3]), (REAL,)),
    "where": (lambda a, b: np.where(a > 0, a * b, b), (REAL, REAL)),
    "select": (lambda a, b: np.select([a > 2, a > 0], [a * b, b], default=-1), (REAL, REAL)),
    "clip": (lambda a, b: np.clip(a, -1, b), (REAL, POSITIVE)),
    "astype": (lambda a: a.astype(int) + (a > 0).astype(float), (REAL,)),
    "full_like": (lambda a: a * np.full_like(a, 2.5), (REAL,)),
    "polyval": (lambda a, b: np.polyval([2, -1, 0.5], a) * b, (REAL, REAL)),
    "constant": (lambda a: a * np.float32(0.5) + np.array([2]), (REAL,)),
    "_zeta": (special.zeta, (ABOVE_ONE, POSITIVE)),
    "_riemann_zeta": (special.zeta, (ABOVE_ONE,)),
}


def traced(name):
    function, ranges = CASES[name]
    rng = np.random.default_rng(0)
    points = {f"x{index}": rng.uniform(*ends, 60) for index, ends in enumerate(ranges)}
    return function, lift(function(*(Tracer(symbol(key), points[key]) for key in points))), points


def slope_of(function, points, key, step=2e-5):
    """A fourth-order central difference."""
    near, far = (
        function(points | {key: points[key] + move}) - function(points | {key: points[key] - move})
        for move in (step, 2 * step)
    )
    return (8 * near - far) / (12 * step)


def test_every_rule_has_a_case():
    assert set(CASES) == set(RULES)


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(name):
    function, root, points = traced(name)
    gradient, hessian = gradient_and_hessian(root, list(points))
    outputs, count = [root, *gradient, *(entry for row in hessian for entry in row)], len(points)
    found = evaluate(outputs, points)
    np.testing.assert_allclose(found[0], 1.0 * function(*points.values()), rtol=2e-12, atol=1e-14)
    for index, key in enumerate(points):
        first, second = found[1 + index], found[1 + count * (index + 1) :][:count]
        wanted = slope_of(lambda at: 1.0 * function(*at.values()), points, key)
        assert np.all(abs(first - wanted) <= 1e-7 * (abs(first) + abs(found[0]) + 0.01))
        wanted = slope_of(lambda at: evaluate(outputs, at)[1 : 1 + count], points, key)
        assert np.all(abs(second - wanted) <= 1e-5 * (abs(second) + abs(first) + abs(found[0]) + 0.01))


@pytest.mark.parametrize(
    "name, points",
    [
        ("gammaln", [1e-300, 1e-8, 1e8, 1e300, -170.5]),
        ("psi", [1e-8, 1e8, 1e200]),
        ("log_ndtr", [-1e150, -1e5, -40, 8, 30, np.inf, -np.inf]),
        ("ndtr", [-37, -np.inf, np.inf]),
        ("erf", [1e-300, 30, -np.inf]),
        ("erfc", [25, -25]),
        ("erfcx", [1e-20, 1e10, -20]),
        ("erfinv", [1e-30, 1e-9, -1e-5]),
        ("expit", [-700, 700, np.inf, -np.inf]),
        ("log_expit", [-1e5, 700]),
        ("softplus", [-700, 1e5]),
        ("tanh", [1e-200, 800, -800]),
        ("sinh", [1e-200, 700]),
        ("arctanh", [1e-200]),
        ("exprel", [0, 1e-200, -1e5]),
        ("sin", [1e-200, 1e5, 1.7e9, 1e22]),
        ("cos", [1e5, 1.7e9, 1e22]),
        ("i0e", [0, 1e5, 1e200]),
        ("cbrt", [0, -27, 1e-300]),
        ("rint", [0.5, 1.5, 2.5, -0.5, -1.5]),
    ],
)
def test_extreme_arguments(name, points):
    function, root, _ = traced(name)
    np.testing.assert_allclose(evaluate([root], {"x0": points})[0], function(np.array(points)), rtol=1e-11)


@pytest.mark.parametrize(
    "name, pairs",
    [
        ("power", [(0, 0), (0, 2), (0, -1), (-2, 3), (-2, 2), (-2, 0.5), (1, np.inf), (np.inf, -1), (np.inf, 0)]),
        ("xlogy", [(0, 0), (1, 0), (0, np.inf)]),
        ("logaddexp", [(-np.inf, -np.inf), (-np.inf, 1), (np.inf, np.inf), (1e4, -1e4)]),
        ("maximum", [(np.nan, 1), (1, np.nan)]),
        ("fmin", [(np.nan, 1), (1, np.nan)]),
        ("betaln", [(1e-200, 3), (1e15, 2.5), (1e8, 1e8)]),
        ("gammaincc", [(1e-5, 1e-3), (2, 600), (1e6, 1e6 + 3000), (3, 0), (3, np.inf)]),
        ("binom", [(5, 0), (5, 5), (5, 6), (50, 25), (2, 3.5), (-1, 0.3)]),
        ("beta", [(-0.4, 1), (-2.5, 7)]),
        ("huber", [(-1, 2)]),
        ("boxcox", [(3, 0), (3, 1e-12), (0, 2), (0, -1)]),
    ],
)
def test_extreme_pairs(name, pairs):
    function, root, _ = traced(name)
    first, second = np.array(pairs, float).T
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(evaluate([root], {"x0": first, "x1": second})[0], function(first, second), rtol=1e-9)


@pytest.mark.parametrize(
    "function, advice",
    [
        (lambda y, *, a: a if y > 0 else -a, "np.where"),
        (lambda y, *, a: max(y, a), "np.maximum"),
        (lambda y, *, a: math.log(a) - y, "np.log"),
        (lambda y, *, a: np.sum(y - a), "one value per row"),
        (lambda y, *, a: a - y.mean(), "mean"),
        (lambda y, *, a: y[0] - a, "Indexing"),
        (lambda y, *, a: len(y) * a, "len"),
        (lambda y, *, a: stats.norm.logpdf(y, a), "th.Normal"),
        (lambda y, *, a: special.hyp2f1(a, 1, 2, y), "hyp2f1"),
        (lambda y, *, a: np.add.reduce(y - a), "add.reduce"),
        (lambda y, *, a: y @ a, "@"),
        (lambda y, *, a: None, "one value per row"),
        (lambda y, *, a: a * 1j * y, "real numbers"),
    ],
)
def test_untraceable_code_is_named(function, advice):
    with pytest.raises(th.ModelError, match=advice):
        th.fit(th.family(function), [0.1, 0.2, 0.4])
