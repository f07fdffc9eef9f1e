"""Gaussian fields, against the dense normal density and the kriging equations."""

import pickle

import numpy as np
import pytest
from scipy import linalg, special, stats
from scipy.spatial.distance import cdist
from truth import assert_is_the_maximum, differences

import thetahat as th

TRUTH = {"mu.Intercept": 2.0, "mu.x": 0.5, "sigma_field": 1.2, "range": 2.0, "sigma_nugget": 0.5}


def places_in(data):
    return np.column_stack([data["east"], data["north"]])


def field_covariance(a, b, t, kernel="exponential", nu=1.5):
    scaled = cdist(places_in(a), places_in(b)) / t["range"]
    if kernel == "matern":
        x = np.sqrt(2 * nu) * np.maximum(scaled, 1e-12)
        return t["sigma_field"] ** 2 * 2 ** (1 - nu) / special.gamma(nu) * x**nu * special.kv(nu, x)
    return t["sigma_field"] ** 2 * np.exp(-(scaled ** (2 if kernel == "gaussian" else 1)))


def covariance_of(data, t, **options):
    return field_covariance(data, data, t, **options) + t.get("sigma_nugget", 0) ** 2 * np.eye(len(data["x"]))


def dense_loglik(data, t, **options):
    factor = linalg.cholesky(covariance_of(data, t, **options), lower=True)
    surprises = linalg.solve_triangular(factor, data["y"] - t["mu.Intercept"] - t["mu.x"] * data["x"], lower=True)
    return (stats.norm.logpdf(surprises) - np.log(factor.diagonal())).sum()


def survey(rows=80, seed=0, t=TRUTH, **options):
    rng = np.random.default_rng(seed)
    data = {"east": rng.uniform(0, 10, rows), "north": rng.uniform(0, 10, rows), "x": rng.standard_normal(rows)}
    noise = np.linalg.cholesky(covariance_of(data, t, **options)) @ rng.standard_normal(rows)
    return data | {"y": t["mu.Intercept"] + t["mu.x"] * data["x"] + noise}


def field(**options):
    return th.GaussianField(mu="~ x", coords=["east", "north"], **options)


KERNELS = [{}, {"kernel": "gaussian"}, *({"kernel": "matern", "nu": nu} for nu in (0.5, 0.8, 1.5, 2.5, 4))]


@pytest.mark.parametrize("options", KERNELS, ids=str)
def test_the_likelihood_is_the_dense_normal_density(options):
    data = survey(30)
    likelihood, point = th.Likelihood(field(**options), "y", data=data), np.array(list(TRUTH.values()))
    gradient, hessian = differences(lambda *t: dense_loglik(data, dict(zip(TRUTH, t)), **options), point, [1e-4] * 5)
    assert likelihood.names == tuple(TRUTH)
    assert likelihood.loglik(TRUTH) == pytest.approx(dense_loglik(data, TRUTH, **options), rel=1e-9)
    assert likelihood.contributions(TRUTH).sum() == pytest.approx(likelihood.loglik(TRUTH))
    np.testing.assert_allclose(likelihood.score(TRUTH), gradient / 1e-4, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(likelihood.scores(TRUTH).sum(0), gradient / 1e-4, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(likelihood.observed_information(TRUTH), -hessian / 1e-8, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"kernel": "gaussian"}, {"kernel": "matern"}], ids=str)
@pytest.mark.parametrize("nugget", [True, False])
def test_the_estimate_is_the_maximum(options, nugget):
    data = survey(**options) if nugget else survey(40, t=TRUTH | {"sigma_nugget": 0, "range": 1.5}, **options)
    fit = th.fit(field(nugget=nugget, **options), "y", data=data)
    assert_is_the_maximum(fit, lambda *values: dense_loglik(data, dict(zip(fit.params, values)), **options))


def test_predictions_solve_the_kriging_equations():
    data, new = survey(), survey(6, seed=1)
    fit = th.fit(field(), "y", data=data)
    t, (known, wanted) = fit.params, (np.column_stack([np.ones(len(each["x"])), each["x"]]) for each in (data, new))
    system = np.block([[covariance_of(data, t), known], [known.T, np.zeros((2, 2))]])
    right = np.vstack([field_covariance(data, new, t), wanted.T])
    solved = np.linalg.solve(system, right)
    mean, sd = (
        data["y"] @ solved[:80],
        np.sqrt(t["sigma_field"] ** 2 + t["sigma_nugget"] ** 2 - (solved * right).sum(0)),
    )
    table = fit.predict(new, level=0.95)
    np.testing.assert_allclose(table[["estimate", "sd"]].T, [mean, sd], 1e-5)
    assert np.all(abs((table.upper - table.lower) / (2 * 1.96 * sd) - 1.05) < 0.05)  # wider for the covariance's error
    new["east"][2] = np.nan
    np.testing.assert_allclose(fit.predict(new), np.where(np.arange(6) == 2, np.nan, mean), rtol=1e-5)


def test_with_no_nugget_kriging_passes_through_the_data():
    data = survey(40)
    table = th.fit(field(nugget=False), "y", data=data).predict(data, level=0.95)
    np.testing.assert_allclose(table[["estimate", "sd"]].T, [data["y"], np.zeros(40)], atol=1e-6)


def test_an_exponential_field_on_a_line_is_an_autoregression():
    y = np.sin(np.arange(60) / 3) + np.random.default_rng(0).normal(0, 0.5, 60)
    fit = th.fit(th.GaussianField(coords="time", nugget=False), "y", data={"y": y, "time": np.arange(60)})
    series = th.fit(th.ARMA(1, 0), y)
    assert fit.loglik == pytest.approx(series.loglik)
    assert np.exp(-1 / fit.params["range"]) == pytest.approx(series.params["ar[1]"], abs=1e-5)


def test_a_smooth_surface_puts_the_nugget_on_its_boundary():
    data = survey(60, t=TRUTH | {"sigma_nugget": 0}, kernel="matern", nu=2.5)
    fit = th.fit(field(), "y", data=data)
    assert (fit.status, fit.at_boundary, fit.params["sigma_nugget"]) == ("boundary", ("sigma_nugget",), 0)
    assert fit.loglik == pytest.approx(th.fit(field(nugget=False), "y", data=data).loglik)
    lower, upper, _ = fit.conf_int().loc["sigma_nugget"]
    assert lower == 0 < upper < 0.5


@pytest.mark.parametrize("seed", range(6))
def test_plain_noise_gives_a_fit_or_says_that_there_is_no_field(seed):
    data = survey(50, seed, TRUTH | {"sigma_field": 0})
    try:
        fit = th.fit(field(), "y", data=data)
    except th.NotIdentifiedError:
        return
    assert fit.loglik >= th.fit(th.Normal(), "y ~ x", data=data).loglik - 1e-8


def test_repeated_places_need_a_nugget():
    data = {name: np.tile(values, 2) for name, values in survey(40).items()}
    data["y"] = data["y"] + np.random.default_rng(1).normal(0, 0.3, 80)
    fit = th.fit(field(), "y", data=data)
    assert fit.loglik == pytest.approx(dense_loglik(data, fit.params))
    with pytest.raises(th.DataError, match="nugget=True"):
        th.fit(field(nugget=False), "y", data=data)


@pytest.mark.parametrize(("unit", "length", "origin"), [(1e-9, 1e9, 0), (1e9, 1e-9, 0), (1, 1, 1e6)])
def test_units_do_not_matter(unit, length, origin):
    data = survey()
    moved = {name: origin + length * data[name] for name in ("east", "north")} | {"y": origin + unit * data["y"]}
    plain, fit = (th.fit(field(), "y", data=each) for each in (data, data | moved))
    assert fit.loglik + 80 * np.log(unit) == pytest.approx(plain.loglik, abs=1e-6)
    assert fit.se["range"] / length == pytest.approx(plain.se["range"], rel=1e-3)


def test_resampling_and_robust_methods_respect_the_correlation():
    data = survey(40)
    fit = th.fit(field(), "y", data=data)
    for call in (lambda: fit.bootstrap(20, "rows"), fit.robust, lambda: fit.robust(lags=2)):
        with pytest.raises(th.ModelError, match="nearby places"):
            call()
    covariance = covariance_of(data, fit.params)
    np.testing.assert_allclose(np.cov(fit.simulate(reps=4000, seed=0).T), covariance, atol=0.1 * covariance.max())
    assert pickle.loads(pickle.dumps(fit)).predict(data).equals(fit.predict(data))


def test_too_many_places_are_refused():
    data = dict(zip(("east", "north", "x", "y"), np.random.default_rng(0).random((4, 5001))))
    with pytest.raises(th.DataError, match="5,000"):
        th.fit(field(), "y", data=data)


@pytest.mark.parametrize(
    "options", [dict(kernel="spherical"), dict(kernel="matern", nu=0), dict(range="~ x"), dict(sigma_nugget="~ x")]
)
def test_bad_specifications_are_refused(options):
    with pytest.raises(th.ModelError):
        th.fit(field(**options), "y", data=survey(20))
