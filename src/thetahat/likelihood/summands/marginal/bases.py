"""Whether a smooth's basis holds it back, and how far to grow it."""

from __future__ import annotations

import math
from collections.abc import Container

import numpy as np

from thetahat.likelihood.summands.marginal.design import splines_of
from thetahat.likelihood.summands.marginal.surface import Surface
from thetahat.model.latent import Integration, Latent, SmoothTerm
from thetahat.spec.types import Floats, Ints
from thetahat.terms.latent import MOST_SPLINES

FULL = 0.5  # a curve that uses more than this share of its coefficients is held back by its basis
_PATTERN = 4.5  # the z-score at which its residuals show that it is
_OVERDISPERSED = 1.5  # a median squared residual, where the model's is about 0.45
_EXACT = 1e7  # a ratio of signal to noise at which the rows are matched all but exactly


def next_size(term: SmoothTerm, place: int, integration: Integration, size: int) -> int | None:
    """Along each column. None if the user has set the size, or it is all that the rows or the limit allow."""
    columns = len(term.smooth.inputs)
    if term.smooth.size or not integration.splines.get(place, 0) <= size < MOST_SPLINES[columns - 1]:
        return None
    return min(size * 2 if columns == 1 else size * 3 // 2, MOST_SPLINES[columns - 1])


def grown(
    surface: Surface, latent: Latent, integration: Integration, point: Floats, held: Container[str]
) -> dict[int, int]:
    """For each smooth that needs more splines, their number along each column. A spread that is `held` needs none."""
    design, found = surface.design, {}
    for place, term in enumerate(latent.smooths):
        columns, which, _ = term.inputs(surface.conditional.rows)
        size = splines_of(term, place, integration, len(design.index))
        mode, channel = surface.mode(point), design.channels.index((term.parameter,))
        exact = mode.weights[channel, channel].mean() * mode.shifts[channel].var() > _EXACT
        if exact or not (larger := next_size(term, place, integration, size)):
            continue
        for k, curve in enumerate(each for each in design.curves if each.smooth == place):
            rows = which[:, 0] == k if np.ndim(which) else slice(None)
            full = mode.factor.last_leverages[0, curve.span].sum() > FULL * curve.basis.shape[1]
            bins, slopes = design.bins[place][rows], mode.first[channel, 0, rows]
            if full and len(columns) == 1:
                full = not _is_noise(columns[0][rows], slopes, mode.weights[channel, channel, 0, rows])
            if curve.sd not in held and (full or _is_missed(bins, slopes, [x[rows] for x in columns])):
                distinct = math.prod(1 + np.count_nonzero(np.diff(np.sort(x[rows]))) for x in columns)
                # Splines beyond the distinct values add nothing, and one level's must not outnumber its rows.
                if size ** len(columns) < 2 * distinct and (not np.ndim(which) or larger ** len(columns) < len(bins)):
                    found[place] = larger
    return found


def _is_noise(x: Floats, slopes: Floats, weights: Floats) -> bool:
    """Overdispersed rows fill any basis. Unlike those of a missed curve, their residuals do not go with the next."""
    residuals = (slopes / np.sqrt(abs(weights) + 1e-300))[np.argsort(x, kind="stable")]
    return bool(np.median(residuals**2) > _OVERDISPERSED and residuals[1:] @ residuals[:-1] < 0)


def _is_missed(bins: Ints, slopes: Floats, columns: list[Floats]) -> bool:
    """Rows at one place may be copies, which are no pattern. They count as one if the bins hold several places."""
    if not has_pattern(bins, slopes):
        return False
    _, first, places = np.unique(columns[0] + 1j * columns[-1], return_index=True, return_inverse=True)
    return len(first) < 2 * len(np.unique(bins)) or has_pattern(bins[first], np.bincount(places, slopes))


def has_pattern(bins: Ints, slopes: Floats) -> bool:
    """Whether the rows' slopes add up in their bins, or in those that are four times as wide."""
    sums = np.array([np.bincount(bins, own) for own in (slopes, slopes**2, (slopes**2) ** 2)])
    wider = np.add.reduceat(sums, np.arange(0, sums.shape[1], 4), axis=1)
    for totals, squares, fourths in (own[:, own[1] > 0] for own in (sums, wider)):
        # If the signs of the slopes are random, each ratio has mean 1 and this variance.
        if np.sum(totals**2 / squares - 1) > _PATTERN * np.sqrt(2 * np.sum(1 - fourths / squares**2) + 1):
            return True
    return False
