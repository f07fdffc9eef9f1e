"""Opens a file of any format, which its first bytes tell. Each format loads its library only when it is met."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from thetahat.spec.errors import DataError
from thetahat.tables.files.named import Dialect, Named

_REFUSED = {
    b"\xd0\xcf\x11\xe0": "The workbook is in the old .xls format or has a password. Save it as plain .xlsx or CSV.",
    (b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "The file is compressed, and not with gzip. Unpack it first.",
}


def starts_with(path: Path, signature: bytes | tuple[bytes, ...]) -> bool:
    with path.open("rb") as stream:
        return stream.read(8).startswith(signature)


@contextmanager
def open_file(name: str, dialect: Dialect, wanted: Collection[str], note: Callable[[str], None]) -> Iterator[Named]:
    """`name` may be - for standard input. `wanted` are names that the header is expected to hold."""
    with TemporaryDirectory() as scratch:
        path, folder = Path(name), Path(scratch)
        if name == "-" or not path.is_file():  # a pipe can be read only once
            path = folder / "input"
            with sys.stdin.buffer if name == "-" else open(name, "rb") as stream, path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        if starts_with(path, b"\x1f\x8b"):
            path = _unpacked(path, folder / "unpacked")
        for signature, reason in _REFUSED.items():
            if starts_with(path, signature):  # type: ignore[arg-type]
                raise DataError(reason)
        if starts_with(path, b"PAR1"):
            from thetahat.tables.files.parquet import Parquet

            yield Parquet(str(path))
            return
        from thetahat.tables.files.sheet import Sheet
        from thetahat.tables.files.text import open_text, rewritten

        if starts_with(path, b"PK\x03\x04"):
            from thetahat.tables.files.excel import excel_rows

            text = rewritten(excel_rows(path, dialect.sheet), folder)
        else:
            text = open_text(path, dialect, wanted, folder, note)
        with text.database:
            yield Sheet(text, dialect, wanted, note)


def _unpacked(path: Path, target: Path) -> Path:
    import gzip
    import zlib

    try:
        with gzip.open(path) as stream, target.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"The file cannot be unpacked: {error}") from None
    return target
