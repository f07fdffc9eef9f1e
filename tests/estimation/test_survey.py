"""The highest peak of mixtures and hidden Markov models: never below the truth, a start or a simpler model."""

import io

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.estimation import survey
from thetahat.families import partitions
from thetahat.spec import progress


def two_normals(seed):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(100) < 0.4, rng.normal(0, 1, 100), rng.normal(3, 1, 100))


@pytest.mark.parametrize(
    "rows, inside, width", [(1900, 25, 0.1), (20_000, 100, 0.2), (200_000, 40, 1e-4), (200_000, 50, 0.02)]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_small_bump_on_a_background(rows, inside, width, seed):
    rng = np.random.default_rng(seed)
    place, share = rng.uniform(20, 80), inside / rows
    y = rng.permutation(np.append(rng.exponential(30, rows - inside), rng.normal(place, width, inside)))
    truth = np.log((1 - share) * stats.expon.pdf(y, scale=30) + share * stats.norm.pdf(y, place, width)).sum()
    assert th.fit(th.Mixture([th.Exponential(), th.Normal()]), y).loglik >= truth


@pytest.mark.parametrize("seed, weight, mu, sigma", [(46, 0.147, 3.165, 0.2505), (153, 0.194, 3.071, 0.3725)])
def test_a_narrow_component_inside_a_wide_one(seed, weight, mu, sigma):
    """The plain peak, with one component for each group, is lower."""
    fit = th.fit(th.Mixture(th.Normal(), k=2), two_normals(seed))
    assert [fit.params[f"{name}[2]"] for name in ("weight", "mu", "sigma")] == pytest.approx(
        [weight, mu, sigma], abs=1e-3
    )


def test_a_bump_of_the_users_own_family():
    @th.family
    def Resonance(y, *, mass, width: th.Positive):
        return np.log(width / np.pi) - np.log((y - mass) ** 2 + width**2)

    rng = np.random.default_rng(0)
    y = np.append(rng.exponential(30, 20_000), 47 + 0.02 * rng.standard_cauchy(60).clip(-50, 50))
    assert th.fit(th.Mixture([th.Exponential(), Resonance()]), y).params["mass[2]"] == pytest.approx(47, abs=0.02)


def test_many_clusters():
    rng = np.random.default_rng(0)
    labels = rng.choice(12, 600, p=rng.dirichlet(np.full(12, 5)))
    fit = th.fit(th.Mixture(th.Normal(sigma=1), k=12), rng.normal(8 * labels))
    assert np.mean(fit.states() == labels + 1) > 0.99


@pytest.mark.parametrize("seed", range(4))
def test_never_below_fewer_components_or_independent_states(seed):
    y = np.random.default_rng(seed).gamma(3, 1, 200)
    models = th.Normal(), th.Mixture(th.Normal(), k=2), th.Mixture(th.Normal(), k=3), th.HiddenMarkov(th.Normal(), k=3)
    assert np.all(np.diff([th.fit(model, y).loglik for model in models]) > 0)


@pytest.mark.parametrize("seed", range(3))
def test_three_stages_in_turn(seed):
    stage = np.repeat([0, 1, 2], 40)
    fit = th.fit(th.HiddenMarkov(th.Normal(), k=3), np.random.default_rng(seed).normal(8 * stage))
    assert np.array_equal(fit.states(), stage + 1)


def test_a_sum_is_not_below_its_summands_own_maxima():
    parts = [th.Likelihood(th.Mixture(th.Normal(), k=2), two_normals(seed)) for seed in (46, 153)]
    both = parts[0].renamed(prefix="a.") + parts[1].renamed(prefix="b.")
    assert th.fit(both).loglik == pytest.approx(sum(th.fit(part).loglik for part in parts))


@pytest.mark.parametrize(
    "model, start",
    [
        (th.ZeroInflated(th.Poisson()), {"zero": 0, "rate": 2}),
        (th.Mixture(th.Poisson(), k=2), {"weight[1]": 0.3, "weight[2]": 0.7, "rate[1]": 0, "rate[2]": 3}),
        (th.HiddenMarkov(th.Poisson(), k=2), {"transition[1,1]": 1, "transition[1,2]": 0, "initial[1]": 0}),
    ],
    ids=["zero", "rate", "transition"],
)
def test_a_start_on_a_bound_may_leave_it(model, start):
    y = np.random.default_rng(1).poisson(np.tile(np.repeat([0.5, 5], 20), 4))
    assert th.fit(model, y, start=start).loglik == pytest.approx(th.fit(model, y).loglik)


@pytest.mark.parametrize("fixed", [{"mu[1]": 18}, {"mu[2]": 0, "mu[3]": 18}, {"mu[1]": 12, "mu[4]": 6}])
def test_a_fixed_value_says_which_cluster_a_component_takes(fixed):
    y = np.random.default_rng(0).normal(np.repeat([0, 6, 12, 18], [30, 60, 40, 50]))
    model = th.Mixture(th.Normal(), k=4)
    assert th.fit(model, y, fixed=fixed).loglik > th.fit(model, y).loglik - 4


def test_too_many_components_for_vectors():
    y = np.round(np.random.default_rng(0).normal(np.repeat([0, 2], 30)[:, None], 0.4, (60, 3)), 1)
    fits = [th.fit(th.Mixture(th.MultivariateNormal(), k=k), y) for k in (2, 4)]
    assert fits[1].loglik > fits[0].loglik


def test_the_summary_says_when_the_evidence_is_thin(monkeypatch):
    def summary():
        return th.fit(th.Mixture(th.Normal(), k=2), two_normals(0)).summary(method="wald")

    assert "Only one" not in summary()
    monkeypatch.setattr(survey._Record, "support", lambda self: survey.Support(reached=1, climbs=40, close=2))
    assert "Only one of 40 starts reached this maximum" in summary()


def test_a_higher_peak_found_later_does_not_stop_the_intervals(monkeypatch):
    leaders = survey._Record.leaders
    monkeypatch.setattr(survey._Record, "leaders", lambda self: leaders(self)[1:])
    fit = th.fit(th.Mixture(th.Normal(), k=2), two_normals(46))
    with pytest.warns(RuntimeWarning, match="Fit again with start="):
        table = fit.conf_int(method="profile")
    assert all(table.loc[name, "lower"] < value < table.loc[name, "upper"] for name, value in fit.params.items())


def test_a_long_search_shows_its_steps_on_a_terminal(monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    th.fit(th.Mixture(th.Normal(), k=2), two_normals(0))
    assert "searching" in stream.getvalue()


def test_the_best_runs_against_every_cut():
    values = np.random.default_rng(2).normal(size=12)

    def squares(labels):
        return sum(((values[labels == j] - values[labels == j].mean()) ** 2).sum() for j in range(3))

    every = [np.searchsorted([a, b], np.arange(12), "right") for a in range(1, 11) for b in range(a + 1, 12)]
    assert squares(partitions.runs(values, np.ones(12), 3)) == pytest.approx(min(map(squares, every)))
