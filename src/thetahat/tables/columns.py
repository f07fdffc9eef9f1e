"""Turns whatever a user passes as a column into numbers or labels that the caller cannot change."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from thetahat.engine.threads import share
from thetahat.spec.errors import DataError, listing
from thetahat.spec.types import Flags, Floats, Ints

_COPY_BLOCK = 100_000


class Extent(NamedTuple):
    """What came free with copying an array."""

    values: Floats
    low: float
    high: float
    whole: bool


class Column(NamedTuple):
    """Numbers, or labels as their positions in `levels`. NaN is missing either way."""

    name: str
    values: Floats
    levels: tuple[Any, ...] | None = None
    ordered: bool = False  # whether the levels were declared to be in order
    boolean: bool = False
    row_numbers: Ints | None = None  # what messages call each row, if not its position

    extent: Extent | None = None

    def extremes(self) -> tuple[float, float]:
        """NaN if any value is missing."""
        extent, values = self.extent, self.values
        return extent[1:3] if extent and extent.values is values else (values[values.argmin()], values[values.argmax()])

    def known_whole(self) -> bool:
        return bool(self.extent and self.extent.values is self.values and self.extent.whole)

    def take(self, rows: Ints) -> Column:
        numbers = rows if self.row_numbers is None else self.row_numbers[rows]
        return self._replace(values=self.values[rows], row_numbers=numbers, extent=None)

    def numbers(self) -> Floats:
        if self.levels is not None:
            words = [code for code, level in enumerate(self.levels) if not _reads_as_number(level)]
            hint = "" if words else " Convert the text to numbers first."
            self.refuse(np.isin(self.values, words) if words else ~np.isnan(self.values), "must hold numbers", hint)
        return self.values

    def labelled(self) -> Column:
        """The same column as labels, with only the levels that occur."""
        present = ~np.isnan(self.values)
        seen, inverse = _distinct(self.values[present])
        codes = np.full(len(present), np.nan)
        codes[present] = inverse
        if self.levels is not None:
            return self._replace(values=codes, levels=tuple(self.levels[int(code)] for code in seen))
        kind = bool if self.boolean else int if np.all(seen % 1 == 0) else float
        return self._replace(values=codes, levels=tuple(map(kind, seen)), ordered=True)

    def refuse(self, bad: Flags, problem: str, remedy: str = "") -> None:
        """Raises a DataError that names the first bad rows and their values, if there are any."""
        rows = np.flatnonzero(bad)
        if not len(rows):
            return
        numbers = rows if self.row_numbers is None else self.row_numbers[rows]
        shown = [f"row {number} is {self._shown(row)}" for number, row in zip(numbers[:3], rows[:3].tolist())]
        if len(rows) > 3:
            shown.append(f"there are {len(rows) - 3:,} more such rows")
        raise DataError(f"{self.name} {problem}, but {listing(shown)}.{remedy}")

    def _shown(self, row: int) -> str:
        value = self.values[row]
        return f"{value:.15g}" if self.levels is None or np.isnan(value) else f"{self.levels[int(value)]!r:.40}"


def _distinct(values: Floats) -> tuple[Floats, Ints]:
    if len(values) > 1000 and values.min() >= 0 and values.max() < len(values):
        whole = values.astype(np.int64)
        if np.array_equal(whole, values):  # counting is much quicker than sorting
            occurs = np.bincount(whole) > 0
            return np.flatnonzero(occurs).astype(float), (np.cumsum(occurs) - 1)[whole]
    return np.unique(values, return_inverse=True)


def _reads_as_number(label: Any) -> bool:
    try:
        float(label)
    except (TypeError, ValueError):
        return False
    return True


def read_column(source: Any, name: str) -> Column:
    """A copy of a list, array or series."""
    if isinstance(source, Column):
        return source
    if type(source) is np.ndarray and source.ndim == 1 and source.dtype.kind in "iuf":
        values, extent = _copy(source)
        return Column(name, values, extent=extent)
    order, ordered = None, False
    library = type(source).__module__.partition(".")[0]
    if library == "pandas" and hasattr(source, "dtype"):
        if hasattr(source.dtype, "categories"):
            order, ordered = list(source.dtype.categories), bool(source.dtype.ordered)
        source = source.to_numpy() if isinstance(source.dtype, np.dtype) else source.to_numpy(object, na_value=None)
    elif library in ("polars", "pyarrow", "narwhals") and not hasattr(source, "columns"):
        source, order, ordered = _from_series(source)
    elif isinstance(source, (Iterator, Set)) or type(source).__name__ == "dict_values":
        source = list(source)
    array = _one_dimensional(source, name)
    if array.dtype.kind in "biuf" and order is None:
        boolean = array.dtype.kind == "b"
        if isinstance(source, np.ndarray) and hasattr(source, "mask"):
            array = np.where(np.broadcast_to(source.mask, source.shape).reshape(-1), np.nan, array)
        values, extent = _copy(array)
        return Column(name, values, boolean=boolean, extent=extent)
    if array.dtype.kind in "Mm":
        raise DataError(f"{name} holds dates or durations. Convert it to a number, such as days since a start.")
    if array.dtype.kind in "cV":
        raise DataError(f"{name} must hold real numbers, not {array.dtype}.")
    return _from_objects(
        source if isinstance(source, list) and np.ndim(source[0]) == 0 else array.tolist(), name, order, ordered
    )


def _copy(array: Any) -> tuple[Floats, Extent | None]:
    if len(array) < 4 * _COPY_BLOCK:
        return np.array(array, np.float64, order="C"), None
    values, ends = np.empty(len(array)), []

    def copy_block(first: int) -> None:
        values[first : first + _COPY_BLOCK] = block = array[first : first + _COPY_BLOCK]
        block = block if array.flags.c_contiguous else values[first : first + _COPY_BLOCK]
        ends.extend([block.min(), block.max()])  # while it is still in the cache

    share(copy_block, range(0, len(array), _COPY_BLOCK))
    return values, Extent(values, float(np.min(ends)), float(np.max(ends)), array.dtype.kind != "f")


def _one_dimensional(source: Any, name: str) -> Any:
    try:
        array = np.asarray(source)
    except (ValueError, OverflowError):
        raise DataError(f"{name} must be one value per row, but its rows have different lengths.") from None
    if array.ndim > 1 and array.shape[1:] != (1,):
        raise DataError(f"{name} must be one value per row, but has shape {array.shape}. Pass one column of it.")
    return array.reshape(-1)


def _from_series(source: Any) -> tuple[Any, list[Any] | None, bool]:
    import narwhals as nw

    if type(source).__module__.startswith("pyarrow") and not hasattr(source, "chunks"):
        import pyarrow

        source = pyarrow.chunked_array([source])
    series = nw.from_native(source, series_only=True)
    ordered = nw.is_ordered_categorical(series)
    if series.dtype.is_temporal() or (series.dtype.is_numeric() and not series.dtype.is_decimal()):
        return series.to_numpy(), None, False
    return np.array(series.to_list(), dtype=object), series.cat.get_categories().to_list() if ordered else None, ordered


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant") or value != value


def _from_objects(items: Sequence[Any], name: str, order: Sequence[Any] | None, ordered: bool) -> Column:
    try:
        seen = {item for item in set(items) if not _is_missing(item)}
    except TypeError:
        raise DataError(f"{name} must hold one number or label per row.") from None
    if order is None and all(isinstance(item, (Real, Decimal, np.bool_)) for item in seen):
        boolean = bool(seen) and all(isinstance(item, (bool, np.bool_)) for item in seen)
        codes, levels = {item: float(item) for item in seen}, None
    else:
        boolean, levels = False, tuple(sorted(seen, key=str) if order is None else order)
        codes = {level: float(code) for code, level in enumerate(levels)}
    values = np.array(list(map(codes.get, items)), dtype=float)  # None becomes NaN
    return Column(name, values, levels, ordered, boolean)
