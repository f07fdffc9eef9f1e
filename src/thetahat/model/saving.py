"""A `Model` in plain JSON types, and a model bound to rows that have no response."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.dependence.mixed import Mixed
from thetahat.families.agreement import tracing_for
from thetahat.families.specification import as_model
from thetahat.families.vector import VectorFamily
from thetahat.model.arguments import Arguments
from thetahat.model.binding import Binding, for_arguments
from thetahat.model.model import Memory, Model
from thetahat.model.recipe import read
from thetahat.model.response import Response, encode, for_vectors
from thetahat.spec.inputs import CENSORING, COLUMN, OFFSET
from thetahat.spec.parameters import Linear
from thetahat.tables.columns import Column, plain_label
from thetahat.tables.table import Table, as_table
from thetahat.terms.design import Basis, Design
from thetahat.terms.formula import Formula


def written_model(binding: Binding) -> dict[str, Any]:
    model, terms = binding.model, {}
    for predictor in model.arguments.predictors.values():
        if predictor.terms.text not in terms and predictor.terms.formula:
            terms[predictor.terms.text] = predictor.terms.formula.to_dict() | predictor.basis.to_dict()
    return {
        "specification": model.recipe,
        "formula": binding.response.formula,
        "response": [column.name for key, column in binding.response.columns.items() if key.startswith("y")],
        "censored": CENSORING in binding.response.columns,
        "columns": list(model.arguments.table_columns),
        "levels": model.levels and list(map(_label, model.levels)),
        "terms": terms,
        "latent": model.arguments.latent.to_dict(),
    }


def _label(level: Any) -> Any:
    """Text must be just as it is in the names of parameters."""
    return str(level) if isinstance(plain := plain_label(level), str) else plain


def read_model(stored: Mapping[str, Any], memory: Memory) -> Binding:
    """The model bound to one blank row, which stands where a likelihood expects some and is never evaluated."""
    family, blanks = (
        as_model(read(stored["specification"])),
        [Column(str(name), np.full(1, np.nan)) for name in stored["response"]],
    )
    with tracing_for(Table(dict.fromkeys(stored.get("columns", ()), np.full(1, np.nan))), blanks):
        family = (for_vectors(family) if len(blanks) > 1 else family).traced()
    if stored["formula"] is not None:
        family = family.with_formula(Linear(f"~ {stored['formula']}"))
    family, mixed = (family.unwrapped(), family.random) if isinstance(family, Mixed) else (family, None)
    levels = stored["levels"] and tuple(stored["levels"])
    codes, vector = np.arange(float(len(levels or [0]))), isinstance(family.row_family, VectorFamily)
    response = {
        f"y{place}" if vector else "y": Column(str(name), codes, levels, ordered=True)
        for place, name in enumerate(stored["response"])
    }
    family = encode(response, family)[0]
    available = dict.fromkeys(name for each in stored["terms"].values() for name in each["columns"])
    available |= dict.fromkeys(stored["latent"]["columns"])
    arguments, blank = Arguments(for_arguments(family), list(available), mixed), np.zeros(1)
    arguments.latent.restore(stored["latent"])
    columns = {COLUMN + name: Column(name, blank) for name in arguments.table_columns} | arguments.arrays
    inputs, designs = [*response, *columns], {}
    for key, predictor in arguments.predictors.items():
        own = stored["terms"][predictor.terms.text]
        predictor.terms.formula = Formula.from_dict(own)
        predictor.basis = Basis.from_dict(own, predictor.terms.formula, bool(family.traits.intercepts))
        designs[key] = Design(np.zeros((len(predictor.names), 1)))
        inputs += [OFFSET + predictor.parameter] * (
            predictor.terms.has_offset or arguments.latent.shifts(predictor.parameter)
        )
    rows = Rows(dict.fromkeys(inputs, blank), arguments.known, designs, np.array([0, 1]))
    response |= {CENSORING: Column("censoring", blank)} if stored["censored"] else {}
    model = Model(family, arguments, levels, recipe=stored["specification"], memory=memory)
    table = Table({column.name: column for column in columns.values()})
    return Binding(model, rows, table, Response(response, stored["formula"]), columns, None, 1, 0, False, blank=True)


def unobserved(binding: Binding, at: Any) -> Binding:
    """The same model for new rows, which must be complete, with zeros for their responses."""
    table, model = as_table(at), binding.model
    rows, complete = model.rows_at(table)
    columns = {key: table.column(column.name) for key, column in binding.columns.items()}
    columns = {key: column.take(np.arange(len(complete)) % len(column.values)) for key, column in columns.items()}
    for column in columns.values():
        column.refuse(np.isnan(column.values), "must have a value in every row to be simulated")
    zeros = {key: np.zeros(len(rows)) for key in binding.response.columns if key.startswith("y")}
    response = Response({key: Column(binding.response.columns[key].name, values) for key, values in zeros.items()})
    table = Table({column.name: column for column in columns.values()})
    return Binding(model, rows.with_columns(zeros), table, response, columns, None, len(rows), 0, False)
