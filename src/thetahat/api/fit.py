"""`Fit`: the result of fitting a model."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.api.answers import Answering
from thetahat.api.deferred import (
    bias,
    bootstrap,
    checking,
    curves,
    document,
    effects,
    hypotheses,
    information,
    intervals,
    prediction,
    predictions,
    references,
    replicates,
    residuals,
    robust,
    summary,
    targets,
)
from thetahat.api.likelihood import Likelihood
from thetahat.api.presenting import Presenting
from thetahat.api.results import (
    Bootstrap,
    Check,
    Estimate,
    Immutable,
    Named,
    frame,
    interval_table,
    named,
    side_by_side,
)
from thetahat.estimation.fitted import Fitted
from thetahat.families.family import Family
from thetahat.likelihood.quantity import traced_quantity
from thetahat.spec.calls import arguments, code
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats
from thetahat.tables.columns import index_of

if TYPE_CHECKING:
    import pandas as pd


class Fit(Immutable, Presenting, Answering):
    """A verified maximum of a likelihood. It cannot be changed, and neither can the data or model behind it.

    Wherever a method takes `at`, that is a table of new rows, or {column: value} for one.
    """

    def __init__(self, fitted: Fitted) -> None:
        vars(self).update(_fitted=fitted)

    @property
    def params(self) -> Named:
        """The estimates, by name."""
        return named(self._fitted.names, self._fitted.values)

    @property
    def se(self) -> Named:
        """The standard errors, by name. One that has no meaning, as on a boundary, is NaN."""
        return named(self._fitted.names, self._fitted.errors)

    @property
    def cov(self) -> Floats:
        """The covariance of the estimates, in the order of `params`."""
        copy = self._fitted.covariance.copy()
        copy.flags.writeable = False
        return copy

    @property
    def loglik(self) -> float:
        """The log-likelihood, with all its constants and without any penalty."""
        return self._fitted.loglik

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return self._fitted.aic

    @property
    def aicc(self) -> float:
        """AIC with its correction for small samples."""
        return self._fitted.aicc

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return self._fitted.bic

    @property
    def edf(self) -> float:
        """The effective number of coefficients: those of the formulas, and what the groups' and smooths' amount to."""
        return self._fitted.edf

    @property
    def nobs(self) -> int:
        """The number of rows used, counting repeats."""
        return self._fitted.nobs

    @property
    def status(self) -> str:
        """The outcome: "converged" for an interior maximum, or else "boundary"."""
        return self._fitted.status

    @property
    def at_boundary(self) -> tuple[str, ...]:
        """The parameters whose estimates are on the boundary of the parameter space."""
        return tuple(name for name in self._fitted.names if name in self._fitted.maximum.ends)

    @property
    def penalty(self) -> str | None:
        """The penalty that was added, in words, or None."""
        return self._fitted.penalty

    @property
    def penalised_loglik(self) -> float:
        """What was maximised: the log-likelihood plus any penalty."""
        return float(self._fitted.maximum.value)

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood that was maximised, without any penalty."""
        return Likelihood._of_fit(self._fitted)

    def summary(self, level: float = 0.95, method: str = "auto") -> summary.Summary:
        """Estimates, standard errors and intervals, as text that is a table in a notebook and has `to_frame()`."""
        return summary.summary(self._fitted, level, method)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return summary.summary(self._fitted).to_html()

    def to_dict(self) -> dict[str, Any]:
        """The stored format: strict JSON types, with NaN as None and infinities as "inf" and "-inf"."""
        return summary.stored(self._fitted)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the estimates and the model as JSON, with none of the rows. `th.load` opens it, and can predict."""
        document.save(self._fitted, path)

    def conf_int(self, level: float = 0.95, method: str = "auto", side: str = "both") -> pd.DataFrame:
        """Each parameter's interval: a table with `lower`, `upper` and `method`.

        `method` is "wald", "profile", "rstar", "bootstrap", "exact", or "auto" for the most accurate that applies.
        `side="lower"` or `"upper"` gives a one-sided bound. An end that does not exist is the end of the domain.
        """
        found = intervals.intervals(self._fitted, targets.parameters(self._fitted.objective), level, method, side)
        return interval_table(self._fitted.names, *found)

    def derive(self, function: Callable[[Mapping[str, Any]], Any]) -> Estimate:
        """The estimate of a function of the parameters, such as `lambda t: t["p"] / (1 - t["p"])`."""
        graph = traced_quantity(function, self._fitted.names)
        return Estimate(self._fitted, targets.functions(["a function of the parameters"], [graph]))

    def quantile(self, q: float, at: Any = None) -> Estimate:
        """The estimate of the value that a share `q` of the distribution lies below."""
        return Estimate(self._fitted, prediction.quantile_targets(self._fitted, q, at))

    def distribution(self, at: Any = None) -> Family:
        """The fitted family, with every parameter given. With covariates and no `at`, it has one value per row."""
        return prediction.distribution(self._fitted, at)

    def predict(
        self,
        at: Any = None,
        what: str = "mean",
        *,
        quantile: float | Sequence[float] | None = None,
        level: float | None = None,
        interval: str | None = None,
        method: str = "auto",
    ) -> pd.Series | pd.DataFrame:
        """The mean at each row, or the "variance", a parameter by name, or one or several quantiles.

        With `level` or `interval`, a table with `lower` and `upper`: a "confidence" interval for that quantity, or a
        "prediction" interval for a new value. The default is the second only for the mean of dependent rows.
        """
        tables = predictions.predicted(self._fitted, at, what, quantile, level, method, interval)
        if level is not None or interval is not None:
            return side_by_side(tables, self._index(at))
        table = frame({label: own["estimate"] for label, own in tables.items()}, self._index(at))
        return table if table.shape[1] > 1 or isinstance(quantile, Sized) else table.iloc[:, 0]

    def _index(self, at: Any = None) -> Any:
        """The labels, or positions, of the new rows or of those that the fit used."""
        if at is not None or len(self._fitted.bindings) != 1:
            return index_of(at)
        return self._fitted.bindings[0].row_labels

    def forecast(self, steps: int | None = None, level: float = 0.95, *, at: Any = None) -> pd.DataFrame:
        """For a series, the next rows: `estimate`, `sd`, `lower` and `upper`. `at` holds any future covariates."""
        tables, count = predictions.forecast(self._fitted, steps, at, level)
        return side_by_side(tables, np.arange(1, count + 1))

    def group_effects(self, group: str | None = None) -> pd.DataFrame:
        """Each group's likeliest effects, with `<name>_sd` for its uncertainty. Of several groupings, name one."""
        model, into = self._fitted.only("A table of group effects")
        return frame(*model.group_effects(into(self._fitted.point), group))

    def simulate(self, at: Any = None, *, reps: int | None = None, seed: int | None = None) -> Any:
        """A new response for each row, before any censoring. With `reps`, that many data sets, one to a line."""
        drawn = prediction.simulate(
            self._fitted, at, 1 if reps is None else replicates.checked_count(reps, least=1), seed
        )
        return drawn[0] if reps is None else drawn

    def residuals(self, *, seed: int | None = 0) -> Floats | pd.Series:
        """Randomised quantile residuals, one for each row used. They are standard normal if the model is right."""
        found, index = residuals.quantile_residuals(self._fitted, seed), self._index()
        if not hasattr(index, "equals"):
            return found
        return frame({"residual": found}, index[self._fitted.only("A residual")[0].predictable])["residual"]

    def marginal_effects(
        self,
        what: str = "mean",
        *,
        quantile: float | None = None,
        at: Any = None,
        response: str = "latent",
        level: float = 0.95,
        method: str = "auto",
    ) -> pd.DataFrame:
        """Each covariate's average effect: a slope, a factor's change from its first level, or the size of a step.

        `at` sets some columns, or gives other rows. For a censored response the effect is on the "latent" value, or
        on the one that is "seen".
        """
        import pandas as pd

        found = effects.marginal_effects(self._fitted, what, quantile, at, response, level, method)
        tables = {outcome: frame(columns).set_index("").rename_axis(None) for outcome, columns in found.items()}
        first = next(iter(tables.values()))
        return first if len(tables) == 1 else pd.concat(tables).swaplevel().loc[first.index]

    def profile(
        self, name: str, other: str | None = None, *, values: Any = None, points: int | None = None
    ) -> pd.DataFrame:
        """The log-likelihood along one parameter, or on a grid over two, with the rest at their best.

        The table has the parameters, `loglik` and `relative`. `values` gives the grid: a list, or one for each.
        """
        names: Sequence[str] = [name] if other is None else [name, other]
        grid, heights = curves.profile(
            self._fitted, names, [values] if other is None and values is not None else values, points
        )
        return frame(
            {**dict(zip(names, grid.T)), "loglik": heights, "relative": np.exp(heights - self._fitted.maximum.value)}
        )

    def bootstrap(
        self, reps: int = 2000, method: str = "auto", *, cluster: Any = None, seed: int | None = 0
    ) -> Bootstrap:
        """Refits data simulated from the fit ("parametric") or resampled ("rows", or by `cluster`)."""
        each = targets.parameters(self._fitted.objective)
        return Bootstrap(self._fitted, each, bootstrap.replicate(self._fitted, each, reps, method, cluster, seed))

    def bias_corrected(self, *, seed: int | None = 0) -> Fit:
        """A fit with each estimate less its bias. Its intervals are the same."""
        return _adjusted(bias.without_bias(self._fitted, seed), f".bias_corrected(seed={code(seed, 'seed')})")

    def robust(self, cluster: Any = None, lags: int | None = None) -> Fit:
        """A fit with the sandwich covariance, clustered by a column or two, or robust to correlation up to `lags`."""
        call = f".robust({arguments(cluster=cluster, lags=lags)})"
        return _adjusted(robust.with_robust_covariance(self._fitted, cluster, lags), call)

    def test(
        self,
        hypothesis: str,
        method: str = "auto",
        *,
        reference: str = "auto",
        reps: int = 499,
        seed: int | None = 0,
    ) -> references.Test:
        """Tests restrictions such as "a = 0, b = c", by "lr", "score" or "wald". "auto" is "wald" only if robust.

        `reference` is "asymptotic", "simulation", or "auto" to simulate only where no formula holds.
        """
        return hypotheses.test(self._fitted, hypothesis, method, reference, reps, seed)

    def check(self, reps: int | None = None, *, by: Any = None, seed: int | None = 0) -> Check:
        """Tests whether the model fits, with p-values that allow for the parameters having been estimated.

        `by` is a column of groups that the model does not use, in which to look for structure too.
        """
        return Check(checking.check(self._fitted, reps, seed, by))

    def sufficient_statistics(self) -> pd.DataFrame:
        """For an exponential family, each sufficient statistic's mean in the data and under the fit."""
        found = information.sufficient_statistics(self._fitted)
        return frame(dict(zip(("data", "fit"), zip(*found.values()))), list(found))


def _adjusted(fitted: Fitted, call: str) -> Fit:
    return Fit(replace(fitted, adjustments=fitted.adjustments + call))


def fitted_of(fit: Any) -> Fitted:
    if not isinstance(fit, Fit):
        raise ModelError(f"Expected the result of th.fit, not {type(fit).__name__}.")
    return fit._fitted
