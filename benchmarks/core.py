"""The engine: large and small fits, start-up, and growth with the number of rows."""

import math

import numba
import numpy as np
from harness import Check, Peer, Race, best_time, in_new_process, peak_bytes
from iminuit import Minuit
from scipy import stats

import thetahat as th

MILLION = 1_000_000


def weibull_data(rows):
    return 5 * np.random.default_rng(0).weibull(1.7, rows)


@numba.njit(parallel=True, fastmath=True)
def weibull_cost(y, shape, scale):
    total = 0.0
    for row in numba.prange(len(y)):
        z = math.log(y[row] / scale)
        total += (shape - 1) * z - math.exp(shape * z)
    return -total - len(y) * math.log(shape / scale)


@numba.njit(parallel=True, fastmath=True)
def student_cost(y, df, loc, scale):
    total = 0.0
    for row in numba.prange(len(y)):
        total += math.log1p(((y[row] - loc) / scale) ** 2 / df)
    constant = math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - math.log(scale * math.sqrt(df * math.pi))
    return (df + 1) / 2 * total - len(y) * constant


@numba.njit(parallel=True, fastmath=True)
def burr_cost(y, c, k, scale):
    total = 0.0
    for row in numba.prange(len(y)):
        z = math.log(y[row] / scale)
        total += (c - 1) * z - (k + 1) * math.log1p(math.exp(c * z))
    return -total - len(y) * math.log(c * k / scale)


@th.family
def Burr(y, *, c: th.Positive, k: th.Positive, scale: th.Positive):
    return np.log(c * k / scale) + (c - 1) * np.log(y / scale) - (k + 1) * np.log1p((y / scale) ** c)


def minuit_peer(cost, y, start, real=()):
    """MIGRAD, with the cost compiled beforehand. Parameters are positive unless their place is in `real`."""
    cost(y, *start)

    def run():
        minuit = Minuit(lambda *point: cost(y, *point), *start)
        minuit.errordef = Minuit.LIKELIHOOD
        minuit.limits = [(None, None) if place in real else (1e-9, None) for place in range(len(start))]
        return minuit.migrad()

    return Peer(run, lambda minuit: -minuit.fval)


def scipy_peer(distribution, y, **fixed):
    return Peer(lambda: distribution.fit(y, **fixed), lambda estimate: distribution.logpdf(y, *estimate).sum())


def weibull_large():
    y = weibull_data(MILLION)
    minuit = minuit_peer(weibull_cost, y, (1.0, y.mean()))
    return Race(
        lambda: th.fit(th.Weibull(), y), {"SciPy": scipy_peer(stats.weibull_min, y, floc=0), "iminuit": minuit}, 50
    )


def student_large():
    y = 1 + 2 * np.random.default_rng(0).standard_t(4, MILLION)
    minuit = minuit_peer(student_cost, y, (10.0, y.mean(), y.std()), real=[1])
    return Race(lambda: th.fit(th.StudentT(), y), {"SciPy": scipy_peer(stats.t, y), "iminuit": minuit}, 80)


def own_family_large():
    y = stats.burr12(2.5, 1.8, scale=30).rvs(MILLION, random_state=0)
    minuit = minuit_peer(burr_cost, y, (1.0, 1.0, y.mean()))
    return Race(lambda: th.fit(Burr(), y), {"SciPy": scipy_peer(stats.burr12, y, floc=0), "iminuit": minuit}, 120)


def gamma_large():
    y = np.random.default_rng(0).gamma(2.5, 3, MILLION)
    return Race(lambda: th.fit(th.Gamma(), y), {"SciPy": scipy_peer(stats.gamma, y, floc=0)}, 1)


def weibull_small(rows):
    y = weibull_data(rows)
    return Race(lambda: th.fit(th.Weibull(), y), {"SciPy": scipy_peer(stats.weibull_min, y, floc=0)}, 2)


def cold_start():
    data = "import numpy; y = 5 * numpy.random.default_rng(0).weibull(1.7, 300)"
    ours = f"{data}; import thetahat as th; print(th.fit(th.Weibull(), y).loglik)"
    theirs = f"{data}; from scipy.stats import weibull_min as w; print(w.logpdf(y, *w.fit(y, floc=0)).sum())"
    in_new_process(theirs)  # so that both find their files in the system's cache
    return Race(lambda: in_new_process(ours), {"SciPy": Peer(lambda: in_new_process(theirs), float)}, 4, float)


def growth_in_time():
    y = weibull_data(10 * MILLION)
    large, small = (best_time(lambda part=part: th.fit(th.Weibull(), part), budget=1)[0] for part in (y, y[:MILLION]))
    return Check(large / small, 12, "x")


def growth_in_memory():
    y = weibull_data(10 * MILLION)
    return Check(peak_bytes(lambda: th.fit(th.Weibull(), y)) / y.nbytes, 2, "x")


JOBS = {
    "Weibull, a million rows": weibull_large,
    "Student t, a million rows": student_large,
    "A user's Burr family with no start, a million rows": own_family_large,
    "Gamma, a million rows": gamma_large,
    "Weibull, 100 rows": lambda: weibull_small(100),
    "Weibull, 200 rows": lambda: weibull_small(200),
    "New process: import, compile and fit 300 rows": cold_start,
    "Ten million rows: time against one million": growth_in_time,
    "Ten million rows: extra memory against the data": growth_in_memory,
}
