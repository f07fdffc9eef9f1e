"""Hidden Markov models, against sums over every path of states."""

import pickle
from contextlib import suppress
from itertools import product

import numpy as np
import pytest
from scipy import special, stats
from sweep_models import make_case
from truth import differences

import thetahat as th

CHAIN = np.array([[0.85, 0.15], [0.25, 0.75]])
THREE = np.array([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.25, 0.15, 0.6]])


def path_of(rows, chain=CHAIN, seed=0):
    rng, states = np.random.default_rng(seed), [0]
    for _ in range(rows - 1):
        states.append(rng.choice(len(chain), p=chain[states[-1]]))
    return np.array(states)


def normal_series(rows, chain=CHAIN, seed=0):
    return np.random.default_rng(seed + 100).normal(3.0 * path_of(rows, chain, seed))


def by_state(t, name):
    return np.array([value for key, value in t.items() if key.startswith(f"{name}[")])


def chain_of(t):
    """The initial distribution and the transition matrix."""
    entries = by_state(t, "transition")
    chain = entries.reshape(round(len(entries) ** 0.5), -1)
    return by_state(t, "initial") if "initial[1]" in t else np.linalg.matrix_power(chain, 4096)[0], chain


def normal_densities(y, t):
    """Rows x states. A gap is equally likely in every state."""
    return np.nan_to_num(stats.norm.pdf(y[:, None], by_state(t, "mu"), by_state(t, "sigma")), nan=1.0)


def all_paths(densities, initial, chain):
    """Every path, and its probability jointly with the data."""
    paths = np.array(list(product(range(len(chain)), repeat=len(densities))))
    moves = chain[paths[:, :-1], paths[:, 1:]].prod(1)
    return paths, initial[paths[:, 0]] * moves * densities[np.arange(len(densities)), paths].prod(1)


def forward(densities, initial, chain):
    """The log-likelihood, and the probabilities of the state after the last row."""
    total, shares = 0.0, initial
    for line in densities:
        total, shares = total + np.log(shares @ line), (shares * line / (shares @ line)) @ chain
    return total, shares


def values_for(chain, **emissions):
    values = {f"{name}[{j}]": value for name, each in emissions.items() for j, value in enumerate(each, 1)}
    return values | {f"transition[{i + 1},{j + 1}]": value for (i, j), value in np.ndenumerate(chain)}


@pytest.mark.parametrize("initial", [(), (0.2, 0.5, 0.3)], ids=["stationary", "free"])
def test_the_likelihood_sums_every_path(initial):
    y = normal_series(8, THREE)
    y[[0, 4]] = np.nan
    t = values_for(THREE, mu=(0, 2, 5), sigma=(1, 2, 1.5), initial=initial)
    likelihood = th.Likelihood(th.HiddenMarkov(th.Normal(), k=3, initial="free" if initial else "stationary"), y)
    assert likelihood.loglik(t) == pytest.approx(np.log(all_paths(normal_densities(y, t), *chain_of(t))[1].sum()))


def test_the_score_is_the_slope_along_the_simplex():
    y = normal_series(30)
    likelihood = th.Likelihood(th.HiddenMarkov(th.Normal(), k=2, initial="stationary"), y)

    def values(mu, sigma, leave):
        return values_for(np.array([[1 - leave, leave], [0.3, 0.7]]), mu=(mu, 2), sigma=(1, sigma))

    def loglik(*point):
        return forward(normal_densities(y, values(*point)), *chain_of(values(*point)))[0]

    point = np.array([0.4, 1.3, 0.2])
    score = dict(zip(likelihood.names, likelihood.score(values(*point))))
    found = [score["mu[1]"], score["sigma[2]"], score["transition[1,2]"] - score["transition[1,1]"]]
    np.testing.assert_allclose(found, differences(loglik, point, np.full(3, 1e-5))[0] / 1e-5, rtol=1e-6)


def test_the_estimate_is_a_peak_with_the_right_standard_errors():
    y = normal_series(200)
    fit = th.fit(th.HiddenMarkov(th.Normal(), k=2, initial="stationary"), y)
    names = ["mu[1]", "mu[2]", "sigma[1]", "sigma[2]", "transition[1,2]", "transition[2,1]"]

    def loglik(a, b, c, d, leave, back):
        t = values_for(np.array([[1 - leave, leave], [back, 1 - back]]), mu=(a, b), sigma=(c, d))
        return forward(normal_densities(y, t), *chain_of(t))[0]

    point, errors = (np.array([each[name] for name in names]) for each in (fit.params, fit.se))
    gradient, hessian = differences(loglik, point, 1e-3 * errors)
    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(loglik(*point))
    assert fit.aic == pytest.approx(12 - 2 * fit.loglik)
    np.testing.assert_allclose(gradient, 0, atol=1e-6)
    np.testing.assert_allclose(1e-3 * np.sqrt(np.linalg.inv(-hessian).diagonal()), 1, rtol=1e-3)


@pytest.mark.parametrize("initial", ["free", "stationary"])
def test_states_and_their_probabilities_in_interleaved_sequences_with_gaps(initial):
    y = np.column_stack([normal_series(8, seed=seed)[::-1] for seed in range(25)]).ravel()
    y[[0, 30, 55, 199]] = np.nan
    who = np.tile([f"s{k}" for k in range(25)], 8)
    fit = th.fit(th.HiddenMarkov(th.Normal(), k=2, initial=initial, sequence="who"), "y", data={"y": y, "who": who})
    total, shares, best, seen = 0, np.empty((200, 2)), np.empty(200, int), ~np.isnan(y)
    for own in (who == label for label in set(who)):
        paths, chances = all_paths(normal_densities(y[own], fit.params), *chain_of(fit.params))
        total, best[own] = total + np.log(chances.sum()), paths[chances.argmax()] + 1
        shares[own] = np.einsum("p,ptj->tj", chances / chances.sum(), np.eye(2)[paths])
    assert (fit.status, fit.nobs) == ("converged", 196)
    assert fit.loglik == pytest.approx(total)
    np.testing.assert_allclose(fit.memberships(), shares[seen], atol=1e-10)
    assert fit.states().to_dict() == dict(zip(np.flatnonzero(seen), best[seen]))


def test_one_sequence_starts_in_one_sure_state():
    y = normal_series(150, THREE)
    fit = th.fit(th.HiddenMarkov(th.Normal(), k=3), y)
    initial, chain = chain_of(fit.params)
    assert sorted(initial) == [0, 0, 1]
    assert np.all(np.diff(by_state(fit.params, "mu")) > 0)
    heights = [forward(normal_densities(y, fit.params), first, chain)[0] for first in np.eye(3)]
    assert fit.loglik == pytest.approx(max(heights))


def test_a_transition_that_never_happens_is_on_a_boundary():
    y = np.random.default_rng(0).normal(6.0 * path_of(120, np.array([[0.6, 0.4], [1, 0]])))
    fit = th.fit(th.HiddenMarkov(th.Normal(), k=2, initial="stationary"), y)
    assert (fit.status, set(fit.at_boundary)) == ("boundary", {"transition[2,1]", "transition[2,2]"})
    assert fit.params["transition[2,2]"] == 0
    assert np.isnan(fit.se["transition[2,2]"])
    table = fit.conf_int()
    lower, upper, _ = table.loc["transition[2,2]"]
    assert lower == 0 < upper < 0.12
    assert table.loc["transition[2,1]", "lower"] == pytest.approx(1 - upper, abs=1e-3)


def test_a_single_change_is_a_state_that_is_never_left():
    y = np.random.default_rng(0).poisson(np.repeat([12, 3], 40))
    fit = th.fit(th.HiddenMarkov(th.Poisson(), k=2), y)
    assert fit.params["transition[1,1]"] == 1
    assert list(fit.states()) == [2] * 40 + [1] * 40


def test_forecasts_follow_the_chain():
    y = normal_series(150)
    fit = th.fit(th.HiddenMarkov(th.Normal(), k=2), y)
    (initial, chain), mu, sigma = chain_of(fit.params), by_state(fit.params, "mu"), by_state(fit.params, "sigma")
    shares = forward(normal_densities(y, fit.params), initial, chain)[1]
    for step in fit.forecast(3).itertuples():
        assert (step.estimate, step.sd**2) == pytest.approx(
            (shares @ mu, shares @ (mu**2 + sigma**2) - (shares @ mu) ** 2)
        )
        below, within = stats.norm.cdf([[step.lower], [step.upper]], mu, sigma) @ shares
        assert 0.015 < below < 0.027 and 0.015 < 1 - within < 0.027  # a little wider, for the estimates' error
        shares = shares @ chain


def test_a_forecast_never_continues_the_wrong_sequence():
    y = normal_series(200)
    fit = th.fit(th.HiddenMarkov(th.Normal(), k=2, sequence="who"), "y", data={"y": y, "who": np.arange(200) // 50})
    first, *_, last = (
        forward(normal_densities(own, fit.params), *chain_of(fit.params))[1] @ by_state(fit.params, "mu")
        for own in y.reshape(4, 50)
    )
    assert fit.forecast(1)["estimate"].item() == pytest.approx(last)
    with suppress(th.ModelError):
        assert fit.forecast(at={"who": [0]})["estimate"].item() == pytest.approx(first)


def test_simulated_series_have_the_fitted_persistence():
    fit = th.fit(th.HiddenMarkov(th.Normal(), k=2, initial="stationary"), normal_series(150))
    (shares, chain), mu, drawn = chain_of(fit.params), by_state(fit.params, "mu"), fit.simulate(reps=300, seed=0)
    assert drawn.mean() == pytest.approx(shares @ mu, abs=0.06)
    assert (drawn[:, 1:] * drawn[:, :-1]).mean() == pytest.approx((shares * mu) @ chain @ mu, rel=0.06)


def test_emissions_with_a_formula():
    x = np.random.default_rng(1).normal(size=200)
    y = np.random.default_rng(2).poisson(np.exp(np.where(path_of(200), 2.5 - 0.3 * x, 0.5 + 0.4 * x)))
    fit = th.fit(th.HiddenMarkov(th.Poisson(), k=2), "y ~ x", data={"y": y, "x": x})
    a, b = by_state(fit.params, "rate").reshape(2, 2).T
    np.testing.assert_allclose([a, b], [[0.5, 2.5], [0.4, -0.3]], atol=0.2)
    densities = stats.poisson.pmf(y[:, None], np.exp(a + b * x[:, None]))
    assert fit.loglik == pytest.approx(forward(densities, *chain_of(fit.params))[0])


def test_censored_emissions():
    y = normal_series(200)
    fit = th.fit(th.HiddenMarkov(th.Normal(), k=2), th.censored(np.minimum(y, 3.5), event=y < 3.5))
    above = stats.norm.sf(3.5, by_state(fit.params, "mu"), by_state(fit.params, "sigma"))
    densities = np.where(y[:, None] < 3.5, normal_densities(y, fit.params), above)
    assert fit.loglik == pytest.approx(forward(densities, *chain_of(fit.params))[0])
    np.testing.assert_allclose(by_state(fit.params, "mu"), [0, 3], atol=0.4)


def test_a_users_family_as_the_emission():
    @th.family
    def Counts(y, *, rate: th.Positive):
        return y * np.log(rate) - rate - special.gammaln(y + 1)

    y = np.random.default_rng(1).poisson(np.array([2, 9])[path_of(150)])
    ours, theirs = (th.fit(th.HiddenMarkov(family, k=2), y) for family in (th.Poisson(), Counts()))
    assert theirs.params == pytest.approx(ours.params, rel=1e-5)


def test_categorical_emissions():
    rng, chances = np.random.default_rng(1), np.array([[0.8, 0.15, 0.05], [0.05, 0.25, 0.7]])
    codes = np.array([rng.choice(3, p=chances[state]) for state in path_of(400)])
    labels = np.array(["a", "b", "c"])[codes]
    fit = th.fit(th.HiddenMarkov(th.Categorical(), k=2), labels)
    assert fit.loglik >= forward(chances.T[codes], np.array([1, 0]), CHAIN)[0]
    with suppress(th.ModelError):
        assert "sd" not in fit.forecast(2)  # labels have no mean or deviation


def test_a_far_outlier_does_not_underflow():
    y, t = np.array([0.1, 3.2, 500.0, 2.9]), values_for(CHAIN, mu=(0, 3), sigma=(1, 1), initial=(0.5, 0.5))
    logs = stats.norm.logpdf(y[:, None], [0, 3])
    expected = forward(np.exp(logs - logs.max(1, keepdims=True)), *chain_of(t))[0] + logs.max(1).sum()
    assert th.Likelihood(th.HiddenMarkov(th.Normal(), k=2), y).loglik(t) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e6)])
def test_units_do_not_matter(unit, origin):
    y = normal_series(150)
    plain, fit = (th.fit(th.HiddenMarkov(th.Normal(), k=2), each) for each in (y, origin + unit * y))
    assert fit.loglik + 150 * np.log(unit) == pytest.approx(plain.loglik, abs=1e-6)
    assert fit.se["mu[1]"] / unit == pytest.approx(plain.se["mu[1]"], rel=1e-4)


def test_resampling_respects_the_order_and_a_fit_pickles():
    fit = th.fit(th.HiddenMarkov(th.Normal(), k=2), normal_series(150))
    with pytest.raises(th.ModelError, match="order of the rows"):
        fit.bootstrap(20, "rows")
    assert fit.bootstrap(60).se["mu[2]"] == pytest.approx(fit.se["mu[2]"], rel=0.4)
    assert pickle.loads(pickle.dumps(fit)).states().equals(fit.states())


@pytest.mark.parametrize("options", [dict(k=9), dict(k=1), dict(), dict(k=2, initial="steady"), dict(k=2, sequence=3)])
def test_bad_specifications_are_refused(options):
    with pytest.raises(th.ModelError):
        th.HiddenMarkov(th.Normal(), **options)


def test_a_long_series_ends_on_the_exact_likelihood():
    y = normal_series(40_001)
    fit = th.fit(th.HiddenMarkov(th.Normal(), k=2), y)
    assert fit.loglik == pytest.approx(forward(normal_densities(y, fit.params), *chain_of(fit.params))[0], abs=1e-6)
    score = fit.likelihood.score(fit.params)
    assert abs(score[fit.likelihood.names.index("mu[1]")]) * fit.se["mu[1]"] < 1e-4


@pytest.mark.parametrize("seed", [700131, 700243, 700348])
def test_a_few_rows_that_happen_to_lie_on_a_line_are_no_regime(seed):
    case = make_case("switching", seed, 10**6)
    fit = th.fit(case.model, case.y, case.data)
    fit.conf_int()  # which warns if it finds a higher maximum
    assert min(fit.params["sigma[1]"], fit.params["sigma[2]"]) > 0.05
