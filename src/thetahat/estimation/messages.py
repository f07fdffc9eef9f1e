"""Says in a few plain lines why there is no estimate: what happened, to which parameters, and what to do."""

from collections.abc import Mapping, Sequence
from math import inf

from thetahat.likelihood import degeneracy
from thetahat.likelihood.objective import Objective
from thetahat.spec.errors import ConvergenceError, DataError, NoMLEError, NotIdentifiedError, listing
from thetahat.spec.types import Floats


class UnboundedError(NoMLEError):
    """The likelihood rises without limit here, which does not rule out a proper peak elsewhere."""


def _movement(ends: Mapping[str, float]) -> str:
    words = {inf: "grows without limit", -inf: "falls without limit"}
    return listing(f"{name} {words.get(end, f'nears {end:.10g}')}" for name, end in ends.items())


def unbounded(objective: Objective, ends: Mapping[str, float], point: Floats) -> UnboundedError:
    names = list(ends) or [name for name, size in zip(objective.space.names, objective.space.coefficients) if not size]
    if ends:
        what = f"it rises without limit as {_movement(ends)}"
    else:
        values = dict(zip(objective.space.names, objective.space.parameters(point[None])[0][0]))
        what = "it rises without limit near " + listing(f"{name} = {values[name]:.6g}" for name in names)
    reason = degeneracy.cause(objective)
    if not reason and objective.geometry.unbounded:
        reason = (
            f"This family is unbounded {objective.geometry.unbounded}, "
            "and these data have no local maximum away from there. "
        )
        other = "fewer components" if objective.geometry.symmetric else "another family"
        reason += f"Give {' or '.join(names)} a known value or bounds, or try {other}."
    elif not reason:
        reason = "The density is collapsing onto data that the model can match exactly. "
        reason += (
            "Give the spread as known, use fewer parameters, or treat rounded values as intervals with th.censored."
        )
    return UnboundedError(f"The likelihood has no maximum: {what}.\n{reason}", names)


def escaping(objective: Objective, ends: Mapping[str, float]) -> NoMLEError:
    cause = degeneracy.cause(objective)
    names = objective.space.names if cause or not ends else list(ends)
    what = f"as {_movement(ends)}" if ends else "along a path with no end"
    reason = cause or "The limit is not a distribution of this model, so the data set only a bound."
    return NoMLEError(
        f"The likelihood has no maximum: it keeps rising {what}.\n{reason}\n"
        f"To get an estimate, give {' or '.join(names)} a known value, bounds or a prior, or use a simpler model.",
        names,
    )


def separated(objective: Objective, coefficients: Sequence[str]) -> NoMLEError:
    slopes = [name for name in coefficients if not name.endswith(".Intercept")] or coefficients
    columns = dict.fromkeys(name.partition(".")[2] for name in slopes)
    reason = degeneracy.cause(objective) or (
        f"Some rows are predicted perfectly by {listing(columns)}: the outcomes are separated, or a group has only "
        "zeros or only censored rows. For a parameter such as df or size, a group may simply be at the family's limit."
    )
    return NoMLEError(
        f"The likelihood has no maximum: it keeps rising as {listing(slopes)} "
        f"{'runs' if len(slopes) == 1 else 'run'} off to infinity.\n{reason}\n"
        'Add penalty="firth" for finite estimates, or remove or merge those columns.',
        slopes,
    )


def at_limit(parameter: str, slopes: Sequence[str]) -> NoMLEError:
    return NoMLEError(
        f"The likelihood is highest with {parameter} at its limit in every row, where {listing(slopes)} "
        f"{'has' if len(slopes) == 1 else 'have'} no effect.\n"
        f"Leave out the formula for {parameter} to get that fit, on the boundary.",
        slopes,
    )


def out_of_range(name: str) -> DataError:
    return DataError(
        f"The estimate of {name} is beyond the range of floating-point numbers, because the data are far from "
        "zero for their spread.\nMeasure them from a nearer origin, as in `year - 2000`."
    )


def ridge(names: Sequence[str]) -> NotIdentifiedError:
    if len(names) == 1:
        what, remedy = f"{names[0]}: the likelihood does not change with it", "Give it a known value or remove it."
    else:
        what = f"{listing(names)} separately: they can change together and leave the likelihood as it is"
        remedy = "Give one of them a known value, or add data that tell them apart."
    return NotIdentifiedError(f"The data do not determine {what}.\n{remedy}", names)


def lost(objective: Objective, point: Floats) -> ConvergenceError:
    best = dict(zip(objective.space.names, objective.space.parameters(point[None])[0][0].tolist()))
    return ConvergenceError(
        f"The search did not reach a maximum. The best point was "
        f"{listing(f'{name} = {value:.6g}' for name, value in best.items())}.\n"
        "Try start=, and please report this as a bug.",
        best,
    )
