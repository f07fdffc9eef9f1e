"""`th.recursion`: a model of a series that a user writes as a function for one row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple, Self

import numpy as np

from thetahat.dependence.series import RowLikelihood, Series
from thetahat.engine.graph import Expr, lift, substitute, symbol, where
from thetahat.families import agreement
from thetahat.families.custom import UsersOwn
from thetahat.families.description import Boundaries, Params
from thetahat.families.discrete.labelled import Labelled
from thetahat.families.family import Family
from thetahat.families.function import arguments_of, keywords, trial_values
from thetahat.families.specification import ordering
from thetahat.families.vector import VectorFamily
from thetahat.families.whole_line import log_density_anywhere
from thetahat.spec.calls import Call, Origin, code, storable
from thetahat.spec.errors import ModelError, listing
from thetahat.spec.types import Value


class _Graphs(NamedTuple):
    start: tuple[Expr, ...]
    step: tuple[Expr, ...]
    row: tuple[Expr, ...]  # the log-density, or each parameter of the row's family


class Recursion(Series, UsersOwn):
    """A user's model of a series."""

    traits = Series.traits._replace(complete=False, drawable=False, multimodal=True, has_starts=False)
    gaps_are_exact = gaps_keep_moments = False
    _graphs: _Graphs
    _gives_family = False

    def __init__(self, step: Callable[..., Any], start: Any) -> None:
        data, self.parameters = arguments_of(step)
        self._name = getattr(step, "__name__", "Recursion").strip("<>")
        if len(data) < 2 or not self.parameters:
            raise ModelError(
                f"Write {self._name}(state, y, *, a, b): the state, the response, any columns, then parameters."
            )
        self.domains = {name: parameter.domain for name, parameter in self.parameters.items()}
        self.required = data[2:]
        self.given = {column: column for column in self.required}
        self._source: tuple[Callable[..., Any], Any] | None = step, start

    def traced(self) -> Self:
        other = super().traced()
        if self._source is None:
            return other
        (step, start), other, trial = self._source, other.with_given(other.given), trial_values(self.parameters)
        data = {"y": agreement.response()} | {f"={name}": agreement.column(self.given[name]) for name in self.required}
        single, families = True, list[Family]()

        def starts(value: Callable[[str], Any]) -> Sequence[Any]:
            nonlocal single
            parameters = keywords(self.domains, value, "=")
            made = agreement.called(start, **parameters) if callable(start) else start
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
                    f"{self._name} must return the next state, shaped like start=, and the row's family or log-density."
                )
            after, row = [made[0]] if single else made[0], made[1]
            if not isinstance(row, Family):
                return [*after, row]
            families.append(row)
            return [*after, *self._parameters_of(row)]

        before = agreement.trace(start, starts, {}, trial)
        # A state that starts as True or False is a condition, and any other a float.
        flags = [isinstance(each, bool) for each in ([start] if single or callable(start) else start)] * len(before)
        states = {f"s{k}": np.True_ if flags[k] else np.float64(k + 2) for k in range(len(before))}
        made = agreement.trace(step, steps, data, lambda name: states.get(name) or trial(name), by_row=True)
        other._graphs = _Graphs(tuple(before), tuple(made[: len(before)]), tuple(made[len(before) :]))
        other._source = None
        if families:
            other._adopt(families[0])
        return other

    def _parameters_of(self, family: Family) -> list[Any]:
        if isinstance(family, VectorFamily) or isinstance(family.innermost, Labelled):
            raise ModelError(f"{self._name} must return a family of single numbers, not {family.name}.")
        names = (*family.domains, *family.required)
        if absent := [name for name in names if isinstance(family.given.get(name), (type(None), str))]:
            raise ModelError(
                f"{self._name} returns {family.name} without a value for {listing(absent)}. "
                "To estimate one, add it to the function's own parameters and pass it on."
            )
        return [family.given[name] for name in names]

    def _adopt(self, family: Family) -> None:
        if any("y" in graph.inputs for graph in self._graphs.row):
            raise ModelError(
                f"The family that {self._name} returns is the row's distribution before it is seen, so its "
                "parameters cannot use the row's own value. Use the state that came in, and not the next one."
            )
        self.row_family, self._gives_family = family.traced().with_given({}), True
        traits = self.row_family.traits
        self.traits = self.traits._replace(
            discrete=traits.discrete,
            mass_at_zero=traits.mass_at_zero,
            complete=traits.complete,
            drawable=traits.complete,
        )

    @property
    def structure(self) -> object:
        return self._graphs, tuple(self.domains.items()), self.required, self.row_family.structure, self._gives_family

    def _at(self, graphs: Sequence[Expr], state: Sequence[Value], y: Value, p: Params) -> list[Expr]:
        inputs = {f"={name}": value for name, value in p.items()} | {f"s{k}": value for k, value in enumerate(state)}
        return substitute(graphs, inputs | {"y": lift(y)})

    def initial(self, p: Params) -> Sequence[Value]:
        return self._at(self._graphs.start, (), 0, p)

    def conditional(self, state: Sequence[Value], p: Params) -> Params:
        if not self._gives_family:
            raise ModelError(
                f"{self.name} gives only a log-density, so it has no forecasts, residuals or simulation. "
                "Return a family, such as th.Poisson(rate=rate), in its place."
            )
        names = (*self.row_family.domains, *self.row_family.required)
        return Params(zip(names, self._at(self._graphs.row, state, 0, p)))

    def boundaries(self, y: Value, p: Params) -> Boundaries:
        """The ranges that the data can be checked against before the fit."""
        found = self.row_family.boundaries(y, self.conditional((), p)).ranges if self._gives_family else []
        ranges = [
            (low if lift(low).op == "const" else -inf, high if lift(high).op == "const" else inf, closed)
            for low, high, closed in found
        ]
        return Boundaries(ranges)

    def term(self, state: Sequence[Value], y: Value, p: Params, loglik_under: RowLikelihood) -> Value:
        if not self._gives_family:
            return self._at(self._graphs.row, state, y, p)[0]
        family, parameters = self.row_family, self.conditional(state, p)
        allowed = lift(ordering(family, parameters)[0])
        for name, domain in family.domains.items():
            allowed &= (parameters[name] >= domain.low) & (parameters[name] <= domain.high)
        return where(allowed, log_density_anywhere(family, y, parameters), -inf)

    def advance(self, state: Sequence[Value], y: Value, p: Params, loglik_under: RowLikelihood) -> Sequence[Value]:
        after = self._at(self._graphs.step, state, y, p)
        if not self.traits.complete:
            return after
        share, *values = _two_point_rule(self.row_family, self.conditional(state, p))
        below, above = (self._at(self._graphs.step, state, value, p) for value in values)
        return [
            where(symbol("observed"), own, low if low is high else share * low + (1 - share) * high)
            for own, low, high in zip(after, below, above)
        ]


def _two_point_rule(family: Family, p: Params) -> tuple[Value, Value, Value]:
    """Two values inside the support with the family's mean and variance, after the probability of the lower.

    In a gap they give the state's expectation, exactly if the step is linear in y and y**2.
    """
    (mean, variance), (low, high) = family.moments(p), map(lift, family.support(p))
    squeeze = [1 if end is lift(side) else 1 + variance / (mean - end) ** 2 for end, side in ((low, -inf), (high, inf))]
    odds = squeeze[0] / squeeze[1]
    values = [mean - np.sqrt(variance / odds), mean + np.sqrt(variance * odds)]
    if family.traits.discrete:  # those of a Bernoulli are 0 and 1, which a step may test for
        values = [where(abs(own - np.floor(own + 0.5)) < 1e-12, np.floor(own + 0.5), own) for own in values]
    return odds / (1 + odds), values[0], values[1]


@storable
def recursion(*, start: Any) -> Callable[[Callable[..., Any]], Recursion]:
    """Makes a model of a series from a function `(state, y, *columns, *, parameters) -> (next state, family)`.

    The family, such as `th.Poisson(rate=state)`, is that of the row given the rows before it. A log-density may take
    its place, but then there are no forecasts, checks or gaps. `start` is the state before the first row: a number,
    a tuple of numbers, or a function of the parameters that returns either.
    """

    def make(step: Callable[..., Any]) -> Recursion:
        made = Recursion(step, start)
        made.origin = Origin(Call(Call("recursion", (), {"start": start}), (step,)), code(step, "model"))
        return made

    return make
