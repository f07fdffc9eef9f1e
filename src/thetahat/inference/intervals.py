"""Confidence intervals for any targets, and the choice of method."""

from __future__ import annotations

from dataclasses import replace
from math import erfc
from numbers import Real
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from thetahat.engine.solver import INVALID
from thetahat.estimation.batch import Peaks
from thetahat.estimation.candidate import Candidate, ascend, inverse
from thetahat.estimation.diagnosis import examine
from thetahat.estimation.fitted import Fitted
from thetahat.inference.bootstrap import bootstrap_intervals
from thetahat.inference.jumps import jump_interval, jumps_of
from thetahat.inference.profile import Profiles
from thetahat.inference.rstar import modifier_for
from thetahat.inference.targets import Targets
from thetahat.likelihood import degeneracy, proposals
from thetahat.spec.errors import EstimationError, ModelError, needs_rows, unknown
from thetahat.spec.types import Flags, Floats, Ints

METHODS = ("auto", "wald", "profile", "rstar", "bootstrap", "exact")
SIDES = ("both", "lower", "upper")

# In units of `Objective.work`, times the number of targets. A profile takes about 16 evaluations.
_WORK_WITHOUT_CHECK, _MOST_WORK, _MOST_CHECK_WORK = 4e6, 3e8, 1e9
_AGREEMENT = 0.01  # of the width
_SOFTNESS = 0.003


class Intervals(NamedTuple):
    lower: Floats
    upper: Floats
    methods: list[str]


def tail_area(level: float, side: str = "both") -> float:
    """The probability beyond each end that the interval has."""
    if not (isinstance(level, Real) and 0.5 * (side != "both") < level < 1):
        raise ModelError(f"level must be between {0.5 * (side != 'both'):g} and 1, such as 0.95, not {level!r}.")
    if side not in SIDES:
        raise ModelError(unknown("side", side, SIDES))
    return (1 - level) / (2 if side == "both" else 1)


def normal_tail(root: Floats) -> Floats:
    """The two-sided p-value of a standard normal statistic."""
    return np.array([erfc(abs(value) / 2**0.5) for value in root])


def reported(fitted: Fitted, targets: Targets) -> tuple[Floats, Floats]:
    """As `estimates`, with the smooth stand-in for a whole number taken back to it."""
    values, errors = estimates(fitted, targets)
    return np.ceil(values - 1e-9) + 0.0 if targets.whole else values, errors


def estimates(fitted: Fitted, targets: Targets) -> tuple[Floats, Floats]:
    """Each target's value and standard error."""
    if targets.are_parameters:
        places = [fitted.names.index(label) for label in targets.labels]
        return fitted.values[places], fitted.errors[places]
    values, gradients = targets.at(fitted.objective, fitted.point)
    gradients = np.where(fitted.maximum.pinned, 0, gradients)
    with np.errstate(all="ignore"):
        errors = np.sqrt(((gradients @ fitted.coordinate_covariance) * gradients).sum(1))
        if fitted.maximum.ends:
            return np.where(abs(values) > fitted.objective.geometry.huge, values * np.inf, values), np.where(
                errors > 0, errors, np.nan
            )
    return values, errors


@np.errstate(all="ignore")
def intervals(
    fitted: Fitted, targets: Targets, level: float = 0.95, method: str = "auto", side: str = "both"
) -> Intervals:
    """With `side="lower"` there is only a lower bound, and the upper end is that of the target's range."""
    if method not in METHODS:
        raise ModelError(unknown("interval method", method, METHODS))
    tail, fitted = tail_area(level, side), fitted.examined()
    if method == "auto" and not degeneracy.is_current(fitted.objective, fitted.maximum.point, fitted.maximum.value):
        method = "wald"
    if not targets.curved and method != "bootstrap":
        if method not in ("auto", "wald"):
            raise ModelError(f"A {method} interval is not available for this quantity. Use 'wald' or 'bootstrap'.")
        method = "wald"
    if fitted.robust and method not in ("auto", "wald"):
        raise ModelError(f"A {method} interval would not use this fit's {fitted.robust.label} covariance. Use 'wald'.")
    if method == "bootstrap":
        found = Intervals(*bootstrap_intervals(fitted, targets, tail), ["bootstrap"] * len(targets))
    else:
        values, errors = estimates(fitted, targets)
        z = NormalDist().inv_cdf(1 - tail)
        with np.errstate(invalid="ignore"):
            found = Intervals(
                values - z * errors,
                values + z * errors,
                ["fixed" if own else "wald" for own in _constant(fitted, targets)],
            )
        if method != "wald" and not fitted.robust and fitted.objective.space.size:
            _refine(replace(fitted, corrected=None), targets, found, tail, 1 - level, method)
    if targets.whole:
        found = found._replace(lower=np.maximum(np.ceil(found.lower), targets.low + 1), upper=np.ceil(found.upper))
    if side == "both":
        return found
    return (
        found._replace(upper=targets.high.copy())
        if side == "lower"
        else found._replace(lower=targets.low + targets.whole)
    )


def _constant(fitted: Fitted, targets: Targets) -> Flags:
    constant = dict(zip(fitted.names, fitted.objective.space.constant))
    return np.array([targets.are_parameters and constant[label] for label in targets.labels], bool)


def peaks_of(fitted: Fitted) -> Peaks:
    """The maximum to profile around. Corners are rounded very slightly, so that the other parameters can move."""
    objective, maximum = fitted.objective, fitted.examined().maximum
    if not degeneracy.is_current(objective, maximum.point, maximum.value):
        changed = ModelError("The function no longer gives the value that it gave in the fit. Fit it again.")
        raise changed if objective.sampling.in_memory else needs_rows("A profile")
    peaks = Peaks.of(objective, maximum)
    on_a_kink = (objective.geometry.nonsmooth_at_data or objective.geometry.nonsmooth_elsewhere) and maximum.kinked
    if jumps_of(fitted) or not (
        on_a_kink or (objective.geometry.constrained and maximum.ends and not _at_end(peaks).any())
    ):
        return peaks
    return _rounded(fitted, peaks)


def _at_end(peaks: Peaks) -> Flags:
    return peaks.pinned[0] & peaks.objective.space.at_ends(peaks.points[0])


def _rounded(fitted: Fitted, peaks: Peaks) -> Peaks:
    objective, maximum, start = fitted.objective, peaks.special[0], inside_point(peaks)
    smooth = objective.smoothed(start, _SOFTNESS)
    if smooth is None or (found := ascend(smooth, start[None])).states[0] == INVALID:
        return peaks
    # What ran to its end again stays there, and the rest take their scale from the rounded likelihood.
    point, pinned = found.points[0], _at_end(peaks) & (abs(found.points[0] - start) > 10)
    covariance = inverse(-found.hessians[0], pinned) if maximum.pinned.any() else maximum.covariance
    return Peaks.of(smooth, maximum._replace(point=point, value=found.values[0], covariance=covariance, pinned=pinned))


def _without_mirrors(fitted: Fitted) -> Peaks | None:
    """The peak in coordinates that stop where the model turns into a mirror image of itself, if that is near."""
    objective, maximum = fitted.objective, fitted.maximum
    if not (other := proposals.unmirrored(objective)):
        return None
    reach = 6 * maximum.covariance / np.sqrt(maximum.covariance.diagonal())
    if all(
        proposals.canonical(objective, point) is None
        for point in np.nan_to_num(maximum.point + np.vstack([reach.T, -reach.T]))
    ):
        return None
    start = np.nan_to_num(other.space.point(fitted.values), nan=0)
    start = np.where(other.space.linked, np.clip(start, -9, 9), start)
    try:
        found = examine(other, Candidate.climbed(other, start, np.zeros(other.space.size, bool)))
    except EstimationError:
        return None
    return Peaks.of(other, found) if abs(found.value - maximum.value) < 1e-3 else None


def is_regular(fitted: Fitted) -> bool:
    return not (fitted.maximum.pinned.any() or fitted.maximum.kinked or fitted.penalty)


def _refine(fitted: Fitted, targets: Targets, found: Intervals, tail: float, alpha: float, method: str) -> None:
    """Replaces Wald intervals by likelihood ones, in place."""
    peaks, z, chosen = peaks_of(fitted), NormalDist().inv_cdf(1 - tail), np.flatnonzero(~_constant(fitted, targets))
    size, work = fitted.objective.space.size, fitted.objective.work
    if method == "auto" and work * len(targets) > _WORK_WITHOUT_CHECK:
        if is_regular(fitted) and (work / (1 + size) + size**3) * len(targets) < _MOST_CHECK_WORK:
            chosen = chosen[~_wald_will_do(fitted, peaks, targets, found, z)[chosen]]
        if work * len(chosen) > _MOST_WORK * (0.2 if fitted.maximum.kinked else 1):
            # Too many to profile: keep to the few that need it most.
            needy = np.isnan(found.lower[chosen]) | (targets.has_ends[chosen] & targets.are_parameters)
            chosen = chosen[needy][: int(_MOST_WORK // work)]
    if jumps := jumps_of(fitted):
        for name, ends in (jump_interval(fitted, jump, -np.log(alpha)) for jump in jumps if targets.are_parameters):
            for target in np.flatnonzero(np.array(targets.labels) == name):
                (found.lower[target], found.upper[target]), found.methods[target] = ends.tolist(), "profile"
                chosen = chosen[chosen != target]
    if not len(chosen):
        return
    peaks = _without_mirrors(fitted) or peaks
    if near_a_wall := is_regular(fitted) and _meets_a_wall(peaks, targets, chosen, 1.3 * z):
        peaks = _rounded(fitted, peaks)  # so that a profile can go on along it
    modifier = modifier_for(peaks) if method in ("auto", "rstar") and is_regular(fitted) and not near_a_wall else None
    if method == "rstar" and modifier is None:
        raise ModelError("r* needs a smooth interior maximum, no penalty, and a family with support=. Use 'profile'.")
    goals, exact = np.full(len(chosen), z), np.zeros(len(chosen), bool)
    if fitted.maximum.ends:
        goals, exact = _boundary_roots(fitted, targets, chosen, z, tail, alpha)
    if method == "exact" and not exact.all():
        raise ModelError(
            "An exact interval exists only for a lone parameter on an edge, such as Uniform's. Use 'auto'."
        )
    for first in range(0, len(chosen), at_once := max(2**21 // size**2, 1)):
        part = chosen[first : first + at_once]
        which, signed = np.tile(part, 2), np.outer([-1, 1], goals[first : first + at_once]).ravel()
        places, modified = Profiles(peaks, targets, which).reach(signed, modifier)
        ends = targets.from_line(places, which).reshape(2, -1)
        if peaks.pinned.any() and not jumps:
            ends = _widened(fitted, peaks, targets, which, signed, ends)
        elif fitted.maximum.ends:  # rounding the corners moved the peak a little way in from the boundary
            centres = estimates(fitted, targets)[0][part]
            ends = np.array([np.fmin(ends[0], centres), np.fmax(ends[1], centres)]) + 0 * np.fmin(*ends).clip(-1, 1)
        for index, target in enumerate(part):
            if not np.isnan(ends[:, index]).any():
                found.lower[target], found.upper[target] = ends[:, index]
                both = modified.reshape(2, -1)[:, index].all()
                found.methods[target] = "exact" if exact[first + index] else "rstar" if both else "profile"


def _meets_a_wall(peaks: Peaks, targets: Targets, chosen: Ints, root: float) -> bool:
    if (
        not peaks.objective.geometry.constrained or peaks.objective.geometry.unbounded
    ):  # the wall of such a family is a spike
        return False
    profiles = Profiles(peaks, targets, np.tile(chosen, 2))
    profiles.reach(np.repeat([-root, root], len(chosen)))
    return bool(profiles.stopped.any())


def _wald_will_do(fitted: Fitted, peaks: Peaks, targets: Targets, wald: Intervals, z: float) -> Flags:
    """Whether the likelihood root at both Wald ends is near enough to z. It takes one light pass over the data each."""
    which, agrees = np.arange(len(targets)), np.ones(len(targets), bool)
    profiles, size = Profiles(peaks, targets, which), fitted.objective.space.size
    for ends in (wald.lower, wald.upper):
        places = targets.to_line(ends, which)
        points = profiles.constraints(which, places).meet(profiles.guess(which, places), which)[0]
        with np.errstate(invalid="ignore"):
            agrees &= abs(np.sqrt(2 * (peaks.values[0] - fitted.objective.values(points))) - z) < 1.4 * _AGREEMENT * z
    rows = fitted.nobs or np.inf
    # What r* adds to r: for a spread, of the order of the parameter count over the root of the row count.
    shift = np.where(targets.has_ends, size / np.sqrt(2 * rows), z * size / (2 * rows))
    return agrees & (shift < 0.6 * _AGREEMENT * z)


def _boundary_roots(
    fitted: Fitted, targets: Targets, chosen: Ints, z: float, tail: float, alpha: float
) -> tuple[Floats, Flags]:
    """The likelihood root at an interval's end, which is not z where the likelihood falls away linearly."""
    objective, maximum = fitted.objective, fitted.maximum
    rests_on_it = np.isnan(estimates(fitted, targets)[1][chosen])
    alone = rests_on_it & (objective.space.size == 1)
    if objective.sampling.is_certain(maximum.value) and not objective.geometry.edge_parameters:
        # The data are certain at the estimate, so the likelihood is the probability of seeing them.
        return np.where(rests_on_it, np.sqrt(-2 * np.log(tail)), z), alone
    if objective.geometry.edge_parameters & maximum.ends.keys() or objective.geometry.constrained:
        # At an edge the drop is exponential, one end cannot miss, and each other parameter uses up a row.
        drop = -np.log(alpha) * fitted.nobs / max(fitted.nobs - objective.space.size + 1, 0.5)
        share = 1.0 * rests_on_it
        if not targets.are_parameters:  # a function of both kinds of parameter is in between
            values, errors = (part[chosen] for part in estimates(fitted, targets))
            moved = abs(targets.at(objective, inside_point(Peaks.of(objective, maximum)))[0][chosen] - values)
            share = np.where(rests_on_it, 1, np.nan_to_num(moved / (moved + errors)))
        return np.sqrt(share * 2 * drop + (1 - share) * z * z), alone
    return np.full(len(chosen), z), np.zeros(len(chosen), bool)


def inside_point(peaks: Peaks) -> Floats:
    """The peak with each pinned coordinate moved in from its end, to where the log-likelihood has dropped a little."""
    objective, point = peaks.objective, peaks.points[0].copy()
    heading = peaks.special[0].heading
    if heading is not None:
        # Several coordinates ran off together, along a valley that can only be followed by climbing.
        held = (np.arange(objective.space.size) == abs(heading * objective.space.linked).argmax())[None]
        for _ in range(30):
            found = ascend(objective, (point - 0.7 * heading)[None], held, tolerance=1e-8)
            if not found.values[0] > peaks.values[0] - 0.75:
                break
            point, heading = found.points[0], (point - found.points[0]) / 0.7
        return point
    for coordinate in np.flatnonzero(peaks.pinned[0]):
        end, trials = point[coordinate], np.tile(point, (120, 1))
        if objective.space.linked[coordinate]:
            trials[:, coordinate] = np.sign(end) * np.linspace(min(abs(end), 60), -60, len(trials))
        elif np.isinf(end):
            trials[:, coordinate] = np.sign(end) * np.geomspace(1e3, 1, len(trials))
        else:
            continue
        fallen = ~(objective.values(trials) > objective.values(point[None])[0] - 0.75)
        point = trials[max(int(fallen.argmax()) - 1, 0) if fallen.any() else len(trials) // 2]
    return point


def _widened(fitted: Fitted, peaks: Peaks, targets: Targets, which: Ints, goals: Floats, ends: Floats) -> Floats:
    """Ends found with the pinned coordinates held, widened by a second walk that lets them go."""
    values = estimates(fitted, targets)[0][which]
    walks = np.where(goals < 0, values > targets.low[which], values < targets.high[which])
    released = values.copy()
    if walks.any():
        profiles = Profiles(peaks, targets, which[walks], inside=inside_point(peaks), sides=np.sign(goals[walks]))
        released[walks] = targets.from_line(profiles.reach(goals[walks])[0], which[walks])
    both = np.where(goals < 0, np.fmin(ends.ravel(), released), np.fmax(ends.ravel(), released))
    return np.where(goals < 0, np.minimum(both, values), np.maximum(both, values)).reshape(2, -1)


def pvalues_at_zero(fitted: Fitted, targets: Targets, methods: list[str]) -> Floats:
    """For each target, the p-value of zero by the method of its interval, so that the two never disagree."""
    values, errors = estimates(fitted, targets)
    with np.errstate(all="ignore"):
        roots = values / errors
    for method in {"profile", "rstar"} & set(methods):
        which, peaks = np.flatnonzero(np.array(methods) == method), peaks_of(fitted)
        found = Profiles(peaks, targets, which).roots_at(
            np.zeros(len(which)), modifier_for(peaks) if method == "rstar" else None
        )[0]
        # A zero too far out for the profile to reach is beyond any doubt, and the Wald figure stands for it.
        roots[which] = np.where(np.isnan(found) & (abs(roots[which]) > 6), roots[which], found)
    return normal_tail(roots)
