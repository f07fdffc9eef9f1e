"""The ways to say how a family's parameter is estimated."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Real

from thetahat.spec.domains import Between
from thetahat.spec.errors import ModelError, unknown

LINKS = ("identity", "log", "logit", "probit", "cloglog")


@dataclass(frozen=True)
class Param:
    """An estimated parameter with its own name, start or bounds. Equal names are one parameter."""

    name: str | None = None
    _: KW_ONLY
    start: float | None = None
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        if self.name is not None and not (isinstance(self.name, str) and self.name):
            raise ModelError(f"A parameter's name must be text, not {self.name!r}.")
        domain = self.domain
        if self.start is not None and not (isinstance(self.start, Real) and domain.low <= self.start <= domain.high):
            raise ModelError(f"The start of {self.name or 'a parameter'} must be {domain}, not {self.start!r}.")

    @property
    def domain(self) -> Between:
        """The range between `low` and `high`."""
        return Between(-math.inf if self.low is None else self.low, math.inf if self.high is None else self.high)


@dataclass(frozen=True)
class Linear:
    """A linear predictor, such as `"~ age + sex"`. The link follows the parameter's domain unless one is named."""

    formula: str
    link: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str):
            raise ModelError(f"A formula must be text such as '~ x', not {self.formula!r}.")
        if self.link is not None and self.link not in LINKS:
            raise ModelError(unknown("link", self.link, LINKS))


@dataclass(frozen=True)
class Ridge:
    """A penalty of strength / 2 times the sum of the squared coefficients. Intercepts are left free."""

    strength: float = 1.0

    def __post_init__(self) -> None:
        if not (isinstance(self.strength, Real) and 0 < self.strength < math.inf):
            raise ModelError(f"The strength of a ridge penalty must be a positive number, not {self.strength!r}.")
