"""What a family says about itself. The engine derives everything else."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, wraps
from itertools import accumulate
from math import inf
from typing import Any, NamedTuple, TypeVar

import numpy as np

from thetahat.engine.elementary import floor, log, log1mexp
from thetahat.engine.graph import Expr, lift, symbol, where
from thetahat.families.sample import Sample
from thetahat.spec.domains import PROBABILITY, Between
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


class Working(NamedTuple):
    """Coordinates in which the peak is rounder than in the parameters that they replace."""

    replaces: tuple[str, ...]
    domains: Mapping[str, Between]
    to_parameters: Callable[[Params], Start]
    from_parameters: Callable[[Params], Start]


def shares_of_one(groups: Sequence[Sequence[str]]) -> Working:
    """For groups of probabilities that each add up to 1: each one's share of what those before it left over."""

    def to_parameters(w: Params) -> Start:
        made: Start = {}
        for names in groups:
            left = accumulate((np.log1p(-w[name]) for name in names[:-1]), initial=0)
            taken = [*(np.log(w[name]) for name in names[:-1]), 0]
            made |= {name: np.exp(before + own) for name, before, own in zip(names, left, taken)}
        return made

    def from_parameters(p: Params) -> Start:
        made: Start = {}
        for names in groups:
            left = list(accumulate(p[name] for name in reversed(names)))[::-1]
            made |= {name: p[name] / rest for name, rest in zip(names[:-1], left)}
        return made

    domains = {name: PROBABILITY for names in groups for name in names[:-1]}
    return Working(tuple(name for names in groups for name in names), domains, to_parameters, from_parameters)


def together(workings: Sequence[Working]) -> Working:
    """Working coordinates for separate sets of parameters, as one."""
    return Working(
        tuple(name for each in workings for name in each.replaces),
        {name: domain for each in workings for name, domain in each.domains.items()},
        lambda w: {name: value for each in workings for name, value in each.to_parameters(w).items()},
        lambda p: {name: value for each in workings for name, value in each.from_parameters(p).items()},
    )


class Description:
    """The formulas of a family, written in plain NumPy on traced values.

    Only `domains` and `log_density` are needed. Formulas may assume that y is inside the support.
    """

    domains: Mapping[str, Between] = {}
    required: tuple[str, ...] = ()  # parameters that are always given, such as a number of trials
    # Ends of a domain at which the family is still a distribution. A shape listed with none has no infinite limit.
    limits: Mapping[str, tuple[float, ...]] = {}
    discrete = False
    closed = False  # whether a finite end of the support can be observed
    mass_at_zero = False  # whether an otherwise continuous family gives zero a probability of its own
    periodic = False
    natural_exponential = False  # whether the log-density is linear in y, so that its information is known
    is_complete = True  # whether its tails, quantiles and random values can be had
    sufficient: Mapping[str, Callable[[Value], Value]] = {}  # statistics whose means a fit of every parameter matches
    carrier: Callable[[Value], Value] | None = None  # the term in y alone, unless the statistics make it up
    is_opaque = False  # whether its formulas cannot be read, so that any kinks in them are unknown
    many_limits = False  # whether several parameters are often at the ends of their domains at once
    has_equivalents = False  # whether other values of the parameters give the same model
    other_columns: tuple[str, ...] = ()  # that the model needs besides those of its parameters, such as groups
    dependence = ""  # what ties its rows together, if they are not independent
    intercepts: tuple[str, ...] = ()  # parameters that take the place of the main predictor's intercept
    several_peaks = False
    unbounded = ""  # where the likelihood has no upper bound, in words
    working: Working | None = None
    # A parameter whose default link moves in step with a function of y: the mean with y, a scale with log(y).
    position: tuple[str, Callable[[Value], Value], Callable[[Value], Value]] | None = None

    def support(self, p: Params) -> Pair:
        return -inf, inf

    def log_density(self, y: Value, p: Params) -> Value:
        raise NotImplementedError

    def log_tails(self, y: Value, p: Params) -> Pair:
        """log P(Y <= y) and log P(Y > y)."""
        raise NotImplementedError

    def log_count(self, p: Params) -> Value:
        """What each row adds to the log-likelihood for the number of rows itself, the input "row count"."""
        return 0

    def margins(self, p: Params) -> list[Value]:
        """Differences between parameters that must not be negative, and can be zero at a maximum."""
        return []

    def corners(self, y: Value, p: Params) -> list[Value]:
        """Expressions that are zero where the density has a kink."""
        return []

    def starts(self, sample: Sample) -> list[Start]:
        """Starting values, the most promising first. With none, the search finds its own."""
        return []

    def conventional(
        self, values: Mapping[str, float], typical: Params, plain: Mapping[str, str]
    ) -> dict[str, float] | None:
        """The equivalent of the estimates `values` that results report, or None if they are that already.

        `typical` holds the family's own parameters at some rows, and `plain` names the estimate that each simply is.
        """
        return None

    @property
    def is_described(self) -> bool:
        """Whether it has starting values of its own."""
        return type(self).starts is not Description.starts

    @property
    def structure(self) -> object:
        """Equal for two families exactly when their formulas are."""
        return type(self)

    def symbols(self) -> Params:
        return Params({name: symbol(f"={name}") for name in (*self.domains, *self.required)})

    def jumps(self, p: Params) -> list[tuple[int, Expr]]:
        """Where a component stops short inside the support: each end, after -1 if it is a lower one or else 1."""
        return []

    def constraints(self, p: Params) -> list[tuple[Value, Value, bool]]:
        """Ranges that y must lie in, each as its ends and whether they are included."""
        return [] if self.periodic else [(*self.support(p), self.closed or self.discrete)]

    def exempt(self, y: Value, p: Params) -> Value:
        """Where y is possible whatever the constraints say."""
        return False

    def inside(self, y: Value, p: Params) -> Value:
        within = (abs(y) < inf) & (y == floor(y)) if self.discrete else abs(y) < inf
        for low, high, closed in self.constraints(p):
            within &= (y >= low) & (y <= high) if closed else (y > low) & (y < high)
        return within | self.exempt(y, p)

    def log_density_anywhere(self, y: Value, p: Params) -> Value:
        return where(self.inside(y, p), self.log_density(y, p), -inf)

    def log_tails_anywhere(self, y: Value, p: Params) -> Pair:
        low, high = self.support(p)
        y = floor(y) if self.discrete else lift(y)
        below, above = (y < low) if self.discrete or self.mass_at_zero else (y <= low), y >= high
        lower, upper = self.log_tails(y, p)
        return where(below, -inf, where(above, 0, lower)), where(below, 0, where(above, -inf, upper))

    def log_between(self, low: Value, high: Value, p: Params, may_be_wide: bool = False) -> Value:
        """log P(low < Y <= high), from whichever tail is smaller.

        With `may_be_wide`, a tiny probability that matters may come from a long interval and a thinly spread density.
        """
        (cdf_low, sf_low), (cdf_high, sf_high) = self.log_tails_anywhere(low, p), self.log_tails_anywhere(high, p)
        use_cdf = cdf_high < sf_low
        outer, inner = where(use_cdf, cdf_high, sf_low), where(use_cdf, cdf_low, sf_high)
        difference = where(outer == -inf, -inf, outer + log1mexp(inner - outer))
        if self.discrete:
            return difference
        # The tails cancel over a very short interval, where the midpoint rule is exact enough.
        middle = self.log_density_anywhere(0.5 * (low + high), p)
        short = middle + log(high - low)
        if may_be_wide:
            uneven = abs(self.log_density_anywhere(0.9 * low + 0.1 * high, p) - middle) > 1e-4
            short = where(uneven, where(outer - inner < 1e-9, np.nan, difference), short)
        return where(outer - inner < 1e-6, short, difference)


def same(value: Value) -> Value:
    return value


Result = TypeVar("Result")


def per_structure(function: Callable[..., Result]) -> Callable[..., Result]:
    """Caches `function(family, *args)` on the family's structure, without keeping the family or its data alive."""
    slot: Callable[..., list[Result]] = lru_cache(maxsize=256)(lambda *key: [])

    @wraps(function)
    def cached(family: Description, *args: Any) -> Result:
        kept = slot(family.structure, *args)
        if not kept:
            kept.append(function(family, *args))
        return kept[0]

    return cached
