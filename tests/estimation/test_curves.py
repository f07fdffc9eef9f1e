"""Curves in raw units reach their highest peak with no starting values."""

import curve_library
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize

import thetahat as th

YEAR = np.arange(1990, 2020.0)


def growth(year, *, a, b):
    return a * np.exp(b * year)


@pytest.mark.parametrize(("seed", "name"), list(enumerate(curve_library.CURVES)))
def test_everyday_curves_are_not_below_the_truth(seed, name):
    families = list(curve_library.FAMILIES)
    model, data, truth = curve_library.make_case(name, families[seed % len(families)], seed)
    assert th.fit(model, "y", data=data).loglik >= truth


def test_calendar_years_give_the_fit_and_intervals_of_centred_ones():
    data = {"year": YEAR, "y": 50 * np.exp(0.05 * (YEAR - 1990)) + np.random.default_rng(0).normal(0, 5, 30)}
    raw, centred = (th.fit(th.Normal(mu=growth), "y", data=data | {"year": YEAR - shift}) for shift in (0, 2000))
    best = optimize.least_squares(lambda p: data["y"] - p[0] * np.exp(p[1] * (YEAR - 2000)), [80, 0.05], xtol=1e-14)
    assert raw.params["b"] == approx(best.x[1])
    assert np.log(raw.params["a"]) == approx(np.log(best.x[0]) - 2000 * best.x[1])
    ends = [fit.conf_int(method="profile").loc["b", ["lower", "upper"]].tolist() for fit in (raw, centred)]
    assert ends[0] == approx(ends[1], rel=1e-5)
    for name in "ab":
        held = th.fit(th.Normal(mu=growth), "y", data=data, fixed={name: raw.params[name]})
        assert held.loglik == approx(raw.loglik)


def test_a_sine_of_many_cycles_has_its_lowest_frequency_and_a_positive_height():
    t = np.linspace(0, 100, 300)
    data = {"t": t, "y": 2 * np.sin(4.1 * t + 0.4) + 1 + np.random.default_rng(0).normal(0, 0.3, 300)}
    fit = th.fit(th.Normal(mu=lambda t, *, a, w, p, c: a * np.sin(w * t + p) + c), "y", data=data)
    assert [fit.params[name] for name in "awc"] == approx([2, 4.1, 1], abs=0.06)


def test_each_group_finds_its_own_frequency():
    cases = [curve_library.make_case("sine", "Normal", seed) for seed in range(8)]
    table = pd.concat([pd.DataFrame(data).assign(g=k) for k, (_, data, _) in enumerate(cases)], ignore_index=True)
    assert all(th.fit_groups(cases[0][0], "y", data=table, by="g")["loglik"] >= [truth for *_, truth in cases])


def test_a_curve_for_the_spread_as_well():
    rng, x = np.random.default_rng(1), np.geomspace(1e3, 1e6, 200)
    truth = th.Normal(mu=3e-2 * x**0.7, sigma=1e-4 * x)
    model = th.Normal(mu=lambda x, *, a, b: a * x**b, sigma=lambda x, *, c, d: c * x**d)
    y = rng.normal(3e-2 * x**0.7, 1e-4 * x)
    assert th.fit(model, "y", data={"x": x, "y": y}).loglik >= truth.logpdf(y).sum()


def test_a_logistic_curve_for_a_share_of_unequal_trials():
    rng, dose = np.random.default_rng(2), np.geomspace(1e-9, 1e-5, 24)
    n, share = rng.integers(5, 400, 24), 0.1 + 0.7 / (1 + (2e-7 / dose) ** 1.5)
    model = th.Binomial(n="n", p=lambda dose, *, low, high, mid, h: low + (high - low) / (1 + (mid / dose) ** h))
    y = rng.binomial(n, share)
    assert th.fit(model, "y", data={"dose": dose, "n": n, "y": y}).loglik >= th.Binomial(n=n, p=share).logpdf(y).sum()
