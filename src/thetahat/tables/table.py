"""The user's table, whatever library made it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from thetahat.spec.entries import matrix_of
from thetahat.spec.errors import DataError, ModelError, unknown
from thetahat.tables.columns import Column, index_of, is_matrix, read_column, read_matrix

# Unused columns are kept for later calls such as robust(cluster=). Past this many cells, copying them would cost
# more than the fit, so they are only read when asked for.
_MAX_CELLS_COPIED = 2_000_000


class Table:
    """Columns are copied when they are first read, and stay as they were then."""

    def __init__(self, data: Any) -> None:
        self._read: dict[str, Column] = {}
        self._matrices: dict[str, list[Column]] = {}
        self._source: Mapping[str, Any] | None = None
        self._frame: Any = None
        self._used: tuple[str, ...] | None = None  # the columns that a model read, once it has detached the table
        self._dropped = False  # whether pickling left the other columns behind
        self.index = index_of(data)
        self.names: tuple[str, ...] = ()
        self.given = data is not None
        if data is None:
            return
        if isinstance(data, np.ndarray) and data.dtype.names:
            data = {name: data[name] for name in data.dtype.names}
        if isinstance(data, Mapping):
            self._source = {str(name): values for name, values in data.items()}
            self.names = tuple(map(str, data))
        else:
            self._frame = _as_frame(data)
            self.names = tuple(map(str, self._frame.columns))

    def __getstate__(self) -> dict[str, Any]:
        """A pickled fit holds only the columns that its model uses, and the names of no others."""
        if self._used is None:
            return vars(self)
        kept = {name: self._read[name] for name in self._used}
        return vars(self) | {"_read": kept, "names": self._used, "_source": None, "_frame": None, "_dropped": True}

    def __contains__(self, name: object) -> bool:
        return name in self.names or (matrix_of(str(name)) or [None])[0] in self.names

    def matrix(self, name: str, least: int = 2) -> list[Column] | None:
        """The columns of an entry that is a 2-D array of at least this width."""
        if name not in self._matrices:
            if not is_matrix(source := (self._source or {}).get(name), least):
                return None
            self._matrices[name] = read_matrix(source, name)
            self._read |= {each.name: each for each in self._matrices[name]}
        return self._matrices[name] if len(self._matrices[name]) >= least else None

    def column(self, name: str) -> Column:
        whole = None if name in self._read or name in self.names else matrix_of(name)
        if whole and len(self.matrix(whole[0], 1) or ()) != whole[1]:
            raise DataError(f"{whole[0]} must be an entry of the data with {whole[1]} values in each row.")
        if name not in self._read:
            if not self.given:
                raise ModelError(f"{name!r} is taken for a column name, but no data= was given.")
            if self._dropped:
                raise ModelError(f"A pickled fit keeps only the columns that it uses, so pass the values of {name!r}.")
            if name not in self.names:
                raise ModelError(unknown("column", name, self.names))
            if self.names.count(name) > 1:
                raise DataError(f"The table has {self.names.count(name)} columns named {name!r}.")
            self._read[name] = read_column(self._source[name] if self._source else self._series(name), name)
        return self._read[name]

    def _series(self, name: str) -> Any:
        if hasattr(self._frame, "iloc"):
            return self._frame[self._frame.columns[self.names.index(name)]]
        series, schema = self._frame[name].to_native(), getattr(self._frame.to_native(), "schema", None)
        # An unordered Arrow dictionary lists its labels as the rows brought them, unless pandas declared them.
        described = (getattr(schema, "pandas_metadata", None) or {}).get("columns", ())
        if any(each["name"] == name and each["pandas_type"] == "categorical" for each in described):
            return series.to_pandas().array
        return series

    def values(self, source: Any, label: str) -> Column:
        """A column given by its name or by its values."""
        if isinstance(source, str):
            return self.column(source)
        name = getattr(source, "name", None)
        return read_column(source, name if isinstance(name, str) and name else label)

    def detach(self) -> None:
        """Stops later changes to the caller's table from reaching the columns not read so far."""
        detached, self._used = self._used is not None, tuple(self._read)
        if detached:
            return
        if self._source is not None:
            read = self._read.keys() | self._matrices.keys()
            unread = {name: values for name, values in self._source.items() if name not in read}
            if sum(len(values) for values in unread.values() if hasattr(values, "__len__")) <= _MAX_CELLS_COPIED:
                self._source = {
                    name: values.copy() if hasattr(values, "copy") else values for name, values in unread.items()
                }
        elif len(self._read) == len(self.names):
            self._frame = None
        elif hasattr(self._frame, "iloc"):
            self._frame = self._frame.copy(deep=self._frame.size <= _MAX_CELLS_COPIED)
        else:
            self._frame = self._frame.clone()


def _as_frame(data: Any) -> Any:
    if type(data).__module__.startswith("pandas") and hasattr(data, "columns"):
        return data
    if type(data).__module__.startswith("dask"):
        raise DataError("Only th.fit and th.fit_groups take a Dask frame. For anything else, compute() it or a sample.")
    import narwhals.stable.v2 as nw

    try:
        frame = nw.from_native(data)
    except TypeError:
        raise DataError(f"data= must be a data frame or a dict of columns, not {type(data).__name__}.") from None
    return frame.collect() if isinstance(frame, nw.LazyFrame) else frame


def as_table(data: Any) -> Table:
    return data if isinstance(data, Table) else Table(data)
