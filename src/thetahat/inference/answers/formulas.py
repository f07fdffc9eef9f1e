"""A fit's formulas under the names that it reports: their links, and which coefficients belong to which term."""

from __future__ import annotations

import re
from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from thetahat.estimation.fitted import Fitted
from thetahat.families.discrete.categorical import Categorical
from thetahat.families.discrete.ordinal import Ordinal
from thetahat.families.mixture import Mixture
from thetahat.families.specification import Specification
from thetahat.likelihood.bound import Bound
from thetahat.model.arguments import Predictor
from thetahat.spec.inputs import CENSORING
from thetahat.terms.formula import Term
from thetahat.terms.latent import Smooth


class Regression(NamedTuple):
    """One formula. It may serve all the log-odds of a Categorical, means of a vector or components that can swap."""

    name: str  # of its parameter, in the fit
    parameter: str  # and in `family`
    family: Specification  # inside any wrappers or mixture
    link: str
    censored: bool
    terms: dict[Term, list[str]]  # with the fit's names for their coefficients
    smooths: list[tuple[Smooth, list[str]]]  # and for their standard deviations

    def smooth_of(self, term: Term) -> Smooth | None:
        """The smooth whose straight part this term is."""
        parts = {each.expression for each in term.variables}
        return next((smooth for smooth, _ in self.smooths if parts in map(set, smooth.straight)), None)

    @property
    def of_smooths(self) -> list[str]:
        """The parameters that belong to its smooths."""
        straight = [name for term, names in self.terms.items() if self.smooth_of(term) for name in names]
        return [*straight, *(name for _, names in self.smooths for name in names)]


def regressions(fitted: Fitted) -> list[Regression]:
    found: dict[str, Regression] = {}
    for part, into in fitted.objective.summands:
        for predictor in part.binding.arguments.predictors.values() if isinstance(part, Bound) else ():
            assert isinstance(part, Bound) and predictor.terms.formula
            family, parameter = _owner(part.binding.family.row_family.innermost, predictor.parameter)
            # Components and states can swap their numbers, so a term is dropped from all of them or none.
            symmetric = part.binding.family.traits.symmetric
            alike = re.sub(r"\[\d+,\d+\]$", "", parameter) if symmetric else predictor.parameter
            name = family.main if isinstance(family, Categorical) else alike
            # A vector's mean has a copy of the formula for each column, as in mu[height].x.
            starts = [own.removesuffix(predictor.basis.names[0]) for own in part.space.names if predictor.basis.names]
            starts = [own for own in starts if re.fullmatch(rf"{re.escape(predictor.parameter)}(\[.*\])*\.", own, re.S)]
            terms = {
                term: [
                    into.names.get(start + own, start + own)
                    for start in starts
                    for own in term.coefficients
                    if own in predictor.basis.names
                ]
                for term in predictor.terms.formula.terms
            }
            name = _prefix(into.names, predictor) + name
            smooths = [
                (each.smooth, [into.names.get(sd, sd) for sd in each.sds])
                for each in part.binding.arguments.latent.smooths
                if each.parameter == predictor.parameter
            ]
            if (earlier := found.get(name)) and earlier.terms.keys() == terms.keys():
                terms = {term: list(dict.fromkeys(earlier.terms[term] + own)) for term, own in terms.items()}
                smooths += earlier.smooths
            key = name if not earlier or earlier.terms.keys() == terms.keys() else f"{name} {len(found)}"
            link, censored = _link(family, predictor), CENSORING in part.rows.columns
            found[key] = Regression(name, parameter, family, link, censored, terms, smooths)
    return list(found.values())


def _prefix(renamed: Mapping[str, str], predictor: Predictor) -> str:
    """What a sum has put before the names of all the coefficients that it does not share."""
    added = {new.removesuffix(old) for old in predictor.names if (new := renamed.get(old, old)).endswith(old)}
    return max(added, key=len, default="")


def _owner(family: Specification, parameter: str) -> tuple[Specification, str]:
    numbered = re.fullmatch(r"(.*)\[(\d+)\]", parameter)
    if isinstance(family, Mixture) and numbered:
        return family.components[int(numbered[2]) - 1].innermost, numbered[1]
    return family, parameter


def _link(family: Specification, predictor: Predictor) -> str:
    if isinstance(family, Ordinal) and predictor.parameter == family.main:
        return f"cumulative {family.link}"
    if isinstance(family, Categorical):
        return "multinomial logit"
    low, high, name = predictor.domain.low, predictor.domain.high, predictor.parameter
    above, below = f"{name} {'-+'[low < 0]} {abs(low):g}" if low else name, f"{high:g} - {name}"
    usual = {(-inf, inf): "identity", (0, inf): "log", (0, 1): "logit"}.get((low, high))
    other = f"log({above})" if high == inf else f"-log({below})" if low == -inf else f"log({above}) - log({below})"
    return predictor.link or usual or other


def baselines(found: list[Regression]) -> dict[str, object]:
    """Each factor whose coefficients compare its levels with one of them, and that level."""
    return {
        variable.name: variable.baseline
        for regression in found
        for term in regression.terms
        for variable in term.variables
        if variable.levels and variable.contrasts is None and not variable.is_flag
        if any(variable.name + variable.suffixes[0] in own for own in term.coefficients if variable.suffixes)
    }
