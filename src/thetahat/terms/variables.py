"""An expression as it was fitted: a factor with its levels and contrasts, or one or more columns of numbers."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thetahat.spec.errors import DataError, ModelError, ThetahatError, listing
from thetahat.spec.types import Floats
from thetahat.tables.columns import Column, plain_label, read_column
from thetahat.terms.evaluation import Constants, Evaluation, kind_of, plain
from thetahat.terms.expressions import Expression, unsafe_part
from thetahat.terms.parsing import MAX_COEFFICIENTS
from thetahat.terms.transforms import Expansion

Values = list[Floats]  # a factor has one column: the position of each row's level


@dataclass(frozen=True, eq=False)
class Variable:
    """`suffixes` end the names of its columns; for a factor, those of its contrasts."""

    expression: Expression
    constants: Constants
    suffixes: tuple[str, ...] = ("",)
    levels: tuple[Any, ...] | None = None
    baseline: Any = None  # the level that treatment contrasts compare the others with
    contrasts: Floats | None = None  # levels x columns, for any other kind
    spans_intercept: bool = False
    predicts: bool = True  # not if a row's value depends on the other rows, as a rank does

    @property
    def name(self) -> str:
        return self.expression.name

    @property
    def is_flag(self) -> bool:
        return self.levels is not None and self.suffixes == ("",)

    @property
    def uses_all_rows(self) -> bool:
        return bool(self.constants.summaries or any(self.constants.states.values()) or not self.predicts)

    @staticmethod
    def fit(expression: Expression, columns: Mapping[str, Column], rows: int) -> tuple[Variable, Values]:
        if expression.column is not None:
            column = columns[expression.column]
            made: Column | Expansion = column
            variable = Variable(expression, Constants({expression.column: kind_of(column)}, {}, {}))
        else:
            evaluation = Evaluation(expression, columns, rows)
            made = _result(expression, evaluation, columns, rows)
            variable = Variable(expression, evaluation.learnt())
        variable, values = variable._shaped(made, columns, rows)
        if expression.column is None and not (evaluation.by_row or variable._treats_rows_alone(columns, values)):
            return replace(variable, predicts=False, constants=Constants(variable.constants.kinds, {}, {})), values
        return variable, values

    def learn_from(self, columns: Mapping[str, Column], rows: int) -> None:
        """Takes its constants from these rows, of which those that it was fitted to are a sample."""
        _, summaries, states = Evaluation(self.expression, columns, rows).learn()
        self.constants.summaries.update(summaries)
        self.constants.states.update(states)

    def _shaped(self, made: Column | Expansion, columns: Mapping[str, Column], rows: int) -> tuple[Variable, Values]:
        wrapper = self.expression.wrapper
        if isinstance(made, Expansion):
            if wrapper:
                raise ModelError(f"In the formula, {self.name} must hold one column.")
            suffixes = tuple(f"[{number}]" for number in made.columns)
            return replace(self, suffixes=suffixes, spans_intercept=made.spans_intercept), list(made.columns.values())
        if made.dates and wrapper != "C":
            name = f"`{made.name}`" if self.expression.column and not made.name.isidentifier() else made.name
            raise DataError(
                f"{made.name} holds dates or durations, which have no one unit. Convert it to a number, as "
                f"(t - t.min()).dt.days does inside I(...), or write C({name}) for a level at each."
            )
        if wrapper == "offset" or not (wrapper or made.boolean or made.levels is not None):
            return self, [made.numbers()]
        if made.boolean and not wrapper:
            return replace(self, levels=(False, True), baseline=False, spans_intercept=True), [made.values]
        labelled = made.labelled()
        found, contrasts, declared = tuple(map(plain_label, labelled.levels or ())), None, None
        if wrapper and len(self.expression.options.args) + len(self.expression.options.keywords) > 1:
            contrasts, declared = _options(self.expression, Evaluation(self.expression, columns, rows))
        levels = found if declared is None else tuple(map(plain_label, declared))
        check_width(len(levels), f"{made.name} has {len(levels):,} levels")
        codes = labelled.values if declared is None else labelled.recode(levels, "must be one of the levels")
        return replace(self, levels=levels, spans_intercept=True, **_coding(self.name, levels, contrasts)), [codes]

    def values(self, columns: Mapping[str, Column], rows: int) -> Values:
        """For any rows."""
        expression = self.expression
        if not self.predicts:
            raise ModelError(
                f"In {self.name} a row's value depends on the other rows, so it has none for new rows. "
                "Compute it as a column of the table, and fit that."
            )
        made = (
            columns[expression.column]
            if expression.column is not None
            else _result(expression, Evaluation(expression, columns, rows, self.constants), columns, rows)
        )
        if isinstance(made, Expansion):
            return list(made.columns.values())
        return [made.numbers() if self.levels is None else made.recode(self.levels)]

    def _treats_rows_alone(self, columns: Mapping[str, Column], values: Values) -> bool:
        """Tries the rows backwards, every other row, and single rows, among them those with extreme values."""
        rows, fitted = len(values[0]), np.array(values)
        extremes = {*fitted.argmin(1), *fitted.argmax(1)}
        singles = [np.array([row]) for row in sorted(extremes | {*range(0, rows, rows // 5 + 1), rows - 1})]
        for chosen in (*singles, np.arange(rows)[::-1], np.arange(0, rows, 2)):
            try:
                again = self.values({name: columns[name].take(chosen) for name in self.expression.columns}, len(chosen))
            except ThetahatError:
                return False
            if len(again) != len(values) or not np.allclose(again, fitted[:, chosen], 1e-12, 1e-13 * np.ptp(fitted)):
                return False
        return True

    def to_dict(self) -> dict[str, Any]:
        """A variable that cannot predict is stored all the same, and still refuses to."""
        self._require_safe("saved")
        summaries = {text: _stored_summary(self.name, text, value) for text, value in self.constants.summaries.items()}
        fields = {name: value for name, value in vars(self).items() if name not in ("expression", "constants")}
        stored: dict[str, Any] = plain(fields | self.constants._asdict() | {"summaries": summaries})
        return stored

    @staticmethod
    def from_dict(expression: Expression, stored: Mapping[str, Any]) -> Variable:
        summaries = {text: _restored_summary(value) for text, value in stored["summaries"].items()}
        kinds = {name: stored["kinds"][name] for name in expression.columns}
        levels, contrasts, suffixes = stored["levels"], stored["contrasts"], tuple(map(str, stored["suffixes"]))
        variable = Variable(
            expression,
            Constants(kinds, summaries, {text: dict(state) for text, state in stored["states"].items()}),
            suffixes,
            None if levels is None else tuple(map(plain_label, levels)),
            stored["baseline"],
            None if contrasts is None else np.array(contrasts, float).reshape(len(levels), len(suffixes)),
            bool(stored["spans_intercept"]),
            bool(stored["predicts"]),
        )
        if levels is not None and contrasts is None and len(levels) - levels.count(variable.baseline) != len(suffixes):
            raise ValueError(f"the levels of {variable.name} do not match its columns")
        variable._require_safe("loaded")
        return variable

    def _require_safe(self, verb: str) -> None:
        if self.predicts and (part := unsafe_part(self.expression.tree, self.constants.summaries)):
            raise ModelError(
                f"The term {self.name} cannot be {verb}: a stored formula keeps to a list of safe functions, and "
                f"{part} is not on it. Compute the term as a column of the table, and fit that."
            )


def check_width(width: int, cause: str) -> None:
    if width > MAX_COEFFICIENTS:
        raise ModelError(
            f"{cause}, and a formula takes at most {MAX_COEFFICIENTS:,} coefficients. If that is an identifier, "
            "remove it; if it holds numbers as text, convert them."
        )


def _result(
    expression: Expression, evaluation: Evaluation, columns: Mapping[str, Column], rows: int
) -> Column | Expansion:
    """An expression's value, with a finite number or a label in every row."""
    value, name = evaluation.of(expression.tree), expression.name
    numbers = next((columns[each].row_numbers for each in expression.columns), None)

    def checked(values: Any) -> Column:
        if np.ndim(values) == 0 and not isinstance(values, (int, float, np.number, np.bool_)):
            raise ModelError(f"In the formula, {name} must give one value per row, not {type(values).__name__}.")
        column = read_column(np.full(rows, values) if np.ndim(values) == 0 else values, name)
        if len(column.values) != rows:
            raise ModelError(f"In the formula, {name} gives {len(column.values):,} values for {rows:,} rows.")
        if column.row_labels is not None and not np.array_equal(column.row_labels, np.arange(rows)):
            raise ModelError(f"In the formula, {name} gives its values in another order than the rows.")
        column = column._replace(row_numbers=numbers)
        column.refuse(~np.isfinite(column.values), "must be finite")
        return column

    if not isinstance(value, Expansion):
        if getattr(value, "ndim", 1) != 2:
            return checked(value)
        value = Expansion(dict(enumerate(np.asarray(value).T)))
    return replace(value, columns={number: checked(values).numbers() for number, values in value.columns.items()})


def _options(expression: Expression, evaluation: Evaluation) -> tuple[Any, Any]:
    """The contrasts and levels in a call of C."""
    call = expression.options
    given = dict(zip(("contrasts", "levels", "more"), call.args[1:])) | {each.arg: each.value for each in call.keywords}
    if not given.keys() <= {"contrasts", "levels"}:
        raise ModelError(f"In the formula, {expression.name} may only have contrasts and levels= after the column.")
    contrasts, levels = (evaluation.of(given[key]) if key in given else None for key in ("contrasts", "levels"))
    if levels is not None and (np.ndim(levels) != 1 or len(set(levels)) < len(levels)):
        raise ModelError(f"In the formula, the levels of {expression.name} must be a list with no repeats.")
    return contrasts, levels


def _coding(name: str, levels: Sequence[Any], contrasts: Any) -> dict[str, Any]:
    if contrasts is None:
        return {"suffixes": tuple(f"[T.{level}]" for level in levels[1:]), "baseline": levels[0]}
    from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

    try:
        contrasts = contrasts() if isinstance(contrasts, type) else contrasts
        contrasts = contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)
        labels, pattern = contrasts.get_coding_column_names(levels), contrasts.get_factor_format(levels)
        coding = {"suffixes": tuple(pattern.format(name="", field=label) for label in labels)}
        if isinstance(contrasts, TreatmentContrasts):
            return coding | {"baseline": (set(levels) - set(labels)).pop()}
        return coding | {"contrasts": np.asarray(contrasts.get_coding_matrix(list(levels)), float)}
    except (ValueError, TypeError, IndexError):
        raise ModelError(f"The contrasts in {name} do not suit its levels, {listing(map(repr, levels))}.") from None


def _stored_summary(name: str, text: str, value: Any) -> Any:
    if isinstance(value, (dt.datetime, dt.timedelta)):
        return {"duration" if isinstance(value, dt.timedelta) else "date": str(value)}
    array = np.asarray(value)
    finite = array.dtype.kind in "biuU" or (array.dtype.kind == "f" and np.isfinite(array).all())
    if not finite or hasattr(value, "iloc"):
        raise ModelError(f"The term {name} cannot be saved: {text} is not a finite number, a date or a list.")
    return array.tolist()


def _restored_summary(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return np.array(stored) if isinstance(stored, list) else stored
    import pandas as pd

    return pd.Timestamp(stored["date"]) if "date" in stored else pd.Timedelta(stored["duration"])
