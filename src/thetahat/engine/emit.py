"""Writes a graph as LLVM vector instructions, and compiles the routines that it calls."""

import operator
import struct
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

from thetahat.engine import jit
from thetahat.engine.graph import CONDITIONS, Expr, rewrite, substitute, symbol, topological
from thetahat.engine.routine import Orders, Routine, plan

_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_COMPARISONS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "fma": "fmuladd"}
_TRANSPARENT = ("hold", "linearised", "saturating")


def lower(roots: Sequence[Expr]) -> list[Expr]:
    """Writes out inline routines and drops the nodes that only guide derivatives."""

    def change(_: Expr, new: Expr) -> Expr:
        if new.op == "call" and new.data[0].inline:
            return substitute([_inline_body(new.data[0])], {f"a{k}": arg for k, arg in enumerate(new.args)})[0]
        return new.args[0] if new.op in _TRANSPARENT else new

    # Substituting can set off an identity that brings in another inline routine.
    lowered = rewrite(roots, change)
    return lowered if all(map(operator.is_, lowered, roots)) else lower(lowered)


@cache
def _inline_body(routine: Routine) -> Expr:
    return lower([routine.body.result])[0]


class Emitter:
    """One function's instructions. Every number is a vector of doubles, and every condition a vector of bits."""

    def __init__(self, lanes: int, roots: Sequence[Expr]) -> None:
        self.lanes = lanes
        self.vector, self.bits, self.integers = (f"<{lanes} x {kind}>" for kind in ("double", "i1", "i64"))
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.callees: list[jit.Code] = []
        self.names: dict[Expr, str] = {}
        # Calls that differ only in the derivative they ask for become one call.
        self.siblings: dict[tuple[Routine, tuple[Expr, ...]], list[Expr]] = {}
        for node in topological(roots):
            if node.op == "call":
                self.siblings.setdefault((node.data[0], node.args), []).append(node)

    def line(self, text: str) -> None:
        self.lines.append(text)

    def assign(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def intrinsic(self, returns: str, name: str, *args: tuple[str, str]) -> str:
        self.declarations[f"declare {returns} @{name}({', '.join(kind for kind, _ in args)})"] = None
        call = f"call {returns} @{name}({', '.join(' '.join(arg) for arg in args)})"
        if returns != "void":
            return self.assign(call)
        self.line(call)
        return ""

    def literal(self, value: float) -> str:
        return f"splat (double 0x{struct.pack('>d', value).hex()})"

    def broadcast(self, scalar: str, kind: str = "double") -> str:
        vector = f"<{self.lanes} x {kind}>"
        first = self.assign(f"insertelement {vector} poison, {kind} {scalar}, i32 0")
        return self.assign(f"shufflevector {vector} {first}, {vector} poison, <{self.lanes} x i32> zeroinitializer")

    def select(self, mask: str, if_true: str, if_false: str) -> str:
        return self.assign(f"select {self.bits} {mask}, {self.vector} {if_true}, {self.vector} {if_false}")

    def any(self, mask: str) -> str:
        return self.intrinsic("i1", f"llvm.vector.reduce.or.v{self.lanes}i1", (self.bits, mask))

    def number(self, node: Expr) -> str:
        if node.op in CONDITIONS:
            return self.select(self.names[node], self.literal(1), self.literal(0))
        return self.names[node]

    def mask(self, node: Expr) -> str:
        if node.op in CONDITIONS:
            return self.names[node]
        return self.assign(f"fcmp une {self.vector} {self.names[node]}, zeroinitializer")

    def emit(self, nodes: Iterable[Expr]) -> None:
        """Writes these nodes and all that they need, other than what is written already."""
        for node in topological(nodes, lambda candidate: candidate not in self.names):
            if node not in self.names:
                self.names[node] = self._instruction(node)

    def compile(self, header: str) -> jit.Code:
        source = "\n".join([*self.declarations, header + " nounwind {", *self.lines, "}"])
        # At worst every value is spilled to a place of its own, as it is in code too large to optimise.
        return jit.compiled(source, tuple(self.callees), 8 * self.lanes * len(self.lines))

    def _instruction(self, node: Expr) -> str:
        op, vector = node.op, self.vector
        if op == "const":
            return self.literal(node.data)
        if op in ("and", "or", "not"):
            masks = [self.mask(arg) for arg in node.args]
            if op == "not":
                return self.assign(f"xor {self.bits} {masks[0]}, splat (i1 true)")
            return self.assign(f"{op} {self.bits} {masks[0]}, {masks[1]}")
        if op == "where":
            return self.select(self.mask(node.args[0]), self.number(node.args[1]), self.number(node.args[2]))
        args = [self.number(arg) for arg in node.args]
        if op in _ARITHMETIC:
            return self.assign(f"{_ARITHMETIC[op]} {vector} {args[0]}, {args[1]}")
        if op in _COMPARISONS:
            return self.assign(f"fcmp {_COMPARISONS[op]} {vector} {args[0]}, {args[1]}")
        if op in _INTRINSICS:
            return self.intrinsic(vector, f"llvm.{_INTRINSICS[op]}.v{self.lanes}f64", *((vector, arg) for arg in args))
        if op == "neg":
            return self.assign(f"fneg {vector} {args[0]}")
        if op == "call":
            return self._call(node, args)
        if op == "external":
            return self._external(node.data[0], node.data[1], args)
        return self._bit_field(op, args[0])

    def _bit_field(self, op: str, x: str) -> str:
        """2**x for a whole x, or the exponent or mantissa of a positive, normal x."""

        def on_bits(value: str, *steps: tuple[str, int]) -> str:
            bits = self.assign(f"bitcast {self.vector} {value} to {self.integers}")
            for instruction, operand in steps:
                bits = self.assign(f"{instruction} {self.integers} {bits}, splat (i64 {operand})")
            return self.assign(f"bitcast {self.integers} {bits} to {self.vector}")

        biased = self.literal(2.0**52 + 1023)  # adding it leaves a biased exponent in the lowest bits
        if op == "pow2":
            return on_bits(self.assign(f"fadd {self.vector} {x}, {biased}"), ("shl", 52))
        if op == "exponent":
            return self.assign(f"fsub {self.vector} {on_bits(x, ('lshr', 52), ('or', 1075 << 52))}, {biased}")
        assert op == "mantissa", op
        return on_bits(x, ("and", 2**52 - 1), ("or", 1023 << 52))

    def _call(self, node: Expr, args: list[str]) -> str:
        siblings = sorted(self.siblings[node.data[0], node.args], key=lambda call: call.data[1])
        code = _compile_routine(node.data[0], tuple(call.data[1] for call in siblings), self.lanes)
        self.callees.append(code)
        returns = _returns(self.vector, len(siblings))
        passed = ", ".join(f"{self.vector} {arg}" for arg in args)
        result = self.assign(f"call {returns} inttoptr (i64 {code.address} to ptr)({passed})")
        for index, call in enumerate(siblings):
            self.names[call] = self.assign(f"extractvalue {returns} {result}, {index}")
        return self.names[node]

    def _external(self, library: str, name: str, args: list[str]) -> str:
        result = "poison"
        for lane in range(self.lanes):
            scalars = [("double", self.assign(f"extractelement {self.vector} {arg}, i32 {lane}")) for arg in args]
            if library == "libm":
                value = self.intrinsic("double", name, *scalars)
            else:
                address, passed = jit.scipy_address(name, len(args)), ", ".join(map(" ".join, scalars))
                value = self.assign(f"call double inttoptr (i64 {address} to ptr)({passed}, i32 0)")
            result = self.assign(f"insertelement {self.vector} {result}, double {value}, i32 {lane}")
        return result


def _returns(vector: str, count: int) -> str:
    return f"[{count} x {vector}]"


@lru_cache(maxsize=256)
def _compile_routine(routine: Routine, wanted: tuple[Orders, ...], lanes: int) -> jit.Code:
    made = plan(routine.body, wanted)
    count = len(made.states)
    again, *rest = lower([made.again, *(pair[k] for k in (0, 1) for pair in made.states.values()), *made.results])
    starts, steps, results = rest[:count], rest[count : 2 * count], rest[2 * count :]
    out = Emitter(lanes, [again, *rest])
    vector, returns = out.vector, _returns(out.vector, len(results))
    arguments = [symbol(f"a{index}") for index in range(routine.arity)]
    out.names = {argument: f"%{argument.data}" for argument in arguments}
    running = "splat (i1 true)"
    if routine.guarded:
        running = out.mask(arguments[0])
        out.line(f"br i1 {out.any(running)}, label %begin, label %skip\nskip:\nret {returns} zeroinitializer")
    else:
        out.line("br label %begin")
    out.line("begin:")
    if made.states:
        out.emit(starts)
        out.emit(node for node in topological([again, *steps]) if node.inputs.isdisjoint(made.states))
        _write_loop(out, [symbol(name) for name in made.states], starts, steps, again, running)
    out.emit(results)
    packed = "poison"
    for index, result in enumerate(results):
        packed = out.assign(f"insertvalue {returns} {packed}, {vector} {out.number(result)}, {index}")
    out.line(f"ret {returns} {packed}")
    return out.compile(f"define {returns} @main({', '.join(f'{vector} %{arg.data}' for arg in arguments)})")


def _write_loop(
    out: Emitter, states: list[Expr], starts: list[Expr], steps: list[Expr], again: Expr, running: str
) -> None:
    """Steps until every lane has finished. A lane that has finished keeps its state."""
    first, outside = [out.number(start) for start in starts], dict(out.names)
    out.line(f"br label %loop\nloop:\n%running = phi {out.bits} [{running}, %begin], [%still, %loop]")
    for index, state in enumerate(states):
        out.names[state] = out.assign(f"phi {out.vector} [{first[index]}, %begin], [%next{index}, %loop]")
    out.emit([*steps, again])
    for index, (state, step) in enumerate(zip(states, steps)):
        kept = f"{out.vector} {out.number(step)}, {out.vector} {out.names[state]}"
        out.line(f"%next{index} = select {out.bits} %running, {kept}")
    out.line(f"%still = and {out.bits} %running, {out.mask(again)}")
    out.line(f"br i1 {out.any('%still')}, label %loop, label %done\ndone:")
    out.names = outside | {state: f"%next{index}" for index, state in enumerate(states)}
