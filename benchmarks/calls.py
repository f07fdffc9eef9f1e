"""Every other public call, on few rows and on many, beside a peer wherever one does the same job."""

import io
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from harness import Peer, Race
from lifelines import WeibullAFTFitter
from regression import design
from scipy import optimize, special, stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import LogisticRegression
from statsmodels.tsa.statespace.structural import UnobservedComponents
from structure import arma_data, grouped_data, has_r, r_peer

import thetahat as th


def race(ours, **peers):
    return Race(ours, {name: Peer(run) for name, run in peers.items()}, 2 if peers else None)


def maximize(rows):
    """Both sides are given the same start, and find standard errors."""
    from iminuit import Minuit

    y = np.random.default_rng(0).gumbel(3, 2, rows)

    def loglik(loc, scale: th.Positive):
        z = (y - loc) / scale
        return -np.sum(z + np.exp(-z)) - rows * np.log(scale)

    def minuit():
        found = Minuit(lambda loc, scale: -loglik(loc, scale), loc=1, scale=1)
        found.errordef, found.limits["scale"] = Minuit.LIKELIHOOD, (0, None)
        return found.migrad().hesse()

    peers = {"iminuit": Peer(minuit, lambda found: -found.fval)}
    peers["SciPy"] = Peer(lambda: optimize.minimize(lambda p: -loglik(p[0], np.exp(p[1])), [1, 0]), lambda r: -r.fun)
    return Race(lambda: th.maximize(loglik, start={"loc": 1, "scale": 1}), peers, 2)


def on_dask(rows=2_000_000):
    """The peer has the rows in memory."""
    import dask.dataframe as dd

    x, terms, eta, rng = design(rows, 5)
    y = rng.binomial(1, special.expit(eta))
    frame = dd.from_pandas(x.assign(y=y), npartitions=8)
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8)
    return race(lambda: th.fit(th.Bernoulli(), f"y ~ {terms}", frame), **{"scikit-learn": lambda: peer.fit(x, y)})


def field(places):
    rng = np.random.default_rng(0)
    at = rng.random((places, 2))
    y = rng.multivariate_normal(np.zeros(places), kernels.Matern(0.15, nu=0.5)(at) + 0.16 * np.eye(places))
    peer = GaussianProcessRegressor(kernels.ConstantKernel() * kernels.Matern(nu=0.5) + kernels.WhiteKernel())
    peers = {"scikit-learn": Peer(lambda: peer.fit(at, y), lambda found: found.log_marginal_likelihood_value_)}
    data = {"a": at[:, 0], "b": at[:, 1], "y": y}
    return Race(lambda: th.fit(th.GaussianField(coords=["a", "b"], mu=0), "y", data), peers, 2)


def local_level(rows):
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(0, 0.3, rows).cumsum())
    return race(lambda: th.fit(th.LocalLevel(), y), statsmodels=lambda: UnobservedComponents(y, "llevel").fit(disp=0))


@cache
def logistic(rows):
    """The data and both sides' fits."""
    x, terms, eta, rng = design(rows, 4)
    data = x.assign(y=rng.binomial(1, special.expit(eta)), f=rng.choice(list("abc"), rows))
    return data, th.fit(th.Bernoulli(), f"y ~ {terms} + f", data), smf.logit(f"y ~ {terms} + f", data).fit(disp=0)


def after_logistic(ours, theirs, rows):
    data, fit, peer = logistic(rows)
    return race(lambda: ours(fit, data), **({"statsmodels": lambda: theirs(peer, data)} if theirs else {}))


def in_folder(write):
    def run(fit, _):
        with tempfile.TemporaryDirectory() as folder:
            return write(fit, Path(folder))

    return run


def drawn(figure):
    import matplotlib.pyplot as plt

    figure.figure.savefig(io.BytesIO(), format="png")
    plt.close(figure.figure)


def saved_and_loaded(fit, folder):
    fit.save(folder / "fit.json")
    return th.load(folder / "fit.json")


AFTER_LOGISTIC = {
    "predict": (lambda fit, data: fit.predict(data), lambda peer, data: peer.predict(data)),
    "predict with intervals": (
        lambda fit, data: fit.predict(data, level=0.95),
        lambda peer, data: peer.get_prediction(data).summary_frame(),
    ),
    "marginal_effects": (lambda fit, _: fit.marginal_effects(), lambda peer, _: peer.get_margeff().summary_frame()),
    "ratios": (lambda fit, _: fit.ratios(), None),
    "contrasts": (lambda fit, _: fit.contrasts("f"), None),
    "anova": (lambda fit, _: fit.anova(), None),
    "robust, printed": (lambda fit, _: str(fit.robust()), None),
    "residuals": (lambda fit, _: fit.residuals(), None),
    "simulate": (lambda fit, _: fit.simulate(seed=0), None),
    "check": (lambda fit, _: fit.check(), None),
    "plot": (lambda fit, _: drawn(fit.plot()), None),
    "plot of an effect": (lambda fit, data: drawn(fit.plot("effect", data.columns[0])), None),
    "report": (in_folder(lambda fit, folder: fit.report(folder / "report.html")), None),
    "save and load": (in_folder(saved_and_loaded), None),
}


def survival(rows):
    x, terms, eta, rng = design(rows, 10)
    life, limit = np.exp(eta) * rng.weibull(1.5, rows), rng.exponential(3, rows)
    data = x.assign(time=np.minimum(life, limit), event=1 * (life <= limit))
    peers = {"lifelines": Peer(lambda: WeibullAFTFitter().fit(data, "time", "event"))}
    peers |= {"R's survreg": r_peer("survival", f"survreg(Surv(time, event) ~ {terms}, data)", data)} if has_r() else {}
    return Race(lambda: th.fit(th.Weibull(scale=f"~ {terms}"), th.censored("time", event="event"), data), peers, 2)


def compare(rows):
    y = np.random.default_rng(0).gamma(3, 2, rows)
    peers = stats.gamma, stats.weibull_min, stats.lognorm, stats.fisk, stats.invgauss
    families = [th.Gamma(), th.Weibull(), th.LogNormal(), th.LogLogistic(), th.InverseGaussian()]
    return race(lambda: th.compare(y, families), SciPy=lambda: [each.fit(y, floc=0) for each in peers])


def forecast(rows):
    fit = th.fit(th.ARMA(2, 1), pd.Series(arma_data(rows)))
    return race(lambda: fit.forecast(24))


def after_mixed(call, groups):
    data = grouped_data(groups)
    fit, simpler = (th.fit(th.Normal(), f"y ~ x + w + ({effects} | group)", data) for effects in ("x", "1"))
    return race(lambda: call(fit, simpler, data))


AFTER_MIXED = {
    "predict with intervals": lambda fit, _, data: fit.predict(data, level=0.95),
    "anova": lambda fit, *_: fit.anova(),
    "lr_test": lambda fit, simpler, _: th.lr_test(simpler, fit),
    "check": lambda fit, *_: fit.check(),
}
JOBS = {"Logistic on a Dask frame, 2,000,000 rows": on_dask}
for few, many, name, job in (
    (200, 200_000, "th.maximize", maximize),
    (100, 1000, "Gaussian field", field),
    (200, 100_000, "Local level", local_level),
    (200, 100_000, "Censored Weibull regression", survival),
    (200, 100_000, "th.compare, five families", compare),
    (200, 50_000, "ARMA: forecast", forecast),
    *((300, 100_000, f"Logistic: {name}", partial(after_logistic, *pair)) for name, pair in AFTER_LOGISTIC.items()),
):
    JOBS |= {f"{name}, {rows:,} rows": partial(job, rows) for rows in (few, many)}
for name, call in AFTER_MIXED.items():
    JOBS |= {f"Random slopes: {name}, {size:,} groups": partial(after_mixed, call, size) for size in (24, 2000)}
