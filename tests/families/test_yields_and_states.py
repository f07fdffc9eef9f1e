"""Yields that are expressions, weights and transitions with formulas, and a spread that follows the mean.

Run as a script, this file prints iminuit's answers for the template fit.
"""

from itertools import product

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

import thetahat as th


def best(loglik, start):
    found = optimize.minimize(lambda values: -loglik(values), start, method="BFGS", options={"gtol": 1e-7})
    return found.x, -found.fun


def test_one_strength_in_two_channels():
    rng, shapes = np.random.default_rng(0), [th.Normal(mu=5, sigma=0.3), th.Uniform(low=0, high=10)]
    masses = [np.r_[rng.normal(5, 0.3, signal), rng.uniform(0, 10, rest)] for signal, rest in ((50, 300), (15, 80))]
    first = th.Mixture(shapes, yields=[lambda *, strength: 40 * strength, th.Param("first")])
    second = th.Mixture(shapes, yields=[lambda *, strength: 10 * strength, 80])
    fit = th.fit(th.Likelihood(first, masses[0]) + th.Likelihood(second, masses[1]))

    def loglik(values):
        yields = [(40 * values[0], values[1]), (10 * values[0], 80)]
        return sum(np.log(s * stats.norm.pdf(y, 5, 0.3) + b / 10).sum() - s - b for y, (s, b) in zip(masses, yields))

    values, height = best(loglik, [1, 300])
    assert (*fit.params.values(), fit.loglik) == approx((*values, height), rel=1e-5)


@pytest.mark.parametrize("domain", [th.Positive, th.Real])
def test_no_signal_gives_an_upper_limit(domain):
    y = np.linspace(0.02, 9.98, 200)
    y = y[abs(y - 5) > 0.1]

    def signal(*, strength: domain):
        return 10 * strength

    shapes = [th.Normal(mu=5, sigma=0.3), th.Uniform(low=0, high=10)]
    fit, plain = th.fit(th.Mixture(shapes, yields=[signal, None]), y), th.fit(th.Mixture(shapes, extended=True), y)
    assert (fit.status, fit.params["strength"]) == ("boundary", approx(0, abs=1e-6))
    limits = [each.conf_int(method="profile", side="upper").upper.iloc[0] for each in (fit, plain)]
    assert 10 * limits[0] == approx(limits[1], rel=2e-3)


@pytest.mark.parametrize(
    "model, advice",
    [
        (lambda: th.Mixture(th.Normal(), k=2, yields=[1]), "list of 2"),
        (lambda: th.Mixture(th.Normal(), k=2, yields=["~ x", None]), "one number for all"),
        (lambda: th.Mixture(th.Normal(), k=2, yields=[lambda x, *, a: a * x, None]), "one number for all"),
        (lambda: th.Mixture(th.Normal(), k=2, weight="x"), "begins with ~"),
        (lambda: th.Mixture(th.Normal(), k=2, weight=th.Linear("~ x", link="probit")), "logit"),
        (lambda: th.HiddenMarkov(th.Normal(), k=2, transition="~ x", initial="stationary"), "stationary"),
        (lambda: th.HiddenMarkov(th.Normal(), k=2, transition=[["~ x", "~ x"], [None, None]]), "baseline"),
        (lambda: th.HiddenMarkov(th.Normal(), k=2, transition="~ gappy"), "gap"),
        (lambda: th.Normal(mu=lambda sigma, *, a: a * sigma, sigma=lambda mu, *, b: b * mu), "depend on each other"),
    ],
)
def test_what_has_no_meaning_is_refused(model, advice):
    x = np.arange(20.0)
    with pytest.raises((th.ModelError, th.DataError), match=advice):
        th.fit(model(), "y", {"x": x, "y": np.sin(x), "gappy": np.where(x == 3, np.nan, x)})


@pytest.mark.parametrize("seed", range(3))
def test_weights_are_a_multinomial_logit(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=400)
    odds = np.column_stack([0 * x, 0.5 + x, -0.3 - x])
    y = rng.normal(5 * (odds + rng.gumbel(size=odds.shape)).argmax(1), 1)
    model = th.Mixture(th.Normal(sigma=1), k=3, weight="~ x")
    fit = th.fit(model, "y", {"x": x, "y": y}, start={"mu[1]": 10, "mu[2]": 0, "mu[3]": 5} if seed else None)

    def logs(values):
        odds = np.column_stack([0 * x, values[0] + values[1] * x, values[2] + values[3] * x])
        return special.log_softmax(odds, axis=1) + stats.norm.logpdf(y[:, None], values[4:])

    values, height = best(lambda values: special.logsumexp(logs(values), axis=1).sum(), [0, 1, 0, -1, 0, 5, 10])
    assert list(fit.params)[:2] == ["weight[2].Intercept", "weight[2].x"]
    assert (*fit.params.values(), fit.loglik) == approx((*values, height), abs=1e-4)
    assert np.asarray(fit.memberships()) == approx(special.softmax(logs(values), axis=1), abs=1e-4)
    assert list(fit.predict({"x": [0]}, what="weight[1]")) == approx([1 / (1 + np.exp(values[[0, 2]]).sum())], abs=1e-5)


def forward(first, chains, densities):
    total, before = 0, np.asarray(first)
    for chain, density in zip(chains, densities):
        joint = before * density
        total, before = total + np.log(joint.sum()), joint / joint.sum() @ chain
    return total


def test_transitions_follow_the_row_that_they_leave():
    rng, states = np.random.default_rng(0), [0]
    x = rng.normal(size=300)
    for now in x[:-1]:
        states.append(states[-1] ^ (rng.random() < special.expit(-1.5 + (1.5, -1)[states[-1]] * now)))
    y = rng.normal(3 * np.array(states), 1)
    model = th.HiddenMarkov(th.Normal(sigma=1), k=2, transition="~ x")
    fit = th.fit(model, "y", {"x": x, "y": y})

    def parts(values, x=x, y=y):
        up, down = special.expit(values[2] + values[3] * x), special.expit(values[4] + values[5] * x)
        return np.array([[1 - up, up], [down, 1 - down]]).transpose(2, 0, 1), stats.norm.pdf(y[:, None], values[:2])

    values, height = best(lambda values: forward([1, 0], *parts(values)), [0, 3, -1.5, 1.5, -1.5, -1])
    assert (*list(fit.params.values())[:6], fit.loglik) == approx((*values, height), abs=1e-4)
    assert list(fit.params)[2:4] == ["transition[1,2].Intercept", "transition[1,2].x"]

    # On a few rows every path can be listed.
    few = {"x": 2 * x[:9], "y": rng.normal(1.5, 1, 9)}
    held = {name: value for name, value in fit.params.items() if not name.startswith("initial")} | {"initial[1]": 0.5}
    short = th.fit(model, "y", few, fixed=held)
    chains, densities = parts(list(held.values()), **few)
    paths, rows = np.array(list(product((0, 1), repeat=9))), np.arange(9)
    chances = densities[rows, paths].prod(1) * chains[rows[:-1], paths[:, :-1], paths[:, 1:]].prod(1)
    assert list(short.states()) == list(paths[chances.argmax()] + 1)
    second = chances @ paths / chances.sum()
    assert np.asarray(short.memberships())[:, 1] == approx(second)
    ahead = np.array([1 - second[-1], second[-1]]) @ chains[-1]
    later = ahead @ parts(list(held.values()), np.array([2.0]))[0][0]
    means = np.array([ahead, later]) @ fit.params["mu"]
    assert list(short.forecast(at={"x": [2.0, 0.0]})["estimate"]) == approx(means)


@pytest.mark.parametrize("formula, at", [("~ x", {"x": [1.0, -1.0]}), ("~ 1", None)])
def test_a_saved_chain_forecasts(formula, at, tmp_path):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=150), "y": rng.normal(4 * (np.cumsum(rng.random(150) < 0.2) % 2))}
    fit = th.fit(th.HiddenMarkov(th.Normal(sigma=1), k=2, transition=formula), "y", data)
    fit.save(tmp_path / "fit.json")
    found, wanted = (list(each.forecast(2, at=at)["estimate"]) for each in (th.load(tmp_path / "fit.json"), fit))
    assert found == approx(wanted)


@pytest.mark.parametrize("means", [(0, 3, 6), (6, 0, 3), (3, 6, 0)])
def test_a_left_to_right_chain(means):
    rng, runs = np.random.default_rng(0), []
    for _ in range(6):
        runs.append(rng.normal(np.repeat(means, rng.integers(5, 15, 3))))
    data = {"y": np.concatenate(runs), "run": np.repeat(range(6), list(map(len, runs)))}
    zeros = dict.fromkeys(["transition[1,3]", "transition[2,1]", "transition[3,1]", "transition[3,2]"], 0)
    fit = th.fit(th.HiddenMarkov(th.Normal(sigma=1), k=3, sequence="run"), "y", data, fixed=zeros | {"initial[1]": 1})

    def loglik(values):
        a, b = special.expit(values[3:])
        chain = np.array([[1 - a, a, 0], [0, 1 - b, b], [0, 0, 1]])
        return sum(forward([1, 0, 0], [chain] * len(run), stats.norm.pdf(run[:, None], values[:3])) for run in runs)

    values, height = best(loglik, [*means, -2, -2])
    assert (*fit.params["mu"], fit.loglik, fit.aic) == approx((*values[:3], height, 10 - 2 * height), abs=1e-4)
    assert np.all(np.diff(np.asarray(fit.states()))[np.diff(data["run"]) == 0] >= 0)
    pattern = [[None, "~ 1", 0], [0, None, "~ 1"], [0, 0, 1]]
    other = th.fit(th.HiddenMarkov(th.Normal(sigma=1), k=3, sequence="run", transition=pattern), "y", data)
    assert (other.params["transition[1,2].Intercept"], other.loglik) == approx((values[3], height), abs=1e-4)


def test_latent_classes_of_a_users_family_of_vectors():
    @th.family
    def Items(y, *, p: th.Probability = np.full(4, 0.5)):
        return np.sum(th.Bernoulli(p=p).logpdf(y), axis=1)

    @th.family
    def Classes(y, *, share: th.Probability = 0.5, p: th.Probability = np.full((2, 4), 0.5)):
        return special.logsumexp(y @ np.log(p).T + (1 - y) @ np.log1p(-p).T, b=[share, 1 - share], axis=1)

    rng = np.random.default_rng(0)
    y = 1 * (rng.random((400, 4)) < np.array([[0.2, 0.1, 0.3, 0.2], [0.9, 0.8, 0.8, 0.7]])[rng.integers(2, size=400)])

    def loglik(values):
        share, p = special.expit(values[0]), special.expit(values[1:]).reshape(2, 4)
        return np.log(stats.bernoulli.pmf(y[:, None], p).prod(2) @ [share, 1 - share]).sum()

    values, height = best(loglik, [0, *[-1] * 4, *[1] * 4])
    mixture = th.fit(th.Mixture(Items(), k=2), y)
    assert (mixture.loglik, th.fit(Classes(), y).loglik) == approx((height, height))
    assert [*mixture.params["p[1]"], *mixture.params["p[2]"]] == approx(special.expit(values[1:]), abs=1e-4)
    assert th.fit(th.HiddenMarkov(Items(), k=2), y).loglik >= height


def test_a_spread_that_follows_the_mean(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 10, 200)
    data = {"x": x, "y": rng.normal(2 + 3 * x, 0.2 * (2 + 3 * x) ** 0.8)}
    fit = th.fit(th.Normal(sigma=lambda mu, *, scale, power: scale * abs(mu) ** power), "y ~ x", data)

    def loglik(values):
        mean = values[0] + values[1] * x
        return stats.norm.logpdf(data["y"], mean, values[2] * abs(mean) ** values[3]).sum()

    values, height = best(loglik, [2, 3, 0.2, 0.8])
    assert (*fit.params.values(), fit.loglik) == approx((*values, height), rel=1e-4)
    fit.save(tmp_path / "fit.json")
    spread = th.load(tmp_path / "fit.json").predict({"x": [0]}, what="sigma")
    assert list(spread) == approx([values[2] * values[0] ** values[3]], rel=1e-4)
    # A column of that name comes first.
    by_column = th.fit(th.Normal(sigma=lambda mu, *, a: a * mu), "y ~ x", data | {"mu": x})
    by_column.save(tmp_path / "column.json")
    for each in (by_column, th.load(tmp_path / "column.json")):
        assert list(each.predict({"x": [1], "mu": [2]}, what="sigma")) == approx([2 * by_column.params["a"]])


BINS = {
    "count": np.array([52, 44, 41, 37, 30, 22, 17, 15]),
    "signal": np.array([0, 0.5, 3, 7, 7, 3, 0.5, 0]),
    "background": np.array([50, 42, 36, 30, 25, 21, 18, 15.0]),
    "shift": np.array([0.08, 0.06, 0.04, 0.02, -0.02, -0.04, -0.06, -0.08]),
}
# For an excess and for a deficit: strength, alpha, the log-likelihood and the 95% upper limit.
IMINUIT = [[0.837628, 0.297853, -22.049022, 1.755747], [0.0, 0.182692, -21.977508, 0.475154]]


def expected(signal, background, shift, *, strength: th.Positive, alpha):
    return strength * signal + background * (1 + shift) ** alpha


DEFICIT = BINS | {"count": np.array([52, 44, 35, 26, 22, 20, 17, 15])}


def by_iminuit(bins):
    from iminuit import Minuit

    def cost(strength, alpha):
        rate = expected(*list(bins.values())[1:], strength=strength, alpha=alpha)
        return -2 * (stats.poisson.logpmf(bins["count"], rate).sum() + stats.norm.logpdf(0, alpha))

    def minimum(strength, fixed):
        search = Minuit(cost, strength=strength, alpha=0)
        search.strategy, search.tol, search.fixed["strength"] = 2, 1e-8, fixed
        return search.migrad()

    top = minimum(1, False)
    top = top if top.values[0] > 0 else minimum(0, True)
    rise = stats.chi2.ppf(0.9, 1)
    limit = optimize.brentq(lambda strength: minimum(strength, True).fval - top.fval - rise, top.values[0], 5)
    return [*top.values, -top.fval / 2, limit]


@pytest.mark.parametrize("bins, answers", list(zip([BINS, DEFICIT], IMINUIT)))
def test_a_template_fit_agrees_with_iminuit(bins, answers):
    measured = th.Likelihood(th.Normal(mu=th.Param("alpha"), sigma=1), [0.0])
    fit = th.fit(th.Likelihood(th.Poisson(rate=expected), "count", bins) + measured)
    limit = fit.conf_int(method="profile", side="upper").loc["strength", "upper"]
    assert [*fit.params.values(), fit.loglik] == approx(answers[:3], rel=1e-5)
    assert limit == approx(answers[3], abs=0.005 * 0.5)  # ends are found to a few thousandths of the error, here 0.5


if __name__ == "__main__":
    print(np.round([by_iminuit(BINS), by_iminuit(DEFICIT)], 6).tolist())
