"""`th.compare` ranks the families that suit the data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import thetahat as th
from thetahat.inference.comparison import rank


@pytest.mark.parametrize(
    "truth",
    [
        th.LogNormal(mu=-20, sigma=1.2),
        th.Weibull(shape=0.7, scale=1e6),
        th.Laplace(loc=0, scale=1),
        th.Beta(a=0.5, b=0.7),
        th.NegativeBinomial(mu=4, size=1.5),
    ],
    ids=repr,
)
def test_the_true_family_is_among_the_best(truth):
    table = th.compare(truth.rvs(600, seed=4)).set_index("family")
    assert table.loc[truth.name, "aicc"] < table["aicc"].min() + 2
    assert "failed" not in set(table["status"])
    assert ("Poisson" in table.index, "Normal" in table.index) == (truth.traits.discrete, not truth.traits.discrete)


def test_the_columns_follow_from_the_fits():
    y = th.Gamma(shape=3, scale=2).rvs(40, seed=0)
    table = th.compare(y, [th.Gamma(), th.Exponential(), th.LogNormal()])
    fits = [th.fit(getattr(th, name)(), y) for name in table["family"]]
    aicc = np.array([2 * len(f.params) * 40 / (39 - len(f.params)) - 2 * f.loglik for f in fits])
    assert_allclose(table["aicc"], aicc)
    assert_allclose(table["weight"], np.exp(-aicc / 2) / np.exp(-aicc / 2).sum())
    assert table["aicc"].is_monotonic_increasing
    assert table.best.loglik == fits[0].loglik


def test_a_family_that_fails_keeps_its_row():
    table = th.compare([-1.5, 0.2, 0.9, 2.4, 3.3], ["gamma", "normal"])
    assert table[["family", "status"]].to_numpy().tolist() == [["Normal", "converged"], ["Gamma", "bad_data"]]
    assert "-1.5" in table["message"][1]


def test_densities_and_probabilities_are_never_ranked_together():
    with pytest.raises(th.ModelError, match="Poisson"):
        th.compare([1, 2, 4], [th.Poisson(), th.Normal()])


def test_censored_data():
    y = th.LogNormal(mu=0, sigma=1).rvs(150, seed=0)
    response = th.censored(np.minimum(y, 2), event=y <= 2)
    table = th.compare(response).set_index("family")
    assert table.loc["Weibull", "loglik"] == pytest.approx(th.fit(th.Weibull(), response).loglik)
    assert "failed" not in set(table["status"])


def test_the_best_of_a_bad_lot_fails_its_check():
    y = np.random.default_rng(0).normal(np.tile([0, 9], 150))
    assert th.compare(y)["check_pvalue"][0] < 0.02


@pytest.mark.parametrize("truth", [th.Normal(mu=50, sigma=5), th.LogNormal(mu=1, sigma=0.5)], ids=repr)
def test_an_end_on_a_row_seldom_wins_on_smooth_data(truth):
    families = [truth.name, "Uniform", "Pareto", "SkewNormal"]
    winners = [rank(truth.rvs(20, seed=seed), families, None, None, None, 0, checked=False)[0] for seed in range(30)]
    assert sum(entry.ends > 0 for entry in winners) <= 4


def test_each_such_end_is_charged_and_real_ones_still_win():
    table = th.compare(th.Uniform(low=3, high=9).rvs(100, seed=0), ["Normal", "Uniform", "Pareto"])
    assert table[["family", "ends"]].to_numpy().tolist() == [["Uniform", 2], ["Normal", 0], ["Pareto", 1]]
    assert_allclose(table["aicc"] - [fit.aicc for fit in table.fits.values()], 6 * table["ends"])
