"""`th.fit_groups` gives each group what `th.fit` gives it alone."""

import numpy as np
import pandas as pd
import pytest

import thetahat as th

RNG = np.random.default_rng(0)
GROUP = RNG.permutation(np.repeat(np.arange(12), np.arange(12) * 3 + 6))
ROWS = len(GROUP)
FRAME = pd.DataFrame(
    {
        "group": GROUP,
        "y": RNG.weibull(1.5, ROWS) * 10.0 ** (GROUP - 6),
        "count": RNG.poisson(RNG.gamma(8, 0.3, ROWS)),
        "x": RNG.normal(size=ROWS),
        "seen": RNG.random(ROWS) < 0.7,
        "times": RNG.integers(1, 4, ROWS),
    }
)


@th.family
def Rayleigh(y, *, s: th.Positive):
    return np.log(y / s**2) - 0.5 * (y / s) ** 2


CASES = {
    "plain": (th.Weibull(), "y", None),
    "weights": (th.Gamma(), "y", "times"),
    "censored": (th.LogNormal(), th.censored("y", event="seen"), None),
    "formula": (th.Weibull(), "y ~ x", None),
    "separation": (th.Bernoulli(), "seen ~ x + times", None),
    "limits": (th.NegativeBinomial(), "count", None),
    "edges": (th.Pareto(), "y", None),
    "kinks": (th.Laplace(), "y", None),
    "several peaks": (th.Cauchy(), "y", None),
    "unbounded": (th.GEV(), "y", None),
    "own family": (Rayleigh(), "y", None),
}


@pytest.mark.parametrize("case", CASES)
def test_each_group_matches_its_own_fit(case):
    model, y, weights = CASES[case]
    table = th.fit_groups(model, y, data=FRAME, by="group", weights=weights)
    for label, rows in FRAME.groupby("group"):
        found = table.loc[label]
        try:
            fit = th.fit(model, y, data=rows, weights=weights)
        except (th.NoMLEError, th.NotIdentifiedError) as error:
            assert found["status"] == error.status
            continue
        assert (found["status"], found["nobs"], found["loglik"]) == (fit.status, fit.nobs, pytest.approx(fit.loglik))
        for name, value in fit.params.items():
            assert found[name] == pytest.approx(value, rel=1e-5, abs=0)
            assert found[f"{name}_se"] == pytest.approx(fit.se[name], rel=1e-3, abs=0, nan_ok=True)


def test_a_bad_group_never_stops_the_rest():
    groups = {"fine": [1, 2, 4], "tied": [3, 3, 3], "negative": [1, -2, 3], "infinite": [1, np.inf], "empty": [np.nan]}
    frame = pd.DataFrame([(label, y) for label, values in groups.items() for y in values], columns=["label", "y"])
    assert th.fit_groups(th.Gamma(), "y", data=frame, by="label")["status"].to_dict() == {
        "fine": "converged",
        "tied": "no_mle",
        **dict.fromkeys(["negative", "infinite", "empty"], "bad_data"),
    }


def test_grouping_by_two_columns():
    table = th.fit_groups(th.Poisson(), "count", data=FRAME, by=["seen", "times"])
    assert table["rate"].to_dict() == pytest.approx(FRAME.groupby(["seen", "times"])["count"].mean().to_dict())
