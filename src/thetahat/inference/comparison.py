"""Fits several families to the same data, to rank them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from thetahat.estimation.estimate import estimate
from thetahat.estimation.fitted import Fitted
from thetahat.families.continuous.normal import Normal
from thetahat.families.family import REGISTRY, Family
from thetahat.families.specification import Specification, as_model
from thetahat.families.wrappers import ZeroInflated
from thetahat.inference.checking import ANDERSON_DARLING, KOLMOGOROV_SMIRNOV, check, distances
from thetahat.likelihood import replication
from thetahat.likelihood.assembly import single
from thetahat.model.binding import bind, check_response
from thetahat.model.response import EXACT
from thetahat.spec.errors import DataError, EstimationError, ModelError, ThetahatError, listing, unknown
from thetahat.spec.inputs import CENSORING
from thetahat.tables.table import as_table

# Triangular is left out: its ends lie just beyond the rows, and gain more than AICc charges for them.
_REAL = ("Normal", "StudentT", "SkewNormal", "Logistic", "Laplace", "Cauchy", "Gumbel", "GEV", "Uniform")
_FROM_ZERO = ("Exponential", "GenPareto")
_POSITIVE = ("LogNormal", "Gamma", "Weibull", "LogLogistic", "InverseGaussian", "Pareto")
_CHECK_REPS = 199
# AICc takes an end that rests on a row for a regular parameter. It gains twice as much even where the family is right,
# and rules out the 1 new value in n + 1 that falls beyond it. This is the least further charge with which such fits win
# under 1 time in 20 on simulated normal and gamma samples of 20 rows.
END_CHARGE = 6
_NO_ROOM = 1e-3  # of the probability 1 / n that is due beyond the outermost row


class Entry(NamedTuple):
    label: str
    fitted: Fitted | None
    status: str
    message: str = ""
    anderson_darling: float = np.nan
    kolmogorov_smirnov: float = np.nan
    check_pvalue: float = np.nan
    ends: int = 0  # of the fitted support, that rest on a row

    @property
    def aicc(self) -> float:
        return self.fitted.aicc + END_CHARGE * self.ends if self.fitted else np.nan


def family_named(name: str) -> Family:
    by_name = {key.casefold(): family for key, family in REGISTRY.items()}
    if name.casefold() not in by_name:
        raise ModelError(unknown("family", name, REGISTRY))
    return by_name[name.casefold()]()


def suitable(y: Any, table: Any, weights: Any, discrete: bool | None) -> list[Family]:
    rows = bind(Normal(), y, table, weights).rows
    values, exact = rows.columns["y"], rows.columns.get(CENSORING, np.array(EXACT)) == EXACT
    if discrete is None:
        discrete = bool(np.all(exact) and values.min() >= 0 and np.all(values == np.floor(values)))
    if discrete:
        if values.min() >= 0 and values.max() <= 1 and np.all(exact):
            return [family_named("Bernoulli"), family_named("Poisson")]
        counts = [family_named("Poisson"), family_named("NegativeBinomial")]
        return [*counts, *map(ZeroInflated, counts)] if values.min() <= 0 else [*counts, family_named("Geometric")]
    lowest = np.where(exact, values, np.nextafter(values, np.inf)).min()
    names = _REAL + _FROM_ZERO * bool(values.min() >= 0) + _POSITIVE * bool(lowest > 0)
    return list(map(family_named, names + ("Beta",) * bool(lowest > 0 and rows.columns.get("upper", values).max() < 1)))


def _label(family: Specification) -> str:
    return repr(family).replace("()", "")


def rank(
    y: Any,
    families: Iterable[Any] | None,
    data: Any,
    weights: Any,
    discrete: bool | None,
    seed: int,
    checked: bool = True,
) -> list[Entry]:
    """One entry per family, best first by AICc. Only the best is checked by simulation."""
    table = as_table(data)
    models: Sequence[Specification]
    if families is None:
        models = suitable(y, table, weights, discrete)
    else:
        listed = [families] if isinstance(families, (str, Specification, type)) else families
        models = [family_named(each) if isinstance(each, str) else as_model(each) for each in listed]
    kinds = {(model.traits.discrete, model.traits.mass_at_zero) for model in models}
    if len(kinds) != 1:
        counts = listing(_label(model) for model in models if model.traits.discrete or model.traits.mass_at_zero)
        raise ModelError(
            f"Probabilities ({counts}) and densities cannot be ranked together."
            if kinds
            else "There are no families to compare."
        )
    entries = [_entry(model, y, table, weights, seed) for model in models]
    fits = [entry.fitted for entry in entries if entry.fitted]
    if len({fitted.nobs for fitted in fits}) > 1:
        raise DataError("The models use different rows, because of missing values. Drop those rows first.")
    if not fits and len({entry.message for entry in entries}) == 1 and entries[0].status == "bad_data":
        raise DataError(entries[0].message)
    entries.sort(
        key=lambda entry: (
            entry.fitted is None,
            entry.aicc if entry.fitted else 0,
            entry.fitted.aic if entry.fitted else 0,
        )
    )
    if checked and entries[0].fitted:
        try:
            entries[0] = entries[0]._replace(check_pvalue=check(entries[0].fitted, _CHECK_REPS, seed).pvalue)
        except ModelError as error:
            entries[0] = entries[0]._replace(message=f"Not checked: {error}")
    return entries


def _entry(model: Specification, y: Any, table: Any, weights: Any, seed: int) -> Entry:
    try:
        binding = bind(model, y, table, weights)
        check_response(binding)
        fitted = estimate(single(binding), seed=seed)
    except (EstimationError, DataError) as error:
        return Entry(_label(model), None, getattr(error, "status", "bad_data"), str(error).replace("\n", " "))
    try:
        tails = replication.tails(fitted.plain, fitted.point[None], None, np.random.default_rng(seed))
    except ThetahatError:  # a user's family with no support= has no CDF
        tails = None
    if tails is None:
        return Entry(_label(model), fitted, fitted.status)
    found = distances(tails, binding.rows.columns.get("weight"))
    on_edge = fitted.status == "boundary" and not model.traits.discrete
    ends = np.count_nonzero(tails.min(axis=(1, 2)) < np.log(_NO_ROOM / fitted.nobs)) if on_edge else 0
    statistics = found[ANDERSON_DARLING][0], found[KOLMOGOROV_SMIRNOV][0]
    return Entry(_label(model), fitted, fitted.status, "", *statistics, ends=int(ends))
