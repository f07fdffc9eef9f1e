"""`th.family`: a family that a user writes as a plain NumPy function."""

from __future__ import annotations

import copy
import inspect
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple, NoReturn, Self, overload

import numpy as np

from thetahat.engine.arrays.shapes import capturing
from thetahat.engine.elementary import log1mexp
from thetahat.engine.graph import Expr, lift, substitute, symbol
from thetahat.engine.tracer import Tracer
from thetahat.families import agreement
from thetahat.families.description import Boundaries, Pair, Params, Traits
from thetahat.families.family import Family
from thetahat.families.function import Traced, arguments_of, data_for, keywords, nonsmooth_points, trial_values
from thetahat.families.numeric import Numeric
from thetahat.families.products import without_products
from thetahat.families.specification import Specification, symbols_of
from thetahat.families.vector import VectorFamily, numbered
from thetahat.spec.calls import Call, Origin, code, storable
from thetahat.spec.domains import REAL, Between, domain_of
from thetahat.spec.entries import column_names, entry_names, gathered, matrix_of, shapes_of
from thetahat.spec.errors import DataError, ModelError, unknown
from thetahat.spec.parameters import Linear, Param
from thetahat.spec.types import Value
from thetahat.tables.columns import is_matrix, read_matrix
from thetahat.tables.table import Table

Function = Callable[..., Any]


class _Source(NamedTuple):
    logpdf: Function
    support: Any
    logcdf: Function | None
    logsf: Function | None
    sampler: Function | None


class _Graphs(NamedTuple):
    logpdf: Expr
    low: Expr
    high: Expr
    logcdf: Expr | None
    logsf: Expr | None


class UsersOwn(Specification):
    """A model made from a user's function. It has that function's name, and its first parameter is the main one."""

    _name: str
    parameters: dict[str, Param]

    def _give(self, positional: Sequence[Any], given: Mapping[str, Any]) -> None:
        """What is given for an array is given for its entries. None among them leaves that one to be estimated."""
        entries, shapes = dict[str, Any](), shapes_of(self.parameters)
        for name, value in given.items():
            shape = shapes.get(name, ())
            if shape and np.shape(value := value if isinstance(value, Tracer) else np.array(value, object)) not in (
                (),
                shape,
            ):
                raise ModelError(f"{name} has the shape {shape} in {self.name}, and was given {np.shape(value)}.")
            own = [value] if not shape else np.ravel(value) if value.ndim else [value[()]] * int(np.prod(shape))
            entries.update(zip(entry_names(name, shape), own))
        super()._give(positional, entries)

    def with_formula(self, formula: Linear) -> Self:
        if (first := next(iter(shapes_of(self.parameters).items())))[1]:
            raise ModelError(f"The first parameter of {self.name}, {first[0]}, is an array. Give the formula by name.")
        return super().with_formula(formula)

    @property
    def name(self) -> str:
        return self._name

    @property
    def main(self) -> str:
        return next(iter(self.domains))


class Custom(UsersOwn, Family, register=False):
    """A user's family. Call it to give parameters, as with a built-in one."""

    def __init__(self, source: _Source, *, normalize: bool, discrete: bool) -> None:
        data, self.parameters = arguments_of(source.logpdf)
        self._name = getattr(source.logpdf, "__name__", "Custom").strip("<>")
        if not data or not self.parameters:
            raise ModelError(
                f"Write {self._name}(y, *, a, b): the response and any other columns first, then a *, then the "
                "parameters."
            )
        if normalize and source.support is None:
            raise ModelError(f"normalize=True needs the range to integrate over: give {self._name} a support=.")
        self.domains = {name: parameter.domain for name, parameter in self.parameters.items()}
        self._columns = self.required = data[1:]
        self.given = {column: column for column in self._columns}
        self.normalize, self.has_support = normalize, source.support is not None
        self.traits = Traits(
            discrete=discrete,
            closed=True,
            complete=self.has_support,
            drawable=self.has_support or bool(source.sampler),
            limits={name: (0, 1) for name, domain in self.domains.items() if domain == Between(0, 1)},
            multimodal=True,
            has_starts=False,
        )
        self.__doc__ = source.logpdf.__doc__
        self._source: _Source | None = source

    @property
    def structure(self) -> object:
        return (
            self._graphs,
            tuple(self.domains.items()),
            self.required,
            self.normalize,
            self.traits.discrete,
            self.has_support,
        )

    def __repr__(self) -> str:
        own = {name: value for name, value in self.given.items() if not (isinstance(value, str) and value == name)}
        own = {name: value for name, value in own.items() if not (matrix_of(name) or " @ " in name)}
        return Family.__repr__(self.with_given(own))

    def traced(self) -> Self:
        source, other = self._source, super().traced()
        if source is None:
            return other
        other = other.with_given(other.given)
        data = {"y": self._response()} | {
            f"={name}": data_for(source.logpdf, name, self.given[name], self.domains) for name in self._columns
        }

        def graph_of(function: Function) -> Expr:
            def call(value: Callable[[str], Any]) -> list[Any]:
                return [agreement.called(function, *map(value, data), **keywords(self.domains, value, "="))]

            return agreement.trace(function, call, data, trial_values(self.parameters))[0]

        with capturing() as arrays:
            logpdf = graph_of(source.logpdf)
            logcdf, logsf = (function and graph_of(function) for function in (source.logcdf, source.logsf))
            ends = _support(source.support, symbols_of(self)) if self.has_support else _implied_support(logpdf)
        renamed = {name: symbol(f"={name}") for name in arrays}
        graphs = [
            None if graph is None else substitute([graph], renamed)[0] for graph in (logpdf, *ends, logcdf, logsf)
        ]
        other._graphs, other._source = _Graphs(*graphs), None  # type: ignore[arg-type]
        other._sampler = _sealed(source.sampler) if source.sampler else None
        other._inputs = {name: [name] for name in self._columns}
        for name in self._columns:
            if isinstance(parts := data[f"={name}"], list):
                whole, other._inputs[name] = other.given.pop(name), column_names(name, len(parts))
                by_name = isinstance(whole, str) or agreement.is_names(whole)
                for place, (entry, part) in enumerate(zip(other._inputs[name], parts)):
                    if hasattr(whole, "iloc"):  # a series keeps its index
                        other.given[entry] = whole.iloc[:, place].copy()
                    else:
                        other.given[entry] = part.name if by_name else part.numbers()
        other.required = (*(entry for each in other._inputs.values() for entry in each), *arrays)
        other.given |= arrays
        if source.sampler is None:  # it needs the factors themselves, and a saved model keeps the form that it had
            other._name_products()
        return other

    def _response(self) -> Any:
        return agreement.response()

    def _name_products(self) -> None:
        """Makes each `X @ beta` one parameter, given as a function of the columns and the coefficients."""
        free = {f"={name}" for name, domain in self.domains.items() if domain == REAL and name not in self.given}
        columns = {
            f"={name}" for name in self.required if np.ndim(self.given[name]) or isinstance(self.given[name], str)
        }
        present = {field: graph for field, graph in self._graphs._asdict().items() if graph is not None}
        graphs, products = without_products(list(present.values()), columns, free, "=")
        self._graphs = self._graphs._replace(**dict(zip(present, graphs)))
        for name, product in products.items():
            sources = {key[1:]: self.given[key[1:]] for key in product.columns}
            inputs = {f"={key}": each if isinstance(each, str) else key for key, each in sources.items()}
            inputs |= {key: key[1:] for key in product.coefficients}
            own = {key[1:]: self.parameters[key[1:]] for key in product.coefficients}
            self.given[name] = Traced(
                substitute([product.graph], {key: symbol(new) for key, new in inputs.items()})[0],
                tuple(each for each in sources.values() if isinstance(each, str)),
                own,
                {key: each for key, each in sources.items() if not isinstance(each, str)},
            )
            self.domains = {name if key in own else key: domain for key, domain in self.domains.items()}
        used = frozenset().union(*(graph.inputs for graph in graphs))
        spent = {key[1:] for each in products.values() for key in each.columns if key not in used}
        self.required = tuple(name for name in self.required if name not in spent)
        self.given = {name: value for name, value in self.given.items() if name not in spent}

    def for_vectors(self) -> Family:
        """The same function, for a response with several values in each row."""
        if (source := self._source) is None:
            return self
        if self.has_support or source.logcdf or source.logsf:
            raise ModelError(f"support=, logcdf= and logsf= are for one number per row. Leave them out of {self.name}.")
        other = object.__new__(CustomVector)
        vars(other).update(vars(self))
        return other

    def logpdf(self, y: Any) -> Any:
        try:
            traced = self.traced()
        except (ModelError, DataError):
            if self._source is None or not is_matrix(y):
                raise
            with agreement.tracing_for(Table(None), read_matrix(y, "y")):  # it may take each line of y as one value
                return self.for_vectors().traced().logpdf(y)
        return Family.logpdf(traced, y)

    _graphs: _Graphs
    _inputs: dict[str, list[str]]  # for each of the function's columns its name, or those of a matrix's columns
    _sampler: bytes | None

    def _at(self, graph: Expr, y: Value, p: Params) -> Value:
        return substitute([graph], {"y": y} | {f"={name}": value for name, value in p.items()})[0]

    def as_written(self, y: Value, p: Params) -> Value:
        return self._at(self._graphs.logpdf, y, p)

    def log_total(self, p: Params) -> Value:
        """The logarithm of the integral, or sum, of the function as it was written."""
        return Numeric(self, self._own(p), self.as_written).log_total()

    def _own(self, p: Params) -> Params:
        return Params({name: p[name] for name in (*self.domains, *self.required)})

    def _needs_support(self, purpose: str) -> None:
        if not self.has_support:
            raise ModelError(
                f"{self.name} has no support=, so {purpose} cannot be derived. Declare the range of the response, "
                "as in @th.family(support=(0, np.inf))."
            )

    def support(self, p: Params) -> Pair:
        return self._at(self._graphs.low, 0, p), self._at(self._graphs.high, 0, p)

    def log_density(self, y: Value, p: Params) -> Value:
        return self.as_written(y, p) - (self.log_total(p) if self.normalize else 0)

    def boundaries(self, y: Value, p: Params) -> Boundaries:
        return super().boundaries(y, p)._replace(nonsmooth=nonsmooth_points(self.as_written(y, p)))

    def log_tails(self, y: Value, p: Params) -> Pair:
        lower, upper = (None if g is None else self._at(g, y, p) for g in (self._graphs.logcdf, self._graphs.logsf))
        if lower is None and upper is None:
            self._needs_support("its CDF, which censoring, truncation and quantiles need,")
            return Numeric(self, self._own(p), self.as_written).log_tails(y)
        return log1mexp(upper) if lower is None else lower, log1mexp(lower) if upper is None else upper

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        self._needs_support("its quantiles and random values")
        return Numeric(self, self._own(p), self.as_written).inverse(log_cdf, log_sf)

    def moments(self, p: Params) -> Pair:
        self._needs_support("its mean and variance")
        return Numeric(self, self._own(p), self.as_written).moments()

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        if self._sampler is None:
            return super().draw(rng, p, size)
        data = [
            p[name] if own == [name] else np.stack([p[each] for each in own], -1) for name, own in self._inputs.items()
        ]
        return pickle.loads(self._sampler)(rng, size, *data, **keywords(self.domains, p.__getitem__))


class CustomVector(VectorFamily, Custom, register=False):
    """A user's family for a response with several values in each row."""

    most_columns = 1000

    def _response(self) -> Any:
        if len(agreement.responses()) < 2:
            raise ModelError(f"{self.name} is traced for the columns of its response, which only th.fit knows.")
        return list(agreement.responses())

    def traced(self) -> Self:
        other = super().traced()
        return other if self._source is None else other.resolved(numbered(len(agreement.responses())))

    def resolved(self, labels: Sequence[str]) -> Self:
        other = copy.copy(self)
        other._set_labels(labels)
        return other

    @property
    def structure(self) -> object:
        return super().structure, len(self.labels)

    def _at(self, graph: Expr, y: Value, p: Params) -> Value:
        entries = dict(zip(column_names("y", len(y)), y)) if isinstance(y, list) else {}
        return substitute([graph], entries | {f"={name}": value for name, value in p.items()})[0]

    def _needs_support(self, purpose: str = "") -> NoReturn:
        raise ModelError(f"{self.name} gives only the log-density of a vector, so it has no means, quantiles or CDF.")

    def marginals(self, p: Params) -> NoReturn:
        self._needs_support()


def _sealed(sampler: Function) -> bytes:
    import cloudpickle

    return bytes(cloudpickle.dumps(sampler))


def _support(declared: Any, p: Params) -> Iterable[Expr]:
    if inspect.isfunction(declared):
        shapes = {name: shape for name, shape in shapes_of(p).items() if name in inspect.signature(declared).parameters}
        with agreement.calling(declared):
            declared = agreement.called(
                declared,
                **{
                    name: gathered(name, shape, lambda own: Tracer(p[own], np.float64(1)))
                    for name, shape in shapes.items()
                },
            )
    if not isinstance(declared, (tuple, list)):
        domain = domain_of(declared)
        if declared is not domain and not hasattr(declared, "__metadata__"):
            raise ModelError(f"support= must be (low, high), a domain or a function, not {declared!r}.")
        declared = domain.low, domain.high
    if len(declared) != 2:
        raise ModelError(f"support= must be (low, high), not {declared!r}.")
    for end in declared:
        if isinstance(end, str) and end not in p:
            raise ModelError(unknown("parameter or column", end, p))
    ends = [
        p[end] if isinstance(end, str) else open_end if end is None else end
        for end, open_end in zip(declared, (-inf, inf))
    ]
    if not any(isinstance(end, (Expr, Tracer)) for end in ends):
        Between(*ends)
    return map(lift, ends)


def _implied_support(logpdf: Expr) -> Iterable[Expr]:
    """The ends that `np.where(y <= high, ..., -np.inf)` implies, so that a maximum on one of them is found exactly."""
    ends, y = [lift(-inf), lift(inf)], symbol("y")
    if logpdf.op == "where" and lift(-inf) in set(logpdf.args[1:]):
        holds = logpdf.args[2] is lift(-inf)
        pending = [logpdf.args[0]]
        while pending:
            test = pending.pop()
            if test.op == ("and" if holds else "or"):
                pending += test.args
            elif test.op in ("lt", "le"):
                small, large = test.args if holds else test.args[::-1]
                if large is y and "y" not in small.inputs:
                    ends[0] = small
                elif small is y and "y" not in large.inputs:
                    ends[1] = large
    return ends


@overload
def family(logpdf: Function, /) -> Custom: ...
@overload
def family(
    *,
    support: Any = None,
    normalize: bool = False,
    discrete: bool = False,
    logcdf: Function | None = None,
    logsf: Function | None = None,
    sampler: Function | None = None,
) -> Callable[[Function], Custom]: ...
def family(
    logpdf: Function | None = None,
    /,
    *,
    support: Any = None,
    normalize: bool = False,
    discrete: bool = False,
    logcdf: Function | None = None,
    logsf: Function | None = None,
    sampler: Function | None = None,
) -> Custom | Callable[[Function], Custom]:
    """Makes a family from a function that returns one log-density per row.

    Positional arguments are data: the response, then columns. Keyword-only arguments are parameters; an annotation
    gives the domain and a default the start. A default that is an array makes an array of parameters, and the response
    or a column may be 2-D. `support` is (low, high), where an end may name a parameter, or a
    function of the parameters that returns both. `normalize` divides by the integral over it. `logcdf` and `logsf`
    take the same arguments as the function, and `sampler` takes (rng, size) in place of the response; all three are
    derived where they are not given.
    """

    def make(function: Function) -> Custom:
        if not callable(function):
            raise ModelError(f"th.family takes a function, not {function!r:.60}.")
        made = Custom(_Source(function, support, logcdf, logsf, sampler), normalize=normalize, discrete=discrete)
        options = dict(support=support, normalize=normalize, discrete=discrete, logcdf=logcdf, logsf=logsf)
        options |= {} if sampler is None else {"sampler": False}  # it is not traced, and so not saved
        made.origin = Origin(Call("family", (function,), options), code(function, "model"))
        return made

    return make if logpdf is None else make(logpdf)


storable(family)
