"""The methods of a `Fit` that give what a paper reports."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.api.deferred import intervals, means, new_rows, ratios, survival, terms
from thetahat.api.results import frame
from thetahat.estimation.fitted import Fitted
from thetahat.tables.columns import index_of

if TYPE_CHECKING:
    import pandas as pd


class Answering:
    _fitted: Fitted

    def ratios(self, level: float = 0.95, method: str = "auto", *, hazard: bool = False) -> pd.DataFrame:
        """Each coefficient on a log or logit scale as a ratio: `estimate`, `lower`, `upper`, `pvalue`, and its `kind`.

        With `hazard`, a Weibull's time ratios become hazard ratios.
        """
        targets, kinds = ratios.log_ratios(self._fitted, hazard)
        logs = intervals.tabulate(self._fitted, targets, level, method, tested=True)
        with np.errstate(over="ignore"):
            columns = {name: np.exp(logs[name]) for name in ("estimate", "lower", "upper")}
        return frame(
            columns | {"pvalue": logs["pvalue"], "kind": kinds, "method": logs["method"]}, list(targets.labels)
        )

    def means(
        self,
        column: str | Sequence[str],
        at: Any = None,
        what: str = "mean",
        *,
        level: float = 0.95,
        method: str = "auto",
    ) -> pd.DataFrame:
        """The mean prediction with every row set to each level of a column, or each combination for several.

        `at` holds other columns at values, or gives the rows to average over. `what` is as in `predict`.
        """
        found = means.means(self._fitted, column, at, what)
        tables = {
            outcome: intervals.tabulate(self._fitted, own, level, method) for outcome, own in found.targets.items()
        }
        return _stacked(tables, dict(zip(found.names, zip(*found.cells))))

    def contrasts(
        self,
        column: str | Sequence[str],
        at: Any = None,
        what: str = "mean",
        *,
        against: Any = None,
        level: float = 0.95,
        method: str = "auto",
    ) -> pd.DataFrame:
        """Each difference of two `means`, such as "c - a", or each one `against` a level.

        The intervals hold all at once, and the p-values allow for there being several.
        """
        found = means.contrasts(means.means(self._fitted, column, at, what), against)
        tables = {
            outcome: intervals.tabulate(self._fitted, own, level, method, tested=True, simultaneous=True)
            for outcome, own in found.items()
        }
        return _stacked(tables, {"contrast": next(iter(found.values())).labels})

    def survival(self, times: Any, at: Any = None, *, level: float = 0.95, method: str = "auto") -> pd.DataFrame:
        """The chance of exceeding each time, for each row of `at`."""
        return self._curve(times, at, False, level, method)

    def hazard(self, times: Any, at: Any = None, *, level: float = 0.95, method: str = "auto") -> pd.DataFrame:
        """The rate of events at each time among those that are left, for each row of `at`."""
        return self._curve(times, at, True, level, method)

    def _curve(self, times: Any, at: Any, hazard: bool, level: float, method: str) -> pd.DataFrame:
        times = survival.checked_times(times)
        table = survival.curve(self._fitted, times, at, hazard, level, method)
        rows, index = len(table["estimate"]) // len(times), index_of(at)
        labels = {"row": np.repeat(np.arange(rows) if index is None else index, len(times))} if rows > 1 else {}
        return _stacked({"": table}, labels | {"time": np.tile(times, rows)})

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


def _stacked(tables: Mapping[Any, Mapping[str, Any]], labels: Mapping[str, Any]) -> pd.DataFrame:
    """One table from that of each outcome, with each label's outcomes together."""
    import pandas as pd

    keys = frame(labels)
    index = pd.MultiIndex.from_frame(keys) if len(labels) > 1 else pd.Index(keys.iloc[:, 0])
    order = ("estimate", "se", "lower", "upper", "pvalue", "method")
    parts = {
        outcome: frame({name: own[name] for name in order if name in own}, index) for outcome, own in tables.items()
    }
    if len(parts) == 1:
        return next(iter(parts.values()))
    joined = pd.concat(parts, names=["outcome"]).reorder_levels([*range(1, len(labels) + 1), 0])
    return joined.iloc[np.arange(len(joined)).reshape(len(parts), -1).T.ravel()]
