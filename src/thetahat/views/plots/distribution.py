"""The data against the fitted distribution."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from thetahat.estimation.fitted import Fitted
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats
from thetahat.views.drawable import Drawable, some_rows
from thetahat.views.plots.empirical import Empirical, of_censored, of_exact
from thetahat.views.plots.style import BLUE, COLOURS, GREY, ORANGE, PALE, finish, label_levels, literal

_MOST_BARS = 60
_MOST_COMPARED = 4
_STYLES = ((ORANGE, "-"), (COLOURS[2], "--"), (COLOURS[3], "-."), (GREY, ":"))


def empirical(drawable: Drawable) -> Empirical:
    if drawable.censored or drawable.entries is not None:
        return of_censored(*drawable.ends, drawable.weights, drawable.entries)
    return of_exact(drawable.y, drawable.weights)


def plot_fit(fitted: Fitted, ax: Axes) -> None:
    """A histogram, bars or a survival curve, whichever suits the data."""
    drawable = Drawable.of(fitted, "A plot of the data against the fit")
    overlay({drawable.family.name: drawable}, ax, "Data and fit")


def plot_comparison(fits: Mapping[str, tuple[Fitted, float]], ax: Axes) -> None:
    """Each fit comes with the AICc that it was ranked by."""
    if not fits:
        raise ModelError("No family could be fitted, so there is nothing to plot.")
    best = sorted(fits, key=lambda name: fits[name][1])[:_MOST_COMPARED]
    lowest = fits[best[0]][1]
    labels = [name if name == best[0] else f"{name} (AICc +{fits[name][1] - lowest:.1f})" for name in best]
    compared = {label: Drawable.of(fits[name][0], "A plot of several fits") for label, name in zip(labels, best)}
    overlay(compared, ax, "The best families")


def overlay(models: Mapping[str, Drawable], ax: Axes, title: str, survival: bool = False) -> None:
    data = next(iter(models.values()))
    if survival or data.censored:
        models = {name: model.from_first_entry() for name, model in models.items()}
        x, what, label = _survival_steps(data, ax), "sf", "share above"
    elif data.family.traits.discrete and (data.levels or np.ptp(bulk(data.y)) < _MOST_BARS):
        x, what, label = _bars(data, ax), "pdf", "probability"
    else:
        x, what, label = _histogram(data, ax), "pdf", "probability" if data.family.traits.discrete else "density"
    top, marked = ax.get_ylim()[1], data.family.traits.discrete and what == "pdf" and len(x) <= _MOST_BARS
    for (name, model), (colour, dashes) in zip(models.items(), _STYLES):
        ax.plot(
            x,
            model.average(what, x),
            color=colour,
            linestyle="" if data.levels else dashes,
            linewidth=1 if marked else 2,
            marker="o" if marked else "",
            markersize=5,
            drawstyle="steps-post" if data.family.traits.discrete and what == "sf" else "default",
            label=literal(name if model.alike or len(models) > 1 else f"{name}, {_over_rows(model)}"),
        )
    ax.set_ylim(0, 1.02 if what == "sf" else min(max(ax.get_ylim()[1], 1.1 * top), 1.6 * top))
    finish(ax, title, data.name, label)
    ax.set_xlabel(ax.get_xlabel() + (far_values(data.y, data.weights, x) if what == "pdf" else ""))


def _over_rows(model: Drawable) -> str:
    return "averaged over rows" if model.entry is None else "from the first entry"


def bulk(y: Floats) -> Floats:
    """The range of the data, less any far values that would squeeze the rest into one bar."""
    low, first, third, high = np.quantile(y[some_rows(len(y), 20_000)], [0.005, 0.25, 0.75, 0.995])
    reach = 6 * (third - first) or max(high - low, _MOST_BARS)
    y = y[(y >= first - reach) & (y <= third + reach)]
    return np.array([y.min(), y.max()])


def far_values(y: Floats, weights: Floats, x: Floats) -> str:
    hidden = weights[(y < x[0]) | (y > x[-1])].sum()
    return f"\n({hidden:,.0f} far {'value' if hidden == 1 else 'values'} not shown)" if hidden else ""


def _bars(data: Drawable, ax: Axes) -> Floats:
    low, high = (0, len(data.levels) - 1) if data.levels else bulk(data.y)
    x = np.arange(low, high + 1, dtype=float)
    counts = np.histogram(data.y, len(x), (low - 0.5, high + 0.5), weights=data.weights)[0]
    ax.bar(x, counts / data.weights.sum(), color=PALE, label="data")
    if data.levels:
        label_levels(ax, data.levels)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return x


def _histogram(data: Drawable, ax: Axes) -> Floats:
    low, high = bulk(data.y)
    total, zeros = data.weights.sum(), data.family.traits.mass_at_zero & (data.y == 0)
    count = int(np.clip(2.5 * total ** (1 / 3), 4, _MOST_BARS))
    if data.family.traits.discrete:  # every bar takes the same number of whole values
        width = np.ceil((high - low + 1) / count)
        edges = np.arange(low - 0.5, high + width, width)
    else:
        edges = np.histogram_bin_edges([low, high], count)
    counts = np.histogram(data.y, len(edges) - 1, (edges[0], edges[-1]), weights=data.weights * ~zeros)[0]
    label = "data, less the zeros" if zeros.any() else "data"
    widths = np.diff(edges)
    ax.bar(edges[:-1], counts / total / widths, widths, align="edge", color=PALE, ec="white", lw=0.5, label=label)
    x = np.linspace(edges[0] - widths[0] / 2, edges[-1] + widths[0] / 2, 300)
    return np.unique(np.round(x)) if data.family.traits.discrete else x


def _survival_steps(data: Drawable, ax: Axes) -> Floats:
    if not data.has_tails:
        raise ModelError(f"{data.family.name} needs support= before its survival curve can be drawn.")
    steps = empirical(data)
    x, curve, (lower, upper) = step_line(steps, data.y.min(), data.y.max())
    ax.fill_between(x, lower, upper, color=PALE, linewidth=0)
    ax.plot(x, curve, color=BLUE, linewidth=1.3, label=steps.method)
    grid = np.linspace(x[0], x[-1], 300)
    return np.unique(np.round(grid)) if data.family.traits.discrete else grid


def step_line(steps: Empirical, low: float, high: float) -> tuple[Floats, Floats, list[Floats]]:
    """The line of the share above, for data in this range: its places, its heights and its band."""
    high = max(high, steps.x.max(initial=-np.inf))
    low = 0 if 0 < low < high / 4 else low - 0.03 * (high - low)
    # Each step has two points: where it begins, at the height before it, and where it ends.
    x = np.concatenate([[low], np.column_stack([steps.begins.clip(low), steps.x]).ravel(), [high]])
    heights = np.vstack([steps.cdf, (steps.band + steps.cdf - steps.middle).clip(0, 1)])
    curve, *band = 1 - np.repeat(np.hstack([np.zeros((3, 1)), heights]), 2, axis=1)
    return x, curve, band
