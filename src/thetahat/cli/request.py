"""Turns the flags and the file into the arguments of `th.fit`."""

from __future__ import annotations

import re
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.cli.output import note
from thetahat.cli.structure import base_family, is_series, structured
from thetahat.dependence.partial import Cox
from thetahat.families.discrete.bernoulli import Bernoulli
from thetahat.families.discrete.labelled import Labelled
from thetahat.families.family import REGISTRY
from thetahat.families.specification import Specification
from thetahat.families.vector import VectorFamily
from thetahat.families.wrappers import Truncated, ZeroInflated
from thetahat.spec.censoring import Censored, censored
from thetahat.spec.errors import ModelError, unknown
from thetahat.spec.parameters import Linear
from thetahat.tables.columns import Column
from thetahat.tables.files import cells
from thetahat.tables.files.named import Dialect, Named, Roles
from thetahat.tables.files.opening import open_file
from thetahat.terms.latent import columns_in
from thetahat.terms.left_side import response_columns
from thetahat.terms.parsing import split


@dataclass(frozen=True)
class Request:
    """`data` holds only the columns in use, under the names that the flags gave them."""

    options: Namespace
    y: Any
    data: Any  # columns by name, or a Dask frame
    family: Specification | None  # as named, before the flags shape it
    predictor: str | None  # the right side of --formula

    @property
    def is_shaped(self) -> bool:
        options = self.options
        return bool(self.predictor or options.entry or options.zero_inflated)

    @property
    def fixed(self) -> dict[str, float]:
        """The values of --fix for names that only a fit has, such as those of coefficients."""
        given = dict(self.options.fix) if self.options.by is None else {}
        return {name: value for name, value in given.items() if "." in name and isinstance(value, float)}

    def model(self, family: Specification) -> Specification:
        """A family with everything that the flags say about it."""
        options = self.options
        if self.predictor:
            family = family.with_formula(Linear(f"~ {self.predictor}"))
        if options.zero_inflated:
            family = ZeroInflated(family)
        family, rest = _fixed(family, {name: value for name, value in options.fix if name not in self.fixed})
        if self.predictor and family.main.casefold() in (name.casefold() for name, _ in options.fix):
            raise ModelError(f"{family.main} is given by both --formula and --fix. Keep one of them.")
        if absent := [name for name in family.required if name not in family.given]:
            raise ModelError(f"{family.name} needs --fix {absent[0]}=NUMBER or --fix {absent[0]}=COLUMN.")
        family, rest = _fixed(structured(family, options), rest)  # those of one component, such as mu[1]
        family = family(**rest)  # which refuses any name that is left
        return Truncated(family, low=options.entry) if options.entry and not isinstance(family, Cox) else family


def _fixed(family: Specification, values: dict[str, Any]) -> tuple[Specification, dict[str, Any]]:
    """The family with the values that it has names for, and the other values."""
    names = {name.casefold(): name for name in (*family.domains, *family.required)}
    own = {names[name.casefold()]: value for name, value in values.items() if name.casefold() in names}
    return family(**own), {name: value for name, value in values.items() if name.casefold() not in names}


def _named_family(options: Namespace) -> Specification | None:
    name = "".join(filter(str.isalnum, (options.family or "").casefold()))
    if name == "cox":
        return Cox(strata=options.strata, entry=options.entry)
    if options.strata:
        raise ModelError("--strata goes with --family cox.")
    family = next((own for known, own in REGISTRY.items() if known.casefold() == name), None)
    if options.family and family is None:
        raise ModelError(unknown("family", options.family, sorted([*REGISTRY, "Cox"])))
    return family() if family else None


def read_request(options: Namespace, folder: Named | None = None) -> Request:
    """The columns come from `folder` if there is one, and otherwise from the file."""
    family = base_family(_named_family(options), options)
    response, predictor = _sides(options)
    _refuse_conflicts(options, family, response)
    formulas = [split(text)[1] for text in (predictor, options.random) if text]
    roles = [options.event, options.lower, options.upper, options.entry, options.weights]
    groups = [name for name in (options.by, options.group, options.sequence, options.strata) if name]
    for _, value in options.fix:
        if isinstance(value, str):
            formulas += [split(value)[1]] if "~" in value else []
            roles += [] if "~" in value else [value]
    others = [name for name in roles if name] + groups
    dialect = Dialect(*(getattr(options, name) for name in Dialect._fields))
    words = re.findall(r"`([^`]*)`|([^\W\d]\w*)(?![\w(])", " ".join([options.formula or "", *formulas]))
    wanted = [*others, *filter(None, [response]), *map("".join, words)]
    with nullcontext(folder) if folder else open_file(options.file, dialect, wanted, note) as sheet:
        y: Any
        if options.lower or options.upper:
            y, responses = censored(lower=options.lower, upper=options.upper), []
        elif response and not (options.column or options.event or sheet.has(response) or response.isidentifier()):
            y, responses, predictor = options.formula, response_columns(response), None  # as in log(y) ~ x
        else:
            y, responses = _response(sheet, response, family, others + _variables(formulas, []))
            y = censored(y, event=options.event) if options.event else y
        rest = [sheet.names[place] for place in sheet.rest(responses + others)]
        labels = {name for formula in formulas for name in columns_in(formula, rest)[1]}
        groups += [name for formula in formulas for name in columns_in(formula, rest)[2]]
        if isinstance(family, (Labelled, Bernoulli)):
            labels.update(responses)
        plain = responses[0] if len(responses) == 1 and (options.event or y == responses[0]) else None
        names = [*responses, *others, *_variables(formulas, rest)]
        data = sheet.read(names, Roles(labels, groups, options.event, plain))
    if plain and sheet.relations is not None:
        y = _with_limits(data, plain, sheet.relations, options.event, bool(family and family.traits.discrete))
    numbers = next(iter(data.values())).row_numbers if is_series(options) else None
    if numbers is not None and numbers[-1] - numbers[0] >= len(numbers):
        note("Blank rows are passed over. To mark a gap in the series, write NA.")
    if options.levels:
        if not isinstance(family, Labelled) or not responses:
            raise ModelError("--levels is for a column of labels, with --family ordinal or categorical.")
        column = data[responses[0]]
        is_text = bool(column.levels) if isinstance(column, Column) else column.dtype.kind not in "iuf"
        family = _with_levels(family, options.levels, is_text)
    return Request(options, y, data, family, predictor)


def _with_limits(data: dict[str, Column], name: str, relations: Any, event: str | None, counts: bool) -> Censored:
    """Adds to `data` the ends, (lower, upper], of a response with cells such as <3.2 and >100."""
    column, below, above = data[name], np.char.startswith(relations, "<"), np.char.startswith(relations, ">")
    values = column.values
    if counts:  # <3 is at most 2, and >=3 is more than 2
        values = np.where((relations == "<") | (relations == ">="), np.ceil(values) - 1, values)
    if event:
        seen = data[event].numbers()
        data[event].refuse(
            (abs(seen * (1 - seen)) > 0) | (below & (seen == 0)) | (above & (seen == 1)),
            f"must be 1 or 0, in keeping with {name}",
        )
        values, above = values + 0 * seen, above | (seen == 0)
    data[name] = column._replace(values=np.where(below, -np.inf, values))
    data[f"{name}, upper end"] = column._replace(values=np.where(above, np.inf, values))
    return censored(lower=name, upper=f"{name}, upper end")


def _with_levels(family: Labelled, typed: list[str], is_text: bool) -> Specification:
    numbers = [cells.exact(label, ".") for label in typed]
    return type(family)(levels=list(map(cells.clean, typed)) if is_text or None in numbers else numbers)


def _sides(options: Namespace) -> tuple[str | None, str | None]:
    if options.formula is None:
        return options.column, None
    left, right = split(options.formula)
    if left and options.column:
        raise ModelError("The response is named by both --column and the left side of --formula. Keep one of them.")
    if not right:
        raise ModelError("--formula needs a right side, as in 'y ~ x'.")
    return left.strip("`") if left.count("`") == 2 and left[0] == left[-1] == "`" else left or options.column, right


def _refuse_conflicts(options: Namespace, family: Specification | None, response: str | None) -> None:
    if (options.lower or options.upper) and (response or options.event):
        raise ModelError("--lower and --upper are the response, so leave out --column, --event and a formula's left.")
    if options.zero_inflated and family is None:
        raise ModelError("--zero-inflated needs --family. A ranking of counts tries it unasked.")
    if family is None and (options.fix or options.by):
        raise ModelError(f"{'--fix' if options.fix else '--by'} needs --family.")
    if options.start and (family is None or options.by):
        raise ModelError("--start is for one fit: it needs --family, and does not go with --by.")


def _variables(formulas: list[str], available: list[str]) -> list[str]:
    return [name for formula in formulas for name in columns_in(formula, available)[0]]


def _response(
    sheet: Named, named: str | None, family: Specification | None, others: list[str]
) -> tuple[Any, list[str]]:
    """What to fit, and the columns that it comes from."""
    if isinstance(family, VectorFamily):
        if named is None:
            raise ModelError(f"{family.name} takes several columns: give them as --column a,b,c.")
        names = [name.strip() for name in named.replace("+", ",").split(",")]
        return names, names
    name = named or sheet.only_column(others)
    return name, [name]
