"""The columns of `predict` and `forecast`, with either kind of interval."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.families.discrete.labelled import Labelled
from thetahat.families.family import Family
from thetahat.families.mixture import Mixture
from thetahat.families.vector import VectorFamily
from thetahat.inference import prediction
from thetahat.inference.confidence import new_values
from thetahat.inference.confidence.student import critical
from thetahat.inference.intervals import Route, tabulate, tail_area
from thetahat.inference.prediction import spread
from thetahat.inference.replicates import checked_count
from thetahat.spec.errors import ModelError, unknown
from thetahat.spec.types import Flags, Floats

INTERVALS = ("confidence", "prediction")
Tables = dict[Any, dict[str, Any]]  # for each quantity, its columns


@np.errstate(all="ignore")
def predicted(
    fitted: Fitted, at: Any, what: str, quantile: Any, level: float | None, method: str, interval: str | None
) -> Tables:
    """Without `level` or `interval`, each quantity has only an estimate."""
    model, into = fitted.only("A prediction")
    if interval not in (None, *INTERVALS):
        raise ModelError(unknown("interval", interval, INTERVALS))
    if at is not None and model.sampling.in_time_order:
        raise ModelError("A series predicts each of its own rows from those before it. For later rows use forecast().")
    shares = list(quantile) if np.ndim(quantile) == 1 and len(quantile) else [quantile]
    if level is None and interval is None:
        values = _joined(shares, [prediction.values_at(fitted, at, what, share) for share in shares])
        return {label: {"estimate": own} for label, own in values.items()}
    level, of_mean = 0.95 if level is None else level, what == "mean" and shares == [None]
    dependent = bool(model.binding.family.traits.dependence or model.binding.arguments.latent.random)
    if (interval or INTERVALS[of_mean and dependent]) == "confidence":
        return _joined(shares, [_confidence(fitted, at, what, share, level, method) for share in shares])
    if not of_mean or method != "auto":
        raise ModelError(
            "A prediction interval is the range of a new value, so it takes no what=, quantile= or method=."
        )
    complete = (
        prediction.place_of(fitted, at).complete if model.traced else model.distribution(into(fitted.point), at)[1]
    )
    found = new_value_tables(fitted, lambda point: model.distribution(point, at)[0], complete, level, at)
    return {label: columns | {"interval": "prediction"} for label, columns in found.items()}


def _joined(shares: list[Any], found: list[dict[Any, Any]]) -> dict[Any, Any]:
    """The quantiles of a vector are named for its columns, so several of them need their shares too."""
    return {
        f"{label} quantile {share:g}" if len(shares) > 1 and len(each) > 1 else label: own
        for share, each in zip(shares, found)
        for label, own in each.items()
    }


def _confidence(fitted: Fitted, at: Any, what: str, quantile: float | None, level: float, method: str) -> Tables:
    model, (found, complete) = fitted.only("A prediction")[0], prediction.targets_for(fitted, at, what, quantile)
    model.refuse_confidence(at)
    tables = {}
    for label, targets in found.items():
        table = tabulate(fitted, targets, level, method)
        methods = np.full(len(complete), "", object)
        methods[complete] = table.pop("method")
        tables[label] = {name: spread(values, complete) for name, values in table.items()}
        tables[label] |= {"method": methods.tolist(), "interval": "confidence"}
    return tables


@np.errstate(all="ignore")
def forecast(fitted: Fitted, steps: int | None, at: Any, level: float) -> tuple[Tables, int]:
    """The tables of a series' next rows, and how many those are."""
    model, into = fitted.only("A forecast")
    ahead = partial(model.forecast, steps=None if steps is None else checked_count(steps, "steps", 1), at=at)
    count = len(next(iter(ahead(into(fitted.point)).given.values())))
    return new_value_tables(fitted, ahead, np.ones(count, bool), level), count


def new_value_tables(
    fitted: Fitted, distribution: Callable[[Floats], Family], complete: Flags, level: float, at: Any = None
) -> Tables:
    """From the distribution at each point of the model: its mean and `sd` at the estimates, and the limits."""
    (model, into), tail = fitted.only("A prediction"), tail_area(level)
    family = distribution(into(fitted.point))
    if isinstance(family, (Mixture, Labelled)) and family.labelled:
        raise ModelError("A label has no range. With interval='confidence', the chance of each has an interval.")
    parts: dict[str, Callable[[Any], Family]] = {"mean": lambda whole: whole}
    if isinstance(family, VectorFamily):
        parts = {label: partial(_column, label) for label in family.columns()}
    exact = _exact_limits(fitted, family, at, tail)
    families = [] if exact is not None else list(map(distribution, into(new_values.plausible_points(fitted))))
    if smooths := [model.nudged(into(fitted.point), side, "smooths by row") for side in (1, -1) if families]:
        centre, half = (
            into(new_values.plausible_points(fitted)[0]) if smooths[0] else fitted.point,
            len(families) // 2 + 1,
        )
        above, below = ([each.distribution(centre, at)[0] for each in side] for side in smooths)
        families = [*families[:half], *above, *families[half:], *below]
    tables = {}
    for label, part in parts.items():
        lower, upper = new_values.limits(list(map(part, families)), tail) if exact is None else exact
        columns = {"estimate": part(family).mean(), "sd": np.sqrt(part(family).var()), "lower": lower, "upper": upper}
        tables[label] = {name: spread(values, complete) for name, values in columns.items()}
    return tables


def _column(label: str, family: VectorFamily) -> Family:
    return family.columns()[label]


def _exact_limits(fitted: Fitted, family: Family, at: Any, tail: float) -> list[Floats] | None:
    """In a linear normal model, a new value less its estimate is Student's t times s sqrt(1 + leverage)."""
    route = Route(fitted)
    student = route.student if fitted.only("A prediction")[0].traced and not fitted.corrected else None
    if student is None or student.method != "exact" or not family.traits.position:
        return None
    (means,) = prediction.targets_for(fitted, at, "mu", None)[0].values()
    gradients = means.at(fitted.objective, fitted.point)[1]
    freedom = student.freedom(gradients[:1])
    variances = ((gradients @ student.covariance) * gradients).sum(1) / family.given["sigma"] ** 2
    scores = critical(tail, freedom) * np.sqrt(variances + (1 if student.moving.all() else fitted.nobs / freedom))
    return [family.traits.position[2](family.given["mu"] + side * scores * family.given["sigma"]) for side in (-1, 1)]
