"""Random numbers that are pure arithmetic (splitmix64), and so the same under every NumPy. The results are frozen."""

import numpy as np
from numpy.typing import NDArray

from chunkstore.arrays.types import Ints

_GOLDEN, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_MASK = 2**64 - 1
_SLAB = 1 << 15  # numbers that stay in the processor's cache through all the passes
_SHORT = 4096  # up to this length, 32-bit keys leave 20 random bits


def key_of(*parts: int) -> int:
    """One 64-bit key from any whole numbers."""
    key = 0
    for part in parts:
        key = (key + part + 1) * _GOLDEN & _MASK
        key = (key ^ key >> 30) * _FIRST & _MASK
        key = (key ^ key >> 27) * _SECOND & _MASK
        key ^= key >> 31
    return key


def noise(key: int, count: int, start: int = 0) -> NDArray[np.uint64]:
    """Numbers `start` to `start + count` of the endless stream that `key` names."""
    return _mixed(key, np.arange(start + 1, start + count + 1, dtype="<u8"))


def noise_below(key: int, places: Ints, limits: Ints) -> Ints:
    """The numbers at those positions of the stream that `key` names, each reduced to below its limit."""
    return (_mixed(key, (places + 1).astype("<u8")) % limits.astype(np.uint64)).astype(np.int64)


def _mixed(key: int, numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for at in range(0, len(numbers), _SLAB):
        slab = numbers[at : at + _SLAB]
        slab *= np.uint64(_GOLDEN)
        slab += np.uint64(key)
        slab ^= slab >> np.uint64(30)
        slab *= np.uint64(_FIRST)
        slab ^= slab >> np.uint64(27)
        slab *= np.uint64(_SECOND)
        slab ^= slab >> np.uint64(31)
    return numbers


def permutations(key: int, length: int, first: int, short: NDArray[np.bool_]) -> NDArray[np.signedinteger]:
    """Permutations of `range(length)`, numbered from `first`: one for each entry of `short`.

    Where `short` holds, the last number stays last. Each number is packed under random bits and the keys are
    sorted; no two are equal, so every sorting algorithm gives the same result.
    """
    size = 4 if length <= _SHORT else 8
    stride = -(-length * size // 8)
    dtype = np.dtype(f"<u{size}")
    keys = noise(key, len(short) * stride, first * stride).view(dtype).reshape(len(short), -1)[:, :length]
    low = dtype.type((1 << (length - 1).bit_length()) - 1)
    keys |= low
    keys[short, -1] = np.iinfo(dtype).max
    for at in range(0, length, _SLAB):
        keys[:, at : at + _SLAB] ^= low ^ np.arange(at, min(at + _SLAB, length), dtype=dtype)
    keys.sort(axis=1)
    keys &= low
    return keys.view(f"<i{size}")


def permutation(key: int, length: int) -> Ints:
    if not length:
        return np.zeros(0, np.int64)
    return np.asarray(permutations(key, length, 0, np.zeros(1, bool))[0], np.int64)
