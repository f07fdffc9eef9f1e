"""The loops of `sparse`, for rows whose entries come four in a run, as cubic splines' do. A run is one vector."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from thetahat.engine.algebra.sparse import Pattern, Symmetric, address, load, loop, routine
from thetahat.engine.threads import share
from thetahat.spec.types import Floats, Ints

_FOUR = "<4 x double>"
_ROWS_PER_PIECE, _MOST_PIECES = 15_000, 8  # the rows, and not the threads, set how the work is split


def _vector(name: str, array: str, index: str) -> str:
    place = f"%{name}.at = getelementptr double, ptr %{array}, i64 %{index}\n"
    return f"{place}%{name} = load {_FOUR}, ptr %{name}.at, align 8\n"


def _spread(name: str, vector: str, lane: int) -> str:
    return f"%{name} = shufflevector {_FOUR} %{vector}, {_FOUR} poison, <4 x i32> <{', '.join([f'i32 {lane}'] * 4)}>\n"


def _plus(name: str, total: str, a: str, b: str) -> str:
    return f"%{name}.by = fmul {_FOUR} %{a}, %{b}\n%{name} = fadd {_FOUR} %{total}, %{name}.by\n"


def _store(name: str, where: str) -> str:
    return f"store {_FOUR} %{name}, ptr %{where}.at, align 8\n"


def _run(name: str) -> str:
    """Where a run's values begin, and its first column."""
    return f"%{name}.4 = shl i64 %{name}, 2\n" + load(f"{name}.j", "columns", name, "i32")


def _each_row(body: str) -> str:
    """A row has `sparse` runs. Its entry of `by_row` is in every lane of `own`."""
    ends = "%first = mul i64 %r, %sparse\n%stop = add i64 %first, %sparse\n" + load("one", "by_row", "r")
    ends += f"%lane = insertelement {_FOUR} poison, double %one, i32 0\n" + _spread("own", "lane", 0)
    return loop("r", "0", "%rows", ends + body)


def _product(transposed: bool) -> str:
    entry = _run("a") + _vector("value", "left", "a.4") + _vector("x", "whole", "a.j")
    if transposed:
        return _each_row(loop("a", "%first", "%stop", entry + _plus("new", "x", "value", "own") + _store("new", "x")))
    row = loop(
        "a", "%first", "%stop", entry + _plus("a.sum.next", "a.sum", "value", "x"), sum=(_FOUR, "zeroinitializer")
    )
    row += "".join(f"%s{k} = extractelement {_FOUR} %a.sum, i32 {k}\n" for k in range(4))
    row += "%low = fadd double %s0, %s1\n%high = fadd double %s2, %s3\n%total = fadd double %low, %high\n"
    return _each_row(row + "store double %total, ptr %one.at\n")


def _pairs(gather: bool) -> str:
    """Each run a of `left`, unless it is all zeros, meets four rows of the matrix in the columns of each run b."""
    body = _run("b") + _vector("t0", "right", "b.4")
    for k in range(4):
        body += f"%p{k} = add i64 %line{k}, %b.j\n" + _vector(f"m{k}", "whole", f"p{k}")
        if gather:
            body += _plus(f"t{k + 1}", f"t{k}", f"m{k}", f"v{k}")
        else:
            body += _plus(f"n{k}", f"m{k}", "t0", f"v{k}") + _store(f"n{k}", f"m{k}")
    entry = _run("a") + _vector("value", "left", "a.4") + f"%scaled = fmul {_FOUR} %value, %own\n"
    entry += f"%zero = fcmp oeq {_FOUR} %value, zeroinitializer\n%bits = bitcast <4 x i1> %zero to i4\n"
    entry += "%skip = icmp eq i4 %bits, -1\nbr i1 %skip, label %joined, label %used\nused:\n"
    for k in range(4):
        entry += f"%i{k} = add i64 %a.j, {k}\n%line{k} = mul i64 %i{k}, %dense\n" + _spread(f"v{k}", "scaled", k)
    entry += loop("b", "%first" if gather else "%a", "%stop", body + _store("t4", "t0") * gather)
    return _each_row(loop("a", "%first", "%stop", entry + "br label %joined\njoined:\n"))


class Runs(Pattern):
    """For a dense symmetric matrix. Both its triangles are read, and what is added to the lower one means nothing."""

    @staticmethod
    def suits(index: Ints) -> bool:
        return bool(index.size and index.shape[1] % 4 == 0 and np.all(index[:, 3::4] - index[:, ::4] == 3))

    def __init__(self, index: Ints, width: int) -> None:
        self.columns, self.width = np.ascontiguousarray(index[:, ::4], np.int32), width
        if self.columns.min() < 0 or self.columns.max() + 4 > width:
            raise ValueError("the pattern reaches outside its matrix")
        self.rows, self._runs = len(index), int(index.shape[1]) // 4

    def _call(
        self, kind: Callable[[bool], str], flag: bool, left: Floats, right: Floats, by_row: Floats, whole: Floats
    ) -> None:
        """With `flag` set for a product, or not set for pairs, `whole` is added to."""
        adds, entry, size = flag == (kind is _product), routine(kind, flag)[0], self.columns.size
        count = min(self.rows // _ROWS_PER_PIECE, _MOST_PIECES, 2**23 // whole.size) or 1
        spans = list(pairwise(self.rows * k // count for k in range(count + 1)))
        totals = [whole, *(np.zeros(whole.shape) if adds else whole for _ in spans[1:])]
        columns, weights = address(self.columns, size, np.int32), address(by_row, self.rows)
        values, least = (
            [address(each, 4 * size) for each in (left, right)],
            self.width ** (1 if kind is _product else 2),
        )

        def work(piece: int) -> None:
            first, stop = spans[piece]
            own = columns + 4 * first * self._runs, *(each + 32 * first * self._runs for each in values)
            arrays = *own, weights + 8 * first, address(totals[piece], least)
            entry(None, None, *arrays, None, None, stop - first, 0, 0, self._runs, self.width)

        share(work, range(count)) if count > 1 else work(0)
        for total in totals[1:] if adds else ():
            whole += total

    def _multiply(self, transposed: bool, values: Floats, by_row: Floats, whole: Floats) -> None:
        for own, vector in zip(by_row.reshape(-1, self.rows), whole.reshape(-1, self.width), strict=True):
            self._call(_product, transposed, values, values, own, vector)

    def _pairs(
        self, gather: bool, left: Floats, right: Floats, weights: Floats, form: Symmetric, cells: Floats
    ) -> None:
        if form.dense != self.width:
            raise ValueError("the matrix does not match the pattern")
        self._call(_pairs, gather, left, right, weights, cells)
