"""A series in time order, with its predictions and forecast, or its hidden states."""

from __future__ import annotations

import datetime as dt
from contextlib import suppress
from typing import Any

import matplotlib.dates
import numpy as np
from matplotlib.axes import Axes

from thetahat.estimation.fitted import Fitted
from thetahat.inference.averages import covariates
from thetahat.inference.prediction import values_at
from thetahat.inference.predictions import forecast
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats, Ints
from thetahat.tables.columns import Column, plain_label
from thetahat.views.drawable import Drawable
from thetahat.views.plots.style import BLUE, COLOURS, GREY, LEVEL, ORANGE, PALE, dots, finish, note

_MOST_ROWS = 2000
_STEPS = (3, 24)  # the fewest and most that are forecast unasked


@np.errstate(all="ignore")
def plot_series(fitted: Fitted, ax: Axes, *names: str, steps: int | None = None, at: Any = None) -> None:
    """The names are of a column of times, and of one of several responses, in either order."""
    data = Drawable.rows_of(fitted, "A plot of a series")
    model, binding = data.objective, data.objective.binding
    if not model.sampling.in_time_order:
        raise ModelError(f"{binding.family.name} is not a model of a series. For its rows in order, plot 'residuals'.")
    response = next((name for name in names if name in data.responses), next(iter(data.responses)))
    clock = next((name for name in names if name not in data.responses), None)
    rows, part = _shown(data)
    places = rows if binding.kept is None else binding.kept[rows]
    times = _times(data, clock, ax)
    x = places + 1.0 if times is None else times.values[rows]
    gaps = np.flatnonzero(np.diff(places) > 1) + 1 if not binding.family.traits.columns else np.zeros(0, np.int64)
    y, place = data.responses[response][rows], list(data.responses).index(response)
    hidden = binding.family.traits.has_components
    ax.plot(np.insert(x, gaps, np.nan), np.insert(y, gaps, np.nan), color=GREY if hidden else BLUE, lw=0.9, zorder=2)
    if hidden:
        states = model.states(data.point)[rows]
        for state in np.unique(states):
            style: dict[str, Any] = dots(len(x)) | {"color": COLOURS[state - 1], "zorder": 3}
            ax.plot(x[states == state], y[states == state], **style, label=f"state {state}")
    else:
        ax.lines[-1].set_label("data")
        with suppress(ModelError):  # a recursion need not say more of a row than its log-density
            _one_step(fitted, data, ax, x, rows)
            if steps is None and at is None and not covariates(model):
                steps = int(np.clip(len(rows) // 8, *_STEPS))
    if steps is not None or at is not None:
        _forecast(fitted, ax, x, place, steps, at)
    if data.levels:
        ax.set_yticks(range(len(data.levels)), data.levels, parse_math=False)
    finish(ax, "Series and states" if hidden else "Series", "row" if times is None else times.name, response)
    if part:
        note(ax, part)


def _times(data: Drawable, name: str | None, ax: Axes) -> Column | None:
    """The named column as places on the axis, or else the table's index if that holds dates."""
    binding = data.objective.binding
    if name is None and getattr(binding.index, "inferred_type", "") != "datetime64":
        return None
    column = binding.align(np.asarray(binding.index) if name is None else name, "date")
    if not (column.levels and isinstance(column.levels[0], dt.date)):
        return Column(column.name, column.numbers())
    dates: Any = matplotlib.dates  # which has no annotations
    ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(maxticks=7, minticks=3))
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    days = np.append(dates.date2num(list(column.levels)), np.nan)
    return Column(column.name, days[np.nan_to_num(column.values, nan=-1).astype(np.int64)])


def _shown(data: Drawable) -> tuple[Ints, str]:
    """The end of the sequence that a forecast continues, and words for that if it is not everything."""
    binding, words = data.objective.binding, []
    rows = np.arange(len(binding.rows))
    for name in binding.family.traits.columns:
        labels = binding.align(name, name).labelled()
        rows = rows[labels.values == labels.values.max()]
        words.append(f"{name} = {plain_label((labels.levels or ('',))[-1])}")
    words += [f"the last {_MOST_ROWS:,} of {len(rows):,} rows"] * (len(rows) > _MOST_ROWS)
    return rows[-_MOST_ROWS:], ", ".join(words)


def _one_step(fitted: Fitted, data: Drawable, ax: Axes, x: Floats, rows: Ints) -> None:
    """Each row's median and range given those before it. The first rows of some models only start them off."""
    known = np.zeros(len(data.y), bool)
    known[data.objective.predictable] = True
    low, middle, high = (
        np.where(known, next(iter(values_at(fitted, None, "mean", share).values())), np.nan)[rows]
        for share in ((1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2)
    )
    ax.fill_between(x, low, high, color=PALE, linewidth=0, label=f"{LEVEL:.0%} one step ahead")
    ax.plot(x, middle, color=GREY, linewidth=0.8, zorder=1)


def _forecast(fitted: Fitted, ax: Axes, x: Floats, place: int, steps: int | None, at: Any) -> None:
    tables, count = forecast(fitted, steps, at, LEVEL)
    table = list(tables.values())[place]
    later = x[-1] + np.nanmedian(np.diff(x)) * np.arange(1, count + 1)
    ax.fill_between(later, table["lower"], table["upper"], color=ORANGE, alpha=0.22, linewidth=0.8)
    ax.plot(later, table["estimate"], color=ORANGE, linewidth=2, marker="o" * (count == 1), label="forecast")
