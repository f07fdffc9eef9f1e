"""A range stretched over the whole real line. It serves for a parameter's domain and for a family's support."""

from math import inf

import numpy as np

from thetahat.engine.elementary import clip, exp, expit, log, log_abs, softplus
from thetahat.engine.graph import ONE, ZERO, hold, lift, where
from thetahat.spec.types import Value


class Line:
    """The identity, a logarithm or a logit, by which ends are finite. Say so in `finite` if the ends are inputs."""

    has_low: Value
    has_high: Value

    def __init__(self, low: Value, high: Value, finite: tuple[bool, bool] | None = None) -> None:
        self.low, self.high = low, high
        self.has_low, self.has_high = finite or (low > -inf, high < inf)

    def _choose(self, both: Value, low: Value, high: Value, neither: Value) -> Value:
        if isinstance(self.has_low, bool) and isinstance(self.has_high, bool):
            return ((neither, high), (low, both))[self.has_low][self.has_high]
        return where(self.has_low, where(self.has_high, both, low), where(self.has_high, high, neither))

    def value(self, v: Value) -> Value:
        """The value at a traced place on the line. Far enough out it is exactly a finite end."""
        width = lift(self.high) - self.low
        between = where(v < 0, self.low + width * expit(v), self.high - width * expit(-v))
        if lift(self.low) is ZERO and lift(self.high) is ONE:
            between = expit(v)
        return self._choose(between, self.low + exp(v), self.high - exp(-v), v)

    def place(self, value: Value) -> Value:
        """The inverse of `value`, for traced values and for numbers."""
        if self.has_high is False and isinstance(self.has_low, bool):
            return np.log(value - self.low) if self.has_low else value
        above, below = np.log(value - self.low), np.log(self.high - value)
        return self._choose(above - below, above, -below, value)

    def log_stretch(self, v: Value) -> Value:
        return self._choose(log(self.high - self.low) - softplus(v) - softplus(-v), v, -v, 0)

    def last(self, sign: Value) -> Value:
        """How far along the line a value can still be told from the end."""
        end, scale = where(sign > 0, self.high, self.low), self._choose(log(self.high - self.low), 0, 0, 0)
        near = where(abs(end) < inf, clip(scale - log_abs(1e-8 * end), -690, 690), 690)
        return hold(sign * where(self.has_low | self.has_high, near, 1e300))
