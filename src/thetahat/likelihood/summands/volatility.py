"""The log-likelihood of GARCH, and where its other peaks are.

With the betas given, the variance is linear in omega and the alphas, so local maxima lie along the betas' profile.
A crash adds others, at which a large alpha and a shifted mean make the row before it foretell it. Most have weights
that are zero. Without clustering they lie on a thin ridge, omega = variance * (1 - beta), which is straight in the
weights and curved in their logarithms. So they are climbed in the weights themselves.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import product

import numpy as np

from thetahat.dependence.garch import GARCH, MEMORIES, SHARES
from thetahat.engine.graph import symbol
from thetahat.likelihood.objective import Starts
from thetahat.likelihood.summands.sequential import Sequential
from thetahat.spec.types import Flags, Floats

_CLEAR = 12.0  # of log-likelihood: clustering that gains this, besides twice its worst row, has no other peak
_CRASH = 8.0  # of log-likelihood below the median row: four deviations
_RATIO = 4.0  # between the memories 1 / (1 - beta) of neighbouring starts
_SHORT_MEMORY = 0.95  # a total of the betas that forgets the start within the run-in of a piece
_ZERO = 1e-40  # stands for zero on the scale of a weight, where the slope in its logarithm still has digits
_STEP, _LENGTHS = 1e-5, np.array([2, 1, 0.5, 0.2, 0.05, 0.01, 1e-3])  # for differences; and along a Newton step
_GRID_ROWS, _COARSENESS = 4000, 3.0  # the log-likelihood by which the grid may miss the profile
_HELD_STEPS, _MOST_STEPS, _NO_GAIN = 2, 40, 1e-8


class Volatility(Sequential):
    family: GARCH

    def _places(self, names: Iterable[str]) -> Flags:
        """The coordinates that are the logarithms of these parameters, or of their distances from a bound."""
        scalars, space = {self.binding.arguments.plain.get(name) for name in names}, self.space
        return space.of_axes(axis.name in scalars and axis.low == 0 and axis.high == np.inf for axis in space.axes)

    def _forgets(self, points: Floats) -> bool:
        betas = self._places(self.family.beta)
        return bool(betas.sum() == len(self.family.beta) and np.exp(points[:, betas]).sum(1).max() < _SHORT_MEMORY)

    def _moved(self, point: Floats, changes: Iterable[Mapping[str, float]]) -> Floats:
        """The point with each set of changes to the family's own parameters, as far as they are simply estimated."""
        plain, space = self.binding.arguments.plain, self.space
        values = dict(zip(space.names, space.parameters(point[None])[0][0]))
        changed = (values | {plain[name]: value for name, value in own.items() if name in plain} for own in changes)
        points = np.array([space.point(np.array(list(own.values()))) for own in changed])
        return np.where(np.isnan(points), point, points)

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        """Of the family's grid, the points that may be local maxima of the profile of the betas."""
        found, size = super().starts(given, rest), len(MEMORIES) * len(SHARES)
        if len(self.weight) > 1 or len(found.points) < size or np.isnan(found.points).any():
            return found
        grid = np.arange(size).reshape(len(MEMORIES), -1)[np.argsort(MEMORIES)]
        heights = np.fmax((self.subsample(_GRID_ROWS) or self).values(found.points[:size, 0]), -np.inf)[grid]
        profile = np.pad(heights.max(1), 1, constant_values=-np.inf)
        local = (profile[1:-1] > profile[:-2]) & (profile[1:-1] >= profile[2:])
        # With a short memory the alphas can be far larger than any on the grid, which then says little.
        local |= (np.sort(MEMORIES) < 0.7) & (np.take(SHARES, heights.argmax(1)) > 0.5)
        peaks = np.flatnonzero(local | (profile[1:-1] > profile.max() - _COARSENESS))
        kept = [*(grid[peaks, heights[peaks].argmax(1)] if len(peaks) else [0]), *range(size, len(found.points))]
        return Starts(found.points[kept], found.held[kept])

    def neighbours(self, point: Floats) -> Starts | None:
        family = self.family
        now = {name: float(np.mean(own)) for name, own in self.parameter_values(point, self.rows).items()}
        shocks = self.of(symbol("y") - self.binding.params().mu).values(point[None])[0]
        variance, rows = float(np.mean(shocks**2)), len(shocks)
        if not 0 < variance < np.inf:
            return None
        blank = dict.fromkeys(family.alpha + family.gamma + family.beta, 0.0)
        height, constant = self.values(self._moved(point, [{}, blank | {"omega": variance}]))
        worst = 0.5 * float(np.max(shocks**2)) / variance

        # Each kind of weight is gathered on one lag, or spread over all, or leaves out the last.
        ways = [_shared_out(names, sum(now[name] for name in names)) for names in (family.alpha, family.beta)]
        starts = [first | second | dict.fromkeys(family.gamma, 0.0) for first, second in product(*ways)]
        starts *= len(starts) > 1
        if height - constant < _CLEAR + 2 * worst:
            rests = [1.0, 0.55, *_RATIO ** -np.arange(1, np.log(rows) / np.log(_RATIO) + 1)] if family.beta else [1.0]
            # The alphas take little of the rest, or after a crash nearly all of it, or more.
            shares = [min(0.2, rows**-0.5), *[0.9, 2.0] * (worst > _CRASH)]
            for name, rest, share in product(family.beta or [""], rests, shares):
                alphas = dict.fromkeys(family.alpha, share * rest / len(family.alpha))
                starts.append(blank | alphas | {name: 1 - rest, "omega": variance * rest * max(1 - share, 0.1)})
            usual = 1.5 * float(np.median(abs(shocks)))
            for name, shift in product(family.alpha * (worst > _CRASH), (-0.6, 0, 0.6)):
                mean = now["mu"] + float(np.median(shocks)) + shift * usual
                starts.append(blank | {name: 1.5, "omega": usual**2, "mu": mean})
        if not starts and min(now[name] for name in family.alpha + family.beta) > 1e-4:
            return None
        heights, ends = self._projected_newton(np.vstack([point, self._moved(point, [{}, *starts])[1:]]), variance)
        best = ends[heights.argmax()]
        return Starts(best[None, None], self.space.at_ends(best)[None, None]) if heights.max() > height else None

    def _projected_newton(self, points: Floats, variance: float) -> tuple[Floats, Floats]:
        """Bertsekas's (1982) method from each point: the heights that it reaches, and the places.

        The betas wait for the first steps, so that the starts keep their distance.
        """
        family, size, rows = self.family, self.space.size, self.weight[0]
        betas, omega = self._places(family.beta), self._places(["omega"])
        bounded = betas | omega | self._places(family.alpha + family.gamma)
        scale = np.where(bounded, np.where(omega, variance, 1), self._units_near(points[:1], np.zeros(1, int)))
        floor = np.where(bounded, _ZERO, -np.inf)

        def coordinates(x: Floats) -> Floats:
            return np.where(bounded, np.log(abs(x * scale)), np.clip(x * scale, *self.space.far))

        x = np.maximum(np.where(bounded, np.exp(points), points) / scale, floor)
        heights, going = np.full(len(x), -np.inf), np.arange(len(x))
        for count in range(_MOST_STEPS):
            here = x[going]
            rests = np.maximum(abs(1 - here[:, betas].sum(1, keepdims=True)), 1 / rows)
            shifts = (_STEP * np.where(bounded, rests, 1))[:, :, None] * np.eye(size)
            around = np.maximum(here[:, None] + np.concatenate([0 * shifts[:, :1], shifts, -shifts], axis=1), floor)
            flat = around.reshape(-1, size)
            values, slopes, _ = self.slopes(coordinates(flat), np.zeros(len(flat), int))
            slopes = np.nan_to_num(slopes * np.where(bounded, 1 / flat, scale), posinf=0, neginf=0).reshape(
                around.shape
            )
            spans = (around[:, 1 : size + 1] - around[:, size + 1 :]).diagonal(0, 1, 2)
            curvature = np.nan_to_num((slopes[:, size + 1 :] - slopes[:, 1 : size + 1]) / spans[:, :, None])
            step = _step(here, slopes[:, 0], curvature, floor, betas & (count < _HELD_STEPS))
            # The step that just reaches the nearest bound is tried too, since on a ridge any longer one falls off.
            reach = np.where(step < 0, (floor - here) / step, np.inf).min(1, initial=4, keepdims=True)
            lengths = np.hstack([reach * (1 + 1e-12), np.tile(_LENGTHS, (len(here), 1))])
            trials = np.maximum(here[:, None] + lengths[:, :, None] * step[:, None], floor)
            reached = self.values(coordinates(trials.reshape(-1, size))).reshape(lengths.shape)
            chosen = np.arange(len(here)), np.nan_to_num(reached, nan=-np.inf).argmax(1)
            before = np.nan_to_num(values[:: 2 * size + 1], nan=-np.inf)
            gains = np.where(reached[chosen] > before, reached[chosen] - before, 0)
            x[going] = np.where(gains[:, None] > 0, trials[chosen], here)
            heights[going] = np.fmax(reached[chosen], before)
            if count >= _HELD_STEPS:
                # A climb ends once it gains nothing, or far too little to catch up with the best.
                going = going[(gains > _NO_GAIN) & (heights[going] + 30 * gains > heights.max() - 0.5 ** (count - 4))]
            if not len(going):
                break
        return heights, np.where(x <= floor, self.space.far[0], coordinates(x))


def _step(x: Floats, slopes: Floats, curvature: Floats, floor: Floats, held: Flags) -> Floats:
    """Newton's, with each curvature taken as positive, in the coordinates that it does not press against a bound."""
    sizes = np.sqrt(abs(curvature.diagonal(0, 1, 2))) + 1e-30
    scaled = 0.5 * (curvature + curvature.mT) / (sizes[:, :, None] * sizes[:, None])
    held, step = held | ((x <= floor) & (slopes <= 0)) | (sizes < 1e-10), np.zeros(x.shape)
    for _ in range(x.shape[1]):
        values, vectors = np.linalg.eigh(np.where(held[:, :, None] | held[:, None], np.eye(x.shape[1]), scaled))
        pulls = np.where(held, 0, slopes / sizes)[:, None] @ vectors
        step = np.where(held, 0, ((pulls / (abs(values[:, None]) + 1e-12)) @ vectors.mT)[:, 0] / sizes)
        if not (pressed := (x <= floor) & (step < 0)).any():
            break
        held = held | pressed
    return step


def _shared_out(names: tuple[str, ...], total: float) -> list[dict[str, float]]:
    chosen = dict.fromkeys([names, *((name,) for name in names), names[:-1] or names])
    return [{name: max(total, 0.01) / len(own) * (name in own) for name in names} for own in chosen]
