"""The distribution of a new value where normal effects shift the family's predictors: F(y) = E F(y | shifts).

The shifts are their means plus R z, with z standard normal. R is turned so that the first entry of z moves the main
parameter. A value may say much about that entry, so it has the trapezoidal rule, which converges geometrically
(Trefethen and Weideman, 2014), with a step that shrinks until it is resolved. The others have Gauss-Hermite's rule.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from math import inf
from typing import Any, NoReturn

import numpy as np

from thetahat.engine.graph import lift
from thetahat.engine.kernel import evaluate
from thetahat.engine.quadrature import hermite_rule
from thetahat.families.description import Pair, Params
from thetahat.families.discrete.labelled import Labelled
from thetahat.families.family import Family, formula_at
from thetahat.families.mixture import Mixture
from thetahat.families.vector import VectorFamily
from thetahat.model.latent import Channel
from thetahat.spec.errors import ModelError
from thetahat.spec.inputs import OFFSET
from thetahat.spec.types import Floats, Ints, Value

Integrand = Callable[[Params, Floats], Value]  # of the family's parameters and a value

_NODES = {2: 7, 3: 4, 4: 3}  # for each further entry of z, by their number in all; else 2
_REACH = 9.0  # of the first entry
_STEPS = 0.6 / 3.0 ** np.arange(5)
_RESOLVED = 0.01  # the relative gap between the rules on every third node, at which that on all of them is far better
_NEGLIGIBLE = -40.0  # a log-probability that is of the order of what lies beyond the nodes
_CELLS_AT_ONCE = 2**18
_MOST_STEPS = 100


@lru_cache(maxsize=32)
def _rule(step: float, dimension: int) -> tuple[Floats, Floats]:
    """Nodes, and their weights in each of three interleaved rules that add up to the whole."""
    first = step * np.arange(-round(_REACH / step), round(_REACH / step) + 1)
    rest, logs = hermite_rule(_NODES.get(dimension, 2), dimension - 1) if dimension > 1 else (np.zeros((1, 0)), 0)
    nodes = np.column_stack([first.repeat(len(rest)), np.tile(rest, (len(first), 1))])
    weights = np.exp((np.zeros((len(first), len(rest))) + logs).ravel() - 0.5 * (nodes * nodes).sum(1))
    return nodes, weights / weights.sum() * (np.arange(len(nodes)) // len(rest) % 3 == np.arange(3)[:, None])


class Predictive(Family, register=False):
    """The base family's parameters are `graphs`. What is `given` is their inputs at z = 0, and the entries of R."""

    base: Family
    graphs: Params
    channels: Sequence[Channel]

    @staticmethod
    def of(
        base: Family, graphs: Params, inputs: Mapping[str, Value], channels: Sequence[Channel], root: Floats
    ) -> Family:
        """`root` is R for each row, before it is turned."""
        labelled = base.labelled if isinstance(base, (Mixture, Labelled)) else None
        made: Any = (_OfLabels if labelled else _OfVectors if isinstance(base, VectorFamily) else Predictive)()
        made.base, made.graphs, made.channels, size = base, graphs, channels, len(channels)
        made.levels, made.labels = labelled and labelled.levels, getattr(base, "labels", ())

        def entries(root: Floats) -> dict[str, Value]:
            return {f"R {c} {k}": root[:, c, k].squeeze() for c, k in np.ndindex(size, size)}

        made.given = {**inputs, **entries(root)}
        if size > 1:
            shifted = made._shifted(made.given, np.vstack([np.eye(size), -np.eye(size)])[:, :, None])
            ends = shifted.get(base.main, 0) + np.zeros((2 * size, len(root)))
            made.given |= entries(root @ _reflections(np.nan_to_num(ends[:size] - ends[size:], posinf=0, neginf=0).T))
        made.required = tuple(made.given)
        made.traits = base.traits.inherited()._replace(counts=(), limits=dict.fromkeys(made.required, (-inf, inf)))
        family: Family = made
        return family

    @property
    def name(self) -> str:
        return self.base.name

    def __repr__(self) -> str:
        return f"{self.name}, averaged over random effects"

    def support(self, p: Params) -> Pair:
        low, high = map(lift, self.base.support(self.graphs))
        return low.data if low.op == "const" else -inf, high.data if high.op == "const" else inf

    def log_density(self, y: Value, p: Params) -> NoReturn:
        raise ModelError(f"{self!r}, has numerical values but no formula, so it cannot be part of a model.")

    def _shifted(self, p: Mapping[str, Value], nodes: Floats) -> Params:
        """The base family's parameters, for nodes whose second axis is the entry of z."""
        inputs = dict(p)
        for c, channel in enumerate(self.channels):
            shift = sum(p[f"R {c} {k}"] * nodes[:, k] for k in range(len(self.channels)))
            inputs |= {OFFSET + name: inputs[OFFSET + name] + shift for name in channel}
        graphs = {name: lift(graph) for name, graph in self.graphs.items()}
        return Params(
            {name: evaluate([own], {key: inputs[key] for key in own.inputs})[0] for name, own in graphs.items()}
        )

    def _at_nodes(self, function: Integrand, y: Floats, p: Mapping[str, Value], nodes: Floats) -> Floats:
        found = function(self._shifted(p, nodes[:, :, None]), y)
        return np.broadcast_to(found, (*np.shape(found)[:-2], len(nodes), len(y)))

    @np.errstate(all="ignore")
    def expected(
        self, function: Integrand, y: Value, p: Mapping[str, Value], logs: bool = False, least: float = -inf
    ) -> Floats:
        """The mean of the function over z, which may stack several; with `logs`, both are logarithms.

        One that is below the `least` need not be accurate.
        """
        y, p, shape = _flat(y, p)
        left, found = np.arange(len(y)), None
        for step in _STEPS.tolist():
            (nodes, weights), unresolved = _rule(step, len(self.channels)), []
            for part in np.array_split(left, 1 + len(left) * len(nodes) // _CELLS_AT_ONCE):
                values, top = self._at_nodes(function, y[part], _taken(p, part), nodes), np.zeros(1)
                if logs:
                    top = np.nan_to_num(np.fmax.reduce(values, -2), posinf=0, neginf=0)
                    values = np.exp(values - top[..., None, :])
                if not np.isfinite(thirds := weights @ values).all():  # a remote node may leave a curve's domain
                    values = np.where(np.isfinite(values) | (weights.sum(0) > 1e-9)[:, None], values, 0)
                    thirds = np.stack([own[own > 0] @ values[..., own > 0, :] for own in weights], -2)
                total = np.log(thirds.sum(-2)) + top if logs else thirds.sum(-2)
                rough = 3 * np.ptp(thirds, axis=-2) > _RESOLVED * (weights.sum(0) @ abs(values))
                found = np.empty((*total.shape[:-1], len(y))) if found is None else found
                found[..., part] = total
                unresolved.append(part[np.atleast_2d(rough & (total >= least)).any(0)])
            if not len(left := np.concatenate(unresolved)):
                break
        assert found is not None
        return found.reshape(found.shape[:-1] + shape)

    def parameter(self, name: str) -> Floats | None:
        """Its mean, if it is one. That of a mixture's components is weighted."""
        if name in self.graphs:
            return self.expected(lambda p, _: p[name], 0.0, self.given)
        if isinstance(base := self.base, Mixture) and f"{name}[1]" in self.graphs:
            pairs = list(enumerate(base.weight_names, 1))
            return self.expected(lambda p, _: sum(p[own] * p[f"{name}[{j}]"] for j, own in pairs), 0.0, self.given)
        return None

    def _given_z(self, what: str, p: Params, y: Value) -> Floats:
        return formula_at(self.base, what, y, p)

    def _formula_at(self, what: str, y: Value, p: Mapping[str, Value]) -> Floats:
        if what == "ppf":
            return self._quantiles(y, p)
        if what == "var":
            mean = self._formula_at("mean", 0.0, p)
            return self.expected(
                lambda own, m: self._given_z(what, own, 0) + (self._given_z("mean", own, 0) - m) ** 2, mean, p
            )
        if what in ("mean", "logpdf"):
            return self.expected(partial(self._given_z, what), y, p, logs=what != "mean")
        tails = self._tails(y, p)
        with np.errstate(all="ignore"):
            return np.where(tails == tails.min(0), tails, np.log1p(-np.exp(tails[::-1])))[int(what == "logsf")]

    def _tails(self, y: Value, p: Mapping[str, Value]) -> Floats:
        return self.expected(
            lambda *at: np.array([self._given_z(own, *at) for own in ("logcdf", "logsf")]), y, p, True, _NEGLIGIBLE
        )

    @np.errstate(all="ignore")
    def _quantiles(self, shares: Value, p: Mapping[str, Value]) -> Floats:
        (shares, p, shape), nodes = _flat(shares, p), _rule(1.0, len(self.channels))[0]
        parts = np.array_split(np.arange(len(shares)), 1 + len(shares) * len(nodes) // _CELLS_AT_ONCE)
        return np.concatenate([self._solved(shares[part], _taken(p, part), nodes) for part in parts]).reshape(shape)

    def _solved(self, shares: Floats, p: Mapping[str, Value], nodes: Floats) -> Floats:
        """The quantiles given z bracket it. Bisection finds the nearest two, and the Illinois method the rest."""
        places = np.sort(self._at_nodes(partial(self._given_z, "ppf"), shares, p, nodes), axis=0)
        goals, cells = np.log(shares) - np.log1p(-shares), np.arange(len(shares))

        def excess(y: Floats, own: Ints) -> Floats:
            return np.subtract(*self._tails(y, _taken(p, own))) - goals[own] + 1e-12

        ranks = np.array([np.full(len(cells), -1), np.maximum((places == places).sum(0) - 1, 0)])
        gaps = np.array([[-40.0], [40.0]]).repeat(len(cells), 1)
        while len(own := np.flatnonzero((ranks[1] - ranks[0] > 1) & np.isfinite(goals))):
            gap = excess(places[middle := ranks[:, own].sum(0) // 2, own], own)
            ranks[1 * (gap >= 0), own], gaps[1 * (gap >= 0), own] = middle, gap.clip(-40, 40)
        ends, last, whole = places[ranks.clip(0), cells], np.full(len(cells), -1), self.traits.discrete
        ends[1, shares == 0] = ends[0, shares == 0]
        for _ in range(_MOST_STEPS):
            widths = ends[1] - ends[0]
            if not len(own := np.flatnonzero((widths > whole + 1e-15 * abs(ends[1])) & np.isfinite(goals * widths))):
                break
            y = ends[0, own] + widths[own] * gaps[0, own] / (gaps[0, own] - gaps[1, own])
            y = np.clip(np.round(y), ends[0, own] + 1, ends[1, own] - 1) if whole else y
            side = 1 * ((gap := excess(y, own)) >= 0)
            gaps[1 - side, own] /= 1 + (side == last[own])
            ends[side, own], gaps[side, own], last[own] = y, gap.clip(-40, 40), side
            ends[:, own] = np.where(whole | (abs(gap) > 1e-11), ends[:, own], y)
        return ends[1]

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        own = self._shifted(p, rng.standard_normal((1, len(self.channels), *size)))
        return self.base.draw(
            rng, Params({name: each[0] if each.ndim > len(size) else each for name, each in own.items()}), size
        )


class _OfLabels(Predictive, Labelled, register=False): ...


class _OfVectors(Predictive, VectorFamily, register=False):
    base: Any

    def columns(self) -> dict[str, Family]:
        found: dict[str, Any] = {label: Predictive() for label in self.labels}
        for column, (base, graphs) in zip(found.values(), self.base.marginals(self.graphs)):
            vars(column).update(vars(self), base=base, graphs=graphs)
        return found

    def logpdf(self, y: Any) -> Any:
        vectors = self._vectors(y)
        lines, places = (
            vectors.reshape(-1, len(self.labels)),
            np.arange(vectors[..., 0].size).reshape(vectors.shape[:-1]),
        )
        return self.expected(
            lambda p, own: self.base.with_given(p).logpdf(lines[own.astype(int)]), places, self.given, True
        )[()]


def _flat(y: Value, p: Mapping[str, Value]) -> tuple[Floats, dict[str, Value], tuple[int, ...]]:
    shape = np.broadcast_shapes(np.shape(y), *map(np.shape, p.values()))
    flat = {name: np.broadcast_to(own, shape).ravel() if np.ndim(own) else own for name, own in p.items()}
    return np.broadcast_to(np.asarray(y, float), shape).ravel(), flat, shape


def _taken(p: Mapping[str, Value], cells: Ints) -> dict[str, Value]:
    return {name: own[cells] if np.ndim(own) else own for name, own in p.items()}


def _reflections(directions: Floats) -> Floats:
    """Householder's, whose first columns lie along these; or where one is zero, along the diagonal."""
    own = np.where(directions.any(1, keepdims=True), directions, 1)
    own /= abs(own).max(1, keepdims=True)
    own /= np.copysign(np.linalg.norm(own, axis=1), own.sum(1))[:, None]
    own[:, 0] += 1
    return np.eye(own.shape[1]) - own[:, :, None] * own[:, None] / own[:, :1, None]
