"""A few weighted rows that stand for many."""

from dataclasses import replace

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.engine.elementary import floor
from thetahat.engine.graph import Expr, lift, symbol, topological
from thetahat.engine.kernel import Columns, compile_kernel
from thetahat.engine.loops import Signature
from thetahat.engine.tally import Cells
from thetahat.families.description import per_structure
from thetahat.families.family import Family
from thetahat.families.specification import symbols_of
from thetahat.model.binding import Binding
from thetahat.model.response import EXACT
from thetahat.spec.inputs import CENSORING
from thetahat.spec.types import Floats

_MAX_COUNT = 2**16
_WORST_CONDITION = 1e3  # how much the weights may magnify the rounding of the statistics


def condense(binding: Binding, rows: Rows) -> Rows | None:
    """Rows with exactly the same log-likelihood, where there are such."""
    family = binding.family.row_family
    if len(rows) < (5000 if family.traits.discrete else 30_000) or rows.count > 1 or rows.designs:
        return None
    if not rows.columns.keys() <= {"y", CENSORING, "weight"}:
        return None
    if family.traits.discrete:
        columns = _distinct_counts(binding, rows)
    elif rows.columns.keys() == {"y"} and _is_flat(family):
        columns = {"y": np.array(binding.extremes_of(rows)), "weight": np.array([1.0, len(rows) - 1])}
    else:
        columns = _matching_statistics(family, rows)
    return columns and Rows(columns, rows.scalars, {}, np.array([0, len(columns["y"])]))  # type: ignore[return-value]


def has_loop(graph: Expr) -> bool:
    return any(
        node.op == "call" and not node.data[0].inline and node.data[0].body.start for node in topological([graph])
    )


def by_kind(binding: Binding, rows: Rows) -> list[Rows]:
    """The rows of each kind of censoring, each set condensed if it can be."""
    parts = []
    for kind in binding.kinds_of(rows):
        part = rows.take(np.flatnonzero(rows.columns[CENSORING] == kind))
        if kind == EXACT:
            part = replace(
                part,
                columns={name: values for name, values in part.columns.items() if name not in (CENSORING, "upper")},
            )
            part = condense(binding, part) or part
        elif (
            part.columns.keys() == {"y", CENSORING}
            and not part.designs
            and len(np.unique(part.columns["y"][:1000])) < 500
        ):
            limits, counts = np.unique(part.columns["y"], return_counts=True)
            columns = {"y": limits, CENSORING: np.full(len(limits), float(kind)), "weight": counts.astype(float)}
            part = Rows(columns, rows.scalars, {}, np.array([0, len(limits)]))
        parts.append(part)
    return parts


@per_structure
def _is_flat(family: Family) -> bool:
    """Whether the rows matter only through the support having to hold them."""
    return "y" not in lift(family.log_density(symbol("y"), symbols_of(family))).inputs


def _distinct_counts(binding: Binding, rows: Rows) -> dict[str, Floats] | None:
    (low, high), kind = binding.extremes_of(rows), rows.columns.get(CENSORING)
    if low < 0 or high > _MAX_COUNT:
        return None
    place = symbol("y") if kind is None else 4 * floor(symbol("y")) + symbol(CENSORING)
    totals = Cells(place, (int(high) + 1) * (1 if kind is None else 4), rows.columns, {}).moments(1)[:, 0]
    seen = np.flatnonzero(totals)
    distinct = {"y": seen} if kind is None else {"y": seen // 4, CENSORING: seen % 4}
    return {name: values.astype(float) for name, values in (distinct | {"weight": totals[seen]}).items()}


def _matching_statistics(family: Family, rows: Rows) -> dict[str, Floats] | None:
    """An exponential family sees only the sums of its statistics, and one row more than there are can match them."""
    if not family.traits.sufficient or rows.columns.keys() != {"y"}:
        return None
    y, functions = rows.columns["y"], [*family.traits.sufficient.values(), *filter(None, [family.traits.carrier])]
    few = np.sort(y[:: len(y) // 500])
    places = {1: (0.0, 0.99), 2: (0.0, 0.5, 0.99), 3: (0.0, 0.3, 0.7, 0.99)}[len(functions)]
    nodes = few[(np.array(places) * len(few)).astype(int)]
    at_nodes = np.array([function(nodes) for function in functions])
    system = np.vstack([np.ones(len(nodes)), at_nodes / abs(at_nodes).max(axis=1, keepdims=True)])
    if not np.isfinite(system).all() or np.linalg.cond(system) > _WORST_CONDITION:
        return None
    kernel = compile_kernel(Signature(tuple(lift(function(symbol("y"))) for function in functions), columns=("y",)))
    sums = kernel(np.zeros((1, 0)), Columns([y]), rows.segments(None, 1))[0][0]
    weights = np.linalg.solve(system, np.append(len(y), sums / abs(at_nodes).max(axis=1)))
    return {"y": nodes, "weight": weights} if np.all(weights > 0) else None
