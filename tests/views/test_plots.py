"""What the plots draw, against SciPy and hand formulas."""

import io
from itertools import pairwise

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from pytest import approx
from scipy import optimize, stats

import thetahat as th
from thetahat.views.plots import likelihood
from thetahat.views.plots.empirical import of_censored, of_exact
from thetahat.views.words import shortened

matplotlib.use("agg")
RNG = np.random.default_rng(3)
X = RNG.uniform(0, 2, 120)
LIFE = RNG.weibull(1.5, 120) * np.exp(1 + 0.5 * X)
DATA = {"x": X, "t": np.minimum(LIFE, 6), "died": LIFE < 6, "life": LIFE, "n": RNG.poisson(LIFE), "entry": LIFE / 4}
DATA |= {"label": RNG.choice([r"$\oops$", "<b>", "c"], 120), "w": RNG.integers(1, 4, 120)}


@th.family
def Rayleigh(y, *, s: th.Positive):
    return np.log(y) - 2 * np.log(s) - y**2 / (2 * s**2)


FITS = {
    "plain": lambda: th.fit(th.Gamma(), "life", DATA),
    "weighted": lambda: th.fit(th.Weibull(), th.censored("t", event="died"), DATA, weights="w"),
    "binned": lambda: th.fit(th.Weibull(), th.censored(lower=np.floor(LIFE), upper=np.floor(LIFE) + 1)),
    "entry": lambda: th.fit(th.Truncated(th.Weibull(), low="entry"), "life", DATA),
    "regression": lambda: th.fit(th.Weibull(scale="~ x + label"), th.censored("t", event="died"), DATA),
    "counts": lambda: th.fit(th.ZeroInflated(th.Poisson()), "n", DATA),
    "large counts": lambda: th.fit(th.NegativeBinomial(), np.round(300 * LIFE)),
    "labels": lambda: th.fit(th.Categorical(), "label", DATA),
    "edge": lambda: th.fit(th.Uniform(), X),
    "limit": lambda: th.fit(th.StudentT(), X),
    "no support": lambda: th.fit(Rayleigh, LIFE),
    "mixture": lambda: th.fit(th.Mixture(th.Normal(), k=2), [*X, *(5 + LIFE)]),
    "series": lambda: th.fit(th.ARMA(1, 0), np.where(X < 0.2, np.nan, np.cumsum(X - 1))),
    "mixed": lambda: th.fit(
        th.Mixed(th.Normal(), group="g"), "y", {"g": np.arange(120) // 6, "y": X + np.repeat(LIFE[:20], 6)}
    ),
    "vector": lambda: th.fit(th.MultivariateNormal(), ["x", "life"], DATA),
    "joined": lambda: th.fit(th.Likelihood(th.Normal(), X) + th.Likelihood(th.Normal(), LIFE)),
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def line(ax, label):
    return next(each.get_data() for each in ax.lines if each.get_label().startswith(label))


@pytest.mark.parametrize("name", FITS)
def test_every_model_has_an_overview(name):
    figure = FITS[name]().plot()
    figure.savefig(io.BytesIO(), format="svg")
    assert len(figure.axes) >= 2 and all(ax.has_data() and ax.get_xlabel() for ax in figure.axes)


def test_the_density_and_histogram():
    fit, (_, ax) = FITS["plain"](), pyplot.subplots()
    settings = dict(matplotlib.rcParams)
    assert fit.plot(ax=ax) is ax and dict(matplotlib.rcParams) == settings
    x, density = line(ax, "Gamma")
    assert density == approx(stats.gamma.pdf(x, fit.params["shape"], scale=fit.params["scale"]))
    assert sum(bar.get_width() * bar.get_height() for bar in ax.patches) == approx(1)


def test_far_values_are_counted_where_they_are_not_drawn():
    assert "(2 far values not shown)" in th.fit(th.Cauchy(), [*X, 1e6, -1e5]).plot("fit").get_xlabel()


def test_quantile_plots():
    fit = FITS["plain"]()
    frozen = stats.gamma(fit.params["shape"], scale=fit.params["scale"])
    expected = frozen.ppf((np.arange(120) + 0.5) / 120)
    np.testing.assert_allclose(line(fit.plot("qq"), "data"), [expected, np.sort(LIFE)])
    paper = fit.plot("probability")
    np.testing.assert_allclose(line(paper, "data"), [np.sort(LIFE), expected])
    percents = [float(label.get_text()[:-1]) for label in paper.get_yticklabels()]
    assert 100 * frozen.cdf(paper.get_yticks()) == approx(percents)


def test_return_levels_and_their_band():
    fit = th.fit(th.Gumbel(), LIFE)
    ax = fit.plot("return")
    periods, levels = line(ax, "Gumbel")
    assert levels == approx(stats.gumbel_r.isf(1 / periods, *fit.params.values()))
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == approx(fit.quantile(1 - 1 / periods[-1]).conf_int(method="wald")[1])


def test_bands_hold_the_truth_as_often_as_they_say():
    rng, exact, censored = np.random.default_rng(0), [], []
    for _ in range(300):
        u, limit = rng.uniform(size=60), rng.uniform(0, 2, 60)
        seen = np.minimum(u, limit)
        pair = of_exact(u, np.ones(60)), of_censored(seen, np.where(u < limit, seen, np.inf), np.ones(60))
        for hits, steps in zip((exact, censored), pair):
            hits.extend((steps.band[0] <= steps.x) & (steps.x <= steps.band[1]))
    assert (np.mean(exact), np.mean(censored)) == approx((0.95, 0.95), abs=0.015)


def test_weights_are_repeats():
    repeated = np.repeat(LIFE, DATA["w"])
    np.testing.assert_equal(of_exact(LIFE, 1.0 * DATA["w"]), of_exact(repeated, np.ones(len(repeated))))


def test_kaplan_meier_by_hand():
    steps = of_censored(np.array([1.0, 2, 3, 4]), np.array([1, np.inf, 3, np.inf]), np.ones(4))
    assert steps.x.tolist() == [1, 3] and steps.cdf == approx([1 / 4, 1 - 3 / 4 * 1 / 2])


def test_kaplan_meier_and_its_band_against_scipy():
    steps = of_censored(DATA["t"], np.where(DATA["died"], DATA["t"], np.inf), np.ones(120))
    curve = stats.ecdf(stats.CensoredData.right_censored(DATA["t"], ~DATA["died"])).cdf
    assert steps.cdf == approx(curve.evaluate(steps.x))
    assert steps.band[:, 40] == approx(
        [float(end.evaluate(steps.x[40])) for end in curve.confidence_interval()], abs=0.012
    )


def test_delayed_entry_draws_the_survival_of_the_whole_population():
    rng = np.random.default_rng(0)
    life, entry = 5 * rng.weibull(2, 8000), rng.uniform(0, 5, 8000)
    life, entry = life[life > entry], entry[life > entry]
    seen = th.censored(np.minimum(life, entry + 2), event=life < entry + 2)
    figure, ax = pyplot.subplots()
    th.fit(th.Truncated(th.Weibull(), low=entry), seen).plot("survival", ax=ax)
    for line in ax.lines:
        assert line.get_ydata() == approx(stats.weibull_min.sf(line.get_xdata(), 2, scale=5), abs=0.04)
    assert len(ax.lines) == 2
    pyplot.close(figure)


def test_turnbull_for_current_status_data_is_isotonic_regression():
    visit = np.sort(np.random.default_rng(1).uniform(0, 10, 120))
    failed = visit > LIFE
    steps = of_censored(np.where(failed, -np.inf, visit), np.where(failed, visit, np.inf), np.ones(120))
    assert steps.method == "Turnbull"
    assert steps.cdf == approx(optimize.isotonic_regression(1.0 * failed).x[np.searchsorted(visit, steps.x)], abs=2e-3)


def test_residuals():
    fit = th.fit(th.Normal(), "life ~ x", DATA)
    intercept, slope, sigma = (fit.params[name] for name in ("mu.Intercept", "mu.x", "sigma"))
    standard = (LIFE - intercept - slope * X) / sigma
    np.testing.assert_allclose(fit.plot("residuals").lines[3].get_data(), [intercept + slope * X, standard])
    np.testing.assert_allclose(fit.plot("residuals", "x").lines[3].get_data(), [X, standard])


@pytest.mark.parametrize("work, tolerance", [(likelihood._MUCH_WORK, 1e-6), (0, 1e-3)])
def test_the_profile_of_a_normal_mean(monkeypatch, work, tolerance):
    monkeypatch.setattr(likelihood, "_MUCH_WORK", work)  # with 0 it is interpolated, as for large data
    mu, relative = line(th.fit(th.Normal(), X).plot("profile", "mu"), "profile")
    assert relative == approx((1 + (mu - X.mean()) ** 2 / X.var()) ** (-len(X) / 2), abs=tolerance)


def test_the_surface_has_its_contours_at_the_stated_levels():
    fit = th.fit(th.Normal(), X)
    contours = fit.plot("surface", "sigma", "mu").collections[1]
    for level, path in zip((0.5, 0.8, 0.95, 0.99), contours.get_paths()):
        sigma, mu = path.vertices.T
        drops = fit.loglik - stats.norm.logpdf(X[:, None], mu, sigma).sum(0)
        assert stats.chi2.cdf(2 * drops, 2) == approx(level, abs=0.005)


def test_the_overview_has_no_surface_of_two_shares_of_a_whole():
    (surface,) = (ax for ax in FITS["mixture"]().plot().axes if ax.get_title("left") == "Likelihood surface")
    assert (surface.get_xlabel(), surface.get_ylabel()) == ("weight[1]", "mu[1]") and len(surface.texts) >= 4
    two_labels = th.fit(th.Categorical(), np.where(X > 1, "a", "b")).plot()
    assert "Likelihood surface" not in [ax.get_title("left") for ax in two_labels.axes]


@pytest.mark.parametrize("unit", [1e-3, 1, 30_000])
def test_the_labels_of_a_log_axis_stay_apart(unit):
    ax = th.fit(th.LogNormal(), unit * np.geomspace(0.3, 30, 60)).plot("probability")
    ax.figure.canvas.draw()
    low, high = ax.get_xlim()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels() if low <= label.get_position()[0] <= high]
    assert len(boxes) > 1 and all(left.x1 < right.x0 for left, right in pairwise(boxes))


SCALE = ["Strongly disagree", "Somewhat disagree", "Neither agree nor disagree", "Somewhat agree", "Strongly agree"]
WARDS = [
    f"Regional teaching hospital, department of {a}, ward {b}" for a in ("neurology", "neurosurgery") for b in "ABCD"
]


@pytest.mark.parametrize("levels", [SCALE, WARDS[::4], WARDS, [f"kind {k}" for k in range(40)]], ids=len)
def test_labels_can_be_told_apart_and_the_legend_covers_nothing(levels):
    ax = th.fit(th.Categorical(), np.repeat(levels, 3)).plot("fit")
    ax.figure.canvas.draw()
    labels, legend = ax.get_xticklabels(), ax.get_legend().get_window_extent()
    boxes = [label.get_window_extent() for label in labels]
    assert len({label.get_text() for label in labels}) == len(levels)
    assert all(ax.figure.bbox.contains(*corner) for box in [*boxes, legend] for corner in box.corners())
    assert labels[0].get_rotation() == 40 or all(left.x1 <= right.x0 for left, right in pairwise(boxes))
    assert legend.y0 >= ax.bbox.y1


def test_shortened_labels_stay_distinct():
    rng = np.random.default_rng(0)
    for _ in range(200):
        labels = list({"".join(rng.choice(["a" * 15, "b ", "c" * 9 + " "], rng.integers(1, 7))) for _ in range(8)})
        cut = shortened(labels, 20)
        assert len(set(cut)) == len(labels) and max(map(len, cut)) <= 23


@pytest.mark.parametrize("centre, spread", [(0, 1), (5e7, 1e7), (299_792.458, 0.002), (2e-9, 5e-10)])
def test_each_tick_says_its_whole_value(centre, spread):
    ax = th.fit(th.Normal(), centre + spread * (X - 1)).plot("qq")
    ax.figure.canvas.draw()
    for ticks, labels in ((ax.get_xticks(), ax.get_xticklabels()), (ax.get_yticks(), ax.get_yticklabels())):
        said = [float(label.get_text().replace("\N{MINUS SIGN}", "-")) for label in labels]
        assert said == approx(ticks, rel=0, abs=1e-4 * spread)
    assert all(a.get_window_extent().x1 < b.get_window_extent().x0 for a, b in pairwise(ax.get_xticklabels()))


def test_the_plots_of_a_robust_fit_agree_with_its_intervals():
    fit = th.fit(th.Normal(), LIFE).robust()
    ends = np.array(fit.conf_int().loc["sigma"][:2], float)
    assert np.interp(ends, *line(fit.plot("profile", "sigma"), "robust")) == approx(0.1465, abs=0.002)
    away = fit.plot("surface", "mu", "sigma").collections[1].get_paths()[2].vertices - list(fit.params.values())
    assert stats.chi2.cdf((away @ np.linalg.inv(fit.cov) * away).sum(1), 2) == approx(0.95, abs=0.002)


def test_a_corrected_estimate_is_drawn_beside_the_peak():
    ax = th.fit(th.Normal(), X[:8]).bias_corrected().plot("profile", "sigma")
    sigma, relative = line(ax, "profile")
    assert sigma[relative.argmax()] == approx(X[:8].std(), rel=0.05) and relative.max() == approx(1, abs=0.02)
    assert line(ax, "bias-corrected")[0][0] == approx(X[:8].std() * (1 + 3 / 32), rel=1e-3)


def test_large_data_are_drawn_with_few_points_and_their_extremes():
    y = np.random.default_rng(0).normal(size=50_000)
    _, drawn = line(th.fit(th.Normal(), y).plot("qq"), "data")
    assert len(drawn) <= 600 and (drawn[0], drawn[-1]) == (y.min(), y.max())


def test_comparison_and_study():
    ranking = th.compare(LIFE, ["Normal", "Weibull"])
    x, density = line(ranking.plot(), "Normal (AICc +")
    assert density == approx(stats.norm.pdf(x, LIFE.mean(), LIFE.std()))
    study = th.study(th.Exponential(), {"rate": 2}, n=[10, 40], reps=100)
    np.testing.assert_allclose(line(study.plot(), "rate"), [[10, 40], study["variance"] / [0.4, 0.1]])


@pytest.mark.parametrize(
    "name, arguments, message",
    [
        ("plain", ["histogram"], "no kind of plot"),
        ("plain", ["qq", "shape"], "takes no names"),
        ("plain", ["profile", "rate"], "no parameter 'rate'"),
        ("plain", ["residuals", "absent"], "no column 'absent'"),
        ("counts", ["probability"], "one continuous distribution"),
        ("no support", ["surface"], "two parameters"),
        ("mixture", ["surface", "weight[1]", "weight[2]"], "fixes the other"),
        ("no support", ["survival"], "support="),
        ("vector", ["fit"], "one response"),
    ],
)
def test_a_plot_that_does_not_suit_says_why(name, arguments, message):
    with pytest.raises(th.ModelError, match=message):
        FITS[name]().plot(*arguments)
    assert not pyplot.get_fignums()
