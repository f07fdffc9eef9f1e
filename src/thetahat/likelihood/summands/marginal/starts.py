"""Starts for the spreads of latent coefficients, and a cheap climb from them. Both only propose."""

from __future__ import annotations

import numpy as np

from thetahat.compute.rowsum import Derivatives
from thetahat.engine.solver import climb
from thetahat.likelihood.summands.marginal.design import Curve
from thetahat.likelihood.summands.marginal.laplace import Loadings, Mode, Scales
from thetahat.likelihood.summands.marginal.surface import Surface
from thetahat.model.arguments import Arguments
from thetahat.spec.inputs import PREDICTOR
from thetahat.spec.types import Floats, Ints

_WIDEST = 1.5  # start for a spread on the scale of a logarithm or a logit
_NEAR = 25.0  # a step shorter than this, in squared standard errors, says something about the curvature at the peak
_FULL = 0.5  # a curve that uses more than this share of its coefficients is held back by its basis
_PATTERN = 4.5  # the z-score at which its residuals show that it is


@np.errstate(all="ignore")
def first_spreads(surface: Surface, arguments: Arguments, point: Floats) -> dict[str, float]:
    """From the rows' slopes s and curvatures w with no effects. A group's total of s has variance w + sd^2 w^2."""
    design, conditional, latent = surface.design, surface.conditional, arguments.latent
    count, found = len(design.channels), dict.fromkeys(latent.scalars(), 0.0)
    local = conditional.run(conditional.graphs.local, conditional.place(point), np.zeros((count, len(design.index))))
    first = np.nan_to_num(local[1 : 1 + count], posinf=0, neginf=0)
    weights = np.nan_to_num(local[1 + count :: count + 1], posinf=0, neginf=0).clip(0)
    weights = np.where(weights.any(1, keepdims=True), weights, first * first)  # a kink has no curvature
    for groups in design.groups:
        for effect in latent.effects_of(groups.name):
            z, channel = conditional.rows.columns[effect.key], design.channels.index(effect.channel)
            totals, sizes = (np.bincount(groups.codes, own) for own in (z * first[channel], z * z * weights[channel]))
            excess = np.sum(totals**2 / sizes, where=sizes > 0) - len(sizes)
            sd = np.sqrt(max(excess, 0.5 * len(sizes)) / sizes.sum() / groups.size)
            line = arguments.predictors[PREDICTOR + effect.channel[0]].line
            found[effect.sd] = min(sd, _WIDEST / np.sqrt(np.mean(z * z))) if line.has_low or line.has_high else sd
    if design.curves:
        loadings = Loadings(design, Scales([np.eye(each.size) for each in design.groups], np.ones(len(design.curves))))
        square = design.plan.form.square(loadings.gram(np.eye(count)[:, :, None] * weights))
        square = square[-len(design.basis) :, -len(design.basis) :]
        for curve in design.curves:  # wiggly enough that a climb does not miss a curve by setting out from a line
            own = square[curve.splines, curve.splines]
            modes = np.linalg.eigvalsh(curve.basis.T @ (own + np.triu(own, 1).T) @ curve.basis)[::-1]
            found[curve.sd] = modes[np.sum(modes > 1e-10 * modes[0]) // 3] ** -0.5
    return {name: value if np.isfinite(value) else 1.0 for name, value in found.items()}


def climbed(surface: Surface, start: Floats, weight: Floats) -> tuple[Floats, float]:
    """Steps on the average information, corrected near the peak by the changes in the gradient (BFGS)."""
    seen: list[tuple[Floats, Floats]] = []

    def evaluate(points: Floats, _: Ints) -> Derivatives:
        value, gradient = surface.slopes(points[0])
        information = surface.for_steps(surface.information(points[0]), gradient)
        if value > -np.inf:
            seen.append((points[0].copy(), gradient))
        for (before, old), (after, new) in zip(seen[-7:], seen[-7:][1:]):
            step, change = after - before, old - new
            pressed, away = information @ step, points[0] - before
            fits = 0.2 * (step @ pressed) < step @ change < 5 * (step @ pressed)
            if fits and away @ information @ away < _NEAR and abs(away * surface.space.linked).max() < 1:
                information = information + np.outer(change, change) / (step @ change)
                information -= np.outer(pressed, pressed) / (step @ pressed)
        return np.array([value]), gradient[None], -information[None]

    found = climb(evaluate, start[None], weight, surface.space.linked, iterations=40, tolerance=1e-11, patience=1)
    # The search must see for itself where anything but a spread runs off to.
    rests = np.all((abs(found.steps) < 1e-3 * found.units) | surface.of_scales)
    return (found.points[0], float(found.values[0])) if rests else (start, -np.inf)


def is_cramped(
    surface: Surface, mode: Mode, curve: Curve, columns: list[Floats], rows: Ints | slice, channel: int
) -> bool:
    """Whether a curve needs more splines: it uses most of them, or its rows' slopes add up in bins finer than they."""
    if mode.factor.last_leverages[curve.span].sum() > _FULL * curve.basis.shape[1]:
        return True
    margins, slopes = surface.design.splines[curve.smooth].margins, mode.first[channel, rows]
    places = [
        np.interp(each.scaled(x[rows]), each.knots, np.arange(len(each.knots))) for each, x in zip(margins, columns)
    ]
    for fineness in (2, 8)[: 3 - len(margins)]:
        bins = np.ravel_multi_index(
            [(own * fineness).astype(int) for own in places], [fineness * each.size for each in margins]
        )
        totals, squares, fourths = (np.bincount(bins, own) for own in (slopes, slopes**2, (slopes**2) ** 2))
        used = squares > 0
        # If the signs of the slopes are random, each ratio has mean 1 and this variance.
        variance = 2 * np.sum(1 - fourths[used] / squares[used] ** 2)
        if np.sum(totals[used] ** 2 / squares[used] - 1) > _PATTERN * np.sqrt(variance + 1):
            return True
    return False
