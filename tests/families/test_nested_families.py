"""Families that hold simpler ones as special cases or limits, and the Tweedie's mass at zero."""

import mpmath as mp
import numpy as np
import pytest
from exact import FORMULAS, exact_logs
from numpy.testing import assert_allclose
from pytest import approx
from scipy import integrate, stats

import thetahat as th


def assert_exact_derivatives(model, response, name, value, exact):
    """`exact` is the log-likelihood in mpmath, as a function of the one parameter."""
    with mp.workdps(60):
        step = mp.mpf(10) ** -9
        down, here, up = (exact(value + side * step) for side in (-1, 0, 1))
        wanted = [float(each) for each in (here, (up - down) / (2 * step), (2 * here - up - down) / step**2)]
    likelihood, at = th.Likelihood(model, response), {name: value}
    found = [likelihood.loglik(at), likelihood.score(at)[0], likelihood.observed_information(at)[0, 0]]
    assert_allclose(found, wanted, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("q", [0, 1e-12, -1e-5, 0.0999, -0.1001, 0.1999, -0.2001])
def test_gen_gamma_is_smooth_through_the_log_normal(q):
    def exact(q):
        a = q**-2 if q else None
        constant = mp.log(abs(q)) + a * mp.log(a) - mp.loggamma(a) if q else -mp.log(2 * mp.pi) / 2

        def density(w):
            return mp.exp(constant + (a * (q * w - mp.exp(q * w)) if q else -w * w / 2))

        tails = (mp.quad(density, cuts, method="gauss-legendre", maxdegree=5) for cuts in ([-30, -9, -2.5], [0, 7, 30]))
        return mp.log(density(1)) - 1 + sum(map(mp.log, tails))

    response = th.censored(lower=[np.e, -np.inf, 1], upper=[np.e, np.exp(-2.5), np.inf])
    assert_exact_derivatives(th.GenGamma(mu=0, sigma=1), response, "q", q, exact)


@pytest.mark.parametrize("nu", [0, 1e-12, -1e-5, 0.3, -4])
def test_box_cox_t_is_smooth_through_the_log_t(nu):
    def exact(nu):
        pdf, cdf, sf = FORMULAS["BoxCoxT"](mp.mpf(2), mp.mpf(0.25), nu, mp.mpf(5))
        return mp.log(pdf(3) * cdf(0.5) * sf(2) * sf(9))

    response = th.censored(lower=[3, -np.inf, 2, 9], upper=[3, 0.5, np.inf, np.inf])
    assert_exact_derivatives(th.BoxCoxT(mu=2, sigma=0.25, tau=5), response, "nu", nu, exact)


@pytest.mark.parametrize("power", [1.02, 1.3, 1.7, 1.95])
@pytest.mark.parametrize("phi", [0.08, 0.4, 30])
def test_tweedie_derivatives_in_its_power(phi, power):
    def exact(power):
        with mp.workdps(60):
            pdf, cdf, sf = FORMULAS["Tweedie"](mp.mpf(2), mp.mpf(phi), power)
            return mp.log(pdf(0) * pdf(0.3) * pdf(7) * cdf(1) * sf(3))

    response = th.censored(lower=[0, 0.3, 7, -np.inf, 3], upper=[0, 0.3, 7, 1, np.inf])
    assert_exact_derivatives(th.Tweedie(mu=2, phi=phi), response, "power", power, exact)


def test_tweedie_wherever_its_series_peaks():
    rng = np.random.default_rng(0)
    for peak in np.geomspace(0.01, 150, 24):
        power = rng.uniform(1.01, 1.99)
        values = dict(mu=rng.lognormal(0, 0.5), phi=1 / (peak * (2 - power)), power=power)
        found = [getattr(th.Tweedie(**values), name)(1) for name in ("logpdf", "logcdf", "logsf")]
        assert_allclose(found, [exact_logs("Tweedie", values, [1], which)[0] for which in range(3)], 1e-12, 1e-12)


def test_tweedie_with_a_tiny_dispersion_is_normal():
    y, normal = 4 + 2**1.5 * 1e-8 * np.array([-3, 0.2, 5]), stats.norm(4, 2**1.5 * 1e-8)
    tweedie = th.Tweedie(mu=4, phi=1e-16, power=1.5)
    assert_allclose([tweedie.logpdf(y), tweedie.logsf(y)], [normal.logpdf(y), normal.logsf(y)], rtol=1e-6)


@pytest.mark.parametrize(
    "base", [th.Tweedie(mu=2, phi=3, power=1.4), th.ZeroInflated(th.Gamma(shape=2, scale=1), zero=0.3)], ids=repr
)
def test_truncated_moments_count_the_zeros(base):
    first, second = (integrate.quad(lambda y, k=k: y**k * base.pdf(y), 0, 4)[0] / base.cdf(4) for k in (1, 2))
    kept = th.Truncated(base, high=4)
    assert (kept.mean(), kept.var()) == approx((first, second - first**2), rel=1e-7)
    assert base.ppf(base.cdf(0)) == 0


@pytest.mark.parametrize(
    "model, y, ends, simpler",
    [
        (th.NegativeBinomial1(), [3, 4, 4, 5, 3, 5], {"phi": 0}, th.Poisson()),
        (th.Gompertz(), stats.weibull_min(0.7).rvs(50, random_state=0), {"shape": 0}, th.Exponential()),
        (th.Tweedie(), stats.lognorm(1).rvs(200, random_state=0), {"power": 2}, th.GammaMean()),
        (th.BoxCoxT(nu=0), np.exp(np.linspace(0, 1, 40)), {"tau": np.inf}, th.LogNormal()),
    ],
    ids=lambda value: repr(value) if isinstance(value, th.Family) else "",
)
def test_limits_are_boundaries(model, y, ends, simpler):
    fit, expected = th.fit(model, y), th.fit(simpler, y)
    assert fit.status == "boundary" and {name: fit.params[name] for name in fit.at_boundary} == ends
    assert fit.loglik == approx(expected.loglik, abs=1e-8)
    assert fit.distribution().ppf([0.1, 0.9]) == approx(expected.distribution().ppf([0.1, 0.9]), rel=1e-6)
    assert np.isfinite(fit.conf_int().loc[fit.at_boundary[0], ["lower", "upper"]].astype(float)).any()


def test_gompertz_far_from_zero_is_a_reversed_gumbel():
    y = np.random.default_rng(0).normal(2000, 4, 50)
    assert th.fit(th.Gompertz(), y).loglik == approx(th.fit(th.Gumbel(), -y).loglik, abs=1e-8)
    with pytest.raises(th.NoMLEError):
        th.fit(th.Gompertz(), [2.0, 2.0, 2.0])


@pytest.mark.parametrize("rows, q", [(10, 1), (30, -3), (300, 5)])
def test_gen_gamma_has_an_estimate_only_above_its_sharp_limits(rows, q):
    """As q runs off, log(y) becomes an exponential from its largest or smallest value."""
    for seed in range(8):
        y = th.GenGamma(mu=0, sigma=0.5, q=q).rvs(rows, seed=seed)
        x = np.log(y)
        limit = -rows * (1 + np.log(min(x.max() - x.mean(), x.mean() - x.min()))) - x.sum()
        try:
            assert th.fit(th.GenGamma(), y).loglik > limit
        except th.NoMLEError as error:
            assert "q" in error.names
            assert all(th.fit(th.GenGamma(q=each), y).loglik < limit for each in (-6, -3, -1, 1, 3, 6))


def test_box_cox_t_finds_a_peak_where_much_is_cut_off():
    truth = th.BoxCoxT(mu=1, sigma=0.5, nu=4, tau=3)
    y = truth.rvs(5000)
    assert th.fit(th.BoxCoxT(), y).loglik > truth.logpdf(y).sum()


def test_box_cox_t_keeps_its_peak_beside_a_slightly_higher_limit():
    fit = th.fit(th.BoxCoxT(), th.BoxCoxT(mu=17, sigma=0.12, nu=-1.5, tau=9).rvs(300, seed=44))
    assert fit.status == "converged" and fit.params["mu"] == approx(17, abs=0.5)
    assert "higher towards a degenerate limit" in fit.summary()


def test_moments_that_do_not_exist():
    assert th.BoxCoxT(mu=1, sigma=0.1, nu=[-1, 0, 0.2], tau=5).mean().tolist() == [np.inf] * 3
    assert np.isfinite(th.BoxCoxT(mu=1, sigma=0.1, nu=[-1.5, 0.3], tau=5).mean()).all()
    assert th.BoxCoxT(mu=1, sigma=0.1, nu=[-1.5, 0.3], tau=5).var().tolist() == [np.inf] * 2
    assert th.GenGamma(mu=0, sigma=1, q=-0.7).var() == th.GenGamma(mu=0, sigma=1, q=-1).mean() == np.inf


@pytest.mark.parametrize(
    "family, truth",
    [
        (th.Tweedie, lambda eta: dict(mu=np.exp(eta), phi=1.2, power=1.5)),
        (th.NegativeBinomial1, lambda eta: dict(mu=np.exp(eta), phi=2)),
        (th.GenGamma, lambda eta: dict(mu=eta, sigma=0.5, q=0)),
        (th.Gompertz, lambda eta: dict(rate=np.exp(eta), shape=3)),
        (th.BoxCoxT, lambda eta: dict(mu=np.exp(eta), sigma=0.15, nu=0, tau=6)),
    ],
    ids=lambda value: value.__name__.strip("<>"),
)
def test_regression_with_censoring_and_extra_zeros(family, truth):
    rng = np.random.default_rng(0)
    x, main = rng.normal(size=1500), family().main
    values = truth(1 + 0.5 * x)
    y = th.ZeroInflated(family(**values), zero=0.2).rvs(seed=rng)
    limit = np.quantile(y, rng.uniform(0.7, 1, len(y)), method="lower")
    response = th.censored(np.minimum(y, limit), event=y <= limit)
    fit = th.fit(th.ZeroInflated(family(**{main: "~ x"})), response, data={"x": x})
    wanted = values | {f"{main}.Intercept": 1, f"{main}.x": 0.5, "zero": 0.2}
    assert all(abs(value - wanted[name]) < 4 * fit.se[name] for name, value in fit.params.items())
