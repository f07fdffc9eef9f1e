"""The lowering of a model to JAX gives the fits that the compiled kernels give."""

import numpy as np
import pytest

import thetahat as th

jax = pytest.importorskip("jax")


def table(n=400):
    rng = np.random.default_rng(0)
    x, time = rng.normal(size=n), 10 * rng.weibull(1.5, n)
    return {
        "x": x,
        "group": rng.choice(["a", "b", "c"], n),
        "real": 1 + x + rng.standard_t(4, n),
        "time": np.minimum(time, 14),
        "failed": time < 14,
        "floor": np.floor(time),
        "ceiling": np.floor(time) + 1,
        "share": rng.beta(2, 5, n),
        "count": rng.negative_binomial(3, 3 / (3 + np.exp(1 + 0.4 * x))),
        "yes": rng.random(n) < 1 / (1 + np.exp(-x)),
        "repeats": rng.integers(1, 4, n),
        "two": rng.normal(5 * (rng.random(n) < 0.4), 1),
    }


@th.family
def Kumaraswamy(y, *, a: th.Positive, b: th.Positive):
    return np.log(a * b) + (a - 1) * np.log(y) + (b - 1) * np.log1p(-(y**a))


DATA = table()
CENSORED = th.censored("time", event="failed")
CASES = {
    "Weibull": (th.Weibull(), "time"),
    "Gamma": (th.Gamma(), "time"),
    "Beta": (th.Beta(), "share"),
    "Student t": (th.StudentT(), "real"),
    "skew normal": (th.SkewNormal(), "time"),
    "von Mises": (th.VonMises(), "share"),
    "own family": (Kumaraswamy(), "share"),
    "mixture": (th.Mixture(th.Normal(), k=2), "two"),
    "truncated": (th.Truncated(th.Normal(), low=0), "share"),
    "censored regression": (th.Weibull(scale="~ x"), CENSORED),
    "censored gamma": (th.Gamma(), CENSORED),
    "intervals": (th.LogNormal(), th.censored(lower="floor", upper="ceiling")),
    "logistic regression": (th.Bernoulli(), "yes ~ x + group"),
    "count regression": (th.NegativeBinomial(), "count ~ x"),
    "two predictors": (th.Normal(sigma="~ group"), "real ~ x"),
    "curve": (th.Poisson(rate=lambda x, *, a=1.0, b=0.1: np.exp(a + b * x)), "count"),
}


def assert_same(found, expected):
    assert (found.status, found.nobs) == (expected.status, expected.nobs)
    assert found.loglik == pytest.approx(expected.loglik, rel=1e-10)
    assert dict(found.params) == pytest.approx(dict(expected.params), rel=1e-6)
    assert dict(found.se) == pytest.approx(dict(expected.se), rel=1e-6, nan_ok=True)


@pytest.mark.parametrize("case", CASES)
def test_jax_agrees_with_the_kernels(case):
    assert_same(th.fit(*CASES[case], data=DATA, device="jax"), th.fit(*CASES[case], data=DATA))


def test_weights_and_inference_agree():
    found, expected = (
        th.fit(th.Poisson(), "count ~ x", data=DATA, weights="repeats", **device) for device in ({"device": "jax"}, {})
    )
    assert_same(found, expected)
    assert_same(found.robust(), expected.robust())
    ends = [fit.conf_int(method="profile")[["lower", "upper"]] for fit in (found, expected)]
    np.testing.assert_allclose(*ends, rtol=1e-6)


def test_a_boundary_is_the_same():
    y = [3, 4, 4, 5, 3, 5]
    assert_same(th.fit(th.NegativeBinomial(), y, device="jax"), th.fit(th.NegativeBinomial(), y))


def test_separation_is_the_same():
    with pytest.raises(th.NoMLEError):
        th.fit(th.Bernoulli(), "y ~ x", data={"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, device="jax")


def test_jax_does_the_work_and_keeps_its_settings(caplog):
    before = dict(jax.config.values)
    with jax.log_compiles():
        th.fit(th.Gumbel(), DATA["real"], device="jax")
    assert "Compiling" in caplog.text
    assert dict(jax.config.values) == before


def test_a_missing_gpu_is_an_error():
    if jax.default_backend() == "gpu":
        pytest.skip("this machine has a GPU")
    with pytest.raises(th.ModelError, match="GPU"):
        th.fit(th.Weibull(), DATA["time"], device="gpu")


def test_an_unknown_device_is_named():
    with pytest.raises(th.ModelError, match="gpu"):
        th.fit(th.Weibull(), DATA["time"], device="gpuu")
