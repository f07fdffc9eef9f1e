"""Numerical derivatives of a function that cannot be traced, with each step chosen by its estimated error."""

from collections.abc import Callable

import numpy as np

from thetahat.spec.types import Flags, Floats

_FALL = 0.003  # the second difference to aim for: far above rounding, and a small part of a standard error
_AGREEMENT = 3e-4  # between the curvatures from a step and from half of it


def differences(
    function: Callable[[Floats], Floats], point: Floats, steps: Floats, longest: Floats, moving: Flags
) -> tuple[float, Floats, Floats, Floats]:
    """The value, gradient and Hessian, and the steps that gave them, which suit the next point nearby too.

    `function` takes many points at once. Two step lengths are combined by Richardson's rule, and their disagreement
    is the error estimate.
    """
    size, steps, value = len(point), steps.copy(), float(function(point[None])[0])
    gradient, hessian = np.zeros(size), np.zeros((size, size))
    if not np.isfinite(value):
        return value, gradient, hessian, steps
    noise, sums = 1e-15 * (abs(value) + 1), np.zeros((size, 2))
    for k in np.flatnonzero(moving):
        best, step, ceiling = np.inf, min(steps[k], longest[k]), longest[k]
        gradient[k] = np.nan
        for _ in range(25):
            step = max((point[k] + step) - point[k], 4 * np.spacing(abs(point[k])))
            ends = function(point + np.outer([1, -1, 0.5, -0.5], step * (np.arange(size) == k))) - value
            if not np.isfinite(ends).all():
                step = ceiling = 0.1 * step
                continue
            whole, half = ends[0] + ends[1], 4 * (ends[2] + ends[3])
            error = (abs(whole - half) + 4 * noise) / (abs(half) + 1e-300)
            stalled = error > 0.5 * best and abs(half) < _FALL  # a shorter step now only meets the function's own noise
            if error < best:
                best, steps[k], sums[k] = error, step, (whole, half)
                gradient[k] = (8 * (ends[2] - ends[3]) - (ends[0] - ends[1])) / (6 * step)
                hessian[k, k] = (4 * half - whole) / (3 * step * step)
            if abs(half) < 0.01 * _FALL and step < ceiling and abs(ends).max() < 1:
                step = min(step * np.clip(np.sqrt(_FALL / (abs(half) + 1e-300)), 2, 100), ceiling)
                ceiling = min(ceiling, 1e8 * (abs(point[k]) + 1))
            elif error > _AGREEMENT and not stalled and abs(half) > 1e5 * noise:
                step = ceiling = step * np.clip(0.5 * np.sqrt(_AGREEMENT / error), 0.05, 0.5)
            else:
                break
    i, j = np.nonzero(np.triu(np.outer(moving, moving), 1))
    for first in range(0, len(i), 1000):
        a, b = i[first : first + 1000], j[first : first + 1000]
        shifts = (np.eye(size)[a] + np.eye(size)[b]) * steps
        ends = [function(point + scale * shifts) - value for scale in (1, -1, 0.5, -0.5)]
        whole, half = (
            own - sums[a, k] - sums[b, k] for k, own in enumerate((ends[0] + ends[1], 4 * (ends[2] + ends[3])))
        )
        hessian[a, b] = hessian[b, a] = (4 * half - whole) / (6 * steps[a] * steps[b])
    return value, gradient, hessian, steps
