"""Trial values for the parameters of a nonlinear curve, from its graph.

The nonlinear ones are drawn so that each part of the graph has a fitting size on the data: m in `x - m` falls among
the values of x, and k in `exp(k * x)` makes the exponent vary by about 1. Given those, the linear ones are found by
least squares, as in variable projection.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import inf, pi

import numpy as np

from thetahat.engine.graph import Expr, called
from thetahat.engine.interpreter import interpret
from thetahat.model.curve_structure import is_by_row, structure
from thetahat.spec.domains import Between
from thetahat.spec.types import Floats, Value

_AT_ONCE = 512  # trials, so that their values for all the rows stay in the cache


class CurveTrials:
    """`values` holds each parameter in every trial, and NaN where it is to be drawn. `data` holds the other inputs."""

    def __init__(
        self,
        values: dict[str, Floats],
        domains: Mapping[str, Between],
        data: Mapping[str, Value],
        cycles: int,
        rng: np.random.Generator,
    ) -> None:
        self.values, self._domains, self._data, self._cycles, self._rng = values, domains, data, cycles, rng
        self._count, self._rows = len(next(iter(values.values()))), max(map(np.size, data.values()), default=1)
        self._free = set(values)

    def fill(self, curve: Expr, size: float, response: Floats | None, exact: bool) -> None:
        """Draws the parameters of a curve of about this `size`, which the `response` estimates row by row.

        Unless it does so `exact`ly, some trials keep their drawn values of the linear parameters.
        """
        offset, basis, _, _ = structure(curve)
        linear = [name for name in basis if name in self._free]
        self._size = size
        try:
            self._visit(curve, np.full(self._count, size))
        except RecursionError:  # a curve that is hundreds of calls deep suggests no scales
            for name in sorted(self._free & curve.inputs):
                self._set(name, self._factor(1) * np.where(self._chance(0.3), -1, 1))
        if response is None or not linear:
            return
        for first in range(0, self._count, _AT_ONCE):
            some = slice(first, first + _AT_ONCE)
            inputs = {**self._data, **{name: value[some, None] for name, value in self.values.items()}}
            rest, *functions = interpret([offset, *basis.values()], inputs)
            columns = dict(zip(basis, functions))
            rest = rest + sum(inputs[name] * columns.pop(name) for name in basis if name not in linear)
            solved = self._least_squares(list(columns.values()), response, rest, len(inputs[linear[0]]))
            for name, found in zip(linear, solved.T):
                usable = (found > self._domains[name].low) & (found < self._domains[name].high)
                usable[2::3] &= exact
                self.values[name][some] = np.where(usable, found, self.values[name][some])

    def _least_squares(self, functions: list[Value], response: Floats, offset: Value, count: int) -> Floats:
        """One trial in 8 allows for errors that grow with the response, and one for outliers: a few rows decide."""
        weights = np.ones((count, len(response)))
        if response.min() >= 0:
            weights[1::8] = 1 / (response + 0.5 * response[response > 0].min(initial=response.max() + 1))
        weights[5::8] = self._rng.random(weights[5::8].shape) ** 8
        design = np.empty((count, len(functions), len(response)))
        for index, function in enumerate(functions):
            design[:, index] = function * weights
        scales = abs(design).max(2) + 1e-300
        design /= scales[..., None]
        gram = design @ design.mT + 1e-12 * np.eye(len(functions))  # the ridge lets equal functions be solved for
        gram[~np.isfinite(gram).all((1, 2))] = np.eye(len(functions))
        return np.linalg.solve(gram, design @ ((response - offset) * weights)[..., None])[..., 0] / scales

    def _chance(self, share: float) -> Value:
        return self._rng.random(self._count) < share

    def _factor(self, spread: float) -> Floats:
        return np.exp(self._rng.normal(0, spread, self._count))

    def _at(self, node: Expr, rows: Value = None) -> Floats:
        """The node in each trial, at two random rows or at the `rows` given: 2 x trials."""
        rows = self._rng.integers(self._rows, size=(2, self._count)) if rows is None else rows
        data = {name: value[rows] if np.ndim(value) else value for name, value in self._data.items()}
        return interpret([node], data | self.values)[0] + np.zeros((2, self._count))

    def _range(self, node: Expr) -> Floats:
        column = max((self._data[name] for name in sorted(node.inputs & self._data.keys())), key=np.size)
        return np.ptp(self._at(node, np.array([[np.argmin(column)], [np.argmax(column)]])), axis=0)

    def _visit(self, node: Expr, size: Floats, angle: bool = False, centre: Value = 0.0) -> None:
        """Draws the free parameters under a node so that it varies by about `size`; an `angle`, by just that."""
        if self._free.isdisjoint(node.inputs):
            return
        if not is_by_row(node):
            return self._solve(node, size * self._factor(0.8) * np.where(self._chance(0.3), -1, 1))
        if node.op in ("neg", "abs", "saturating"):
            return self._visit(node.args[0], size, angle, -centre if node.op == "neg" else centre)
        args = sorted(node.args, key=lambda arg: (not self._free.isdisjoint(arg.inputs), not is_by_row(arg)))
        if node.op in ("add", "sub", "lt", "le"):
            return self._sum(node, args[0], args[1], size, angle, centre)
        if node.op in ("mul", "div") and args[0] is not args[1]:
            return self._product(node, args[0], args[1], size, angle)
        if angle := called(node) in ("sin", "cos"):
            share = self._rng.random(self._count)
            size = 2 * pi * np.where(self._chance(0.7), self._cycles * share, 0.1 * (10 * self._cycles) ** share)
        level = np.log(size) * self._chance(0.7) if called(node) == "exp" else 0.0
        for arg in args:
            self._visit(arg, size if angle or node.op == "where" else np.ones(self._count), angle, level)

    def _sum(self, node: Expr, first: Expr, second: Expr, size: Floats, angle: bool, centre: Value) -> None:
        self._visit(first, size, angle)
        if self._free.isdisjoint(second.inputs):
            return
        here, there = self._at(first)
        if is_by_row(second):  # the terms of a sum have the same units
            return self._visit(second, size if angle else np.where(here != 0, abs(here), size), angle)
        if angle:
            return self._solve(second, self._rng.uniform(-pi, pi, self._count))
        # Either the terms cancel at some row, as in x - m, or they are alike in sign and size, as in K + x.
        place = here + (there - here) * np.where(self._chance(0.25), self._rng.normal(0, 1.5, self._count), 0)
        cancel = self._chance(0.5 if node.op == "add" else 0.85)
        sign = -1 if node.op == "add" else 1
        shift = centre * (-1 if node.op != "add" and second is node.args[1] else 1)
        self._solve(second, np.where(cancel, sign * place + shift, -sign * here * self._factor(1.5)))

    def _product(self, node: Expr, first: Expr, second: Expr, size: Floats, angle: bool) -> None:
        self._visit(first, np.ones(self._count))
        if self._free.isdisjoint(second.inputs):
            return
        here, there = self._at(first)
        sign: Value = 1
        if is_by_row(second) or not is_by_row(first):
            known = abs(here)
        elif angle:
            known = self._range(first)
        else:
            # Mostly the product varies by about its size, and now and then by far more, as for a narrow peak.
            known = abs(np.where(self._chance(0.5) & (here != there), here - there, here))
            size = size * self._factor(0.9) * np.exp(self._rng.exponential(2, self._count) * self._chance(0.4))
            sign = np.where(self._chance(0.35), -1, 1)
        wanted = size / known if node.op == "mul" else size * known if second is node.args[0] else known / size
        if is_by_row(second):
            self._visit(second, wanted, angle)
        else:
            self._solve(second, sign * wanted)

    def _solve(self, node: Expr, target: Floats) -> None:
        """Sets the free parameters of a node with no columns so that it is `target`, if need be but for its sign."""
        if self._free.isdisjoint(node.inputs):
            return
        if node.op == "input":
            return self._set(node.data, target)
        first, second = node.args[0], node.args[-1]
        if node.op == "neg":
            return self._solve(first, -target)
        if node.op == "mul" and first is second:
            return self._solve(first, np.sqrt(abs(target)))
        if node.op in ("add", "sub", "mul", "div") or called(node) == "power":
            other, unknown = (first, second) if self._free & (second.inputs - first.inputs) else (second, first)
            self._solve(other, np.where(self._chance(0.5), self._size, 1) * self._factor(0.8))
            known, left = self._at(other)[0], unknown is first
            inverses = {
                "add": lambda: target - known,
                "sub": lambda: target + known if left else known - target,
                "mul": lambda: target / known,
                "div": lambda: target * known if left else known / target,
                "call": lambda: abs(target) ** (1 / known) if left else np.log(abs(target)) / np.log(known),
            }
            return self._solve(unknown, inverses[node.op]())
        inverse = {"exp": np.log(abs(target)), "log": np.exp(target), "sqrt": target**2, "abs": abs(target)}
        for arg in node.args:
            self._solve(arg, inverse.get(called(node) or node.op, self._factor(1)))

    def _set(self, name: str, drawn: Floats) -> None:
        low, high = self._domains[name].low, self._domains[name].high
        drawn = np.where(np.isfinite(drawn), drawn, 1)
        if low > -inf or high < inf:
            beside = low + abs(drawn) if high == inf else high - abs(drawn)
            inside = self._rng.uniform(low, high, self._count) if high - low < inf else beside
            drawn = np.where((drawn > low) & (drawn < high), drawn, inside)
        self.values[name] = np.where(np.isnan(self.values[name]), drawn, self.values[name])
        self._free.remove(name)
