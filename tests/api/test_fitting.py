"""What a fit and a likelihood report, joint likelihoods, and that neither can be changed afterwards."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from truth import assert_is_the_maximum

import thetahat as th

FIVE = np.array([29.0, 31, 32, 34, 34])
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RNG.uniform(1, 3, 40), "g": list("ab") * 20, "y": RNG.gamma(4, 2, 40)})


def test_normal_in_closed_form():
    fit, sigma = th.fit(th.Normal(), FIVE), FIVE.std()
    loglik = stats.norm.logpdf(FIVE, 32, sigma).sum()
    assert (fit.status, fit.at_boundary, fit.nobs) == ("converged", (), 5)
    assert dict(fit.params) == pytest.approx({"mu": 32, "sigma": sigma}, rel=1e-12)
    assert_allclose(fit.cov, np.diag([sigma**2 / 5, sigma**2 / 10]), atol=1e-9)
    assert (fit.loglik, fit.aic, fit.aicc, fit.bic) == pytest.approx(
        (loglik, 4 - 2 * loglik, 10 - 2 * loglik, 2 * np.log(5) - 2 * loglik)
    )


def test_known_values_per_row_give_a_weighted_mean():
    sigma = np.array([1, 2, 1, 4, 2])
    fit = th.fit(th.Normal(sigma=sigma), FIVE)
    assert dict(fit.params) == pytest.approx({"mu": np.average(FIVE, weights=sigma**-2.0)})
    assert fit.se["mu"] == pytest.approx(np.sum(sigma**-2.0) ** -0.5)


def test_nothing_left_to_estimate():
    fit = th.fit(th.Normal(mu=30, sigma=2), FIVE)
    assert (dict(fit.params), fit.loglik) == ({}, pytest.approx(stats.norm.logpdf(FIVE, 30, 2).sum()))
    assert "Normal" in fit.summary()


def test_missing_rows_are_counted_in_the_summary():
    fit = th.fit(th.Normal(), [np.nan, *FIVE, None])
    assert fit.nobs == 5
    assert any("2" in line and "missing" in line for line in fit.summary().splitlines())


def test_a_likelihood_away_from_its_maximum():
    likelihood, at = th.Likelihood(th.Normal(sigma=2), FIVE), {"mu": 30.4}
    assert likelihood.relative(at) == pytest.approx(np.exp(-1.6))
    assert_allclose(likelihood.scores(at)[:, 0], (FIVE - 30.4) / 4)
    assert_allclose([likelihood.score(at)[0], likelihood.observed_information(at)[0, 0]], [2, 1.25])
    assert th.Likelihood(th.Uniform(low=0), FIVE).loglik({"high": 33}) == -np.inf


def test_joint_likelihoods_share_parameters_by_name():
    first, second = FIVE, np.array([10.0, 17, 12, 21])
    joint = th.Likelihood(th.Normal(mu=th.Param("a")), first) + th.Likelihood(th.Normal(mu=th.Param("b")), second)
    fit = th.fit(joint)
    assert dict(fit.params) == pytest.approx({"a": 32, "b": 15, "sigma": np.sqrt((18 + 74) / 9)})
    assert fit.nobs == 9
    exact = stats.ttest_ind(first, second).confidence_interval()
    assert fit.derive(lambda t: t["a"] - t["b"]).conf_int() == pytest.approx(tuple(exact), abs=0.2)


def test_joint_likelihood_of_different_families():
    counts, waits = np.array([3, 5, 4]), np.array([0.2, 0.5, 0.1])
    fit = th.fit(th.Likelihood(th.Poisson(), counts) + th.Likelihood(th.Exponential(), waits))
    assert_is_the_maximum(fit, lambda rate: stats.poisson.logpmf(counts, rate) + np.log(rate) - rate * waits)


@pytest.mark.parametrize("model, y", [(th.Gamma(), "y ~ x"), (th.Pareto(), "y"), (th.Laplace(), "y")])
def test_two_halves_make_the_whole(model, y):
    halves = th.fit(sum(th.Likelihood(model, y, data=half) for half in (FRAME[:15], FRAME[15:])))
    whole = th.fit(model, y, data=FRAME)
    assert halves.status == whole.status
    assert dict(halves.params) == pytest.approx(dict(whole.params), rel=1e-6)
    assert dict(halves.se) == pytest.approx(dict(whole.se), rel=1e-4, nan_ok=True)
    assert_allclose(*(fit.conf_int(method="profile").iloc[:, :2] for fit in (halves, whole)), rtol=1e-3)


def test_a_fit_cannot_be_changed():
    fit = th.fit(th.Normal(), FIVE)
    with pytest.raises(AttributeError):
        fit.loglik = 0
    with pytest.raises(TypeError):
        fit.params["mu"] = 0
    with pytest.raises(ValueError, match="read-only"):
        fit.cov[0, 0] = 0


def test_later_changes_to_the_inputs_do_not_reach_a_fit():
    def fitted(frame, weights, power):
        model = th.GammaMean(mu=lambda x, *, a: a * x ** power[0], shape="~ g")
        return th.fit(model, "y", data=frame, weights=weights)

    frame, weights, power = FRAME.copy(), np.ones(40), [0.5]
    fit, twin = fitted(frame, weights, power), fitted(FRAME.copy(), np.ones(40), [0.5])
    assert frame.equals(FRAME) and np.all(weights == 1)
    frame.loc[:, ["x", "y"]], frame.loc[:, "g"], weights[:], power[0] = 1.0, "a", 5, 3
    assert fit.conf_int().equals(twin.conf_int())
    assert fit.predict().equals(twin.predict())
    assert np.array_equal(fit.robust(cluster="g").cov, twin.robust(cluster="g").cov)


def test_a_changed_array_does_not_reach_a_fit():
    y = FIVE.copy()
    fit = th.fit(th.Gamma(), y)
    y[:] = 1
    assert fit.likelihood.loglik(fit.params) == pytest.approx(fit.loglik)


@pytest.mark.parametrize(
    "model, y",
    [
        (th.Gamma(), "y"),
        (th.Truncated(th.Weibull(scale="~ center(x) + g"), low=1), "y"),
        (th.Normal(mu=lambda x, *, a, b: a + b * x), "y"),
        (th.family(lambda y, *, m: -((y - m) ** 2)), "y"),
        (th.from_scipy(stats.rayleigh, loc=0), "y"),
        (th.Categorical(), "g ~ x"),
    ],
    ids=["plain", "formula", "function", "own family", "scipy", "labels"],
)
def test_pickling(model, y):
    fit = th.fit(model, y, data=FRAME)
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.to_dict() == fit.to_dict() == th.fit(pickle.loads(pickle.dumps(model)), y, data=FRAME).to_dict()
    assert copy.conf_int().equals(fit.conf_int())


def test_the_stored_format_is_strict_json():
    stored = json.loads(json.dumps(th.fit(th.NegativeBinomial(), [3, 4, 4, 5]).to_dict(), allow_nan=False))
    assert {"format", "model", "cov", "loglik", "aic", "bic", "nobs"} <= stored.keys()
    assert (stored["status"], stored["at_boundary"]) == ("boundary", ["size"])
    assert (stored["params"]["size"], stored["se"]["size"]) == ("inf", None)


def test_a_boundary_fit_predicts_from_its_limit():
    fit = th.fit(th.NegativeBinomial(), [3, 4, 4, 5])
    assert fit.distribution().cdf(3) == pytest.approx(stats.poisson.cdf(3, 4))
    assert fit.simulate(reps=2000, seed=0).var() == pytest.approx(4, rel=0.1)


def test_the_summary_mentions_a_second_local_maximum():
    assert "second local maximum" in th.fit(th.Cauchy(scale=1), [-10, -9.9, 10, 10.2]).summary()


def test_a_plain_fit_loads_no_heavy_library():
    code = "import sys, thetahat as th; th.fit(th.Weibull(), [1, 2, 4]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pandas", "matplotlib", "formulaic", "scipy.stats", "narwhals", "thetahat.inference"} & set(loaded)


def test_a_term_is_dropped_from_every_transition_since_states_can_swap():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(5 * (np.arange(120) // 15 % 2)), "z": rng.normal(size=120)}
    plain, fit = (th.fit(th.HiddenMarkov(th.Normal(), k=2, transition=each), "y", data) for each in ("~ 1", "~ z"))
    (row,) = fit.anova().itertuples()
    assert (row.Index, row.df) == ("transition.z", 2)
    assert row.statistic == pytest.approx(2 * (fit.loglik - plain.loglik), abs=1e-5)
    assert len(fit.ratios()) == 2
