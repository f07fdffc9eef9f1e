"""Mixed models, against the dense normal density and direct integration over each group's effects."""

import pickle
from itertools import combinations

import numpy as np
import pytest
from scipy import linalg, optimize, special, stats
from truth import assert_is_the_maximum, differences

import thetahat as th


def grouped(groups=20, sd=(1.0, 0.6), seed=0):
    """Groups of unequal size, in no order. `eta` has a random intercept, and `y` a random slope and noise too."""
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.repeat(np.arange(groups), rng.integers(1, 12, groups)))
    x, w = rng.standard_normal((2, len(g)))
    intercept, slope = (rng.standard_normal((groups, 2)) * sd)[g].T
    eta = 0.3 + 0.7 * x + intercept
    return {"g": g, "x": x, "w": w, "eta": eta, "y": rng.normal(eta + slope * x, 0.8)}


def effects_covariance(t):
    names = [name[3:] for name in t if name.startswith("sd.")]
    correlation, sd = np.eye(len(names)), [t[f"sd.{name}"] for name in names]
    for (i, a), (j, b) in combinations(enumerate(names), 2):
        correlation[i, j] = correlation[j, i] = t[f"corr.{a}.{b}"]
    return correlation * np.outer(sd, sd)


def effect_columns(data, t):
    return np.column_stack([data.get(name[3:], np.ones(len(data["g"]))) for name in t if name.startswith("sd.")])


def dense(data, t):
    """The residuals and their covariance."""
    z, sigma = effect_columns(data, t), t.get("sigma") or np.exp(t["sigma.Intercept"] + t["sigma.w"] * data["w"])
    covariance = z @ effects_covariance(t) @ z.T * (data["g"][:, None] == data["g"]) + sigma**2 * np.eye(len(z))
    return data["y"] - t["mu.Intercept"] - t["mu.x"] * data["x"], covariance


def dense_loglik(data, t):
    residuals, covariance = dense(data, t)
    factor = linalg.cholesky(covariance, lower=True)
    return (stats.norm.logpdf(linalg.solve_triangular(factor, residuals, lower=True)) - np.log(factor.diagonal())).sum()


def integrated(data, t, row_loglik, points=201):
    """By the trapezium rule. `row_loglik` takes each row's shift at each point of the grid: points x rows."""
    z = effect_columns(data, t)
    line, step = np.linspace(-7, 7, points, retstep=True)
    grid = np.stack(np.meshgrid(*[line] * z.shape[1]), -1).reshape(-1, z.shape[1])
    by_group = (
        row_loglik(grid @ np.linalg.cholesky(effects_covariance(t)).T @ z.T) @ np.eye(data["g"].max() + 1)[data["g"]]
    )
    return special.logsumexp(by_group + (stats.norm.logpdf(grid) + np.log(step)).sum(1, keepdims=True), axis=0).sum()


def fit_linear(data, random="~ 1 + x", family=None):
    return th.fit(th.Mixed(family or th.Normal(), random=random, group="g"), "y ~ x", data=data)


def assert_is_the_peak(fit, loglik, **options):
    assert_is_the_maximum(fit, lambda *values: loglik(dict(zip(fit.params, values))), **options)


def assert_score_is_the_slope(likelihood, at):
    point = np.array([at[name] for name in likelihood.names])
    slopes = [
        (likelihood.loglik(at | {name: value + 1e-5}) - likelihood.loglik(at | {name: value - 1e-5})) / 2e-5
        for name, value in zip(likelihood.names, point)
    ]
    np.testing.assert_allclose(likelihood.score(at), slopes, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("random", ["~ 1", "~ 1 + x", "~ 0 + x"])
def test_a_linear_model_is_the_dense_normal_density(random):
    data = grouped()
    assert_is_the_peak(fit_linear(data, random), lambda t: dense_loglik(data, t))


def test_three_correlated_effects_and_a_formula_for_sigma():
    data = grouped(25)
    data["y"] = data["y"] + np.random.default_rng(5).standard_normal(25)[data["g"]] * data["w"]
    assert_is_the_peak(fit_linear(data, "~ 1 + x + w", th.Normal(sigma="~ w")), lambda t: dense_loglik(data, t))


def test_the_information_away_from_the_peak():
    data = grouped()
    likelihood = th.Likelihood(th.Mixed(th.Normal(), random="~ 1 + x", group="g"), "y ~ x", data=data)
    point = np.linspace(0.9, 0.4, 6)
    at = dict(zip(likelihood.names, point))
    _, hessian = differences(lambda *values: dense_loglik(data, dict(zip(at, values))), point, np.full(6, 1e-4))
    assert_score_is_the_slope(likelihood, at)
    np.testing.assert_allclose(likelihood.observed_information(at), -hessian / 1e-8, rtol=1e-4, atol=1e-3)


def test_group_effects_and_predictions_are_dense_conditioning():
    data = grouped()
    fit = fit_linear(data | {"g": np.array([f"g{k}" for k in data["g"]])})
    t, table = fit.params, fit.group_effects()
    (residuals, covariance), prior = dense(data, t), effects_covariance(t)
    for k in range(20):
        links = prior @ (effect_columns(data, t).T * (data["g"] == k))
        gain = np.linalg.solve(covariance, links.T).T
        expected = np.column_stack([gain @ residuals, np.sqrt((prior - gain @ links.T).diagonal())])
        np.testing.assert_allclose(table.loc[f"g{k}"], expected.ravel(), atol=1e-8)
    overall = t["mu.Intercept"] + 2 * t["mu.x"]
    own = overall + table.loc["g3", "Intercept"] + 2 * table.loc["g3", "x"]
    np.testing.assert_allclose(fit.predict({"x": [2, 2], "g": ["g3", "new"]}), [own, overall])
    np.testing.assert_allclose(fit.predict({"x": [2]}), [overall])


def test_the_range_of_a_new_value_in_a_new_group_allows_for_its_effects():
    fit = fit_linear(grouped())
    variance = fit.params["sigma"] ** 2 + np.array([1, 2]) @ effects_covariance(fit.params) @ [1, 2]
    assert fit.predict({"x": [2], "g": [99]}, level=0.95)["sd"].item() ** 2 == pytest.approx(variance)


def test_simulation_draws_new_effects():
    data = grouped(8)
    fit = fit_linear(data, "~ 1")
    covariance = dense(data, fit.params)[1]
    np.testing.assert_allclose(np.cov(fit.simulate(reps=4000, seed=0).T), covariance, atol=0.1 * covariance.max())


def test_a_logistic_model_is_its_integral():
    data = grouped(40, sd=(1.5, 0))
    y = data["y"] = (np.random.default_rng(1).random(len(data["g"])) < special.expit(data["eta"])).astype(int)

    def loglik(t):
        fixed = t["p.Intercept"] + t["p.x"] * data["x"]
        return integrated(data, t, lambda shift: special.log_expit((2 * y - 1) * (fixed + shift)))

    fit = th.fit(th.Mixed(th.Bernoulli(), group="g"), "y ~ x", data=data)
    assert fit.loglik == pytest.approx(loglik(fit.params), abs=1e-4)
    assert_is_the_peak(th.fit(th.Mixed(th.Bernoulli(), group="g", nodes=60), "y ~ x", data=data), loglik)


def counts(groups=20):
    data = grouped(groups, sd=(0.7, 0.4))
    return data | {"y": np.random.default_rng(1).poisson(np.exp(data["eta"]))}


AT = {"rate.Intercept": 0.2, "rate.x": 0.5, "sd.Intercept": 0.8}
SLOPE = {"sd.x": 0.4, "corr.Intercept.x": -0.5}


def test_counts_with_a_random_slope_are_their_double_integral():
    data = counts(10)
    likelihood = th.Likelihood(th.Mixed(th.Poisson(), random="~ 1 + x", group="g"), "y ~ x", data=data)
    expected = integrated(
        data, AT | SLOPE, lambda shift: stats.poisson.logpmf(data["y"], np.exp(0.2 + 0.5 * data["x"] + shift)), 141
    )
    assert likelihood.loglik(AT | SLOPE) == pytest.approx(expected, abs=1e-3)


def test_a_new_group_is_predicted_over_the_spread_of_the_effects():
    fit = th.fit(th.Mixed(th.Poisson(), group="g"), "y ~ x", data=counts())
    law = stats.lognorm(fit.params["sd.Intercept"], scale=np.exp(fit.params["rate.Intercept"]))
    assert fit.predict({"x": [0]}).item() == pytest.approx(law.mean())
    assert fit.predict({"x": [0]}, what="variance").item() == pytest.approx(law.mean() + law.var())
    assert law.median() <= fit.predict({"x": [0]}, what="rate").item() * (1 + 1e-9) <= law.mean() * (1 + 1e-6)


def test_one_node_is_laplaces_approximation():
    data, expected = counts(), 0
    for k in range(20):
        y, fixed = data["y"][data["g"] == k], 0.2 + 0.5 * data["x"][data["g"] == k]
        mode = optimize.brentq(lambda b, y=y, fixed=fixed: (y - np.exp(fixed + b)).sum() - b / 0.64, -9, 9)
        height = stats.poisson.logpmf(y, np.exp(fixed + mode)).sum() + stats.norm.logpdf(mode, 0, 0.8)
        expected += height + 0.5 * np.log(2 * np.pi / (np.exp(fixed + mode).sum() + 1 / 0.64))
    likelihood = th.Likelihood(th.Mixed(th.Poisson(), group="g", nodes=1), "y ~ x", data=data)
    assert likelihood.loglik(AT) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("nodes", [1, 2, 5])
def test_the_score_follows_the_moving_nodes(nodes):
    model = th.Mixed(th.Poisson(), random="~ 1 + x", group="g", nodes=nodes)
    assert_score_is_the_slope(th.Likelihood(model, "y ~ x", data=counts()), AT | SLOPE)


def test_censored_lifetimes_with_a_shared_frailty():
    data = grouped(sd=(0.6, 0))
    life = np.exp(data["eta"]) * np.random.default_rng(1).weibull(1.5, len(data["g"]))
    y, seen = np.minimum(life, 3), life < 3

    def loglik(t):
        def rows(shift):
            power = (y / np.exp(t["scale.Intercept"] + t["scale.x"] * data["x"] + shift)) ** t["shape"]
            return seen * np.log(t["shape"] * power / y) - power

        return integrated(data, t, rows)

    model = th.Mixed(th.Weibull(scale="~ x"), group="g", nodes=41)
    assert_is_the_peak(th.fit(model, th.censored(y, event=seen), data=data), loglik)


def test_a_users_family():
    @th.family
    def Counts(y, *, rate: th.Positive):
        return y * np.log(rate) - rate - special.gammaln(y + 1)

    ours, theirs = (th.fit(th.Mixed(family, group="g"), "y ~ x", data=counts()) for family in (th.Poisson(), Counts()))
    assert theirs.params == pytest.approx(ours.params, rel=1e-5)


def test_groups_that_do_not_differ_are_a_boundary():
    data = grouped(sd=(0, 0))
    data["y"] = data["y"] - 0.9 * (np.bincount(data["g"], data["y"] - data["eta"]) / np.bincount(data["g"]))[data["g"]]
    fit, plain = fit_linear(data, "~ 1"), th.fit(th.Normal(), "y ~ x", data=data)
    assert (fit.status, fit.at_boundary, fit.params["sd.Intercept"]) == ("boundary", ("sd.Intercept",), 0)
    assert fit.loglik == pytest.approx(plain.loglik)
    assert fit.se["mu.x"] == pytest.approx(plain.se["mu.x"], rel=1e-5)
    lower, upper, _ = fit.conf_int().loc["sd.Intercept"]
    assert lower == 0 < upper < 0.3
    assert not fit.group_effects().to_numpy().any()
    assert fit_linear(data).loglik >= plain.loglik - 1e-8


@pytest.mark.parametrize("seed", range(4))
def test_a_slope_that_does_not_vary_still_has_an_estimate(seed):
    data = grouped(12, sd=(1, 0), seed=seed)
    fit = fit_linear(data)
    assert fit.loglik == pytest.approx(dense_loglik(data, {name: np.nan_to_num(v) for name, v in fit.params.items()}))
    assert fit.loglik >= fit_linear(data, "~ 1").loglik - 1e-8


def test_groups_that_each_give_one_answer_have_no_finite_spread():
    data = grouped()
    with pytest.raises(th.NoMLEError):
        th.fit(th.Mixed(th.Bernoulli(), group="g"), data["g"] % 2, data=data)


def test_one_row_in_each_group_cannot_split_the_variance():
    data = grouped()
    with pytest.raises(th.NotIdentifiedError):
        fit_linear(data | {"g": np.arange(len(data["g"]))}, "~ 1")


@pytest.mark.parametrize(("unit", "origin", "x_unit"), [(1e-9, 0, 1e9), (1e9, 0, 1e-9), (1, 1e6, 1)])
def test_units_do_not_matter(unit, origin, x_unit):
    data = grouped()
    plain, fit = fit_linear(data), fit_linear(data | {"y": origin + unit * data["y"], "x": x_unit * data["x"]})
    assert fit.loglik + fit.nobs * np.log(unit) == pytest.approx(plain.loglik, abs=1e-6)
    assert fit.se["sd.x"] * x_unit / unit == pytest.approx(plain.se["sd.x"], rel=1e-3)


def test_a_random_slope_on_calendar_years():
    data = grouped()
    assert fit_linear(data | {"x": 2000 + data["x"]}).loglik == pytest.approx(fit_linear(data).loglik, abs=1e-6)


def test_rows_with_a_missing_value_are_left_out():
    data = grouped()
    kept = (data["g"] != 4) & (np.arange(len(data["g"])) != 0)
    fit = fit_linear(data | {"y": np.where(kept, data["y"], np.nan)})
    assert fit.loglik == pytest.approx(fit_linear({name: values[kept] for name, values in data.items()}).loglik)


def test_resampling_and_robust_methods_respect_the_groups():
    data = grouped(40)
    fit = fit_linear(data, "~ 1")
    for call in (lambda: fit.bootstrap(20, "rows"), lambda: fit.robust(lags=2)):
        with pytest.raises(th.ModelError, match="groups"):
            call()
    # The slope varies, which this model denies. Only a sandwich of whole groups can see that.
    assert fit.robust().se["mu.x"] > 1.3 * fit.se["mu.x"]
    assert fit.bootstrap(40).se["mu.Intercept"] == pytest.approx(fit.se["mu.Intercept"], rel=0.4)
    assert pickle.loads(pickle.dumps(fit)).group_effects().equals(fit.group_effects())


@pytest.mark.parametrize(
    "make",
    [
        lambda: th.Mixed(th.Normal(), group="g", nodes=0),
        lambda: th.Mixed(th.Normal(), group="absent"),
        lambda: th.Mixed(th.Normal(), random="~ x + w", group="g", nodes=30),
        lambda: th.Mixed(th.Normal(mu=0), group="g"),
        lambda: th.Mixed(th.Normal(), group="one"),
        lambda: th.Mixed(th.Laplace(), group="g", nodes=5),
        lambda: th.Mixed(th.ARMA(1, 0), group="g"),
    ],
)
def test_bad_specifications_are_refused(make):
    data = grouped()
    with pytest.raises((th.ModelError, th.DataError)):
        th.fit(make(), "y", data=data | {"one": np.ones(len(data["g"]))})


@pytest.mark.parametrize(("formula", "link"), [("~ x", "logit"), ("~ x", "probit"), ("~ 1", "logit")])
def test_an_ordinal_response_agrees_with_direct_integration(formula, link):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(25), 8)
    x, levels = rng.normal(size=200), ["low", "middle", "high"]
    codes = np.digitize(x + rng.normal(size=25)[g] + rng.logistic(size=200), [-1, 1])
    family = th.Ordinal(levels=levels, eta=th.Linear(formula, link=link))
    fit = th.fit(th.Mixed(family, group="g"), "y", data={"y": np.array(levels)[codes], "x": x, "g": g})
    cdf, grid = (stats.logistic if link == "logit" else stats.norm).cdf, np.linspace(-8, 8, 801)

    def loglik(p):
        cuts = np.array([-np.inf, p["cut[1]"], p["cut[2]"], np.inf])
        eta = p.get("eta.x", 0) * x + p["sd.Intercept"] * grid[:, None]
        by_group = (cdf(cuts[codes + 1] - eta) - cdf(cuts[codes] - eta)).reshape(-1, 25, 8).prod(2)
        return np.log(0.02 * stats.norm.pdf(grid) @ by_group).sum()

    assert fit.loglik == pytest.approx(loglik(fit.params), abs=1e-5)
    for name, value in fit.params.items():
        assert all(loglik({**fit.params, name: value + step}) < fit.loglik for step in (-0.02, 0.02))
    chances = fit.predict({"x": [0.0, 1.0]})
    assert list(chances) == levels
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert set(np.unique(fit.simulate(seed=0))) == set(levels)
    with pytest.raises(th.ModelError):
        th.fit(th.Mixed(th.Ordinal(), group="g"), th.censored(codes, event=x > 0), data={"g": g})
