"""Estimated quantiles, with their intervals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from thetahat.estimation.fitted import Fitted
from thetahat.inference.intervals import intervals
from thetahat.inference.prediction import place_of, targets_at
from thetahat.inference.targets import estimates
from thetahat.views.grid import Grid
from thetahat.views.numbers import digits_for, number, percent


class Quantile(NamedTuple):
    q: float
    estimate: float
    se: float
    lower: float
    upper: float
    method: str


def quantiles(fitted: Fitted, shares: Sequence[float], at: Any, level: float) -> list[Quantile]:
    found = []
    for share in shares:
        (targets,) = targets_at(fitted, place_of(fitted, at, single=True), "mean", share).values()
        lower, upper, methods = intervals(fitted, targets, level)
        value, error, low, high = (float(each[0]) for each in (*estimates(fitted, targets), lower, upper))
        found.append(Quantile(share, value, error, low, high, methods[0]))
    return found


def quantile_grid(found: Sequence[Quantile], level: float, above: Sequence[str] = ()) -> Grid:
    cells = [["", "estimate", "std. error", f"{percent(level)} lower", "upper", "method"]]
    for each in found:
        value, lower, upper = (number(x, digits_for(x, each.se)) for x in (each.estimate, each.lower, each.upper))
        cells.append([f"quantile {each.q:g}", value, number(each.se, 3), lower, upper, each.method])
    return Grid(cells, above)
