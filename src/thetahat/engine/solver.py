"""A trust-region Newton method that maximises many small problems at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np

from thetahat.engine.algebra.definite import solve_if_definite
from thetahat.spec import progress
from thetahat.spec.types import Flags, Floats, Ints, Value

# Given points and which of the batch they are, returns values, gradients and Hessians.
Evaluate = Callable[[Floats, Ints], tuple[Floats, Floats, Floats]]

RUNNING, PEAK, LEVEL, STALLED, INVALID = range(5)
"""How a climb ends: out of steps; on a peak; still moving but gaining nothing; unable to move; at a bad start."""

_LONGEST_LINKED_STEP = 4.0
_FARTHEST_LINKED = 700.0
_OPTIMISM, _SAME_PEAK = 10, 0.01  # a racing climb may yet gain this many Newton decrements, and must win by this


@dataclass
class Climbs:
    """Where each climb ended. At a peak, the point and value include one last Newton step and the rest do not."""

    points: Floats
    values: Floats
    gradients: Floats
    hessians: Floats
    states: Ints
    decrements: Floats  # twice the gain that a Newton step promises
    steps: Floats  # that step
    units: Floats  # the distance along each coordinate that changed a row's share of the value by about 1/2

    def evaluated(self) -> Floats:
        """The points before that last step, where the gradients and Hessians were taken."""
        return self.points - self.steps * (self.states == PEAK)[:, None]

    def __getitem__(self, which: Ints | Flags | list[int]) -> Climbs:
        return Climbs(*(getattr(self, field.name)[which] for field in fields(self)))

    def __setitem__(self, which: Ints | Flags | list[int], other: Climbs) -> None:
        for field in fields(self):
            getattr(self, field.name)[which] = getattr(other, field.name)


def climb(
    evaluate: Evaluate,
    starts: Floats,
    weight: Floats,
    linked: Flags,
    held: Flags | None = None,
    *,
    iterations: int = 200,
    tolerance: float = 1e-12,
    patience: int = 3,
    racing: bool = False,
) -> Climbs:
    """Climbs from each start, leaving `held` coordinates alone.

    `weight` is the number of terms in each sum. A step of 1 is moderate in a `linked` coordinate; the others may have
    any units. A climb stops when the Newton decrement is below `tolerance` per term and the step is short,
    or has stayed that low for more than `patience` steps. If they are `racing` on one function, a climb also stops once
    it cannot expect to pass a peak that another has reached.
    """
    held = held if held is not None and np.count_nonzero(held) else None
    with np.errstate(all="ignore"):
        return _Search(evaluate, starts, weight, linked, held).run(iterations, tolerance, patience, racing)


def _is_final(length: Value, decrement: Value, previous: Value, least: Value, tolerance: float) -> Value:
    """Whether a step of this length in units, with a decrement below `least`, is the last that a peak needs."""
    # Near a peak the decrement collapses; on the way to infinity it only shrinks by a steady factor.
    collapsed = (decrement < 0.05 * previous) | (decrement < 1e-5 * least)
    return collapsed & (length < 100 * tolerance**0.5)


def _kept(array: Value, which: Ints) -> Value:
    """In the same memory order."""
    return array.T.take(which, -1).T if array.flags.f_contiguous else array.take(which, 0)


class _Search:
    """Holds only the climbs that are still running, and moves each to `done` as it ends."""

    def __init__(self, evaluate: Evaluate, starts: Floats, weight: Floats, linked: Flags, held: Flags | None) -> None:
        self.evaluate, self.linked, self.held, self.weight = evaluate, linked, held, weight
        self.members, self.points = np.arange(len(starts)), np.array(starts, float, order="F")
        self.done: Climbs | None = None

    def _evaluate(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """As `evaluate`, but held coordinates look settled and any unusable point has the value -inf."""
        values, gradients, hessians = self.evaluate(np.ascontiguousarray(points), self.members)
        if len(points) > 10 * len(self.linked):  # NumPy is slow along a short last axis
            gradients, hessians = np.asfortranarray(gradients), np.asfortranarray(hessians)
        if self.held is not None:
            gradients = np.where(self.held, 0, gradients)
            settled = -np.eye(len(self.linked)) * self.weight[:, None, None]
            hessians = np.where(self.held[:, :, None] | self.held[:, None, :], settled, hessians)
        total = values + gradients.sum(1) + hessians.sum((1, 2))
        if not np.isfinite(total.sum()):
            usable = np.isfinite(total)
            values, gradients = np.where(usable, values, -np.inf), np.where(usable[:, None], gradients, 0)
            hessians = np.where(usable[:, None, None], hessians, -np.eye(len(self.linked)))
        return values, gradients, hessians

    def run(self, iterations: int, tolerance: float, patience: int, racing: bool) -> Climbs:
        self.values, self.gradients, self.hessians = self._evaluate(self.points)
        count, root = len(self.points), np.sqrt(self.weight)[:, None]
        self.floor = np.where(self.linked[:, None], 0.3 * root.T, 1e-150).T
        self.scale, self.largest = self.floor, self.floor
        self.radius, self.idle = np.full(count, np.nan), np.zeros(count)
        self.previous, best = np.full(count, np.inf), -np.inf
        for iteration in range(iterations + 1):
            curvature = np.sqrt(abs(self.hessians.diagonal(0, 1, 2)))
            if not iteration and not curvature.all():
                # With no curvature to go by, the slope or the coordinate's own size sets the scale.
                guess = np.where(self.gradients != 0, abs(self.gradients) / root, root / (1 + abs(self.points)))
                self.scale = np.where((curvature == 0) & ~self.linked, 2 * guess, self.scale)
            self.scale = np.maximum(np.maximum(curvature, 0.5 * self.scale), self.floor)
            self.largest = np.maximum(self.largest, self.scale)
            model = _Model(
                self.gradients / self.scale, self.hessians / (-self.scale[:, :, None] * self.scale[:, None, :])
            )
            step, decrements = self._unscaled(model.newton), model.decrements
            small = decrements < tolerance * self.weight
            if iteration == iterations or best > -np.inf or small.any() or not self.radius.all():
                states = self._states(model, step, small, tolerance, patience)
                ended = (states != RUNNING) | (iteration == iterations)
                if racing:
                    best = self.values[states == PEAK].max(initial=best)
                    ended |= self.values + _OPTIMISM * decrements < best + _SAME_PEAK
                if ended.any():
                    if self._retire(ended, states, decrements, step):
                        break
                    model = model.subset(~ended)
            self.previous = model.decrements
            self._advance(model)
            progress.step()
        assert self.done is not None
        return self.done

    def _unscaled(self, scaled: Floats) -> Floats:
        return scaled / self.scale if self.held is None else np.where(self.held, 0, scaled / self.scale)

    def _states(self, model: _Model, step: Floats, small: Flags, tolerance: float, patience: int) -> Ints:
        units = np.where(self.linked, 1, np.maximum(np.sqrt(self.weight)[:, None] / self.largest, abs(self.points)))
        length = (abs(step) / units).max(1, initial=0)
        short = _is_final(length, model.decrements, self.previous, tolerance * self.weight, tolerance)
        # Only a falling decrement counts as idle: a rising one is the way back from a plateau.
        self.idle = np.where(small & (model.decrements < self.previous + 1e-300), self.idle + 1, 0)
        states = np.where(self.radius == 0, STALLED, np.where(small & (self.idle > patience), LEVEL, RUNNING))
        states[small & short & model.concave] = PEAK
        states[self.values == -np.inf] = INVALID
        return states

    def _retire(self, ended: Flags, states: Ints, decrements: Floats, step: Floats) -> bool:
        """Records the climbs that ended, and says whether that is all of them."""
        peak = states == PEAK
        points, values = np.where(peak[:, None], self.points + step, self.points), self.values + 0.5 * decrements * peak
        step = np.where(peak[:, None], points - self.points, step)  # as it was rounded, so that it can be taken back
        units = np.where(self.linked, 1, np.sqrt(self.weight)[:, None] / self.largest)
        now = Climbs(points, values, self.gradients, self.hessians, states, decrements, step, units)
        if self.done is None:
            self.done = Climbs(*(each.copy() for each in vars(now).values()))
        else:
            self.done[self.members[ended]] = now[ended]
        if ended.all():
            return True
        going = np.flatnonzero(~ended)
        running = "members points values gradients hessians weight floor scale largest radius idle previous"
        for name in running.split() + ["held"] * (self.held is not None):
            setattr(self, name, _kept(getattr(self, name), going))
        return False

    def _advance(self, model: _Model) -> None:
        """Tries one step in every climb, keeps those that gain, and resizes each region by how well it was foreseen."""
        if np.isnan(self.radius[0]):
            self.radius = np.maximum(2 * np.sqrt(self.weight), np.sqrt((model.gradients**2).sum(1)))
        scaled = model.within(self.radius)
        step = self._unscaled(scaled)
        longest = abs(step * self.linked).max(1)
        if longest.max() > _LONGEST_LINKED_STEP:
            shrink = np.minimum(_LONGEST_LINKED_STEP / longest, 1)[:, None]
            scaled, step = scaled * shrink, step * shrink
        trial = self.points + step
        values, gradients, hessians = self._evaluate(trial)
        foreseen = (scaled * (model.gradients - 0.5 * (model.curvatures * scaled[:, None]).sum(2))).sum(1)
        gain, noise = values - self.values, 1e-14 * (abs(self.values) + self.weight)
        length = np.sqrt((scaled * scaled).sum(1))
        if (gain > 0.7 * foreseen).all():
            self.points, self.values, self.gradients, self.hessians = trial, values, gradients, hessians
            self.radius = np.maximum(self.radius, 2.5 * length)
            if abs(trial * self.linked).max() < _FARTHEST_LINKED:
                return
        else:
            # Where rounding hides the gain, a gradient that has shrunk is the evidence.
            hidden = (foreseen < 100 * noise) & (gain > -100 * noise)
            hidden &= ((gradients / self.scale) ** 2).sum(1) < 0.9 * (model.gradients**2).sum(1)
            kept, good = (gain > 1e-4 * foreseen) | hidden, (gain > 0.7 * foreseen) | hidden
            stuck = ~kept & ((foreseen < 1e-3 * noise) | (trial == self.points).all(1) | ~(length > 0))
            fair = kept & (gain > 0.2 * foreseen)
            self.radius = np.where(
                good, np.maximum(self.radius, 2.5 * length), np.where(fair, self.radius, 0.3 * length)
            )
            self.radius[stuck] = 0
            self.points, self.values = np.where(kept[:, None], trial, self.points), np.where(kept, values, self.values)
            self.gradients = np.where(kept[:, None], gradients, self.gradients)
            self.hessians = np.where(kept[:, None, None], hessians, self.hessians)
        self.radius[((abs(self.points) > _FARTHEST_LINKED) & self.linked & (step != 0)).any(1)] = 0


class _Model:
    """A quadratic for each climb, in scaled coordinates. `curvatures` is minus the Hessian."""

    def __init__(self, gradients: Floats, curvatures: Floats) -> None:
        self.gradients, self.curvatures = gradients, curvatures
        self._eigen: tuple[Floats, Floats] | None = None
        # For a few small problems, one eigendecomposition is quicker than trying a factorisation first.
        if curvatures.size > 200 and (newton := solve_if_definite(curvatures, gradients)) is not None:
            self.concave, self.newton = np.ones(len(gradients), bool), newton
        else:
            # Taking the size of each curvature turns a step towards a saddle into one away from it.
            values, vectors = self.eigen()
            self.concave = values[:, 0] > 0
            self.newton = self._along(vectors, (gradients[:, None, :] @ vectors)[:, 0] / (abs(values) + 1e-40))
        self.decrements = (self.newton * gradients).sum(1)

    def eigen(self) -> tuple[Floats, Floats]:
        if self._eigen is None:
            try:
                self._eigen = np.linalg.eigh(self.curvatures)
            except np.linalg.LinAlgError:  # scaling overflowed; a step that then gains nothing is not taken
                self._eigen = np.linalg.eigh(np.nan_to_num(self.curvatures).clip(-1e100, 1e100))
        return self._eigen

    @staticmethod
    def _along(vectors: Floats, amounts: Floats) -> Floats:
        return (vectors @ amounts[:, :, None])[:, :, 0]

    def subset(self, which: Flags) -> _Model:
        other = object.__new__(_Model)
        for name in ("gradients", "curvatures", "concave", "newton", "decrements"):
            setattr(other, name, _kept(getattr(self, name), np.flatnonzero(which)))
        other._eigen = self._eigen and (self._eigen[0][which], self._eigen[1][which])
        return other

    def within(self, radius: Floats) -> Floats:
        """The Newton step where it fits in the region, and otherwise a damped step to about its edge."""
        awkward = ~(self.concave & ((self.newton**2).sum(1) <= radius**2))
        if not awkward.any():
            return self.newton
        part, radius = self.subset(awkward), radius[awkward, None]
        values, vectors = part.eigen()
        pulls, sizes = (part.gradients[:, None, :] @ vectors)[:, 0], abs(values) + 1e-40
        # On a saddle itself the gradient gives no direction, so lean along the way up.
        saddle = values[:, :1] < -1e-6
        pulls[:, :1] += np.where(saddle, np.copysign(0.03 * np.minimum(radius, 1) * sizes[:, :1], pulls[:, :1]), 0)
        damping = np.maximum((abs(pulls) / radius - sizes).max(1, keepdims=True), 0)
        for _ in range(3):
            amounts = pulls / (sizes + damping)
            squared = (amounts * amounts).sum(1, keepdims=True)
            slope = (amounts * amounts / (sizes + damping)).sum(1, keepdims=True)
            damping = np.fmax(damping + (np.sqrt(squared) / radius - 1) * squared / slope, 0)
        steps = self.newton.copy()
        steps[awkward] = self._along(vectors, pulls / (sizes + damping))
        return steps
