"""Predictions, fitted distributions, simulation and marginal effects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import thetahat as th

RNG = np.random.default_rng(0)
X, GROUP = RNG.uniform(0, 4, 60), np.tile(["a", "b", "c"], 20)
DATA = pd.DataFrame(
    {
        "x": X,
        "g": GROUP,
        "y": 1 + X + RNG.normal(size=60),
        "life": np.exp(0.3 * X) * RNG.weibull(2, 60),
        "yes": RNG.logistic(size=60) < X - 2,
        "count": RNG.poisson(1 + X),
    }
)
NEW = {"x": np.array([0.5, 3.0]), "g": ["c", "a"]}


def test_mean_parameter_quantile_and_distribution():
    fit = th.fit(th.Weibull(), "life ~ x + g", data=DATA)
    p = fit.params
    scale = np.exp(p["scale.Intercept"] + p["scale.x"] * NEW["x"] + [p["scale.g[T.c]"], 0])
    wanted = stats.weibull_min(p["shape"], scale=scale)
    assert_allclose(fit.predict(NEW), wanted.mean())
    assert_allclose(fit.predict(NEW, "variance"), wanted.var())
    assert_allclose(fit.predict(NEW, "scale"), scale)
    assert_allclose(fit.predict(NEW, quantile=0.1), wanted.ppf(0.1))
    assert_allclose(fit.distribution(at=NEW).sf(2), wanted.sf(2))
    assert fit.quantile(0.1, at={"x": 0.5, "g": "c"}).value == pytest.approx(wanted.ppf(0.1)[0])
    assert_allclose(fit.simulate(NEW, reps=20_000, seed=0).mean(0), wanted.mean(), rtol=0.02)


def test_the_interval_for_a_regression_line_is_students():
    found = th.fit(th.Normal(), "y ~ x", data=DATA).predict(NEW, level=0.95)
    line, covariance = np.polyfit(X, DATA.y, 1, cov=True)
    rows = np.column_stack([NEW["x"], [1, 1]])
    half = stats.t.ppf(0.975, 58) * np.sqrt((rows @ covariance * rows).sum(1))
    assert_allclose([found.estimate - found.lower, found.upper - found.estimate], [half, half], rtol=3e-3)
    assert_allclose(found.estimate, rows @ line)


@pytest.mark.parametrize("terms", ["bs(x, df=4)", "cr(x, df=3) - 1", "poly(x, 2)", "scale(x) + C(g, contr.sum)"])
def test_transforms_remember_the_fitted_rows(terms):
    fit = th.fit(th.Normal(), f"y ~ {terms}", data=DATA)
    assert_allclose(fit.predict(DATA[3:5]), fit.predict()[3:5])


def test_predictions_keep_the_index_and_the_gaps():
    fit = th.fit(th.Normal(), "y ~ x", data=DATA)
    found = fit.predict(pd.DataFrame({"x": [1.0, np.nan]}, index=["p", "q"]))
    assert found.isna().to_dict() == {"p": False, "q": True}


def test_an_offset_applies_to_new_rows():
    fit = th.fit(th.Poisson(), "count ~ 1 + offset(log(x))", data=DATA)
    assert_allclose(fit.predict(NEW), NEW["x"] * DATA["count"].sum() / X.sum())


def test_categories_get_a_probability_each():
    fit = th.fit(th.Categorical(), "g ~ yes", data=DATA)
    wanted = pd.crosstab(DATA.yes, DATA.g, normalize="index")
    assert_allclose(fit.predict({"yes": [False, True]})[["a", "b", "c"]], wanted, rtol=1e-6)
    assert set(fit.simulate(seed=0)) == {"a", "b", "c"}


@pytest.mark.parametrize("at, cause", [({"x": 1, "g": "d"}, "'d'"), ({"g": "a"}, "'x'"), ({"x": "one", "g": "a"}, "x")])
def test_new_rows_that_do_not_suit(at, cause):
    with pytest.raises((th.DataError, th.ModelError), match=cause):
        th.fit(th.Normal(), "y ~ x + g", data=DATA).predict(at)


def test_marginal_effects_of_a_logit():
    fit = th.fit(th.Bernoulli(), "yes ~ x + I(x**2) + g", data=DATA)

    def effects(b):
        base = b[0] + b[1] * X + b[2] * X**2
        p = special.expit(base + b[3] * (GROUP == "b") + b[4] * (GROUP == "c"))
        changes = [special.expit(base + own) - special.expit(base) for own in b[3:]]
        return np.mean([p * (1 - p) * (b[1] + 2 * b[2] * X), *changes], axis=1)

    b = np.array(list(fit.params.values()))
    slopes = np.array([effects(b + step) - effects(b - step) for step in 1e-6 * np.eye(5)]).T / 2e-6
    found = fit.marginal_effects().loc[["x", "g[b]", "g[c]"]]
    assert_allclose(found.estimate, effects(b), rtol=1e-5)
    assert_allclose(found.se**2, np.diag(slopes @ fit.cov @ slopes.T), rtol=1e-4)
