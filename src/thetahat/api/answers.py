"""The methods of a `Fit` that give what a paper reports."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.api.results import frame
from thetahat.estimation.fitted import Fitted
from thetahat.inference.answers import new_rows, ratios
from thetahat.inference.intervals import tabulate
from thetahat.inference.testing import terms

if TYPE_CHECKING:
    import pandas as pd


class Answering:
    _fitted: Fitted

    def ratios(self, level: float = 0.95, method: str = "auto", *, hazard: bool = False) -> pd.DataFrame:
        """Each coefficient on a log or logit scale as a ratio: `estimate`, `lower`, `upper`, `pvalue`, and its `kind`.

        With `hazard`, a Weibull's time ratios become hazard ratios.
        """
        targets, kinds = ratios.log_ratios(self._fitted, hazard)
        logs = tabulate(self._fitted, targets, level, method, tested=True)
        with np.errstate(over="ignore"):
            columns = {name: np.exp(logs[name]) for name in ("estimate", "lower", "upper")}
        return frame(
            columns | {"pvalue": logs["pvalue"], "kind": kinds, "method": logs["method"]}, list(targets.labels)
        )

    def anova(self) -> pd.DataFrame:
        """The `statistic`, `df` and `pvalue` of dropping each term from the model without its interactions.

        The tests are of likelihood ratios, or Wald's for a robust fit. `reference` names each one's distribution.
        """
        found = terms.anova(self._fitted)
        fields = ("statistic", "df", "pvalue", "method", "reference")
        return frame({field: [getattr(test, field) for test in found.values()] for field in fields}, list(found))

    def memberships(self, at: Any = None, y: Any = None) -> pd.DataFrame:
        """The probability that each row came from each component of a mixture, or each hidden state.

        `at` is new values, or a table of new rows with their response; or without it, if `y` gives that.
        """
        model, point = new_rows.on_rows(self._fitted, at, y, "A table of memberships")
        return frame(dict(enumerate(model.memberships(point), 1)), model.binding.row_labels)

    def states(self, at: Any = None, y: Any = None) -> pd.Series:
        """Each row's likeliest component, or the likeliest path of hidden states, from 1. See `memberships`."""
        model, point = new_rows.on_rows(self._fitted, at, y, "A path of states")
        return frame({"state": model.states(point)}, model.binding.row_labels)["state"]
