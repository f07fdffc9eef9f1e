"""Conformance of the families whose response is a label or a vector."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from truth import assert_is_the_maximum

import thetahat as th

COVARIANCE = np.array([[4, 1, -0.5], [1, 2, 0.3], [-0.5, 0.3, 1]])


def test_categorical_distribution():
    ours = th.Categorical(p=[0.2, 0.5, 0.3], levels=["a", "b", "c"])
    assert_allclose(ours.pdf(["c", "a"]), [0.3, 0.2])
    assert_allclose(np.unique(ours.rvs(20_000, seed=0), return_counts=True)[1] / 20_000, [0.2, 0.5, 0.3], atol=0.015)
    with pytest.raises(th.DataError, match="'d'"):
        ours.pdf("d")


def test_categorical_estimates_are_the_shares():
    fit = th.fit(th.Categorical(), list("aabbbbbccc"))
    shares = np.array([0.2, 0.5, 0.3])
    assert dict(fit.params) == pytest.approx({"p[a]": 0.2, "p[b]": 0.5, "p[c]": 0.3})
    assert_allclose(list(fit.se.values()), np.sqrt(shares * (1 - shares) / 10), rtol=1e-6)
    assert fit.loglik == pytest.approx(10 * shares @ np.log(shares))
    assert fit.bic == pytest.approx(2 * np.log(10) - 2 * fit.loglik)


@pytest.mark.parametrize("unseen", "abc")
def test_an_unseen_level_is_on_the_boundary(unseen):
    first, second = sorted(set("abc") - {unseen})
    fit = th.fit(th.Categorical(levels=list("abc")), [first, second, second, second])
    assert fit.status == "boundary"
    assert dict(fit.params) == pytest.approx({f"p[{unseen}]": 0, f"p[{first}]": 0.25, f"p[{second}]": 0.75})


def test_ordinal_distribution_and_cuts():
    levels = ["low", "middle", "high"]
    ours = th.Ordinal(levels=levels, eta=0.5, cut=[-1, 2])
    assert_allclose(ours.pdf(levels), np.diff([0, *special.expit([-1.5, 1.5]), 1]))
    fit = th.fit(th.Ordinal(levels=levels), np.repeat(levels, [2, 5, 3]))
    assert dict(fit.params) == pytest.approx({"cut[1]": special.logit(0.2), "cut[2]": special.logit(0.7)})


def test_text_has_no_order_of_its_own():
    with pytest.raises(th.ModelError, match="levels="):
        th.fit(th.Ordinal(), ["low", "high", "middle"])


def test_multivariate_normal():
    ours = th.MultivariateNormal(mu=[1, 2, 3], cov=COVARIANCE)
    y = ours.rvs(5000, seed=0)
    assert_allclose(ours.logpdf(y), stats.multivariate_normal([1, 2, 3], COVARIANCE).logpdf(y))
    assert_allclose(np.cov(y.T), COVARIANCE, atol=0.25)
    y = y[:40] * [1e-6, 1, 1e6]
    fit, cov = th.fit(th.MultivariateNormal(), y), np.cov(y.T, ddof=0)
    assert fit.loglik == pytest.approx(-20 * (3 * np.log(2 * np.pi) + np.linalg.slogdet(cov)[1] + 3))
    assert_allclose(list(fit.params.values())[:3], y.mean(0))
    assert_allclose(list(fit.se.values())[:3], np.sqrt(np.diag(cov) / 40), rtol=1e-6)


def test_a_singular_covariance_has_no_maximum():
    y = np.random.default_rng(0).normal(size=(30, 2))
    with pytest.raises(th.NoMLEError):
        th.fit(th.MultivariateNormal(), np.column_stack([y, y.sum(1)]))


def test_dirichlet():
    ours, theirs = th.Dirichlet(alpha=[0.7, 2, 5]), stats.dirichlet([0.7, 2, 5])
    y = ours.rvs(5000, seed=0)
    assert_allclose(ours.logpdf(y), theirs.logpdf(y.T), atol=1e-10)
    assert_allclose([ours.mean(), ours.var()], [theirs.mean(), theirs.var()])
    assert_allclose(y.mean(0), theirs.mean(), atol=0.01)
    assert_is_the_maximum(th.fit(th.Dirichlet(), y[:50]), lambda *alpha: stats.dirichlet.logpdf(y[:50].T, alpha))


def test_shares_must_add_up():
    with pytest.raises(th.DataError, match="add up"):
        th.fit(th.Dirichlet(), [[0.2, 0.8], [0.5, 0.6], [0.3, 0.7]])
