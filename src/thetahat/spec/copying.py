"""Copies that keep what pickling drops."""

from typing import TypeVar

_Kind = TypeVar("_Kind")


def shallow_copy(self: _Kind) -> _Kind:
    """A `__copy__` for a class with its own rule for pickling, which `copy.copy` would otherwise follow."""
    other = object.__new__(type(self))
    vars(other).update(vars(self))
    return other
