"""The Kalman filter of a series that follows a difference equation, in loops whose code does not grow with its lags.

    y[t] = x[t] + noise[t],      phi(B) delta(B) x[t] = sum over k of theta_k(B) e_k[t]

B is the lag, phi is stationary, and the e_k are independent white noises. The state is Harvey's (Durbin and Koopman,
2012, section 3.4). With phi(B) delta(B) = 1 - a[0] B - a[1] B**2 - ..., x[t] is its entry 0, and a step makes entry i
into a[i] x[t] + entry i + 1 + the sum of theta_k[i] e_k. The solutions of delta(B) x = 0 have a flat prior.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from thetahat.compute.array_loops import Array, Index, Program
from thetahat.engine import jit
from thetahat.engine.graph import ZERO, Expr, lift, symbol, where
from thetahat.engine.recurrence import AlongRows, Steps
from thetahat.spec.types import Flags, Floats, Ints, Value

_SETTLED = 1e-26  # a relative change in the covariance that is lost in rounding, even summed over all later rows


class Shape(NamedTuple):
    """The lags at which phi, phi * delta and each theta_k have terms, and which recursion gives the gains.

    The filter's `Steps.start` are those terms, in order. Its `step` is y, whether y was observed, the variance of the
    noise, and that of each e_k. They and the outputs read the prediction of y and its variance as the state.
    """

    lags: tuple[tuple[int, ...], ...]
    steady: bool  # whether there are no gaps, no noise and no changes of variance, so that a row costs only O(lags)
    resumed: bool = False  # whether the first state is given, and not the stationary one

    @property
    def diffuse(self) -> int:
        return self.lags[1][-1] - self.lags[0][-1]

    @property
    def size(self) -> int:
        return max(self.lags[1][-1], *(own[-1] + 1 for own in self.lags[2:]))


def diffuse_start(delta: Mapping[int, int], seen: Flags, free: Floats | None = None) -> tuple[Floats, Floats, Floats]:
    """Which rows the earlier ones say nothing about, and how each such row, if observed, moves the state.

    A solution of delta(B) x = 0 from row t on is b(B) / delta(B). Row t is diffuse if some solution is 0 at all earlier
    observed rows and 1 here, and its gain is then phi(B) b(B). The results are each row's line, from 1, in a table of
    those b (0 if it is not diffuse); the table; and the b that are still `free` after the last row.
    """
    size, first = max(delta), int(seen.argmax())
    lines, table, free = np.zeros(len(seen)), np.zeros((size, size)), np.eye(size) if free is None else free
    a, lines[:first] = np.array([delta.get(lag, 0) for lag in range(1, size + 1)]), bool(size)
    for row in range(first, len(seen)):
        if not len(free):
            break
        heights = free[:, 0] * (abs(free[:, 0]) > 1e-9 * abs(free).max(1))
        lines[row] = heights.any() * (size - len(free) + 1)
        if lines[row] and seen[row]:
            pivot = abs(heights).argmax()
            table[size - len(free)] = b = free[pivot] / heights[pivot]
            free = np.delete(free - np.outer(heights, b), pivot, axis=0)
        free = np.hstack([free[:, 1:], np.zeros((len(free), 1))]) - np.outer(free[:, 0], a)
    return lines, table, free


class Kalman(AlongRows):
    """It is called as a `Recurrence` is. With differencing it reads the lines of `diffuse_start` as a column."""

    def __init__(
        self,
        shape: Shape,
        steps: Steps,
        outputs: tuple[Expr, ...],
        by: tuple[str, ...],
        columns: frozenset[str],
        summed: bool,
        products: bool,
    ) -> None:
        used = frozenset().union(*(each.inputs for each in (*steps.start, *steps.step, *outputs))) - {"s0", "s1"}
        self.columns = tuple(sorted((used | {"diffuse"}) & columns))
        self.known = tuple(sorted(used - columns - set(by)))
        self._scalars, self._lanes, self._summed = (*by, *self.known), jit.host_lanes(), summed
        code = Program(self._lanes, by)
        for index, name in enumerate(self._scalars):
            code.named(code.load(code.place("%scalars", index)), {}, name)
        table = code.array(0 if shape.steady or shape.resumed else shape.diffuse**2)
        with code.scope():
            self._gather(code.out, 0)
            state = (_Steady if shape.steady else _General)(code, shape, steps, table)
        for row in code.range(0, Index(code.out, "%length")):
            self._gather(code.out, row)
            state.predict()
            results: list[Value] = [each for output in outputs for each in code.with_slopes(output, by)]
            if products:
                results += [results[1 + i] * results[1 + j] for i, j in zip(*np.triu_indices(len(by)))]
            line = "%results" if summed else code.place("%results", row * len(results))
            for index, number in enumerate(code.numbers(list(map(lift, results)))):
                place = code.place(line, index)
                if summed:
                    number = code.out.assign(f"fadd {code.out.vector} {code.load(place)}, {number}")
                code.store(number, place)
            state.update()
        if isinstance(state, _General) and not by:
            state.sweep(shocks=False)
            self._size, self._places = shape.size, (state.mean.first, state.lower.first)
        self._width, self._scratch = len(results), code.scratch
        self._finish(code.out)

    def starting_with(self, table: Floats) -> Self:
        other = copy.copy(self)
        other._preset = table.ravel()
        return other

    def _state_in(self, scratch: Floats) -> tuple[Floats, Floats]:
        (mean, lower), width = self._places, self._size + 1
        return scratch[mean:][: self._size], scratch[lower:][: width**2].reshape(width, width)

    def last_state(self, scalars: Floats, arrays: Sequence[Floats], firsts: Ints, length: int) -> tuple[Floats, Floats]:
        """At one point: the next state's mean, and the lower triangle of its covariance before that row's shocks."""
        self(scalars, arrays, firsts, length, scratch := np.zeros(self._scratch))
        mean, lower = self._state_in(scratch)
        return mean, lower[np.tril_indices(self._size)]

    def resuming(self, mean: Floats, covariance: Floats) -> Self:
        """The filter that goes on from a `last_state`."""
        other = copy.copy(self)
        other._preset = np.zeros(self._scratch)
        state, lower = self._state_in(other._preset)
        state[:], lower[1:, 1:][np.tril_indices(self._size)] = mean, covariance
        return other


compile_kalman = lru_cache(maxsize=128)(Kalman)


class _Filter:
    """Writes the code for the state's mean, which moves by a * prediction + gain * (y - prediction) and shifts up."""

    def __init__(self, code: Program, shape: Shape, steps: Steps, table: Array) -> None:
        self.code, self.shape, self.size, self.table = code, shape, shape.size, table
        self.y, self.observed, self.noise, *self.variances = steps.step
        terms = iter(steps.start)
        phi, full, *thetas = ({lag: next(terms) for lag in own} for own in shape.lags)
        self.phi, self.thetas = phi, thetas
        self.by = code.moving(*steps.start, self.noise, *self.variances)  # the gains do not depend on the mean
        self.a = self.filled({lag - 1: -term for lag, term in full.items() if lag})
        self.mean = code.array(self.size + 1, code.moving(*steps.start, *steps.step))
        self.gain = code.array(self.size, self.by)
        self.column = code.array(self.size + 1, self.by)  # the first of the state's covariance
        self.diffuse = symbol("diffuse") if shape.diffuse else ZERO
        self.shocks = list(map(self.filled, thetas))
        self.ar = self.filled({lag - 1: -term for lag, term in phi.items() if lag})
        if not shape.resumed:
            self._stationary()
        self.begin()

    def begin(self) -> None:
        raise NotImplementedError

    def variance(self) -> Value:
        return self.column[0]

    def gains(self) -> None:
        """Sets `gain` for this row, and moves the covariance on."""
        raise NotImplementedError

    def filled(self, terms: dict[int, Expr]) -> Array:
        made = self.code.array(self.size + 1, self.code.moving(*terms.values()))
        for index, term in terms.items():
            made[index] = term
        return made

    def _stationary(self) -> None:
        """The first column of the covariance of the differenced series' state: phi(B) times its autocovariances."""
        code, size, order = self.code, self.size, max(self.phi)
        reach, by = max(max(theta) for theta in self.thetas), code.moving(*self.phi.values())
        # Durbin and Levinson's recursion, run backwards, gives the best autoregression of each order: a line each.
        lines, pure = code.array((order + 1) ** 2, by), code.array(size + reach + order + 1, by)
        pure[0] = 1
        for lag, term in self.phi.items():
            lines[order * (order + 1) + lag] = -term
        for down in code.range(0, order):
            m = order - down
            line = m * (order + 1)
            last = lines[line + m]
            scale = code.once(where(abs(last) < 1, 1 / ((1 - last) * (1 + last)), np.nan))
            pure[0] *= scale
            for j in code.range(1, m):
                lines[line + j - (order + 1)] = (lines[line + j] + last * lines[line + m - j]) * scale
        # They give the autocovariances of the pure autoregression, and the moving averages then smear those.
        for m in code.range(1, order + 1):
            for j in code.range(1, m + 1):
                pure[m] += lines[m * (order + 1) + j] * pure[m - j]
        for m in code.range(order + 1, (size + reach) * bool(order)):
            for j in code.range(1, order + 1):
                pure[m] += lines[order * (order + 1) + j] * pure[m - j]
        centred, moving = code.array(size + 2 * reach + 1, by), code.array(reach + 1, self.by)
        for m in code.range(0, size + reach):
            centred[m + reach] = pure[m]
        for m in code.range(0, reach):
            centred[m] = pure[reach - m]
        for variance, theta, lags in zip(map(code.once, self.variances), self.shocks, map(max, self.thetas)):
            for i in code.range(0, lags + 1):
                scaled = code.once(variance * theta[i])
                for j in code.range(0, i + 1):
                    moving[i - j] += scaled * theta[j]
        for m in code.range(0, size):
            self.column[m] = moving[0] * centred[m + reach]
            for j in code.range(1, reach + 1):
                self.column[m] += moving[j] * (centred[m + reach + j] + centred[m + reach - j])
        self.times_phi(self.column, size)

    def times_phi(self, polynomial: Array, length: int) -> None:
        """In place, as far as that length."""
        for down in self.code.range(1, length * (len(self.phi) > 1)):
            m = length - down
            for j in self.code.range(0, m):
                polynomial[m] -= self.ar[j] * polynomial[m - 1 - j]

    def predict(self) -> None:
        self.code.once(self.variance(), "s1")
        self.code.once(self.mean[0], "s0")

    def update(self) -> None:
        code, prediction = self.code, symbol("s0")
        error = code.once(where(self.observed, self.y - prediction, 0))
        self.gains()
        for i in code.range(0, self.size):
            self.mean[i] = self.mean[i + 1] + self.a[i] * prediction + self.gain[i] * error


class _Steady(_Filter):
    """From a stationary start the covariance falls by l l' / F at each row, and only l and the first column are kept.

    This is Chandrasekhar's recursion (Morf, Sidhu and Kailath, 1974). Diffuse rows change neither.
    """

    def begin(self) -> None:
        code, column = self.code, self.column
        self.fall, self.left = code.array(self.size + 1, self.by), code.array(1)
        self.left[0] = 1
        for i in code.range(0, self.size):
            self.fall[i] = column[i + 1] + self.ar[i] * column[0]
            self.gain[i] = self.a[i] - self.ar[i]

    def gains(self) -> None:
        code, column, fall, left = self.code, self.column, self.fall, self.left
        unsettled = left[0] > _SETTLED
        with code.if_any(unsettled & (self.diffuse == 0)):
            precision = code.once(1 / symbol("s1"))
            ratio = code.once(where(unsettled, fall[0] * precision, 0))
            left[0], column[0] = 0, column[0] - ratio * fall[0]
            for i in code.range(0, self.size):
                entry, falling = column[i + 1], fall[i + 1]
                self.gain[i] = self.a[i] + entry * precision
                left[0] += (fall[i] * precision) ** 2
                fall[i], column[i + 1] = falling - ratio * entry, entry - ratio * falling


class _General(_Filter):
    """Riccati's recursion for the whole covariance P, in Joseph's form. With S the shift and c = a - gain,

    P becomes S P S' + c u' + u c' + noise * gain gain' + the sum of variance_k theta_k theta_k',

    where u = S P[:, 0] + P[0, 0] c / 2. It holds for any gain, so for a gap, with none, and for a diffuse row too.
    """

    def begin(self) -> None:
        code, size = self.code, self.size
        self.lower = code.array((size + 1) ** 2, self.by)
        self.c, self.u, self.noisy = (code.array(size + 1, self.by) for _ in range(3))
        if self.shape.resumed:
            return
        for i in code.range(0, size):
            self.c[i] = self.ar[i]
            self.u[i] = self.column[i + 1] + 0.5 * self.column[0] * self.ar[i]
        self.sweep(upwards=True)

    def sweep(self, upwards: bool = False, shocks: bool = True) -> None:
        """In place. Downwards it makes one step; upwards it reads its own results, and so gives the stationary P."""
        code, size, width = self.code, self.size, self.size + 1
        variances = list(map(code.once, self.variances * shocks))
        for count in code.range(0, size):
            i: Any = size - 1 - count if upwards else count
            pairs = [(self.c[i], self.u), (self.u[i], self.c)] + [(self.noisy[i], self.gain)] * (self.noise is not ZERO)
            pairs += [(code.once(variance * theta[i]), theta) for variance, theta in zip(variances, self.shocks)]
            line = i * width
            for j in code.range(0, i + 1):
                self.lower[line + j] = self.lower[line + j + width + 1] + sum(own * other[j] for own, other in pairs)
            self.column[i] = self.lower[line]

    def variance(self) -> Value:
        self.sweep()
        return self.column[0] + self.noise

    def gains(self) -> None:
        code, size, column, diffuse = self.code, self.size, self.column, self.shape.diffuse
        links, scale = code.array(size + 1, self.by), code.once(where(self.observed, 1 / symbol("s1"), 0))
        for i in code.range(0, size):
            links[i] = column[i] * scale
        if diffuse and not self.shape.resumed:
            with code.if_any((self.diffuse != 0) & (self.observed != 0)):
                line = code.index((self.diffuse - 1) * diffuse)
                for i in code.range(0, diffuse):
                    links[i] = self.table[line + i]
                for i in code.range(diffuse, size):
                    links[i] = 0
                self.times_phi(links, size)
        first, half, noise = links[0], code.once(0.5 * column[0]), code.once(self.noise)
        for i in code.range(0, size):
            a, link = self.a[i], links[i + 1]
            c, gain = a * (1 - first) - link, a * first + link
            self.c[i], self.u[i], self.gain[i], self.noisy[i] = c, column[i + 1] + half * c, gain, noise * gain
