"""A split in which each row's part follows from its key and the seed alone. The results are frozen."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from chunkstore.arrays.noise import key_of, noise_below
from chunkstore.arrays.types import Ints, Values
from chunkstore.tables.source import Source
from chunkstore.views.curating.keys import SLAB, has_one_number, is_float, key_names, single_values
from chunkstore.views.curating.row_bytes import normalised, rows_as_bytes
from chunkstore.views.curating.splits import edges_of

_KEYED = 0x4E7ED
_HASHES = np.array(2**53)  # as many as a float can tell apart
_NULL = -0x6E756C6C6E756C6C


def rows_by_key(source: Source, fractions: Mapping[str, float], key: Any, seed: int) -> tuple[dict[str, Ints], bool]:
    """The rows of each part, and whether most rows have another key than the row before."""
    edges, hashes = edges_of(fractions), np.zeros(len(source), np.int64)
    for name in key_names(source, "key", key):
        hashes ^= _words(source, name)
        for start in range(0, len(hashes), SLAB):
            hashes[start : start + SLAB] = noise_below(key_of(seed, _KEYED), hashes[start : start + SLAB], _HASHES)
    is_scattered = bool(2 * np.count_nonzero(hashes[1:] != hashes[:-1]) > len(hashes))
    part_of = np.zeros(len(hashes), np.min_scalar_type(len(edges)))
    for edge in edges[:-1]:
        part_of += hashes >= int(edge * _HASHES)
    del hashes
    return {name: np.flatnonzero(part_of == part) for part, name in enumerate(fractions)}, is_scattered


def _words(source: Source, name: str) -> Ints:
    """A 64-bit word for each row, which depends on its value and not on the type that stores it."""
    field = source.fields[name]
    if not has_one_number(field):
        # JPEG decoders round differently, so an image counts by its file.
        return _digests(rows_as_bytes(source, name, None, _number_words, field.handler.is_media))
    words, named = np.empty(len(source), np.int64), _digests(label.encode() for label in field.classes or ())
    for rows, values, valid in single_values(source, name):
        own = _number_words(values)
        is_named = (own >= 0) & (own < len(named))
        own[is_named] = named[own[is_named]]
        words[rows] = np.where(valid, own, _NULL)
    return words


def _digests(rows: Iterable[bytes | None]) -> Ints:
    return np.fromiter((_NULL if data is None else _digest(data) for data in rows), np.int64)


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little", signed=True)


def _number_words(values: Values) -> Ints:
    """A whole number is itself, a time its nanoseconds, and any other number the bits of its float64."""
    words: Ints
    if values.dtype.kind in "mM":
        seconds = values.astype(f"{values.dtype.kind}8[s]")  # which reach further than nanoseconds do
        rest = (values - seconds.astype(values.dtype)).astype("m8[ns]")
        words = seconds.view(np.int64) * 10**9 + rest.view(np.int64)
    elif values.dtype.kind == "c":
        words = _number_words(values.real) ^ noise_below(_KEYED, _number_words(values.imag), _HASHES)
    elif is_float(values.dtype):
        floats = normalised(values).astype(np.float64)
        is_whole = (np.abs(floats) < 2**63) & (floats == np.floor(floats))
        words = np.where(is_whole, np.where(is_whole, floats, 0).astype(np.int64), floats.view(np.int64))
    else:
        words = values.astype(np.int64)
    return words
