"""Profile likelihood curves and two-parameter surfaces, as data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.inference import targets as target_of
from thetahat.inference.confidence.peak import inside_point, peaks_of
from thetahat.inference.confidence.profile import Profiles
from thetahat.inference.constrained import Constraints, choose_leads
from thetahat.inference.intervals import intervals
from thetahat.inference.targets import Targets
from thetahat.spec.errors import ModelError, unknown
from thetahat.spec.types import Floats

_COVERED = 0.999
MAX_GRID = 250_000


def _grid(fitted: Fitted, targets: Targets, points: int) -> Floats:
    """For each target, evenly spaced values across its plausible range."""
    found = intervals(replace(fitted, robust=None), targets, _COVERED, "profile")
    centres = targets.at(fitted.objective, fitted.maximum.point)[0]
    grids = []
    for low, centre, high, *ends in zip(found.lower, centres, found.upper, targets.low, targets.high):
        if abs(centre) > fitted.objective.geometry.huge:  # the estimate is infinite
            low, high = (low, 30 * max(abs(low), 1)) if centre > 0 else (-30 * max(abs(high), 1), high)
        else:
            # A long level tail would squeeze the peak into a corner.
            reach = 6 * min(
                (side for side in (centre - low, high - centre) if 0 < side < np.inf), default=abs(centre) or 1
            )
            low, high = max(low, centre - reach), min(high, centre + reach)
        margin = 1e-9 * (high - low)
        grids.append(np.linspace(max(low, ends[0] + margin), min(high, ends[1] - margin), points))
    return np.array(grids)


@np.errstate(all="ignore")
def profile(
    fitted: Fitted, names: Sequence[str], values: Sequence[Floats] | None, points: int | None
) -> tuple[Floats, Floats]:
    """A grid over one parameter or two (points x parameters), and the log-likelihood maximised over the others."""
    for name in names:
        if name not in fitted.names:
            raise ModelError(unknown("parameter", name, fitted.names))
        if fitted.objective.space.constant[fitted.names.index(name)]:
            raise ModelError(f"{name} is fixed, so it has no profile. Fit the model with it free.")
    if len(set(names)) != len(names) or len(names) not in (1, 2):
        raise ModelError("A profile is over one parameter, or two different ones.")
    targets, peaks = target_of.parameters(fitted.objective, names), peaks_of(fitted)
    points = points or (61, 41)[len(names) - 1]
    if (points ** len(names) if values is None else np.prod([np.size(axis) for axis in values])) > MAX_GRID:
        raise ModelError(f"A profile takes at most {MAX_GRID:,} points.")
    axes = _grid(fitted, targets, points) if values is None else [np.asarray(axis, float).ravel() for axis in values]
    grid = np.stack([axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")], axis=1)
    which = np.tile(np.arange(len(names)), (len(grid), 1))
    places, heights = targets.to_line(grid, which), np.full(len(grid), np.nan)
    for inside in (None, inside_point(peaks)) if peaks.pinned.any() else (None,):
        if len(names) == 1:
            roots = Profiles(peaks, targets, which[:, 0], inside=inside).roots_at(places[:, 0])[0]
            heights = np.fmax(heights, peaks.values[0] - 0.5 * roots**2)
        else:
            heights = np.fmax(heights, _surface(Profiles(peaks, targets, which[0], inside=inside), places))
    return grid, np.nan_to_num(heights, nan=-np.inf, neginf=-np.inf) + (fitted.maximum.value - peaks.values[0])


def _surface(pair: Profiles, places: Floats) -> Floats:
    objective, origin, held = pair.objective, pair.origins[0], np.tile(pair.held[0], (len(places), 1))
    _, gradients, hessians = pair.targets.on_line(objective, pair.origins, pair.which, None)
    with np.errstate(all="ignore"):
        gradients = np.where(held[0], 0, gradients)
        spreads = np.sqrt(np.nansum((pair.trace * pair.errors[:, None]) ** 2, axis=0))
        leads = choose_leads(gradients[None], hessians[None], spreads[None])
        moves = np.linalg.pinv(np.nan_to_num(gradients @ pair.trace.T)).T @ np.nan_to_num(pair.trace)
        guesses = origin + (places - pair.anchors) @ moves
    constraints = Constraints(
        objective, pair.targets, np.tile(pair.which, (len(places), 1)), places, np.tile(leads, (len(places), 1)), None
    )
    heights = constraints.maximise(guesses, held).values
    if np.isnan(heights).any():
        heights = np.fmax(heights, constraints.maximise(np.tile(origin, (len(places), 1)), held).values)
    return heights
