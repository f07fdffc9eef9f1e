"""Random effects in formulas, against the dense normal density, a dense Laplace approximation and differences."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import optimize, special, stats
from truth import assert_is_the_maximum

import thetahat as th


def table(seed=0, rows=150):
    """`plot` is nested in `site`, and both are crossed with `year`."""
    rng = np.random.default_rng(seed)
    plot, year, (x, z) = rng.integers(18, size=rows), rng.integers(7, size=rows), rng.normal(size=(2, rows))
    eta = 0.5 * x + rng.normal(0, 0.7, 18)[plot] + rng.normal(0, 0.9, 6)[plot // 3] + rng.normal(0, 0.6, 7)[year]
    eta += rng.normal(0, 0.5, 18)[plot] * x
    columns = {
        "plot": plot,
        "bed": plot % 3,
        "site": plot // 3,
        "year": year,
        "x": x,
        "z": z,
        "y": rng.normal(eta, 0.6),
    }
    counts = {"count": rng.poisson(np.exp(0.6 * eta)) * (rng.random(rows) < 0.8), "yes": rng.logistic(eta) > 0}
    return pd.DataFrame(columns | counts)


DATA = table()


def same(column, data=DATA):
    return np.equal.outer(*[data[column].to_numpy()] * 2)


def covariance(sigma, site, plot, year):
    return sigma**2 * np.eye(len(DATA)) + site**2 * same("site") + plot**2 * same("plot") + year**2 * same("year")


FORMULA, X = "y ~ x + (1 | site/bed) + (1 | year)", np.column_stack([np.ones(len(DATA)), DATA.x])


def test_nested_and_crossed_effects_are_the_dense_normal_density():
    fit = th.fit(th.Normal(), FORMULA, DATA)
    assert list(fit.params)[3:] == ["mu.sd.site.Intercept", "mu.sd.site:bed.Intercept", "mu.sd.year.Intercept"]
    assert_is_the_maximum(
        fit, lambda a, b, *sds: stats.multivariate_normal(X @ [a, b], covariance(*sds)).logpdf(DATA.y)
    )
    assert "6 of site, 18 of site:bed and 7 of year" in str(fit.summary(method="wald"))


def test_reml_is_the_likelihood_with_the_coefficients_integrated_out():
    def restricted(sds):
        inverse = np.linalg.inv(covariance(*sds))
        information = X.T @ inverse @ X
        beta = np.linalg.solve(information, X.T @ inverse @ DATA.y)
        height = stats.multivariate_normal(X @ beta, covariance(*sds)).logpdf(DATA.y)
        return height - 0.5 * np.linalg.slogdet(information / (2 * np.pi))[1], beta, np.linalg.inv(information)

    fit = th.fit(th.Normal(), FORMULA, DATA, reml=True)
    values = np.array(list(fit.params.values()))
    height, beta, variances = restricted(values[2:])
    assert fit.loglik == approx(height)
    assert_allclose(values[:2], beta, rtol=1e-6)
    assert_allclose(fit.cov[:2, :2], variances, rtol=1e-4)
    assert all(restricted(values[2:] + step)[0] < height for step in np.vstack([np.eye(4), -np.eye(4)]) * 1e-3)


def test_reml_of_a_plain_regression_divides_by_the_residual_degrees_of_freedom():
    squares = np.linalg.lstsq(X, DATA.y)[1].item()
    assert th.fit(th.Normal(), "y ~ x", DATA, reml=True).params["sigma"] ** 2 == approx(squares / (len(X) - 2))


def test_restricted_fits_compare_only_with_the_same_fixed_terms():
    small, large, other = (
        th.fit(th.Normal(), f"y ~ {terms}", DATA, reml=True)
        for terms in ("x + (1 | plot)", "x + (x | plot)", "x + z + (x | plot)")
    )
    assert th.lr_test(small, large).statistic == approx(2 * (large.loglik - small.loglik))
    for pair in ((large, other), (th.fit(th.Normal(), "y ~ x + (1 | plot)", DATA), large)):
        with pytest.raises(th.ModelError, match="restricted"):
            th.lr_test(*pair)
    with pytest.raises(th.ModelError, match="integrates over"):
        th.fit(th.Normal(), "y ~ x + (1 | plot)", DATA, reml=True, fixed={"mu.x": 0})


def test_group_effects_predictions_and_edf_are_dense_conditioning():
    fit = th.fit(th.Normal(), "y ~ x + (1 | site/bed)", DATA)
    a, b, sigma, site, plot = fit.params.values()
    total, shared = covariance(sigma, site, plot, 0), covariance(0, site, plot, 0)
    gain, residuals = np.linalg.solve(total, shared).T, DATA.y - X @ [a, b]
    assert_allclose(fit.predict(), X @ [a, b] + gain @ residuals)
    assert_allclose(fit.predict(what="variance"), sigma**2 + (shared - gain @ shared).diagonal())
    own = fit.group_effects("site").loc[2, "Intercept"]
    assert own == approx(site**2 * (DATA.site == 2) @ np.linalg.solve(total, residuals))
    assert_allclose(fit.predict({"x": [0, 0, 0], "site": [2, 9, None], "bed": [7, 0, 0]}), [a + own, a, a])
    assert "2:1" in fit.group_effects("site:bed").index
    projection = X @ np.linalg.solve(X.T @ np.linalg.solve(total, X), np.linalg.solve(total, X).T)
    assert fit.edf == approx(np.trace(projection + gain @ (np.eye(len(X)) - projection)))
    with pytest.raises(th.ModelError, match="which groups"):
        fit.group_effects()


def test_effects_on_two_parameters_are_the_dense_laplace_approximation():
    model = th.ZeroInflated(th.Poisson(), zero="~ (1 | year)")
    likelihood, y = th.Likelihood(model, "count ~ x + (1 | plot)", DATA), DATA["count"]
    at = dict(zip(likelihood.names, [0.1, 0.3, -1.2, 0.6, 0.5]))

    def minus_log_integrand(u):
        rate, zero = np.exp(0.1 + 0.3 * DATA.x + 0.6 * u[DATA["plot"]]), special.expit(-1.2 + 0.5 * u[18 + DATA.year])
        return 0.5 * u @ u - np.log(zero * (y == 0) + (1 - zero) * stats.poisson.pmf(y, rate)).sum()

    mode, steps = optimize.minimize(minus_log_integrand, np.zeros(25), jac="3-point").x, 1e-3 * np.eye(25)
    single = np.array([[minus_log_integrand(mode + side * step) for step in steps] for side in (1, -1)]).sum(0)
    # Only a plot and a year share rows.
    hessian = np.diag(single - 2 * (height := minus_log_integrand(mode)))
    for i, j in np.ndindex(18, 7):
        both = sum(minus_log_integrand(mode + side * (steps[i] + steps[18 + j])) for side in (1, -1))
        hessian[i, 18 + j] = hessian[18 + j, i] = (both - single[i] - single[18 + j] + 2 * height) / 2
    assert likelihood.loglik(at) == approx(-height - 0.5 * np.linalg.slogdet(hessian / 1e-6)[1], abs=1e-4)


def logistic(x, *, top, rate: th.Positive):
    return top / (1 + np.exp(-rate * x))


@pytest.mark.parametrize(
    ("family", "response", "reml"),
    [
        (th.Bernoulli(), "yes ~ x + (x | plot) + (1 | site) + (z || year)", False),
        (th.Normal(sigma="~ s(z, k=6) + (1 | plot)"), "y ~ s(x, k=6) + (1 | plot)", False),
        (th.Normal(sigma="~ (1 | plot)"), "y ~ (x | plot)", False),
        (th.NegativeBinomial(), "count ~ s(x, z, k=16)", False),
        (th.Poisson(), "count ~ s(x, k=5) + (x | plot) + (1 | year)", True),
        (th.Normal(mu=th.Curve(logistic, top="~ (1 | plot)", rate="~ z + (1 | year)")), "y", False),
    ],
)
def test_the_score_is_the_slope(family, response, reml):
    likelihood = th.fit(family, response, DATA, reml=True).likelihood if reml else th.Likelihood(family, response, DATA)
    at = dict(zip(likelihood.names, np.random.default_rng(1).uniform(0.2, 0.5, len(likelihood.names))))
    slopes = [
        (likelihood.loglik(at | {name: value + 1e-5}) - likelihood.loglik(at | {name: value - 1e-5})) / 2e-5
        for name, value in at.items()
    ]
    assert_allclose(likelihood.score(at), slopes, rtol=1e-5, atol=1e-5)
    assert_allclose(likelihood.scores(at).sum(0), slopes, rtol=1e-5, atol=1e-5)


def test_nested_groups_have_a_score_each_and_crossed_ones_no_sandwich():
    fit = th.fit(th.Poisson(), "count ~ x + (1 | site/bed)", DATA)
    at = dict(zip(fit.params, [0.1, 0.2, 0.5, 0.4]))
    parts = [th.Likelihood(th.Poisson(), "count ~ x + (1 | site/bed)", DATA[DATA.site // 2 == k]) for k in range(3)]
    assert_allclose(fit.likelihood.contributions(at).reshape(3, 2).sum(1), [part.loglik(at) for part in parts])
    with pytest.raises(th.ModelError, match="groups"):
        th.fit(th.Normal(), FORMULA, DATA).robust()


def test_mixed_is_the_same_term_and_takes_labels():
    data = DATA.assign(answer=np.where(DATA.yes, "Y", "N"))
    short, long = (
        th.fit(th.Mixed(th.Bernoulli(), group="plot"), "answer ~ x", data),
        th.fit(th.Bernoulli(), "yes ~ x + (1 | plot)", data),
    )
    assert list(short.params.values()) == approx(list(long.params.values()))


def test_weights_repeat_rows_within_their_groups():
    weighted = th.fit(th.Poisson(), "count ~ x + (1 | plot)", DATA, weights=1 + (DATA.index < 50))
    assert weighted.params == approx(
        th.fit(th.Poisson(), "count ~ x + (1 | plot)", pd.concat([DATA, DATA[:50]])).params
    )


@pytest.mark.parametrize(("origin", "unit"), [(2000, 1), (1e6, 1), (1.7e9, 3600)])
def test_the_origin_of_a_random_slope_changes_nothing(origin, unit):
    plain, moved = (
        th.fit(th.Normal(), "y ~ x + (x | plot)", data) for data in (DATA, DATA.assign(x=origin + unit * DATA.x))
    )
    assert (moved.status, moved.loglik) == ("converged", approx(plain.loglik, abs=1e-6))
    assert moved.se["mu.sd.plot.x"] * unit == approx(plain.se["mu.sd.plot.x"], rel=1e-3)
    assert_allclose(moved.predict(), plain.predict(), atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_singular_covariance_is_a_boundary_that_no_other_start_beats(seed):
    data = table(seed)
    fit, z = (
        th.fit(th.Normal(), "y ~ x + (x * z | year)", data),
        np.column_stack([data.x**0, data.x, data.z, data.x * data.z]),
    )

    def minus_loglik(entries):
        factor = np.zeros((4, 4))
        factor[np.tril_indices(4)] = entries
        root = np.linalg.cholesky(np.eye(len(z)) + (z @ factor) @ (z @ factor).T * same("year", data))
        whitened = np.linalg.solve(root, np.column_stack([z[:, :2], data.y]))
        squares = np.linalg.lstsq(whitened[:, :2], whitened[:, 2])[1].item()
        return np.log(root.diagonal()).sum() + len(z) / 2 * (1 + np.log(2 * np.pi * squares / len(z)))

    assert fit.status == "boundary"
    assert fit.loglik == approx(
        -optimize.minimize(minus_loglik, 0.3 * np.eye(4)[np.tril_indices(4)], tol=1e-4).fun, abs=1e-4
    )


def test_separated_outcomes_have_no_maximum_with_effects_either():
    with pytest.raises(th.NoMLEError, match="separated"):
        th.fit(th.Bernoulli(), "yes ~ x + (1 | plot)", DATA.assign(yes=DATA.x > 0))


def test_too_many_crossed_levels_are_refused_at_once_and_nested_ones_are_not():
    rows = np.arange(66_000)
    data = {"y": np.random.default_rng(0).normal(size=len(rows)), "a": rows // 2, "b": rows % 11_000, "c": rows // 6}
    with pytest.raises(th.ModelError, match="limit is 10,000"):
        th.fit(th.Normal(), "y ~ (1 | a) + (1 | b)", data)
    assert th.fit(th.Normal(), "y ~ (1 | a) + (1 | c)", data).params["sigma"] == approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("family", "formula", "options", "words"),
    [
        (th.Normal(), "y ~ (1 | plot) + (x | plot)", {}, "Two terms"),
        (th.Normal(), "y ~ (1 | log(x))", {}, "name the groups"),
        (th.Normal(), "y ~ (0 | plot)", {}, "no effects"),
        (th.Normal(), "y ~ x", {"nodes": 5}, "random effects"),
        (th.Normal(), "y", {"reml": True}, "a formula"),
        (th.Normal(), "y ~ (1 | plot)", {"sampling_weights": "year"}, "sampling_weights"),
        (th.Poisson(), "count ~ (1 | plot) + (1 | year)", {"nodes": 5}, "one grouping"),
        (th.Laplace(), "y ~ s(x)", {}, "not differentiable"),
        (th.ARMA(1, 0), "y ~ (1 | plot)", {}, "takes no random effects"),
    ],
)
def test_what_has_no_meaning_is_refused(family, formula, options, words):
    with pytest.raises(th.ModelError, match=words):
        th.fit(family, formula, DATA, **options)


def test_reml_cannot_find_the_spread_of_groups_that_are_also_a_fixed_factor():
    rng = np.random.default_rng(0)
    data = {"g": np.repeat(list("abcdef"), 8), "x": rng.normal(size=48), "y": rng.normal(size=48)}
    with pytest.raises(th.NotIdentifiedError, match=r"mu\.sd\.g\.Intercept is not identified"):
        th.fit(th.Normal(), "y ~ x + g + (1 | g)", data, reml=True)
    assert th.fit(th.Normal(), "y ~ x + g + (0 + x | g)", data, reml=True).params["sigma"] > 0


@pytest.mark.parametrize(
    ("family", "terms"),
    [(th.Normal(), "(x | g)"), (th.Poisson(), "(1 | g)"), (th.Poisson(), "s(x) + (1 | g) + (1 | h)")],
)
def test_many_points_and_data_sets_at_once_give_what_each_does_alone(family, terms):
    rng = np.random.default_rng(0)
    g, h, x = np.arange(120) % 12, np.arange(120) // 24, rng.normal(size=120)
    y = rng.poisson(np.exp(1 + np.sin(2 * x) + rng.normal(0, 0.5, 12)[g] * (1 + x / 2) + rng.normal(0, 0.5, 5)[h]))
    fitted = th.fit(family, f"y ~ x + {terms}", {"g": g, "h": h, "x": x, "y": y})._fitted
    sets, problems = fitted.objective.simulated(fitted.point, rng, 3), np.array([2, 0, 2, 1])
    points = fitted.point.clip(-3, 3) + rng.normal(0, 0.2, (4, len(fitted.point)))
    points[1, 0] = np.nan
    together = sets.derivatives(points, problems)
    for k, problem in enumerate(problems):
        for found, alone in zip(together, sets.problem(problem).derivatives(points[[k]])):
            np.testing.assert_allclose(found[k], alone[0], rtol=1e-4, atol=2e-3)
    assert together[0][1] == -np.inf


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize("terms", ["(x | g) + (1 | h)", "s(x) + (1 | g)"])
def test_a_linear_models_curvature_is_the_slope_of_its_gradient_away_from_the_peak(terms, reml):
    rng = np.random.default_rng(1)
    data = {"g": np.arange(90) % 9, "h": np.arange(90) // 18, "x": rng.normal(size=90), "y": rng.normal(size=90)}
    objective = th.fit(
        th.Normal(), f"y ~ x + {terms}", data, weights=rng.integers(1, 3, 90), reml=reml
    )._fitted.objective
    point, steps = rng.normal(0, 0.5, objective.space.size), 1e-5 * np.eye(objective.space.size)
    expected = (objective.gradients(point + steps)[1] - objective.gradients(point - steps)[1]) / 2e-5
    np.testing.assert_allclose(objective.derivatives(point[None])[2][0], expected, rtol=1e-4, atol=1e-3)
