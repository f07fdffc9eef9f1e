"""`th.Curve`: a function as a parameter, whose own parameters take any form."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

from thetahat.spec.calls import arguments, storable
from thetahat.spec.errors import ModelError
from thetahat.spec.parameters import Linear, Param


@storable
class Curve:
    """A function as a parameter, whose own parameters take formulas, as in `Curve(f, top="~ drug + (1 | patient)")`.

    Each keyword gives one of the function's parameters a formula, a number, a column, a `Param` or another function.
    The link follows the parameter's annotation, as in `rate: th.Positive`. The others are estimated as single numbers.
    """

    def __init__(self, function: Callable[..., Any], /, **given: Any) -> None:
        if not callable(function) or isinstance(function, (type, Curve)):
            raise ModelError(f"A Curve takes a function such as lambda x, *, top, rate: ..., not {function!r:.60}.")
        self.function, self.given = function, dict[str, Any]()
        for name, value in given.items():
            if not (value is None or callable(value) or isinstance(value, (str, Real, Linear, Param))):
                raise ModelError(f"In a Curve, {name} must be a formula, a number, a column's name or a function.")
            if value is not None:
                self.given[name] = Linear(value) if isinstance(value, str) and "~" in value else value

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.function(*args, **options)

    @property
    def written(self) -> str:
        given: dict[str, Any] = {
            name: own.formula if isinstance(own, Linear) and not own.link else own for name, own in self.given.items()
        }
        return f"th.Curve({arguments(self.function, **given)})"

    def __repr__(self) -> str:
        return self.written.removeprefix("th.")
