"""GARCH with other errors and asymmetry, and recursions that return a family."""

import json
import pickle

import numpy as np
import pytest
import series_data
from scipy import stats
from test_seasons import plug_in
from test_series import Counts, assert_matches, count_series, garch_series, garch_variances, with_gaps

import thetahat as th

ARCH = json.loads(series_data.ANSWERS.read_text())["garch"]


@pytest.fixture(scope="module")
def skewed():
    return th.fit(th.GARCH(1, 1, errors=th.StudentT(), asymmetric=True), series_data.returns())


def test_garch_agrees_with_arch(skewed):
    assert list(skewed.params) == ["mu", "omega", "alpha[1]", "gamma[1]", "beta[1]", "df"]
    assert np.all(abs(np.array(list(skewed.params.values())) - ARCH["params"]) < 0.01 * np.array(ARCH["se"]))
    assert list(skewed.se.values()) == pytest.approx(ARCH["se"], rel=0.01)
    assert skewed.loglik == pytest.approx(ARCH["loglik"], abs=1e-4)


def test_garch_forecasts_have_the_tails_of_simulated_paths(skewed):
    ahead = plug_in(skewed, 5)
    assert ahead.var() ** 0.5 == pytest.approx(ARCH["sd"], rel=0.004)
    assert ahead.ppf(0.005) == pytest.approx(ARCH["lower"], rel=0.006)


def test_two_steps_ahead_is_an_integral_over_the_first():
    y = garch_series(400, alpha=0.5, beta=0.3)
    fit = th.fit(th.GARCH(1, 1), y)
    mu, omega, alpha, beta = fit.params.values()
    end = plug_in(fit, 2).ppf(0.001)[1]
    variance = garch_variances(np.append(y, np.nan), mu, omega, [alpha], [beta])[-1]
    tail = stats.norm.expect(lambda z: stats.norm.cdf(end, mu, np.sqrt(omega + (alpha * z * z + beta) * variance)))
    assert tail == pytest.approx(0.001, rel=0.01)


@pytest.mark.parametrize(
    ("errors", "shapes", "theirs"),
    [(th.SkewNormal(), [2.0], stats.skewnorm), (th.Logistic(), [], stats.logistic), (th.StudentT(df=5), [], stats.t)],
    ids=["skewed", "logistic", "a given shape"],
)
def test_errors_are_rescaled_to_mean_0_and_variance_1(errors, shapes, theirs):
    y = with_gaps(garch_series(60))
    likelihood = th.Likelihood(th.GARCH(1, 1, errors=errors), y)

    def loglik(mu, omega, alpha, beta, *shapes):
        base, sd = theirs(*shapes, **errors.given), np.sqrt(garch_variances(y, mu, omega, [alpha], [beta]))
        return np.nansum(base.logpdf(base.mean() + (y - mu) / sd * base.std()) + np.log(base.std() / sd))

    assert_matches(likelihood, dict(zip(likelihood.names, [0.2, 0.3, 0.2, 0.6, *shapes])), loglik)


def test_gamma_may_be_negative_as_far_as_minus_alpha(skewed):
    model = th.GARCH(1, 1, errors=th.StudentT(), asymmetric=True)
    mirrored = th.fit(model, -series_data.returns())
    assert mirrored.params["gamma[1]"] == pytest.approx(-skewed.params["gamma[1]"], abs=1e-5)
    held = th.fit(model, -series_data.returns(), fixed={"alpha[1]": 0.02})
    assert held.params["gamma[1]"] >= -0.02
    assert th.fit(model, series_data.returns(), fixed={"gamma[1]": 0}).loglik == pytest.approx(
        th.fit(th.GARCH(1, 1, errors=th.StudentT()), series_data.returns()).loglik, abs=1e-7
    )


def test_normal_shocks_give_infinite_degrees_of_freedom():
    y = garch_series(400, seed=2)
    fit = th.fit(th.GARCH(1, 1, errors=th.StudentT()), y)
    assert (fit.params["df"], fit.loglik) == pytest.approx((np.inf, th.fit(th.GARCH(1, 1), y).loglik))


@pytest.mark.parametrize("errors", [th.Poisson(), th.Gamma(), th.Cauchy(), th.Laplace()])
def test_errors_that_cannot_be_rescaled_are_refused(errors):
    with pytest.raises(th.ModelError, match=errors.name):
        th.fit(th.GARCH(errors=errors), garch_series(50))


@th.recursion(start=lambda *, omega, alpha, beta: omega / (1 - beta))
def Contagion(rate, y, *, omega: th.Positive = 1.0, alpha: th.Probability = 0.3, beta: th.Probability = 0.3):
    return omega + alpha * y + beta * rate, th.Poisson(rate=rate)


def test_a_step_that_returns_a_family_is_a_whole_model():
    y = count_series(300)
    fit = th.fit(Contagion(), y)
    assert fit.params == pytest.approx(th.fit(Counts(), y).params, abs=1e-6)
    omega, alpha, beta = fit.params.values()
    rate, counts = omega + alpha * y[-1] + beta * fit.predict().iloc[-1], np.arange(60)
    second = stats.poisson.pmf(counts, rate) @ stats.poisson.cdf(
        counts, (omega + alpha * counts + beta * rate)[:, None]
    )
    ahead = plug_in(fit, 2)
    assert ahead.mean() == pytest.approx([rate, omega + (alpha + beta) * rate], rel=1e-4)
    for share in (0.025, 0.5, 0.975):
        assert list(ahead.ppf(share)) == [stats.poisson.ppf(share, rate), np.searchsorted(second, share)]
    assert fit.simulate(reps=200, seed=0)[:, 50:].mean() == pytest.approx(omega / (1 - alpha - beta), rel=0.03)
    assert fit.check(39).pvalue > 0.05 >= th.fit(Contagion(), 3 * y).check(39).pvalue
    assert pickle.loads(pickle.dumps(fit)).forecast(3).equals(fit.forecast(3))
    with pytest.raises(th.DataError, match="at least 0"):
        th.fit(Contagion(), y - 3)


def test_in_a_gap_the_state_is_its_expectation():
    @th.recursion(start=1.0)
    def Volatile(variance, y, news, *, omega: th.Positive, alpha: th.Positive, beta: th.Positive):
        return omega * news + alpha * y**2 + beta * variance, th.Normal(mu=0, sigma=np.sqrt(variance))

    y, news = with_gaps(garch_series(60)), np.random.default_rng(0).uniform(0.5, 2, 60)

    def loglik(omega, alpha, beta):
        variances = [1.0]
        for value, own in zip(y[:-1], news):
            square = variances[-1] if np.isnan(value) else value**2
            variances.append(omega * own + alpha * square + beta * variances[-1])
        return np.nansum(stats.norm.logpdf(y, 0, np.sqrt(variances)))

    likelihood = th.Likelihood(Volatile(), "y", data={"y": y, "news": news})
    assert_matches(likelihood, {"omega": 0.3, "alpha": 0.2, "beta": 0.6}, loglik)


def test_a_markov_chain_of_two_values_is_exact_across_gaps():
    @th.recursion(start=0.5)
    def Rain(chance, wet, *, after_dry: th.Probability, after_wet: th.Probability):
        return np.where(wet == 1, after_wet, after_dry), th.Bernoulli(p=chance)

    found = th.Likelihood(Rain(), [1, np.nan, np.nan, 1]).loglik({"after_dry": 0.2, "after_wet": 0.7})
    assert found == pytest.approx(np.log(0.5 * np.linalg.matrix_power([[0.8, 0.2], [0.3, 0.7]], 3)[1, 1]))


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        (lambda state, y, *, a: (y, th.Normal(mu=a * state)), "without a value for sigma"),
        (lambda state, y, *, a: (y, th.Normal(mu=a * y, sigma=1)), "own value"),
    ],
)
def test_a_family_that_is_no_distribution_for_the_row_is_refused(step, fault):
    with pytest.raises(th.ModelError, match=fault):
        th.fit(th.recursion(start=0)(step), garch_series(20))


def test_a_family_of_your_own_serves_as_errors_and_in_a_step(tmp_path):
    @th.family(support=(-np.inf, np.inf))
    def Own(y, *, loc, scale: th.Positive):
        return -np.log(4 * scale) - 2 * np.log(np.cosh((y - loc) / (2 * scale)))

    y, at = garch_series(50), {"mu": 0.1, "omega": 0.3, "alpha[1]": 0.2, "beta[1]": 0.5}
    ours, expected = (th.Likelihood(th.GARCH(errors=each), y).loglik(at) for each in (Own(), th.Logistic()))
    assert ours == pytest.approx(expected, abs=1e-6)

    @th.recursion(start=5.0)
    def Rare(rate, y, *, omega: th.Positive = 2.0, alpha: th.Probability = 0.3, zero: th.Probability = 0.2):
        return omega + alpha * y, th.ZeroInflated(th.Poisson(rate=rate), zero=zero)

    fit = th.fit(Rare(), count_series(100) * (np.arange(100) % 5 > 0))
    fit.save(tmp_path / "fit.json")
    assert th.load(tmp_path / "fit.json").forecast(1).to_numpy() == pytest.approx(fit.forecast(1).to_numpy())


@pytest.mark.parametrize(("seed", "height"), [(0, 184.606136), (8, 172.575068)])
def test_the_row_before_a_crash_may_foretell_it(seed, height):
    """Each height is the best of 25 starts of Nelder and Mead's method on a separate likelihood."""
    rng = np.random.default_rng(seed)
    y = rng.standard_t(3, 130) * 0.03
    y[rng.integers(130)] = -0.5
    assert th.fit(th.GARCH(1, 1), y).loglik == pytest.approx(height, abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_garch_is_never_below_the_models_that_it_contains(seed):
    y = np.random.default_rng(seed).standard_t(4, 400)
    heights = {orders: th.fit(th.GARCH(*orders), y).loglik for orders in [(1, 0), (1, 1), (1, 2), (2, 2)]}
    assert np.all(np.diff(list(heights.values())) > -1e-6)


def test_a_long_series_with_no_clustering_has_an_estimate():
    rng = np.random.default_rng([14, 4])
    y = rng.standard_normal(rng.choice([3000, 10000, 30000]))
    fit = th.fit(th.GARCH(1, 1), y)
    assert fit.at_boundary == ("alpha[1]",)
    assert fit.loglik > th.fit(th.Normal(), y).loglik
    assert th.fit(th.GARCH(1, 1), y, start={"alpha[1]": 0, "beta[1]": 0}).loglik == pytest.approx(fit.loglik, abs=1e-6)


def test_the_error_in_the_estimates_widens_a_garch_forecast_only_a_little():
    """On 500 rows the interval that takes the estimates as known already covers nearly 95%."""
    for seed in (2, 9):
        ahead = th.fit(th.GARCH(1, 1), garch_series(500, 0.12, 0.8, seed)).forecast(1).loc[1]
        assert 0.98 < (ahead.upper - ahead.lower) / (2 * 1.96 * ahead.sd) < 1.08
