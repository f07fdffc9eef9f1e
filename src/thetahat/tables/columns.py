"""Turns whatever a user passes as a column into numbers or labels that the caller cannot change."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable, Iterator, Sequence, Set
from decimal import Decimal
from itertools import count, repeat
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from thetahat.engine.threads import share
from thetahat.spec.entries import column_names
from thetahat.spec.errors import DataError, listing
from thetahat.spec.types import Flags, Floats, Ints

_COPY_BLOCK = 100_000
_EXACT_BELOW = 2**53  # past this, floats no longer tell whole numbers apart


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
    dates: bool = False  # whether the levels are dates, times or durations, which are labels only when asked for
    integers: Any = None  # the values as given, where some are too long for a float
    dtype: Any = float  # of the numbers as given, which decides what NumPy code means
    row_labels: Any = None  # the pandas index that came with the values

    def extremes(self) -> tuple[float, float]:
        """NaN if any value is missing."""
        extent, values = self.extent, self.values
        return extent[1:3] if extent and extent.values is values else (values[values.argmin()], values[values.argmax()])

    def known_whole(self) -> bool:
        return bool(self.extent and self.extent.values is self.values and self.extent.whole)

    def take(self, rows: Ints) -> Column:
        numbers = rows if self.row_numbers is None else self.row_numbers[rows]
        integers = None if self.integers is None else self.integers[rows]
        return self._replace(
            values=self.values[rows], row_numbers=numbers, extent=None, integers=integers, row_labels=None
        )

    def numbers(self) -> Floats:
        if self.dates:
            raise DataError(
                f"{self.name} holds dates or durations. Convert it to a number, such as days since a start."
            )
        if self.levels is not None:
            words = [code for code, level in enumerate(self.levels) if not _reads_as_number(level)]
            hint = "" if words else " Convert the text to numbers first."
            self.refuse(np.isin(self.values, words) if words else ~np.isnan(self.values), "must hold numbers", hint)
        return self.values

    def labelled(self) -> Column:
        """The same column as labels, with only the levels that occur."""
        missing, given = np.isnan(self.values), self.values if self.integers is None else self.integers
        if missing.any():
            codes = np.full(len(missing), np.nan)
            seen, codes[~missing] = _distinct(given[~missing])
        else:
            seen, codes = _distinct(given)
        if self.levels is not None:
            return self._replace(values=codes, levels=tuple(map(self.levels.__getitem__, seen.astype(int).tolist())))
        kind = bool if self.boolean else int if np.all(seen % 1 == 0) else float
        return self._replace(values=codes, levels=tuple(map(kind, seen.tolist())), ordered=True, integers=None)

    def positions(self, levels: Iterable[Any]) -> Floats:
        """Each row's position in `levels`, or -1 if its label is not among them."""
        column = self if self.levels is not None else self.labelled()
        places = dict(zip(plain_labels(levels), count()))
        lookup = np.array([*map(places.get, plain_labels(column.levels or ()), repeat(-1)), np.nan], float)
        return lookup[np.where(np.isnan(column.values), -1, column.values).astype(np.int64)]

    def recode(self, levels: Sequence[Any], fault: str = "may only have the levels that the fit saw") -> Floats:
        """The same, refusing a label that is not among them."""
        codes = self.positions(levels)
        if np.any(codes < 0):
            self.labelled().refuse(codes < 0, f"{fault} ({listing(plain_labels(levels))})")
        return codes

    def each_level(self) -> Iterator[tuple[Any, Column]]:
        """Each label, and the column with that label in every row."""
        labelled = self.labelled()
        for level, row in zip(labelled.levels or (), np.unique(labelled.values, return_index=True)[1]):
            yield plain_label(level), self.take(np.full(len(self.values), row))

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


def plain_label(label: Any) -> Any:
    """A label as a number or as text, so that one day is one label whichever library held it."""
    if isinstance(label, (str, int, float)):
        return label
    if isinstance(label, dt.datetime):
        return str(label.astimezone(dt.UTC) if label.tzinfo else label).removesuffix(" 00:00:00")
    if isinstance(label, dt.timedelta):
        return str(dt.timedelta(label.days, label.seconds, label.microseconds))
    return label.item() if isinstance(label, (np.number, np.bool_)) else str(label)


def plain_labels(labels: Iterable[Any]) -> tuple[Any, ...]:
    labels = tuple(labels)
    return labels if set(map(type, labels)) <= {str, int, float} else tuple(map(plain_label, labels))


def same_rows(columns: Iterable[Column]) -> tuple[int, Any]:
    """The number of rows that the columns share, and their pandas index if they have one."""
    first, *others = columns
    indexed = first
    for column in others:
        if len(column.values) != len(first.values):
            raise DataError(
                f"The lengths differ: {first.name} has {len(first.values):,} rows "
                f"and {column.name} has {len(column.values):,}."
            )
        require_index(column, indexed.row_labels, indexed.name)
        indexed = column if indexed.row_labels is None else indexed
    return len(first.values), indexed.row_labels


def require_index(column: Column, index: Any, owner: str) -> None:
    """Pairing by label and by position would disagree, and either could be what was meant."""
    own = column.row_labels
    if not (own is None or index is None or own is index or own.equals(index) or list(own) == list(index)):
        raise DataError(
            f"The pandas index of {column.name} differs from that of {owner}, so it is unclear which rows belong "
            "together. Use .reindex(...) to pair them by label, or .to_numpy() to pair them by position."
        )


def _distinct(values: Any) -> tuple[Any, Floats]:
    """The values in order, and each row's place among them."""
    if len(values) > 1000 and values.min() >= 0 and values.max() < len(values):
        whole = values.astype(np.int64)
        if np.array_equal(whole, values):  # counting is much quicker than sorting
            occurs = np.zeros(whole.max() + 1, bool)
            occurs[whole] = True
            return np.flatnonzero(occurs), (np.cumsum(occurs) - 1.0)[whole]
    seen, places = np.unique(values, return_inverse=True)
    return seen, places.astype(float)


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
        return _from_numbers(source, name)
    library = type(source).__module__.partition(".")[0]
    if library == "pandas" and hasattr(source, "dtype"):
        return _from_pandas(source, name)._replace(row_labels=index_of(source))
    if library in ("polars", "pyarrow", "narwhals") and not hasattr(source, "columns"):
        return _from_series(source, name)
    if isinstance(source, (Iterator, Set, tuple)) or type(source).__name__ == "dict_values":
        source = list(source)
    array = _one_dimensional(source, name)
    if isinstance(source, np.ndarray) and hasattr(source, "mask"):
        column = read_column(array, name)
        hidden = np.broadcast_to(source.mask, source.shape).reshape(-1)
        column = column._replace(values=np.where(hidden, np.nan, column.values), extent=None)
        return column if column.levels is None else _without_hidden_levels(column)
    if array.dtype.kind in "cV":
        raise DataError(f"{name} must hold real numbers, not {array.dtype}.")
    if array.dtype.kind in "Mm":
        return _from_dates(array, name)
    # NumPy gives a mixed list one type, which would turn NaN into text and round long integers.
    mixed = isinstance(source, list) and len(source) and np.ndim(source[0]) == 0
    if array.dtype.kind in "biu" or (array.dtype.kind == "f" and not (mixed and np.any(abs(array) >= _EXACT_BELOW))):
        return _from_numbers(array, name)._replace(row_labels=index_of(source))
    return _from_objects(source if mixed else array.tolist(), name)._replace(row_labels=index_of(source))


def is_matrix(source: Any, least: int = 2) -> bool:
    """Whether each row holds at least this many values."""
    shape = getattr(source, "shape", None)
    if (
        shape is None
        and isinstance(source, (list, tuple))
        and source
        and isinstance(source[0], (list, tuple, np.ndarray))
    ):
        shape = len(source), *np.shape(source[0])
    return shape is not None and len(shape) == 2 and shape[1] >= least


def read_matrix(source: Any, name: str) -> list[Column]:
    """A copy of each column of a 2-D array, a data frame or a list of rows."""
    if hasattr(source, "columns"):
        parts = [source[each] for each in getattr(source, "column_names", source.columns)]
        return list(map(read_column, parts, column_names(name, len(parts))))
    try:
        array = (
            source.toarray()
            if hasattr(source, "toarray")
            else source
            if hasattr(source, "mask")
            else np.asarray(source)
        )
    except ValueError:
        raise DataError(f"The rows of {name} have different lengths.") from None
    names = column_names(name, array.shape[1])
    if type(array) is not np.ndarray or array.dtype.kind != "f":
        return list(map(read_column, array.T, names))
    # Block by block, so that the array passes through the cache once and not once for each column.
    values, lows, highs, step = np.empty(array.shape[::-1]), [], [], max(_COPY_BLOCK // len(names), 256)

    def copy_block(first: int) -> None:
        (block := values[:, first : first + step])[...] = array[first : first + step].T
        lows.append(block.min(1))
        highs.append(block.max(1))

    share(copy_block, range(0, len(array), step))
    ends = zip(np.min(lows, 0).tolist(), np.max(highs, 0).tolist()) if lows else [(np.nan, np.nan)] * len(names)
    return [
        Column(label, own, extent=Extent(own, low, high, False), dtype=array.dtype)
        for label, own, (low, high) in zip(names, values, ends)
    ]


def index_of(data: Any) -> Any:
    """The row labels of a pandas table or series, or of the first series in a dict; otherwise None."""
    if isinstance(data, dict):
        return next((values.index for values in data.values() if hasattr(values, "iloc")), None)
    return data.index if hasattr(data, "iloc") else None


def _without_hidden_levels(column: Column) -> Column:
    """What lay under a mask is no label, and does not make a column of numbers into one of labels."""
    labels = np.array([*(column.levels or ()), None], object)
    return _from_objects(labels[np.nan_to_num(column.values, nan=-1).astype(np.int64)].tolist(), column.name)


def _from_numbers(array: Any, name: str) -> Column:
    values, extent = _copy(array)
    column = Column(name, values, boolean=array.dtype.kind == "b", extent=extent, dtype=array.dtype)
    if array.dtype.kind in "iu" and len(values) and max(map(abs, column.extremes())) >= _EXACT_BELOW:
        return column._replace(integers=array.copy())
    return column


def _from_pandas(source: Any, name: str) -> Column:
    if hasattr(source.dtype, "categories"):
        codes = np.asarray(getattr(source, "cat", source).codes)
        return Column(
            name, np.where(codes < 0, np.nan, codes), tuple(source.dtype.categories), bool(source.dtype.ordered)
        )
    if "dictionary" in str(getattr(source.dtype, "pyarrow_dtype", "")):
        import pyarrow

        return _from_series(pyarrow.array(source), name)
    plain = isinstance(source.dtype, np.dtype)
    return read_column(source.to_numpy() if plain else source.to_numpy(object, na_value=None), name)


def _from_series(source: Any, name: str) -> Column:
    import narwhals.stable.v2 as nw

    if type(source).__module__.startswith("pyarrow"):
        import pyarrow

        source = source if hasattr(source, "chunks") else pyarrow.chunked_array([source])
        if getattr(source.type, "ordered", False):
            return _from_pandas(source.to_pandas(), name)
    series = nw.from_native(source, series_only=True)
    dtype, nulls = series.dtype, series.null_count()
    if isinstance(dtype, nw.Enum):
        return Column(
            name, read_column(series.to_list(), name).positions(dtype.categories), tuple(dtype.categories), True
        )
    whole = (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)) or dtype == nw.Boolean
    if whole and nulls:
        filled = series.fill_null(0 if dtype.is_integer() else False)
        return read_column(np.ma.array(filled.to_numpy(), mask=series.is_null().to_numpy()), name)
    if whole or dtype.is_float() or (dtype.is_temporal() and not getattr(dtype, "time_zone", None)):
        return read_column(series.to_numpy(), name)
    return _from_objects(series.to_list(), name)


def _from_dates(array: Any, name: str) -> Column:
    import pandas as pd

    codes, seen = pd.factorize(pd.Index(array), sort=True)
    return Column(name, np.where(codes < 0, np.nan, codes), tuple(seen), ordered=True, dates=True)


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


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType") or value != value


def _is_date(value: Any) -> bool:
    return isinstance(value, (dt.date, dt.time, dt.timedelta, np.datetime64, np.timedelta64)) or (
        type(value).__name__ == "Period"
    )


def _from_objects(items: Sequence[Any], name: str) -> Column:
    try:
        distinct = set(items)
    except TypeError:
        if not any(item is np.ma.masked for item in items):
            raise DataError(f"{name} must hold one number or label per row.") from None
        return _from_objects([None if item is np.ma.masked else item for item in items], name)
    seen = [item for item in distinct if not _is_missing(item)]
    dates = any(map(_is_date, seen))
    if not dates and all(isinstance(item, (Real, Decimal, np.bool_)) for item in seen):
        values = np.array(list(map({item: float(item) for item in seen}.get, items)), float)  # None becomes NaN
        column = Column(name, values, boolean=bool(seen) and all(isinstance(item, (bool, np.bool_)) for item in seen))
        if np.any(abs(values) >= _EXACT_BELOW) and not np.isinf(values).any() and all(item % 1 == 0 for item in seen):
            return column._replace(integers=np.array(list(map({item: int(item) for item in seen}.get, items)), object))
        return column
    try:
        levels = tuple(sorted(seen, key=None if dates else str))
    except TypeError:
        raise DataError(f"{name} mixes dates with other values, or dates of different kinds.") from None
    codes = {level: float(code) for code, level in enumerate(levels)}
    return Column(name, np.array(list(map(codes.get, items)), float), levels, ordered=dates, dates=dates)
