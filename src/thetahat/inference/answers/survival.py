"""The survival function and the hazard, at some times for some rows."""

from __future__ import annotations

from functools import partial
from math import inf
from statistics import NormalDist
from typing import Any

import numpy as np

from thetahat.dependence.partial import Cox, Partial
from thetahat.engine.elementary import exp, sqrt
from thetahat.engine.graph import symbol
from thetahat.estimation.fitted import Fitted
from thetahat.families.continuous.normal import Normal
from thetahat.families.description import Params
from thetahat.families.discrete.labelled import Labelled
from thetahat.families.family import formula_at
from thetahat.families.mixture import Mixture
from thetahat.families.vector import VectorFamily
from thetahat.families.whole_line import log_density_anywhere, log_tails_anywhere
from thetahat.inference import targets as target_of
from thetahat.inference.averages import covariates
from thetahat.inference.intervals import tabulate, tail_area
from thetahat.inference.population import agrees, has_population, over_groups, shift_variance
from thetahat.likelihood.bound import Bound
from thetahat.spec.errors import DataError, ModelError, listing, needs_rows
from thetahat.spec.types import Floats, Ints, Value
from thetahat.tables.table import as_table

MAX_POINTS = 100_000


def checked_times(times: Any) -> Floats:
    try:
        values = np.array(times, float, ndmin=1)
    except (TypeError, ValueError):
        values = np.full(1, np.nan)
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise ModelError(f"The times must be finite numbers, not {times!r:.60}.")
    return values


@np.errstate(all="ignore")
def curve(fitted: Fitted, times: Floats, at: Any, hazard: bool, level: float, method: str) -> dict[str, Any]:
    """The columns of a table with each time for the first row of `at`, then each for the second, and so on."""
    (model, into), name = fitted.only("A survival curve"), "hazard" if hazard else "survival"
    family, ends = model.binding.family.row_family, (0, inf if hazard else 1)
    if isinstance(family, VectorFamily) or (isinstance(family, (Mixture, Labelled)) and family.labelled):
        raise ModelError(f"A {name} curve is for a response of single numbers, which {family.name} does not have.")
    at, before = _rows(model, at), float(family.traits.discrete)  # a count is still at risk at its own value
    cox = model.binding.family if isinstance(model.binding.family, Cox) else None
    complete = (model.binding.rows_at(at, *cox.entry) if cox else model.distribution(into(fitted.point), at))[1]
    if not complete.all():
        raise DataError(f"A {name} curve needs a value in every column that the model uses.")
    if (count := len(complete) * len(times)) > MAX_POINTS:
        raise ModelError(f"The rows times the times make {count:,} points, and the limit is {MAX_POINTS:,}.")
    if cox:
        return _from_baseline(fitted, times, at, hazard, level, method)
    groups = model.binding.arguments.latent.group_columns
    numbers = partial(_numbers, times, at, hazard, before)
    targets = target_of.numerical([name] * count, numbers, fitted.maximum.covariance, ends)
    if model.traced or (has_population(model) and at.keys().isdisjoint(groups)):
        rows, graph = model.binding.rows_at(at, *groups)[0], _graph(model, hazard, before)
        rows = rows.take(np.arange(len(rows)).repeat(len(times))).with_columns({"time": np.tile(times, len(rows))})
        quick = target_of.at_rows(name, graph, rows, ends)
        if model.traced or agrees(fitted, quick, numbers(model, into(fitted.point), np.arange(count))):
            targets = quick
    table = tabulate(fitted, targets, level, method)
    # Outside the support, as at time 0, the curve is the same for any parameters.
    known = ~(table["se"] > 0) & np.isin(table["estimate"], ends) & np.isnan(table["lower"] + table["upper"])
    return table | {end: np.where(known, table["estimate"], table[end]) for end in ("lower", "upper")}


def _graph(model: Bound, hazard: bool, before: float) -> Value:
    family, p, time, exact = model.binding.family.row_family, model.binding.params(), symbol("time"), model.traced
    on_mean = isinstance(family, Normal) and model.binding.arguments.latent.channels == [("mu",)]
    if on_mean and over_groups(model, p.mu) is p.mu:  # normal effects on a normal's mean only widen it
        p, exact = Params(p, sigma=sqrt(p.sigma**2 + shift_variance(model))), True
    left, density = log_tails_anywhere(family, time - before * hazard, p)[1], log_density_anywhere(family, time, p)
    if exact:
        return exp(density - left if hazard else left)
    return over_groups(model, exp(density)) / over_groups(model, exp(left)) if hazard else over_groups(model, exp(left))


def _from_baseline(fitted: Fitted, times: Floats, at: Any, hazard: bool, level: float, method: str) -> dict[str, Any]:
    """The baseline is no parameter and has no profile, so the interval is Wald's for log(-log S)."""
    model, into = fitted.only("A survival curve")
    if hazard:
        raise ModelError("Cox's baseline has a step at each event and no hazard between. Use survival(), or a Weibull.")
    if method not in ("auto", "wald"):
        raise ModelError("The curve of Cox's model has only Wald's interval.")
    if (found := model.cumulative_hazards(into(fitted.point), at, times)) is None:
        raise needs_rows("The baseline of Cox's model")
    values, gradients = found[0], into.back(found[1])
    errors = np.sqrt(found[2] + ((gradients @ fitted.coordinate_covariance) * gradients).sum(1))
    factor = np.exp(NormalDist().inv_cdf(1 - tail_area(level)) * np.where(values > 0, errors / values, 0))
    left, lower, upper = np.exp([-values, -values * factor, -values / factor])
    return {"estimate": left, "se": left * errors, "lower": lower, "upper": upper, "method": ["wald"] * len(left)}


def _rows(model: Bound, at: Any) -> Any:
    """Those of `at`, with no delay where it gives no time of entry."""
    table, arguments, needed = as_table(at), model.binding.arguments, covariates(model)
    found: dict[str, Any] = {}
    for key, column in model.binding.columns.items():
        users = [name for name, graph in arguments.graphs.items() if key in graph.inputs]
        if column.name in table:
            found[column.name] = table.column(column.name)
        elif users == ["truncation low"]:
            found[column.name] = [-inf]
    needed |= set(model.binding.family.sets) if isinstance(model.binding.family, Partial) else set()
    if absent := sorted(needed - found.keys()):
        raise ModelError(f"The curve depends on {listing(absent)}. Say where, with at={{...}}.")
    return found


def _numbers(times: Floats, at: Any, hazard: bool, before: float, model: Bound, point: Floats, which: Ints) -> Floats:
    family, complete = model.distribution(point, at)
    wanted = np.repeat(times[:, None], len(complete), axis=1)
    logs = formula_at(family, "logsf", wanted - before * hazard, family.given)
    return np.exp(formula_at(family, "logpdf", wanted, family.given) - logs if hazard else logs).T.ravel()[which]
