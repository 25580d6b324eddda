"""A misuse raises an error that the call's docstring lists under `Raises`."""

import inspect
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import chunkstore as cs
from chunkstore import packing, records

X = {"x": [1]}
SIZES = {"batch_size": 1, "seq_len": 1, "num_rows_per_batch": 1}

# Each gives the call and its arguments, of which a last dict holds those that go by name.
MISUSES = [
    lambda d: (cs.open, "absent", {}),
    lambda d: (cs.open, "plain", "w", {}),
    lambda d: (cs.open, "versioned", {"version": 7}),
    lambda d: (cs.create, "plain", {"x": cs.Field()}, {}),
    lambda d: (cs.create, "new", {"x": 3}, {}),
    lambda d: (cs.create, "new", {}, {}),
    lambda d: (cs.create, "new", {"x": cs.Field()}, {"attrs": {"a": object()}}),
    lambda d: (cs.from_arrays, "other", X, {"overwrite": True}),
    lambda d: (cs.from_arrays, "new", {"x": [1], "y": []}, {}),
    lambda d: (cs.from_rows, "new", [], {}),
    lambda d: (cs.from_arrow, "new", 3, {}),
    lambda d: (cs.convert, "absent.csv", "new", {}),
    lambda d: (cs.convert, "other/note.bin", "new", {}),
    lambda d: (cs.convert, "plain", "plain/inside", {}),
    lambda d: (cs.delete, "absent", {}),
    lambda d: (cs.delete, "other", {}),
    lambda d: (cs.concat, [], {}),
    lambda d: (cs.concat, [d.plain, d.versioned], {}),
    lambda d: (cs.mix, [d.plain], [0], {}),
    lambda d: (cs.Dataset, "plain", ".", {}),
    lambda d: (cs.Dataset, "absent", cs.LocalStorage("."), {}),
    lambda d: (cs.Array, "absent", cs.LocalStorage("."), {}),
    lambda d: (cs.View, d.plain, {}),
    lambda d: (cs.Loader, d.plain, 3, {}),
    lambda d: (cs.Field, "int64", {}),
    lambda d: (cs.Field, (), "float32", {"classes": ["a"]}),
    lambda d: (cs.Field().replace, {"colour": 1}),
    lambda d: (cs.Ragged, [1], {}),
    lambda d: (cs.Ragged, [1], [0, 2], {}),
    lambda d: (cs.Ragged.from_rows, [[1], [[1]]], {}),
    lambda d: (cs.Ragged.from_array, np.zeros(3), {}),
    lambda d: (cs.Ragged.concatenate, [], {}),
    lambda d: (cs.Ragged.from_rows([[1, 2]]).pad, 0, 1, {}),
    lambda d: (cs.Sparse, [5], [1], 3, {}),
    lambda d: (cs.Sparse.concatenate, [], {}),
    lambda d: (cs.Cache, "other/note.bin", {}),
    lambda d: (cs.Cache, "cache", "large", {}),
    lambda d: (cs.FsspecStorage, "unheard-of://folder", {}),
    lambda d: (cs.S3Storage, "bucket", {"colour": 1}),
    lambda d: (cs.MemoryStorage().get, "absent", {}),
    lambda d: (cs.MemoryStorage().map, "absent", {}),
    lambda d: (cs.MemoryStorage().put, "absent", b"", {"expect": "1"}),
    lambda d: (d.plain.select, "absent", {}),
    lambda d: (d.plain.select, 0, {}),
    lambda d: (d.plain.take, [9], {}),
    lambda d: (d.plain.take, [True], {}),
    lambda d: (d.plain.with_index, "x", {}),
    lambda d: (d.plain.filter, bool, {"on": "absent"}),
    lambda d: (d.plain.filter, 3, {}),
    lambda d: (d.plain.filter, bool, {"batched": True}),
    lambda d: (d.plain.split, {"a": 0.5}, {}),
    lambda d: (d.plain.split, {"a": 1}, {"group": "absent"}),
    lambda d: (d.plain.folds, 9, {}),
    lambda d: (d.plain.folds, 2, {"stratify": "absent"}),
    lambda d: (d.plain.sort, "tokens", {}),
    lambda d: (d.plain.sort, "absent", {}),
    lambda d: (d.plain.unique, "absent", {}),
    lambda d: (d.plain.join, d.plain, "x", {}),
    lambda d: (d.plain.join, d.versioned, "tokens", {}),
    lambda d: (d.plain.join, X, "x", {}),
    lambda d: (d.plain.sample, [0, 0], {}),
    lambda d: (d.plain.sample, {"balance": "absent"}),
    lambda d: (d.plain.map, 3, {}),
    lambda d: (d.plain.random_map, 3, {}),
    lambda d: (d.plain.resize_images, "x", (2, 2), {}),
    lambda d: (d.plain.resize_images, "absent", (2, 2), {}),
    lambda d: (d.plain.flatten, "x", {}),
    lambda d: (d.plain.flatten, "absent", {}),
    lambda d: (d.plain.windows, 2, {}),
    lambda d: (d.plain.patches, "absent", (1,), {}),
    lambda d: (d.plain.patches, "tokens", (1,), 2, {"stride": 1}),
    lambda d: (d.plain.clips, "tokens", 2, {}),
    lambda d: (d.plain.clips, "absent", 2, {}),
    lambda d: (d.plain.augment_images, "x", (2, 2), {}),
    lambda d: (d.plain.augment_images, "absent", (2, 2), {}),
    lambda d: (d.plain.without_constants, "absent", {}),
    lambda d: (d.plain.save, "plain", {"overwrite": True}),
    lambda d: (d.plain.save, "versioned", {}),
    lambda d: (d.plain.export, "rows.xyz", {}),
    lambda d: (d.plain.export, "other/note.bin", {"format": "jsonl"}),
    lambda d: (d.plain.loader, 0, {}),
    lambda d: (d.plain.loader, "two", {}),
    lambda d: (d.plain.loader, 1, {"bucket_by": "absent"}),
    lambda d: (d.plain.loader(1).set_epoch, -1, {}),
    lambda d: (d.plain.loader(1).load_state_dict, {}, {}),
    lambda d: (d.plain.append, X, {}),
    lambda d: (d.plain.extend, 3, {}),
    lambda d: (d.plain.extend, X, {}),
    lambda d: (d.plain.resize, -1, {}),
    lambda d: (d.plain.add, "x", [1, 2], {}),
    lambda d: (d.plain.drop, "absent", {}),
    lambda d: (d.versioned.drop, "x", {}),
    lambda d: (d.plain["x"].add_classes, [1], {}),
    lambda d: (d.plain.writer().append, X, {}),
    lambda d: (d.deleted.refresh, {}),
    lambda d: (d.reading.append, X, {}),
    lambda d: (d.reading.writer, {}),
    lambda d: (d.reading.buffered, {}),
    lambda d: (d.reading.cleanup, {}),
    lambda d: (d.reading.keep_history, {}),
    lambda d: (d.reading.tag, "a", {}),
    lambda d: (d.plain.versions, {}),
    lambda d: (d.plain.transaction, {}),
    lambda d: (d.plain.remove_rows, [0], {}),
    lambda d: (d.versioned.remove_rows, [9], {}),
    lambda d: (d.versioned.remove_rows, None, {}),
    lambda d: (d.versioned.tag, "7", {}),
    lambda d: (d.versioned.untag, "absent", {}),
    lambda d: (d.versioned.at, 7, {}),
    lambda d: (d.versioned.restore, 7, {}),
    lambda d: (d.versioned.diff, 7, {}),
    lambda d: (d.versioned.expire, "absent", {}),
    lambda d: (packing.pack_sequences, d.plain, "absent", 4, {}),
    lambda d: (packing.pack_sequences, d.plain, "tokens", 4, {"pad": 0.5}),
    lambda d: (packing.dense_batches, d.plain, SIZES),
    lambda d: (packing.dense_batches, d.plain, SIZES | {"row_id": "x", "history": "tokens"}),
    lambda d: (packing.transpose, d.plain, {}),
    lambda d: (packing.Config, SIZES | {"train_files": None}),
    lambda d: (packing.build_datasets, packing.Config(train_files="absent", **SIZES), {}),
    lambda d: (packing.build_datasets, packing.Config(train_files=d.plain, **SIZES), {}),
    lambda d: (records.read, "absent.avro", {}),
    lambda d: (records.read, "other/note.bin", {"block_length": 0}),
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("misuses"))
        Path("other").mkdir()
        Path("other/note.bin").write_bytes(bytes(range(50)))
        deleted = cs.from_arrays("deleted", X)
        cs.delete("deleted")
        yield SimpleNamespace(
            plain=cs.from_arrays("plain", {"x": [1, 2], "tokens": [[1, 2], [3]]}),
            versioned=cs.from_arrays("versioned", X, history=True),
            reading=cs.open("versioned"),
            deleted=deleted,
        )


@pytest.mark.parametrize("misuse", MISUSES, ids=lambda misuse: f"line-{misuse.__code__.co_firstlineno}")
def test_misuse_raises_a_documented_error(misuse, data):
    call, *arguments, by_name = misuse(data)
    with pytest.raises(Exception) as caught:
        result = call(*arguments, **by_name)
        if hasattr(result, "__enter__"):
            with result:
                pass
    section = inspect.getdoc(call).partition("Raises:")[2].partition("\n\n")[0]
    documented = re.findall(r"^ {4}(\w+):", section, re.MULTILINE)
    assert any(kind.__name__ in documented for kind in caught.type.__mro__), (call, caught.value, documented)
