"""Starting values for parameters that nobody has a start for."""

import numpy as np

from thetahat.estimation.candidate import ascend
from thetahat.likelihood import degeneracy, proposals
from thetahat.likelihood.objective import Objective, Starts
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats

_ROWS = 256
_KEPT = 8


def fill(objective: Objective, starts: Starts, seed: int) -> Starts:
    """Replaces each incomplete start by the best of many random completions. The seed makes it repeat."""
    if not np.count_nonzero(np.isnan(starts.points)):
        return starts
    incomplete = np.isnan(starts.points).any(axis=(1, 2))
    rng, few = np.random.default_rng(seed), objective.subsample(_ROWS, fair=False) or objective
    templates = starts.points[incomplete & ~starts.held.any(axis=(1, 2)), 0]
    if not len(templates):
        templates = np.full((1, objective.space.size), np.nan)
    unknown = int(np.isnan(templates).any(axis=0).sum())
    count = min(150 * unknown, 1500) * (2 if objective.geometry.curve_parameters else 1)
    pattern = templates[rng.integers(len(templates), size=count)]
    trials = np.where(np.isnan(pattern), proposals.trials(few, rng, count), pattern)
    values = _values(few, trials)
    if not np.isfinite(values).any():
        if not incomplete.all():
            return Starts(starts.points[~incomplete], starts.held[~incomplete])
        degeneracy.explain_impossible(few, trials)
        raise ModelError(
            f"The log-likelihood is not finite at any of {count:,} trial values of the parameters.\n"
            + (
                "The fixed values may rule out every model, as cuts out of order or a series that is not stationary do."
                if objective.space.constant.any()
                else "Check the function and the domains, such as `a: th.Positive`, or give start=."
            )
        )
    # Crossing the best trials with the others finds combinations that chance alone would rarely draw.
    parents = trials[np.argsort(-values)[rng.integers(12, size=count // 2)]]
    children = np.where(
        rng.random(parents.shape) < 1.5 / unknown, trials[rng.integers(count, size=len(parents))], parents
    )
    shortlist = 48 if objective.geometry.curve_parameters else 12
    trials = np.vstack([_best(trials, values, shortlist, 6), _best(children, _values(few, children), shortlist // 3)])
    if objective.geometry.curve_parameters:
        # A curve's first steps, which set its height, say more than its starting value does.
        climbs = ascend(proposals.far_from_peak(few) or few, trials, iterations=15, tolerance=1e-8)
        trials = _best(climbs.points, climbs.values, _KEPT)
    points = np.concatenate([starts.points[~incomplete], trials[:, None]])
    return Starts(
        points, np.concatenate([starts.held[~incomplete], np.zeros((len(trials), 1, objective.space.size), bool)])
    )


def _values(objective: Objective, points: Floats) -> Floats:
    values, gradients, _ = objective.derivatives(points)
    # No density is above the largest double, so a higher value is a formula that has cancelled to noise.
    usable = np.isfinite(values) & np.isfinite(gradients).all(axis=1) & (values < 710 * objective.weight[0])
    return np.where(usable, values, -np.inf)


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
    return Starts(moved[:, None], np.zeros((len(moved), 1, objective.space.size), bool))
