"""Latent and dependent data: mixtures, hidden states, series and mixed models.

The peers of seasonal ARIMA and the logistic mixed model need Rscript with lme4 and glmmTMB.
"""

import subprocess
import tempfile
import weakref
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from arch import arch_model
from harness import Check, Peer, Race, best_time, in_new_process
from hmmlearn.hmm import GaussianHMM
from scipy import signal, special
from sklearn.mixture import GaussianMixture
from statsmodels.tsa.arima.model import ARIMA

import thetahat as th

MEANS, DEVIATIONS = np.array([0.0, 3.0, 7.0]), np.array([1.0, 0.8, 1.5])
ROWS_IN_GROUP = 10


def mixture_data(rows):
    rng = np.random.default_rng(0)
    component = rng.choice(3, rows, p=[0.3, 0.45, 0.25])
    return rng.normal(MEANS[component], DEVIATIONS[component])


def markov_data(rows):
    rng, states = np.random.default_rng(0), [0]
    limits = np.cumsum([[0.9, 0.07, 0.03], [0.05, 0.85, 0.1], [0.08, 0.12, 0.8]], axis=1)[:, :2].tolist()
    for level in rng.random(rows - 1).tolist():
        states.append(sum(level > limit for limit in limits[states[-1]]))
    return rng.normal(MEANS[states], DEVIATIONS[states])


def arma_data(rows):
    return 10 + signal.lfilter([1, 0.4], [1, -0.9, 0.3], np.random.default_rng(0).normal(0, 2, rows + 200))[200:]


def garch_data(rows):
    variance, shocks = 1.0, []
    for z in np.random.default_rng(0).standard_normal(rows).tolist():
        shocks.append(z * variance**0.5)
        variance = 0.05 + 0.1 * shocks[-1] ** 2 + 0.85 * variance
    return 0.03 + np.array(shocks)


def grouped_data(groups):
    """`y` has a random intercept and slope, and `success` a random intercept."""
    rng, group = np.random.default_rng(0), np.repeat(np.arange(groups), ROWS_IN_GROUP)
    x, w = rng.standard_normal((2, len(group)))
    intercept, slope = rng.multivariate_normal([0, 0], [[1, 0.15], [0.15, 0.25]], groups)[group].T
    predictor = -0.5 + 0.8 * x - 0.3 * w + intercept
    success = (rng.random(len(group)) < special.expit(predictor)).astype(int)
    return pd.DataFrame({"y": rng.normal(predictor + slope * x), "success": success, "x": x, "w": w, "group": group})


def fit_mixture(y):
    return th.fit(th.Mixture(th.Normal(), k=3), y)


def fit_markov(y):
    return th.fit(th.HiddenMarkov(th.Normal(), k=3), y)


def fit_arma(y):
    return th.fit(th.ARMA(2, 1), y)


def fit_garch(y):
    return th.fit(th.GARCH(1, 1), y)


def fit_linear(data):
    return th.fit(th.Mixed(th.Normal(), random="~ 1 + x", group="group"), "y ~ x + w", data=data)


def fit_logistic(data, nodes=None):
    return th.fit(th.Mixed(th.Bernoulli(), group="group", nodes=nodes), "success ~ x + w", data=data)


def mixture():
    y = mixture_data(200_000)
    # Its tolerance is on the mean log-likelihood. This one leaves the total within about 0.01 of the peak.
    model, column = GaussianMixture(3, tol=1e-8, max_iter=10_000, reg_covar=0, random_state=0), y[:, None]
    peer = Peer(lambda: model.fit(column), lambda fitted: fitted.score(column) * len(y))
    return Race(lambda: fit_mixture(y), {"scikit-learn": peer}, 30, wait=20)


def hmmlearn(y):
    def theirs():
        """It is given even probabilities to start from, since its random ones often lead to a far lower peak."""
        kind = "diag" if y.shape[1] == 1 else "full"
        model = GaussianHMM(
            3, kind, n_iter=10_000, tol=1e-3, implementation="scaling", init_params="mc", random_state=0
        )
        model.startprob_, model.transmat_ = np.full(3, 1 / 3), np.full((3, 3), 1 / 3)
        return model.fit(y)

    return {"hmmlearn": Peer(theirs, lambda fitted: fitted.score(y))}


def markov():
    y = markov_data(100_000)
    return Race(lambda: fit_markov(y), hmmlearn(y[:, None]), 6)


def markov_of_vectors(rows):
    first = markov_data(rows)
    y = np.column_stack([first, np.random.default_rng(1).normal(0.3 * first[:, None], 1, (rows, 2))])
    return Race(lambda: th.fit(th.HiddenMarkov(th.MultivariateNormal(), k=3), y), hmmlearn(y))


def arma():
    y = arma_data(50_000)

    def peer(method):
        """Both maximise the exact likelihood. Neither is asked for standard errors."""
        model = ARIMA(y, order=(2, 0, 1))
        return Peer(lambda: model.fit(method=method, return_params=True), model.loglike)

    peers = {f"statsmodels, {method}": peer(method) for method in ("innovations_mle", "statespace")}
    return Race(lambda: fit_arma(y), peers, 15, wait=4)


def seasonal_data(rows, season):
    rng, seasonal = np.random.default_rng(0), np.eye(season + 1)
    ar, ma = np.convolve([1, -0.7], seasonal[0] - seasonal[-1]), np.convolve([1, 0.3], seasonal[0] - 0.6 * seasonal[-1])
    return 50 + np.resize(rng.normal(0, 5, season), rows) + signal.lfilter(ma, ar, rng.standard_normal(rows))


# R is given the differenced series, which is its quicker way by three times and has our likelihood.
R_ARIMA = "arima(diff(data$y, 24), c(1, 0, 1), list(order = c(0, 0, 1), period = 24), include.mean = FALSE)"


def seasonal():
    y = seasonal_data(4000, 24)
    peers = {"R's arima": r_peer("stats", R_ARIMA, pd.DataFrame({"y": y}))} if has_r() else {}
    return Race(lambda: th.fit(th.ARIMA(1, 0, 1, seasonal=(0, 1, 1, 24)), y), peers, 10)


def seasonal_cold():
    """Each starts its interpreter, reads a file and fits."""
    folder = tempfile.TemporaryDirectory()
    np.savetxt(file := Path(folder.name, "y.txt").as_posix(), seasonal_data(4000, 24))
    ours = f"print(th.fit(th.ARIMA(1, 0, 1, seasonal=(0, 1, 1, 24)), np.loadtxt('{file}')).loglik)"
    theirs = ["Rscript", "-e", f"data <- list(y = scan('{file}')); cat(format({R_ARIMA}$loglik, digits = 15))"]
    peers = {"R's arima": Peer(lambda: subprocess.run(theirs, capture_output=True).stdout, float)} if has_r() else {}
    return Race(lambda folder=folder: in_new_process(f"import numpy as np, thetahat as th; {ours}"), peers, 2, float)


def garch():
    y = garch_data(100_000)

    def loglik(result):
        """arch starts the recursion another way, so its estimate is judged by our likelihood."""
        return th.Likelihood(th.GARCH(1, 1), y).loglik(result.params.to_dict())

    return Race(lambda: fit_garch(y), {"arch": Peer(lambda: arch_model(y).fit(disp="off"), loglik)}, 3)


def linear_mixed():
    data = grouped_data(2000)

    def theirs():
        return smf.mixedlm("y ~ x + w", data, groups="group", re_formula="~ x").fit(reml=False)

    return Race(lambda: fit_linear(data), {"statsmodels": Peer(theirs, lambda result: result.llf)}, 10)


@cache
def has_r():
    try:
        return not subprocess.run(["Rscript", "-e", "library(lme4); library(glmmTMB)"], capture_output=True).returncode
    except FileNotFoundError:
        return False


def r_peer(package, call, data):
    """R starts and reads the data beforehand, then fits once for each line that it is sent."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(file := Path(folder, "data.csv"), index=False)
        script = (
            f"library({package}); data <- read.csv('{file.as_posix()}'); input <- file('stdin', 'r'); writeLines(''); "
            f"while (length(readLines(input, 1))) writeLines(format(c(logLik({call})), digits = 15))"
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(["Rscript", "-e", script], text=True, **pipes)
        process.stdout.readline()

    def run():
        try:
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())
        except BaseException:  # out of time, so that it does not slow what follows
            process.kill()
            raise

    weakref.finalize(run, process.kill)
    return Peer(run, float)


def logistic_mixed(nodes):
    """With one node all three maximise Laplace's approximation. Only lme4 has more."""
    data, model = grouped_data(2000), "success ~ x + w + (1 | group), data, family = binomial"
    calls = {"lme4": f"glmer({model}, nAGQ = {nodes or 21})"} | ({"glmmTMB": f"glmmTMB({model})"} if nodes == 1 else {})
    peers = {package: r_peer(package, call, data) for package, call in calls.items()} if has_r() else {}
    return Race(lambda: fit_logistic(data, nodes), peers, 2)


def cox():
    rng = np.random.default_rng(8)
    data = pd.DataFrame(rng.normal(size=(300_000, 10)), columns=list("abcdefghij"))
    terms, days = " + ".join(data), np.ceil(rng.exponential(400 * np.exp(data.to_numpy() @ np.linspace(-0.3, 0.3, 10))))
    data = data.assign(days=np.minimum(days, 1000), died=1 * (days <= 1000))
    peers = {"R's coxph": r_peer("survival", f"coxph(Surv(days, died) ~ {terms}, data)", data)} if has_r() else {}
    return Race(lambda: th.fit(th.Cox(f"~ {terms}"), th.censored("days", event="died"), data=data), peers, 5)


def growth(fit, make, size):
    small, large = make(size), make(4 * size)
    fit(small), fit(large)
    return Check(best_time(lambda: fit(large))[0] / best_time(lambda: fit(small))[0], 5, "x")


WITHOUT_R = "" if has_r() else " (no peer: Rscript with lme4 and glmmTMB is not installed)"

JOBS = {
    "Mixture of three normals, 200,000 rows": mixture,
    "Hidden Markov model, three states, 100,000 rows": markov,
    "Hidden Markov model of three columns, 100,000 rows": lambda: markov_of_vectors(100_000),
    "Hidden Markov model of three columns, 500 rows": lambda: markov_of_vectors(500),
    "ARMA(2, 1), 50,000 rows": arma,
    f"ARIMA(1, 0, 1)(0, 1, 1) with a season of 24, 4,000 rows{WITHOUT_R}": seasonal,
    f"The same ARIMA in a new process{WITHOUT_R}": seasonal_cold,
    "GARCH(1, 1), 100,000 rows": garch,
    "Linear mixed model with a random slope, 2,000 groups of 10": linear_mixed,
    f"Logistic mixed model, Laplace, 2,000 groups of 10{WITHOUT_R}": lambda: logistic_mixed(1),
    f"Logistic mixed model, 21 nodes, 2,000 groups of 10{WITHOUT_R}": lambda: logistic_mixed(None),
    f"Cox's model, 300,000 rows and 10 columns, tied by day{WITHOUT_R}": cox,
    "Mixture: time for four times the rows": lambda: growth(fit_mixture, mixture_data, 200_000),
    "Hidden Markov model: time for four times the rows": lambda: growth(fit_markov, markov_data, 100_000),
    "ARMA: time for four times the rows": lambda: growth(fit_arma, arma_data, 50_000),
    "GARCH: time for four times the rows": lambda: growth(fit_garch, garch_data, 100_000),
    "Linear mixed model: time for four times the groups": lambda: growth(fit_linear, grouped_data, 2000),
    "Logistic mixed model: time for four times the groups": lambda: growth(fit_logistic, grouped_data, 2000),
}
