"""The kernels beside this machine's limits, on one thread. Run it as `python benchmarks/machine.py`."""

import os

os.environ["THETAHAT_THREADS"] = "1"

import numpy as np
from harness import best_time

import thetahat as th

ROWS = 10_000_000


def main():
    y = th.Weibull(shape=1.5, scale=2).rvs(ROWS, seed=0)
    cached, out = y[:20_000].copy(), np.empty(20_000)
    jobs = {
        "NumPy: read a row from memory (`max`)": (y.max, ROWS),
        "NumPy: `exp`, in cache": (lambda: np.exp(cached, out=out), len(cached)),
        "NumPy: `log`, in cache": (lambda: np.log(cached, out=out), len(cached)),
    }
    for family, at in [
        (th.Normal(), {"mu": 2, "sigma": 1}),
        (th.Weibull(), {"shape": 1.5, "scale": 2}),
        (th.StudentT(), {"loc": 2, "scale": 1, "df": 5}),
    ]:
        likelihood = th.Likelihood(family, y)
        jobs[f"{family.name}: value, score and Hessian"] = (
            lambda likelihood=likelihood, at=at: likelihood.observed_information(at),
            ROWS,
        )
    print("| Work | Nanoseconds a row |\n|---|--:|")
    for name, (run, rows) in jobs.items():
        run()
        print(f"| {name} | {best_time(run)[0] / rows * 1e9:.2f} |")


if __name__ == "__main__":
    main()
