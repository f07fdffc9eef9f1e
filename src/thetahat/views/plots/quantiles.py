"""Q-Q, probability and return-level plots."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from thetahat.estimation.fitted import Fitted
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats
from thetahat.views.drawable import Drawable
from thetahat.views.plots.distribution import empirical
from thetahat.views.plots.empirical import Empirical
from thetahat.views.plots.residuals import plot_residual_quantiles
from thetahat.views.plots.style import LEVEL, ORANGE, PALE, dots, finish, plain_log_ticks

_PERCENTS = (50, 99, 1, 90, 10, 99.9, 0.1, 99.99, 0.01, 75, 25, 95, 5, 99.9999, 0.0001)  # the most useful first


def has_one_distribution(drawable: Drawable) -> bool:
    return (
        drawable.alike
        and drawable.has_tails
        and not (drawable.family.traits.discrete or drawable.family.traits.mass_at_zero)
    )


def _steps(fitted: Fitted, purpose: str) -> tuple[Drawable, Empirical]:
    drawable = Drawable.of(fitted, purpose)
    if not has_one_distribution(drawable):
        raise ModelError(
            f"{purpose} needs one continuous distribution for every row, with a known support. "
            "For counts or a model with covariates, plot 'qq' or 'residuals'."
        )
    steps = empirical(drawable)
    inside = (steps.middle > 0) & (steps.middle < 1 - 1e-9)
    if not inside.any():
        raise ModelError(f"{purpose} has nothing to show: the data place no quantile.")
    return drawable, Empirical(steps.method, *(part[..., inside] for part in steps[1:]))


def _band(drawable: Drawable, steps: Empirical) -> Floats:
    return drawable.quantiles(steps.band.ravel()).reshape(2, -1)


def _frame(*values: Floats, log: bool = False) -> tuple[float, float]:
    """Limits round the points, which a band may run past."""
    together = np.log(np.concatenate(values)) if log else np.concatenate(values)
    room = 0.06 * np.ptp(together) or 0.5
    ends = np.array([together.min() - room, together.max() + room])
    low, high = np.exp(ends) if log else ends
    return low, high


def plot_qq(fitted: Fitted, ax: Axes) -> None:
    if not (Drawable.suits(fitted.plain) and has_one_distribution(Drawable.of(fitted, "A Q-Q plot"))):
        plot_residual_quantiles(fitted, ax)
        return
    drawable, steps = _steps(fitted, "A Q-Q plot")
    expected = drawable.quantiles(steps.middle)
    ax.fill_between(expected, *_band(drawable, steps), color=PALE, linewidth=0, label=f"{LEVEL:.0%} band")
    ax.plot(expected, expected, color=ORANGE, linewidth=1.5)
    ax.plot(expected, steps.x, **dots(len(expected)), label=steps.method)
    ax.set_ylim(_frame(expected, steps.x))
    finish(ax, "Q\N{EN DASH}Q plot", f"quantile of the fitted {drawable.family.name}", drawable.name)


def plot_probability(fitted: Fitted, ax: Axes) -> None:
    """Probability paper, ruled so that the fitted family is a straight line."""
    drawable, steps = _steps(fitted, "A probability plot")
    expected, ruled = drawable.quantiles(steps.middle), drawable.quantiles(np.array(_PERCENTS) / 100)
    log = bool(drawable.quantiles(np.zeros(1))[0] >= 0 and steps.x[0] > 0 and steps.x[-1] > 5 * steps.x[0])
    ax.fill_between(expected, *_band(drawable, steps), color=PALE, linewidth=0, label=f"{LEVEL:.0%} band")
    ax.plot(expected, expected, color=ORANGE, linewidth=1.5)
    ax.plot(steps.x, expected, **dots(len(expected)), label=steps.method)
    if log:
        ax.set(xscale="log", yscale="log")
    limits = _frame(expected, steps.x, log=log)
    with np.errstate(all="ignore"):
        ends, places = (np.log(limits), np.log(ruled)) if log else (np.array(limits), ruled)
    kept: list[int] = []
    for index, place in enumerate(places):
        if ends[0] <= place <= ends[1] and np.all(abs(places[kept] - place) > 0.06 * np.ptp(ends)):
            kept.append(index)
    ax.set(xlim=limits, ylim=limits)
    ax.set_yticks(ruled[kept], [f"{_PERCENTS[index]:g}%" for index in kept])
    ax.set_yticks([], minor=True)
    ax.grid(axis="y", color="#e4e8ed", linewidth=0.6)
    if log:
        plain_log_ticks(ax.xaxis)
    finish(ax, "Probability plot", drawable.name, "share at or below")


def plot_return_levels(fitted: Fitted, ax: Axes) -> None:
    """The level that one row in so many passes, with a delta-method band."""
    drawable, steps = _steps(fitted, "A return-level plot")
    periods = np.geomspace(1.1, 10 ** np.ceil(np.log10(2 * drawable.weights.sum())), 80)
    levels = drawable.quantiles(1 - 1 / periods)
    if fitted.status == "converged":
        slopes = drawable.sum_over("ppf", 1 - 1 / periods, np.zeros(1, np.int64)).gradients(drawable.point[None])[1][0]
        slopes = fitted.only("A return level")[1].back(slopes)
        errors = np.sqrt(np.einsum("ka,ab,kb->k", slopes, fitted.coordinate_covariance, slopes))
        half = special.ndtri((1 + LEVEL) / 2) * errors
        ax.fill_between(periods, levels - half, levels + half, color=PALE, lw=0, label=f"{LEVEL:.0%} Wald interval")
    ax.plot(periods, levels, color=ORANGE, linewidth=2, label=drawable.family.name)
    seen = 1 / (1 - steps.middle)
    ax.plot(seen[seen >= 1.1], steps.x[seen >= 1.1], **dots(len(seen)), label=steps.method)
    ax.set_xscale("log")
    plain_log_ticks(ax.xaxis)
    finish(ax, "Return levels", "return period, in rows", drawable.name)
