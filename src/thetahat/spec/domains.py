"""The sets of values that a parameter may take."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, get_args

from thetahat.spec.errors import ModelError


@dataclass(frozen=True)
class Between:
    """The domain of a parameter that lies between `low` and `high`; either may be infinite."""

    low: float
    high: float

    def __post_init__(self) -> None:
        try:
            object.__setattr__(self, "low", float(self.low))
            object.__setattr__(self, "high", float(self.high))
        except (TypeError, ValueError):
            raise ModelError(f"The ends of a domain must be numbers, not {self.low!r} and {self.high!r}.") from None
        if not self.low < self.high:
            raise ModelError(f"A domain needs low < high, but low is {self.low:g} and high is {self.high:g}.")

    def __and__(self, other: "Between") -> "Between":
        return Between(max(self.low, other.low), min(self.high, other.high))

    def __str__(self) -> str:
        if self.high == math.inf:
            return {-math.inf: "a finite number", 0: "positive"}.get(self.low, f"above {self.low:g}")
        return f"below {self.high:g}" if self.low == -math.inf else f"between {self.low:g} and {self.high:g}"


REAL = Between(-math.inf, math.inf)
POSITIVE = Between(0, math.inf)
PROBABILITY = Between(0, 1)

# Annotated, so that a type checker reads a user's `a: th.Positive` as a float.
Real: TypeAlias = Annotated[float, REAL]
Positive: TypeAlias = Annotated[float, POSITIVE]
Probability: TypeAlias = Annotated[float, PROBABILITY]


def domain_of(annotation: Any) -> Between:
    """The domain that an annotation names; any other annotation means the real line."""
    return next((part for part in (annotation, *get_args(annotation)) if isinstance(part, Between)), REAL)
