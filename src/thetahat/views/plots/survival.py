"""Fitted survival curves over the steps that the data show, by group."""

from __future__ import annotations

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from thetahat.dependence.partial import Cox
from thetahat.estimation.fitted import Fitted
from thetahat.inference.answers.survival import curve
from thetahat.model.response import EXACT
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats, Ints
from thetahat.tables.columns import Column
from thetahat.views.drawable import Drawable, some_rows
from thetahat.views.plots import distribution
from thetahat.views.plots.columns import groups_of
from thetahat.views.plots.empirical import of_censored
from thetahat.views.plots.style import COLOURS, GREY, LEVEL, finish, literal

_TIMES, _AVERAGED_ROWS = 150, 300


@np.errstate(all="ignore")
def plot_survival(fitted: Fitted, ax: Axes, *, by: Any = None) -> None:
    """Each curve is the mean of those of its group's rows, since that is what the steps estimate."""
    data = Drawable.rows_of(fitted, "A survival plot")
    if len(data.responses) > 1 or data.levels or data.objective.sampling.in_time_order:
        raise ModelError("A survival plot needs one number in each row, and rows that are not a series.")
    stepped = isinstance(data.objective.binding.family, Cox)
    if by is None and Drawable.suits(fitted.plain) and not stepped:
        distribution.overlay({data.family.name: data}, ax, "Survival", survival=True)
        return
    groups, (low, high), entries = groups_of(data.objective, by)[1], data.ends, data.entries
    tables, few = [_rows(data, group.rows) for group in groups], len(groups) <= len(COLOURS)
    alike = all(np.ptp(own.values) == 0 for table, _ in tables for own in table.values())
    alike = alike and not (stepped and entries is not None)  # Cox's band is for a curve from time 0
    for group, (table, weights), colour in zip(groups, tables, cycle(COLOURS)):
        rows = group.rows
        steps = of_censored(low[rows], high[rows], data.weights[rows], None if entries is None else entries[rows])
        x, seen, (lower, upper) = distribution.step_line(steps, data.y.min(), data.y[rows].max())
        step: Any = None
        times, places = _times(data, x[0], x[-1], stepped), x
        if alike:
            one = {name: own.take(np.zeros(1, np.int64)) for name, own in table.items()}
            found = curve(fitted, times, one, False, LEVEL, "wald")
            heights, places, step = found["estimate"], times, "post" if stepped else None
            lower, upper = _band(heights, found["se"])
        elif stepped:
            first = x[0] if entries is None else entries[rows].min()
            each = curve(fitted, np.append(first, times), table, False, LEVEL, "wald")["estimate"]
            each = each.reshape(len(weights), -1)
            heights = np.average(np.minimum(each[:, 1:] / each[:, :1], 1), 0, weights)
        else:
            family = data.objective.distribution(data.point, table)[0]
            heights = np.average(family.sf(times[:, None]) + np.zeros(len(weights)), 1, weights)
        if few:
            ax.fill_between(places, lower, upper, color=colour, alpha=0.15, linewidth=0, step=step)
        ax.plot(x, seen, color=colour, linewidth=0.9)
        label = literal(group.label or "fitted") if few else None
        drawstyle = "steps-post" if stepped or data.family.traits.discrete else "default"
        ax.plot(times, heights, color=colour, linewidth=2, drawstyle=drawstyle, label=label)
    ax.plot([], [], color=GREY, linewidth=0.9, label=steps.method)
    if few:
        ax.fill_between([], [], color=GREY, alpha=0.25, lw=0, label=f"{LEVEL:.0%} for {'fit' if alike else 'steps'}")
    ax.set_ylim(0, 1.02)
    finish(ax, "Survival", data.name, "share above")


def _times(data: Drawable, first: float, last: float, stepped: bool) -> Floats:
    """Cox's curves step at the events of every group."""
    if not stepped:
        return np.linspace(first, last, _TIMES)
    events = np.unique(np.append(data.y[(data.kinds == EXACT) & (data.y < last)], [first, last]))
    return events[np.unique(np.linspace(0, len(events) - 1, _TIMES).round().astype(int))]


def _rows(data: Drawable, rows: Ints) -> tuple[dict[str, Column], Floats]:
    """Some of these rows, as if all had entered with the first of them; and their weights."""
    chosen, table = rows[some_rows(len(rows), _AVERAGED_ROWS)], {}
    for column in data.objective.binding.columns.values():
        entry = data.entries is not None and np.array_equal(column.values, data.entries)
        table[column.name] = column.take(np.full(len(chosen), rows[column.values[rows].argmin()]) if entry else chosen)
    return table, data.weights[chosen]


def _band(survival: Floats, errors: Floats) -> list[Floats]:
    """Wald's on the scale log(-log S), whose standard error is se / (S |log S|)."""
    reach = np.nan_to_num(special.ndtri((1 + LEVEL) / 2) * errors / (survival * -np.log(survival)))
    return [survival ** np.exp(side * reach) for side in (1, -1)]
