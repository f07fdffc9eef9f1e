"""Where a search ended, and the verified maximum that it may become."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from thetahat.engine.algebra.definite import inverse_if_definite
from thetahat.engine.solver import LEVEL, PEAK, Climbs, climb
from thetahat.likelihood import degeneracy
from thetahat.likelihood.objective import Objective
from thetahat.spec.types import Flags, Floats, Ints, Value

SAME_HEIGHT = 1e-7  # of log-likelihood: what two climbs to one peak may differ by
WIDEST_LINKED = 1e4  # a variance on a link's scale: an error of 100 there spans the whole domain
_WIDEST = 1e6  # any other variance, as a multiple of the square of the coordinate or of its unit
_INFLATION = 1e4  # of a variance by the other coordinates: beyond it, a ridge can pass for a peak


def ascend(
    objective: Objective,
    starts: Floats,
    held: Flags | None = None,
    problems: Ints | None = None,
    *,
    iterations: int = 200,
    tolerance: float = 1e-12,
    racing: bool = False,
) -> Climbs:
    """Climbs an objective from each start."""
    weight = objective.weight
    if not len(starts) == len(objective.weight) == 1:
        weight = weight[np.zeros(len(starts), int) if problems is None else problems]

    def evaluate(points: Floats, members: Ints) -> tuple[Floats, Floats, Floats]:
        return objective.derivatives(points, None if problems is None else problems[members])

    linked = objective.space.linked
    return climb(evaluate, starts, weight, linked, held, iterations=iterations, tolerance=tolerance, racing=racing)


class Candidate(NamedTuple):
    """One climb's end. `origin` is where it began."""

    point: Floats
    value: float
    gradient: Floats
    hessian: Floats
    state: int
    decrement: float
    step: Floats
    units: Floats
    origin: Floats
    held: Flags
    kinked: bool = False  # whether it lies at a non-smooth point, where curvature says nothing
    active: Flags | None = None  # the coordinates in an active constraint other than their own domain

    @staticmethod
    def each(climbs: Climbs, origins: Floats, held: Flags) -> list[Candidate]:
        fields = *vars(climbs).values(), origins, held
        return [Candidate(*[field[index] for field in fields]) for index in range(len(held))]

    @staticmethod
    def climbed(objective: Objective, start: Floats, held: Flags, **limits: Any) -> Candidate:
        return Candidate.each(ascend(objective, start[None], held[None], **limits), start[None], held[None])[0]

    def climbs(self) -> Climbs:
        """As a batch of one."""
        return Climbs(*[np.array([field]) for field in self[:8]])

    def units_at_origin(self, objective: Objective) -> Floats:
        return ascend(objective, self.origin[None], iterations=0).units[0]

    def is_spike(self, objective: Objective) -> bool:
        return degeneracy.is_spike(objective, self.point, self.value)

    def is_healthy(self, objective: Objective, inflation: float = _INFLATION) -> bool:
        covariance = inverse(-self.hessian, self.held if self.active is None else self.held | self.active)
        return bool(is_healthy(covariance, self.hessian, self.point, self.units, objective.space.linked, inflation))

    def resumed(
        self, objective: Objective, point: Floats | None = None, held: Flags | None = None, **limits: float
    ) -> Candidate:
        """Climbs on, from here or from another point."""
        held = self.held if held is None else held
        start = self.point if point is None else point
        found = Candidate.climbed(objective, start, held, **limits)
        units = np.minimum(found.units, self.units)
        return found._replace(origin=self.origin, units=units, kinked=self.kinked, active=self.active)


class Maximum(NamedTuple):
    """`point` is finite wherever it can be, and gives the limiting distribution if the maximum is on a boundary."""

    point: Floats
    value: float
    covariance: Floats  # of the coordinates; zero for those that are `pinned`
    pinned: Flags
    ends: Mapping[str, float] = {}  # the parameters on a boundary, with their values
    kinked: bool = False
    notes: tuple[str, ...] = ()
    heading: Floats | None = None  # the way on to the limit, where the point could not be taken all the way there

    def at_limits(self, objective: Objective) -> Flags:
        """Which coordinates are pinned at an end of their domain, and not at a kink or a constraint."""
        return self.pinned & objective.space.far_out(self.point)


def inverse(information: Floats, pinned: Flags) -> Floats:
    """The inverse over the coordinates that are not pinned, for one matrix or a stack. NaN if it is not definite."""
    if np.count_nonzero(pinned):
        either = pinned[..., :, None] | pinned[..., None, :]
        return np.where(either, 0, inverse(np.where(either, np.eye(pinned.shape[-1]), information), np.zeros(1, bool)))
    with np.errstate(all="ignore"):
        root = np.sqrt(information.diagonal(0, -2, -1))
        scale = root[..., :, None] * root[..., None, :]
        scaled = information / scale
        if (found := inverse_if_definite(scaled)) is not None:
            return found / scale
        values, vectors = np.linalg.eigh(np.nan_to_num(scaled, posinf=0, neginf=0))
        return (vectors / np.where(values > 0, values, np.nan)[..., None, :]) @ vectors.mT / scale


def distinct(candidates: list[Candidate], apart: float = SAME_HEIGHT) -> list[Candidate]:
    """One candidate for each height, highest first. Of equals, a peak is preferred, and then the earlier start."""
    kept: list[Candidate] = []
    for each in sorted(candidates, key=lambda each: (each.state != PEAK, each.state != LEVEL)):
        if all(abs(each.value - other.value) > apart + 1e-12 * abs(each.value) for other in kept):
            kept.append(each)
    return sorted(kept, key=lambda each: -each.value)


def is_healthy(
    covariance: Floats, hessian: Floats, points: Floats, units: Floats, linked: Flags, inflation: float = _INFLATION
) -> Value:
    """Whether a peak is curved enough in every direction to be trusted without a closer look."""
    variances = covariance.diagonal(0, -2, -1)
    with np.errstate(all="ignore"):
        within_reach = variances < np.where(linked, WIDEST_LINKED, _WIDEST * np.maximum(units * units, points * points))
        return (within_reach & (variances * -hessian.diagonal(0, -2, -1) < inflation)).all(-1)
