"""Intervals for very many targets, such as a prediction for each row, from those of a few."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.inference.confidence.student import root_of
from thetahat.inference.targets import Targets
from thetahat.spec.types import Floats, Ints

_CLOSE, _HARMLESS = 0.02, 0.15  # in standard errors, which are 0.5% and 4% of the width
_FIRST_SOLVED, _MOST_SOLVED = 12, 192

Solver = Callable[[Ints], tuple[Floats, list[str]]]  # the ends (2 x targets) and the method of each


def interpolated(fitted: Fitted, targets: Targets, which: Ints, solve: Solver) -> tuple[Floats, list[str]]:
    """Each target reaches as many standard errors as the solved one that it is most correlated with.

    Ever more are solved, the least correlated first, until those before them foretell their ends. If they never do,
    all are solved.
    """
    if targets.are_parameters or len(which) <= (2 * _FIRST_SOLVED if targets.by_differences else _MOST_SOLVED):
        return solve(which)
    maximum = fitted.maximum
    values, gradients = (part[which] for part in targets.at(fitted.objective, maximum.point))
    loadings = np.where(maximum.pinned, 0, gradients) @ root_of(maximum.covariance)
    errors, centres = np.linalg.norm(loadings, axis=1), targets.to_line(values, which)
    loadings = np.nan_to_num(loadings / errors[:, None])
    errors = errors * targets.stretch(values, which)
    closeness, nearest, chosen = np.full(len(which), -2.0), np.zeros(len(which), int), list[int]()
    ends, methods, missed = np.empty((2, 0)), list[str](), np.inf
    while len(chosen) < _MOST_SOLVED and missed > _CLOSE:
        known, before = len(chosen), nearest.copy()
        while len(chosen) < max(2 * known, _FIRST_SOLVED) and closeness.min() < 1 - 1e-12:
            own = loadings @ loadings[new := int(closeness.argmin())]
            own[values == values[new]] += ~loadings[new].any()  # those that rest on a boundary
            own[new] = 2
            nearest[own > closeness], closeness = len(chosen), np.maximum(own, closeness)
            chosen.append(new)
        found = solve(which[chosen[known:]])
        ends, methods = np.hstack([ends, found[0]]), methods + found[1]
        reaches = (targets.to_line(ends, which[chosen]) - centres[chosen]) / errors[chosen]
        gaps = np.nan_to_num(abs(reaches[:, known:] - reaches[:, before[chosen[known:]]]))
        missed = 0 if closeness.min() >= 1 - 1e-12 else gaps.max() if known else np.inf
    if missed > _HARMLESS:
        return solve(which)
    scaled = targets.from_line(centres + reaches[:, nearest] * errors, which)
    return np.where(errors > 0, scaled, ends[:, nearest]), [methods[place] for place in nearest]
