"""Censoring, truncation and zero inflation, alone and together, against likelihoods written with SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from truth import assert_is_the_maximum

import thetahat as th

PEERS = {
    "Weibull": (lambda shape, scale: stats.weibull_min(shape, scale=scale), (1.6, 10)),
    "Gamma": (lambda shape, scale: stats.gamma(shape, scale=scale), (2.5, 4)),
    "LogNormal": (lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)), (2, 0.6)),
    "Normal": (stats.norm, (10, 4)),
    "StudentT": (lambda loc, scale, df: stats.t(df, loc, scale), (10, 3, 2)),
    "GEV": (lambda loc, scale, shape: stats.genextreme(-shape, loc, scale), (8, 3, 0.2)),
    "InverseGaussian": (lambda mu, lam: stats.invgauss(mu / lam, scale=lam), (10, 20)),
    "Poisson": (stats.poisson, (9,)),
    "NegativeBinomial": (lambda mu, size: stats.nbinom(size, size / (size + mu)), (9, 3)),
}


@pytest.mark.parametrize("truncated", [False, True], ids=["whole", "truncated"])
@pytest.mark.parametrize("name", PEERS)
def test_every_kind_of_row_with_weights(name, truncated):
    (peer, truth), family, rng = PEERS[name], getattr(th, name), np.random.default_rng(0)
    y, entry = peer(*truth).rvs(400, random_state=rng), rng.choice([2, 4], 400) if truncated else np.full(400, -np.inf)
    y, entry = y[y >= entry], entry[y >= entry]
    weights, edges = rng.integers(1, 4, len(y)), np.array([-np.inf, 5, 8, 13, np.inf])
    exact, place = rng.random(len(y)) < 0.5, np.searchsorted(edges, y)
    lower, upper = np.where(exact, y, edges[place - 1]), np.where(exact, y, edges[place])

    def direct(*values):
        d, floor = peer(*values), entry - family.traits.discrete
        density = d.pmf(y) if family.traits.discrete else d.pdf(y)
        return weights * np.log(np.where(exact, density, d.cdf(upper) - d.cdf(np.maximum(lower, floor))) / d.sf(floor))

    model = th.Truncated(family(), low=entry) if truncated else family()
    fit = th.fit(model, th.censored(lower=lower, upper=upper), weights=weights)
    assert_is_the_maximum(fit, direct)
    assert fit.nobs == weights.sum()


def test_right_censored_exponential_has_a_closed_form():
    fit = th.fit(th.Exponential(), th.censored([2, 3, 5, 10], event=[True, False, True, False]))
    assert (fit.params["rate"], fit.se["rate"]) == pytest.approx((0.1, 0.1 / 2**0.5))


def test_ways_to_write_an_open_end():
    frame = pd.DataFrame({"t": [2.0, 3, 5, 9], "e": [1, 0, 1, 1], "upper": [2, None, 5, 9]})
    forms = [
        th.censored("t", event="e"),
        th.censored(lower="t", upper="upper"),
        th.censored(lower=[2, 3, 5, 9], upper=[2, np.inf, 5, 9]),
        th.censored(lower=[2, 3, 5, 9], upper=[2, None, 5, 9]),
    ]
    fits = [th.fit(th.Weibull(), y, data=frame) for y in forms]
    assert [(fit.nobs, fit.loglik) for fit in fits] == [pytest.approx((4, fits[0].loglik))] * 4


def test_a_row_censored_at_zero_says_nothing():
    with_it = th.fit(th.Weibull(), th.censored([0, 2, 3, 7], event=[0, 1, 1, 1]))
    assert with_it.loglik == pytest.approx(th.fit(th.Weibull(), [2, 3, 7]).loglik)


def test_narrow_intervals_approach_exact_values():
    y = np.random.default_rng(1).gamma(3, 2, 50)
    narrow, exact = th.fit(th.Gamma(), th.censored(lower=y - 5e-8, upper=y + 5e-8)), th.fit(th.Gamma(), y)
    assert dict(narrow.params) == pytest.approx(dict(exact.params), rel=1e-5)
    assert dict(narrow.se) == pytest.approx(dict(exact.se), rel=1e-3)


def test_zero_truncated_counts():
    y = np.array([1, 1, 1, 2, 2, 3, 5])
    fit = th.fit(th.Truncated(th.Poisson(), low=1), y)
    assert_is_the_maximum(fit, lambda rate: stats.poisson.logpmf(y, rate) - stats.poisson.logsf(0, rate))


def test_truncation_on_both_sides_far_in_the_tail():
    y = stats.truncnorm(40, 40.1).rvs(300, random_state=0)
    fit = th.fit(th.Truncated(th.Normal(sigma=1), low=40, high=40.1), y)
    assert_is_the_maximum(fit, lambda mu: stats.truncnorm.logpdf(y, 40 - mu, 40.1 - mu, mu))


def test_zero_inflated_counts_with_a_top_code():
    rng = np.random.default_rng(2)
    y = rng.poisson(3, 300) * (rng.random(300) > 0.3)
    fit = th.fit(th.ZeroInflated(th.Poisson()), th.censored(np.minimum(y, 4), event=y <= 4))

    def direct(rate, zero):
        rest = np.where(y > 4, stats.poisson.sf(4, rate), stats.poisson.pmf(y, rate))
        return np.log(zero * (y == 0) + (1 - zero) * rest)

    assert_is_the_maximum(fit, direct)


def test_a_hurdle_and_a_continuous_part_separate():
    counts = np.array([0, 0, 0, 1, 1, 2, 4, 3, 2, 1])
    for base in (th.Truncated(th.Poisson(), low=1), th.Gamma()):
        fit = th.fit(th.ZeroInflated(base), counts)
        assert dict(fit.params) == pytest.approx({**th.fit(base, counts[3:]).params, "zero": 0.3}, rel=1e-6)


def test_shifted_truncated_and_censored():
    y = stats.weibull_min(2.2, 50, 10).rvs(500, random_state=3)
    y = y[y < 68]
    model = th.Truncated(th.Shifted(th.Weibull()), high=68)

    def direct(shape, scale, shift):
        d = stats.weibull_min(shape, shift, scale)
        return np.where(y > 62, np.log(d.cdf(68) - d.cdf(62)), d.logpdf(y)) - d.logcdf(68)

    assert_is_the_maximum(th.fit(model, th.censored(np.minimum(y, 62), event=y <= 62)), direct)


def test_binned_angles_wrap_around_in_a_mixture():
    edges, mus = np.linspace(-np.pi, np.pi, 13), (-2.8, 1.0)
    likelihood = th.Likelihood(th.Mixture(th.VonMises(kappa=3), k=2), th.censored(lower=edges[:-1], upper=edges[1:]))
    chances = sum(0.5 * np.diff(stats.vonmises(3, loc=mu).cdf(edges)) for mu in mus)
    at = {"mu[1]": mus[0], "mu[2]": mus[1], "weight[1]": 0.5, "weight[2]": 0.5}
    assert likelihood.loglik(at) == pytest.approx(np.log(chances).sum(), abs=1e-9)
