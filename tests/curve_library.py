"""Everyday curves in raw units, each with the range of its column and typical parameters, under several families."""

import numpy as np

import thetahat as th

exp, sin, pi = np.exp, np.sin, np.pi
CURVES = {
    "calendar growth": (lambda x, *, a, b: a * exp(b * x), (1990, 2020), dict(a=1e-33, b=0.04)),
    "calendar log-linear": (lambda x, *, a, b: exp(a + b * x), (1950, 2020), dict(a=-50, b=0.03)),
    "calendar logistic": (
        lambda x, *, top, r, at: top / (1 + exp(-r * (x - at))),
        (1790, 2010),
        dict(top=330, r=0.03, at=1940),
    ),
    "decay to a floor": (lambda x, *, a, k, c: a * exp(-k * x) + c, (0, 3600), dict(a=900, k=1e-3, c=120)),
    "half-life": (lambda x, *, a, half: a * 0.5 ** (x / half), (0, 3e4), dict(a=400, half=5730)),
    "two decays": (
        lambda x, *, a, b, c, d: a * exp(-b * x) + c * exp(-d * x),
        (0, 48),
        dict(a=60, b=0.9, c=25, d=0.06),
    ),
    "oral dose": (
        lambda x, *, c, ka, ke: c * ka / (ka - ke) * (exp(-ke * x) - exp(-ka * x)),
        (0.2, 24),
        dict(c=90, ka=1.4, ke=0.1),
    ),
    "Michaelis-Menten": (lambda x, *, top, half: top * x / (half + x), (1e-6, 2e-4), dict(top=3e3, half=3e-5)),
    "substrate inhibition": (lambda x, *, v, k, i: v * x / (k + x + x**2 / i), (5, 2000), dict(v=80, k=90, i=700)),
    "Hill": (lambda x, *, a, b, c, n: a + (b - a) / (1 + (x / c) ** n), (0.5, 400), dict(a=8, b=100, c=60, n=2)),
    "log dose": (
        lambda x, *, low, high, mid, n: low + (high - low) / (1 + 10 ** ((mid - x) * n)),
        (-9, -4),
        dict(low=10, high=95, mid=-6.5, n=1.2),
    ),
    "Verhulst": (
        lambda x, *, top, first, r: top / (1 + (top / first - 1) * exp(-r * x)),
        (0, 72),
        dict(top=6e3, first=90, r=0.15),
    ),
    "Gompertz": (lambda x, *, top, b, c: top * exp(-b * exp(-c * x)), (0, 200), dict(top=5e4, b=4, c=0.035)),
    "von Bertalanffy": (
        lambda x, *, top, k, at: top * (1 - exp(-k * (x - at))),
        (1, 15),
        dict(top=800, k=0.3, at=-0.5),
    ),
    "Weibull growth": (lambda x, *, a, s, n: a * (1 - exp(-((x / s) ** n))), (10, 900), dict(a=70, s=350, n=1.8)),
    "power": (lambda x, *, a, b: a * x**b, (20, 7000), dict(a=70, b=0.75)),
    "Arrhenius": (lambda x, *, a, e: a * exp(-e / (8.314 * x)), (290, 360), dict(a=2e10, e=5e4)),
    "Antoine": (lambda x, *, a, b, c: 10 ** (a - b / (c + x)), (1, 200), dict(a=8, b=1700, c=233)),
    "Ricker": (lambda x, *, a, b: a * x * exp(-b * x), (500, 9e4), dict(a=4, b=4e-5)),
    "logarithm": (lambda x, *, a, b, c: a + b * np.log(x + c), (0, 500), dict(a=20, b=30, c=12)),
    "Gaussian line": (
        lambda x, *, a, at, w, c: a * exp(-((x - at) ** 2) / (2 * w**2)) + c,
        (6500, 6620),
        dict(a=200, at=6563, w=3, c=40),
    ),
    "Lorentzian": (
        lambda x, *, a, at, w, c: a * w**2 / ((x - at) ** 2 + w**2) + c,
        (80, 102),
        dict(a=300, at=91, w=1.2, c=15),
    ),
    "two lines": (
        lambda x, *, a, m, s, b, n, t, c: a * exp(-(((x - m) / s) ** 2)) + b * exp(-(((x - n) / t) ** 2)) + c,
        (300, 800),
        dict(a=200, m=430, s=25, b=120, n=640, t=40, c=30),
    ),
    "sine": (lambda x, *, a, w, p, c: a * sin(w * x + p) + c, (0, 100), dict(a=20, w=0.7, p=0.4, c=50)),
    "season and trend": (
        lambda x, *, a, period, p, b, c: a * sin(2 * pi * x / period + p) + b * x + c,
        (1990, 2000),
        dict(a=30, period=1, p=1, b=4, c=-7000),
    ),
    "damped": (lambda x, *, a, b, w, c: a * exp(-b * x) * np.cos(w * x) + c, (0, 0.2), dict(a=50, b=12, w=190, c=90)),
    "hinge": (lambda x, *, a, b, at: a + b * np.maximum(x - at, 0), (1900, 2020), dict(a=30, b=1.5, at=1970)),
}
_LOCATIONS = ("at", "mid", "m", "n")
FAMILIES = {
    "Normal": lambda mean, noise: th.Normal(mu=mean, sigma=noise),
    "StudentT": lambda mean, noise: th.StudentT(loc=mean, scale=noise, df=noise and 3),
    "Gamma": lambda mean, noise: th.Gamma(scale=mean, shape=noise and 200),
    "Poisson": lambda mean, noise: th.Poisson(rate=mean),
    "Weibull": lambda mean, noise: th.Weibull(scale=mean, shape=noise and 15),
}


def make_case(name, family, seed, rows=60):
    """The model, the data, and the log-likelihood of the truth."""
    rng, (curve, (low, high), typical) = np.random.default_rng(seed), CURVES[name]
    x = np.linspace(low, high, rows) if seed % 2 else rng.uniform(low, high, rows)
    truth = {
        key: value + 0.1 * (high - low) * rng.uniform(-1, 1)
        if key in _LOCATIONS and low < value < high and abs(value) > 3
        else value
        * (1 if name in ("season and trend", "calendar log-linear") and key in "abc" else rng.uniform(0.9, 1.1))
        for key, value in typical.items()
    }
    mean = curve(x, **truth)
    mean *= 1 if name not in ("calendar growth", "Arrhenius") else 100 / mean.mean()
    source = FAMILIES[family](mean, rng.choice([0.03, 0.1]) * mean.std())
    y = source.rvs(rows, seed=int(rng.integers(2**32)))
    return FAMILIES[family](curve, None), {"x": x, "y": y}, source.logpdf(y).sum()
