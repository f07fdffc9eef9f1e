"""One model fitted to each of many groups of rows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thetahat.estimation.batch import Peaks, maximise_each
from thetahat.estimation.search import maximise
from thetahat.likelihood import proposals
from thetahat.likelihood.assembly import Renamed, integrating, single
from thetahat.likelihood.objective import Objective
from thetahat.model.arguments import NoRowsError
from thetahat.model.binding import Binding, bind, impossible_rows
from thetahat.model.frames import Source
from thetahat.spec.errors import DataError, EstimationError, ModelError, ThetahatError, unknown
from thetahat.spec.types import Floats, Ints
from thetahat.tables.columns import Column, read_column, same_rows
from thetahat.tables.table import as_table


class GroupFits(NamedTuple):
    """One row for each group. A group with no estimate has NaN, and its reason in `messages`."""

    keys: dict[str, list[Any]]  # each grouping column's value in each group
    names: tuple[str, ...]
    estimates: Floats
    errors: Floats
    loglik: Floats
    nobs: Ints
    statuses: list[str]
    messages: list[str]


def _group_codes(columns: list[Column]) -> tuple[Ints, dict[str, list[Any]]]:
    """Each row's group. Rows with no label make a group of their own, so that none is lost."""
    labelled, codes = [column.labelled() for column in columns], np.zeros(same_rows(columns)[0], np.int64)
    numbers = [np.nan_to_num(column.values, nan=len(column.levels or ())).astype(np.int64) for column in labelled]
    for column, values in zip(labelled, numbers):
        codes = codes * (len(column.levels or ()) + 1) + values
        if column is not labelled[0] or not np.bincount(codes).all():
            codes = Column("group", codes.astype(float)).labelled().values.astype(np.int64)
    member = np.zeros(codes.max(initial=-1) + 1, np.int64)
    member[codes] = np.arange(len(codes))
    return codes, {
        column.name: np.array([*(column.levels or ()), None], object)[values[member]].tolist()
        for column, values in zip(labelled, numbers)
    }


def fit_each_group(
    model: Any, y: Any, data: Any, by: Any, weights: Any, reml: bool = False, nodes: int | None = None
) -> GroupFits:
    table = as_table(data)
    named = isinstance(by, (list, tuple)) and len(by) and all(isinstance(name, str) and name in table for name in by)
    if by is None:
        raise ModelError("Say which column holds the groups, with by=.")
    labels = [table.values(source, "group") for source in (by if named else [by])]
    codes, keys = _group_codes(labels)
    binding = bind(model, y, table, weights, groups=Column("by", codes.astype(float), row_labels=labels[0].row_labels))
    binding = integrating([Renamed(binding)], reml, nodes)[0].binding
    count, rows = int(codes.max()) + 1, binding.rows
    used = codes if binding.kept is None else codes[binding.kept]
    nobs = np.bincount(used, rows.columns.get("weight"), count).astype(np.int64)
    messages = ["" if size else "Every row has a missing value or no weight." for size in nobs]
    for group in np.unique(codes[binding.infinite]) if binding.infinite is not None else ():
        messages[group] = "A value is infinite."
    for bad, wanted in impossible_rows(binding, rows):
        for group in np.unique(used[bad]):
            messages[group] = f"{binding.response.name} must be {wanted} for {binding.family.name}."
    valid = np.array([not message for message in messages])
    statuses = np.where(valid, "converged", "bad_data").astype(object)
    whole = single(binding)
    names, fitted = whole.space.names, np.flatnonzero(valid)
    (estimates, errors), loglik = np.full((2, count, len(names)), np.nan), np.full(count, np.nan)
    order = np.argsort(used, kind="stable")
    order, bounds = order[valid[used[order]]], np.append(0, np.cumsum(np.bincount(used, minlength=count)[valid]))

    def record(groups: Ints, peaks: Peaks) -> None:
        (estimates[groups], errors[groups]), loglik[groups] = peaks.estimates(), peaks.values
        statuses[groups[peaks.pinned.any(1)]] = "boundary"
        for problem, maximum in peaks.special.items():
            statuses[groups[problem]] = "boundary" if maximum.ends else "converged"
        for problem, error in peaks.failures.items():
            fail(groups[problem], error)

    def fail(group: int, error: Exception) -> None:
        statuses[group], messages[group] = getattr(error, "status", "bad_data"), str(error).replace("\n", " ")

    if binding.family.traits.columns or whole.sampling.dependence or whole.geometry.symmetric:
        # Each group has a layout, or starts, of its own.
        positions = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)))
        for group, members in zip(fitted, np.split(order, bounds[1:])):
            try:
                objective = single(binding.part(positions[group], members))
                record(np.array([group]), Peaks.of(objective, maximise(objective)))
            except (EstimationError, DataError) as error:
                fail(int(group), error)
    elif len(fitted):
        grouped = rows.take(order, bounds)
        start = _pooled_start(single(binding, grouped.as_one()))
        record(fitted, maximise_each(single(binding, grouped), start, errors=True))
    return GroupFits(keys, names, estimates, errors, loglik, nobs, statuses.tolist(), messages)


def fit_partitioned_groups(
    model: Any, y: Any, frame: Any, by: Any, weights: Any, reml: bool = False, nodes: int | None = None
) -> GroupFits:
    """A shuffle brings each group of a Dask frame into one partition, and each partition is then a batch."""
    if reml or nodes:
        raise ModelError("reml= and nodes= are for data in memory.")
    keys = list(by) if isinstance(by, (list, tuple)) else [by]
    for key in keys:
        if not isinstance(key, str) or key not in frame.columns:
            raise ModelError(unknown("column", key if isinstance(key, str) else "given by value", frame.columns))
    source = replace(Source.of(model, y, frame, weights, None), skip_infinite=True)
    columns = list(dict.fromkeys(source.columns + keys))
    work = partial(_fit_partition, y=y, by=keys, weights=weights, like=source.skeleton(model)[0])
    shuffled = replace(source, frame=frame[columns].shuffle(on=keys), columns=columns)
    parts = list(filter(None, shuffled.over_partitions(work)))
    labels = {key: [label for part in parts for label in part.keys[key]] for key in keys}
    order = np.argsort(_group_codes([read_column(values, key) for key, values in labels.items()])[0])
    estimates, errors, loglik, nobs, statuses, messages = (
        np.concatenate([part[k] for part in parts])[order] for k in range(2, 8)
    )
    ordered = {key: [values[place] for place in order] for key, values in labels.items()}
    return GroupFits(ordered, parts[0].names, estimates, errors, loglik, nobs, statuses.tolist(), messages.tolist())


def _fit_partition(part: Any, index: int, y: Any, by: list[str], weights: Any, like: Binding) -> GroupFits | None:
    if not len(part):
        return None
    try:
        return fit_each_group(like.model, y, part, by, weights)
    except NoRowsError as error:
        keys = _group_codes([as_table(part).column(key) for key in by])[1]
        count, names = len(keys[by[0]]), single(like).space.names
        blank, loglik, nobs = np.full((count, len(names)), np.nan), np.full(count, np.nan), np.zeros(count, int)
        return GroupFits(keys, names, blank, blank, loglik, nobs, ["bad_data"] * count, [str(error)] * count)


def _pooled_start(pooled: Objective) -> Floats | None:
    """The fit to all groups together, for a model that has no starts of its own."""
    pooled = pooled.subsample(2000) or pooled
    if not np.isnan(proposals.starts(pooled, {}, False).points).any():
        return None
    try:
        return maximise(pooled).point
    except ModelError:
        raise
    except ThetahatError:
        return None
