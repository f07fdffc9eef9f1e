"""A user's family, and SciPy's, get what a built-in one gets."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from truth import assert_is_the_maximum, assert_none_higher

import thetahat as th

LEVELS = np.array([1e-6, 0.02, 0.3, 0.5, 0.9, 1 - 1e-6])


@th.family(support=(0, 1))
def Kumaraswamy(y, *, a: th.Positive, b: th.Positive):
    return np.log(a * b) + (a - 1) * np.log(y) + (b - 1) * np.log1p(-(y**a))


@th.family(support=(0, np.inf))
def OwnWeibull(y, *, shape: th.Positive, scale: th.Positive):
    return np.log(shape / scale) + (shape - 1) * np.log(y / scale) - (y / scale) ** shape


@th.family(support=(0, np.inf), normalize=True)
def BareGamma(y, *, shape: th.Positive, scale: th.Positive):
    return (shape - 1) * np.log(y) - y / scale


@th.family(support=(-np.inf, np.inf), normalize=True)
def BareNormal(y, *, mu, sigma: th.Positive):
    return -0.5 * ((y - mu) / sigma) ** 2


@th.family(support=(0, np.inf), discrete=True, normalize=True)
def BarePoisson(y, *, rate: th.Positive):
    return y * np.log(rate) - special.gammaln(y + 1)


@th.family(support=("scale", np.inf))
def OwnPareto(y, *, shape: th.Positive, scale: th.Positive):
    return np.log(shape / y) - shape * np.log(y / scale)


TWINS = {
    "weibull": (OwnWeibull, th.Weibull, dict(shape=1.7, scale=5)),
    "tiny weibull": (OwnWeibull, th.Weibull, dict(shape=0.6, scale=1e-8)),
    "gamma": (BareGamma, th.Gamma, dict(shape=2.5, scale=3e6)),
    "normal": (BareNormal, th.Normal, dict(mu=1000, sigma=2)),
    "poisson": (BarePoisson, th.Poisson, dict(rate=6.5)),
    "pareto": (OwnPareto, th.Pareto, dict(shape=4.5, scale=2)),
    "scipy weibull": (th.from_scipy(stats.expon, loc=0), th.Gamma(shape=1), dict(scale=5)),
    "scipy gumbel": (th.from_scipy(stats.gumbel_r), th.Gumbel, dict(loc=1e4, scale=20)),
}


@pytest.mark.parametrize("twin", TWINS)
def test_derived_functions(twin):
    own, built_in = (family(**TWINS[twin][2]) for family in TWINS[twin][:2])
    y = built_in.ppf(LEVELS)
    for function in ("logpdf", "logcdf", "logsf"):
        assert_allclose(getattr(own, function)(y), getattr(built_in, function)(y), 1e-7, 1e-9, err_msg=function)
    assert_allclose(own.ppf(LEVELS), y, rtol=1e-7)
    assert_allclose([own.mean(), own.var()], [built_in.mean(), built_in.var()], rtol=1e-6)
    assert own.rvs(3000, seed=0).mean() == pytest.approx(built_in.mean(), abs=4.5 * np.sqrt(built_in.var() / 3000))


@pytest.mark.parametrize("how", ["exact", "censored", "truncated"])
@pytest.mark.parametrize("twin", TWINS)
def test_same_fit_as_the_built_in_family(twin, how):
    own, built_in, values = TWINS[twin]
    y = built_in(**values).rvs(80, seed=3)
    low, high = built_in(**values).ppf([0.15, 0.75])
    if how == "censored":
        y = th.censored(np.minimum(y, high), event=y <= high)
    elif how == "truncated":
        limit = np.where(np.arange(80) % 2, np.minimum(low, y), 0)
        own, built_in = th.Truncated(own, low=limit), th.Truncated(built_in, low=limit)
    found, wanted = th.fit(own, y), th.fit(built_in, y)
    assert found.status == wanted.status
    assert found.loglik == pytest.approx(wanted.loglik, abs=1e-6)
    assert dict(found.params) == pytest.approx(dict(wanted.params), rel=1e-5, abs=0)
    assert dict(found.se) == pytest.approx(dict(wanted.se), rel=1e-3, abs=0, nan_ok=True)


def test_regression_on_a_users_parameter():
    rng = np.random.default_rng(0)
    dose = rng.uniform(0, 2, 200)
    y = (1 - rng.random(200) ** (1 / 3)) ** np.exp(-0.2 - 0.6 * dose)
    fit = th.fit(Kumaraswamy(), "y ~ dose", data={"y": y, "dose": dose})
    assert list(fit.params) == ["a.Intercept", "a.dose", "b"]

    def direct(intercept, slope, b):
        a = np.exp(intercept + slope * dose)
        return stats.beta.logpdf(y**a, 1, b) + np.log(a * y ** (a - 1))

    assert_is_the_maximum(fit, direct)


def test_a_density_that_does_not_integrate_to_one_is_reported():
    @th.family(support=(0, np.inf))
    def Forgetful(y, *, rate: th.Positive):
        return np.log(2 * rate) - rate * y

    with pytest.raises(th.ModelError, match="normalize"):
        th.fit(Forgetful(), [1, 2, 4])


def test_without_a_support_the_function_is_taken_as_it_is():
    kernel = th.family(lambda y, *, mu: -0.5 * (y - mu) ** 2)
    fit = th.fit(kernel, [1, 2, 6])
    assert (fit.params["mu"], fit.se["mu"], fit.loglik) == pytest.approx((3, 3**-0.5, -7))
    for needs_support in (
        lambda: kernel(mu=0).rvs(3, seed=0),
        lambda: th.fit(kernel, th.censored([1, 2], event=[1, 0])),
    ):
        with pytest.raises(th.ModelError, match="support="):
            needs_support()


def test_a_given_tail_and_sampler_are_used():
    @th.family(logsf=lambda y, *, rate: -rate * y, sampler=lambda rng, size, *, rate: np.full(size, 1 / rate))
    def Waiting(y, *, rate: th.Positive):
        return np.log(rate) - rate * y

    assert th.fit(Waiting(), th.censored([1, 2, 5], event=[1, 1, 0])).params["rate"] == pytest.approx(0.25)
    assert Waiting(rate=4).rvs(2, seed=0).tolist() == [0.25, 0.25]


def test_further_arguments_are_columns():
    @th.family
    def Exposure(y, hours, *, rate: th.Positive):
        return y * np.log(rate * hours) - rate * hours

    data = {"y": [1, 4, 5], "hours": [1, 2, 2], "days": [2, 4, 4]}
    assert th.fit(Exposure(), "y", data=data).params["rate"] == pytest.approx(2)
    assert th.fit(Exposure(hours="days"), "y", data=data).params["rate"] == pytest.approx(1)


def test_a_changed_closure_is_never_served_stale():
    known = {"sigma": 1.0, "offsets": np.zeros(3)}

    @th.family
    def Located(y, *, mu):
        return -0.5 * ((y - known["offsets"] - mu) / known["sigma"]) ** 2

    first = th.fit(Located, [1, 2, 6])
    known["sigma"] = 2.0
    known["offsets"] += [1, 1, 4]
    second = th.fit(Located, [1, 2, 6])
    assert (second.params["mu"], second.se["mu"]) == pytest.approx((1, 2 / 3**0.5))
    assert first.likelihood.loglik({"mu": 3}) == pytest.approx(-7)


def test_a_users_family_can_be_pickled():
    assert pickle.loads(pickle.dumps(Kumaraswamy(a=2, b=3))).cdf(0.5) == pytest.approx(1 - 0.75**3)


@pytest.mark.parametrize(
    "name, shapes, fixed",
    [
        ("burr", (3, 2), {"loc": 0}),
        ("gengamma", (2, 1.5), {"loc": 0}),
        ("nakagami", (2,), {"loc": 0}),
        ("fatiguelife", (0.5,), {"loc": 0}),
        ("johnsonsu", (1, 1.5), {}),
        ("exponnorm", (2,), {}),
        ("gennorm", (3,), {}),
        ("rayleigh", (), {}),
    ],
)
def test_from_scipy_is_at_least_as_good_as_scipy(name, shapes, fixed):
    distribution = getattr(stats, name)
    y = distribution(*shapes, scale=400).rvs(300, random_state=1)
    fit = th.fit(th.from_scipy(distribution, **fixed), y)

    def direct(*values):
        return distribution.logpdf(y, **dict(zip(fit.params, values)), **fixed)

    assert_is_the_maximum(fit, direct)
    assert_none_higher(fit, direct, [[*shapes, *[0] * (not fixed), 400]])


def test_from_scipy_discrete():
    y = stats.logser(0.7).rvs(200, random_state=0)
    assert_is_the_maximum(th.fit(th.from_scipy(stats.logser), y), lambda p: stats.logser.logpmf(y, p))
