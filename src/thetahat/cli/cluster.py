"""A fit to a folder of Parquet files, on this machine's threads or on a Dask cluster."""

from __future__ import annotations

import logging
from argparse import Namespace
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from thetahat.cli.output import note
from thetahat.spec.errors import DataError, ModelError, listing
from thetahat.tables.files.named import Dialect
from thetahat.tables.files.opening import starts_with
from thetahat.tables.files.parquet import SUFFIXES, Folder, files_in, reading

_CONNECT_SECONDS = 5
_DEPENDENT = ("states", "arma", "arima", "garch", "local_level", "structural", "group")


@contextmanager
def open_folder(options: Namespace) -> Iterator[Folder]:
    """Nothing is read until the fit asks for it, so the fit must run inside this block."""
    path = Path(options.file).resolve()  # workers have another working directory
    files = _parquet_files(options.file, path)
    _refuse_flags(options, path)
    try:
        import dask.dataframe  # noqa: F401
        import distributed
    except ImportError:
        raise ModelError('A folder or --scheduler needs Dask. Install it: pip install "thetahat[dask]"') from None
    with nullcontext() if options.scheduler is None else _connect(options.scheduler), reading("The files"):
        try:
            yield Folder(files)
        except distributed.KilledWorker:
            raise DataError("Workers keep dying on one partition. Give them more memory, or smaller files.") from None
        except CancelledError:
            raise ConnectionError("The scheduler stopped before the fit was done.") from None


def _parquet_files(typed: str, path: Path) -> list[str]:
    if typed != "-" and path.is_dir():
        if not (files := files_in(path)):
            raise DataError(f"The directory {typed} has no Parquet files, named *.parquet, *.parq or *.pq.")
        return files
    if typed != "-" and (path.is_file() or not path.exists()) and starts_with(Path(typed), b"PAR1"):
        return [str(path)]
    raise ModelError("--scheduler is for a Parquet file or a folder of them. Leave it out for any other input.")


def _refuse_flags(options: Namespace, path: Path) -> None:
    def given(names: Sequence[str]) -> list[str]:
        values = {name: getattr(options, name) for name in names}
        return [
            f"--{name.replace('_', '-')}" for name, value in values.items() if not (value is None or value is False)
        ]

    if flags := given(_DEPENDENT):
        raise ModelError(f"{flags[0]} ties rows together, so it needs them in one file, with no --scheduler.")
    if flags := given(Dialect._fields):
        raise ModelError(f"Parquet files can be read in only one way, so leave out {listing(flags)}.")
    if options.family is None and options.components is None:
        raise ModelError("A folder or --scheduler needs --family. To rank the families, fit one of the files alone.")
    if options.out is not None:
        out = Path(options.out).expanduser().resolve()
        if out.suffix in SUFFIXES and out.is_relative_to(path):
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
