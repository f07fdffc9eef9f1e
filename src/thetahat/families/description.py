"""The small records that families and models of dependence describe themselves with."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, wraps
from typing import Any, NamedTuple, TypeVar

from thetahat.spec.types import Value

MAX_SCALARS = 100  # estimated parameters outside formulas

Pair = tuple[Value, Value]
Start = dict[str, Value]


class Params(dict[str, Value]):
    """Parameter values by name, also readable as attributes."""

    def __getattr__(self, name: str) -> Value:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Boundaries(NamedTuple):
    """Where a density ends or is not smooth. A wrapper starts from those of the family inside it."""

    ranges: Sequence[tuple[Value, Value, bool]] = ()  # that y must lie in: the ends, and whether they are included
    exempt: Value = False  # where y is possible whatever the ranges say
    nonsmooth: Sequence[Value] = ()  # expressions that are zero where the density has no derivative
    # The ends of components' supports that lie inside a mixture's, each after -1 if it is a lower one or else 1.
    jumps: Sequence[tuple[int, Value]] = ()


class Traits(NamedTuple):
    """What a model says of itself besides its formulas. A wrapper starts from those of the model inside it."""

    discrete: bool = False
    closed: bool = False  # whether a finite end of the support can be observed
    mass_at_zero: bool = False  # whether an otherwise continuous family gives zero a probability of its own
    periodic: bool = False
    complete: bool = True  # whether its tails, quantiles and moments can be had
    drawable: bool = True  # whether random values can
    opaque: bool = False  # whether its formulas cannot be read, so that any non-smooth points in them are unknown
    # Ends of a domain at which the family is still a distribution. An empty entry says that there is none.
    limits: Mapping[str, tuple[float, ...]] = {}
    counts: tuple[str, ...] = ()  # given parameters that are numbers of trials
    intercepts: tuple[str, ...] = ()  # parameters that take the place of the main predictor's intercept
    yields: tuple[str, ...] = ()  # parameters whose sum is the Poisson mean of the number of rows
    dependence: str = ""  # what ties the rows together, if they are not independent
    columns: tuple[str, ...] = ()  # that the dependence reads, such as groups or coordinates
    censorable: bool = True  # whether it takes a censored response

    # The shape of the likelihood.
    multimodal: bool = False
    symmetric: bool = False  # whether other values of the parameters give the same model, as when labels switch
    has_components: bool = False  # whether it is a mixture, or built on one
    often_on_boundary: bool = False  # whether several parameters are often at the ends of their domains at once
    unbounded: str = ""  # where the likelihood has no upper bound, in words
    has_starts: bool = True  # whether it can propose starting values

    # These hold for the family alone, and not for a model built on it.
    natural_exponential: bool = False  # whether the log-density is linear in y, so that its information is known
    sufficient: Mapping[str, Callable[[Value], Value]] = {}  # statistics whose means a fit of every parameter matches
    carrier: Callable[[Value], Value] | None = None  # the term in y alone, unless the statistics make it up
    # A parameter whose default link moves in step with a function of y: the mean with y, a scale with log(y).
    position: tuple[str, Callable[[Value], Value], Callable[[Value], Value]] | None = None

    def inherited(self) -> Traits:
        """Those that still hold for a model built on this one."""
        return self._replace(natural_exponential=False, sufficient={}, carrier=None, position=None)


def same(value: Value) -> Value:
    return value


Result = TypeVar("Result")


def per_structure(function: Callable[..., Result]) -> Callable[..., Result]:
    """Caches `function(family, *args)` on the family's structure, without keeping the family or its data alive."""
    slot: Callable[..., list[Result]] = lru_cache(maxsize=256)(lambda *key: [])

    @wraps(function)
    def cached(family: Any, *args: Any) -> Result:
        kept = slot(family.structure, *args)
        if not kept:
            kept.append(function(family, *args))
        return kept[0]

    return cached
