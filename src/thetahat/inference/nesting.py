"""The likelihood ratio test between two fits, with the reference distribution that their nesting calls for."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.compute.rowsum import Derivatives
from thetahat.engine.solver import climb
from thetahat.estimation.batch import maximise_each
from thetahat.estimation.fitted import Fitted
from thetahat.inference.hypotheses import DEFAULT_REPS, Test, by_chi_square, by_simulation
from thetahat.inference.intervals import inside_point, peaks_of
from thetahat.inference.replicates import refits
from thetahat.likelihood import proposals, replication
from thetahat.likelihood.objective import Objective
from thetahat.spec.errors import DataError, ModelError
from thetahat.spec.inputs import CENSORING
from thetahat.spec.types import Floats, Ints

_RESPONSE = ("y", "upper", CENSORING, "weight")


def require_same_rows(first: Fitted, second: Fitted) -> None:
    if not (first.objective.sampling.in_memory and second.objective.sampling.in_memory):
        raise ModelError(
            "lr_test needs the rows of both fits in memory, to see that they are the same. Use fit.test()."
        )
    if first.nobs != second.nobs or len(first.bindings) != len(second.bindings):
        raise DataError(
            f"The fits use different rows: {first.nobs:,} and {second.nobs:,}. Rows with a missing value are left out "
            "of a fit, so drop those from the table first and fit both to what remains."
        )
    for one, other in zip(first.bindings, second.bindings):
        keys = {key for each in (one, other) for key in each.rows.columns if key.rstrip("0123456789") in _RESPONSE}
        defaults = {CENSORING: np.zeros(len(one.rows)), "weight": np.ones(len(one.rows))}
        mine, theirs = {**defaults, **one.rows.columns}, {**defaults, **other.rows.columns}
        if not all(np.array_equal(mine.get(key, ()), theirs.get(key, ())) for key in keys):
            raise DataError("The fits are to different data: their responses, censoring or weights are not the same.")
        if one.family.traits.discrete != other.family.traits.discrete:
            raise ModelError("One fit has probabilities and the other densities, so their likelihoods do not compare.")


@np.errstate(all="ignore")
def lr_test(small: Fitted, large: Fitted, reps: int = DEFAULT_REPS, seed: int | None = 0) -> Test:
    functions = not small.bindings and not large.bindings
    if not functions:
        require_same_rows(small, large)
    if any(each.penalty or each.robust or each.corrected for each in (small, large)):
        raise ModelError("The likelihood ratio test is for plain fits. On a robust or penalised one, use fit.test().")
    df, statistic = large.objective.space.size - small.objective.space.size, 2 * (large.loglik - small.loglik)
    if df <= 0:
        raise ModelError(
            f"The second fit must have more parameters than the first, but they have {small.objective.space.size} and "
            f"{large.objective.space.size}. Models that are not nested can be compared by their aicc."
        )
    if statistic < -1e-5 * (1 + abs(small.loglik) * 1e-4):
        raise ModelError("The larger model fits worse, so it does not contain the smaller one. Compare their aicc.")
    if functions:
        reference = "chi-square, if the functions are of the same data and nest away from any boundary"
        return replace(by_chi_square(statistic, df, "lr"), reference=reference)
    on_boundary = _boundary_count(small, large)
    if on_boundary in (0, 1):
        return by_chi_square(statistic, df, "lr", on_boundary == 1)
    simulated = []
    for peaks in refits(
        large.objective,
        lambda rng, times: replication.simulated(small.objective, small.point, rng, times),
        None,
        reps,
        seed,
        "simulating the test",
    ):
        simulated.append(
            2 * (maximise_each(replication.with_response_of(large.objective, peaks.objective)).values - peaks.values)
        )
    return by_simulation(statistic, df, np.concatenate(simulated))


def _boundary_count(small: Fitted, large: Fitted) -> int | None:
    """How many of the large model's coordinates are at an end where it equals the small fit.

    None if no such place is found, or if something there is not identified.
    """
    objective: Objective = large.objective
    if (
        objective.geometry.edge_parameters & large.maximum.ends.keys()
        != small.objective.geometry.edge_parameters & small.maximum.ends.keys()
    ):
        return None
    added = [
        name for name in large.names if name not in large.fixed and (name not in small.names or name in small.fixed)
    ]
    if added and set(small.names) <= set(large.names) and _only_coefficients(small, large, added):
        return 0
    if objective.sampling.dependence and any(name.startswith("sd.") for name in large.names):
        # One more random effect is one variance on its boundary, whatever correlations come with it.
        spreads = sum(name.startswith("sd.") for name in added)
        plain = all(
            name.startswith(("sd.", "corr.")) or objective.space.coefficients[large.names.index(name)] for name in added
        )
        nested = (
            len(added) >= objective.space.size - small.objective.space.size
            and small.bindings[0].family.innermost.structure == large.bindings[0].family.innermost.structure
        )
        return spreads if plain and nested and spreads < 2 else None
    wanted = small.objective.unit_scores(small.point[None])[0][0]
    if len(wanted) != len(objective.unit_weights()):
        return None

    def closeness(points: Floats, _: Ints) -> Derivatives:
        values, scores = objective.unit_scores(points)
        gaps = wanted - values
        return -0.5 * (gaps * gaps).sum(1), (gaps[:, None, :] @ scores)[:, 0], -(scores.mT @ scores)

    origin = inside_point(peaks_of(large))
    known = {
        name: value for name, value in zip(small.names, small.values) if name in large.names and np.isfinite(value)
    }
    starts = np.vstack(
        [origin, np.where(np.isfinite(named := proposals.starts(objective, known, False).points[:1, 0]), named, origin)]
    )
    climbs = climb(closeness, starts, np.full(2, float(len(wanted))), objective.space.linked, tolerance=1e-18)
    best = int(climbs.values.argmax())
    if not climbs.values[best] > -1e-9 * len(wanted):
        return None
    curvature = -climbs.hessians[best]
    scale = np.sqrt(
        np.maximum(
            curvature.diagonal(), len(wanted) / climbs.units[best] ** 2 * np.where(objective.space.linked, 1, 1e-3)
        )
    )
    values, vectors = np.linalg.eigh(curvature / np.outer(scale, scale))
    flat = vectors[:, values < 1e-9]
    # With few distinct rows, directions are flat here that the model does tell apart.
    limits = int(
        np.sum(
            objective.space.linked
            & (abs(climbs.points[best] - starts[best]) > 5)
            & (np.linalg.norm(flat, axis=1) > 0.5)
        )
    )
    limits -= max(int(small.maximum.pinned.sum()), 0)
    unexplained = flat.shape[1] - limits - int(small.maximum.pinned.sum())
    if len(np.unique(wanted)) < objective.space.size:
        unexplained -= objective.space.size - len(np.unique(wanted))
    return max(limits, 0) if unexplained <= 0 else None


def _only_coefficients(small: Fitted, large: Fitted, added: list[str]) -> bool:
    """Whether the models differ just by further columns in their formulas."""
    sizes = dict(zip(large.names, large.objective.space.coefficients))
    same = all(one.family.structure == other.family.structure for one, other in zip(small.bindings, large.bindings))
    return same and all(map(sizes.get, added)) and not large.objective.geometry.curve_parameters
