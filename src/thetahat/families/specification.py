"""What every model that a user writes has: named parameters, and what the user said about each."""

from __future__ import annotations

import copy
import pickle
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from functools import reduce
from math import inf
from numbers import Real
from operator import and_
from typing import Any, Self

import numpy as np

from thetahat.engine.graph import symbol
from thetahat.families.description import Boundaries, Params, Start, Traits
from thetahat.families.function import Traced
from thetahat.families.sample import Sample
from thetahat.spec.calls import Call, Origin, Recorded, arguments, code, made_by
from thetahat.spec.copying import shallow_copy
from thetahat.spec.domains import REAL, Between
from thetahat.spec.errors import DataError, ModelError, listing, unknown
from thetahat.spec.joint_domains import JointDomain, Ordered
from thetahat.spec.parameters import Linear, Param
from thetahat.spec.types import Floats, Value

# Stands in for an infinite limit: large enough that no digit is left to change, small enough to cube.
LIMIT = float(np.exp(100))
_sealing = ContextVar("sealing", default=False)  # whether cloudpickle is already at work
_MAIN_PARAMETERS = ("mu", "loc", "p", "rate", "scale")


class Specification(metaclass=Recorded):
    """A family, or a model of dependent rows. Parameters left out are estimated."""

    domains: Mapping[str, Between] = {}
    required: tuple[str, ...] = ()  # parameters that are always given, such as a number of trials
    joint_domains: tuple[JointDomain, ...] = ()
    traits = Traits()
    origin = Origin()

    def __init__(self, *positional: Any, **given: Any) -> None:
        self.given: dict[str, Any] = {}
        self._give(positional, given)

    def __call__(self, *positional: Any, **given: Any) -> Self:
        """A copy with more parameters given."""
        other = self.with_given(self.given)
        other._give(positional, given)
        other.origin = self.origin
        if given:
            written = f"{code(self, 'model')}({arguments(**given)})"
            other.origin = Origin(Call.of(made_by(self), (), given, other.given), written)
        return other

    def _give(self, positional: Sequence[Any], given: Mapping[str, Any]) -> None:
        names = (*self.required, *self.domains)
        if positional:
            raise ModelError(f"Give the parameters of {self.name} by name: {listing(names)}. Data go to th.fit.")
        for name, value in given.items():
            if name not in names:
                raise ModelError(unknown(f"{self.name} parameter", name, names))
            if value is not None:
                self.given[name] = Linear(value) if isinstance(value, str) and "~" in value else value
            if isinstance(value, Real):
                known_value(self, name, value)

    def with_given(self, given: Mapping[str, Any]) -> Self:
        other = copy.copy(self)
        other.given, other.origin = dict(given), Origin()
        return other

    def with_formula(self, formula: Linear) -> Self:
        """A copy with the formula on its main parameter."""
        if self.main in self.given:
            raise ModelError(f"{self.main} is given twice: in {self!r} and by the formula. Keep one of them.")
        other = self.with_given(self.given | {self.main: formula})
        other.origin = Origin(self.origin.call and Call(self.origin.call, (), {self.main: formula}))
        return other

    __copy__ = shallow_copy

    def traced(self) -> Self:
        """A copy that holds graphs in place of the user's functions, so that later changes cannot reach it."""
        if not any(map(callable, self.given.values())):
            return self
        return self.with_given(
            {
                name: Traced.of(value, self.domains.keys() - {name}) if callable(value) else value
                for name, value in self.given.items()
            }
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        other = memo[id(self)] = object.__new__(type(self))
        vars(other).update(copy.deepcopy(vars(self), memo))
        return other

    def __getstate__(self) -> dict[str, Any] | bytes:
        """A user's functions stay functions, since what they mean depends on the dtypes of data yet to come."""
        if _sealing.get() or not _holds_function(self):
            return vars(self)
        import cloudpickle

        token = _sealing.set(True)
        try:
            return bytes(cloudpickle.dumps(vars(self)))
        finally:
            _sealing.reset(token)

    def __setstate__(self, state: dict[str, Any] | bytes) -> None:
        vars(self).update(pickle.loads(state) if isinstance(state, bytes) else state)

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def main(self) -> str:
        """The parameter that a formula such as "y ~ x" models."""
        return next((name for name in _MAIN_PARAMETERS if name in self.domains), next(iter(self.domains), ""))

    @property
    def innermost(self) -> Specification:
        """The model inside any wrappers."""
        return self

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={shown(value)}' for name, value in self.given.items())})"

    @property
    @abstractmethod
    def row_family(self) -> Any:
        """The distribution of one row, given whatever ties the rows together."""

    @property
    def structure(self) -> object:
        """Equal for two families exactly when their formulas are."""
        return type(self)

    def starts(self, sample: Sample) -> list[Start]:
        """Starting values, the most promising first. With none, the search finds its own."""
        return []

    def boundaries(self, y: Value, p: Params) -> Boundaries:
        return Boundaries()


def _holds_function(value: Any) -> bool:
    if isinstance(value, Specification):
        value = vars(value)
    if isinstance(value, (dict, list, tuple)) and not isinstance(value, Traits):
        return any(map(_holds_function, value.values() if isinstance(value, dict) else value))
    return callable(value) and not isinstance(value, (Traced, type))


def symbols_of(model: Specification) -> Params:
    return Params({name: symbol(f"={name}") for name in (*model.domains, *model.required)})


def ordering(model: Specification, p: Params) -> tuple[Value, str]:
    """Whether the parameters that must be in order are, and that condition in words."""
    domains = [domain for domain in model.joint_domains if isinstance(domain, Ordered)]
    holds = reduce(and_, (domain.holds(p) for domain in domains)) if domains else True
    return holds, listing(dict.fromkeys(domain.wording for domain in domains))


def invalid(model: Specification, name: str, values: Floats) -> tuple[Value, str]:
    """Which values a parameter cannot take, and what it must be."""
    if name in model.traits.counts:
        return (values < 0) | (values > np.floor(values)) | (values == inf), "a whole number of trials"
    domain = model.domains.get(name, REAL)
    outside = (values <= domain.low) | (values >= domain.high)
    for limit in model.traits.limits.get(name, ()):
        outside &= values != limit
    return outside, str(domain) if name in model.domains else "finite"


def known_value(model: Specification, name: str, value: Any) -> Floats:
    """A given value as an array of its own, checked against the parameter's domain. NaN passes, as missing."""
    try:
        values = np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise ModelError(
            f"{name} must be a number, an array, a column name, a formula or a function, not {value!r:.60}."
        ) from None
    bad, wanted = invalid(model, name, values)
    if values.ndim == 0 and (bad or np.isnan(values)):
        raise ModelError(f"{name} must be {wanted} in {model.name}, not {float(values):g}.")
    if np.any(bad):
        rows = np.flatnonzero(bad)
        raise DataError(f"{name} must be {wanted}, but is {values.flat[rows[0]]:g} in row {listing(rows, 5)}.")
    return np.where(values == inf, LIMIT, values) if model.traits.limits.get(name) == (inf,) else values


def shown(value: Any) -> str:
    """A given parameter, as it reads in a model's name."""
    if isinstance(value, Linear):
        return repr(value.formula) if value.link is None else f"Linear({value.formula!r}, link={value.link!r})"
    if isinstance(value, Param):
        fields = [f"{name}={field:g}" for name, field in vars(value).items() if name != "name" and field is not None]
        return f"Param({', '.join([repr(value.name)] * bool(value.name) + fields)})"
    if isinstance(value, str):
        return repr(value)
    if callable(value):
        given = [f"{name}={shown(own)}" for name, own in getattr(value, "given", {}).items()]
        return f"Curve(<function>, {', '.join(given)})" if given else "<function>"
    return f"{float(value):.6g}" if np.ndim(value) == 0 else f"<{np.size(value):,} values>"


def as_model(model: Any) -> Specification:
    """The model that a user passed, whether or not they called its class."""
    if isinstance(model, type) and issubclass(model, Specification):
        return model()
    if not isinstance(model, Specification):
        raise ModelError(
            f"The model must be a family such as th.Normal(), not {model!r:.60}. Decorate your own function with "
            "@th.family, and wrap a SciPy distribution in th.from_scipy."
        )
    return model
