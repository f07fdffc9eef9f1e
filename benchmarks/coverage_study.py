"""How often 95% intervals hold the truth, and how often `check()` rejects a true model. Prints Markdown tables.

python benchmarks/coverage_study.py                              everything
python benchmarks/coverage_study.py weibull --reps 500           the models whose name holds these words
python benchmarks/coverage_study.py --only designs --seconds 60  each design for at most a minute
"""

import argparse
import time
from collections import defaultdict

import numpy as np
from coverage_designs import DESIGNS

import thetahat as th

SIZES = (10, 30, 100)
CHECK_ROWS, CHECK_REFITS = 30, 199


@th.family(support=(0, 1), logsf=lambda y, *, a, b: b * np.log1p(-(y**a)))
def Kumaraswamy(y, *, a: th.Positive, b: th.Positive):
    return np.log(a * b) + (a - 1) * np.log(y) + (b - 1) * np.log1p(-(y**a))


def covariates(rows):
    return {"x": np.linspace(-1, 1, rows)}


# The model, its true parameters, and further arguments of th.study.
STUDIES = {
    "Normal": (th.Normal(), {"mu": 3, "sigma": 2}, {}),
    "Gamma": (th.Gamma(), {"shape": 2.5, "scale": 3}, {}),
    "Weibull": (th.Weibull(), {"shape": 1.5, "scale": 9}, {}),
    "Gumbel with a far quantile": (th.Gumbel(), {"loc": 10, "scale": 2}, {"quantile": 0.999}),
    "Weibull, 26% censored": (th.Weibull(), {"shape": 1.5, "scale": 9}, {"censor_at": 11}),
    "Gamma regression": (th.GammaMean(mu="~ x"), {"mu.Intercept": 1, "mu.x": 0.5, "shape": 3}, {}),
    "A user's Kumaraswamy": (Kumaraswamy(), {"a": 2, "b": 5}, {}),
    "Poisson (discrete)": (th.Poisson(), {"rate": 4.2}, {}),
}


def coverage_table(names, reps):
    print("| Model | Quantity | Rows | Wald | Profile | r* | No estimate |\n|---|---|--:|--:|--:|--:|--:|")
    for name in names:
        model, truth, options = STUDIES[name]
        for rows in SIZES:
            design = {"data": covariates(rows)} if "regression" in name else {"n": rows}
            for line in th.study(model, truth, reps=reps, seed=rows, **design, **options).itertuples():
                shares = f"{line.coverage_wald:.1%} | {line.coverage_profile:.1%} | {line.coverage:.1%}"
                print(f"| {name} | {line.parameter} | {rows} | {shares} | {line.failed} |", flush=True)


def simulated_fits(name, reps):
    """Fits of one of the models to data drawn from it."""
    model, truth, options = STUDIES[name]
    data, rng = covariates(CHECK_ROWS), np.random.default_rng(0)
    if "regression" in name:
        source = th.GammaMean(mu=np.exp(truth["mu.Intercept"] + truth["mu.x"] * data["x"]), shape=truth["shape"])
    else:
        source = model(**truth)
    for y in source.rvs((reps, CHECK_ROWS), seed=rng):
        limit = options.get("censor_at")
        yield th.fit(model, y if limit is None else th.censored(np.minimum(y, limit), event=y <= limit), data=data)


def rejection_table(names, reps):
    print(f"| Model, {CHECK_ROWS} rows | Rejected by `check(reps={CHECK_REFITS})` at the 5% level |\n|---|--:|")
    for name in names:
        passed = [fit.check(CHECK_REFITS, seed=seed).passed for seed, fit in enumerate(simulated_fits(name, reps), 1)]
        print(f"| {name} | {1 - np.mean(passed):.1%} |", flush=True)


def design_table(names, reps, seconds):
    print("| Design | Data sets | No estimate | Quantity | Method | Covers |\n|---|--:|--:|---|---|--:|")
    for name in names:
        hits, methods, done, failed, began = defaultdict(list), defaultdict(list), 0, 0, time.monotonic()
        while done < reps and time.monotonic() - began < seconds:
            try:
                for quantity, method, hit in list(DESIGNS[name](np.random.default_rng(done))):
                    hits[quantity].append(hit)
                    methods[quantity].append(method)
            except th.EstimationError:
                failed += 1
            done += 1
        lead = f"{name} | {done:,} | {failed}"
        for quantity, own in hits.items():
            usual = max(sorted(set(methods[quantity])), key=methods[quantity].count)
            print(f"| {lead} | {quantity} | {usual} | {np.mean(own):.1%} |", flush=True)
            lead = "| |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", type=str.lower)
    parser.add_argument("--reps", type=int, help="10,000 for the families and the checks, and 2,000 for the designs")
    parser.add_argument("--seconds", type=float, default=np.inf, help="the longest time for each design")
    parser.add_argument("--only", choices=["families", "designs", "checks"])
    options = parser.parse_args()
    for part, known, table in (
        ("families", STUDIES, lambda names: coverage_table(names, options.reps or 10_000)),
        ("designs", DESIGNS, lambda names: design_table(names, options.reps or 2000, options.seconds)),
        ("checks", STUDIES, lambda names: rejection_table(names, options.reps or 10_000)),
    ):
        names = [name for name in known if all(word in name.lower() for word in options.words)]
        if names and options.only in (None, part):
            table(names)
            print()


if __name__ == "__main__":
    main()
