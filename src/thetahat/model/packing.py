"""The long arrays of a saved fit as compressed bytes, which keep every digit in far less room than JSON's numbers."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

_MOST_LISTED = 10_000  # numbers in an array that stays readable


def packed(value: Any) -> Any:
    """At any depth. Each row is XORed with the one before and like bytes are gathered, so that what repeats is 0."""
    if isinstance(value, Mapping):
        return {name: packed(each) for name, each in value.items()}
    if not (isinstance(value, np.ndarray) and value.dtype == float and value.size > _MOST_LISTED):
        return value
    bits = np.array(value, "<f8", order="C").view("<u8")
    bits[1:] ^= bits[:-1].copy()
    content = zlib.compress(bits.view(np.uint8).reshape(-1, 8).T.tobytes(), 1)
    return {"shape": list(value.shape), "packed": b64encode(content).decode()}


def outline(value: Any) -> int:
    """A checksum of the keys and lengths at every depth, which any rewriting of the numbers leaves alone."""
    if isinstance(value, Mapping):
        return zlib.crc32(repr(sorted((name, outline(each)) for name, each in value.items())).encode())
    if not isinstance(value, list):
        return 0
    nested = value if value and isinstance(value[0], (list, Mapping)) else ()
    return zlib.crc32(repr([len(value), *map(outline, nested)]).encode())


def unpacked(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    if value.keys() != {"shape", "packed"} or not isinstance(value["packed"], str):
        return {name: unpacked(each) for name, each in value.items()}
    try:
        content = zlib.decompressobj().decompress(b64decode(value["packed"]), 8 * prod(value["shape"]) + 1)
    except zlib.error as error:
        raise ValueError(f"an array cannot be unpacked ({error})") from None
    bits = np.frombuffer(content, np.uint8).reshape(8, -1).T.copy().view("<u8").reshape(value["shape"])
    return np.bitwise_xor.accumulate(bits).astype("<u8").view("<f8")
