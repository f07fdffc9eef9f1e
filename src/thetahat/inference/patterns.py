"""Patterns in quantile residuals: trend and spread along each column and the fitted values, and structure by group.

Each statistic is the sum of squares S that d regressors explain in the standardised residuals, or in their sizes. It
is given as sqrt(2 S) - sqrt(2 d), which is of about the same size for any d and any number of rows.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.likelihood.objective import Objective
from thetahat.likelihood.replication import bound_parts
from thetahat.likelihood.sum import rebuilt
from thetahat.model.binding import Binding
from thetahat.spec.types import Floats, Ints
from thetahat.tables.columns import Column

_POSITION = "position"
_TREND_DEGREE, _SPREAD_DEGREE = 3, 2
_MOST_PAIRS = 12  # of a grouping and a column, beyond which the fitted values stand for the columns

# A model's columns. Those with levels are groupings, and the others hold mid-ranks, which no outlier can dominate.
Columns = list[Column]


def columns_of(fitted: Fitted, by: Any) -> list[Columns]:
    """For each summand. `by` is one more grouping."""
    found = [_own_columns(binding) for binding in fitted.bindings]
    if by is not None:
        binding = fitted.only("A check by group")[0].binding
        binding.cluster_codes(by)  # refuses missing labels
        extra = binding.align(by, "by").labelled()
        found[0] = [*(column for column in found[0] if column.name != extra.name), extra]
    return found


def _own_columns(binding: Binding) -> Columns:
    labels = {name for each in binding.arguments.predictors.values() for name in each.terms.factors}
    found = []
    for column in binding.columns.values():
        _, codes, counts = np.unique(column.values, return_inverse=True, return_counts=True)
        tying = column.name in binding.model.tying and 2 * len(counts) <= len(codes)
        if column.levels is not None or column.name in labels or tying or len(counts) == 2:
            found.append(column.labelled())
        elif len(counts) > 2:
            found.append(Column(column.name, (np.cumsum(counts) - counts / 2)[codes]))
    return found


def numbered(objective: Objective, columns: list[Columns]) -> Objective:
    """The same likelihood, with each row carrying its position into any sample or copy of the rows."""
    if not any(columns) or any(part.binding.family.traits.dependence for part in bound_parts(objective)):
        return objective
    parts: Any = [part for part, _ in objective.summands]
    marks = ({_POSITION: np.arange(len(part.rows), dtype=float)} for part in parts)
    return rebuilt(objective, [part.on(part.rows.with_columns(own)) for part, own in zip(parts, marks)])


def statistics(
    objective: Objective, points: Floats, problems: Ints, residuals: Floats, columns: list[Columns]
) -> dict[str, Floats]:
    """`residuals` is problems x rows."""
    summands: Any = objective.summands
    counts = [len(part.rows) // len(objective.weight) for part, _ in summands]
    if sum(counts) != residuals.shape[1]:  # a series that conditions on its first rows has none for them
        counts[0] -= sum(counts) - residuals.shape[1]
    found, pieces = dict[str, Floats](), np.split(residuals, np.cumsum(counts)[:-1], axis=1)
    for number, ((part, into), own, piece) in enumerate(zip(summands, columns, pieces), 1):
        if not own:
            continue
        binding, count = part.binding, piece.shape[1]
        rows = part.rows.columns.get(_POSITION, np.arange(len(own[0].values))[-count:])[:count].astype(np.int64)
        lines = {column.name: column.values[rows][None] for column in own if column.levels is None}
        groups = {column.name: column.values[rows].astype(np.int64) for column in own if column.levels is not None}
        main, fitted = binding.params().get(binding.family.main), {}
        several = sum(column.name not in binding.model.tying for column in own) > 1
        if several and main is not None and not main.inputs.isdisjoint({*part.rows.designs, *part.rows.columns}):
            fitted = {"the fitted values": part.of(main).values(into(points), problems)[:, -count:]}
        crossed = lines if len(lines) * len(groups) <= _MOST_PAIRS else fitted
        place = f" in part {number}" * (len(summands) > 1)
        found |= {name + place: values for name, values in _patterns(piece, lines | fitted, groups, crossed).items()}
        predictor = binding.arguments.predictors.get(f"eta:{binding.family.main}")
        for term in predictor.terms.formula.terms if predictor else ():  # the fit itself has made these nearly zero
            if all(variable.expression.column or variable.levels for variable in term.variables):
                found.pop(f"level by {''.join(term.columns)}{place}", None)
                for pair in (term.columns, term.columns[::-1]):
                    found.pop(f"trend along {' by '.join(pair)}{place}" if len(pair) == 2 else "", None)
    return found


def _patterns(
    residuals: Floats, lines: dict[str, Floats], groups: dict[str, Ints], crossed: dict[str, Floats]
) -> dict[str, Floats]:
    levels, sizes, found = _standardised(residuals), _standardised(abs(residuals)), {}
    for name, values in lines.items():
        found[f"trend along {name}"] = _along(levels, values, _TREND_DEGREE)
        found[f"spread along {name}"] = _along(sizes, values, _SPREAD_DEGREE)
    for group, codes in groups.items():
        from scipy import sparse

        codes = np.unique(codes, return_inverse=True)[1]
        members, ones = (
            sparse.csc_array((np.ones(len(codes)), (np.arange(len(codes)), codes))),
            np.ones((1, len(codes))),
        )
        found[f"level by {group}"] = _within(levels, ones, members)
        found[f"spread by {group}"] = _within(sizes, ones, members)
        for name, values in crossed.items():
            values = _standardised(values)
            centred = values - (values @ members / (ones @ members))[:, codes]
            found[f"trend along {name} by {group}"] = _within(levels, centred, members)
    return found


def _standardised(values: Floats) -> Floats:
    centred = values - values.mean(axis=1, keepdims=True)
    return np.nan_to_num(centred / centred.std(axis=1, keepdims=True), posinf=0, neginf=0)


def _along(values: Floats, line: Floats, degree: int) -> Floats:
    """The regressors are powers of the line, of which there is one for all the problems or one for each."""
    powers = np.cumprod(np.repeat(_standardised(line)[:, None], degree, axis=1), axis=1)
    powers -= powers.mean(axis=2, keepdims=True)
    crosses = powers @ values[:, :, None]
    gram = powers @ powers.mT + 1e-9 * line.shape[1] * np.eye(degree)
    return np.sqrt(2 * (crosses * np.linalg.solve(gram, crosses)).sum((1, 2))) - np.sqrt(2 * degree)


def _within(values: Floats, regressor: Floats, members: Any) -> Floats:
    """The regressor has a coefficient of its own in each group."""
    sizes = regressor**2 @ members
    explained = np.where(sizes > 1e-12, ((values * regressor) @ members) ** 2 / sizes, 0)
    return np.sqrt(2 * explained.sum(1)) - np.sqrt(2 * (sizes > 1e-12).sum(1))
