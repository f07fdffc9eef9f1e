"""What a model of a series says: given a state that sums up the past, the distribution of the next row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from thetahat.dependence.dependence import Dependence
from thetahat.engine.graph import Expr, lift, substitute
from thetahat.families import agreement
from thetahat.families.continuous.normal import Normal
from thetahat.families.custom import UsersOwn
from thetahat.families.description import Params, Traits
from thetahat.families.family import Family
from thetahat.families.function import arguments_of, keywords, trial_values
from thetahat.spec.calls import Call, code, storable
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Value

# Gives a row's log-likelihood, censored or not, under a family at some parameters.
Judge = Callable[[Family, Params], Value]


class Series(Dependence):
    """The rows are in time order. A row with a missing value is a gap, at which the input "observed" is 0."""

    traits = Traits(dependence="the order of the rows in a series")
    row_family: Family = Normal()
    conditions_on_first = False  # whether the first row only starts the series off

    def initial(self, p: Params) -> Sequence[Value]:
        raise NotImplementedError

    def average(self, y: Value, p: Params) -> Value:
        """An expression whose mean over the whole series `initial` reads as the input "average", if it needs one."""
        return None

    def conditional(self, state: Sequence[Value], p: Params) -> Params:
        """The parameters of `row_family` for the next row."""
        raise NotImplementedError

    def advance(self, state: Sequence[Value], y: Value, p: Params, judge: Judge) -> Sequence[Value]:
        """The state after a row."""
        raise NotImplementedError

    def term(self, state: Sequence[Value], y: Value, p: Params, judge: Judge) -> Value:
        """An observed row's log-likelihood, given those before it."""
        return judge(self.row_family, self.conditional(state, p))

    def stationary(self, p: Params) -> Params:
        """The parameters of `row_family` for a row about whose past nothing is known."""
        raise ModelError(f"{self.name} has no long-run distribution to describe. Use fit.forecast().")

    def for_censoring(self, open_ended: bool) -> Self:
        raise ModelError(f"{self.name} does not take a censored response.")


class Lagged(Series):
    """A model with two numbers of lags."""

    orders: tuple[int, int]

    @property
    def structure(self) -> object:
        return type(self), self.orders

    def __repr__(self) -> str:
        return super().__repr__().replace("(", f"({self.orders[0]}, {self.orders[1]}{', ' * bool(self.given)}", 1)


class _Graphs(NamedTuple):
    start: tuple[Expr, ...]
    step: tuple[Expr, ...]
    term: Expr


class Recursion(Series, UsersOwn):
    """A user's model of a series."""

    traits = Series.traits._replace(complete=False, drawable=False, multimodal=True, has_starts=False)

    def __init__(self, step: Callable[..., Any], start: Any) -> None:
        data, self.parameters = arguments_of(step)
        self._name = getattr(step, "__name__", "Recursion").strip("<>")
        if len(data) < 2 or not self.parameters:
            raise ModelError(
                f"Write {self._name}(state, y, *, a, b): the state, the response, any columns, then parameters."
            )
        self.domains = {name: parameter.domain for name, parameter in self.parameters.items()}
        self.required, self.written = data[2:], code(step, "model")
        self.given = {column: column for column in self.required}
        self._source: tuple[Callable[..., Any], Any] | None = step, start

    _graphs: _Graphs

    def traced(self) -> Self:
        other = super().traced()
        if self._source is None:
            return other
        (step, start), other, trial = self._source, other.with_given(other.given), trial_values(self.parameters)
        data = {"y": agreement.response()} | {f"={name}": agreement.column(self.given[name]) for name in self.required}

        single = True

        def starts(value: Callable[[str], Any]) -> Sequence[Any]:
            nonlocal single
            made = agreement.called(start, **keywords(self.domains, value, "=")) if callable(start) else start
            single = not isinstance(made, (list, tuple))
            return [made] if single else made

        def steps(value: Callable[[str], Any]) -> Sequence[Any]:
            state = list(map(value, states))
            parameters = keywords(self.domains, value, "=")
            made = agreement.called(step, state[0] if single else state, *map(value, data), **parameters)
            if not (isinstance(made, tuple) and len(made) == 2) or not (
                single or (isinstance(made[0], (list, tuple)) and len(made[0]) == len(states))
            ):
                raise ModelError(
                    f"{self._name} must return the next state, shaped like start=, and the row's log-density."
                )
            return made if single else [*made[0], made[1]]

        before = agreement.trace(start, starts, {}, trial)
        # A state that starts as True or False is a condition, and any other a float.
        flags = [isinstance(each, bool) for each in ([start] if single or callable(start) else start)] * len(before)
        states = {f"s{k}": np.True_ if flags[k] else np.float64(k + 2) for k in range(len(before))}
        *after, term = agreement.trace(step, steps, data, lambda name: states.get(name) or trial(name), by_row=True)
        other._graphs = _Graphs(tuple(before), tuple(after), term)
        other._source = None
        return other

    @property
    def structure(self) -> object:
        return self._graphs, tuple(self.domains.items()), self.required

    def _at(self, graphs: Sequence[Expr], state: Sequence[Value], y: Value, p: Params) -> list[Expr]:
        inputs = {f"={name}": value for name, value in p.items()} | {f"s{k}": value for k, value in enumerate(state)}
        return substitute(graphs, inputs | {"y": lift(y)})

    def initial(self, p: Params) -> Sequence[Value]:
        return self._at(self._graphs.start, (), 0, p)

    def conditional(self, state: Sequence[Value], p: Params) -> Params:
        raise ModelError(f"{self.name} gives only a log-density, so it has no forecasts, residuals or simulation.")

    def advance(self, state: Sequence[Value], y: Value, p: Params, judge: Judge) -> Sequence[Value]:
        return self._at(self._graphs.step, state, y, p)

    def term(self, state: Sequence[Value], y: Value, p: Params, judge: Judge) -> Value:
        return self._at([self._graphs.term], state, y, p)[0]


@storable
def recursion(*, start: Any) -> Callable[[Callable[..., Any]], Recursion]:
    """Makes a model of a series from a function `(state, y, *columns, *, parameters) -> (next state, log-density)`.

    The log-density is that of the row given the rows before it. `start` is the state before the first row: a number,
    a tuple of numbers, or a function of the parameters that returns either.
    """

    def make(step: Callable[..., Any]) -> Recursion:
        made = Recursion(step, start)
        made.made_by = Call(Call("recursion", (), {"start": start}), (step,))
        return made

    return make
