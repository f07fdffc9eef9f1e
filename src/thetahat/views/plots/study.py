"""The result of repeated sampling."""

from __future__ import annotations

from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from thetahat.views.plots.style import BLUE, GREY, ORANGE, finish, literal

_COLOURS = (BLUE, ORANGE, *colormaps["tab10"](range(2, 10)))


def plot_study(table: Any, ax: Axes) -> None:
    """Variances as multiples of the bound, so that parameters in different units share one axis."""
    bounded = bool((table["cramer_rao"] > 0).all())
    for (name, rows), colour in zip(table.groupby("parameter", sort=False), _COLOURS):
        rows = rows.sort_values("n")
        unit = rows["cramer_rao"] if bounded else 1
        ax.plot(rows["n"], rows["variance"] / unit, "o-", color=colour, markersize=5, label=literal(name))
        if rows["moments_variance"].notna().any():
            by_moments, label = rows["moments_variance"] / unit, literal(f"{name}, by moments")
            ax.plot(rows["n"], by_moments, "s--", color=colour, mfc="white", ms=5, linewidth=1, label=label)
    if bounded:
        ax.axhline(1, color=GREY, linestyle=":", label="Cramér\N{EN DASH}Rao bound")
    ax.set(xscale="log", yscale="linear" if bounded else "log")
    sizes = sorted(set(table["n"]))
    ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    ax.xaxis.set_minor_locator(NullLocator())
    finish(ax, "Variance in repeated samples", "n", "variance / bound" if bounded else "variance")
