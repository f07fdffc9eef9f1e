"""Writes a kernel: one fused vector loop over blocks of rows."""

from collections.abc import Sequence
from typing import NamedTuple

from thetahat.engine import jit
from thetahat.engine.emit import Emitter, lower
from thetahat.engine.graph import ZERO, Expr, topological


class Signature(NamedTuple):
    """What a kernel computes, and where each input comes from."""

    sums: tuple[Expr, ...] = ()  # added up over each segment
    rows: tuple[Expr, ...] = ()  # kept for every row
    scalars: tuple[str, ...] = ()  # one value per segment
    columns: tuple[str, ...] = ()  # one value per row of the data
    packed: tuple[str, ...] = ()  # one value per row of each segment
    powers: int = 0  # if 1, 2, 4 or 8, `rows` are a place and a weight to tally in a table, and are not kept


_HEADER = (
    "define void @main(ptr %blocks, i64 %first, i64 %last, ptr %scalars, ptr %constants, ptr %columns, "
    "ptr %sums, ptr %rows, i64 %stride)"
)


def compile_loop(signature: Signature, register: int, abreast: int = 1) -> tuple[jit.Code, list[float]]:
    """The code, and the constants to pass it. They are kept out of the code so that it depends on structure alone.

    Each step takes `abreast` registers of `register` lanes, which hides the latency of long chains of arithmetic.
    They are added to the totals one after another, so that the result is the same to the bit.
    """
    lanes, narrow = register * abreast, f"<{register} x double>"
    roots = lower([*signature.sums, *signature.rows])
    sums, rows = roots[: len(signature.sums)], roots[len(signature.sums) :]
    out, order = Emitter(lanes, roots), topological(roots)
    vector = out.vector

    def at(pointer: str, index: object, kind: str = "double") -> str:
        return out.assign(f"getelementptr {kind}, ptr {pointer}, i64 {index}")

    def load(pointer: str, index: object, kind: str = "double") -> str:
        return out.assign(f"load {kind}, ptr {at(pointer, index, kind)}")

    out.line("entry:\nbr label %block\nblock:\n%b = phi i64 [%first, %entry], [%b.next, %finish]")
    line = at("%blocks", out.assign("mul i64 %b, 4"), "i64")
    start, length, owner, position = (load(line, field, "i64") for field in range(4))
    scalars = at("%scalars", out.assign(f"mul i64 {owner}, {len(signature.scalars)}"))
    by_row = (*signature.columns, *signature.packed)
    constants: list[float] = []
    sources: dict[Expr, str] = {}
    for node in order:
        if node.op == "const" and node.data not in (0, 1):
            out.names[node] = out.broadcast(load("%constants", len(constants)))
            constants.append(node.data)
        elif node.op == "input" and node.data in by_row:
            base = load("%columns", by_row.index(node.data), "ptr")
            sources[node] = at(base, start if node.data in signature.columns else position)
        elif node.op == "input":
            out.names[node] = out.broadcast(load(scalars, signature.scalars.index(node.data)))
    out.emit(node for node in order if node.inputs.isdisjoint(by_row))
    targets = [at(at("%rows", out.assign(f"mul i64 %stride, {index}")), position) for index in range(len(rows))]
    totals = {root: index for index, root in enumerate(dict.fromkeys(sums)) if root is not ZERO}

    out.line("br label %head\nhead:\n%i = phi i64 [0, %block], [%i.next, %latch]")
    for index in totals.values():
        out.line(f"%total{index} = phi {narrow} [zeroinitializer, %block], [%total{index}.next, %latch]")
    for name in ("place", "weight") if signature.powers else ():
        out.line(f"%{name} = phi {vector} [zeroinitializer, %block], [%{name}.next, %latch]")
    out.line(f"%left = sub i64 {length}, %i\n%more = icmp sgt i64 %left, 0\nbr i1 %more, label %fetch, label %finish")
    out.line(f"fetch:\n%full = icmp sge i64 %left, {lanes}")
    lane = f"<{', '.join(f'i64 {index}' for index in range(lanes))}>"
    live = out.assign(f"icmp slt {out.integers} {lane}, {out.broadcast('%left', 'i64')}")
    here = {node: at(source, "%i") for node, source in sources.items()}
    out.line("br i1 %full, label %whole, label %partial\nwhole:")
    whole = [out.assign(f"load {vector}, ptr {pointer}, align 8") for pointer in here.values()]
    out.line("br label %body\npartial:")
    # Lanes past the end repeat a real row, so that loops inside routines end as they would for it.
    partial = [_masked_load(out, pointer, live, out.broadcast(load(pointer, 0))) for pointer in here.values()]
    out.line("br label %body\nbody:")
    for node, fast, slow in zip(here, whole, partial):
        out.names[node] = out.assign(f"phi {vector} [{fast}, %whole], [{slow}, %partial]")
    for root, index in totals.items():
        out.emit([root])
        terms, total = out.select(live, out.number(root), "zeroinitializer"), f"%total{index}"
        for first in range(0, lanes, register):
            part = _shuffle(out, vector, terms, range(first, first + register))
            total = out.assign(f"fadd {narrow} {total}, {part}")
        out.line(f"%total{index}.next = bitcast {narrow} {total} to {narrow}")
    out.emit(rows)
    if signature.powers:
        # Each step tallies the rows of the step before, so that it need not wait for their places.
        _tally(out, "%place", "%weight", signature.powers)
        out.line(f"%place.next = bitcast {vector} {out.number(rows[0])} to {vector}")
        out.line(f"%weight.next = select {out.bits} {live}, {vector} {out.number(rows[1])}, {vector} zeroinitializer")
        out.line("br label %latch")
    else:
        _store_rows(out, [(out.number(root), at(target, "%i")) for root, target in zip(rows, targets)], live)
    out.line(f"latch:\n%i.next = add i64 %i, {lanes}\nbr label %head\nfinish:")
    if signature.powers:
        _tally(out, "%place", "%weight", signature.powers)

    reduced = {root: _across_lanes(out, f"%total{index}", register) for root, index in totals.items()}
    written = at("%sums", out.assign(f"mul i64 %b, {len(sums)}"))
    for index, root in enumerate(sums):
        out.line(f"store double {reduced.get(root, '0.0')}, ptr {at(written, index)}")
    out.line("%b.next = add i64 %b, 1\n%again = icmp slt i64 %b.next, %last")
    out.line("br i1 %again, label %block, label %exit\nexit:\nret void")
    return out.compile(_HEADER), constants


def _masked_load(out: Emitter, pointer: str, live: str, otherwise: str) -> str:
    args = ("ptr", pointer), ("i32", "8"), (out.bits, live), (out.vector, otherwise)
    return out.intrinsic(out.vector, f"llvm.masked.load.v{out.lanes}f64.p0", *args)


def _store_rows(out: Emitter, stores: Sequence[tuple[str, str]], live: str) -> None:
    out.line("br i1 %full, label %store, label %store.partial\nstore:")
    for value, pointer in stores:
        out.line(f"store {out.vector} {value}, ptr {pointer}, align 8")
    out.line("br label %latch\nstore.partial:")
    for value, pointer in stores:
        args = (out.vector, value), ("ptr", pointer), ("i32", "8"), (out.bits, live)
        out.intrinsic("void", f"llvm.masked.store.v{out.lanes}f64.p0", *args)
    out.line("br label %latch")


def _tally(out: Emitter, place: str, weight: str, powers: int) -> None:
    """Adds weight * (1, t, t**2, ...) to each row's cell of a table. %rows is the table, and %stride its length."""
    vector, wide = out.vector, f"<{powers} x double>"
    last = out.broadcast(out.assign(f"fsub double {out.assign('sitofp i64 %stride to double')}, 0x3EB0000000000000"))
    for test, limit in (("ogt", "zeroinitializer"), ("olt", last)):  # so that no place, not even NaN, writes outside
        place = out.select(out.assign(f"fcmp {test} {vector} {place}, {limit}"), place, limit)
    whole = out.intrinsic(vector, f"llvm.floor.v{out.lanes}f64", (vector, place))
    part, cells = out.assign(f"fsub {vector} {place}, {whole}"), f"<{out.lanes} x i32>"
    t = out.assign(f"fsub {vector} {out.assign(f'fadd {vector} {part}, {part}')}, {out.literal(1)}")
    square, index = out.assign(f"fmul {vector} {t}, {t}"), out.assign(f"fptosi {vector} {place} to {cells}")
    # Each bit of a power picks one of a pair.
    pairs = [(weight, out.assign(f"fmul {vector} {weight}, {t}")), (out.literal(1), square)]
    pairs.append((out.literal(1), out.assign(f"fmul {vector} {square}, {square}")))
    for lane in range(out.lanes):
        terms, *factors = (
            _shuffle(out, vector, low, [lane + out.lanes * (power >> bit & 1) for power in range(powers)], high)
            for bit, (low, high) in enumerate(pairs[: max(powers.bit_length() - 1, 1)])
        )
        for factor in factors:
            terms = out.assign(f"fmul {wide} {terms}, {factor}")
        own = out.assign(f"extractelement {cells} {index}, i32 {lane}")
        cell = out.assign(f"getelementptr [{powers} x double], ptr %rows, i32 {own}")
        total = out.assign(f"fadd {wide} {out.assign(f'load {wide}, ptr {cell}, align 8')}, {terms}")
        out.line(f"store {wide} {total}, ptr {cell}, align 8")


def _shuffle(out: Emitter, kind: str, vector: str, lanes: Sequence[int], second: str = "poison") -> str:
    picks = ", ".join(f"i32 {lane}" for lane in lanes)
    return out.assign(f"shufflevector {kind} {vector}, {kind} {second}, <{len(lanes)} x i32> <{picks}>")


def _across_lanes(out: Emitter, total: str, lanes: int) -> str:
    kind, width = f"<{lanes} x double>", lanes
    while width > 1:
        width //= 2
        other = _shuffle(out, kind, total, [lane ^ width for lane in range(lanes)])
        total = out.assign(f"fadd {kind} {total}, {other}")
    return out.assign(f"extractelement {kind} {total}, i32 0")
