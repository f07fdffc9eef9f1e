"""What to write in a traced function in place of a call to scipy.stats."""

from traceback import walk_tb

# In the names of SciPy's own arguments.
_FAMILIES = {
    "bernoulli": "Bernoulli(p=p)",
    "beta": "Beta(a=a, b=b)",
    "betabinom": "BetaBinomial(n=n, a=a, b=b)",
    "binom": "Binomial(n=n, p=p)",
    "cauchy": "Cauchy(loc=loc, scale=scale)",
    "expon": "Exponential(rate=1 / scale)",
    "fisk": "LogLogistic(shape=c, scale=scale)",
    "gamma": "Gamma(shape=a, scale=scale)",
    "genextreme": "GEV(loc=loc, scale=scale, shape=-c)",
    "genpareto": "GenPareto(scale=scale, shape=c)",
    "geom": "Geometric(p=p)",
    "gumbel_r": "Gumbel(loc=loc, scale=scale)",
    "invgauss": "InverseGaussian(mu=mu * scale, lam=scale)",
    "laplace": "Laplace(loc=loc, scale=scale)",
    "logistic": "Logistic(loc=loc, scale=scale)",
    "lognorm": "LogNormal(mu=np.log(scale), sigma=s)",
    "nbinom": "NegativeBinomial(mu=n * (1 - p) / p, size=n)",
    "norm": "Normal(mu=loc, sigma=scale)",
    "pareto": "Pareto(shape=b, scale=scale)",
    "poisson": "Poisson(rate=mu)",
    "skewnorm": "SkewNormal(loc=loc, scale=scale, shape=a)",
    "t": "StudentT(df=df, loc=loc, scale=scale)",
    "uniform": "Uniform(low=loc, high=loc + scale)",
    "vonmises": "VonMises(mu=loc, kappa=kappa)",
    "weibull_min": "Weibull(shape=c, scale=scale)",
}
_METHODS = {"logpmf": "logpdf", "pmf": "pdf"} | {name: name for name in "logpdf pdf cdf sf logcdf logsf ppf".split()}


def scipy_advice(error: BaseException) -> str | None:
    """If the error arose inside scipy.stats."""
    for frame, _ in walk_tb(error.__traceback__):
        if str(frame.f_globals.get("__name__")).startswith("scipy.stats"):
            own, called = frame.f_locals.get("self"), frame.f_code.co_name
            name = str(getattr(getattr(own, "dist", own), "name", "")) or type(own).__name__.removesuffix("_gen")
            if name in _FAMILIES:
                line = f"th.{_FAMILIES[name]}.{_METHODS.get(called, 'logpdf')}(y)"
                return f"scipy.stats cannot be traced. In place of stats.{name}, write {line}."
            return (
                "scipy.stats cannot be traced. Write a built-in family, as in th.Normal(mu=m, sigma=s).logpdf(y), or "
                "the formula in NumPy. To fit a SciPy distribution as it is, use th.from_scipy."
            )
    return None
