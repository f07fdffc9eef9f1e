"""Each family's textbook formulas in mpmath, written without regard to cancellation or overflow.

`FORMULAS[name](**parameters)` gives three functions of y: the density, P(Y <= y) and P(Y > y).
"""

import mpmath as mp


def phi(z):
    return mp.erfc(-z / mp.sqrt(2)) / 2


def located(loc, scale, pdf, cdf, sf):
    return (
        (lambda y: pdf((y - loc) / scale) / scale),
        (lambda y: cdf((y - loc) / scale)),
        lambda y: sf((y - loc) / scale),
    )


def of_logarithm(pdf, cdf, sf):
    return (lambda y: pdf(mp.log(y)) / y), (lambda y: cdf(mp.log(y))), lambda y: sf(mp.log(y))


def by_hazard(hazard, total):
    return (lambda y: hazard(y) * mp.exp(-total(y))), (lambda y: -mp.expm1(-total(y))), lambda y: mp.exp(-total(y))


def incomplete_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def area(pdf, y, end, width):
    """The integral from y to `end`, cut at distances that grow from a small share of the density's width."""
    with mp.workdps(20):
        steps = [width * 4**k for k in range(-6, 4) if width * 4**k < abs(end - y)]
        cuts, top = [y, *(y + mp.sign(end - y) * step for step in steps), end], pdf(y)
        return top * abs(mp.quad(lambda t: pdf(t) / top, cuts, method="gauss-legendre", maxdegree=4))


def by_quadrature(pdf, middle, reach, width):
    def tail(y, side):
        outwards = 1 if y > middle else -1
        beyond = area(pdf, y, middle + outwards * reach, width)
        return beyond if side == outwards else 1 - beyond

    return pdf, (lambda y: tail(y, -1)), lambda y: tail(y, 1)


def normal(mu, sigma):
    return located(mu, sigma, mp.npdf, phi, lambda z: phi(-z))


def logistic(loc, scale):
    def cdf(z):
        return 1 / (1 + mp.exp(-z))

    return located(loc, scale, lambda z: cdf(z) * cdf(-z), cdf, lambda z: cdf(-z))


def student(loc, scale, df):
    def pdf(z):
        return (1 + z * z / df) ** (-(df + 1) / 2) / (mp.sqrt(df) * mp.beta(df / 2, 0.5))

    def cdf(z):
        tail = incomplete_beta(df / 2, 0.5, df / (df + z * z)) / 2
        return tail if z < 0 else 1 - tail

    return located(loc, scale, pdf, cdf, lambda z: cdf(-z))


def laplace(loc, scale):
    def cdf(z):
        return mp.exp(z) / 2 if z < 0 else 1 - mp.exp(-z) / 2

    return located(loc, scale, lambda z: mp.exp(-abs(z)) / 2, cdf, lambda z: cdf(-z))


def skew_normal(loc, scale, shape):
    return located(loc, scale, *by_quadrature(lambda z: 2 * mp.npdf(z) * phi(shape * z), 0, 100, 1))


def von_mises(mu, kappa):
    total = 2 * mp.pi * mp.besseli(0, kappa)
    return by_quadrature(lambda y: mp.exp(kappa * mp.cos(y - mu)) / total, mu, mp.pi, 1 / mp.sqrt(kappa))


def gamma(shape, scale):
    return located(
        0,
        scale,
        lambda z: z ** (shape - 1) * mp.exp(-z) / mp.gamma(shape),
        lambda z: mp.gammainc(shape, 0, z, regularized=True),
        lambda z: mp.gammainc(shape, z, mp.inf, regularized=True),
    )


def inverse_gaussian(mu, lam):
    def second(y):
        return mp.exp(2 * lam / mu) * phi(-mp.sqrt(lam / y) * (y / mu + 1))

    return (
        lambda y: mp.sqrt(lam / (2 * mp.pi * y**3)) * mp.exp(-lam * (y - mu) ** 2 / (2 * mu**2 * y)),
        lambda y: phi(mp.sqrt(lam / y) * (y / mu - 1)) + second(y),
        lambda y: phi(-mp.sqrt(lam / y) * (y / mu - 1)) - second(y),
    )


def extreme_value(loc, scale, shape):
    def t(z):
        return (1 + shape * z) ** (-1 / shape) if shape else mp.exp(-z)

    pdf, sf, cdf = by_hazard(lambda z: t(z) ** (shape + 1), t)
    return located(loc, scale, pdf, cdf, sf)


def generalised_pareto(scale, shape):
    return by_hazard(
        lambda y: 1 / (scale + shape * y), lambda y: mp.log1p(shape * y / scale) / shape if shape else y / scale
    )


def generalised_gamma(mu, sigma, q):
    if q == 0:
        return of_logarithm(*normal(mu, sigma))
    pdf, *tails = gamma(q**-2, q**2)
    cdf, sf = tails if q > 0 else tails[::-1]
    standard = (
        lambda w: abs(q) * mp.exp(q * w) * pdf(mp.exp(q * w)),
        lambda w: cdf(mp.exp(q * w)),
        lambda w: sf(mp.exp(q * w)),
    )
    return of_logarithm(*located(mu, sigma, *standard))


def box_cox_t(mu, sigma, nu, tau):
    if nu == 0:
        return of_logarithm(*student(mp.log(mu), sigma, tau))
    pdf, cdf, sf = student(0, 1, tau)
    cut = 1 / (sigma * abs(nu))

    def z(y):
        return cut * ((y / mu) ** nu - 1)

    tails = (lambda y: (cdf(z(y)) - cdf(-cut)) / cdf(cut)), lambda y: sf(z(y)) / cdf(cut)
    return (lambda y: (y / mu) ** nu / (y * sigma) * pdf(z(y)) / cdf(cut)), *(tails if nu > 0 else tails[::-1])


def tweedie(mu, phi, power):
    rate, shape = mu ** (2 - power) / (phi * (2 - power)), (2 - power) / (power - 1)
    scale, chance = mu / (rate * shape), poisson(rate)[0]

    def series(which, y):
        total, count, term = 0, 0, 1
        while term > total * 1e-40:
            count += 1
            term = chance(count) * gamma(count * shape, scale)[which](y)
            total += term
        return total

    return (lambda y: series(0, y) if y else chance(0)), (lambda y: chance(0) + series(1, y)), lambda y: series(2, y)


def beta(a, b):
    return (
        lambda y: y ** (a - 1) * (1 - y) ** (b - 1) / mp.beta(a, b),
        lambda y: incomplete_beta(a, b, y),
        lambda y: incomplete_beta(b, a, 1 - y) if y > 1e-30 else 1 - incomplete_beta(a, b, y),
    )


def triangular(low, mode, high):
    def cdf(y):
        return ((y - low) ** 2 / (mode - low) if y < mode else high - low - (high - y) ** 2 / (high - mode)) / (
            high - low
        )

    return (
        lambda y: 2 * ((y - low) / (mode - low) if y < mode else (high - y) / (high - mode)) / (high - low),
        cdf,
        lambda y: 1 - cdf(y),
    )


def by_summation(pmf, n):
    return (
        pmf,
        (lambda y: mp.fsum(map(pmf, range(int(y) + 1)))),
        lambda y: mp.fsum(map(pmf, range(int(y) + 1, int(n) + 1))),
    )


def binomial(n, p):
    return (
        lambda y: mp.binomial(n, y) * p**y * (1 - p) ** (n - y),
        lambda y: incomplete_beta(n - y, y + 1, 1 - p) if y < n else 1,
        lambda y: incomplete_beta(y + 1, n - y, p) if y < n else 0,
    )


def poisson(rate):
    return (
        lambda y: rate**y * mp.exp(-rate) / mp.factorial(y),
        lambda y: mp.gammainc(y + 1, rate, mp.inf, regularized=True),
        lambda y: mp.gammainc(y + 1, 0, rate, regularized=True),
    )


def negative_binomial(mu, size):
    p = size / (size + mu)
    return (
        lambda y: mp.binomial(y + size - 1, y) * p**size * (1 - p) ** y,
        lambda y: incomplete_beta(size, y + 1, p),
        lambda y: incomplete_beta(y + 1, size, 1 - p),
    )


FORMULAS = {
    "Normal": normal,
    "LogNormal": lambda mu, sigma: of_logarithm(*normal(mu, sigma)),
    "StudentT": student,
    "SkewNormal": skew_normal,
    "Cauchy": lambda loc, scale: student(loc, scale, mp.mpf(1)),
    "Logistic": logistic,
    "Laplace": laplace,
    "Gumbel": lambda loc, scale: extreme_value(loc, scale, 0),
    "VonMises": von_mises,
    "Exponential": lambda rate: by_hazard(lambda y: rate, lambda y: rate * y),
    "Gamma": gamma,
    "GammaMean": lambda mu, shape: gamma(shape, mu / shape),
    "Weibull": lambda shape, scale: by_hazard(
        lambda y: shape / y * (y / scale) ** shape, lambda y: (y / scale) ** shape
    ),
    "LogLogistic": lambda shape, scale: of_logarithm(*logistic(mp.log(scale), 1 / shape)),
    "Pareto": lambda shape, scale: by_hazard(lambda y: shape / y, lambda y: shape * mp.log(y / scale)),
    "InverseGaussian": inverse_gaussian,
    "Gompertz": lambda shape, rate: by_hazard(
        lambda y: rate * mp.exp(shape * y), lambda y: rate * mp.expm1(shape * y) / shape
    ),
    "GenGamma": generalised_gamma,
    "BoxCoxT": box_cox_t,
    "Tweedie": tweedie,
    "GEV": extreme_value,
    "GenPareto": generalised_pareto,
    "Beta": beta,
    "BetaMean": lambda mu, phi: beta(mu * phi, (1 - mu) * phi),
    "Uniform": lambda low, high: located(low, high - low, lambda z: 1, lambda z: z, lambda z: 1 - z),
    "Triangular": triangular,
    "Bernoulli": lambda p: binomial(1, p),
    "Binomial": binomial,
    "BetaBinomial": lambda n, a, b: by_summation(
        lambda y: mp.binomial(n, y) * mp.beta(y + a, n - y + b) / mp.beta(a, b), n
    ),
    "Poisson": poisson,
    "NegativeBinomial": negative_binomial,
    "NegativeBinomial1": lambda mu, phi: negative_binomial(mu, mu / phi),
    "Geometric": lambda p: (lambda y: p * (1 - p) ** (y - 1), lambda y: 1 - (1 - p) ** y, lambda y: (1 - p) ** y),
}


def exact_logs(name, values, y, which):
    """The logarithm of the density (0), the CDF (1) or the survival function (2) at each y."""
    with mp.workdps(80):
        function = FORMULAS[name](**{key: mp.mpf(float(value)) for key, value in values.items()})[which]
        return [float(mp.log(function(mp.mpf(float(each))))) for each in y]
