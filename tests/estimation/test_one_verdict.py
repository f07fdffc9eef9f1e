"""Single fits and batches are judged alike, and a limit is a boundary fit only where it is the highest point."""

import numpy as np
import pytest
from scipy import special, stats

import thetahat as th
from thetahat.estimation.verdict import LIMIT, MAXIMUM, RIDGE, UNBOUNDED, UNDECIDED, Evidence, verdict


def test_the_verdict_on_a_batch_is_that_on_each_climb():
    flags = np.random.default_rng(0).random((len(Evidence._fields), 200)) < 0.3
    together = verdict(Evidence(*flags))
    assert together.tolist() == [verdict(Evidence(*each)) for each in flags.T.tolist()]
    assert set(together) == {UNDECIDED, MAXIMUM, LIMIT, RIDGE, UNBOUNDED}


@pytest.mark.parametrize("start", [None, {"mu": 3, "size": 0.075}])
def test_a_limit_that_only_ties_a_ridge_is_no_boundary(start):
    """The rows say only how often the count is zero, which any size can match."""
    y = th.censored([0] * 8, event=[0, 1, 1, 1, 1, 0, 1, 1])
    with pytest.raises(th.NotIdentifiedError):
        th.fit(th.NegativeBinomial(), y, start=start)


def test_nor_is_it_in_a_batch():
    y = th.censored([0] * 16, event=[0, 1, 1, 1, 1, 0, 1, 1] * 2)
    assert set(th.fit_groups(th.NegativeBinomial(), y, by=np.repeat([1, 2], 8))["status"]) == {"not_identified"}


COUNTS = {"y": np.random.default_rng(2).binomial(10, 0.2, 300), "x": np.random.default_rng(0).normal(size=300)}
AT_LIMITS = {
    "zero": lambda **given: th.ZeroInflated(th.Poisson(), **given),
    "size": th.NegativeBinomial,
    "df": th.StudentT,
}


@pytest.mark.parametrize(("name", "link"), [("zero", special.logit), ("size", np.log), ("df", np.log)])
def test_an_intercept_at_its_limit_is_the_plain_boundary_fit(name, link):
    data = COUNTS | {"y": np.random.default_rng(1).random(300)} if name == "df" else COUNTS
    family = AT_LIMITS[name]
    plain, by_formula = (th.fit(family(**given), "y ~ x", data=data) for given in ({}, {name: "~ 1"}))
    assert by_formula.at_boundary == (f"{name}.Intercept",)
    assert by_formula.loglik == pytest.approx(plain.loglik)
    ends = [fit.conf_int().loc[fit.at_boundary[0], ["lower", "upper"]].to_numpy(float) for fit in (plain, by_formula)]
    assert link(ends[0]) == pytest.approx(ends[1], rel=1e-4)


@pytest.mark.parametrize("name", ["size", "df"])
def test_slopes_have_no_effect_at_such_a_limit(name):
    data = COUNTS | {"y": np.random.default_rng(1).random(300)} if name == "df" else COUNTS
    with pytest.raises(th.NoMLEError, match=f"{name} at its limit in every row"):
        th.fit(AT_LIMITS[name](**{name: "~ x"}), "y ~ x", data=data)


def test_and_so_it_is_in_groups_and_sums():
    model, data = AT_LIMITS["zero"](zero="~ 1"), COUNTS | {"g": np.arange(300) % 2}
    table = th.fit_groups(model, "y", data=data, by="g")
    plain = th.fit_groups(AT_LIMITS["zero"](), "y", data=data, by="g")
    assert table["status"].tolist() == plain["status"].tolist() == ["converged", "boundary"]
    assert table["zero.Intercept"].tolist() == pytest.approx(special.logit(plain["zero"]).tolist(), rel=1e-5)
    part = th.Likelihood(model, "y", data=data)
    assert th.fit(part + part).at_boundary == th.fit(part, fixed={"rate": 1.9}).at_boundary == ("zero.Intercept",)


@pytest.mark.parametrize("spread", [0.01, 1])
def test_an_estimate_too_small_for_a_double_is_refused_for_that_reason(spread):
    y = np.random.default_rng(0).normal(2000, spread, 50)
    with pytest.raises(th.DataError, match="nearer origin"):
        th.fit(th.Gompertz(), y)
    assert set(th.fit_groups(th.Gompertz(), y, by=np.arange(50) % 2)["status"]) == {"bad_data"}
    assert th.fit(th.Gompertz(), y - 2000 + 20 * spread).loglik == pytest.approx(th.fit(th.Gumbel(), -y).loglik)


TABLE = np.random.default_rng(0).normal(3, 1, (200, 6)) * np.arange(1, 7)
START = {"rows": np.ones(200), "columns": np.ones(6)}
OVERSPECIFIED = {
    "sum": lambda rows, columns: -((TABLE - rows[:, None] - columns) ** 2).sum() / 2,
    "product": lambda rows, columns: -((TABLE - rows[:, None] * columns) ** 2).sum() / 2,
}


@pytest.mark.parametrize("kind", OVERSPECIFIED)
def test_a_ridge_among_many_parameters(kind):
    with pytest.raises(th.NotIdentifiedError, match="rows"):
        th.maximize(OVERSPECIFIED[kind], START)


def test_a_weak_prior_makes_it_a_peak():
    fit = th.maximize(lambda rows, columns: OVERSPECIFIED["sum"](rows, columns) - 0.01 * columns[0] ** 2, START)
    assert fit.params["columns[1]"] == pytest.approx(0, abs=1e-2)


def test_a_failure_inside_scipy_only_rules_out_that_trial():
    class Fragile(stats.rv_continuous):
        """A gamma whose methods raise at some shapes, as those that integrate or find roots do."""

        def _logpdf(self, x, a):
            if np.any(a > 20):
                raise ValueError("no convergence")
            return stats.gamma.logpdf(x, a)

        def _ppf(self, q, a):
            if np.any(a < 0.2):
                raise ValueError("no convergence")
            return stats.gamma.ppf(q, a)

    y = stats.gamma(3).rvs(60, random_state=0)
    fit = th.fit(th.from_scipy(Fragile(a=0, shapes="a", name="fragile"), loc=0), y)
    assert fit.loglik == pytest.approx(th.fit(th.Gamma(), y).loglik)
