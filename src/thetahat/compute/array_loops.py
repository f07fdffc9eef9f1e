"""Writes compiled loops over arrays, for work whose graph would be too large if every entry were a node.

Each statement is a small graph. Every number is a vector with a lane for each point, and carries its slopes with it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

from thetahat.engine.derivative import differentiate
from thetahat.engine.emit import Emitter, lower
from thetahat.engine.graph import ONE, ZERO, Expr, lift, symbol
from thetahat.spec.types import Value


class Index:
    """A whole number that the compiled code works out."""

    def __init__(self, out: Emitter, register: str) -> None:
        self._out, self._register = out, register

    def __str__(self) -> str:
        return self._register

    def _made(self, instruction: str, first: object, second: object) -> Any:
        return Index(self._out, self._out.assign(f"{instruction} i64 {first}, {second}"))

    def __add__(self, other: object) -> Any:
        return self._made("add", self, other)

    def __mul__(self, other: object) -> Any:
        return self._made("mul", self, other)

    def __sub__(self, other: object) -> Any:
        return self._made("sub", self, other)

    def __rsub__(self, other: object) -> Any:
        return self._made("sub", other, self)

    __radd__ = __add__


@dataclass(frozen=True)
class Array:
    """Entries in the scratch memory, which begins as zeros. Each is a value followed by its slopes in `by`."""

    program: Program
    first: int
    by: tuple[str, ...]

    def _places(self, index: Any) -> list[str]:
        start = self.program.place("%scratch", index * (1 + len(self.by)) + self.first)
        return [self.program.place(start, k) for k in range(1 + len(self.by))]

    def __getitem__(self, index: Any) -> Value:
        value, *slopes = map(self.program.load, self._places(index))
        return self.program.named(value, dict(zip(self.by, slopes)))

    def __setitem__(self, index: Any, value: Value) -> None:
        for place, number in zip(self._places(index), self.program.numbers(self.program.with_slopes(value, self.by))):
            self.program.store(number, place)


class Program:
    """One function. It gives slopes in the inputs `by`."""

    def __init__(self, lanes: int, by: Sequence[str]) -> None:
        self.out, self.scratch, self._serial = Emitter(lanes, []), 0, count()
        self._seeds: dict[str, dict[str, Expr]] = {name: {name: ONE} for name in by}

    def place(self, pointer: str, index: object) -> str:
        return self.out.assign(f"getelementptr {self.out.vector}, ptr {pointer}, i64 {index}")

    def load(self, place: str) -> str:
        return self.out.assign(f"load {self.out.vector}, ptr {place}, align 8")

    def store(self, number: str, place: str) -> None:
        self.out.line(f"store {self.out.vector} {number}, ptr {place}, align 8")

    def array(self, size: int, by: Sequence[str] = ()) -> Array:
        made = Array(self, self.scratch, tuple(by))
        self.scratch += size * (1 + len(by))
        return made

    def moving(self, *values: Value) -> tuple[str, ...]:
        """The inputs in which any of these has a slope."""
        roots = list(map(lift, values))
        slopes = {name: differentiate(roots, seeds) for name, seeds in self._seeds.items()}
        return tuple(name for name, own in slopes.items() if any(each is not ZERO for each in own))

    def with_slopes(self, value: Value, by: Sequence[str]) -> list[Expr]:
        return [lift(value), *(differentiate([lift(value)], self._seeds[name])[0] for name in by)]

    def numbers(self, roots: Sequence[Expr]) -> list[str]:
        roots = lower(roots)
        self.out.siblings = Emitter(self.out.lanes, roots).siblings
        self.out.emit(roots)
        return list(map(self.out.number, roots))

    def named(self, number: str, slopes: dict[str, str], name: str | None = None) -> Value:
        """An input that stands for a register, and has the slopes in others."""
        name = name or f"local {next(self._serial)}"
        self.out.names[symbol(name)] = number
        for by, slope in slopes.items():
            self._seeds[by][name] = self.named(slope, {})
        return symbol(name)

    def once(self, value: Value, name: str | None = None) -> Value:
        """The value, worked out here and not in the loops that use it."""
        if lift(value).op == "const" and not name:
            return value
        number, *slopes = self.numbers(self.with_slopes(value, by := self.moving(value)))
        return self.named(number, dict(zip(by, slopes)), name)

    @contextmanager
    def scope(self) -> Iterator[int]:
        """Registers that are written inside are forgotten afterwards. It gives a number for labels."""
        outside = dict(self.out.names)
        yield next(self._serial)
        self.out.names = outside

    def range(self, start: Any, stop: Any) -> Iterator[Any]:
        """To be used in a `for` statement, whose body Python runs once."""
        if isinstance(start, int) and isinstance(stop, int) and stop <= start + 1:
            yield from range(start, stop)
            return
        with self.scope() as k:
            self.out.line(
                f"br label %before{k}\nbefore{k}:\nbr label %test{k}\ntest{k}:\n"
                f"%i{k} = phi i64 [{start}, %before{k}], [%next{k}, %again{k}]\n"
                f"%more{k} = icmp slt i64 %i{k}, {stop}\nbr i1 %more{k}, label %body{k}, label %after{k}\nbody{k}:"
            )
            yield Index(self.out, f"%i{k}")
            self.out.line(f"br label %again{k}\nagain{k}:\n%next{k} = add i64 %i{k}, 1\nbr label %test{k}\nafter{k}:")

    @contextmanager
    def if_any(self, condition: Value) -> Iterator[None]:
        """Statements that are skipped unless the condition holds in some lane."""
        self.numbers([root := lower([lift(condition)])[0]])
        wanted = self.out.any(self.out.mask(root))
        with self.scope() as k:
            self.out.line(f"br i1 {wanted}, label %then{k}, label %after{k}\nthen{k}:")
            yield
            self.out.line(f"br label %after{k}\nafter{k}:")

    def index(self, value: Value) -> Any:
        """A whole number that is the same in every lane."""
        first = self.out.assign(f"extractelement {self.out.vector} {self.numbers([lift(value)])[0]}, i32 0")
        return Index(self.out, self.out.assign(f"fptosi double {first} to i64"))
