"""Indexes that lie, with checksums that agree with them. Storage in memory lets the sanitizers see any stray read."""

import google_crc32c
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkstore as cs

NUMBERS = st.integers(-3, 3000) | st.sampled_from([-(2**63), 2**31, 2**62, 2**63 - 1])
X = np.arange(600, dtype="int32").reshape(100, 6)


def with_checksum(data):
    return data + google_crc32c.value(data).to_bytes(4, "little")


def ways_to_read(ds, **options):
    yield lambda: ds["x"][:]
    yield lambda: [ds["x", row] for row in range(100)]
    yield lambda: ds["x", np.arange(100)[::-1]][::-1]
    yield lambda: next(iter(ds.loader(100, **options)))["x"]


@settings(max_examples=80)
@given(st.sampled_from([None, "lz4", "zstd", "gzip"]), st.integers(0, 9), st.integers(0, 1), NUMBERS)
def test_a_wrong_offset_or_length_in_a_shard_is_corruption(kernel, compress, entry, column, number):
    storage = cs.MemoryStorage()
    field = cs.Field((6,), "int32", chunks=(10, 6), shards=(100, 6), compress=compress)
    cs.from_arrays(storage, {"x": X}, fields={"x": field})
    data = storage.get("x/c/0/0").data
    index = np.frombuffer(data[-164:-4], "<i8").reshape(10, 2).copy()
    sound = index.tolist()
    index[entry, column] = number
    if index[entry].tolist() not in sound:  # no reader can tell one whole chunk from another
        storage.put("x/c/0/0", data[:-164] + with_checksum(index.tobytes()))
        for read in ways_to_read(cs.open(storage)):
            with pytest.raises(cs.CorruptionError, match="'x'"):
                read()


@settings(max_examples=60)
@given(st.integers(0, 99), st.integers(0, 1), NUMBERS.filter(lambda number: not 0 <= number <= 600), st.booleans())
def test_a_row_that_points_outside_its_values_is_corruption(kernel, row, column, number, pads):
    storage = cs.MemoryStorage()
    ds = cs.from_arrays(storage, {"x": X}, fields={"x": cs.Field((None,), "int32")})
    data, size = storage.get("x/index/c/0/0").data, 16 * ds["x"].chunk[0]
    entries = np.frombuffer(data[:size], "<i8").reshape(-1, 2).copy()
    entries[row, column] = number
    storage.put("x/index/c/0/0", with_checksum(entries.tobytes()) + data[size + 4 :])
    for read in ways_to_read(cs.open(storage), pad=0 if pads else None):
        with pytest.raises(cs.CorruptionError, match=f"Row {row} of 'x'"):
            read()


def test_a_long_compressed_row_that_passes_its_checksum_but_does_not_decode_is_corruption(kernel):
    storage = cs.MemoryStorage()
    ds = cs.create(storage, {"x": cs.Field((200_000,), "uint8", compress="lz4", fill=3)}, rows=3)
    ds["x", 0] = 1
    np.testing.assert_array_equal(next(iter(ds.loader(3)))["x"], np.repeat([[1], [3], [3]], 200_000, axis=1))
    data = storage.get("x/c/0/0").data
    size = int.from_bytes(data[12:16], "little")  # of the Blosc frame
    storage.put("x/c/0/0", with_checksum(bytes(size)) + data[size + 4 :])
    with pytest.raises(cs.CorruptionError, match=r"'x'.*decompress"):
        list(cs.open(storage).loader(3))
