"""Parquet: one file, or a folder that Dask reads in partitions. In both, columns keep their stored types."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import ArrowException, parquet, types

from thetahat.spec.errors import DataError, listing
from thetahat.tables.columns import read_column
from thetahat.tables.files.cells import TRUTH, key
from thetahat.tables.files.named import Named, Roles

SUFFIXES = (".parquet", ".parq", ".pq")
_LISTED_UP_TO = 100_000  # rows


@contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except ArrowException as error:
        raise DataError(f"{what} cannot be read: {str(error).splitlines()[0]}") from None


def _is_text(kind: Any) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def _without_pandas(values: Any) -> Any:
    """Arrow's own way to NumPy loads pandas, which takes longer than most fits."""
    numeric = types.is_integer(values.type) or types.is_floating(values.type)
    if numeric and not values.null_count:
        return np.from_dlpack(values.combine_chunks())
    plain = numeric or _is_text(values.type) or types.is_boolean(values.type)
    return values.to_pylist() if plain and len(values) <= _LISTED_UP_TO else values


def _truth(label: Any) -> float:
    if isinstance(label, str) and key(label) not in TRUTH:
        raise DataError(f"An event must be 1, true or yes, or 0, false or no, and not {label!r:.40}.")
    return TRUTH[key(label)] if isinstance(label, str) else np.nan


class Parquet(Named):
    def __init__(self, path: str, shown: str = "The file") -> None:
        with reading(shown):
            self._path, schema = path, parquet.read_schema(path)
        self._types = {each.name: each.type for each in schema if not re.fullmatch(r"__index_level_\d+__", each.name)}
        self.names, index = list(self._types), (schema.pandas_metadata or {}).get("index_columns", ())
        self.row_labels = [place for place, name in enumerate(self.names) if name in index]

    def _has_numbers(self, place: int) -> bool:
        tests = (types.is_integer, types.is_floating, types.is_decimal, types.is_duration)
        return (kind := self._types.get(self.names[place])) is not None and any(test(kind) for test in tests)

    def _is_worded(self, name: str | None) -> bool:
        kind = self._types.get(self.names[self.place(name)]) if name else None
        return kind is not None and _is_text(getattr(kind, "value_type", kind))

    def read(self, names: Sequence[str], roles: Roles) -> Any:
        stored, columns = {name: self.names[self.place(name)] for name in names}, {}
        with reading("The file"), parquet.ParquetFile(self._path) as file:
            table = file.read(list(dict.fromkeys(stored.values())))
        if not len(table):
            raise DataError("The file has no rows.")
        for name, column in stored.items():
            worded = name == roles.event and self._is_worded(name)
            values = list(map(_truth, table[column].to_pylist())) if worded else _without_pandas(table[column])
            columns[name] = read_column(values, name)._replace(row_numbers=np.arange(1, len(table) + 1))
        return columns


class Folder(Parquet):
    """Nothing but the footers is read until the fit asks for it."""

    def __init__(self, paths: list[str]) -> None:
        import dask.dataframe as dd

        # Dask would meet a broken file in mid-fit, and not say which it was.
        self._files = {path: Parquet(path, path) for path in paths}
        super().__init__(paths[0])
        self._frame = dd.read_parquet(list(map(glob.escape, paths)), index=False)
        self.names += [name for name in self._frame.columns if name not in self.names and "__index_level_" not in name]

    def read(self, names: Sequence[str], roles: Roles) -> Any:
        stored = {name: self.names[self.place(name)] for name in names}
        for column in stored.values():
            lacking = [path for path, file in self._files.items() if column not in file.names]
            if 0 < len(lacking) < len(self._files):  # one that no file has comes from the subfolders' names
                raise DataError(f"There is no column {column!r} in {listing(lacking, 3)}.")
        frame = self._frame[list(dict.fromkeys(stored.values()))]
        changed = {name: frame[column] for name, column in stored.items() if name != column}
        if roles.event and self._is_worded(roles.event):
            changed[roles.event] = frame[stored[roles.event]].astype(object).map(_truth, meta=(roles.event, float))
        return frame.assign(**changed)[list(stored)] if changed else frame


def files_in(folder: Path) -> list[str]:
    """Writers keep their checksums and unfinished parts under names that begin with a point or an underscore."""
    files = (file for file in folder.rglob("*") if file.suffix in SUFFIXES and file.is_file())
    return sorted(str(f) for f in files if not any(part.startswith((".", "_")) for part in f.relative_to(folder).parts))
