"""Regressions from a data frame, with standard errors, large and at 200 rows."""

import contextlib
import time
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from harness import Check, Peer, Race, peak_bytes
from lifelines import WeibullAFTFitter
from scipy import optimize, special, stats
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from statsmodels.miscmodels.ordinal_model import OrderedModel
from structure import has_r, r_peer

import thetahat as th


def design(rows, width):
    """Columns that correlate at 0.5, their names as a formula, a linear predictor, and the generator."""
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(rows, width)) + rng.normal(size=(rows, 1))) / np.sqrt(2)
    frame = pd.DataFrame({f"x{index}": x[:, index] for index in range(width)})
    return frame, " + ".join(frame), 0.3 + x @ (0.7 * np.cos(np.arange(width)) / np.sqrt(width)), rng


def with_errors(*arguments, **options):
    fit = th.fit(*arguments, **options)
    assert np.isfinite(list(fit.se.values())).all()
    return fit


def statsmodels_peer(model, **options):
    def run():
        result = model().fit(disp=False, **options)
        return result, result.bse

    return Peer(run, lambda pair: pair[0].llf)


def generalised_linear(kind, rows, target):
    x, terms, eta, rng = design(rows, 20)
    logistic = kind == "binomial"
    y = rng.binomial(1, special.expit(eta)) if logistic else rng.poisson(np.exp(eta))
    frame = x.assign(y=y)

    def loglik(model):
        eta = model.intercept_ + x.to_numpy() @ model.coef_.ravel()
        return (stats.bernoulli(special.expit(eta)) if logistic else stats.poisson(np.exp(eta))).logpmf(y).sum()

    def glum():
        model = GeneralizedLinearRegressor(family=kind, alpha=0).fit(x, y)
        model.std_errors(x, y, robust=False, dispersion=1)
        return model

    def scikit_learn(solver):
        estimator = partial(LogisticRegression, C=np.inf) if logistic else partial(PoissonRegressor, alpha=0)
        model = estimator(solver=solver, tol=1e-6).fit(x, y)
        # scikit-learn has no standard errors, so they are added in the plainest way.
        matrix = np.column_stack([np.ones(rows), x])
        eta = matrix @ np.append(model.intercept_, model.coef_)
        variance = special.expit(eta) * special.expit(-eta) if logistic else np.exp(eta)
        np.linalg.inv((matrix.T * variance) @ matrix)
        return model

    peers = {
        "glum": Peer(glum, loglik),
        "scikit-learn (L-BFGS)": Peer(partial(scikit_learn, "lbfgs"), loglik),
        "scikit-learn (Newton)": Peer(partial(scikit_learn, "newton-cholesky"), loglik),
        "statsmodels": statsmodels_peer(lambda: (sm.Logit if logistic else sm.Poisson)(y, sm.add_constant(x))),
    }
    model = th.Bernoulli() if logistic else th.Poisson()
    return Race(lambda: with_errors(model, f"y ~ {terms}", data=frame), peers, target)


def censored_weibull(rows, target):
    x, terms, eta, rng = design(rows, 10)
    life, limit = np.exp(eta) * rng.weibull(1.5, rows), rng.exponential(3, rows)
    frame = x.assign(time=np.minimum(life, limit), event=life <= limit)
    peer = Peer(lambda: WeibullAFTFitter().fit(frame, "time", "event"), lambda model: model.log_likelihood_)
    model, y = th.Weibull(scale=f"~ {terms}"), th.censored("time", event="event")
    return Race(lambda: with_errors(model, y, data=frame), {"lifelines": peer}, target)


def beside_statsmodels(kind, rows, target):
    x, terms, eta, rng = design(rows, 10)
    if kind == "negative binomial":
        y, model = rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, rows)), th.NegativeBinomial()
        theirs = lambda: sm.NegativeBinomial(y, sm.add_constant(x))  # noqa: E731
    elif kind == "zero-inflated":
        y, model = rng.poisson(np.exp(eta + 0.5)) * (rng.random(rows) > 0.25), th.ZeroInflated(th.Poisson())
        theirs = lambda: sm.ZeroInflatedPoisson(y, sm.add_constant(x))  # noqa: E731
    elif kind == "ordinal":
        y, model = np.digitize(eta + rng.logistic(size=rows), [-1, 0, 1, 2]), th.Ordinal()
        theirs = lambda: OrderedModel(y, x, distr="logit")  # noqa: E731
    else:
        y, model = (np.outer(eta, [0, 1, -1, 0.5]) + rng.gumbel(size=(rows, 4))).argmax(1), th.Categorical()
        theirs = lambda: sm.MNLogit(y, sm.add_constant(x))  # noqa: E731
    frame = x.assign(y=y)
    peers = {f"statsmodels ({way})": statsmodels_peer(theirs, method=way, maxiter=200) for way in ("newton", "bfgs")}
    return Race(lambda: with_errors(model, f"y ~ {terms}", data=frame), peers, target)


def tweedie(rows, target):
    """glum and statsmodels take the power as given, so neither is a peer for estimating it."""
    x, terms, eta, rng = design(rows, 10)
    frame = x.assign(y=th.Tweedie(mu=np.exp(eta), phi=1.5, power=1.5).rvs(seed=rng))
    peers = {"glmmTMB": r_peer("glmmTMB", f"glmmTMB(y ~ {terms}, data, family = tweedie)", frame)} if has_r() else {}
    return Race(lambda: with_errors(th.Tweedie(), f"y ~ {terms}", data=frame), peers, target)


def decay(x, height, rate, floor):
    return height * np.exp(-rate * x) + floor


def curve(rows, target):
    rng, start = np.random.default_rng(0), {"height": 1.0, "rate": 1.0, "floor": 0.0}
    x = rng.uniform(0, 10, rows)
    frame = pd.DataFrame({"x": x, "y": decay(x, 5, 0.4, 2) + rng.normal(0, 0.3, rows)})

    def loglik(found):
        residuals = frame.y - decay(x, *found[0])
        return stats.norm.logpdf(residuals, 0, np.sqrt(np.mean(residuals**2))).sum()

    peer = Peer(lambda: optimize.curve_fit(decay, frame.x.to_numpy(), frame.y.to_numpy(), list(start.values())), loglik)
    model = th.Normal(mu=lambda x, *, height, rate, floor: decay(x, height, rate, floor))
    return Race(lambda: with_errors(model, "y", data=frame, start=start), {"curve_fit": peer}, target)


def dense_memory():
    x, terms, eta, rng = design(500_000, 20)
    frame = x.assign(y=rng.binomial(1, special.expit(eta)))
    return Check(
        peak_bytes(lambda: with_errors(th.Bernoulli(), f"y ~ {terms}", data=frame)) / (len(x) * 21 * 8), 2, "x"
    )


def many_levels():
    rng = np.random.default_rng(0)
    level, x = rng.integers(1000, size=200_000), rng.normal(size=200_000)
    frame = pd.DataFrame({"level": level, "x": x, "y": rng.poisson(np.exp(0.3 * x + np.sin(level)))})
    return lambda: with_errors(th.Poisson(), "y ~ x + C(level)", data=frame)


def refusal():
    frame = pd.DataFrame({"id": np.arange(200_000), "y": np.random.default_rng(0).normal(size=200_000)})
    began = time.perf_counter()
    with contextlib.suppress(th.ModelError, th.DataError):
        th.fit(th.Normal(), "y ~ C(id)", data=frame)
    return Check(time.perf_counter() - began, 1, " s")


def own_family(rows):
    """The CPU time of a user's function of `X @ beta`, over that of the same model by formula."""

    @th.family
    def Counts(y, X, *, beta=np.zeros(20)):
        return th.Poisson(rate=np.exp(X @ beta)).logpdf(y)

    x, terms, eta, rng = design(rows, 20)
    frame = x.assign(y=rng.poisson(np.exp(eta - 0.3)))
    arrays = {"y": frame.y.to_numpy(), "X": np.ascontiguousarray(x)}
    jobs = [(Counts(), "y", arrays), (th.Poisson(), f"y ~ 0 + {terms}", frame)]

    def seconds(job):
        began = time.process_time()
        with_errors(*job)
        return time.process_time() - began

    assert np.isclose(*(th.fit(*job).loglik for job in jobs), rtol=1e-11)
    own, formula = np.min([list(map(seconds, jobs)) for _ in range(5)], axis=0)
    return Check(own / formula, 1.5, "x")


MODELS = {
    "Logistic, 20 columns": (partial(generalised_linear, "binomial"), 500_000, 3),
    "Poisson, 20 columns": (partial(generalised_linear, "poisson"), 500_000, 2),
    "Censored Weibull, 10 columns": (censored_weibull, 100_000, 30),
    **{
        f"{kind.capitalize()}, 10 columns": (partial(beside_statsmodels, kind), 100_000, 10)
        for kind in ("negative binomial", "zero-inflated", "ordinal", "multinomial")
    },
    "Tweedie, 10 columns": (tweedie, 100_000, 10),
    "Nonlinear curve": (curve, 1_000_000, 5),
}
JOBS = {
    **{f"{name}, {rows:,} rows": partial(job, rows, target) for name, (job, rows, target) in MODELS.items()},
    **{f"{name}, 200 rows": partial(job, 200, None) for name, (job, _, _) in MODELS.items()},
    "Poisson, a factor of 1,000 levels, 200,000 rows": lambda: Race(many_levels()),
    "Own family with X @ beta, 20 columns, 1,000,000 rows, against the formula": partial(own_family, 1_000_000),
    "Memory for that factor, against its dense design": lambda: Check(peak_bytes(many_levels()) / 1.6e9, 0.25, "x"),
    "Memory for the large logistic fit, against its design": dense_memory,
    "Refusing an id column as a factor": refusal,
}
