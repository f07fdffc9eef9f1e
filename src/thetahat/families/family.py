"""The distribution of one row: the formulas that a family gives, and what follows from them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from math import inf
from typing import Any

import numpy as np

from thetahat.engine.elementary import clip, log, log1p
from thetahat.engine.graph import Expr, hold, lift, node, rewrite, substitute, symbol, where
from thetahat.engine.kernel import evaluate
from thetahat.engine.tracer import Tracer, is_traced
from thetahat.families.description import Boundaries, Pair, Params, per_structure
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

    def boundaries(self, y: Value, p: Params) -> Boundaries:
        closed = self.traits.closed or self.traits.discrete
        return Boundaries([] if self.traits.periodic else [(*self.support(p), closed)])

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

    # A family with every parameter given is a distribution.

    def _formula_at(self, what: str, y: Value, p: Mapping[str, Value]) -> Floats:
        return evaluate([formula(self, what)], {"y": y, **{f"={name}": value for name, value in p.items()}})[0]

    def _evaluate(self, what: str, y: Value = 0.0) -> Any:
        family = self.traced()
        if is_traced([y, *family.given.values()]):  # inside a user's function
            graph, names = _traced_formula(family, what), _given_names(family)
            p = {name: _checked(family, name) for name in names}
            inputs = ["y", *(f"={name}" for name in names)]
            return Tracer.through(lambda *own: substitute([graph], dict(zip(inputs, own)))[0], y, *p.values())
        p, y = given_values(family), as_numbers(self, y)
        try:
            np.broadcast_shapes(np.shape(y), *(value.shape for value in p.values()))
        except ValueError:
            raise DataError(f"Values of shape {np.shape(y)} do not match the parameters of {self!r}.") from None
        return formula_at(family, what, y, p)[()]

    def logpdf(self, y: Any) -> Any:
        """The log-density, or the log-probability for a discrete family."""
        return self._evaluate("logpdf", y)

    def pdf(self, y: Any) -> Any:
        """The density, or the probability for a discrete family."""
        return np.exp(self.logpdf(y))

    def logcdf(self, y: Any) -> Any:
        """log P(Y <= y), accurate far into the tail."""
        return self._evaluate("logcdf", y)

    def logsf(self, y: Any) -> Any:
        """log P(Y > y), accurate far into the tail."""
        return self._evaluate("logsf", y)

    def cdf(self, y: Any) -> Any:
        """P(Y <= y)."""
        return np.exp(self.logcdf(y))

    def sf(self, y: Any) -> Any:
        """P(Y > y)."""
        return np.exp(self.logsf(y))

    def ppf(self, q: Any) -> Any:
        """The smallest y with P(Y <= y) >= q."""
        return self._evaluate("ppf", q)

    def mean(self) -> Any:
        """The mean: infinite where it diverges, and NaN where it is undefined."""
        return self._evaluate("mean")

    def var(self) -> Any:
        """The variance."""
        return self._evaluate("var")

    def rvs(self, size: int | tuple[int, ...] | None = None, seed: int | np.random.Generator | None = None) -> Any:
        """Random values, which are fresh on every call unless `seed` is given."""
        family = self.traced()
        p = given_values(family)
        shapes = [value.shape for value in p.values()]
        shape = np.broadcast_shapes(*shapes) if size is None else np.broadcast_shapes(size)
        try:
            np.broadcast_to(np.empty(np.broadcast_shapes(*shapes), "V0"), shape)
        except ValueError:
            raise ModelError(f"A size of {size} does not match the parameters of {self!r}.") from None
        return as_drawn(family, np.asarray(family.draw(np.random.default_rng(seed), p, shape), float))[()]

    def to_scipy(self) -> Any:
        """The same distribution as a frozen scipy.stats one."""
        from scipy import stats

        family = self.traced()
        form = family.scipy_form(Params({name: value[()] for name, value in given_values(family).items()}))
        return getattr(stats, form[0])(**form[1]) if form else _as_scipy(family)


def _given_names(family: Family) -> tuple[str, ...]:
    names = (*family.domains, *family.required)
    absent = [n for n in names if isinstance(family.given.get(n), (type(None), str, Linear, Param, Traced))]
    if absent:
        raise ModelError(
            f"{family.name} is not a distribution until {listing(absent)} is given as a number. "
            "To use the estimates, call fit.distribution()."
        )
    return names


def given_values(family: Family) -> Params:
    """Every parameter of a distribution, as an array."""
    p = Params({name: known_value(family, name, family.given[name]) for name in _given_names(family)})
    holds, wording = ordering(family, p)
    if not np.all(holds):
        raise ModelError(f"{family.name} needs {wording}.")
    return p


def _checked(family: Family, name: str) -> Any:
    """A parameter inside a user's function. A pandas Series keeps its index, to be held against that of the data."""
    if is_traced([given := family.given[name]]):
        return given
    values = known_value(family, name, given)
    return type(given)(values, given.index) if hasattr(given, "iloc") else values


def as_numbers(family: Family, values: Any) -> Floats:
    try:
        return values if is_traced([values]) else np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise DataError(f"{family.name} takes numbers, not {values!r:.60}.") from None


def as_drawn(family: Family, values: Floats) -> Any:
    """Counts become integers."""
    return values.astype(np.int64) if family.traits.discrete and np.all(np.abs(values) < 2.0**63) else values


def _as_scipy(family: Family) -> Any:
    """A scipy.stats distribution that calls the family's own methods."""
    from scipy import stats

    p = given_values(family)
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
    """The formula for a user's function: NaN outside the domains, and showing only its true non-smooth points."""
    graph, y, p = formula(family, what), symbol("y"), symbols_of(family)
    valid = lift(ordering(family, p)[0])
    for name, domain in family.domains.items():
        valid &= (domain.low == -inf or hold(p[name]) >= domain.low) & lift(
            domain.high == inf or hold(p[name]) <= domain.high
        )
    if not (
        family.boundaries(y, p).nonsmooth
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
    return family._formula_at(what, y, p)


def as_family(model: Any) -> Family:
    """As `as_model`, where it must be the distribution of one row."""
    model = as_model(model)
    if not isinstance(model, Family):
        raise ModelError(f"A family of independent rows is needed here, and {model.name} is a model of dependent ones.")
    return model
