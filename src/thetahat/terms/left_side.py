"""The left side of a formula, which is arithmetic and not a list of terms."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thetahat.spec.errors import DataError, ModelError
from thetahat.tables.columns import Column, same_rows
from thetahat.tables.table import Table
from thetahat.terms.expressions import Expression, expression
from thetahat.terms.parsing import summands
from thetahat.terms.variables import Variable


class LeftSide(NamedTuple):
    columns: list[Column]
    used: tuple[str, ...]  # the table's columns that it came from
    from_all_rows: tuple[str, ...]  # its expressions that take constants from all the rows


def _responses(text: str, available: Sequence[str]) -> list[Expression]:
    """A plus sign between columns lists several responses, as in `a + log(b)`. Anything else is one."""
    names = tuple(available)
    parts = [
        Expression.of_column(part) if part in names else expression(part, names) for part in summands(text) if part
    ]
    if len(parts) == 1 or (all(part.columns and not isinstance(part.tree, ast.BinOp) for part in parts) and parts):
        return parts
    return [expression(text, names)]


def response_columns(text: str) -> list[str]:
    """The columns that a left side names."""
    return list(dict.fromkeys(name for part in _responses(text, ()) for name in part.columns))


def read_left(text: str, table: Table, several: bool) -> LeftSide:
    """A row that lacks a value in any column that is used has no response."""
    parts = _responses(text, table.names)
    sources = {name: table.column(name) for part in parts for name in part.columns}
    if not sources or any(part.wrapper == "offset" for part in parts):
        raise ModelError(f"The left side of the formula, {text}, names no column to fit.")
    if several and any(isinstance(part.tree, ast.BinOp) for part in parts):
        raise ModelError(f"In {text}, a plus sign lists the responses. Put arithmetic inside I(...).")
    rows, index = same_rows(sources.values())
    present = np.flatnonzero(~np.any([np.isnan(column.values) for column in sources.values()], axis=0))
    if not len(present):
        raise DataError(f"There is nothing to fit: {text} has a missing value in every row.")
    complete = {name: column.take(present) for name, column in sources.items()}
    fitted = [Variable.fit(part, complete, len(present)) for part in parts]
    columns = []
    for variable, made in fitted:
        levels = None if variable.is_flag else variable.levels
        for suffix, own in zip(variable.suffixes if len(made) > 1 else [""], made):
            values = np.full(rows, np.nan)
            values[present] = own
            columns.append(Column(variable.name + suffix, values, levels, boolean=variable.is_flag, row_labels=index))
    if len(columns) > 1 and not several:
        raise ModelError(f"This family takes one response, but {text} makes {len(columns)}. For a sum, write I(a + b).")
    return LeftSide(columns, tuple(sources), tuple(variable.name for variable, _ in fitted if variable.uses_all_rows))
