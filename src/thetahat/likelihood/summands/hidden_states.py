"""The likelihood of a hidden Markov model, and which state it was in: each one's probability, and the best path."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import Derivatives
from thetahat.dependence.hidden_markov import HiddenMarkov
from thetahat.engine.elementary import log, maximum
from thetahat.engine.graph import lift, symbol, where
from thetahat.engine.recurrence import Steps, state
from thetahat.families.description import Params
from thetahat.families.family import Family
from thetahat.families.vector import VectorFamily
from thetahat.likelihood.objective import Starts
from thetahat.likelihood.summands import checks
from thetahat.likelihood.summands.sequential import Sequential, Timeline
from thetahat.model.binding import kinds_in
from thetahat.model.graphs import row_likelihood
from thetahat.spec.errors import DataError
from thetahat.spec.inputs import CENSORING
from thetahat.spec.types import Flags, Floats, Ints, Value

_MANY_COORDINATES, _MOST_KEPT_ROWS, _POINTS_AT_ONCE = 30, 10_000, 16
_PLENTY = 8  # rows in a state for each of its parameters: it has then not collapsed


def _reversed_run(
    model: Sequential, steps: Steps, outputs: list[object], point: Floats, columns: dict[str, Floats]
) -> Floats:
    """Runs from the last step to the first. The input "last" marks the end of each sequence."""
    assert model.timeline is not None
    columns = model._columns | columns | {"last": np.append(model.timeline.first[1:], True)}
    backwards = {name: np.ascontiguousarray(values[::-1], float) for name, values in columns.items()}
    return model.by_row(model.run(outputs, point[None], steps=steps, columns=backwards)[:, 0, ::-1])


def _smoothed(model: HiddenStates, point: Floats) -> Floats:
    """States x rows."""
    family, p = model.family, model.binding.params()
    chain = family.transitions(p)
    columns = {f"filtered {i}": values for i, values in enumerate(model.run(model.filtered(), point[None])[:, 0])}
    later, now = state(len(chain)), list(map(symbol, columns))
    ratios = [where(expected > 0, actual / expected, 0) for actual, expected in zip(later, family.after(now, p))]
    shares = [
        where(symbol("last"), own, own * sum(onward * ratio for onward, ratio in zip(line, ratios)))
        for own, line in zip(now, chain)
    ]
    return _reversed_run(model, Steps((lift(0),) * len(chain), tuple(shares)), shares, point, columns)


def _likeliest_path(model: HiddenStates, point: Floats) -> Ints:
    """Viterbi's path: each row's state, from 1."""
    family, p = model.family, model.binding.params()
    chain = [[log(onward) for onward in line] for line in family.transitions(p)]
    arriving = state(len(chain))
    heights = [
        where(symbol("first"), log(start), best) + where(symbol("observed"), emission, 0)
        for start, best, emission in zip(family.initial(p), arriving, family.emissions(p, model.loglik_under))
    ]
    heights = [height - reduce(maximum, heights) for height in heights]
    onwards = tuple(reduce(maximum, [own + onward for own, onward in zip(heights, into)]) for into in zip(*chain))
    found = model.run(heights, point[None], steps=Steps((lift(0),) * len(chain), onwards))[:, 0]
    columns, (following,) = {f"height {i}": values for i, values in enumerate(found)}, state(1)
    totals = [
        symbol(name) + where(symbol("last"), 0, sum(where(following == j, onward, 0) for j, onward in enumerate(line)))
        for name, line in zip(columns, chain)
    ]
    best, top = lift(0), totals[0]
    for i, total in enumerate(totals[1:], 1):
        best, top = where(total > top, i, best), maximum(top, total)
    return _reversed_run(model, Steps((lift(0),), (best,)), [best], point, columns)[0].astype(np.int64) + 1


class HiddenStates(Sequential):
    """The likelihood of a hidden Markov model."""

    family: HiddenMarkov
    stretches = 8
    memberships = _smoothed
    states = _likeliest_path

    def _timeline(self) -> Timeline:
        line = super()._timeline()
        if self.family.varies and not line.observed.all():
            raise DataError(
                f"{self.binding.missing:,} rows lack a value, and transitions with a formula cannot step over a gap. "
                "Fill those rows, or drop them and start a new sequence after each gap."
            )
        return line

    def drawn(self, point: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        predictive = self.family.row_family
        if not isinstance(predictive, VectorFamily):
            return super().drawn(point, rows, rng)
        # A vector has no quantiles, so its state is drawn first.
        parameters, step = self.family.picked(state(len(self.steps.start)), self.binding.params(), symbol("share"))
        values = self.along_draws(list(parameters.values()), step, point, rows, rng).reshape(len(parameters), -1)
        return predictive.draw(rng, Params(zip(parameters, values)), (len(rows),))

    def is_spike(self, point: Floats, value: float) -> bool:
        if checks.is_spike(self, value):
            return True
        if self.family.traits.discrete:
            return False
        sizes = self.family.row_family.free_counts(self.binding.arguments.widths())
        pieces = 16 if len(self.rows) > _MOST_KEPT_ROWS else 1
        if self.run(self.filtered(), point[None], pieces=pieces, summed=True).min() > _PLENTY * max(sizes):
            return False
        response = checks.detrended(self, self.family.row_family, point) if CENSORING not in self.rows.columns else None
        return checks.collapsed(self.memberships(point), sizes, response)

    def filtered(self) -> list[Value]:
        """The probability of each state given the steps so far."""
        return self.family.filtered(state(len(self.steps.start)), self.binding.params(), self.loglik_under)[1]

    def loglik_under(self, family: Family, p: Params) -> Value:
        return row_likelihood(family, p, kinds_in(self.rows), guarded=True)

    def slopes(self, points: Floats, problems: Ints, products: bool = False) -> Derivatives:
        if self.space.size < _MANY_COORDINATES or len(self.rows) > _MOST_KEPT_ROWS * len(self.weight):
            values, gradients, information = super().slopes(points, problems, products)
        else:
            groups = [slice(first, first + _POINTS_AT_ONCE) for first in range(0, len(points), _POINTS_AT_ONCE)]
            found = (self._from_scores(points[own], problems[own], products) for own in groups)
            values, gradients, information = map(np.concatenate, zip(*found))
        if products:
            # A probability on its way to 0 has a curvature as large as its slope, which the scores' products miss.
            information += 0.5 * abs(gradients * self.space.linked)[:, None, :] * np.eye(self.space.size)
        return values, gradients, information

    def _from_scores(self, points: Floats, problems: Ints, products: bool) -> Derivatives:
        """With many states, BLAS forms the products of the scores sooner than a second kernel is even compiled."""
        steps = self.run([self.term], points, problems, slopes=True)
        sums, scores = steps.sum(axis=2), np.ascontiguousarray(steps[1 : None if products else 1].swapaxes(0, 1))
        return sums[0], sums[1:].T, scores @ scores.mT

    def known_for_starts(self) -> Mapping[str, Value]:
        assert self.timeline is not None
        return {**super().known_for_starts(), "in time": self.timeline.rows[self.timeline.observed]}

    def contributions(self, points: Floats) -> Floats:
        return self.by_row(self.run([self.term], points)[0])

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        return self._waiting(super().starts(given, rest))

    def _starts_knowing(self, **facts: Any) -> Starts:
        return self._waiting(super()._starts_knowing(**facts))

    def _waiting(self, starts: Starts) -> Starts:
        """Which state is first hardly moves the rest, so it is held until `neighbours` settles it."""
        return starts._replace(held=starts.held | (self._first_state & (len(self.weight) == 1)))

    @property
    def _first_state(self) -> Flags:
        """The coordinates of a single sequence's initial distribution, whose best value is always one sure state."""
        alone = self.timeline is not None and self.timeline.first.sum() == 1
        alone = alone and not any(name.startswith("initial[") for name in self.space.declared.tied)
        return self.space.of_axes(alone and axis.joint and axis.name.startswith("initial[") for axis in self.space.axes)

    @np.errstate(all="ignore")
    def neighbours(self, point: Floats) -> Starts | None:
        initial = self._first_state
        if not initial.any():
            return None
        points = np.tile(point, (initial.sum() + 1, 1))
        # Each state is sure in turn. The last takes what the others leave.
        sure = np.eye(len(points), initial.sum(), dtype=bool)
        points[:, initial] = np.where(sure, self.space.far[1, initial], self.space.far[0, initial])
        # The first state stops mattering once the chain has forgotten it, and the rows after that add the same to each.
        kernel, scalars, inputs, firsts, length = self.prepared([self.term], points, summed=True)
        half, heights = (kernel(scalars, inputs, firsts, min(rows, length))[:, 0] for rows in (500, 1000))
        if length > 1000 and not np.ptp(heights - half) < 1e-9:
            heights = self.values(points)
        order = np.argsort(-heights)
        points = points[order][((heights > heights.max() - 1) & (points != point).any(axis=1))[order]]
        return Starts(points[:, None], np.tile(initial, (len(points), 1, 1))) if len(points) else None
