"""Finds the rows of a spreadsheet that sum up the others."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thetahat.spec.types import Floats, Ints
from thetahat.tables.columns import Column
from thetahat.tables.files.cells import is_number, key

_SPREADSHEET_ROWS = 2**20  # a longer file did not come from a spreadsheet, so its labels are not searched
_TOTAL = r"(grand |sub-? ?)?totals?|totale?|sum|summe|gesamt|average|mean|median|.* total"
# One of these may as well be a name, a state or an answer.
_STATISTIC = (
    r"n|count|obs|avg|m(in|ax)(imum|\.)?|range|mode|var(iance)?|s\.?[de]\.?m?|st(an)?d(ard|\.)?( ?(dev|err)\S*)?"
    r"|st\.? ?dev\S*|cv|rsd|iqr|q[13]|mittelwert|moyenne|media"
)
_FOOT_ROWS, _MOST_STATISTICS = 4, 20
_FEWEST_TERMS = 5  # fewer small counts add up to the last one by chance
_ROUNDING = 0.005  # in standard deviations: how near a printed mean is to the true one
Select = Callable[[list[str]], list[Any]]


def totals_rows(columns: Sequence[Column], numbers: Ints, width: int, select: Select) -> dict[int, str]:
    """Each such row's position, and what gives it away. `select` evaluates SQL on the rows."""
    found, count = {}, len(numbers)
    if count <= _SPREADSHEET_ROWS:
        words = rf"(?i)^\s*({_TOTAL}|{_STATISTIC})\s*(:|=|\(.*\))?\s*$"
        cases = " ".join(f"WHEN regexp_matches(c{place}, '{words}') THEN trim(c{place})" for place in range(width))
        labels = select([f"CASE {cases} END"])[0]
        rows = np.flatnonzero(~np.ma.getmaskarray(labels))
        totals = [row for row in rows.tolist() if re.match(rf"({_TOTAL})\b", key(labels[row]))]
        last = max((_last_number(column) for column in columns), default=count - 1)
        foot = _foot(numbers[: last + 1])
        # "Average" or "Total" may be an ordinary label. Then it is not only at the foot, and sums up nothing.
        ordinary = set(labels[rows[rows <= last - _FOOT_ROWS]].tolist())
        for start, row in zip([0, *(row + 1 for row in totals)], totals):
            sums = row - start > 1 and any(_is_sum(column.values[start : row + 1]) for column in columns)
            if sums and ("total" in labels[row].lower() or labels[row] not in ordinary):
                found[row] = f"it is labelled {labels[row]!r:.40}"
        once = {
            label for label, times in zip(*np.unique(np.ma.getdata(labels)[rows], return_counts=True)) if times == 1
        }
        start = last + 1
        while start and (label := labels[start - 1]) and (label in once or label not in ordinary):
            start -= 1
        ending = rows[rows >= start].tolist()
        unlike = 2 < start <= last and _is_unlike(columns, start, select)
        if len(once & set(labels[ending].tolist())) < 2 and not unlike:
            ending = [row for row in ending if row in totals and labels[row] not in ordinary]
        found |= {row: f"it is labelled {labels[row]!r:.40}" for row in ending}
        if foot and (once & set(labels[rows[rows >= foot]].tolist()) or _is_unlike(columns, foot, select)):
            found |= dict.fromkeys(range(foot, count), "it is set apart at the foot, and unlike the rows above")
    for column in columns:
        row = _last_number(column)
        if row > 0 and _is_sum(column.values[: row + 1]) and np.sum(abs(column.values[:row]) > 0) >= _FEWEST_TERMS:
            found.setdefault(row, f"its {column.name} is the sum of the rows above")
    return dict(sorted(found.items()))


def _foot(numbers: Ints) -> int:
    """Where a short last block starts, after a blank row, or 0."""
    starts = np.flatnonzero(np.diff(numbers) > 1) + 1
    starts = starts[starts >= max(len(numbers) - _MOST_STATISTICS, 3)]
    return int(starts[0 if len(starts) < 3 else -1]) if len(starts) else 0


def _is_unlike(columns: Sequence[Column], foot: int, select: Select) -> bool:
    """Whether the last rows start in a new way, or hold the mean or standard deviation of the rows above."""
    first = select(["coalesce(c0, '')"])[0]
    above, below = (list(map(key, part)) for part in (first[:foot][-1000:], first[foot:]))
    shapes = set(map(_shape, above))
    new = len(set(below) - set(above)) == len(below) and 3 * len(set(above)) <= len(above) and "0" not in shapes
    odd = len(shapes) == 1 and shapes.isdisjoint(map(_shape, below))
    return new or odd or any(_holds_moment(column.values, foot) for column in columns)


def _shape(cell: str) -> str:
    """The same for S1 and S12, and for any two numbers."""
    return "0" if is_number(cell) else re.sub(r"[^\d]+", "a", re.sub(r"\d+", "0", cell))


def _holds_moment(values: Floats, foot: int) -> bool:
    above, below = values[:foot][np.isfinite(values[:foot])], values[foot:][:3]
    if len(above) < 3 or np.all(np.isin(below, above) | (below % 1 == 0)):
        return False
    spread = above.std(ddof=1)
    return len(values) - foot <= 3 and bool(np.any(abs(below[:, None] - [above.mean(), spread]) < _ROUNDING * spread))


def _last_number(column: Column) -> int:
    if len(column.values) and not np.isnan(column.values[-1]):
        return len(column.values) - 1
    return int(np.flatnonzero(~np.isnan(column.values)).max(initial=-1))


def _is_sum(values: Any) -> bool:
    with np.errstate(all="ignore"):
        total = values[:-1].sum()
        total = np.nansum(values[:-1]) if np.isnan(total) else total
        return bool(abs(values[-1] - total) < 1e-9 * abs(total))
