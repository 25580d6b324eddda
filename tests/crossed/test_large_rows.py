"""Rows and batches over 2 GiB, compressed, on S3 and under views. TEST_SCALE does not make these larger."""

import zlib

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.tables import design
from tests.crossed.model import on_ranks
from tests.crossed.scale import heavy

pytestmark = heavy

SIZE = 2**31 + 2**20


@pytest.fixture(autouse=True)
def _usual_shards(monkeypatch, _small_shards_and_one_process):
    monkeypatch.setattr(design, "SHARD_BYTES", 64 << 20)


def marked():
    """Zeros, which cost no memory, with a mark in each MiB."""
    values = np.zeros(SIZE, np.uint8)
    values[2**20 - 1 :: 2**20] = np.arange(SIZE >> 20) % 255 + 1
    return values


@pytest.mark.parametrize(
    "field", [cs.Field((SIZE,), "uint8"), cs.Field((None,), "uint8"), cs.Field((), bytes)], ids=str
)
def test_one_row_over_2_gib_comes_back_whole(s3_url, field):
    values = marked()
    column = [values.tobytes()] if field.kind == "bytes" else values[None]
    cs.from_arrays(s3_url, {"x": column}, fields={"x": field}, compress="lz4")
    view = cs.open(s3_url).with_index().take([0])
    assert bytes(view["x", 0, 2**31 - 5 : 2**31 + 5]) == values[2**31 - 5 : 2**31 + 5].tobytes()
    (batch,) = view.loader(1, shuffle=True)
    assert (len(batch["x"][0]), zlib.crc32(batch["x"][0])) == (SIZE, zlib.crc32(values))


def test_a_padded_batch_over_2_gib_comes_back_whole(s3_url):
    rows = marked().reshape(-1, 2**20)
    cs.from_arrays(s3_url, {"x": rows}, fields={"x": cs.Field((None,), "uint8", compress="zstd", compresslevel=0)})
    ((batch,),) = on_ranks(cs.open(s3_url).with_index(), 1, len(rows), pad=0, buffer="256MiB")
    assert sorted(batch["index"]) == list(range(len(rows)))
    assert all(np.array_equal(found, rows[n]) for n, found in zip(batch["index"], batch["x"], strict=True))
