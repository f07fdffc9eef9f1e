"""Fits seeded data from every family, size, unit and kind of censoring, and checks each outcome.

`python tests/sweep.py` runs all of it; the test suite runs a slice.
"""

import argparse
import sys
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy import stats

import thetahat as th
from examples import SCALAR_FAMILIES, VALUES, in_units, to_estimate

SIZES, SIZE_ODDS = [5, 8, 15, 30, 100, 1000, 10_000], [0.2, 0.2, 0.2, 0.2, 0.14, 0.05, 0.01]
UNITS = [1e-9, 1e-4, 1, 1e3, 1e9]
CENSORING = ["exact", "exact", "right", "mixed"]

# SciPy's distribution, what it must hold fixed, and our parameters from its estimate.
PEERS = {
    "Normal": ("norm", {}, lambda m, s: dict(mu=m, sigma=s)),
    "LogNormal": ("lognorm", dict(floc=0), lambda s, _, scale: dict(mu=np.log(scale), sigma=s)),
    "StudentT": ("t", {}, lambda df, m, s: dict(loc=m, scale=s, df=df)),
    "SkewNormal": ("skewnorm", {}, lambda a, m, s: dict(loc=m, scale=s, shape=a)),
    "Cauchy": ("cauchy", {}, lambda m, s: dict(loc=m, scale=s)),
    "Logistic": ("logistic", {}, lambda m, s: dict(loc=m, scale=s)),
    "Laplace": ("laplace", {}, lambda m, s: dict(loc=m, scale=s)),
    "Gumbel": ("gumbel_r", {}, lambda m, s: dict(loc=m, scale=s)),
    "VonMises": ("vonmises", dict(fscale=1), lambda k, m, _: dict(mu=m, kappa=k)),
    "Exponential": ("expon", dict(floc=0), lambda _, s: dict(rate=1 / s)),
    "Gamma": ("gamma", dict(floc=0), lambda a, _, s: dict(shape=a, scale=s)),
    "GammaMean": ("gamma", dict(floc=0), lambda a, _, s: dict(shape=a, mu=a * s)),
    "Weibull": ("weibull_min", dict(floc=0), lambda c, _, s: dict(shape=c, scale=s)),
    "LogLogistic": ("fisk", dict(floc=0), lambda c, _, s: dict(shape=c, scale=s)),
    "Pareto": ("pareto", dict(floc=0), lambda b, _, s: dict(shape=b, scale=s)),
    "InverseGaussian": ("invgauss", dict(floc=0), lambda m, _, s: dict(mu=m * s, lam=s)),
    "Gompertz": ("gompertz", dict(floc=0), lambda c, _, s: dict(shape=1 / s, rate=c / s)),
    "GenGamma": (
        "gengamma",
        dict(floc=0),
        lambda a, c, _, s: dict(mu=np.log(s) + np.log(a) / c, sigma=a**-0.5 / abs(c), q=np.sign(c) * a**-0.5),
    ),
    "GEV": ("genextreme", {}, lambda c, m, s: dict(loc=m, scale=s, shape=-c)),
    "GenPareto": ("genpareto", dict(floc=0), lambda c, _, s: dict(scale=s, shape=c)),
    "Beta": ("beta", dict(floc=0, fscale=1), lambda a, b, *_: dict(a=a, b=b)),
    "BetaMean": ("beta", dict(floc=0, fscale=1), lambda a, b, *_: dict(mu=a / (a + b), phi=a + b)),
    "Uniform": ("uniform", {}, lambda m, s: dict(low=m, high=m + s)),
    "Triangular": ("triang", {}, lambda c, m, s: dict(low=m, mode=m + c * s, high=m + s)),
}


def make_case(seed, families):
    rng = np.random.default_rng(seed)
    name = families[seed % len(families)]
    values = in_units(name, VALUES[name][rng.integers(len(VALUES[name]))], rng.choice(UNITS))
    truth, rows, censoring = getattr(th, name)(**values), rng.choice(SIZES, p=SIZE_ODDS), rng.choice(CENSORING)
    y = truth.rvs(rows, seed=rng).astype(float)
    if name in ("Beta", "BetaMean"):
        y = np.clip(y, 1e-300, 1 - 1e-15)
    lower, upper = y.copy(), y.copy()
    if censoring == "right":
        limit = truth.ppf(rng.uniform(0.4, 0.999, rows))
        lower[y > limit], upper[y > limit] = limit[y > limit], np.inf
    elif censoring == "mixed":
        edges = np.unique([-np.inf, *truth.ppf([0.15, 0.4, 0.6, 0.85]), np.inf])
        binned, place = rng.random(rows) < 0.5, np.searchsorted(edges, y)
        lower[binned], upper[binned] = edges[place - 1][binned], edges[place][binned]
    return name, values, censoring, lower, upper


def scipy_estimate(name, lower, upper):
    if name not in PEERS or (len(lower) > 30 and name in ("SkewNormal", "VonMises") and np.any(lower < upper)):
        return None  # SciPy integrates these numerically, row by row, and would take minutes
    peer, fixed, translate = PEERS[name]
    data = lower if np.all(lower == upper) else stats.CensoredData.interval_censored(lower, upper)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return translate(*getattr(stats, peer).fit(data, **fixed))
        except (ValueError, RuntimeError, ArithmeticError):
            return None


def run_case(seed, with_scipy=True, families=SCALAR_FAMILIES):
    """The case's label, its outcome, and what is wrong with that, if anything."""
    name, values, censoring, lower, upper = make_case(seed, families)
    model, truth = to_estimate(name, values)
    label = f"{seed}: {name} {censoring} n={len(lower)}"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            likelihood = th.Likelihood(model, lower if censoring == "exact" else th.censored(lower=lower, upper=upper))
            try:
                fit = th.fit(likelihood)
                outcome, height = fit.status, fit.loglik
            except (th.NoMLEError, th.NotIdentifiedError) as error:
                outcome, height = error.status, -np.inf
            rivals = {"the truth": truth, "SciPy": scipy_estimate(name, lower, upper) if with_scipy else None}
            faults = [who for who, at in rivals.items() if at and _beats(likelihood, model, at, height)]
        except Exception as error:
            return label, "fault", f"{type(error).__name__}: {error}"
    return label, outcome, faults and f"{outcome}, but below {' and '.join(faults)}"


def _beats(likelihood, model, at, height):
    """Whether a point is higher than the fit, other than on the slope of a degenerate spike."""
    try:
        value = likelihood.loglik(at)
    except th.ModelError:
        return False
    if not value > height + 1e-6 * (1 + abs(value)):
        return False
    if height > -np.inf and not model.traits.unbounded:
        return True
    # Started from that point, does the search find a proper maximum that it had missed?
    try:
        return th.fit(likelihood, start=at).loglik > height + 1e-6 * (1 + abs(value))
    except (th.NoMLEError, th.NotIdentifiedError, th.ModelError):
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=20_160)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--families", nargs="+", default=SCALAR_FAMILIES, choices=SCALAR_FAMILIES, metavar="NAME")
    parser.add_argument("--no-scipy", action="store_true", help="compare with the true parameters only")
    options, began, outcomes, faults = parser.parse_args(), time.perf_counter(), Counter(), 0
    seeds = range(options.first, options.first + options.fits)
    run = partial(run_case, with_scipy=not options.no_scipy, families=options.families)
    with ProcessPoolExecutor() as pool:
        for label, outcome, fault in pool.map(run, seeds, chunksize=56):
            outcomes[outcome] += 1
            if fault:
                faults += 1
                print(label, "->", fault.splitlines()[0], flush=True)
    print(f"{len(seeds):,} fits in {time.perf_counter() - began:.0f} s: {dict(outcomes)}; {faults} faults")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
