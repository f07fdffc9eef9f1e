"""A family together with what the user said about its parameters."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from math import inf
from numbers import Real
from typing import Any, Self

import numpy as np

from thetahat.engine.elementary import clip, log, log1p
from thetahat.engine.graph import Expr, lift, substitute, symbol, where
from thetahat.engine.kernel import evaluate
from thetahat.engine.tracer import Tracer
from thetahat.families.description import Description, Pair, Params, per_structure
from thetahat.families.function import Traced
from thetahat.families.numeric import Numeric
from thetahat.spec.calls import Recorded, arguments, code
from thetahat.spec.errors import DataError, ModelError, listing, unknown
from thetahat.spec.parameters import Linear, Param
from thetahat.spec.types import Floats, Value

# Stands in for an infinite limit: large enough that no digit is left to change, small enough to cube.
LIMIT = float(np.exp(100))
_MAIN_PARAMETERS = ("mu", "loc", "p", "rate", "scale")

REGISTRY: dict[str, type[Family]] = {}


class Family(Description, metaclass=Recorded):
    """Parameters left out are estimated. With every parameter given as numbers, a family is a distribution."""

    written: str | None = None  # the call that made it

    def __init_subclass__(cls, *, register: bool = True) -> None:
        if register:
            REGISTRY[cls.__name__] = cls

    def __init__(self, *positional: Any, **given: Any) -> None:
        self.given: dict[str, Any] = {}
        self._give(positional, given)

    def __call__(self, *positional: Any, **given: Any) -> Self:
        """A copy with more parameters given."""
        other = self.with_given(self.given)
        other._give(positional, given)
        if given or self.written:
            other.written = code(self, "model") + f"({arguments(**given)})" * bool(given)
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
                self.known(name, value)

    def with_given(self, given: Mapping[str, Any]) -> Self:
        other = copy.copy(self)
        other.given = dict(given)
        vars(other).pop("written", None)
        return other

    def with_formula(self, formula: Linear) -> Self:
        """A copy with the formula on its main parameter."""
        if self.main in self.given:
            raise ModelError(f"{self.main} is given twice: in {self!r} and by the formula. Keep one of them.")
        return self.with_given(self.given | {self.main: formula})

    def for_censoring(self, open_ended: bool) -> Self:
        """The family for a response in which some rows may be open at one end."""
        return self

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        return other

    def traced(self) -> Self:
        """A copy that holds graphs in place of the user's functions, so that later changes cannot reach it."""
        if not any(map(callable, self.given.values())):
            return self
        return self.with_given(
            {name: Traced.of(value) if callable(value) else value for name, value in self.given.items()}
        )

    def __getstate__(self) -> dict[str, Any]:
        return self.traced().__dict__

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def main(self) -> str:
        """The parameter that a formula such as "y ~ x" models."""
        return next((name for name in _MAIN_PARAMETERS if name in self.domains), next(iter(self.domains), ""))

    @property
    def is_bare(self) -> bool:
        """Whether it has no settings and no given parameters, so that its class says everything."""
        return not self.given and len(vars(self)) == 1

    @property
    def innermost(self) -> Family:
        """The family inside any wrappers."""
        return self

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={shown(value)}' for name, value in self.given.items())})"

    def known(self, name: str, value: Any) -> Floats:
        """A given value as an array of its own, checked against the parameter's domain. NaN passes, as missing."""
        try:
            values = np.array(value, dtype=float)
        except (TypeError, ValueError):
            raise ModelError(
                f"{name} must be a number, an array, a column name, a formula or a function, not {value!r:.60}."
            ) from None
        bad, wanted = self.invalid(name, values)
        if values.ndim == 0 and (bad or np.isnan(values)):
            raise ModelError(f"{name} must be {wanted} in {self.name}, not {float(values):g}.")
        if np.any(bad):
            rows = np.flatnonzero(bad)
            raise DataError(f"{name} must be {wanted}, but is {values.flat[rows[0]]:g} in row {listing(rows, 5)}.")
        return np.where(values == inf, LIMIT, values) if self.limits.get(name) == (inf,) else values

    def invalid(self, name: str, values: Floats) -> tuple[Value, str]:
        """Which values a parameter cannot take, and what it must be."""
        if name not in self.domains:
            return np.isinf(values), "finite"
        domain = self.domains[name]
        outside = (values <= domain.low) | (values >= domain.high)
        for limit in self.limits.get(name, ()):
            outside &= values != limit
        return outside, str(domain)

    def valid(self, p: Params) -> tuple[Value, str]:
        """A condition that the parameters must meet together, and its wording."""
        return True, ""

    # Formulas that a family may leave to be derived.

    def log_tails(self, y: Value, p: Params) -> Pair:
        return Numeric(self, p).log_tails(y)

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        """The value with these log tail probabilities. Both are given, so that either tail keeps its digits."""
        return Numeric(self, p).inverse(log_cdf, log_sf)

    def moments(self, p: Params) -> Pair:
        """The mean and the variance."""
        return Numeric(self, p).moments()

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        """Random values, from parameters that are arrays and not traced."""
        return self.compute("ppf", rng.integers(1, 2**53, size) / 2**53, p)

    @property
    def can_draw(self) -> bool:
        return self.innermost is self or self.innermost.can_draw

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        """The name and the arguments of the same distribution in scipy.stats."""
        return None

    def encode(self, values: Any) -> Floats:
        """The numbers that stand for a user's values of the response."""
        try:
            return np.asarray(values, dtype=float)
        except (TypeError, ValueError):
            raise DataError(f"{self.name} takes numbers, not {values!r:.60}.") from None

    def decode(self, values: Floats) -> Any:
        return values.astype(np.int64) if self.discrete and np.all(np.abs(values) < 2.0**63) else values

    def quantile_of(self, q: Value, p: Params) -> Value:
        low, high = self.support(p)
        proper = (q > 0) & (q < 1)
        level = where(proper, q, 0.5)  # a search for any other level would run long, for a result that is not used
        inner = clip(lift(self.inverse(log(level), log1p(-level), p)), low, high)
        return where(q == 0, low, where(q == 1, high, where(proper, inner, np.nan)))

    def compute(self, what: str, y: Value, p: Mapping[str, Value]) -> Floats:
        """One of the family's formulas, at numbers."""
        values = {f"={name}": value for name, value in p.items()}
        return evaluate([formula(self, what)], {"y": y, **values})[0]

    # A family with every parameter given is a distribution.

    def values(self) -> Params:
        """Every parameter as an array."""
        names = (*self.domains, *self.required)
        absent = [n for n in names if isinstance(self.given.get(n), (type(None), str, Linear, Param, Traced))]
        if absent:
            raise ModelError(
                f"{self.name} is not a distribution until {listing(absent)} is given as a number. "
                "To use the estimates, call fit.distribution()."
            )
        p = Params({name: self.known(name, self.given[name]) for name in names})
        holds, wording = self.valid(p)
        if not np.all(holds):
            raise ModelError(f"{self.name} needs {wording}.")
        return p

    def _evaluate(self, what: str, y: Value = 0.0) -> Any:
        family = self.traced()
        if any(isinstance(value, Tracer) for value in family.given.values()):  # as inside fit.derive
            inputs = {"y": y} | {f"={name}": value for name, value in family.given.items()}
            return Tracer.like(substitute([formula(family, what)], inputs)[0], inputs.values())
        p = family.values()
        try:
            np.broadcast_shapes(np.shape(y), *(value.shape for value in p.values()))
        except ValueError:
            raise DataError(f"Values of shape {np.shape(y)} do not match the parameters of {self!r}.") from None
        return family.compute(what, y, p)[()]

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

    def rvs(self, size: int | tuple[int, ...] | None = None, seed: int | np.random.Generator | None = 0) -> Any:
        """Random values. They repeat unless the seed changes; `seed=None` gives fresh ones on every call."""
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
    low, high = evaluate(family.support(family.symbols()), {f"={name}": value for name, value in p.items()})
    if low.ndim:
        raise ModelError(
            f"SciPy has no {family.name}, and one can be made only from parameters that are single numbers."
        )
    methods = {f"_{name}": getattr(family, name) for name in ("cdf", "sf", "logcdf", "logsf", "ppf")}
    density = "pmf" if family.discrete else "pdf"
    methods |= {f"_{density}": family.pdf, f"_log{density}": family.logpdf}
    members = {name: _one_argument(method) for name, method in methods.items()}
    base = stats.rv_discrete if family.discrete else stats.rv_continuous
    low = np.nextafter(low, -inf) if family.mass_at_zero else low  # SciPy's CDF is 0 at the lower end
    return type(family.name, (base,), members)(a=float(low), b=float(high), name=family.name)()


def _one_argument(method: Any) -> Any:
    return lambda self, y: method(y)  # SciPy takes any further argument for a shape


@per_structure
def formula(family: Family, what: str) -> Expr:
    """A family's function of the input "y" and the inputs that `symbols` names."""
    y, p = symbol("y"), family.symbols()
    if what in ("mean", "var"):
        return lift(family.moments(p)[what == "var"])
    if what == "ppf":
        return lift(family.quantile_of(y, p))
    value = family.log_density_anywhere(y, p) if what == "logpdf" else family.log_tails_anywhere(y, p)[what == "logsf"]
    return lift(where(y != y, np.nan, value))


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
        return "<function>"
    return f"{float(value):.6g}" if np.ndim(value) == 0 else f"<{np.size(value):,} values>"


def as_family(model: Any) -> Family:
    """The model that a user passed, whether or not they called its class."""
    if isinstance(model, type) and issubclass(model, Family):
        return model()
    if not isinstance(model, Family):
        raise ModelError(
            f"The model must be a family such as th.Normal(), not {model!r:.60}. Decorate your own function with "
            "@th.family, and wrap a SciPy distribution in th.from_scipy."
        )
    return model
