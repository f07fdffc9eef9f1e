"""One of every kind of model, for the tests that cross them with every operation. A new kind adds a line to MODELS."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import signal, special, stats

import thetahat as th

ROWS = 160


@cache
def table():
    rng, n = np.random.default_rng(7), ROWS
    x, g, state = rng.normal(size=n), np.arange(n) // 8, np.cumsum(rng.random(n) < 0.15) % 2
    u, v = rng.random((2, n))
    nearness = np.exp(-np.hypot(u - u[:, None], v - v[:, None]) / 0.2) + 0.3 * np.eye(n)
    life, effects = 10 * np.exp(0.3 * x) * rng.weibull(1.5, n), rng.normal(size=(2, n // 8))[:, g]
    shocks, variance = rng.normal(size=n), 1.0
    for row in range(n):
        shocks[row] *= variance**0.5
        variance = 0.3 + 0.6 * shocks[row] ** 2
    return pd.DataFrame(
        {
            "x": x, "g": g, "u": u, "v": v, "half": np.arange(n) // (n // 2), "arm": np.tile(list("pqrs"), n // 4),
            "east": u, "flag": x > 0.3, "other_flag": u > 0.5, "trials": rng.integers(5, 9, n), "shocks": shocks,
            "life": np.minimum(life, 15), "failed": life < 15, "line": rng.normal(1 + 2 * x + u),
            "two": rng.normal(6 * state, 1), "also": rng.normal(3 * state + 0.3 * x, 1),
            "count": rng.poisson(np.exp(1.2 + 0.3 * x)) * (rng.random(n) > 0.3), "hits": rng.binomial(5, 0.4, n),
            "yes": rng.random(n) < special.expit(x + 1.5 * effects[0]),
            "score": rng.normal(2 * effects[0] + (1 + effects[1]) * x),
            "label": rng.choice(list("abc"), n), "grade": np.digitize(x + rng.logistic(size=n), [-1, 0.3, 1.5]),
            "wave": rng.laplace(3 * np.sin(2 * x)), "flat": rng.uniform(2, 5, n),
            "series": signal.lfilter([1, 0.4], [1, -0.6], rng.normal(size=n)),
            "walk": np.cumsum(rng.normal(size=n)) + rng.normal(size=n),
            "field": np.linalg.cholesky(nearness) @ rng.normal(size=n),
            **dict(zip(["s1", "s2", "s3"], rng.dirichlet([2, 3, 4], n).T)),
            **dict(zip(["v1", "v2", "v3"], (rng.random((3, n)) < 0.6) & (rng.random(n) < 0.7))),
        }
    )  # fmt: skip


@th.family(support=(0, np.inf))
def Rayleigh(y, *, scale: th.Positive = 5.0):
    return np.log(y / scale**2) - 0.5 * (y / scale) ** 2


@th.recursion(start=0.0)
def Smoothing(level, y, *, gain: th.Probability = 0.5, sigma: th.Positive = 1.0):
    return level + gain * (y - level), -0.5 * ((y - level) / sigma) ** 2 - np.log(sigma)


@th.family(support=(0, np.inf), discrete=True)
def Counts(y, X, *, beta=np.zeros(2), level=0.0):
    return th.Poisson(rate=np.exp(level + X @ beta)).logpdf(y)


@th.family
def Occupancy(seen, *, psi: th.Probability = 0.5, p: th.Probability = np.full(3, 0.5)):
    present = np.log(psi) + np.sum(th.Bernoulli(p=p).logpdf(seen), axis=1)
    return special.logsumexp([present, np.where(seen.any(axis=1), -np.inf, np.log1p(-psi))], axis=0)


@th.recursion(start=0.0)
def Tracking(level, y, *, gain: th.Probability = 0.5, sigma: th.Positive = 1.0):
    return level + gain * (y - level), th.Normal(mu=level, sigma=sigma)


class Case(NamedTuple):
    model: Any
    y: Any
    fix: str  # a parameter to hold at its estimate, and to put a flat prior on
    independent: bool = True  # whether the likelihoods of two halves of the rows add up to that of the whole
    predicts: bool = True  # whether it has a distribution for a new row, whatever came before it


MODELS = {
    "regression": Case(th.Normal(sigma="~ u"), "line ~ scale(x) + arm + poly(u, 2)", "mu.scale(x)"),
    "censored": Case(th.Weibull(scale="~ x"), th.censored("life", event="failed"), "shape"),
    "zero_inflated": Case(th.ZeroInflated(th.Poisson()), "count ~ x + offset(u)", "zero"),
    "truncated": Case(th.Truncated(th.Normal(), low=-6), "line ~ x", "sigma"),
    "binomial": Case(th.Binomial(n="trials", p=th.Linear("~ x", link="probit")), "hits", "p.Intercept"),
    "labels": Case(th.Categorical(), "label", "p[b]"),
    "multinomial": Case(th.Categorical(), "label ~ x", "c.x"),
    "ordinal": Case(th.Ordinal(), "grade ~ x", "cut[2]"),
    "edge": Case(th.Uniform(), "flat", "low"),
    "curve": Case(th.Normal(mu=lambda x, flag, other_flag, *, a, b=1.0: a * (flag + other_flag) + b * x), "line", "b"),
    "own_family": Case(Rayleigh(scale="~ x"), "life", "scale.x"),
    "own_matrix": Case(Counts(X=["x", "u"]), "count", "beta[2]"),
    "own_vector": Case(Occupancy(), ["v1", "v2", "v3"], "p[2]", predicts=False),
    "from_scipy": Case(th.from_scipy(stats.gamma, loc=0), "life", "a"),
    "mixture": Case(th.Mixture(th.Normal(), k=2), "two", "weight[2]"),
    "extended": Case(th.Mixture([th.Normal(mu=0), th.Normal(mu=6)], extended=True), "two", "yield[2]", False),
    "yields": Case(
        th.Mixture([th.Normal(mu=0), th.Normal(mu=6)], yields=[lambda *, s: 50 * s, None]), "two", "s", False
    ),
    "weight_formula": Case(th.Mixture(th.Normal(), k=2, weight="~ x"), "two", "weight[2].x"),
    "spread_by_mean": Case(th.Normal(sigma=lambda mu, *, a, b: np.exp(a + b * mu)), "line ~ x", "b"),
    "vector": Case(th.MultivariateNormal(), "two + also ~ x", "cov[two,also]"),
    "vector_mixture": Case(th.Mixture(th.MultivariateNormal(), k=2), ["two", "also"], "cov[1][two,also]"),
    "shares": Case(th.Dirichlet(), ["s1", "s2", "s3"], "alpha[s2]"),
    "hidden_markov": Case(th.HiddenMarkov(th.Normal(), k=2), "two", "transition[1,2]", False),
    "arma": Case(th.ARMA(2, 1), "series ~ x", "ar[2]", False),
    "garch": Case(th.GARCH(1, 0), "shocks", "alpha[1]", False, False),
    "local_level": Case(th.LocalLevel(), "walk", "sigma_obs", False, False),
    "arima": Case(th.ARIMA(1, 0, 0, seasonal=(0, 1, 1, 4)), "series ~ x", "ar[1]", False, False),
    "structural": Case(th.Structural(season=4), "walk ~ x", "sigma_obs", False, False),
    "heavy_garch": Case(th.GARCH(1, 0, errors=th.StudentT(df=8), asymmetric=True), "shocks", "gamma[1]", False, False),
    "step_family": Case(Tracking, "walk", "gain", False, False),
    "recursion": Case(Smoothing, "walk", "gain", False, False),
    "linear_mixed": Case(th.Mixed(th.Normal(), random="~ 1 + x", group="g"), "score ~ x", "sd.x", False),
    "crossed_smooth": Case(th.Normal(), "score ~ s(line, k=6) + x + (1 | g) + (1 | arm)", "mu.x", False),
    "logistic_mixed": Case(th.Mixed(th.Bernoulli(), group="g"), "yes ~ x", "p.x", False),
    "crossed": Case(th.Normal(), "score ~ x + (1 | g) + (1 | arm)", "mu.sd.g.Intercept", False),
    "smooth": Case(th.Normal(), "wave ~ s(x)", "sigma", False),
    "random_curve": Case(th.Normal(mu=th.Curve(lambda x, *, a, b: a + b * x, a="~ u + (1 | g)")), "score", "b", False),
    "cox": Case(th.Cox("~ x", strata="half"), th.censored("life", event="failed"), "hazard.x", predicts=False),
    "matched": Case(th.ConditionalLogit(group="g"), "yes ~ x", "p.x", predicts=False),
    "field": Case(th.GaussianField(coords=["east", "v"]), "field", "range", False),
}


def likelihood(name, data=None):
    return th.Likelihood(*MODELS[name][:2], data=table() if data is None else data)


@cache
def fitted(name):
    return th.fit(*MODELS[name][:2], data=table())
