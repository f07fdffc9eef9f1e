"""What every kind of file offers: columns by name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from thetahat.spec.errors import DataError, listing, unknown
from thetahat.tables.files.cells import clean, key


class Dialect(NamedTuple):
    """What the user said about the file. None is to be worked out."""

    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    encoding: str | None = None
    sheet: str | None = None
    totals: str | None = None


class Roles(NamedTuple):
    """The columns that the model wants as something other than plain numbers."""

    labels: Collection[str] = ()
    groups: Collection[str] = ()  # labels just as they are written: NA may be a region, and 007 is not 7
    event: str | None = None
    response: str | None = None  # the one that may hold limits, such as <3.2


class Named(ABC):
    """A table whose column names match whatever their letter case and spacing."""

    names: list[str]
    row_labels: Collection[int] = ()  # the index that pandas or R wrote, which is used only when it is named
    relations: Any = None  # after `read`, each response's "<", "<=", ">", ">=" or "", if any is a limit

    def has(self, name: str) -> bool:
        return key(name) in map(key, self.names)

    def place(self, name: str) -> int:
        for form in (clean, key):
            places = [place for place, each in enumerate(self.names) if form(each) == form(name)]
            if len(places) > 1:
                raise DataError(f"Columns {listing(at + 1 for at in places)} are all named {name!r}. Rename them.")
            if places:
                return places[0]
        raise DataError(unknown("column", name, self.names) + self._advice(name))

    def rest(self, others: Collection[str]) -> list[int]:
        taken = {*map(self.place, others), *self.row_labels}
        return [place for place in range(len(self.names)) if place not in taken]

    def only_column(self, others: Collection[str]) -> str:
        """The column to fit when none is named: the only one with numbers, apart from `others`."""
        if not (free := self.rest(others)):
            raise DataError("The file has no column left to fit.")
        places = list(filter(self._has_numbers, free)) or free
        if len(places) > 1:
            raise DataError(self._choice(places))
        return self.names[places[0]]

    def _choice(self, places: Sequence[int]) -> str:
        return f"Choose a column with --column: {listing((repr(self.names[place]) for place in places), 30)}."

    def _advice(self, absent: str) -> str:
        return ""

    @abstractmethod
    def _has_numbers(self, place: int) -> bool:
        """Whether the column could be the one that the user means to fit."""

    @abstractmethod
    def read(self, names: Sequence[str], roles: Roles) -> Any:
        """Those columns, under the names as they were typed, as the `data` of a fit."""
