"""The loops of `sparse`, for rows whose entries come four in a run, as cubic splines' do. A run is one vector."""

from __future__ import annotations

import numpy as np

from thetahat.engine.algebra.sparse import Pattern, Symmetric, each_row, load, loop
from thetahat.spec.types import Floats, Ints

_FOUR = "<4 x double>"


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
    """The row's entry of `by_row` is in every lane of `own`."""
    own = load("one", "by_row", "r") + f"%lane = insertelement {_FOUR} poison, double %one, i32 0\n"
    return each_row(own + _spread("own", "lane", 0) + body)


def _added_to_row(vector: str) -> str:
    """Adds its lanes to the row's entry of `by_row`."""
    lanes = "".join(f"%s{k} = extractelement {_FOUR} %{vector}, i32 {k}\n" for k in range(4))
    lanes += "%low = fadd double %s0, %s1\n%high = fadd double %s2, %s3\n%total = fadd double %low, %high\n"
    return lanes + "%was = load double, ptr %one.at\n%now = fadd double %was, %total\nstore double %now, ptr %one.at\n"


def _product(transposed: bool) -> str:
    entry = _run("a") + _vector("value", "left", "a.4") + _vector("x", "whole", "a.j")
    if transposed:
        return _each_row(loop("a", "%first", "%stop", entry + _plus("new", "x", "value", "own") + _store("new", "x")))
    row = loop(
        "a", "%first", "%stop", entry + _plus("a.sum.next", "a.sum", "value", "x"), sum=(_FOUR, "zeroinitializer")
    )
    return _each_row(row + _added_to_row("a.sum"))


def _pairs(gather: bool) -> str:
    """Each run a of `left`, unless it is all zeros, meets four rows of the matrix M in the columns of each run b.

    Either M[a, b] += by_row left[a] right[b]; or, to gather, by_row += left[a] M[a, b] right[b].
    """
    body = _run("b") + _vector("other", "right", "b.4")
    for k in range(4):
        body += f"%p{k} = add i64 %line{k}, %b.j\n" + _vector(f"m{k}", "whole", f"p{k}")
        if not gather:
            body += _plus(f"n{k}", f"m{k}", "other", f"v{k}") + _store(f"n{k}", f"m{k}")
    entry = _run("a") + _vector("value", "left", "a.4") + f"%scaled = fmul {_FOUR} %value, %own\n"
    entry += f"%zero = fcmp oeq {_FOUR} %value, zeroinitializer\n%bits = bitcast <4 x i1> %zero to i4\n"
    entry += "%skip = icmp eq i4 %bits, -1\nbr i1 %skip, label %joined, label %used\nused:\n"
    for k in range(4):
        entry += f"%i{k} = add i64 %a.j, {k}\n%line{k} = mul i64 %i{k}, %dense\n"
        entry += _spread(f"v{k}", "value" if gather else "scaled", k)
    if gather:
        body += f"%t0 = fmul {_FOUR} %m0, %v0\n" + "".join(
            _plus(f"t{k}", f"t{k - 1}", f"m{k}", f"v{k}") for k in (1, 2, 3)
        )
        body += _plus("b.sum.next", "b.sum", "t3", "other")
        entry += loop("b", "%first", "%stop", body, sum=(_FOUR, "zeroinitializer")) + _added_to_row("b.sum")
    else:
        entry += loop("b", "%a", "%stop", body)
    return _each_row(loop("a", "%first", "%stop", entry + "br label %joined\njoined:\n"))


class Runs(Pattern):
    """For a dense symmetric matrix. Both its triangles are read, and what is added to the lower one means nothing."""

    _run = 4
    _loops = _product, _pairs

    @staticmethod
    def suit(index: Ints) -> bool:
        return bool(index.size and index.shape[1] % 4 == 0 and np.all(index[:, 3::4] - index[:, ::4] == 3))

    def quadratic_forms(self, values: Floats, form: Symmetric, cells: Floats) -> tuple[Floats, Floats]:
        """No entry of A M is kept."""
        found = np.zeros((len(values), len(values), len(cells), self.rows))
        for first, second in np.ndindex(found.shape[:2]):
            self._call(form, True, values[first], values[second], found[first, second], cells)
        return found, np.zeros((*found.shape[1:], 0))
