"""A fit as a file holds it: numbers that were computed once, and its models without their rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf, nan
from typing import Any

import numpy as np

from thetahat.estimation.candidate import Maximum
from thetahat.estimation.fitted import Corrected, Fitted, Robust
from thetahat.likelihood.assembly import of_estimates, of_stored, single
from thetahat.likelihood.bound import Bound
from thetahat.likelihood.sum import combined, fixed_in
from thetahat.model.model import Memory
from thetahat.model.packing import outline, unpacked
from thetahat.model.saving import read_model, unobserved
from thetahat.model.sharing import Embedding
from thetahat.spec.errors import DataError, ModelError, ThetahatError
from thetahat.spec.types import Floats

FORMAT = 2
_DAMAGED = ThetahatError, LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError
_ONLY_ESTIMATES = "it is in format 1, which holds only the estimates. Write it with fit.save() or --save"


def _numbers(stored: Any, *shape: int) -> Floats:
    """None is NaN, and infinities are text."""
    numbers = np.array(stored, float)
    if numbers.shape != shape and (numbers.size or all(shape)):
        raise ValueError(f"an array has shape {numbers.shape} in place of {shape}")
    return numbers.reshape(shape)


def _stored(key: str) -> Any:
    return property(lambda self: self.known[key])


@dataclass(frozen=True, eq=False)
class Loaded(Fitted):
    document: Mapping[str, Any] = field(default_factory=dict)
    known: Mapping[str, Any] = field(default_factory=dict)  # its entries, as `Fitted` gives them

    values, errors, covariance, has_covariance = map(_stored, ("values", "errors", "covariance", "has_covariance"))
    loglik, aic, aicc, bic, nobs = map(_stored, ("loglik", "aic", "aicc", "bic", "nobs"))
    model, penalty, fixed, edf = map(_stored, ("model", "penalty", "fixed", "edf"))

    @property
    def point(self) -> Floats:
        return self.maximum.point

    @property
    def notes(self) -> list[str]:
        return [*self.known["notes"], "Loaded from a file, which holds no rows, so the intervals are Wald's."]

    def only(self, purpose: str) -> tuple[Bound, Embedding]:
        if reason := self.known["unsaved"]:
            raise ModelError(f"{purpose} needs the model, and the file does not have it: {reason}.")
        return super().only(purpose)

    def on(self, at: Any) -> Fitted:
        """The same estimates, for new rows that are to be simulated."""
        model, into = self.only("Simulation")
        part = single(unobserved(model.binding, at), natural=True).in_space(model.space)
        part.declared = model.declared
        return replace(self, objective=combined([part], [into.names], fixed_in(self.objective)))


def loaded(document: Any, source: str) -> Loaded:
    number = document.get("format") if isinstance(document, Mapping) else None
    if type(number) is not int or number < 1:
        raise DataError(f"{source} is not a saved fit: it has no format number.")
    if number > FORMAT:
        raise DataError(f"{source} is in format {number}, and this thetahat reads up to {FORMAT}. Upgrade thetahat.")
    if "groups" in document:
        raise DataError(f"{source} is a table of fits by group, not one fit. Read it with json.load.")
    try:
        return _read(unpacked(document) if number > 1 else _from_format_1(document) | dict(document), document)
    except _DAMAGED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise DataError(f"{source} is damaged: {cause}.") from None


def _from_format_1(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The entries that format 2 added, as far as they follow from the others."""
    loglik, aic = _numbers([stored["loglik"], stored["aic"]], 2).tolist()
    size, nobs = np.rint(aic / 2 + loglik).item(), stored["nobs"] or 0
    return {
        "aicc": aic + 2 * size * (size + 1) / (nobs - size - 1) if nobs > size + 1 else inf if nobs else nan,
        "penalised_loglik": None if stored["penalty"] else loglik,
        "coefficients": [name for name in stored["params"] if "." in name and name.split(".")[0] not in ("sd", "corr")],
        "edf": None,
        "notes": [],
        "fixed": [],
        "unsaved": _ONLY_ESTIMATES,
    }


def _read(stored: Mapping[str, Any], document: Mapping[str, Any]) -> Loaded:
    names, count = list(stored["params"]), len(stored["params"])
    values, has_covariance = _numbers(list(stored["params"].values()), count), stored["cov"] is not None
    by_name, errors = dict(zip(names, values.tolist())), _numbers([stored["se"][name] for name in names], count)
    covariance = _numbers(stored["cov"], count, count) if has_covariance else np.zeros((0, 0))
    ends = {name: by_name[name] for name in stored["at_boundary"]}
    if stored["status"] != ("boundary" if ends else "converged") or np.isnan(values).any():
        raise ValueError("its status and its estimates do not agree")
    if has_covariance and not np.allclose(errors**2, covariance.diagonal().clip(0), 1e-6, 0, equal_nan=True):
        raise ValueError("its standard errors and its covariance do not agree")
    known: dict[str, Any] = {
        key: float(_numbers(stored[key])) for key in ("loglik", "aic", "aicc", "bic", "edf", "penalised_loglik")
    } | {
        "values": values,
        "errors": errors,
        "covariance": covariance,
        "has_covariance": has_covariance,
        "nobs": int(stored["nobs"] or 0),
        "model": str(stored["model"]),
        "penalty": stored["penalty"],
        "fixed": {name: by_name[name] for name in stored["fixed"]},
        "notes": list(map(str, stored["notes"])),
        "unsaved": stored["unsaved"],
    }
    plausible = None
    if stored["unsaved"]:
        objective = of_estimates(names, np.isin(names, stored["coefficients"]))
        point, inner, pinned = values, np.where(np.isnan(covariance), 0, covariance), np.isnan(errors)
    else:
        finite = by_name | {name: float(value) for name, value in stored["stand_ins"].items()}
        if any(outline(part["memory"]) != part.get("outline", outline({})) for part in stored["parts"]):
            raise ValueError("a part of what it keeps for predictions is missing")
        parts = [of_stored(read_model(part, Memory(unpacked(part["memory"])))) for part in stored["parts"]]
        held = {name: finite[name] for name in stored["constant"]}
        objective = combined(parts, [dict(part["names"]) for part in stored["parts"]], held)
        if list(objective.space.names) != names:
            raise ValueError("its model and its estimates have different parameters")
        point = objective.space.point(_numbers(list(finite.values()), count))
        moving = ~objective.space.constant
        (origin,), (slopes,) = objective.space.parameters(np.zeros((1, len(point))))
        if len(around := stored.get("plausible", ())):
            plausible = np.linalg.solve(slopes[moving], (_numbers(around, len(around), count) - origin)[:, moving].T).T
        root = np.linalg.solve(slopes[moving], np.array(stored["cov_root"], float, ndmin=2)[:count][moving])
        inner, pinned = root @ root.T, np.zeros(len(point), bool)
    return Loaded(
        objective,
        Maximum(point, known["penalised_loglik"], inner, pinned, ends, bool(stored.get("kinked"))),
        robust=None if stored["covariance"] == "information" else Robust(str(stored["covariance"]), inner),
        corrected=Corrected(str(stored["bias_correction"]), values) if stored["bias_correction"] else None,
        plausible=plausible,
        document=document,
        known=known,
    )
