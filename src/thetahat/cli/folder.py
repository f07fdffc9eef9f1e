"""A folder of Parquet files, which stay where they are and are read in partitions by Dask."""

from __future__ import annotations

import glob
import logging
from argparse import Namespace
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from pathlib import Path
from typing import Any

from thetahat.cli.output import note
from thetahat.cli.sheet import Named
from thetahat.cli.sources import Dialect
from thetahat.spec.errors import DataError, ModelError, listing, unknown

_SUFFIXES = (".parquet", ".parq", ".pq")
_CONNECT_SECONDS = 5
_DEPENDENT = ("states", "arma", "garch", "local_level", "group")


class Folder(Named):
    """A Dask frame, with the methods of a `Sheet` that a request needs. Columns keep their stored types."""

    def __init__(self, frame: Any, columns_by_file: dict[str, set[str]]) -> None:
        self._frame, self._columns_by_file = frame, columns_by_file
        self.names = list(map(str, frame.columns))

    def _absent(self, name: str) -> str:
        return unknown("column", name, self.names)

    def only_column(self, others: Collection[str]) -> str:
        taken = set(map(self.place, others))
        free = [place for place in range(len(self.names)) if place not in taken]
        if not free:
            raise DataError("The files have no column left to fit.")
        return self._only([place for place in free if self._frame.dtypes.iloc[place].kind in "iuf"] or free)

    def read(self, names: Sequence[str], as_labels: Collection[str] = (), groups: Collection[str] = ()) -> Any:
        """Those columns, under the names as they were typed."""
        stored = {name: self._frame.columns[self.place(name)] for name in names}
        for column in stored.values():
            lacking = [file for file, columns in self._columns_by_file.items() if column not in columns]
            if 0 < len(lacking) < len(self._columns_by_file):  # one that no file has comes from the subfolders' names
                raise DataError(f"There is no column {column!r} in {listing(lacking, 3)}.")
        frame = self._frame[list(dict.fromkeys(stored.values()))]
        respelt = {name: frame[column] for name, column in stored.items() if name != column}
        return frame.assign(**respelt)[list(stored)] if respelt else frame


def is_partitioned(options: Namespace) -> bool:
    return options.scheduler is not None or (options.file != "-" and Path(options.file).is_dir())


@contextmanager
def open_folder(options: Namespace) -> Iterator[Folder]:
    """Nothing is read until the fit asks for it, so the fit must run inside this block."""
    path = Path(options.file).resolve()  # workers have another working directory
    files = _parquet_files(options.file, path)
    _refuse_flags(options, path)
    try:
        import dask.dataframe as dd
        import distributed
        from pyarrow import ArrowException
    except ImportError:
        raise ModelError('A folder or --scheduler needs Dask. Install it: pip install "thetahat[dask]"') from None
    columns_by_file = {file: _columns_in(file) for file in files}
    with nullcontext() if options.scheduler is None else _connect(options.scheduler):
        try:
            yield Folder(dd.read_parquet(list(map(glob.escape, files))), columns_by_file)
        except ArrowException as error:
            raise DataError(f"The files cannot be read: {str(error).splitlines()[0]}") from None
        except distributed.KilledWorker:
            raise DataError("Workers keep dying on one partition. Give them more memory, or smaller files.") from None
        except CancelledError:
            raise ConnectionError("The scheduler stopped before the fit was done.") from None


def _parquet_files(typed: str, path: Path) -> list[str]:
    if typed != "-" and path.is_dir():
        # Writers keep their checksums and unfinished parts under names that begin with a point or an underscore.
        files = sorted(
            str(file)
            for file in path.rglob("*")
            if file.suffix in _SUFFIXES
            and file.is_file()
            and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
        )
        if not files:
            raise DataError(f"The directory {typed} has no Parquet files, named *.parquet, *.parq or *.pq.")
        return files
    if typed != "-" and (path.is_file() or not path.exists()):
        with open(typed, "rb") as stream:
            if stream.read(4) == b"PAR1":
                return [str(path)]
    raise ModelError("--scheduler is for a Parquet file or a folder of them. Leave it out for any other input.")


def _columns_in(file: str) -> set[str]:
    """Only the footer is read. Dask would meet a broken file in mid-fit, and not say which it was."""
    from pyarrow import ArrowException, parquet

    try:
        return set(parquet.read_schema(file).names)
    except ArrowException as error:
        raise DataError(f"{file} cannot be read: {str(error).splitlines()[0]}") from None


def _refuse_flags(options: Namespace, path: Path) -> None:
    def given(names: Sequence[str]) -> list[str]:
        values = {name: getattr(options, name) for name in names}
        return [
            f"--{name.replace('_', '-')}" for name, value in values.items() if not (value is None or value is False)
        ]

    if flags := given(_DEPENDENT):
        raise ModelError(f"{flags[0]} ties rows together, so it needs them in one file, with no --scheduler.")
    if flags := given([field.name for field in fields(Dialect)]):
        raise ModelError(f"Parquet files can be read in only one way, so leave out {listing(flags)}.")
    if options.family is None and options.components is None:
        raise ModelError("A folder or --scheduler needs --family. To rank the families, fit one of the files alone.")
    if options.out is not None:
        out = Path(options.out).expanduser().resolve()
        if out.suffix in _SUFFIXES and out.is_relative_to(path):
            raise ModelError(f"{options.out} would become part of the input. Write it outside the folder.")


async def _greet(address: str) -> None:
    """A client would wait for ever on a port that accepts the connection and then says nothing."""
    import asyncio

    from distributed import Security
    from distributed.comm import connect

    greeting = connect(address, _CONNECT_SECONDS, **Security().get_connection_args("client"))
    await (await asyncio.wait_for(greeting, _CONNECT_SECONDS)).close()


@contextmanager
def _connect(address: str) -> Iterator[None]:
    log = logging.getLogger("distributed.client")
    level = log.level
    log.setLevel(logging.CRITICAL)  # it logs tracebacks for failures that the command reports in a line
    try:
        with _client(address) as client:
            if not client.nthreads():  # an adaptive cluster starts them only when there is work
                note("The scheduler has no workers yet. The fit waits for one.")
            yield
    finally:
        log.setLevel(level)


def _client(address: str) -> Any:
    import asyncio

    from distributed import Client

    if not address.strip():  # for which Dask would start a cluster of its own
        raise ModelError("--scheduler needs an address, such as tcp://HOST:8786.")
    try:
        asyncio.run(_greet(address))
        return Client(address, timeout=_CONNECT_SECONDS)
    except (TimeoutError, OSError):
        raise ConnectionError(f"No Dask scheduler answered at {address} within {_CONNECT_SECONDS} seconds.") from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise ModelError(f"--scheduler needs an address such as tcp://HOST:8786, not {address!r}: {error}") from None
