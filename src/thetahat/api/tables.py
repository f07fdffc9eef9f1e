"""The tables of `th.compare` and `th.study`: pandas frames that can also draw themselves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from thetahat.api.deferred import kinds
from thetahat.api.fit import Fit
from thetahat.inference.comparison import Entry
from thetahat.inference.study import Outcome
from thetahat.spec.errors import NoMLEError


class Comparison(pd.DataFrame):  # type: ignore[misc]
    """Families ranked by AICc. `fits` holds the fit of each that has one."""

    _metadata = ["fits"]
    fits: dict[str, Fit]

    def __repr__(self) -> str:
        """The numbers in full, with the long messages below them."""
        table, said = pd.DataFrame(self), self[self["message"] != ""]
        lines = [f"{family}: {message}" for family, message in zip(said["family"], said["message"])]
        return "\n".join([table.drop(columns="message").to_string(float_format="{:.6g}".format, na_rep=""), *lines])

    @property
    def best(self) -> Fit:
        """The fit with the lowest AICc."""
        if not self.fits:
            raise NoMLEError(f"No family has an estimate. {self['family'].iloc[0]}: {self['message'].iloc[0]}")
        return next(iter(self.fits.values()))

    def plot(self, ax: Any = None) -> Any:
        """The data against the best few families."""
        scores = dict(zip(self["family"], self["aicc"]))
        fits = {label: (fit._fitted, scores[label]) for label, fit in self.fits.items() if label in scores}
        return kinds.plot_comparison(fits, ax)


def comparison_table(entries: Sequence[Entry]) -> Comparison:
    fits = [entry.fitted for entry in entries]
    aicc = np.array([entry.aicc for entry in entries])
    with np.errstate(invalid="ignore"):
        support = np.exp(-0.5 * (aicc - aicc[0]))
        weights = support / np.nansum(support)
        gaps = aicc - aicc[0]
    table = Comparison(
        {
            "family": [entry.label for entry in entries],
            "parameters": pd.array([fitted.objective.space.size if fitted else None for fitted in fits], "Int64"),
            "loglik": [fitted.loglik if fitted else np.nan for fitted in fits],
            "aicc": aicc,
            "delta": gaps,
            "weight": weights,
        }
        | {name: [getattr(entry, name) for entry in entries] for name in Entry._fields[4:]}
        | {"status": [entry.status for entry in entries], "message": [entry.message for entry in entries]}
    )
    table.fits = {entry.label: Fit(entry.fitted) for entry in entries if entry.fitted}
    return table


class Study(pd.DataFrame):  # type: ignore[misc]
    """One row for each sample size and parameter. `estimates` holds every replicate's."""

    _metadata = ["estimates"]
    estimates: pd.DataFrame

    def plot(self, ax: Any = None) -> Any:
        """Each estimator's variance as the sample grows, against the bound."""
        return kinds.plot_study(self, ax)


def study_table(outcomes: Mapping[int, Outcome]) -> Study:
    parts, draws = [], []
    for size, outcome in outcomes.items():
        estimates, moments = (
            pd.DataFrame(values, columns=outcome.labels) for values in (outcome.estimates, outcome.moments)
        )
        with np.errstate(invalid="ignore"):
            columns = {
                "n": size,
                "parameter": outcome.labels,
                "truth": outcome.truth,
                "bias": estimates.mean().to_numpy() - outcome.truth,
                "variance": estimates.var().to_numpy(),
                "cramer_rao": outcome.bound,
                "coverage": outcome.coverage["default"],
                **{f"coverage_{method}": share for method, share in outcome.coverage.items() if method != "default"},
                "moments_bias": moments.mean().to_numpy() - outcome.truth,
                "moments_variance": moments.var().to_numpy(),
                "failed": outcome.failed.total(),
            }
        parts.append(pd.DataFrame(columns))
        both = {"estimate": estimates.melt()["value"], "moments": moments.melt()["value"]}
        draws.append(pd.DataFrame({"n": size, "parameter": np.repeat(outcome.labels, len(estimates))} | both))
    table = Study(pd.concat(parts, ignore_index=True))
    table.estimates = pd.concat(draws, ignore_index=True)
    return table
