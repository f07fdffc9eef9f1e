"""Ratios, means, contrasts, tests of terms, curves and states, for each kind of model that has them."""

import numpy as np
import pandas as pd
import pytest
from every_model import MODELS, fitted, likelihood, table
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special, stats

import thetahat as th

DATA, LIFE = table(), th.censored("life", event="failed")
ENDS = ["estimate", "lower", "upper"]


def fit_of(model, y, **options):
    return th.fit(model, y, data=DATA, **options)


@pytest.mark.parametrize(
    "model, y, name, kind",
    [
        (th.Bernoulli(), "yes ~ x", "p.x", "odds ratio"),
        (th.Bernoulli(p=th.Linear("~ x", link="cloglog")), "yes", "p.x", "hazard ratio"),
        (th.Ordinal(), "grade ~ x", "eta.x", "odds ratio"),
        (th.Categorical(), "label ~ x", "c.x", "odds ratio"),
        (th.ZeroInflated(th.Poisson()), "count ~ x", "rate.x", "rate ratio"),
        (th.Exponential(rate="~ x"), LIFE, "rate.x", "hazard ratio"),
        (th.LogNormal(mu="~ x"), LIFE, "mu.x", "time ratio"),
        (th.LogNormal(), "life ~ x", "mu.x", "ratio of medians"),
        (th.GammaMean(), "life ~ x", "mu.x", "ratio of means"),
        (th.Normal(sigma="~ u"), "line ~ x", "sigma.u", "ratio of sigma"),
    ],
)
def test_a_ratio_says_what_it_is_of(model, y, name, kind):
    fit = fit_of(model, y)
    found = fit.ratios(0.9)
    assert found.loc[name, "kind"] == kind and not found.index.str.contains("Intercept").any()
    assert_allclose(
        found.loc[name, ENDS].astype(float),
        np.exp(fit.summary(0.9).to_frame().loc[name, ENDS].astype(float)),
        rtol=1e-4,
    )


def test_what_is_no_ratio():
    assert list(fit_of(th.Poisson(), "count ~ 0 + arm + x").ratios().index) == ["rate.x"]
    for ask in (fitted("binomial").ratios, fitted("edge").ratios, lambda: fitted("ordinal").ratios(hazard=True)):
        with pytest.raises(th.ModelError, match="ratio"):
            ask()


def test_the_summary_names_links_and_baselines():
    summary = fit_of(th.Normal(sigma="~ u"), "line ~ arm + C(label, contr.treatment('b'))").summary()
    assert "identity for mu and log for sigma" in summary and "'p' for arm and 'b' for C(label" in summary
    assert "probit for p" in fitted("binomial").summary() and "cumulative logit" in fitted("ordinal").summary()
    assert "rstar is the profile" in fitted("censored").summary(method="rstar")


def test_the_summarys_frame_has_every_parameter():
    fit = th.fit(th.Poisson(), "n ~ C(k)", data={"k": np.arange(220) // 2, "n": 3 + np.arange(220) % 5})
    found = fit.summary(method="wald").to_frame()
    assert dict(found["estimate"]) == fit.params and dict(found["se"]) == fit.se
    assert_allclose(found[["lower", "upper"]], fit.conf_int(method="wald")[["lower", "upper"]])


@pytest.mark.parametrize("name", ["zero_inflated", "multinomial", "ordinal", "vector", "arma", "logistic_mixed"])
def test_a_term_is_tested_against_the_fit_without_it(name):
    fit, (model, y) = fitted(name), MODELS[name][:2]
    small, found = fit_of(model, y.replace("~ x", "~ 1")), fit.anova().iloc[0]
    assert found["statistic"] == approx(2 * (fit.loglik - small.loglik), abs=1e-3)
    assert found["df"] == len(fit.params) - len(small.params)


def test_terms_of_other_fits():
    assert list(fitted("linear_mixed").anova().index) == ["mu.x", "sd.x"]
    assert dict(fit_of(th.Mixture(th.Normal(mu="~ x"), k=2), "also").anova()["df"]) == {"mu.x": 2}
    both = th.fit(likelihood("censored").renamed(prefix="a.") + likelihood("ordinal")).anova()
    assert both.loc["a.scale.x", "statistic"] == approx(fitted("censored").anova().loc["scale.x", "statistic"])
    for fit in (fit_of(th.Bernoulli(), "yes ~ x + u").robust(), fit_of(th.Bernoulli(), "yes ~ x + u", penalty="firth")):
        assert fit.anova().loc["p.u", "pvalue"] == approx(fit.test("p.u = 0").pvalue)
    assert list(fit_of(th.Bernoulli(), "yes ~ x + u", fixed={"p.u": 1}).anova().index) == ["p.x"]
    with pytest.raises(th.ModelError, match="no terms"):
        fitted("edge").anova()


def test_contrasts_of_a_small_layout_are_tukeys():
    data = DATA[:12]
    found = th.fit(th.Normal(), "line ~ arm", data=data).contrasts("arm")
    wanted, pairs = stats.tukey_hsd(*(part["line"] for _, part in data.groupby("arm"))), np.tril_indices(4, -1)
    assert_allclose(
        found["upper"] - found["estimate"], (wanted.confidence_interval().high - wanted.statistic)[pairs], rtol=3e-3
    )
    assert_allclose(found["pvalue"], wanted.pvalue[pairs], atol=3e-3)


@pytest.mark.parametrize(
    "model, y",
    [
        (th.ZeroInflated(th.Poisson(), zero="~ flag"), "count ~ flag + x + offset(u)"),
        (th.Ordinal(), "grade ~ flag + u"),
        (th.Mixed(th.Bernoulli(), group="g"), "yes ~ flag + u"),
        (th.MultivariateNormal(), "two + also ~ flag"),
    ],
)
def test_means_average_the_predictions(model, y):
    fit = fit_of(model, y)
    wanted = np.array(
        [np.mean(fit.predict(DATA.drop(columns="g").assign(flag=flag)), axis=0) for flag in (False, True)]
    )
    means, differences = fit.means("flag", method="wald"), fit.contrasts("flag", method="wald")
    assert_allclose(means["estimate"], wanted.ravel(), rtol=1e-6)
    assert_allclose(differences["estimate"], wanted[1] - wanted[0], rtol=1e-6)


def test_means_of_weighted_rows_of_cells_and_of_other_rows():
    weighted = fit_of(th.Poisson(), "count ~ arm * flag + x", weights="trials")
    written = th.fit(th.Poisson(), "count ~ arm * flag + x", data=DATA.loc[DATA.index.repeat(DATA["trials"])])
    assert_allclose(weighted.means("arm")[ENDS], written.means("arm")[ENDS], rtol=1e-4)
    cells = weighted.means(["arm", "flag"], at={"x": 0})
    assert cells.loc[("q", True), "estimate"] == approx(weighted.predict({"arm": "q", "flag": True, "x": 0}).item())
    assert weighted.means("arm", at=DATA[:9]).loc["s", "estimate"] == approx(
        weighted.predict(DATA[:9].assign(arm="s")).mean()
    )
    for column, options in [("label", {}), ("x", {}), ("arm", {"at": {"xx": 0}}), ("arm", {"against": "z"})]:
        with pytest.raises(th.ModelError):
            weighted.contrasts(column, **options)


def test_curves_of_an_exponential_follow_from_its_rate():
    fit, times = fit_of(th.Exponential(), LIFE), np.array([0, 2, 30])
    rates = fit.summary().to_frame().loc["rate", ENDS].to_numpy(float)
    assert_allclose(fit.survival(times)[ENDS], np.exp(-np.outer(times, rates[[0, 2, 1]])), rtol=1e-3)
    assert_allclose(fit.hazard(times[1:])[ENDS], [rates] * 2, rtol=1e-3)


def test_curves_of_counts_late_entry_and_several_rows():
    counts = fit_of(th.Poisson(), "hits")
    law = stats.poisson(counts.params["rate"])
    assert_allclose(counts.hazard([0, 3])["estimate"], law.pmf([0, 3]) / law.sf([-1, 2]))
    late = th.fit(th.Truncated(th.Weibull(), low="entry"), LIFE, data=DATA.assign(entry=DATA["life"] * DATA["u"] / 2))
    left = stats.weibull_min(late.params["shape"], scale=late.params["scale"]).sf
    assert late.survival(9)["estimate"].item() == approx(left(9))
    assert late.survival(9, at={"entry": 4})["estimate"].item() == approx(left(9) / left(4))
    curves = fitted("censored").survival([5, 9], at=pd.DataFrame({"x": [0, 1]}, ["low", "high"]))
    assert curves.loc[("high", 5), "estimate"] == approx(fitted("censored").distribution({"x": 1}).sf(5))
    for ask in (
        lambda: fitted("censored").survival(3),
        lambda: fitted("vector").survival(3),
        lambda: counts.survival([np.nan]),
    ):
        with pytest.raises(th.ModelError):
            ask()


def test_the_curve_of_a_mixed_model_is_the_populations():
    fit = fit_of(th.Mixed(th.Normal(), group="g"), "score ~ x")
    p, found = fit.params, fit.survival([0, 2], at={"x": 0})
    assert_allclose(
        found["estimate"], stats.norm.sf([0, 2], p["mu.Intercept"], np.hypot(p["sigma"], p["sd.Intercept"]))
    )
    assert np.all((found["lower"] > 0) & (found["lower"] < found["estimate"]) & (found["upper"] < 1))
    frail = fit_of(th.Weibull(scale="~ x + (1 | g)"), LIFE)
    for at in ({"x": 1}, {"x": 1, "g": 3}):
        law = frail.distribution(at)
        assert frail.hazard(6, at, method="wald")["estimate"].item() == approx(law.pdf(6) / law.sf(6))


@pytest.mark.parametrize("name", ["mixture", "extended", "vector_mixture", "hidden_markov"])
def test_the_fits_own_rows_as_new_ones(name):
    fit = fitted(name)
    assert_allclose(fit.memberships(DATA), fit.memberships(), atol=1e-9)
    assert fit.states(DATA[MODELS[name].y].to_numpy()).tolist() == fit.states().tolist()


def test_memberships_of_new_values_follow_from_bayes_rule():
    p, new = fitted("mixture").params, np.array([-1, 3, 9])
    logs = [np.log(p[f"weight[{j}]"]) + stats.norm.logpdf(new, p[f"mu[{j}]"], p[f"sigma[{j}]"]) for j in (1, 2)]
    assert_allclose(fitted("mixture").memberships(new), special.softmax(logs, axis=0).T)


def test_a_new_sequence_is_smoothed_over_all_its_paths():
    fit, new = fitted("hidden_markov"), np.array([0, 3.2, 2.9, 6])
    p, paths = fit.params, np.array(list(np.ndindex(2, 2, 2, 2)))
    chances = p["initial"][paths[:, 0]] * p["transition"][paths[:, :-1], paths[:, 1:]].prod(1)
    chances *= stats.norm.pdf(new, p["mu"][paths], p["sigma"][paths]).prod(1)
    assert_allclose(fit.memberships(new)[2], chances @ paths / chances.sum(), atol=1e-12)
    assert list(fit.states({"two": new})) == list(paths[chances.argmax()] + 1)


def test_a_loaded_fit_answers_for_new_rows(tmp_path):
    for name, ask in [
        ("censored", lambda fit: fit.ratios(method="wald")[ENDS]),
        ("censored", lambda fit: fit.survival([5, 9], at={"x": 1})[["estimate", "se"]]),
        ("hidden_markov", lambda fit: fit.memberships([0, 3, 6])),
    ]:
        fitted(name).save(tmp_path / "fit.json")
        assert_allclose(ask(th.load(tmp_path / "fit.json")), ask(fitted(name)), rtol=1e-6)
    with pytest.raises(th.ModelError, match="rows"):
        th.load(tmp_path / "fit.json").states()
