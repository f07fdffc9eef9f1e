"""Skovgaard's (2001) adjustment of a likelihood ratio statistic w, which for one restriction gives r* squared.

For d restrictions it is w (1 - log(g) / w)^2. At the restricted maximum, let U be the score, j the information, and J
the information of the tangent exponential model, whose canonical parameter f has the Jacobian F. With hats for the
full maximum, and brackets for the part that the hypothesis leaves free,

    g = (U' J^-1 U)^(d/2) / (w^(d/2 - 1) U' F^-1 (f^ - f)) * |F^| / |F| * (|J| [|j|] / (|j^| [|J|]))^(1/2).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.estimation.batch import Peaks
from thetahat.estimation.candidate import ascend, inverse
from thetahat.estimation.fitted import Fitted
from thetahat.inference.confidence.latent import has_groups
from thetahat.inference.confidence.peak import is_regular
from thetahat.inference.confidence.restricted import restricted_fit
from thetahat.inference.confidence.rstar import is_small, is_within_reach, modifier_for
from thetahat.inference.testing.references import Test, by_chi_square
from thetahat.likelihood import replication
from thetahat.likelihood.objective import Objective
from thetahat.spec.errors import CannotSimulateError
from thetahat.spec.types import Flags, Floats

_NEGLIGIBLE = 0.05  # a shift in the statistic's root, which makes a level of 5% at most 5.6%
_FAR_TAIL = 6.0  # a root whose p-value is 1e-9, and need not be found closely
_SIMULATED_SETS, _MOST_WORK = 500, 2e10  # which leave the root an error of 0.04; and nanoseconds
_STEP = 1e-4  # of a standard error


def applies(fitted: Fitted) -> bool:
    objective, geometry = fitted.objective, fitted.objective.geometry
    smooth = is_regular(fitted) and not (fitted.robust or geometry.symmetric or geometry.edge_parameters)
    return smooth and objective.sampling.complete and (is_small(objective) or is_within_reach(objective))


def free_directions(fitted: Fitted, gradients: Floats) -> Floats:
    """Columns that span the moves which leave functions with these gradients unchanged."""
    errors = np.sqrt(fitted.maximum.covariance.diagonal())
    scaled = np.nan_to_num(gradients * errors / np.linalg.norm(gradients * errors, axis=1)[:, None])
    return errors[:, None] * np.linalg.svd(scaled)[2][len(gradients) :].T


def adjusted(test: Test, fitted: Fitted, point: Floats, basis: Floats, information: Floats | None = None) -> Test:
    """`point` is the restricted maximum and `basis` its free directions. If they bend, give the information in them.

    The test is returned as it is where the adjustment is negligible, or too large to be trusted.
    """
    w, df, maximum = test.statistic, test.df, fitted.maximum
    if not (w > 0.01 and (modifier := modifier_for(Peaks.of(fitted.objective, maximum)))):
        return test
    _, (score,), (hessian,) = fitted.objective.derivatives(point[None])
    (canonical,), (jacobian,) = modifier.canonical(point[None], np.zeros(1, int))
    if not (np.isfinite(hessian + jacobian).all() and np.linalg.slogdet(jacobian)[0]):
        return test
    information = -basis.T @ hessian @ basis if information is None else information
    pull, none = np.linalg.solve(jacobian.T, score), np.zeros(1, bool)

    def shift(tangent: Floats) -> float:
        """Of the root of w, for this J."""
        sizes = [np.linalg.slogdet(each)[1] for each in (tangent, information, basis.T @ tangent @ basis, jacobian)]
        log_g = 0.5 * df * np.log(score @ inverse(tangent, none) @ score / w) - modifier.log_scale[0]
        log_g += np.log(w / (pull @ (modifier.at_peak[0] - canonical))) + np.dot(sizes, [0.5, 0.5, -0.5, -1])
        return float(log_g / np.sqrt(w))

    # With one restriction J cancels. With more it is j and the curvature of f, which costs a pass for each coordinate.
    found = shift(-hessian if df > 1 else inverse(maximum.covariance, none))
    if df > 1 and not abs(found) < _NEGLIGIBLE / 3:
        steps = _STEP * np.sqrt(maximum.covariance.diagonal())
        bends = pull @ (modifier.canonical(point + np.diag(steps), np.zeros(len(steps), int))[1] - jacobian)
        found = shift(0.5 * (bends / steps[:, None] + bends.T / steps) - hessian)
    if not _NEGLIGIBLE < abs(found) < modifier.most * np.sqrt(df):
        return test
    statistic = max(np.sqrt(w) - found, 0) ** 2
    reference = f"chi-square, for Skovgaard's adjusted statistic of {statistic:.4g}"
    return replace(test, pvalue=by_chi_square(statistic, df, "lr").pvalue, reference=reference)


def on_a_boundary(test: Test, fitted: Fitted, point: Floats) -> Test:
    """Where the null puts one coordinate at an end, the p-value is one tail of r*, which takes no slope in that one."""
    from scipy.special import ndtr

    objective, root, ends = fitted.objective, np.sqrt(test.statistic), fitted.objective.space.at_ends(point)
    if not (test.df == ends.sum() == 1 and 0.1 < root < _FAR_TAIL):
        return test
    if objective.sampling.dependence:
        return _restricted(test, fitted, point, ends)
    if not applies(fitted) or not (modifier := modifier_for(Peaks.of(objective, fitted.maximum))):
        return test
    identity = np.eye(len(point))[None]
    information = np.where(ends | ends[:, None], identity, -objective.derivatives(point[None])[2])
    lead = np.flatnonzero(ends)
    (shift,) = modifier.adjustment(root[None], point[None], identity, information, lead, 0 * lead)
    if not abs(shift) > _NEGLIGIBLE:
        return test
    return replace(test, pvalue=float(ndtr(-root - shift)), reference=f"the normal tail of r* = {root + shift:.4g}")


def _restricted(test: Test, fitted: Fitted, point: Floats, ends: Flags) -> Test:
    """A variance between few groups is estimated too low, which the restricted likelihood ratio allows for.

    See Crainiceanu and Ruppert (2004).
    Its root is then corrected for skewness, as r* is unsteady with uneven groups.
    """
    likelihood = (replication.restricted(fitted.objective) or (None, None))[1]
    if not (likelihood and (best := restricted_fit(fitted, likelihood))):
        return test
    null = ascend(likelihood, point[None], ends[None])
    if not (null.decrements[0] < 1e-4 and np.isfinite(null.values[0])):
        return test
    root = np.sqrt(max(2 * (best.maximum.value - null.values[0]), 0))
    root += _skewness(fitted, likelihood, null.points[0], ends) / 6 * (root > 0)
    reference = f"an even mixture of chi-squares with 0 and 1 df, for an adjusted statistic of {root**2:.4g}"
    return replace(test, pvalue=by_chi_square(root**2, 1, "lr", 1).pvalue, reference=reference)


def _skewness(fitted: Fitted, likelihood: Objective, point: Floats, ends: Flags) -> float:
    """Of the variance's efficient score, over data simulated under the null. The root's mean is -1/6 of it."""
    if _SIMULATED_SETS * fitted.objective.work > _MOST_WORK or not has_groups(fitted):
        return 0.0
    try:
        drawn = replication.simulated(likelihood, point, np.random.default_rng(0), _SIMULATED_SETS)
    except CannotSimulateError:
        return 0.0
    beside = np.where(ends, fitted.maximum.point - 5, point)  # at zero itself, a log has no slope
    scores = replication.gradients(drawn, np.tile(beside, (_SIMULATED_SETS, 1)), np.arange(_SIMULATED_SETS))[1]
    scores = np.nan_to_num((scores - scores.mean(0)) / scores.std(0))
    own = scores[:, ends] - scores[:, ~ends] @ np.linalg.lstsq(scores[:, ~ends], scores[:, ends])[0]
    return float(np.nan_to_num(np.mean(own**3) / own.std() ** 3).clip(0))
