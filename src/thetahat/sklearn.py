"""Any model of independent rows as a scikit-learn estimator. It needs the extra 'sklearn'."""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from thetahat.api.fit import Fit, fitted_of
from thetahat.api.fitting import fit
from thetahat.families.continuous.normal import Normal
from thetahat.families.discrete.bernoulli import Bernoulli
from thetahat.families.discrete.categorical import Categorical
from thetahat.families.specification import Specification, as_model
from thetahat.spec.errors import ModelError, NoMLEError, NotIdentifiedError, unknown
from thetahat.spec.parameters import Linear, Ridge
from thetahat.spec.types import Floats
from thetahat.tables.columns import plain_label
from thetahat.tables.table import as_table
from thetahat.terms.parsing import split

__all__ = ["Classifier", "Regressor"]

_SCORINGS = (None, "log_likelihood")
_WEAK = 1e-3  # a ridge that moves a coefficient of ordinary size by next to nothing


class _Estimator(BaseEstimator):  # type: ignore[misc]
    fit_: Fit

    def __init__(
        self, model: Any = None, formula: str | None = None, *, penalty: Any = None, scoring: str | None = None
    ) -> None:
        self.model, self.formula, self.penalty, self.scoring = model, formula, penalty, scoring

    def _columns(self, X: Any, reset: bool) -> dict[str, Any]:
        """A data frame keeps its names and its labels. The columns of an array are x0, x1, ..."""
        if hasattr(X, "columns"):
            validate_data(self, X, reset=reset, skip_check_array=True)
            table = as_table(X)
            values = [table.column(name)._replace(row_labels=None) for name in table.names]
            for column in values:
                column.refuse(np.isnan(column.values), "must have no missing value (NaN)")
        else:
            values = list(validate_data(self, X, reset=reset, dtype=float, ensure_min_samples=1 + reset).T)
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(len(values))])
        return {name: own._replace(name=name) if hasattr(own, "_replace") else own for name, own in zip(names, values)}

    def _fit(self, default: Specification, X: Any, y: Any) -> None:
        if self.scoring not in _SCORINGS:
            raise ModelError(unknown("scoring", str(self.scoring), _SCORINGS[1:]))
        data, plain = self._columns(X, reset=True), default if self.model is None else as_model(self.model)
        check_consistent_length(X, y)
        model = plain
        if self.formula is not None or plain.main not in plain.given:
            model = plain.with_formula(Linear("~ " + split(self.formula or ".")[1]))
        try:
            self.fit_ = fit(model, y, data, penalty=self.penalty)
        except (NoMLEError, NotIdentifiedError) as error:
            # A search over folds and features must get predictions from separated classes and collinear columns too.
            self.fit_ = self._regularised(model, plain, y, data)
            message = f"{error}\nThe predictions are from a ridge of strength {_WEAK:g}. To choose one, give penalty=."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _regularised(self, model: Specification, plain: Specification, y: Any, data: dict[str, Any]) -> Fit:
        try:
            return fit(model, y, data, penalty=Ridge(_WEAK))
        except NoMLEError:  # the columns fit exactly, so the spread is taken from the response alone
            alone = fit(plain, y, data).params
            held = {name: value for name, value in alone.items() if name.partition(".")[0] != plain.main}
            return fit(model, y, data, penalty=Ridge(_WEAK), fixed=held)

    def _target(self, y: Any) -> Any:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        return column_or_1d(y, warn=True)

    def _predicted(self, X: Any, **options: Any) -> Floats:
        check_is_fitted(self)
        return self.fit_.predict(self._columns(X, reset=False), **options).to_numpy(float, copy=True)


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Predicts the mean of `model`, a Normal by default. With no `formula`, every column enters its main parameter.

    `scoring="log_likelihood"` makes `score` the mean log-likelihood of the rows. `fit_` is the `th.Fit`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        self._fit(Normal(), X, _finite(self._target(y).astype(float)))
        return self

    def predict(self, X: Any) -> Floats:
        return self._predicted(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        if self.scoring is None:
            return float(super().score(X, y, sample_weight))
        check_is_fitted(self)
        family = self.fit_.distribution(self._columns(X, reset=False))
        return float(np.average(family.logpdf(self._target(y).astype(float)), weights=sample_weight))


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """As `Regressor`, for a Bernoulli, Categorical or Ordinal. The default is the (multinomial) logit."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not (self.model is Bernoulli or isinstance(self.model, Bernoulli))
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        y = _finite(self._target(y))
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("A classifier needs at least two classes, and y has one class.")
        if len(self.classes_) > 2 and not self.__sklearn_tags__().classifier_tags.multi_class:
            raise ValueError("Only binary classification is supported. For more classes use th.Categorical().")
        binary = len(self.classes_) == 2 and (self.model is None or isinstance(as_model(self.model), Bernoulli))
        self._fit(Bernoulli() if binary else Categorical(), X, codes if binary else y)
        return self

    def predict_proba(self, X: Any) -> Floats:
        chances = self._predicted(X)
        if chances.ndim == 1:
            return np.column_stack([1 - chances, chances])
        levels = list(map(plain_label, fitted_of(self.fit_).bindings[0].levels or ()))
        return chances[:, [levels.index(plain_label(label)) for label in self.classes_]]

    def predict(self, X: Any) -> Any:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        if self.scoring is None:
            return float(super().score(X, y, sample_weight))
        chances = (self.predict_proba(X) * (self._target(y)[:, None] == self.classes_)).sum(axis=1)
        with np.errstate(divide="ignore"):
            return float(np.average(np.log(chances), weights=sample_weight))


def _finite(y: Any) -> Any:
    """`th.fit` would leave out a row with no response, where scikit-learn's estimators refuse it."""
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise ValueError("Input y contains NaN or infinity.")
    return y
