"""Sorts rows into cells in one pass, and adds up the powers of where in its cell each row lies."""

from collections.abc import Mapping

import numpy as np

from thetahat.engine.graph import ONE, Expr, symbol
from thetahat.engine.kernel import Columns, Kernel, compile_kernel
from thetahat.engine.loops import Signature
from thetahat.engine.segments import repeated
from thetahat.engine.threads import share
from thetahat.spec.types import Flags, Floats, Ints

_ROWS_AT_ONCE = 2**16  # whose places stay in the cache


class Cells:
    """`place` is a graph of the columns and scalars. Its whole part, below `count`, is a row's cell."""

    def __init__(self, place: Expr, count: int, columns: Mapping[str, Floats], scalars: Mapping[str, float]) -> None:
        self._place, self._count, self._columns, self._scalars = place, count, columns, scalars
        self._rows = len(next(iter(columns.values())))

    def _prepared(self, outputs: tuple[Expr, ...], powers: int) -> tuple[Kernel, Floats, Columns]:
        names = tuple(name for name in self._columns if any(name in output.inputs for output in outputs))
        kernel = compile_kernel(Signature(rows=outputs, scalars=tuple(self._scalars), columns=names, powers=powers))
        return kernel, np.array([list(self._scalars.values())], float), Columns([self._columns[key] for key in names])

    def moments(self, powers: int) -> Floats:
        """For each cell, the sums of t**0, t**1, ..., where t runs from -1 to 1 across it. A column "weight" counts."""
        weight = symbol("weight") if "weight" in self._columns else ONE
        kernel, scalars, columns = self._prepared((self._place, weight), powers)
        return kernel.tally(scalars, columns, repeated(0, self._rows), self._count)

    def totals(self, values: Floats) -> Floats:
        """For each cell, the sum of a value that each row has."""
        return Cells(self._place, self._count, {**self._columns, "weight": values}, self._scalars).moments(1)[:, 0]

    def rows_in(self, chosen: Flags) -> Ints:
        """The rows that lie in the chosen cells, in order."""
        (kernel, scalars, columns), found = self._prepared((self._place,), 0), dict[int, Ints]()

        def pick(first: int) -> None:
            places = kernel(scalars, columns, repeated(first, min(first + _ROWS_AT_ONCE, self._rows)), threads=False)[1]
            found[first] = first + np.flatnonzero(chosen.take(places[0].astype(np.intp), mode="clip"))

        share(pick, range(0, self._rows, _ROWS_AT_ONCE))
        return np.concatenate([found[first] for first in sorted(found)])
