"""The one route to an interval, for each kind of target, against exact answers and direct calculation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, signal, special, stats
from scipy.spatial.distance import cdist

import thetahat as th

RNG = np.random.default_rng(0)
SIZES = np.array([2, 3, 4, 6, 9, 12])
DATA = pd.DataFrame({"g": np.repeat(np.arange(6), SIZES), "h": np.arange(36) % 5, "x": RNG.normal(size=36)})
DATA["k"] = RNG.poisson(0.8, 36)
DATA["y"] = 1 + DATA.x + RNG.normal(size=6)[DATA.g] + RNG.normal(size=36)
DATA["n"] = RNG.poisson(np.exp(1 + 0.4 * DATA.x - 0.5 * (DATA.k > 0)))
DESIGN = np.column_stack([np.ones(36), DATA.x])
INVERSE = np.linalg.inv(DESIGN.T @ DESIGN)
SLOPES = INVERSE @ DESIGN.T @ DATA.y.to_numpy()
RESIDUALS = DATA.y.to_numpy() - DESIGN @ SLOPES


def ends(table, name):
    return table.loc[name, ["lower", "upper"]].to_numpy(float)


def line():
    return th.fit(th.Normal(), "y ~ x", data=DATA)


def test_a_linear_normal_model_has_exact_intervals_for_everything():
    fit, squares, new = line(), RESIDUALS @ RESIDUALS, np.array([1, 2])
    s, leverage = np.sqrt(squares / 34), new @ INVERSE @ new
    slope = stats.t.interval(0.95, 34, SLOPES[1], s * np.sqrt(INVERSE[1, 1]))
    assert_allclose(ends(fit.conf_int(), "mu.x"), slope)
    assert_allclose(ends(fit.marginal_effects(), "x"), slope, rtol=1e-5)
    assert_allclose(ends(fit.conf_int(), "sigma"), np.sqrt(squares / stats.chi2.isf([0.025, 0.975], 34)))
    for kind, variance in (("confidence", leverage), ("prediction", 1 + leverage)):
        table = fit.predict({"x": 2}, interval=kind)
        assert_allclose(ends(table, 0), stats.t.interval(0.95, 34, new @ SLOPES, s * np.sqrt(variance)))
        assert table["interval"].item() == kind


def test_a_ratio_of_coefficients_has_fiellers_interval():
    for end in line().derive(lambda t: t["mu.Intercept"] / t["mu.x"]).conf_int():
        contrast = np.array([1, -end])
        error = np.sqrt(RESIDUALS @ RESIDUALS / 34 * contrast @ INVERSE @ contrast)
        assert abs(contrast @ SLOPES) / error == pytest.approx(stats.t.isf(0.025, 34), rel=1e-3)


def test_many_nuisance_coefficients_are_allowed_for():
    """In pairs of gamma values, each first value's share of its pair is beta, whatever the pair's mean."""
    y = np.random.default_rng(1).gamma(5, np.exp(RNG.normal(size=(80, 1))), (80, 2))
    fit = th.fit(th.GammaMean(), "y ~ C(pair)", data={"y": y.ravel(), "pair": np.arange(160) // 2})
    shares = th.fit(th.Beta(a=th.Param("shape"), b=th.Param("shape")), y[:, 0] / y.sum(1))
    assert_allclose(ends(fit.conf_int(), "shape"), ends(shares.conf_int(), "shape"), rtol=0.03)
    assert_allclose(ends(fit.summary().to_frame(), "shape"), ends(fit.conf_int(), "shape"))


@pytest.mark.parametrize("fit", [lambda: th.fit(th.Poisson(), "n ~ x", data=DATA), lambda: line().robust(cluster="g")])
def test_an_interval_just_reaches_zero_at_the_level_of_its_p_value(fit):
    row = (fit := fit()).summary().to_frame().iloc[1]
    assert ends(fit.conf_int(1 - row.pvalue), row.name)[0] == pytest.approx(0, abs=0.01 * row.se)


@pytest.mark.parametrize("cluster", ["g", None])
def test_robust_intervals_are_cr2_with_a_fitted_working_covariance(cluster):
    codes, remainder = DATA.g.to_numpy() if cluster else np.arange(36), np.eye(36) - DESIGN @ INVERSE @ DESIGN.T
    weights, slope, same = np.zeros((codes.max() + 1, 36)), DESIGN @ INVERSE[1], 1.0 * (codes[:, None] == codes)
    for code, own in enumerate(np.arange(codes.max() + 1)[:, None] == codes):
        weights[code, own] = linalg.inv(linalg.sqrtm(remainder[np.ix_(own, own)])).real @ slope[own]
    if cluster:
        parts = np.array([np.eye(36), same])
        moments = np.einsum("aij,bij->ab", remainder @ parts @ remainder, parts)
        working = parts.T @ np.linalg.solve(moments, RESIDUALS @ parts @ RESIDUALS)
    else:
        scaled = stats.zscore(slope)
        working = np.diag(np.exp(scaled * np.average(scaled, weights=RESIDUALS**2 / remainder.diagonal())))
    sizes = np.linalg.eigvalsh(weights @ remainder @ working @ remainder @ weights.T) / (slope @ working @ slope)
    lower, upper = ends(pickle.loads(pickle.dumps(line().robust(cluster=cluster))).conf_int(), "mu.x")
    critical = (upper - lower) / 2 / np.linalg.norm(weights @ RESIDUALS)
    assert (lower + upper) / 2 == pytest.approx(SLOPES[1])
    errors = np.random.default_rng(0).normal(size=(200_000, 36)) @ np.linalg.cholesky(working).T
    estimates, spreads = abs(errors @ slope), np.linalg.norm(errors @ remainder @ weights.T, axis=1)
    wanted = np.quantile(estimates / spreads, 0.95)
    if not cluster:  # single rows keep the margin of Satterthwaite's approximation
        wanted *= stats.t.isf(0.025, sizes.sum() ** 2 / (sizes @ sizes)) / sizes.sum() ** 0.5
        wanted /= np.quantile(estimates / np.roll(spreads, 1), 0.95)
    assert critical == pytest.approx(wanted, rel=0.01)


def test_lags_give_the_long_run_variance_of_an_autoregression():
    """Bartlett's weights alone would give 60% of it."""
    y = signal.lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=20_000))
    found = ends(th.fit(th.Normal(), y).robust(lags=4).conf_int(), "mu")
    assert np.ptp(found) == pytest.approx(2 * 1.96 / 0.3 / np.sqrt(20_000), rel=0.04)


def test_two_clustering_columns():
    fit = line()
    both, cells = fit.robust(cluster=["g", "h"]), fit.robust(cluster=5 * DATA.g + DATA.h)
    wanted = fit.robust(cluster="g").cov + fit.robust(cluster="h").cov - cells.cov
    values, vectors = linalg.eigh(wanted, fit.cov)
    assert_allclose(both.cov, fit.cov @ (vectors * values.clip(0)) @ vectors.T @ fit.cov, atol=1e-10)
    with pytest.raises(th.ModelError, match="two"):
        fit.robust(cluster=["g", "h", "k"])


def test_robust_intervals_follow_a_transformation():
    fit = th.fit(th.Poisson(), "n ~ x", data=DATA).robust(cluster="g")
    ratio = fit.derive(lambda t: np.exp(10 * t["rate.x"])).conf_int()
    assert_allclose(ratio, np.exp(10 * ends(fit.conf_int(), "rate.x")), rtol=1e-5)


def test_a_step_is_a_contrast_and_leaves_the_slope_alone():
    fit = th.fit(th.Normal(), "y ~ x + I(x > 0.3) + I(k > 0)", data=DATA)
    effects = fit.marginal_effects()
    assert list(effects.index) == ["x", "x[step at 0.3]", "k[step at 0]"]
    wanted = fit.conf_int().drop(["mu.Intercept", "sigma"])
    assert_allclose(effects[["lower", "upper"]], wanted[["lower", "upper"]], rtol=1e-4)
    with pytest.raises(th.ModelError, match="depends on other columns"):
        th.fit(th.Normal(), "y ~ I(x > k - 1)", data=DATA).marginal_effects()


def test_effects_at_given_values():
    fit = th.fit(th.Poisson(), "n ~ x + k", data=DATA)
    for at, rows in (({"k": 2}, DATA.assign(k=2)), (DATA[:5], DATA[:5])):
        wanted = fit.params["rate.x"] * fit.predict(rows).mean()
        assert fit.marginal_effects(at=at).loc["x", "estimate"] == pytest.approx(wanted, rel=1e-4)


def test_effects_on_the_latent_and_the_seen_value():
    fit = th.fit(th.Normal(mu="~ x"), th.censored(DATA.y.clip(upper=2), event=DATA.y < 2), data=DATA)
    t, latent, seen = fit.params, fit.marginal_effects().loc["x"], fit.marginal_effects(response="seen").loc["x"]
    below = special.ndtr((2 - t["mu.Intercept"] - t["mu.x"] * DATA.x) / t["sigma"]).mean()
    assert (latent.response, seen.response) == ("latent", "seen")
    assert [latent.estimate, seen.estimate] == pytest.approx([t["mu.x"], t["mu.x"] * below], rel=1e-4)


def test_a_new_lifetime_allows_for_the_estimated_rate():
    """A new exponential value over the mean of n others is F with 2 and 2n degrees of freedom."""
    y = np.exp(DATA.x.to_numpy()[:12])
    table = th.fit(th.Exponential(), y).predict({}, interval="prediction")
    assert_allclose(ends(table, 0), y.mean() * stats.f.ppf([0.025, 0.975], 2, 24), rtol=0.04)


def test_many_predictions_get_the_intervals_that_each_has_alone():
    fit, x = th.fit(th.Poisson(), "n ~ x", data=DATA), np.linspace(-3, 3, 500)
    together, alone = (fit.predict({"x": own}, level=0.95) for own in (x, x[7::50]))
    gaps = together[["lower", "upper"]][7::50].to_numpy() - alone[["lower", "upper"]].to_numpy()
    assert np.all(abs(gaps).max(1) < 0.01 * (alone.upper - alone.lower))


def test_several_quantiles():
    fit = line()
    assert_allclose(fit.predict(DATA[:2], quantile=[0.1, 0.9])["quantile 0.9"], fit.predict(DATA[:2], quantile=0.9))
    table = fit.predict(DATA[:2], quantile=[0.1, 0.9], level=0.9)
    assert table["quantile 0.1"].equals(fit.predict(DATA[:2], quantile=0.1, level=0.9))
    with pytest.raises(th.ModelError, match="new value"):
        fit.predict(quantile=0.1, interval="prediction")


def test_a_series_of_white_noise_has_students_interval():
    y = DATA.y.to_numpy()[:12]
    wanted = stats.t.interval(0.95, 11, y.mean(), stats.sem(y))
    fit = th.fit(th.ARMA(1, 0), y, fixed={"ar[1]": 0})
    assert_allclose(ends(fit.conf_int(), "mu"), wanted, atol=0.025 * np.ptp(wanted))
    assert_allclose(fit.quantile(0.5).conf_int(), ends(fit.conf_int(), "mu"), atol=0.005 * np.ptp(wanted))


def test_a_fields_range_has_the_profile_of_the_restricted_likelihood():
    places = np.random.default_rng(2).uniform(size=(60, 2))
    distances = cdist(places, places)
    y = np.linalg.cholesky(np.exp(-distances / 0.1)) @ np.random.default_rng(3).normal(size=60)

    def restricted(reach):
        inverse = np.linalg.inv(np.exp(-distances / reach))
        gap = y - inverse.sum(0) @ y / inverse.sum()
        return 0.5 * (np.linalg.slogdet(inverse)[1] - np.log(inverse.sum()) - 59 * np.log(gap @ inverse @ gap))

    fit = th.fit(
        th.GaussianField(coords=["a", "b"], nugget=False), "y", data={"a": places[:, 0], "b": places[:, 1], "y": y}
    )
    top = -optimize.minimize_scalar(lambda reach: -restricted(reach), bounds=(0.01, 1)).fun
    assert 2 * (top - restricted(ends(fit.conf_int(), "range")[0])) == pytest.approx(3.8415, abs=0.01)
    mean, new = (fit.predict({"a": 0.5, "b": 0.5}, interval=kind) for kind in ("confidence", "prediction"))
    assert mean.se.item() == pytest.approx(new.sd.item(), rel=0.05)  # with no nugget, the field is the new value


def test_an_absorbing_state():
    """Four units stay in the last stage 36 times, so the profile is p**36."""
    data = {"n": np.random.default_rng(0).poisson(np.tile(np.repeat([2, 20, 70], 10), 4)), "unit": np.arange(120) // 30}
    fit = th.fit(th.HiddenMarkov(th.Poisson(), k=3, sequence="unit"), "n", data=data)
    assert_allclose(ends(fit.conf_int(), "transition[3,3]"), [np.exp(-1.920729 / 36), 1], atol=1e-3)


def test_a_mixed_models_mean_has_the_interval_of_the_same_sum_of_coefficients():
    rng, g = np.random.default_rng(5), np.arange(120) % 8
    x = rng.normal(size=120)
    data = {"g": g, "x": x, "y": rng.normal(x + rng.normal(size=8)[g])}
    fit = th.fit(th.Normal(), "y ~ x + (1 | g)", data=data)
    found = fit.predict({"x": [2.0]}, interval="confidence")[["lower", "upper"]].to_numpy()[0]
    assert found == pytest.approx(fit.derive(lambda p: p["mu.Intercept"] + 2 * p["mu.x"]).conf_int(), rel=1e-5)
    with pytest.raises(th.NoMLEError, match="sigma"):
        th.fit(th.Normal(), "y ~ x + (x | g)", data=data | {"y": 1 + 2 * x})
