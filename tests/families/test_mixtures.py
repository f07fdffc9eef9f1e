"""Mixtures, against weighted sums of SciPy's densities and a plain EM search."""

import pickle
from contextlib import suppress

import numpy as np
import pytest
from scipy import special, stats
from truth import assert_is_the_maximum, assert_none_higher, differences

import thetahat as th


def normal_sample(rows=200, weights=(0.35, 0.65), mu=(0, 4), sigma=(1, 1.5), seed=0):
    rng = np.random.default_rng(seed)
    component = rng.choice(len(weights), rows, p=weights)
    return rng.normal(np.take(mu, component), np.take(sigma, component))


def by_component(t, name):
    return np.array([value for key, value in t.items() if key.startswith(f"{name}[")])


def assert_is_the_peak(fit, terms):
    """For two components. `terms` takes the parameters after the weights, and gives each one's likelihood by row."""

    def loglik(weight, *rest):
        return np.log(np.dot([weight, 1 - weight], terms(*rest)))

    point, errors = (np.delete(list(each.values()), 1) for each in (fit.params, fit.se))
    gradient, hessian = differences(loglik, point, 1e-3 * errors)
    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(loglik(*point).sum(), rel=1e-10)
    assert fit.aic == pytest.approx(2 * len(point) - 2 * fit.loglik)
    np.testing.assert_allclose(gradient, 0, atol=1e-6)
    np.testing.assert_allclose(1e-3 * np.sqrt(np.linalg.inv(-hessian).diagonal()), 1, rtol=5e-3)
    joint = np.array(terms(*point[1:])).T * [point[0], 1 - point[0]]
    np.testing.assert_allclose(fit.memberships(), joint / joint.sum(1, keepdims=True), atol=1e-9)
    np.testing.assert_array_equal(fit.states(), joint.argmax(1) + 1)


def best_by_em(y, k, starts=40, steps=300):
    """The highest end of EM runs at which every component is still wide and holds several rows."""
    rng, y = np.random.default_rng(0), y[:, None, None]
    mu, sigma, weight = (
        rng.choice(y.ravel(), (starts, k)),
        np.full((starts, k), y.std() / k),
        np.full((starts, k), 1 / k),
    )
    with np.errstate(all="ignore"):
        for _ in range(steps):
            joint = weight / sigma * np.exp(-0.5 * ((y - mu) / sigma) ** 2) / np.sqrt(2 * np.pi)
            shares = joint / joint.sum(2, keepdims=True)
            weight, mu = shares.mean(0), (shares * y).sum(0) / shares.sum(0)
            sigma = np.sqrt((shares * (y - mu) ** 2).sum(0) / shares.sum(0))
        sound = (sigma.min(1) > 0.1 * sigma.max(1)) & (weight.min(1) * len(y) > 8)
        return np.log(joint.sum(2)).sum(0)[sound].max()


def test_two_normals():
    y = normal_sample()
    fit = th.fit(th.Mixture(th.Normal(), k=2), y)
    assert list(fit.params) == ["weight[1]", "weight[2]", "mu[1]", "sigma[1]", "mu[2]", "sigma[2]"]
    assert_is_the_peak(fit, lambda a, b, c, d: [stats.norm.pdf(y, a, b), stats.norm.pdf(y, c, d)])
    assert "shrinks onto a single value" in str(fit.summary(method="wald"))


@pytest.mark.parametrize("seed", range(4))
def test_no_lower_than_many_runs_of_em(seed):
    y = normal_sample(200, (0.2, 0.5, 0.3), (0, 3, 5), (1, 0.7, 2), seed)
    assert th.fit(th.Mixture(th.Normal(), k=3), y).loglik >= best_by_em(y, 3) - 1e-6


@pytest.mark.parametrize("given", [False, True], ids=["no start", "from the truth"])
def test_a_rare_far_component_in_many_rows_is_found(given):
    y, model = normal_sample(50_000, (0.599, 0.4, 0.001), (0, 3, 12), (1, 1, 1)), th.Mixture(th.Normal(), k=3)
    truth = dict(zip(th.Likelihood(model, y).names, [0.599, 0.4, 0.001, 0, 1, 3, 1, 12, 1]))
    height = np.log(stats.norm.pdf(y[:, None], [0, 3, 12]) @ [0.599, 0.4, 0.001]).sum()
    assert th.fit(model, y, start=truth if given else None).loglik >= height


def test_rival_peaks_are_listed():
    fit = th.fit(th.Mixture(th.Normal(), k=3), normal_sample(60))
    assert "A second local maximum" in str(fit.summary(method="wald"))


def test_components_go_by_increasing_mean_from_any_start():
    fit = th.fit(th.Mixture(th.Normal(), k=2), normal_sample(), start={"mu[1]": 4, "mu[2]": 0})
    assert fit.params["mu[1]"] < fit.params["mu[2]"]
    y = np.random.default_rng(0).exponential(np.repeat([1, 20], 100))
    fit = th.fit(th.Mixture(th.Exponential(), k=2), y)
    assert fit.params["rate[1]"] > fit.params["rate[2]"]


@pytest.mark.parametrize("order", [1, -1])
def test_unlike_components_keep_their_places(order):
    rng = np.random.default_rng(0)
    y = np.append(
        rng.exponential(2, 150), rng.normal(-1, 2, 30).clip(max=-0.1).tolist() + rng.normal(9, 1, 90).tolist()
    )
    fit = th.fit(th.Mixture([th.Exponential(), th.Normal()][::order]), y)

    def terms(*t):
        rate, mu, sigma = t if order == 1 else (t[2], *t[:2])
        return [stats.expon.pdf(y, scale=1 / rate), stats.norm.pdf(y, mu, sigma)][::order]

    assert_is_the_peak(fit, terms)


@pytest.mark.parametrize("seed", range(3))
def test_components_with_a_kink(seed):
    y = normal_sample(seed=seed)
    fit = th.fit(th.Mixture(th.Laplace(), k=2), y)

    def loglik(weight, a, b, c, d):
        return np.log(weight * stats.laplace.pdf(y, a, b) + (1 - weight) * stats.laplace.pdf(y, c, d))

    point = np.delete(list(fit.params.values()), 1)
    assert fit.loglik == pytest.approx(loglik(*point).sum())
    assert_none_higher(fit, loglik, [(0.35, 0, 1, 4, 1)])


def test_surplus_components_on_many_rows_whose_climbs_are_slow():
    rng = np.random.default_rng(6)
    y = rng.normal(size=10_000) + 3 * (rng.random(10_000) < 0.3)
    assert th.fit(th.Mixture(th.Normal(), k=4), y).loglik > th.fit(th.Mixture(th.Normal(), k=2), y).loglik


def test_a_shared_parameter_and_given_weights():
    y = normal_sample()
    fit = th.fit(th.Mixture(th.Normal(sigma=th.Param("sigma")), k=2, weight=[0.65, 0.35]), y)

    def loglik(*values):
        t = dict(zip(fit.params, values))
        return np.log(stats.norm.pdf(y[:, None], by_component(t, "mu"), t["sigma"]) @ [0.65, 0.35])

    assert fit.params["mu[1]"] > fit.params["mu[2]"]
    assert_is_the_maximum(fit, loglik)


def test_counts_with_weights_are_the_repeated_rows():
    y = np.random.default_rng(0).poisson(np.repeat([1.5, 8], [120, 80]))
    values, counts = np.unique(y, return_counts=True)
    fit = th.fit(th.Mixture(th.Poisson(), k=2), y)
    assert_is_the_peak(fit, lambda a, b: [stats.poisson.pmf(y, a), stats.poisson.pmf(y, b)])
    assert th.fit(th.Mixture(th.Poisson(), k=2), values, weights=counts).se == pytest.approx(fit.se, rel=1e-5)


def test_censored_lifetimes():
    life = np.random.default_rng(0).weibull(np.repeat([1.2, 5], 150)) * np.repeat([10, 100], 150)
    y, seen = np.minimum(life, 105), life < 105

    def term(shape, scale):
        return np.where(seen, stats.weibull_min.pdf(y, shape, 0, scale), stats.weibull_min.sf(y, shape, 0, scale))

    fit = th.fit(th.Mixture(th.Weibull(), k=2), th.censored(y, event=seen))
    assert_is_the_peak(fit, lambda *t: [term(*t[:2]), term(*t[2:])])


def test_binned_values():
    lower = np.floor(normal_sample(300))
    fit = th.fit(th.Mixture(th.Normal(), k=2), th.censored(lower=lower, upper=lower + 1))
    assert_is_the_peak(
        fit, lambda *t: [stats.norm.cdf(lower + 1, *own) - stats.norm.cdf(lower, *own) for own in (t[:2], t[2:])]
    )


def test_two_crossing_lines():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 200)
    y = rng.normal(np.where(rng.random(200) < 0.4, 2 * x, 0.5 - x), 0.4)
    fit = th.fit(th.Mixture(th.Normal(), k=2), "y ~ x", data={"y": y, "x": x})
    assert sorted([fit.params["mu[1].x"], fit.params["mu[2].x"]]) == pytest.approx([-1, 2], abs=0.15)
    assert_is_the_peak(fit, lambda *t: [stats.norm.pdf(y, a + b * x, sigma) for a, b, sigma in (t[:3], t[3:])])


@pytest.mark.parametrize("options", [{}, {"support": (-np.inf, np.inf)}], ids=["bare", "with support"])
def test_a_users_family_as_the_components(options):
    @th.family(**options)
    def Bell(y, *, centre, width: th.Positive):
        return -0.5 * ((y - centre) / width) ** 2 - np.log(width * np.sqrt(2 * np.pi))

    y = 50 + 3 * normal_sample()
    ours, theirs = (th.fit(th.Mixture(family, k=2), y) for family in (th.Normal(), Bell()))
    np.testing.assert_allclose(list(theirs.params.values()), list(ours.params.values()), rtol=1e-5)


def test_yields_of_a_signal_and_a_background():
    rng = np.random.default_rng(0)
    y = np.append(rng.normal(5, 0.2, 60), stats.truncexpon.rvs(10 / 4, scale=4, size=500, random_state=rng))
    background = th.Truncated(th.Exponential(), low=0, high=10)
    fit = th.fit(th.Mixture([th.Normal(), background], extended=True), y)

    def loglik(signal, rest, mu, sigma, rate):
        intensity = signal * stats.norm.pdf(y, mu, sigma) + rest * stats.truncexpon.pdf(y, 10 * rate, scale=1 / rate)
        return np.log(intensity).sum() - signal - rest

    assert by_component(fit.params, "yield").sum() == pytest.approx(560)
    assert fit.params["mu[1]"] == pytest.approx(5, abs=0.1)
    assert fit.derive(lambda t: t["yield[1]"] + t["yield[2]"]).se == pytest.approx(np.sqrt(560))
    assert_is_the_maximum(fit, loglik)
    with pytest.raises(th.ModelError, match="number of rows"):
        fit.bootstrap(20)


@pytest.mark.parametrize("mu", [3.1, 5.25, 7.7])
def test_a_faint_signal_in_many_rows_is_found(mu):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.append(rng.normal(mu, 0.08, 600), rng.exponential(4, 100_000)))
    fit = th.fit(th.Mixture([th.Normal(), th.Truncated(th.Exponential(), low=0, high=10)], extended=True), y[y < 10])
    assert (fit.params["mu[1]"], fit.params["sigma[1]"]) == pytest.approx((mu, 0.08), abs=0.05)


def test_the_sandwich_of_yields_allows_for_a_random_total_or_is_refused():
    fit = th.fit(th.Mixture(th.Normal(), k=2, extended=True), normal_sample())
    with suppress(th.ModelError):
        assert fit.robust().derive(lambda t: t["yield[1]"] + t["yield[2]"]).se == pytest.approx(np.sqrt(200), rel=1e-3)


@pytest.mark.parametrize("name", ["weight", "yield"])
def test_an_absent_signal_is_on_a_boundary_with_an_upper_limit(name):
    y = np.random.default_rng(0).uniform(0, 10, 300)
    y = y[abs(y - 5) > 0.2]
    fit = th.fit(th.Mixture([th.Normal(mu=5, sigma=0.2), th.Uniform(low=0, high=10)], extended=name == "yield"), y)
    lower, upper, _ = fit.conf_int().loc[f"{name}[1]"]
    assert (fit.status, fit.params[f"{name}[1]"], lower) == ("boundary", 0, 0)
    assert 0 < upper < (10 if name == "yield" else 0.04)


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e6)])
def test_units_do_not_matter(unit, origin):
    y = normal_sample()
    plain, fit = (th.fit(th.Mixture(th.Normal(), k=2), each) for each in (y, origin + unit * y))
    assert fit.loglik + 200 * np.log(unit) == pytest.approx(plain.loglik, abs=1e-6)
    assert fit.se["sigma[1]"] / unit == pytest.approx(plain.se["sigma[1]"], rel=1e-4)


def test_a_real_narrow_component_is_kept():
    y = normal_sample(200, (0.2, 0.8), (1, 0), (1e-5, 1))
    assert by_component(th.fit(th.Mixture(th.Normal(), k=2), y).params, "sigma").min() == pytest.approx(1e-5, rel=0.4)


def test_a_spike_on_tied_values_is_passed_over():
    y = np.append(normal_sample(), [2.0] * 4)
    assert th.fit(th.Mixture(th.Normal(), k=2), y).loglik == pytest.approx(best_by_em(y, 2), abs=1e-6)


def test_nothing_but_spikes_is_no_estimate():
    with pytest.raises(th.NoMLEError):
        th.fit(th.Mixture(th.Normal(), k=2), [1.0, 2.0] * 10)


def test_a_second_component_that_the_data_do_not_tell_apart():
    with pytest.raises(th.NotIdentifiedError):
        th.fit(th.Mixture(th.Poisson(), k=2), np.random.default_rng(0).binomial(6, 0.5, 200))


def test_the_fitted_distribution():
    fit = th.fit(th.Mixture(th.Normal(), k=2), normal_sample())
    weight, mu, sigma = (by_component(fit.params, name) for name in ("weight", "mu", "sigma"))
    law = fit.distribution()
    assert (law.mean(), law.var()) == pytest.approx((weight @ mu, weight @ (mu**2 + sigma**2) - (weight @ mu) ** 2))
    assert law.logsf(80) == pytest.approx(special.logsumexp(stats.norm.logsf(80, mu, sigma), b=weight))
    assert weight @ stats.norm.cdf(fit.quantile(0.9).value, mu, sigma) == pytest.approx(0.9)
    assert stats.kstest(law.rvs(2000, seed=0), lambda y: stats.norm.cdf(y[:, None], mu, sigma) @ weight).pvalue > 0.01


def test_intervals_bootstrap_and_pickling_keep_the_components_apart():
    fit = th.fit(th.Mixture(th.Normal(), k=2), normal_sample())
    table = fit.conf_int()
    assert table.loc["mu[1]", "upper"] < table.loc["mu[2]", "lower"]
    assert table.loc["weight[1]", "lower"] == pytest.approx(1 - table.loc["weight[2]", "upper"], abs=1e-3)
    assert fit.bootstrap(200).se["mu[1]"] == pytest.approx(fit.se["mu[1]"], rel=0.3)
    assert pickle.loads(pickle.dumps(fit)).memberships().equals(fit.memberships())


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_multivariate_normal_components(unit):
    rng = np.random.default_rng(0)
    y = np.vstack([rng.multivariate_normal([3, 1], [[1, 0.6], [0.6, 1]], 120), rng.normal([0, 2], [1, 0.5], (80, 2))])
    y[:, 1] *= unit
    fit = th.fit(th.Mixture(th.MultivariateNormal(), k=2), ["a", "b"], data={"a": y[:, 0], "b": y[:, 1]})

    def term(a, b, first, both, second):
        covariance = [[first, both / unit], [both / unit, second / unit**2]]
        return stats.multivariate_normal.pdf(y / [1, unit], [a, b / unit], covariance) / unit

    assert fit.params["weight[1]"] == pytest.approx(0.4, abs=0.05)
    assert_is_the_peak(fit, lambda *t: [term(*t[:5]), term(*t[5:])])


@pytest.mark.parametrize(
    "make",
    [
        lambda: th.Mixture(th.Normal()),
        lambda: th.Mixture(th.Normal(), k=21),
        lambda: th.Mixture([th.Normal(), th.Poisson()]),
        lambda: th.Mixture([th.Normal(), th.ARMA(1, 0)]),
        lambda: th.Mixture(th.Normal(), k=2, weight=[0.5, 0.6]),
        lambda: th.Mixture(th.Normal(), k=2, weight=["~ x", "~ 1"]),
        lambda: th.fit(th.Normal(), normal_sample()).memberships(),
    ],
)
def test_bad_specifications_are_refused(make):
    with pytest.raises(th.ModelError):
        make()
