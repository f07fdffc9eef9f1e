"""Makes a coefficient that several likelihoods share mean the same in each.

A term takes its levels, centre or knots from the rows that it meets. Where likelihoods share a coefficient of a
formula, the terms that they have in common take them from all those rows together, as in a fit of one table.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from thetahat.families.discrete.labelled import Labelled
from thetahat.model.arguments import Predictor
from thetahat.model.binding import Binding
from thetahat.model.latent import RandomTerm
from thetahat.spec.errors import ModelError, listing
from thetahat.spec.inputs import COLUMN
from thetahat.tables.columns import Column, read_column
from thetahat.terms.evaluation import plain
from thetahat.terms.expressions import Expression
from thetahat.terms.variables import Variable

Names = Mapping[str, str]
_APART = "or keep the parameters apart with renamed()"


def pooled(bindings: Sequence[Binding], names: Sequence[Names]) -> list[Binding]:
    """`names` says what the sum calls each one's parameters."""
    for pair in combinations(zip(bindings, names), 2):
        _require_same_response(*pair)
        _require_same_latent_terms(*pair)
    uses: dict[Expression, list[tuple[set[str], dict[int, Variable]]]] = {}
    for index, binding in enumerate(bindings):
        for predictor in binding.arguments.predictors.values():
            public = {names[index].get(name, name) for name in (*predictor.names, *binding.family.traits.intercepts)}
            for expression, variable in _variables(predictor).items():
                shared, members, apart = set(public), {index: variable}, []
                for theirs, others in uses.get(expression, ()):
                    if theirs & public or index in others:
                        shared, members = shared | theirs, others | members
                    else:
                        apart.append((theirs, others))
                uses[expression] = [*apart, (shared, members)]
    changes: list[dict[Expression, Variable]] = [{} for _ in bindings]
    for expression, groups in uses.items():
        for _, members in groups:
            if len(members) > 1 and not _alike(list(members.values())):
                variable = _from_all(expression, [bindings[index] for index in members])
                for index in members:
                    changes[index][expression] = variable
    return [_with_variables(*each) if each[2] else each[0] for each in zip(bindings, names, changes)]


def _variables(predictor: Predictor | RandomTerm) -> Mapping[Expression, Variable]:
    return predictor.terms.formula.variables if predictor.terms.formula else {}


def _alike(variables: Sequence[Variable]) -> bool:
    states = {repr(plain([each.levels, each.suffixes, each.contrasts, each.constants[1:]])) for each in variables}
    return len(states) == 1 and all(each.predicts for each in variables)


def _from_all(expression: Expression, bindings: Sequence[Binding]) -> Variable:
    columns = {name: joined([each.columns[COLUMN + name] for each in bindings]) for name in expression.columns}
    variable = Variable.fit(expression, columns, sum(len(each.rows) for each in bindings))[0]
    if not variable.predicts:
        raise ModelError(
            f"In {expression.name} a row's value depends on the other rows, so it means something else in each "
            f"likelihood of the sum. Compute it as a column, {_APART}."
        )
    return variable


def joined(columns: Sequence[Column]) -> Column:
    first = columns[0]._replace(row_numbers=None, row_labels=None, extent=None)
    if all(each.levels == first.levels and each.integers is None for each in columns):
        return first._replace(values=np.concatenate([each.values for each in columns]))
    labelled = [each.labelled() for each in columns]
    labels = [np.array(each.levels, object)[each.values.astype(np.int64)] for each in labelled]
    return read_column(np.concatenate(labels), first.name)


def _with_variables(binding: Binding, names: Names, variables: Mapping[Expression, Variable]) -> Binding:
    before, arguments = binding.arguments.predictors, copy.copy(binding.arguments)
    arguments.predictors = dict(before)
    for key, predictor in before.items():
        if predictor.terms.formula and variables.keys() & _variables(predictor).keys():
            terms, own = copy.copy(predictor.terms), _variables(predictor)
            terms.formula = replace(
                predictor.terms.formula, variables={each: variables.get(each, own[each]) for each in own}
            )
            arguments.predictors[key] = Predictor(predictor.parameter, terms, predictor.link, predictor.domain)
    made = arguments.rows(binding.columns, len(binding.rows))
    for key, predictor in arguments.predictors.items():
        renamed = any(names.get(name, name) != name for name in before[key].names)
        if renamed and (
            new := [name for name in predictor.names if name not in before[key].names and name not in names]
        ):
            raise ModelError(
                f"The likelihoods have different levels, and the renamed one has no name for {listing(new)}. "
                "Give them the same with C(..., levels=[...])."
            )
    rows = replace(made, columns={**binding.rows.columns, **made.columns})
    return replace(binding, model=replace(binding.model, arguments=arguments), rows=rows)


def _require_same_response(first: tuple[Binding, Names], second: tuple[Binding, Names]) -> None:
    (one, _), (other, _) = first, second
    scaled = one.response.from_all_rows + other.response.from_all_rows
    relabelled = one.levels and other.levels and one.levels != other.levels
    if not (scaled or relabelled) or not (shared := _on_its_scale(*first) & _on_its_scale(*second)):
        return
    if scaled:
        raise ModelError(
            f"{scaled[0]} takes its constants from the rows, so {min(shared)} would mean something else in each "
            f"likelihood of the sum. Compute it as a column, {_APART}."
        )
    # Two unrelated pairs of labels for success and failure are no conflict.
    if isinstance(one.family.innermost, Labelled) or set(one.levels or ()) & set(other.levels or ()):
        raise ModelError(
            f"The responses have different levels ({listing(one.levels or ())}; {listing(other.levels or ())}), so "
            f"{min(shared)} would mean something else in each. Give both the same levels=, {_APART}."
        )


def _require_same_latent_terms(first: tuple[Binding, Names], second: tuple[Binding, Names]) -> None:
    """Each likelihood integrates out its own latent coefficients, so they can share a spread but not a curve."""
    ours, theirs = _spreads(*first), _spreads(*second)
    for name in sorted(ours.keys() & theirs.keys()):
        if (own := ours[name]) is None or (other := theirs[name]) is None:
            raise ModelError(
                f"The likelihoods share {name}, but each would have a curve of its own. Put their rows in one table, "
                f"{_APART}."
            )
        for expression in own.keys() & other.keys():
            if not _alike([own[expression], other[expression]]):
                raise ModelError(
                    f"The random effects of {expression.name} have other levels or constants in each likelihood of "
                    f"the sum. Compute it as columns, {_APART}."
                )


def _spreads(binding: Binding, names: Names) -> dict[str, Mapping[Expression, Variable] | None]:
    """The variables of the random term that each standard deviation belongs to; None if it is a smooth's."""
    latent = binding.arguments.latent
    found: dict[str, Any] = {each.sd: _variables(term) for term in latent.random for each in term.effects}
    found |= {name: None for term in latent.smooths for name in term.sds}
    return {names.get(name, name): own for name, own in found.items()}


def _on_its_scale(binding: Binding, names: Names) -> set[str]:
    """The parameters whose meaning depends on how the response is coded. The slopes of an ordinal model's does not."""
    arguments = binding.arguments
    coefficients = [name for each in arguments.predictors.values() for name in each.names]
    return {names.get(name, name) for name in binding.family.traits.intercepts or (*arguments.scalars, *coefficients)}
