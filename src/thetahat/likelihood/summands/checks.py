"""What a family and its data can say about a fit, beyond the shape of the likelihood."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import log

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.engine.elementary import minimum
from thetahat.engine.graph import symbol
from thetahat.families.custom import Custom
from thetahat.families.mixture import Mixture
from thetahat.families.vector import VectorFamily
from thetahat.families.whole_line import log_density_anywhere
from thetahat.likelihood.bound import Bound
from thetahat.likelihood.summands.starting import representative
from thetahat.model.binding import Binding, kinds_in
from thetahat.model.response import EXACT, KINDS, LEFT, RIGHT
from thetahat.spec.errors import DataError, ModelError, NotIdentifiedError, listing
from thetahat.spec.inputs import CENSORING
from thetahat.spec.types import Floats
from thetahat.tables.columns import Column
from thetahat.terms.design import spread_rows

_EPSILON, _LARGEST = 2.0**-52, 1e100
_TIED = 1e-12  # of the range: rows with a spread so small are one value
_BEYOND_CHANCE = 5.0  # of log-likelihood


def refuse_collinear(binding: Binding) -> None:
    for predictor in binding.arguments.predictors.values():
        if columns := predictor.basis.collinear:
            names = [name for name, own in zip(predictor.names, predictor.basis.names) if own in columns]
            if len(binding.rows) < len(predictor.names):
                fault = (
                    f"there are only {len(binding.rows)} rows for the {len(predictor.names)} columns {listing(columns)}"
                )
            elif len(columns) == 1:
                fault = f"the column {columns[0]} never varies"
            else:
                fault = f"the columns {listing(columns)} are collinear: one is an exact combination of the others"
            raise NotIdentifiedError(
                f"The coefficients of {predictor.parameter} cannot be told apart, because {fault}.\n"
                "Remove a redundant column from the formula, or add penalty=th.Ridge(...).",
                names,
            )


def refuse_extreme_units(objective: Bound) -> None:
    """A location's curvature goes as one over the square of the units, and must itself be a double."""
    if "y" in objective.rows.columns:
        size = max(map(abs, objective.binding.extremes_of(objective.rows)))
        if (size > _LARGEST or 0 < size < 1 / _LARGEST) and not objective.space.linked.all():
            raise DataError(
                f"{objective.binding.response.name} reaches {size:.3g}, and this model takes sizes from "
                f"{1 / _LARGEST:g} to {_LARGEST:g}. Change its units."
            )


def refuse_empty_levels(binding: Binding) -> None:
    if binding.levels and not binding.arguments.plain.keys().isdisjoint(binding.family.traits.intercepts):
        counts = np.bincount(binding.rows.columns["y"].astype(int), minlength=len(binding.levels))
        if empty := [repr(level) for level, count in zip(binding.levels, counts) if not count]:
            raise DataError(
                f"No row of {binding.response.name} has the level {listing(empty)}, so the cuts around it cannot be "
                "told apart. Leave it out of levels=."
            )


def refuse_empty_domains(objective: Bound) -> None:
    space = objective.space
    for name, low, high in zip(space.names, *space.domains()) if objective.graphs.edges else ():
        if low >= high:
            need = f"at most {high:g}" if (name, 1) in space.declared.edges else f"at least {low:g}"
            raise DataError(
                f"No {name} fits {objective.binding.response.name}: the values need it to be {need}, which its "
                "domain or the other end of the support does not allow."
            )


def has_collapsed_component(objective: Bound, point: Floats) -> bool:
    """Whether a mixture has a peak only because one narrow component sits on a row or two."""
    family, columns = objective.binding.family, objective.rows.columns
    if not isinstance(family, Mixture) or family.traits.discrete or kinds_in(objective.rows)[0] != EXACT:
        return False
    p = objective.binding.params()
    weights = objective.of(reduce(minimum, [p[name] for name in family.weight_names]), _few_rows(objective, 8))
    # So many rows are no spike, unless a few heavy ones stand for them.
    if "weight" not in columns and weights.values(point[None]).min() * objective.weight[0] > 50:
        return False
    shares = objective.memberships(point) * objective.unit_weights()
    sizes = np.array(family.free_counts(objective.binding.arguments.widths()))
    if CENSORING in columns:  # only a density can be a spike, and not the probability of a censored row
        sizes *= 2 * shares @ (columns[CENSORING] == EXACT) > shares.sum(axis=1)
    return collapsed(shares, sizes.tolist(), detrended(objective, family, point))


def detrended(objective: Bound, mixture: Mixture, point: Floats) -> Floats | None:
    """For each component, the response less the departures of its location from their mean: components x rows."""
    if (y := objective.rows.columns.get("y")) is None:
        return None
    found = np.tile(y, (len(mixture.components), 1))
    for line, (each, own) in zip(found, mixture.parts(objective.binding.params())):
        if each.traits.position and objective.binding.columns:
            location = objective.of(own[each.traits.position[0]]).values(point[None])[0]
            line -= location - location.mean()
    return found


def collapsed(shares: Floats, sizes: Sequence[int], y: Floats | None = None) -> bool:
    """`shares` is how much of each row each component takes, and `sizes` how many parameters each has of its own."""
    totals, counts = shares.sum(axis=1), np.array(sizes)
    needed = counts + 0.5
    if y is not None:
        # A few rows that merely lie close together, amid a wider component's, are a spike too.
        centres = (shares * y).sum(1) / totals
        spreads = np.sqrt((shares * (y - centres[:, None]) ** 2).sum(1) / totals)
        shared = ((shares * shares).sum(1) < 0.95 * totals) & (spreads < 0.15 * spreads[totals.argmax()])
        inside = (abs(centres[:, None] - centres) < 3 * spreads) & (spreads[:, None] < 0.05 * spreads)
        # Unless chance cannot explain them: the best gain of a clump of n rows from a smooth density is near log(n).
        gains = -np.log1p(-np.minimum(shares / shares.sum(0), 1 - 1e-9)) @ shares.sum(0) - totals
        real = gains > np.log(totals.sum()) + _BEYOND_CHANCE
        needed = np.where(shared | inside.any(1), np.where(real, 3, 5) * counts, needed)
        needed = np.where(spreads < _TIED * np.ptp(y, axis=1), np.inf, needed)
    return bool(np.any((totals > 0.5) & (totals < needed) & (counts > 1)))


def _few_rows(objective: Bound, most: int) -> Rows:
    return objective.rows.take(spread_rows(len(objective.rows), most))


def refuse_unnormalised(objective: Bound, point: Floats) -> None:
    """A user's density must integrate to one over the support that they declared."""
    family = objective.binding.family.innermost
    if not isinstance(family, Custom) or not family.has_support or family.normalize:
        return
    totals = objective.of(family.log_total(objective.binding.params()), _few_rows(objective, 4)).values(point[None])[0]
    wrong = totals[abs(totals) > 1e-4]
    if len(wrong):
        values = objective.space.parameters(point[None])[0][0]
        at = listing(f"{name} = {value:.4g}" for name, value in zip(objective.space.names, values))
        y = objective.rows.columns["y"]
        counts = " For counts, add discrete=True." if not family.traits.discrete and np.all(y == np.floor(y)) else ""
        verb = "sums" if family.traits.discrete else "integrates"
        raise ModelError(
            f"{family.name} {verb} to {np.exp(min(wrong[0], 700)):.6g}, not 1, "
            f"over its support at {at}.\nAdd the missing factor, correct support=, or use normalize=True.{counts}"
        )


def refuse_impossible(objective: Bound, points: Floats) -> None:
    binding = objective.binding
    column = next(iter(binding.response.columns.values()))
    if objective.rows.columns.get("y") is not binding.rows.columns.get("y"):
        column = Column(column.name, representative(objective.rows))
    never = ~np.isfinite(objective.contributions(points[:16])).any(axis=0)
    if not never.all():
        column.refuse(never, f"must be possible under {binding.family.name}", " The log-density is not finite there.")


def is_spike(objective: Bound, value: float) -> bool:
    family, rows = objective.binding.family.row_family, objective.rows
    per_row = value / objective.weight.item(0)
    if family.traits.discrete or isinstance(family, VectorFamily):
        return False
    y = rows.columns["y"]
    size = abs(y.item(0)) + abs(y.item(-1)) + abs(y.item(len(y) // 2))
    if per_row < 10 - log(size or 1e-300) or kinds_in(rows)[0] != EXACT:
        return False
    exact = rows.columns[CENSORING] == EXACT if CENSORING in rows.columns else np.ones(len(y), bool)
    weights, sizes = rows.columns.get("weight", np.ones(len(y)))[exact], abs(y[exact])
    if not sizes.any():
        return bool(value / weights.sum() > 60)
    logs = np.log(np.where(sizes > 0, sizes, sizes.max()))
    typical = np.average(logs, weights=weights) if y.min() > 0 else np.quantile(logs, 0.75)
    # Equal values can leave a false peak, where a parameter cannot quite be rounded to them.
    units = 1e4 if np.ptp(y[exact]) == 0 else 30 if objective.binding.arguments.table_columns else 2
    return bool(value / weights.sum() + typical + log(_EPSILON * units) > -1.5)


def settles(objective: Bound, before: Floats, after: Floats) -> bool:
    family, rows = objective.binding.family.row_family, objective.rows
    for shape in (objective.binding.params()[name] for name, ends in family.traits.limits.items() if not ends):
        first, second = abs(objective.of(shape).values(np.array([before, after]))).max(axis=1)
        # It is declared to have no limit, and has run off or is on its way.
        if second > 100 or abs(second - first) > 0.05 * max(second, 2):
            return False
    if CENSORING not in rows.columns or (family.traits.discrete and kinds_in(rows)[0] == EXACT):
        return True
    if not family.traits.discrete and kinds_in(rows)[0] != EXACT and objective.values(after[None])[0] > -1e-6:
        return False  # only a collapse, or an escape, makes every interval certain
    # Censored rows can stay likely while all the mass runs off, so look at the density between their ends.
    probe = rows.with_columns(
        {"y": np.ceil(representative(rows) + 1e-9) if family.traits.discrete else representative(rows)}
    )
    density = log_density_anywhere(family, symbol("y"), objective.binding.params())
    first, second = objective.of(density, probe).values(np.array([before, after]))
    finite = np.isfinite(first) & np.isfinite(second)
    return bool(
        finite.any()
        and abs(first[finite] - second[finite]).min() < 0.01
        and np.all(second[finite] - first[finite] < 0.1)
    )


def evident_cause(objective: Bound) -> str:
    rows, name = objective.rows, objective.binding.response.name
    kinds, y = kinds_in(rows), representative(rows)
    if kinds in ((RIGHT,), (LEFT,)):
        return f"Every row is {KINDS[kinds[0]]}, so the data give only a bound. At least one observed value is needed."
    if y.ndim == 2 and not np.allclose(y.sum(0), 1):
        centred = y.T - y.mean(1)
        if np.linalg.matrix_rank(centred / (np.linalg.norm(centred, axis=0) + 1e-300), tol=1e-10) < len(y):
            return f"The columns {name} lie exactly in a plane. Remove one that is constant or redundant."
    exact = y[rows.columns[CENSORING] == EXACT] if CENSORING in rows.columns else y
    if exact.size and not np.ptp(exact, axis=-1).any():
        which = "observed value" if CENSORING in rows.columns else "value"
        count = (
            f"There is only one {which} of {name}" if exact.shape[-1] == 1 else f"Every {which} of {name} is the same"
        )
        return f"{count}, so there is no spread to estimate. Give the spread as known, or collect more data."
    return ""
