"""What stands in for each of a family's parameters: a known value, a free parameter, a predictor or a function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import inf
from typing import Any

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.dependence.mixed import Random
from thetahat.engine.derivative import saturating
from thetahat.engine.elementary import exp, expit, expm1, maximum
from thetahat.engine.graph import ZERO, Expr, hold, lift, substitute, symbol
from thetahat.engine.kernel import evaluate
from thetahat.engine.special import ndtr, normal_quantile
from thetahat.families.function import Traced
from thetahat.families.line import Line
from thetahat.families.products import without_products
from thetahat.families.specification import Specification, invalid, known_value
from thetahat.model.latent import Latent
from thetahat.spec.domains import POSITIVE, PROBABILITY, REAL, Between
from thetahat.spec.errors import DataError, ModelError, listing
from thetahat.spec.inputs import COLUMN, ESTIMATED, KNOWN, OFFSET, PREDICTOR, SCALAR
from thetahat.spec.joint_domains import JointDomain, Simplex
from thetahat.spec.parameters import Linear, Param
from thetahat.spec.types import Floats, Value
from thetahat.tables.columns import Column, read_column
from thetahat.tables.table import Table
from thetahat.terms.design import Basis, Design
from thetahat.terms.formula import Terms
from thetahat.terms.parsing import split

# Each link's range, its inverse, and the link itself.
_LINKS: dict[str, tuple[Between, Callable[[Value], Value], Callable[[Value], Value]]] = {
    "identity": (REAL, lambda eta: eta, lambda value: value),
    "log": (POSITIVE, exp, np.log),
    "logit": (PROBABILITY, expit, lambda p: np.log(p) - np.log1p(-p)),
    "probit": (PROBABILITY, ndtr, lambda p: normal_quantile(np.log(p), np.log1p(-p))),
    "cloglog": (PROBABILITY, lambda eta: -expm1(-exp(eta)), lambda p: np.log(-np.log1p(-p))),
}


@dataclass
class Predictor:
    """A linear predictor for one of the family's parameters."""

    parameter: str
    terms: Terms
    link: str | None
    domain: Between
    coefficients: tuple[str, ...] = ()  # their names, if it was written as `X @ beta` in a function
    basis: Basis = field(init=False)

    @property
    def names(self) -> list[str]:
        return list(self.coefficients) or [f"{self.parameter}.{name}" for name in self.basis.names]

    @property
    def line(self) -> Line:
        reach = _LINKS[self.link][0] if self.link else self.domain
        return Line(reach.low, reach.high)

    def value(self, eta: Value) -> Value:
        return _LINKS[self.link][1](eta) if self.link else self.line.value(eta)

    def place(self, value: Value) -> Value:
        """The predictor that gives this value."""
        if self.link:
            return evaluate([_LINKS[self.link][2](symbol("value"))], {"value": value})[0]
        return self.line.place(value)

    @property
    def stays_inside(self) -> bool:
        return bool(self.domain.low <= self.line.low and self.line.high <= self.domain.high)


@dataclass(frozen=True)
class Scalar:
    """One estimated number."""

    domain: Between
    start: float | None


class Arguments:
    """`graphs` gives each of the family's parameters in terms of inputs, which `spec.inputs` names."""

    def __init__(self, family: Specification, available: Sequence[str], mixed: Random | None = None) -> None:
        self.family, self.latent = family, Latent(mixed)
        self.graphs: dict[str, Expr] = {}
        self.scalars: dict[str, Scalar] = {}
        self.predictors: dict[str, Predictor] = {}
        self.order: list[str] = []  # of the scalars' and predictors' inputs, as results list them
        self.plain: dict[str, str] = {}  # parameter -> the scalar that it simply is
        self.unchecked: list[str] = []  # parameters that might leave their domain
        self.known: dict[str, float] = {}
        self.arrays: dict[str, Column] = {}
        self.table_columns: dict[str, None] = {}
        self.table_columns |= dict.fromkeys(family.traits.columns)
        self.of_curves: dict[str, float | None] = {}  # the curves' parameters that have formulas, with their starts
        self._terms: dict[str, Terms] = {}
        for name in (*family.domains, *family.required):
            given = family.given.get(name)
            if name in family.required and (given is None or isinstance(given, (Param, Linear, Traced))):
                raise ModelError(f"{family.name} cannot estimate {name}: give it as a number, an array or a column.")
            self.graphs[name] = self._graph(name, given, available)
        self.joint_domains = [domain for domain in family.joint_domains if not self._by_log_odds(domain)]
        self._resolve_references()
        self.own_starts = {name: scalar.start for name, scalar in self.scalars.items() if scalar.start is not None}
        for name, start in self.of_curves.items():
            if start is not None:
                self.own_starts[f"{name}.Intercept"] = float(self.predictors[PREDICTOR + name].place(np.float64(start)))
        self._products_to_predictors()
        self.table_columns |= dict.fromkeys([*self.latent.covariates, *self.latent.group_columns])
        self.inputs = frozenset().union(*(graph.inputs for graph in self.graphs.values()))
        traced = {name: given for name, given in family.given.items() if isinstance(given, Traced)}
        # The nonlinear parameters.
        self.functions = [name for name, own in traced.items() if own.parameters and self.graphs[name].op != "input"]
        self.curve_parameters = frozenset(self.scalars.keys() - self.plain.values())
        self.given_graphs = {name: graph for name, graph in self.graphs.items() if not is_estimated(graph)}

    def _graph(self, name: str, given: Any, available: Sequence[str]) -> Value:
        if given is None or isinstance(given, Param):
            declared = getattr(self.family.innermost, "parameters", {}).get(name)
            self.plain[name] = (given and given.name) or name
            start = given.start if given and given.start is not None else declared and declared.start
            domain = self.family.domains[name] & given.domain if given else self.family.domains[name]
            return self._scalar(self.plain[name], domain, start)
        if isinstance(given, Linear):
            return self._predictor(name, given, available, self.family.domains[name])
        if isinstance(given, Traced):
            return self._function(name, given, available)
        if isinstance(given, str):
            self.table_columns[given] = None
            return symbol(COLUMN + given)
        if np.ndim(given) == 0:
            self.known[KNOWN + name] = float(known_value(self.family, name, given))
        else:
            self.arrays[KNOWN + name] = read_column(given, name)
        return symbol(KNOWN + name)

    def _scalar(self, name: str, domain: Between, start: float | None) -> Value:
        if earlier := self.scalars.get(name):
            domain, start = earlier.domain & domain, earlier.start if start is None else start
        else:
            self.order.append(SCALAR + name)
        self.scalars[name] = Scalar(domain, start)
        return symbol(SCALAR + name)

    def _predictor(self, name: str, given: Linear, available: Sequence[str], domain: Between) -> Value:
        left, text = split(given.formula)
        if left:
            raise ModelError(f"The formula for {name} takes nothing left of the ~: write '~ {text}'.")
        text, available = self.latent.take(self.family, name, text, available)
        if text not in self._terms:
            self._terms[text] = Terms(text, available)
        terms = self._terms[text]
        default = (
            given.link is not None and _LINKS[given.link][0] == domain and given.link in ("identity", "log", "logit")
        )
        predictor = self.predictors[PREDICTOR + name] = Predictor(name, terms, None if default else given.link, domain)
        self.order.append(PREDICTOR + name)
        self.table_columns |= dict.fromkeys(terms.variables)
        if not predictor.stays_inside and name in self.family.domains:
            self.unchecked.append(name)
        shifted = terms.has_offset or self.latent.shifts(name)
        return predictor.value(symbol(PREDICTOR + name) + (symbol(OFFSET + name) if shifted else 0))

    def _function(self, name: str, given: Traced, available: Sequence[str]) -> Value:
        inputs = {
            own: self._of_curve(own, spec, given.given.get(own), available) for own, spec in given.parameters.items()
        }
        inputs |= {column: symbol(COLUMN + column) for column in given.columns}
        inputs |= {other: symbol(f"={other}") for other in given.references}
        self.table_columns |= dict.fromkeys(given.columns)
        for label, values in given.arrays.items():
            self.arrays[f"{KNOWN}{name} {label}"] = read_column(values, f"the array in the function for {name}")
            inputs[label] = symbol(f"{KNOWN}{name} {label}")
        self.unchecked += [name] * (name in self.family.domains)
        return saturating(given(inputs))

    def _by_log_odds(self, domain: JointDomain) -> bool:
        """Whether these are probabilities with formulas. If so they become a multinomial logit.

        Each formula is the log-odds against the one member that is not given. Those given as numbers keep them.
        """
        given = {name: self.family.given.get(name) for name in domain.names}
        modelled = [name for name, own in given.items() if isinstance(own, Linear)]
        if not (modelled and isinstance(domain, Simplex)):
            return False
        baselines, known = (
            [name for name in given if given[name] is None],
            [name for name in given if KNOWN + name in self.known],
        )
        if (
            len(baselines) != 1
            or len(modelled) + len(known) + 1 != len(given)
            or sum(self.known[KNOWN + name] for name in known) >= 1
        ):
            raise ModelError(
                f"Of {listing(given)}, leave one as the baseline, and give each other a formula or a number."
            )
        if any(self.predictors[PREDICTOR + name].link for name in modelled):
            raise ModelError(f"{listing(given)} add up to 1, so their formulas take only the logit link.")
        del self.scalars[self.plain.pop(baselines[0])]
        self.order.remove(SCALAR + baselines[0])
        odds = [ZERO, *(sum(map(symbol, sorted(self.graphs[name].inputs))) for name in modelled)]  # with any offset
        top = hold(reduce(maximum, odds))
        total = sum(exp(each - top) for each in odds) / (1 - sum(self.graphs[name] for name in known))
        self.graphs |= {name: exp(each - top) / total for name, each in zip(baselines + modelled, odds)}
        return True

    def _resolve_references(self) -> None:
        """A function may read other parameters of the family, as a spread that depends on the mean does."""
        pending = {
            name: set(own.references)
            for name, own in self.family.given.items()
            if isinstance(own, Traced) and own.references
        }
        while pending:
            name = next((name for name, others in pending.items() if others.isdisjoint(pending)), None)
            if name is None:
                raise ModelError(f"The functions for {listing(pending)} depend on each other.")
            self.graphs[name] = substitute(
                [self.graphs[name]], {f"={other}": self.graphs[other] for other in pending.pop(name)}
            )[0]

    def _of_curve(self, name: str, spec: Param, given: Any, available: Sequence[str]) -> Value:
        """What stands in for one of a function's own parameters."""
        if given is None or isinstance(given, Param):
            own = given or spec
            return self._scalar(
                (given and given.name) or name, spec.domain & own.domain, spec.start if own.start is None else own.start
            )
        if isinstance(given, Traced):
            return self._function(name, given, available)
        if isinstance(given, str):
            self.table_columns[given] = None
            return symbol(COLUMN + given)
        if not isinstance(given, Linear):
            if not (spec.domain.low <= given <= spec.domain.high and abs(given) < inf):
                raise ModelError(f"{name} must be {spec.domain}, not {given:g}.")
            return lift(float(given))
        if name in self.family.domains or name in self.of_curves:
            raise ModelError(f"Two parameters are named {name}. Rename the one in the curve's function.")
        self.of_curves[name] = spec.start
        return self._predictor(name, given, available, spec.domain)

    def _products_to_predictors(self) -> None:
        """Each `X @ beta` in a function becomes a linear predictor, which is far quicker than its terms one by one."""
        free = {SCALAR + name for name, scalar in self.scalars.items() if scalar.domain == REAL}
        columns = {*(COLUMN + name for name in self.table_columns), *self.arrays}
        graphs, products = without_products(list(self.graphs.values()), columns, free, PREDICTOR)
        self.graphs = dict(zip(self.graphs, graphs))
        for label, product in products.items():
            key, variables = PREDICTOR + label, [each.removeprefix(COLUMN) for each in product.columns]
            for name in [name for name, graph in self.graphs.items() if graph is saturating(symbol(key))]:
                self.graphs[name] = symbol(key)
            terms = Terms(" + ".join(["0", *(f"`{each}`" for each in variables)]), variables)
            names = tuple(each.removeprefix(SCALAR) for each in product.coefficients)
            self.predictors[key] = Predictor(label, terms, None, REAL, names)
            self.order = list(dict.fromkeys(key if each in product.coefficients else each for each in self.order))
            self.scalars = {name: scalar for name, scalar in self.scalars.items() if name not in names}

    def main_inputs(self) -> frozenset[str]:
        """What the main parameter depends on; for a mixture, that of each component."""
        main = self.family.with_given({}).with_formula(Linear("~ 1")).given.keys() & self.graphs.keys()
        return frozenset().union(*(self.graphs[name].inputs for name in main or self.graphs))

    def of_main(self) -> list[Predictor]:
        return [each for key, each in self.predictors.items() if key in self.main_inputs()]

    def widths(self) -> dict[str, int]:
        """For each of the family's parameters, how many estimated numbers it alone depends on."""
        users = Counter(key for graph in self.graphs.values() for key in graph.inputs)
        sizes = {key: len(self.predictors[key].names) if key in self.predictors else 1 for key in self.order}
        return {
            name: sum(sizes.get(key, 0) for key in graph.inputs if users[key] == 1)
            for name, graph in self.graphs.items()
        }

    def read(self, table: Table) -> dict[str, Column]:
        """Every column that the arguments use, by input name."""
        for name, given in self.family.given.items():
            absent = [column for column in given.columns if column not in table] if isinstance(given, Traced) else []
            if absent and not given.parameters:
                raise ModelError(
                    f"{absent[0]} is not a column. In the function for {name}, put a * between the columns and the "
                    "parameters: lambda x, *, a, b: ..."
                )
        return {COLUMN + name: table.column(name) for name in self.table_columns} | self.arrays

    def rows(self, columns: Mapping[str, Column], count: int, besides: Mapping[str, Floats] | None = None) -> Rows:
        """The inputs for these columns, which have no missing values, and any `besides`.

        The first call fixes each predictor's basis.
        """
        if not (columns or self.predictors):
            return Rows(besides or {}, self.known, {}, np.array([0, count]))
        numbers = {key: column.numbers() for key, column in columns.items() if key in self.inputs}
        for name, graph in self.graphs.items():
            if graph.op == "input" and graph.data in numbers:
                bad, wanted = invalid(self.family, name, numbers[graph.data])
                columns[graph.data].refuse(
                    bad, f"must be {wanted}" + f" to serve as {name}" * graph.data.startswith(COLUMN)
                )
                numbers[graph.data] = (
                    known_value(self.family, name, numbers[graph.data])
                    if name in self.family.traits.limits
                    else numbers[graph.data]
                )
        by_name = {key.removeprefix(COLUMN): column for key, column in columns.items()}
        numbers |= self.latent.inputs(by_name, count) if self.latent else {}
        made: dict[Terms, tuple[Basis, Design, Floats | None]] = {}
        designs = {}
        for key, predictor in self.predictors.items():
            if predictor.terms not in made:
                made[predictor.terms] = self._design(predictor, by_name, count)
            predictor.basis, designs[key], offset = made[predictor.terms]
            if offset is not None:
                numbers[OFFSET + predictor.parameter] = np.ascontiguousarray(offset)
        return Rows({**numbers, **(besides or {})}, self.known, designs, np.array([0, count]))

    def _design(
        self, predictor: Predictor, columns: Mapping[str, Column], count: int
    ) -> tuple[Basis, Design, Floats | None]:
        if predictor.coefficients:  # each column is a number, though a formula would make a factor of some
            columns = {name: Column(name, columns[name].numbers()) for name in predictor.terms.variables}
        matrix = predictor.terms.matrix(columns, count)
        if hasattr(predictor, "basis"):
            return predictor.basis, predictor.basis.design(matrix), matrix.offset
        basis = Basis(matrix, absorbed=bool(self.family.traits.intercepts) and not predictor.coefficients)
        design = basis.design(matrix)
        if design.sparse is not None:
            basis.check_sparse_rank(design)
        return basis, design, matrix.offset

    def may_be_infinite(self, key: str) -> bool:
        """Whether an input is only ever used as a limit."""
        users = [name for name, graph in self.graphs.items() if key in graph.inputs]
        return bool(users) and all(not np.any(invalid(self.family, name, np.array(inf))[0]) for name in users)


def is_estimated(graph: Expr) -> bool:
    return any(name.startswith(ESTIMATED) for name in graph.inputs)


class NoRowsError(DataError):
    """No row is left to fit."""


def require_rows(count: int, dropped: int) -> None:
    if not count:
        reason = f"all {dropped:,} rows have a missing value or no weight" if dropped else "the data are empty"
        raise NoRowsError(f"There is nothing to fit: {reason}.")
