"""The mean prediction with every row set to each level of some columns (standardisation), and its differences."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from thetahat.dependence.partial import Partial
from thetahat.estimation.fitted import Fitted
from thetahat.inference.averages import averages, covariates, scenario
from thetahat.inference.targets import Targets
from thetahat.spec.errors import ModelError, listing, unknown
from thetahat.tables.columns import Column, plain_label
from thetahat.tables.table import as_table

MAX_LEVELS, MAX_CONTRASTS = 100, 1000


class Means(NamedTuple):
    names: list[str]
    cells: list[tuple[Any, ...]]  # a level of each column
    targets: dict[Any, Targets]  # for each column of a prediction


def means(fitted: Fitted, columns: str | Sequence[str], at: Any, what: str) -> Means:
    model = fitted.only("A table of means")[0]
    used = {column.name: column for column in model.binding.columns.values() if column.name in covariates(model)}
    names = list(dict.fromkeys(columns)) if isinstance(columns, (list, tuple)) else [str(columns)]
    if not used or not names:
        raise ModelError(
            "Means are for the levels of a column that the model uses" + ", and it uses none" * (not used) + "."
        )
    if isinstance(model.binding.family, Partial):
        raise ModelError(f"{model.binding.family.name} has no baseline, and so no means. Use ratios().")
    if not model.sampling.in_memory:
        raise ModelError("Means need the rows of the fit in memory. Use predict() at each level.")
    for name in names:
        if name not in used:
            raise ModelError(unknown("column of the model named", name, used))
    held = as_table(at).names if isinstance(at, dict) else ()
    for name in set(held) - {column.name for column in model.binding.columns.values()}:
        if np.size(at[name]) == 1:  # a table of rows may have other columns, but this one would be passed over
            raise ModelError(unknown("column of the model named", name, used))
    levels = [_levels(used[name]) for name in names]
    if (count := prod(map(len, levels))) > MAX_LEVELS:
        raise ModelError(
            f"There are {count:,} levels of {listing(names)}, and the limit is {MAX_LEVELS}. "
            "For a measurement use marginal_effects(), or predict() at chosen values."
        )
    if at is not None:  # these columns are set below, so `at` need not have them
        table = as_table(at)
        at = {name: table.column(name) for name in table.names if name in used}
        at |= {name: next(iter(own.values())) for name, own in zip(names, levels)}
    rows, scenarios, cells = scenario(fitted, at), [], list(product(*levels))
    for cell in cells:
        scenarios.append(rows)
        for name, own, level in zip(names, levels, cell):
            scenarios[-1] = scenarios[-1].where(name, own[level])
    return Means(names, cells, averages(fitted, list(map(_label, cells)), scenarios, what))


def _levels(column: Column) -> dict[Any, Column]:
    """Each level, and one row that has it."""
    labelled = column.labelled()
    firsts = np.unique(labelled.values, return_index=True)[1]
    return {plain_label(level): column.take(row[None]) for level, row in zip(labelled.levels or (), firsts)}


def _label(cell: tuple[Any, ...]) -> str:
    return ":".join(map(str, cell))


def contrasts(found: Means, against: Any) -> dict[Any, Targets]:
    """Each later level less each earlier one; or each other level less `against`."""
    labels = list(map(_label, found.cells))
    pairs = [(later, earlier) for later in range(len(labels)) for earlier in range(later)]
    if against is not None:
        cell = tuple(map(plain_label, against if isinstance(against, (tuple, list)) else [against]))
        if cell not in found.cells:
            raise ModelError(unknown("level", _label(cell), labels))
        pairs = [(place, found.cells.index(cell)) for place, other in enumerate(found.cells) if other != cell]
    if not 0 < len(pairs) <= MAX_CONTRASTS:
        raise ModelError(
            f"That makes {len(pairs):,} contrasts, and there must be 1 to {MAX_CONTRASTS:,}. Try against=."
        )
    later, earlier = np.eye(len(labels))[np.transpose(pairs)]
    named = [f"{labels[first]} - {labels[second]}" for first, second in pairs]
    return {outcome: targets.combined(named, later - earlier) for outcome, targets in found.targets.items()}
