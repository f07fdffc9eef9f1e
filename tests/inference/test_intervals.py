"""Information, intervals, profiles, the bootstrap and bias, against exact theory and direct optimisation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import thetahat as th
from examples import SCALAR_FAMILIES, VALUES, to_estimate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:thetahat")

RNG = np.random.default_rng(0)
TEN, LIFE, X = RNG.normal(10, 2, 10), 9 * RNG.weibull(1.5, 25), RNG.normal(size=25)
CUTOFF = stats.chi2.ppf(0.95, 1) / 2


def ends(fit, name, **options):
    return tuple(fit.conf_int(**options).loc[name, ["lower", "upper"]])


def near(found, wanted, share):
    return found == pytest.approx(tuple(wanted), abs=share * (wanted[1] - wanted[0]))


@pytest.mark.parametrize("name", sorted(set(SCALAR_FAMILIES) - {"Uniform", "Triangular", "Pareto"}))
def test_expected_information_is_the_variance_of_the_score(name):
    model, truth = to_estimate(name, VALUES[name][0])
    edges = 0.5 - 0.5 * np.cos(np.linspace(0, np.pi, 20_001))
    y = model(**truth).ppf((edges[1:] + edges[:-1]) / 2)
    scores = th.Likelihood(model, y).scores(truth)
    wanted, three = (scores.T * np.diff(edges)) @ scores, th.Likelihood(model, y[[5, 9000, 15_000]])
    scale = np.sqrt(np.outer(np.diag(wanted), np.diag(wanted)))
    assert_allclose(three.expected_information(truth) / 3 / scale, wanted / scale, atol=2e-3)
    assert_allclose(three.cramer_rao_bound(truth) @ three.expected_information(truth), np.eye(len(truth)), atol=1e-8)


def test_expected_information_under_fixed_censoring():
    likelihood = th.Likelihood(th.Exponential(), th.censored(np.minimum(LIFE, 8), event=LIFE < 8))
    assert likelihood.expected_information({"rate": 0.1})[0, 0] == pytest.approx(-2500 * np.expm1(-0.8), rel=0.03)


def test_the_fit_matches_the_sufficient_statistics():
    found = th.fit(th.Gamma(), LIFE).sufficient_statistics()
    assert_allclose(sorted(found["data"]), [np.log(LIFE).mean(), LIFE.mean()])
    assert_allclose(found["fit"], found["data"], rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_default_intervals_are_close_to_the_exact_ones(unit):
    y = TEN * unit
    normal = th.fit(th.Normal(), y)
    assert near(ends(normal, "mu"), stats.t.interval(0.95, 9, y.mean(), stats.sem(y)), 0.01)
    assert near(ends(normal, "sigma"), np.sqrt(10 * y.var() / stats.chi2.ppf([0.975, 0.025], 9)), 0.015)
    tolerance = y.mean() + stats.nct.ppf([0.025, 0.975], 9, special.ndtri(0.99) * 10**0.5) * stats.sem(y)
    assert near(normal.quantile(0.99).conf_int(), tolerance, 0.02)
    assert near(ends(th.fit(th.Exponential(), y), "rate"), stats.gamma.ppf([0.025, 0.975], 10) / y.sum(), 0.002)


def test_regression_intervals_and_p_values_are_students():
    fit, exact = th.fit(th.Normal(), "y ~ x", data={"y": LIFE, "x": X}), stats.linregress(X, LIFE)
    assert near(ends(fit, "mu.x"), stats.t.interval(0.95, 23, exact.slope, exact.stderr), 0.005)
    line = next(line for line in fit.summary().splitlines() if line.startswith("mu.x"))
    assert any(abs(float(word) - exact.pvalue) < 0.004 for word in line.split()[1:] if word[-1].isdigit())


def test_wald_and_one_sided_intervals():
    fit = th.fit(th.Gamma(), LIFE)
    assert ends(fit, "shape", method="wald") == pytest.approx(
        stats.norm.interval(0.95, fit.params["shape"], fit.se["shape"])
    )
    low, high = ends(fit, "shape", level=0.9)
    assert ends(fit, "shape", side="lower") == pytest.approx((low, np.inf), rel=1e-4)
    assert ends(fit, "shape", side="upper") == pytest.approx((0, high), rel=1e-4)


def best_over(function, low, high):
    return -optimize.minimize_scalar(lambda x: -function(x), bounds=(low, high), options={"xatol": 1e-10}).fun


def test_profile_intervals_end_where_the_direct_profile_has_dropped():
    seen, y = LIFE < 10, np.minimum(LIFE, 10)
    fit = th.fit(th.Weibull(), th.censored(y, event=seen))

    def loglik(shape, scale):
        d = stats.weibull_min(shape, scale=scale)
        return np.where(seen, d.logpdf(y), d.logsf(y)).sum()

    mean = fit.derive(lambda t: t["scale"] * special.gamma(1 + 1 / t["shape"]))
    for interval, scale_at in [
        (ends(fit, "scale", method="profile"), lambda value, shape: value),
        (fit.quantile(0.001).conf_int(method="profile"), lambda value, shape: value / (-np.log(0.999)) ** (1 / shape)),
        (mean.conf_int(method="profile"), lambda value, shape: value / special.gamma(1 + 1 / shape)),
    ]:
        for end in interval:
            best = best_over(lambda shape, end=end, scale_at=scale_at: loglik(shape, scale_at(end, shape)), 0.2, 9)
            assert fit.loglik - best == pytest.approx(CUTOFF, abs=2e-3)


def test_intervals_follow_a_transformation():
    fit = th.fit(th.Gamma(), LIFE)
    rate = fit.derive(lambda t: 1 / t["scale"])
    assert rate.se == pytest.approx(fit.se["scale"] / fit.params["scale"] ** 2)
    assert rate.conf_int() == pytest.approx(1 / np.array(ends(fit, "scale"))[::-1], rel=1e-3)
    assert fit.derive(lambda t: t["shape"] * t["scale"]).conf_int() == pytest.approx(
        ends(th.fit(th.GammaMean(), LIFE), "mu"), rel=1e-3
    )


def test_a_users_family_gets_the_same_intervals():
    @th.family(support=(0, np.inf))
    def Own(y, *, shape: th.Positive, scale: th.Positive):
        return np.log(shape / y) + shape * np.log(y / scale) - (y / scale) ** shape

    own, built_in = th.fit(Own(), LIFE), th.fit(th.Weibull(), LIFE)
    assert_allclose(own.conf_int().iloc[:, :2], built_in.conf_int().iloc[:, :2], rtol=1e-4)
    assert own.quantile(0.9).conf_int() == pytest.approx(built_in.quantile(0.9).conf_int(), rel=1e-4)


def test_with_no_support_the_default_is_the_profile():
    found = th.fit(th.family(lambda y, *, mu: -0.5 * (y - mu) ** 2), TEN).conf_int().loc["mu"]
    assert (found.lower, found.upper) == pytest.approx(stats.norm.interval(0.95, TEN.mean(), 0.1**0.5))
    assert found.method == "profile"


@pytest.mark.parametrize(
    "model, y, name, wanted",
    [
        (th.Bernoulli(), [1, 1], "p", (0.025**0.5, 1)),
        (th.Binomial(n=50), [0], "p", (0, 1 - 0.025**0.02)),
        (th.Poisson(), [0, 0, 0], "rate", (0, -np.log(0.025) / 3)),
        (th.Uniform(low=0), [1, 2, 3], "high", (3, 3 / 0.05 ** (1 / 3))),
    ],
)
def test_exact_intervals_on_a_boundary(model, y, name, wanted):
    assert ends(th.fit(model, y), name) == pytest.approx(wanted, rel=1e-3)


def test_an_end_that_does_not_exist_is_infinite():
    y = np.random.default_rng(3).standard_t(8, 60)
    fit = th.fit(th.StudentT(), y)
    assert fit.loglik - th.fit(th.Normal(), y).loglik < CUTOFF
    low, high = ends(fit, "df", method="profile")
    assert high == np.inf
    assert fit.loglik - th.fit(th.StudentT(df=low), y).loglik == pytest.approx(CUTOFF, abs=2e-3)


@pytest.mark.parametrize("rows", [12, 150])
@pytest.mark.parametrize("name", SCALAR_FAMILIES)
def test_every_family_has_intervals_around_its_estimates(name, rows):
    model, truth = to_estimate(name, VALUES[name][0])
    fit = th.fit(model, model(**truth).rvs(rows, seed=1))
    found, estimates = fit.conf_int(), np.array(list(fit.params.values()))
    assert np.all((found.lower <= estimates) & (estimates <= found.upper) & (found.lower < found.upper))
    assert "wald" not in set(found.method)
    quantile = fit.quantile(0.9)
    low, high = quantile.conf_int()
    assert low <= quantile.value <= high
    assert name in fit.summary()


def test_large_fits_use_a_cheaper_method_only_where_it_agrees():
    fit = th.fit(th.Gamma(), th.Gamma(shape=2, scale=1).rvs(600_000, seed=0))
    assert near(ends(fit, "shape"), ends(fit, "shape", method="rstar"), 0.01)


def test_profile_curves_and_surfaces():
    fit = th.fit(th.Normal(), TEN)
    curve, surface = fit.profile("mu"), fit.profile("mu", "sigma", points=7)
    assert_allclose(curve.relative, (1 + (curve.mu - TEN.mean()) ** 2 / TEN.var()) ** -5, rtol=1e-6)
    assert curve.relative.iloc[[0, -1]].max() < np.exp(-CUTOFF)
    assert_allclose(surface.loglik, stats.norm.logpdf(TEN[:, None], surface.mu, surface.sigma).sum(0))


@pytest.mark.parametrize("method", ["parametric", "rows"])
def test_bootstrap_of_a_mean(method):
    fit = th.fit(th.Normal(), LIFE)
    found = fit.bootstrap(3000, method)
    assert found.se["mu"] == pytest.approx(LIFE.std() / 5, rel=0.05)
    assert found.estimates.equals(fit.bootstrap(3000, method).estimates)
    assert not found.estimates.equals(fit.bootstrap(3000, method, seed=1).estimates)


def test_bca_intervals_agree_with_scipy():
    ours = th.fit(th.Exponential(), LIFE).bootstrap(6000, "rows").conf_int().loc["rate"]
    theirs = stats.bootstrap([LIFE], lambda y, axis: 1 / y.mean(axis), n_resamples=6000, rng=0).confidence_interval
    assert near((ours.lower, ours.upper), theirs, 0.04)


def test_a_cluster_bootstrap_keeps_clusters_whole():
    fit = th.fit(th.Normal(), "y", data={"y": np.repeat(LIFE, 4), "id": np.repeat(np.arange(25), 4)})
    assert fit.bootstrap(2000, cluster="id").se["mu"] == pytest.approx(LIFE.std() / 5, rel=0.06)


def test_failed_replicates_are_counted():
    found = th.fit(th.Normal(), [1.0, 2.0, 4.0]).bootstrap(450, "rows")
    assert len(found.estimates) + found.failed["no_mle"] == 450
    assert found.failed["no_mle"] == pytest.approx(50, abs=25)


def test_the_bootstrap_repeats_the_censoring():
    rng = np.random.default_rng(4)
    life, limit = rng.exponential(1, 400), rng.exponential(1, 400)
    for end in (limit, 0.5):
        fit = th.fit(th.Exponential(), th.censored(np.minimum(life, end), event=life <= end))
        assert fit.bootstrap(1500, "parametric").se["rate"] == pytest.approx(fit.se["rate"], rel=0.08)


def test_bias_correction():
    variance = th.fit(th.Normal(), LIFE).derive(lambda t: t["sigma"] ** 2)
    assert variance.bias_corrected().value == pytest.approx(LIFE.var() * (1 + 1 / 25), rel=1e-3)
    assert th.fit(th.Exponential(), LIFE).bias_corrected().params["rate"] == pytest.approx(24 / LIFE.sum(), rel=1e-5)
    assert th.fit(th.Poisson(), [1, 4, 2]).bias_corrected().params["rate"] == pytest.approx(7 / 3)
    assert th.fit(th.Uniform(low=0), LIFE).bias_corrected().params["high"] == pytest.approx(
        LIFE.max() * 1.04, rel=0.005
    )


@pytest.mark.parametrize("options", [dict(level=95), dict(level=0), dict(method="profil"), dict(side="left")])
def test_bad_options(options):
    with pytest.raises(th.ModelError):
        th.fit(th.Normal(), TEN).conf_int(**options)


def test_a_mixed_models_coefficients_share_their_doubt_with_its_extra_zeros():
    rng = np.random.default_rng(3)
    g, x = np.arange(400) % 10, rng.normal(size=400)
    y = rng.poisson(np.exp(-0.3 + 0.2 * x + rng.normal(0, 0.15, 10)[g])) * (rng.random(400) > 0.4)
    for zero in None, "~ x":
        fit = th.fit(th.ZeroInflated(th.Poisson(), zero=zero), "y ~ x + (1 | g)", {"g": g, "x": x, "y": y})
        found, profile = (fit.conf_int(method=method).loc["rate.Intercept"] for method in ("auto", "profile"))
        assert 0.95 < (found.upper - found.lower) / (profile.upper - profile.lower) < 1.3
