"""The `thetahat` command: runs a subcommand and turns every failure into a message and an exit code."""

import io
import os
import sys
from collections.abc import Sequence

from thetahat.cli.arguments import parse
from thetahat.cli.commands import COMMANDS
from thetahat.cli.output import note
from thetahat.spec.errors import EstimationError, ThetahatError

UNEXPECTED, BAD_INPUT, NO_ESTIMATE, INTERRUPTED, CLOSED_PIPE = 1, 2, 3, 130, 141

# The library's messages suggest Python. Here the same things are flags.
_AS_FLAGS = {
    "use th.censored; if they are real, th.ZeroInflated": "use --lower and --upper; if they are real, --zero-inflated",
    "give each its own sigma=; for a survey use sampling_weights=": "give each its own with --fix sigma=COLUMN",
    "start=": "--start NAME=VALUE",
}


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a label must not be lost to the terminal's encoding
    options = parse(sys.argv[1:] if arguments is None else arguments)
    try:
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
    for python, flags in _AS_FLAGS.items():
        message = message.replace(python, flags)
    note(message)
    return code
