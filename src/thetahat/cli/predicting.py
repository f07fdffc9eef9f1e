"""`thetahat predict`."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import Any

from thetahat.api.fit import Fit, fitted_of
from thetahat.api.loading import load
from thetahat.cli.output import note, write_table
from thetahat.model.binding import Binding
from thetahat.spec.errors import ModelError
from thetahat.tables.columns import Column, plain_label
from thetahat.tables.files.named import Dialect, Roles
from thetahat.tables.files.opening import open_file
from thetahat.tables.files.writing import encoder


def run_predict(options: Namespace) -> None:
    fit = load(options.model)
    model = fitted_of(fit).only("A prediction")[0]
    in_time = model.sampling.in_time_order
    if options.steps is not None and not in_time:
        raise ModelError("--steps is for a model of a series.")
    if options.file is None and not in_time:
        raise ModelError("Give the FILE of rows to predict.")
    at = None if options.file is None else _read(options, model.binding, in_time)
    if not in_time:
        table = _predicted(fit, at, options, labels=bool(model.binding.levels))
    elif options.what != "mean" or options.quantile is not None:
        raise ModelError("A forecast gives the mean and a range, so it takes --level, and no --what or --quantile.")
    else:
        table = fit.forecast(options.steps, options.level, at=at)
    table.columns = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in table.columns]
    shown = {name: _cells(column) for name, column in (at or {}).items() if name not in table.columns}
    columns = shown | {name: table[name].tolist() for name in table.columns}
    records = [dict(zip(columns, row)) for row in zip(*columns.values(), strict=True)]
    if options.out:
        return write_table(options.out, records)
    sys.stdout.write(encoder("printed.csv")(records).decode("utf-8-sig"))


def _predicted(fit: Fit, at: Any, options: Namespace, labels: bool) -> Any:
    interval = "confidence" if labels else None  # a label has no range, but its probability has
    try:
        return fit.predict(at, options.what, quantile=options.quantile, level=options.level, interval=interval)
    except ModelError as error:
        table = fit.predict(at, options.what, quantile=options.quantile)  # which raises if the fault is another
        note(f"There are no intervals. {error}")
        return table.to_frame("estimate") if table.ndim == 1 else table


def _read(options: Namespace, binding: Binding, in_time: bool) -> dict[str, Column]:
    """The columns that the model uses, read as they were for the fit. Those that tie rows together may be absent."""
    used, tying = [column.name for column in binding.columns.values()], binding.model.tying
    labels = {name for each in binding.arguments.predictors.values() for name in each.terms.factors}
    dialect = Dialect(*(getattr(options, name) for name in Dialect._fields))
    with open_file(options.file, dialect, used, note) as sheet:
        names = [name for name in used if name not in tying or (sheet.has(name) and not in_time)]
        data = sheet.read(names or sheet.names[:1], Roles(labels, [name for name in names if name in tying]))
    return dict(data)


def _cells(column: Column) -> list[Any]:
    values = column.values.tolist() if column.integers is None else column.integers.tolist()
    if column.levels is None:
        return [bool(value) if column.boolean and value == value else value for value in values]
    return [plain_label(column.levels[int(value)]) if value == value else None for value in values]
