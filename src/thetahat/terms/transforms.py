"""The functions of a formula that take constants from the fitted rows.

Each finds them in `state`, or if that is empty takes them from the `fitted` values and leaves them there.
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


def scale(x: Floats, center: Any = True, scale: Any = True, ddof: float = 1, *, state: State, fitted: Floats) -> Floats:
    if not state:
        state["center"] = middle = float(fitted.mean() if center is True else center)
        state["scale"] = (
            np.sqrt(np.sum((fitted - middle) ** 2) / (len(fitted) - ddof)) if scale is True else float(scale or 1)
        )
    scaled: Floats = (x - state["center"]) / state["scale"]
    return scaled


def standardize(x: Floats, center: Any = True, rescale: Any = True, ddof: float = 0, **rows: Any) -> Floats:
    return scale(x, center, rescale, ddof, **rows)


def poly(x: Floats, degree: int = 1, raw: bool = False, *, state: State, fitted: Floats) -> Expansion:
    """Polynomials orthonormal over the fitted rows: s[k] p[k + 1] = (x - a[k]) p[k] - s[k - 1] p[k - 1]."""
    if not 1 <= degree <= 100:
        raise ValueError("the degree must be from 1 to 100")
    if raw:
        return Expansion({k: x ** (k + 1) for k in range(degree)})
    if not state:
        if len(np.unique(fitted[:1000])) <= degree and len(np.unique(fitted)) <= degree:
            raise ValueError("the degree must be less than the number of distinct values")
        state.update(constant=len(fitted) ** -0.5, a=[], s=[])
        before, last = np.zeros(1), np.full(len(fitted), state["constant"])
        for _ in range(degree):
            state["a"].append(np.sum(fitted * last**2))
            following = (fitted - state["a"][-1]) * last - before
            state["s"].append(size := np.sqrt(np.sum(following**2)))
            before, last = size * last, following / size
    a, s, p = state["a"], state["s"], [np.full(len(x), state["constant"])]
    for k in range(degree):
        p.append(((x - a[k]) * p[k] - (s[k - 1] * p[k - 1] if k else 0)) / s[k])
    return Expansion(dict(enumerate(p[1:], 1)))


def ns(
    x: Floats,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    *,
    state: State,
    fitted: Floats,
) -> Expansion:
    """Natural cubic splines: straight beyond the bounds, with df - 1 inner knots at equally spaced quantiles.

    Spline k is 1 at knot k and 0 at the others, so its coefficient is the curve's rise from the lower bound to there.
    """
    from scipy.interpolate import CubicSpline

    if not state:
        if (df is None) == (knots is None) or not (df is None or 1 <= df <= 1000):
            raise ValueError("give either knots= or a df= from 1 to 1,000")
        low = fitted.min() if lower_bound is None else lower_bound
        high = fitted.max() if upper_bound is None else upper_bound
        within = fitted[(low <= fitted) & (fitted <= high)]
        inner = np.quantile(within, np.arange(1, df) / df) if df else np.sort(np.array(knots, float))
        state["knots"] = [low, *inner, high]
        if not np.all(np.diff(state["knots"]) > 0):
            raise ValueError("the knots must be distinct and inside the range of the values. Use a smaller df")
    places = state["knots"]
    splines = CubicSpline(places, np.eye(len(places))[:, 1:], bc_type="natural")
    inside = np.clip(x, places[0], places[-1])
    values, beyond = splines(inside), x != inside
    values[beyond] += splines(inside[beyond], 1) * (x - inside)[beyond, None]
    return Expansion(dict(enumerate(values.T, 1)))


def _spline(name: str, x: Floats, *args: Any, state: State, fitted: Floats, **options: Any) -> Expansion:
    """One of formulaic's. Beyond the data its end pieces go on, as in R."""
    from formulaic.transforms import TRANSFORMS

    if not state and fitted is not x:
        _spline(name, fitted, *args, state=state, fitted=fitted, **options)
    if isinstance(state.get("constraints"), list):
        state = state | {"constraints": np.array(state["constraints"])}
    made = TRANSFORMS[name](x, *args, **{"extrapolation": "extend"} | options, _state=state)
    return Expansion(dict(made.__wrapped__), made.__formulaic_metadata__.spans_intercept)


def bs(
    x: Floats,
    df: Any = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    *args: Any,
    **rest: Any,
) -> Expansion:
    if rest["fitted"] is not x and "extrapolation" not in rest:  # the knots alone give the same knots, in less memory
        inner = max((df or 0) - degree - include_intercept, 0)
        rest["fitted"] = np.quantile(rest["fitted"], np.linspace(0, 1, inner + 2))
    return _spline("bs", x, df, knots, degree, include_intercept, *args, **rest)


TRANSFORMS: dict[str, Callable[..., Any]] = {
    "center": partial(scale, scale=False),
    "scale": scale,
    "standardize": standardize,
    "poly": poly,
    "ns": ns,
    "bs": bs,
    **{name: partial(_spline, name) for name in ("cr", "cs", "cc")},
}
