"""What someone at a prompt waits for: the fit and its printed table, on both sides."""

import numpy as np
import statsmodels.formula.api as smf
from arch import arch_model
from harness import Peer, Race
from regression import decay, design
from scipy import optimize, special
from structure import fit_garch, fit_linear, fit_markov, garch_data, grouped_data, hmmlearn, markov_data

import thetahat as th


def printed(fit, peers, target):
    def ours():
        str(found := fit())
        return found

    return Race(ours, peers, target)


def statsmodels(fit):
    def run():
        str((result := fit()).summary())
        return result

    return {"statsmodels": Peer(run, lambda result: result.llf)}


def random_slopes():
    data = grouped_data(24)
    peers = statsmodels(lambda: smf.mixedlm("y ~ x + w", data, groups="group", re_formula="~ x").fit(reml=False))
    return printed(lambda: fit_linear(data), peers, 2)


def logistic():
    x, terms, eta, rng = design(400, 7)
    data, formula = x.assign(y=rng.binomial(1, special.expit(eta))), f"y ~ {terms}"
    peers = statsmodels(lambda: smf.logit(formula, data).fit(disp=False))
    return printed(lambda: th.fit(th.Bernoulli(), formula, data=data), peers, 2)


def least_squares():
    x, terms, eta, rng = design(100_000, 20)
    data, formula = x.assign(y=rng.normal(eta)), f"y ~ {terms}"
    return printed(
        lambda: th.fit(th.Normal(), formula, data=data), statsmodels(lambda: smf.ols(formula, data).fit()), 2
    )


def garch():
    y = garch_data(2500)
    return printed(lambda: fit_garch(y), {"arch": Peer(lambda: str(arch_model(y).fit(disp="off").summary()))}, 2)


def markov():
    """hmmlearn climbs once and gives no intervals."""
    y = markov_data(2500)
    return printed(lambda: fit_markov(y), hmmlearn(y[:, None]), 0.1)


def curve():
    """Neither side prints. `curve_fit` is given starts, and thetahat is not."""
    x = np.linspace(0, 10, 60)
    data = {"x": x, "y": np.random.default_rng(0).normal(decay(x, 5, 0.4, 0), 0.3)}
    model = th.Normal(mu=lambda x, *, height, rate: decay(x, height, rate, 0))
    peer = Peer(lambda: optimize.curve_fit(lambda x, height, rate: decay(x, height, rate, 0), x, data["y"], [4, 0.5]))
    return Race(lambda: th.fit(model, "y", data=data), {"curve_fit": peer}, 0.1)


JOBS = {
    "Random slopes, 240 rows, printed": random_slopes,
    "Logistic, 400 rows and 7 columns, printed": logistic,
    "Least squares, 100,000 rows and 20 columns, printed": least_squares,
    "GARCH, 2,500 rows, printed": garch,
    "Three hidden states, 2,500 rows, printed": markov,
    "A curve of two parameters, 60 rows, no starts": curve,
}
