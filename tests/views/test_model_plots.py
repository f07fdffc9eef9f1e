"""The plots of what a model is about draw the numbers that its tables, SciPy and hand formulas give."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from every_model import fitted, table
from matplotlib import dates, pyplot
from pytest import approx
from scipy import special, stats

import thetahat as th

matplotlib.use("agg")
DATA = table()
LIVES = th.censored("life", event="failed")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def line(ax, label):
    return np.array(next(each.get_data() for each in ax.lines if each.get_label() == label))


def band(ax, x, place=0):
    corners = [each for each in ax.collections if each.get_paths()][place].get_paths()[0].vertices
    return np.array([[side(corners[corners[:, 0] == each, 1]) for each in x] for side in (min, max)])


def test_a_spline_is_drawn_with_its_exact_band_and_centiles():
    fit = th.fit(th.Normal(), "wave ~ bs(x, df=6)", DATA)
    ax = fit.plot("effect", "x")
    x, mean = line(ax, "fitted mean")
    expected = fit.predict({"x": x}, interval="confidence")
    np.testing.assert_allclose([mean, *band(ax, x)], expected[["estimate", "lower", "upper"]].T, atol=1e-7)
    np.testing.assert_allclose(ax.lines[0].get_data(), DATA[["x", "wave"]].T)
    for centile, share in zip(ax.lines[2:4], (0.05, 0.95)):
        assert centile.get_ydata() == approx(stats.norm.ppf(share, mean, fit.params["sigma"]))
    titles = [each.get_title("left") for each in fit.plot().axes]
    assert titles[0] == "Fitted effect" and "Likelihood surface" not in titles and "Data and fit" not in titles


@pytest.mark.parametrize("name", ["smooth", "linear_mixed"])
def test_the_band_of_a_latent_model_is_that_of_its_predictions(name):
    ax = fitted(name).plot("effect", "x")
    x = line(ax, "fitted mean")[0][::50]
    expected = fitted(name).predict({"x": x}, interval="confidence")
    np.testing.assert_allclose(band(ax, x), expected[["lower", "upper"]].T, atol=1e-4)


def test_a_logistic_band_is_walds_on_the_logit_scale():
    fit = th.fit(th.Bernoulli(), "yes ~ x", DATA)
    ax = fit.plot("effect")
    x = line(ax, "fitted mean")[0]
    design = np.column_stack([np.ones(len(x)), x])
    logit, error = design @ list(fit.params.values()), np.sqrt((design @ fit.cov * design).sum(1))
    np.testing.assert_allclose(band(ax, x), special.expit(logit + np.outer([-1.959964, 1.959964], error)), rtol=1e-6)
    assert line(ax, "_child0")[1].mean() == approx(DATA["yes"].mean())


def test_other_columns_are_held_and_named():
    fit = th.fit(th.Poisson(), "count ~ x * arm + u", DATA)
    for at, u in ((None, np.sort(DATA["u"])[79]), ({"u": 0.9}, 0.9)):
        ax = fit.plot("effect", "x", by="arm", at=at)
        x, mean = line(ax, "r")
        assert mean == approx(fit.predict({"x": x, "arm": "r", "u": u})) and f"u = {u:.4g}" in ax.get_xlabel()
        assert x[[0, -1]] == approx(DATA["x"][DATA["arm"] == "r"].agg(["min", "max"]).to_numpy())
    ax = fit.plot("effect", "arm", at={"x": 0, "u": 0})
    assert [label.get_text() for label in ax.get_xticklabels()] == list("pqrs")
    assert line(ax, "fitted mean")[1] == approx(fit.predict({"arm": list("pqrs"), "x": 0, "u": 0}))


def test_a_group_that_was_seen_has_its_own_curve():
    fit = fitted("linear_mixed")
    curves = [each for each in fit.plot("effect", "x", by="g").lines if len(each.get_xdata()) > 100]
    x, mean = curves[3].get_data()
    assert len(curves) == 20 and mean == approx(fit.predict({"x": x, "g": 3}))


def test_the_median_stands_in_for_a_mean_that_does_not_exist():
    fit = th.fit(th.Cauchy(), "line ~ x", DATA)
    x, median = line(fit.plot("effect"), "fitted median")
    assert median == approx(fit.predict({"x": x}, quantile=0.5))


def test_a_bare_log_density_has_its_parameter_drawn():
    fit = th.fit(th.family(lambda y, *, mu: -0.5 * (y - mu) ** 2), "line ~ x", DATA)
    x, mu = line(fit.plot().axes[0], "fitted mu")
    assert mu == approx(np.polyval(np.polyfit(DATA["x"], DATA["line"], 1), x))


def test_a_hazard_ratio_does_not_depend_on_where_a_column_has_its_zero():
    fit = th.fit(th.Cox("~ age"), LIVES, DATA.assign(age=60 + 10 * DATA["x"]))
    ax = fit.plot("effect")
    age, ratio = line(ax, "fitted ratio")
    years = age - age[abs(ratio - 1).argmin()]
    assert np.log(ratio) == approx(fit.params["hazard.age"] * years)
    assert np.log(band(ax, age)[1] / ratio) == approx(1.959964 * fit.se["hazard.age"] * abs(years), rel=1e-4, abs=1e-9)


@pytest.mark.parametrize("model", [th.Weibull(scale="~ flag"), th.Cox("~ flag")], ids=["Weibull", "Cox"])
def test_survival_by_group_over_kaplan_meier(model):
    fit = th.fit(model, LIVES, DATA)
    ax, own = fit.plot("survival", by="flag"), DATA[DATA["flag"]]
    times, curve = line(ax, "flag True")
    expected = fit.survival(times, {"flag": True})
    assert curve == approx(expected["estimate"].to_numpy())
    x, steps = ax.lines[2].get_data()
    theirs = stats.ecdf(stats.CensoredData.right_censored(own["life"], ~own["failed"])).sf
    assert steps[2::2] == approx(theirs.evaluate(x[2::2]))
    assert band(ax, times[-1:], 1)[0, 0] == approx(expected["lower"].iloc[-1], abs=0.02)


def test_a_groups_survival_is_the_mean_of_its_rows():
    fit, own = fitted("censored"), DATA[DATA["arm"] == "q"]
    times, curve = line(fit.plot("survival", by="arm"), "q")
    scales = fit.predict(own, "scale").to_numpy()
    assert curve == approx(stats.weibull_min.sf(times[:, None], fit.params["shape"], scale=scales).mean(1))


@pytest.mark.parametrize("model", [th.Truncated(th.Weibull(scale="~ g"), low="entry"), th.Cox("~ g", entry="entry")])
def test_survival_by_group_allows_for_delayed_entry(model):
    rng = np.random.default_rng(0)
    g, entry = np.tile([0, 1], 3000), rng.uniform(1, 4, 6000)
    entry += 2 * g
    data = pd.DataFrame({"g": g, "entry": entry, "t": (4 + 2 * g) * rng.weibull(2, 6000)}).query("t > entry")
    ax = th.fit(model, "t", data).plot("survival", by="g")
    for each, scale, first in zip(ax.lines, (4, 4, 6, 6), (1, 1, 3, 3)):
        x, share = each.get_data()
        assert share == approx(np.exp(-(np.maximum(x, first) ** 2 - first**2) / scale**2), abs=0.06)


def test_a_series_with_gaps_dates_and_a_forecast():
    days = pd.date_range("2020-01-01", periods=160)
    data = pd.DataFrame({"y": DATA["series"].where(DATA.index != 50).to_numpy(), "t": 2.0 * np.arange(160)}, days)
    fit = th.fit(th.ARMA(1, 0), "y", data)
    ax, expected = fit.plot("series", steps=5), fit.forecast(5)
    np.testing.assert_equal(line(ax, "data")[1], data["y"].to_numpy())
    x, ahead = line(ax, "forecast")
    assert x == approx(dates.date2num(days[-1]) + np.arange(1, 6))
    np.testing.assert_allclose([ahead, *band(ax, x, 1)], expected[["estimate", "lower", "upper"]].T)
    assert line(fit.plot("series", "t"), "forecast")[0][0] == 320


def test_hidden_states_colour_their_rows():
    x, y = line(fitted("hidden_markov").plot("series"), "state 2")
    rows = np.flatnonzero(fitted("hidden_markov").states() == 2)
    assert x == approx(rows + 1) and y == approx(DATA["two"][rows].to_numpy())


def test_group_effects_are_in_order_with_their_labels():
    effects = fitted("linear_mixed").group_effects().sort_values("x")
    ax = fitted("linear_mixed").plot("groups", "x")
    assert line(ax, "likeliest effect")[1] == approx(effects["x"].to_numpy())
    assert [label.get_text() for label in ax.get_xticklabels()] == list(map(str, effects.index))
    lengths = np.diff(ax.collections[0].get_segments(), axis=1)[:, 0, 1]
    assert lengths == approx(2 * 1.959964 * effects["x_sd"].to_numpy())


@pytest.mark.parametrize("binned", [False, True])
def test_components_and_pulls(binned):
    counts, edges = np.histogram(DATA["two"], np.arange(-3, 10.0))
    y, weights = (th.censored(lower=edges[:-1], upper=edges[1:]), counts) if binned else (DATA["two"], None)
    fit = th.fit(th.Mixture(th.Normal(), k=2), y, weights=weights)
    ax, p = fit.plot("components"), fit.params
    (centres, seen), (x, second) = line(ax, "data"), line(ax, "2: Normal")
    width, parts = centres[1] - centres[0], [stats.norm(p[f"mu[{j}]"], p[f"sigma[{j}]"]) for j in (1, 2)]
    assert seen.sum() == approx(160) and second == approx(160 * width * p["weight[2]"] * parts[1].pdf(x), abs=0.01)
    expected = 160 * sum(
        p[f"weight[{j}]"] * (each.cdf(centres + width / 2) - each.cdf(centres - width / 2))
        for j, each in enumerate(parts, 1)
    )
    seen = seen.round()
    deviances = 2 * (stats.poisson.logpmf(seen, seen) - stats.poisson.logpmf(seen, expected))
    pulls = [bar.get_height() for bar in ax.child_axes[0].containers[0]]
    assert pulls == approx(np.sign(seen - expected) * np.sqrt(deviances))


def test_pulls_are_standard_normal_where_many_rows_differ():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    ax = th.fit(th.Normal(), "y ~ x", {"x": x, "y": rng.normal(5 * x)}).plot("components")
    assert np.mean([bar.get_height() ** 2 for bar in ax.child_axes[0].containers[0]]) < 1.3


@pytest.mark.parametrize(
    "name, arguments, options, message",
    [
        ("mixture", ["effect"], {}, "no covariates"),
        ("regression", ["effect", "v"], {}, "no column of the model named 'v'"),
        ("regression", ["effect", "x"], {"by": "x"}, "along the axis"),
        ("regression", ["effect", "x"], {"at": {"u": [0, 1]}}, "one value"),
        ("regression", ["effect", "x"], {"at": {"w": 0}}, "named 'w'"),
        ("regression", ["qq"], {"by": "arm"}, "takes no by="),
        ("regression", [], {"by": "arm"}, "one kind of plot"),
        ("regression", ["series"], {}, "not a model of a series"),
        ("regression", ["groups"], {}, "no random effects"),
        ("crossed", ["groups", "x"], {}, "grouping or effect"),
        ("arma", ["effect", "x"], {}, "depends on the others"),
        ("arma", ["series"], {"steps": 3}, "future values"),
        ("censored", ["components"], {}, "Plot 'survival'"),
        ("vector", ["survival"], {}, "one number"),
    ],
)
def test_a_plot_that_does_not_suit_says_why(name, arguments, options, message):
    with pytest.raises(th.ModelError, match=message):
        fitted(name).plot(*arguments, **options)
    assert not pyplot.get_fignums()
