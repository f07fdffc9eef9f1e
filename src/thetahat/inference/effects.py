"""Average marginal effects."""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

import numpy as np

from thetahat.engine.graph import symbol
from thetahat.estimation.fitted import Fitted
from thetahat.inference.prediction import described, place_of, quantities
from thetahat.inference.targets import by_differences
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats
from thetahat.tables.columns import Column
from thetahat.tables.table import as_table


class Effect(NamedTuple):
    column: str
    outcome: Any
    value: float
    error: float


@np.errstate(all="ignore")
def marginal_effects(fitted: Fitted, what: str, quantile: float | None) -> list[Effect]:
    """For each column, the mean over the rows of the slope; for a factor, of the change from its first level."""
    (model, into), _ = fitted.only("A marginal effect"), place_of(fitted, None)
    binding = model.binding
    shares = binding.rows.columns.get("weight", np.ones(len(binding.rows))) / model.weight[0]
    outcomes: list[Any] = []
    terms = [predictor.terms for predictor in binding.arguments.predictors.values()]
    factors, found = {name for each in terms for name in each.factors}, []
    modelled = {name for each in terms for name in each.variables if not each.only_in_offset(name)}
    modelled |= {name for parameter in binding.arguments.functions for name in binding.family.given[parameter].columns}
    if not modelled:
        raise ModelError("This model has no covariates, so it has no marginal effects.")

    def total(key: str, column: Column, weights: Floats) -> Floats:
        """Each quantity's weighted sum and its gradient, with one column replaced."""
        columns = binding.columns | {key: column}
        if model.traced:
            graphs, rows = quantities(model, what, quantile), binding.arguments.rows(columns, len(weights))
            sums = [
                model.of(graph * symbol("share"), rows.with_columns({"share": weights})) for graph, _ in graphs.values()
            ]
            slopes = [each.by_row("slopes", into(fitted.point[None]))[:, 0] for each in sums]
            outcomes[:] = graphs
            return np.array([[own[0].sum(), *into.back(each.cross(own[1:]))] for each, own in zip(sums, slopes)])
        # Without the columns that tie the rows together, this is the effect in the population.
        tying = binding.model.tying
        at = as_table({each.name: each for each in columns.values() if each.name not in tying or each.name in modelled})

        def weighted(point: Floats) -> Floats:
            found = described(*model.distribution(into(point), at), what, quantile, None)
            outcomes[:] = found
            return np.array(list(found.values())) @ weights

        return np.column_stack(by_differences(weighted, fitted.point, fitted.maximum.covariance))

    for key, column in binding.columns.items():
        if column.name not in modelled:
            continue
        if column.name in factors or column.boolean:
            (_, first), *others = ((level, total(key, held, shares)) for level, held in column.each_level())
            changes = {f"{column.name}[{level}]": own - first for level, own in others}
        else:
            # Within the range of the data, which a spline cannot leave.
            x, step = (
                column.values,
                1e-5 * np.minimum(column.values.std(), np.where(column.values.min() > 0, column.values, inf)),
            )
            above, below = np.minimum(x + step, x.max()), np.maximum(x - step, x.min())
            ends = [
                total(key, column._replace(values=end, integers=None), shares / (above - below))
                for end in (above, below)
            ]
            changes = {column.name: ends[0] - ends[1]}
        for label, change in changes.items():
            gradients = np.where(fitted.maximum.pinned, 0, change[:, 1:])
            errors = np.sqrt(((gradients @ fitted.coordinate_covariance) * gradients).sum(1))
            found += [Effect(label, *each) for each in zip(outcomes, change[:, 0].tolist(), errors.tolist())]
    return found
