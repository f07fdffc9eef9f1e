"""A graph as a list of steps in plain JSON types. Only the engine's own operations can be named in one."""

from collections.abc import Mapping, Sequence
from typing import Any

from thetahat.engine.graph import COMPARISONS, Expr, build, const, topological
from thetahat.engine.routine import library

_ARITY = {
    **dict.fromkeys(("neg", "abs", "sqrt", "floor", "not", "hold", "linearised", "saturating"), 1),
    **dict.fromkeys(("add", "sub", "mul", "div", "and", "or", *COMPARISONS), 2),
    **dict.fromkeys(("where", "fma"), 3),
}


def listed(roots: Sequence[Expr]) -> tuple[list[list[Any]], dict[Expr, int]]:
    """Each step is an operation and the places of its arguments; and the place of each node."""
    places = {node: place for place, node in enumerate(topological(roots))}
    steps: list[list[Any]] = []
    for node in places:
        if node.op in ("const", "input"):
            steps.append([node.op, str(node.data)])
        elif node.op in _ARITY or (node.op == "call" and node.data[0].name and not node.data[1]):
            steps.append([node.op if node.op in _ARITY else node.data[0].name, *map(places.get, node.args)])
        else:
            raise ValueError("it calls SciPy or a numerical integral")
    return steps, places


def replayed(steps: Sequence[Sequence[Any]], inputs: Mapping[int, Expr]) -> list[Expr]:
    """The node of each step. `inputs` gives those of the inputs, by their places."""
    nodes: list[Expr] = []
    for place, (name, *args) in enumerate(steps):
        if name in ("const", "input"):
            nodes.append(const(float(args[0])) if name == "const" else inputs[place])
            continue
        if len(args) != (_ARITY.get(name) or library[name].arity):
            raise ValueError(f"{name} has the wrong number of arguments")
        own = [nodes[arg] for arg in args]
        nodes.append(build(name, *own) if name in _ARITY else library[name](*own))
    return nodes
