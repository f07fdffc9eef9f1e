"""The numbers behind the explorer."""

import base64
import json

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import thetahat as th
from thetahat.views.explorer.scene import scene_of

RNG = np.random.default_rng(5)
X = RNG.uniform(0, 2, 50)
LIFE = RNG.weibull(1.5, 50) * np.exp(1 + 0.5 * X)
YEAR = np.arange(1971.0, 2021)
NARROW = [3, 4, 4, 5, 3, 5]


@th.family
def Rayleigh(y, *, s: th.Positive):
    return np.log(y) - 2 * np.log(s) - y**2 / (2 * s**2)


def scene(fit, *names):
    """As the page reads it, with an axis for each slider."""
    found = json.loads(json.dumps(scene_of(fit._fitted, names), allow_nan=False))
    shape = [len(slider["values"]) for slider in found["sliders"]]
    for key, value in found.items():
        if isinstance(value, dict) and "bytes" in value:
            found[key] = np.frombuffer(base64.b64decode(value["bytes"]), value["kind"]).reshape(*shape, -1)
    return found


@pytest.mark.parametrize(
    "model, y",
    [
        (Rayleigh, LIFE),
        (th.StudentT(), X),
        (th.SkewNormal(), LIFE),
        (th.Pareto(), LIFE),
        (th.Laplace(), LIFE),
        (th.NegativeBinomial(), np.round(3 * LIFE)),
        (th.Bernoulli(), np.ones(6)),
        (th.Categorical(), np.round(X)),
        (th.Mixture(th.Normal(), k=2), [*X, *(9 + X[:20])]),
        (th.Normal(), 1e9 + X),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_sliders_surround_the_estimate_of_any_family(model, y):
    fit = th.fit(model, y)
    found = scene(fit)
    for slider, index in zip(found["sliders"], found["estimate"]):
        assert slider["values"][index] == fit.params[slider["name"]]
        assert len(slider["values"]) > 15 and np.all(np.diff(slider["values"]) > 0)
    assert (found["relative"].max(), found["relative"][tuple(found["estimate"])]) == approx((1, 1))


def test_an_infinite_estimate_is_put_in_words():
    found = scene(th.fit(th.NegativeBinomial(), NARROW))
    assert "no more than a Poisson's" in found["story"] and "size = ∞" in " ".join(found["notes"])
    assert found["loglik"][:, 0] == approx(stats.poisson.logpmf(NARROW, found["values"]).sum(1))
    assert "parabola" in found


@pytest.mark.parametrize("names", [(), ("size",)])
def test_a_slider_climbs_towards_an_infinite_estimate(names):
    found = scene(th.fit(th.NegativeBinomial(mu=4), NARROW), *names)
    size, relative = found["values"], found["relative"][:, 0]
    limit = stats.poisson.logpmf(NARROW, 4).sum()
    assert relative == approx(np.exp(stats.nbinom.logpmf(NARROW, size, size / (size + 4)).sum(1) - limit))
    assert "estimate" not in found and relative[0] < 0.1 and relative[-1] > 0.8


def test_estimates_that_are_infinite_together_move_together():
    found = scene(th.fit(th.BetaBinomial(n=10), NARROW))
    a = found["values"]
    assert found["loglik"][:, 0] == approx(stats.betabinom.logpmf(NARROW, 10, a, 1.5 * a).sum(1), rel=1e-5)
    assert found["relative"].max() > 0.8


@pytest.mark.parametrize(
    "model, y",
    [
        (th.Poisson(rate="~ year"), np.round(LIFE)),
        (th.Laplace(loc="~ year"), X),
        (th.NegativeBinomial(mu="~ year"), np.round(3 + X)),
        (th.Gamma(), 100 + X),
        (th.Beta(), 0.3 + X / 100),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_sliders_follow_a_narrow_ridge(model, y):
    fit = th.fit(model, y, {"year": YEAR})
    found = scene(fit)
    (i, j), relative, loglik = found["estimate"], found["relative"][..., 0], found["loglik"][..., 0]
    assert found["ridge"] and min((relative[i] > 0.1).sum(), (relative[:, j] > 0.1).sum()) >= 6
    at = dict(fit.params) | dict(zip(fit.params, found["values"][i - 2, j + 3]))
    assert loglik[i - 2, j + 3] == approx(fit.likelihood.loglik(at))
    if "parabola" in found:  # the score is the slope of the curve that the slider follows
        slopes = np.gradient(loglik[i - 2], found["sliders"][1]["values"])
        assert found["score"][i - 2, j + 3, 1] == approx(slopes[j + 3], rel=0.05)


def test_a_censored_rows_likelihood_is_its_shaded_area():
    lower, upper = [1, 2, 2, np.nan, 3.5, 4, 2.5], [1, 3, 3, 1.5, 3.5, 6, 2.5]
    found = scene(th.fit(th.Normal(), th.censored(lower=lower, upper=upper)))
    cell, x = tuple(found["estimate"]), np.array(found["x"])
    areas = [np.trapezoid(found["density"][cell][first:last], x[first:last]) for _, first, last in found["areas"]]
    heights = {height for height, row in zip(found["heights"][cell], found["rows"]) if row["censored"]}
    assert sorted(areas) == approx(sorted(heights), rel=0.01)


def test_no_bar_passes_the_end_that_no_estimate_passes():
    (study,) = scene(th.fit(th.Uniform(low=0), X))["sampling"]["parameters"]
    bars = [sample["likelihood"] for sample in study["samples"]]
    assert all(each["x"][-1] <= X.max() for each in bars)
    assert np.diff(bars[-1]["x"])[0] < np.diff(bars[0]["x"])[0] / 2


def test_a_coins_moments_are_its_maximum_likelihood():
    (study,) = scene(th.fit(th.Bernoulli(), [1, 1, 1, 1, 1, 0, 0]))["sampling"]["parameters"]
    five = study["samples"][0]
    assert five["moments"]["y"] == approx(five["likelihood"]["y"]) and study["moments"] == approx(study["likelihood"])
    assert five["moments"]["y"][-1] * 0.2 == approx((5 / 7) ** 5, abs=0.04)


def test_a_corrected_fit_is_explored_round_its_maximum():
    found = scene(th.fit(th.Normal(), X[:8]).bias_corrected(), "sigma")
    assert found["values"][found["estimate"][0]] == approx(X[:8].std()) and "not corrected" in found["notes"][-1]


def test_the_explorer_refuses_what_it_cannot_show():
    with pytest.raises(th.ModelError, match="one parameter, or two"):
        th.fit(th.StudentT(), X).explore("loc", "scale", "df")
    with pytest.raises(th.ModelError, match="one response"):
        th.fit(th.MultivariateNormal(), np.column_stack([X, LIFE])).explore()
