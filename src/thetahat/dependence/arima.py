"""Autoregressive moving-average series, with differencing and seasons (Box and Jenkins, 1970)."""

from collections.abc import Mapping, Sequence
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np

from thetahat.dependence.gaussian_series import Equation, GaussianSeries, Polynomial, times
from thetahat.dependence.series import checked_orders, lag_names
from thetahat.families.description import Params, Start
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.errors import ModelError
from thetahat.spec.joint_domains import Stationary, from_partial, to_partial
from thetahat.spec.types import Floats

MAX_DIFFERENCES = 3
_HOPELESS = 25.0  # of Whittle's log-likelihood, below the first start's
_FREQUENCIES = 500  # bins of the periodogram: as narrow as the narrowest dip that is tried


class ARIMA(GaussianSeries):
    """ARIMA(p, d, q, seasonal=(P, D, Q, s)): y, differenced d times at lag 1 and D times at lag s, is an ARMA series.

    Its polynomials in the lag B are (1 - ar[1] B - ...) (1 - sar[1] B**s - ...) and
    (1 + ma[1] B + ...) (1 + sma[1] B**s + ...). With differencing there is no `mu`, but there may be covariates.
    """

    def __init__(self, p: int, d: int = 0, q: int = 0, *, seasonal: Sequence[int] | None = None, **given: Any) -> None:
        if seasonal is not None and not (
            isinstance(seasonal, (tuple, list, np.ndarray))
            and len(seasonal) == 4
            and isinstance(seasonal[3], Integral)
            and (int(seasonal[3]) >= 2 or not any(seasonal[:3]))
        ):
            raise ModelError(f"seasonal must be (P, D, Q, s), with a season s of 2 rows or more, not {seasonal!r:.60}.")
        *by_season, season = (0, 0, 0, 1) if seasonal is None else seasonal
        self.orders = p, d, q, sp, sd, sq = checked_orders(self.name, p, d, q, *by_season)
        if d + sd > MAX_DIFFERENCES:
            raise ModelError(f"{self.name} takes at most {MAX_DIFFERENCES} differences in all, not {d + sd}.")
        self.season = int(season) if sp or sd or sq else 1
        self.lags = {kind: lag_names(kind, order) for kind, order in zip(("ar", "ma", "sar", "sma"), (p, q, sp, sq))}
        names = [name for own in self.lags.values() for name in own] + ["mu"] * (not d + sd)
        self.domains = dict.fromkeys(names, REAL) | {"sigma": POSITIVE}
        self.joint_domains = tuple(Stationary(self.lags[kind]) for kind in ("ar", "sar") if self.lags[kind])
        moving = bool(q or sq)
        self.traits = self.traits._replace(multimodal=moving, symmetric=moving, often_on_boundary=moving)
        differences = [1] * d + [self.season] * sd
        self._differenced_at(differences, max(p + sp * self.season, q + sq * self.season - sum(differences)))
        super().__init__(**given)

    @property
    def settings(self) -> list[str]:
        return [*map(str, self.orders[:3]), *[f"seasonal={(*self.orders[3:], self.season)}"] * (self.season > 1)]

    @property
    def _moving_averages(self) -> list[tuple[str, ...]]:
        return [self.lags[kind] for kind in ("ma", "sma") if self.lags[kind]]

    @property
    def invertible(self) -> list[Stationary]:
        """Coordinates that cannot leave the invertible moving averages."""
        return [Stationary(names, -1) for names in self._moving_averages]

    def equation(self, p: Params) -> Equation:
        def polynomial(kind: str, sign: int) -> Polynomial:
            factors = (self.lags[kind], 1), (self.lags[f"s{kind}"], self.season)
            return times(*({0: 1} | {k * s: sign * p[name] for k, name in enumerate(own, 1)} for own, s in factors))

        return Equation(polynomial("ar", -1), [(p.sigma**2, polynomial("ma", 1))])

    def conventional(
        self, values: Mapping[str, float], typical: Params, plain: Mapping[str, str]
    ) -> dict[str, float] | None:
        """A moving average has the same likelihood with any root inverted; results give the invertible one."""
        changed = dict(values)
        for names in (own for own in self._moving_averages if {*own, "sigma"} <= plain.keys()):
            if not np.isfinite(polynomial := [1, *(values[plain[name]] for name in names)]).all():
                return None
            roots = np.roots(polynomial)
            if (outside := abs(roots) > 1 + 1e-6).any():
                changed[plain["sigma"]] *= float(abs(roots[outside]).prod())
                roots[outside] = 1 / np.conj(roots[outside])
                changed |= {plain[name]: float(value) for name, value in zip(names, np.poly(roots).real[1:])}
        return None if changed == values else changed

    def starts(self, sample: Sample) -> list[Start]:
        """The sample is of the differenced series. If a last lag is known to be 0, they are the smaller model's."""
        lags = [own[:-1] if own and sample.given(own[-1], 1) == 0 else own for own in self.lags.values()]
        centred, (p, q, sp, sq) = sample.y - sample.mean * (not self.differences), map(len, lags)
        rng, spread = np.random.default_rng(0), float(np.sqrt(np.mean(centred**2)))
        *seasonal, adjusted = _by_regression(centred, sp, sq, self.season)
        *regular, errors = _by_regression(adjusted, p, q)
        tries = [(*regular, *seasonal)]
        # Short series have other local maxima where an autoregressive root nearly cancels a moving-average one.
        many = 7 if len(centred) > 2000 else 15
        for index in range(many if q or sq else 0):
            own = _at_random(rng, sp, sq) if sq and (index % 2 or not q) else seasonal
            tries.append((*_at_random(rng, p, q), *own))
        if p and q and len(centred) > 30:
            tries += [(*own, *seasonal) for own in _with_near_cancellation(adjusted, p, q)]
        if sp and sq:  # seasonal roots cancel too
            for root in (-0.95, -0.6, 0.6, 0.95):
                tries.append((*regular, root * np.eye(sp)[0], -0.9 * root * np.eye(sq)[0]))
        return [
            dict.fromkeys(chain(*self.lags.values()), 0.0)
            | dict(zip(chain(*lags), (*from_partial(ar), *ma, *from_partial(sar), *sma)))
            | {"mu": sample.mean, "sigma": spread if index else np.std(errors) + 1e-3 * spread}
            for index, (ar, ma, sar, sma) in enumerate(tries)
        ]


class ARMA(ARIMA):
    """ARMA(p, q): y - mu = ar[1] (y[-1] - mu) + ... + e + ma[1] e[-1] + ..., with e normal of deviation sigma."""

    def __init__(self, p: int, q: int = 0, **given: Any) -> None:
        super().__init__(p, 0, q, seasonal=None, **given)

    @property
    def settings(self) -> list[str]:
        return super().settings[::2]


def _at_random(rng: np.random.Generator, p: int, q: int) -> list[Floats]:
    near = rng.uniform(-0.95, 0.95, max(p, q))
    return [near[:p], -np.array(from_partial(np.clip(near[:q] + rng.normal(0, 0.3, q), -0.95, 0.95)))]


def _by_regression(centred: Floats, p: int, q: int, season: int = 1) -> tuple[Floats, Floats, Floats]:
    """Hannan and Rissanen: a long autoregression stands in for the innovations, and one regression does the rest.

    It gives the partial autocorrelations, the moving average and the residuals.
    """
    if not p + q:
        return np.zeros(0), np.zeros(0), centred
    long = _lagged(centred, min(max(2 * (p + q), 12) if q else 0, len(centred) // (4 * season)), season)
    shocks = centred - long @ _regress(long, centred) if q else centred
    design = np.hstack([_lagged(centred, p, season), _lagged(shocks, q, season)])
    coefficients = _regress(design, centred)
    partial = np.clip(np.nan_to_num(to_partial(coefficients[:p])), -0.99, 0.99)
    return partial, coefficients[p:], centred - design @ coefficients


def _with_near_cancellation(centred: Floats, p: int, q: int) -> list[tuple[Floats, Floats]]:
    """A smaller model with a narrow dip or bump added to its spectrum, wherever the periodogram most favours one."""
    power = abs(np.fft.rfft(centred)[1:]) ** 2
    width = -(-len(power) // _FREQUENCIES)
    power, turns = (
        own[: len(power) // width * width].reshape(-1, width).mean(1) for own in (power, np.arange(1, len(power) + 1))
    )
    waves = np.exp(-2j * np.pi * turns / len(centred))
    angles, found = np.linspace(0, np.pi, min(len(centred), 300)), []

    def gain(polynomials: Floats) -> Floats:
        return abs(polynomials @ waves ** np.arange(polynomials.shape[-1])[:, None]) ** 2

    def polynomials(fewer: int) -> tuple[Floats, Floats]:
        partial, ma, _ = _by_regression(centred, p - fewer, q - fewer)
        return np.array([1, *(-np.array(from_partial(partial)))]), np.array([1, *ma])

    def whittle_of(spectra: Floats) -> Floats:
        return -0.5 * len(centred) * (np.log((power / spectra).mean(-1)) + np.log(spectra).mean(-1))

    least = whittle_of(np.divide(*map(gain, polynomials(0)[::-1]))) - _HOPELESS
    for roots in range(1, min(p, q, 2) + 1):
        ar, ma = polynomials(roots)
        for radii in ((0.85, 0.995), (0.96, 0.995), (0.97, 0.85)):
            below, above = (
                np.array(
                    [[1, -radius], [1, radius]]
                    if roots == 1
                    else np.transpose([1 + 0 * angles, -2 * radius * np.cos(angles), radius**2 + 0 * angles])
                )
                for radius in radii
            )
            whittle = whittle_of(gain(ma) * gain(above) / (gain(ar) * gain(below)))
            padded = np.pad(whittle, 1, constant_values=-np.inf)
            peaks = np.flatnonzero((whittle >= padded[:-2]) & (whittle >= padded[2:])) if roots == 2 else np.arange(2)
            peaks = peaks[whittle[peaks] > least]
            for best in peaks[np.argsort(-whittle[peaks])][:4]:
                found.append(
                    (np.array(to_partial(-np.convolve(ar, below[best])[1:])), np.convolve(ma, above[best])[1:])
                )
    return found


def _lagged(values: Floats, lags: int, season: int) -> Floats:
    padded = np.concatenate([np.zeros(lags * season), values])
    columns = [padded[(lags - lag) * season :][: len(values)] for lag in range(1, lags + 1)]
    return np.reshape(columns, (lags, len(values))).T


def _regress(design: Floats, values: Floats) -> Floats:
    return np.linalg.lstsq(np.einsum("ni,nj->ij", design, design), values @ design)[0]
