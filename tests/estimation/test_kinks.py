"""Maxima on kinks and jumps, against searches that need no derivatives."""

import numpy as np
import pytest
from scipy import optimize, stats

import thetahat as th


def partly_binned(y, edges, rng):
    edges = np.array([-np.inf, *edges, np.inf])
    binned, place = rng.random(len(y)) < 0.5, np.searchsorted(edges, y)
    return np.where(binned, edges[place - 1], y), np.where(binned, edges[place], y)


def scipy_loglik(distribution, lower, upper):
    with np.errstate(all="ignore"):
        terms = np.where(lower == upper, distribution.pdf(lower), distribution.cdf(upper) - distribution.cdf(lower))
        return np.nan_to_num(np.log(terms), nan=-1e9, neginf=-1e9).sum(0)


@pytest.mark.parametrize("seed", range(8))
def test_a_triangle_through_intervals(seed):
    rng = np.random.default_rng(seed)
    lower, upper = partly_binned(rng.triangular(1, 2, 6, 8), [1.9, 2.5, 3.2, 4.3], rng)
    fit = th.fit(th.Triangular(), th.censored(lower=lower, upper=upper))
    found = optimize.differential_evolution(
        lambda t: -scipy_loglik(stats.triang(*t), lower[:, None], upper[:, None]),
        [(0, 1), (-1, 4), (0.5, 9)],
        seed=0,
        maxiter=60,
        polish=False,
        vectorized=True,
        updating="deferred",
    )
    assert fit.loglik > -found.fun - 1e-8


@pytest.mark.parametrize("seed", range(4))
def test_a_censored_uniform_is_concave_so_any_step_loses(seed):
    rng = np.random.default_rng(seed)
    lower, upper = partly_binned(rng.uniform(-1, 4, 8), [-0.25, 1, 2, 3.25], rng)
    fit = th.fit(th.Uniform(), th.censored(lower=lower, upper=upper))
    low, high = np.array(list(fit.params.values()))[:, None] + 1e-3 * rng.standard_normal((2, 200))
    assert scipy_loglik(stats.uniform(low, high - low), lower[:, None], upper[:, None]).max() < fit.loglik


def test_a_shift_that_rests_on_the_edge_of_a_bin():
    edges, counts = np.array([3, 3.1, 3.4, 4, 5, 8, 30]), np.array([19, 22, 22, 19, 15, 3])
    response = th.censored(lower=edges[:-1], upper=edges[1:])
    fit, held = (th.fit(th.Shifted(th.Gamma(), shift=shift), response, weights=counts) for shift in (None, 3))
    assert held.params["shape"] < 1  # so the likelihood has a cusp there
    assert fit.loglik >= held.loglik - 1e-8


@pytest.mark.parametrize("seed", range(2))
def test_a_uniform_component_with_free_ends(seed):
    rng = np.random.default_rng(seed)
    y = np.append(rng.normal(0, 1, 40), rng.uniform(2, 20, 20))
    fit = th.fit(th.Mixture([th.Normal(), th.Uniform()]), y)
    profile = {
        low: th.fit(th.Mixture([th.Normal(), th.Uniform(low=low, high=y.max())]), y).loglik for low in np.sort(y)[:50]
    }
    assert fit.at_boundary == ("low[2]", "high[2]")
    assert fit.loglik == pytest.approx(max(profile.values()))
    lower, upper, _ = fit.conf_int().loc["low[2]"]
    likely = [low for low, height in profile.items() if height > fit.loglik + np.log(0.05)]
    assert lower < min(likely)
    assert upper == pytest.approx(max(likely))


@pytest.mark.parametrize(
    ("name", "shapes", "given"),
    [("truncexpon", [4.7], {"loc": 0}), ("truncnorm", [-1.1, 2.7], {"loc": 0}), ("bradford", [0.3], {})],
)
def test_a_scipy_distribution_that_is_cut_off(name, shapes, given):
    distribution = getattr(stats, name)
    y = distribution.rvs(*shapes, size=200, random_state=1)
    fit = th.fit(th.from_scipy(distribution, **given), y)
    assert fit.status == "boundary"
    assert fit.loglik > distribution.logpdf(y, *shapes).sum()
    assert distribution.support(**fit.params)[1] == pytest.approx(y.max())
