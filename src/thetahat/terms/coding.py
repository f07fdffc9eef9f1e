"""Which factors of each term get contrasts and which get a column for every level, and the columns that follow."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from thetahat.spec.types import Floats
from thetahat.terms.variables import Values, Variable

# Variables whose columns are multiplied, each with whether it is reduced: by contrasts, to leave out the constant.
Block = tuple[tuple[Variable, bool], ...]


def blocks_of(terms: Sequence[Sequence[Variable]], spans_intercept: bool) -> list[list[Block]]:
    """For each term, the blocks that span what the terms before it do not.

    A factor's columns span the constant and its contrasts, so a:b spans (1 + A)(1 + B) = 1 + A + B + AB. The pieces
    that earlier terms lack are kept, and merged again where they can be. The rule is patsy's and formulaic's.
    """
    spanned, blocks = {frozenset[tuple[Variable, bool]]()} if spans_intercept else set(), []
    for term in terms:
        choices = [[(each, True), None] if each.spans_intercept else [(each, False)] for each in term]
        pieces = [tuple(filter(None, piece)) for piece in product(*choices)]
        blocks.append(_merged([piece for piece in pieces if frozenset(piece) not in spanned]))
        spanned.update(map(frozenset, pieces))
    return blocks


def _merged(pieces: list[Block]) -> list[Block]:
    """X and XA are together X times every level of a."""
    blocks: list[Block] = []
    for piece in sorted(pieces, key=len):
        for block in blocks:
            extra = set(piece) - set(block)
            if len(piece) == len(block) + 1 and len(extra) == 1 and (added := extra.pop())[1]:
                whole = tuple((part[0], False) if part == added else part for part in piece)
                blocks = _merged([*(each for each in blocks if each is not block), whole])
                break
        else:
            blocks.append(piece)
    return blocks


def suffixes(variable: Variable, reduced: bool) -> Sequence[str]:
    if variable.levels is None:
        return variable.suffixes[reduced:]
    return variable.suffixes if reduced else [f"[{level}]" for level in variable.levels]


def _indicated(variable: Variable, reduced: bool) -> list[int]:
    """The levels that get a column of their own."""
    return [code for code, level in enumerate(variable.levels or ()) if not (reduced and level == variable.baseline)]


def dense_columns(parts: Sequence[tuple[Variable, bool, Values]], rows: int) -> list[Floats]:
    columns: list[Floats] | None = None
    for variable, reduced, values in parts:
        if variable.levels is None:
            own = values[reduced:]
        elif reduced and variable.contrasts is not None:
            own = list(variable.contrasts.T[:, values[0].astype(np.int64)])
        else:
            own = [(values[0] == code).astype(float) for code in _indicated(variable, reduced)]
        columns = own if columns is None else [first * second for second in own for first in columns]
    return [np.broadcast_to(1.0, rows)] if columns is None else columns


def sparse_columns(variable: Variable, reduced: bool, values: Values) -> Any:
    from scipy import sparse

    if variable.levels is None:
        return sparse.csr_matrix(np.column_stack(values[reduced:]))
    if reduced and variable.contrasts is not None:
        coding = sparse.csr_matrix(variable.contrasts)
    else:
        coding = sparse.identity(len(variable.levels), format="csr")[:, _indicated(variable, reduced)]
    return coding[values[0].astype(np.int64)]


def row_products(left: Any, right: Any) -> Any:
    """In each row of two sparse matrices, every entry of the one times every entry of the other."""
    widths = np.diff(left.indptr).astype(np.int64)
    starts = np.append(0, np.cumsum(widths * np.diff(right.indptr)))
    row = np.repeat(np.arange(len(widths)), np.diff(starts))
    second, first = np.divmod(np.arange(len(row)) - starts[row], widths[row])
    first, second = first + left.indptr[row], second + right.indptr[row]
    entries = left.data[first] * right.data[second], left.indices[first] + left.shape[1] * right.indices[second], starts
    return type(left)(entries, shape=(len(widths), left.shape[1] * right.shape[1]))
