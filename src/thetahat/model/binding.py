"""Binds a model to data: reads every column once, leaves out incomplete rows and checks the rest."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.dependence.mixed import Mixed
from thetahat.dependence.series import Series
from thetahat.engine.graph import Expr, lift
from thetahat.engine.kernel import evaluate
from thetahat.families.agreement import recording, tracing_for
from thetahat.families.continuous.multivariate_normal import MultivariateNormal
from thetahat.families.continuous.von_mises import VonMises
from thetahat.families.description import Params
from thetahat.families.discrete.bernoulli import Bernoulli
from thetahat.families.discrete.labelled import Labelled
from thetahat.families.specification import Specification, as_model
from thetahat.families.vector import VectorFamily
from thetahat.model.arguments import Arguments, require_rows
from thetahat.model.graphs import Graphs, response_symbol
from thetahat.model.latent import Integration
from thetahat.model.model import Model, missing_rows
from thetahat.model.recipe import recipe_of
from thetahat.model.response import (
    EXACT,
    INTERVAL,
    KINDS,
    LEFT,
    RIGHT,
    Response,
    encode,
    for_vectors,
    is_vector,
    read_response,
)
from thetahat.spec.calls import data_arguments
from thetahat.spec.errors import DataError, ModelError, listing
from thetahat.spec.inputs import CENSORING
from thetahat.spec.parameters import Linear
from thetahat.spec.types import Flags, Ints, Value
from thetahat.tables.columns import Column, require_index, same_rows
from thetahat.tables.table import Table, as_table


@dataclass(eq=False)
class Binding:
    """A model bound to data. Nothing in it refers to an array or function that the caller can still change."""

    model: Model
    rows: Rows
    table: Table
    response: Response  # in the rows that were kept
    columns: dict[str, Column]  # those of the arguments, likewise
    kept: Ints | None  # the positions of the rows in use; None if all are
    length: int  # of the user's data
    missing: int
    sampling: bool  # whether the weights are sampling weights
    extremes: dict[str, tuple[float, float]] = field(default_factory=dict)
    infinite: Flags | None = None
    call: str = ""  # the arguments that it was made from, as Python
    positions: Ints | None = None  # of the user's rows in the table, if they are only some of them
    index: Any = None  # the pandas index of the user's data
    integration: Integration = field(default_factory=Integration)
    blank: bool = False  # whether its one row only stands for those that a loaded model does not have

    @property
    def family(self) -> Specification:
        return self.model.family

    @property
    def arguments(self) -> Arguments:
        return self.model.arguments

    @property
    def levels(self) -> tuple[Any, ...] | None:
        return self.model.levels

    @property
    def row_labels(self) -> Any:
        """The labels, or else the positions, of the rows in use."""
        labels = np.arange(self.length) if self.index is None else self.index
        return labels if self.kept is None else labels[self.kept]

    @property
    def nobs(self) -> int:
        return len(self.rows) if self.sampling else int(self.rows.weight.sum())

    def graphs(self, rows: Rows) -> Graphs:
        return self.model.graphs(self.kinds_of(rows), "weight" in rows.columns)

    def extremes_of(self, rows: Rows, key: str = "y") -> tuple[float, float]:
        """The least and greatest value in a column, without a pass over it if it is this binding's own."""
        values = rows.columns[key]
        own = key in self.extremes and values is self.response.columns[key].values
        return self.extremes[key] if own else (values.min(), values.max())

    def kinds_of(self, rows: Rows) -> tuple[int, ...]:
        return kinds_in(rows, self.extremes_of(rows, CENSORING)) if CENSORING in rows.columns else (EXACT,)

    def notes(self) -> list[str]:
        """What was done with the data."""
        fate = "lack a value and are gaps" if isinstance(self.family, Series) else "were left out for a missing value"
        lines = [f"{self.missing:,} of {self.length:,} rows {fate}."] * bool(self.missing)
        if CENSORING in self.rows.columns:
            counts = np.bincount(
                self.rows.columns[CENSORING].astype(int), None if self.sampling else self.rows.columns.get("weight")
            )
            lines.append(
                f"The rows are {listing(f'{int(count):,} {kind}' for count, kind in zip(counts, KINDS) if count)}."
            )
        if self.levels and isinstance(self.family, Bernoulli):
            lines.append(f"{self.levels[1]!r} counts as success, and {self.levels[0]!r} as failure.")
        elif self.levels and self.arguments.predictors and isinstance(self.family.innermost, Labelled):
            order = " < ".join(map(str, self.levels))
            lines.append(
                f"The levels are {order}."
                if self.family.traits.intercepts
                else f"Log-odds are against {self.levels[0]!r}."
            )
        if self.sampling:
            lines.append("The sampling weights are scaled to average 1, and the log-likelihood is a weighted one.")
        return lines

    def part(self, positions: Ints, used: Ints) -> Binding:
        """The same model for some of the user's rows, which are these of the rows in use."""
        response = self.response._replace(columns={key: each.take(used) for key, each in self.response.columns.items()})
        return replace(
            self,
            rows=self.rows.take(used),
            response=response,
            columns={key: column.take(used) for key, column in self.columns.items()},
            kept=None if self.kept is None else np.searchsorted(positions, self.kept[used]),
            length=len(positions),
            missing=len(positions) - len(used),
            extremes={},
            positions=positions,
        )

    def params(self) -> Params:
        return self.model.params()

    def rows_for(self, at: Any) -> tuple[Rows, Flags]:
        return (self.rows, np.ones(len(self.rows), bool)) if at is None else self.rows_at(at)

    def rows_at(self, at: Any, *optional: str) -> tuple[Rows, Flags]:
        return self.model.rows_at(at, *optional)

    def cluster_codes(self, cluster: Any) -> Ints:
        column = self.align(cluster, "cluster").labelled()
        column.refuse(np.isnan(column.values), "must name a cluster for every row of the fit")
        if len(column.levels or ()) < 2:
            raise DataError(f"{column.name} has only one cluster, and at least two are needed.")
        return column.values.astype(np.int64)

    def align(self, source: Any, label: str) -> Column:
        """One more column, by name or by value, in the rows that were kept."""
        column = self.table.values(source, label)
        if len(column.values) == self.length:
            require_index(column, self.index, "the data")
            return column if self.kept is None else column.take(self.kept)
        if len(column.values) != len(self.rows):
            raise DataError(f"{column.name} has {len(column.values):,} rows, but the data have {self.length:,}.")
        require_index(column, None if self.index is None else self.row_labels, "the rows in use")
        return column


def kinds_in(rows: Rows, extremes: tuple[float, float] | None = None) -> tuple[int, ...]:
    if CENSORING not in rows.columns:
        return (EXACT,)
    kind = rows.columns[CENSORING]
    lowest, highest = map(int, extremes or (kind.min(), kind.max()))
    return tuple(each for each in range(lowest, highest + 1) if each in (lowest, highest) or np.any(kind == each))


def bind(
    model: Any,
    y: Any,
    data: Any = None,
    weights: Any = None,
    sampling_weights: Any = None,
    groups: Column | None = None,
) -> Binding:
    """With `groups`, a row with an infinite value is marked and left out, so that it spoils only its own group.

    A `Model` keeps its own terms, levels and scaling. A specification takes them from these rows.
    """
    like = model if isinstance(model, Model) else None
    family, table = like.family if like else as_model(model), as_table(data)
    family = for_vectors(family) if is_vector(y, table) else family
    response = read_response(y, table, family)
    mixed = family.random if isinstance(family, Mixed) else None
    with tracing_for(table, [each for key, each in response.columns.items() if key[0] == "y"]), recording() as tracings:
        family = family if like else _shaped_by(family.traced(), response)
    if family.traits.dependence and not (weights is None and sampling_weights is None):
        raise ModelError(f"{family.name} takes no weights, because of {family.traits.dependence}.")
    if weights is not None and sampling_weights is not None:
        raise ModelError("Give weights= or sampling_weights=, not both.")
    available = [name for name in table.names if name not in response.used]
    arguments = like.arguments if like else Arguments(for_arguments(family), available, mixed)
    columns = arguments.read(table)
    extra = {} if groups is None else {"groups": groups}
    if weights is not None or sampling_weights is not None:
        extra["weight"] = _read_weights(table, weights, sampling_weights)
    everything = response.columns | columns | extra
    length, index = same_rows(everything.values())
    extremes: dict[str, tuple[float, float]] = {}
    require_rows(length, 0)
    infinite = None
    if groups is not None:
        finite = {key: column for key, column in everything.items() if not arguments.may_be_infinite(key)}
        infinite = np.any([np.isinf(column.values) for column in finite.values()], axis=0)
        if infinite.any():
            everything |= {
                key: column._replace(values=np.where(infinite, np.nan, column.values)) for key, column in finite.items()
            }
    unused = missing_rows(everything, arguments, extremes)
    missing = 0 if unused is None else int(unused.sum())
    if "weight" in extra and extremes.get("weight", (0, 0))[0] == 0:
        unused = (extra["weight"].values == 0) | (False if unused is None else unused)
    kept = None if unused is None else np.flatnonzero(~unused)
    if kept is not None:
        require_rows(len(kept), length)
        everything, extremes = {key: column.take(kept) for key, column in everything.items()}, {}
    if kept is not None or infinite is not None:
        response = response._replace(columns={key: everything[key] for key in response.columns})
        columns = {key: everything[key] for key in columns}
    resolved, numbers, levels = encode(response.columns, family, like.levels if like else None)
    if resolved is not family and not like:
        family, arguments = resolved, Arguments(for_arguments(resolved), available, mixed)
    sampling = sampling_weights is not None
    mean_weight = everything["weight"].values.mean() if sampling else 1.0
    made = like or Model(family, arguments, levels, mean_weight, recipe_of(model, tracings))
    if "weight" in extra:
        numbers["weight"] = everything["weight"].values / made.mean_weight
    rows = arguments.rows(columns, length if kept is None else len(kept), numbers)
    binding = Binding(made, rows, table, response, columns, kept, length, missing, sampling, extremes, infinite)
    binding.index = index
    binding.call = data_arguments(model, y, table.names if table.given else None, weights, sampling_weights)
    if table.given:
        table.detach()
    return binding


def _shaped_by(family: Specification, response: Response) -> Specification:
    if response.formula is not None:
        family = family.with_formula(Linear(f"~ {response.formula}"))
    if isinstance(family, Mixed):
        family = family.unwrapped()
    if CENSORING not in response.columns:
        return family
    if not family.traits.censorable:
        raise ModelError(f"{family.name} does not take a censored response.")
    if isinstance(family, VonMises) and np.isin(response.columns[CENSORING].values, (RIGHT, LEFT)).any():
        # "Above" and "below" mean something only on a line, so with them every angle must lie within pi of mu.
        family = family.with_given(family.given)
        family.traits = family.traits._replace(periodic=False, closed=True)
    return family


def for_arguments(family: Specification) -> Specification:
    """MultivariateNormal is not traced, so only its formula goes through `Arguments`."""
    if not isinstance(family, MultivariateNormal):
        return family
    mean = family.given.get("mu")
    other = family.with_given({"mu": mean if isinstance(mean, Linear) else 0.0})
    other.domains = {"mu": family.domains["mu"]}
    return other


def _read_weights(table: Table, weights: Any, sampling_weights: Any) -> Column:
    column = table.values(sampling_weights, "sampling_weights") if weights is None else table.values(weights, "weights")
    values = column.numbers()
    column.refuse(values < 0, "must not be negative")
    if weights is not None:
        column.refuse(
            values > np.floor(values),
            "must count how often each row occurs",
            " For rows measured with different precision give each its own sigma=; for a survey use sampling_weights=.",
        )
    return column


def numeric(graph: Expr, rows: Rows) -> Value:
    """A graph in the data alone, as a number or one value per row."""
    if graph.op == "const":
        return graph.data
    inputs = {**rows.scalars, **rows.columns}
    return (
        inputs[graph.data]
        if graph.op == "input"
        else evaluate([graph], {name: inputs[name] for name in graph.inputs})[0]
    )


def exempt_rows(binding: Binding, rows: Rows) -> Flags:
    """The rows that are possible wherever the support ends; one flag if it is the same for all."""
    return np.asarray(numeric(binding.graphs(rows).exempt, rows) != 0)


def impossible_rows(binding: Binding, rows: Rows) -> list[tuple[Flags, str]]:
    """The rows that no parameter values could explain, with what the response must be."""
    family, found = binding.family, []
    if isinstance(family := family.row_family, VectorFamily):
        if not isinstance(family, MultivariateNormal):
            inside = numeric(lift(family.inside(response_symbol(family), binding.params())), rows)
            found.append((inside == 0, "positive and add up to 1"))
        return found
    y, kind = rows.columns["y"], rows.columns.get(CENSORING)
    extremes, kinds = binding.extremes_of(rows), binding.kinds_of(rows)
    column = binding.response.columns["y"]
    if family.traits.discrete and binding.levels is None and not (y is column.values and column.known_whole()):
        found.append(((y != np.floor(y)) & (True if kind is None else kind == EXACT), "a whole number"))
    for side, graph, closed in binding.graphs(rows).fixed_limits:
        end = numeric(graph, rows)
        may_touch = closed and {LEFT if side < 0 else RIGHT, INTERVAL}.isdisjoint(kinds)
        if np.ndim(end) == 0 and side * (end - extremes[side > 0]) >= (0 if may_touch else 1e-300):
            continue
        with np.errstate(invalid="ignore"):
            room = side * (end - y)
            bad = (room < 0) if closed else (room <= 0)
            if kind is not None:
                bad = np.where(kind == EXACT, bad, _outside(binding, rows, side, end))
        if bad.any():
            bad &= ~exempt_rows(binding, rows)
            word = ("at least", "above") if side < 0 else ("at most", "below")
            limit = f"{end:.15g}" if np.ndim(end) == 0 else _limit_name(binding, graph)
            found.append((bad, f"{word[not closed]} {limit}"))
    return found


def _outside(binding: Binding, rows: Rows, side: int, end: Value) -> Flags:
    """Censored rows whose interval misses the support on this side."""
    y, kind = rows.columns["y"], rows.columns[CENSORING]
    if side > 0:
        return (kind != LEFT) & (y >= end)
    upper = np.where(kind == RIGHT, inf, np.where(kind == INTERVAL, rows.columns.get("upper", y), y))
    bad = (upper < end) if binding.family.traits.discrete or binding.family.traits.mass_at_zero else (upper <= end)
    # A censoring time before the start says nothing, and is more likely a code for "unknown".
    return bad | (binding.response.by_event & (y < end - binding.family.traits.discrete))


def _limit_name(binding: Binding, graph: Expr) -> str:
    return (
        " and ".join(binding.columns[key].name for key in sorted(graph.inputs & binding.columns.keys())) or "its limit"
    )


def check_response(binding: Binding) -> None:
    for bad, wanted in impossible_rows(binding, binding.rows):
        column = next(iter(binding.response.columns.values()))._replace(name=binding.response.name)
        remedy = ""
        if wanted == "above 0" and bad.any() and not column.values[bad].any():
            remedy = " If zeros mean 'too small to measure', use th.censored; if they are real, th.ZeroInflated."
        column.refuse(bad, f"must be {wanted} for {binding.family.name}", remedy)
