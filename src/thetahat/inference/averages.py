"""Targets that are averages of a prediction over rows. `Targets.combined` gives their differences."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.dependence.partial import ConditionalLogit
from thetahat.engine.elementary import exp
from thetahat.engine.graph import lift, symbol
from thetahat.estimation.fitted import Fitted
from thetahat.families.family import quantile_of
from thetahat.families.whole_line import log_tails_anywhere
from thetahat.inference import targets as target_of
from thetahat.inference.population import agrees, has_population, over_groups
from thetahat.inference.prediction import described, ends_of, quantities
from thetahat.inference.targets import Ends, Targets
from thetahat.likelihood.bound import Bound
from thetahat.spec.errors import DataError, ModelError
from thetahat.spec.inputs import COLUMN
from thetahat.spec.types import Floats, Ints, Value
from thetahat.tables.columns import Column, read_column
from thetahat.tables.table import as_table

_CELLS_KEPT = 2e7  # of the designs that are made for the scenarios
_ROWS_AT_ONCE = 20_000
_STEPS = np.arange(-8, 9) / 3  # of the tanh-sinh rule on (0, 1)
_NODES = 1 / (1 + np.exp(-np.pi * np.sinh(_STEPS)))
_MASSES = np.pi * np.cosh(_STEPS) * _NODES * (1 - _NODES) / 3


class Scenario(NamedTuple):
    """Rows to average over: the model's columns by input name, and each row's weight."""

    columns: Mapping[str, Column]
    weights: Floats

    def where(self, name: str, value: Any) -> Scenario:
        """The same rows with one column set to a value, or replaced by a `Column`."""
        if COLUMN + name not in self.columns:
            raise ModelError(f"The model does not use a column named {name!r}.")
        column = value if isinstance(value, Column) else read_column([value], name)
        if len(column.values) != len(self.weights):
            column = column.take(np.zeros(len(self.weights), np.int64))
        return self._replace(columns={**self.columns, COLUMN + name: column})


def scenario(fitted: Fitted, at: Any = None) -> Scenario:
    """The rows of the fit, or those of `at`. If it has one row, columns that it leaves out keep the fit's values."""
    model = fitted.only("An average over rows")[0]
    if isinstance(model.binding.family, ConditionalLogit):
        raise ModelError(
            "ConditionalLogit only compares the rows of a set, so a change in all of them has no effect to average. "
            "Use fit.ratios(), or predict() for whole sets."
        )
    columns, table = model.binding.columns, as_table(at)
    given = {key: table.column(column.name) for key, column in columns.items() if column.name in table}
    if at is not None and not given:
        raise ModelError("at= has none of the columns that the model uses.")
    if any(np.isnan(column.values).any() for column in given.values()):
        raise DataError("An average over rows needs a value in every row of at=.")
    count = max((len(column.values) for column in given.values()), default=1)
    needed = [column.name for key, column in columns.items() if key not in given and column.name in covariates(model)]
    if count > 1 and needed:
        raise ModelError(f"With several rows, at= needs every column that the model uses, and lacks {needed[0]}.")
    if given and not needed:
        found, weights = {key: own.take(np.zeros(count, np.int64)) for key, own in columns.items()}, np.ones(count)
    elif not model.sampling.in_memory:
        raise ModelError("The rows of the fit are not in memory, so give the rows to average over, with at=.")
    else:
        found, weights = dict(columns), model.rows.columns.get("weight", np.ones(len(model.rows)))
    for key, column in given.items():
        found[key] = column if len(column.values) == len(weights) else column.take(np.zeros(len(weights), np.int64))
    return Scenario(found, weights / weights.sum())


def covariates(model: Bound) -> set[str]:
    """The model's columns, less those that only tie rows together. Without those, a row is one of the population."""
    return {own.name for own in model.binding.columns.values()} - (set(model.binding.model.tying) - modelled(model))


def modelled(model: Bound) -> set[str]:
    """The columns that have an effect: those in a formula but not just its offset, or in a function with parameters."""
    arguments, given = model.binding.arguments, model.binding.family.given
    terms = [predictor.terms for predictor in arguments.predictors.values()]
    found = {name for each in terms for name in each.variables if not each.only_in_offset(name)}
    found |= {name for term in arguments.latent.smooths for each in term.smooth.expressions for name in each.columns}
    return found | {name for parameter in arguments.functions for name in given[parameter].columns}


def averages(
    fitted: Fitted,
    labels: Sequence[str],
    scenarios: Sequence[Scenario],
    what: str = "mean",
    quantile: float | None = None,
    limits: Ends | None = None,
) -> dict[Any, Targets]:
    """For each column of `predict(what, quantile)`, its weighted sum in every scenario.

    With `limits`, that is the mean of the response censored at them.
    """
    model, into = fitted.only("An average over rows")

    @lru_cache(maxsize=max(int(_CELLS_KEPT // (len(scenarios[0].weights) * (model.space.size + 1))), 2))
    def rows(index: int) -> Rows:
        columns, weights = scenarios[index]
        found = model.binding.arguments.rows(columns, len(weights), {"share": weights})
        if not limits:
            return found
        each = {"share": np.outer(weights, _MASSES).ravel(), "node": np.tile(_NODES, len(weights))}
        return found.take(np.arange(len(weights)).repeat(len(_NODES))).with_columns(each)

    def totals(graph: Value, ends: Ends, count: int = len(labels)) -> Targets:
        return target_of.totals(labels[:count], lift(graph) * symbol("share"), rows, ends)

    if model.traced and limits:
        row, p = model.binding.family.row_family, model.binding.params()
        mean = _censored_mean(
            lambda y: exp(log_tails_anywhere(row, lift(y), p)[0]),
            lambda share: quantile_of(row, lift(share), p),
            limits,
            symbol("node"),
        )
        return {"mean": totals(mean, limits)}
    if model.traced:
        return {outcome: totals(*own) for outcome, own in quantities(model, what, quantile).items()}
    kept, arguments = covariates(model), model.binding.arguments
    sums = _Sums(scenarios, kept, what, quantile, limits)
    first = sums(model, into(fitted.point), np.zeros(1, int))
    # The mean of a series is often just its mu, as in a regression with ARMA errors.
    mu = model.binding.params().get("mu") if model.sampling.dependence and not arguments.latent else None
    asked = what in ("mean", "mu") and what in first and not limits
    if asked and mu is not None and agrees(fitted, totals(mu, (-np.inf, np.inf), 1), first[what], 1e-10):
        return {what: totals(mu, (-np.inf, np.inf))}
    if has_population(model) and not limits and quantile is None and what != "variance":
        graphs = {name: (over_groups(model, own), ends) for name, (own, ends) in quantities(model, what, None).items()}
        seen = kept.intersection(arguments.latent.group_columns)  # so that `first` is of those groups
        if seen or all(agrees(fitted, totals(*graphs[name], 1), first[name]) for name in graphs):
            return {outcome: totals(*own) for outcome, own in graphs.items()}
    family = model.distribution(into(fitted.point), _stacked(scenarios[:1], kept))[0]
    return {
        outcome: target_of.numerical(
            labels, partial(sums.of, outcome), fitted.maximum.covariance, ends_of(family, what, quantile)
        )
        for outcome in first
    }


def _stacked(scenarios: Sequence[Scenario], names: set[str]) -> Any:
    """One table of these columns, with the scenarios' rows in turn."""
    found = {}
    for key, column in scenarios[0].columns.items():
        if column.name in names:
            values = np.concatenate([each.columns[key].values for each in scenarios])
            found[column.name] = column.take(np.arange(len(values)) % len(column.values))._replace(values=values)
    return as_table(found)


class _Sums:
    """Of a prediction that has no graph. Each has a high fixed cost, so scenarios are predicted several at a time."""

    def __init__(
        self, scenarios: Sequence[Scenario], names: set[str], what: str, quantile: float | None, limits: Ends | None
    ) -> None:
        self._scenarios, self._names, self._asked, self._limits = scenarios, names, (what, quantile), limits
        # Only columns that are coded alike can be joined.
        self._kinds = [
            tuple((own.levels, own.boolean, own.dtype, id(own.integers)) for own in each.columns.values())
            for each in scenarios
        ]

    def __call__(self, model: Bound, point: Floats, which: Ints) -> dict[Any, Floats]:
        alike, sums = defaultdict(list), defaultdict[Any, Floats](lambda: np.zeros(len(self._scenarios)))
        for index in np.unique(which).tolist():
            alike[self._kinds[index]].append(index)
        at_once = max(_ROWS_AT_ONCE // len(self._scenarios[0].weights), 1)
        for batch in (own[first : first + at_once] for own in alike.values() for first in range(0, len(own), at_once)):
            scenarios = [self._scenarios[index] for index in batch]
            family, complete = model.distribution(point, _stacked(scenarios, self._names))
            if self._limits:
                found = {"mean": _MASSES @ _censored_mean(family.cdf, family.ppf, self._limits, _NODES[:, None])}
            else:
                found = described(family, complete, *self._asked)
            for outcome, values in found.items():
                weighted = values * np.concatenate([each.weights for each in scenarios])
                sums[outcome][batch] = weighted.reshape(len(batch), -1).sum(1)
        return {outcome: own[which] for outcome, own in sums.items()}

    def of(self, outcome: Any, model: Bound, point: Floats, which: Ints) -> Floats:
        return self(model, point, which)[outcome]


def _censored_mean(cdf: Callable[[Value], Value], ppf: Callable[[Value], Value], limits: Ends, node: Value) -> Value:
    """With a = F(L) and b = F(U), the mean is a L + (1 - b) U + (b - a) E Q(a + (b - a) u) over a uniform node u."""
    (below, at_low), (within, at_high) = (
        (cdf(end), end) if np.isfinite(end) else (float(end > 0), 0) for end in limits
    )
    share = np.minimum(np.maximum(below + (within - below) * node, 1e-300), 1 - 1e-16)
    return below * at_low + (1 - within) * at_high + (within - below) * ppf(share)
