"""F references for restrictions on coefficients, wherever their intervals are Student's."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.inference import targets as target_of
from thetahat.inference.intervals import Route
from thetahat.inference.testing.references import Test
from thetahat.spec.types import Floats


def _referred(test: Test, ratio: float, freedom: float, source: str) -> Test:
    from scipy.special import fdtrc

    reference = f"F = {ratio:.4g} on {test.df} and {freedom:.4g} df, {source}"
    return replace(test, pvalue=float(fdtrc(test.df, freedom, ratio)), reference=reference)


def residual_freedom(route: Route) -> float:
    """n - p for a linear normal model whose sigma is estimated, and otherwise infinite."""
    student = route.student
    exact = student is not None and student.method == "exact"
    return float(student.freedom(np.ones((1, len(student.point))))[0]) if student and exact else np.inf


def by_sums_of_squares(test: Test, route: Route) -> Test:
    """In a linear normal model the statistic is n log(1 + q F / (n - p)), for q restrictions."""
    freedom = residual_freedom(route)
    return _referred(test, np.expm1(test.statistic / route.fitted.nobs) * freedom / test.df, freedom, "exact")


def of_coefficients(test: Test, route: Route, given: list[str], tested: dict[str, float]) -> Test:
    """For the hypothesis that coefficients have these values, once those `given` are held at zero."""
    if route.student is None:
        return test
    targets = target_of.parameters(route.fitted.objective, [*given, *tested])
    values, gradients = targets.at(route.fitted.objective, route.student.point)
    return by_covariance(test, route, values - [*[0] * len(given), *tested.values()], gradients)


def by_covariance(test: Test, route: Route, values: Floats, gradients: Floats) -> Test:
    """For the hypothesis that the last `test.df` of these functions are zero, given that the others are.

    They are turned into q uncorrelated ones, each with its own degrees of freedom v. Those of F give it the same mean,
    sum(v / (v - 2)) / q (Fai and Cornelius, 1996). A sandwich is itself a sum of few squares, so its statistic is
    Hotelling's.
    """
    student, given = route.student, len(values) - test.df
    if student is None or gradients[:, ~student.moving].any():
        return test
    scale = np.sqrt(((gradients @ student.covariance) * gradients).sum(1))
    values, gradients = values / scale, gradients / scale[:, None]
    variance = gradients @ student.covariance @ gradients.T
    if not np.isfinite(variance).all() or np.linalg.eigvalsh(variance)[0] < 1e-13:
        few = replace(test, pvalue=np.nan, reference="none, as there are too few clusters")
        return few if route.fitted.robust else test  # otherwise a parameter is on its boundary
    slopes = np.linalg.solve(variance[:given, :given], variance[:given, given:]).T
    values, gradients = (each[given:] - slopes @ each[:given] for each in (values, gradients))
    sizes, axes = np.linalg.eigh(gradients @ student.covariance @ gradients.T)
    each, ratio = student.freedom(axes.T @ gradients), float(np.mean((axes.T @ values) ** 2 / sizes))
    if np.isinf(each).any():
        return test
    freedom = float(2 + 1 / np.mean(1 / (each - 2)) if each.min() > 2 else each.min())
    if not route.fitted.robust:
        return _referred(test, ratio, freedom, "exact" if student.method == "exact" else "by Satterthwaite's method")
    left = max(freedom - test.df + 1, 1)
    return _referred(test, ratio * left / freedom, left, "with the sandwich corrected for small samples")
