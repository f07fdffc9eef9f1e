"""Residuals, goodness of fit, and repeated-sampling studies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import thetahat as th

RNG = np.random.default_rng(0)
X, LIMIT = RNG.normal(size=300), RNG.exponential(3, 300)


def right_censored(y):
    return th.censored(np.minimum(y, LIMIT), event=y <= LIMIT)


def binned(y):
    return th.censored(lower=np.floor(2 * y) / 2, upper=np.floor(2 * y) / 2 + 0.5)


# The model, how its data are recorded, a distribution that it holds, and one that it does not.
CASES = {
    "plain": (th.Gamma(), np.asarray, th.Gamma(shape=2, scale=1), th.LogLogistic(shape=2, scale=1)),
    "counts": (th.Poisson(), np.asarray, th.Poisson(rate=3), th.NegativeBinomial(mu=3, size=2)),
    "censored": (th.Weibull(), right_censored, th.Weibull(shape=1.5, scale=2), th.Pareto(shape=1.5, scale=0.5)),
    "binned": (th.Normal(), binned, th.Normal(mu=0, sigma=2), th.Exponential(rate=0.5)),
    "regression": (th.Normal(mu="~ x"), np.asarray, th.Normal(mu=X, sigma=1), th.Normal(mu=X, sigma=np.exp(0.6 * X))),
    "an edge": (th.Uniform(), np.asarray, th.Uniform(low=0, high=1), th.Beta(a=2, b=2)),
    "a kink": (th.Laplace(), np.asarray, th.Laplace(loc=0, scale=1), th.Uniform(low=0, high=1)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_true_model_passes_and_a_wrong_one_fails(case):
    model, record, right, wrong = CASES[case]
    good, bad = (th.fit(model, record(source.rvs(300, seed=2)), data={"x": X}) for source in (right, wrong))
    assert good.check(199).pvalue > 0.02
    assert bad.check(199).pvalue <= 0.02
    assert stats.kstest(good.residuals(), "norm").pvalue > 0.02
    assert np.isfinite(good.residuals()).all()


def test_residuals_of_a_normal_are_standardised_even_far_out():
    y = np.array([-60, 0.5, 1, 45])
    assert_allclose(th.fit(th.Normal(sigma=1), y).residuals(), y - y.mean(), rtol=1e-9)


@pytest.mark.parametrize("ours, theirs", [("Anderson-Darling", "ad"), ("Kolmogorov-Smirnov", "ks")])
def test_statistics_and_p_values_agree_with_scipy(ours, theirs):
    y = np.random.default_rng(2).gamma(1.3, size=40)
    wanted = stats.goodness_of_fit(stats.expon, y, known_params={"loc": 0}, statistic=theirs, n_mc_samples=1999, rng=0)
    found = th.fit(th.Exponential(), y).check(1999).table.loc[ours]
    assert found.statistic == pytest.approx(wanted.statistic)
    assert found.pvalue == pytest.approx(wanted.pvalue, abs=0.04)


def test_p_values_of_true_models_are_uniform():
    samples = th.Weibull(shape=2, scale=1).rvs((150, 20), seed=0)
    pvalues = [th.fit(th.Weibull(), y).check(99, seed=seed).pvalue for seed, y in enumerate(samples, 1)]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


def test_a_check_repeats_by_default():
    fit = th.fit(th.Poisson(), [0, 2, 3, 3, 5, 1, 2])
    assert fit.check(99).table.equals(fit.check(99).table)


def test_a_study_of_the_normal_matches_theory():
    table = th.study(th.Normal(), truth={"mu": 3, "sigma": 2}, n=10, reps=4000).set_index("parameter")
    mean_sigma = 2 * np.sqrt(2 / 10) * special.gamma(5) / special.gamma(4.5)
    assert_allclose(table.bias, [0, mean_sigma - 2], atol=0.03)
    assert_allclose(table.variance, [0.4, 3.6 - mean_sigma**2], rtol=0.07)
    assert_allclose(table.cramer_rao, [0.4, 0.2], rtol=1e-6)
    assert_allclose(table.moments_variance, table.variance, rtol=1e-5)
    assert_allclose(table.coverage, 0.95, atol=0.012)
    assert table.coverage_wald["mu"] == pytest.approx(1 - 2 * stats.t.sf(1.96 * 0.9**0.5, 9), abs=0.015)


def test_a_studys_coverage_is_that_of_the_intervals_users_get():
    truth, hits = {"shape": 2, "scale": 1}, []
    for y in th.Gamma(**truth).rvs((400, 5), seed=0):
        found = th.fit(th.Gamma(), y).conf_int(0.8)
        hits.append((found.lower < [2, 1]) & (found.upper > [2, 1]))
    assert_allclose(np.mean(hits, axis=0), 0.8, atol=0.06)
    assert_allclose(th.study(th.Gamma(), truth, n=5, level=0.8).coverage, 0.8, atol=0.03)


def test_under_a_wrong_model_only_the_sandwich_covers():
    (line,) = th.study(th.Poisson(), source=th.NegativeBinomial(mu=4, size=2), n=200, reps=1500).itertuples()
    assert line.truth == pytest.approx(4, rel=1e-3)
    assert line.coverage_wald == pytest.approx(1 - 2 * stats.norm.sf(1.96 / 3**0.5), abs=0.04)
    assert line.coverage_sandwich == pytest.approx(0.95, abs=0.02)


def test_the_uniform_estimate_beats_the_method_of_moments():
    (line,) = th.study(th.Uniform(low=0), {"high": 1}, n=10, reps=300).itertuples()
    assert line.bias == pytest.approx(-1 / 11, abs=0.02)
    assert line.moments_variance == pytest.approx(1 / 30, rel=0.25)
    assert line.coverage == pytest.approx(0.95, abs=0.04)


def patterned(kind, seed=0):
    rng, clinic = np.random.default_rng(seed), np.arange(120) % 10
    x, z, noise = rng.uniform(-2, 2, 120), rng.normal(size=120), rng.normal(size=120)
    shapes = {
        "bend": 0.6 * x**2 + noise,
        "fan": np.exp(0.5 * z) * noise,
        "levels": np.sin(clinic) + noise,
        "slopes": x * np.sin(clinic) + np.cos(clinic) + noise,
        "product": 0.4 * (x + z) ** 2 + noise,
    }
    return {"x": x, "z": z, "clinic": clinic, "y": x + z + shapes[kind]}


@pytest.mark.parametrize(
    "kind, model, by, words",
    [
        ("bend", th.Normal(), None, "trend along x"),
        ("fan", th.Normal(), None, "spread along z"),
        ("product", th.Normal(), None, "trend along the fitted values"),
        ("levels", th.Normal(), "clinic", "level by clinic"),
        ("slopes", th.Mixed(th.Normal(), group="clinic"), None, "trend along x by clinic"),
    ],
)
def test_a_check_names_the_pattern(kind, model, by, words):
    check = th.fit(model, "y ~ x + z", data=patterned(kind)).check(99, by=by)
    assert not check.passed and words in check.verdict


def test_many_columns_do_not_hide_one_that_bends():
    rng = np.random.default_rng(0)
    data = {f"x{k}": rng.normal(size=300) for k in range(25)}
    check = th.fit(th.Normal(), "y ~ .", data=data | {"y": data["x7"] ** 2 + 2 * rng.normal(size=300)}).check(99)
    assert not check.passed and "trend along x7" in check.verdict


def test_patterns_in_many_rows_in_weighted_rows_and_in_a_sum():
    rng, grid = np.random.default_rng(0), np.repeat(np.arange(6.0), 2)
    x = rng.normal(size=6000)
    large = th.fit(th.Poisson(), "y ~ x", data={"x": x, "y": rng.poisson(np.exp(0.5 + 0.05 * x**2))})
    weights = [10, 50, 30, 30, 50, 10, 50, 10, 30, 30, 10, 50]
    weighted = th.fit(th.Bernoulli(), "y ~ x", data={"x": grid, "y": [0, 1] * 6}, weights=weights)
    both = th.Likelihood(th.Gamma(), rng.gamma(2, size=30)) + th.Likelihood(th.Normal(), "y ~ x + z", patterned("bend"))
    for fit in (large, weighted, th.fit(both)):
        assert "trend along x" in fit.check(99).verdict


def test_p_values_of_true_regressions_are_uniform():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=30), "g": list("abc") * 10}
    fits = (th.fit(th.Normal(), "y ~ x + g", data=data | {"y": data["x"] + rng.normal(size=30)}) for _ in range(150))
    assert stats.kstest([fit.check(39, seed=seed).pvalue for seed, fit in enumerate(fits, 1)], "uniform").pvalue > 0.01


def test_a_warning_of_few_rows_counts_events():
    life = th.Weibull(shape=2, scale=1).rvs(400, seed=0)
    censored = th.fit(th.Weibull(), th.censored(np.minimum(life, 0.15), event=life <= 0.15))
    assert f"only {np.sum(life <= 0.15)} events" in censored.check(99).verdict
    rare = th.fit(th.Bernoulli(), "y ~ x", data={"x": X, "y": np.arange(300) % 50 > 0})
    assert "only 6 events" in rare.check(99).verdict
    assert "only" not in th.fit(th.Weibull(), life).check(99).verdict


def test_randomised_residuals_share_no_stream_with_a_simulated_covariate():
    x = np.random.default_rng(0).uniform(size=300)
    fit = th.fit(th.Poisson(), "y ~ x", data={"x": x, "y": np.random.default_rng(1).poisson(np.exp(x - 1))})
    assert abs(np.corrcoef(x, fit.residuals())[0, 1]) < 0.15
    assert fit.check(reps=99).pvalue > 0.05
