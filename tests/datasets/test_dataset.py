import gc
import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import zarr

import chunkstore as cs
from chunkstore.support.extras import require
from tests.arrays.indices import assert_same

IMAGES = np.random.default_rng(0).integers(0, 256, (100, 28, 28), dtype="uint8")
LABELS = np.arange(100) % 10


@pytest.fixture
def ds(tmp_path):
    return cs.from_arrays(tmp_path / "digits", {"image": IMAGES, "label": LABELS})


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_indexing_by_name_and_across_components(ds):
    assert_same(ds["image", 5, :14], IMAGES[5, :14])
    assert_same(ds[["image", 3]], IMAGES[3])
    assert_same(ds[7]["label"], LABELS[7])
    assert_same(ds[[4, 2]]["image"], IMAGES[[4, 2]])
    assert_same(ds[LABELS == 3]["label"], LABELS[LABELS == 3])
    assert [row["label"] for row in ds] == LABELS.tolist()
    assert ([name for name, _ in ds.items()], ds.keys(), len(ds)) == (["image", "label"], ["image", "label"], 100)
    with pytest.raises(IndexError, match=r"share only the shape \(100,\)"):
        ds[0, 0]
    with pytest.raises(KeyError, match=r"'lable'.*'image', 'label'"):
        ds["lable"]


def test_the_shared_shape_and_chunk_are_the_longest_common_prefix():
    fields = {"a": cs.Field((28, 28), chunks=(10, 7, 28)), "b": cs.Field((28, 3), "uint8", chunks=(10, 14, 3))}
    ds = cs.create(cs.MemoryStorage(), fields, rows=100)
    assert (ds.shape, ds.chunk) == ((100, 28), (10,))
    assert ds.shapes == {"a": (100, 28, 28), "b": (100, 28, 3)}
    assert ds.dtype == {"a": np.float32, "b": np.uint8}
    ds[3, 4] = [1.5, 2]
    assert {name: values.tolist() for name, values in ds[3, 4].items()} == {"a": [1.5] * 28, "b": [2] * 3}


def test_a_row_with_one_bad_component_changes_none(ds):
    with pytest.raises(ValueError, match="'label'"):
        ds[0] = {"image": 0, "label": 0.5}
    for row, name in [({"image": IMAGES[0]}, "label"), ({"image": IMAGES[0, :5], "label": 1}, "image")]:
        with pytest.raises(ValueError, match=f"'{name}'"):
            ds.append(row)
    with pytest.raises(ValueError, match="'image': 2, 'label': 3"):
        ds.extend({"image": IMAGES[:2], "label": LABELS[:3]})
    assert_same(cs.open(ds.url)["image"][:], IMAGES)


@pytest.mark.parametrize("shape", [(0,), (0, 3), (5, 0), (5, 2, 0), (5,)])
def test_empty_and_scalar_shapes_store_read_and_load(shape, tmp_path):
    values = np.ones(shape, "float32")
    cs.from_arrays(tmp_path, {"x": values})
    ds = cs.open(tmp_path)
    assert_same(ds["x"][:], values)
    assert [batch["x"].shape for batch in ds.loader(8, shuffle=True)] == [shape] * bool(shape[0])
    assert (len(list(ds)), ds.verify(), zarr.open_array(tmp_path / "x").shape) == (shape[0], [], shape)


def test_any_name_stays_inside_the_folder_on_any_file_system(tmp_path):
    names = ["a/b", "x y", "größe", "..", ".", "zarr.json", "info.json", "X", "x", "/etc", "nul", "a" * 300, "\0"]
    cs.from_arrays(tmp_path / "ds", {name: np.full(3, number) for number, name in enumerate(names)})
    ds = cs.open(tmp_path / "ds")
    assert [(name, array[0]) for name, array in ds.items()] == [(name, number) for number, name in enumerate(names)]
    assert len({path.lower() for path in ds.paths.values()}) == len(names)
    assert all(path.isascii() and (tmp_path / "ds" / path).parent == tmp_path / "ds" for path in ds.paths.values())
    assert [path.name for path in tmp_path.iterdir()] == ["ds"]
    assert zarr.open_group(tmp_path / "ds")[ds.paths["größe"]][0] == 2


def test_default_chunks_are_near_128_kib_and_narrow_ones_are_short():
    ds = cs.create(cs.MemoryStorage(), {"x": cs.Field((32, 32, 3), "uint8"), "y": cs.Field((), "int64")})
    assert ds.chunks == {"x": (42, 32, 32, 3), "y": (504,)}
    assert 60 << 20 < ds.fields["x"].shards[0] * 3072 <= 64 << 20


def test_a_huge_row_is_cut_into_tiles_and_a_huge_chunk_is_refused_before_writing(tmp_path):
    ds = cs.create(tmp_path / "tiled", {"x": cs.Field((1 << 15, 1 << 15), "float32", compress="lz4")}, rows=1)
    ds["x", 0, -2:, -2:] = 7
    assert ds["x", 0, -3:, -1].tolist() == [0, 7, 7]
    with pytest.raises(ValueError, match=r"'x'.*1 GiB"):
        cs.create(tmp_path / "whole", {"x": cs.Field((1 << 31,), "uint8", chunks=(1, 1 << 31), compress="lz4")})
    assert not (tmp_path / "whole").exists()


def test_a_dataset_opens_by_path_on_a_storage_and_after_a_move(ds, tmp_path):
    shutil.move(tmp_path / "digits", tmp_path / "a" / "moved")
    storage = cs.LocalStorage(tmp_path)
    cs.Array("a/moved/label", storage)[0] = 9
    assert cs.Dataset("a/moved", storage)["label", 0] == 9


def test_reading_mode_refuses_every_write(ds):
    reader = cs.open(ds.url)
    writes = [
        lambda: reader.__setitem__(("label", 0), 1),
        lambda: reader.append(reader[0]),
        lambda: reader.resize(3),
        lambda: reader.add("z", LABELS),
        lambda: reader.drop("label"),
        lambda: reader.attrs.update(a=1),
        reader.writer,
        reader.cleanup,
    ]
    for write in writes:
        with pytest.raises(cs.ReadOnlyError, match=r"r\+"):
            write()
    with pytest.raises(ValueError, match="mode"):
        cs.open(ds.url, "w")


def test_a_missing_dataset_is_named(tmp_path):
    for action in (cs.open, cs.delete):
        with pytest.raises(FileNotFoundError, match="nowhere"):
            action(tmp_path / "nowhere")
    assert not (tmp_path / "nowhere").exists()


def test_a_dataset_is_overwritten_only_on_request_and_with_good_arguments(ds, tmp_path):
    before = files_in(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        cs.from_arrays(ds.url, {"x": LABELS})
    for arrays, options in [({"x": LABELS}, {"compress": "nope"}), ({"x": [[1], "a"]}, {}), ({"x": ds["label"]}, {})]:
        with pytest.raises(ValueError):
            cs.from_arrays(ds.url, arrays, overwrite=True, **options)
    assert files_in(tmp_path) == before
    assert cs.from_arrays(ds.url, {"x": LABELS}, overwrite=True).keys() == ["x"]
    assert sorted(path.name for path in (tmp_path / "digits").iterdir()) == ["info.json", "x", "zarr.json"]
    cs.delete(ds.url)
    assert not (tmp_path / "digits").exists()


@pytest.mark.parametrize("name", ["thesis.txt", "info.json"])
def test_a_folder_that_is_not_a_dataset_is_never_touched(name, tmp_path):
    (tmp_path / name).write_text("{}")
    for action in (cs.delete, lambda path: cs.from_arrays(path, {"x": LABELS}, overwrite=True)):
        with pytest.raises(FileExistsError, match="not a chunkstore dataset"):
            action(tmp_path)
    assert files_in(tmp_path) == {tmp_path / name: b"{}"}


def test_adding_and_dropping_leave_the_other_components_files_alone(ds, tmp_path):
    before = files_in(tmp_path / "digits" / "image")
    ds.add("weight", LABELS / 2)
    ds.add("seen", cs.Field((2,), "int8", fill=-1))
    ds.drop("label")
    with pytest.raises(ValueError, match="100 rows"):
        ds.add("short", LABELS[:5])
    again = cs.open(ds.url)
    assert (again.keys(), again["weight", 3], again["seen", 99].tolist()) == (
        ["image", "weight", "seen"],
        1.5,
        [-1, -1],
    )
    assert files_in(tmp_path / "digits" / "image") == before
    assert not (tmp_path / "digits" / "label").exists()


def test_attrs_are_stored_at_once_and_must_be_json(ds):
    ds.attrs["source"] = {"year": np.int64(1998)}
    cs.open(ds.url, "r+").attrs["other"] = 1
    ds.attrs["third"] = 3
    del ds.attrs["third"]
    with pytest.raises(ValueError, match="JSON"):
        ds.attrs["bad"] = object()
    assert cs.open(ds.url).attrs == {"source": {"year": 1998}, "other": 1}


def test_a_handle_keeps_its_length_until_it_is_refreshed(ds):
    reader = cs.open(ds.url)
    array = reader["label"]
    ds.append({"image": IMAGES[0], "label": 4})
    assert len(reader) == 100
    reader.refresh()
    assert (len(reader), array[100]) == (101, 4)


def test_a_reader_whose_data_is_gone_gets_a_conflict_and_never_other_values(ds):
    reader, loader = cs.open(ds.url, "r+"), cs.open(ds.url).loader(10)
    assert reader["label", 77] == 7
    ds.resize(50)
    ds.append({"image": IMAGES[0], "label": 4})
    for read in (lambda: reader["label", 77], lambda: list(loader), lambda: reader.__setitem__(("label", 0), 1)):
        with pytest.raises(cs.ConflictError, match="refresh"):
            read()
    assert reader["label", 3] == 3
    cs.from_arrays(ds.url, {"image": IMAGES, "label": LABELS / 1}, overwrite=True)
    with pytest.raises(cs.ConflictError, match="overwritten"):
        reader["label", 3]


def test_a_writer_commits_on_exit_and_drops_the_rest_on_an_error(ds):
    row = {"image": np.zeros((28, 28), "uint8"), "label": 0}
    with pytest.raises(KeyboardInterrupt), ds.writer() as writer:
        for label in range(3):
            row["image"][:] = row["label"] = label
            writer.append(row)
        assert len(cs.open(ds.url)) == 100
        writer.commit()
        writer.extend({"image": IMAGES, "label": LABELS})
        raise KeyboardInterrupt
    assert cs.open(ds.url)["image", 100:, 0, 0].tolist() == [0, 1, 2]


class CountingStorage(cs.MemoryStorage):
    shard_puts = 0

    def put(self, key, data, **options):
        self.shard_puts += "/c/" in key
        return super().put(key, data, **options)


def test_loops_in_a_block_write_each_shard_once():
    storage = CountingStorage()
    ds = cs.create(storage, {"x": cs.Field((), "int64", chunks=(10,), shards=(100,))})
    with ds.writer() as writer:
        for row in range(300):
            writer.append({"x": row})
    with pytest.raises(ZeroDivisionError), ds.buffered():
        for row in range(300):
            ds["x", row] = ds["x", row] + 1
        raise ZeroDivisionError
    assert storage.shard_puts == 6
    assert_same(cs.open(storage)["x"][:], np.arange(1, 301))


def test_many_small_writes_warn_once_and_name_both_blocks():
    ds = cs.create(cs.MemoryStorage(), {"x": cs.Field((), "int64")}, rows=200)
    with pytest.warns(cs.ChunkstoreWarning, match=r"writer\(\).*buffered\(\)") as caught:
        for row in range(200):
            ds["x", row] = row
    assert [warning.filename for warning in caught] == [__file__]
    assert_same(ds["x"][:], np.arange(200))


def total(ds):
    return int(ds["image"][:].sum()) + sum(len(batch["label"]) for batch in ds.loader(7))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_datasets_work_in_threads_and_other_processes(method, tmp_path):
    datasets = [
        cs.from_arrays(url, {"image": IMAGES, "label": LABELS}, compress="lz4")
        for url in (tmp_path, cs.MemoryStorage())
    ]
    datasets += [pickle.loads(pickle.dumps(datasets[0])), datasets[0].take(100)]
    with ThreadPoolExecutor(4) as threads, ProcessPoolExecutor(1, multiprocessing.get_context(method)) as processes:
        assert {*threads.map(total, datasets * 4), *processes.map(total, datasets)} == {int(IMAGES.sum()) + 100}


def test_writers_keep_unknown_keys_and_refuse_a_newer_format(ds, tmp_path):
    path = tmp_path / "digits" / "info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"history": [1]}))
    ds.resize(101)
    assert json.loads(path.read_text())["history"] == [1]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    for action in (lambda: cs.open(ds.url), lambda: ds.resize(102), lambda: ds.__setitem__(("label", 0), 1)):
        with pytest.raises(cs.FormatError, match="Upgrade"):
            action()


@pytest.mark.parametrize(
    "meddle",
    [lambda url: zarr.open_array(f"{url}/label").resize((150,)), zarr.consolidate_metadata],
    ids=["grown", "consolidated"],
)
@pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")
def test_writes_are_refused_after_another_tool_has_written(ds, meddle):
    meddle(ds.url)
    for write in (lambda: ds.resize(101), lambda: ds.__setitem__(("label", 0), 1)):
        with pytest.raises(cs.FormatError, match="nother tool"):
            write()
    assert_same(cs.open(ds.url)["label"][:], LABELS)


def test_importing_and_opening_load_no_framework_and_not_zarr(ds):
    script = f"import sys, chunkstore; chunkstore.open({ds.url!r})[0]; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in loaded
    slow = {"torch", "tensorflow", "jax", "zarr", "boto3", "pyarrow", "dask", "PIL", "rich", "multiprocessing"}
    assert not slow & set(loaded)


def test_a_missing_extra_gives_the_line_that_installs_it():
    with pytest.raises(ImportError, match=r'pip install "chunkstore\[s3\]"'):
        require("a_module_that_is_not_installed", "s3")


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="this needs Linux")
def test_overwritten_datasets_that_were_read_do_not_pile_up_on_the_disk(tmp_path):
    for number in range(4):
        gc.collect()
        assert cs.from_arrays(tmp_path, {"x": np.full(1000, number)}, overwrite=True)["x", 5] == number
    with open("/proc/self/maps") as maps:
        assert not [line for line in maps if str(tmp_path) in line and "(deleted)" in line]
