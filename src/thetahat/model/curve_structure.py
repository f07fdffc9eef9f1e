"""What the graph of a nonlinear curve shows about its parameters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.engine.derivative import slope
from thetahat.engine.graph import ZERO, Expr, called, substitute, topological
from thetahat.model.arguments import Arguments, is_estimated
from thetahat.model.space import Substitution
from thetahat.spec.inputs import COLUMN, ESTIMATED, SCALAR

ONE_DIMENSION = 64  # trials for a single nonlinear parameter, the best of which is close to the peak
_MOST_CYCLES = 1000  # of a periodic curve, over the range of its column
_PER_CYCLE = 24  # trials, of which about one in four has a usable frequency and phase
_OFF_CENTRE = 4  # ranges from zero: a column this far out inflates the variance of a coefficient 200 times


class Structure(NamedTuple):
    """The curve is `offset` plus each linear parameter times its `basis` function, all in the other parameters."""

    offset: Expr
    basis: dict[str, Expr]
    nonlinear: tuple[str, ...]
    periodic: bool  # whether a frequency is among those


def is_by_row(node: Expr) -> bool:
    return not all(name.startswith(ESTIMATED) for name in node.inputs)


@lru_cache(maxsize=256)
def structure(curve: Expr) -> Structure:
    curve = curve.args[0] if curve.op == "saturating" else curve
    nodes, basis = topological([curve]), dict[str, Expr]()
    names = [node.data for node in nodes if node.op == "input" and is_estimated(node)]
    # A parameter in a comparison may have a constant slope wherever it has one, and yet is not linear.
    compared = frozenset().union(*(node.inputs for node in nodes if node.op in ("lt", "le", "floor")))
    for name in names:
        if name not in compared and (own := slope(curve, name)).inputs.isdisjoint({name, *basis}):
            basis[name] = own
    angles = [node.args[0] for node in nodes if called(node) in ("sin", "cos")]
    periodic = any(is_by_row(slope(angle, name)) for angle in angles for name in names)
    offset = substitute([curve], dict.fromkeys(basis, ZERO))[0]
    return Structure(offset, basis, tuple(name for name in names if name not in basis), periodic)


class Scan(NamedTuple):
    size: int = 0  # how many trial values the nonlinear parameters need for one to fall near the highest peak
    cycles: int = 1  # the most that a periodic curve is tried with


def plan_scan(arguments: Arguments, rows: Rows) -> Scan:
    if not arguments.functions:
        return Scan()
    graphs, position = [arguments.graphs[name] for name in arguments.functions], arguments.family.traits.position
    nonlinear = len({name for graph in graphs for name in structure(graph).nonlinear})
    # The linear parameters are solved for exactly only in a location.
    simple = nonlinear <= 1 and position and arguments.functions == [position[0]]
    size = ONE_DIMENSION if simple else 300 * min(max(nonlinear, 1), 5)
    if not (inputs := [name for graph in graphs if structure(graph).periodic for name in graph.inputs]):
        return Scan(size)
    # Nyquist's limit: on an even grid, any higher frequency gives the same values as a lower one.
    distinct = max((len(np.unique(rows.columns[name])) for name in inputs if name in rows.columns), default=2)
    cycles = max(min(distinct // 2, len(rows) // rows.count // 2, _MOST_CYCLES), 1)
    return Scan(size + _PER_CYCLE * cycles, cycles)


def centring(arguments: Arguments, rows: Rows) -> list[Substitution]:
    """Coordinates for curves in columns far from zero: a * exp(b * x) is fitted as u * exp(b * (x - centre)).

    Otherwise the likelihood is a thin curved valley in (a, b). Likewise a + b * x is fitted as u + b * (x - centre).
    """
    centres = {}
    for name, column in rows.columns.items() if arguments.functions else ():
        low, high = (column.min(), column.max()) if name.startswith(COLUMN) and len(column) else (0, 0)
        if 0 < _OFF_CENTRE * (high - low) < abs(low + high) / 2:
            grid = 2.0 ** np.floor(np.log2((high - low) / 4))  # so that similar data share their compiled code
            centres[name] = float(np.round((low + high) / 2 / grid) * grid)
    found = _centred([arguments.graphs[name] for name in arguments.functions], centres)
    return [(name.removeprefix(SCALAR), value) for name, value in found]


def _centred(curves: list[Expr], centres: Mapping[str, float]) -> Iterator[tuple[str, Expr]]:
    nodes = topological(curves) if centres else []
    uses = Counter(arg for node in nodes for arg in node.args)
    for node in nodes:
        for own, other in (node.args, node.args[::-1]) if node.op in ("add", "sub", "mul") else ():
            alone = own.op == "input" and own.data.startswith(SCALAR) and uses[own] == 1
            known = all(name.startswith(SCALAR) or name in centres for name in other.inputs)
            if alone and known and is_by_row(other) and is_estimated(other):
                there = substitute([other], centres)[0]
                if node.op == "mul" and called(other) in ("exp", "power") and all(map(_is_product, other.args)):
                    yield own.data, own / there
                elif node.op != "mul" and _is_product(other):
                    yield own.data, own - there if node.op == "add" else own + there


def _is_product(node: Expr) -> bool:
    """Whether it is a term in the parameters times one in the columns."""
    if not (is_by_row(node) and is_estimated(node)):
        return True
    return node.op in ("neg", "mul", "div") and all(map(_is_product, node.args))
