"""Sums, priors and fixed values, against answers that are found without them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from every_model import fitted, likelihood, table
from numpy.testing import assert_allclose
from pytest import approx
from scipy import optimize, special, stats

import thetahat as th
from thetahat.views.plots.kinds import suitable

DATA = table()


def split_fit(model, y, first):
    return th.fit(th.Likelihood(model, y, DATA[first]) + th.Likelihood(model, y, DATA[~first]))


@pytest.mark.parametrize("formula", ["arm + x", "bs(x, df=4)", "I(x - x.mean()) * arm", "C(g // 5) + ns(x, df=2)"])
def test_shared_terms_take_their_levels_and_constants_from_all_the_rows(formula):
    first = (DATA["arm"] != "p") & (DATA["g"] < 12)
    fit, whole = split_fit(th.Normal(), f"line ~ {formula}", first), th.fit(th.Normal(), f"line ~ {formula}", DATA)
    assert dict(fit.params) == approx(dict(whole.params), abs=1e-6)
    assert dict(fit.se) == approx(dict(whole.se), rel=1e-5)


def test_a_mixed_model_adds_up_over_its_groups():
    fit, whole = (
        split_fit(th.Normal(), y := "score ~ scale(x) + (1 + x | g)", DATA["g"] < 7),
        th.fit(th.Normal(), y, DATA),
    )
    assert dict(fit.params) == approx(dict(whole.params), abs=1e-5)


def test_terms_that_share_nothing_keep_their_own_constants():
    parts = [th.Likelihood(th.Normal(), "line ~ scale(x)", part) for _, part in DATA.groupby("flag")]
    fit = th.fit(parts[0] + parts[1].renamed({"sigma": "sigma"}, prefix="b."))
    assert fit.params["b.mu.Intercept"] == approx(DATA["line"][DATA["flag"]].mean())


@pytest.mark.parametrize(
    ("model", "y", "first", "words"),
    [
        (th.Ordinal(), "grade ~ x", (DATA["grade"] > 0) & DATA["flag"], "levels="),
        (th.Categorical(), "label ~ x", (DATA["label"] > "a") & DATA["flag"], "levels="),
        (th.Normal(), "line ~ s(x)", DATA["half"] == 0, "one table"),
        (th.Normal(), "score ~ x + (0 + scale(x) | g)", DATA["half"] == 0, "as columns"),
        (th.Normal(), "scale(line) ~ x", DATA["flag"], "as a column"),
        (th.Normal(), "line ~ I(x.rank())", DATA["flag"], "as a column"),
    ],
)
def test_a_name_that_means_two_things_is_not_shared(model, y, first, words):
    with pytest.raises(th.ModelError, match=words):
        split_fit(model, y, first)


@pytest.mark.parametrize(("family", "y"), [(th.Ordinal, "grade ~ x"), (th.Categorical, "grade")])
def test_declared_levels_let_a_part_lack_one(family, y):
    fit = split_fit(family(levels=[0, 1, 2, 3]), y, (DATA["grade"] > 0) & DATA["flag"])
    assert dict(fit.params) == approx(dict(th.fit(family(), y, DATA).params), abs=1e-6)


def test_a_constraint_on_an_extended_mixture_leaves_the_other_yield_its_interval():
    counts = likelihood("extended")
    fit = th.fit(counts + th.Likelihood(th.Normal(mu=th.Param("yield[1]"), sigma=5), [80.0]))
    value, error = fit.params["yield[2]"], fit.se["yield[2]"]
    assert error == approx(np.sqrt(value), rel=0.02)  # the components hardly overlap
    assert_allclose(
        fit.conf_int().loc["yield[2]", ["lower", "upper"]].astype(float),
        [value - 1.96 * error, value + 1.96 * error],
        rtol=0.04,
    )


def test_a_prior_on_a_censored_weibulls_shape():
    prior, (life, failed, x) = th.Gamma(shape=40, scale=1 / 20), DATA[["life", "failed", "x"]].to_numpy(float).T

    def cost(t):
        each = stats.weibull_min(t[0], scale=np.exp(t[1] + t[2] * x))
        return -np.where(failed, each.logpdf(life), each.logsf(life)).sum() - stats.gamma.logpdf(t[0], 40, scale=1 / 20)

    fit, best = th.fit(likelihood("censored"), penalty={"shape": prior}), optimize.minimize(cost, [1.5, 2, 0]).x
    assert [fit.params[name] for name in ("shape", "scale.Intercept", "scale.x")] == approx(best, abs=1e-4)


def test_the_bound_for_a_mixture_keeps_the_weights_sum_and_finds_a_far_component():
    truth = {"weight[1]": 0.7, "weight[2]": 0.3, "mu[1]": 0, "sigma[1]": 1, "mu[2]": 30, "sigma[2]": 2}
    found = th.study(th.Mixture(th.Normal(), k=2), truth, n=100, reps=10).set_index("parameter")["cramer_rao"]
    assert list(found[list(truth)]) == approx([0.0021, 0.0021, 1 / 70, 1 / 140, 4 / 30, 4 / 60], rel=1e-3)


def test_a_fixed_coefficient_is_an_offset_and_a_fixed_lag_a_smaller_model():
    fit, offset = (
        th.fit(th.Poisson(), "count ~ x + u", DATA, fixed={"rate.u": 1}),
        th.fit(th.Poisson(), "count ~ x + offset(u)", DATA),
    )
    assert (fit.params["rate.x"], fit.se["rate.x"], fit.aic) == approx(
        (offset.params["rate.x"], offset.se["rate.x"], offset.aic)
    )
    fit, smaller = th.fit(likelihood("arma"), fixed={"ar[2]": 0}), th.fit(th.ARMA(1, 1), "series ~ x", DATA)
    assert (fit.params["ar[1]"], fit.aic) == approx((smaller.params["ar[1]"], smaller.aic), rel=1e-5)


def test_a_fixed_share_leaves_the_rest_in_proportion():
    counts, fit = DATA["label"].value_counts(), th.fit(likelihood("labels"), fixed={"p[a]": 0.5})
    assert fit.params["p[b]"] == approx(0.5 * counts["b"] / (counts["b"] + counts["c"]))


def test_a_fixed_weight_names_the_component_that_it_suits():
    small = min(fitted("mixture").params["weight"])
    fits = [th.fit(likelihood("mixture"), fixed={"weight[1]": share}) for share in (small, 1 - small)]
    assert [fit.loglik for fit in fits] == approx([fitted("mixture").loglik] * 2)
    assert fits[0].params["mu[1]"] == approx(fits[1].params["mu[2]"], abs=1e-5)


def test_fixed_transitions_that_forget_the_state_are_a_mixture():
    fixed = {"transition[1,1]": 0.4, "transition[2,1]": 0.4, "initial[1]": 0.4}
    chain = th.fit(likelihood("hidden_markov"), fixed=fixed)
    mixture = th.fit(likelihood("mixture"), fixed={"weight[1]": 0.4})
    assert chain.loglik == approx(mixture.loglik, abs=1e-6) and chain.aic == approx(mixture.aic, abs=1e-5)


def test_a_covariance_fixed_at_zero_gives_separate_fits():
    fit = th.fit(likelihood("vector"), fixed={"cov[two,also]": 0})
    assert fit.loglik == approx(sum(th.fit(th.Normal(), f"{y} ~ x", DATA).loglik for y in ("two", "also")))


def test_a_fixed_cut_of_two_levels_is_a_logistic_offset():
    data = DATA.assign(high=1 * (DATA["grade"] > 1))
    slope = optimize.brentq(lambda b: (data["high"] - special.expit(b * data["x"] - 0.5)) @ data["x"], -5, 5)
    assert th.fit(th.Ordinal(), "high ~ x", data, fixed={"cut[1]": 0.5}).params["eta.x"] == approx(slope)


def test_a_dask_frame_takes_fixed_values_and_priors_and_leaves_its_rows_behind(tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    data = pd.concat([DATA] * 3, ignore_index=True).assign(private="SECRET")
    options = dict(fixed={"rate.u": 1}, penalty={"rate.x": th.Normal(mu=0, sigma=0.1)})
    fit, expected = (
        th.fit(th.Poisson(), "count ~ x + u + arm", each, **options) for each in (dd.from_pandas(data, 3), data)
    )
    assert dict(fit.params) == approx(dict(expected.params), abs=1e-6) and fit.aic == approx(expected.aic)
    fit.save(path := tmp_path / "fit.json")
    stored = pickle.dumps(fit)
    assert b"SECRET" not in stored and b"private" not in stored
    for copy in (pickle.loads(stored), th.load(path)):
        assert_allclose(copy.predict(DATA[:3]), expected.predict(DATA[:3]), rtol=1e-6)
        assert "rate.x" in copy.summary() and copy.aic == approx(expected.aic)
        with pytest.raises(th.ModelError, match="rows"):
            copy.conf_int(method="profile")


@pytest.mark.parametrize(
    ("name", "fixed", "words"),
    [
        ("truncated", {"sigma": 0}, "sigma must be positive"),
        ("censored", {"shape": np.inf}, "shape must be positive"),
        ("ordinal", {"cut[1]": 2, "cut[2]": 1}, "fixed values"),
        ("arma", {"ar[1]": 1.2, "ar[2]": 0}, "fixed values"),
        ("mixture", {"weight[1]": 0.5, "weight[2]": 0.6}, "add up to 1"),
    ],
)
def test_impossible_fixed_values_are_named(name, fixed, words):
    with pytest.raises(th.ModelError, match=words):
        th.fit(likelihood(name), fixed=fixed)


def test_plots_pass_over_a_fixed_parameter():
    fit = th.fit(likelihood("censored"), fixed={"shape": 2})
    profiled = [each.names for each in suitable(fit._fitted) if each.kind == "profile"]
    assert profiled == [("scale.x",), ("scale.Intercept",)]
    with pytest.raises(th.ModelError, match="is fixed"):
        fit.profile("shape")
