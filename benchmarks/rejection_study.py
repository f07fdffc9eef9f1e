"""How often `check()` and the tests of terms reject a true model at the 5% level. Prints a Markdown table.

python benchmarks/rejection_study.py check                2,000 data sets for each design
python benchmarks/rejection_study.py terms --reps 500
"""

import argparse

import numpy as np
from scipy.special import expit

import thetahat as th


def columns(rows, rng):
    groups = np.sort(rng.permutation(np.arange(rows) % 10).clip(0, 7))  # unbalanced
    return {
        "x": rng.normal(size=rows),
        "z": rng.exponential(size=rows),
        "f": np.array(list("abc"))[np.arange(rows) % 3],
        "g": groups,
    }


def lifetimes(x, rng):
    life, limit = np.exp(0.5 * x) * rng.weibull(1.5, len(x)), rng.exponential(2, len(x))
    return th.censored(np.minimum(life, limit), event=life <= limit)


TERMS = "~ x + z + f"
# The model, the rows, and the response from the columns. Only x has an effect.
DESIGNS = {
    "Normal": (th.Normal(mu=TERMS), 15, lambda c, rng: rng.normal(c["x"])),
    "Poisson": (th.Poisson(rate=TERMS), 30, lambda c, rng: rng.poisson(np.exp(1 + 0.5 * c["x"]))),
    "Logistic": (th.Bernoulli(p=TERMS), 100, lambda c, rng: rng.random(100) < expit(c["x"])),
    "Weibull, 35% censored": (th.Weibull(scale=TERMS), 60, lambda c, rng: lifetimes(c["x"], rng)),
    "Normal, 8 random intercepts": (
        th.Mixed(th.Normal(mu=TERMS), group="g"),
        40,
        lambda c, rng: rng.normal(c["x"] + rng.normal(size=8)[c["g"]]),
    ),
}


def pvalues(what, fit, refits, seed):
    return [fit.check(refits, seed=seed).pvalue] if what == "check" else fit.anova()["pvalue"].iloc[1:3]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["check", "terms"])
    parser.add_argument("words", nargs="?", default="", help="only the designs whose name holds these")
    parser.add_argument("--reps", type=int, default=2000)
    parser.add_argument("--refits", type=int, default=99, help="for each check, which is as exact with few")
    options = parser.parse_args()
    for name, (model, rows, draw) in DESIGNS.items():
        if options.words.lower() in name.lower():
            rng, found = np.random.default_rng(0), []
            data = columns(rows, rng)
            for seed in range(1, options.reps + 1):
                try:
                    found.append(pvalues(options.what, th.fit(model, draw(data, rng), data=data), options.refits, seed))
                except th.EstimationError:
                    continue
            shares = " | ".join(f"{share:.1%}" for share in np.mean(np.array(found) <= 0.05, axis=0))
            print(f"| {name} | {rows} | {len(found):,} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
