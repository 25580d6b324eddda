"""Arithmetic on runs of consecutive numbers, each given by a start and a count."""

import numpy as np

from chunkstore.arrays.types import Ints, Values
from chunkstore.kernel.table import ChunkTable

_STEPS = np.arange(1 << 15)


def offsets_of(counts: Ints) -> Ints:
    """Where each run starts when they are laid end to end, and then where the last one ends."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def expand(starts: Ints, counts: Ints) -> Ints:
    """Every number of every run, in order."""
    offsets = offsets_of(counts)
    numbers = np.repeat(starts - offsets[:-1], counts)
    for at in range(0, len(numbers), len(_STEPS)):  # a long `arange` would go through main memory twice
        part = numbers[at : at + len(_STEPS)]
        part += _STEPS[: len(part)] + at
    return numbers


def bounds_of_equal(keys: Values) -> Ints:
    """The boundaries between runs of equal keys, from 0 to the number of keys."""
    is_edge = np.empty(len(keys) + 1, bool)
    is_edge[0] = is_edge[-1] = True
    is_edge[1:-1] = keys[1:] != keys[:-1]
    return is_edge.nonzero()[0]


def distinct(numbers: Ints) -> Ints:
    """`np.unique`, which takes several times as long and first imports `numpy.ma`."""
    numbers = np.sort(numbers)
    return numbers[bounds_of_equal(numbers)[:-1]]


def runs_in(numbers: Ints) -> tuple[Ints, Ints]:
    """The starts and counts that `expand` turns back into these numbers."""
    is_edge = np.ones(len(numbers) + 1, bool)
    np.not_equal(numbers[1:] - numbers[:-1], 1, out=is_edge[1:-1])
    edges = is_edge.nonzero()[0]
    return numbers[edges[:-1]], edges[1:] - edges[:-1]


def cut_runs(starts: Ints, counts: Ints, edges: Ints) -> tuple[Ints, Ints, Ints]:
    """Split non-empty runs at rising `edges`, which enclose them. Return each piece's interval, start and count."""
    stops = starts + counts
    firsts = edges.searchsorted(starts, "right") - 1
    met = edges.searchsorted(stops) - firsts
    intervals = expand(firsts, met)
    lows = np.maximum(starts.repeat(met), edges[intervals])
    return intervals, lows, np.minimum(stops.repeat(met), edges[intervals + 1]) - lows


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
