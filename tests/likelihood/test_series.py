"""ARMA, LocalLevel, GARCH and users' recursions, against dense matrices and plain loops."""

import pickle

import numpy as np
import pytest
from scipy import linalg, signal, special, stats
from truth import assert_is_the_maximum, assert_none_higher, differences

import thetahat as th


def arma_series(rows, ar=(), ma=(), seed=0):
    shocks = np.random.default_rng(seed).standard_normal(rows + 300)
    return signal.lfilter([1, *ma], [1, *(-np.array(ar))], shocks)[300:]


def garch_series(rows, alpha=0.15, beta=0.75, seed=0):
    variance, shocks = 1.0, []
    for z in np.random.default_rng(seed).standard_normal(rows):
        shocks.append(z * np.sqrt(variance))
        variance = 1 - alpha - beta + alpha * shocks[-1] ** 2 + beta * variance
    return np.array(shocks)


def level_series(rows, noise=1.0, step=0.5, seed=0):
    rng = np.random.default_rng(seed)
    return 20 + np.cumsum(rng.normal(0, step, rows)) + rng.normal(0, noise, rows)


def with_gaps(y, gaps=(0, 7, 8, 9, 21, -1)):
    y = y.copy()
    y[list(gaps)] = np.nan
    return y


def arma_covariance(rows, ar, ma, sigma):
    """From the weights of the moving average of infinite order."""
    weights = signal.lfilter([1, *ma], [1, *(-np.array(ar))], np.eye(1, 3000)[0])
    return sigma**2 * linalg.toeplitz([weights[lag:] @ weights[: 3000 - lag] for lag in range(rows)])


def dense_loglik(y, mean, covariance):
    seen = ~np.isnan(y)
    factor = linalg.cholesky(covariance[np.ix_(seen, seen)], lower=True)
    surprises = linalg.solve_triangular(factor, (y - mean)[seen], lower=True)
    return stats.norm.logpdf(surprises).sum() - np.log(factor.diagonal()).sum()


def dense_forecast(y, mean, covariance):
    """The mean and deviation of the rows that `mean` and `covariance` have beyond `y`."""
    seen, later = np.flatnonzero(~np.isnan(y)), np.arange(len(y), len(mean))
    links = covariance[np.ix_(later, seen)]
    gain = linalg.solve(covariance[np.ix_(seen, seen)], links.T).T
    return mean[later] + gain @ (y[seen] - mean[seen]), np.sqrt(covariance[later, later] - (gain * links).sum(1))


def level_covariance(rows, noise, step):
    """Of each later row less the first, which the unknown first level drops out of."""
    time = np.arange(1, rows)
    return step**2 * np.minimum.outer(time, time) + noise**2 * (1 + np.eye(rows - 1))


def level_loglik(y, noise, step):
    y = y[np.flatnonzero(~np.isnan(y))[0] :]
    return dense_loglik(y[1:], y[0], level_covariance(len(y), noise, step))


def garch_variances(y, mu, omega, alphas, betas):
    first = np.nanmean((y - mu) ** 2)
    squares, variances = [first] * len(alphas), [first] * len(betas)
    for value in y:
        past = [*zip(alphas, squares[: -len(alphas) - 1 : -1]), *zip(betas, variances[: -len(betas) - 1 : -1])]
        variances.append(omega + sum(a * b for a, b in past))
        squares.append(variances[-1] if np.isnan(value) else (value - mu) ** 2)
    return np.array(variances[len(betas) :])


def garch_loglik(y, mu, omega, alphas, betas):
    if min(omega, *alphas, *betas) < 0:
        return -np.inf
    return np.nansum(stats.norm.logpdf(y, mu, np.sqrt(garch_variances(y, mu, omega, alphas, betas))))


def lagged(name, values):
    return {f"{name}[{lag}]": value for lag, value in enumerate(values, 1)}


def assert_matches(likelihood, at, function):
    """The value, score and information, away from the peak. `function` takes the parameters in the order of `at`."""
    assert likelihood.names == tuple(at)
    point, step = np.array(list(at.values())), 1e-4
    gradient, hessian = differences(function, point, np.full(len(at), step))
    assert likelihood.loglik(at) == pytest.approx(function(*point), rel=1e-10)
    assert likelihood.contributions(at).sum() == pytest.approx(function(*point), rel=1e-10)
    np.testing.assert_allclose(likelihood.score(at), gradient / step, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(likelihood.scores(at).sum(0), likelihood.score(at), rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(likelihood.observed_information(at), -hessian / step**2, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize(
    ("ar", "ma"), [((), ()), ((0.6,), ()), ((), (-0.5, 0.3)), ((0.9, -0.3), (0.4,)), ((-0.4,), (1.5, 0.2, -0.3))]
)
def test_arma_with_gaps_is_the_dense_normal_density(ar, ma):
    y, p = with_gaps(arma_series(40, ar, ma)), len(ar)
    assert_matches(
        th.Likelihood(th.ARMA(p, len(ma)), y),
        lagged("ar", ar) | lagged("ma", ma) | {"mu": 0.3, "sigma": 1.2},
        lambda *t: dense_loglik(y, t[-2], arma_covariance(40, t[:p], t[p:-2], t[-1])),
    )


@pytest.fixture(scope="module")
def regression():
    x = np.random.default_rng(1).normal(size=85)
    y = with_gaps(3 + 2 * x[:80] + arma_series(80, [0.7], [0.4]))
    return x, y, th.fit(th.ARMA(1, 1), "y ~ x", data={"y": y, "x": x[:80]})


def test_arma_with_a_mean_formula(regression):
    x, y, fit = regression

    def loglik(*values):
        t = dict(zip(fit.params, values))
        covariance = arma_covariance(80, [t["ar[1]"]], [t["ma[1]"]], t["sigma"])
        return dense_loglik(y, t["mu.Intercept"] + t["mu.x"] * x[:80], covariance)

    assert fit.nobs == 74
    assert_is_the_maximum(fit, loglik)


def test_arma_forecasts_are_dense_conditioning(regression):
    x, y, fit = regression
    t, table = fit.params, fit.forecast(at={"x": x[80:]}, level=0.9)
    covariance = arma_covariance(85, [t["ar[1]"]], [t["ma[1]"]], t["sigma"])
    mean, sd = dense_forecast(y, t["mu.Intercept"] + t["mu.x"] * x, covariance)
    assert list(table.index) == [1, 2, 3, 4, 5]
    np.testing.assert_allclose(table[["estimate", "sd"]].T, [mean, sd], rtol=1e-8)
    assert np.all(abs((table.upper - table.lower) / (2 * 1.645 * sd) - 1.07) < 0.06)  # wider for the estimates' error
    with pytest.raises(th.ModelError, match="at="):
        fit.forecast(3)


def test_arma_residuals_are_the_standardised_surprises(regression):
    x, y, fit = regression
    t, seen = fit.params, ~np.isnan(y)
    factor = np.linalg.cholesky(arma_covariance(80, [t["ar[1]"]], [t["ma[1]"]], t["sigma"])[np.ix_(seen, seen)])
    surprises = np.linalg.solve(factor, (y - t["mu.Intercept"] - t["mu.x"] * x[:80])[seen])
    np.testing.assert_allclose(fit.residuals(), surprises, atol=1e-7)
    np.testing.assert_allclose(fit.predict(), y[seen] - surprises * factor.diagonal(), atol=1e-7)
    assert list(fit.predict().index) == list(np.flatnonzero(seen))


def test_a_missing_covariate_is_a_gap(regression):
    x, y, fit = regression
    other = th.fit(th.ARMA(1, 1), "y ~ x", data={"y": np.nan_to_num(y), "x": with_gaps(x[:80])})
    assert other.loglik == pytest.approx(fit.loglik, abs=1e-8)


def test_arma_simulates_its_own_covariance():
    y = with_gaps(arma_series(30, [0.7], [0.4]))
    fit, seen = th.fit(th.ARMA(1, 1), y), ~np.isnan(y)
    t, drawn = fit.params, fit.simulate(reps=4000, seed=0)
    covariance = arma_covariance(30, [t["ar[1]"]], [t["ma[1]"]], t["sigma"])[np.ix_(seen, seen)]
    np.testing.assert_allclose(np.cov(drawn.T), covariance, atol=0.1 * covariance[0, 0])


def test_a_moving_average_is_reported_as_invertible():
    y = arma_series(200, ma=[2.0])
    for fit in (th.fit(th.ARMA(0, 1), y), th.fit(th.ARMA(0, 1), y, start={"ma[1]": 2.0, "sigma": 1.0})):
        assert fit.params["ma[1]"] == pytest.approx(0.5, abs=0.15)
        assert_is_the_maximum(fit, lambda ma, mu, sigma: dense_loglik(y, mu, arma_covariance(200, [], [ma], sigma)))


def test_an_overdifferenced_series_has_a_unit_root():
    y = np.diff(np.random.default_rng(3).standard_normal(61))
    fit = th.fit(th.ARMA(0, 1), y)
    assert fit.params["ma[1]"] == pytest.approx(-1, abs=1e-4)
    assert fit.loglik == pytest.approx(
        dense_loglik(y, fit.params["mu"], arma_covariance(60, [], [-1], fit.params["sigma"]))
    )


def test_a_given_coefficient_stays_as_given():
    y = arma_series(80, [0.5, 0, 0.3])
    fit = th.fit(th.ARMA(3, 0, **{"ar[2]": 0}, mu=0), y)
    assert_is_the_maximum(fit, lambda a, c, sigma: dense_loglik(y, 0, arma_covariance(80, [a, 0, c], [], sigma)))
    assert th.fit(th.ARMA(3, 0, mu=0), y).test("ar[2] = 0").statistic == pytest.approx(
        2 * (th.fit(th.ARMA(3, 0, mu=0), y).loglik - fit.loglik), abs=1e-6
    )


def test_a_profile_interval_ends_where_the_likelihood_has_fallen():
    y = arma_series(60, [0.7])
    fit = th.fit(th.ARMA(1, 0), y)
    lower, upper, method = fit.conf_int(method="profile").loc["ar[1]"]
    assert method == "profile"
    for end in (lower, upper):
        assert 2 * (fit.loglik - th.fit(th.ARMA(1, 0, **{"ar[1]": end}), y).loglik) == pytest.approx(3.8415, abs=0.02)


def test_an_explosive_autoregression_is_impossible():
    assert th.Likelihood(th.ARMA(1, 0), arma_series(30)).loglik({"ar[1]": 1.1, "mu": 0, "sigma": 1}) == -np.inf


def test_local_level_with_gaps_is_the_density_of_its_differences():
    y = with_gaps(level_series(50))
    at = {"sigma_obs": 0.8, "sigma_level": 0.7}
    assert_matches(th.Likelihood(th.LocalLevel(), y), at, lambda *t: level_loglik(y, *t))
    assert_is_the_maximum(th.fit(th.LocalLevel(), y), lambda *t: level_loglik(y, *t), rivals=[(0.1, 2), (2, 0.1)])


def test_local_level_forecasts_are_dense_conditioning():
    y = with_gaps(level_series(50), [5, 6, -1])
    fit = th.fit(th.LocalLevel(), y)
    expected = dense_forecast(y[1:], np.full(53, y[0]), level_covariance(54, *fit.params.values()))
    np.testing.assert_allclose(fit.forecast(4)[["estimate", "sd"]].T, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("y", "name"),
    [(arma_series(60, ma=[-0.5]), "sigma_level"), (np.cumsum(arma_series(60, ma=[0.6])), "sigma_obs")],
    ids=["noise", "walk"],
)
def test_local_level_with_one_variance_zero(y, name):
    fit = th.fit(th.LocalLevel(), y)
    assert (fit.status, fit.at_boundary, fit.params[name]) == ("boundary", (name,), 0)
    assert fit.loglik == pytest.approx(level_loglik(y, *fit.params.values()))
    lower, upper, _ = fit.conf_int().loc[name]
    assert lower == 0 < upper < np.inf
    assert np.isfinite(fit.forecast(2)).all(axis=None)


@pytest.mark.parametrize(("alphas", "betas"), [((0.2,), (0.7,)), ((0.2, 0.1), ()), ((0.1, 0.05), (0.5, 0.2))])
def test_garch_with_gaps_is_its_recursion(alphas, betas):
    y, p = with_gaps(garch_series(60)), len(alphas)
    assert_matches(
        th.Likelihood(th.GARCH(p, len(betas)), y),
        {"mu": 0.2, "omega": 0.3} | lagged("alpha", alphas) | lagged("beta", betas),
        lambda mu, omega, *t: garch_loglik(y, mu, omega, t[:p], t[p:]),
    )


def test_garch_with_a_mean_formula():
    x = np.random.default_rng(1).normal(size=400)
    y = 1 + 2 * x + garch_series(400)
    fit = th.fit(th.GARCH(1, 1), "y ~ x", data={"y": y, "x": x})
    assert_is_the_maximum(fit, lambda a, b, omega, alpha, beta: garch_loglik(y - b * x, a, omega, [alpha], [beta]))


def test_garch_forecasts_its_variance():
    y = garch_series(400)
    fit = th.fit(th.GARCH(1, 1), y)
    mu, omega, alpha, beta = fit.params.values()
    variances = garch_variances(np.append(y, [np.nan] * 5), mu, omega, [alpha], [beta])
    np.testing.assert_allclose(fit.predict(what="variance"), variances[:400], rtol=1e-9)
    np.testing.assert_allclose(fit.forecast(5)["sd"] ** 2, variances[400:], rtol=1e-9)


def test_garch_with_a_lag_too_many_is_on_a_boundary():
    y = garch_series(300, seed=1)
    small, large = th.fit(th.GARCH(1, 1), y), th.fit(th.GARCH(2, 2), y)
    assert large.loglik >= small.loglik - 1e-8
    assert large.status == "boundary"
    assert all(large.params[name] == 0 for name in large.at_boundary)


@pytest.mark.parametrize("seed", range(6))
def test_garch_of_plain_noise_has_an_estimate(seed):
    y = np.random.default_rng(seed).standard_normal(150)
    fit = th.fit(th.GARCH(1, 1), y)
    assert fit.loglik >= th.fit(th.Normal(), y).loglik - 1e-8
    assert_none_higher(fit, lambda mu, omega, a, b: garch_loglik(y, mu, omega, [a], [b]), [(0, 0.5, 0.1, 0.4)])


@th.recursion(start=lambda *, omega, alpha, beta: omega / (1 - beta))
def Counts(rate, y, *, omega: th.Positive = 1.0, alpha: th.Probability = 0.3, beta: th.Probability = 0.3):
    return omega + alpha * y + beta * rate, y * np.log(rate) - rate - special.gammaln(y + 1)


def count_series(rows):
    rng, rate, counts = np.random.default_rng(0), 5.0, []
    for _ in range(rows):
        counts.append(rng.poisson(rate))
        rate = 1 + 0.4 * counts[-1] + 0.4 * rate
    return np.array(counts)


def test_a_recursion_with_a_start_that_depends_on_its_parameters():
    y = count_series(300)

    def loglik(omega, alpha, beta):
        rates = [omega / (1 - beta)]
        for value in y[:-1]:
            rates.append(omega + alpha * value + beta * rates[-1])
        return stats.poisson.logpmf(y, rates).sum()

    assert_matches(th.Likelihood(Counts, y), {"omega": 1.5, "alpha": 0.3, "beta": 0.4}, loglik)
    assert_is_the_maximum(th.fit(Counts(), y), loglik)


def test_a_recursion_with_two_states_and_a_column_is_least_squares():
    @th.recursion(start=(0, 0))
    def Lagged(state, y, x, *, a, b, c, sigma: th.Positive):
        error = y - a * state[0] - b * state[1] - c * x
        return (y, state[0]), -0.5 * (error / sigma) ** 2 - np.log(sigma)

    y, x = arma_series(100, [0.5, 0.2]), np.random.default_rng(1).normal(size=100)
    expected = np.linalg.lstsq(np.column_stack([np.r_[0, y[:-1]], np.r_[0, 0, y[:-2]], x]), y)[0]
    fit = th.fit(Lagged(), "y", data={"y": y, "x": x})
    np.testing.assert_allclose([fit.params[name] for name in "abc"], expected, atol=1e-6)
    assert np.isfinite(fit.conf_int()[["lower", "upper"]]).all(axis=None)


def test_what_a_recursion_cannot_do_is_refused():
    fit = th.fit(Counts(), count_series(100))
    for call in (lambda: fit.forecast(2), fit.predict, fit.simulate, fit.residuals, fit.check, fit.bootstrap):
        with pytest.raises(th.ModelError):
            call()
    with pytest.raises(th.DataError, match="gap"):
        th.fit(Counts(), with_gaps(count_series(100).astype(float)))


@pytest.mark.parametrize(
    "step",
    [
        lambda state, y, *, a: a * y,
        lambda state, y, *, a: (y, a * y),
        lambda state, y, *, a: ((y, y, y), a * y),
        lambda y, *, a: ((y, y), a),
    ],
    ids=["no state", "one for two", "three for two", "no argument for the state"],
)
def test_a_recursion_of_the_wrong_shape_is_refused(step):
    with pytest.raises(th.ModelError, match="state"):
        th.fit(th.recursion(start=(0, 0))(step), arma_series(20))


MODELS = {
    "ARMA": (th.ARMA(2, 1), arma_series(150, [0.9, -0.3], [0.4])),
    "LocalLevel": (th.LocalLevel(), level_series(100)),
    "GARCH": (th.GARCH(1, 1), garch_series(400)),
}
each_model = pytest.mark.parametrize(("model", "y"), MODELS.values(), ids=MODELS)


@each_model
@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e6)])
def test_units_do_not_matter(model, y, unit, origin):
    plain, fit = th.fit(model, y), th.fit(model, origin + unit * y)
    rows = len(y) - isinstance(model, th.LocalLevel)
    assert fit.loglik + rows * np.log(unit) == pytest.approx(plain.loglik, abs=1e-6)
    for name, error in plain.se.items():
        power = 2 if name == "omega" else name.startswith(("mu", "sigma"))
        assert fit.se[name] / unit**power == pytest.approx(error, rel=1e-3)


@each_model
def test_resampling_and_robust_methods_respect_the_order(model, y):
    fit = th.fit(model, y)
    for call in (
        lambda: fit.bootstrap(20, "rows"),
        lambda: fit.bootstrap(20, cluster=np.arange(len(y)) // 5),
        lambda: fit.robust(cluster=np.arange(len(y)) // 5),
        lambda: th.fit(model, y, weights=np.full(len(y), 2)),
    ):
        with pytest.raises(th.ModelError, match="order of the rows"):
            call()
    np.testing.assert_allclose(list(fit.robust().se.values()), list(fit.se.values()), rtol=0.6)
    np.testing.assert_allclose(fit.bootstrap(60).se[fit.likelihood.names[0]], next(iter(fit.se.values())), rtol=0.5)


@each_model
def test_a_fit_survives_pickling(model, y):
    fit = th.fit(model, y)
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.to_dict() == fit.to_dict()
    assert copy.forecast(3).equals(fit.forecast(3))


@each_model
def test_a_constant_series_has_no_estimate(model, y):
    with pytest.raises((th.NoMLEError, th.NotIdentifiedError)):
        th.fit(model, np.full(30, 2.5))


@each_model
def test_censoring_is_refused(model, y):
    with pytest.raises(th.ModelError, match="censored"):
        th.fit(model, th.censored(y, event=y < np.median(y)))


def test_checks_see_what_dependence_is_left():
    y = arma_series(200, [0.2, 0.6])
    assert th.fit(th.ARMA(1, 0), y).check(99).pvalue < 0.05 < th.fit(th.ARMA(2, 0), y).check(99).pvalue
    assert "th.ARMA" in str(th.fit(th.Normal(), y).check(19))


@pytest.mark.parametrize(
    "make", [lambda: th.ARMA(13, 0), lambda: th.ARMA(-1, 0), lambda: th.ARMA(1.5, 0), lambda: th.GARCH(0, 1)]
)
def test_orders_are_checked(make):
    with pytest.raises(th.ModelError):
        make()


def test_too_many_coefficients_are_refused():
    with pytest.raises(th.ModelError, match="at most 60"):
        th.fit(th.ARMA(1, 0), "y ~ C(day)", data={"y": arma_series(400), "day": np.arange(400) % 80})


def test_an_interval_follows_the_higher_of_two_ridges():
    y = arma_series(60, [0.8], [-0.8], 3)
    fit = th.fit(th.ARMA(1, 1), y)
    held = th.fit(th.ARMA(1, 1)(**{"ar[1]": 0.9}), y)
    assert 2 * (fit.loglik - held.loglik) < stats.chi2.ppf(0.95, 1)
    assert fit.conf_int().loc["ar[1]", "upper"] > 0.9


def test_a_dip_in_the_spectrum_is_found():
    y = arma_series(200, seed=2)
    fit = th.fit(th.ARMA(2, 2), y)
    for angle in np.linspace(0.1, 3, 8):
        start = {"ar[1]": 1.8 * np.cos(angle), "ar[2]": -0.81, "ma[1]": -1.98 * np.cos(angle), "ma[2]": 0.98}
        assert th.fit(th.ARMA(2, 2), y, start=start).loglik < fit.loglik + 1e-6


def test_a_variance_that_only_drifts_is_found():
    y = np.random.default_rng(0).standard_normal(400) * np.linspace(1.25, 0.8, 400)
    likelihood = th.Likelihood(th.GARCH(1, 1), y)
    corners = [{"mu": y.mean(), "omega": 1e-12, "alpha[1]": 0, "beta[1]": beta} for beta in np.linspace(0.997, 1, 30)]
    assert th.fit(likelihood).loglik >= max(map(likelihood.loglik, corners))


def test_a_drifting_variance_whose_beta_is_sharply_placed():
    y = np.random.default_rng(56).standard_t(5, 3000)
    fit = th.fit(th.GARCH(1, 1), y)
    assert fit.at_boundary == ("alpha[1]",)
    assert fit.params["beta[1]"] > 0.999
    assert fit.loglik > th.fit(th.Normal(), y).loglik


def test_intervals_stop_at_the_invertible_edge():
    y = arma_series(60, ma=[-0.85], seed=1)
    fit = th.fit(th.ARMA(0, 1), y)
    ends = fit.conf_int()
    assert ends.loc["ma[1]", "lower"] == pytest.approx(-1, abs=1e-3)
    at_end = th.fit(th.ARMA(0, 1, **{"ma[1]": ends.loc["ma[1]", "upper"]}), y)
    assert 2 * (fit.loglik - at_end.loglik) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.01)
    held = th.fit(th.ARMA(0, 1, sigma=ends.loc["sigma", "lower"], **{"ma[1]": -1}), y)
    assert 2 * (fit.loglik - held.loglik) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.01)
