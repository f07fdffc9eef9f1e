"""Which plots suit a fit: first what its model is about, then checks of it, and last its likelihood."""

from __future__ import annotations

import re
from typing import NamedTuple

from thetahat.dependence.partial import Cox
from thetahat.estimation.fitted import Fitted
from thetahat.families.continuous.gen_pareto import GenPareto
from thetahat.families.continuous.gev import GEV
from thetahat.families.continuous.gumbel import Gumbel
from thetahat.families.wrappers import Truncated
from thetahat.model.response import EXACT, RIGHT
from thetahat.views.drawable import Drawable
from thetahat.views.plots import likelihood, quantiles, residuals
from thetahat.views.plots.columns import MOST_GROUPS, explanatory, is_factor, natural_groups
from thetahat.views.plots.components import given_bins
from thetahat.views.plots.effect import has_effects

_MOST_OF_A_KIND = 4
_OF_A_BASIS = re.compile(r"\)\[\d+\]")  # as in bs(x, df=5)[2], which means nothing alone


class Choice(NamedTuple):
    kind: str
    names: tuple[str, ...] = ()
    by: str | None = None


def suitable(fitted: Fitted) -> list[Choice]:
    """The most useful first. An overview has room for four."""
    in_memory = fitted.plain.sampling.in_memory
    alone = in_memory and len(fitted.plain.summands) == 1 and bool(fitted.bindings)
    data = Drawable.rows_of(fitted, "A plot") if alone else None
    subjects, checks = _subjects(data) if data else [], []
    if data and Drawable.suits(fitted.plain):
        if not subjects and not (data.censored and isinstance(data.family, Truncated) and not data.alike):
            subjects.append(Choice("fit"))  # whose steps would make no allowance for delayed entry
        if data.has_tails and data.objective.sampling.complete and not (data.levels and data.alike):
            checks = [Choice("qq"), Choice("residuals")]
    elif in_memory and residuals.has_residuals(fitted):
        checks = [Choice("qq"), Choice("residuals")]
    found = subjects[:2] + checks + subjects[2:]
    # A profile refits the model at each of its points, which for dependent rows takes many times as long as the fit.
    slow = fitted.plain.sampling.dependence or any(binding.arguments.latent for binding in fitted.bindings)
    names = likelihood.leading(fitted) if fitted.has_covariance and not (slow and len(found) > 1) else []
    names = [name for name in names if not _OF_A_BASIS.search(name)]
    plain = not subjects or not (data and explanatory(data.objective))
    if plain and fitted.status == "converged" and (pair := likelihood.free_pair(fitted, names)):
        found.append(Choice("surface", tuple(pair)))
    if data and Drawable.suits(fitted.plain) and checks and quantiles.has_one_distribution(data):
        if isinstance(data.family, (GEV, Gumbel, GenPareto)):
            found.insert(1, Choice("return"))
        else:
            found.append(Choice("probability"))
    return found + [Choice("profile", (name,)) for name in names[:_MOST_OF_A_KIND]]


def _subjects(data: Drawable) -> list[Choice]:
    """The best of each kind, and then more of the same kinds."""
    model, family = data.objective, data.objective.binding.family
    columns = explanatory(model) if has_effects(model) else []
    kinds: list[list[Choice]] = []
    if model.sampling.in_time_order:
        kinds.append([Choice("series", (name,)) for name in data.responses])
    lifetimes = data.censored and set(data.kinds.tolist()) <= {EXACT, RIGHT} and not model.sampling.in_time_order
    if isinstance(family, Cox) or (lifetimes and data.has_tails and (columns or not model.traced)):
        strata = [own for own in model.binding.columns.values() if own.name in getattr(family, "sets", ())]
        kinds.append([Choice("survival", by=natural_groups(model, columns + strata))])
    drawn = [own for own in columns if not is_factor(model, own) or len(own.labelled().levels or ()) <= MOST_GROUPS]
    kinds.append(
        [
            Choice("effect", (own.name,), None if data.levels and len(data.levels) > 2 else by)
            for own in drawn[:_MOST_OF_A_KIND]
            for by in [natural_groups(model, [other for other in columns if other is not own])]
        ]
    )
    binned = not (data.censored or data.levels) or given_bins(data) is not None
    if (family.traits.has_components or len(data.responses) > 1) and binned and data.has_tails:
        kinds.append([Choice("components", (name,)) for name in data.responses] * model.sampling.complete)
    kinds.append([Choice("groups", (name,)) for name in model.binding.arguments.latent.groupings])
    return [own[place] for place in range(_MOST_OF_A_KIND) for own in kinds if place < len(own)]
