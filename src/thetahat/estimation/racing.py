"""Climbs from many starts in heats of a few steps, between which those that cannot win are dropped."""

from collections.abc import Callable, Sequence

import numpy as np

from thetahat.engine.solver import LEVEL, PEAK, RUNNING, Climbs
from thetahat.estimation.candidate import ascend
from thetahat.likelihood.objective import Objective
from thetahat.spec.types import Flags, Floats

# Given the climbs, which are going, and what each gained in its last heat (inf after the first): which go on.
Contenders = Callable[[Climbs, Flags, Floats], Flags]


def in_heats(
    objective: Objective, starts: Floats, held: Flags, heats: Sequence[int], tolerance: float, contenders: Contenders
) -> Climbs:
    """`heats` gives the most steps in each."""
    climbs = ascend(objective, starts, held, iterations=heats[0], tolerance=tolerance)
    going, gains = np.ones(len(starts), bool), np.full(len(starts), np.inf)
    for steps in heats[1:]:
        if not (going := contenders(climbs, going & (climbs.states == RUNNING), gains)).any():
            break
        before, units = climbs.values[going], climbs.units.copy()
        climbs[going] = ascend(objective, climbs.points[going], held[going], iterations=steps, tolerance=tolerance)
        climbs.units, gains[going] = np.minimum(climbs.units, units), climbs.values[going] - before
    return climbs


def race(
    objective: Objective, starts: Floats, held: Flags, heat: int, iterations: int, tolerance: float, margin: float = 0
) -> Climbs:
    """As `ascend`, but after `heat` steps only those go on that may yet come within `margin` of the best finished."""

    def contenders(climbs: Climbs, going: Flags, gains: Floats) -> Flags:
        best = climbs.values[(climbs.states == PEAK) | (climbs.states == LEVEL)].max(initial=-np.inf)
        # A climb that crawls along a constraint has a large decrement, but gains next to nothing.
        reach = np.minimum(np.minimum(10 * climbs.decrements, 50), 1 + 10 * gains)
        return going & ~(climbs.values + reach < best - margin)

    heats = (heat, heat, iterations - 2 * heat) if iterations > 2 * heat else (heat, heat)
    return in_heats(objective, starts, held, heats, tolerance, contenders)
