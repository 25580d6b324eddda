"""Arithmetic on runs of consecutive numbers, each given by a start and a count."""

import numpy as np

from chunkstore.arrays.types import Ints, Values
from chunkstore.kernel.table import ChunkTable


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
    is_edge = np.empty(len(keys) + 1, bool)
    is_edge[0] = is_edge[-1] = True
    is_edge[1:-1] = keys[1:] != keys[:-1]
    return is_edge.nonzero()[0]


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
    if values.dtype.hasobject:
        return values.take(expand(starts, counts), axis=0)
    return ChunkTable.of_array(values).take_runs(starts, counts)


def equal_runs(values: Values, starts: Ints, length: int) -> Values:
    """A copy of the `length` items from each start on."""
    out = np.empty((len(starts), length, *values.shape[1:]), values.dtype)
    ChunkTable.of_array(values).copy_runs(starts, length, np.arange(len(starts)) * length, out)
    return out
