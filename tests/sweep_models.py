"""Fits seeded mixtures, series, mixed models, wrappers and curves. Each is printed and held against the truth.

`python tests/sweep_models.py --kinds garch arma --fits 200` runs some kinds; the test suite runs a slice.
"""

import argparse
import signal
import sys
import time
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import lfilter

import thetahat as th

SIZES = np.array([50, 100, 200, 500, 2000, 20_000, 200_000])
SIZE_ODDS = np.array([0.3, 0.3, 0.22, 0.12, 0.045, 0.012, 0.003])
UNITS = [1e-3, 1, 1, 1e4]


class Case(NamedTuple):
    model: Any
    truth: dict
    y: Any
    data: Any = None


def numbered(parts):
    return {f"{name}[{j}]": value for j, part in enumerate(parts, 1) for name, value in part.items()}


def drawn_from(rng, components, labels):
    return np.choose(labels, [each.rvs(len(labels), seed=rng) for each in components]).astype(float)


def like_components(rng, count, apart):
    """A family, and the parameters of components of it that are about `apart` deviations from each other."""
    name, unit = rng.choice(["Normal", "Normal", "Normal", "LogNormal", "Gamma", "Poisson"]), rng.choice(UNITS)
    places, widths = np.cumsum(apart * rng.uniform(0.8, 1.4, count)), rng.uniform(0.6, 1.3, count)
    parts = {
        "Normal": lambda at, width: dict(mu=at * unit, sigma=width * unit),
        "LogNormal": lambda at, width: dict(mu=0.2 * at + np.log(unit), sigma=0.2 * width),
        "Gamma": lambda at, width: dict(shape=25 / width**2, scale=unit * np.exp(0.2 * at) * width**2 / 25),
        "Poisson": lambda at, width: dict(rate=(0.5 * at) ** 2),
    }[name]
    return getattr(th, name), list(map(parts, places, widths))


def mixture_of(rng, rows, families, parts, weights, model):
    """Each component has its expected number of rows, so that a rare one is never absent."""
    labels = rng.permutation(np.searchsorted(np.cumsum(weights), (np.arange(rows) + 0.5) / rows))
    y = drawn_from(rng, [family(**own) for family, own in zip(families, parts)], labels)
    return Case(model, numbered([own | {"weight": weight} for own, weight in zip(parts, weights)]), y)


def like(rng, rows):
    count = rng.choice([2, 2, 3, 4])
    family, parts = like_components(rng, count, rng.uniform(2.5, 6))
    weights = rng.dirichlet(np.full(count, 8))
    return mixture_of(rng, max(rows, 25 * count), [family] * count, parts, weights, th.Mixture(family(), k=count))


def unlike(rng, rows):
    unit, place = rng.choice(UNITS), rng.uniform(3, 8)
    pair = [
        {th.Exponential: dict(rate=0.5 / unit), th.Normal: dict(mu=place * unit, sigma=0.6 * unit)},
        {th.Weibull: dict(shape=0.9, scale=unit), th.LogNormal: dict(mu=np.log(place * unit), sigma=0.2)},
        {th.Normal: dict(mu=0, sigma=unit), th.Gumbel: dict(loc=place * unit, scale=1.5 * unit)},
        {th.Gamma: dict(shape=3, scale=0.5 * unit), th.Logistic: dict(loc=(2 + place) * unit, scale=0.5 * unit)},
        {th.Geometric: dict(p=0.4), th.Poisson: dict(rate=3 * place)},
    ][rng.integers(5)]
    model = th.Mixture([family() for family in pair])
    return mixture_of(rng, rows, list(pair), list(pair.values()), rng.dirichlet([6, 6]), model)


def rare(rng, rows):
    """A narrow bump that holds a small share of the rows, on a wide background. Under ten would count as a spike."""
    rows, unit = max(rows, 200), rng.choice(UNITS)
    share, background = rng.uniform(1, 1.5) / np.sqrt(rows), [th.Exponential, th.Normal][rng.integers(2)]
    wide = dict(rate=1 / (30 * unit)) if background is th.Exponential else dict(mu=40 * unit, sigma=20 * unit)
    bump = dict(mu=rng.uniform(10, 80) * unit, sigma=rng.choice([0.05, 0.2, 0.6]) * unit)
    model = th.Mixture([background(), th.Normal()])
    return mixture_of(rng, rows, [background, th.Normal], [wide, bump], np.array([1 - share, share]), model)


def many(rng, rows):
    count, unit = rng.choice([5, 6, 8, 12, 20], p=[0.4, 0.3, 0.2, 0.07, 0.03]), rng.choice(UNITS)
    places = np.cumsum(rng.uniform(4, 9) * rng.uniform(0.9, 1.3, count))
    parts = [dict(mu=at * unit, sigma=rng.uniform(0.7, 1.2) * unit) for at in places]
    weights, model = rng.dirichlet(np.full(count, 8)), th.Mixture(th.Normal(), k=count)
    return mixture_of(rng, max(rows, 30 * count), [th.Normal] * count, parts, weights, model)


def path_of(rng, rows, chain):
    path, levels, totals = np.zeros(rows, int), rng.random(rows), np.cumsum(chain, axis=1)[:, :-1]
    for row in range(1, rows):
        path[row] = np.searchsorted(totals[path[row - 1]], levels[row])
    return path


def chain_values(chain, first=None):
    values = {f"transition[{i + 1},{j + 1}]": chain[i, j] for i, j in np.ndindex(chain.shape)}
    return values | ({} if first is None else numbered([{"initial": float(j == first)} for j in range(len(chain))]))


def recurrent(rng, rows):
    count, free = rng.choice([2, 2, 3, 3, 4]), rng.random() < 0.6
    family, parts = like_components(rng, count, rng.uniform(2, 6))
    chain = (stay := rng.uniform(0.4, 0.9)) * np.eye(count) + (1 - stay) * rng.dirichlet(np.full(count, 4), count)
    y = drawn_from(rng, [family(**own) for own in parts], path_of(rng, max(rows, 50 * count), chain))
    model = th.HiddenMarkov(family(), k=count, initial="free" if free else "stationary")
    return Case(model, numbered(parts) | chain_values(chain, 0 if free else None), y)


def left_to_right(rng, rows):
    count = rng.choice([2, 3, 3, 4])
    family, parts = like_components(rng, count, rng.uniform(2, 9))
    parts, lengths = [parts[j] for j in rng.permutation(count)], 12 + rng.multinomial(rows, rng.dirichlet([5] * count))
    leave = np.append(1 / lengths[:-1], 0)
    chain = np.diag(1 - leave) + np.diag(leave[:-1], 1)
    y = drawn_from(rng, [family(**own) for own in parts], np.repeat(np.arange(count), lengths))
    return Case(th.HiddenMarkov(family(), k=count), numbered(parts) | chain_values(chain, 0), y)


def switching(rng, rows):
    """Two regressions, in a hidden Markov model or a mixture."""
    rows, stay = max(rows, 100), rng.uniform(0.85, 0.97)
    chain, lines, spreads = np.array([[stay, 1 - stay], [1 - stay, stay]]), rng.normal(0, 2, (2, 2)), [0.5, 1.0]
    path, x = path_of(rng, rows, chain), rng.normal(rng.choice([0, 5]), 1, rows)
    truth = numbered([{"sigma": spread} for spread in spreads])
    truth |= {f"mu[{j + 1}].{term}": lines[j, k] for j in range(2) for k, term in enumerate(["Intercept", "x"])}
    data = {"x": x, "y": rng.normal(lines[path, 0] + lines[path, 1] * x, np.take(spreads, path))}
    if rng.random() < 0.4:
        return Case(th.Mixture(th.Normal(), k=2), truth | numbered([{"weight": 0.5}] * 2), "y ~ x", data)
    return Case(th.HiddenMarkov(th.Normal(), k=2, initial="stationary"), truth | chain_values(chain), "y ~ x", data)


def garch(rng, rows):
    (p, q), unit = [(1, 1), (1, 1), (1, 1), (1, 2), (2, 1), (2, 2)][rng.integers(6)], rng.choice([0.01, 1])
    rows, alpha = max(rows, 100), rng.uniform(0.03, 0.25)
    alphas, betas = alpha * rng.dirichlet(np.ones(p)), rng.uniform(0.5, 0.97 - alpha) * rng.dirichlet(np.ones(q))
    omega, shocks, variances, y = 1 - alphas.sum() - betas.sum(), [1.0] * p, [1.0] * q, []
    for noise in rng.standard_normal(rows):
        variances = [omega + alphas @ shocks + betas @ variances, *variances[:-1]]
        y.append(noise * np.sqrt(variances[0]))
        shocks = [y[-1] ** 2, *shocks[:-1]]
    y = np.array(y)
    y[rng.integers(rows, size=rng.integers(3))] = -rng.uniform(5, 15)
    truth = numbered([{"alpha": each} for each in alphas]) | numbered([{"beta": each} for each in betas])
    return Case(th.GARCH(p, q), truth | dict(mu=0, omega=omega * unit**2), y * unit)


def arma(rng, rows):
    (p, q), unit = [(1, 0), (0, 1), (1, 1), (1, 1), (2, 1), (1, 2), (2, 2), (3, 0)][rng.integers(8)], rng.choice(UNITS)
    ar, ma = (np.atleast_1d(np.poly(rng.uniform(-0.9, 0.9, order))) for order in (p, q))
    y = unit * (10 + lfilter(ma, ar, rng.standard_normal(rows + 200))[200:])
    truth = numbered([{"ar": -each} for each in ar[1:]]) | numbered([{"ma": each} for each in ma[1:]])
    return Case(th.ARMA(p, q), truth | dict(mu=10 * unit, sigma=unit), y)


def mixed(rng, rows):
    group = np.arange(rows) // rng.choice([4, 8])
    x, spread, kind = rng.normal(size=rows), rng.choice([0.2, 0.6, 1.2]), rng.integers(3)
    predictor = 0.3 + 0.5 * x + rng.normal(0, spread, group[-1] + 1)[group]
    family, main, y, others = [
        (th.Normal, "mu", rng.normal(predictor, 0.7), {"sigma": 0.7}),
        (th.Poisson, "rate", rng.poisson(np.exp(predictor)), {}),
        (th.Bernoulli, "p", rng.random(rows) < 1 / (1 + np.exp(-predictor)), {}),
    ][kind]
    truth = {f"{main}.Intercept": 0.3, f"{main}.x": 0.5, "sd.Intercept": spread} | others
    return Case(th.Mixed(family(), group="group"), truth, "y ~ x", {"y": 1.0 * y, "x": x, "group": group})


def wrappers(rng, rows):
    unit = rng.choice(UNITS)
    wrap, family, inner, outer = [
        (th.ZeroInflated, th.Poisson, dict(rate=rng.uniform(1, 8)), dict(zero=rng.uniform(0.02, 0.6))),
        (th.ZeroInflated, th.Gamma, dict(shape=2, scale=unit), dict(zero=0.3)),
        (th.Shifted, th.Gamma, dict(shape=rng.uniform(2.5, 5), scale=unit), dict(shift=20 * unit)),
        (th.Shifted, th.LogNormal, dict(mu=np.log(unit), sigma=rng.uniform(0.4, 1)), dict(shift=-3 * unit)),
        (th.Shifted, th.Weibull, dict(shape=rng.uniform(1.8, 3), scale=unit), dict(shift=5 * unit)),
        (partial(th.Truncated, low=-unit, high=2.5 * unit), th.Normal, dict(mu=0, sigma=unit), {}),
        (partial(th.Truncated, low=0.5 * unit), th.Weibull, dict(shape=1.7, scale=unit), {}),
        (partial(th.Truncated, low=1), th.Poisson, dict(rate=rng.uniform(0.8, 4)), {}),
    ][rng.integers(8)]
    return Case(wrap(family()), inner | outer, wrap(family(**inner), **outer).rvs(rows, seed=rng).astype(float))


# Each curve, the range of x, and the middle of the range of each parameter.
CURVES = [
    (lambda x, *, a, b: a * np.exp(b * x), (1990, 2020), dict(a=1e-33, b=0.04)),
    (lambda x, *, a, b, c: a * np.exp(-b * x) + c, (0, 3600), dict(a=900, b=1e-3, c=120)),
    (lambda x, *, a, b, c, d: a * np.exp(-b * x) + c * np.exp(-d * x), (0, 48), dict(a=60, b=0.9, c=25, d=0.06)),
    (lambda x, *, top, half: top * x / (half + x), (1e-6, 2e-4), dict(top=3e3, half=3e-5)),
    (lambda x, *, top, at, width: top / (1 + np.exp((at - x) / width)), (0, 1600), dict(top=190, at=700, width=170)),
    (lambda x, *, a, b, c, n: a + (b - a) / (1 + (x / c) ** n), (0.5, 400), dict(a=8, b=100, c=60, n=2)),
    (lambda x, *, top, b, c: top * np.exp(-b * np.exp(-c * x)), (0, 200), dict(top=5e4, b=6, c=0.035)),
    (lambda x, *, a, b: a * x**b, (20, 7000), dict(a=70, b=0.75)),
    (lambda x, *, a, at, w, c: a * np.exp(-(((x - at) / w) ** 2)) + c, (300, 800), dict(a=2, at=540, w=30, c=0.4)),
    (lambda x, *, a, w, p, c: a * np.sin(w * x + p) + c, (0, 100), dict(a=2, w=0.7, p=0.4, c=15)),
    (lambda x, *, a, b, w: a * np.exp(-b * x) * np.cos(w * x), (0, 0.2), dict(a=5, b=12, w=190)),
    (lambda x, *, a, e: a * np.exp(-e / (8.314 * x)), (290, 360), dict(a=2e7, e=5e4)),
]


def curves(rng, rows):
    curve, (low, high), typical = CURVES[rng.integers(len(CURVES))]
    x = np.linspace(low, high, rows) if rng.random() < 0.5 else rng.uniform(low, high, rows)
    truth = {name: value * rng.uniform(0.75, 1.3) for name, value in typical.items()}
    mean = curve(x, **truth)
    sigma = rng.choice([0.03, 0.1, 0.3]) * mean.std()
    return Case(th.Normal(mu=curve), truth | dict(sigma=sigma), "y", {"x": x, "y": rng.normal(mean, sigma)})


KINDS = {
    each.__name__: each
    for each in (like, unlike, rare, many, recurrent, left_to_right, switching, garch, arma, mixed, wrappers, curves)
}
FAULTS = "crashed", "not printed", "below the truth", "missed"


def make_case(kind, seed, most_rows=SIZES[-1]):
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    return KINDS[kind](rng, min(rng.choice(SIZES, p=SIZE_ODDS), most_rows))


def height_of(likelihood, **options):
    try:
        fit = th.fit(likelihood, **options)
    except (th.NoMLEError, th.NotIdentifiedError):
        return None, -np.inf
    return fit, fit.loglik


def outcome_of(case, climb):
    """One of FAULTS, "no estimate" or "right"; and the particulars.

    A refusal is "missed" if a fit that starts at the truth has an estimate. With `climb`, so is a peak below that fit.
    """
    likelihood = th.Likelihood(case.model, case.y, data=case.data)
    fit, height = height_of(likelihood)
    if fit is not None:
        try:
            str(fit)
        except Exception as error:
            return "not printed", f"{type(error).__name__}: {error}"
        if (gap := likelihood.loglik(case.truth) - height) > 1e-6 * (1 + abs(height)):
            return "below the truth", f"by {gap:.3g}"
    if (climb or fit is None) and (rival := height_of(likelihood, start=case.truth)[1]) > height + 1e-3:
        return "missed", f"a peak {rival - height:.3g} higher"
    return "no estimate" if fit is None else "right", ""


def run_case(kind, seed, most_rows=SIZES[-1], climb=False):
    """The case's label, its outcome, the particulars, and the seconds of processor time."""
    case, began = make_case(kind, seed, most_rows), time.process_time()
    label = f"{kind} {seed}: {case.model!r:.70} n={len(case.y if case.data is None else case.data['y'])}"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            outcome, detail = outcome_of(case, climb)
        except Exception as error:
            outcome, detail = "crashed", f"{type(error).__name__}: {error}"
    return label, outcome, detail, time.process_time() - began


def _run_within(seconds, most_rows, climb, task):
    def give_up(*_):
        raise TimeoutError(f"over {seconds} s of processor time")

    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return run_case(*task, most_rows, climb)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=5040, help="in all, shared equally among the kinds")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--kinds", nargs="+", default=list(KINDS), choices=KINDS)
    parser.add_argument("--most-rows", type=int, default=SIZES[-1])
    parser.add_argument("--climb", action="store_true", help="also compare with a fit that starts at the truth")
    parser.add_argument("--limit", type=float, default=120, help="seconds after which a fit counts as crashed")
    parser.add_argument("--workers", type=int, default=1)
    options, counts, seconds = parser.parse_args(), defaultdict(Counter), Counter()
    tasks = [(kind, options.first + k) for k in range(options.fits // len(options.kinds)) for kind in options.kinds]
    run = partial(_run_within, options.limit, options.most_rows, options.climb)
    with suppress(KeyboardInterrupt), ProcessPoolExecutor(options.workers) as pool:  # Ctrl-C gives the counts so far
        results = pool.map(run, tasks) if options.workers > 1 else map(run, tasks)
        for (kind, _), (label, outcome, detail, took) in zip(tasks, results):
            for key in kind, "all":
                counts[key][outcome] += 1
                seconds[key] += took
            if outcome in FAULTS:
                print(f"{label} -> {outcome}: {detail.splitlines()[0]:.150}", flush=True)
    columns = "no estimate", *FAULTS
    print(f"{'kind':14}{'fits':>6}", *(f"{name:>16}" for name in columns), f"{'faults/1000':>12}{'seconds':>8}")
    for kind in *options.kinds, "all":
        own, rate = counts[kind], 1000 * sum(counts[kind][name] for name in FAULTS) / counts[kind].total()
        print(
            f"{kind:14}{own.total():6}", *(f"{own[name]:16}" for name in columns), f"{rate:12.1f}{seconds[kind]:8.0f}"
        )
    return int(any(counts["all"][name] for name in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
