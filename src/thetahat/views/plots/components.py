"""Counts in bins against those that the fit expects, by component, with the pull of each bin."""

from __future__ import annotations

from functools import partial
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy import special

from thetahat.estimation.fitted import Fitted
from thetahat.families.description import Params
from thetahat.families.family import Family, formula_at
from thetahat.families.mixture import Mixture
from thetahat.families.vector import VectorFamily
from thetahat.families.wrappers import Truncated
from thetahat.model.predictive import Integrand, Predictive
from thetahat.model.response import INTERVAL
from thetahat.spec.errors import ModelError, unknown
from thetahat.spec.types import Floats, Value
from thetahat.views.drawable import Drawable, some_rows
from thetahat.views.plots.distribution import bulk, far_values
from thetahat.views.plots.style import COLOURS, GREY, INK, ORANGE, PALE, finish, label_levels, literal, note

_BINS, _MOST_GIVEN_BINS = (12, 80), 500
_POINTS = (400, 120)  # along the curves, where rows have one distribution and where each has its own
_MOST_UNLIKE_ROWS = 2500
_PULLS = 0.24  # their share of the height


@np.errstate(all="ignore")
def plot_components(fitted: Fitted, ax: Axes, name: str | None = None) -> None:
    """Of a vector it draws one column. A family that is no mixture has only the total and the pulls."""
    data = Drawable.rows_of(fitted, "A plot of components")
    if name is not None and name not in data.responses:
        raise ModelError(unknown("response", name, data.responses))
    name, family = name or next(iter(data.responses)), data.objective.distribution(data.point, None)[0]
    if isinstance(family, VectorFamily):
        family = list(family.columns().values())[list(data.responses).index(name)]
    if not (family.traits.complete and data.has_tails):
        raise ModelError(f"{data.family.name} needs a distribution function before its bins can be drawn.")
    varies = any(np.size(own) > 1 for own in family.given.values())
    rows = some_rows(len(data.weights), _MOST_UNLIKE_ROWS if varies else len(data.weights))
    family = family.with_given({key: own[rows] if np.size(own) > 1 else own for key, own in family.given.items()})
    y, edges = _bins(data, data.responses[name], family.traits.discrete)
    y, weights = y[rows], data.weights[rows]
    counts, widths = np.histogram(y, edges, weights=weights)[0], np.diff(edges)
    total = sum(float(np.mean(family.given[each])) for each in family.traits.yields) or data.weights.sum()
    centres, scale = edges[:-1] + widths / 2, np.median(widths) / widths  # wider bins are drawn per usual width
    pieces = 1 if family.traits.discrete else -(-_POINTS[varies] // len(widths))
    grid = np.append(edges[:-1, None] + widths[:, None] * np.arange(pieces) / pieces, edges[-1])
    masses = total * weights.sum() / data.weights.sum() * _masses(family, grid, weights if varies else np.ones(1))
    expected = masses.sum(0).reshape(-1, pieces).sum(1)
    x, parts = (grid[:-1] + grid[1:]) / 2, masses * np.median(widths) / np.diff(grid)
    ax.vlines(centres, scale * (counts - np.sqrt(counts)), scale * (counts + np.sqrt(counts)), color=INK, linewidth=0.7)
    ax.plot(centres, scale * counts, "o", color=INK, markersize=3, label="data", zorder=3)
    ax.plot(x, parts.sum(0), color=ORANGE, linewidth=2, label="fit", zorder=2.5)
    inner = (family.base if isinstance(family, Predictive) else family).innermost
    kinds = [each.innermost.name for each in getattr(inner, "components", ())][: len(parts)]
    for j, (part, kind, colour) in enumerate(zip(parts, kinds, cycle([COLOURS[0], *COLOURS[2:]])), 1):
        label = literal(f"{j}: {kind}") if len(parts) < len(COLOURS) else None
        ax.fill_between(x, part, color=colour, alpha=0.12, linewidth=0)
        ax.plot(x, part, "--", color=colour, linewidth=1.3, label=label)
    _pulls(
        ax, edges, counts, expected, 1.08 * max(np.max(scale * (counts + np.sqrt(counts))), np.max(scale * expected))
    )
    if data.levels:
        label_levels(ax, data.levels)
    finish(
        ax,
        "Components" if len(parts) > 1 else "Data and fit",
        name,
        f"rows per {np.median(widths):.3g}".removesuffix(" per 1"),
    )
    ax.set_xlabel(ax.get_xlabel() + far_values(y, weights, edges))
    if len(rows) < len(data.weights):
        note(ax, f"{len(rows):,} of {len(data.weights):,} rows")


def given_bins(data: Drawable) -> Floats | None:
    """The edges, if every row is an interval between two neighbouring ones."""
    if not np.all(data.kinds == INTERVAL) or data.family.traits.discrete:
        return None
    edges = np.unique(data.ends)
    neighbours = np.all(np.diff(np.searchsorted(edges, data.ends), axis=0) == 1)
    return edges if neighbours and len(edges) <= _MOST_GIVEN_BINS else None


def _bins(data: Drawable, y: Floats, discrete: bool) -> tuple[Floats, Floats]:
    """A value inside each row's bin, and the edges."""
    if data.censored:
        if (edges := given_bins(data)) is None:
            raise ModelError("Censored rows have no bins to be counted in. Plot 'survival'.")
        return np.mean(data.ends, axis=0), edges
    (low, high), count = bulk(y), int(np.clip(1.5 * np.sqrt(data.weights.sum()), *_BINS))
    if discrete:  # every bin takes the same number of whole values
        width = np.ceil((high - low + 1) / _BINS[1])
        return y, np.arange(low - 0.5, high + width, width)
    return y, np.linspace(np.nextafter(low, -np.inf), high, count + 1)


def _masses(family: Family, edges: Floats, weights: Floats) -> Floats:
    """The chance that a row is from each component and between each two edges, averaged over the rows."""
    at = (np.floor(edges) if family.traits.discrete else edges)[:, None]

    def between(function: Integrand) -> Floats:
        given = Params(family.given)
        found = family.expected(function, at, given) if isinstance(family, Predictive) else function(given, at)
        return np.diff(found, axis=0) + np.zeros(len(weights))

    def in_component(j: int, p: Params, y: Floats) -> Value:
        assert isinstance(inner, Mixture)
        each, own = inner.parts(p)[j]
        return p[inner.weight_names[j]] * np.exp(formula_at(each, "logcdf", y, own))

    base = family.base if isinstance(family, Predictive) else family
    whole, inner = (
        between(lambda p, y: np.exp(formula_at(base, "logcdf", y, p))),
        base.base if isinstance(base, Truncated) else base,
    )
    parts = np.ones((1, *whole.shape))
    if isinstance(inner, Mixture):
        parts = np.array([between(partial(in_component, j)) for j in range(len(inner.components))])
    return np.average(np.nan_to_num(parts / parts.sum(0)) * whole, axis=2, weights=weights)


def _pulls(ax: Axes, edges: Floats, counts: Floats, expected: Floats, top: float) -> None:
    """The signed root of Poisson's deviance, 2 (n log(n / m) - n + m), which is nearly normal even for few rows."""
    pulls = np.sign(counts - expected) * np.sqrt(2 * np.maximum(special.kl_div(counts, expected), 0))
    reach = np.clip(1.1 * np.nanmax(abs(pulls)), 3.5, 8)
    ax.set(xlim=edges[[0, -1]], ylim=(-top * (_PULLS + 0.04) / (1 - _PULLS - 0.04), top))
    ax.set_yticks([tick for tick in MaxNLocator(5, integer=True).tick_values(0, top) if tick <= top])
    ax.spines["left"].set_bounds(0, top)
    below = ax.inset_axes((0, 0, 1, _PULLS), label="pulls")
    below.axhspan(-2, 2, color=PALE, alpha=0.5, linewidth=0)
    below.bar(edges[:-1], pulls.clip(-reach, reach), np.diff(edges), align="edge", color=GREY, ec="white", lw=0.3)
    below.set(xlim=edges[[0, -1]], ylim=(-reach, reach), xticks=[], yticks=[-2, 2])
    below.set_ylabel("pull", fontsize=9)
    below.tick_params(color=GREY, labelsize=8)
    below.spines[:].set_color(GREY)
    below.spines[["top", "right"]].set_visible(False)
