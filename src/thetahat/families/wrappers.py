"""Families built from another: truncated, shifted and zero-inflated. They nest, and take a user's family."""

from __future__ import annotations

from abc import abstractmethod
from math import inf
from typing import Any, Self

import numpy as np

from thetahat.engine.elementary import floor, log, log1p, logaddexp, maximum, minimum
from thetahat.engine.graph import lift, where
from thetahat.engine.incomplete import both_tails
from thetahat.families.description import Boundaries, Pair, Params, Start, Traits
from thetahat.families.discrete.labelled import Labelled
from thetahat.families.family import Family, as_family
from thetahat.families.sample import Held, Sample, off_the_ends
from thetahat.families.specification import Specification, as_model, shown
from thetahat.families.vector import VectorFamily
from thetahat.families.whole_line import log_between, log_density_anywhere, log_tails_anywhere
from thetahat.spec.domains import PROBABILITY, REAL, Between
from thetahat.spec.errors import ModelError
from thetahat.spec.parameters import Linear
from thetahat.spec.types import Value


class Extension(Specification):
    """Has the parameters of its base family, and its `own`: each with a domain, or None if it is always given."""

    def __init__(self, base: Any, own: dict[str, Between | None], given: dict[str, Any]) -> None:
        self.base, self.own = as_family(base), own
        if repeated := own.keys() & {*self.base.domains, *self.base.required}:
            raise ModelError(f"{self.base.name} already has the parameter {repeated.pop()}, which {self.name} adds.")
        self._inherit()
        self.given = dict(self.base.given)
        self._give((), given)

    def _inherit(self) -> None:
        base = self.base
        self.domains = {**base.domains, **{name: domain for name, domain in self.own.items() if domain}}
        self.required = base.required + tuple(name for name, domain in self.own.items() if not domain)
        self.joint_domains = base.joint_domains
        limits = {name: (0, 1) for name, domain in self.own.items() if domain is PROBABILITY}
        self.traits = self._changed(base.traits.inherited()._replace(limits={**base.traits.limits, **limits}))

    @abstractmethod
    def _changed(self, traits: Traits) -> Traits:
        """Its own traits, from those of the base."""

    def traced(self) -> Self:
        other = super().traced()
        base = self.base.with_given({name: value for name, value in other.given.items() if name not in self.own})
        other = other.with_given(other.given)
        other.base = base.traced()
        other._inherit()
        other.given = other.base.given | other.given
        return other

    def with_formula(self, formula: Linear) -> Self:
        return self.with_given(self.base.with_given(self.given).with_formula(formula).given)

    @property
    def innermost(self) -> Specification:
        return self.base.innermost

    @property
    def main(self) -> str:
        return self.base.main

    @property
    def structure(self) -> object:
        return type(self), self.base.structure, tuple(self.own)

    def __repr__(self) -> str:
        base = self.base.with_given({name: value for name, value in self.given.items() if name not in self.own})
        own = [f"{name.split()[-1]}={shown(self.given[name])}" for name in self.own if name in self.given]
        return f"{self.name}({', '.join([repr(base), *own])})"

    def starts(self, sample: Sample) -> list[Start]:
        return self.base.starts(sample)


class Wrapper(Extension, Family, register=False):
    def __init__(self, base: Any, own: dict[str, Between | None], given: dict[str, Any]) -> None:
        base = as_model(base)
        if isinstance(base, (Labelled, VectorFamily)) or base.traits.dependence:
            raise ModelError(f"{self.name} needs a family of independent numbers, which {base.name} is not.")
        super().__init__(base, own, given)


class Truncated(Wrapper, register=False):
    """Truncated(family, low=, high=): only values between the limits could be seen, the limits included.

    A limit is a number, an array or a column name, so delayed entry is `low="entry"`.
    """

    def __init__(self, base: Any, /, *, low: Any = None, high: Any = None) -> None:
        if low is None and high is None:
            raise ModelError("Truncated needs low=, high= or both.")
        if np.ndim(low) == np.ndim(high) == 0 and not any(isinstance(end, (str, type(None))) for end in (low, high)):
            Between(low - as_family(base).traits.discrete, high)
        # The names must not meet Uniform's low and high, or those of a truncation further in.
        depth = sum("truncation" in name for name in as_family(base).required)
        self._low, self._high = (f"{'outer ' * depth}truncation {end}" for end in ("low", "high"))
        given = {name: limit for name, limit in ((self._low, low), (self._high, high)) if limit is not None}
        super().__init__(base, dict.fromkeys(given), given)

    def _changed(self, traits: Traits) -> Traits:
        return traits._replace(
            closed=True, periodic=False, limits={**traits.limits, **dict.fromkeys(self.own, (-inf, inf))}
        )

    def window(self, p: Params) -> Pair:
        return lift(p.get(self._low, -inf)), lift(p.get(self._high, inf))

    def support(self, p: Params) -> Pair:
        (low, high), (own_low, own_high) = self.base.support(p), self.window(p)
        if self.traits.discrete:
            own_low, own_high = -floor(-own_low), floor(own_high)
        if self.base.traits.periodic:
            low, high = where(own_low > -inf, own_low, low), where(own_high < inf, own_high, high)
        return maximum(low, own_low) if self._low in p else low, minimum(high, own_high) if self._high in p else high

    def boundaries(self, y: Value, p: Params) -> Boundaries:
        base, (low, high) = self.base.boundaries(y, p), self.window(p)
        exempt = lift(base.exempt) & (y >= low) & (y <= high)
        return base._replace(ranges=[*base.ranges, (low, high, True)], exempt=exempt)

    def _floor(self, p: Params) -> Value:
        """The largest value that the lower limit leaves out."""
        low = self.window(p)[0]
        if self.traits.discrete:
            return -floor(-low) - 1
        return where(low == 0, -1e-300, low) if self.traits.mass_at_zero else low

    def _log_from(self, y: Value, p: Params) -> Value:
        """The base family's log-probability from y up to the upper limit."""
        if self._high in p:
            return log_between(self.base, y, p[self._high], p, may_be_wide=True)
        return log_tails_anywhere(self.base, y, p)[1]

    def _log_up_to(self, y: Value, p: Params) -> Value:
        if self._low in p:
            return log_between(self.base, self._floor(p), y, p, may_be_wide=True)
        return log_tails_anywhere(self.base, y, p)[0]

    def _log_kept(self, p: Params) -> Value:
        return self._log_from(self._floor(p), p) if self._low in p else self._log_up_to(p[self._high], p)

    def log_density(self, y: Value, p: Params) -> Value:
        return self.base.log_density(y, p) - self._log_kept(p)

    def log_tails(self, y: Value, p: Params) -> Pair:
        return self._log_up_to(y, p) - self._log_kept(p), self._log_from(y, p) - self._log_kept(p)

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        kept = self._log_kept(p)
        below = log_tails_anywhere(self.base, self._floor(p), p)[0] if self._low in p else -inf
        above = log_tails_anywhere(self.base, p[self._high], p)[1] if self._high in p else -inf
        lower, upper = logaddexp(lift(below), log_cdf + kept), logaddexp(lift(above), log_sf + kept)
        return self.base.inverse(*both_tails(lower < upper, where(lower < upper, lower, upper)), p)


class Shifted(Wrapper, register=False):
    """Shifted(family, shift=): y - shift follows the family. This makes the three-parameter Weibull, for one."""

    def _changed(self, traits: Traits) -> Traits:
        unbounded = "as shift nears the smallest value, where the density can be infinite"
        return traits._replace(periodic=False, multimodal=True, unbounded=unbounded)

    def __init__(self, base: Any, /, *, shift: Any = None) -> None:
        super().__init__(base, {"shift": REAL}, {"shift": shift})
        if self.traits.mass_at_zero:
            raise ModelError(f"{self.base.name} cannot be shifted: it gives zero a probability of its own.")
        if self.traits.discrete and shift is None:
            raise ModelError(f"The shift of {self.base.name} cannot be estimated: its values are not continuous.")

    def support(self, p: Params) -> Pair:
        low, high = (end if abs(lift(end)) is lift(inf) else end + p.shift for end in self.base.support(p))
        return low, high

    def log_density(self, y: Value, p: Params) -> Value:
        return self.base.log_density(y - p.shift, p)

    def log_tails(self, y: Value, p: Params) -> Pair:
        return self.base.log_tails(y - p.shift, p)

    def boundaries(self, y: Value, p: Params) -> Boundaries:
        return self.base.boundaries(y - p.shift, p)._replace(ranges=super().boundaries(y, p).ranges)

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        return p.shift + self.base.inverse(log_cdf, log_sf, p)

    def moments(self, p: Params) -> Pair:
        mean, variance = self.base.moments(p)
        return p.shift + mean, variance

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        return p.shift + self.base.draw(rng, p, size)

    def starts(self, sample: Sample) -> list[Start]:
        def below(shift: Value) -> list[Start]:
            return self.base.starts(sample.of(sample.y - sample.by_row(shift)))

        if "shift" in sample.known:
            return below(sample.known["shift"])
        bulk = sample.median - sample.minimum
        bulk = np.where(bulk > 0, bulk, sample.sd)
        found = []
        for gap in (0.3, 0.02, 2.0, 0.3 / sample.count):
            shift = np.minimum(sample.minimum - gap * bulk, np.nextafter(sample.minimum, -inf))
            found += [start | {"shift": shift} for start in (below(shift) or [{}])[:2]]
        if self.traits.closed:
            found += [start | {"shift": Held(sample.edges[0])} for start in below(sample.minimum)]
        return found


class ZeroInflated(Wrapper, register=False):
    """ZeroInflated(family, zero=): the value is 0 with probability `zero`, and otherwise follows the family."""

    def __init__(self, base: Any, /, *, zero: Any = None) -> None:
        super().__init__(base, {"zero": PROBABILITY}, {"zero": zero})

    def _changed(self, traits: Traits) -> Traits:
        return traits._replace(periodic=False, mass_at_zero=not traits.discrete)

    def support(self, p: Params) -> Pair:
        low, high = self.base.support(p)
        return minimum(low, 0), maximum(high, 0)

    def boundaries(self, y: Value, p: Params) -> Boundaries:
        return self.base.boundaries(y, p)._replace(exempt=y == 0)

    def log_density(self, y: Value, p: Params) -> Value:
        rest = log1p(-p.zero) + self.base.log_density(y, p)
        if not (self.traits.discrete or self.base.traits.mass_at_zero):
            return where(y == 0, log(p.zero), rest)
        return where(y == 0, logaddexp(log(p.zero), log1p(-p.zero) + log_density_anywhere(self.base, lift(0), p)), rest)

    def log_tails(self, y: Value, p: Params) -> Pair:
        lower, upper = (log1p(-p.zero) + tail for tail in log_tails_anywhere(self.base, y, p))
        return where(y < 0, lower, logaddexp(log(p.zero), lower)), where(y < 0, logaddexp(log(p.zero), upper), upper)

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        lower, upper = log_cdf - log1p(-p.zero), log_sf - log1p(-p.zero)
        below, above = log_tails_anywhere(self.base, lift(-1e-300), p)[0], log_tails_anywhere(self.base, lift(0), p)[1]
        negative = lower < below
        from_base = negative | (upper < above)
        inner = self.base.inverse(*both_tails(negative, where(from_base, where(negative, lower, upper), -1)), p)
        return where(from_base, inner, 0)

    def moments(self, p: Params) -> Pair:
        mean, variance = self.base.moments(p)
        return (1 - p.zero) * mean, (1 - p.zero) * (variance + p.zero * mean * mean)

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        return np.where(rng.random(size) < p.zero, 0, self.base.draw(rng, p, size))

    def starts(self, sample: Sample) -> list[Start]:
        zeros = off_the_ends(sample.average(1.0 * (sample.y == 0)), sample.count)
        own_zeros = self.traits.discrete or self.base.traits.mass_at_zero
        zero = 0.6 * zeros if own_zeros else zeros
        inflated = [start | {"zero": zero} for start in self.base.starts(sample.only(sample.y != 0))]
        return inflated + [start | {"zero": Held(0)} for start in self.base.starts(sample)[: 2 * own_zeros]]
