"""The distribution of one row: the formulas that a family gives, and what follows from them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from math import inf
from typing import Any

import numpy as np

from thetahat.engine.elementary import clip, floor, log, log1mexp, log1p
from thetahat.engine.graph import Expr, hold, lift, node, rewrite, substitute, symbol, where
from thetahat.engine.kernel import evaluate
from thetahat.engine.tracer import Tracer, is_traced
from thetahat.families.description import Pair, Params, per_structure
from thetahat.families.function import Traced
from thetahat.families.numeric import Numeric
from thetahat.families.specification import Specification, as_model, known_value, ordering, symbols_of
from thetahat.families.whole_line import log_density_anywhere, log_tails_anywhere
from thetahat.spec.errors import DataError, ModelError, listing
from thetahat.spec.parameters import Linear, Param
from thetahat.spec.types import Floats, Value

REGISTRY: dict[str, type[Family]] = {}


class Family(Specification):
    """Parameters left out are estimated. With every parameter given as numbers, a family is a distribution."""

    def __init_subclass__(cls, *, register: bool = True) -> None:
        if register:
            REGISTRY[cls.__name__] = cls

    @property
    def row_family(self) -> Family:
        return self

    # The formulas, in plain NumPy on traced values. They may assume that y is inside the support.

    def support(self, p: Params) -> Pair:
        return -inf, inf

    @abstractmethod
    def log_density(self, y: Value, p: Params) -> Value: ...

    # Those that a family may leave to be derived.

    def constraints(self, p: Params) -> list[tuple[Value, Value, bool]]:
        """Ranges that y must lie in, each as its ends and whether they are included."""
        return [] if self.traits.periodic else [(*self.support(p), self.traits.closed or self.traits.discrete)]

    def inside(self, y: Value, p: Params) -> Value:
        within = (abs(y) < inf) & (y == floor(y)) if self.traits.discrete else abs(y) < inf
        for low, high, closed in self.constraints(p):
            within &= (y >= low) & (y <= high) if closed else (y > low) & (y < high)
        return within | self.exempt(y, p)

    def log_between(self, low: Value, high: Value, p: Params, may_be_wide: bool = False) -> Value:
        """log P(low < Y <= high), from whichever tail is smaller.

        With `may_be_wide`, a tiny probability that matters may come from a long interval and a thinly spread density.
        """
        (cdf_low, sf_low), (cdf_high, sf_high) = log_tails_anywhere(self, low, p), log_tails_anywhere(self, high, p)
        use_cdf = cdf_high < sf_low
        outer, inner = where(use_cdf, cdf_high, sf_low), where(use_cdf, cdf_low, sf_high)
        difference = where(outer == -inf, -inf, outer + log1mexp(inner - outer))
        if self.traits.discrete:
            return difference
        # The tails cancel over a very short interval, where the midpoint rule is exact enough.
        middle = log_density_anywhere(self, 0.5 * (low + high), p)
        short = middle + log(high - low)
        if may_be_wide:
            uneven = abs(log_density_anywhere(self, 0.9 * low + 0.1 * high, p) - middle) > 1e-4
            short = where(uneven, where(outer - inner < 1e-9, np.nan, difference), short)
        return where(outer - inner < 1e-6, short, difference)

    def log_tails(self, y: Value, p: Params) -> Pair:
        """log P(Y <= y) and log P(Y > y)."""
        return Numeric(self, p).log_tails(y)

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        """The value with these log tail probabilities. Both are given, so that either tail keeps its digits."""
        return Numeric(self, p).inverse(log_cdf, log_sf)

    def moments(self, p: Params) -> Pair:
        """The mean and the variance."""
        return Numeric(self, p).moments()

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        """Random values, from parameters that are arrays and not traced."""
        return formula_at(self, "ppf", rng.integers(1, 2**53, size) / 2**53, p)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        """The name and the arguments of the same distribution in scipy.stats."""
        return None

    def encode(self, values: Any) -> Floats:
        """The numbers that stand for a user's values of the response."""
        try:
            return values if is_traced([values]) else np.asarray(values, dtype=float)
        except (TypeError, ValueError):
            raise DataError(f"{self.name} takes numbers, not {values!r:.60}.") from None

    def decode(self, values: Floats) -> Any:
        return values.astype(np.int64) if self.traits.discrete and np.all(np.abs(values) < 2.0**63) else values

    # A family with every parameter given is a distribution.

    def _given_names(self) -> tuple[str, ...]:
        names = (*self.domains, *self.required)
        absent = [n for n in names if isinstance(self.given.get(n), (type(None), str, Linear, Param, Traced))]
        if absent:
            raise ModelError(
                f"{self.name} is not a distribution until {listing(absent)} is given as a number. "
                "To use the estimates, call fit.distribution()."
            )
        return names

    def values(self) -> Params:
        """Every parameter as an array."""
        p = Params({name: known_value(self, name, self.given[name]) for name in self._given_names()})
        holds, wording = ordering(self, p)
        if not np.all(holds):
            raise ModelError(f"{self.name} needs {wording}.")
        return p

    def _evaluate(self, what: str, y: Value = 0.0) -> Any:
        family = self.traced()
        if is_traced([y, *family.given.values()]):  # inside a user's function
            traced = {name for name, value in family.given.items() if is_traced([value])}
            graph, names = _traced_formula(family, what), family._given_names()
            p = {
                name: family.given[name] if name in traced else known_value(family, name, family.given[name])
                for name in names
            }
            inputs = ["y", *(f"={name}" for name in names)]
            return Tracer.through(lambda *own: substitute([graph], dict(zip(inputs, own)))[0], y, *p.values())
        p = family.values()
        try:
            np.broadcast_shapes(np.shape(y), *(value.shape for value in p.values()))
        except ValueError:
            raise DataError(f"Values of shape {np.shape(y)} do not match the parameters of {self!r}.") from None
        return formula_at(family, what, y, p)[()]

    def logpdf(self, y: Any) -> Any:
        """The log-density, or the log-probability for a discrete family."""
        return self._evaluate("logpdf", self.encode(y))

    def pdf(self, y: Any) -> Any:
        """The density, or the probability for a discrete family."""
        return np.exp(self.logpdf(y))

    def logcdf(self, y: Any) -> Any:
        """log P(Y <= y), accurate far into the tail."""
        return self._evaluate("logcdf", self.encode(y))

    def logsf(self, y: Any) -> Any:
        """log P(Y > y), accurate far into the tail."""
        return self._evaluate("logsf", self.encode(y))

    def cdf(self, y: Any) -> Any:
        """P(Y <= y)."""
        return np.exp(self.logcdf(y))

    def sf(self, y: Any) -> Any:
        """P(Y > y)."""
        return np.exp(self.logsf(y))

    def ppf(self, q: Any) -> Any:
        """The smallest y with P(Y <= y) >= q."""
        return self._evaluate("ppf", Family.encode(self, q))

    def mean(self) -> Any:
        """The mean: infinite where it diverges, and NaN where it is undefined."""
        return self._evaluate("mean")

    def var(self) -> Any:
        """The variance."""
        return self._evaluate("var")

    def rvs(self, size: int | tuple[int, ...] | None = None, seed: int | np.random.Generator | None = None) -> Any:
        """Random values, which are fresh on every call unless `seed` is given."""
        family = self.traced()
        p = family.values()
        shapes = [value.shape for value in p.values()]
        shape = np.broadcast_shapes(*shapes) if size is None else np.broadcast_shapes(size)
        try:
            np.broadcast_to(np.empty(np.broadcast_shapes(*shapes), "V0"), shape)
        except ValueError:
            raise ModelError(f"A size of {size} does not match the parameters of {self!r}.") from None
        return family.decode(np.asarray(family.draw(np.random.default_rng(seed), p, shape), float))[()]

    def to_scipy(self) -> Any:
        """The same distribution as a frozen scipy.stats one."""
        from scipy import stats

        family = self.traced()
        form = family.scipy_form(Params({name: value[()] for name, value in family.values().items()}))
        return getattr(stats, form[0])(**form[1]) if form else _as_scipy(family)


def _as_scipy(family: Family) -> Any:
    """A scipy.stats distribution that calls the family's own methods."""
    from scipy import stats

    p = family.values()
    low, high = evaluate(family.support(symbols_of(family)), {f"={name}": value for name, value in p.items()})
    if low.ndim:
        raise ModelError(
            f"SciPy has no {family.name}, and one can be made only from parameters that are single numbers."
        )
    methods = {f"_{name}": getattr(family, name) for name in ("cdf", "sf", "logcdf", "logsf", "ppf")}
    density = "pmf" if family.traits.discrete else "pdf"
    methods |= {f"_{density}": family.pdf, f"_log{density}": family.logpdf}
    members = {name: _one_argument(method) for name, method in methods.items()}
    base = stats.rv_discrete if family.traits.discrete else stats.rv_continuous
    low = np.nextafter(low, -inf) if family.traits.mass_at_zero else low  # SciPy's CDF is 0 at the lower end
    return type(family.name, (base,), members)(a=float(low), b=float(high), name=family.name)()


def _one_argument(method: Any) -> Any:
    return lambda self, y: method(y)  # SciPy takes any further argument for a shape


@per_structure
def formula(family: Family, what: str) -> Expr:
    """A family's function of the input "y" and the inputs that `symbols` names."""
    y, p = symbol("y"), symbols_of(family)
    if what in ("mean", "var"):
        return lift(family.moments(p)[what == "var"])
    if what == "ppf":
        return lift(quantile_of(family, y, p))
    value = (
        log_density_anywhere(family, y, p) if what == "logpdf" else log_tails_anywhere(family, y, p)[what == "logsf"]
    )
    return lift(where(y != y, np.nan, value))


@per_structure
def _traced_formula(family: Family, what: str) -> Expr:
    """The formula for a user's function: NaN outside the domains, and with only its true kinks visible as such."""
    graph, y, p = formula(family, what), symbol("y"), symbols_of(family)
    valid = lift(ordering(family, p)[0])
    for name, domain in family.domains.items():
        valid &= (domain.low == -inf or hold(p[name]) >= domain.low) & lift(
            domain.high == inf or hold(p[name]) <= domain.high
        )
    if not (
        family.corners(y, p)
        or any(lift(end).inputs & {f"={name}" for name in family.domains} for end in family.support(p))
    ):
        graph = rewrite(
            [graph], lambda old, new: node(new.op, tuple(map(hold, new.args))) if new.op in ("lt", "le") else new
        )[0]
    return lift(where(valid, graph, np.nan))


def quantile_of(family: Family, q: Value, p: Params) -> Value:
    low, high = family.support(p)
    proper = (q > 0) & (q < 1)
    level = where(proper, q, 0.5)  # a search for any other level would run long, for a result that is not used
    inner = clip(lift(family.inverse(log(level), log1p(-level), p)), low, high)
    return where(q == 0, low, where(q == 1, high, where(proper, inner, np.nan)))


def formula_at(family: Family, what: str, y: Value, p: Mapping[str, Value]) -> Floats:
    """One of the family's formulas, at numbers."""
    values = {f"={name}": value for name, value in p.items()}
    return evaluate([formula(family, what)], {"y": y, **values})[0]


def as_family(model: Any) -> Family:
    """As `as_model`, where it must be the distribution of one row."""
    model = as_model(model)
    if not isinstance(model, Family):
        raise ModelError(f"A family of independent rows is needed here, and {model.name} is a model of dependent ones.")
    return model
