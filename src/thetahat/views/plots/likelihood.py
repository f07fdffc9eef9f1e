"""Profile curves and the two-parameter surface."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from thetahat.estimation.fitted import Fitted
from thetahat.inference import targets
from thetahat.inference.curves import profile
from thetahat.inference.intervals import Route
from thetahat.spec.errors import ModelError, listing
from thetahat.views.plots.style import BLUE, GREY, INK, LEVEL, ORANGE, PALE, finish

_CONTOURS = {0.99: "#eaf2f9", 0.95: PALE, 0.8: "#9fc3e3", 0.5: "#6ea5d4"}
_SURFACE_POINTS = 41
_ERRORS = 3.5  # how far a Wald curve is drawn, in standard errors
# Past this many rows times coordinates, each point of a profile is slow and the peak all but a parabola.
_MUCH_WORK = 100_000
_FEW_POINTS = {1: 9, 2: 5}
_SOME_POINTS = {1: 21, 2: 11}  # for dependent rows, whose points are slow and whose peak may be any shape


def leading(fitted: Fitted) -> list[str]:
    """The parameters with a finite estimate that are not fixed, intercepts last."""
    free = np.isfinite(fitted.values) & ~fitted.objective.space.constant
    finite = [name for name, own in zip(fitted.names, free) if own]
    return sorted(finite, key=lambda name: name.endswith(".Intercept"))


@np.errstate(all="ignore")
def _are_tied(fitted: Fitted, pair: Sequence[str]) -> bool:
    """Whether the model makes one a function of the other, as with two shares of a whole."""
    if len(set(pair) & set(fitted.names)) < 2:
        return False
    slopes = fitted.objective.space.parameters(np.where(fitted.maximum.pinned, 0, fitted.point)[None])[1][0]
    first, second = (row / row[abs(row).argmax()] for row in slopes[[fitted.names.index(name) for name in pair]])
    return bool(abs(first - second).max() < 1e-13)


def free_pair(fitted: Fitted, names: Sequence[str]) -> list[str]:
    """The first of the names, and the next that is not tied to it. Empty if there is none."""
    return next(([names[0], name] for name in names[1:] if not _are_tied(fitted, [names[0], name])), [])


def _named(fitted: Fitted, names: Sequence[str], count: int) -> list[str]:
    chosen = list(dict.fromkeys([*names, *leading(fitted), *fitted.names]) if len(names) < count else names)
    if len(chosen) < count:
        raise ModelError(f"That plot needs {('a parameter', 'two parameters')[count - 1]} to be estimated.")
    if count == 1:
        return chosen[:1]
    if not (pair := free_pair(fitted, chosen)):
        raise ModelError(f"Each of {listing(chosen[:2])} fixes the other, so they have no surface. Plot a 'profile'.")
    return pair


def _fewer_points(fitted: Fitted) -> dict[int, int] | None:
    if not fitted.bindings:  # nothing is known of a whole-data function's cost or shape
        return _SOME_POINTS
    if (
        not fitted.plain.sampling.in_memory
        or len(fitted.objective.unit_weights()) * fitted.objective.space.size > _MUCH_WORK
    ):
        return _FEW_POINTS
    return _SOME_POINTS if fitted.objective.sampling.dependence else None


def _drops(fitted: Fitted, names: list[str], points: int) -> tuple[list[np.ndarray], np.ndarray]:
    """The values of each parameter, and how far below its maximum the profile log-likelihood is there."""
    few = _fewer_points(fitted)
    if few and fitted.status == "converged":
        grid, heights = profile(fitted, names, None, few[len(names)])
        if np.isfinite(heights).all() and np.ptp(grid, axis=0).all():
            from scipy.interpolate import make_interp_spline

            drops = (fitted.maximum.value - heights).reshape([few[len(names)]] * len(names))
            coarse = [np.unique(column) for column in grid.T]
            axes = [np.linspace(axis[0], axis[-1], points) for axis in coarse]
            for place, (known, wanted) in enumerate(zip(coarse, axes)):
                drops = make_interp_spline(known, drops, axis=place)(wanted)
            return axes, drops
    points = _SOME_POINTS[len(names)] if few is _SOME_POINTS else points
    grid, heights = profile(fitted, names, None, points)
    axes = [np.unique(column) for column in grid.T]
    if any(len(axis) < points for axis in axes):
        raise ModelError(f"The plausible range of {listing(names)} is too narrow or too wide to draw.")
    return axes, (fitted.maximum.value - heights).reshape([points] * len(names))


def _estimate(fitted: Fitted, name: str) -> float:
    return float(fitted.values[fitted.names.index(name)])


def _from_intervals(fitted: Fitted, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The curve that meets the cut-off of each level, exp(-z^2 / 2), at the ends of that level's interval."""
    route, target = Route(fitted), targets.parameters(fitted.objective, [name])
    z = special.ndtri((1 + LEVEL) / 2) * np.arange(1, 16) / 10
    lower, upper = np.array([route.intervals(target, level)[:2] for level in 2 * special.ndtr(z) - 1])[:, :, 0].T
    return np.r_[lower[::-1], _estimate(fitted, name), upper], np.exp(-0.5 * np.r_[z[::-1], 0, z] ** 2)


def plot_profile(fitted: Fitted, ax: Axes, *names: str) -> None:
    (name,) = _named(fitted, names, 1)
    (x,), drops = _drops(fitted, [name], 61)
    estimate, error = _estimate(fitted, name), fitted.errors[fitted.names.index(name)]
    curves = [(x, np.exp(-drops), "profile")]
    if error > 0 and fitted.robust:
        curves.insert(0, (*_from_intervals(fitted, name), "robust"))
    elif error > 0 and not fitted.corrected:
        curves.append((x, np.exp(-0.5 * ((x - estimate) / error) ** 2), "Wald"))
    ax.fill_between(*curves[0][:2], color=PALE, alpha=0.5, linewidth=0)
    for (x, y, label), (colour, dashes, width) in zip(curves, ((BLUE, "-", 2), (INK, ":", 1.2))):
        ax.plot(x, y, dashes, color=colour, linewidth=width, label=label)
    if fitted.status == "converged":  # on a boundary the chi-squared cut-off does not hold
        cut = np.exp(-0.5 * special.chdtri(1, 1 - LEVEL))
        ax.axhline(cut, color=GREY, linewidth=1, linestyle="--", label=f"{LEVEL:.0%} cut-off")
    if fitted.corrected:
        ax.axvline(estimate, color=ORANGE, linewidth=1.5, label="bias-corrected")
    elif np.isfinite(estimate):
        ax.plot([estimate], [1], "o", color=ORANGE, clip_on=False)
    ax.set_ylim(0, 1.06)
    finish(ax, "Robust interval" if fitted.robust else "Profile likelihood", name, "relative likelihood")


def _wald_drops(fitted: Fitted, pair: list[str]) -> tuple[list[np.ndarray], np.ndarray]:
    """As `_drops`, for the normal distribution with the fit's estimates and covariance."""
    places, z = [fitted.names.index(name) for name in pair], np.linspace(-_ERRORS, _ERRORS, 201)
    errors = fitted.errors[places]
    if not (errors.all() and abs(rho := fitted.covariance[places[0], places[1]] / errors.prod()) < 1):
        raise ModelError(f"The robust covariance of {listing(pair)} gives them no joint region.")
    drops = (z[:, None] ** 2 - 2 * rho * np.outer(z, z) + z**2) / (2 * (1 - rho**2))
    return [fitted.values[place] + error * z for place, error in zip(places, errors)], drops


def plot_surface(fitted: Fitted, ax: Axes, *names: str) -> None:
    pair = _named(fitted, names, 2)
    (x, y), drops = _wald_drops(fitted, pair) if fitted.robust else _drops(fitted, pair, _SURFACE_POINTS)
    levels = sorted(_CONTOURS)
    cuts, drops = [0.5 * special.chdtri(2, 1 - level) for level in levels], np.minimum(drops, 1e3).T
    ax.contourf(x, y, drops, [-1, *cuts], colors=[_CONTOURS[level] for level in levels])
    lines = ax.contour(x, y, drops, cuts, colors=BLUE, linewidths=0.7)
    regular = fitted.status == "converged"
    labels = [f"{level:.0%}" if regular else f"{np.exp(-cut):.2g}" for level, cut in zip(levels, cuts)]
    ax.clabel(lines, fmt=dict(zip(cuts, labels)), fontsize=8, colors=INK)
    label = "bias-corrected" if fitted.corrected else None
    ax.plot(*([_estimate(fitted, name)] for name in pair), "o", color=ORANGE, clip_on=False, label=label)
    title = "Likelihood surface" if regular else "Relative likelihood"
    finish(ax, "Robust joint regions" if fitted.robust else title, *pair)
