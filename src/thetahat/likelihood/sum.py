"""The one combination of log-likelihoods: a sum of models' and of penalties, with any parameters fixed."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, Protocol

import numpy as np

from thetahat.compute.rowsum import Derivatives
from thetahat.likelihood.geometry import Geometry, Sampling
from thetahat.likelihood.objective import Objective, Summand
from thetahat.model.sharing import Embedding, shared_space
from thetahat.spec.types import Floats, Ints, Value


class Penalty(Protocol):
    """A summand that has no data of its own."""

    label: str
    names: frozenset[str]  # the parameters that it can identify
    centres: Mapping[str, float]  # where it draws them to, if that may make a peak of its own
    informative: bool  # whether its curvature counts in the standard errors

    def derivatives(self, objective: Objective, points: Floats, problems: Ints | None) -> Derivatives: ...

    def refine(self, point: Floats) -> bool: ...


class Sum(Objective):
    """Parameters of equal name are one, after each part's have been changed by its `names`."""

    def __init__(
        self,
        parts: Sequence[Summand],
        names: Sequence[Mapping[str, str]],
        fixed: Mapping[str, float],
        penalty: Penalty | None = None,
    ) -> None:
        self.fixed, self.penalty = fixed, penalty
        self.space, places = shared_space(
            [part.declared for part in parts], names, fixed, penalty.names if penalty else set(), parts[0].space.natural
        )
        self._embeddings = [embedding for _, embedding in places]
        self._set_parts([part.in_space(space) for part, (space, _) in zip(parts, places)], [1.0] * (len(parts) + 1))

    def _set_parts(self, parts: Sequence[Summand], scales: Sequence[float]) -> None:
        """`scales` multiplies each part, and last the penalty."""
        self._parts, self._scales = parts, scales
        self.weight = sum(scale * part.weight for part, scale in zip(parts, scales))
        of_penalty = Geometry(multimodal=bool(self.penalty and self.penalty.centres))
        self.geometry = reduce(
            Geometry.merge, (part.geometry.renamed(into.names) for part, into in self.summands), of_penalty
        )
        self.sampling = reduce(Sampling.merge, (part.sampling for part in parts))

    @property
    def summands(self) -> Sequence[tuple[Summand, Embedding]]:
        return list(zip(self._parts, self._embeddings))

    @property
    def work(self) -> float:
        return sum(part.work for part in self._parts)

    def with_parts(self, parts: Sequence[Summand | None], scales: Sequence[float] | None = None) -> Sum | None:
        """In the same coordinates, with each part that is not None in place of its own."""
        if not any(parts):
            return None
        other = copy.copy(self)
        other._set_parts([new or old for new, old in zip(parts, self._parts)], scales or self._scales)
        return other

    def without_penalty(self) -> Sum:
        other = copy.copy(self)
        other.penalty = None
        return other

    def _total(self, terms: Iterable[Value]) -> Value:
        return sum(scale * term for scale, term in zip(self._scales, terms))

    @np.errstate(all="ignore")
    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        found = [into.derivatives(part.derivatives(into(points), problems)) for part, into in self.summands]
        if self.penalty:
            found.append(self.penalty.derivatives(self, points, problems))
        values, gradients, hessians = map(self._total, zip(*found))
        return values, gradients, hessians

    @np.errstate(all="ignore")
    def values(self, points: Floats) -> Floats:
        found = [part.values(into(points)) for part, into in self.summands]
        return self._total(found + ([self.penalty.derivatives(self, points, None)[0]] if self.penalty else []))

    def unit_scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        found = [(part.unit_scores(into(points), problems), into) for part, into in self.summands]
        return np.hstack([own[0] for own, _ in found]), np.hstack([into.back(own[1]) for own, into in found])

    def unit_weights(self) -> Floats:
        return np.concatenate([part.unit_weights() for part in self._parts])

    def problem(self, index: int) -> Sum:
        other = self.with_parts([part.problem(index) for part in self._parts]) or self
        other.space = self.space.problem(index)
        return other

    def subsample(self, rows: int, fair: bool = True) -> Sum | None:
        """Every term is scaled down alike, so that none gains on the others."""
        parts = [part.subsample(rows, fair) for part in self._parts]
        kept = [(new or old).weight[0] / old.weight[0] for new, old in zip(parts, self._parts)]
        return self.with_parts(parts, [scale * min(kept) / share for scale, share in zip(self._scales, [*kept, 1])])

    def compressed(self, exactly: bool) -> Sum | None:
        if self.penalty and not self.penalty.informative:  # Firth's is a function of the rows themselves
            return None
        return self.with_parts([part.compressed(exactly) for part in self._parts])

    def smoothed(self, point: Floats, softness: float) -> Sum | None:
        return self.with_parts(
            [
                part.smoothed(into(point), softness) if part.geometry.nonsmooth_or_constrained else None
                for part, into in self.summands
            ]
        )

    def refine(self, point: Floats) -> bool:
        changed = [part.refine(into(point)) for part, into in self.summands]
        return bool(self.penalty and self.penalty.refine(point)) or any(changed)


def with_parts(objective: Objective, parts: Sequence[Summand | None]) -> Objective | None:
    """The objective with its summands replaced by others in the same coordinates. None if they all are."""
    return objective.with_parts(parts) if isinstance(objective, Sum) else parts[0]


def rebuilt(objective: Objective, parts: Sequence[Summand], **changes: Any) -> Objective:
    """The same combination of other summands, in a space of its own. `changes` may give `fixed` or `penalty`."""
    settings: dict[str, Any] = {"fixed": fixed_in(objective), "penalty": penalty_of(objective)} | changes
    return combined(parts, [into.names for _, into in objective.summands], **settings)


def combined(
    parts: Sequence[Summand],
    names: Sequence[Mapping[str, str]],
    fixed: Mapping[str, float] | None = None,
    penalty: Penalty | None = None,
) -> Objective:
    return Sum(parts, names, fixed or {}, penalty) if len(parts) > 1 or any(names) or fixed or penalty else parts[0]


def fixed_in(objective: Objective) -> Mapping[str, float]:
    return objective.fixed if isinstance(objective, Sum) else {}


def penalty_of(objective: Objective) -> Penalty | None:
    return objective.penalty if isinstance(objective, Sum) else None


def without_penalty(objective: Objective) -> Objective:
    return objective.without_penalty() if isinstance(objective, Sum) and objective.penalty else objective
