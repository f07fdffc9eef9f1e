"""Finds the rows of a spreadsheet that sum up the others."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thetahat.tables.columns import Column

_SPREADSHEET_ROWS = 2**20  # a longer file did not come from a spreadsheet, so its labels are not searched
_WORDS = r"(?i)^\s*((grand |sub-? ?)?totals?|totale?|sum|summe|gesamt|average|mean|median|.* total)\s*(:|\(.*\))?\s*$"
_FOOT_ROWS = 4
_FEWEST_TERMS = 5  # fewer small counts add up to the last one by chance


def totals_rows(
    columns: Sequence[Column], count: int, width: int, select: Callable[[list[str]], list[Any]]
) -> dict[int, str]:
    """Each such row's position, and what gives it away. `select` evaluates SQL on the rows."""
    found = {}
    if count <= _SPREADSHEET_ROWS:
        cases = " ".join(f"WHEN regexp_matches(c{place}, '{_WORDS}') THEN trim(c{place})" for place in range(width))
        labels = select([f"CASE {cases} END"])[0]
        rows = np.flatnonzero(~np.ma.getmaskarray(labels))
        last = max((_last_number(column) for column in columns), default=count - 1)
        # "Average" or "Total" may be an ordinary label. Then it is not only at the foot, and sums up nothing.
        ordinary = set(labels[rows[rows <= last - _FOOT_ROWS]].tolist())
        for start, row in zip([0, *(rows + 1).tolist()], rows.tolist()):
            sums = row - start > 1 and any(_is_sum(column.values[start : row + 1]) for column in columns)
            at_foot = labels[row] not in ordinary and count - row <= len(rows[rows >= row]) + count - 1 - last
            if at_foot or (sums and ("total" in labels[row].lower() or labels[row] not in ordinary)):
                found[row] = f"it is labelled {labels[row]!r:.40}"
    for column in columns:
        row = _last_number(column)
        if row > 0 and _is_sum(column.values[: row + 1]) and np.sum(abs(column.values[:row]) > 0) >= _FEWEST_TERMS:
            found.setdefault(row, f"its {column.name} is the sum of the rows above")
    return found


def _last_number(column: Column) -> int:
    if len(column.values) and not np.isnan(column.values[-1]):
        return len(column.values) - 1
    return int(np.flatnonzero(~np.isnan(column.values)).max(initial=-1))


def _is_sum(values: Any) -> bool:
    with np.errstate(all="ignore"):
        total = values[:-1].sum()
        total = np.nansum(values[:-1]) if np.isnan(total) else total
        return bool(abs(values[-1] - total) < 1e-9 * abs(total))
