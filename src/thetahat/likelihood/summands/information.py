"""Expected information: the variance of each row's score, by summation or by quadrature over its quantiles."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.engine.derivative import gradient_and_hessian, linearised, slope
from thetahat.engine.elementary import exp, log
from thetahat.engine.graph import ONE, hold, lift, substitute, symbol, where
from thetahat.engine.incomplete import both_tails
from thetahat.families.description import Pair, Params
from thetahat.families.family import Family, quantile_of
from thetahat.families.mixture import Mixture
from thetahat.families.vector import VectorFamily
from thetahat.families.vector_mixture import VectorMixture
from thetahat.families.whole_line import log_density_anywhere, log_tails_anywhere
from thetahat.likelihood.summands.parameterised import Parameterised
from thetahat.model.graphs import response_symbol
from thetahat.spec.inputs import CENSORING
from thetahat.spec.types import Floats, Ints, Value

_CELLS_AT_ONCE = 2**19
_MAX_SUMMED_CELLS = 5e7
_TAIL = 1e-16  # the probability left out at each end of a sum


def _tanh_sinh(density: int) -> tuple[Floats, Floats]:
    """Nodes on (0, 1), dense near both ends, and their weights."""
    t = np.arange(-10 * density // 3, 10 * density // 3 + 1) / density
    nodes = 1 / (1 + np.exp(-np.pi * np.sinh(t)))
    return nodes, np.pi * np.cosh(t) * nodes * nodes[::-1] / density


def _has_expectations(objective: Parameterised) -> bool:
    family = objective.binding.family
    inner = family.innermost
    # A rule for each component does not follow the jump or the point mass that these wrappers add.
    if isinstance(inner, VectorMixture) or (
        isinstance(inner, Mixture) and inner is not family and not family.traits.discrete
    ):
        return False
    return (
        CENSORING not in objective.rows.columns and objective.sampling.complete and not objective.sampling.counts_rows
    )


class _Nodes:
    """The values that stand for each row's distribution, as a graph `y` with the weight `mass`, one node a problem."""

    def __init__(self, objective: Parameterised, point: Floats) -> None:
        rows, self.weights, self.point = objective.rows, objective.unit_weights(), point
        if not rows.designs and rows.columns.keys() <= {"y", "weight"}:
            rows, self.weights = rows.take(np.zeros(1, np.int64)), objective.weight
        family, p = objective.binding.family.row_family, objective.binding.params()
        y, self.mass, nodes = _whole_numbers(objective, rows, point) or _by_component(family, p)
        self.y, self.rows, self._count = hold(y), rows.with_scalars(nodes), len(nodes["node"])

    def batches(self) -> Iterator[tuple[Floats, Ints]]:
        at_once = max(_CELLS_AT_ONCE // len(self.rows), 1)
        for first in range(0, self._count, at_once):
            which = np.arange(first, min(first + at_once, self._count))
            yield np.tile(self.point, (len(which), 1)), which


def _finite(values: Floats) -> Floats:
    return np.nan_to_num(values, posinf=0, neginf=0)  # a node can round onto an end of the support


def expected_information(objective: Parameterised, point: Floats) -> Floats | None:
    family, p, rows = objective.binding.family.row_family, objective.binding.params(), objective.rows
    if not _has_expectations(objective):
        return None
    if isinstance(family, VectorFamily):
        # Its curvature in its own parameters does not depend on the data.
        row = family.log_density(
            response_symbol(family), Params({name: linearised(graph) for name, graph in p.items()})
        )
        return -objective.of(row * (symbol("weight") if "weight" in rows.columns else 1)).derivatives(point[None])[2][0]
    nodes, total = _Nodes(objective, point), np.zeros(1)
    scores, masses = objective.of(family.log_density(nodes.y, p), nodes.rows), objective.of(nodes.mass, nodes.rows)
    for batch in nodes.batches():
        with np.errstate(all="ignore"):
            scaled = _finite(scores.by_row("slopes", *batch)[1:] * np.sqrt(masses.values(*batch) * nodes.weights))
        total = total + np.einsum("akn,bkn->abn", scaled, scaled)
    return scores.gram(total)


def expected_mean(objective: Parameterised, point: Floats, function: Callable[[Value], Value]) -> float:
    """The mean over the rows of a function's expectation."""
    nodes = _Nodes(objective, point)
    terms = objective.of(function(nodes.y) * nodes.mass, nodes.rows)
    return float(
        sum(_finite(terms.values(*batch)).sum(0) @ nodes.weights for batch in nodes.batches()) / objective.weight[0]
    )


def first_order_bias(objective: Parameterised, point: Floats) -> tuple[Floats, Floats] | None:
    """Cox and Snell's bias of the coordinates, and the inverse C of the expected information.

    By Bartlett's identities the bias is -C E[s (s'Cs + tr(CH))] / 2, summed over rows with score s and Hessian H.
    """
    if not _has_expectations(objective) or isinstance(objective.binding.family, VectorFamily):
        return None
    covariance, nodes = np.linalg.inv(expected_information(objective, point)), _Nodes(objective, point)  # type: ignore[arg-type]
    layout, space = objective.layout, objective.space
    row = space.graph(objective.binding.family.row_family.log_density(symbol("y"), objective.binding.params()))
    score, hessian = gradient_and_hessian(row, layout.scalars + layout.predictors)
    pairs = [(a, b) for a in range(len(score)) for b in range(len(score))]
    size = sum(symbol(f"spread {a} {b}") * (score[a] * score[b] + hessian[a][b]) for a, b in pairs)
    graph = substitute([hold(size * space.graph(nodes.mass)) * row], {"y": space.graph(nodes.y)})[0]
    spreads = objective.of(row, nodes.rows).spreads(covariance)
    terms = objective.of(graph, nodes.rows.with_columns({f"spread {a} {b}": spreads[a, b] for a, b in pairs}))
    slopes = sum(_finite(terms.by_row("slopes", *batch)[1:]).sum(1) for batch in nodes.batches())
    return -0.5 * covariance @ terms.cross(slopes * nodes.weights), covariance


def _whole_numbers(
    objective: Parameterised, rows: Rows, point: Floats
) -> tuple[Value, Value, dict[str, Floats]] | None:
    """Every value that a count is likely to take, unless there are so many that it is as good as continuous."""
    family, p = objective.binding.family.row_family, objective.binding.params()
    if not family.traits.discrete:
        return None
    first, last = (quantile_of(family, lift(q), p) for q in (_TAIL, 1 - _TAIL))
    span = objective.of(hold(last - first), rows).values(point[None]).max() + 1
    if not span * len(rows) < max(_MAX_SUMMED_CELLS, 200 * len(rows)) or span > 2e6:
        return None
    y = first + symbol("node")
    return y, exp(log_density_anywhere(family, y, p)), {"node": np.arange(span)}


def _by_component(family: Family, p: Params) -> tuple[Value, Value, dict[str, Floats]]:
    """A mixture's quantile function leaps between far components, so each of those gets a rule of its own."""
    if not isinstance(family, Mixture):
        return _quantiles(family, p, 6)
    y: Value = 0
    mass: Value = 0
    for j, (each, own) in enumerate(family.parts(p)):
        (place, share, nodes), weight = _quantiles(each, own, 24), p[family.weight_names[j]]
        y, mass = where(symbol("component") == j, place, y), where(symbol("component") == j, weight * share, mass)
    count = len(family.components)
    inputs = {name: np.tile(values, count) for name, values in nodes.items()}
    return y, mass, inputs | {"component": np.repeat(np.arange(count, dtype=float), len(nodes["node"]))}


def _quantiles(family: Family, p: Params, density: int) -> tuple[Value, Value, dict[str, Floats]]:
    """One rule on each side of the density's non-smooth point, or of its median."""
    gaps = map(lift, family.boundaries(symbol("y"), p).nonsmooth)
    places = [-substitute([gap], {"y": 0})[0] for gap in gaps if slope(gap, "y") is ONE]
    places += [lift(0)] * family.traits.mass_at_zero
    split: Pair = log_tails_anywhere(family, places[0], p) if places else (log(0.5), log(0.5))
    lower = symbol("lower side") != 0
    share = where(lower, *split)
    y = family.inverse(*both_tails(lower, share + log(symbol("node"))), p)
    nodes, weights = _tanh_sinh(density)
    inputs = {
        "node": np.tile(nodes, 2),
        "node weight": np.tile(weights, 2),
        "lower side": np.repeat([1.0, 0.0], len(nodes)),
    }
    return y, exp(share) * symbol("node weight"), inputs
