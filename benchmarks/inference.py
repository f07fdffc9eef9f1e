"""The bootstrap, goodness of fit and profile intervals."""

import numpy as np
from core import minuit_peer, weibull_cost, weibull_data
from harness import Peer, Race
from scipy import stats

import thetahat as th


def bootstrap(reps=2000, timed=200):
    y, rng = weibull_data(200), np.random.default_rng(1)
    fit = th.fit(th.Weibull(), y)
    shape, scale = fit.params.values()
    loop = Peer(
        lambda: [stats.weibull_min.fit(scale * rng.weibull(shape, 200), floc=0) for _ in range(timed)],
        scale=reps / timed,
    )
    return Race(lambda: fit.bootstrap(reps=reps), {f"SciPy loop ({timed} refits, scaled)": loop}, 100)


def goodness_of_fit(reps=999):
    y = weibull_data(200)
    peer = Peer(lambda: stats.goodness_of_fit(stats.weibull_min, y, known_params={"loc": 0}, n_mc_samples=reps, rng=0))
    return Race(lambda: th.fit(th.Weibull(), y).check(reps=reps), {"scipy.stats.goodness_of_fit": peer}, 50)


def profile():
    """Both sides fit and then find the 95% interval of each parameter."""
    y = weibull_data(100_000)
    migrad = minuit_peer(weibull_cost, y, (1.0, y.mean())).run
    peer = Peer(lambda: migrad().minos(cl=0.95))
    return Race(lambda: th.fit(th.Weibull(), y).conf_int(method="profile"), {"iminuit MINOS": peer}, 10)


JOBS = {
    "2,000 bootstrap refits of 200 Weibull rows": bootstrap,
    "Goodness of fit of 200 Weibull rows, 999 refits": goodness_of_fit,
    "Fit and profile intervals, 100,000 Weibull rows": profile,
}
