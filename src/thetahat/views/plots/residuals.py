"""Plots of quantile residuals, which are standard normal under any model that is right."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy import special

from thetahat.estimation.fitted import Fitted
from thetahat.inference.residuals import quantile_residuals
from thetahat.likelihood.bound import Bound
from thetahat.spec.errors import ModelError
from thetahat.spec.inputs import PREDICTOR
from thetahat.spec.types import Floats
from thetahat.tables.columns import Column
from thetahat.views.drawable import require_rows, some_rows
from thetahat.views.plots.empirical import binned_means, of_exact
from thetahat.views.plots.style import GREY, LEVEL, ORANGE, PALE, dots, finish, label_levels

_MOST_DOTS = 1500


def _residuals(fitted: Fitted) -> tuple[Floats, Floats]:
    """With their weights. A row at an end of the support has an infinite one, which is drawn as the most extreme."""
    require_rows(fitted, "A plot of residuals")
    residuals, weights = quantile_residuals(fitted, fitted.seed), fitted.plain.unit_weights()
    weights = weights if len(weights) == len(residuals) else np.ones(len(residuals))
    farthest = -special.ndtri(0.5 / max(weights.sum(), 2))
    return np.nan_to_num(residuals, posinf=farthest, neginf=-farthest), weights


def has_residuals(fitted: Fitted) -> bool:
    try:
        quantile_residuals(fitted)
    except ModelError:
        return False
    return True


def plot_residual_quantiles(fitted: Fitted, ax: Axes) -> None:
    steps = of_exact(*_residuals(fitted))
    expected = special.ndtri(steps.middle)
    ax.fill_between(expected, *special.ndtri(steps.band), color=PALE, linewidth=0, label=f"{LEVEL:.0%} band")
    ax.plot(expected, expected, color=ORANGE, linewidth=1.5)
    ax.plot(expected, steps.x, **dots(len(expected)), label="residuals")
    finish(ax, "Q\N{EN DASH}Q plot of residuals", "standard normal quantile", "quantile residual")


def _against(fitted: Fitted, name: str | None, count: int) -> Column:
    """The named column, or the fitted main parameter where it varies, or else the order of the rows."""
    (objective, into), *others = fitted.plain.summands
    if name is not None:
        column = fitted.only("A plot against a column")[0].binding.align(name, name)
        if len(column.values) != count:
            raise ModelError(f"The residuals of this model do not line up with {name}.")
        return column
    if (
        isinstance(objective, Bound)
        and objective.traced
        and not others
        and PREDICTOR + objective.binding.family.main in objective.rows.designs
    ):
        main = objective.binding.family.main
        values = objective.of(objective.binding.params()[main]).values(into(fitted.point[None]))[0]
        if np.ptp(values) > 0:
            return Column(f"fitted {main}", values)
    return Column("order in the data", np.arange(1.0, count + 1))


def plot_residuals(fitted: Fitted, ax: Axes, name: str | None = None) -> None:
    residuals, weights = _residuals(fitted)
    column = _against(fitted, name, len(residuals))
    present = ~np.isnan(column.values)
    x, residuals, weights = column.values[present], residuals[present], weights[present]
    if not len(x):
        raise ModelError(f"{column.name} has no values in the rows of the fit.")
    shown = some_rows(len(x), _MOST_DOTS)
    if len(shown) < len(x):  # the outliers are what one looks for
        shown = np.union1d(shown, np.argpartition(abs(residuals), -20)[-20:])
    ax.axhline(0, color=GREY, linewidth=0.8)
    for side in special.ndtri([(1 - LEVEL) / 2, (1 + LEVEL) / 2]):
        ax.axhline(side, color=GREY, linewidth=0.8, linestyle=":")
    label = f"{len(shown):,} of {len(x):,} rows" if len(shown) < len(x) else None
    ax.plot(x[shown], residuals[shown], **dots(len(shown)), alpha=0.7 if len(shown) < 500 else 0.4, label=label)
    _local_means(ax, x, residuals, weights, x[shown], joined=column.levels is None)
    if column.levels is not None:
        label_levels(ax, column.levels)
        ax.set_xlim(-0.5, len(column.levels) - 0.5)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=bool(np.all(x[shown] % 1 == 0))))
    finish(ax, "Residuals", column.name, "quantile residual")


def _local_means(ax: Axes, x: Floats, residuals: Floats, weights: Floats, sample: Floats, joined: bool) -> None:
    if (count := len(x) // 12) >= 2:
        means = binned_means(x, residuals, weights, count if joined else None, sample)
        ax.plot(*means, "o-" if joined else "o", color=ORANGE, linewidth=2, markersize=4, label="local mean")
