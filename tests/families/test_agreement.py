"""A traced function gives what it gives in NumPy, or is refused."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

import thetahat as th
from thetahat.engine.kernel import evaluate
from thetahat.families.agreement import tracing_for
from thetahat.families.function import Traced
from thetahat.tables.table import Table

RNG, COUNT = np.random.default_rng(0), 200
DATA = {
    "x": np.round(RNG.normal(0, 3, COUNT), 1),
    "u": RNG.choice([0.001, 0.1, 0.3, 1, 8, 27, 100, 1000, 1e15], COUNT),
    "k": RNG.integers(-9, 10, COUNT),
    "j": RNG.integers(0, 5, COUNT),
    "f": RNG.random(COUNT) < 0.5,
    "g": RNG.random(COUNT) < 0.3,
    "single": RNG.choice([0.1, 0.3, 2], COUNT).astype(np.float32),
    "small": RNG.integers(0, 100, COUNT).astype(np.uint8),
    "y": RNG.normal(size=COUNT),
}
AT = {"a": np.float64(1.3712), "b": np.float64(-0.6183)}


def function_of(body):
    return eval(f"lambda {', '.join(DATA)}, *, a, b: {body}", {"np": np, "special": special})


def traced_values(function):
    with tracing_for(Table(DATA), ()):
        traced = Traced.of(function)
    return evaluate([traced.graph], DATA | AT | traced.arrays)[0]


def plain_values(function):
    with np.errstate(all="ignore"):
        columns = [DATA[name].copy() for name in function.__code__.co_varnames[: function.__code__.co_argcount]]
        return np.broadcast_to(function(*columns, **AT), COUNT).astype(float)


@pytest.mark.parametrize(
    "body",
    """k & 5; k | j; k ^ -3; ~k; f & k; ~f; f ^ g; f + g; f + True; f + g + 1; 1 * f + g; f * g + f; (k > 0) + (k > 2)
    sum([f, g, k > 0]); np.add(f, g); np.where(k > 0, f, g) + g; np.maximum(f, g) + f; ~(f + g); ~(f + 0); ~abs(f)
    ~k.astype(bool); ~x.astype(int); np.zeros_like(f) + f + g; np.ones_like(x, dtype=bool) + f; np.full_like(k, 2)
    x % 0.1; x // 0.1; x % -0.3; x // -0.3; 1 % u; 1 // u; x % np.inf * (x > 0); k % j; k // j; k % -4; u % 0.7
    np.reciprocal(2 * k + 1); np.floor(np.log10(u)); np.log2(u) == 3; np.cbrt(u) == 3; 3**j % 3; 10.0**j // 1000
    special.gamma(j + 1) == 24; special.binom(9, j) % 2; np.round(x, -1); np.round(u + 1); np.round(x / 4, 2)
    np.clip(x, j, 2); x.clip(max=a); np.isin(k, [1, 2]); np.isin(k, np.arange(3), invert=True); single == 0.1
    single > 0.3; np.select([f, g], [a, b], default=k); special.xlogy(j * f, np.where(f, u, -1))""".replace(
        "\n", ";"
    ).split(";"),
)
def test_each_construct_means_what_it_means_in_numpy(body):
    function = function_of(body)
    expected = plain_values(function)
    known = ~np.isnan(expected)
    np.testing.assert_allclose(traced_values(function)[known], expected[known], rtol=1e-14)


UNARY = """-{0}; ~{0}; abs({0}); np.floor({0}); np.ceil({0}); np.round({0}); np.sign({0}); np.square({0}); np.tanh({0})
    np.log({0}); np.sqrt({0}); np.logical_not({0}); special.expit({0}); np.zeros_like({0})
    np.copy({0}).astype(bool); np.copy({0}).astype(float)"""
BINARY = [f"{{0}} {sign} {{1}}" for sign in "+ + - * / // % & | ^ < <= == !=".split()] + [
    f"np.{name}({{0}}, {{1}})" for name in "maximum minimum fmax logical_and logical_xor heaviside".split()
]
FORMS = [*UNARY.replace("\n", ";").split(";"), *BINARY, *BINARY, "np.where({0}, {1}, {2})", "np.clip({0}, {1}, {2})"]


def random_body(rng, depth):
    if not depth:
        return str(rng.choice([*"xkkjffgab", "2", "0.1", "3", "True"]))
    return f"({str(rng.choice(FORMS)).format(*(random_body(rng, rng.integers(depth)) for _ in range(3)))})"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # ~True
def test_random_functions_trace_to_the_same_values_or_are_refused(count=150, seed=1):
    rng, compared, refused = np.random.default_rng(seed), 0, []
    while compared < count:
        function = function_of(body := random_body(rng, 3))
        try:
            expected = plain_values(function)
        except (TypeError, ArithmeticError):
            continue
        try:
            found, known = traced_values(function), np.isfinite(expected)
        except th.ModelError:
            refused.append(body)
            continue
        # NumPy takes the logarithm of a condition in float16.
        np.testing.assert_allclose(found[known], expected[known], rtol=1e-2, atol=1e-12, err_msg=body)
        compared += 1
    assert len(refused) < count / 10, refused


def aliased(x, k, *, a, b):
    total, scale = a + 0 * k, b
    same, other, apart = total, scale, total.copy()
    same += b * k
    other *= 2  # a number, so `scale` stays
    column = x
    column *= x
    np.exp(apart, out=apart)
    return total + scale + other + x + apart


def test_arrays_change_in_place_and_numbers_do_not():
    assert traced_values(aliased) == approx(plain_values(aliased))


def swallows(x, *, a, b):
    try:
        return a * float(b) * x
    except Exception:
        return a * x


@pytest.mark.parametrize(
    "function, advice",
    [
        (lambda k, *, a: a * {0: 2}.get(k, 1), "np.select"),
        (lambda k, *, a: a * (k in {0, 1}), "np.isin"),
        (lambda k, *, a: a * (k in (0, 1)), "np.isin"),
        (lambda x, *, a: a * (x & 1), "conditions or integers"),
        (lambda x, *, a: a * ~x, "conditions or integers"),
        (lambda f, g, *, a: a * (f - g), "multiply it by 1"),
        (lambda x, *, a, b: x * ((a > 0) + (b > 0)), "count"),
        (lambda k, *, a: np.full_like(k, a), "dtype=float"),
        (lambda x, *, a: a * x.clip(lower=0), "lower"),
        (lambda small, *, a: a * (small * small), "overflow"),
        (lambda k, *, a: a * k**40, "overflow"),
        (lambda x, *, a: a * x if isinstance(x, np.ndarray) else a, "NumPy gives"),
        (lambda x, *, a: a * x + np.random.default_rng().normal(), "random"),
        (swallows, "NumPy gives"),
        (lambda x, a=1, b=1: a * x + b, r"lambda x, \*, a=\.\.\., b=\.\.\."),
        (lambda x, k=1, *, a: a * x + k, "k is a column"),
    ],
)
def test_what_would_differ_is_refused(function, advice):
    with pytest.raises(th.ModelError, match=advice):
        th.Likelihood(th.Normal(mu=function), "y", DATA)


@pytest.mark.parametrize(
    "body",
    """np.log(1 - special.expit(a + 12 * x)); (1 - special.expit(a + 30 * x)) ** 0.3; 1 / np.log(np.exp(a + 900 * x))
    np.log(1 + np.exp(-40 * a * x)) * np.exp(40 * a * x); np.log(1 - np.tanh(6 * a * x)); (u + a) - u
    special.gammaln(u + a) - special.gammaln(u); 1 - special.ndtr(3 * x); a * np.log(small); a * np.exp(single) / 3
    np.sin(np.pi * k) * a; np.tan(x) ** 2 - 1 / np.cos(x) ** 2 + 1; a * (j + 1) ** -1; special.gammainc(a, u)
    np.cosh(x) ** 2 - np.sinh(x) ** 2 - 1; a * (1.0 * k).astype(np.float32) / 7""".replace("\n", ";").split(";"),
)
def test_rounding_raises_no_alarm(body):
    assert traced_values(function_of(body)).shape == (COUNT,)


def test_defaults_beside_parameters_stay_constants():
    line = th.fit(th.Normal(mu=lambda x, *, a: a * x + 2), "y", DATA)
    for curve in (lambda x, c=2, *, a: a * x + c, functools.partial(lambda x, *, a, c: a * x + c, c=2)):
        assert th.fit(th.Normal(mu=curve), "y", DATA).params == approx(dict(line.params))


def test_masked_rows_of_an_array_in_a_function_are_left_out():
    x, y = DATA["x"], DATA["y"]
    masked = np.ma.masked_equal(np.r_[[-999] * 10, x[10:]], -999)
    with pytest.raises(th.ModelError, match="filled"):
        th.fit(th.Normal(mu=lambda *, a: masked * a), y)
    fit = th.fit(th.Normal(mu=lambda *, a: a * masked), y)
    assert (fit.nobs, fit.params["a"]) == approx((COUNT - 10, x[10:] @ y[10:] / (x[10:] @ x[10:])))


def test_a_series_in_a_function_keeps_its_index():
    table = pd.DataFrame(DATA)
    model = th.Normal(mu=lambda *, a: table.x * a)
    assert th.fit(model, "y", table).params["a"] == approx(table.x @ table.y / (table.x @ table.x))
    with pytest.raises(th.DataError, match="index"):
        th.fit(model, "y", table.sort_values("y"))
    for inner in (
        lambda *, a: th.Normal(mu=table.x, sigma=1).cdf(a),
        lambda *, a: th.Normal(mu=a, sigma=1).cdf(table.x),
    ):
        with pytest.raises(th.DataError, match="index"):
            th.fit(th.Normal(mu=inner), "y", table.sort_values("y"))


def test_a_family_sees_the_dtypes_of_its_response_and_columns():
    def logpdf(y, first, g, *, a):
        return -((~y - a * (first + g)) ** 2)

    fit = th.fit(th.family(logpdf)(first="f"), "k", DATA)
    assert pickle.loads(pickle.dumps(fit)).params["a"] == approx(np.mean(~DATA["k"][DATA["f"] | DATA["g"]]))


def test_a_recursion_agrees_with_its_loop():
    def step(state, y, k, *, a):
        (level, seen), before = state, state[0]
        level += a * (k & 3)
        return (0.5 * level, ~seen), -((y - before - seen) ** 2)

    state, expected = (0.0, np.False_), 0
    for y, k in zip(DATA["y"], DATA["k"]):
        state, term = step(state, y, k, a=0.3)
        expected += term
    assert th.Likelihood(th.recursion(start=(0.0, False))(step), "y", DATA).loglik({"a": 0.3}) == approx(expected)


def test_derived_quantities_and_priors_are_held_to_numpy_too():
    fit = th.fit(th.Normal(), DATA["y"])
    mu, sigma = fit.params.values()
    assert fit.derive(lambda t: 1 - th.Normal(**t).cdf(1)).value == approx(stats.norm.sf(1, mu, sigma))
    with pytest.raises(th.ModelError, match="NumPy gives"):
        fit.derive(lambda t: t["mu"] if np.isscalar(t["mu"]) else t["sigma"])
    prior = th.family(lambda y, *, a: -a * y**2 * (1 + isinstance(y, np.ndarray)))
    with pytest.raises(th.ModelError, match="NumPy gives"):
        th.fit(th.Normal(), DATA["y"], penalty={"mu": prior(a=1)})


def test_a_distribution_sees_the_dtypes_of_its_arrays():
    family = th.family(lambda y, f, g, *, a: -a * (y + (f + g)))
    assert list(family(f=[True, False], g=[True, False], a=1).logpdf(0)) == [-1, 0]


def test_a_dask_frame_has_dtypes_too():
    frame = pytest.importorskip("dask.dataframe").from_pandas(pd.DataFrame(DATA), npartitions=2)
    fit = th.fit(th.Normal(mu=lambda f, g, *, a: a * ~(f + g)), "y", frame)
    assert fit.params["a"] == approx(DATA["y"][~(DATA["f"] | DATA["g"])].mean())
