"""ARIMA and Structural, against dense matrices, R and statsmodels."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import series_data
from scipy import linalg, signal, stats
from series_data import polynomial, seasonal_series, structural_series
from truth import differences

import thetahat as th
from thetahat.spec.joint_domains import from_partial

ANSWERS = json.loads(series_data.ANSWERS.read_text())


def given_the_first(y, covariance, free):
    """The log-density of the other rows given the first that fix the columns of `free`, which have a flat prior."""
    seen, first = np.flatnonzero(~np.isnan(y)), []
    for row in seen:
        first += [row] * int(np.linalg.matrix_rank(free[[*first, row]], 1e-8) > len(first))
    rest = np.setdiff1d(seen, first)
    contrasts = np.eye(len(y))[rest] - free[rest] @ np.linalg.pinv(free[first]) @ np.eye(len(y))[first]
    root = np.linalg.cholesky(contrasts @ covariance @ contrasts.T)
    return stats.norm.logpdf(np.linalg.solve(root, contrasts @ np.nan_to_num(y))).sum() - np.log(root.diagonal()).sum()


def filtering(rows, numerator, denominator):
    return signal.lfilter(numerator, denominator, np.eye(rows), axis=0)


def arima_loglik(y, d, sd, season, ar, ma, sar, sma, sigma):
    top, bottom = (np.convolve([1, a], polynomial([b], season)) for a, b in ((ma, sma), (-ar, -sar)))
    weights, delta = signal.lfilter(top, bottom, np.eye(1, 1500)[0]), [1]
    for lag in [1] * d + [season] * sd:
        delta = np.convolve(delta, polynomial([-1], lag))
    stationary = sigma**2 * linalg.toeplitz([weights[lag:] @ weights[: 1500 - lag] for lag in range(len(y))])
    sums = filtering(len(y), [1], delta)
    return given_the_first(y, sums @ stationary @ sums.T, sums[:, : len(delta) - 1])


def structural_loglik(y, slope, season, obs, level, *others):
    rows, late = len(y), np.eye(len(y), k=-1)
    walk, pattern = filtering(rows, [1], [1, -1]), filtering(rows, [1], np.ones(season))
    parts = [np.eye(rows) * obs, late @ walk * level]
    parts += [late @ late @ walk @ walk * others[0]] if slope else []
    parts += [late @ pattern * others[-1]] if season > 1 else []
    free = np.column_stack([*(np.arange(rows) ** k for k in range(1 + slope)), pattern[:, : season - 1]])
    return given_the_first(y, sum(part @ part.T for part in parts), free)


GAPS = {"none": [], "early": [0, 2, 3, 6, 10, 30, 47], "a whole season": list(range(1, 48, 4))}


def assert_value_and_score(likelihood, point, function):
    at = dict(zip(likelihood.names, point))
    assert likelihood.loglik(at) == pytest.approx(function(*point), rel=1e-8)
    slopes = differences(function, np.array(point), np.full(len(point), 1e-4))[0] / 1e-4
    np.testing.assert_allclose(likelihood.score(at), slopes, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("gaps", GAPS.values(), ids=GAPS)
@pytest.mark.parametrize(("d", "sd"), [(0, 0), (1, 1), (2, 0)])
def test_arima_is_the_dense_density(d, sd, gaps):
    y = seasonal_series(48, 4) - 50
    y[gaps] = np.nan
    likelihood = th.Likelihood(th.ARIMA(1, d, 1, seasonal=(1, sd, 1, 4), mu=0), y)
    assert_value_and_score(likelihood, [0.6, 0.3, -0.4, -0.7, 1.3], lambda *t: arima_loglik(y, d, sd, 4, *t))


@pytest.mark.parametrize("gaps", GAPS.values(), ids=GAPS)
@pytest.mark.parametrize(("slope", "season"), [(True, 1), (False, 4), (True, 4)])
def test_structural_is_the_dense_density(slope, season, gaps):
    y = structural_series(48)
    y[gaps] = np.nan
    likelihood = th.Likelihood(th.Structural(slope=slope, season=season if season > 1 else None), y)
    point = [0.9, 0.6, 0.2, 0.4][: len(likelihood.names)]
    assert_value_and_score(likelihood, point, lambda *t: structural_loglik(y, slope, season, *t))


def test_a_long_straight_line_loses_no_digits():
    """With no shocks to the level or slope, the likelihood is the restricted one of a straight line."""
    time = np.arange(20_000.0)
    y = 0.3 * time + np.random.default_rng(0).standard_normal(len(time))
    squares, rows = np.polyfit(time, y, 1, full=True)[1][0], len(time)
    expected = -0.5 * ((rows - 2) * np.log(2 * np.pi * 1.21) + squares / 1.21 + np.log(rows**2 * time.var()))
    found = th.Likelihood(th.Structural(slope=True), y).loglik({"sigma_obs": 1.1, "sigma_level": 0, "sigma_slope": 0})
    assert found == pytest.approx(expected, abs=1e-5)


def test_known_errors_of_measurement():
    y, errors = structural_series(40), np.random.default_rng(1).uniform(0.5, 3, 40)
    likelihood = th.Likelihood(th.LocalLevel(sigma_obs="error"), "y", data={"y": y, "error": errors})
    assert_value_and_score(likelihood, [0.7], lambda level: structural_loglik(y, False, 1, errors, level))


def test_arima_with_a_covariate_and_gaps_agrees_with_r():
    (data, later), known = series_data.priced_series(), ANSWERS["arima"]
    fit = th.fit(th.ARIMA(1, 1, 1, seasonal=(0, 1, 1, 12)), "y ~ price", data=data)
    names = ["ar[1]", "ma[1]", "sma[1]", "mu.price", "sigma"]
    assert set(fit.params) == set(names)
    assert [fit.params[name] for name in names] == pytest.approx(known["params"], abs=2e-4)
    assert fit.loglik == pytest.approx(known["loglik"], abs=1e-4)
    ahead = plug_in(fit, 6, later)
    np.testing.assert_allclose([ahead.mean(), ahead.var() ** 0.5], [known["mean"], known["sd"]], rtol=1e-3)


def plug_in(fit, steps, at=None):
    """The distribution of the next rows if the estimates were the truth."""
    model, into = fit._fitted.only("A forecast")
    return model.forecast(into(fit._fitted.point), steps, at)


@pytest.mark.parametrize(
    ("name", "y"),
    [("structural", structural_series()), ("structural with gaps", series_data.gappy_structural_series())],
)
def test_structural_agrees_with_statsmodels(name, y):
    fit, known = th.fit(th.Structural(slope=True, season=4), y), ANSWERS[name]
    assert list(fit.params.values()) == pytest.approx(known["params"], abs=1e-5)
    assert fit.loglik == pytest.approx(known["loglik"], abs=1e-7)
    ahead = plug_in(fit, 6)
    np.testing.assert_allclose([ahead.mean(), ahead.var() ** 0.5], [known["mean"], known["sd"]], rtol=1e-5)


def test_rows_that_only_start_the_series_have_no_residual():
    y = pd.Series(series_data.gappy_structural_series(), index=np.arange(160) + 1000)
    fit = th.fit(th.Structural(slope=True, season=4), y)
    first = [1000, 1001, 1003, 1004, 1010]  # the third season is first seen in row 10
    assert list(fit.residuals().index) == list(y.dropna().index.drop(first))
    assert list(fit.predict().index[fit.predict().isna()]) == first


def test_a_season_that_is_never_seen_has_no_forecast():
    y = structural_series(80)
    y[1::4] = np.nan
    assert list(th.fit(th.Structural(season=4), y).forecast(4)["estimate"].isna()) == [False, True, False, False]


def test_a_season_of_168():
    y = seasonal_series(1200, 168)
    fit = th.fit(th.ARIMA(1, 0, 1, seasonal=(0, 1, 1, 168)), y)
    for name, value in {"ar[1]": 0.7, "ma[1]": 0.3, "sma[1]": -0.6, "sigma": 1}.items():
        assert abs(fit.params[name] - value) < 3.5 * fit.se[name]
    with_a_gap = th.Likelihood(th.ARIMA(1, 0, 1, seasonal=(0, 1, 1, 168)), np.append(y, np.nan))
    assert with_a_gap.loglik(fit.params) == pytest.approx(fit.loglik, abs=1e-8)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (th.ARIMA(1, 0, 1, seasonal=(0, 1, 1, 4)), seasonal_series(200, 4)),
        (th.Structural(slope=True, season=4), structural_series()),
    ],
    ids=["ARIMA", "Structural"],
)
def test_everything_works_for_a_seasonal_model(model, y):
    fit = th.fit(model, y)
    name = next(iter(fit.params))
    assert fit.check(39).pvalue > 0.05
    assert th.fit(model, y, fixed={name: fit.params[name]}).loglik == pytest.approx(fit.loglik, abs=1e-7)
    assert th.fit(model, y, penalty={name: th.Normal(mu=0.5, sigma=1e-5)}).params[name] == pytest.approx(0.5, abs=1e-4)
    assert th.fit(fit.likelihood + fit.likelihood).loglik == pytest.approx(2 * fit.loglik, abs=1e-6)
    assert pickle.loads(pickle.dumps(fit)).forecast(3).equals(fit.forecast(3))
    # Data that are drawn from the model have scores whose mean is zero.
    scores = np.array([th.Likelihood(model, own).score(fit.params) for own in fit.simulate(reps=150, seed=0)])
    assert np.all(abs(scores.mean(0)) < 4 * scores.std(0) / 150**0.5)


def test_a_drift_is_the_mean_of_the_differences():
    y = structural_series(80)
    fit = th.fit(th.ARIMA(1, 1, 0), "y ~ time", data={"y": y, "time": np.arange(80)})
    expected = th.fit(th.ARMA(1, 0), np.diff(y))
    assert (fit.params["mu.time"], fit.loglik) == pytest.approx((expected.params["mu"], expected.loglik), abs=1e-6)


def test_a_covariate_that_differencing_removes_is_named():
    data = {"y": structural_series(80), "time": np.arange(80), "x": np.random.default_rng(0).normal(size=80)}
    with pytest.raises(th.NotIdentifiedError, match=r"^mu\.time cannot"):
        th.fit(th.ARIMA(0, 2, 1), "y ~ x + time", data=data)


@pytest.mark.parametrize(
    "make",
    [
        lambda: th.ARIMA(1, 0, 0, seasonal=(1, 0, 0)),
        lambda: th.ARIMA(1, 0, 0, seasonal=(1, 0, 0, 1)),
        lambda: th.ARIMA(1, 0, 0, seasonal=(1, 1, 0, 8760)),
        lambda: th.ARIMA(0, 4, 0),
        lambda: th.Structural(season=12.5),
        lambda: th.Structural(slope="yes"),
        lambda: th.fit(th.Structural(season=12), np.arange(12.0)),
        lambda: th.fit(th.ARMA(1, 0, **{"ar[1]": "~ x"}), "y", data={"y": np.arange(9.0), "x": np.arange(9.0) % 2}),
    ],
)
def test_what_has_no_meaning_is_refused(make):
    with pytest.raises((th.ModelError, th.DataError)):
        make()


@pytest.mark.parametrize(("seed", "larger", "smaller"), [(33, (2, 3), (2, 2)), (18, (3, 2), (3, 1))])
def test_arma_is_not_below_the_model_with_a_lag_fewer(seed, larger, smaller):
    rng = np.random.default_rng(seed)
    rows, orders = rng.choice([50, 100, 200, 500, 2500]), rng.integers(0, 3, 2)
    ar, ma = (np.r_[1, -np.array(from_partial(rng.uniform(-0.9, 0.9, order)))] for order in orders)
    y = signal.lfilter(ma, ar, rng.standard_normal(rows + 200))[200:]
    assert th.fit(th.ARMA(*larger), y).loglik > th.fit(th.ARMA(*smaller), y).loglik - 1e-6
