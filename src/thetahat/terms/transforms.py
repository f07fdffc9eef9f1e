"""The functions of a formula that take constants from the fitted rows.

Each finds them in `state`, or leaves them there if it is empty.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from thetahat.spec.types import Floats

State = dict[str, Any]


@dataclass(frozen=True)
class Expansion:
    """Several columns made of one, by their numbers."""

    columns: dict[int, Floats]
    spans_intercept: bool = False


def scale(x: Floats, center: Any = True, scale: Any = True, ddof: float = 1, *, state: State) -> Floats:
    if not state:
        state["center"] = middle = float(x.mean() if center is True else center)
        state["scale"] = np.sqrt(np.sum((x - middle) ** 2) / (len(x) - ddof)) if scale is True else float(scale or 1)
    scaled: Floats = (x - state["center"]) / state["scale"]
    return scaled


def standardize(x: Floats, center: Any = True, rescale: Any = True, ddof: float = 0, *, state: State) -> Floats:
    return scale(x, center, rescale, ddof, state=state)


def poly(x: Floats, degree: int = 1, raw: bool = False, *, state: State) -> Expansion:
    """Polynomials orthonormal over the fitted rows: s[k] p[k + 1] = (x - a[k]) p[k] - s[k - 1] p[k - 1]."""
    if not 1 <= degree <= 100:
        raise ValueError("the degree must be from 1 to 100")
    if raw:
        return Expansion({k: x ** (k + 1) for k in range(degree)})
    learning = not state
    if learning:
        if len(np.unique(x[:1000])) <= degree and len(np.unique(x)) <= degree:
            raise ValueError("the degree must be less than the number of distinct values")
        state.update(constant=len(x) ** -0.5, a=[], s=[])
    a, s, p = state["a"], state["s"], [np.full(len(x), state["constant"])]
    for k in range(degree):
        if learning:
            a.append(np.sum(x * p[k] ** 2))
        following = (x - a[k]) * p[k] - (s[k - 1] * p[k - 1] if k else 0)
        if learning:
            s.append(np.sqrt(np.sum(following**2)))
        p.append(following / s[k])
    return Expansion(dict(enumerate(p[1:], 1)))


def ns(
    x: Floats,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    *,
    state: State,
) -> Expansion:
    """Natural cubic splines: straight beyond the bounds, with df - 1 inner knots at equally spaced quantiles.

    Spline k is 1 at knot k and 0 at the others, so its coefficient is the curve's rise from the lower bound to there.
    """
    from scipy.interpolate import CubicSpline

    if not state:
        if (df is None) == (knots is None) or not (df is None or 1 <= df <= 1000):
            raise ValueError("give either knots= or a df= from 1 to 1,000")
        low, high = x.min() if lower_bound is None else lower_bound, x.max() if upper_bound is None else upper_bound
        inner = (
            np.quantile(x[(low <= x) & (x <= high)], np.arange(1, df) / df) if df else np.sort(np.array(knots, float))
        )
        state["knots"] = [low, *inner, high]
        if not np.all(np.diff(state["knots"]) > 0):
            raise ValueError("the knots must be distinct and inside the range of the values. Use a smaller df")
    places = state["knots"]
    splines = CubicSpline(places, np.eye(len(places))[:, 1:], bc_type="natural")
    inside = np.clip(x, places[0], places[-1])
    values, beyond = splines(inside), x != inside
    values[beyond] += splines(inside[beyond], 1) * (x - inside)[beyond, None]
    return Expansion(dict(enumerate(values.T, 1)))


def _spline(name: str, x: Floats, *args: Any, state: State, **options: Any) -> Expansion:
    """One of formulaic's. Beyond the data its end pieces go on, as in R."""
    from formulaic.transforms import TRANSFORMS

    if isinstance(state.get("constraints"), list):
        state = state | {"constraints": np.array(state["constraints"])}
    made = TRANSFORMS[name](x, *args, **{"extrapolation": "extend"} | options, _state=state)
    return Expansion(dict(made.__wrapped__), made.__formulaic_metadata__.spans_intercept)


TRANSFORMS: dict[str, Callable[..., Any]] = {
    "center": partial(scale, scale=False),
    "scale": scale,
    "standardize": standardize,
    "poly": poly,
    "ns": ns,
    **{name: partial(_spline, name) for name in ("bs", "cr", "cs", "cc")},
}
