"""The sum of several log-likelihoods, which share parameters by name."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from math import inf

import numpy as np

from thetahat.compute.rowsum import Derivatives
from thetahat.likelihood.objective import ByRow, Kink, Objective, Starts, Tangents
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats, Ints


class _Map:
    """A part's coordinates from the joint ones: its scalars are picked out, and its coefficients are mixed."""

    def __init__(self, picked: list[int], mixing: Floats) -> None:
        self.picked, self.mixing = picked, mixing
        self.mixed = np.flatnonzero(mixing.any(axis=0))

    def __call__(self, points: Floats) -> Floats:
        return np.hstack([points[:, self.picked], points[:, self.mixed] @ self.mixing[:, self.mixed].T])

    def back(self, slopes: Floats) -> Floats:
        """Derivatives along the last axis, in the joint coordinates. A NaN in one scalar's stays there."""
        joint, count = np.zeros((*slopes.shape[:-1], self.mixing.shape[1])), len(self.picked)
        joint[..., self.picked] = slopes[..., :count]
        joint[..., self.mixed] = slopes[..., count:] @ self.mixing[:, self.mixed]
        return joint

    def around(self, by_row: ByRow) -> ByRow:
        """A part's function of its own points, as one of the joint points."""

        def joint(points: Floats, problems: Ints | None) -> tuple[Floats, Floats]:
            values, gradients = by_row(self(points), problems)
            return values, self.back(gradients)

        return joint

    def back_twice(self, hessians: Floats) -> Floats:
        return self.back(self.back(hessians).mT)


class Joint(Objective):
    """`labels` names each part's scalar coordinates, which come first. Equal labels are one coordinate."""

    def __init__(self, parts: Sequence[Objective], labels: Sequence[Sequence[str]]) -> None:
        self.names = tuple(dict.fromkeys(name for part in parts for name in part.names))
        self._places = [[self.names.index(name) for name in part.names] for part in parts]
        scalars = list(dict.fromkeys(label for own in labels for label in own))
        linear = [_linear_part(part, len(own)) for part, own in zip(parts, labels)]
        coefficients = list(dict.fromkeys(name for names, _ in linear for name in names))
        if clash := set(coefficients) & set(scalars):
            raise ModelError(f"{clash.pop()} is a coefficient in one likelihood and a plain parameter in another.")
        # The first part to use a coefficient lends its basis, or just its scale if it shares others too.
        size, basis, taken = len(scalars) + len(coefficients), np.zeros((len(coefficients),) * 2), set[int]()
        for names, matrix in linear:
            own = [coefficients.index(name) for name in names]
            fresh = [place for place in own if place not in taken]
            if fresh == own:
                basis[np.ix_(own, own)] = matrix
            else:
                basis[fresh, fresh] = np.linalg.norm(matrix, axis=1)[[own.index(place) for place in fresh]]
            taken.update(own)
        self._maps, self.far = [], np.tile([[-inf], [inf]], size)
        for part, own_labels, (names, matrix) in zip(parts, labels, linear):
            mixing = np.zeros((len(names), size))
            mixing[:, len(scalars) :] = np.linalg.solve(matrix, basis[[coefficients.index(name) for name in names]])
            self._maps.append(_Map([scalars.index(label) for label in own_labels], mixing))
            self.far[:, self._maps[-1].picked] = part.far[:, : len(own_labels)]
        for trait in ("several_peaks", "has_kinks", "has_corners", "has_walls", "may_crease", "has_own_starts"):
            setattr(self, trait, any(getattr(part, trait) for part in parts))
        self.curve_parameters = frozenset().union(*(part.curve_parameters for part in parts))
        self.edge_parameters = frozenset().union(*(part.edge_parameters for part in parts))
        self.is_complete = all(part.is_complete for part in parts)
        self._set_parts(parts)

    def _set_parts(self, parts: Sequence[Objective]) -> None:
        self.parts, self.weight = tuple(parts), np.sum([part.weight for part in parts], axis=0)

    def with_parts(self, parts: Sequence[Objective]) -> Joint:
        other = copy.copy(self)
        other._set_parts(parts)
        return other

    def split(self, point: Floats) -> list[Floats]:
        return [to_part(point[None])[0] for to_part in self._maps]

    def _changed(self, change: Callable[[Objective, int], Objective | None]) -> Joint | None:
        changed = [change(part, index) for index, part in enumerate(self.parts)]
        return self.with_parts([new or old for new, old in zip(changed, self.parts)]) if any(changed) else None

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        found = [
            (to_part, part.derivatives(to_part(points), problems)) for part, to_part in zip(self.parts, self._maps)
        ]
        with np.errstate(all="ignore"):
            return (
                np.sum([own[0] for _, own in found], axis=0),
                np.sum([to_part.back(own[1]) for to_part, own in found], axis=0),
                np.sum([to_part.back_twice(own[2]) for to_part, own in found], axis=0),
            )

    def parameters(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        values, jacobian = np.empty((len(points), len(self.names))), np.empty((len(points), len(self.names), self.size))
        for part, to_part, places in zip(self.parts, self._maps, self._places):
            values[:, places], slopes = part.parameters(to_part(points), problems)
            jacobian[:, places] = to_part.back(slopes)
        return values, jacobian

    def bend(self, points: Floats, weights: Floats, problems: Ints | None = None) -> Floats:
        total, weights = np.zeros((len(points), self.size, self.size)), weights.copy()
        for part, to_part, places in zip(self.parts, self._maps, self._places):
            total += to_part.back_twice(part.bend(to_part(points), weights[:, places], problems))
            weights[:, places] = 0
        return total

    def _merge(self, points: Sequence[Floats]) -> Floats:
        """Joint points from each part's: a scalar from the first part that has it, coefficients by least squares."""
        joint = np.full((*points[0].shape[:-1], self.size), np.nan)
        for own, to_part in reversed(list(zip(points, self._maps))):
            scalars = own[..., : len(to_part.picked)]
            joint[..., to_part.picked] = np.where(np.isnan(scalars), joint[..., to_part.picked], scalars)
        mixing = np.vstack([to_part.mixing for to_part in self._maps])
        if mixing.size:
            rest = np.concatenate([own[..., len(to_part.picked) :] for own, to_part in zip(points, self._maps)], -1)
            mixed = mixing.any(axis=0)
            joint[..., mixed] = np.nan_to_num(rest) @ np.linalg.pinv(mixing[:, mixed], rcond=1e-15).T
        return joint

    def point(self, values: Floats) -> Floats:
        return self._merge([part.point(values[places]) for part, places in zip(self.parts, self._places)])

    def _by_name(self, read: Callable[[Objective], Floats]) -> Floats:
        gathered = np.empty((*read(self.parts[0]).shape[:-1], len(self.names)))
        for part, places in zip(self.parts, self._places):
            gathered[..., places] = read(part)
        return gathered

    def domains(self) -> Floats:
        return self._by_name(lambda part: part.domains())

    @property
    def coefficients(self) -> Floats:
        return self._by_name(lambda part: part.coefficients)

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        found = [part.starts(given, True) for part in self.parts]
        count = max(len(own.points) for own in found)
        # A start that one part would hold need not suit the others, so it is let go a little inside.
        loosened = [
            np.where(own.held & (abs(own.points) >= 100) & part.linked, np.nan, own.points)
            for own, part in zip(found, self.parts)
        ]
        loosened = [
            np.where(abs(own) < inf, own, np.nan)[np.minimum(np.arange(count), len(own) - 1)] for own in loosened
        ]
        points = self._merge(loosened)
        if rest or self.several_peaks:
            reverse = self.with_parts(self.parts[::-1])
            reverse._maps = self._maps[::-1]
            points = np.concatenate([points, reverse._merge(loosened[::-1])])
        return Starts(points, np.zeros(points.shape, bool))

    def trials(self, rng: np.random.Generator, count: int) -> Floats:
        return self._merge([part.trials(rng, count) for part in self.parts])

    def scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        found = [to_part.around(part.scores)(points, problems) for part, to_part in zip(self.parts, self._maps)]
        return np.concatenate([own[0] for own in found], axis=1), np.concatenate([own[1] for own in found], axis=1)

    def row_weights(self) -> Floats:
        return np.concatenate([part.row_weights() for part in self.parts])

    def expected_information(self, point: Floats) -> Floats | None:
        total = np.zeros((self.size, self.size))
        for part, to_part, own in zip(self.parts, self._maps, self.split(point)):
            if (information := part.expected_information(own)) is None:
                return None
            total += to_part.back_twice(information)
        return total

    def simulated(self, point: Floats, rng: np.random.Generator, times: int) -> Joint:
        return self.with_parts([part.simulated(own, rng, times) for part, own in zip(self.parts, self.split(point))])

    def resampled(self, rng: np.random.Generator, times: int, clusters: Ints | None = None) -> Joint:
        if clusters is not None:
            raise ModelError("A sum of likelihoods is resampled within each part, so it takes no clusters.")
        return self.with_parts([part.resampled(rng, times) for part in self.parts])

    def with_response_of(self, other: Objective) -> Joint:
        assert isinstance(other, Joint)
        return self.with_parts([part.with_response_of(own) for part, own in zip(self.parts, other.parts)])

    def tails(self, points: Floats, problems: Ints | None, rng: np.random.Generator) -> Floats | None:
        found = [part.tails(to_part(points), problems, rng) for part, to_part in zip(self.parts, self._maps)]
        return None if any(own is None for own in found) else np.concatenate(found, axis=2)  # type: ignore[arg-type]

    def tangents(self, points: Floats) -> Tangents | None:
        found: Tangents = []
        for part, to_part in zip(self.parts, self._maps):
            if (own := part.tangents(to_part(points))) is None:
                return None
            found += [(to_part.back(directions), to_part.around(slopes)) for directions, slopes in own]
        return found

    def problem(self, index: int) -> Joint:
        return self.with_parts([part.problem(index) for part in self.parts])

    def kinks(self) -> list[Kink]:
        found: dict[int, Kink] = {}
        for part, to_part in zip(self.parts, self._maps):
            for own, places, is_edge in part.kinks():
                before = found.get(coordinate := to_part.picked[own], Kink(coordinate, places, is_edge))
                found[coordinate] = Kink(coordinate, np.union1d(before.places, places), before.is_edge and is_edge)
        return list(found.values())

    def condensed(self) -> Joint | None:
        return self._changed(lambda part, _: part.condensed())

    def approximated(self) -> Joint | None:
        if other := self._changed(lambda part, _: part.approximated()):
            other.is_approximate = any(part.is_approximate for part in other.parts)
        return other

    def sharpen(self, point: Floats) -> bool:
        return sum(part.sharpen(own) for part, own in zip(self.parts, self.split(point))) > 0

    def smoothed(self, point: Floats, softness: float) -> Joint | None:
        own = self.split(point)
        return self._changed(
            lambda part, k: part.smoothed(own[k], softness) if part.has_corners or part.has_walls else None
        )

    def verify(self, point: Floats) -> None:
        for part, own in zip(self.parts, self.split(point)):
            part.verify(own)

    def explain_impossible(self, points: Floats) -> None:
        for part, to_part in zip(self.parts, self._maps):
            part.explain_impossible(to_part(points))

    def is_spike(self, point: Floats, value: float) -> bool:
        own = zip(self.parts, self.split(point))
        return any(part.is_spike(at, float(part.derivatives(at[None])[0][0])) for part, at in own)

    def settles(self, before: Floats, after: Floats) -> bool:
        return all(part.settles(*pair) for part, *pair in zip(self.parts, self.split(before), self.split(after)))


def _linear_part(part: Objective, scalars: int) -> tuple[list[str], Floats]:
    """The parameters that are linear in the coordinates after the scalars, and that matrix."""
    jacobian = part.parameters(np.zeros((1, part.size)))[1][0]
    own = ~jacobian[:, :scalars].any(axis=1) & jacobian[:, scalars:].any(axis=1)
    return [name for name, keep in zip(part.names, own) if keep], jacobian[own, scalars:]
