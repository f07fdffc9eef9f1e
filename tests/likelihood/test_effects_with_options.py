"""Random effects and smooths where they meet the other features."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import thetahat as th
from thetahat.likelihood import proposals


def panel(groups=12, size=6, seed=0):
    rng = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(groups), size), rng.normal(size=groups * size)
    return pd.DataFrame({"g": g, "region": g // 2, "x": x, "y": rng.normal(x + rng.normal(size=groups)[g])})


def test_clusters_of_whole_groups():
    data = panel()
    fit = th.fit(th.Normal(), "y ~ x + (1 | g)", data)
    assert fit.robust(cluster="g").cov == approx(fit.robust().cov * 12 / 11)
    scores = np.asarray(fit.likelihood.scores(fit.params)).reshape(6, 2, -1).sum(1)
    assert fit.robust(cluster="region").cov == approx(6 / 5 * fit.cov @ scores.T @ scores @ fit.cov, 1e-4)
    ends = fit.robust().conf_int().loc["mu.x"]
    assert ends["upper"] - ends["lower"] == approx(2 * stats.t(11).ppf(0.975) * fit.robust().se["mu.x"])
    with pytest.raises(th.ModelError, match="whole groups"):
        fit.robust(cluster=np.arange(len(data)) % 5)


def test_a_conditional_logit_has_clusters_of_sets_and_no_average_effect():
    data = panel(60, 3).assign(y=lambda own: own["y"] == own.groupby("g")["y"].transform("max"))
    fit = th.fit(th.ConditionalLogit("~ x", group="g"), "y", data)
    assert fit.robust(cluster="g").cov == approx(fit.robust().cov * 60 / 59)
    with pytest.raises(th.ModelError, match="ratios"):
        fit.marginal_effects()


def test_each_group_of_fit_groups_can_be_restricted():
    data = pd.concat([panel(seed=k).assign(gene=k) for k in range(2)], ignore_index=True)
    table = th.fit_groups(th.Normal(), "y ~ (1 | g)", data, by="gene", reml=True)
    for k in range(2):
        y = panel(seed=k)["y"].to_numpy().reshape(12, 6)
        within = y.var(1, ddof=1).mean()
        assert table["sigma"][k] ** 2 == approx(within, 1e-5)
        assert table["mu.sd.g.Intercept"][k] ** 2 == approx(y.mean(1).var(ddof=1) - within / 6, 1e-5)


def oral_dose(time, *, log_ka, log_ke, log_cl):
    ka, ke = np.exp(log_ka), np.exp(log_ke)
    return 4 * np.exp(log_ka + log_ke - log_cl) * (np.exp(-ke * time) - np.exp(-ka * time)) / (ka - ke)


def test_a_curve_in_logarithms_needs_no_start():
    rng, g, time = np.random.default_rng(0), np.arange(120) // 10, np.tile([0, 0.3, 0.6, 1, 2, 4, 7, 9, 12, 24], 12)
    ka, cl = rng.normal([0.4, -3.2], [0.6, 0.2], (12, 2))[g].T
    data = {"g": g, "time": time, "y": rng.normal(oral_dose(time, log_ka=ka, log_ke=-2.4, log_cl=cl), 0.5)}
    fit = th.fit(th.Normal(mu=th.Curve(oral_dose, log_ka="~ (1 | g)", log_cl="~ (1 | g)")), "y", data)
    assert [fit.params[name] for name in ("log_ke", "log_cl.Intercept", "sigma")] == approx([-2.4, -3.2, 0.5], abs=0.15)


def by_volume(x, *, volume: th.Positive, ka: th.Positive, ke: th.Positive):
    return 100 * ka / (volume * (ka - ke)) * (np.exp(-ke * x) - np.exp(-ka * x))


def two_lines(x, *, a, m, s, b, n, t, c):
    return a * np.exp(-(((x - m) / s) ** 2)) + b * np.exp(-(((x - n) / t) ** 2)) + c


@pytest.mark.parametrize(
    ("curve", "truth", "name"),
    [(by_volume, {"volume": 8, "ka": 1.5, "ke": 0.1}, name) for name in ("ka", "ke")]
    + [(two_lines, {"a": 20, "m": 6, "s": 2, "b": 12, "n": 16, "t": 3, "c": 3}, name) for name in "ab"],
)
def test_effects_go_to_the_part_of_a_curve_that_varies(curve, truth, name):
    rng, g, x = np.random.default_rng(0), np.arange(200) // 20, np.tile(np.linspace(0.3, 24, 20), 10)
    y = rng.normal(curve(x, **truth | {name: truth[name] * rng.lognormal(0, 0.3, 10)[g]}), 0.1)
    fit = th.fit(th.Normal(mu=th.Curve(curve, **{name: "~ (1 | g)"})), "y", {"g": g, "x": x, "y": y})
    assert fit.params["sigma"] == approx(0.1, 0.15)


def test_an_ordinal_model_does_not_mind_uncentred_years():
    data = panel(20).assign(y=lambda own: np.digitize(own["y"], [-1, 0.5]), year=lambda own: own["x"] + 2000)
    centred, raw = (th.fit(th.Ordinal(), f"y ~ {name} + (1 | g)", data) for name in ("x", "year"))
    assert (raw.loglik, raw.params["eta.year"]) == approx((centred.loglik, centred.params["eta.x"]), 1e-5)
    plain = th.fit(th.Ordinal(), "y ~ year", data)
    objective = plain._fitted.objective
    assert proposals.starts(objective, dict(plain.params), False).points[0, 0] == approx(plain._fitted.point)


def test_a_smooth_does_not_grow_to_follow_overdispersion_or_copied_rows():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(0, 6, 300), rng.normal(0, 0.5, 300)
    counts = th.fit(th.Poisson(), "y ~ s(x)", {"x": x, "y": rng.poisson(500 * np.exp(np.sin(x) + noise))})
    copied = th.fit(th.Normal(), "y ~ s(x)", {"x": x.repeat(3), "y": (np.sin(x) + noise).repeat(3)})
    assert counts.edf < 25 and copied.edf < 25
    assert copied.predict({"x": x}).to_numpy() == approx(np.sin(x), abs=0.35)
