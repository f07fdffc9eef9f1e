"""Regressions, intervals and tests where the maximum lies on an edge or the quantity moves in steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from truth import assert_none_higher

import thetahat as th

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=100), RNG.exponential(size=100)
DESIGN = np.column_stack([np.ones(100), X])


def highest_line_below(y):
    return optimize.linprog(-DESIGN.sum(0), A_ub=DESIGN, b_ub=y, bounds=(None, None)).x


@pytest.mark.parametrize(
    "model, y, name, sign",
    [
        (th.Shifted(th.Exponential(), shift="~ x"), X + NOISE, "shift", 1),
        (th.Pareto(scale="~ x"), np.exp(X + NOISE), "scale", 1),
        (th.Uniform(low=0, high=th.Linear("~ x", link="log")), np.exp(-X - NOISE), "high", -1),
    ],
    ids=["shift", "pareto", "uniform"],
)
def test_a_formula_on_an_end_of_the_support_solves_a_linear_programme(model, y, name, sign):
    fit = th.fit(model, "y", data={"x": X, "y": y})
    assert fit.status == "boundary"
    assert_allclose(
        [fit.params[f"{name}.Intercept"], fit.params[f"{name}.x"]], sign * highest_line_below(X + NOISE), 1e-4
    )


def test_a_skew_normal_regression_at_its_half_normal_limit():
    fit = th.fit(th.SkewNormal(), "y ~ x", data={"x": X, "y": X + NOISE})
    residuals = X + NOISE - fit.params["loc.Intercept"] - fit.params["loc.x"] * X
    assert fit.params["shape"] == np.inf
    assert fit.params["scale"] == pytest.approx(np.sqrt(np.mean(residuals**2)), rel=1e-4)
    assert not fit.se["loc.x"] < 1e-4


def test_a_triangular_regression():
    y = np.random.default_rng(1).triangular(-4, X, 4)
    fit = th.fit(th.Triangular(low=-4, high=4), "y ~ x", data={"x": X, "y": y})
    assert_none_higher(fit, lambda a, b: stats.triang.logpdf(y, (a + b * X + 4) / 8, -4, 8), [[0, 1]])


def test_an_ordinal_level_with_no_rows():
    data = {"x": X, "y": np.digitize(X + np.log(NOISE), [-1, 0, 0])}
    try:
        fit = th.fit(th.Ordinal(levels=[0, 1, 2, 3]), "y ~ x", data=data)
    except th.DataError as error:
        assert "2" in str(error)
    else:
        assert (fit.status, fit.loglik) == ("boundary", pytest.approx(th.fit(th.Ordinal(), "y ~ x", data=data).loglik))


def test_the_interval_for_a_uniform_median_reaches_both_ways():
    y = np.linspace(1, 3, 10)
    half = 0.05 ** (-1 / 9) - 1  # exact, from the midrange over the range
    low, high = th.fit(th.Uniform(), y).quantile(0.5).conf_int()
    assert (2 - low, high - 2) == pytest.approx((half, half), rel=0.3)


def test_the_quantile_of_counts_is_uncertain():
    fit = th.fit(th.Poisson(), [2, 5, 3, 7, 4])
    rates = fit.conf_int().loc["rate", ["lower", "upper"]].to_numpy(float)
    assert fit.quantile(0.9).conf_int() == pytest.approx(tuple(stats.poisson.ppf(0.9, rates)), abs=1)


def test_a_test_agrees_with_the_exact_interval():
    fit = th.fit(th.Bernoulli(), [1] * 5)
    assert fit.conf_int().loc["p", "lower"] < 0.5
    assert fit.test("p = 0.5").pvalue > 0.025


@pytest.mark.parametrize("family", [th.Uniform, th.Pareto])
def test_an_edge_in_vast_units_is_not_taken_for_infinite(family):
    y = np.array([1.0, 1.5, 2.2, 4.0, 7.0, 3.1])
    plain, vast = th.fit(family(), y), th.fit(family(), 1e44 * y)
    assert vast.quantile(0.5).value == pytest.approx(1e44 * plain.quantile(0.5).value)
    assert min(vast.params.values(), key=lambda value: abs(value - 1e44)) == pytest.approx(1e44)


@pytest.mark.parametrize("seed", [47, 75])
def test_a_mode_among_many_rows_comes_to_rest_on_one(seed):
    truth = th.Triangular(low=1e9, mode=2e9, high=6e9)
    y = truth.rvs(150_000, seed=seed)
    y[5] = truth.ppf(1 - 1e-12)
    fit = th.fit(th.Triangular(), y)
    assert fit.params["mode"] in y
    assert fit.loglik >= truth.logpdf(y).sum()


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_censored_limit_is_a_boundary_in_any_units(unit):
    y = np.linspace(-1, 1, 40)
    fit = th.fit(th.StudentT(), th.censored(unit * np.minimum(y, 0.9), event=y < 0.9))
    assert (fit.status, fit.params["df"]) == ("boundary", np.inf)


def test_a_ridge_along_a_constraint_is_not_identified():
    model = th.Shifted(th.Exponential(), shift=lambda x, *, a, b, c: a + c + b * x)
    with pytest.raises(th.NotIdentifiedError) as raised:
        th.fit(model, "y", data={"x": X, "y": X + NOISE})
    assert set(raised.value.names) == {"a", "c"}


def profile_drop(fit, loglik_at_best, name, end):
    return fit.loglik - loglik_at_best(fit.conf_int().loc[name, end])


@pytest.mark.parametrize("end", ["lower", "upper"])
def test_the_interval_of_a_frontier_turns_its_corners(end):
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 2, 200)
    y = x + rng.exponential(size=200)
    fit = th.fit(th.Shifted(th.Exponential(), shift="~ x"), "y", data={"x": x, "y": y})
    drop = profile_drop(fit, lambda b: -200 * np.log(np.mean(y - b * x - (y - b * x).min())) - 200, "shift.x", end)
    assert drop == pytest.approx(-np.log(0.05) * 200 / 198, abs=0.03)


@pytest.mark.parametrize("end", ["lower", "upper"])
def test_the_interval_of_a_relative_risk_goes_on_along_a_constraint(end):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2, 200)
    y = rng.random(200) < np.exp(0.6 * x - 1.25)
    fit = th.fit(th.Bernoulli(p=th.Linear("~ x", link="log")), "y", data={"x": x, "y": y})

    def at_best(slope):
        levels = (-slope * x).min() - np.geomspace(1e-9, 2, 5000)[:, None]
        return stats.bernoulli.logpmf(y, np.exp(levels + slope * x)).sum(1).max()

    assert fit.status == "converged"
    assert profile_drop(fit, at_best, "p.x", end) == pytest.approx(stats.chi2.ppf(0.95, 1) / 2, abs=0.02)
