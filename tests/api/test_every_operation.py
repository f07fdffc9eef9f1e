"""Every kind of model under every way of combining it. Each answer must agree with the plain fit's."""

import copy
import pickle

import numpy as np
import pytest
from every_model import MODELS, fitted, likelihood, table
from numpy.testing import assert_allclose
from pytest import approx

import thetahat as th

EVERY = pytest.mark.parametrize("name", MODELS)
NEW = table().drop(columns=["east", "v", "g"]).iloc[[0, 17]]


def assert_same(fit, expected, prefix=""):
    for name, value in expected.params.items():
        error = np.nan_to_num(expected.se[name])
        assert fit.params[prefix + name] == approx(value, abs=0.005 * error + 1e-7), name
        assert np.nan_to_num(fit.se[prefix + name]) == approx(error, rel=0.01), name


def halves(name):
    return [likelihood(name, part) for _, part in table().groupby("half")]


@pytest.mark.parametrize("name", [name for name, case in MODELS.items() if case.independent])
def test_two_halves_add_up_to_the_whole(name):
    fit = th.fit(sum(halves(name)))
    assert fit.loglik == approx(fitted(name).loglik, abs=1e-5)
    assert_same(fit, fitted(name))


@EVERY
def test_other_names_and_an_unrelated_summand_change_nothing(name):
    other = th.Likelihood(th.Normal(sigma=1), [0.3, -1.2, 0.6])
    fit, expected = th.fit(likelihood(name).renamed(prefix="a.") + other), fitted(name)
    assert_same(fit, expected, "a.")
    assert fit.params["mu"] == approx(-0.1) and fit.loglik == approx(expected.loglik + other.loglik({"mu": -0.1}))
    assert "share no parameter" in fit.summary(method="wald")


@EVERY
def test_a_flat_prior_changes_nothing(name):
    assert_same(th.fit(likelihood(name), penalty={MODELS[name].fix: th.Normal(mu=0, sigma=1e6)}), fitted(name))


@pytest.mark.parametrize("name", [name for name, case in MODELS.items() if "~" in f"{case.y} {case.model!r}"])
def test_a_vanishing_ridge_changes_nothing(name):
    assert_same(th.fit(likelihood(name), penalty=th.Ridge(1e-9)), fitted(name))


@EVERY
def test_fixing_a_parameter_is_its_profile(name):
    expected, held = fitted(name), MODELS[name].fix
    value = expected.params[held] - np.nan_to_num(0.7 * expected.se[held], nan=0.01)
    fit = th.fit(likelihood(name), fixed={held: value})
    assert fit.params[held] == value and fit.se[held] == 0
    assert fit.aic + 2 * fit.loglik == approx(expected.aic + 2 * expected.loglik - 2)
    assert fit.loglik == approx(expected.profile(held, values=[value])["loglik"].iloc[0], abs=1e-4)
    assert fit.loglik == approx(expected.likelihood.loglik(fit.params), abs=5e-3)  # a quadrature may have been refined


@EVERY
def test_groups_equal_a_loop(name):
    found = th.fit_groups(*MODELS[name][:2], data=table(), by="half")
    assert list(found["loglik"]) == approx([th.fit(part).loglik for part in halves(name)], abs=1e-4)


@EVERY
def test_a_pickled_or_copied_fit_or_model_is_the_same(name):
    fit = fitted(name)
    assert pickle.loads(pickle.dumps(fit)).to_dict() == fit.to_dict()
    for model in (pickle.loads(pickle.dumps(MODELS[name].model)), copy.deepcopy(MODELS[name].model)):
        assert th.Likelihood(model, MODELS[name].y, table()).loglik(fit.params) == fit.likelihood.loglik(fit.params)


def answer(ask, fit):
    try:
        return np.asarray(ask(fit), float)
    except th.ModelError:
        return np.nan


@EVERY
def test_inference_does_not_depend_on_how_the_fit_is_put_together(name):
    """A renamed likelihood is a sum of one, so each answer here passes through the shared space."""
    expected, held = fitted(name), MODELS[name].fix
    fit, value = th.fit(likelihood(name).renamed({held: "held"})), expected.params[held]
    null = value - np.nan_to_num(expected.se[held], nan=0.01)
    for ask in (
        lambda each: each.quantile(0.3, at=NEW).conf_int(method="wald"),
        lambda each: each.marginal_effects()[["estimate", "se"]],
        lambda each: each.bootstrap(reps=4, seed=1).estimates,
        lambda each: each.test(f"{'held' if each is fit else held} = {null}", "lr").statistic,
    ):
        assert_allclose(answer(ask, fit), answer(ask, expected), rtol=2e-3, atol=1e-5)
    if MODELS[name].predicts and np.ndim(middle := fit.distribution(NEW).mean()) < 2:
        assert np.all(np.isfinite(middle))
