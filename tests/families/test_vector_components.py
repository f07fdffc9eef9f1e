"""Mixtures and hidden Markov models of vectors, against SciPy's densities and sums over every path."""

import pickle

import numpy as np
import pytest
from scipy import stats
from test_hidden_markov import all_paths, chain_of, forward, path_of

import thetahat as th

MEANS, COVARIANCES = np.array([[0, 1.0], [2.5, 0]]), np.array([[[1, 0.6], [0.6, 1.5]], [[0.5, -0.3], [-0.3, 0.8]]])


def vectors(rows):
    states, noise = path_of(rows), np.random.default_rng(1).standard_normal((rows, 2))
    return MEANS[states] + np.einsum("nij,nj->ni", np.linalg.cholesky(COVARIANCES)[states], noise)


def densities(y, t, x=None):
    """Rows x components."""

    def one(j):
        mean = [
            t[f"mu[{j}][{a}]"] if x is None else t[f"mu[{j}][{a}].Intercept"] + t[f"mu[{j}][{a}].x"] * x for a in "ab"
        ]
        covariance = [[t[f"cov[{j}][{min(a, b)},{max(a, b)}]"] for b in "ab"] for a in "ab"]
        return stats.multivariate_normal(cov=covariance).pdf(y - np.transpose(mean))

    return np.nan_to_num(np.column_stack([one(1), one(2)]), nan=1.0)


def table(y):
    return {"a": y[:, 0], "b": y[:, 1]}


def assert_is_a_peak(fit, loglik):
    assert fit.loglik == pytest.approx(loglik(fit.params))
    for name, error in fit.se.items():
        if name.startswith(("mu", "cov", "alpha")):
            below, above = (loglik(fit.params | {name: fit.params[name] + step * error}) for step in (-1e-3, 1e-3))
            assert abs(above - below) < 1e-7


@pytest.fixture(scope="module")
def hidden():
    y = vectors(300)
    y[[5, 40]] = np.nan
    return y, th.fit(th.HiddenMarkov(th.MultivariateNormal(), k=2), ["a", "b"], data=table(y))


def test_normal_vectors_as_emissions(hidden):
    y, fit = hidden
    assert_is_a_peak(fit, lambda t: forward(densities(y, t), *chain_of(t))[0])
    assert fit.params["mu[1][a]"] < fit.params["mu[2][a]"]
    assert pickle.loads(pickle.dumps(fit)).states().equals(fit.states())


def test_every_path_summed(hidden):
    y, t = vectors(9), hidden[1].params
    likelihood = th.Likelihood(th.HiddenMarkov(th.MultivariateNormal(), k=2), ["a", "b"], data=table(y))
    assert likelihood.loglik(t) == pytest.approx(np.log(all_paths(densities(y, t), *chain_of(t))[1].sum()))


def test_forecasts_and_simulation_of_vectors(hidden):
    y, fit = hidden
    t, ahead = fit.params, fit.forecast(2)
    shares, means = forward(densities(y, t), *chain_of(t))[1], [t["mu[1][b]"], t["mu[2][b]"]]
    assert ahead["b", "estimate"][1] == pytest.approx(shares @ means)
    spreads = np.sqrt([t["cov[1][b,b]"], t["cov[2][b,b]"]])
    # The limit allows for the error in the estimates, so it lies a little beyond their own quantile.
    assert 0.975 < shares @ stats.norm.cdf(ahead["b", "upper"][1], means, spreads) < 0.977
    long = np.vstack(fit.simulate(reps=30, seed=0))
    refit = th.fit(th.HiddenMarkov(th.MultivariateNormal(), k=2), ["a", "b"], data=table(long))
    for name in ("cov[2][a,b]", "mu[1][b]", "transition[1,2]"):
        assert refit.params[name] == pytest.approx(t[name], abs=4 * refit.se[name])


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_of_one_column_do_not_matter(unit):
    y, model = vectors(200), th.HiddenMarkov(th.MultivariateNormal(), k=2)
    assert th.fit(model, y * [1, unit]).loglik + 200 * np.log(unit) == pytest.approx(th.fit(model, y).loglik)


def test_a_mixture_of_multivariate_regressions():
    x = np.random.default_rng(2).standard_normal(300)
    y = vectors(300) + x[:, None] * [0.5, -1]
    fit = th.fit(th.Mixture(th.MultivariateNormal(), k=2), "a + b ~ x", data=table(y) | {"x": x})
    assert_is_a_peak(fit, lambda t: np.log(densities(y, t, x) @ [t["weight[1]"], t["weight[2]"]]).sum())
    t = fit.params
    expected = sum(t[f"weight[{j}]"] * (t[f"mu[{j}][b].Intercept"] + 2 * t[f"mu[{j}][b].x"]) for j in (1, 2))
    assert fit.predict({"x": 2})["b"].item() == pytest.approx(expected)


def test_a_mixture_of_known_vectors_is_a_distribution():
    parts, weights = [th.MultivariateNormal(mu=mu, cov=cov) for mu, cov in zip(MEANS, COVARIANCES)], [0.3, 0.7]
    mixture = th.Mixture(parts, weight=weights)
    y = mixture.rvs(20_000, seed=0)
    expected = sum(w * stats.multivariate_normal(mu, cov).pdf(y) for w, mu, cov in zip(weights, MEANS, COVARIANCES))
    np.testing.assert_allclose(mixture.pdf(y), expected)
    np.testing.assert_allclose([y.mean(0), y.var(0)], [mixture.mean(), mixture.var()], atol=0.06)
    assert th.fit(th.Mixture(parts), y).params["weight[1]"] == pytest.approx(0.3, abs=0.015)


def test_a_large_mixture_agrees_with_the_same_model_traced():
    y = np.hstack([vectors(300), np.random.default_rng(3).standard_normal((300, 2))])
    plain, traced = (th.fit(th.Mixture(th.MultivariateNormal(), k=2, extended=yields), y) for yields in (False, True))
    for name in list(plain.params)[2:]:
        assert (plain.params[name], plain.se[name]) == pytest.approx((traced.params[name], traced.se[name]), rel=1e-4)
    assert plain.distribution().logpdf(y).sum() == pytest.approx(plain.loglik)
    np.testing.assert_allclose(plain.predict().iloc[0], y.mean(0), atol=1e-6)


def test_a_mixture_of_shares():
    rng = np.random.default_rng(4)
    y = np.vstack([rng.dirichlet([9, 2, 2], 100), rng.dirichlet([2, 5, 9], 150)])

    def loglik(t):
        alphas = [[t[f"alpha[{j}][{k}]"] for k in (1, 2, 3)] for j in (1, 2)]
        return np.log(sum(t[f"weight[{j}]"] * stats.dirichlet.pdf(y.T, alphas[j - 1]) for j in (1, 2))).sum()

    assert_is_a_peak(th.fit(th.Mixture(th.Dirichlet(), k=2), y), loglik)


def test_the_predicted_variance_of_shares():
    fit = th.fit(th.Dirichlet(), np.random.default_rng(5).dirichlet([3, 2, 6], 50))
    np.testing.assert_allclose(fit.predict(what="variance").iloc[0], stats.dirichlet.var(list(fit.params.values())))


def test_columns_in_a_plane_are_named_as_the_cause():
    with pytest.raises(th.NoMLEError, match="a and b lie exactly in a plane"):
        th.fit(th.Mixture(th.MultivariateNormal(), k=2), ["a", "b"], data=table(vectors(100)[:, [0, 0]]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: th.Mixture([th.MultivariateNormal(), th.Normal()]),
        lambda: th.Mixture([th.MultivariateNormal(), th.Dirichlet()]),
        lambda: th.HiddenMarkov(th.MultivariateNormal(), k=8),
    ],
)
def test_unlike_components_and_too_many_parameters_are_refused(make):
    with pytest.raises(th.ModelError):
        th.fit(make(), np.random.default_rng(6).standard_normal((200, 5)))
