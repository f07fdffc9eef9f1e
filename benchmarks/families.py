"""Every family at 200 and a million rows, plain and right-censored, beside SciPy and surpyval; and `th.compare`."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import surpyval
from harness import Check, Peer, Race, best_time, in_new_process
from scipy import stats

import thetahat as th

# The tests' tables of parameter values and of SciPy's names serve here too.
sys.path.append(str(Path(__file__).parents[1] / "tests"))
from sweep import PEERS

from examples import SCALAR_FAMILIES, VALUES, to_estimate

SIZES = {"200 rows": 200, "a million rows": 1_000_000}
# Without censoring these need only a few sums, so no peer has to iterate over the rows and there is no target.
CLOSED_FORMS = {
    "Normal", "LogNormal", "Laplace", "VonMises", "Exponential", "Gamma", "GammaMean", "Pareto", "InverseGaussian",
    "Beta", "BetaMean", "Uniform", "Bernoulli", "Binomial", "Poisson", "Geometric",
}  # fmt: skip
SURPYVAL_NAMES = {"Gumbel": "GumbelLEV", "GammaMean": "Gamma", "BetaMean": "Beta"}
SURPYVAL = {
    "Normal", "LogNormal", "Logistic", "Exponential", "Gamma", "Weibull", "LogLogistic", "Beta", "Uniform",
    "InverseGaussian", "Poisson", "Geometric", "NegativeBinomial", *SURPYVAL_NAMES,
}  # fmt: skip
# scipy.stats.fit is SciPy's only fit for counts, and needs bounds.
DISCRETE = {
    "Bernoulli": (stats.bernoulli, {}),
    "Binomial": (stats.binom, {"n": (12, 12)}),
    "BetaBinomial": (stats.betabinom, {"n": (15, 15), "a": (0.01, 50), "b": (0.01, 50)}),
    "Poisson": (stats.poisson, {"mu": (0.01, 50)}),
    "NegativeBinomial": (stats.nbinom, {"n": (1, 50)}),
    "Geometric": (stats.geom, {}),
}


def scipy_peer(name, y, observed):
    if name in DISCRETE:
        distribution, bounds = DISCRETE[name]
        return Peer(lambda: stats.fit(distribution, y, bounds), lambda found: -found.nllf()) if observed.all() else None
    if name not in PEERS:
        return None
    distribution, fixed = getattr(stats, PEERS[name][0]), PEERS[name][1]
    data = y if observed.all() else stats.CensoredData(y[observed], right=y[~observed])

    def loglik(estimate):
        return distribution.logpdf(y[observed], *estimate).sum() + distribution.logsf(y[~observed], *estimate).sum()

    return Peer(lambda: distribution.fit(data, **fixed), loglik)


def surpyval_peer(name, y, observed):
    if name not in SURPYVAL:
        return None
    values = y + (name == "NegativeBinomial")  # surpyval counts from 1
    flags = None if observed.all() else 1 - observed
    fitter = getattr(surpyval, SURPYVAL_NAMES.get(name, name))
    return Peer(lambda: fitter.fit(values, c=flags), lambda model: -model.neg_ll())


def one_family(name, rows, censored):
    values, rng = VALUES[name][0], np.random.default_rng(0)
    truth, model = getattr(th, name)(**values), to_estimate(name, values)[0]
    y = response = truth.rvs(rows, seed=rng)
    observed = np.ones(rows, bool)
    if censored:
        limit = np.quantile(y, rng.uniform(0.5, 1, rows), method="lower")  # about a quarter of the rows are censored
        observed, y = y <= limit, np.minimum(y, limit)
        response = th.censored(y, event=observed)
    peers = {"SciPy": scipy_peer(name, y, observed), "surpyval": surpyval_peer(name, y, observed)}
    target = None if name in CLOSED_FORMS and not censored else 2 if rows == 200 else 20
    return Race(lambda: th.fit(model, response), {key: peer for key, peer in peers.items() if peer}, target, wait=1)


def label_or_vector(name, rows):
    truth = {
        "Categorical": th.Categorical(p=[0.2, 0.5, 0.3]),
        "Ordinal": th.Ordinal(cut=[-1, 0, 2]),
        "MultivariateNormal": th.MultivariateNormal(mu=[1, 2, 3], cov=np.eye(3) + 1),
        "Dirichlet": th.Dirichlet(alpha=[1, 2, 5]),
    }[name]
    y, normal = truth.rvs(rows, seed=0), stats.multivariate_normal
    peers = {"SciPy": Peer(lambda: normal.fit(y), lambda found: normal.logpdf(y, *found).sum())}
    return Race(lambda: th.fit(getattr(th, name)(), y), peers if name == "MultivariateNormal" else {})


def compare_warm():
    y = np.random.default_rng(0).gamma(2.5, 3, 10_000)
    th.compare(y)
    return Check(best_time(lambda: th.compare(y), budget=1)[0], 0.3, " s")


def compare_cold():
    code = "import numpy, thetahat; print(len(thetahat.compare(numpy.random.default_rng(0).gamma(2.5, 3, 10_000))))"
    return Check(best_time(lambda: in_new_process(code))[0], 3, " s")


JOBS = {}
for size, rows in SIZES.items():
    for name in SCALAR_FAMILIES:
        JOBS[f"{name}, {size}, plain"] = partial(one_family, name, rows, False)
        if name != "Bernoulli":
            JOBS[f"{name}, {size}, censored"] = partial(one_family, name, rows, True)
    for name in ("Categorical", "Ordinal", "MultivariateNormal", "Dirichlet"):
        JOBS[f"{name}, {size}, plain"] = partial(label_or_vector, name, rows)
JOBS |= {"th.compare on 10,000 rows, warm": compare_warm, "th.compare on 10,000 rows, new process": compare_cold}
