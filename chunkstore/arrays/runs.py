"""Arithmetic on runs of consecutive numbers, each given by a start and a count."""

import math

import numpy as np

from chunkstore.arrays.dtypes import raw_bytes
from chunkstore.arrays.types import Ints, Values

_LONG_RUN = 96  # from this mean length on, a slice for each run beats an index for each item


def offsets_of(counts: Ints) -> Ints:
    """Where each run starts when they are laid end to end, and then where the last one ends."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def expand(starts: Ints, counts: Ints) -> Ints:
    """Every number of every run, in order."""
    offsets = offsets_of(counts)
    numbers = np.repeat(starts - offsets[:-1], counts)
    numbers += np.arange(offsets[-1])
    return numbers


def bounds_of_equal(keys: Values) -> Ints:
    """Where each stretch of equal keys starts, and then where the last one ends."""
    if not len(keys):
        return np.zeros(1, np.int64)
    return np.concatenate([[0], np.flatnonzero(keys[1:] != keys[:-1]) + 1, [len(keys)]])


def distinct(numbers: Ints) -> Ints:
    """`np.unique`, which takes several times as long and first imports `numpy.ma`."""
    numbers = np.sort(numbers)
    return numbers[bounds_of_equal(numbers)[:-1]]


def joined_runs(starts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """The same numbers in the same order, with empty runs dropped and touching ones joined."""
    if not counts.all():
        starts, counts = starts[counts > 0], counts[counts > 0]
    stops, is_edge = starts + counts, np.ones(len(starts) + 1, bool)
    np.not_equal(starts[1:], stops[:-1], out=is_edge[1:-1])
    starts = starts[is_edge[:-1]]
    return starts, stops[is_edge[1:]] - starts


def take_runs(values: Values, starts: Ints, counts: Ints) -> Values:
    """A copy of those runs of `values`, end to end."""
    if counts.sum() <= _LONG_RUN * len(counts):
        return values.take(expand(starts, counts), axis=0)
    return np.concatenate([values[a:b] for a, b in zip(starts.tolist(), (starts + counts).tolist(), strict=True)])


def equal_runs(values: Values, starts: Ints, length: int) -> Values:
    """A copy of the `length` items from each start on, with one block copy for each. `values` is contiguous."""
    shape, item = (len(starts), length, *values.shape[1:]), values[:1].nbytes
    if not math.prod(shape):
        return np.empty(shape, values.dtype)
    runs = np.ndarray((len(values) - length + 1,), f"V{length * item}", raw_bytes(values), strides=(item,))
    return raw_bytes(runs[starts]).view(values.dtype).reshape(shape)
