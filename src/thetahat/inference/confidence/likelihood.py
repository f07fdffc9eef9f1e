"""Intervals and p-values from the likelihood root r, or from r*."""

from __future__ import annotations

from functools import cached_property
from statistics import NormalDist

import numpy as np

from thetahat.estimation.batch import Peaks
from thetahat.estimation.fitted import Fitted
from thetahat.inference.confidence.ends import BEYOND_DOUBT, solved
from thetahat.inference.confidence.jumps import jump_interval, jumps_of
from thetahat.inference.confidence.local_maxima import lower_maxima
from thetahat.inference.confidence.peak import inside_point, is_regular, peaks_of, smoothed, without_mirrors
from thetahat.inference.confidence.profile import Profiles
from thetahat.inference.confidence.rstar import Modifier, is_small, modifier_for
from thetahat.inference.confidence.student import critical, two_sided
from thetahat.inference.targets import Targets, estimates, in_parts
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Flags, Floats, Ints


class ByLikelihood:
    """`method` is "profile", "rstar", "exact", or "auto" for r* where it holds. `name` is what a profile is called.

    With `freedom`, r^2 is referred to n log(1 + t^2 / freedom), as it is in least squares (Bates and Watts, 1988).
    """

    def __init__(self, fitted: Fitted, method: str, name: str = "profile", freedom: int = 0) -> None:
        self.fitted, self.method, self.name, self.jumps = fitted, method, name, jumps_of(fitted)
        self._freedom = np.array([float(freedom)]) if freedom > 0 else None
        self.peaks = peaks_of(fitted)
        self.peaks = without_mirrors(fitted) or self.peaks

    @cached_property
    def modifier(self) -> Modifier | None:
        return modifier_for(self.peaks) if self.method in ("auto", "rstar") and is_regular(self.fitted) else None

    @cached_property
    def _lower_maxima(self) -> list[tuple[Peaks, float]]:
        mixture = self.fitted.objective.geometry.symmetric and not self.fitted.objective.sampling.dependence
        return lower_maxima(self.peaks) if self.method == "auto" and mixture and self.modifier else []

    def ends(
        self, targets: Targets, which: Ints, tail: float, alpha: float, modified: bool = True
    ) -> tuple[Floats, list[str]]:
        """Lower and upper ends (2 x targets), or NaN, and the method of each. Unless `modified`, they are from r."""
        fitted, peaks, z = self.fitted, self.peaks, NormalDist().inv_cdf(1 - tail)
        if self._freedom is not None:
            z = np.sqrt(fitted.nobs * np.log1p(critical(tail, self._freedom) ** 2 / self._freedom))[0]
        modifier, others = (self.modifier, self._lower_maxima) if modified else (None, [])
        ends, methods = np.full((2, len(which)), np.nan), np.full(len(which), self.name, object)
        left = np.arange(len(which))
        for name, own in (jump_interval(fitted, jump, -np.log(alpha)) for jump in self.jumps if targets.are_parameters):
            named = np.array(targets.labels)[which] == name
            ends[:, named], left = own[:, None], left[~named[left]]
        if is_regular(fitted) and _meets_a_constraint(peaks, targets, which, 1.3 * z):
            peaks, modifier = smoothed(fitted, peaks), None  # so that a profile can go on along it
        if self.method == "rstar" and modifier is None:
            raise ModelError(
                "r* needs a smooth interior maximum, no penalty, and a family with support=. Use 'profile'."
            )
        goals, exact = np.full(len(which), z), np.zeros(len(which), bool)
        if fitted.maximum.ends:
            goals, exact = _boundary_roots(fitted, targets, which, z, tail, alpha)
        if self.method == "exact" and not exact[left].all():
            raise ModelError(
                "An exact interval exists only in a linear normal model, or for a lone parameter on a boundary, such "
                "as Uniform's. Use 'auto'."
            )
        for part in in_parts(left, fitted.objective.space.size):
            both, signed = np.tile(which[part], 2), np.outer([-1, 1], goals[part]).ravel()
            places, trusted, points = _reach(peaks, targets, both, signed, modifier)
            found = targets.from_line(places, both).reshape(2, -1)
            if peaks.pinned.any() and not self.jumps:
                found = _widened(fitted, peaks, targets, both, signed, found.ravel(), points)
            elif fitted.maximum.ends:  # smoothing moved the maximum a little way in from the boundary
                centres = estimates(fitted, targets)[0][both]
                found = np.where(np.isnan(found).all(0), np.nan, _outer(signed, found.ravel(), centres).reshape(2, -1))
            for other, share in others:
                if tail < share / 2:
                    sides = np.sign(signed) * NormalDist().inv_cdf(1 - tail / share)
                    own = targets.from_line(_around(other, targets, both, sides, sides * np.nan)[0], both)
                    found = _outer(signed, found.ravel(), own).reshape(2, -1)
            ends[:, part], methods[part[trusted.reshape(2, -1).all(0)]] = found, "rstar"
        methods[exact] = "exact"
        return ends, methods.tolist()

    def _beyond_doubt(self, targets: Targets, which: Ints, places: Floats) -> Flags:
        """Whether Wald's statistic and the profile both rule a place out, so that the long walk to it is needless."""
        values, errors = (each[which] for each in estimates(self.fitted, targets))
        goals = -np.sign(values) * BEYOND_DOUBT
        far: Flags = abs(values) > BEYOND_DOUBT * errors
        if far.any():
            far[far] = (places[far] - solved(self.peaks, targets, which[far], goals[far], places[far])[0]) * goals[
                far
            ] > 0
        return far

    def roots_of_zero(self, targets: Targets, which: Ints, method: str) -> Floats:
        from scipy.special import ndtr, ndtri

        modifier, roots = self.modifier if method == "rstar" else None, np.full(len(which), np.nan)
        for part in in_parts(np.arange(len(which)), self.peaks.objective.space.size):
            places = targets.to_line(np.zeros(len(part)), which[part])
            roots[part] = solved(self.peaks, targets, which[part], places * np.nan, places, modifier)[1]
            if (failed := np.isnan(roots[part])).any():
                failed[failed] = ~self._beyond_doubt(targets, which[part[failed]], places[failed])
            if failed.any():
                walk = Profiles(self.peaks, targets, which[part[failed]])
                roots[part[failed]] = walk.roots_at(places[failed], modifier)[0]
            for other, share in self._lower_maxima if modifier else ():
                own = _around(other, targets, which[part], places * np.nan, places)[1]
                # The chance beyond zero on the side away from the estimate, as each end of an interval has it.
                chances = share * np.minimum(ndtr(-np.sign(roots[part]) * own), 0.5)
                roots[part] = np.fmin(abs(roots[part]), -ndtri(chances)) * np.sign(roots[part])
        if self._freedom is not None:
            sizes = np.sqrt(self._freedom * np.expm1(roots**2 / self.fitted.nobs))
            return -np.sign(roots) * ndtri(two_sided(sizes, self._freedom) / 2)
        return roots


def _around(other: Peaks, targets: Targets, which: Ints, goals: Floats, places: Floats) -> Floats:
    """The places and the roots, by r* where that holds. NaN where the way leads to a higher maximum."""
    plain, modified = (
        np.array(solved(other, targets, which, goals, places, own)[:2]) for own in (None, modifier_for(other))
    )
    return np.where(np.isnan(modified), plain, modified)


def _reach(
    peaks: Peaks, targets: Targets, which: Ints, goals: Floats, modifier: Modifier | None
) -> tuple[Floats, Flags, Floats]:
    """As `Profiles.reach`, which is left with the ends that a few quasi-Newton steps do not find; and their points."""
    places, modified = np.full(len(which), np.nan), np.full(len(which), modifier is not None)
    points = np.full((len(which), peaks.objective.space.size), np.nan)
    geometry = peaks.objective.geometry
    # With an end of the support and few rows, the likelihood has a local maximum at many of them.
    if not (geometry.profiles_branch or (geometry.edge_parameters and is_small(peaks.objective))):
        places, _, points = solved(peaks, targets, which, goals, places, modifier)
    if (failed := np.isnan(places)).any():
        places[failed], modified[failed] = Profiles(peaks, targets, which[failed]).reach(goals[failed], modifier)
    return places, modified, points


def _meets_a_constraint(peaks: Peaks, targets: Targets, chosen: Ints, root: float) -> bool:
    geometry = peaks.objective.geometry
    if not geometry.constrained or geometry.unbounded:  # there the likelihood rises without limit
        return False
    profiles = Profiles(peaks, targets, np.tile(chosen, 2))
    profiles.reach(np.repeat([-root, root], len(chosen)))
    return bool(profiles.stopped.any())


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
    geometry = objective.geometry
    if geometry.edge_parameters & maximum.ends.keys() or (geometry.constrained and geometry.moving_support):
        # At an edge the drop is exponential, one end cannot miss, and each other parameter uses up a row.
        drop = -np.log(alpha) * fitted.nobs / max(fitted.nobs - objective.space.size + 1, 0.5)
        share = 1.0 * rests_on_it
        if not targets.are_parameters:  # a function of both kinds of parameter is in between
            values, errors = (part[chosen] for part in estimates(fitted, targets))
            moved = abs(targets.at(objective, inside_point(Peaks.of(objective, maximum)))[0][chosen] - values)
            share = np.where(rests_on_it, 1, np.nan_to_num(moved / (moved + errors)))
        return np.sqrt(share * 2 * drop + (1 - share) * z * z), alone
    return np.full(len(chosen), z), np.zeros(len(chosen), bool)


def _widened(
    fitted: Fitted, peaks: Peaks, targets: Targets, which: Ints, goals: Floats, ends: Floats, points: Floats
) -> Floats:
    """Ends that were found, at these points, with the pinned coordinates held; widened by letting them go."""
    objective, peak, inside = peaks.objective, peaks.points[0], inside_point(peaks)
    values, released = estimates(fitted, targets)[0][which], np.full(len(which), np.nan)
    walks = np.where(goals < 0, values > targets.low[which], values < targets.high[which])
    if (
        peaks.special[0].heading is None
        and objective.space.linked[peaks.pinned[0]].all()
        and not objective.geometry.constrained
    ):
        # First, only those go that move the target its way. Then all do, if another gains by leaving its end.
        slopes = targets.function(objective, np.tile(inside, (len(which), 1)), which, None, 1)[1]
        going = peaks.pinned[0] & (slopes * (inside - peak) * goals[:, None] > 0)
        if len(own := np.flatnonzero(walks & going.any(1))):
            starts = np.where(going[own], inside, peak)
            places, _, points[own] = solved(peaks, targets, which[own], goals[own], released[own], starts=starts)
            released[own] = targets.from_line(places, which[own])
        walks[walks] = ~_stay_pinned(peaks, inside, points[walks])
        if len(own := np.flatnonzero(walks & ~np.isnan(points).any(1))):
            starts = np.where(peaks.pinned[0] & (points[own] == peak), inside, points[own])
            places = solved(peaks, targets, which[own], goals[own], goals[own] * np.nan, starts=starts)[0]
            released[own] = _outer(goals[own], released[own], targets.from_line(places, which[own]))
            walks[own] = np.isnan(places)
    if walks.any():
        profiles = Profiles(peaks, targets, which[walks], inside=inside, sides=np.sign(goals[walks]))
        found = targets.from_line(profiles.reach(goals[walks])[0], which[walks])
        released[walks] = _outer(goals[walks], released[walks], found)
    both = _outer(goals, ends, np.where(np.isnan(released) & ~walks, values, released))
    return np.where(np.isnan(both), np.nan, _outer(goals, both, values)).reshape(2, -1)


def _outer(goals: Floats, first: Floats, second: Floats) -> Floats:
    return np.where(goals < 0, np.fmin(first, second), np.fmax(first, second))


def _stay_pinned(peaks: Peaks, inside: Floats, points: Floats) -> Flags:
    """Whether each point is higher than with any coordinate that is still at its end moved in, a little or more."""
    pinned = peaks.pinned[0]
    stays: Flags = ~np.isnan(points).any(1)
    if not stays.any():
        return stays
    points, near = points[stays], inside + np.sign(peaks.points[0] - inside) * np.array([[0], [1.5]])
    moved = np.vstack([np.diag(pinned)[pinned], pinned])[None, :, None] & (points == peaks.points[0])[:, None, None]
    trials = np.where(moved, near, points[:, None, None]).reshape(-1, len(pinned))
    heights = peaks.objective.values(np.vstack([points, trials]))
    stays[stays] = ~(heights[len(points) :].reshape(len(points), -1) > heights[: len(points), None] + 1e-4).any(1)
    return stays
