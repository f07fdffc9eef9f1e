"""An equal mixture of one family at many simulated values of its parameters, such as a forecast is."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.families.description import Params
from thetahat.families.family import Family, as_numbers, formula_at
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats, Value

_NEWTON_STEPS, _DOUBLINGS = 30, 100
_CLOSE = 1e-4  # of the smaller tail: far below the error of the simulation


class Averaged(Family, register=False):
    """`paths` has each parameter of `base` as draws x rows, and `drawn` a value from each.

    Its tails are the means of those of the draws, which is far more exact than counting the values. It has numbers,
    and no formulas. `moments` are its mean and variance if they are known exactly.
    """

    def __init__(self, base: Family, paths: Params, drawn: Floats, moments: tuple[Floats, Floats] | None) -> None:
        self.base, self.paths, self.drawn, self.traits = base, paths, drawn, base.traits.inherited()
        if moments is None:
            means = formula_at(base, "mean", 0.0, paths)
            moments = means.mean(0), means.var(0) + formula_at(base, "var", 0.0, paths).mean(0)
        self.given = dict(zip(("mean", "var"), moments))

    def log_density(self, y: Value, p: Params) -> Value:
        raise ModelError("A forecast from simulated paths has no formula.")

    def _average(self, what: str, y: Value) -> Floats:
        return np.exp(formula_at(self.base, what, y, self.paths)).mean(0)

    def _evaluate(self, what: str, y: Value = 0.0) -> Any:
        if what in self.given:
            return self.given[what]
        if np.ndim(y := as_numbers(self, y)) > 1:
            return np.array([self._evaluate(what, own) for own in y])
        with np.errstate(all="ignore"):
            if what != "ppf":
                return np.log(self._average(what, y))
            share = np.broadcast_to(y, self.drawn.shape[1:])
            places = np.minimum((share * len(self.drawn)).astype(int), len(self.drawn) - 1)
            near = np.take_along_axis(np.sort(self.drawn, axis=0), places[None], axis=0)[0]
            return self._whole_quantile(share, near) if self.traits.discrete else self._quantile(share, near)

    def _quantile(self, share: Floats, y: Floats) -> Floats:
        """Newton's method on the log of the tail, from the quantile of the values."""
        for _ in range(_NEWTON_STEPS):
            below = self._average("logcdf", y)
            tail, side = np.where(share < 0.5, below, 1 - below), np.where(share < 0.5, 1, -1)
            excess = np.log(tail / np.minimum(share, 1 - share))
            step = side * excess * tail / self._average("logpdf", y)
            y = y - np.where(np.isfinite(step), step, 0)
            if not np.any(excess**2 > _CLOSE):
                break
        return y

    def _whole_quantile(self, share: Floats, y: Floats) -> Floats:
        """Bisection, after widening a bracket around the quantile of the values."""
        low, high = y - 1, y
        for _ in range(_DOUBLINGS):
            down, up = self._average("logcdf", low) >= share, self._average("logcdf", high) < share
            if not (down | up).any():
                break
            low, high = low - down * (high - low), high + up * (high - low)
        for _ in range(int(np.ceil(np.log2(np.nanmax(high - low, initial=1))))):
            reached = self._average("logcdf", middle := np.ceil((low + high) / 2)) >= share
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high
