"""`thetahat fit --by`."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from thetahat.cli.output import note, print_json, write_table
from thetahat.cli.request import Request
from thetahat.estimation.groups import GroupFits, fit_each_group, fit_partitioned_groups
from thetahat.families.discrete.labelled import Labelled
from thetahat.families.family import formula_at
from thetahat.families.specification import LIMIT, Specification
from thetahat.families.vector import VectorFamily
from thetahat.model.frames import is_dask
from thetahat.spec.errors import DataError, ModelError, NoMLEError, listing
from thetahat.spec.types import Floats
from thetahat.tables.columns import plain_label
from thetahat.views.grid import Grid
from thetahat.views.numbers import digits_for, number

_MOST_REASONS = 5
_MOST_SHOWN = 20  # when the whole table goes to a file


def run_groups(request: Request) -> None:
    options = request.options
    assert request.family is not None
    model = request.model(request.family)
    if options.quantile and (request.is_shaped or not all(isinstance(value, float) for _, value in options.fix)):
        raise ModelError("With --by, --quantile is for a plain family that uses no other column.")
    fit_groups = fit_partitioned_groups if is_dask(request.data) else fit_each_group
    nodes = None if options.group else options.nodes
    found = fit_groups(model, request.y, request.data, options.by, options.weights, options.reml, nodes)
    labels = [None if label is None else str(plain_label(label)) for label in found.keys[options.by]]
    found = found._replace(keys={options.by: labels})
    extra = {f"quantile_{q:g}": _quantiles(model, found, q) for q in options.quantile}
    failed = [(label, message) for label, message in zip(labels, found.messages) if message]
    if len(failed) == len(labels):
        kind = DataError if set(found.statuses) == {"bad_data"} else NoMLEError
        raise kind(f"None of the {len(labels):,} groups can be fitted. {failed[0][0]!r}: {failed[0][1]}")
    if options.out:
        write_table(options.out, _records(found, extra, options.by))
    if options.json:
        print_json({"format": 1, "model": repr(model), "by": options.by, "groups": _records(found, extra, "group")})
    else:
        print(_grid(model, found, extra, options.by, _MOST_SHOWN if options.out else len(labels)))
    for label, message in failed[:_MOST_REASONS]:
        note(f"{options.by} {label!r}: {message}")
    if len(failed) > _MOST_REASONS:
        note(f"{len(failed) - _MOST_REASONS:,} more groups have no estimate. --out and --json give every reason.")


def _quantiles(model: Specification, found: GroupFits, q: float) -> Floats:
    if (
        not set(found.names) <= set(model.domains)
        or model.traits.dependence
        or isinstance(model, (Labelled, VectorFamily))
    ):
        raise ModelError(f"With --by, --quantile is not available for {model.name}.")
    values, fitted = np.full(len(found.nobs), np.nan), ~np.isnan(found.loglik)
    estimates = dict(zip(found.names, found.estimates[fitted].clip(-LIMIT, LIMIT).T))
    values[fitted] = formula_at(model.row_family, "ppf", q, model.given | estimates)
    return values


def _records(found: GroupFits, extra: dict[str, Floats], title: str) -> list[dict[str, Any]]:
    numbers: dict[str, Any] = {}
    for name, values, errors in zip(found.names, found.estimates.T, found.errors.T):
        numbers |= {name: values, f"{name}_se": errors}
    numbers |= extra | {"loglik": found.loglik, "nobs": found.nobs}
    columns = {name: values.tolist() for name, values in numbers.items()}
    columns |= {"status": found.statuses, "message": found.messages}
    while title in columns:
        title += "_"
    columns = {title: next(iter(found.keys.values()))} | columns
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def _grid(model: Specification, found: GroupFits, extra: dict[str, Floats], by: str, most: int) -> Grid:
    lines = [[by, *(title for name in found.names for title in (name, "se")), *extra, "loglik", "rows", "status"]]
    for group, label in enumerate(found.keys[by][:most]):
        pairs = zip(found.estimates[group].tolist(), found.errors[group].tolist())
        line = [cell for value, error in pairs for cell in (number(value, digits_for(value, error)), number(error, 3))]
        line += [number(values[group]) for values in (*extra.values(), found.loglik)]
        lines.append(["(empty)" if label is None else label, *line, str(found.nobs[group]), found.statuses[group]])
    count, statuses = len(found.nobs), listing(f"{n:,} {status}" for status, n in Counter(found.statuses).items())
    below = [f"The file has the other {count - most:,} groups."] if count > most else []
    return Grid(lines, [f"{model!r} fitted to each {by}: {statuses}"], below)
