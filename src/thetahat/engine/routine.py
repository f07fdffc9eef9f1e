"""Routines: functions written in the graph's own language, compiled once and called from any kernel.

A routine may loop. A call names the partial derivative that it wants, and the routine works out all that are asked
of it in one pass, by carrying the derivatives of its state along with the state.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from thetahat.engine.derivative import differentiate
from thetahat.engine.graph import ONE, ZERO, Expr, lift, node, symbol
from thetahat.spec.types import Value

Orders = tuple[int, ...]  # the arguments to differentiate by, sorted; () is the value


class Loop(NamedTuple):
    """What a looping body returns. The step runs at least once.

    `step(*state)` gives the next state and whether to go round again; `result(*state)` reads the last state.
    With `settle`, the loop also ends once the first state and its derivatives have stopped changing.
    """

    start: Sequence[Value]
    step: Callable[..., tuple[Sequence[Value], Value]]
    result: Callable[..., Value]
    settle: bool = False


class Body(NamedTuple):
    """A traced body. Inputs are the arguments `a0`, `a1`, ... and the states `s0`, `s1`, ..."""

    arity: int
    guarded: bool
    result: Expr
    start: tuple[Expr, ...] = ()
    step: tuple[Expr, ...] = ()
    again: Expr = ZERO
    settle: bool = False


class Plan(NamedTuple):
    """A body extended to the derivatives wanted: each state's start and step, and the results."""

    states: dict[str, tuple[Expr, Expr]]
    again: Expr
    results: list[Expr]


def _trace(function: Callable[..., Any], arity: int, guarded: bool) -> Body:
    made = function(*(symbol(f"a{index}") for index in range(guarded, arity)))
    if not isinstance(made, Loop):
        return Body(arity, guarded, lift(made))
    state = [symbol(f"s{index}") for index in range(len(made.start))]
    step, again = made.step(*state)
    start = tuple(map(lift, made.start))
    return Body(arity, guarded, lift(made.result(*state)), start, tuple(map(lift, step)), lift(again), made.settle)


class Routine:
    """A function of traced values.

    `partials(result, *args)` gives first derivatives, where a rule is better than differentiating the body. An
    `inline` routine needs them. A `guarded` routine takes a condition before its arguments and is skipped for a
    vector of rows where that is false throughout; its result is then meaningless. `cheap` marks one that costs less
    to repeat than to store.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        arity: int | None = None,
        partials: Callable[..., Sequence[Value]] | None = None,
        inline: bool = False,
        guarded: bool = False,
        cheap: bool = False,
    ) -> None:
        self.function, self.partials, self.inline, self.guarded, self.cheap = function, partials, inline, guarded, cheap
        self.arity = (function.__code__.co_argcount if arity is None else arity) + guarded
        # Exact rewritings of this routine's result, by what is applied to it: "log", "complement", "reciprocal".
        self.identities: dict[str, Callable[..., Value]] = {}
        # Tried first on every call; None from it means that the call stands.
        self.shortcut: Callable[..., Value] | None = None
        self.name: str | None = None

    @cached_property
    def body(self) -> Body:
        return _trace(self.function, self.arity, self.guarded)

    def __call__(self, *args: Value) -> Value:
        return self.partial((), [lift(arg) for arg in args])

    def partial(self, orders: Orders, args: Sequence[Expr]) -> Expr:
        simpler = self.shortcut(*args) if self.shortcut and not orders else None
        return node("call", tuple(args), (self, orders)) if simpler is None else lift(simpler)

    def identity(self, applied: str, call: Expr) -> Value:
        rule = self.identities.get(applied)
        return rule(*call.args) if rule and not call.data[1] else None

    def chain(self, call: Expr, slopes: Sequence[Value]) -> Value:
        partials: Sequence[Value]
        if self.partials:
            partials = self.partials(call, *call.args)
        else:
            partials = [self.partial(tuple(sorted((*call.data[1], k))), call.args) for k in range(self.arity)]
        return sum((partials[k] * slopes[k] for k in range(self.guarded, self.arity)), ZERO)

    def __reduce__(self) -> tuple[Any, ...]:
        return (_named, (self.name,)) if self.name else (_with_body, (self.body,))


library: dict[str, Routine] = {}
_enclosed: WeakValueDictionary[Body, Routine] = WeakValueDictionary()


def _named(name: str) -> Routine:
    return library[name]


def _with_body(body: Body) -> Routine:
    made = Routine(_with_body, arity=body.arity - body.guarded, guarded=body.guarded)
    made.body = body
    return _enclosed.setdefault(body, made)


def routine(name: str | None = None, **options: Any) -> Callable[[Callable[..., Any]], Routine]:
    """Declares one of the engine's own routines. It is traced on first use and pickled by name."""

    def declare(function: Callable[..., Any]) -> Routine:
        made = Routine(function, **options)
        made.name = name or function.__name__
        library[made.name] = made
        return made

    return declare


def enclose(function: Callable[..., Any], arity: int, *, guarded: bool = False) -> Routine:
    """A routine made on the fly. It must reach every traced value through its arguments."""
    return _with_body(_trace(function, arity + guarded, guarded))


def plan(body: Body, wanted: Sequence[Orders]) -> Plan:
    """Extends a body so that one run gives every derivative in `wanted`."""
    moved = {k: _states_moved_by(body, k) for orders in wanted for k in orders}
    keys: dict[str, tuple[int, Orders]] = {f"s{index}": (index, ()) for index in range(len(body.start))}

    done: dict[int, dict[Expr, Expr]] = {k: {} for k in moved}

    def derive(root: Expr, k: int) -> Expr:
        seeds = {f"a{k}": ONE}
        for name in root.inputs & keys.keys():
            index, orders = keys[name]
            if index in moved[k]:
                higher = tuple(sorted((*orders, k)))
                keys[f"s{index}{higher}"] = index, higher
                seeds[name] = symbol(f"s{index}{higher}")
        return differentiate([root], seeds, done[k])[0]

    results = [reduce(derive, orders, body.result) for orders in wanted]
    states: dict[str, tuple[Expr, Expr]] = {}
    pending = sorted(body.again.inputs.union(*(result.inputs for result in results)))
    while pending:
        name = pending.pop()
        if name in keys and name not in states:
            index, orders = keys[name]
            states[name] = reduce(derive, orders, body.start[index]), reduce(derive, orders, body.step[index])
            pending += sorted(states[name][1].inputs)
    again: Value = body.again
    if body.settle:
        changes = [(step, symbol(name)) for name, (_, step) in states.items() if keys[name][0] == 0]
        again &= reduce(lambda a, b: a | b, (abs(new - old) > 2e-16 * abs(new) for new, old in changes))
    return Plan(states, again, results)


def _states_moved_by(body: Body, k: int) -> set[int]:
    moved: set[int] = set()
    while True:
        seeds = {f"a{k}": ONE} | {f"s{index}": symbol(f"d{index}") for index in moved}
        slopes = zip(differentiate(body.start, seeds), differentiate(body.step, seeds))
        found = {index for index, (start, step) in enumerate(slopes) if start is not ZERO or step is not ZERO}
        if found == moved:
            return moved
        moved = found
