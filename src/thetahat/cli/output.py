"""What every subcommand shares in saying things."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

from thetahat.spec.errors import ModelError
from thetahat.tables.files.writing import Records, encoder
from thetahat.views.numbers import strict
from thetahat.views.saving import write_whole

# The library's messages suggest Python. Here the same things are flags.
_AS_FLAGS = {
    "use th.censored; if they are real, th.ZeroInflated": "use --lower and --upper; if they are real, --zero-inflated",
    "give each its own sigma=; for a survey use sampling_weights=": "give each its own with --fix sigma=COLUMN",
    "fit.save() or --save": "--save",
    "start=": "--start NAME=VALUE",
    "th.Mixture(th.Normal(), k=2)": "--family normal --components 2",
    "th.Mixture(th.Poisson(), k=2)": "--family poisson --components 2",
    "fit.robust(lags=), or a model of a series such as th.ARMA or th.HiddenMarkov": "--arma 1 0 or --states 2",
    "params and conf_int() have them all": "--out writes them all",
    'fit.survival(times, at=), fit.ratios() or fit.predict(what="hazard")': "--ratios, or predict with --what hazard",
    "check() needs": "a check needs",
}


def as_flags(text: str) -> str:
    for python, flags in _AS_FLAGS.items():
        text = text.replace(python, flags)
    return text


def note(message: str) -> None:
    """Standard output is kept for results. A file's own text must not drive the terminal."""
    shown = "".join(sign if sign.isprintable() or sign == "\n" else repr(sign)[1:-1] for sign in message)
    print(f"thetahat: {shown}", file=sys.stderr)


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(strict(document), indent=2, allow_nan=False))


def write_table(name: str, table: Records) -> None:
    if not table:
        raise ModelError("Every parameter is given, so there is no table to write.")
    note(f"Wrote {write_whole(name, encoder(name)(table))}.")


def check_targets(source: str | None, *targets: str | None) -> None:
    """Refuses, before any work, a file that cannot or must not be written."""
    paths = [Path(target).expanduser() for target in targets if target is not None]
    if len({path.resolve() for path in paths}) < len(paths):
        raise ModelError("Two of the results would go to the same file.")
    for path in paths:
        if path.is_dir() or not path.parent.is_dir():
            raise ModelError(f"{path} cannot be written: {'it is a folder' if path.is_dir() else 'no such folder'}.")
        if source and path.exists() and _is_input(path, source):
            raise ModelError(f"{path} is the input. Write the result to another file.")


def _is_input(path: Path, source: str) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()) if source == "-" else os.stat(source))
    except OSError:  # reading it will say what is wrong
        return False
