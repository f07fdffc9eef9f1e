"""Ranges of rows, each to be evaluated with its own scalars, cut into fixed blocks."""

from functools import lru_cache

import numpy as np

from thetahat.spec.types import Floats, Ints

BLOCK_ROWS = 8192


class Segments:
    """Ranges may overlap, so many parameter vectors can share the same rows.

    Per-row results are packed: the first segment's rows, then the second's. Sums are formed block by block and then
    added in order, so they do not depend on how many threads ran.
    """

    def __init__(self, starts: Ints, stops: Ints, block_rows: int = BLOCK_ROWS) -> None:
        self.starts, self.lengths = starts, stops - starts
        if starts.ndim != 1 or not len(starts) or starts.min() < 0 or self.lengths.min() < 0:
            raise ValueError("segments must be ranges of rows")
        self.count, self.reach = len(starts), int(stops.max())
        self.offsets = np.cumsum(self.lengths) - self.lengths
        self.total = int(self.offsets[-1] + self.lengths[-1])
        pieces = np.maximum(-(-self.lengths // block_rows), 1)
        self.first_blocks = np.cumsum(pieces) - pieces
        owners = np.repeat(np.arange(self.count), pieces)
        within = (np.arange(len(owners)) - self.first_blocks[owners]) * block_rows
        # One line per block: first row, number of rows, segment, packed position.
        self.blocks = np.empty((len(owners), 4), np.int64)
        self.blocks[:, 0], self.blocks[:, 1] = starts[owners] + within, self.lengths[owners] - within
        self.blocks[:, 2], self.blocks[:, 3] = owners, self.offsets[owners] + within
        np.minimum(self.blocks[:, 1], block_rows, out=self.blocks[:, 1])
        self.address = self.blocks.ctypes.data

    def add_up(self, by_block: Floats) -> Floats:
        if len(by_block) == self.count:
            return by_block
        with np.errstate(all="ignore"):
            return np.add.reduceat(by_block, self.first_blocks, axis=0)

    def rows(self) -> Ints:
        """The row at each packed position."""
        return np.arange(self.total) + np.repeat(self.starts - self.offsets, self.lengths)


@lru_cache(maxsize=256)
def _repeated(start: int, stop: int, times: int) -> Segments:
    return Segments(np.full(times, start), np.full(times, stop))


def repeated(start: int, stop: int, times: int = 1) -> Segments:
    """The same rows, `times` over."""
    return (_repeated if times <= 64 else _repeated.__wrapped__)(start, stop, times)
