"""Numbers as people read them, and as JSON holds them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def number(value: float, digits: int = 5) -> str:
    if value != value:
        return "-"
    if 1e4 <= abs(value) < 1e15 and digits >= 4:
        return f"{value:.{max(digits - 1 - int(math.log10(abs(value))), 0)}f}"
    return f"{value:.{min(digits, 17)}g}"


def digits_for(value: float, spread: float) -> int:
    """Enough significant digits to show a value to about a hundredth of its uncertainty."""
    if not (0 < spread < math.inf and 0 < abs(value) < math.inf):
        return 6
    return min(max(math.floor(math.log10(abs(value))) - math.floor(math.log10(spread)) + 3, 4), 17)


def pvalue(value: float) -> str:
    return "" if value != value else "<0.0001" if value < 1e-4 else f"{value:.4f}"


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def told_apart(values: Sequence[float]) -> list[str]:
    """The values with the fewest digits that show a hundredth of their range and keep unequal ones unequal."""
    fewest = max(digits_for(value, max(values) - min(values)) for value in values if value) if any(values) else 1
    tries = ([number(value, digits) for value in values] for digits in range(fewest, 17))
    return next((texts for texts in tries if len(set(texts)) == len(set(values))), [repr(value) for value in values])


def strict(value: Any) -> Any:
    """In strict JSON types, at any depth: NaN as None, and infinities as "inf" and "-inf"."""
    if isinstance(value, np.ndarray) and value.dtype == float and np.isfinite(value).all():
        return value.tolist()
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: strict(each) for name, each in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(strict, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
