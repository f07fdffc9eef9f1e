"""Points and objectives that a likelihood proposes to the search. None of them is trusted until it is climbed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from thetahat.likelihood.objective import Kink, Objective, Starts
from thetahat.likelihood.sum import penalty_of, rebuilt, with_parts
from thetahat.model.sharing import Embedding
from thetahat.spec.types import Floats

_SAME_MODEL = 1e-6  # of log-likelihood: what relabelling may lose to rounding, or to a prior that is all but flat


def _merged(objective: Objective, found: Sequence[Starts], order: Sequence[int]) -> Starts:
    """Each coordinate from the first summand in `order` that has a value for it. A short list of starts repeats."""
    picks = np.arange(max(len(padded.points) for padded in found))
    points, held = np.array(np.nan), np.array(False)
    for index in order:
        into, padded = objective.summands[index][1], Starts(*(each[picks % len(each)] for each in found[index]))
        absent = np.isnan(points)
        points = np.where(absent, into.onto(np.nan, padded.points), points)
        held = np.where(absent, into.onto(False, padded.held), held)
    return Starts(points, held)


def _heaviest_first(objective: Objective) -> list[int]:
    return sorted(range(len(objective.summands)), key=lambda index: -objective.summands[index][0].weight[0])


def _own_starts(objective: Objective, given: Mapping[str, float] | None, rest: bool) -> Starts:
    found = []
    for part, into in objective.summands:
        public = {name: into.names.get(name, name) for name in part.space.names} if given else {}
        found.append(part.starts(given and {own: given[name] for own, name in public.items() if name in given}, rest))
    order = _heaviest_first(objective)
    first = _merged(objective, found, order)
    if not rest or len(found) == 1:
        return first
    second = _merged(objective, found, order[::-1])
    return first if np.array_equal(first.points, second.points, equal_nan=True) else Starts.joined(first, second)


def starts(objective: Objective, given: Mapping[str, float] | None, rest: bool) -> Starts:
    """The first start, or with `rest` all of them. If `given` is None, the user's own starts are ignored."""
    found, penalty = _own_starts(objective, given, rest), penalty_of(objective)
    if penalty and penalty.centres:  # a prior may rule out where the data point
        centres = {name: value for name, value in penalty.centres.items() if value == value}
        found = Starts.joined(found, _own_starts(objective, centres | dict(given or {}), False))
    return found


def trials(objective: Objective, rng: np.random.Generator, points: Floats) -> Floats:
    """The points with values of the sizes that the data suggest in place of NaN. The heaviest summand decides."""
    drawn = [part.trials(rng, into(points)) for part, into in objective.summands]
    return _merged(objective, [Starts(own, np.isnan(own)) for own in drawn], _heaviest_first(objective)).points


def _changed(point: Floats, found: Iterable[tuple[Starts | None, Embedding]]) -> Starts | None:
    """The point, with each start of a summand in turn in place of as much of it as that start gives."""
    moved = [Starts(into.onto(point, own.points), into.onto(False, own.held)) for own, into in found if own]
    if not moved:
        return None
    points, held = Starts.joined(*moved)
    return Starts(np.where(np.isnan(points), point, points), held)


def neighbours(objective: Objective, point: Floats) -> Starts | None:
    """Starts that differ from a maximum in a choice that no climb can make."""
    found = [(part.neighbours(into(point)), into) for part, into in objective.summands]
    # The start that suits one summand best need not have been paired with the one that suits another.
    multimodal = [(part, into) for part, into in objective.summands if part.geometry.multimodal]
    return _changed(
        point, found + [(part.starts(None, True), into) for part, into in multimodal if len(multimodal) > 1]
    )


def rearranged(objective: Objective, point: Floats) -> Starts | None:
    """Starts in which components of a maximum are split, merged or exchanged."""
    return _changed(point, [(part.rearranged(into(point)), into) for part, into in objective.summands])


def random_starts(objective: Objective, rng: np.random.Generator) -> Starts:
    """More starts for a model that has components, different at each call."""
    found = [part.random_starts(rng) or part.starts(None, False) for part, _ in objective.summands]
    return _merged(objective, found, _heaviest_first(objective))


def kinks(objective: Objective) -> list[Kink]:
    found: dict[int, Kink] = {}
    for part, into in objective.summands:
        for axis, places, is_edge in part.kinks():
            if (coordinate := into.place(axis)) is not None:
                if before := found.get(coordinate):
                    places, is_edge = np.union1d(before.places, places), before.is_edge and is_edge
                found[coordinate] = Kink(coordinate, places, is_edge)
    return list(found.values())


def canonical(objective: Objective, point: Floats) -> Floats | None:
    """The point in the model's conventional order, such as components by increasing mean, if this is not it."""
    best = point
    for part, into in objective.summands:
        if (relabelled := part.canonical(into(best))) is not None:
            moved = into.onto(best, relabelled)
            if part.space.declared.tied:  # another term may tell the labels apart
                before, after = objective.problem(0).values(np.array([best, moved]))
                if not after > before - _SAME_MODEL:
                    continue
            best = moved
    return None if best is point else best


def far_from_peak(objective: Objective) -> Objective | None:
    """The same value and gradient, with a curvature that gives safer or cheaper steps."""
    return with_parts(objective, [part.far_from_peak() for part, _ in objective.summands])


def unmirrored(objective: Objective) -> Objective | None:
    """Where equivalent points mirror each other across an edge, this model in coordinates that end there."""
    found = [part.unmirrored() for part, _ in objective.summands]
    return rebuilt(objective, [new or old for new, (old, _) in zip(found, objective.summands)]) if any(found) else None
