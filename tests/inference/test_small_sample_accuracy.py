"""Where the rows are many and the information is little, and tests in small samples, against exact answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, special, stats

import thetahat as th


def ends(table, name):
    return table.loc[name, ["lower", "upper"]].to_numpy(float)


def test_a_rare_level_among_many_rows_gets_rstar_and_the_others_need_not():
    """The ratio of two exponential means is F."""
    rare, rng = np.arange(60_000) < 3, np.random.default_rng(0)
    y, x = rng.exponential(size=60_000), np.where(rare, 0, rng.normal(size=60_000))
    table = th.fit(th.GammaMean(shape=1), "y ~ x + rare", data={"y": y, "x": x, "rare": 1.0 * rare}).conf_int()
    wanted = np.log(y[rare].mean() / y[~rare].mean() / stats.f.isf([0.025, 0.975], 6, 119_994))
    assert_allclose(ends(table, "mu.rare"), wanted, atol=0.01)
    assert list(table["method"]) == ["profile", "profile", "rstar"]


def test_many_coefficients_do_not_inflate_a_logistic_slope():
    rng = np.random.default_rng(0)
    data = {f"x{k}": rng.normal(size=400) for k in range(64)}
    fit = th.fit(th.Bernoulli(p="~ " + " + ".join(data)), rng.random(400) < special.expit(data["x0"]), data=data)
    slope = fit.derive(lambda t: t["p.x0"])
    assert slope.conf_int() == pytest.approx(slope.conf_int(method="rstar"))
    assert np.mean(slope.conf_int()) < slope.value - 0.5 * slope.se


def test_a_long_persistent_series_allows_for_its_mean():
    fit = th.fit(th.ARMA(1, 0), signal.lfilter([1], [1, -0.93], np.random.default_rng(0).normal(size=600)))
    default, best, plain = (ends(fit.conf_int(method=method), "ar[1]") for method in ("auto", "rstar", "profile"))
    assert np.all(abs(default - best) < 0.1 * abs(plain - best))


def test_scattered_predictions_are_interpolated_only_as_far_as_that_is_right():
    rng = np.random.default_rng(0)
    data, new = ({name: rng.normal(size=rows) for name in "abcdef"} for rows in (50, 400))
    fit = th.fit(th.Poisson(rate="~ " + " + ".join(data)), rng.poisson(np.exp(data["a"] - 0.5)), data=data)
    together = np.log(fit.predict(new, level=0.95)[["lower", "upper"]].to_numpy()[:150])
    alone = np.log(fit.predict({name: own[:150] for name, own in new.items()}, level=0.95)[["lower", "upper"]])
    assert np.all(abs(together - alone).max(axis=1) < 0.05 * (alone.upper - alone.lower))


@pytest.mark.parametrize("term, rest", [("x", "f"), ("f", "x")])
def test_adjusted_statistics_give_nearly_the_exact_f_test(term, rest):
    """A normal family of one's own is not known to be linear, and so gets Skovgaard's adjustment."""

    @th.family(support=(-np.inf, np.inf), logcdf=lambda y, *, mu, sigma: special.log_ndtr((y - mu) / sigma))
    def Own(y, *, mu, sigma: th.Positive):
        return -np.log(sigma * np.sqrt(2 * np.pi)) - 0.5 * ((y - mu) / sigma) ** 2

    rng, f = np.random.default_rng(1), np.arange(30) % 4
    data = {"x": (x := rng.normal(size=30)), "f": np.array(list("abcd"))[f], "y": rng.normal(0.4 * x + 0.3 * f)}
    large, small = (th.fit(Own(mu=f"~ {terms}"), "y", data=data) for terms in ("x + f", rest))
    exact = th.fit(th.Normal(), "y ~ x + f", data=data).anova().loc[f"mu.{term}"]
    hypothesis = " = ".join([*(name for name in large.params if name.startswith(f"mu.{term}")), "0"])
    found = [
        each.pvalue for each in (large.anova().loc[f"mu.{term}"], large.test(hypothesis), th.lr_test(small, large))
    ]
    assert found == pytest.approx([found[0]] * 3, rel=1e-3)
    assert found[0] == pytest.approx(exact.pvalue, rel=0.1)
    assert th.lr_test(small, large, reference="asymptotic").pvalue != pytest.approx(exact.pvalue, rel=0.15)


def test_a_broken_sticks_knot_has_its_exact_profile():
    x, knots = np.linspace(0, 10, 40), np.linspace(2, 7, 2001)
    y, bends = np.random.default_rng(1).normal(np.maximum(x - 4, 0)), np.maximum(x - knots[:, None], 0)
    left = 1 - np.array([np.corrcoef(y, bend)[0, 1] for bend in bends]) ** 2
    wanted = knots[40 * np.log(left / left.min()) < stats.chi2.ppf(0.95, 1)][[0, -1]]
    fit = th.fit(th.Normal(mu=lambda x, *, a, b, knot: a + b * np.maximum(x - knot, 0)), y, data={"x": x})
    assert_allclose(ends(fit.conf_int(method="profile"), "knot"), wanted, atol=0.01)
    assert set(fit.conf_int()["method"]) == {"rstar"}


def test_a_maximum_on_a_kink_is_calibrated_as_least_squares_is():
    y = np.random.default_rng(0).laplace(0.8, size=11)
    row = th.fit(th.Laplace(), "y ~ 1", data={"y": y}).summary().to_frame().filter(like="Intercept", axis=0).iloc[0]
    statistics = 22 * np.log(abs(y - [[row.lower], [row.upper], [0]]).sum(1) / abs(y - np.median(y)).sum())
    assert_allclose(stats.f.sf(10 * np.expm1(statistics / 11), 1, 10), [0.05, 0.05, row.pvalue], rtol=0.02)


def test_a_variance_between_few_groups_has_nearly_the_exact_f_test():
    """Half of chi-square's p-value is over twice as large."""
    rng, g = np.random.default_rng(1), np.arange(30) // 5
    data = {"g": g, "y": rng.normal(rng.normal(0, 0.7, 6)[g])}
    small, large = (th.fit(th.Normal(), formula, data=data) for formula in ("y ~ 1", "y ~ 1 + (1 | g)"))
    found = th.lr_test(small, large).pvalue, large.anova()["pvalue"].item()
    assert found == pytest.approx([stats.f_oneway(*data["y"].reshape(6, 5)).pvalue] * 2, rel=0.15)


def test_a_seen_groups_mean_is_not_pinned_by_a_variance_of_zero():
    y = np.random.default_rng(0).normal(size=(6, 5))
    y -= 0.6 * y.mean(1)[:, None]
    fit = th.fit(th.Normal(), "y ~ 1 + (1 | g)", data={"g": np.arange(30) // 5, "y": y.ravel()})
    own, everyone = (np.ptp(ends(fit.predict(at, interval="confidence"), 0)) for at in ({"g": 0}, {}))
    assert fit.status == "boundary"
    assert 1.2 * everyone < own < 2 * stats.t.isf(0.025, 24) * fit.params["sigma"] / np.sqrt(5)


def test_effects_with_arma_errors_have_the_coefficients_intervals():
    rng = np.random.default_rng(0)
    data = {"x": (x := rng.normal(size=80)), "y": x + signal.lfilter([1], [1, -0.5], rng.normal(size=80))}
    fit = th.fit(th.ARMA(1, 0), "y ~ x", data=data)
    assert_allclose(ends(fit.marginal_effects(), "x"), ends(fit.conf_int(), "mu.x"), rtol=1e-4)
