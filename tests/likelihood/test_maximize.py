"""`th.maximize` finds the maximum of any function, with exact or numerical derivatives, or says why there is none."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import integrate, linalg, optimize, stats

import thetahat as th

Y = np.random.default_rng(0).normal(3, 2, 50)


@pytest.fixture(params=["numpy", "jax.numpy"])
def xp(request):
    return pytest.importorskip(request.param)


def normal(xp, y=Y):
    def loglik(mu, sigma: th.Positive):
        return xp.sum(-0.5 * ((y - mu) / sigma) ** 2 - xp.log(sigma) - 0.5 * np.log(2 * np.pi))

    return loglik


def numbers(named):
    return np.array(list(named.values()))


@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
def test_the_normal_closed_form_in_any_unit(xp, unit):
    y = Y * unit
    fit = th.maximize(normal(xp, y), start={"mu": unit, "sigma": unit}, nobs=len(y))
    assert isinstance(fit, th.Fit) and fit.status == "converged"
    np.testing.assert_allclose(numbers(fit.params), [y.mean(), y.std()], rtol=1e-7)
    np.testing.assert_allclose(numbers(fit.se), y.std() / np.sqrt([50, 100]), rtol=1e-5)
    assert fit.loglik == pytest.approx(stats.norm(y.mean(), y.std()).logpdf(y).sum(), abs=1e-8)


def test_inference_agrees_with_the_family(xp):
    ours, theirs = th.maximize(normal(xp), start={"mu": 0, "sigma": 1}, nobs=len(Y)), th.fit(th.Normal(), Y)
    assert (ours.aic, ours.bic, ours.nobs) == pytest.approx((theirs.aic, theirs.bic, theirs.nobs))
    for method in ("wald", "profile"):
        found, expected = (fit.conf_int(method=method)[["lower", "upper"]] for fit in (ours, theirs))
        np.testing.assert_allclose(found, expected, rtol=1e-5)
    found, expected = (fit.derive(lambda t: t["sigma"] / t["mu"]) for fit in (ours, theirs))
    assert (found.value, found.se) == pytest.approx((expected.value, expected.se), rel=1e-5)
    assert ours.test("mu = 2.5").statistic == pytest.approx(theirs.test("mu = 2.5").statistic, rel=1e-6)
    assert "sigma" in ours.summary()


def test_nested_functions_are_compared():
    large = th.maximize(normal(np), start={"mu": 0, "sigma": 1})
    small = th.maximize(lambda mu: normal(np)(mu, 1.5), start={"mu": 0})
    test = th.lr_test(small, large)
    assert (test.statistic, test.df) == pytest.approx((2 * (large.loglik - small.loglik), 1))


def test_a_fit_with_no_count_of_rows_prints_and_stores():
    fit = th.maximize(normal(np), start={"mu": 0, "sigma": 1})
    assert "mu" in repr(fit)
    assert json.loads(json.dumps(fit.to_dict(), allow_nan=False))["bic"] is None


@pytest.mark.parametrize("method", ["robust", "predict", "simulate", "residuals", "check", "bootstrap", "distribution"])
def test_what_needs_rows_is_refused(method):
    with pytest.raises(th.ModelError):
        getattr(th.maximize(normal(np), start={"mu": 0, "sigma": 1}), method)()


def test_the_likelihood_is_drawn_and_reported(tmp_path):
    fit = th.maximize(normal(np), start={"mu": 0, "sigma": 1})
    low, high = fit.plot().axes[0].get_xlim()
    assert low < Y.mean() < high
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<img" in page and f"{Y.mean():.4f}"[:4] in page and "sigma" in page


def test_a_matrix_parameter_is_named_from_one(xp):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(40, 2)), rng.normal(size=(40, 3))
    start = np.zeros((2, 3))
    fit = th.maximize(lambda w: -0.5 * xp.sum((y - x @ w) ** 2), start={"w": start})
    assert list(fit.params) == [f"w[{row},{column}]" for row in (1, 2) for column in (1, 2, 3)]
    np.testing.assert_allclose(fit.params["w"], np.linalg.lstsq(x, y)[0], atol=1e-7)
    np.testing.assert_allclose(fit.cov, np.kron(np.linalg.inv(x.T @ x), np.eye(3)), atol=1e-7)
    assert fit.params["w[1,2]"] == fit.params["w"][0, 1] and not start.any()


def test_matrix_algebra_gives_the_autoregression(xp):
    n = 60
    lags = linalg.toeplitz(np.arange(n))
    y = 2 + np.linalg.cholesky(0.6**lags) @ np.random.default_rng(2).normal(size=n)

    def loglik(mu, rho, sigma):
        cov = sigma**2 / (1 - rho**2) * xp.cumprod(xp.append(1.0, xp.full(n - 1, rho)))[lags]
        return -0.5 * (xp.linalg.slogdet(2 * np.pi * cov)[1] + (y - mu) @ xp.linalg.solve(cov, y - mu))

    domains = {"rho": th.Between(-1, 1), "sigma": th.Positive}
    fit, expected = th.maximize(loglik, {"mu": 0, "rho": 0, "sigma": 1}, domains=domains), th.fit(th.ARMA(1, 0), y)
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-8)
    assert fit.params["rho"] == pytest.approx(expected.params["ar[1]"], rel=1e-6)
    assert fit.se["rho"] == pytest.approx(expected.se["ar[1]"], rel=1e-5)


@pytest.mark.parametrize("tolerance, error", [(1e-10, 1e-4), (1e-5, 1e-2)])
def test_an_ode_solver_agrees_with_the_solution_in_closed_form(tolerance, error):
    t = np.linspace(0.5, 10, 20)
    y = np.random.default_rng(3).poisson(200 / (1 + 39 * np.exp(-0.8 * t)))

    def loglik(r: th.Positive, k: th.Positive):
        path = integrate.solve_ivp(lambda _, n: r * n * (1 - n / k), (0, 10), [5], "DOP853", t, rtol=tolerance, atol=0)
        return stats.poisson.logpmf(y, path.y[0]).sum()

    def curve(t, *, r: th.Positive = 0.5, k: th.Positive = 150):
        return k / (1 + (k / 5 - 1) * np.exp(-r * t))

    fit, exact = th.maximize(loglik, {"r": 0.5, "k": 150}), th.fit(th.Poisson(rate=curve), y, data={"t": t})
    for name in ("r", "k"):
        assert abs(fit.params[name] - exact.params[name]) < error * exact.se[name]
        assert fit.se[name] == pytest.approx(exact.se[name], rel=error)


def test_a_variance_of_zero_is_a_boundary(xp):
    y = Y / Y.std() / 2

    def loglik(mu, extra: th.Positive):
        assert xp is not np or extra >= 0
        return normal(xp, y)(mu, xp.sqrt(1 + extra))

    fit = th.maximize(loglik, start={"mu": 0, "extra": 1})
    assert (fit.status, fit.at_boundary, fit.params["extra"]) == ("boundary", ("extra",), 0)
    assert np.isnan(fit.se["extra"]) and fit.se["mu"] == pytest.approx(50**-0.5, rel=1e-5)
    lower, upper = fit.conf_int(method="profile").loc["extra", ["lower", "upper"]]
    assert lower == 0 < upper < 1


def test_each_element_of_an_array_has_its_own_boundary(xp):
    target = np.array([-1, 0.3, 2])
    fit = th.maximize(lambda p: -xp.sum((p - target) ** 2), {"p": np.full(3, 0.5)}, domains={"p": th.Between(0, 1)})
    assert fit.at_boundary == ("p[1]", "p[3]")
    np.testing.assert_allclose(fit.params["p"], [0, 0.3, 1], atol=1e-8)


def test_a_ridge_is_named(xp):
    with pytest.raises(th.NotIdentifiedError) as caught:
        th.maximize(lambda a, b, s: normal(xp)(a + b, s), {"a": 0, "b": 1, "s": 1}, domains={"s": th.Positive})
    assert set(caught.value.names) == {"a", "b"}


def test_a_spread_that_collapses_has_no_maximum(xp):
    with pytest.raises(th.NoMLEError, match="sigma"):
        th.maximize(lambda sigma: normal(xp, np.ones(5))(1, sigma), {"sigma": 1}, domains={"sigma": th.Positive})


def test_separation_has_no_maximum(xp):
    with pytest.raises(th.NoMLEError, match="slope"):
        th.maximize(lambda slope: -xp.sum(xp.logaddexp(0, -slope * np.arange(1, 5))), {"slope": 0})


def test_a_start_on_a_saddle_is_left(xp):
    fit = th.maximize(lambda a, b: -xp.square(a**2 - 1) - b**2, {"a": 0, "b": 0})
    assert abs(fit.params["a"]) == pytest.approx(1)


@pytest.mark.parametrize(
    "function, start, domains, message",
    [
        (normal(np), {"mu": 0, "sigma": -1}, None, "sigma"),
        (normal(np), {"mu": np.nan, "sigma": 1}, None, "mu"),
        (normal(np), {"mu": 0}, None, "sigma"),
        (normal(np), {"mu": 0, "sigma": 1, "tau": 1}, None, "tau"),
        (normal(np), {"mu": 0, "sigma": 1}, {"sigam": th.Positive}, "sigma"),
        (lambda mu: -((Y - mu) ** 2), {"mu": 0}, None, "number"),
        (lambda mu: np.nan, {"mu": 0}, None, "start"),
        (lambda: 0.0, {}, None, "start"),
    ],
)
def test_a_bad_call_is_named(function, start, domains, message):
    with pytest.raises(th.ModelError, match=message):
        th.maximize(function, start, domains=domains)


def test_an_error_in_the_function_reaches_the_caller():
    with pytest.raises(KeyError, match="missing"):
        th.maximize(lambda mu: {}["missing"], {"mu": 0})


def test_later_changes_to_the_data_do_not_alter_the_fit(xp):
    y = Y.copy()
    fit = th.maximize(normal(xp, y), start={"mu": 0, "sigma": 1})
    y *= 10
    np.testing.assert_allclose(numbers(fit.se), Y.std() / np.sqrt([50, 100]), rtol=1e-5)


def test_jax_works_in_double_precision_and_keeps_its_settings():
    jax = pytest.importorskip("jax")
    before, y = dict(jax.config.values), Y + 1e8
    fit = th.maximize(normal(jax.numpy, y), start={"mu": 1e8, "sigma": 1})
    fit.conf_int(method="profile")
    assert fit.params["mu"] == pytest.approx(y.mean(), abs=1e-6)
    assert dict(jax.config.values) == before and jax.numpy.ones(1).dtype == np.float32


def test_a_jax_function_may_branch_on_its_parameters():
    jnp = pytest.importorskip("jax.numpy")
    fit = th.maximize(lambda mu: normal(jnp)(mu, 2.0) if mu < 100 else -jnp.inf, {"mu": 0})
    assert fit.params["mu"] == pytest.approx(Y.mean())


def doubled_by_a_loop(s):
    from jax import lax

    return math.e ** lax.while_loop(lambda state: state[0] < 1, lambda state: (1, 2 * state[1]), (0, s / 2))[1]


@pytest.mark.parametrize(
    "exp",
    [
        np.exp,
        math.exp,
        doubled_by_a_loop,
        lambda s: math.e ** s.item(),
        lambda s: math.e**s if s < 0.1 else np.exp(s),
        lambda s: (math.e ** (s + np.arange(2)))[s + np.arange(2) == s].sum(),
    ],
)
@pytest.mark.parametrize("returned", [lambda total: total, float])
def test_what_jax_cannot_trace_is_differenced_in_double_precision(exp, returned):
    jnp = pytest.importorskip("jax.numpy")
    fit = th.maximize(
        lambda mu, s: returned(jnp.sum(-s - 0.5 * ((jnp.asarray(Y) - mu) / exp(s)) ** 2)), {"mu": 0.0, "s": 0.0}
    )
    np.testing.assert_allclose(numbers(fit.params), [Y.mean(), np.log(Y.std())], rtol=1e-6)
    np.testing.assert_allclose(numbers(fit.se), [Y.std() / np.sqrt(50), 0.1], rtol=1e-4)


def test_single_precision_is_not_differenced():
    with pytest.raises(th.ModelError, match="float32"):
        th.maximize(lambda mu: -np.sum((Y - mu).astype(np.float32) ** 2), {"mu": 0})


def test_a_jax_function_with_no_second_derivative():
    special = pytest.importorskip("jax.scipy.special")
    fit = th.maximize(lambda a: -50 * (special.gammainc(a, 2.0) - 0.5) ** 2, {"a": 1}, domains={"a": th.Positive})
    assert stats.gamma(fit.params["a"]).median() == pytest.approx(2)


def test_numerical_derivatives_do_not_load_jax():
    script = (
        "import sys, thetahat as th; th.maximize(lambda a: -(a - 1) ** 2, {'a': 0}); assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_many_parameters_have_a_covariance_on_request(xp):
    counts = np.random.default_rng(4).poisson(20, 210)
    fit = th.maximize(
        lambda rate: xp.sum(counts * xp.log(rate) - rate), {"rate": np.full(210, 10.0)}, domains={"rate": th.Positive}
    )
    assert fit.status == "converged"
    np.testing.assert_allclose(fit.params["rate"], counts, rtol=1e-4)
    np.testing.assert_allclose(numbers(fit.se), np.sqrt(counts), rtol=1e-3)


def test_very_many_parameters_form_no_matrix():
    jnp = pytest.importorskip("jax.numpy")
    y = np.random.default_rng(5).normal(size=100_000)  # a covariance would take 80 GB
    fit = th.maximize(lambda m: -jnp.sum((y - m) ** 2) - 3 * jnp.sum(jnp.diff(m) ** 2), {"m": np.zeros(len(y))})
    bands = np.array([np.full(len(y), -3), np.r_[4, np.full(len(y) - 2, 7), 4]], float)
    np.testing.assert_allclose(fit.params["m"], linalg.solveh_banded(bands, y), atol=1e-4)
    assert len(repr(fit)) < 10_000


def test_many_parameters_reach_their_boundaries():
    jnp = pytest.importorskip("jax.numpy")
    rng = np.random.default_rng(6)
    x, y = rng.normal(size=(600, 250)), rng.normal(size=600)
    fit = th.maximize(lambda w: -0.5 * jnp.sum((y - x @ w) ** 2), {"w": np.full(250, 0.1)}, domains={"w": th.Positive})
    expected = optimize.nnls(x, y)[0]
    np.testing.assert_allclose(fit.params["w"], expected, atol=1e-5)
    assert fit.status == "boundary" and fit.at_boundary == tuple(f"w[{i + 1}]" for i in np.flatnonzero(expected == 0))
