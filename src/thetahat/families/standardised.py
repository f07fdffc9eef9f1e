"""Any family on the whole line, described by its mean and standard deviation."""

from __future__ import annotations

from math import inf
from typing import Any, Self

import numpy as np

from thetahat.engine.graph import lift
from thetahat.families.continuous.student_t import StudentT
from thetahat.families.description import Boundaries, Pair, Params, Start
from thetahat.families.family import Family, as_family
from thetahat.families.sample import Held, Sample
from thetahat.families.specification import invalid, symbols_of
from thetahat.families.vector import VectorFamily
from thetahat.spec.domains import POSITIVE, REAL, Between
from thetahat.spec.errors import ModelError, listing
from thetahat.spec.types import Value

_PLACES = {"loc": 0.0, "mu": 0.0, "scale": 1.0, "sigma": 1.0}


class Standardised(Family, register=False):
    """`mu` and `sigma` take the place of the base family's location and scale, and its shapes stay."""

    def __init__(self, base: Any) -> None:
        self.base = base = as_family(base)
        if placed := sorted(base.given.keys() & _PLACES.keys()):
            raise ModelError(f"The errors are scaled to mean 0 and variance 1, so leave out {listing(placed)}.")
        if base.traits.discrete or base.required or base.innermost is not base or isinstance(base, VectorFamily):
            raise ModelError(f"The errors need a continuous family, such as th.StudentT(), not {base.name}.")
        self.shapes = {name: domain for name, domain in base.domains.items() if name not in _PLACES}
        if isinstance(base, StudentT):
            self.shapes["df"] = Between(2, inf)
        self.domains, self.given = {"mu": REAL, "sigma": POSITIVE, **self.shapes}, dict(base.given)
        self.traits = self.traits._replace(limits={k: v for k, v in base.traits.limits.items() if k in self.shapes})

    def traced(self) -> Self:
        other = self.with_given(self.given)
        other.base = base = self.base.traced()
        own = self._own(symbols_of(self))
        ends = tuple(map(lift, base.support(own))) if base.traits.complete else ()
        if base.joint_domains and any(set(each.names) <= self.shapes.keys() for each in base.joint_domains):
            raise ModelError(f"The errors need a single family, such as th.StudentT(), not {base.name}.")
        if list(map(id, ends)) != [id(lift(-inf)), id(lift(inf))] or base.traits.periodic:
            raise ModelError(f"The errors need a family whose support is the whole line, and {base.name}'s is not.")
        if (variance := lift(base.moments(own)[1])).op == "const" and not variance.data < inf:
            raise ModelError(f"The errors need a family with a variance, and {base.name} has none.")
        return other

    @property
    def name(self) -> str:
        return f"standardised {self.base.name}"

    @property
    def structure(self) -> object:
        return type(self), self.base.structure

    def _own(self, p: Params) -> Params:
        return Params({name: p[name] if name in self.shapes else lift(_PLACES[name]) for name in self.base.domains})

    def _to_base(self, y: Value, p: Params) -> Pair:
        """The base family's value, and its slope in y."""
        mean, variance = self.base.moments(self._own(p))
        slope = np.sqrt(variance) / p.sigma
        return mean + (y - p.mu) * slope, slope

    def log_density(self, y: Value, p: Params) -> Value:
        x, slope = self._to_base(y, p)
        return self.base.log_density(x, self._own(p)) + np.log(slope)

    def log_tails(self, y: Value, p: Params) -> Pair:
        return self.base.log_tails(self._to_base(y, p)[0], self._own(p))

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        mean, slope = self._to_base(p.mu, p)
        return p.mu + (self.base.inverse(log_cdf, log_sf, self._own(p)) - mean) / slope

    def moments(self, p: Params) -> Pair:
        return p.mu, p.sigma**2

    def boundaries(self, y: Value, p: Params) -> Boundaries:
        return self.base.boundaries(self._to_base(y, p)[0], self._own(p))._replace(ranges=())

    def starts(self, sample: Sample) -> list[Start]:
        """Of the shapes alone."""
        found = [{name: own[name] for name in self.shapes if name in own} for own in self.base.starts(sample)]
        return [
            own
            for own in found
            if not any(invalid(self, name, each)[0] for name, each in own.items() if not isinstance(each, Held))
        ] or [{}]
