"""Distributions from scipy.stats as families."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from math import inf
from typing import Any

import numpy as np

from thetahat.engine.elementary import clip, exp, log, minimum
from thetahat.engine.foreign import Foreign
from thetahat.engine.graph import where
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family, given_values
from thetahat.families.sample import Sample
from thetahat.spec.calls import Call, Origin, arguments, storable
from thetahat.spec.domains import POSITIVE, REAL, Between
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats, Value

_STEP = 2e-4  # near the fourth root of the precision, which suits a second difference
_TRIAL_SHAPES = (1.0, 2.5, 0.4, 7.0, 0.1, 25.0, -0.3, -2.0)


def _guarded(method: Callable[..., Floats], *args: Value) -> Floats:
    """NaN wherever SciPy's own root finding or integration fails, as it may at the odd shapes that a search tries."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return method(*args)
    except (ValueError, ArithmeticError, RuntimeError):
        each = np.broadcast_arrays(*args)
        if each[0].size == 1:
            return np.full(each[0].shape, np.nan)
        halves = zip(*(np.array_split(own.ravel(), 2) for own in each))
        return np.concatenate([_guarded(method, *half) for half in halves]).reshape(each[0].shape)


def _foreign(method: Callable[..., Floats], steps: Callable[..., Sequence[Value]]) -> Foreign:
    return Foreign(partial(_guarded, method), steps)


class _Standard:
    """A SciPy distribution at loc 0 and scale 1, with its methods as functions that a graph can call."""

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution
        self.is_discrete = hasattr(distribution, "logpmf")
        self.shapes = tuple(filter(None, (distribution.shapes or "").replace(" ", "").split(",")))
        described = {info.name: info for info in getattr(distribution, "_shape_info", list)()}
        self.whole = tuple(name for name in self.shapes if name in described and described[name].integrality)
        self.domains = {
            name: Between(*described[name].endpoints) if name in described else REAL for name in self.shapes
        }
        self.logcdf, self.logsf = _foreign(distribution.logcdf, self._steps), _foreign(distribution.logsf, self._steps)
        self.ppf, self.isf = _foreign(distribution.ppf, self._tail_steps), _foreign(distribution.isf, self._tail_steps)
        self.mean, self.var = (
            _foreign(distribution.mean, self._shape_steps),
            _foreign(distribution.var, self._shape_steps),
        )
        self._ends = [Foreign(partial(self._end, side), self._shape_steps) for side in (0, 1)]
        trials = np.random.default_rng(0).choice(_TRIAL_SHAPES, (len(self.shapes), 200))
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            ends = np.array([np.broadcast_to(own, 200) for own in distribution.support(*trials)], float)
            valid = ~np.isnan(ends[0])
            seen = [np.unique(own[valid]) for own in ends]
            self._fixed_ends = [float(own[0]) if len(own) == 1 else None for own in seen]
            # As in a truncated distribution, a shape may simply be an end.
            self.end_shapes = [
                next((k for k, shape in enumerate(trials) if np.all((shape == own)[valid])), None) for own in ends
            ]
            self._abrupt = [self._is_abrupt(own[valid], side, trials[:, valid]) for side, own in zip((-1, 1), ends)]
        density = (
            distribution.logpmf if self.is_discrete else self._continued if any(self._abrupt) else distribution.logpdf
        )
        self.logpdf = _foreign(density, self._steps)

    def _is_abrupt(self, ends: Floats, side: int, shapes: Floats) -> bool:
        """Whether the density is simply cut off at this end, so that its formula goes on smoothly beyond."""
        if self.is_discrete or not np.isfinite(ends).all():
            return False
        inside, beyond = (_guarded(self._continued, ends + way * 1e-9 * side, *shapes) for way in (-1, 1))
        return bool(np.mean(abs(inside - beyond) < 1e-4) > 0.9)

    def _continued(self, *args: Floats) -> Floats:
        """The log-density by the method that a SciPy distribution defines, which does not look at the support."""
        args, found = tuple(np.broadcast_arrays(*args)), np.full(np.broadcast(*args).shape, np.nan)
        valid = np.broadcast_to(~np.isnan(self.distribution.support(*args[1:])[0]), found.shape)
        found[valid] = self.distribution._logpdf(*(each[valid] for each in args))
        return found

    def _end(self, side: int, *shapes: Floats) -> Floats:
        return self.distribution.support(*shapes)[side]

    def support(self, shapes: Sequence[Value]) -> Pair:
        low, high = (
            fixed if fixed is not None else end(*shapes) if shape is None else shapes[shape]
            for end, fixed, shape in zip(self._ends, self._fixed_ends, self.end_shapes)
        )
        return low, high

    def _shape_steps(self, *shapes: Value) -> list[Value]:
        ranges = self.domains.values()
        return [_step(shape, domain.low, domain.high) for shape, domain in zip(shapes, ranges)]

    def _steps(self, z: Value, *shapes: Value) -> list[Value]:
        """Short enough that neither z, nor an end that a shape moves, takes the row out of the formula's range."""
        ends = [side * inf if abrupt else end for side, abrupt, end in zip((-1, 1), self._abrupt, self.support(shapes))]
        gaps = (abs(z - end) / (1 + abs(z)) for end, fixed in zip(ends, self._fixed_ends) if fixed is None)
        room = clip(reduce(minimum, gaps, 1), 1e-6, 1)
        return [_step(z, *ends), *(room * step for step in self._shape_steps(*shapes))]

    def _tail_steps(self, q: Value, *shapes: Value) -> list[Value]:
        return [_step(q, 0, 1), *self._shape_steps(*shapes)]

    def __reduce__(self) -> tuple[Any, ...]:
        return _standard, (self.distribution,)


def _step(x: Value, low: Value, high: Value) -> Value:
    return _STEP * clip(minimum(minimum(x - low, high - x), 1 + abs(x)), 1e-300, inf)


@lru_cache(maxsize=128)
def _standard(distribution: Any) -> _Standard:
    return _Standard(distribution)


class FromScipy(Family, register=False):
    def __init__(self, distribution: Any, **given: Any) -> None:
        self.standard = _standard(distribution)
        self.traits = Traits(discrete=self.standard.is_discrete, closed=True, opaque=True, multimodal=True)
        self.required = self.standard.whole + ("loc",) * self.traits.discrete
        shapes = {name: domain for name, domain in self.standard.domains.items() if name not in self.required}
        self.domains = shapes if self.traits.discrete else shapes | {"loc": REAL, "scale": POSITIVE}
        super().__init__(**({"loc": 0} if self.traits.discrete else {}) | given)

    @property
    def name(self) -> str:
        return str(self.standard.distribution.name)

    @property
    def main(self) -> str:
        return next((name for name in ("loc", "scale") if name in self.domains.keys() - self.given), super().main)

    @property
    def structure(self) -> object:
        return self.standard

    def _shapes(self, p: Params) -> list[Value]:
        return [p[name] for name in self.standard.shapes]

    def _standardised(self, y: Value, p: Params) -> list[Value]:
        return [(y - p.loc) / p.get("scale", 1), *self._shapes(p)]

    def support(self, p: Params) -> Pair:
        low, high = (
            end if isinstance(end, float) and abs(end) == inf else p.loc + p.get("scale", 1) * end
            for end in self.standard.support(self._shapes(p))
        )
        return low, high

    def log_density(self, y: Value, p: Params) -> Value:
        return self.standard.logpdf(*self._standardised(y, p)) - log(p.get("scale", 1))

    def log_tails(self, y: Value, p: Params) -> Pair:
        args = self._standardised(y, p)
        return self.standard.logcdf(*args), self.standard.logsf(*args)

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        lower, upper = (
            self.standard.ppf(exp(log_cdf), *self._shapes(p)),
            self.standard.isf(exp(log_sf), *self._shapes(p)),
        )
        return p.loc + p.get("scale", 1) * where(log_cdf < log_sf, lower, upper)

    def moments(self, p: Params) -> Pair:
        shapes, scale = self._shapes(p), p.get("scale", 1)
        mean, var = (
            getattr(self.standard, name)(*shapes) if shapes else float(getattr(self.standard.distribution, name)())
            for name in ("mean", "var")
        )
        return p.loc + scale * mean, scale * scale * var

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        whole = {name: p[name].astype(np.int64) for name in self.required}
        own = {name: whole.get(name, p[name]) for name in (*self.domains, *self.required)}
        return self.standard.distribution.rvs(**own, size=size, random_state=rng)

    def to_scipy(self) -> Any:
        return self.standard.distribution(**{name: value[()] for name, value in given_values(self).items()})

    def starts(self, sample: Sample) -> list[Start]:
        """Shapes from a short list, each with the location and scale that match the quartiles and cover the data."""
        if self.traits.discrete:
            return []
        names, found = self.standard.shapes, []
        trials = np.random.default_rng(0).choice(_TRIAL_SHAPES, (24, len(names)))
        distinct = dict.fromkeys(map(tuple, [*np.outer(_TRIAL_SHAPES, np.ones(len(names))), *trials]))
        for index, trial in enumerate(distinct):
            shapes = [sample.given(name, value) for name, value in zip(names, trial)]
            low, first, middle, third, high = (self.standard.ppf.function(q, *shapes) for q in np.linspace(0, 1, 5))
            scale = 2 * sample.half_iqr / (third - first)
            if "loc" in sample.known:
                centre = sample.known["loc"]
                scale = np.where(low >= 0, (sample.median - centre) / middle, scale)
                scale = np.where(low > 0, np.minimum(scale, 0.9 * (sample.minimum - centre) / low), scale)
                scale = np.fmax(scale, 1.1 * np.where(high > 0, (sample.maximum - centre) / high, 0))
                scale = np.fmax(scale, 1.1 * np.where(low < 0, (sample.minimum - centre) / low, 0))
            scale = sample.given("scale", np.fmax(scale, 1.2 * (sample.maximum - sample.minimum) / (high - low)))
            # Between two humps the median is unsure, so every other start is placed by the quartiles.
            between = sample.quantile(0.25) + sample.half_iqr - scale * (first + third) / 2
            loc = between if index % 2 else sample.median - scale * middle
            loc = np.minimum(loc, sample.minimum - scale * low - 0.05 * sample.half_iqr)
            loc = np.maximum(loc, sample.maximum - scale * high + 0.05 * sample.half_iqr)
            if np.all(np.isfinite(scale) & (scale > 0)):
                start = {**dict(zip(names, shapes)), "loc": loc, "scale": scale}
                # Far beyond the data an end has no slope to bring it back, so it starts close to them.
                centre = sample.given("loc", loc)
                for shape, edge, side in zip(self.standard.end_shapes, sample.edges, (-1, 1)):
                    if shape is not None:
                        start[names[shape]] = (edge - centre) / scale + side * 0.02 * abs(edge - centre) / scale
                found.append(start)
        return found


@storable
def from_scipy(distribution: Any, /, **given: Any) -> Family:
    """A family from a scipy.stats distribution, with SciPy's parameter names. Its derivatives are numerical.

    `loc` is estimated unless it is given, as in SciPy: write `loc=0` for the usual form of a positive distribution.
    """
    if hasattr(distribution, "dist"):
        raise ModelError(
            "Pass the distribution itself and its known values by name: th.from_scipy(stats.gamma, loc=0)."
        )
    if not all(hasattr(distribution, name) for name in ("shapes", "logcdf", "support")):
        raise ModelError(
            f"th.from_scipy takes a univariate distribution such as scipy.stats.burr, not {distribution!r:.60}."
        )
    made = FromScipy(distribution, **given)
    stock = getattr(sys.modules.get("scipy.stats"), str(distribution.name), None) is distribution
    named = Call("scipy_distribution", (distribution.name,)) if stock else distribution
    written = f"th.from_scipy(stats.{distribution.name}, {arguments(**given)})".replace(", )", ")")
    made.origin = Origin(Call.of("from_scipy", (), given, made.given)._replace(args=(named,)), written)
    return made


@storable
def scipy_distribution(name: str) -> Any:
    from scipy import stats

    if not isinstance(found := vars(stats).get(name), (stats.rv_continuous, stats.rv_discrete)):
        raise ModelError(f"scipy.stats has no distribution {name!r}.")
    return found
