"""One conformance suite, generated from the registry of families."""

import pickle

import numpy as np
import pytest
from exact import FORMULAS, exact_logs
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th
from examples import SCALAR_FAMILIES, VALUES, has_units, in_units, to_estimate
from thetahat.families.family import REGISTRY

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:thetahat")

LEVELS = np.array([0.001, 0.03, 0.2, 0.45, 0.7, 0.95, 0.999])
EXAMPLES = [
    pytest.param(name, values, id=f"{name}-{index}")
    for name in SCALAR_FAMILIES
    for index, values in enumerate(VALUES[name])
]
ORDINARY = [pytest.param(name, VALUES[name][0], id=name) for name in SCALAR_FAMILIES]
# Shapes at which the textbook formula cancels or overflows in double precision.
EXTREME = [
    ("Gamma", dict(shape=1e14, scale=2.0**-20)),
    ("Gamma", dict(shape=0.004, scale=1)),
    ("GammaMean", dict(mu=1.7e9, shape=1e13)),
    ("Weibull", dict(shape=1e8, scale=1.7e9)),
    ("Weibull", dict(shape=0.02, scale=1)),
    ("LogLogistic", dict(shape=1e8, scale=3)),
    ("LogNormal", dict(mu=0, sigma=1e-8)),
    ("Pareto", dict(shape=1e8, scale=3)),
    ("StudentT", dict(loc=0, scale=1, df=1e15)),
    ("StudentT", dict(loc=0, scale=1, df=0.03)),
    ("SkewNormal", dict(loc=0, scale=1, shape=1e6)),
    ("VonMises", dict(mu=0, kappa=1e12)),
    ("VonMises", dict(mu=0, kappa=1e-12)),
    ("InverseGaussian", dict(mu=3, lam=1e14)),
    ("InverseGaussian", dict(mu=3, lam=1e-10)),
    *[("GEV", dict(loc=0, scale=1, shape=shape)) for shape in (0, 1e-14, -1e-9, 1e-4, 5)],
    *[("GenPareto", dict(scale=1, shape=shape)) for shape in (0, 1e-14, -1e-9, 1e-4, 5)],
    ("Gompertz", dict(shape=1e-14, rate=2)),
    ("Gompertz", dict(shape=3, rate=1e-200)),
    *[("GenGamma", dict(mu=1, sigma=0.5, q=q)) for q in (0, 1e-14, -1e-9, 1e-4, -20)],
    *[("BoxCoxT", dict(mu=3, sigma=0.2, nu=nu, tau=2)) for nu in (1e-14, -1e-9, 1e-4, 300)],
    ("BoxCoxT", dict(mu=3, sigma=1e-8, nu=2, tau=1e15)),
    ("Tweedie", dict(mu=3, phi=0.002, power=1.5)),
    ("Tweedie", dict(mu=30, phi=1, power=1.001)),
    ("Tweedie", dict(mu=3, phi=1, power=1.999)),
    ("Beta", dict(a=1e12, b=3e12)),
    ("Beta", dict(a=2, b=1e14)),
    ("Beta", dict(a=0.01, b=3)),
    ("BetaMean", dict(mu=1e-9, phi=1e13)),
    ("Binomial", dict(n=1e12, p=0.25)),
    ("Binomial", dict(n=1e12, p=3e-12)),
    ("BetaBinomial", dict(n=30, a=1e14, b=2e14)),
    ("BetaBinomial", dict(n=30, a=1e-9, b=2e-9)),
    ("Poisson", dict(rate=1e13)),
    ("Poisson", dict(rate=1e-200)),
    ("NegativeBinomial", dict(mu=4, size=1e15)),
    ("NegativeBinomial", dict(mu=1e12, size=3)),
    ("NegativeBinomial", dict(mu=4, size=1e-9)),
    ("NegativeBinomial1", dict(mu=4, phi=1e-15)),
    ("NegativeBinomial1", dict(mu=4, phi=1e9)),
    ("Geometric", dict(p=1e-13)),
]
# Points whose tail probability is too small for a double, at each family's ordinary values.
FAR = {
    "Normal": [-1e6, 500],
    "LogNormal": [1e-200, 1e200],
    "StudentT": [-1e120, 1e100],
    "SkewNormal": [-40, 90],
    "Cauchy": [-1e300, 1e200],
    "Logistic": [-1e6, 1e6],
    "Laplace": [-1e6, 1e6],
    "Gumbel": [-30, 1e6],
    "Exponential": [1e-300, 1e9],
    "Gamma": [1e-250, 1e7],
    "GammaMean": [1e-250, 1e7],
    "Weibull": [1e-250, 1e7],
    "LogLogistic": [1e-200, 1e200],
    "Pareto": [1e200],
    "InverseGaussian": [1e-5, 1e6],
    "Gompertz": [1e-300, 500],
    "GenGamma": [1e-200, 1e7],
    "BoxCoxT": [1e-40, 1e100],
    "Tweedie": [1e-250, 3000],
    "GEV": [-8, 1e100],
    "GenPareto": [1e-300, 1e100],
    "Beta": [1e-250, 1 - 2.0**-50],
    "BetaMean": [1e-250, 1 - 2.0**-50],
    "Poisson": [3000],
    "NegativeBinomial": [20_000],
    "NegativeBinomial1": [20_000],
    "Geometric": [1e7],
}
FUNCTIONS = ["logpdf", "logcdf", "logsf"]


def made(name, values):
    return getattr(th, name)(**values)


def test_no_family_escapes():
    with_own_tests = {"Categorical", "Ordinal", "MultivariateNormal", "Dirichlet"}  # in test_labels_and_vectors.py
    assert set(REGISTRY) == set(VALUES) | with_own_tests
    assert set(FORMULAS) == set(VALUES)
    assert all(getattr(th, name) is family for name, family in REGISTRY.items())


@pytest.mark.parametrize("name, values", EXAMPLES)
def test_against_scipy(name, values):
    ours = made(name, values)
    theirs = ours.to_scipy()
    y = theirs.ppf(LEVELS)
    assert_allclose(ours.pdf(y), theirs.pmf(y) if ours.traits.discrete else theirs.pdf(y), rtol=1e-8)
    if values.get("kappa", 0) > 50:
        return  # SciPy's von Mises CDF is only a normal approximation there; mpmath judges ours
    assert_allclose(ours.cdf(y), theirs.cdf(y), rtol=1e-7)
    assert_allclose(ours.sf(y), theirs.sf(y), rtol=1e-7, atol=1e-13)
    assert_allclose(ours.ppf(LEVELS), y, rtol=1e-7, atol=1e-12)
    for found, wanted in ((ours.mean(), theirs.mean()), (ours.var(), theirs.var())):
        if np.isfinite(wanted) and found < np.inf:
            assert found == pytest.approx(wanted, rel=1e-7, abs=1e-12)
        else:
            assert not np.isfinite(found)


@pytest.mark.parametrize("name, values", EXAMPLES)
def test_against_mpmath(name, values):
    ours = made(name, values)
    lowest = 1e-7 if ours.traits.periodic else 1e-12  # nearer to mu - pi, the rounding of pi decides the tail
    y = np.unique(ours.ppf([lowest, 1e-4, 0.3, 0.8, 1 - 1e-7]))
    for which, function in enumerate(FUNCTIONS):
        assert_allclose(getattr(ours, function)(y), exact_logs(name, values, y, which), 2e-9, 1e-12, err_msg=function)


@pytest.mark.parametrize("name", FAR)
def test_far_tails(name):
    ours, y = made(name, VALUES[name][0]), FAR[name]
    for which, function in enumerate(FUNCTIONS):
        wanted = exact_logs(name, VALUES[name][0], y, which)
        assert_allclose(getattr(ours, function)(y), wanted, 1e-10, 1e-14, err_msg=function)


@pytest.mark.parametrize("name, values", EXTREME, ids=[repr(made(*case)) for case in EXTREME])
def test_extreme_shapes(name, values):
    ours, levels = made(name, values), np.array([0.1, 0.5, 0.9])
    y = ours.ppf(levels)
    assert_allclose(ours.logpdf(y), exact_logs(name, values, y, 0), 1e-8, 1e-7)
    if ours.traits.discrete:
        assert np.all((ours.cdf(y - 1) < levels + 1e-9) & (ours.cdf(y) > levels - 1e-9))
    else:
        assert_allclose(ours.cdf(y), levels, rtol=1e-6)


@pytest.mark.parametrize(
    "limit, same",
    [
        (th.StudentT(loc=1, scale=2, df=np.inf), stats.norm(1, 2)),
        (th.SkewNormal(loc=1, scale=2, shape=np.inf), stats.halfnorm(1, 2)),
        (th.SkewNormal(loc=1, scale=2, shape=0), stats.norm(1, 2)),
        (th.GEV(loc=1, scale=2, shape=0), stats.gumbel_r(1, 2)),
        (th.GenPareto(scale=2, shape=0), stats.expon(0, 2)),
        (th.Gompertz(shape=0, rate=2), stats.expon(0, 0.5)),
        (th.GenGamma(mu=0, sigma=0.5, q=0), stats.lognorm(0.5)),
        (th.GenGamma(mu=0, sigma=0.5, q=1), stats.weibull_min(2)),
        (th.GenGamma(mu=0, sigma=0.1, q=0.1), stats.gamma(100, scale=0.01)),
        (th.BoxCoxT(mu=1, sigma=0.5, nu=0, tau=np.inf), stats.lognorm(0.5)),
        (th.BoxCoxT(mu=2, sigma=1, nu=1, tau=np.inf), stats.truncnorm(-1, np.inf, 2, 2)),
        (th.Tweedie(mu=3, phi=0.5, power=2), stats.gamma(2, scale=1.5)),
        (th.NegativeBinomial1(mu=3, phi=0), stats.poisson(3)),
        (th.Tweedie(mu=0, phi=0.5, power=1.5), stats.poisson(0)),
        (th.NegativeBinomial1(mu=0, phi=2), stats.poisson(0)),
        (th.VonMises(mu=0, kappa=0), stats.uniform(-np.pi, 2 * np.pi)),
        (th.Triangular(low=0, mode=2, high=2), stats.beta(2, 1, scale=2)),
        (th.NegativeBinomial(mu=3, size=np.inf), stats.poisson(3)),
        (th.Binomial(n=4, p=1), stats.binom(4, 1)),
        (th.Bernoulli(p=0), stats.bernoulli(0)),
        (th.Poisson(rate=0), stats.poisson(0)),
        (th.Geometric(p=1), stats.bernoulli(1)),
    ],
    ids=lambda value: repr(value) if isinstance(value, th.Family) else "",
)
def test_limits_are_distributions(limit, same):
    y = same.ppf(LEVELS)
    assert_allclose(limit.pdf(y), same.pmf(y) if hasattr(same, "pmf") else same.pdf(y), rtol=1e-9)
    assert_allclose(limit.cdf(y), same.cdf(y), rtol=1e-8)
    assert_allclose(limit.ppf(LEVELS), y, rtol=1e-8, atol=1e-12)
    assert_allclose([limit.mean(), limit.var()], same.stats(), rtol=1e-8, atol=1e-12)
    assert limit.rvs(4000, seed=0).mean() == pytest.approx(same.mean(), abs=0.07 * same.std())


@pytest.mark.parametrize("name, values", EXAMPLES)
def test_quantiles_invert_the_cdf(name, values):
    ours, levels = made(name, values), np.array([1e-6, *LEVELS, 1 - 1e-4])
    y = ours.ppf(levels)
    if ours.traits.discrete:
        assert np.all((ours.cdf(y - 1) < levels * (1 + 1e-12)) & (ours.cdf(y) >= levels * (1 - 1e-12)))
    else:
        if ours.traits.mass_at_zero:
            assert np.array_equal(y == 0, levels <= ours.pdf(0))
            levels = np.maximum(levels, ours.pdf(0))
        assert_allclose(ours.cdf(y), levels, rtol=1e-7)
        assert_allclose(ours.sf(y), 1 - levels, rtol=1e-7)


@pytest.mark.parametrize("name, values", ORDINARY)
def test_ends_and_missing_values(name, values):
    ours = made(name, values)
    assert ours.cdf([-np.inf, np.inf]).tolist() == [0, 1]
    assert ours.sf([-np.inf, np.inf]).tolist() == [1, 0]
    assert np.isnan([ours.logpdf(np.nan), ours.cdf(np.nan), ours.sf(np.nan), *ours.ppf([np.nan, -0.1, 1.1])]).all()
    if not ours.traits.periodic:
        low, high = ours.ppf([0, 1])
        assert (low, high) == pytest.approx(ours.to_scipy().support())
        assert ours.pdf([low - 1, high + 1, np.inf, -np.inf]).tolist() == [0] * 4
        assert ours.cdf([low - 1, high + 1]).tolist() == [0, 1]
    if ours.traits.discrete:
        assert ours.pdf(1.5) == 0
        assert ours.cdf(1.5) == ours.cdf(1)


def assert_drawn_from(distribution, sample):
    """Checks the share of the sample below several quantiles, to 4.5 standard errors."""
    y = distribution.ppf(LEVELS[1:-1])
    wanted, found = distribution.cdf(y), (sample[:, None] <= y).mean(0)
    assert np.all(abs(found - wanted) <= 4.5 * np.sqrt(wanted * (1 - wanted) / len(sample)))


@pytest.mark.parametrize("name, values", EXAMPLES)
def test_sampler(name, values):
    ours = made(name, values)
    assert_drawn_from(ours, ours.rvs(20_000, seed=1))
    assert np.array_equal(ours.rvs((2, 30), seed=2), pickle.loads(pickle.dumps(ours)).rvs((2, 30), seed=2))
    assert not np.array_equal(ours.rvs(500, seed=2), ours.rvs(500, seed=3))


@pytest.mark.parametrize("name, values", ORDINARY)
def test_parameters_broadcast(name, values):
    key = next(key for key in values if key != "n")
    pair, y = [values[key], 0.9 * values[key]], made(name, values).ppf([[0.3], [0.6], [0.9]])
    together = made(name, values | {key: pair})
    assert_allclose(together.logsf(y), np.hstack([made(name, values | {key: each}).logsf(y) for each in pair]), 1e-12)
    assert together.rvs(seed=0).shape == together.mean().shape == (2,)


@pytest.mark.parametrize("censored", [False, True], ids=["exact", "censored"])
@pytest.mark.parametrize("name, values", ORDINARY)
def test_likelihood_and_its_derivatives(name, values, censored):
    ours, (model, truth) = made(name, values), to_estimate(name, values)
    y = ours.ppf([0.13, 0.31, 0.52, 0.66, 0.93])
    response, wanted = y, ours.logpdf(y)
    if censored and name != "Bernoulli":
        response = th.censored(lower=[-np.inf, y[1], y[1], y[3], y[4]], upper=[y[0], y[1], y[3], np.inf, y[4]])
        wanted[[0, 2, 3]] = np.log([ours.cdf(y[0]), ours.cdf(y[3]) - ours.cdf(y[1]), ours.sf(y[3])])
    likelihood = th.Likelihood(model, response)
    assert_allclose(likelihood.contributions(truth), wanted, rtol=1e-9)
    score, information = likelihood.score(truth), likelihood.observed_information(truth)
    assert_allclose(likelihood.scores(truth).sum(0), score, atol=1e-10)
    for index, key in enumerate(likelihood.names):
        up, down = (truth | {key: truth[key] + step} for step in (1e-5, -1e-5))
        assert score[index] == pytest.approx((likelihood.loglik(up) - likelihood.loglik(down)) / 2e-5, 1e-6, 1e-7)
        assert_allclose(information[index], (likelihood.score(down) - likelihood.score(up)) / 2e-5, 1e-5, 1e-6)


@pytest.mark.parametrize("name, values", ORDINARY)
def test_parameters_are_recovered(name, values):
    (model, truth), y = to_estimate(name, values), made(name, values).rvs(4000, seed=5)
    fit = th.fit(model, y)
    assert fit.loglik == pytest.approx(model(**fit.params).logpdf(y).sum(), rel=1e-10)
    assert 0 <= fit.loglik - made(name, values).logpdf(y).sum() < 9
    for key, value in truth.items():
        assert fit.params[key] == pytest.approx(value, abs=0.02 if key in fit.at_boundary else 4.5 * fit.se[key])


@pytest.mark.parametrize("name", [name for name in SCALAR_FAMILIES if has_units(name)])
def test_units_do_not_matter(name):
    y = made(name, VALUES[name][0]).rvs(81, seed=6)
    plain = th.fit(getattr(th, name)(), y)
    for unit in (1e-12, 1e12):
        scaled = th.fit(getattr(th, name)(), y * unit)
        assert scaled.status == plain.status
        assert dict(scaled.params) == pytest.approx(in_units(name, dict(plain.params), unit), rel=1e-6, abs=0)


@pytest.mark.parametrize("name, values", ORDINARY)
def test_weights_are_repeats(name, values):
    model, y = to_estimate(name, values)[0], made(name, values).rvs(60, seed=7)
    counts = np.random.default_rng(7).integers(0, 4, 60)
    weighted, repeated = th.fit(model, y, weights=counts), th.fit(model, np.repeat(y, counts))
    assert (weighted.nobs, weighted.status) == (repeated.nobs, repeated.status)
    assert weighted.loglik == pytest.approx(repeated.loglik, rel=1e-10)
    assert dict(weighted.params) == pytest.approx(dict(repeated.params), rel=1e-6)
    assert dict(weighted.se) == pytest.approx(dict(repeated.se), rel=1e-4, nan_ok=True)


@pytest.mark.parametrize("name, values", ORDINARY)
def test_truncated(name, values):
    base = made(name, values)
    low, high = base.ppf([0.15, 0.9])
    ours, y = th.Truncated(base, low=low, high=high), base.ppf([0.2, 0.5, 0.8])
    below = base.cdf(low - base.traits.discrete)
    kept = base.cdf(high) - below
    assert_allclose(ours.pdf(y), base.pdf(y) / kept, rtol=1e-9)
    assert_allclose(ours.cdf(y), (base.cdf(y) - below) / kept, rtol=1e-9)
    assert_allclose(ours.ppf(LEVELS[:5] + 0.01), base.ppf(below + kept * (LEVELS[:5] + 0.01)), rtol=1e-8)
    assert ours.pdf([low - 1, high + 1]).tolist() == [0, 0]
    sample = ours.rvs(4000, seed=0)
    assert_drawn_from(ours, sample)
    assert ours.mean() == pytest.approx(sample.mean(), abs=4.5 * np.sqrt(ours.var() / 4000))


@pytest.mark.parametrize("name, values", ORDINARY)
def test_shifted_and_zero_inflated(name, values):
    base = made(name, values)
    y, inflated = base.ppf([0.75, 0.9]), th.ZeroInflated(base, zero=0.2)
    if base.traits.mass_at_zero:
        with pytest.raises(th.ModelError, match="cannot be shifted"):
            th.Shifted(base, shift=7)
    else:
        shifted = th.Shifted(base, shift=7)
        assert_allclose([shifted.pdf(y + 7), shifted.sf(y + 7)], [base.pdf(y), base.sf(y)], rtol=1e-9)
        assert_allclose(shifted.ppf([0.75, 0.9]), y + 7, rtol=1e-12)
    assert_allclose([inflated.pdf(y), inflated.sf(y)], [0.8 * base.pdf(y), 0.8 * base.sf(y)], rtol=1e-9)
    assert inflated.pdf(0) == pytest.approx(
        0.2 + 0.8 * base.pdf(0) * (base.traits.discrete or base.traits.mass_at_zero)
    )
    assert_drawn_from(inflated, inflated.rvs(4000, seed=0))
