"""The look that every plot shares, set on the axes so that the user's own settings are left alone."""

from __future__ import annotations

import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.ticker import Formatter, FuncFormatter, LogLocator, NullFormatter, ScalarFormatter

from thetahat.views.words import shortened

BLUE, ORANGE, GREY, INK, PALE = "#1f6fb2", "#d9620f", "#7b8794", "#1f2933", "#c9ddef"
COLOURS = (BLUE, ORANGE, "#2e8555", "#7a4fa3", "#b8336a", "#8a6d1d", "#148f9c", INK)  # of groups
SIZE = (5.2, 3.7)  # of one plot, in inches
_ACROSS = 58  # characters of small type that fit across a plot
_MOST_LEVELS = 40  # that can be labelled on one axis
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


def literal(text: object, width: int = 48, lines: int = 1) -> str:
    """A user's label, wrapped, and with its middle cut if need be. Matplotlib would read $...$ as mathematics."""
    text, half = str(text), width * lines // 2
    text = text if len(text) <= 2 * half else f"{text[: half - 1]}\N{HORIZONTAL ELLIPSIS}{text[-half:]}"
    return textwrap.fill(text, width).replace("$", r"\$")


def label_levels(ax: Axes, levels: Sequence[object]) -> None:
    """Labels at 0, 1, 2 and so on: side by side if their words fit, and otherwise on end."""
    labels, width = list(map(str, levels)), max(_ACROSS // len(levels) - 1, 1)
    wrapped = [textwrap.wrap(label, width, break_long_words=False) for label in labels]
    if all(len(lines) <= 5 and all(len(line) <= width for line in lines) for lines in wrapped):
        ax.set_xticks(range(len(labels)), ["\n".join(map(literal, lines)) for lines in wrapped])
        return
    every, texts = -(-len(labels) // _MOST_LEVELS), list(map(literal, shortened(labels, 24)))
    ticks, angle = range(0, len(labels), every), 90 if len(labels) > 12 else 40
    ax.set_xticks(ticks, texts[::every], rotation=angle, ha="right", va="center", rotation_mode="anchor")


class _InFull(Formatter):
    """The whole number at each tick, where Matplotlib would put an offset or a factor in the legend's corner."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:.13g}"

    def format_ticks(self, values: list[float]) -> list[str]:
        full = [self(value if abs(value) > 1e-9 * np.ptp(values) else 0) for value in values]
        powers = [re.sub(r"\.?0*e\+?(-?)0*(?=\d)", r"e\1", f"{float(text):.12e}").removesuffix("e0") for text in full]
        long = "e" in "".join(full) or len("".join(full)) > len("".join(powers)) + 2 * len(values)
        return list(map(self.fix_minus, powers if long else full))


def finish(ax: Axes, title: str, x: str, y: str) -> None:
    """The legend goes between the title and the plot, where it can cover nothing."""
    labels = ax.get_legend_handles_labels()[1]
    sizes = [len(label) + 5 for label in labels]
    columns = len(labels) if sum(sizes) <= _ACROSS else max(_ACROSS // max(sizes), 1)
    rows = -(-len(labels) // columns) if labels else 1  # so that titles side by side are level
    if labels:
        spacing = {"borderaxespad": 0.2, "borderpad": 0, "columnspacing": 1.2, "handlelength": 1.6, "labelspacing": 0.3}
        ax.legend(frameon=False, fontsize=9, ncols=columns, loc="lower left", bbox_to_anchor=(0, 1), **spacing)
    ax.set_title(title, loc="left", fontsize=11, fontweight="bold", color=INK, pad=6 + 13 * rows)
    ax.set(xlabel=literal(x, 48, 3), ylabel=literal(y, 32, 3))
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelsize=9)
    ax.tick_params("x", labelsize=min(9, 240 / max(len(ax.get_xticks()), 1)))
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(axis.get_major_formatter(), ScalarFormatter):
            axis.set_major_formatter(_InFull())
    if isinstance(ax.xaxis.get_major_formatter(), _InFull):
        longest = max(map(len, _InFull().format_ticks(list(ax.get_xticks()))), default=0)
        ax.locator_params("x", nbins=int(np.clip(_ACROSS // (longest + 4), 2, 8)))


def note(ax: Axes, text: str) -> None:
    """A line under the label of the horizontal axis."""
    ax.set_xlabel(f"{ax.get_xlabel()}\n({literal(text, 48, 2)})")


def dots(count: int) -> dict[str, Any]:
    return {"linestyle": "", "marker": "o", "markersize": 4 if count < 200 else 3, "color": BLUE, "mew": 0}


def plain_log_ticks(axis: Any) -> None:
    """1, 2, 5, 10 in place of powers."""
    low, high = axis.get_view_interval()
    widest = 2000 if low >= 0.01 and high < 1e4 else 100  # longer labels need more room
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < widest * low else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
