"""Starting values for parameters that nobody has a start for."""

import numpy as np

from thetahat.estimation.candidate import ascend
from thetahat.likelihood import degeneracy, proposals
from thetahat.likelihood.objective import Objective, Starts
from thetahat.model.curve_structure import ONE_DIMENSION
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats

_ROWS = 256
_KEPT = 8
_LOG_LARGEST = 710  # no density is above the largest double, so a higher value has cancelled to noise


def fill(objective: Objective, starts: Starts, seed: int) -> Starts:
    """Replaces each incomplete start by the best of many trial completions. The seed makes it repeat."""
    if not np.count_nonzero(np.isnan(starts.points)):
        return starts
    incomplete, scan = np.isnan(starts.points).any(axis=(1, 2)), objective.geometry.scan_size
    rng, few = np.random.default_rng(seed), objective.subsample(_ROWS, fair=False) or objective
    complete = Starts(starts.points[~incomplete], starts.held[~incomplete])
    templates = starts.points[incomplete & ~starts.held.any(axis=(1, 2)), 0]
    if not len(templates):
        templates = np.full((1, objective.space.size), np.nan)
    unknown = np.asarray(np.isnan(templates).any(axis=0))
    others = int(unknown.sum()) - len(objective.geometry.curve_parameters)
    # A predictor is drawn as a constant, however many coefficients it has.
    scalars = len(unknown) - objective.space.declared.linear.shape[1]
    drawn = int(unknown[:scalars].sum()) + int(unknown[scalars:].any())
    count = max(scan, min(150 * drawn, 1500) if others > 0 or not scan else 0)
    few.derivatives(np.nan_to_num(templates[:1]))  # a model that is too large to differentiate is refused first
    trials = proposals.trials(few, rng, templates[np.arange(count) % len(templates)])
    values = _values(few, trials)
    if not np.isfinite(values).any():
        if not incomplete.all():
            return complete
        degeneracy.explain_impossible(few, trials)
        raise ModelError(
            f"The log-likelihood is not finite at any of {count:,} trial values of the parameters.\n"
            + (
                "The fixed values may rule out every model, as cuts out of order or a series that is not stationary do."
                if objective.space.constant.any()
                else "Check the function and the domains, such as `a: th.Positive`, or give start=."
            )
        )
    if count <= ONE_DIMENSION:
        chosen = _best(trials, values, 1)
    else:
        found = [_best(trials, values, 24 if scan else 12, 6)]
        for _ in range(2 if scan else 1):
            # Drawing a part of the best trials afresh finds combinations that chance alone would rarely draw.
            parents = trials[np.argsort(-values)[rng.integers(12, size=count // 2)]]
            afresh = unknown & (rng.random(parents.shape) < (0.5 if scan else 1.5 / int(unknown.sum())))
            values = _values(few, trials := proposals.trials(few, rng, np.where(afresh, np.nan, parents)))
            found.append(_best(trials, values, 8 if scan else 4, 6 if scan else 1))
        chosen = np.vstack(found)
    if scan and len(chosen) > _KEPT:
        # A few Gauss-Newton steps say more than the value at the start does.
        climbs = ascend(proposals.far_from_peak(few) or few, chosen, iterations=15, tolerance=1e-8)
        # Of equivalent peaks, such as those for either sign of a width, the first is reported.
        signs = (objective.space.parameters(climbs.points)[0] < 0) @ 0.5 ** np.arange(len(objective.space.names))
        chosen = _best(climbs.points, climbs.values - 1e-3 * signs, _KEPT)
    return Starts.joined(complete, Starts.free(chosen[:, None]))


def _values(objective: Objective, points: Floats) -> Floats:
    if objective.geometry.scan_size > ONE_DIMENSION:  # the climbs that follow drop those with no derivatives
        values = objective.values(points)
    else:
        values, gradients, hessians = objective.derivatives(points)
        values = np.where(np.isfinite(gradients.sum(1) + hessians.sum((1, 2))), values, -np.inf)
    return np.where(values < _LOG_LARGEST * objective.weight[0], values, -np.inf)


def _best(points: Floats, values: Floats, count: int, spread: int = 1) -> Floats:
    """The very best, and a few from further down in case those all lie in one basin."""
    ranks = (
        np.unique(np.geomspace(1, count * spread, count).round().astype(int) - 1) if spread > 1 else np.arange(count)
    )
    order = np.argsort(-values, kind="stable")[ranks[ranks < len(values)]]
    return points[order[np.isfinite(values[order])]]


def scattered(objective: Objective, origin: Floats, units: Floats, seed: int) -> Starts:
    """Starts around one that led nowhere."""
    noise = np.random.default_rng(seed).normal(size=(24, objective.space.size)) * np.geomspace(0.2, 2, 24)[:, None]
    moved = origin + noise * np.where(objective.space.linked, 1, units)
    if objective.geometry.curve_parameters:
        moved = np.where(objective.space.linked | (origin == 0), moved, origin * np.exp(noise))
    return Starts.free(moved[:, None])
