"""The look that every plot shares, set on the axes so that the user's own settings are left alone."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

BLUE, ORANGE, GREY, INK, PALE = "#1f6fb2", "#d9620f", "#7b8794", "#1f2933", "#c9ddef"
SIZE = (5.2, 3.7)  # of one plot, in inches
LEVEL = 0.95  # of every band


def drawn(ax: Axes | None, draw: Callable[[Axes], None]) -> Axes:
    """Draws on these axes or on new ones, and leaves no empty figure behind if it cannot."""
    if ax is not None:
        draw(ax)
        return ax
    from matplotlib import pyplot

    figure, ax = pyplot.subplots(figsize=SIZE, layout="constrained")
    try:
        draw(ax)
    except Exception:
        pyplot.close(figure)
        raise
    return ax


@contextmanager
def text_as_text() -> Iterator[None]:
    """Leaves an SVG's lettering to the browser, whose fonts cover more scripts than Matplotlib's."""
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "thetahat"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def literal(text: object, most: int = 48) -> str:
    """A user's label, cut to fit. Matplotlib would read what lies between dollar signs as mathematics."""
    text = str(text)
    return (text if len(text) <= most else f"{text[: most - 1]}\N{HORIZONTAL ELLIPSIS}").replace("$", r"\$")


def finish(ax: Axes, title: str, x: str, y: str, **legend: Any) -> None:
    ax.set_title(title, loc="left", fontsize=11, fontweight="bold", color=INK)
    ax.set(xlabel=literal(x), ylabel=literal(y))
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelsize=9)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize=9, **legend)


def dots(count: int) -> dict[str, Any]:
    return {"linestyle": "", "marker": "o", "markersize": 4 if count < 200 else 3, "color": BLUE, "mew": 0}


def plain_log_ticks(axis: Any) -> None:
    """1, 2, 5, 10 in place of powers."""
    low, high = axis.get_view_interval()
    widest = 2000 if low >= 0.01 and high < 1e4 else 100  # longer labels need more room
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < widest * low else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
