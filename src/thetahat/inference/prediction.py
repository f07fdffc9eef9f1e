"""What a fit says about new rows: means, quantiles, parameters, whole distributions, and marginal effects."""

from __future__ import annotations

from dataclasses import replace
from math import inf
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from thetahat.engine.elementary import exp
from thetahat.engine.graph import hold, lift, symbol
from thetahat.estimation.fitted import Fitted
from thetahat.families.description import Params
from thetahat.families.discrete.labelled import Labelled
from thetahat.families.family import Family
from thetahat.families.mixture import Mixture
from thetahat.families.vector import VectorFamily
from thetahat.inference import targets as target_of
from thetahat.inference.intervals import tail_area
from thetahat.inference.targets import Targets
from thetahat.likelihood.dependent import Dependent
from thetahat.likelihood.gaussian import Gaussian
from thetahat.likelihood.gaussian_mixture import GaussianMixture
from thetahat.likelihood.independent import Independent
from thetahat.likelihood.partitioned import Partitioned
from thetahat.likelihood.simulation import copies, draw, parameter_values
from thetahat.model.binding import Binding
from thetahat.model.rows import Rows
from thetahat.spec.errors import DataError, ModelError, listing, unknown
from thetahat.spec.types import Flags, Floats, Value
from thetahat.tables.columns import Column


class Place(NamedTuple):
    """The rows to predict for: those of the fit, or the complete ones among new rows."""

    rows: Rows
    complete: Flags

    def spread(self, values: Floats) -> Floats:
        return spread(values, self.complete)


def spread(values: Floats, complete: Flags) -> Floats:
    """Values for the complete rows, with NaN for the others."""
    everything = np.full(len(complete), np.nan)
    everything[complete] = values
    return everything


def model_of(fitted: Fitted, purpose: str) -> Independent:
    fitted.only_binding(purpose)
    if isinstance(fitted.plain, Partitioned):
        return fitted.plain.skeleton
    if not isinstance(fitted.plain, Independent):
        raise ModelError(f"{purpose} is not available for {fitted.bindings[0].family.name}.")
    return fitted.plain


def place_of(fitted: Fitted, at: Any, *, single: bool = False) -> Place:
    """With `single` and no `at`, the model must be the same in every row."""
    binding = fitted.only_binding("A prediction")
    if at is not None:
        return Place(*binding.rows_at(at))
    if not single:
        if fitted.plain.described:
            raise ModelError("The rows of a Dask frame are not in memory, so give the rows to predict for, with at=.")
        return Place(binding.rows, np.ones(len(binding.rows), bool))
    if binding.columns:
        names = listing(column.name for column in binding.columns.values())
        raise ModelError(f"The distribution depends on {names}. Say where, with at={{...}}.")
    return Place(binding.rows.take(np.zeros(1, np.int64)), np.ones(1, bool))


def quantities(model: Independent, what: str, quantile: float | None) -> dict[str, tuple[Value, tuple[float, float]]]:
    """The graph and range of each column of a prediction."""
    family, p = model.binding.family, model.binding.params()
    if what in p and quantile is None:
        domain = family.domains.get(what)
        return {what: (p[what], (domain.low, domain.high) if domain else (-inf, inf))}
    if what not in ("mean", "variance", family.main):
        raise ModelError(unknown("quantity", what, ["mean", "variance", *p]))
    if isinstance(family, Labelled) and quantile is None:
        return {
            level: (exp(family.log_density(lift(code), p)), (0, 1)) for code, level in enumerate(family.levels or ())
        }
    if isinstance(family, VectorFamily):
        return {label: _summary(*own, what, quantile) for label, own in zip(family.labels, family.marginals(p))}
    graph = _summary(family, p, what, quantile)
    return {what if quantile is None else f"quantile {quantile:g}": graph}


def _summary(family: Family, p: Params, what: str, quantile: float | None) -> tuple[Value, tuple[float, float]]:
    low, high = (
        end.data if end.op == "const" else side * inf for end, side in zip(map(lift, family.support(p)), (-1, 1))
    )
    if quantile is not None:
        if not (isinstance(quantile, Real) and 0 < quantile < 1):
            raise ModelError(f"A quantile must be a number between 0 and 1, not {quantile!r:.40}.")
        return family.quantile_of(lift(float(quantile)), p), (low, high)
    return (family.moments(p)[1], (0, inf)) if what == "variance" else (family.moments(p)[0], (low, high))


def targets_at(fitted: Fitted, place: Place, what: str, quantile: float | None) -> dict[str, Targets]:
    model = model_of(fitted, "An interval for a prediction")
    found = quantities(model, what, quantile)
    if quantile is not None and model.binding.family.discrete:
        # The quantile of a count is a step function, so each step is made into a ramp that reaches it.
        family, p, ((label, (step, (low, high))),) = model.binding.family, model.binding.params(), found.items()
        excess = exp(family.log_tails_anywhere(hold(step), p)[0]) - quantile
        ramp = hold(step) - excess * exp(-family.log_density(hold(step), p))
        return {label: replace(target_of.at_rows(label, ramp, place.rows, (low - 1, high)), whole=True)}
    return {
        label: target_of.at_rows(str(label), lift(graph), place.rows, ends) for label, (graph, ends) in found.items()
    }


@np.errstate(all="ignore")
def predicted(fitted: Fitted, place: Place, what: str, quantile: float | None) -> dict[str, Floats]:
    if isinstance(fitted.plain, Gaussian) and what in ("mean", "mu") and quantile is None:
        means = np.broadcast_to(
            fitted.plain.moments(fitted.point, place.rows)[0], (len(place.rows), fitted.plain.dimension)
        )
        return dict(zip(fitted.plain.labels, means.T))
    if isinstance(fitted.plain, GaussianMixture):
        return described(fitted.plain.distribution(fitted.point), np.ones(len(place.rows), bool), what, quantile, None)
    model = model_of(fitted, "That prediction")
    graphs = quantities(model, what, quantile)
    values = {label: model.of(graph, place.rows).values(fitted.point[None])[0] for label, (graph, _) in graphs.items()}
    return {
        label: np.where(abs(own) > model.huge, np.sign(own + 0.5) * inf, own) if fitted.maximum.ends else own
        for label, own in values.items()
    }


def described(
    distribution: Family, complete: Flags, what: str, quantile: float | None, level: float | None
) -> dict[Any, Floats]:
    """The columns of a prediction from a distribution for each row. With `level`, an interval for a new value."""
    if isinstance(distribution, VectorFamily) and what not in distribution.given:
        return {
            label if level is None else (label, name): values
            for label, column in distribution.columns().items()
            for name, values in described(column, complete, what, quantile, level).items()
        }
    labelled = distribution.labelled if isinstance(distribution, (Mixture, Labelled)) else None
    if labelled and f"{what}[1]" not in distribution.given:
        if what != "mean" or quantile is not None:
            raise ModelError("For labels in dependent rows, predict() gives the chance of each, or a parameter.")
        chances = (
            distribution.compute("logpdf", code, distribution.given) for code in range(len(labelled.levels or ()))
        )
        return {level: spread(np.exp(own), complete) for level, own in zip(labelled.levels or (), chances)}
    if quantile is not None:
        columns = {f"quantile {quantile:g}": distribution.ppf(quantile)}
    elif what in distribution.given:
        columns = {what: distribution.given[what]}
    elif isinstance(distribution, Mixture) and f"{what}[1]" in distribution.given:
        given, names = distribution.given, enumerate(distribution.weight_names, 1)
        columns = {what: sum(given[name] * given[f"{what}[{j}]"] for j, name in names)}
    elif what in ("mean", "variance"):
        columns = {what: distribution.mean() if what == "mean" else distribution.var()}
    else:
        raise ModelError(unknown("quantity", what, ["mean", "variance", *distribution.given]))
    if level is not None:
        if "mean" not in columns:
            raise ModelError("For dependent rows, level= gives the range of a new value, and goes with the mean.")
        tail = tail_area(level)
        columns = {"estimate": columns["mean"], "sd": np.sqrt(distribution.var())}
        columns |= {"lower": distribution.ppf(tail), "upper": distribution.ppf(1 - tail)}
    return {name: spread(values, complete) for name, values in columns.items()}


def distribution(fitted: Fitted, at: Any) -> Family:
    """The family with every parameter given: as numbers for one row, and as arrays for several."""
    binding = fitted.only_binding("A distribution")
    if isinstance(fitted.plain, Dependent):
        return fitted.plain.predicted(fitted.point, at)[0]
    place = place_of(fitted, at, single=at is None and not binding.columns)
    if not place.complete.all():
        raise DataError("A distribution needs a value in every column that the model uses.")
    if isinstance(fitted.plain, GaussianMixture):
        return fitted.plain.distribution(fitted.point)
    if isinstance(fitted.plain, Gaussian):
        mean, covariance = fitted.plain.moments(fitted.point, place.rows)
        return binding.family.with_given({"mu": mean[0] if len(mean) == 1 else mean, "cov": covariance})
    values: Params = parameter_values(model_of(fitted, "A distribution"), fitted.point, place.rows)
    return binding.family.with_given(
        {name: value.item() if value.size == 1 else value for name, value in values.items()}
    )


def simulate(fitted: Fitted, at: Any, times: int, seed: int | None) -> Any:
    """New true values of the response, before any censoring: data sets x rows."""
    binding, rng = fitted.only_binding("Simulation"), np.random.default_rng(seed)
    if isinstance(fitted.plain, Dependent):
        if at is not None:
            raise ModelError(f"{binding.family.name} is simulated for the rows of the fit, so it takes no at=.")
        return _decoded(binding, fitted.plain.drawn(fitted.point, rng, times))
    place = place_of(fitted, at)
    if not place.complete.all():
        raise DataError("Simulation needs a value in every column that the model uses.")
    rows = copies(place.rows, binding.sampling, times)
    if isinstance(fitted.plain, (Gaussian, GaussianMixture)):
        values = fitted.plain.drawn(fitted.point, rows, rng)
    else:
        values = draw(model_of(fitted, "Simulation"), fitted.point, rows, rng)
    return _decoded(binding, values.reshape(times, -1, *values.shape[1:]))


def _decoded(binding: Binding, values: Floats) -> Any:
    return np.asarray(binding.levels)[values.astype(int)] if binding.levels else binding.family.decode(values)


class Effect(NamedTuple):
    column: str
    outcome: Any
    value: float
    error: float


@np.errstate(all="ignore")
def marginal_effects(fitted: Fitted, what: str, quantile: float | None) -> list[Effect]:
    """For each column, the mean over the rows of the slope; for a factor, of the change from its first level."""
    model, _ = model_of(fitted, "A marginal effect"), place_of(fitted, None)
    binding, graphs, shares = model.binding, quantities(model, what, quantile), model.row_weights() / model.weight[0]
    terms = [predictor.terms for predictor in binding.arguments.predictors.values()]
    factors, found = {name for each in terms for name in each.factors}, []
    modelled = {name for each in terms for name in each.variables if not each.only_in_offset(name)}
    modelled |= {name for parameter in binding.arguments.functions for name in binding.family.given[parameter].columns}
    if not modelled:
        raise ModelError("This model has no covariates, so it has no marginal effects.")

    def total(key: str, column: Column, weights: Floats) -> Floats:
        """Each quantity's weighted sum and its gradient, with one column replaced."""
        rows = binding.arguments.rows(binding.columns | {key: column}, len(weights)).with_columns({"share": weights})
        sums = [model.of(graph * symbol("share"), rows) for graph, _ in graphs.values()]
        slopes = [each.by_row("slopes", fitted.point[None])[:, 0] for each in sums]
        return np.array([[own[0].sum(), *each.cross(own[1:])] for each, own in zip(sums, slopes)])

    for key, column in binding.columns.items():
        if column.name not in modelled:
            continue
        if column.name in factors or column.boolean:
            (_, first), *others = ((level, total(key, held, shares)) for level, held in column.each_level())
            changes = {f"{column.name}[{level}]": own - first for level, own in others}
        else:
            # Within the range of the data, which a spline cannot leave.
            x, step = (
                column.values,
                1e-5 * np.minimum(column.values.std(), np.where(column.values.min() > 0, column.values, inf)),
            )
            above, below = np.minimum(x + step, x.max()), np.maximum(x - step, x.min())
            ends = [
                total(key, column._replace(values=end, integers=None), shares / (above - below))
                for end in (above, below)
            ]
            changes = {column.name: ends[0] - ends[1]}
        for label, change in changes.items():
            gradients = np.where(fitted.maximum.pinned, 0, change[:, 1:])
            errors = np.sqrt(((gradients @ fitted.coordinate_covariance) * gradients).sum(1))
            found += [Effect(label, *each) for each in zip(graphs, change[:, 0].tolist(), errors.tolist())]
    return found
