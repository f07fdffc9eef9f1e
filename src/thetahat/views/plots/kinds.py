"""The plots of a fit by name, and which of them suit it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from thetahat.estimation.fitted import Fitted
from thetahat.families.continuous.gen_pareto import GenPareto
from thetahat.families.continuous.gev import GEV
from thetahat.families.continuous.gumbel import Gumbel
from thetahat.families.wrappers import Truncated
from thetahat.spec.errors import ModelError, unknown
from thetahat.views.drawable import Drawable
from thetahat.views.plots import distribution, likelihood, quantiles, residuals
from thetahat.views.plots.style import SIZE, drawn


class Kind(NamedTuple):
    draw: Callable[..., None]
    reading: str  # how to read it
    names: int = 0  # the most that it takes


KINDS = {
    "fit": Kind(distribution.plot_fit, "The fitted curve should follow the data."),
    "survival": Kind(distribution.plot_survival, "The fitted curve should keep to the band round the steps."),
    "qq": Kind(quantiles.plot_qq, "If the model is right, most points lie in the band."),
    "probability": Kind(quantiles.plot_probability, "The scale is ruled so that the fitted family is a straight line."),
    "return": Kind(quantiles.plot_return_levels, "The level passed once in so many rows, on average."),
    "residuals": Kind(residuals.plot_residuals, "If the model is right, they show no trend and an even spread.", 1),
    "profile": Kind(likelihood.plot_profile, "How well each value explains the data, the rest being refitted.", 1),
    "surface": Kind(likelihood.plot_surface, "Pairs of values inside a contour are plausible at its level.", 2),
}


def reading(fitted: Fitted, kind: str) -> str:
    if kind == "profile" and fitted.robust:
        return "The solid curve meets the cut-off at the robust interval. The dotted one trusts the model."
    if kind in ("profile", "surface") and fitted.corrected and not fitted.robust:
        return f"{KINDS[kind].reading} The correction moves the estimate off the peak, and leaves the intervals."
    return KINDS[kind].reading


def suitable(fitted: Fitted) -> list[tuple[str, ...]]:
    """The kinds that suit this fit, each with its names, the most useful first."""
    found: list[tuple[str, ...]] = []
    if Drawable.suits(fitted.plain):
        drawable = Drawable.of(fitted, "A plot")
        if not (drawable.censored and isinstance(drawable.family, Truncated) and not drawable.alike):
            found.append(("fit",))  # whose steps would make no allowance for delayed entry
        if drawable.has_tails and not (drawable.levels and drawable.alike):
            found += [("qq",), ("residuals",)]
        if quantiles.has_one_distribution(drawable):
            extreme = isinstance(drawable.family, (GEV, Gumbel, GenPareto))
            found.append(("return" if extreme else "probability",))
    elif fitted.plain.sampling.in_memory and residuals.has_residuals(fitted):
        found += [("qq",), ("residuals",)]
    names = likelihood.leading(fitted) if fitted.has_covariance else []  # too many to refit unasked
    profiles = [("profile", name) for name in names[:4]]
    pair = likelihood.free_pair(fitted, names) if fitted.status == "converged" else []
    surface = [("surface", *pair)] if pair else []
    return found[:3] + surface + found[3:] + profiles


def draw(fitted: Fitted, kind: str, names: Sequence[str], ax: Axes) -> None:
    if kind not in KINDS:
        raise ModelError(unknown("kind of plot", kind, KINDS))
    if len(names) > KINDS[kind].names:
        raise ModelError(f"A {kind!r} plot takes {('no names', 'one name', 'two names')[KINDS[kind].names]}.")
    KINDS[kind].draw(fitted, ax, *names)


def plot(fitted: Fitted, kind: str | None, names: Sequence[str], ax: Axes | None) -> Any:
    if kind is not None:
        return drawn(ax, lambda axes: draw(fitted, kind, names, axes))
    chosen = suitable(fitted)[: 4 if ax is None else 1]
    if not chosen:
        raise ModelError("No plot suits this fit.")
    if ax is not None:
        return plot(fitted, chosen[0][0], chosen[0][1:], ax)
    from matplotlib import pyplot

    rows, columns = (2, 2) if len(chosen) == 4 else (1, len(chosen))
    figure = pyplot.figure(figsize=(SIZE[0] * columns, SIZE[1] * rows), layout="constrained")
    for place, (each, *named) in enumerate(chosen, 1):
        draw(fitted, each, named, figure.add_subplot(rows, columns, place))
    return figure
