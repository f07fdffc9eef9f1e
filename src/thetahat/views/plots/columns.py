"""A model's columns as plots use them: which are worth drawing, their typical values, and groups of rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from thetahat.inference.averages import covariates, modelled
from thetahat.likelihood.bound import Bound
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Ints
from thetahat.tables.columns import Column, plain_label
from thetahat.views.plots.style import COLOURS
from thetahat.views.words import shortened

MOST_GROUPS = 60
_MOST_UNASKED = 5  # groups, in a plot that is chosen for the user


class Group(NamedTuple):
    label: str
    rows: Ints


def is_factor(model: Bound, column: Column) -> bool:
    factors = {name for each in model.binding.arguments.predictors.values() for name in each.terms.factors}
    return column.levels is not None or column.boolean or column.name in (*factors, *model.binding.model.tying)


def explanatory(model: Bound) -> list[Column]:
    """The columns that have an effect and vary: first those that act through a curve, and factors last."""
    arguments, effective = model.binding.arguments, modelled(model) & covariates(model)
    formulas = filter(None, (each.terms.formula for each in arguments.predictors.values()))
    expressions = [own for formula in formulas for own in formula.variables if own.column is None]
    curved = {name for own in expressions for name in own.columns}
    smoothed = {name for term in arguments.latent.smooths for each in term.smooth.inputs for name in each.columns}
    found = [own for own in model.binding.columns.values() if own.name in effective and np.ptp(own.values)]
    return sorted(found, key=lambda own: (is_factor(model, own), own.name not in smoothed, own.name not in curved))


def natural_groups(model: Bound, columns: list[Column]) -> str | None:
    """The first of these columns that has a few levels."""
    counts = ((own, len(np.unique(own.values))) for own in columns)
    return next((own.name for own, count in counts if count <= (_MOST_UNASKED if is_factor(model, own) else 2)), None)


def typical(model: Bound, column: Column, rows: Ints) -> Column:
    """One of these rows that has their median, or for a factor their commonest level."""
    values, weights = column.values[rows], model.binding.rows.columns.get("weight")
    distinct, first, codes = np.unique(values, return_index=True, return_inverse=True)
    totals = np.bincount(codes, None if weights is None else weights[rows], len(distinct))
    place = totals.argmax() if is_factor(model, column) else np.searchsorted(totals.cumsum(), totals.sum() / 2)
    return column.take(rows[first[[place]]])


def said(column: Column) -> str:
    """Its first value."""
    if column.levels is None and not column.boolean:
        return f"{column.values[0]:.4g}"
    return str(plain_label((column.labelled().levels or ("?",))[0]))


def groups_of(model: Bound, by: Any) -> tuple[Column | None, list[Group]]:
    """The rows at each level of a column; or for a measurement, in each third of its values."""
    if by is None:
        return None, [Group("", np.arange(len(model.binding.rows)))]
    column = model.binding.align(by, "by")
    labelled = column.labelled()
    codes, levels = labelled.values, [str(plain_label(level)) for level in labelled.levels or ()]
    if len(levels) > len(COLOURS) and not is_factor(model, column):
        cuts = np.unique(np.nanquantile(column.values, [1 / 3, 2 / 3], method="lower"))
        codes = np.where(np.isnan(codes), np.nan, np.searchsorted(cuts, column.values))
        levels = [*(f"up to {cut:.4g}" for cut in cuts[:1]), *(f"{cuts[0]:.4g} to {cut:.4g}" for cut in cuts[1:])]
        levels.append(f"over {cuts[-1]:.4g}")
    if not 0 < len(levels) <= MOST_GROUPS:
        raise ModelError(f"{column.name} has {len(levels):,} levels, and a plot takes 1 to {MOST_GROUPS}.")
    names = [name if column.levels else f"{column.name} {name}" for name in levels]
    groups = [Group(name, np.flatnonzero(codes == code)) for code, name in enumerate(shortened(names, 26))]
    return column, [group for group in groups if len(group.rows)]
