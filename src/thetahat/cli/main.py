"""The `thetahat` command: runs a subcommand and turns every failure into a message and an exit code."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence

from thetahat.cli.arguments import parse
from thetahat.cli.commands import COMMANDS
from thetahat.cli.output import as_flags, note
from thetahat.spec.errors import EstimationError, ThetahatError

UNEXPECTED, BAD_INPUT, NO_ESTIMATE, INTERRUPTED, CLOSED_PIPE = 1, 2, 3, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a label must not be lost to the terminal's encoding
    if arguments is None:  # the process is ours, and collecting its objects as it ends takes longer than a fit
        atexit.register(gc.freeze)
    options = parse(sys.argv[1:] if arguments is None else arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *args, **options: note(as_flags(str(message)))
            COMMANDS[options.command](options)
        sys.stdout.flush()
    except EstimationError as error:
        return _fail(f"no estimate: {error}", NO_ESTIMATE)
    except ThetahatError as error:
        return _fail(str(error), BAD_INPUT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return CLOSED_PIPE
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error), BAD_INPUT)
    except KeyboardInterrupt:
        return _fail("interrupted.", INTERRUPTED)
    except Exception as error:
        if os.environ.get("THETAHAT_TRACEBACK"):
            raise
        return _fail(f"unexpected {type(error).__name__}: {error}. THETAHAT_TRACEBACK=1 shows where.", UNEXPECTED)
    return 0


def _fail(message: str, code: int) -> int:
    note(as_flags(message))
    return code
