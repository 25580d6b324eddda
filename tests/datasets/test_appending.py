"""Long appends in small pieces, against NumPy and zarr."""

import numpy as np
import pytest
import zarr

import chunkstore as cs
from chunkstore.arrays import tail
from chunkstore.writing import appender, writer

FIELDS = {
    "narrow": cs.Field((), "datetime64[s]", chunks=(16,), shards=(640,)),
    "wide": cs.Field((5,), "int32", chunks=(7, 5), shards=(700, 10), compress="zstd"),
    "tiled": cs.Field((5,), "float32", chunks=(8, 2), shards=(256, 4)),
}


@pytest.mark.parametrize("held", [5000, 1 << 20])
def test_pieces_of_any_length_land_in_their_rows_however_little_is_held(tmp_path, monkeypatch, held):
    monkeypatch.setattr(writer, "_GATHERED_ROWS", 1)
    monkeypatch.setattr(appender, "_HELD_BYTES", held)
    monkeypatch.setattr(appender, "_LOCAL_BYTES", held)
    for name, size in {"_COPIED_PAST": 200, "_COPIED_BELOW": 1500, "_ROOM_BYTES": 2000}.items():
        monkeypatch.setattr(tail, name, size)
    rng = np.random.default_rng(0)
    edges = np.concatenate([[0], rng.integers(1, 120, 40).cumsum()])
    columns = {
        name: rng.integers(0, 1 << 20, (edges[-1], *field.shape)).astype(field.dtype) for name, field in FIELDS.items()
    }
    ds = cs.create(tmp_path / "ds", FIELDS)
    with ds.writer() as w:
        for at in range(40):
            w.extend({name: column[edges[at] : edges[at + 1]] for name, column in columns.items()})
            if at == 20:
                w.commit()
    for name, column in columns.items():
        np.testing.assert_array_equal(ds[name][:], column)
        np.testing.assert_array_equal(zarr.open_array(tmp_path / "ds" / name, mode="r")[:], column)
