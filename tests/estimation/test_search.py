"""Awkward problems with no starting values. No simplex search that starts at the truth may find a higher peak."""

import numpy as np
import pytest
from scipy import special, stats
from truth import assert_none_higher, total

import thetahat as th
from thetahat import Positive, Probability

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def gompertz(y, *, rate: Positive, growth: Positive):
    return np.log(rate) + growth * y - rate / growth * np.expm1(growth * y)


def lomax(y, *, shape: Positive, scale: Positive):
    return np.log(shape / scale) - (shape + 1) * np.log1p(y / scale)


def dagum(y, *, a: Positive, p: Positive, b: Positive):
    return np.log(a * p / y) + a * p * np.log(y / b) - (p + 1) * np.log1p((y / b) ** a)


def generalised_gamma(y, *, k: Positive, c: Positive, s: Positive):
    return np.log(c / s) + (k * c - 1) * np.log(y / s) - (y / s) ** c - special.gammaln(k)


def rice(y, *, nu: Positive, s: Positive):
    return np.log(y / s**2) - (y - nu) ** 2 / (2 * s**2) + np.log(special.i0e(y * nu / s**2))


def ex_gaussian(y, *, m, s: Positive, tau: Positive):
    return -np.log(tau) + (m - y) / tau + 0.5 * (s / tau) ** 2 + special.log_ndtr((y - m) / s - s / tau)


def johnson_su(y, *, g, d: Positive, m, s: Positive):
    z = (y - m) / s
    return np.log(d / s) - 0.5 * np.log(2 * np.pi * (1 + z * z)) - 0.5 * (g + d * np.arcsinh(z)) ** 2


def student(y, *, m, s: Positive, nu: Positive):
    return -special.betaln(nu / 2, 0.5) - np.log(s * np.sqrt(nu)) - (nu + 1) / 2 * np.log1p(((y - m) / s) ** 2 / nu)


def asymmetric_laplace(y, *, m, left: Positive, right: Positive):
    return -np.log(left + right) - np.where(y < m, (m - y) / left, (y - m) / right)


def two_exponentials(y, *, w: Probability, fast: Positive, slow: Positive):
    return np.log(w * fast * np.exp(-fast * y) + (1 - w) * slow * np.exp(-slow * y))


def frechet(y, *, m, s: Positive, alpha: Positive):
    z = (y - m) / s
    return np.log(alpha / s) - (1 + alpha) * np.log(z) - z**-alpha


def peak_on_a_background(y, *, share: Probability, m, s: Positive, tau: Positive):
    peak = np.exp(-0.5 * ((y - m) / s) ** 2) / (s * np.sqrt(2 * np.pi))
    return np.log(share * peak + (1 - share) * np.exp(-y / tau) / tau)


def mixed(first, second, share):
    return lambda n, random_state: np.where(
        random_state.random(n) < share, first.rvs(n, random_state), second.rvs(n, random_state)
    )


# The function, a sampler, the true parameters, and the power of the data's unit that each carries.
OWN = [
    (gompertz, stats.gompertz(0.001, scale=10).rvs, [1e-4, 0.1], [-1, -1]),
    (lomax, stats.lomax(1.5, scale=4).rvs, [1.5, 4], [0, 1]),
    (dagum, stats.burr(3, 0.6, scale=5).rvs, [3, 0.6, 5], [0, 0, 1]),
    (generalised_gamma, stats.gengamma(0.8, 2, scale=3).rvs, [0.8, 2, 3], [0, 0, 1]),
    (rice, stats.rice(3, scale=2).rvs, [6, 2], [1, 1]),
    (ex_gaussian, stats.exponnorm(3, 400, 30).rvs, [400, 30, 90], [1, 1, 1]),
    (johnson_su, stats.johnsonsu(-1, 1.2, 50, 2).rvs, [-1, 1.2, 50, 2], [0, 0, 1, 1]),
    (student, stats.t(3, 1e6, 1).rvs, [1e6, 1, 3], [1, 1, 0]),
    (asymmetric_laplace, stats.laplace_asymmetric(0.5, 10).rvs, [10, 0.5, 2], [1, 1, 1]),
    (two_exponentials, mixed(stats.expon(0, 1), stats.expon(0, 20), 0.6), [0.6, 1, 0.05], [0, -1, -1]),
    (frechet, stats.invweibull(3, 20, 5).rvs, [20, 5, 3], [1, 1, 0]),
    (peak_on_a_background, mixed(stats.norm(91, 2), stats.expon(0, 60), 0.2), [0.2, 91, 2, 60], [0, 1, 1, 1]),
]


@pytest.mark.parametrize("unit", [1e-7, 1, 1e7])
@pytest.mark.parametrize("function, sampler, truth, powers", OWN, ids=[case[0].__name__ for case in OWN])
def test_users_families(function, sampler, truth, powers, unit, seed=0):
    y = unit * sampler(300, random_state=np.random.default_rng(seed))
    fit = th.fit(th.family(function), y)

    def direct(*values):
        return function(y, **dict(zip(fit.params, values)))

    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(total(direct, fit.params.values()), rel=1e-9)
    assert_none_higher(fit, direct, [np.array(truth) * float(unit) ** np.array(powers)])


# The mean, its true parameters, the range of x, and the noise.
CURVES = {
    "michaelis-menten": (lambda x, *, top, half: top * x / (half + x), [210, 6e-5], (1e-5, 1e-3), 8),
    "decay": (lambda x, *, a, k, c: a * np.exp(-k * x) + c, [5e4, 2e-3, 300], (0, 3000), 400),
    "growth in years": (lambda x, *, top, mid, s: top / (1 + np.exp((mid - x) / s)), [440, 1976, 46], (1790, 2010), 5),
    "hill": (lambda x, *, a, b, e, h: a + (b - a) / (1 + (e / x) ** h), [5, 95, 3e-7, 1.6], (1e-8, 2e-6), 3),
    "gompertz": (lambda x, *, a, b, c: a * np.exp(-b * np.exp(-c * x)), [700, 5, 0.03], (0, 200), 10),
    "power": (lambda x, *, a, b: a * x**b, [0.004, 2.7], (10, 900), 3000),
    "arrhenius": (lambda x, *, a, e: a * np.exp(-e / x), [2e9, 7000], (290, 360), 0.05),
    "two decays": (
        lambda x, *, a, k, b, m: a * np.exp(-k * x) + b * np.exp(-m * x),
        [80, 0.2, 20, 0.01],
        (0, 150),
        0.5,
    ),
    "peak": (lambda x, *, a, m, s, c: a * np.exp(-0.5 * ((x - m) / s) ** 2) + c, [30, 656, 4, 100], (600, 700), 2),
    "lorentzian": (lambda x, *, a, m, w: a / (1 + ((x - m) / w) ** 2), [1e-3, 2.4e9, 3e6], (2.37e9, 2.45e9), 3e-5),
    "sine": (lambda x, *, a, w, phase: a * np.sin(w * x + phase), [3, 1.3, 0.5], (0, 20), 0.5),
    "damped": (lambda x, *, a, k, w: a * np.exp(-k * x) * np.cos(w * x), [2, 30, 400], (0, 0.1), 0.05),
    "broken stick": (lambda x, *, a, b, c, at: a + b * x + c * np.maximum(x - at, 0), [3, 0.1, 1, 62], (20, 90), 1),
    "von bertalanffy": (lambda x, *, top, k, t0: top * (1 - np.exp(-k * (x - t0))), [120, 0.2, -0.8], (1, 18), 5),
    "oral dose": (lambda x, *, c, ka, ke: c * (np.exp(-ke * x) - np.exp(-ka * x)), [11, 1.5, 0.08], (0, 24), 0.3),
    "logarithm": (lambda x, *, a, b, c: a + b * np.log(x - c), [2, 3, 95], (100, 200), 0.1),
}


@pytest.mark.parametrize("name", CURVES)
def test_curves(name, seed=0):
    mean, truth, ends, noise = CURVES[name]
    names, x = mean.__code__.co_varnames[1:], np.linspace(*ends, 120)
    y = mean(x, **dict(zip(names, truth))) + np.random.default_rng(seed).normal(0, noise, 120)
    fit = th.fit(th.Normal(mu=mean), "y", data={"x": x, "y": y})
    assert fit.status == "converged"
    assert_none_higher(fit, lambda *b: stats.norm.logpdf(y, mean(x, **dict(zip(names, b))), b[-1]), [[*truth, noise]])


@pytest.mark.parametrize("seed", range(6))
def test_the_highest_of_cauchys_peaks(seed):
    y = np.random.default_rng(seed).uniform(0, 100, 9)
    grid = np.linspace(0, 100, 20_001)
    best = stats.cauchy.logpdf(y[:, None], grid, 0.3).sum(0).max()
    assert best - 1e-9 <= th.fit(th.Cauchy(scale=0.3), y).loglik < best + 1e-3


@pytest.mark.parametrize("seed", range(4))
def test_the_highest_of_the_triangular_kinks(seed):
    y = np.random.default_rng(seed).triangular(0, 0.4, 1, 60)
    best = stats.triang.logpdf(y[:, None], y).sum(0)
    fit = th.fit(th.Triangular(low=0, high=1), y)
    assert (fit.params["mode"], fit.loglik) == pytest.approx((y[best.argmax()], best.max()))


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
@pytest.mark.parametrize(
    "family, peer, values",
    [
        (th.Weibull, lambda k, s, shift: stats.weibull_min(k, shift, s), (2.5, 3, 1000)),
        (th.Gamma, lambda k, s, shift: stats.gamma(k, shift, s), (3, 2, -50)),
        (th.LogNormal(mu=0), lambda s, shift: stats.lognorm(s, shift), (0.6, 7)),
        (th.LogLogistic, lambda k, s, shift: stats.fisk(k, shift, s), (3, 2, 40)),
    ],
    ids=["Weibull", "Gamma", "LogNormal", "LogLogistic"],
)
def test_shifted_families(family, peer, values, unit):
    y = peer(*values).rvs(200, random_state=2)
    family = family if isinstance(family, type) else th.LogNormal(mu=np.log(unit))
    fit, plain = th.fit(th.Shifted(family), y * unit), total(lambda *p: peer(*p).logpdf(y), values)
    assert fit.status == "converged"
    assert 0 <= fit.loglik + 200 * np.log(unit) - plain < 8
    assert_none_higher(fit, lambda *p: peer(*p).logpdf(y) - np.log(unit), [values])


def test_large_data_with_rare_rows_that_a_subsample_would_miss():
    rng = np.random.default_rng(0)
    rare = np.isin(np.arange(200_000), [1, 2, 70_001, 70_003])
    y = np.where(rare, np.arange(200_000) == 2, rng.random(200_000) < 0.5)
    fit = th.fit(th.Bernoulli(), "y ~ rare", data={"y": y, "rare": 1.0 * rare})
    assert fit.params["p.rare"] == pytest.approx(special.logit(0.25) - special.logit(y[~rare].mean()))
    time = rng.exponential(size=200_000)
    assert th.fit(th.Exponential(), th.censored(time, event=rare)).params["rate"] == pytest.approx(4 / time.sum())
    time[12_345] = 1e7
    best = stats.weibull_min.fit(time, 0.5, floc=0, scale=1)
    assert th.fit(th.Weibull(), time).loglik >= stats.weibull_min.logpdf(time, *best).sum() - 1e-6
