"""A model with no rows: what the user wrote, and all that the fitted rows settled about it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Any

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.families.description import Params
from thetahat.families.specification import Specification
from thetahat.model.arguments import Arguments
from thetahat.model.graphs import Graphs, build_graphs
from thetahat.model.space import ParameterSpace
from thetahat.spec.errors import DataError, ModelError
from thetahat.spec.inputs import COLUMN
from thetahat.spec.types import Flags, Floats
from thetahat.tables.columns import Column, same_rows
from thetahat.tables.table import as_table


class Memory(dict[str, Any]):
    """What a saved model of dependent rows keeps of them, such as the state of a series. See `Bound.memory`."""

    def array(self, name: str, space: ParameterSpace, point: Floats) -> Floats:
        """As it would be at this point: exactly if it was saved there, and otherwise to first order."""
        value, at, slopes, places = (np.array(self[name][key], float) for key in ("value", "at", "slopes", "places"))
        here = space.parameters(point[None])[0][0]
        if (same := np.isclose(places, here, 1e-11, 1e-9 * np.ptp(np.nan_to_num(places), axis=0)).all(1)).any():
            return np.array(self[name]["there"][int(same.argmax())], float)
        return value + np.tensordot(np.nan_to_num(here - at), slopes, 1)


@dataclass(frozen=True, eq=False)
class Model:
    """`binding.bind` makes one from a specification and its first rows, and binds one to any further rows."""

    family: Specification  # with graphs for the user's functions, and its parameters named after any levels
    arguments: Arguments  # with the frozen terms and the basis of each predictor
    levels: tuple[Any, ...] | None = None  # of a labelled response
    mean_weight: float = 1.0  # what sampling weights are divided by
    recipe: Mapping[str, Any] = field(default_factory=dict)  # the calls that made the specification
    memory: Memory | None = None  # only if it was loaded from a file

    @property
    def tying(self) -> tuple[str, ...]:
        """The columns that tie rows together, and that a new row can do without."""
        arguments = self.arguments
        read = {name for each in arguments.predictors.values() for name in each.terms.variables}
        read |= {*arguments.latent.covariates, *(key.removeprefix(COLUMN) for key in arguments.inputs)}
        return (*self.family.traits.columns, *(name for name in arguments.latent.group_columns if name not in read))

    def params(self) -> Params:
        return Params(self.arguments.graphs)

    def graphs(self, kinds: tuple[int, ...], weighted: bool) -> Graphs:
        arguments = self.arguments
        return build_graphs(self.family, tuple(arguments.graphs.values()), tuple(arguments.unchecked), kinds, weighted)

    def rows_at(self, at: Any, *optional: str) -> tuple[Rows, Flags]:
        """The inputs for new rows, and which of those rows are complete."""
        table, arguments = as_table(at), self.arguments
        read = {name for each in arguments.predictors.values() for name in each.terms.variables}
        groups = [name for name in self.tying if name in arguments.latent.group_columns]
        wanted = [name for name in arguments.table_columns if name not in (*optional, *groups) or name in read]
        columns = {COLUMN + name: table.column(name) for name in wanted}
        for key, array in arguments.arrays.items():
            if array.name not in table:
                raise ModelError(f"{array.name} was given row by row, so the new rows need it too, as a column.")
            columns[key] = table.column(array.name)
        labels = {COLUMN + name: table.column(name) for name in groups if name in table}
        count = max((len(column.values) for column in (columns | labels).values()), default=None)
        if count is None:
            count = max((len(table.column(name).values) for name in table.names[:1]), default=1)
        columns = {
            key: column.take(np.zeros(count, np.int64)) if len(column.values) == 1 else column
            for key, column in (columns | labels).items()
        }
        needed = {key: column for key, column in columns.items() if key not in labels}
        missing = missing_rows(needed, arguments, {}) if columns and same_rows(columns.values())[0] else None
        complete = np.ones(count, bool) if missing is None else ~missing
        if not complete.any():
            raise DataError("None of the new rows has a value in every column that the model uses.")
        rows = np.flatnonzero(complete)
        return arguments.rows({key: column.take(rows) for key, column in columns.items()}, len(rows)), complete


def missing_rows(
    columns: Mapping[str, Column], arguments: Arguments, extremes: dict[str, tuple[float, float]]
) -> Flags | None:
    """Which rows lack a value, or None if none does. Refuses infinities, and notes each column's range."""
    missing = None
    for key, column in columns.items():
        low, high = extremes[key] = column.extremes()
        if -inf < low and high < inf:
            continue
        if not arguments.may_be_infinite(key):
            column.refuse(np.isinf(column.values), "must be finite")
        if np.isnan(low):
            del extremes[key]
            missing = np.isnan(column.values) | (False if missing is None else missing)
    return missing
