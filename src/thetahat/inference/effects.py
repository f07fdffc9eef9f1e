"""Average marginal effects."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf
from typing import Any

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.inference.averages import Scenario, averages, covariates, modelled, scenario
from thetahat.inference.intervals import tabulate
from thetahat.inference.prediction import described
from thetahat.inference.targets import Ends
from thetahat.model.response import EXACT, LEFT, RIGHT
from thetahat.spec.errors import ModelError, unknown
from thetahat.spec.inputs import CENSORING, COLUMN
from thetahat.spec.types import Floats
from thetahat.tables.columns import Column
from thetahat.tables.table import as_table
from thetahat.terms.design import spread_rows

RESPONSES = ("latent", "seen")
_GAPS_SEARCHED, _ROWS_SEARCHED = 100, 6
_NARROWINGS = 14  # each to a quarter, which leaves 4e-9 of a gap


@np.errstate(all="ignore")
def marginal_effects(
    fitted: Fitted, what: str, quantile: float | None, at: Any, response: str, level: float, method: str
) -> dict[Any, dict[str, Any]]:
    """For each quantity, a table whose column "" names the effects.

    Each is the mean over the rows of a slope; for a factor, of the change from its first level; and where the
    prediction jumps at some value of a column, of that jump.
    """
    model, rows = fitted.only("A marginal effect")[0], scenario(fitted, at)
    binding, limits = model.binding, _limits(fitted, response, what, quantile)
    terms = [predictor.terms for predictor in binding.arguments.predictors.values()]
    factors = {name for each in terms for name in each.factors}
    curved = {name for parameter in binding.arguments.functions for name in binding.family.given[parameter].columns}
    effective = modelled(model)
    expressions = (own for each in terms if each.formula for own in each.formula.variables)
    curved |= {name for own in expressions if own.column is None for name in own.columns}
    effects: dict[str, tuple[Scenario, Scenario]] = {}
    stepped = []
    for column in binding.columns.values():
        if column.name in effective and (column.name in factors or column.boolean or column.levels):
            (_, first), *others = (
                (level, rows.where(column.name, held.take(np.zeros(1, int)))) for level, held in column.each_level()
            )
            effects |= {f"{column.name}[{level}]": (own, first) for level, own in others}
        elif column.name in effective:
            jumps = _jumps(fitted, column, what, quantile) if column.name in curved else np.zeros((2, 0))
            effects |= dict(_changes(rows, column, jumps))
            stepped += [column.name] * bool(jumps.size)
    if not effects:
        raise ModelError("This model has no covariates, so it has no marginal effects.")
    scenarios, tables = [each for pair in effects.values() for each in pair], {}
    differences, labels = np.kron(np.eye(len(effects)), [1, -1]), np.array(list(effects), object)
    for outcome, sums in averages(fitted, labels.repeat(2).tolist(), scenarios, what, quantile, limits=limits).items():
        # A column that only ever steps has no slope to report.
        if not (kept := ~np.isin(labels, stepped)).all():
            values, gradients = sums.combined(labels.tolist(), differences).at(fitted.objective, fitted.point)
            kept |= (values != 0) | gradients.any(1)
        table = tabulate(fitted, sums.combined(labels[kept].tolist(), differences[kept]), level, method, tested=True)
        order = ("estimate", "se", "lower", "upper", "pvalue", "method")
        tables[outcome] = {"": labels[kept].tolist()} | {name: table[name] for name in order}
        tables[outcome] |= {"response": response} if CENSORING in model.rows.columns else {}
    return tables


def _limits(fitted: Fitted, response: str, what: str, quantile: float | None) -> Ends | None:
    """Where the response is censored, if the effect is to be on the value that is seen."""
    if response not in RESPONSES:
        raise ModelError(unknown("response", response, RESPONSES))
    model = fitted.only("A marginal effect")[0]
    if response == "latent" or CENSORING not in model.rows.columns:
        return None
    y, kind = model.rows.columns["y"], model.rows.columns[CENSORING]
    low, high = y[kind == LEFT].max(initial=-inf), y[kind == RIGHT].min(initial=inf)
    fixed = np.isin(kind, (EXACT, LEFT, RIGHT)).all() and low <= y.min() and y.max() <= high
    if not fixed or model.binding.family.traits.discrete or what != "mean" or quantile is not None:
        raise ModelError(
            "response='seen' is for the mean of a continuous response with one censoring limit on each side."
        )
    return float(low), float(high)


def _changes(rows: Scenario, column: Column, jumps: Floats) -> Iterator[tuple[str, tuple[Scenario, Scenario]]]:
    """The scenarios whose difference is the slope between the jumps, and those for each jump."""
    x, name = rows.columns[COLUMN + column.name].numbers(), column.name
    least, most = min(x.min(), column.values.min()), max(x.max(), column.values.max())  # a spline cannot leave these
    step, piece = 1e-5 * np.minimum(column.values.std(), x if least > 0 else inf), np.searchsorted(jumps[0], x)
    above = np.minimum(x + step, np.append(jumps[0], most)[piece])
    below = np.maximum(x - step, np.append(least, jumps[1])[piece])
    shares = rows.weights * (above - below > 0.1 * step)
    if shares.any():
        sloped = rows._replace(weights=np.where(shares > 0, shares / shares.sum() / (above - below), 0))
        yield name, (sloped.where(name, Column(name, above)), sloped.where(name, Column(name, below)))
    for left, right in jumps.T.tolist():
        place = round(left, 6 - int(np.log10(most - least))) + 0.0
        yield f"{name}[step at {place:.10g}]", (rows.where(name, right), rows.where(name, left))


def _jumps(fitted: Fitted, column: Column, what: str, quantile: float | None) -> Floats:
    """The values just left and just right of each jump in the prediction: 2 x jumps.

    Each gap between the column's values is narrowed, again and again, to the quarter whose change is least like the
    others'. Only at a jump does that difference not die away.
    """
    (model, into), distinct = fitted.only("A marginal effect"), np.unique(column.values)
    grid = distinct[np.unique(np.linspace(0, len(distinct) - 1, _GAPS_SEARCHED + 1).astype(int))]
    kept, searched = covariates(model), spread_rows(len(column.values), min(_ROWS_SEARCHED, len(column.values)))
    index, gaps = searched.repeat(5 * (len(grid) - 1)), np.tile([grid[:-1], grid[1:]], len(searched))
    others = {own.name: own.take(index) for own in model.binding.columns.values() if own.name in kept}
    entries, sizes = np.arange(gaps.shape[1]), []
    for _ in range(_NARROWINGS * bool(len(index))):
        x = np.linspace(gaps[0], gaps[1], 5, axis=1)
        at = as_table(others | {column.name: Column(column.name, x.ravel())})
        found = described(*model.distribution(into(fitted.point), at), what, quantile)
        heights = np.reshape(list(found.values()), (-1, *x.shape))
        odd = abs(np.diff(heights) - np.median(np.diff(heights), axis=2, keepdims=True)).max(0)
        gaps = np.array([x[entries, odd.argmax(1)], x[entries, odd.argmax(1) + 1]])
        sizes.append(np.where(odd.max(1) > 1e-9 * abs(heights).max((0, 2)), odd.max(1), 0))
    if not sizes:
        return np.zeros((2, 0))
    jumping = ((sizes[-1] > 0.5 * sizes[-5]) & (sizes[-1] > 0)).reshape(len(searched), -1)
    places = [own[:, flags] for own, flags in zip(np.split(gaps, len(searched), axis=1), jumping) if flags.any()]
    if any(own.shape != places[0].shape or abs(own - places[0]).max() > 1e-6 * np.ptp(grid) for own in places):
        raise ModelError(
            f"The prediction jumps at a value of {column.name} that depends on other columns. "
            "Make that condition a column of the data, and its effect is a contrast."
        )
    return places[0] if places else np.zeros((2, 0))
