"""Everything that the explorer can show of one model and its data."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Sequence
from typing import Any

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.likelihood.independent import Independent
from thetahat.model.binding import Binding
from thetahat.model.response import EXACT, KINDS
from thetahat.spec.errors import ModelError, unknown
from thetahat.spec.types import Floats, Ints
from thetahat.views.drawable import Drawable, some_rows
from thetahat.views.explorer.sampling import sampling
from thetahat.views.explorer.sliders import directions, reaches, shares, stops

Scene = dict[str, Any]
_STOPS = {1: 160, 2: 44}  # for each slider, by how many there are
_SHOWN_ROWS = 15  # up to twice as many are shown in full
_CURVE_POINTS = 120
_CURVES = 3  # where rows differ in their distribution


def scene_of(fitted: Fitted, names: Sequence[str] = (), spans: Sequence[tuple[float, float]] = ()) -> Scene:
    """Sliders for the named parameters, or else for the first two."""
    binding = Drawable.of(fitted, "The explorer").objective.binding
    if fitted.penalty:
        raise ModelError("The explorer shows the likelihood itself, so fit the model without a penalty.")
    natural, places = Independent(binding, natural=True), _places(fitted, names)
    centre = np.where(np.isfinite(fitted.values), fitted.values, fitted.at_point[0])
    spans = spans or reaches(fitted, natural, places)
    axes = [
        stops(span, _STOPS[len(places)], natural.domains()[:, place], centre[place])
        for span, place in zip(spans, places)
    ]
    grid = _Grid(natural, centre, places, directions(fitted, places), axes)
    scene: Scene = grid.scene(fitted.loglik) | {"sampling": sampling(fitted, places)}
    scene["estimate"] = [int(np.searchsorted(axis, centre[place])) for axis, place in zip(axes, places)]
    scene["start"] = [max(scene["estimate"][0] - len(axes[0]) // 8, 0), *scene["estimate"][1:]]
    if fitted.status == "boundary":
        scene["start"] = scene["estimate"]
    elif not fitted.maximum.kinked:
        scene["parabola"] = _packed(fitted.loglik + grid.parabola(), "f8")
    return scene


def scene_without_maximum(binding: Binding, spans: Sequence[tuple[float, float]]) -> Scene:
    """Sliders for every parameter. The relative likelihood is a share of the highest on the grid."""
    natural = Independent(binding, natural=True)
    axes = [stops(span, _STOPS[len(spans)], domain, None) for span, domain in zip(spans, natural.domains().T)]
    scene = _Grid(natural, np.mean(spans, axis=1), list(range(len(spans))), np.eye(len(spans)), axes).scene(None)
    return scene | {
        "start": [len(axis) // 3 for axis in axes],
        "sampling": {"absent": "There is no estimate to repeat."},
    }


def _places(fitted: Fitted, names: Sequence[str]) -> list[int]:
    if len(names) > 2 or len(set(names)) < len(names):
        raise ModelError("The explorer moves one parameter, or two different ones.")
    finite = [name for name, value in zip(fitted.names, fitted.values) if np.isfinite(value)]
    for name in names:
        if name not in fitted.names:
            raise ModelError(unknown("parameter", name, fitted.names))
        if name not in finite:
            raise ModelError(f"The estimate of {name} is infinite, so no slider can reach it.")
    if not finite:
        raise ModelError("The model has no finite estimate for a slider to move.")
    tied = shares(fitted)
    largest = [fitted.names[max(tied, key=fitted.values.__getitem__)]] if tied else []  # it follows from the others
    return [fitted.names.index(name) for name in names or [name for name in finite if name not in largest][:2]]


def _packed(values: Floats, kind: str = "f4") -> dict[str, Any]:
    """An array as bytes, which are a third the size of JSON and keep NaN. What cannot be drawn is NaN."""
    with np.errstate(over="ignore"):
        stored = np.where(np.isfinite(values), values, np.nan).astype(f"<{kind}")
    return {"kind": kind, "bytes": b64encode(stored.tobytes()).decode()}


class _Grid:
    """Every position of the sliders, the last slider's changing fastest."""

    def __init__(
        self, natural: Independent, centre: Floats, places: list[int], ways: Floats, axes: list[Floats]
    ) -> None:
        self.natural, self.places, self.axes, self.centre = natural, places, axes, centre
        self.drawable = Drawable(natural, natural.point(centre))
        self.moves = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))
        values = centre + (self.moves - centre[places]) @ ways.T
        values[:, places] = self.moves  # free of rounding
        low, high = natural.domains()
        values[np.any((values < low) | (values > high), axis=1)] = np.nan
        self.held = np.flatnonzero(~ways.any(axis=1))
        self.points = np.array([natural.point(each) for each in values])
        # The coordinates are linear in the parameters, so one matrix takes slopes from the first to the second.
        self.slopes = np.linalg.inv(natural.parameters(self.drawable.point[None])[1][0]) @ ways

    def parabola(self) -> Floats:
        curvature = self.slopes.T @ self.natural.derivatives(self.drawable.point[None])[2][0] @ self.slopes
        away = self.moves - self.centre[self.places]
        return 0.5 * np.einsum("ka,ab,kb->k", away, curvature, away)

    def scene(self, maximum: float | None) -> Scene:
        natural, drawable, names = self.natural, self.drawable, self.natural.names
        shown = some_rows(len(drawable.y), _SHOWN_ROWS)
        shown = shown[np.argsort(drawable.y[shown], kind="stable")]
        with np.errstate(all="ignore"):
            loglik, score, _ = (natural.condensed() or natural).derivatives(self.points)
            logs, votes = natural.of(natural.graphs.unweighted, natural.rows.take(shown)).gradients(self.points)
            possible = np.isfinite(loglik)
            top = loglik[possible].max() if maximum is None else maximum
            arrays = {
                "loglik": _packed(loglik, "f8"),
                "relative": _packed(np.where(possible, np.exp(loglik - top), 0), "f8"),
                "score": _packed(np.where(possible[:, None], score @ self.slopes, np.nan), "f8"),
                "heights": _packed(np.where(np.isnan(logs), 0, np.exp(logs))),
                "votes": _packed(
                    np.where(np.isfinite(logs), drawable.weights[shown], np.nan)[..., None] * (votes @ self.slopes)
                ),
            }
        return arrays | {
            "model": repr(drawable.family),
            "response": drawable.name,
            "rows": len(drawable.y),
            "top": top,
            "sliders": [{"name": names[place], "values": axis.tolist()} for place, axis in zip(self.places, self.axes)],
            "held": [[names[place], self.centre[place]] for place in self.held],
            "y": drawable.y[shown].tolist(),
            "labels": [self._label(row) for row in shown],
            "exact": (drawable.kinds[shown] == EXACT).tolist(),
            **self._density(shown),
        }

    def _label(self, row: int) -> str:
        drawable = self.drawable
        y, kind, weight = drawable.y[row], int(drawable.kinds[row]), drawable.weights[row]
        label = drawable.levels[int(y)] if drawable.levels else f"{y:.6g}"
        return label + (f" ({KINDS[kind]})" if kind != EXACT else "") + (f" x {weight:g}" if weight != 1 else "")

    def _density(self, shown: Ints) -> Scene:
        drawable = self.drawable
        low, high = drawable.y.min(), drawable.y.max()
        room = (high - low or abs(high) / 4 or 1.0) * max(2 / len(drawable.y) ** 0.5, 0.1)
        x = np.linspace(low - room, high + room, _CURVE_POINTS)
        x = np.union1d(x, drawable.y[shown]) if len(shown) < 10 else x  # so that a narrow curve meets its stems
        if drawable.levels:
            x = np.arange(len(drawable.levels), dtype=float)
        elif drawable.family.discrete:
            x = np.unique(np.round(x))
        rows = shown[:1] if drawable.alike else shown[np.linspace(0, len(shown) - 1, _CURVES).astype(int)]
        with np.errstate(all="ignore"):
            density = np.nan_to_num(np.exp(drawable.curves("logpdf", x, rows, self.points)), posinf=np.nan)
        inside = np.flatnonzero(density.any(axis=(0, 1)))
        if len(inside):  # no room is spent outside the support
            margin = 0 if drawable.family.discrete else 2
            kept = slice(max(inside[0] - margin, 0), inside[-1] + margin + 1)
            x, density = x[kept], density[:, :, kept]
        return {
            "x": x.tolist(),
            "density": _packed(density),
            "curves": len(rows),
            "discrete": drawable.family.discrete,
            "levels": drawable.levels,
        }
