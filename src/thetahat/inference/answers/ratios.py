"""Coefficients as the ratios that they are the logarithms of."""

from __future__ import annotations

from math import prod

import numpy as np

from thetahat.engine.graph import symbol
from thetahat.estimation.fitted import Fitted
from thetahat.families.continuous.loglogistic import LogLogistic
from thetahat.families.continuous.weibull import Weibull
from thetahat.families.wrappers import Truncated
from thetahat.inference import targets as target_of
from thetahat.inference.answers.formulas import Regression, regressions
from thetahat.inference.targets import Targets
from thetahat.spec.errors import ModelError, listing
from thetahat.terms.formula import Term


def log_ratios(fitted: Fitted, hazard: bool) -> tuple[Targets, list[str]]:
    """The logarithm of each ratio, and what it is a ratio of."""
    found, kinds = regressions(fitted), dict[str, str]()
    for regression in found:
        if kind := _kind(regression):
            terms = (
                own for term, own in regression.terms.items() if _compares(term) and not regression.smooth_of(term)
            )
            kinds |= {name: kind for own in terms for name in own}
    if not kinds:
        links = listing(f"{each.name} has the {each.link} link" for each in found if not _kind(each))
        remedy = f", but {links}. Use contrasts() or marginal_effects()." if links else ", and this model has none."
        raise ModelError(f"A ratio needs a coefficient on a log or logit scale{remedy}")
    if not hazard or set(kinds.values()) == {"hazard ratio"}:
        return target_of.parameters(fitted.objective, list(kinds)), list(kinds.values())
    (only, *others), family = found, fitted.only("A hazard ratio")[0].binding.family.row_family
    while isinstance(family, Truncated):
        family = family.base
    if others or not isinstance(family, Weibull) or only.parameter != "scale" or "shape" not in fitted.names:
        raise ModelError("Time ratios are hazard ratios too only for a Weibull whose shape is one estimated number.")
    graphs = [-symbol("shape") * symbol(name) for name in kinds]
    return target_of.functions(list(kinds), graphs), ["hazard ratio"] * len(kinds)


def _compares(term: Term) -> bool:
    """An intercept does not, and neither do factors with a coefficient for every level in its place."""
    return len(term.coefficients) != prod(len(variable.levels or ()) for variable in term.variables)


def _kind(regression: Regression) -> str:
    family, parameter, link = regression.family, regression.parameter, regression.link
    position = family.traits.position
    if link.endswith("logit"):
        return "odds ratio"
    if link == "cloglog" or (link == "log" and parameter in ("rate", "hazard") and not family.traits.discrete):
        return "hazard ratio"
    # On its usual link such a parameter shifts log(y), and so multiplies every quantile.
    usual = "log" if parameter in family.domains and family.domains[parameter].low == 0 else "identity"
    if position and position[0] == parameter and position[1] is np.log and link == usual:
        if regression.censored or isinstance(family, (Weibull, LogLogistic)):
            return "time ratio"
        return "ratio of means" if family.name.startswith("Gamma") else "ratio of medians"
    if link != "log":
        return ""
    if parameter in ("rate", "mu"):
        return "rate ratio" if family.traits.discrete else "ratio of means"
    return "risk ratio" if parameter == "p" else f"ratio of {parameter}"
