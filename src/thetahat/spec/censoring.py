"""How a user says that a response is censored."""

from dataclasses import dataclass
from typing import Any

from thetahat.spec.errors import ModelError


@dataclass(frozen=True, eq=False)
class Censored:
    """A censored response, as `censored` describes it."""

    time: Any
    event: Any
    lower: Any
    upper: Any


def censored(time: Any = None, /, *, event: Any = None, lower: Any = None, upper: Any = None) -> Censored:
    """A response that is only partly observed. Each argument is an array or a column name.

    `censored(time, event=)` is right censoring: the event is 1 where the time was observed and 0 where the true
    value is larger. `censored(lower=, upper=)` says that each value lies in (lower, upper]: an empty or infinite end
    is open, and equal ends are an exact value.
    """
    by_event = time is not None and event is not None and lower is None and upper is None
    by_ends = time is None and event is None and (lower is not None or upper is not None)
    if not (by_event or by_ends):
        raise ModelError("Write th.censored(time, event=...) or th.censored(lower=..., upper=...), and not a mix.")
    return Censored(time, event, lower, upper)
