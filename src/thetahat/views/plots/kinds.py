"""The plots of a fit by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from thetahat.estimation.fitted import Fitted
from thetahat.spec.errors import ModelError, ThetahatError, listing, unknown
from thetahat.views.plots import (
    components,
    distribution,
    effect,
    groups,
    likelihood,
    quantiles,
    residuals,
    series,
    study,
    survival,
)
from thetahat.views.plots.choice import suitable
from thetahat.views.plots.style import GREY, SIZE, drawn, literal


class Kind(NamedTuple):
    draw: Callable[..., None]
    reading: str  # how to read it
    names: int = 0  # the most that it takes
    options: tuple[str, ...] = ()


KINDS = {
    "fit": Kind(distribution.plot_fit, "The fitted curve should follow the data."),
    "effect": Kind(effect.plot_effect, "The band is for the curve, and any centiles for single rows.", 1, ("by", "at")),
    "survival": Kind(survival.plot_survival, "Each fitted curve should keep close to its steps.", 0, ("by",)),
    "series": Kind(series.plot_series, "The rows in order, with what the model makes of them.", 2, ("steps", "at")),
    "groups": Kind(groups.plot_groups, "How far each group is from the average, on the scale of the link.", 2),
    "components": Kind(components.plot_components, "If the model is right, most pulls lie between -2 and 2.", 1),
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


def draw(fitted: Fitted, kind: str, names: Sequence[str], ax: Axes, **options: Any) -> None:
    if kind not in KINDS:
        raise ModelError(unknown("kind of plot", kind, KINDS))
    if len(names) > KINDS[kind].names:
        raise ModelError(f"A {kind!r} plot takes {('no names', 'one name', 'two names')[KINDS[kind].names]}.")
    options = {name: value for name, value in options.items() if value is not None}
    for name in options.keys() - KINDS[kind].options:
        takers = listing(repr(each) for each, own in KINDS.items() if name in own.options)
        raise ModelError(f"A {kind!r} plot takes no {name}=. That is for {takers}.")
    KINDS[kind].draw(fitted, ax, *names, **options)


def plot(fitted: Fitted, kind: str | None, names: Sequence[str], ax: Axes | None, **options: Any) -> Any:
    if kind is not None:
        return drawn(ax, lambda axes: draw(fitted, kind, names, axes, **options))
    if names or any(value is not None for value in options.values()):
        raise ModelError('Names and options are for one kind of plot, as in plot("effect", "x", by="sex").')
    chosen = suitable(fitted)[: 4 if ax is None else 1]
    if not chosen:
        raise ModelError("No plot suits this fit.")
    if ax is not None:
        return plot(fitted, chosen[0].kind, chosen[0].names, ax, by=chosen[0].by)
    from matplotlib import pyplot

    rows, columns = (2, 2) if len(chosen) == 4 else (1, len(chosen))
    figure = pyplot.figure(figsize=(SIZE[0] * columns, SIZE[1] * rows), layout="constrained")
    for place, each in enumerate(chosen, 1):
        ax = figure.add_subplot(rows, columns, place)
        try:
            draw(fitted, each.kind, each.names, ax, by=each.by)
        except ThetahatError as error:  # the others are still worth having
            ax.clear()
            ax.set_axis_off()
            ax.text(0, 0.5, literal(f"No {each.kind} plot: {error}", 55, 8), color=GREY, fontsize=9)
    return figure


def plot_comparison(fits: Mapping[str, tuple[Fitted, float]], ax: Axes | None) -> Axes:
    return drawn(ax, lambda axes: distribution.plot_comparison(fits, axes))


def plot_study(table: Any, ax: Axes | None) -> Axes:
    return drawn(ax, lambda axes: study.plot_study(table, axes))
