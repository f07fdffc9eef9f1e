"""Everything that the explorer can show of one model and its data."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.likelihood.assembly import single
from thetahat.likelihood.bound import Bound
from thetahat.model.binding import Binding
from thetahat.model.response import EXACT, KINDS
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats, Ints
from thetahat.views.drawable import Drawable, some_rows
from thetahat.views.explorer.sampling import sampling
from thetahat.views.explorer.sliders import Sliders, Span, sliders_around, sliders_over
from thetahat.views.numbers import digits_for, number, told_apart
from thetahat.views.words import boundaries, shortened

Scene = dict[str, Any]
_SHOWN_ROWS = 15  # up to twice as many are shown in full
_CURVE_POINTS = 120
_LABEL_LENGTH = 18
_CURVES = 3  # where rows differ in their distribution
_LEVEL = 1e-4  # a score that would change the log-likelihood by less over a whole slider is rounding error


def scene_of(given: Fitted, names: Sequence[str] = (), spans: Sequence[Span] = ()) -> Scene:
    """Sliders for the named parameters, or else for the first two."""
    binding = Drawable.of(given, "The explorer").objective.binding
    if given.penalty:
        raise ModelError("The explorer shows the likelihood itself, so fit the model without a penalty.")
    fitted, natural = replace(given, robust=None, corrected=None), single(binding, natural=True)
    sliders = sliders_around(fitted, natural, names, spans)
    grid = _Grid(natural, sliders)
    scene: Scene = grid.scene(fitted.loglik)
    scene |= {"story": " ".join(boundaries(fitted)), "sampling": sampling(fitted, sliders.places)}
    scene["notes"] += _notes(fitted, sliders)
    scene["notes"] += ["The estimates here are not corrected for bias."] * bool(given.corrected)
    estimates = fitted.values[sliders.places]
    nearest = [min(int(np.searchsorted(axis, value)), len(axis) - 1) for axis, value in zip(sliders.axes, estimates)]
    scene["start"] = nearest
    if np.isfinite(estimates).all():
        scene["estimate"] = nearest
        peak = int(np.ravel_multi_index(nearest, [len(axis) for axis in sliders.axes]))
        if not (fitted.maximum.kinked or grid.score[peak].any()):
            scene["parabola"] = _packed(fitted.loglik + grid.parabola(peak), "f8")
        if fitted.maximum.ends.keys().isdisjoint(fitted.names[place] for place in sliders.places):
            scene["start"] = [max(nearest[0] - len(sliders.axes[0]) // 8, 0), *nearest[1:]]
    return scene


def scene_without_maximum(binding: Binding, spans: Sequence[Span]) -> Scene:
    """Sliders for every parameter. The relative likelihood is a share of the highest on the grid."""
    natural = single(binding, natural=True)
    sliders = sliders_over(spans, natural.space.domains())
    return _Grid(natural, sliders).scene(None) | {
        "start": [len(axis) // 3 for axis in sliders.axes],
        "unbounded": True,
        "sampling": {"absent": "There is no estimate to repeat."},
    }


def _notes(fitted: Fitted, sliders: Sliders) -> list[str]:
    notes = []
    held = [
        f"{name} = {number(value, digits_for(value, error)).replace('inf', '∞')}"
        for name, value, error, way in zip(fitted.names, fitted.values, fitted.errors, sliders.ways)
        if not way.any()
    ]
    if (np.isinf(fitted.values) & sliders.ways.any(axis=1)).sum() > 1:
        notes.append("The infinite estimates move together, in the ratio that they tend to.")
    if held:
        notes.append(f"Held at their estimates: {', '.join(held)}.")
    if sliders.ridge:
        first, second = (fitted.names[place] for place in sliders.places)
        notes.append(
            f"The likelihood has a narrow ridge, since a change in {first} all but undoes one in {second}. "
            f"So the slider of {second} goes along the ridge and takes {first} with it, and that of {first} crosses it."
        )
    return notes


def _packed(values: Floats, kind: str = "f4") -> dict[str, Any]:
    """An array as bytes, which are a third the size of JSON and keep NaN. What cannot be drawn is NaN."""
    with np.errstate(over="ignore"):
        stored = np.where(np.isfinite(values), values, np.nan).astype(f"<{kind}")
    return {"kind": kind, "bytes": b64encode(stored.tobytes()).decode()}


class _Grid:
    """The likelihood at every position of the sliders."""

    @np.errstate(all="ignore")
    def __init__(self, natural: Bound, sliders: Sliders) -> None:
        self.natural, self.sliders = natural, sliders
        self.drawable = Drawable(natural, natural.space.point(sliders.centre))
        self.levels = shortened(self.drawable.levels or [], _LABEL_LENGTH)
        self.points = np.array([natural.space.point(each) for each in sliders.parameters()])
        # The coordinates are linear in the parameters, so one matrix takes slopes from the first to the second.
        jacobian = natural.space.parameters(np.zeros((1, natural.space.size)))[1][0]
        self.slopes = np.linalg.pinv(jacobian, rcond=1e-300) @ sliders.ways @ sliders.moved[1]
        self.loglik, gradients, self.hessians = (natural.compressed(exactly=True) or natural).derivatives(self.points)
        gradients[:, ~self.slopes.any(axis=(0, 2))] = 0  # that of a parameter held on a boundary may be infinite
        score = np.where(np.isfinite(self.loglik)[:, None], (gradients[:, None] @ self.slopes)[:, 0], np.nan)
        self.score = np.where(abs(score) * np.ptp(sliders.stops, axis=0) < _LEVEL, 0, score)

    def parabola(self, peak: int) -> Floats:
        away = (self.sliders.stops - self.sliders.stops[peak]) @ self.slopes[peak].T
        return 0.5 * np.einsum("ka,ab,kb->k", away, np.nan_to_num(self.hessians[peak], posinf=0, neginf=0), away)

    @np.errstate(all="ignore")
    def scene(self, maximum: float | None) -> Scene:
        natural, drawable, sliders = self.natural, self.drawable, self.sliders
        count = len(drawable.y)
        shown = some_rows(count, _SHOWN_ROWS)
        shown = shown[np.lexsort((drawable.kinds[shown], drawable.y[shown]))]
        logs, gradients = natural.of(natural.graphs.unweighted, natural.rows.take(shown)).gradients(self.points)
        gradients[:, :, ~self.slopes.any(axis=(0, 2))] = 0
        votes = np.where(np.isfinite(logs), drawable.weights[shown], np.nan)[..., None] * (gradients @ self.slopes)
        possible = np.isfinite(self.loglik)
        top = self.loglik[possible].max() if maximum is None else maximum
        notes = [f"{drawable.family!r} on {drawable.name}, {count:,} {'row' if count == 1 else 'rows'}."]
        notes += [f"{len(shown)} rows are drawn one by one; the totals use them all."] * (len(shown) < count)
        return {
            "notes": notes,
            "response": drawable.name,
            "top": top,
            "ridge": bool(sliders.ridge),
            "sliders": [
                {"name": natural.space.names[place], "values": axis.tolist()}
                for place, axis in zip(sliders.places, sliders.axes)
            ],
            "values": _packed(sliders.moved[0], "f8"),
            "loglik": _packed(self.loglik, "f8"),
            "relative": _packed(np.where(possible, np.exp(self.loglik - top), 0), "f8"),
            "score": _packed(self.score, "f8"),
            "heights": _packed(np.where(np.isnan(logs), 0, np.exp(logs))),
            "votes": _packed(votes),
            "undrawn": count - len(shown),
            "rows": self._rows(shown),
            **self._density(shown),
        }

    def _rows(self, shown: Ints) -> list[Scene]:
        drawable = self.drawable
        y, kinds, weights = (each[shown].tolist() for each in (drawable.y, drawable.kinds, drawable.weights))
        labels = [self.levels[int(code)] for code in y] if self.levels else told_apart(y)
        return [
            {"y": value, "label": label, "censored": kind != EXACT and KINDS[int(kind)], "weight": weight}
            for value, label, kind, weight in zip(y, labels, kinds, weights)
        ]

    def _density(self, shown: Ints) -> Scene:
        """The curves of a few rows, and the area under them that is each censored row's likelihood."""
        drawable = self.drawable
        ends = np.array(drawable.ends)
        censored = shown[drawable.kinds[shown] != EXACT]
        rows = shown[:1] if drawable.alike else shown[np.linspace(0, len(shown) - 1, _CURVES).astype(int)]
        if len(censored) and not (drawable.alike or np.isin(rows, censored).any()):
            rows[1] = censored[len(censored) // 2]
        shaded = [(0, row) for row in censored] if drawable.alike else enumerate(rows)
        areas = sorted({(curve, *ends[:, row].tolist()) for curve, row in shaded if row in censored})

        low, high = ends[np.isfinite(ends)].min(), ends[np.isfinite(ends)].max()
        room = (high - low or abs(high) / 4 or 1.0) * max(2 / len(drawable.y) ** 0.5, 0.1)
        # A narrow curve must meet its stems, and an area must end where its row does.
        met = ends[:, shown if len(shown) < 10 else censored]
        x = np.union1d(np.linspace(low - room, high + room, _CURVE_POINTS), met[np.isfinite(met)])
        if drawable.levels:
            x = np.arange(len(drawable.levels), dtype=float)
        elif drawable.family.traits.discrete:
            x = np.unique(np.round(x))
        density = np.nan_to_num(np.exp(drawable.curves("logpdf", x, rows, self.points)), posinf=np.nan)
        inside = np.flatnonzero(density.any(axis=(0, 1)))
        if len(inside):  # no room is spent outside the support
            margin = 0 if drawable.family.traits.discrete else 2
            kept = slice(max(inside[0] - margin, 0), inside[-1] + margin + 1)
            x, density = x[kept], density[:, :, kept]
        gap = 0.5 * drawable.family.traits.discrete  # a count lies above its lower end
        return {
            "x": x.tolist(),
            "density": _packed(density),
            "curves": len(rows),
            "areas": [[curve, int(x.searchsorted(a + gap)), int(x.searchsorted(b, "right"))] for curve, a, b in areas],
            "discrete": drawable.family.traits.discrete,
            "levels": self.levels or None,
        }
