"""How often 95% intervals hold the truth, and how often `check()` rejects a true model. Prints Markdown tables.

python benchmarks/coverage_study.py                     everything, with 10,000 replicates
python benchmarks/coverage_study.py weibull --reps 500  the models whose name holds these words
"""

import argparse

import numpy as np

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
    print("| Model | Quantity | Rows | Wald | Profile | Default | No estimate |\n|---|---|--:|--:|--:|--:|--:|")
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


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", type=str.lower)
    parser.add_argument("--reps", type=int, default=10_000)
    parser.add_argument("--only", choices=["intervals", "checks"])
    options = parser.parse_args()
    names = [name for name in STUDIES if all(word in name.lower() for word in options.words)]
    error = np.sqrt(0.05 * 0.95 / options.reps)
    print(f"{options.reps:,} replicates, so a figure near 95% or 5% has a standard error of {error:.2%}.")
    for part, table in (("intervals", coverage_table), ("checks", rejection_table)):
        if options.only in (None, part):
            print()
            table(names, options.reps)


if __name__ == "__main__":
    main()
