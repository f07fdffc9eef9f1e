"""What a likelihood says about repeated sampling: other data sets, as batches of problems, and how its scores vary."""

from __future__ import annotations

from functools import partial

import numpy as np

from thetahat.likelihood.bound import Bound
from thetahat.likelihood.objective import ByRow, Objective, Summand, Tangents
from thetahat.likelihood.sum import penalty_of, rebuilt, with_parts
from thetahat.model.sharing import Embedding
from thetahat.model.simulation import copies, with_response
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Flags, Floats, Ints, Value


def simulated(objective: Objective, point: Floats, rng: np.random.Generator, times: int) -> Objective:
    """Data drawn from the model at this point. Raises CannotSimulateError where the model does not say how."""
    return rebuilt(objective, [part.simulated(into(point), rng, times) for part, into in objective.summands])


def resampled(objective: Objective, rng: np.random.Generator, times: int, clusters: Ints | None = None) -> Objective:
    """Rows, or whole clusters of them, drawn with replacement."""
    if clusters is not None and len(objective.summands) > 1:
        raise ModelError("A sum of likelihoods is resampled within each part, so it takes no clusters.")
    return rebuilt(objective, [part.resampled(rng, times, clusters) for part, _ in objective.summands])


def bound_parts(objective: Objective) -> list[Bound]:
    return [part for part, _ in objective.summands if isinstance(part, Bound)]


def with_response_of(objective: Objective, other: Objective) -> Objective:
    """This model for the data sets that another model of the same rows was simulated for."""
    pairs = zip(bound_parts(objective), bound_parts(other))
    return rebuilt(objective, [part.on(with_response(part.rows, own.rows)) for part, own in pairs])


def written_out(objective: Objective) -> Objective:
    """The same likelihood, with a row that stands for several written out as that many."""
    parts = bound_parts(objective)
    if not any("weight" in part.rows.columns for part in parts):
        return objective
    return rebuilt(objective, [part.on(copies(part.rows, False, 1)) for part in parts])


def tails(objective: Objective, points: Floats, problems: Ints | None, rng: np.random.Generator) -> Floats | None:
    """Both log tail probabilities of every row: 2 x points x rows. None if the rows are not single numbers.

    A count or a censored row gets a random place within its range of probability.
    """
    found: list[Value] = [part.tails(into(points), problems, rng) for part, into in objective.summands]
    return None if any(own is None for own in found) else np.concatenate(found, axis=2)


def tangents(objective: Objective, points: Floats) -> Tangents | None:
    """For one point per problem, how continuous data move with the coordinates; None if they are not continuous."""

    def through(into: Embedding, by_row: ByRow, points: Floats, problems: Ints | None) -> tuple[Floats, Floats]:
        values, gradients = by_row(into(points), problems)
        return values, into.back(gradients)

    found: Tangents = []
    for part, into in objective.summands:
        if (of_part := part.tangents(into(points))) is None:
            return None
        found += [(into.back(directions), partial(through, into, by_row)) for directions, by_row in of_part]
    return found


def restricted(objective: Objective) -> tuple[Flags, Objective | None, Flags] | None:
    """The fields of `Restricted` in the fit's coordinates. A coefficient that is integrated over must not be tied."""
    if penalty_of(objective):
        return None
    (coefficients, correlated), parts = np.zeros((2, objective.space.size), bool), list[Summand | None]()
    for part, into in objective.summands:
        parts.append(None)
        if (reference := part.restricted()) is None:
            continue
        if reference.likelihood is None:
            if len(objective.summands) == 1:
                return into.onto(False, reference.coefficients), None, correlated
            continue
        moved = part.space.parameters(np.zeros((1, part.space.size)))[1][0][:, reference.coefficients].any(1)
        if part.space.declared.tied.isdisjoint(np.array(part.space.names)[moved]):
            parts[-1], coefficients = reference.likelihood, coefficients | into.onto(False, reference.coefficients)
            correlated |= into.onto(False, reference.correlated & ~reference.coefficients)
    return (coefficients, with_parts(objective, parts), correlated) if any(parts) else None


def gradients(objective: Objective, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
    """The values and gradients, without the Hessians where those cost more."""
    found = [(part.gradients(into(points), problems), into) for part, into in objective.summands]
    terms = [(own[0], into.back(own[1])) for own, into in found]
    if penalty := penalty_of(objective):
        terms.append(penalty.derivatives(objective, points, problems)[:2])
    values, slopes = map(sum, zip(*terms))
    return values, slopes


def expected_information(objective: Objective, point: Floats) -> Floats | None:
    """The variance of the score under the model, or None if the model alone does not determine it."""
    total = np.zeros(())
    for part, into in objective.summands:
        if (information := part.expected_information(into(point))) is None:
            return None
        total = total + into.back_twice(information)
    return total


def outer_product(objective: Objective, point: Floats, power: int = 1) -> Floats:
    """The sum over the units of each score's outer product with itself, times this power of the weights."""
    return sum(into.back_twice(part.outer_product(into(point), power)) for part, into in objective.summands)


def information_at_a_kink(objective: Objective, point: Floats) -> Floats:
    """The observed information of each smooth term, and the expected information of the others."""
    total = -penalty.derivatives(objective, point[None], None)[2][0] if (penalty := penalty_of(objective)) else 0
    for part, into in objective.summands:
        if part.geometry.nonsmooth_or_constrained or part.geometry.maybe_nonsmooth or len(objective.summands) == 1:
            total += into.back_twice(part.information_at_a_kink(into(point)))
        else:
            total -= into.back_twice(part.derivatives(into(point[None]))[2][0])
    return total
