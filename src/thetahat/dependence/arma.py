"""Stationary autoregressive moving-average series, with the exact likelihood from a Kalman filter."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np

from thetahat.dependence.series import Judge, Lagged
from thetahat.engine.graph import symbol, where
from thetahat.families.description import Params, Start, same
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.errors import ModelError
from thetahat.spec.joint_domains import Stationary, from_partial, to_partial
from thetahat.spec.types import Floats, Value

MAX_ORDER = 12


def checked_orders(name: str, p: Any, q: Any) -> tuple[int, int]:
    if not all(isinstance(order, Integral) and 0 <= int(order) <= MAX_ORDER for order in (p, q)):
        raise ModelError(f"The orders of {name} must be whole numbers from 0 to {MAX_ORDER}, not {p!r} and {q!r}.")
    return int(p), int(q)


class ARMA(Lagged):
    """ARMA(p, q): y - mu = ar[1] (y[-1] - mu) + ... + e + ma[1] e[-1] + ..., with e normal of deviation sigma."""

    traits = Lagged.traits._replace(position=("mu", same, same))

    def __init__(self, p: int, q: int = 0, **given: Any) -> None:
        self.orders = checked_orders("ARMA", p, q)
        self._ar, self._ma = (
            [f"{kind}[{lag}]" for lag in range(1, order + 1)] for kind, order in zip(("ar", "ma"), self.orders)
        )
        self.domains = dict.fromkeys([*self._ar, *self._ma, "mu"], REAL) | {"sigma": POSITIVE}
        self._size = max(len(self._ar), len(self._ma) + 1)
        self.joint_domains = (Stationary(tuple(self._ar)),) * bool(p)
        self.traits = self.traits._replace(multimodal=bool(q), symmetric=bool(q), often_on_boundary=bool(q))
        super().__init__(**given)

    def invertible(self) -> Self:
        """The same model, in coordinates that cannot leave the invertible moving averages."""
        other = self.with_given(self.given)
        other.joint_domains = (*self.joint_domains, Stationary(tuple(self._ma), -1))
        return other

    def stationary(self, p: Params) -> Params:
        return self.conditional(self.initial(p), p)

    # The state is the latest values of the pure autoregression that the moving average filters, and their covariance
    # in units of sigma squared.

    def _unpack(self, state: Sequence[Value]) -> tuple[Sequence[Value], list[list[Value]]]:
        span, size = range(self._size), self._size
        return state[:size], [[state[size + max(i, j) * (max(i, j) + 1) // 2 + min(i, j)] for j in span] for i in span]

    def initial(self, p: Params) -> Sequence[Value]:
        partial, variance = to_partial([p[name] for name in self._ar]), 1
        for each in partial:
            variance = where(abs(each) < 1, variance / (1 - each * each), np.nan)
        covariances: list[Value] = [variance]
        for lag in range(1, self._size):
            covariances.append(sum(own * past for own, past in zip(from_partial(partial[:lag]), covariances[::-1])))
        return [0] * self._size + [covariances[i - j] for i in range(self._size) for j in range(i + 1)]

    def _seen(self, values: Sequence[Value], p: Params) -> Value:
        return sum(own * value for own, value in zip([1, *(p[name] for name in self._ma)], values))

    def conditional(self, state: Sequence[Value], p: Params) -> Params:
        mean, covariance = self._unpack(state)
        return Params(
            mu=p.mu + self._seen(mean, p),
            sigma=p.sigma * np.sqrt(self._seen([self._seen(line, p) for line in covariance], p)),
        )

    def advance(self, state: Sequence[Value], y: Value, p: Params, judge: Judge) -> Sequence[Value]:
        (mean, covariance), span = self._unpack(state), range(self._size)
        links = [self._seen(line, p) for line in covariance]
        precision, surprise = symbol("observed") / self._seen(links, p), y - (p.mu + self._seen(mean, p))
        mean = [own + link * precision * surprise for own, link in zip(mean, links)]
        covariance = [[covariance[i][j] - links[max(i, j)] * precision * links[min(i, j)] for j in span] for i in span]

        def following(values: Sequence[Value]) -> Value:
            return sum(p[name] * value for name, value in zip(self._ar, values))

        top = [following(line) for line in covariance]
        lines = [[following(top) + 1], *([top[i], *covariance[i][: i + 1]] for i in span[:-1])]
        return [following(mean), *mean[:-1], *(entry for line in lines for entry in line)]

    def conventional(
        self, values: Mapping[str, float], typical: Params, plain: Mapping[str, str]
    ) -> dict[str, float] | None:
        """A moving average has the same likelihood with any root inverted; results give the invertible one."""
        if not {*self._ma, "sigma"} <= plain.keys():
            return None
        roots = np.roots([1, *(values[plain[name]] for name in self._ma)])
        outside = abs(roots) > 1 + 1e-6
        if not outside.any():
            return None
        flipped = np.poly(np.where(outside, 1 / np.conj(roots), roots)).real[1:]
        changed = {plain[name]: float(value) for name, value in zip(self._ma, flipped)}
        return {**values, **changed, plain["sigma"]: values[plain["sigma"]] * float(abs(roots[outside]).prod())}

    def starts(self, sample: Sample) -> list[Start]:
        centred, (p, q) = sample.y - sample.mean, self.orders
        ar, ma, sigma = _by_regression(centred, p, q)
        tries, sigma = [(ar, ma)], sigma + 1e-3 * sample.sd
        if q:
            # Short series have rival peaks where an autoregressive root nearly cancels a moving-average one.
            rng = np.random.default_rng(0)
            for _ in range(7 if len(centred) > 2000 else 15):
                near = rng.uniform(-0.95, 0.95, max(p, q))
                tries.append(
                    (near[:p], -np.array(from_partial(np.clip(near[:q] + rng.normal(0, 0.3, q), -0.95, 0.95))))
                )
        if p and q and 30 < len(centred) <= 2000:
            tries += _with_near_cancellation(centred, p, q)
        return [
            {
                **dict(zip(self._ar, from_partial(ar))),
                **dict(zip(self._ma, ma)),
                "mu": sample.mean,
                "sigma": sigma if index == 0 else sample.sd,
            }
            for index, (ar, ma) in enumerate(tries)
        ]


def _by_regression(centred: Floats, p: int, q: int) -> tuple[Floats, Floats, float]:
    """Hannan and Rissanen: a long autoregression stands in for the innovations, and one regression does the rest.

    It gives the partial autocorrelations, the moving average and sigma.
    """
    long = min(max(2 * (p + q), 12) if q else 0, len(centred) // 4)
    shocks = centred - _lagged(centred, long) @ _regress(_lagged(centred, long), centred)
    design = np.hstack([_lagged(centred, p), _lagged(shocks, q)])
    coefficients = _regress(design, centred)
    partial = np.clip(np.nan_to_num(to_partial(coefficients[:p])), -0.99, 0.99)
    return partial, coefficients[p:], float(np.std(centred - design @ coefficients))


def _with_near_cancellation(centred: Floats, p: int, q: int) -> list[tuple[Floats, Floats]]:
    """A smaller model with a narrow dip or bump added to its spectrum, wherever the periodogram most favours one."""
    power = abs(np.fft.rfft(centred)[1:]) ** 2
    waves = np.exp(-2j * np.pi * np.arange(1, len(power) + 1) / len(centred))
    angles, found = np.linspace(0, np.pi, min(len(centred), 300)), []

    def gain(polynomials: Floats) -> Floats:
        return abs(polynomials @ waves ** np.arange(polynomials.shape[-1])[:, None]) ** 2

    for roots in range(1, min(p, q, 2) + 1):
        partial, ma, _ = _by_regression(centred, p - roots, q - roots)
        ar, ma = np.array([1, *(-np.array(from_partial(partial)))]), np.array([1, *ma])
        for radii in ((0.85, 0.995), (0.96, 0.995), (0.97, 0.85)):
            below, above = (
                np.array(
                    [[1, -radius], [1, radius]]
                    if roots == 1
                    else np.transpose([1 + 0 * angles, -2 * radius * np.cos(angles), radius**2 + 0 * angles])
                )
                for radius in radii
            )
            spectra = gain(ma) * gain(above) / (gain(ar) * gain(below))
            whittle = -np.log((power / spectra).mean(1)) - np.log(spectra).mean(1)
            padded = np.pad(whittle, 1, constant_values=-np.inf)
            peaks = np.flatnonzero((whittle >= padded[:-2]) & (whittle >= padded[2:])) if roots == 2 else np.arange(2)
            for best in peaks[np.argsort(-whittle[peaks])][:4]:
                found.append(
                    (np.array(to_partial(-np.convolve(ar, below[best])[1:])), np.convolve(ma, above[best])[1:])
                )
    return found


def _lagged(values: Floats, lags: int) -> Floats:
    padded = np.concatenate([np.zeros(lags), values])
    return np.array([padded[lags - lag : len(padded) - lag] for lag in range(1, lags + 1)]).reshape(lags, len(values)).T


def _regress(design: Floats, values: Floats) -> Floats:
    return np.linalg.lstsq(np.einsum("ni,nj->ij", design, design), values @ design)[0]
