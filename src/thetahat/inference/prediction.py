"""What a fit says about new rows: means, quantiles, parameters, whole distributions and random values."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from math import inf
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.engine.elementary import exp
from thetahat.engine.graph import hold, lift, symbol
from thetahat.estimation.fitted import Fitted
from thetahat.families.description import Params
from thetahat.families.discrete.labelled import Labelled
from thetahat.families.family import Family, as_drawn, formula_at, quantile_of
from thetahat.families.mixture import Mixture
from thetahat.families.vector import VectorFamily
from thetahat.families.whole_line import log_tails_anywhere
from thetahat.inference import targets as target_of
from thetahat.inference.targets import Targets
from thetahat.likelihood.bound import Bound
from thetahat.model.binding import Binding
from thetahat.model.predictive import Predictive
from thetahat.model.simulation import copies
from thetahat.spec.errors import DataError, ModelError, listing, unknown
from thetahat.spec.types import Flags, Floats, Ints, Value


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


def place_of(fitted: Fitted, at: Any, *, single: bool = False) -> Place:
    """With `single` and no `at`, the model must be the same in every row."""
    binding = fitted.only("A prediction")[0].binding
    if at is not None:
        return Place(*binding.rows_at(at))
    if not single:
        if not fitted.objective.sampling.in_memory:
            raise ModelError("The rows of a Dask frame are not in memory, so give the rows to predict for, with at=.")
        return Place(binding.rows, np.ones(len(binding.rows), bool))
    _anywhere(binding)
    return Place(binding.rows.take(np.zeros(1, np.int64)), np.ones(1, bool))


def quantities(model: Bound, what: str, quantile: float | None) -> dict[str, tuple[Value, tuple[float, float]]]:
    """The graph and range of each column of a prediction."""
    family, p = model.binding.family.row_family, model.binding.params()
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


def _fixed_support(family: Family, p: Params) -> tuple[float, float]:
    low, high = (
        end.data if end.op == "const" else side * inf for end, side in zip(map(lift, family.support(p)), (-1, 1))
    )
    return low, high


def _summary(family: Family, p: Params, what: str, quantile: float | None) -> tuple[Value, tuple[float, float]]:
    low, high = _fixed_support(family, p)
    if quantile is not None:
        _check_share(quantile)
        return quantile_of(family, lift(float(quantile)), p), (low, high)
    return (family.moments(p)[1], (0, inf)) if what == "variance" else (family.moments(p)[0], (low, high))


def targets_at(fitted: Fitted, place: Place, what: str, quantile: float | None) -> dict[str, Targets]:
    model = fitted.only("A prediction")[0]
    found = quantities(model, what, quantile)
    if quantile is not None and model.binding.family.traits.discrete:
        # The quantile of a count is a step function, so each step is made into a ramp that reaches it.
        family, p, ((label, (step, (low, high))),) = (
            model.binding.family.row_family,
            model.binding.params(),
            found.items(),
        )
        excess = exp(log_tails_anywhere(family, hold(step), p)[0]) - quantile
        ramp = hold(step) - excess * exp(-family.log_density(hold(step), p))
        return {label: replace(target_of.at_rows(label, ramp, place.rows, (low - 1, high)), whole=True)}
    return {
        label: target_of.at_rows(str(label), lift(graph), place.rows, ends) for label, (graph, ends) in found.items()
    }


@np.errstate(all="ignore")
def values_at(fitted: Fitted, at: Any, what: str, quantile: float | None) -> dict[Any, Floats]:
    """The columns of a prediction, with NaN in a row that lacks a value."""
    model, into = fitted.only("A prediction")
    if not model.traced:
        return described(*model.distribution(into(fitted.point), at), what, quantile)
    place, huge = place_of(fitted, at), model.geometry.huge if fitted.maximum.ends else inf
    values = {
        label: model.of(graph, place.rows).values(into(fitted.point[None]))[0]
        for label, (graph, _) in quantities(model, what, quantile).items()
    }
    return {
        label: place.spread(np.where(abs(own) > huge, np.sign(own + 0.5) * inf, own)) for label, own in values.items()
    }


def targets_for(fitted: Fitted, at: Any, what: str, quantile: float | None) -> tuple[dict[Any, Targets], Flags]:
    """The same columns as targets, in the complete rows; and which rows those are."""
    model, into = fitted.only("A prediction")
    if model.traced:
        place = place_of(fitted, at)
        return targets_at(fitted, place, what, quantile), place.complete
    family, complete = model.distribution(into(fitted.point), at)
    whole, (low, high) = quantile is not None and family.traits.discrete, ends_of(family, what, quantile)
    found = {}
    for label in described(family, complete, what, quantile):
        function, labels = partial(_numbers_at, at, what, quantile, label), [str(label)] * int(complete.sum())
        targets = target_of.numerical(labels, function, fitted.maximum.covariance, (low - whole, high))
        found[label] = replace(targets, whole=whole, by_row=True)
    return found, complete


def _numbers_at(
    at: Any, what: str, share: float | None, label: Any, model: Bound, point: Floats, which: Ints
) -> Floats:
    """A count's quantile is that of the distribution that spreads each value's probability over the unit below it."""
    family, complete = model.distribution(point, at)
    value = described(family, complete, what, share)[label][complete]
    if share is not None and family.traits.discrete:
        below, mass = (np.exp(formula_at(family, name, value, family.given)) for name in ("logcdf", "logpdf"))
        value = value - (below - share) / mass
    return value[which]


def ends_of(family: Family, what: str, quantile: float | None) -> tuple[float, float]:
    """The range of a column of `described`."""
    if isinstance(family, VectorFamily):
        return (0, inf) if what == "variance" else (-inf, inf)
    domains = (family.base if isinstance(family, Predictive) else family).domains
    if quantile is None and (domain := domains.get(what) or domains.get(f"{what}[1]")):
        return domain.low, domain.high
    if isinstance(family, (Mixture, Labelled)) and family.labelled:
        return 0, 1
    p = Params({name: symbol(name) for name in family.given})
    return (0, inf) if what == "variance" and quantile is None else _fixed_support(family, p)


def quantile_targets(fitted: Fitted, share: float, at: Any) -> Targets:
    model = fitted.only("A quantile")[0]
    if isinstance(model.binding.family.row_family, VectorFamily):
        raise ModelError(f"{model.binding.family.name} is a model of vectors, so it has no quantiles.")
    _check_share(share)
    if model.traced:
        place = place_of(fitted, at, single=True)
        found, complete = targets_at(fitted, place, "mean", share), place.complete
    else:
        at, family = _anywhere(model.binding) if at is None else at, model.binding.family
        long_run = model.distribution(fitted.only("A quantile")[1](fitted.point), at)[0]
        if np.isnan(formula_at(long_run, "ppf", share, long_run.given)).any():
            raise ModelError(f"The long-run quantiles of {family.name} have no formula. Use fit.simulate().")
        found, complete = targets_for(fitted, at, "mean", share)
    _require_complete(complete, "A quantile")
    return next(iter(found.values()))


def _anywhere(binding: Binding) -> dict[str, Any]:
    """A new row of a model that is the same in every row."""
    if names := [column.name for column in binding.columns.values() if column.name not in binding.model.tying]:
        raise ModelError(f"The distribution depends on {listing(names)}. Say where, with at={{...}}.")
    return {}


def _check_share(share: Any) -> None:
    if not (isinstance(share, Real) and 0 < float(share) < 1):
        raise ModelError(f"A quantile must be a number between 0 and 1, not {share!r:.40}.")


def _require_complete(complete: Flags, purpose: str) -> None:
    if not complete.all():
        raise DataError(f"{purpose} needs a value in every column that the model uses.")


def described(distribution: Family, complete: Flags, what: str, quantile: float | None) -> dict[Any, Floats]:
    """The columns of a prediction from a distribution for each row."""
    if isinstance(distribution, Predictive) and quantile is None and (own := distribution.parameter(what)) is not None:
        return {what: spread(own, complete)}
    if isinstance(distribution, VectorFamily) and what not in distribution.given:
        return {
            label: values
            for label, column in distribution.columns().items()
            for values in described(column, complete, what, quantile).values()
        }
    labelled = distribution.labelled if isinstance(distribution, (Mixture, Labelled)) else None
    if labelled and f"{what}[1]" not in distribution.given:
        if what != "mean" or quantile is not None:
            raise ModelError("For labels in dependent rows, predict() gives the chance of each, or a parameter.")
        chances = (
            formula_at(distribution, "logpdf", code, distribution.given) for code in range(len(labelled.levels or ()))
        )
        return {level: spread(np.exp(own), complete) for level, own in zip(labelled.levels or (), chances)}
    if quantile is not None:
        _check_share(quantile)
        columns = {f"quantile {quantile:g}": distribution.ppf(quantile)}
    elif what in distribution.given:
        columns = {what: distribution.given[what]}
    elif isinstance(distribution, Mixture) and f"{what}[1]" in distribution.given:
        given, weights = distribution.given, enumerate(distribution.weight_names, 1)
        columns = {what: sum(given[name] * given[f"{what}[{j}]"] for j, name in weights)}
    elif what in ("mean", "variance"):
        columns = {what: distribution.mean() if what == "mean" else distribution.var()}
    else:
        names = distribution.graphs if isinstance(distribution, Predictive) else distribution.given
        raise ModelError(unknown("quantity", what, ["mean", "variance", *names]))
    return {name: spread(values, complete) for name, values in columns.items()}


def distribution(fitted: Fitted, at: Any) -> Family:
    """The family with every parameter given: as numbers for one row, and as arrays for several."""
    model, into = fitted.only("A distribution")
    if at is None and model.binding.columns:
        place_of(fitted, None)
    found, complete = model.distribution(into(fitted.point), at)
    _require_complete(complete, "A distribution")
    return found


def simulate(fitted: Fitted, at: Any, times: int, seed: int | None) -> Any:
    """New true values of the response, before any censoring: data sets x rows."""
    model, into = fitted.only("Simulation")
    binding = model.binding
    if at is not None and binding.family.traits.dependence:
        raise ModelError(f"{binding.family.name} is simulated for the rows of the fit, so it takes no at=.")
    place = place_of(fitted, at)
    _require_complete(place.complete, "Simulation")
    values = model.drawn(into(fitted.point), copies(place.rows, binding.sampling, times), np.random.default_rng(seed))
    values = values.reshape(times, -1, *values.shape[1:])
    return (
        np.asarray(binding.levels)[values.astype(int)]
        if binding.levels
        else as_drawn(binding.family.row_family, values)
    )
