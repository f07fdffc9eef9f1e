"""How often tests and `check()` reject a true model at the 5% level. Prints Markdown tables.

python benchmarks/rejection_study.py                               both tables, from 2,000 data sets each
python benchmarks/rejection_study.py mixed --only tests --reps 500 the models whose name holds these words
"""

import argparse
from collections import defaultdict
from functools import partial

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

import thetahat as th

GROUPS = np.repeat(np.arange(8), [2, 3, 4, 6, 9, 12, 3, 9])


def columns(rows):
    rng, levels = np.random.default_rng(0), np.array(list("abc"))
    return {"x": rng.normal(size=rows), "z": rng.exponential(size=rows), "f": levels[np.arange(rows) % 3]}


def lifetimes(x, rng):
    life, limit = np.exp(0.5 * x) * rng.weibull(1.5, len(x)), rng.exponential(2, len(x))
    return th.censored(np.minimum(life, limit), event=life <= limit)


def regression(model, rows, draw, rng):
    """Only x has an effect."""
    data = columns(rows)
    return th.fit(model, draw(data["x"], rng), data=data)


def terms(*design):
    pvalues = regression(*design).anova()["pvalue"]
    yield "`anova()`, a skewed column", pvalues.iloc[1]
    yield "`anova()`, a factor of 3 levels", pvalues.iloc[2]


def grouped(family, sd, rng):
    """A function that fits terms to one data set, in which only x has an effect."""
    data = columns(len(GROUPS)) | {"g": GROUPS, "treated": GROUPS % 2}
    level = 1 + 0.3 * data["x"] + rng.normal(0, sd, 8)[GROUPS]
    data["y"] = rng.normal(level) if family is th.Normal else rng.poisson(np.exp(level))
    return lambda terms="x + treated + f + (1 | g)": th.fit(family(), f"y ~ {terms}", data=data)


def grouped_terms(family, sd, rng):
    """`anova()` gives the same p-values, with more fits."""
    fit = grouped(family, sd, rng)
    yield "`lr_test`, between groups", th.lr_test(fit("x + f + (1 | g)"), large := fit()).pvalue
    yield "`lr_test`, a factor within groups", th.lr_test(fit("x + treated + (1 | g)"), large).pvalue
    fit = grouped(family, 0, rng)
    yield "`lr_test`, a variance of 0", th.lr_test(fit("x + treated + f"), fit()).pvalue


def shapes(rng):
    y = rng.exponential(size=10)
    yield (
        "`lr_test`, exponential against Weibull",
        th.lr_test(th.fit(th.Exponential(), y), th.fit(th.Weibull(), y)).pvalue,
    )


def dispersion(rng):
    data = columns(60)
    data["y"] = rng.poisson(np.exp(1 + 0.5 * data["x"]))
    small, large = (th.fit(family(), "y ~ x", data=data) for family in (th.Poisson, th.NegativeBinomial))
    yield "`lr_test`, against negative binomial", th.lr_test(small, large).pvalue


TERMS = "~ x + z + f"
REGRESSIONS = {
    "Normal, 15 rows": (th.Normal(mu=TERMS), 15, lambda x, rng: rng.normal(x)),
    "Gamma, 20 rows": (th.GammaMean(mu=TERMS), 20, lambda x, rng: rng.gamma(3, np.exp(0.5 * x))),
    "Poisson, 30 rows": (th.Poisson(rate=TERMS), 30, lambda x, rng: rng.poisson(np.exp(1 + 0.5 * x))),
    "Logistic, 100 rows": (th.Bernoulli(p=TERMS), 100, lambda x, rng: rng.random(100) < expit(x)),
    "Weibull, 60 rows, 35% censored": (th.Weibull(scale=TERMS), 60, lifetimes),
}
MIXED = {"Linear mixed, 8 groups of 2 to 12": (th.Normal, 1), "Poisson mixed, 8 groups of 2 to 12": (th.Poisson, 0.6)}
TESTS = {name: partial(terms, *design) for name, design in REGRESSIONS.items()}
TESTS |= {"Exponential, 10 rows": shapes, "Poisson, 60 rows": dispersion}
TESTS |= {name: partial(grouped_terms, *design) for name, design in MIXED.items()}
FITS = {
    "One gamma sample, 30 rows": lambda rng: th.fit(th.Gamma(), rng.gamma(2.5, 3, 30)),
    "One Poisson sample, 30 rows": lambda rng: th.fit(th.Poisson(), rng.poisson(4.2, 30)),
    "AR(1), 50 rows": lambda rng: th.fit(th.ARMA(1, 0), lfilter([1], [1, -0.6], rng.normal(size=100))[50:]),
}
FITS |= {name: partial(regression, *design) for name, design in REGRESSIONS.items()}
FITS |= {name: lambda rng, design=design: grouped(*design, rng)() for name, design in MIXED.items()}


def checked(fit, refits, rng):
    yield f"`check(reps={refits})`", fit(rng).check(refits, seed=int(rng.integers(2**32))).pvalue


def table(designs, seeds):
    print("| Model | Data sets | No estimate | Test | Rejects |\n|---|--:|--:|---|--:|")
    for name, design in designs.items():
        found, failed = defaultdict(list), 0
        for seed in seeds:
            try:
                for test, pvalue in list(design(np.random.default_rng([seed, 1]))):
                    found[test].append(pvalue <= 0.05)
            except th.EstimationError:
                failed += 1
        lead = f"{name} | {len(seeds):,} | {failed}"
        for test, rejected in found.items():
            print(f"| {lead} | {test} | {np.mean(rejected):.1%} |", flush=True)
            lead = "| |"
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", type=str.lower)
    parser.add_argument("--only", choices=["tests", "checks"])
    parser.add_argument("--reps", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--refits", type=int, default=19, help="for each check, whose level is as exact with few")
    options = parser.parse_args()
    checks = {name: partial(checked, fit, options.refits) for name, fit in FITS.items()}
    for part, designs in (("tests", TESTS), ("checks", checks)):
        chosen = {name: own for name, own in designs.items() if all(word in name.lower() for word in options.words)}
        if chosen and options.only in (None, part):
            table(chosen, range(options.first, options.first + options.reps))


if __name__ == "__main__":
    main()
