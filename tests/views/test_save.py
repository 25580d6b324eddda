"""Writing a view out."""

import tracemalloc

import numpy as np
import pytest
import zarr

import chunkstore as cs
from chunkstore.api import saving
from tests.varying.common import assert_same, assert_same_rows, by_pillow, difference, encoded, picture


def test_a_saved_view_holds_its_rows_classes_codecs_and_attrs(ds, rows, tmp_path):
    saved = ds.take(slice(None, None, -3)).with_index().save(tmp_path)
    assert_same_rows(cs.open(tmp_path), [row | {"index": np.int64(n)} for n, row in enumerate(rows[::-3])])
    assert (saved["label"].classes, saved.compress["x"], dict(saved.attrs)) == (["a", "b", "c"], "lz4", dict(ds.attrs))
    assert_same(zarr.open_array(tmp_path / "x")[:], np.stack([row["x"] for row in rows[::-3]]))
    saved.append(rows[0] | {"index": 40})
    assert (len(saved), saved.verify()) == (41, [])


def test_compress_is_one_codec_or_a_dict(ds, rows, tmp_path):
    assert set(ds.save(tmp_path / "all", compress="zstd").compress.values()) == {"zstd"}
    some = ds.save(tmp_path / "some", compress={"text": "gzip", "x": None})
    assert {name: codec for name, codec in some.compress.items() if codec} == {"text": "gzip"}
    assert_same_rows(cs.open(tmp_path / "all"), rows)
    with pytest.raises(ValueError, match=r"compress names \['y'\]"):
        ds.save(tmp_path / "none", compress={"y": "lz4"})


def test_a_view_of_no_rows_is_saved_with_its_fields(ds, tmp_path):
    saved = ds.map(dict).filter(lambda row: False).save(tmp_path, shuffle=True)
    assert saved.shapes == {name: (0, *shape[1:]) for name, shape in ds.shapes.items()}


def test_shuffle_keeps_rows_whole_and_follows_the_seed(ds, rows, tmp_path):
    one, same, other = (ds.save(tmp_path / str(n), shuffle=True, seed=seed) for n, seed in enumerate([0, 0, 1]))
    order = one["id", :].tolist()
    assert sorted(order) == list(range(120)) != order == same["id", :].tolist() != other["id", :].tolist()
    assert_same_rows(one, [rows[n] for n in order])


def test_shuffle_mixes_data_far_larger_than_the_memory_it_uses(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_SHUFFLE_BYTES", 8 << 20)
    count = 1 << 16
    ds = cs.create(tmp_path / "sorted", {"x": cs.Field(1024, "uint8", compress="lz4")}, rows=count)
    ds.add("id", np.arange(count))
    view = ds.map(lambda batch: {"id": batch["id"]}, batched=True)
    tracemalloc.start()
    try:
        order = view.save(tmp_path / "mixed", shuffle=True)["id", :]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < count * 1024 / 2
    assert sorted(order) == list(range(count))
    assert np.mean([len(set(batch * 16 // count)) for batch in order.reshape(-1, 256)]) > 15.5


def test_random_map_is_saved_as_the_first_epoch_of_that_seed(ds, tmp_path):
    view = ds.random_map(lambda row, rng: {"y": rng.random()})
    assert_same(view.save(tmp_path, seed=4)["y", :], next(iter(view.loader(120, seed=4)))["y"])


def test_images_stay_as_they_are_unless_changed_or_given_another_codec(tmp_path):
    files = [encoded(picture(20, 20 + n, n), quality=97) for n in range(5)]
    ds = cs.from_arrays(tmp_path / "ds", {"image": files, "id": range(5)}, compress="jpeg")
    kept = cs.concat([ds, ds]).with_index().take(7).save(tmp_path / "kept", compress="zstd", shuffle=True)
    assert list(kept["image"].encoded[:]) == [files[n] for n in kept["id", :]]
    flipped = ds.map(lambda row: row | {"image": row["image"][::-1]}).save(tmp_path / "flipped")
    assert_same_rows(flipped["image"], [image[::-1] for image in ds["image"]])
    as_png = ds.save(tmp_path / "png", compress="png")
    assert as_png["image"].encoded[0].startswith(b"\x89PNG")
    assert_same_rows(as_png["image"], ds["image"])
    small = ds.resize_images("image", (16, 16))
    saved = small.save(tmp_path / "small", compress="jpeg", compresslevel=0.95)
    assert difference(by_pillow(saved["image"].encoded[3]), small["image", 3]) < 2


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_failed_save_leaves_nothing(ds, tmp_path, failure, shuffle):
    def fn(row):
        if row["index"] == 900:
            raise failure
        return row

    with pytest.raises(failure):
        cs.concat([ds] * 8).with_index().map(fn).save(tmp_path / "out", shuffle=shuffle)
    assert list(tmp_path.iterdir()) == []


def test_an_existing_dataset_needs_overwrite_and_survives_a_map_that_never_works(ds, tmp_path):
    ds.take(2).save(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        ds.save(tmp_path)
    with pytest.raises(ZeroDivisionError):
        ds.map(lambda row: 1 / 0).save(tmp_path, overwrite=True)
    assert len(cs.open(tmp_path)) == 2
    assert ds.select("id").save(tmp_path, overwrite=True).shapes == {"id": (120,)}


@pytest.mark.parametrize("target", ["data/ds", "data/ds/", "data/../data/ds", "link", "data/ds/x", "data", "URL"])
def test_a_view_cannot_be_saved_over_its_own_source(tmp_path, monkeypatch, target):
    monkeypatch.chdir(tmp_path)
    own, other = (cs.from_arrays(tmp_path / name, {"x": [1, 2]}) for name in ("data/ds", "other"))
    (tmp_path / "link").symlink_to(tmp_path / "data/ds")
    view, target = cs.concat([other, own.take(1)]).map(dict), target.replace("URL", (tmp_path / "data/ds").as_uri())
    for write in (view.save, lambda url, **options: cs.from_rows(url, view, **options)):
        with pytest.raises(ValueError, match="own source"):
            write(target, overwrite=True)
    assert cs.open(tmp_path / "data/ds")["x", :].tolist() == [1, 2]


def test_results_are_written_back_beside_their_rows(ds, tmp_path):
    ds = ds.select("id", "x").save(tmp_path)
    ds.add("mean", cs.Field(8, "float32", fill=np.nan))
    with ds.buffered():
        for batch in ds.with_index().filter(lambda row: row["id"] % 2).loader(8, shuffle=True):
            ds["mean", batch["index"]] = batch["x"].mean(axis=2)
    assert_same(ds["mean", 1::2], ds["x", 1::2].mean(axis=2))
    assert np.isnan(ds["mean", ::2]).all()
