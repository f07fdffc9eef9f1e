"""Fits of very many rows, which go through bins, against sums over every row."""

import numpy as np
import pytest
from scipy import stats
from truth import assert_is_the_maximum

import thetahat as th
from examples import SCALAR_FAMILIES, VALUES, to_estimate
from thetahat.engine.graph import symbol
from thetahat.engine.kernel import Columns, Kernel
from thetahat.engine.loops import Signature
from thetahat.engine.segments import repeated

ROWS = 60_000


def assert_agrees_with_every_row(model, y, **options):
    """A Likelihood always sums over the rows themselves."""
    fit, exact = th.fit(model, y, **options), th.Likelihood(model, y, **options)
    assert fit.loglik == pytest.approx(exact.loglik(fit.params), abs=1e-7, rel=1e-13)
    for name, error in fit.se.items():
        for share in (-1, -0.1, -0.001, 0.001, 0.1, 1) if error > 0 and not name.startswith("weight") else ():
            assert exact.loglik(fit.params | {name: fit.params[name] + share * error}) < fit.loglik + 1e-7
    return fit


@pytest.mark.parametrize("name", [name for name in SCALAR_FAMILIES if name != "Bernoulli"])
def test_every_family_censored(name):
    rng, values = np.random.default_rng(0), VALUES[name][-1]
    y = getattr(th, name)(**values).rvs(ROWS, seed=rng)
    limits = np.quantile(y, rng.uniform(0.5, 1, ROWS), method="lower")
    assert_agrees_with_every_row(to_estimate(name, values)[0], th.censored(np.minimum(y, limits), event=y <= limits))


@pytest.mark.parametrize("prepare", [np.asarray, np.sort, lambda y: np.ceil(y), lambda y: np.append(y, 1e6)])
def test_sorted_tied_and_outlying_rows(prepare):
    y = prepare(np.random.default_rng(1).weibull(0.8, ROWS) * 5)
    assert_is_the_maximum(th.fit(th.Weibull(), y), lambda shape, scale: stats.weibull_min.logpdf(y, shape, 0, scale))


def test_weights_and_some_intervals():
    rng = np.random.default_rng(2)
    y, wide = rng.logistic(3, 2, ROWS), rng.random(ROWS) < 0.1
    response = th.censored(lower=np.where(wide, np.floor(y), y), upper=np.where(wide, np.floor(y) + 1, y))
    assert_agrees_with_every_row(th.Logistic(), response, weights=rng.integers(1, 5, ROWS))


def test_a_bump_far_narrower_than_a_bin():
    rng = np.random.default_rng(3)
    y = np.where(rng.random(ROWS) < 0.02, rng.normal(9, 0.01, ROWS), rng.exponential(5, ROWS))
    fit = assert_agrees_with_every_row(th.Mixture([th.Exponential(), th.Normal()]), y)
    assert fit.params["sigma[2]"] == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize("rows", [49_999, 50_000, 400_000])
def test_a_line_of_known_place_between_two_nodes(rows):
    rng = np.random.default_rng(1)
    y = rng.permutation(np.append(rng.exponential(30, rows - 300), rng.normal(70, 0.01, 300)))
    fit = assert_agrees_with_every_row(th.Mixture([th.Exponential(), th.Normal(mu=70, sigma=0.01)]), y)
    assert fit.params["weight[2]"] * rows == pytest.approx(300, abs=15)


@pytest.mark.parametrize("place", [60, 70.3, 81.7])
def test_a_window_in_a_users_density(place):
    @th.family
    def Lined(y, *, rate: th.Positive, share: th.Probability):
        return np.log((1 - share) * rate * np.exp(-rate * y) + share * np.where(abs(y - place) < 0.005, 100, 0))

    rng = np.random.default_rng(1)
    y = rng.permutation(np.append(rng.exponential(30, ROWS - 30), rng.uniform(place - 0.005, place + 0.005, 30)))
    assert assert_agrees_with_every_row(Lined(), y).params["share"] * ROWS == pytest.approx(30, abs=7)


def test_a_step_in_a_users_density():
    @th.family
    def Stepped(y, *, rate: th.Positive, lift: th.Positive):
        total = 1 + (lift - 1) * np.exp(-1.2345 * rate)
        return np.log(rate * np.where(y > 1.2345, lift, 1) / total) - rate * y

    assert_agrees_with_every_row(Stepped(), np.random.default_rng(4).gamma(1.3, 1, ROWS))


def test_a_flat_top_between_tied_values_gives_its_middle():
    y = np.repeat(np.arange(40.0), ROWS // 40)
    assert th.fit(th.Laplace(), y).params["loc"] == pytest.approx(19.5)


def test_no_estimate_is_still_explained():
    with pytest.raises(th.NoMLEError, match="right-censored"):
        th.fit(th.Weibull(), th.censored(np.random.default_rng(5).gamma(2, 1, ROWS), event=np.zeros(ROWS, bool)))


def test_threads_change_no_bit(monkeypatch):
    y, found = np.random.default_rng(6).gumbel(size=500_000), []
    for threads in "13":
        monkeypatch.setenv("THETAHAT_THREADS", threads)
        found.append(th.fit(th.Gumbel(), y).to_dict())
    assert found[0] == found[1]


@pytest.mark.parametrize("lanes", [2, 4, 8])
@pytest.mark.parametrize("powers", [1, 8])
def test_a_tally_sums_powers_and_stays_in_its_table(lanes, powers):
    rng = np.random.default_rng(7)
    places, weights = rng.uniform(0, 30, 20_003), rng.random(20_003)
    kernel = Kernel(Signature(rows=(symbol("x"), symbol("w")), columns=("x", "w"), powers=powers), lanes)

    def tally():
        return kernel.tally(np.zeros((1, 0)), Columns([places, weights]), repeated(0, len(places)), 30)

    expected = [np.bincount(places.astype(int), weights * (2 * (places % 1) - 1) ** k) for k in range(powers)]
    np.testing.assert_allclose(tally().T, expected, atol=1e-9)
    places[:4] = np.nan, -1e9, 1e300, 30
    assert tally()[:, 0].sum() == pytest.approx(weights.sum())
    with pytest.raises(ValueError, match="do not match"):
        kernel(np.zeros((1, 0)), Columns([places, weights]), repeated(0, len(places)))
