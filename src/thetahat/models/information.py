"""Expected information: the variance of each row's score, by summation or by quadrature over its quantiles."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.engine.derivative import linearised, slope
from thetahat.engine.elementary import exp, log
from thetahat.engine.graph import ONE, hold, lift, substitute, symbol, where
from thetahat.engine.incomplete import both_tails
from thetahat.families.custom import Custom
from thetahat.families.description import Pair, Params
from thetahat.families.vector import VectorFamily
from thetahat.models.graphs import response_symbol
from thetahat.models.rows import Rows
from thetahat.spec.types import Floats, Value

if TYPE_CHECKING:
    from thetahat.models.independent import Independent

_CELLS_AT_ONCE = 2**19
_MAX_SUMMED_CELLS = 5e7
_TAIL = 1e-16  # the probability left out at each end of a sum


def _tanh_sinh() -> tuple[Floats, Floats]:
    """Nodes on (0, 1), dense near both ends, and their weights."""
    t = np.arange(-20, 21) / 6
    nodes = 1 / (1 + np.exp(-np.pi * np.sinh(t)))
    return nodes, np.pi * np.cosh(t) * nodes * nodes[::-1] / 6


def expected_information(objective: Independent, point: Floats) -> Floats | None:
    family, p, rows = objective.binding.family, objective.binding.params(), objective.rows
    if "kind" in rows.columns or (isinstance(family.innermost, Custom) and not family.innermost.has_support):
        return None
    if isinstance(family, VectorFamily):
        # Its curvature in its own parameters does not depend on the data.
        row = family.log_density(
            response_symbol(family), Params({name: linearised(graph) for name, graph in p.items()})
        )
        return -objective.of(row * (symbol("weight") if "weight" in rows.columns else 1)).derivatives(point[None])[2][0]  # type: ignore[no-any-return]
    weights = objective.row_weights()
    if not rows.designs and rows.columns.keys() <= {"y", "weight"}:
        rows, weights = rows.take(np.zeros(1, np.int64)), objective.weight
    y, mass, nodes = _whole_numbers(objective, rows, point) or _quantiles(objective)
    rows = rows.with_scalars(nodes)
    scores, masses = objective.of(family.log_density(hold(y), p), rows), objective.of(mass, rows)
    count, at_once, total = len(nodes["node"]), max(_CELLS_AT_ONCE // len(rows), 1), np.zeros(1)
    for first in range(0, count, at_once):
        which = np.arange(first, min(first + at_once, count))
        points = np.tile(point, (len(which), 1))
        with np.errstate(all="ignore"):
            scaled = scores.by_row("slopes", points, which)[1:] * np.sqrt(masses.values(points, which) * weights)
        scaled = np.nan_to_num(scaled, posinf=0, neginf=0)  # a node that rounds onto an end of the support
        total = total + np.einsum("akn,bkn->abn", scaled, scaled)
    return scores.gram(total)


def _whole_numbers(objective: Independent, rows: Rows, point: Floats) -> tuple[Value, Value, dict[str, Floats]] | None:
    """Every value that a count is likely to take, unless there are so many that it is as good as continuous."""
    family, p = objective.binding.family, objective.binding.params()
    if not family.discrete:
        return None
    first, last = (family.quantile_of(lift(q), p) for q in (_TAIL, 1 - _TAIL))
    span = objective.of(hold(last - first), rows).values(point[None]).max() + 1
    if not span * len(rows) < max(_MAX_SUMMED_CELLS, 200 * len(rows)) or span > 2e6:
        return None
    y = first + symbol("node")
    return y, exp(family.log_density_anywhere(y, p)), {"node": np.arange(span)}


def _quantiles(objective: Independent) -> tuple[Value, Value, dict[str, Floats]]:
    """One rule on each side of the density's corner, or of its median."""
    family, p = objective.binding.family, objective.binding.params()
    corners = [lift(corner) for corner in family.corners(symbol("y"), p)]
    places = [-substitute([corner], {"y": 0})[0] for corner in corners if slope(corner, "y") is ONE]
    places += [lift(0)] * family.mass_at_zero
    split: Pair = family.log_tails_anywhere(places[0], p) if places else (log(0.5), log(0.5))
    lower = symbol("lower side") != 0
    share = where(lower, *split)
    y = family.inverse(*both_tails(lower, share + log(symbol("node"))), p)
    nodes, weights = _tanh_sinh()
    inputs = {
        "node": np.tile(nodes, 2),
        "node weight": np.tile(weights, 2),
        "lower side": np.repeat([1.0, 0.0], len(nodes)),
    }
    return y, exp(share) * symbol("node weight"), inputs
