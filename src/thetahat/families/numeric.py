"""Tails, quantiles and moments derived from a log-density alone, for families that have no formula for them."""

from collections.abc import Callable
from math import inf

from thetahat.engine.elementary import clip, exp, floor, log, log_abs, logaddexp
from thetahat.engine.graph import hold, lift, where
from thetahat.engine.incomplete import both_tails
from thetahat.engine.quadrature import first_whole, log_integral, log_sum, rising_root, summit
from thetahat.engine.routine import enclose
from thetahat.families.description import Pair, Params
from thetahat.families.line import Line
from thetahat.families.whole_line import Formulas, log_density_anywhere, log_tails_anywhere
from thetahat.spec.types import Value

LogDensity = Callable[[Value, Params], Value]


class Numeric:
    """Sums or integrals of `log_density` over a family's support, at the parameters `p`."""

    def __init__(self, family: Formulas, p: Params, log_density: LogDensity | None = None) -> None:
        self.family, self.p, self.args = family, p, [lift(value) for value in p.values()]
        self.log_density = log_density or family.log_density
        self.support = family.support(p)
        self.line = Line(*self.support)
        # The mode: a value of y if the family is discrete, and otherwise a place on the line.
        if family.traits.discrete:
            guesses = [clip(floor(guess), *self.support) for guess in (lift(0), *self.args)]
            self.mode = summit(self._on_whole_numbers, guesses, self.args, whole=True)
        else:
            self.mode = summit(self._on_line, [lift(0), *map(self.line.place, self.args)], self.args)

    def _params(self, args: tuple[Value, ...]) -> Params:
        return Params(zip(self.p, args))

    def _on_whole_numbers(self, y: Value, *args: Value) -> Value:
        p = self._params(args)
        low, high = self.family.support(p)
        return where((y >= low) & (y <= high), self.log_density(y, p), -inf)

    def _on_line(self, v: Value, *args: Value) -> Value:
        p = self._params(args)
        line = Line(*self.family.support(p))
        return self.log_density(line.value(v), p) + line.log_stretch(v)

    def _log_outwards(self, start: Value, sign: Value, power: int = 0) -> Value:
        """The total from `start` to the end of the support, weighted by a power of the distance from `start`."""
        if self.family.traits.discrete:

            def term(y: Value, origin: Value, *args: Value) -> Value:
                return self._on_whole_numbers(y, *args) + power * log_abs(y - origin)

            end = where(sign > 0, self.support[1], self.support[0])
            return log_sum(term, start, end, sign, [start if power else 0, *self.args])

        def height(v: Value, origin: Value, *args: Value) -> Value:
            distance = Line(*self.family.support(self._params(args))).value(v) - origin
            return self._on_line(v, *args) + power * log_abs(distance)

        args = [self.line.value(start) if power else lift(0), *self.args]
        last = self.line.last(sign)
        last = where(sign * (last - start) > 0, last, start)
        bounded = lift(self.line.has_low & self.line.has_high)
        body = log_integral(height, start, last, args, core=0.0 if bounded is lift(0) else 4.0)
        # Beyond that, a power law in y is an exponential on the line.
        at = enclose(height, 1 + len(args))
        edge, fall = at(last, *args), at(last - sign, *args) - at(last, *args)
        rest = where(hold(edge - body) > -45, where(fall > 0, edge - log(fall), inf), -inf)
        return logaddexp(body, rest)

    def _log_both_ways(self, power: int = 0) -> Pair:
        step = 1 if self.family.traits.discrete and not power else 0
        return self._log_outwards(self.mode - step, lift(-1), power), self._log_outwards(self.mode, lift(1), power)

    def log_total(self) -> Value:
        return logaddexp(*self._log_both_ways())

    def log_tails(self, y: Value) -> Pair:
        start = y if self.family.traits.discrete else self.line.place(y)
        lower = start < self.mode
        if self.family.traits.discrete:
            start = where(lower, start, start + 1)
        return both_tails(lower, self._log_outwards(start, where(lower, -1, 1)) - self.log_total())

    def moments(self) -> Pair:
        """The mean and the variance."""
        total = self.log_total()
        below, above = (exp(part - total) for part in self._log_both_ways(1))
        square = exp(logaddexp(*self._log_both_ways(2)) - total)
        centre = self.mode if self.family.traits.discrete else self.line.value(self.mode)
        mean, variance = centre + (above - below), where(square == inf, inf, square - (above - below) ** 2)
        if not self.family.traits.mass_at_zero:
            return mean, variance
        zero = exp(log_density_anywhere(self.family, lift(0), self.p))  # which the integrals leave out
        return (1 - zero) * mean, (1 - zero) * (variance + zero * mean * mean)

    def inverse(self, log_cdf: Value, log_sf: Value) -> Value:
        def excess(y: Value, log_cdf: Value, log_sf: Value, p: Params) -> Value:
            lower, upper = log_tails_anywhere(self.family, y, p)
            return where(log_cdf < log_sf, lower - log_cdf, log_sf - upper)

        def reached(y: Value, log_cdf: Value, log_sf: Value, *args: Value) -> Value:
            # The slack keeps ppf(cdf(k)) at k, although cdf(k) was rounded to a double.
            slack = 1e-13 + where(log_cdf < log_sf, 0, clip(2e-16 * exp(-log_sf), 0, 1e-6))
            return ~(excess(y, log_cdf, log_sf, self._params(args)) < -slack)

        def on_line(v: Value, log_cdf: Value, log_sf: Value, *args: Value) -> Value:
            p = self._params(args)
            return excess(Line(*self.family.support(p)).value(v), log_cdf, log_sf, p)

        args = [log_cdf, log_sf, *self.args]
        if self.family.traits.discrete:
            return first_whole(reached, self.mode, args)
        return self.line.value(rising_root(on_line, self.mode, args))
