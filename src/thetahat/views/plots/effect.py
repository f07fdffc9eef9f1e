"""The response against one column, with the fitted curve, its band and centiles."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import cycle, product
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from thetahat.dependence.partial import Cox
from thetahat.engine.graph import lift
from thetahat.estimation.fitted import Fitted
from thetahat.families.discrete.bernoulli import Bernoulli
from thetahat.inference.answers.bands import band, relative_band
from thetahat.inference.averages import covariates
from thetahat.inference.prediction import targets_for, values_at
from thetahat.likelihood.bound import Bound
from thetahat.model.binding import numeric
from thetahat.model.response import EXACT, INTERVAL, LEFT, RIGHT
from thetahat.spec.errors import ModelError, unknown
from thetahat.spec.types import Floats, Ints
from thetahat.tables.columns import Column, plain_label
from thetahat.tables.table import as_table
from thetahat.views.drawable import Drawable, some_rows
from thetahat.views.plots.columns import Group, explanatory, groups_of, is_factor, said, typical
from thetahat.views.plots.empirical import binned_means
from thetahat.views.plots.style import (
    BLUE,
    COLOURS,
    GREY,
    LEVEL,
    ORANGE,
    dots,
    finish,
    label_levels,
    literal,
    note,
    plain_log_ticks,
)

_POINTS = 150  # along each curve
_MOST_DOTS = 1500
_CENTILES, _MOST_WITH_CENTILES = (0.05, 0.95), 3
_MARKERS = {EXACT: "o", RIGHT: "^", LEFT: "v", INTERVAL: "d"}


def has_effects(model: Bound) -> bool:
    """Whether there is a prediction for a new row, whatever other rows come with it."""
    family = model.binding.family
    return model.traced or isinstance(family, Cox) or (model.sampling.complete and not model.sampling.in_time_order)


@np.errstate(all="ignore")
def plot_effect(fitted: Fitted, ax: Axes, name: str | None = None, *, by: Any = None, at: Any = None) -> None:
    data = Drawable.rows_of(fitted, "An effect plot")
    model, (split, groups) = data.objective, groups_of(data.objective, by)
    column = _chosen(model, name)
    if split is not None and split.name == column.name:
        raise ModelError(f"{column.name} is along the axis, so by= must be another column.")
    held = _held(model, at, [column.name, *([] if split is None else [split.name])])
    labelled = column.labelled() if is_factor(model, column) else None
    if labelled and len(labelled.levels or ()) > _POINTS:
        raise ModelError(f"{column.name} has more than {_POINTS} levels, which is too many to draw.")
    x, grids = (labelled or column).values, [_grid(column, labelled, group.rows) for group in groups]
    table = _table(model, held, split, groups, [own for _, own in grids])
    reference = 0 if labelled else int(abs(grids[0][0] - np.median(x[groups[0].rows])).argmin())
    what, centre, bands = _bands(fitted, data, table, reference)
    responses, trials = _responses(data, list(bands)), _trials(model, table)
    chances = bool(data.levels or trials is not None or isinstance(data.family, Bernoulli))
    count, ends = len(groups) * len(bands), np.cumsum([0, *(len(places) for places, _ in grids)])
    spread = what == "mean" and not chances and data.has_tails and count <= _MOST_WITH_CENTILES
    centiles = [values_at(fitted, table, what, share) for share in _CENTILES * spread]
    pairs = enumerate(zip(product(range(len(groups)), enumerate(bands)), cycle(COLOURS)))
    for index, ((k, (place, outcome)), colour) in pairs:
        own, rows, shift = slice(*ends[k : k + 2]), groups[k].rows, ((index + 0.5) / count - 0.5) * 0.7 * bool(labelled)
        if responses:
            y, width = responses[place][rows], 0.25 / count * bool(labelled)
            if chances:
                _shares(ax, x[rows] + shift, y, data.weights[rows] * _trials_of(model, rows), colour, bool(labelled))
            else:
                _dots(ax, x[rows] + shift, y, data.kinds[rows], width, colour, _MOST_DOTS // count)
        label = ", ".join(filter(None, [groups[k].label, str(outcome) * (len(bands) > 1)])) or f"fitted {centre}"
        style = {"color": ORANGE if count == 1 else colour, "label": literal(label) if count <= len(COLOURS) else None}
        places, heights = grids[k][0] + shift, bands[outcome][:, own] / (1 if trials is None else trials[own])
        _curve(ax, places, heights, bool(labelled), count <= len(COLOURS), style)
        for each in centiles:
            marks: dict[str, Any] = {"ls": "", "marker": "_", "ms": 12} if labelled else {"ls": "--", "lw": 0.9}
            ax.plot(places, list(each.values())[place][own], color=style["color"], **marks)
    _key(ax, count, spread, bool(responses) and chances, data.censored and bool(responses))
    if labelled:
        label_levels(ax, list(map(plain_label, labelled.levels or ())))
    success = f" = {data.levels[1]}" if data.levels and len(bands) == 1 else ""
    response = (f"share of {data.name}{success}" if chances else data.name) if responses else what
    if what == "hazard":  # the other columns cancel, but for interactions
        ax.set_yscale("log")
        plain_log_ticks(ax.yaxis)
        against = [f"{column.name} = {said(grids[0][1].take(np.array([reference])))}", groups[0].label]
        response = f"hazard ratio against {', '.join(filter(None, against))}"
    finish(ax, "Fitted effect", column.name, response)
    if held:
        note(ax, "at " + ", ".join(f"{own.name} = {said(own)}" for own in held.values()))


def _chosen(model: Bound, name: str | None) -> Column:
    if not has_effects(model):
        raise ModelError(f"In {model.binding.family.name} a row depends on the others, so there is no curve to draw.")
    columns = {own.name: own for own in explanatory(model)}
    if not columns:
        raise ModelError("This model has no covariates, so it has no effects to draw.")
    if name is not None and name not in columns:
        raise ModelError(unknown("column of the model named", name, columns))
    return columns[name or next(iter(columns))]


def _held(model: Bound, at: Any, varied: list[str]) -> dict[str, Column]:
    """One value of each other column: that of `at`, or else a typical one."""
    columns, given = {own.name: own for own in model.binding.columns.values() if own.name not in varied}, as_table(at)
    for name in given.names:
        if name not in columns:
            raise ModelError(unknown("other column of the model named", name, columns))
        if len(given.column(name).values) != 1 or np.isnan(given.column(name).values[0]):
            raise ModelError(f"at= holds {name} at one value. For several curves use by=.")
    rows, needed = np.arange(len(model.binding.rows)), covariates(model)
    found = {name: typical(model, own, rows) for name, own in columns.items() if name in needed}
    return found | {name: given.column(name) for name in given.names}


def _grid(column: Column, labelled: Column | None, rows: Ints) -> tuple[Floats, Column]:
    """The places on the axis that these rows span, and the column that has those values."""
    if labelled:
        places, first = np.unique(labelled.values[rows], return_index=True)
        return places, column.take(rows[first])
    places = np.linspace(column.values[rows].min(), column.values[rows].max(), _POINTS)
    return places, Column(column.name, places)


def _table(
    model: Bound, held: Mapping[str, Column], split: Column | None, groups: list[Group], grids: list[Column]
) -> dict[str, Column]:
    """The rows to predict for: each group's grid, end to end."""

    def joined(parts: list[Column]) -> Column:
        integers = None if parts[0].integers is None else np.concatenate([each.integers for each in parts])
        return parts[0]._replace(values=np.concatenate([e.values for e in parts]), row_numbers=None, integers=integers)

    table, sizes = {grids[0].name: joined(grids)}, [len(grid.values) for grid in grids]
    if split is not None:
        levels = joined([typical(model, split, group.rows) for group in groups])
        table[split.name] = levels.take(np.arange(len(groups)).repeat(sizes))
    return table | {name: own.take(np.zeros(sum(sizes), np.int64)) for name, own in held.items()}


def _bands(fitted: Fitted, data: Drawable, table: Any, reference: int) -> tuple[str, str, dict[Any, Floats]]:
    """What is predicted, its name, and its band for each outcome. The median serves where the mean says little."""
    if isinstance(data.objective.binding.family, Cox):
        (hazards,) = targets_for(fitted, table, "hazard", None)[0].values()
        return "hazard", "ratio", {"hazard": relative_band(fitted, hazards, reference, LEVEL)}
    what, median, arguments = "mean", None, data.objective.binding.arguments
    if not data.objective.sampling.complete:  # a bare log-density has no mean, so the parameter that varies is drawn
        varying = arguments.graphs.keys() - {*arguments.plain, *arguments.given_graphs}
        what = next((name for name in (data.family.main, *arguments.graphs) if name in varying), what)
    elif not data.family.traits.discrete:
        finite = all(np.isfinite(own).all() for own in values_at(fitted, table, what, None).values())
        median = 0.5 if data.censored or not finite else None
    data.objective.refuse_confidence(table)
    found = targets_for(fitted, table, what, median)[0]
    return what, "median" if median else what, {key: band(fitted, own, LEVEL) for key, own in found.items()}


def _trials(model: Bound, table: Any) -> Floats | None:
    """For a count of successes, what it is out of in each of these rows."""
    if "n" not in model.binding.family.row_family.required:
        return None
    rows = model.binding.rows if table is None else model.binding.rows_at(table)[0]
    return numeric(lift(model.binding.params()["n"]), rows) + np.zeros(len(rows))


def _trials_of(model: Bound, rows: Ints) -> Floats:
    return np.ones(len(rows)) if (trials := _trials(model, None)) is None else trials[rows]


def _responses(data: Drawable, outcomes: list[Any]) -> list[Floats]:
    """What each curve is the centre of. A hazard or a scale is the centre of nothing."""
    if not data.objective.sampling.complete and (outcomes[0] not in ("mu", "loc") or len(data.responses) > 1):
        return []
    if len(data.responses) > 1:
        return list(data.responses.values())
    if len(outcomes) > 1:
        return [1.0 * (data.y == code) for code in range(len(outcomes))]
    y = np.where(data.kinds == INTERVAL, np.mean(data.ends, axis=0), data.y)
    return [y / np.maximum(_trials_of(data.objective, np.arange(len(y))), 1)]


def _dots(ax: Axes, x: Floats, y: Floats, kinds: Floats, width: float, colour: str, most: int) -> None:
    shown = some_rows(len(x), most)
    x, y, kinds = x[shown] + width * np.random.default_rng(0).uniform(-1, 1, len(shown)), y[shown], kinds[shown]
    for kind in np.unique(kinds):
        hollow: dict[str, Any] = {} if kind == EXACT else {"marker": _MARKERS[kind], "mfc": "none", "mew": 0.8}
        style: dict[str, Any] = (
            dots(len(x)) | hollow | {"color": colour, "alpha": 0.45 if len(x) < 500 else 0.25, "zorder": 1}
        )
        ax.plot(x[kinds == kind], y[kinds == kind], **style)


def _shares(ax: Axes, x: Floats, y: Floats, weights: Floats, colour: str, by_level: bool) -> None:
    """Zeros and ones say little to the eye, so each dot is the share in a bin of the rows."""
    count = None if by_level else max(int(weights.sum() // 15), 2)
    ax.plot(*binned_means(x, y, weights, count, x), "o", color=colour, markersize=5, alpha=0.7, mew=0)


def _curve(ax: Axes, x: Floats, heights: Floats, by_level: bool, banded: bool, style: dict[str, Any]) -> None:
    if by_level:
        ax.vlines(x, *heights[1:], color=style["color"], linewidth=2, zorder=3)
        ax.plot(x, heights[0], "D", markersize=6, mec="white", zorder=4, **style)
        return
    if banded:
        ax.fill_between(x, *heights[1:], color=style["color"], alpha=0.22, linewidth=0)
    ax.plot(x, heights[0], linewidth=2 if banded else 1, zorder=3, **style)


def _key(ax: Axes, count: int, centiles: bool, shares: bool, censored: bool) -> None:
    """Entries in the legend for what every curve has."""
    line, mark = (ORANGE, BLUE) if count == 1 else (GREY, GREY)
    if count <= len(COLOURS):
        ax.fill_between([], [], color=line, alpha=0.22, linewidth=0, label=f"{LEVEL:.0%} interval")
    if centiles:
        ax.plot([], [], "--", color=line, linewidth=0.9, label="centiles 5, 95")
    if shares or censored:
        marks: dict[str, Any] = {"marker": "o", "mew": 0} if shares else {"marker": "^", "mfc": "none"}
        ax.plot([], [], ls="", color=mark, markersize=5, label="share seen" if shares else "censored", **marks)
