"""Cox's model and the conditional logit, against R's survival package and against sums over every risk set."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import thetahat as th
from thetahat.engine.algebra.ranges import Ranges

COX, TIMES = th.Cox("~ x + arm", strata="site", entry="entry"), th.censored("time", event="event")


def table(rows=300):
    rng = np.random.default_rng(0)
    x, index = rng.normal(size=rows), np.arange(rows)
    time = np.ceil(10 * rng.exponential(np.exp(-0.5 * x)))
    return pd.DataFrame(
        dict(
            x=x,
            arm=rng.choice(list("abc"), rows),
            site=rng.integers(3, size=rows),
            time=time,
            event=1 * (rng.random(rows) < 0.7),
            entry=np.floor(0.6 * time * rng.random(rows)),
            weight=rng.uniform(1, 3, rows),
            case=1 * (rng.logistic(size=rows) < x - 1),
            id=index // 3,
            set=index // 6,
        )
    )


@pytest.fixture(scope="module")
def r():
    return json.loads(Path(__file__).with_name("partial_reference.json").read_text())


@pytest.fixture(scope="module")
def fit():
    return th.fit(COX, TIMES, data=table())


@pytest.mark.parametrize("size", [1, 2, 7, 33, 100])
def test_sums_over_ranges_keep_their_digits(size):
    rng = np.random.default_rng(size)
    first, last = rng.integers(size, size=(2, 200))
    inside = (np.arange(size)[:, None] >= first) & (np.arange(size)[:, None] <= last)
    ranges, by_range, by_place = Ranges(first, last, size), 10.0 ** rng.uniform(-99, 99, (200, 3)), rng.random(size)
    assert ranges.by_place(by_range) == approx(inside @ by_range, rel=1e-13, abs=0)
    assert ranges.by_range(by_place) == approx(by_place @ inside, rel=1e-13)


def test_strata_entry_and_ties(fit, r):
    assert (list(fit.params.values()), list(fit.se.values())) == (approx(r["cox"]), approx(r["cox_se"], rel=1e-5))
    assert fit.loglik == approx(r["cox_loglik"], abs=1e-7)
    assert list(fit.ratios()["estimate"]) == approx(list(np.exp(r["cox"])))


def test_robust_errors(fit, r):
    """With 100 clusters, the allowance for there being few is about a percent."""
    assert list(fit.robust(cluster="id").se.values()) == approx(r["clustered"], rel=0.03)
    weighted = th.fit(COX, TIMES, data=table(), sampling_weights="weight")
    assert list(weighted.params.values()) == approx(r["weighted"], rel=1e-5)
    assert list(weighted.se.values()) == approx(r["weighted_se"], rel=1e-4)


def test_weights_count_repeats():
    data = table().assign(repeats=np.arange(300) % 3 + 1)
    weighted, repeated = th.fit(COX, TIMES, data=data, weights="repeats"), data.loc[data.index.repeat(data.repeats)]
    assert weighted.loglik == approx(th.fit(COX, TIMES, data=repeated).loglik, abs=1e-8)


def test_survival_curve(fit, r):
    curve = fit.survival([0, 2, 6, 15, 1e6], at={"x": 0.5, "arm": "b", "site": 1})[["estimate", "se", "lower", "upper"]]
    assert curve.iloc[1:4].to_numpy() == approx(np.array(r["curve"]), rel=1e-5)
    assert list(curve.iloc[0]) == [1, 0, 1, 1] and curve.iloc[-1].isna().all()
    with pytest.raises(th.ModelError, match="site"):
        fit.survival([2], at={"x": 0.5, "arm": "b"})


def test_check_of_proportional_hazards(fit, r):
    assert list(fit.check().table["statistic"]) == approx(r["drift"], rel=1e-5)
    rng = np.random.default_rng(1)
    crossing = dict(x=rng.normal(size=300), arm=(arm := rng.integers(2, size=300)), t=rng.weibull(1 + 2 * arm))
    check = th.fit(th.Cox("~ x + arm"), "t", data=crossing).check()
    assert not check.passed and "effect of arm" in check.verdict


def test_sets_with_any_number_of_cases(r):
    fit = th.fit(th.ConditionalLogit(group="set"), "case ~ x + arm", data=table())
    assert (list(fit.params.values()), list(fit.se.values())) == (
        approx(r["sets"], rel=1e-5),
        approx(r["sets_se"], rel=1e-5),
    )
    assert fit.loglik == approx(r["sets_loglik"], abs=1e-7)
    chances = fit.predict({"x": [0, 1], "arm": ["a", "a"], "set": [7, 7]})
    assert list(chances) == approx(list(1 / (1 + np.exp(np.array([1, -1]) * fit.params["p.x"]))))


@pytest.mark.parametrize(
    "model, response, error, named",
    [
        (th.Cox("~ x + I(time < 4)"), "time", th.NoMLEError, "time < 4"),
        (th.Cox("~ x + I(time < 4)", entry="entry"), "time", th.NoMLEError, "time < 4"),
        (th.ConditionalLogit(group="set"), "case ~ x + I(2 * case)", th.NoMLEError, "case"),
        (th.Cox("~ x + site", strata="site"), TIMES, th.NotIdentifiedError, "hazard.site"),
        (th.ConditionalLogit(group="set"), "case ~ x + set", th.NotIdentifiedError, "p.set"),
        (th.Cox("~ x", entry="time"), TIMES, th.DataError, "before"),
        (th.Cox("~ x"), th.censored(lower="entry", upper="time"), th.DataError, "right-censored"),
        (th.ConditionalLogit(group="set"), "time ~ x", th.DataError, "at most 1"),
    ],
)
def test_no_estimate_is_explained(model, response, error, named):
    with pytest.raises(error, match=named):
        th.fit(model, response, data=table())


def curved(rows=600):
    rng, data = np.random.default_rng(3), table(rows)
    data["u"] = rng.uniform(0, 6, rows)
    effect = np.sin(1.5 * data.u) + 0.5 * data.x
    data["time"] = np.ceil(30 * rng.exponential(np.exp(-effect)))
    utility = effect + rng.gumbel(size=rows)
    return data.assign(
        entry=np.floor(0.3 * data.time * rng.random(rows)), case=utility == utility.groupby(data.id).transform("max")
    )


@pytest.mark.parametrize(
    ("model", "response"),
    [
        (th.Cox("~ s(u) + s(weight) + x", strata="site", entry="entry"), TIMES),
        (th.ConditionalLogit("~ s(u) + x", group="id"), "case"),
    ],
)
def test_the_gradient_with_smooths_matches_differences(model, response):
    objective = th.fit(model, response, data=curved(150))._fitted.objective
    point = objective.starts({}, False).points[0, 0] + 0.1
    steps = 1e-5 * np.eye(len(point))
    expected = (objective.values(point + steps) - objective.values(point - steps)) / 2e-5
    assert objective.derivatives(point[None])[1][0] == approx(expected, rel=1e-6, abs=1e-6)


def test_a_smooth_finds_the_curve_and_is_saved(tmp_path):
    fit, at = th.fit(th.Cox("~ s(u) + x"), TIMES, data=curved()), {"u": np.linspace(0.5, 5.5, 11), "x": np.zeros(11)}
    found = fit.predict(at, what="hazard", interval="confidence")
    errors = np.log(found["estimate"]) - np.sin(1.5 * at["u"])
    assert np.all(abs(errors - errors.mean()) < 3 * found["se"] / found["estimate"]) and errors.std() < 0.15
    fit.save(tmp_path / "fit.json")
    loaded = th.load(tmp_path / "fit.json").predict(at, what="hazard", interval="confidence")
    assert loaded[["estimate", "se"]].to_numpy() == approx(found[["estimate", "se"]].to_numpy(), rel=1e-4)


def test_a_smooth_with_no_spread_is_the_straight_line(fit):
    smooth = th.Cox("~ s(x) + arm", strata="site", entry="entry")
    smooth, at = th.fit(smooth, TIMES, data=table(), fixed={"hazard.sd.s(x)": 0}), dict(x=[1], arm=["b"], site=[0])
    assert smooth.loglik == approx(fit.loglik, abs=1e-7)
    columns = ["estimate", "lower", "upper"]
    assert smooth.survival([3, 9], at=at)[columns].to_numpy() == approx(
        fit.survival([3, 9], at=at)[columns].to_numpy(), rel=1e-4
    )
    assert smooth.check().pvalue == approx(fit.check().pvalue, rel=1e-3)


def test_with_no_columns_the_baseline_is_nelson_and_aalens():
    fit = th.fit(th.Cox(), th.censored([1, 2, 3, 4], event=[1, 0, 1, 1]))
    assert list(fit.survival([1, 3])["estimate"]) == approx(np.exp([-1 / 4, -1 / 4 - 1 / 2]))
