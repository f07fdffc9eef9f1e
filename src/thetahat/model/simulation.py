"""New data sets: drawn values censored as the real data were, or resamples of the real data."""

from __future__ import annotations

from dataclasses import replace
from math import inf

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.engine.segments import Segments
from thetahat.model.binding import kinds_in
from thetahat.model.response import EXACT, INTERVAL, LEFT, RIGHT
from thetahat.spec.errors import CannotSimulateError
from thetahat.spec.inputs import CENSORING
from thetahat.spec.types import Floats, Ints

MAX_SIMULATED_ROWS = 10**8


def copies(rows: Rows, sampling: bool, times: int) -> Rows:
    """The rows `times` over, each copy a problem. A row that stands for several is written out as that many."""
    index = np.arange(len(rows))
    if "weight" in rows.columns and not sampling:
        if rows.weight[0] > MAX_SIMULATED_ROWS:
            raise CannotSimulateError(
                f"The weights stand for more than {MAX_SIMULATED_ROWS:,} rows, too many to simulate."
            )
        index = np.repeat(index, rows.columns["weight"].astype(np.int64))
        rows = replace(rows, columns={name: values for name, values in rows.columns.items() if name != "weight"})
    return rows.take(np.tile(index, times), np.arange(times + 1) * len(index))


def with_response(rows: Rows, other: Rows) -> Rows:
    """Copies of these rows with the responses of another model's batch of data sets."""
    own = {
        key: values for key, values in other.columns.items() if key.rstrip("0123456789") in ("y", "upper", CENSORING)
    }
    return copies(rows, False, other.count).with_columns(own)


def vector_columns(values: Floats) -> dict[str, Floats]:
    return {f"y{index}": np.ascontiguousarray(column) for index, column in enumerate(values.T)}


def observed(real: Rows, rows: Rows, values: Floats, rng: np.random.Generator) -> Rows:
    """Copies of the real rows, with what would be seen of these true values."""
    kinds = kinds_in(real)
    if kinds != (EXACT,) and (INTERVAL in kinds or EXACT not in kinds):
        return rows.with_columns(_binned(values, _bin_edges(real)))
    if values.ndim == 2:
        return rows.with_columns(vector_columns(values))
    if kinds == (EXACT,):
        return rows.with_columns({"y": values})
    y, kind = values, np.zeros(len(values))
    for side, censored in ((1, RIGHT), (-1, LEFT)):
        if censored in kinds:
            limits = side * _limits(real, rows, side, censored, rng)
            hidden = values > limits if side > 0 else values <= limits
            y, kind = np.where(hidden, limits, y), np.where(hidden, censored, kind)
    return rows.with_columns({"y": y, CENSORING: kind})


def _limits(real: Rows, rows: Rows, side: int, censored: int, rng: np.random.Generator) -> Floats:
    """A censoring limit for each row, times `side`.

    A censored row keeps its own. Any other draws one from the reverse Kaplan-Meier estimate, given that it lay beyond
    the row's value, so a single fixed limit comes out as itself.
    """
    times, stopped = side * real.columns["y"], real.columns[CENSORING] == censored
    weights, order = real.columns.get("weight", np.ones(len(real))), np.argsort(times)
    limits, which = np.unique(times[stopped], return_inverse=True)
    beyond = np.append(np.cumsum(weights[order][::-1])[::-1], 0)
    ending = np.bincount(which, weights[stopped])
    survival = np.cumprod(np.append(1, 1 - ending / (ending + beyond[np.searchsorted(times[order], limits, "right")])))
    own = side * rows.columns["y"]
    level = rng.random(len(rows)) * survival[np.searchsorted(limits, own)]
    drawn = np.append(limits, inf)[np.searchsorted(-survival[1:], -level)]
    return np.where(rows.columns[CENSORING] == censored, own, drawn)


def _bin_edges(real: Rows) -> Floats:
    """The edges of the bins, if every row is one of a set of intervals that do not overlap."""
    y, kind = real.columns["y"], real.columns[CENSORING]
    lower, upper = np.where(kind == LEFT, -inf, y), np.where(kind == RIGHT, inf, real.columns.get("upper", y))
    edges = np.unique([-inf, inf, *np.unique(lower), *np.unique(upper)])
    if np.any(np.searchsorted(edges, upper) - np.searchsorted(edges, lower) != 1):
        raise CannotSimulateError(
            "These censoring intervals follow no fixed set of bins, so how new data would be censored is not known."
        )
    return edges


def _binned(values: Floats, edges: Floats) -> dict[str, Floats]:
    place = np.clip(np.searchsorted(edges, values), 1, len(edges) - 1)
    lower, upper = edges[place - 1], edges[place]
    kind = np.where(lower == -inf, LEFT, np.where(upper == inf, RIGHT, INTERVAL)).astype(float)
    y = np.where(kind == LEFT, upper, lower)
    return {"y": y, "upper": np.where(kind == INTERVAL, upper, y), CENSORING: kind}


def resampled_rows(rows: Rows, sampling: bool, rng: np.random.Generator, times: int, clusters: Ints | None) -> Rows:
    if clusters is not None:
        order, sizes = np.argsort(clusters, kind="stable"), np.bincount(clusters)
        chosen = rng.integers(len(sizes), size=times * len(sizes))
        stops = np.cumsum(sizes)[chosen]
        index = order[Segments(stops - sizes[chosen], stops).rows()]
        return rows.take(index, np.append(0, np.cumsum(sizes[chosen].reshape(times, -1).sum(1))))
    if "weight" in rows.columns and not sampling:
        counts = rng.multinomial(int(rows.weight[0]), rows.columns["weight"] / rows.weight[0], times)
        drawn = rows.take(np.nonzero(counts)[1], np.append(0, np.cumsum((counts > 0).sum(1))))
        return drawn.with_columns({"weight": counts[counts > 0].astype(float)})
    return rows.take(rng.integers(len(rows), size=times * len(rows)), np.arange(times + 1) * len(rows))
