"""Intervals for a new value, allowing for the error in the estimates.

The chance that a new value is below y is the mean of F(y; x) over what the data leave open about the coordinates x,
which is taken as the normalised likelihood. That is exact for location and scale families. With the normal score
w(x) = Phi^-1(F(y; x)) taken as normal, the chance is Phi(E w / sqrt(1 + var w)). Both moments come from the points one
standard error to each side of the likelihood's mean, along each of its principal directions.
"""

from __future__ import annotations

from statistics import NormalDist

import numpy as np

from thetahat.estimation.candidate import inverse
from thetahat.estimation.fitted import Fitted
from thetahat.families.family import Family
from thetahat.inference.confidence.latent import has_groups, likely_spreads
from thetahat.inference.confidence.peak import inside_point, peaks_of
from thetahat.inference.confidence.student import root_of
from thetahat.likelihood import degeneracy, replication
from thetahat.spec.types import Floats

_LONGEST = 0.7  # move of a logarithm or a logit, beyond which the likelihood is far from symmetric
_OFF_THE_RIDGE = 0.15  # of log-likelihood, beyond the half that one standard error should cost
_MOST_GROWTH = 4.0  # of a variance, from the mode to the mean
_WIDEST = 3.0  # change of a normal score, which is infinite where an end of the support passes the value


def _axes(fitted: Fitted, covariance: Floats) -> Floats:
    moves = root_of(covariance).T
    moves = moves / np.maximum(abs(moves * fitted.objective.space.linked).max(1, initial=0) / _LONGEST, 1)[:, None]
    objective, maximum = fitted.objective, fitted.examined().maximum
    if len(moves) and not maximum.kinked and degeneracy.is_current(objective, maximum.point, maximum.value):
        # A straight move falls off a curved ridge, such as GARCH's in omega and beta, as its length to the fourth.
        with np.errstate(all="ignore"):
            own = np.where(maximum.pinned, 0, moves)
            falls = maximum.value - objective.values(maximum.point + np.vstack([own, -own])).reshape(2, -1).mean(0)
        moves /= np.maximum(np.nan_to_num(falls - 0.5, posinf=0) / _OFF_THE_RIDGE, 1)[:, None] ** 0.25
    return moves


@np.errstate(all="ignore")
def _likelihood_mean(fitted: Fitted) -> Floats:
    """Laplace's approximation to the mean of the normalised likelihood: its mode plus C l''' C / 2."""
    objective, maximum = fitted.objective, fitted.examined().maximum
    centre, moves = maximum.point, _axes(fitted, maximum.covariance)
    if not (len(centre) and degeneracy.is_current(objective, centre, maximum.value)):
        return centre
    if len(moves) and not maximum.kinked:
        gradients = replication.gradients(objective, centre + np.vstack([moves, -moves]))[1]
        pull = np.nan_to_num(0.5 * np.where(maximum.pinned, 0, gradients).sum(0), posinf=0, neginf=0)
        shift = moves.T @ (moves @ pull)
        shift /= max(abs(shift * objective.space.linked).max() / _LONGEST, 1)
        centre = centre + shift if np.isfinite(objective.values((centre + shift)[None])[0]) else centre
    return np.where(maximum.pinned, inside_point(peaks_of(fitted)), centre) if maximum.pinned.any() else centre


def plausible_points(fitted: Fitted) -> Floats:
    """The likelihood's mean, then the points to one side of it, then those to the other."""
    if fitted.plausible is not None:
        return fitted.plausible
    centre, fitted = _likelihood_mean(fitted), fitted.examined()
    covariance, maximum = fitted.coordinate_covariance, fitted.maximum
    curved = not (fitted.robust or maximum.kinked or np.array_equal(centre, maximum.point))
    if curved and has_groups(fitted):
        # The likelihood of a spread between few groups is far from normal, and sets the coefficients' covariance.
        (low, high), linked = likely_spreads(fitted), fitted.objective.space.linked
        spreads, centre = low != high, np.where(low != high, (low + high) / 2, centre)
        own = inverse(-fitted.objective.derivatives(centre[None])[2][0], linked | maximum.pinned)
        if np.isfinite(own).all():
            covariance = own + covariance * np.outer(linked & ~spreads, linked & ~spreads)
            covariance += np.diag((high - low) / 2) ** 2
    elif curved:
        # At the mean a spread is larger than its estimate, and so is the variance of everything else.
        there = inverse(-fitted.objective.derivatives(centre[None])[2][0], maximum.pinned)
        covariance = there if np.all(there.diagonal() <= _MOST_GROWTH * covariance.diagonal()) else covariance
    moves = _axes(fitted, covariance)
    return centre + np.vstack([np.zeros(len(centre)), moves, -moves])


@np.errstate(all="ignore")
def limit(centre: Family, others: list[Family], goal: float) -> Floats:
    """The value that a new one is below with the chance Phi(goal). The families are those at `plausible_points`."""
    from scipy.special import ndtr, ndtri_exp

    def scores_of(family: Family, y: Floats) -> Floats:
        return -np.sign(goal) * ndtri_exp(family.logsf(y) if goal > 0 else family.logcdf(y))

    scores = np.array(goal)
    for _ in range(30 * bool(others)):
        y = centre.ppf(ndtr(scores))
        y = y - centre.traits.discrete * (scores_of(centre, y) == np.inf)  # the last count has no finite score
        own = scores_of(centre, y)
        changes = np.clip(np.nan_to_num([scores_of(family, y) - own for family in others]), -_WIDEST, _WIDEST)
        above, below = changes.reshape(2, -1, *changes.shape[1:])
        mean, variance = 0.5 * (above + below).sum(0), 0.25 * ((above - below) ** 2).sum(0)
        scores, before = np.clip(goal * np.sqrt(1 + variance) - mean, -8, 8), scores
        if abs(scores - before).max() < 0.01:
            break
    return centre.ppf(ndtr(scores))


def limits(families: list[Family], tail: float) -> list[Floats]:
    """The lower and the upper limit for each row."""
    return [limit(families[0], families[1:], side * NormalDist().inv_cdf(tail)) for side in (1, -1)]
