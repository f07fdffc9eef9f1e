"""How often 95% intervals hold the truth. Prints the Markdown tables of docs/coverage.md.

python benchmarks/coverage_study.py                        both tables
python benchmarks/coverage_study.py weibull --reps 500     the models whose name holds these words
python benchmarks/coverage_study.py --only designs
"""

import argparse
from collections import defaultdict

import numpy as np
from coverage_designs import DESIGNS

import thetahat as th

SIZES = (10, 30, 100)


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


def design_table(names, seeds):
    print("| Design | Data sets | No estimate | Quantity | Method | Covers |\n|---|--:|--:|---|---|--:|")
    for name in names:
        hits, methods, failed = defaultdict(list), defaultdict(list), 0
        for seed in seeds:
            try:
                for quantity, method, hit in list(DESIGNS[name](np.random.default_rng([seed, 1]))):
                    hits[quantity].append(hit)
                    methods[quantity].append(method)
            except th.EstimationError:
                failed += 1
        lead = f"{name} | {len(seeds):,} | {failed}"
        for quantity, own in hits.items():
            usual = max(sorted(set(methods[quantity])), key=methods[quantity].count)
            print(f"| {lead} | {quantity} | {usual} | {np.mean(own):.1%} |", flush=True)
            lead = "| |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", type=str.lower)
    parser.add_argument("--reps", type=int, help="10,000 for the families, and 2,000 for the designs")
    parser.add_argument("--first", type=int, default=0, help="the first seed of each design")
    parser.add_argument("--only", choices=["families", "designs"])
    options = parser.parse_args()
    seeds = range(options.first, options.first + (options.reps or 2000))
    for part, known, table in (
        ("designs", DESIGNS, lambda names: design_table(names, seeds)),
        ("families", STUDIES, lambda names: coverage_table(names, options.reps or 10_000)),
    ):
        names = [name for name in known if all(word in name.lower() for word in options.words)]
        if names and options.only in (None, part):
            table(names)
            print()


if __name__ == "__main__":
    main()
