"""Boundaries, likelihoods with no maximum, and ridges: the same verdict for built-in and users' families."""

import numpy as np
import pytest
from scipy import special, stats

import thetahat as th

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

EVEN = np.linspace(0.5, 9.5, 19)
X = np.array([1.0, 2, 3, 4, 5, 6, 7, 8])
GROUP = np.repeat(["a", "b", "c"], 4)


@th.family
def OwnNormal(y, *, mu, sigma: th.Positive):
    return -np.log(sigma) - 0.5 * ((y - mu) / sigma) ** 2


@th.family
def OwnBernoulli(y, *, p: th.Probability):
    return special.xlogy(y, p) + special.xlog1py(1 - y, -p)


@th.family
def OwnUniform(y, *, high: th.Positive):
    return np.where(y <= high, -np.log(high), -np.inf)


BOUNDARIES = {
    "all heads": (th.Bernoulli(), [1, 1, 1], {"p": 1}, ["p"]),
    "all heads, own": (OwnBernoulli(), [1, 1, 1], {"p": 1}, ["p"]),
    "no successes": (th.Binomial(n=9), [0, 0], {"p": 0}, ["p"]),
    "no events": (th.Poisson(), [0, 0, 0], {"rate": 0}, ["rate"]),
    "first trial": (th.Geometric(), [1, 1], {"p": 1}, ["p"]),
    "uniform": (th.Uniform(), [3, 1, 2], {"low": 1, "high": 3}, ["low", "high"]),
    "uniform, own": (OwnUniform(), [3e-9, 1e-9, 2e-9], {"high": 3e-9}, ["high"]),
    "pareto": (th.Pareto(), [2, 2 * np.e, 2 * np.e**2], {"shape": 1, "scale": 2}, ["scale"]),
    "shifted exponential": (th.Shifted(th.Exponential()), [5, 6, 10], {"rate": 0.5, "shift": 5}, ["shift"]),
    "light tails": (th.StudentT(), EVEN, {"loc": 5, "scale": EVEN.std(), "df": np.inf}, ["df"]),
    "underdispersed": (th.NegativeBinomial(), [3, 4, 4, 5], {"mu": 4, "size": np.inf}, ["size"]),
    "too few zeros": (th.ZeroInflated(th.Poisson()), [0, 1, 1, 1, 1, 2], {"rate": 1, "zero": 0}, ["zero"]),
    "no zeros": (th.ZeroInflated(th.Exponential()), [1, 3], {"rate": 0.5, "zero": 0}, ["zero"]),
    "a bound": (th.Normal(mu=th.Param(high=1)), [1, 3], {"mu": 1, "sigma": 2**0.5}, ["mu"]),
}


@pytest.mark.parametrize("case", BOUNDARIES)
def test_boundaries(case):
    model, y, params, at_boundary = BOUNDARIES[case]
    fit = th.fit(model, y)
    assert (fit.status, list(fit.at_boundary)) == ("boundary", at_boundary)
    assert dict(fit.params) == pytest.approx(params, rel=1e-7, abs=0)
    assert [name for name, error in fit.se.items() if np.isnan(error)] == at_boundary


def test_a_flat_top_gives_its_midpoint():
    fit = th.fit(th.Laplace(), [1, 2, 6, 11])
    assert fit.status == "converged"
    assert dict(fit.params) == pytest.approx({"loc": 4, "scale": 3.5})
    assert dict(fit.se) == pytest.approx({"loc": 1.75, "scale": 1.75}, rel=1e-5)


def test_a_bound_that_is_not_reached_changes_nothing():
    free, bounded = (th.fit(th.Normal(mu=mu), EVEN) for mu in (None, th.Param(low=0, high=5.001)))
    assert bounded.status == "converged"
    assert dict(bounded.se) == pytest.approx(dict(free.se), rel=1e-5)


CONTINUOUS = [
    "Normal", "LogNormal", "StudentT", "SkewNormal", "Cauchy", "Logistic", "Laplace", "Gumbel", "VonMises", "Gamma",
    "GammaMean", "Weibull", "LogLogistic", "Pareto", "InverseGaussian", "GEV", "Beta", "BetaMean", "Uniform",
    "Triangular",
]  # fmt: skip


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("family", [*(getattr(th, name) for name in CONTINUOUS), OwnNormal], ids=[*CONTINUOUS, "own"])
def test_tied_values_have_no_maximum(family, rows):
    with pytest.raises(th.NoMLEError):
        th.fit(family(), [0.3] * rows)


@pytest.mark.parametrize("name", ["Normal", "LogNormal", "Gamma", "Weibull", "LogLogistic", "Gumbel", "Cauchy"])
@pytest.mark.parametrize(
    "ends",
    [
        dict(lower=[1, 2, 3], upper=[np.inf] * 3),
        dict(lower=[-np.inf] * 3, upper=[1, 2, 3]),
        dict(lower=[1, 2, 3], upper=[4, 5, 6]),
        dict(lower=[1, 2, 3], upper=[np.inf, np.inf, 3]),
    ],
    ids=["all right", "all left", "overlapping", "one failure, the last"],
)
def test_censored_data_with_no_maximum(name, ends):
    with pytest.raises(th.NoMLEError):
        th.fit(getattr(th, name)(), th.censored(**ends))


def test_a_truncated_normal_that_runs_towards_an_exponential():
    """That limit is still a distribution, so it is a boundary, and the fit predicts from it."""
    y = stats.lomax(3).ppf(np.linspace(0.01, 0.99, 50))
    fit, limit = th.fit(th.Truncated(th.Normal(), low=0), y), stats.expon(scale=y.mean())
    assert dict(fit.params) == {"mu": -np.inf, "sigma": np.inf}
    assert fit.loglik == pytest.approx(limit.logpdf(y).sum(), abs=1e-3)
    assert fit.distribution().ppf([0.1, 0.9]) == pytest.approx(limit.ppf([0.1, 0.9]), rel=1e-3)


ZEROS = [0, 0, 0, 0, 1, 3, 0, 2, 4, 1, 2, 5]
SEPARATED = {
    "complete": (th.Bernoulli(), "y ~ x", dict(x=X, y=X > 4), "x"),
    "quasi-complete": (th.Bernoulli(), "y ~ x", dict(x=[1, 2, 3, 3, 4, 5], y=[0, 0, 0, 1, 1, 1]), "x"),
    "tiny units": (th.Bernoulli(), "y ~ x", dict(x=X * 1e-9, y=X > 4), "x"),
    "timestamps": (th.Bernoulli(), "y ~ x", dict(x=X + 1.7e9, y=X > 4), "x"),
    "probit": (th.Bernoulli(p=th.Linear("~ x", link="probit")), "y", dict(x=X, y=X > 4), "x"),
    "cloglog": (th.Bernoulli(p=th.Linear("~ x", link="cloglog")), "y", dict(x=X, y=X > 4), "x"),
    "own family": (OwnBernoulli(), "y ~ x", dict(x=X, y=X > 4), "x"),
    "binomial": (th.Binomial(n=5), "y ~ x", dict(x=X, y=[0, 0, 0, 2, 5, 5, 5, 5]), "x"),
    "one pure level": (th.Bernoulli(), "y ~ g", dict(g=GROUP, y=[0, 1, 0, 1, 1, 0, 0, 1, 1, 1, 1, 1]), "g"),
    "zero counts in the reference": (th.Poisson(), "y ~ g", dict(g=GROUP, y=ZEROS), "g"),
    "zero counts, negative binomial": (th.NegativeBinomial(), "y ~ g", dict(g=GROUP, y=ZEROS[::-1]), "g"),
    "zero counts, inflated": (th.ZeroInflated(th.Poisson()), "y ~ g", dict(g=GROUP, y=ZEROS[::-1]), "g"),
    "zero counts along x": (th.Poisson(), "y ~ x", dict(x=X, y=[0] * 7 + [3]), "x"),
    "multinomial": (th.Categorical(), "y ~ x", dict(x=X, y=list("ababaccc")), "x"),
    "ordinal": (th.Ordinal(), "y ~ x", dict(x=X, y=[1, 1, 1, 2, 2, 3, 3, 3]), "x"),
    **{
        f"a censored group, {family.__name__}": (
            family(**{family().main: "~ g"}),
            th.censored("t", event="e"),
            dict(g=GROUP, t=np.arange(1, 13), e=[1, 1, 0, 1, 1, 0, 1, 1, 0, 0, 0, 0]),
            "g",
        )
        for family in (th.Weibull, th.LogNormal, th.Exponential, th.Gamma, th.Normal)
    },
}


@pytest.mark.parametrize("case", SEPARATED)
def test_separation_names_the_column_and_the_remedy(case):
    model, y, data, column = SEPARATED[case]
    with pytest.raises(th.NoMLEError, match="firth") as raised:
        th.fit(model, y, data=data)
    assert all(f".{column}" in name for name in raised.value.names)


@pytest.mark.parametrize("case", SEPARATED)
def test_the_remedy_works(case):
    model, y, data, _ = SEPARATED[case]
    fit = th.fit(model, y, data=data, penalty="firth")
    assert np.isfinite([value for name, value in fit.params.items() if "." in name]).all()


def test_separation_in_one_small_level_of_large_data():
    rng = np.random.default_rng(0)
    x, rare = rng.normal(size=100_000), np.arange(100_000) % 30_000 == 7
    data = {"x": x, "rare": 1.0 * rare, "y": rare | (rng.logistic(size=100_000) < x)}
    with pytest.raises(th.NoMLEError) as raised:
        th.fit(th.Bernoulli(), "y ~ x + rare", data=data)
    assert raised.value.names == ("p.rare",)


@pytest.mark.parametrize(
    "model, y",
    [
        (th.Normal(), "y ~ x"),
        (th.Laplace(), "y ~ x"),
        (th.Normal(mu=lambda x, *, a, b: a * x**b), "y"),
        (th.Normal(sigma="~ last"), "z"),
    ],
    ids=["line", "laplace", "curve", "a group of one with its own spread"],
)
def test_an_exact_fit_has_no_maximum(model, y):
    with pytest.raises(th.NoMLEError):
        th.fit(model, y, data={"x": X, "y": 2 * X, "z": [1, 5, 2, 4, 0, 6, 3, 3], "last": 1.0 * (X == 8)})


RIDGES = {
    "a sum of columns": (th.Normal(), "y ~ x + z + I(x + z) + w", ["mu.x", "mu.z", "mu.I(x + z)"]),
    "other units": (th.Poisson(), "y ~ x + I(1e9 * x) + w", None),
    "a constant column": (th.Normal(), "y ~ x + one", ["mu.Intercept", "mu.one"]),
    "a product": (th.Normal(mu=lambda x, *, a, b, c: a * b * x + c), "y", ["a", "b"]),
    "a sum": (th.Normal(mu=lambda x, *, a, b, c: a + b + c * x), "y", ["a", "b"]),
    "an unused parameter": (th.Normal(mu=lambda x, *, a, b: a * x), "y", ["b"]),
    "two locations": (th.Shifted(th.Normal()), "y", ["mu", "shift"]),
    "inflated coin": (th.ZeroInflated(th.Bernoulli()), "coin", ["p", "zero"]),
    "one trial each": (th.BetaBinomial(n=1), "coin", ["a", "b"]),
}


@pytest.mark.parametrize("case", RIDGES)
def test_ridges_name_their_parameters(case):
    model, y, names = RIDGES[case]
    rng = np.random.default_rng(1)
    data = {name: rng.normal(size=40) for name in "xzw"} | {"one": np.ones(40), "coin": rng.integers(2, size=40)}
    with pytest.raises(th.NotIdentifiedError) as raised:
        th.fit(model, y, data=data | {"y": rng.poisson(np.exp(1 + data["x"] / 2))})
    assert set(raised.value.names) == set(names) if names else len(raised.value.names) == 2


@pytest.mark.parametrize("unit", [1, 1e-9])
@pytest.mark.parametrize(
    "lower, upper",
    [
        ([2.862, 2.089, 0, 0, 1.211], [4.434, 2.862, 1.211, 1.211, 2.089]),
        ([4.519, 1.321, 3.734, 2.283, 2.65, 2.916, 4.414, 2.159], [np.inf, 1.321, 3.734, *[np.inf] * 3, 4.414, 2.159]),
    ],
)
def test_a_plateau_that_leads_to_a_limit_is_no_peak(lower, upper, unit):
    """From about q = 8 the likelihood is that of the limit, a power-function distribution, in every digit."""
    y = th.censored(lower=unit * np.array(lower), upper=unit * np.array(upper))
    heights = [th.fit(th.GenGamma(q=q), y).loglik for q in (1, 12, 100)]
    assert heights[0] + 0.1 < heights[1] == pytest.approx(heights[2], abs=1e-8)
    with pytest.raises(th.NoMLEError, match="q grows without limit"):
        th.fit(th.GenGamma(), y)
