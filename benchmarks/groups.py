"""Many small fits in one call."""

import numpy as np
import pandas as pd
from harness import Peer, Race
from scipy import stats

import thetahat as th

GROUPS, TIMED = 10_000, 500


def weibull_groups():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(GROUPS), rng.integers(20, 51, GROUPS))
    y = rng.uniform(1, 100, GROUPS)[group] * rng.weibull(rng.uniform(0.7, 4, GROUPS)[group])
    frame = pd.DataFrame({"group": group, "y": y})
    parts = [y[group == index] for index in range(TIMED)]
    loop = Peer(
        lambda: [stats.weibull_min.fit(part, floc=0) for part in parts],
        lambda found: sum(stats.weibull_min.logpdf(part, *each).sum() for part, each in zip(parts, found)),
        scale=GROUPS / TIMED,
    )
    return Race(
        lambda: th.fit_groups(th.Weibull(), "y", data=frame, by="group"),
        {f"SciPy loop ({TIMED} groups, scaled)": loop},
        500,
        lambda table: table["loglik"].iloc[:TIMED].sum(),
    )


JOBS = {"10,000 Weibull groups of 20 to 50 rows": weibull_groups}
