"""Maxima against an end of the support that several parameters move, and wrappers near their limits."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import thetahat as th

THREE_PARAMETER_PARETOS = [(th.Shifted(th.Pareto()), "shape"), (th.from_scipy(stats.pareto), "b")]


@pytest.mark.parametrize(("model", "shape"), THREE_PARAMETER_PARETOS, ids=["Shifted", "SciPy"])
@pytest.mark.parametrize("rows", [30, 3000])
def test_a_shifted_pareto_is_a_lomax_from_the_lowest_row(model, shape, rows):
    y = stats.pareto(2.6).rvs(rows, random_state=1)
    excess = y - y.min()
    c, _, scale = stats.lomax.fit(excess, floc=0)
    cross = (excess / (scale * (scale + excess))).sum()
    bend = (c + 1) * (excess * (2 * scale + excess) / (scale * (scale + excess)) ** 2).sum() - rows / scale**2
    errors = np.sqrt(np.linalg.inv([[rows / c**2, -cross], [-cross, bend]]).diagonal())
    fit = th.fit(model, y)
    assert fit.status == "boundary"
    assert fit.loglik == pytest.approx(stats.lomax.logpdf(excess, c, 0, scale).sum(), abs=1e-6)
    assert [fit.se[shape], fit.se["scale"]] == pytest.approx(errors, rel=2e-3)


def test_an_error_allows_for_sliding_along_a_curved_constraint():
    y = stats.pareto(2.6).rvs(300, random_state=1)
    bounded = th.fit(th.Shifted(th.Pareto(), shift=th.Param(low=-50)), y)
    assert bounded.se["shape"] == pytest.approx(th.fit(th.Shifted(th.Pareto()), y).se["shape"], rel=0.02)


@pytest.mark.parametrize("rows", [20, 1000])
def test_a_shifted_pareto_has_no_maximum_for_a_light_tail(rows):
    with pytest.raises(th.NoMLEError, match="keeps rising as shape grows"):
        th.fit(th.Shifted(th.Pareto()), 5 + np.random.default_rng(0).weibull(1.3, rows))


@pytest.mark.parametrize("origin", [1e4, 1e7])
@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (th.Shifted(th.Pareto()), stats.pareto(2.6)),
        (th.Shifted(th.Exponential(), shift="~ x"), stats.expon()),
        (th.Uniform(low="~ x", high="~ x"), stats.uniform()),
    ],
    ids=["Pareto", "frontier", "band"],
)
def test_a_constraint_far_from_zero_is_reached_and_its_rows_are_no_outliers(model, truth, origin):
    rng = np.random.default_rng(1)
    x, y = rng.uniform(0, 2, 3000), truth.rvs(3000, random_state=rng)
    near, far = (th.fit(model, "y", data={"x": x, "y": y + shift}) for shift in (0, origin))
    assert far.status == "boundary" and far.loglik == pytest.approx(near.loglik, abs=1e-3)
    for fit in near, far:
        assert np.abs(fit.residuals()).max() < 4.5


def test_a_true_outlier_stays_one_beside_a_constraint():
    y = np.append(np.random.default_rng(0).exponential(size=300), 40)
    fit = th.fit(th.Shifted(th.Exponential(), shift="~ x"), "y", data={"x": np.arange(301) % 7, "y": y})
    assert np.asarray(fit.residuals())[-1] > 7


@pytest.mark.parametrize("rows", [5000, 30_000])
def test_a_frontier_under_many_rows_solves_its_linear_programme(rows):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2, rows)
    y, design = x + rng.exponential(size=rows), np.column_stack([np.ones(rows), x])
    best = optimize.linprog(-design.mean(0), design, y, bounds=(None, None)).x
    fit = th.fit(th.Shifted(th.Exponential(), shift="~ x"), "y", data={"x": x, "y": y})
    assert [fit.params["shift.Intercept"], fit.params["shift.x"]] == pytest.approx(best, abs=1e-7)


def test_a_distribution_cut_off_at_both_ends_reaches_both():
    y = stats.truncexpon(4.7).rvs(300, random_state=0)
    width = np.ptp(y)
    scale = optimize.brentq(lambda s: s - width / np.expm1(width / s) - (y - y.min()).mean(), 0.1, 10)
    fit = th.fit(th.from_scipy(stats.truncexpon), y)
    assert dict(fit.params) == pytest.approx({"b": width / scale, "loc": y.min(), "scale": scale}, rel=1e-5)


def test_a_scale_that_repeats_both_ends_is_not_identified():
    with pytest.raises(th.NotIdentifiedError):
        th.fit(th.from_scipy(stats.loguniform, loc=0), stats.loguniform(0.01, 1.25).rvs(100, random_state=0))


@pytest.mark.parametrize("df", [1e-3, 1e-7])
def test_a_wide_window_with_a_tiny_probability_is_not_taken_for_a_short_one(df):
    model = th.Truncated(th.StudentT(loc=0, scale=df**-0.5, df=df), low=-2, high=9)
    assert integrate.quad(model.pdf, -2, 9)[0] == pytest.approx(1, abs=1e-7)


def test_censored_zeros_do_not_count_as_the_edge_of_the_rest():
    rng = np.random.default_rng(9)
    y = np.where(rng.random(100) < 0.3, 0, 2 + abs(rng.normal(size=100)))
    likelihood = th.Likelihood(th.ZeroInflated(th.SkewNormal()), th.censored(np.minimum(y, 4), event=y < 4))
    at_edge = {"loc": y[y > 0].min() - 1e-9, "scale": 1, "shape": 1e12, "zero": np.mean(y == 0)}
    assert th.fit(likelihood).loglik >= likelihood.loglik(at_edge)


def test_the_centre_of_two_humps_is_found_when_the_median_is_in_one():
    y = stats.dweibull(2.07).rvs(300, random_state=1)
    assert th.fit(th.from_scipy(stats.dweibull), y).loglik >= stats.dweibull(2.07).logpdf(y).sum()
