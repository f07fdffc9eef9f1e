"""Parameter values for every registered family of single numbers, and how each scales with the data's units."""

import numpy as np

import thetahat as th
from thetahat.families.discrete.labelled import Labelled
from thetahat.families.family import REGISTRY
from thetahat.families.vector import VectorFamily

# The first set of each family is an ordinary one.
VALUES = {
    "Normal": [dict(mu=3, sigma=2), dict(mu=1e6, sigma=0.5)],
    "LogNormal": [dict(mu=0.5, sigma=0.7), dict(mu=-3, sigma=4)],
    "StudentT": [dict(loc=1, scale=2, df=4), dict(loc=-50, scale=1, df=0.8), dict(loc=0, scale=1, df=40)],
    "SkewNormal": [dict(loc=1, scale=2, shape=3), dict(loc=0, scale=1, shape=-0.5), dict(loc=9, scale=1, shape=-20)],
    "Cauchy": [dict(loc=2, scale=0.5)],
    "Logistic": [dict(loc=-1, scale=3)],
    "Laplace": [dict(loc=4, scale=1.5)],
    "Gumbel": [dict(loc=10, scale=2)],
    "VonMises": [dict(mu=0.7, kappa=3), dict(mu=-3, kappa=0.3), dict(mu=2, kappa=500)],
    "Exponential": [dict(rate=0.4)],
    "Gamma": [dict(shape=2.5, scale=3), dict(shape=0.1, scale=1), dict(shape=4000, scale=0.01)],
    "GammaMean": [dict(mu=6, shape=1.7), dict(mu=1, shape=0.2)],
    "Weibull": [dict(shape=1.7, scale=5), dict(shape=0.3, scale=1), dict(shape=60, scale=2)],
    "LogLogistic": [dict(shape=4.5, scale=2), dict(shape=0.6, scale=30)],
    "Pareto": [dict(shape=4.5, scale=2), dict(shape=0.5, scale=1)],
    "InverseGaussian": [dict(mu=2, lam=5), dict(mu=1, lam=0.05), dict(mu=1, lam=3000)],
    "Gompertz": [dict(shape=0.4, rate=0.1), dict(shape=0.01, rate=2), dict(shape=0.1, rate=2e-5)],
    "GenGamma": [dict(mu=1, sigma=0.6, q=0.5), dict(mu=3, sigma=0.2, q=2.5), dict(mu=0, sigma=1, q=-0.1)],
    "BoxCoxT": [
        dict(mu=20, sigma=0.2, nu=1.4, tau=5),
        dict(mu=2, sigma=0.3, nu=0, tau=20),
        dict(mu=17, sigma=0.12, nu=-1.5, tau=9),
    ],
    "Tweedie": [dict(mu=3, phi=1.2, power=1.5), dict(mu=40, phi=0.1, power=1.85), dict(mu=0.5, phi=2, power=1.2)],
    "GEV": [dict(loc=5, scale=2, shape=0.15), dict(loc=0, scale=1, shape=-0.3), dict(loc=20, scale=4, shape=0.9)],
    "GenPareto": [dict(scale=2, shape=0.15), dict(scale=1, shape=-0.3), dict(scale=3, shape=1.2)],
    "Beta": [dict(a=2, b=5), dict(a=0.3, b=0.6), dict(a=800, b=40)],
    "BetaMean": [dict(mu=0.3, phi=12), dict(mu=0.02, phi=9)],
    "Uniform": [dict(low=-1, high=4)],
    "Triangular": [dict(low=1, mode=2, high=6), dict(low=0, mode=0.97, high=1)],
    "Bernoulli": [dict(p=0.3), dict(p=0.97)],
    "Binomial": [dict(n=12, p=0.3), dict(n=5000, p=0.999)],
    "BetaBinomial": [dict(n=15, a=2, b=3), dict(n=40, a=0.4, b=0.5), dict(n=10, a=80, b=30)],
    "Poisson": [dict(rate=4.2), dict(rate=0.1), dict(rate=3e4)],
    "NegativeBinomial": [dict(mu=5, size=2), dict(mu=300, size=0.3), dict(mu=3, size=60)],
    "NegativeBinomial1": [dict(mu=5, phi=2), dict(mu=3, phi=40), dict(mu=200, phi=0.05)],
    "Geometric": [dict(p=0.25), dict(p=0.002), dict(p=0.95)],
}
SCALAR_FAMILIES = [name for name, family in REGISTRY.items() if not issubclass(family, (Labelled, VectorFamily))]
UNITLESS = {"VonMises", "Beta", "BetaMean"}


def has_units(name):
    return name not in UNITLESS and not getattr(th, name).traits.discrete


def in_units(name, values, unit):
    """The parameters of the same distribution after its values are multiplied by `unit`."""
    if not has_units(name):
        return values
    if name in ("LogNormal", "GenGamma"):
        return values | {"mu": values["mu"] + np.log(unit)}
    powers = dict.fromkeys(["mu", "sigma", "loc", "scale", "lam", "low", "mode", "high"], 1) | {"rate": -1}
    if name == "Tweedie":
        powers["phi"] = 2 - values["power"]
    powers |= {"Gompertz": {"shape": -1}, "BoxCoxT": {"sigma": 0}}.get(name, {})
    return {key: value * unit ** powers.get(key, 0) for key, value in values.items()}


def to_estimate(name, values):
    """The model with only its number of trials given, and the values of the rest."""
    given = {key: value for key, value in values.items() if key == "n"}
    return getattr(th, name)(**given), {key: value for key, value in values.items() if key != "n"}
