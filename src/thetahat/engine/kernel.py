"""Runs compiled kernels. Every array is checked here, before its address reaches machine code."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from thetahat.engine import jit
from thetahat.engine.graph import Expr, lift, rewrite, symbol, topological
from thetahat.engine.loops import Signature, compile_loop
from thetahat.engine.segments import Segments, repeated
from thetahat.engine.threads import share, thread_count
from thetahat.spec.types import Floats, Value

_POINTER, _INTEGER = ctypes.c_void_p, ctypes.c_int64
_ENTRY = ctypes.CFUNCTYPE(None, _POINTER, _INTEGER, _INTEGER, *[_POINTER] * 5, _INTEGER)
_NO_BYTES = ctypes.c_char * 0
_FLOAT64 = np.dtype(np.float64)
_WIDEN_AFTER_ROWS, _WIDEN_BELOW_NODES = 3_500_000, 1000
_BLOCKS_PER_TABLE, _MOST_TABLES = 16, 32
_OPERATIONS_PER_THREAD = 10_000_000  # less work than this is done before another thread wakes


def address(array: Any, dtype: Any = _FLOAT64) -> int:
    flags = array.flags
    if array.dtype != dtype or not (flags.c_contiguous and flags.aligned):
        raise TypeError(f"compiled code takes contiguous, aligned {np.dtype(dtype)} arrays")
    return _own_address(array) if flags.writeable else int(array.ctypes.data)


def _own_address(array: Any) -> int:
    """Of an array that is known to be contiguous and writeable. It takes a quarter of the time of `array.ctypes`."""
    return ctypes.addressof(_NO_BYTES.from_buffer(array))


class Columns:
    """Arrays of equal length, checked once and then passed to kernels any number of times."""

    def __init__(self, arrays: Sequence[Floats]) -> None:
        self.arrays = tuple(arrays)
        for array in self.arrays:
            if array.shape != (len(self.arrays[0]),):
                raise ValueError("columns must be one-dimensional and of equal length")
        self.addresses = list(map(address, self.arrays))

    def cover(self, count: int, rows: int) -> bool:
        return len(self.arrays) == count and (not count or rows <= len(self.arrays[0]))


NO_COLUMNS = Columns(())


class _Loop(NamedTuple):
    code: jit.Code
    entry: Callable[..., None]
    constants: Any


class Kernel:
    """Evaluates a signature on segments of rows."""

    def __init__(self, signature: Signature, lanes: int | None = None) -> None:
        self.signature = signature
        self._lanes, self._rows_seen = lanes or jit.host_lanes(), 0
        self._narrow = self._compile(1)
        self._table = _POINTER * (len(signature.columns) + len(signature.packed))
        self._scalars, self._sums = ctypes.c_double * len(signature.scalars), ctypes.c_double * len(signature.sums)
        by_row = frozenset(signature.columns + signature.packed)
        nodes = topological(signature.sums + signature.rows, lambda node: not node.inputs.isdisjoint(by_row))
        self._cost, self._may_widen = 1 + sum(_cost(node) for node in nodes), len(nodes) < _WIDEN_BELOW_NODES

    def _compile(self, abreast: int) -> _Loop:
        code, constants = compile_loop(self.signature, self._lanes, abreast)
        return _Loop(code, code.callable_as(_ENTRY), (ctypes.c_double * len(constants))(*constants))

    @cached_property
    def _wide(self) -> _Loop:
        return self._compile(4)

    def _loop_for(self, segments: Segments) -> _Loop:
        """The wide loop is up to twice as fast on long runs and gives the same bits, but costs a second compilation."""
        if not self._may_widen or segments.total < 128 * segments.count:
            return self._narrow
        self._rows_seen += segments.total
        return self._wide if self._rows_seen > _WIDEN_AFTER_ROWS else self._narrow

    def __call__(
        self, scalars: Floats, columns: Columns, segments: Segments, packed: Columns = NO_COLUMNS, threads: bool = True
    ) -> tuple[Floats, Floats]:
        """The sums (segments x sums) and the packed per-row results (results x rows)."""
        signature, count = self.signature, len(segments.blocks)
        self._check(scalars, columns, segments, packed, tallying=False)
        sums, rows = np.empty((count, len(signature.sums))), np.empty((len(signature.rows), segments.total))
        _, entry, constants = self._loop_for(segments)
        inputs = address(scalars), constants, self._table(*columns.addresses, *packed.addresses)
        outputs = _own_address(sums), _own_address(rows), segments.total
        pieces = min(count, segments.total * self._cost // _OPERATIONS_PER_THREAD) if threads else 1
        if pieces < 2:
            entry(segments.address, 0, count, *inputs, *outputs)
        else:
            pieces = min(count, 4 * thread_count() * -(-pieces // 32))
            cuts = [count * piece // pieces for piece in range(pieces + 1)]
            share(lambda span: entry(segments.address, *span, *inputs, *outputs), list(pairwise(cuts)))
        return segments.add_up(sums), rows

    def tally(self, scalars: Floats, columns: Columns, segments: Segments, cells: int) -> Floats:
        """The table (cells x powers). The number of rows, and not of threads, sets how the work is split."""
        self._check(scalars, columns, segments, NO_COLUMNS, tallying=True)
        if not 0 < cells < 2**31:
            raise ValueError("a table needs cells")
        count, (_, entry, constants) = len(segments.blocks), self._narrow
        shape = min(-(-count // _BLOCKS_PER_TABLE), _MOST_TABLES), cells, self.signature.powers
        space = np.zeros(prod(shape) + 8)
        tables = space[-address(space) % 64 // 8 :][: prod(shape)].reshape(shape)  # no cell straddles two cache lines
        inputs = address(scalars), constants, self._table(*columns.addresses), None
        cuts = [count * k // len(tables) for k in range(len(tables) + 1)]
        first = address(tables)
        size = tables[0].nbytes
        share(lambda k: entry(segments.address, *cuts[k : k + 2], *inputs, first + k * size, cells), range(len(tables)))
        return tables.sum(0)

    def _check(self, scalars: Floats, columns: Columns, segments: Segments, packed: Columns, tallying: bool) -> None:
        signature = self.signature
        if not (
            scalars.shape == (segments.count, len(signature.scalars))
            and columns.cover(len(signature.columns), segments.reach)
            and packed.cover(len(signature.packed), segments.total)
            and tallying == (signature.powers > 0)
            and not (tallying and signature.sums)
        ):
            raise ValueError("the arrays do not match the kernel or do not cover the segments")


def _cost(node: Expr) -> int:
    if node.op != "call":
        return 1
    return 30 if node.data[0].cheap or node.data[0].inline else 2000 if node.data[0].body.start else 100


class _StagedKernel(Kernel):
    """For graphs that call back into Python: first the arguments of those calls, then the calls, then the rest."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        roots = signature.sums + signature.rows
        pending = {node for node in topological(roots) if node.op == "foreign"}
        ready = [node for node in topological(roots) if node in pending and pending.isdisjoint(topological(node.args))]
        self._calls: dict[Value, list[Expr]] = {}
        for call in ready:
            self._calls.setdefault(call.data[0], []).append(call)
        calls = [call for group in self._calls.values() for call in group]
        self._before = compile_kernel(
            signature._replace(sums=(), rows=tuple(arg for call in calls for arg in call.args))
        )
        results = {call: symbol(f"foreign {len(signature.packed) + index}") for index, call in enumerate(calls)}
        rest = tuple(rewrite(roots, lambda old, new: results.get(old, new)))
        names = signature.packed + tuple(result.data for result in results.values())
        split = len(signature.sums)
        self._after = compile_kernel(signature._replace(sums=rest[:split], rows=rest[split:], packed=names))

    def __call__(
        self, scalars: Floats, columns: Columns, segments: Segments, packed: Columns = NO_COLUMNS, threads: bool = True
    ) -> tuple[Floats, Floats]:
        arguments, results = self._before(scalars, columns, segments, packed, threads)[1], list(packed.arrays)
        for foreign, calls in self._calls.items():
            arity = len(calls[0].args)
            mine, arguments = arguments[: len(calls) * arity], arguments[len(calls) * arity :]
            with np.errstate(all="ignore"):
                values = foreign.function(*mine.reshape(len(calls), arity, -1).swapaxes(0, 1))
            results.extend(np.ascontiguousarray(values, float))
        return self._after(scalars, columns, segments, Columns(results), threads)


@lru_cache(maxsize=256)
def compile_kernel(signature: Signature) -> Kernel:
    staged = any(node.op == "foreign" for node in topological(signature.sums + signature.rows))
    return _StagedKernel(signature) if staged else Kernel(signature)


def evaluate(expressions: Sequence[Value], values: Mapping[str, Value]) -> Floats:
    """Each expression at the given inputs, which broadcast together. The result has one more, leading, axis."""
    roots = tuple(map(lift, expressions))
    arrays = {name: np.asarray(value, float) for name, value in values.items()}
    shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    used = frozenset().union(*(root.inputs for root in roots))
    scalars = {name: array.item() for name, array in arrays.items() if name in used and array.size == 1}
    columns = {name: array for name, array in arrays.items() if name in used and array.size != 1}
    kernel = compile_kernel(Signature(rows=roots, scalars=tuple(scalars), columns=tuple(columns)))
    flat = [
        np.require(np.broadcast_to(array, shape).reshape(-1), requirements=["C", "A"]) for array in columns.values()
    ]
    rows = kernel(np.array([list(scalars.values())]), Columns(flat), repeated(0, int(np.prod(shape))))[1]
    return rows.reshape(len(roots), *shape)
