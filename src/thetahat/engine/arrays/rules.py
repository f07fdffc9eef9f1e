"""Functions of whole arrays, written with indexing and with functions of single elements."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate, product
from math import inf, nan
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from thetahat.engine.arrays.shapes import across_rows
from thetahat.engine.graph import hold
from thetahat.spec.errors import ModelError

Traced = Any  # a Tracer, whose module is built on this one

# These only move entries. The first take one array, and the second a sequence of them.
MOVING = frozenset(
    "reshape ravel flatten transpose swapaxes moveaxis expand_dims squeeze flip roll tile repeat atleast_1d atleast_2d "
    "diagonal delete".split()
)
JOINING = frozenset("stack concatenate hstack vstack column_stack dstack".split())


def _entries(what: str, a: Traced, axis: Any) -> tuple[list[Traced], tuple[int, ...]]:
    """The slices of the array along these axes, none of which may be that of the rows."""
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    if a.array.rows is not None and a.array.rows + a.ndim in axes:
        raise across_rows(what)
    moved = np.moveaxis(a, axes, range(len(axes)))
    return [moved[index] for index in np.ndindex(moved.shape[: len(axes)])], axes


def _counted(ufunc: np.ufunc, a: Traced) -> Traced:
    """NumPy widens conditions and small integers before it adds or multiplies them up."""
    if ufunc in (np.logical_and, np.logical_or):
        return a.astype(bool)
    return a.astype(np.int64) if ufunc in (np.add, np.multiply) and a.dtype.kind in "biu" else a


def reduced(what: str, ufunc: np.ufunc, a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    if ufunc is np.logaddexp:
        return _logsumexp(a, axis, keepdims=keepdims, what=what)
    entries, axes = _entries(what, _counted(ufunc, a), axis)
    if not entries:
        raise ModelError(f"{what} of an empty array cannot be traced.")
    return np.expand_dims(reduce(ufunc, entries), axes if keepdims else ())


def accumulated(what: str, ufunc: np.ufunc, a: Traced, axis: int | None = None) -> Traced:
    entries = _entries(what, _counted(ufunc, a), axis)[0]
    return np.stack(list(accumulate(entries, ufunc)), axis or 0)


def _mean(a: Traced, axis: Any = None, *, keepdims: bool = False, what: str = "mean") -> Traced:
    return reduced(what, np.add, a, axis, keepdims=keepdims) / len(_entries(what, a, axis)[0])


def _var(a: Traced, axis: Any = None, *, ddof: int = 0, keepdims: bool = False, what: str = "var") -> Traced:
    squares = (a - _mean(a, axis, keepdims=True, what=what)) ** 2
    return np.sum(squares, axis, keepdims=keepdims) / (len(_entries(what, a, axis)[0]) - ddof)


def _logsumexp(
    a: Traced, axis: Any = None, b: Any = None, keepdims: bool = False, *, what: str = "logsumexp"
) -> Traced:
    """log sum b exp(a) = m + log sum b exp(a - m) for any m, so the largest a serves as a constant."""
    a = a if b is None else np.where(b == 0, -inf, a)
    held = a.through(hold, a)
    top = reduced(what, np.maximum, held, axis, keepdims=True)
    top = a.through(hold, np.where(np.isfinite(top), top, 0))
    # The slope of a term that is zero may be infinite, as that of log(0) is.
    terms = np.where(a.through(hold, held - top) < -745, 0, np.exp(a - top))
    total = top + np.log(np.sum(terms if b is None else b * terms, axis, keepdims=True))
    return total if keepdims else np.squeeze(total, _entries(what, a, axis)[1])


def _log_softmax(x: Traced, axis: Any = None) -> Traced:
    return x - _logsumexp(x, axis, keepdims=True, what="softmax")


def _matmul(a: Traced, b: Traced) -> Traced:
    if not (a.ndim and b.ndim):
        raise ModelError(
            "@ takes vectors and matrices. For a vector of parameters, write beta=np.zeros(3) after the *."
        )
    inner = -min(b.ndim, 2)
    if a.array.rows == -1 or b.array.rows == inner:
        raise across_rows(f"@ between the shapes {a.array} and {b.array}")
    if a.shape[-1] != b.shape[inner]:
        raise ModelError(f"@ cannot multiply the shapes {a.array} and {b.array}: their inner lengths differ.")
    if b.ndim > 1:
        a, b = a[..., None], b[..., None, :, :] if a.ndim > 1 else b
    return reduce(np.add, _entries("@", a * b, inner)[0])


def _dot(a: Traced, b: Traced) -> Traced:
    if b.ndim > 2:
        raise ModelError("np.dot cannot be traced with a second array of three axes. Write @.")
    return _matmul(a, b) if a.ndim and b.ndim else a * b


def outer(ufunc: np.ufunc, a: Traced, b: Traced) -> Traced:
    return ufunc(a[(..., *[None] * b.ndim)], b)


def _diff(a: Traced, n: int = 1, axis: int = -1, **ends: Any) -> Traced:
    entries = _entries("diff", a, axis)[0]
    if ends.keys() - {"prepend", "append"} or any(map(np.ndim, ends.values())):
        raise ModelError("np.diff is traced with single numbers as prepend= and append=. Use np.concatenate.")
    before, after = ([np.zeros_like(entries[0]) + ends[key]] if key in ends else [] for key in ("prepend", "append"))
    entries = before + entries + after
    for _ in range(n):
        entries = list(map(np.subtract, entries[1:], entries))
    return np.stack(entries, axis)


def _whole(index: Traced) -> Traced:
    if index.dtype.kind == "b":
        raise ModelError("Indexing by a condition cannot be traced. Write np.where(condition, a, b).")
    return index


def _is_at(index: Traced, place: int, length: int) -> Traced:
    return np.where(_whole(index) < 0, index + np.int64(length), index) == place


def _one_of(choices: list[tuple[Traced, Traced]]) -> Traced:
    """The value whose condition holds, or NaN. As a sum, its derivatives stay small."""
    total = reduce(np.add, (np.where(condition, value, np.zeros_like(value)) for condition, value in choices))
    found = reduce(np.logical_or, (condition for condition, _ in choices))
    return total + np.where(found, 0, nan)


def looked_up(a: Traced, index: tuple[Any, ...], traced: list[int]) -> Traced:
    """a[index], where the entries at the places `traced` differ from row to row."""
    plain = all(place in traced or isinstance(each, (int, np.integer, slice)) for place, each in enumerate(index))
    if a.array.rows is not None or not plain or len(index) > a.ndim:
        for place in traced:
            _whole(index[place])
        raise ModelError(
            "Indexing by data can be traced for an array of parameters or constants, as in b[item]. "
            "To pick one entry of each row, write np.take_along_axis(x, k[:, None], axis=1)[:, 0]."
        )
    # NumPy puts the axes of the indices where the indices stand, or first if a slice parts them.
    picking = [place for place, each in enumerate(index) if not isinstance(each, slice)]
    before = picking[0] if picking[-1] - picking[0] < len(picking) else 0
    depth, after = max(index[place].ndim for place in traced), a.ndim - len(picking) - before
    choices = []
    for values in product(*(range(a.shape[place]) for place in traced)):
        own = dict(zip(traced, values))
        condition = reduce(np.logical_and, (_is_at(index[place], own[place], a.shape[place]) for place in traced))
        value = a[tuple(own.get(place, each) for place, each in enumerate(index))]
        choices.append((condition[(..., *[None] * after)], np.expand_dims(value, tuple(range(before, before + depth)))))
    return _one_of(choices)


def _take(a: Traced, indices: Any, axis: int | None = None) -> Traced:
    return np.ravel(a)[indices] if axis is None else a[(*[slice(None)] * (axis % a.ndim), indices)]


def _take_along_axis(arr: Traced, indices: Traced, axis: int = -1) -> Traced:
    entries = _entries("take_along_axis", arr, axis)[0]
    return _one_of([(_is_at(indices, j, len(entries)), np.expand_dims(each, axis)) for j, each in enumerate(entries)])


def _not_exact(name: str, exact: bool) -> Any:
    from scipy import special

    if exact:
        raise ModelError(f"{name} cannot be traced with exact=True. Leave that out.")
    return special


def _comb(n: Traced, k: Traced, *, exact: bool = False, repetition: bool = False) -> Traced:
    if repetition:
        return np.where((k == 0) & (n >= 0), 1, _comb(n + k - 1, k, exact=exact))
    return np.where((k <= n) & (n >= 0) & (k >= 0), _not_exact("comb", exact).binom(1.0 * n, 1.0 * k), 0)


def _factorial(n: Traced, exact: bool = False) -> Traced:
    return np.where(n < 0, 0, _not_exact("factorial", exact).gamma(n.astype(float) + 1))


def _as_array(a: Traced, dtype: Any = None) -> Traced:
    return a if dtype is None else a.astype(dtype)


def _nansum(*_: Any, **__: Any) -> Traced:
    raise ModelError(
        "nansum cannot be traced: a row with a missing value is left out whole, before the function sees it. Fill the "
        "gaps with 0, and multiply by a second 2-D column that is 1 where there was a value."
    )


_REDUCTIONS = {
    "sum": np.add, "prod": np.multiply, "max": np.maximum, "amax": np.maximum, "min": np.minimum, "amin": np.minimum,
    "any": np.logical_or, "all": np.logical_and,
}  # fmt: skip

# For each name, how many of its first arguments are arrays, and its meaning.
ARRAY_RULES: dict[str, tuple[int, Callable[..., Any]]] = {
    **{name: (1, partial(reduced, name, ufunc)) for name, ufunc in _REDUCTIONS.items()},
    "cumsum": (1, partial(accumulated, "cumsum", np.add)),
    "cumprod": (1, partial(accumulated, "cumprod", np.multiply)),
    "mean": (1, _mean),
    "var": (1, _var),
    "std": (1, lambda a, *args, **options: np.sqrt(_var(a, *args, **options, what="std"))),
    "nansum": (0, _nansum),
    "logsumexp": (1, _logsumexp),
    "log_softmax": (1, _log_softmax),
    "softmax": (1, lambda x, axis=None: np.exp(_log_softmax(x, axis))),
    "matmul": (2, _matmul),
    "dot": (2, _dot),
    "outer": (2, lambda a, b: outer(np.multiply, np.ravel(a), np.ravel(b))),
    "diff": (1, _diff),
    "append": (2, lambda a, b, axis=None: np.concatenate([a, b], axis)),
    "take": (1, _take),
    "take_along_axis": (2, _take_along_axis),
    "comb": (2, _comb),
    "factorial": (1, _factorial),
    "array": (1, lambda a, dtype=None: np.copy(_as_array(a, dtype))),
    "asarray": (1, _as_array),
    "asanyarray": (1, _as_array),
    "shape": (1, lambda a: a.shape),
    "ndim": (1, lambda a: a.ndim),
    "size": (1, lambda a: a.size),
}
