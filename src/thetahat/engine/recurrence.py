"""The recurrence primitive: state carried from row to row, with its derivatives carried alongside.

Rows must be taken in order, so the lanes of a vector hold different points or data sets instead.
"""

import ctypes
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from thetahat.engine import jit
from thetahat.engine.emit import Emitter, lower
from thetahat.engine.graph import Expr, substitute, symbol, topological
from thetahat.engine.kernel import Columns
from thetahat.engine.routine import Body, plan
from thetahat.engine.threads import share
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats, Ints, Value

_POINTER, _INTEGER = ctypes.c_void_p, ctypes.c_int64
_ENTRY = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _POINTER, _INTEGER, _POINTER, _POINTER)
_ROWS_PER_THREAD = 1500


def state(count: int) -> list[Value]:
    """The inputs that stand for the state before a row."""
    return [symbol(f"s{index}") for index in range(count)]


class Steps(NamedTuple):
    """The state before the first row, and the state after a row in terms of `state` and that row's inputs."""

    start: tuple[Expr, ...]
    step: tuple[Expr, ...]


class AlongRows:
    """Compiled code that takes the rows in order. It may have scratch memory, which begins as a preset and zeros."""

    columns: tuple[str, ...]
    known: tuple[str, ...]
    _scalars: tuple[str, ...]
    _lanes: int
    _width: int
    _summed: bool
    _scratch = 0
    _preset: Floats = np.zeros(0)

    def _gather(self, out: Emitter, row: object) -> None:
        """Reads each lane's value of every column, this many rows from its first."""
        # Separate loads are quicker than the gather instruction, on AMD's processors by far.
        firsts = (out.assign(f"getelementptr i64, ptr %firsts, i64 {lane}") for lane in range(self._lanes))
        places = [out.assign(f"add i64 {out.assign(f'load i64, ptr {first}')}, {row}") for first in firsts]
        for index, name in enumerate(self.columns):
            base = out.assign(f"load ptr, ptr {out.assign(f'getelementptr ptr, ptr %columns, i64 {index}')}")
            vector = "poison"
            for lane, place in enumerate(places):
                value = out.assign(f"load double, ptr {out.assign(f'getelementptr double, ptr {base}, i64 {place}')}")
                vector = out.assign(f"insertelement {out.vector} {vector}, double {value}, i32 {lane}")
            out.names[symbol(name)] = vector

    def _finish(self, out: Emitter) -> None:
        out.line("ret void")
        self._code = out.compile(
            "define void @main(ptr %scalars, ptr %firsts, ptr %columns, i64 %length, ptr %results, ptr %scratch)"
        )
        self._entry = self._code.callable_as(_ENTRY)

    def __call__(
        self, scalars: Floats, arrays: Sequence[Floats], firsts: Ints, length: int, kept: Floats | None = None
    ) -> Floats:
        """`scalars` is points x (`by`, then `known`), and each point reads `length` rows from its place in `firsts`.

        The result is points x results, or results x points x rows. One point may leave its scratch memory in `kept`.
        """
        columns, count, lanes = Columns(arrays), len(scalars), self._lanes
        in_range = length > 0 and firsts.min() >= 0 and columns.cover(len(self.columns), int(firsts.max()) + length)
        if scalars.shape != (len(firsts), len(self._scalars)) or not in_range:
            raise ValueError("the arrays do not match the recurrence or do not cover its rows")
        order = np.minimum(np.arange(-(-count // lanes) * lanes), count - 1).reshape(-1, lanes)
        inputs = np.ascontiguousarray(scalars[order].swapaxes(1, 2), float)
        places, table = np.ascontiguousarray(firsts[order], np.int64), (_POINTER * len(arrays))(*columns.addresses)
        results = np.zeros((len(order), 1 if self._summed else length, self._width, lanes))

        arguments = [(each.ctypes.data, each[0].nbytes) for each in (inputs, places, results)]
        preset = self._preset.repeat(lanes)

        def run(vectors: range) -> None:
            spare = np.empty((self._scratch + 1) * lanes)
            scratch = spare[-spare.ctypes.data // 8 % lanes :]  # a vector that straddles cache lines is slow
            address = scratch.ctypes.data
            for index in vectors:
                scratch[len(preset) :], scratch[: len(preset)] = 0, preset
                given, rows, target = (start + index * stride for start, stride in arguments)
                self._entry(given, rows, table, length, target, address)
            if kept is not None:
                kept[:] = scratch[::lanes][: len(kept)]

        each = max(_ROWS_PER_THREAD // length, 1)
        share(run, [range(first, min(first + each, len(order))) for first in range(0, len(order), each)])
        laid_out = results.transpose(2, 0, 3, 1).reshape(self._width, len(order) * lanes, -1)[:, :count]
        return laid_out[:, :, 0].T if self._summed else laid_out


class Recurrence(AlongRows):
    """Gives each of `outputs`, or the one output and its slope in each of `by`, for every row or summed over them.

    With `products`, the sums go on with those of each pair of slopes.
    """

    def __init__(
        self,
        steps: Steps,
        outputs: tuple[Expr, ...],
        by: tuple[str, ...],
        columns: frozenset[str],
        summed: bool,
        products: bool = False,
    ) -> None:
        everything = [*steps.start, *steps.step, *outputs]
        if any(node.op == "foreign" for node in topological(everything)):
            raise ModelError("A SciPy distribution cannot be used in a series. Write its density with @th.family.")
        renamed = substitute(everything, {name: symbol(f"a{index}") for index, name in enumerate(by)})
        count = len(steps.start)
        start, step = tuple(renamed[:count]), tuple(renamed[count : 2 * count])
        wanted = [(), *((index,) for index in range(len(by)))]
        plans = [plan(Body(len(by), False, output, start, step), wanted) for output in renamed[2 * count :]]
        states = {name: pair for made in plans for name, pair in made.states.items()}
        results: list[Value] = [result for made in plans for result in made.results]
        if products:
            results += [results[1 + i] * results[1 + j] for i, j in zip(*np.triu_indices(len(by)))]
        roots = lower([*(pair[k] for k in (0, 1) for pair in states.values()), *results])
        used = frozenset().union(*(root.inputs for root in roots)) - states.keys()
        self.columns = tuple(sorted(used & columns))
        self.known = tuple(sorted(used - columns - {f"a{index}" for index in range(len(by))}))
        self._scalars = (*(f"a{index}" for index in range(len(by))), *self.known)
        self._lanes, self._width, self._summed = jit.host_lanes(), len(results), summed
        self._compile(list(states), roots)

    def _compile(self, names: list[str], roots: list[Expr]) -> None:
        count, out = len(names), Emitter(self._lanes, roots)
        starts, steps, results, vector = roots[:count], roots[count : 2 * count], roots[2 * count :], out.vector

        def at(pointer: str, index: object) -> str:
            return out.assign(f"getelementptr {vector}, ptr {pointer}, i64 {index}")

        out.line("entry:")
        for index, name in enumerate(self._scalars):
            out.names[symbol(name)] = out.assign(f"load {vector}, ptr {at('%scalars', index)}, align 8")
        out.emit(node for node in topological(roots) if node.inputs.isdisjoint({*names, *self.columns}))
        first = [out.number(start) for start in starts]
        out.line("br label %row\nrow:\n%i = phi i64 [0, %entry], [%i.next, %row]")
        for index, name in enumerate(names):
            out.names[symbol(name)] = out.assign(f"phi {vector} [{first[index]}, %entry], [%next{index}, %row]")
        for index in range(len(results) * self._summed):
            out.line(f"%total{index} = phi {vector} [zeroinitializer, %entry], [%total{index}.next, %row]")
        self._gather(out, "%i")
        line = at("%results", out.assign(f"mul i64 %i, {len(results)}"))
        for index, result in enumerate(results):
            out.emit([result])
            if self._summed:
                out.line(f"%total{index}.next = fadd {vector} %total{index}, {out.number(result)}")
            else:
                out.line(f"store {vector} {out.number(result)}, ptr {at(line, index)}, align 8")
        out.emit(steps)
        for index, step in enumerate(steps):
            out.line(f"%next{index} = bitcast {vector} {out.number(step)} to {vector}")
        out.line(
            "%i.next = add i64 %i, 1\n%more = icmp slt i64 %i.next, %length\n"
            "br i1 %more, label %row, label %done\ndone:"
        )
        for index in range(len(results) * self._summed):
            out.line(f"store {vector} %total{index}.next, ptr {at('%results', index)}, align 8")
        self._finish(out)


compile_recurrence = lru_cache(maxsize=128)(Recurrence)
