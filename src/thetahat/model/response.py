"""Reads the response: plain, censored, labelled or a vector."""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

import numpy as np

from thetahat.dependence.hidden_markov import HiddenMarkov
from thetahat.families.agreement import is_names
from thetahat.families.custom import Custom
from thetahat.families.discrete.bernoulli import Bernoulli
from thetahat.families.discrete.labelled import Labelled
from thetahat.families.mixture import Mixture
from thetahat.families.specification import Specification
from thetahat.families.vector import VectorFamily, numbered
from thetahat.spec.censoring import Censored
from thetahat.spec.errors import DataError, ModelError, listing
from thetahat.spec.inputs import CENSORING
from thetahat.spec.types import Floats
from thetahat.tables.columns import Column, is_matrix, read_column, same_rows
from thetahat.tables.table import Table
from thetahat.terms.left_side import read_left
from thetahat.terms.parsing import split

EXACT, RIGHT, LEFT, INTERVAL = range(4)
KINDS = ("exact", "right-censored", "left-censored", "interval-censored")


class Response(NamedTuple):
    """`columns` holds "y", or "y0", "y1", ... for a vector.

    A censored response adds each row's CENSORING and, if there are intervals, their "upper" ends. "y" is then the
    exact value, the lower end, or the only finite end.
    """

    columns: dict[str, Column]
    formula: str | None = None  # the right side, where the response came as "y ~ x"
    used: tuple[str, ...] = ()  # the table's columns that it came from
    by_event: bool = False
    from_all_rows: tuple[str, ...] = ()  # its expressions that take constants from all the rows

    @property
    def name(self) -> str:
        return listing(column.name for key, column in self.columns.items() if key.startswith("y"))


def is_vector(y: Any, table: Table) -> bool:
    """Whether the response has several values in each row."""
    if isinstance(y, str):
        left = y if y in table or "~" not in y else split(y)[0].strip("`")
        return table.matrix(left) is not None
    return is_matrix(y) or (is_names(y) and len(y) > 1 and all(name in table for name in y))


def for_vectors(model: Specification) -> Specification:
    """The model for such a response, if it has another form for that."""
    return model.for_vectors() if isinstance(model, (Custom, Mixture, HiddenMarkov)) else model


def read_response(y: Any, table: Table, family: Specification) -> Response:
    if y is None:
        if len(table.names) != 1 and not (table.names and isinstance(family.row_family, VectorFamily)):
            raise ModelError("Say what to fit: values, a column name, a formula or th.censored(...).")
        y = table.names[0] if len(table.names) == 1 else list(table.names)
    if isinstance(y, Censored):
        if isinstance(family.row_family, VectorFamily) or getattr(family, "labelled", None):
            raise ModelError(f"{family!r} does not take a censored response.")
        used = tuple(part for part in (y.time, y.event, y.lower, y.upper) if isinstance(part, str))
        return Response(_by_ends(y, table) if y.time is None else _by_event(y, table), None, used, y.time is not None)
    formula = None
    if isinstance(y, str) and y not in table and "~" in y:
        y, formula = split(y)
        if not y:
            raise ModelError(f"The formula needs a response on its left, as in 'y ~ {formula}'.")
        if y.strip("`") in table and y.count("`") in (0, 2):
            y = y.strip("`")
        elif table.given and not y.isidentifier():
            left = read_left(y, table, several=isinstance(family.row_family, VectorFamily))
            keys = (
                [f"y{place}" for place in range(len(left.columns))]
                if isinstance(family.row_family, VectorFamily)
                else ["y"]
            )
            return Response(dict(zip(keys, left.columns)), formula, left.used, from_all_rows=left.from_all_rows)
    names = (
        isinstance(y, (list, tuple)) and table.given and len(y) and all(isinstance(v, str) and v in table for v in y)
    )
    if isinstance(family.row_family, VectorFamily):
        return Response(_vector(y, table), formula, tuple(y) if names else ())
    if names and len(y) > 1:
        raise DataError(f"{family.name} takes one column, not {listing(y)}.")
    y = y[0] if names else y
    return Response({"y": table.values(y, "y")}, formula, (y,) if isinstance(y, str) else ())


def _vector(y: Any, table: Table) -> dict[str, Column]:
    if isinstance(y, str):
        y = [each.name for each in table.matrix(y) or ()] or [y]
    if isinstance(y, (list, tuple)) and y and all(isinstance(name, str) for name in y):
        columns = [table.column(name) for name in y]
    elif hasattr(y, "columns"):
        own = Table(y)
        columns = [own.column(name) for name in own.names]
    else:
        try:
            masked = hasattr(y, "mask") or (isinstance(y, (list, tuple)) and y and hasattr(y[0], "fill_value"))
            array = np.ma.asarray(y) if masked else np.asarray(y)
        except ValueError:
            raise DataError("The rows of the response have different lengths.") from None
        if array.ndim != 2 or not array.shape[1]:
            raise DataError(f"The response must be rows x columns, or a list of column names, not shape {array.shape}.")
        columns = list(map(read_column, array.T, numbered(array.shape[1])))
    return {f"y{index}": column for index, column in enumerate(columns)}


def _by_event(y: Censored, table: Table) -> dict[str, Column]:
    time = table.values(y.time, "time")
    if isinstance(y.event, np.ndarray) and y.event.dtype == bool:
        kind = read_column(~y.event, "event")
    else:
        event = table.values(y.event, "event")
        values = 1 - event.numbers()
        if not (event.boolean or (event.known_whole() and set(event.extremes()) <= {0, 1})):
            event.refuse(
                abs(values * event.values) > 0, "must be 1 where the time was observed and 0 where it was censored"
            )
        kind = event._replace(values=values)
    same_rows([time, kind])
    return {"y": time, CENSORING: kind._replace(boolean=False)}


def _by_ends(y: Censored, table: Table) -> dict[str, Column]:
    given = {name: table.values(end, name) for name, end in (("lower", y.lower), ("upper", y.upper)) if end is not None}
    rows = max(len(column.values) for column in given.values())
    for name, end in (("lower", y.lower), ("upper", y.upper)):
        if name not in given or (np.ndim(end) == 0 and not isinstance(end, str)):
            given[name] = Column(name, np.full(rows, np.nan if end is None else given[name].numbers()[0]))
    lower, upper = given["lower"], given["upper"]
    index = same_rows([lower, upper])[1]
    low, high = lower.numbers(), upper.numbers()
    lower.refuse((low > high) | (low == inf), f"must be finite or open, and not above {upper.name}")
    upper.refuse(high == -inf, "must be finite or open")
    has_low, has_high = low > -inf, high < inf
    kind: Floats = np.where(
        has_low, np.where(has_high, INTERVAL * (low < high), RIGHT), np.where(has_high, LEFT, np.nan)
    )
    columns = {
        "y": lower._replace(
            name=" to ".join(dict.fromkeys([lower.name, upper.name])),
            values=np.where(has_low, low, np.where(has_high, high, np.nan)),
        ),
        CENSORING: Column("censoring", kind, row_labels=index),
    }
    if np.any(kind == INTERVAL):
        columns["upper"] = upper._replace(values=np.where(kind == INTERVAL, high, columns["y"].values))
    return columns


def encode(
    columns: dict[str, Column], family: Specification, known: tuple[Any, ...] | None = None
) -> tuple[Specification, dict[str, Floats], tuple[Any, ...] | None]:
    """The family as this response shapes it, the response as numbers, and the labels that they stand for."""
    if known is not None:
        return family, {"y": columns["y"].recode(known, "must be one of the levels")}, known
    if isinstance(family, (VectorFamily, HiddenMarkov)) and isinstance(family.row_family, VectorFamily):
        family = family.resolved([column.name for column in columns.values()])
    elif isinstance(family, (Labelled, Mixture, HiddenMarkov)) and (inner := family.labelled):
        labelled = columns["y"].labelled()
        levels = inner.levels or labelled.levels or ()
        codes = labelled.recode(levels, "must be one of the levels")
        return family.with_levels(levels, labelled.ordered or inner.levels is not None), {"y": codes}, levels
    elif isinstance(family.row_family, Bernoulli) and columns["y"].levels is not None and CENSORING not in columns:
        declared = columns["y"] if len(columns["y"].levels) == 2 else columns["y"].labelled()
        if len(declared.levels or ()) != 2:
            raise DataError(
                f"{declared.name} must have two levels for Bernoulli, "
                f"but has {listing(map(repr, declared.levels or ()))}."
            )
        return family, {"y": declared.values}, declared.levels
    return family, {key: column.numbers() for key, column in columns.items()}, None
