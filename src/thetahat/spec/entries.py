"""The names of the entries of arrays: `beta[2]` of a parameter, and `X[2 of 5]` of a column that is a matrix."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from thetahat.spec.errors import ModelError

_ENTRY, _COLUMN = re.compile(r"(.+)\[(\d+(?:,\d+)*)\]"), re.compile(r"(.+)\[(\d+) of (\d+)\]")


def entry_names(name: str, shape: Sequence[int]) -> list[str]:
    """Counted from 1, with the last index changing fastest. A single number keeps its name."""
    return [f"{name}[{','.join(str(k + 1) for k in index)}]" if index else name for index in np.ndindex(*shape)]


def shapes_of(names: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """The numbers, and the complete arrays, that these names make up."""
    listed, shapes = list(names), dict[str, tuple[int, ...]]()
    for name in listed:
        if found := _ENTRY.fullmatch(name):
            index = tuple(map(int, found[2].split(",")))
            shapes[found[1]] = max(index, shapes.get(found[1], index))
        else:
            shapes[name] = ()
    present = set(listed)
    return {name: shape for name, shape in shapes.items() if present.issuperset(entry_names(name, shape))}


def gathered(name: str, shape: tuple[int, ...], value: Callable[[str], Any]) -> Any:
    """An array from the values of its entries. Where those differ by row, the rows come first."""
    if not shape:
        return value(name)
    entries = list(map(value, entry_names(name, shape)))
    if all(isinstance(each, np.ndarray) for each in entries):
        entries = list(np.broadcast_arrays(*entries))
    whole = np.stack(entries, -1)
    return whole if len(shape) == 1 else whole.reshape(*whole.shape[:-1], *shape)


def by_entry(values: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """The same values, with each that is given for a whole array among the names shared out to its entries."""
    entries: dict[str, Any] = {}
    for name, value in values.items():
        shape = () if name in names else shapes_of(names).get(name, ())
        if shape and np.shape(value) != shape:
            raise ModelError(f"{name} has the shape {shape}, and was given {np.shape(value)}.")
        entries.update(zip(entry_names(name, shape), np.ravel(value)) if shape else {name: value})
    return entries


def column_names(name: str, width: int) -> list[str]:
    return [f"{name}[{j} of {width}]" for j in range(1, width + 1)]


def matrix_of(column: str) -> tuple[str, int] | None:
    """The name and the width of the matrix that a column is part of."""
    return (found[1], int(found[3])) if (found := _COLUMN.fullmatch(column)) else None
