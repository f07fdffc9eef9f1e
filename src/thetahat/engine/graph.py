"""The expression graph. Equal expressions are one object, so identity is structure."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from thetahat.spec.errors import ModelError
from thetahat.spec.types import Value

MAX_NODES = 200_000
COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
CONDITIONS = COMPARISONS | {"and", "or", "not"}


def _operator(ufunc: str, reflected: bool = False) -> Callable[[Expr, Any], Any]:
    def apply(self: Expr, other: Any) -> Any:
        return Expr.rule(ufunc)(other, self) if reflected else Expr.rule(ufunc)(self, other)

    return apply


class Expr:
    """One node. The library's own formulas compute with it; a user's function is given a `Tracer`."""

    __slots__ = ("__weakref__", "args", "data", "inputs", "op")
    op: str
    args: tuple[Expr, ...]
    data: Any
    inputs: frozenset[str]

    # Set by `tracing`, which knows every NumPy name and sits above this module.
    rule: ClassVar[Callable[[str], Callable[..., Any]]]

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__ = __rand__ = _operator("logical_and")
    __or__ = __ror__ = _operator("logical_or")
    __xor__ = __rxor__ = _operator("logical_xor")
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise TypeError("a node of a graph is neither true nor false")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a node of a graph is not an array")

    def __neg__(self) -> Any:
        return build("neg", self)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return build("abs", self)

    def __invert__(self) -> Any:
        return build("not", self)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        return Expr.rule(ufunc.__name__)(*map(lift, args))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return Expr.rule(function.__name__)(*args, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        order = topological([self])
        place = {node: index for index, node in enumerate(order)}
        return _restore, ([(node.op, node.data, [place[arg] for arg in node.args]) for node in order],)

    def __repr__(self) -> str:
        return f"<traced {self.data if self.op in ('const', 'input') else self.op}>"


_interned: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()
_NO_INPUTS: frozenset[str] = frozenset()


def node(op: str, args: tuple[Expr, ...] = (), data: Any = None) -> Expr:
    """The one node with this structure, exactly as given."""
    key = (op, data.hex() if op == "const" else data, *map(id, args))
    found = _interned.get(key)
    if found is None:
        inputs = frozenset([data]) if op == "input" else _NO_INPUTS
        for arg in args:
            if not arg.inputs <= inputs:
                inputs = arg.inputs if inputs <= arg.inputs else inputs | arg.inputs
        found = Expr()
        found.op, found.args, found.data, found.inputs = op, args, data, inputs
        found = _interned.setdefault(key, found)
    return found


def _restore(steps: list[tuple[str, Any, list[int]]]) -> Expr:
    built: list[Expr] = []
    for op, data, args in steps:
        built.append(node(op, tuple(built[index] for index in args), data))
    return built[-1]


def const(value: float) -> Expr:
    return node("const", data=float(value))


def symbol(name: str) -> Value:
    """An input of the graph, bound to numbers when a kernel runs."""
    return node("input", data=name)


ZERO, ONE = const(0), const(1)


def lift(value: Value) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, (int, float)):
        return const(value)
    return Expr.rule("constant")(value)  # type: ignore[no-any-return]


_FOLD: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "hold": float,
    "linearised": float,
    "saturating": float,
}


def build(op: str, *values: Value) -> Value:
    """A node, simplified where that changes no finite result."""
    args = tuple(map(lift, values))
    a, b = args[0], args[-1]
    if op in _FOLD and a.op == "const" and b.op == "const":
        with np.errstate(all="ignore"):
            return const(_FOLD[op](*(np.float64(arg.data) for arg in args)) + 0.0)
    if op == "where":
        if a.op == "const" or args[1] is b:
            return args[1] if a.data else b
    elif op in ("neg", "abs"):
        if a.op == "neg":
            return a.args[0] if op == "neg" else build("abs", a.args[0])
    elif op in ("and", "or"):
        for known, other in ((a, b), (b, a)):
            if known.op == "const" and other.op in CONDITIONS:
                return other if bool(known.data) == (op == "and") else const(op == "or")
    elif op in ("add", "sub", "mul", "div") and (simpler := _simplify(op, a, b)) is not None:
        return simpler
    return node(op, args)


def _simplify(op: str, a: Expr, b: Expr) -> Value:
    if op in ("add", "sub"):
        if b.op == "const" and b.data == 0:
            return a
        if a.op == "const" and a.data == 0:
            return b if op == "add" else -b
        if b.op == "neg":
            return build("sub" if op == "add" else "add", a, b.args[0])
        if op == "sub" and a is ONE and b.op == "call":
            return b.data[0].identity("complement", b)
        return None
    if op == "mul" and b.op == "const":
        return build("mul", b, a)
    if a.op == "const" and a.data == 0:
        return ZERO
    if b is ONE:
        return a
    if op == "mul" and a.op == "const" and abs(a.data) == 1:
        return b if a is ONE else -b
    if a.op == "neg":
        return -build(op, a.args[0], b)
    if b.op == "neg":
        return -build(op, a, b.args[0])
    if op == "div" and b.op == "call" and (inverse := b.data[0].identity("reciprocal", b)) is not None:
        return a * inverse
    if op == "div" and b.op == "const" and abs(math.frexp(b.data)[0]) == 0.5 and abs(b.data) > 1e-300:
        return a * (1 / b.data)
    return None


def where(condition: Value, if_true: Value, if_false: Value) -> Value:
    return build("where", condition, if_true, if_false)


def hold(value: Value) -> Value:
    """The same value, treated as a constant by derivatives."""
    return build("hold", value)


def called(node: Expr) -> str | None:
    """The name of the routine that the node calls, if it is a call."""
    return node.data[0].name if node.op == "call" else None


def topological(roots: Iterable[Expr], within: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Every node under the roots, arguments first. The walk stops at nodes that are not `within`."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        current, ready = stack.pop()
        if ready:
            order.append(current)
        elif current not in seen and (within is None or within(current)):
            seen.add(current)
            stack.append((current, True))
            stack.extend((arg, False) for arg in reversed(current.args) if arg not in seen)
    if len(order) > MAX_NODES:
        raise too_large()
    return order


def too_large() -> ModelError:
    return ModelError(
        f"The model and its derivatives need more than {MAX_NODES:,} operations per row, which is the limit. "
        "Use fewer parameters in one function; a formula such as '~ a + b' has no such limit."
    )


def rebuild(old: Expr, args: Sequence[Expr]) -> Expr:
    """The same operation on other arguments."""
    if all(map(operator.is_, args, old.args)):
        return old
    if old.op == "call":
        return old.data[0].partial(old.data[1], args)  # type: ignore[no-any-return]
    return build(old.op, *args) if old.data is None else node(old.op, tuple(args), old.data)


def rewrite(roots: Sequence[Expr], change: Callable[[Expr, Expr], Expr]) -> list[Expr]:
    """Rebuilds from the leaves up; `change(old, rebuilt)` gives each node's replacement."""
    done: dict[Expr, Expr] = {}
    for old in topological(roots):
        done[old] = change(old, rebuild(old, [done[arg] for arg in old.args]))
    return [done[root] for root in roots]


def substitute(roots: Sequence[Expr], values: Mapping[str, Value]) -> list[Expr]:
    """The same expressions with some inputs replaced."""
    return rewrite(roots, lambda old, new: lift(values[old.data]) if old.op == "input" and old.data in values else new)
