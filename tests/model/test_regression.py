"""Covariates on any parameter, against closed forms and likelihoods written with SciPy."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from truth import assert_is_the_maximum

import thetahat as th

ROWS = 200
RNG = np.random.default_rng(0)
X, Z, HOURS, GROUP = RNG.normal(size=ROWS), RNG.uniform(size=ROWS), RNG.uniform(1, 5, ROWS), RNG.choice([*"abc"], ROWS)
Y = 1 + 2 * X - Z + RNG.normal(size=ROWS) * np.exp(Z)
YES, COUNT = RNG.random(ROWS) < special.expit(X), RNG.poisson(HOURS * np.exp(0.5 * X) * RNG.gamma(3, 1 / 3, ROWS))
LIFE, LEVEL = np.exp(0.5 * X) * RNG.weibull(1.5, ROWS), np.digitize(X + RNG.logistic(size=ROWS), [-1, 1])
DATA = dict(x=X, z=Z, hours=HOURS, g=GROUP, y=Y, yes=YES, count=COUNT, life=LIFE, level=LEVEL, seen=Z < 0.7)
DESIGN = np.column_stack([np.ones(ROWS), X, Z])


def values(mapping):
    return np.array(list(mapping.values()))


def test_least_squares_with_factors_and_interactions():
    fit = th.fit(th.Normal(), "y ~ x * g", data=DATA)
    b, c = GROUP == "b", GROUP == "c"
    design = np.column_stack([np.ones(ROWS), X, b, c, X * b, X * c])
    coefficients, (squares,) = np.linalg.lstsq(design, Y)[:2]
    assert list(fit.params) == ["mu.Intercept", "mu.x", "mu.g[T.b]", "mu.g[T.c]", "mu.x:g[T.b]", "mu.x:g[T.c]", "sigma"]
    assert_allclose(values(fit.params), [*coefficients, np.sqrt(squares / ROWS)], rtol=1e-9)
    assert_allclose(values(fit.se)[:-1] ** 2, squares / ROWS * np.diag(np.linalg.inv(design.T @ design)), rtol=1e-6)


def censored_logs(distribution, y, seen):
    return np.where(seen, distribution.logpdf(y), distribution.logsf(y))


def multinomial(*b):
    odds = np.column_stack([0 * X, b[0] + b[1] * X, b[2] + b[3] * X])
    return special.log_softmax(odds, axis=1)[np.arange(ROWS), LEVEL]


def ordinal(cdf):
    def direct(slope, *cuts):
        ends = np.array([-np.inf, *cuts, np.inf])
        return np.log(cdf(ends[LEVEL + 1] - slope * X) - cdf(ends[LEVEL] - slope * X))

    return direct


def inflated(a, b, c, d):
    zero = special.expit(c + d * Z)
    return np.log(zero * (COUNT == 0) + (1 - zero) * stats.poisson.pmf(COUNT, np.exp(a + b * X)))


LINKS = {"logit": special.expit, "probit": special.ndtr, "cloglog": stats.gumbel_l.cdf}
MODELS = {
    **{
        link: (
            th.Bernoulli(p=th.Linear("~ x", link=link)),
            "yes",
            lambda a, b, inverse=inverse: stats.bernoulli.logpmf(1 * YES, inverse(a + b * X)),
        )
        for link, inverse in LINKS.items()
    },
    **{
        f"ordinal {link}": (th.Ordinal(eta=th.Linear("~ x", link=link)), "level", ordinal(inverse))
        for link, inverse in LINKS.items()
    },
    "multinomial": (th.Categorical(), "level ~ x", multinomial),
    "offset": (
        th.Poisson(),
        "count ~ x + offset(log(hours))",
        lambda a, b: stats.poisson.logpmf(COUNT, HOURS * np.exp(a + b * X)),
    ),
    "identity link": (
        th.Poisson(rate=th.Linear("~ hours", link="identity")),
        "count",
        lambda a, b: stats.poisson.logpmf(COUNT, a + b * HOURS),
    ),
    "log link": (
        th.Normal(mu=th.Linear("~ x", link="log")),
        "life",
        lambda a, b, sigma: stats.norm.logpdf(LIFE, np.exp(a + b * X), sigma),
    ),
    "negative binomial": (
        th.NegativeBinomial(),
        "count ~ x",
        lambda a, b, size: stats.nbinom.logpmf(COUNT, size, size / (size + np.exp(a + b * X))),
    ),
    "zero-inflated": (th.ZeroInflated(th.Poisson(), zero="~ z"), "count ~ x", inflated),
    "two predictors": (
        th.Normal(sigma="~ z"),
        "y ~ x",
        lambda a, b, c, d: stats.norm.logpdf(Y, a + b * X, np.exp(c + d * Z)),
    ),
    "no intercept": (th.Normal(sigma="hours"), "y ~ 0 + x", lambda b: stats.norm.logpdf(Y, b * X, HOURS)),
    "extremes with a trend": (
        th.GEV(),
        "y ~ x",
        lambda a, b, scale, shape: stats.genextreme.logpdf(Y, -shape, a + b * X, scale),
    ),
    "accelerated failure": (
        th.Weibull(scale="~ x"),
        th.censored("life", event="seen"),
        lambda k, a, b: censored_logs(stats.weibull_min(k, scale=np.exp(a + b * X)), LIFE, Z < 0.7),
    ),
    "censored gamma with a shape predictor": (
        th.Gamma(shape="~ x"),
        th.censored("life", event="seen"),
        lambda a, b, scale: censored_logs(stats.gamma(np.exp(a + b * X), scale=scale), LIFE, Z < 0.7),
    ),
    "tobit": (
        th.Normal(mu="~ x"),
        th.censored(lower=np.where(Y > 0, Y, -np.inf), upper=np.maximum(Y, 0)),
        lambda a, b, sigma: censored_logs(stats.norm(-a - b * X, sigma), -np.maximum(Y, 0), Y > 0),
    ),
    "nonlinear mean and spread": (
        th.Normal(mu=lambda x, *, a, b: a + b * x, sigma=lambda z, *, s, k: s * np.exp(k * z)),
        "y",
        lambda a, b, s, k: stats.norm.logpdf(Y, a + b * X, s * np.exp(k * Z)),
    ),
    "a shared parameter": (
        th.Normal(mu=th.Param("m"), sigma=lambda *, m: 2 * m),
        "life",
        lambda m: stats.norm.logpdf(LIFE, m, 2 * m),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_against_the_direct_likelihood(name):
    model, y, direct = MODELS[name]
    assert_is_the_maximum(th.fit(model, y, data=DATA), direct)


@pytest.mark.parametrize("name", ["logit", "multinomial", "accelerated failure", "nonlinear mean and spread"])
def test_weights_repeat_rows(name):
    (model, y, _), counts = MODELS[name], np.arange(ROWS) % 3
    weighted = th.fit(model, y, data=DATA, weights=counts)
    repeated = th.fit(model, y, data={key: np.repeat(column, counts) for key, column in DATA.items()})
    assert_allclose(values(weighted.params), values(repeated.params), rtol=1e-6)
    assert_allclose(values(weighted.se), values(repeated.se), rtol=1e-5)


def test_median_regression_matches_a_linear_programme():
    identity = np.eye(ROWS)
    best = optimize.linprog(
        np.r_[0, 0, 0, np.ones(2 * ROWS)],
        A_eq=np.hstack([DESIGN, identity, -identity]),
        b_eq=Y,
        bounds=[(None, None)] * 3 + [(0, None)] * (2 * ROWS),
    )
    assert_allclose(values(th.fit(th.Laplace(), "y ~ x + z", data=DATA).params), [*best.x[:3], best.fun / ROWS], 1e-6)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table, lambda data: pl.DataFrame(data).lazy()])
def test_every_kind_of_table_gives_the_same_fit(table):
    formula = "count ~ bs(x, df=4) + g + seen + C(level) + offset(log(hours))"
    found, wanted = (th.fit(th.Poisson(), formula, data=data) for data in (table(DATA), DATA))
    assert dict(found.params) == pytest.approx(dict(wanted.params), rel=1e-10)


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_rows_missing_in_a_used_column_are_left_out(table):
    holes = {"x": [None, *X[1:]], "g": ["a", None, *map(str, GROUP[2:])], "y": [0.0, 0.0, np.nan, *Y[3:]]}
    fit = th.fit(th.Normal(sigma="~ g"), "y ~ x", data=table(holes | {"unused": [None] * ROWS}))
    wanted = th.fit(th.Normal(sigma="~ g"), "y ~ x", data={key: column[3:] for key, column in DATA.items()})
    assert (fit.nobs, fit.loglik) == pytest.approx((ROWS - 3, wanted.loglik))


def test_quoted_names_and_a_transformed_response():
    fit = th.fit(th.Normal(), "log(`life span`) ~ `dose (mg)`", data={"life span": LIFE, "dose (mg)": X})
    assert_allclose(values(fit.params)[:2], np.polyfit(X, np.log(LIFE), 1)[::-1])


def test_a_level_with_no_rows_is_dropped():
    frame = pd.DataFrame(DATA).astype({"g": "category"})
    assert len(th.fit(th.Normal(), "y ~ g", data=frame[frame.g != "a"]).params) == 3


def test_a_text_response_counts_its_later_level_as_success():
    fit = th.fit(th.Bernoulli(), "answer ~ x", data={"answer": np.where(YES, "yes", "no"), "x": X})
    assert dict(fit.params) == pytest.approx(dict(th.fit(th.Bernoulli(), "yes ~ x", data=DATA).params))
    assert "yes" in str(fit.summary())


def test_sampling_weights_give_the_sandwich():
    fit = th.fit(th.Normal(), "y ~ x + z", data=DATA, sampling_weights="hours")
    bread = np.linalg.inv((DESIGN.T * HOURS) @ DESIGN)
    coefficients = bread @ (DESIGN.T * HOURS) @ Y
    scores = DESIGN * (HOURS * (Y - DESIGN @ coefficients))[:, None]
    assert_allclose(values(fit.params)[:3], coefficients, rtol=1e-8)
    assert_allclose(values(fit.se)[:3] ** 2, np.diag(bread @ scores.T @ scores @ bread), rtol=1e-6)
    assert fit.nobs == ROWS


def test_an_ill_conditioned_polynomial_is_fitted():
    x = np.linspace(1000, 1100, 60)
    y = np.sin(x / 30) + np.random.default_rng(1).normal(0, 0.01, 60)
    fit = th.fit(th.Normal(), "y ~ x + I(x**2) + I(x**3) + I(x**4)", data={"x": x, "y": y})
    assert_allclose(values(fit.params)[:5], np.polynomial.Polynomial.fit(x, y, 4).convert().coef, rtol=1e-6)


def test_a_tiny_residual_is_a_fit():
    x = np.linspace(0, 2, 30)
    y = 3 * np.exp(-1.5 * x) + 1e-12 * np.cos(40 * x)
    fit = th.fit(th.Normal(mu=lambda x, *, a, k: a * np.exp(-k * x)), "y", data={"x": x, "y": y})
    assert dict(fit.params) == pytest.approx({"a": 3, "k": 1.5, "sigma": 7e-13}, rel=0.1, abs=0)


def test_a_factor_with_a_thousand_levels():
    rng = np.random.default_rng(2)
    level = np.arange(30_000) % 1000
    y = 1 + rng.poisson(3, 30_000)
    fit = th.fit(th.Poisson(), "y ~ 0 + C(level)", data={"y": y, "level": level})
    assert_allclose(values(fit.params), np.log(np.bincount(level, y) / 30), rtol=1e-8)
    assert_allclose(values(fit.se), np.bincount(level, y) ** -0.5, rtol=1e-5)


def test_an_id_column_as_a_factor_is_refused_by_name():
    with pytest.raises((th.DataError, th.ModelError), match="customer"):
        th.fit(th.Normal(), "y ~ C(customer)", data={"customer": np.arange(200_000), "y": np.ones(200_000)})


def test_ridge_has_a_closed_form():
    fit = th.fit(th.Normal(sigma=1), "y ~ x + z", data=DATA, penalty=th.Ridge(30))
    wanted = np.linalg.solve(DESIGN.T @ DESIGN + np.diag([0, 30, 30]), DESIGN.T @ Y)
    assert_allclose(values(fit.params), wanted, rtol=1e-8)
    assert fit.loglik == pytest.approx(stats.norm.logpdf(Y, DESIGN @ wanted).sum())
    assert "penal" in str(fit.summary()).lower()


def test_ridge_shares_the_effect_between_equal_columns():
    fit = th.fit(th.Normal(sigma=1), "y ~ x + twin", data=DATA | {"twin": X}, penalty="ridge")
    assert fit.params["mu.x"] == pytest.approx(fit.params["mu.twin"])


def test_firth_adds_a_half_to_each_cell_of_a_table():
    data = {"treated": [0, 0, 1, 1], "cured": [0, 1, 0, 1]}
    fit = th.fit(th.Bernoulli(), "cured ~ treated", data=data, weights=[6, 3, 0, 8], penalty="firth")
    assert_allclose(values(fit.params), np.log([3.5 / 6.5, 8.5 / 0.5 * 6.5 / 3.5]), rtol=1e-7)


def test_firth_against_its_definition():
    def penalised(b):
        p = special.expit(DESIGN @ b)
        return stats.bernoulli.logpmf(1 * YES, p).sum() + np.linalg.slogdet((DESIGN.T * p * (1 - p)) @ DESIGN)[1] / 2

    fit = th.fit(th.Bernoulli(), "yes ~ x + z", data=DATA, penalty="firth")
    assert_allclose(values(fit.params), optimize.minimize(lambda b: -penalised(b), [0, 0, 0]).x, atol=1e-5)


def test_a_prior_gives_the_posterior_mode():
    fit = th.fit(th.Bernoulli(), [1, 1], penalty={"p": th.Beta(a=2, b=2)})
    assert (fit.params["p"], fit.loglik) == pytest.approx((0.75, 2 * np.log(0.75)))
