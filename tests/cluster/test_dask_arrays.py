"""Dask arrays with no cluster."""

import numpy as np
import pytest

import chunkstore as cs
from tests.cluster.data import everything
from tests.durability.stores import Bucket

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
chunkstore_dask = pytest.importorskip("chunkstore_dask")
writing = pytest.importorskip("chunkstore_dask.writing")


@pytest.mark.parametrize("rows", [0, 9])
def test_to_dask_gives_the_values_of_each_kind_of_component_and_view(rows):
    ds = everything(cs.MemoryStorage(), 9).take(rows)
    for view in (ds, ds.save(cs.MemoryStorage()), ds.take(slice(None, None, -2))):
        for name in ("x", "label", "text", "sparse", "image"):
            wanted = np.asarray(view[name])
            for lazy in (view[name].to_dask(), view[name].to_dask(2)):
                assert (lazy.shape, lazy.dtype) == (wanted.shape, wanted.dtype)
                np.testing.assert_array_equal(lazy.compute(), wanted)


def test_to_dask_reads_nothing_until_computed_and_cuts_only_between_stored_chunks():
    x, bucket = np.arange(50 * 14).reshape(50, 14), Bucket({})
    cs.from_arrays(bucket, {"x": x}, fields={"x": cs.Field((14,), "int64", chunks=(3, 4))})
    bucket.seen.clear()
    with dask.config.set({"array.chunk-size": "500B"}):
        lazy = cs.open(bucket)["x"].to_dask()
    assert not [key for _, key in bucket.seen if "/c/" in key]
    assert min(lazy.numblocks) > 1
    assert all(size % chunk == 0 for sizes, chunk in zip(lazy.chunks, (3, 4), strict=True) for size in sizes[:-1])
    assert lazy[0, 0].compute() == 0
    assert ("get", "x/c/16/3") not in bucket.seen
    assert lazy[::-3, [5, 1]].sum().compute() == x[::-3, [5, 1]].sum()


def test_to_dask_refuses_rows_whose_shape_varies():
    with pytest.raises(ValueError, match=r"'tokens' are \(None,\)"):
        everything(cs.MemoryStorage(), 3)["tokens"].to_dask()


def test_to_dask_refuses_a_whole_dataset():
    with pytest.raises(TypeError, match="one component"):
        chunkstore_dask.to_dask(everything(cs.MemoryStorage(), 3))


def test_from_arrays_computes_each_chunk_once_and_few_at_a_time(monkeypatch):
    monkeypatch.setattr(writing, "SHARD_BYTES", 200)
    x, events = np.arange(120.0).reshape(40, 3), []
    lazy = da.from_array(x, (10, 3)).map_blocks(lambda block: events.append("computed") or block, meta=x[:0])
    columns = {"x": lazy, "sum": lazy.sum(axis=1), "label": np.arange(40)}
    ds = cs.from_arrays(cs.MemoryStorage(), columns, progress=lambda done, total: events.append(done))
    assert events == ["computed", 10, "computed", 20, "computed", 30, "computed", 40]
    for name, wanted in {"x": x, "sum": x.sum(axis=1), "label": np.arange(40)}.items():
        np.testing.assert_array_equal(ds[name][:], wanted, strict=True)


def test_text_goes_through_dask_and_back_with_each_chunk_computed_at_most_twice():
    texts, computed = ["a", "", "naïve"] * 10, []
    lazy = cs.from_arrays(cs.MemoryStorage(), {"text": texts})["text"].to_dask(10)
    lazy = lazy.map_blocks(lambda block: computed.append(None) or block, meta=np.empty(0, object))
    assert cs.from_arrays(cs.MemoryStorage(), {"text": lazy})["text"][:].tolist() == texts
    assert len(computed) <= 6


def test_from_arrays_refuses_unknown_sizes_and_its_own_source(tmp_path):
    lazy = cs.from_arrays(tmp_path / "data", {"x": np.arange(5)})["x"].to_dask()
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        cs.from_arrays(tmp_path / "new", {"x": lazy[lazy > 1]})
    with pytest.raises(ValueError, match="their own source"):
        cs.from_arrays(tmp_path / "data", {"x": lazy + 1}, overwrite=True)
    assert cs.open(tmp_path / "data")["x"][:].tolist() == [0, 1, 2, 3, 4]
