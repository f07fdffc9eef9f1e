"""Exact derivatives of a graph, as more graph.

They run forwards, so the derivative of `where` selects and a NaN in the branch not taken stays out.
"""

from collections.abc import Mapping, Sequence

from thetahat.engine.graph import MAX_NODES, ONE, ZERO, Expr, build, hold, too_large, topological, where
from thetahat.spec.types import Value


def differentiate(roots: Sequence[Expr], seeds: Mapping[str, Expr], done: dict[Expr, Expr] | None = None) -> list[Expr]:
    """The derivative of each root, given the derivative of each input that moves.

    Calls with the same seeds can share what they have `done`.
    """
    moving, known = frozenset(seeds), {} if done is None else done
    for current in topological(roots, lambda node: node not in known and not moving.isdisjoint(node.inputs)):
        if current.op == "input":
            known[current] = seeds[current.data]
        else:
            slopes = [known.get(arg, ZERO) for arg in current.args]
            known[current] = _chain(current, slopes) if any(slope is not ZERO for slope in slopes) else ZERO
    return [known.get(root, ZERO) for root in roots]


def slope(root: Expr, name: str) -> Value:
    return differentiate([root], {name: ONE})[0]


def gradient_and_hessian(root: Expr, names: Sequence[str]) -> tuple[list[Expr], list[list[Expr]]]:
    gradient = [slope(root, name) for name in names]
    upper: list[list[Expr]] = []
    seen: set[Expr] = set()
    for index, name in enumerate(names):
        upper.append(differentiate(gradient[index:], {name: ONE}))
        seen.update(topological(upper[-1], lambda candidate: candidate not in seen))
        if len(seen) > MAX_NODES:
            raise too_large()
    span = range(len(names))
    return gradient, [[upper[min(i, j)][abs(i - j)] for j in span] for i in span]


def linearised(value: Value) -> Value:
    """The same value and slope with no curvature: what turns a Newton step into a Gauss-Newton step."""
    return build("linearised", value)


def saturating(value: Value) -> Value:
    """The same value, with slope zero where the chain rule meets 0 * inf, as in 1 / (1 + exp(inf))."""
    return build("saturating", value)


def _chain(current: Value, slopes: list[Value]) -> Value:
    a, b = current.args[0], current.args[-1]
    da, db = slopes[0], slopes[-1]
    match current.op:
        case "add":
            return da + db
        case "sub":
            return da - db
        case "neg":
            return -da
        case "mul":
            return 2 * (a * da) if a is b else da * b + a * db
        case "fma":
            return da * current.args[1] + a * slopes[1] + db
        case "div":
            # Grouped so that no power of 1 / b is formed, which could overflow.
            return da * (1 / b) - current * (db * (1 / b))
        case "abs":
            return where(a < 0, -da, da)
        case "sqrt":
            return where(a == 0, 0, 0.5 * (da * (1 / current)))
        case "where":
            return where(a, slopes[1], db)
        case "linearised":
            return hold(da)
        case "saturating":
            return where((da != da) & (current - current == 0), 0, saturating(da))
        case "call" | "foreign":
            return current.data[0].chain(current, slopes)
    return ZERO
