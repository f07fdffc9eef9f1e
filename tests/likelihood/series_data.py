"""Generated series, and what R, statsmodels and arch say about them. Run it to write series_answers.json again."""

import json
import subprocess
from pathlib import Path

import numpy as np
from scipy import signal

ANSWERS = Path(__file__).with_name("series_answers.json")


def polynomial(terms, season=1):
    made = np.zeros(len(terms) * season + 1)
    made[::season] = [1, *terms]
    return made


def seasonal_series(rows, season, seed=0):
    """ARIMA(1, 0, 1)(0, 1, 1), about a pattern of its own."""
    rng = np.random.default_rng(seed)
    ar, ma = np.convolve([1, -0.7], polynomial([-1], season)), np.convolve([1, 0.3], polynomial([-0.6], season))
    return 50 + np.resize(rng.normal(0, 5, season), rows) + signal.lfilter(ma, ar, rng.standard_normal(rows))


def priced_series():
    price, y = np.random.default_rng(1).normal(10, 1, 156), np.cumsum(seasonal_series(150, 12) - 50) / 5
    y[[40, 41, 97]] = np.nan
    return {"y": y - 0.5 * price[:150], "price": price[:150]}, {"price": price[150:]}


def structural_series(rows=160, season=4, seed=0):
    obs, level, slope, pattern = np.random.default_rng(seed).normal(0, [1, 0.5, 0.08, 0.3], (rows, 4)).T
    trend = np.cumsum(level + np.cumsum(slope))
    return 100 + trend + signal.lfilter([1], np.ones(season), pattern) + np.resize(np.arange(season), rows) + obs


def gappy_structural_series():
    y = structural_series()
    y[[2, 6, 50, 51, 52]] = np.nan
    return y


def returns(rows=1500, seed=0):
    variance, made = 1.0, []
    for z in np.random.default_rng(seed).standard_t(6, rows) * np.sqrt(4 / 6):
        made.append(z * np.sqrt(variance))
        variance = 0.08 + (0.06 + 0.15 * (z < 0)) * made[-1] ** 2 + 0.78 * variance
    return 0.05 + np.array(made)


def from_r():
    data, later = priced_series()
    script = """
        d <- jsonlite::fromJSON(file("stdin"))
        f <- arima(d$y, c(1, 1, 1), list(order = c(0, 1, 1), period = 12), xreg = cbind(price = d$price),
                   method = "ML", kappa = 1e9, optim.control = list(reltol = 1e-12))
        p <- predict(f, 6, newxreg = d$later)
        cat(jsonlite::toJSON(list(params = unname(c(f$coef, sqrt(f$sigma2))), loglik = f$loglik, mean = c(p$pred),
                                  sd = c(p$se)), digits = 10, auto_unbox = TRUE))
    """
    given = {name: [None if np.isnan(each) else each for each in own] for name, own in data.items()}
    given = json.dumps(given | {"later": later["price"].tolist()})
    return json.loads(subprocess.run(["Rscript", "-e", script], input=given, text=True, capture_output=True).stdout)


def from_statsmodels(y):
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    model = UnobservedComponents(y, "lltrend", seasonal=4, use_exact_diffuse=True)
    model.ssm.tolerance = 0
    fit = model.fit([1, 0.25, 0.01, 0.1], method="nm", maxiter=5000, xtol=1e-9, ftol=1e-13, disp=False)
    diffuse, ahead = fit.filter_results.forecasts_error_diffuse_cov[0, 0] > 1e-8, fit.get_forecast(6)
    found = {"params": np.sqrt(fit.params), "mean": ahead.predicted_mean, "sd": ahead.se_mean}
    return {name: own.tolist() for name, own in found.items()} | {"loglik": fit.llf_obs[~diffuse].sum()}


def from_arch():
    """arch holds its first variance fixed, so that is set to the mean squared shock until the two agree."""
    from arch import arch_model

    y, mean = returns(), 0.0
    model = arch_model(y, p=1, o=1, q=1, dist="t", rescale=False)
    for _ in range(4):
        fit = model.fit(disp="off", backcast=np.mean((y - mean) ** 2), tol=1e-13, cov_type="classic")
        mean = fit.params["mu"]
    rng, df = np.random.default_rng(0), fit.params["nu"]
    draws = lambda size: rng.standard_t(df, size) * np.sqrt(1 - 2 / df)  # noqa: E731
    paths = fit.forecast(horizon=5, method="simulation", simulations=4_000_000, rng=draws).simulations.values[-1]
    found = {"params": fit.params, "se": fit.std_err, "sd": np.sqrt(fit.forecast(horizon=5).variance.iloc[-1])}
    found["lower"] = np.quantile(paths, 0.005, axis=0)
    return {name: own.tolist() for name, own in found.items()} | {"loglik": fit.loglikelihood}


if __name__ == "__main__":
    answers = {"arima": from_r(), "garch": from_arch(), "structural": from_statsmodels(structural_series())}
    answers["structural with gaps"] = from_statsmodels(gappy_structural_series())
    ANSWERS.write_text(json.dumps(answers, indent=1) + "\n")
