"""The Python that repeats a fit."""

from __future__ import annotations

import re
import textwrap

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.families.family import Family
from thetahat.likelihood.partitioned import Partitioned
from thetahat.model.binding import Binding
from thetahat.model.response import EXACT, INTERVAL, LEFT, RIGHT
from thetahat.tables.columns import Column

_MOST_ROWS, _MOST_COLUMNS = 100, 4  # of data that are written out
# In a model's name: text in quotes, a stand-in for what cannot be written out, a call, or a number.
_PARTS = re.compile(
    r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|<[^<>]*>|\b\w+(?=\()|(?<==)-?(?:inf\b|[\d.]+(?:e[+-]\d+)?)"""
)


def recipe(fitted: Fitted) -> str:
    """Small data are written out. `...` marks what only the user can supply."""
    if not fitted.bindings:
        return ""  # the function is the user's own code
    lines = ["from math import inf, nan", "", "import thetahat as th", ""]
    calls = []
    for index, binding in enumerate(fitted.bindings, 1):
        table = "data" if len(fitted.bindings) == 1 else f"data{index}"
        columns, arguments = _arguments(binding)
        if isinstance(fitted.plain, Partitioned):  # whose binding holds only a few of the rows
            lines.append(f"{table} = ...  # a Dask frame of {', '.join(repr(column.name) for column in columns)}")
        else:
            lines += _table(table, columns)
        calls.append(f"{_model(binding.family)}, {arguments}, data={table}")
    call = calls[0] if len(calls) == 1 else " + ".join(f"th.Likelihood({each})" for each in calls)
    call += ", penalty=..." * bool(fitted.penalty) + f", seed={fitted.seed}" * bool(fitted.seed)
    lines.append(f"fit = th.fit({call})" + f"  # penalty: {fitted.penalty!r}" * bool(fitted.penalty))
    if fitted.robust and not any(binding.sampling for binding in fitted.bindings):
        lines.append(f"fit = fit.robust(...)  # {fitted.robust.label!r}")
    if fitted.corrected:
        lines.append("fit = fit.bias_corrected()")
    lines.append('fit.report("report.html")')
    return "\n".join(lines if re.search(r"\b(inf|nan)\b", " ".join(lines[2:])) else lines[2:])


def _model(family: Family) -> str:
    """A model's name is nearly its code, but its numbers are rounded and its calls lack `th.`."""
    exact = {f"{float(value):.6g}": float(value) for value in family.given.values() if isinstance(value, (int, float))}
    ours = {"Linear", "Param", *_names_below(Family)}

    def as_code(found: re.Match[str]) -> str:
        part = found[0]
        if part in exact:
            return _number(exact[part])
        return "..." if part[0] == "<" else f"th.{part}" if part in ours else part

    return _PARTS.sub(as_code, repr(family))


def _names_below(kind: type) -> set[str]:
    return {kind.__name__}.union(*map(_names_below, kind.__subclasses__()))


def _arguments(binding: Binding) -> tuple[list[Column], str]:
    """The columns as the fit used them, and the arguments that name them."""
    response, numbers = binding.response.columns, binding.rows.columns
    columns = [column for key, column in binding.columns.items() if key.startswith("column:")]

    def added(name: str, values: np.ndarray) -> str:
        while any(column.name == name for column in columns):
            name += "_"
        columns.append(Column(name, values))
        return repr(name)

    if "kind" not in response:
        columns = [*response.values(), *columns]
        names = [column.name for column in response.values()]
        text = repr(names[0] if "y" in response else names)
    elif binding.response.by_event:
        columns.insert(0, response["y"])
        event = added(response["kind"].name, 1.0 * (numbers["kind"] == EXACT))
        text = f"th.censored({response['y'].name!r}, event={event})"
    else:
        y, kind = numbers["y"], numbers["kind"]
        upper = np.where(kind == RIGHT, np.inf, np.where(kind == INTERVAL, numbers.get("upper", y), y))
        text = f"th.censored(lower={added('lower', np.where(kind == LEFT, -np.inf, y))}, upper={added('upper', upper)})"
    if "weight" in numbers:
        text += f", {'sampling_' * binding.sampling}weights={added('weight', numbers['weight'])}"
    return columns, text


def _number(value: float) -> str:
    return repr(value).removesuffix(".0")


def _table(name: str, columns: list[Column]) -> list[str]:
    rows = len(columns[0].values)
    if rows > _MOST_ROWS or len(columns) > _MOST_COLUMNS:
        return [f"{name} = ...  # {rows:,} rows of {', '.join(repr(column.name) for column in columns)}"]
    lines = [f"{name} = {{"]
    for column in columns:
        if column.levels:
            items = ", ".join(repr(np.asarray(column.levels[int(code)]).item()) for code in column.values)
        else:
            numbers = ", ".join(str(bool(x)) if column.boolean else _number(x) for x in column.values.tolist())
            items = "\n        ".join(textwrap.wrap(numbers, 90, break_on_hyphens=False))
        lines.append(f"    {column.name!r}: [{items}],")
    return [*lines, "}"]
