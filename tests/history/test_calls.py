"""What each call about versions does, costs and refuses."""

import datetime
import json
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray
import zarr

import chunkstore as cs
from tests.datasets.test_damage import mutations
from tests.datasets.test_mismatched_files import FarBucket
from tests.durability.stores import Bucket
from tests.released.contents import HERE, ROWS, row
from tests.released.test_released import assert_rows

pytestmark = pytest.mark.filterwarnings("ignore:Each small write rewrites a whole shard")
X = cs.Field((), "int64", chunks=(2,), shards=(8,))


def make(where, count=20, **options):
    columns = {"x": np.arange(count), "text": [f"row {n}" for n in range(count)]}
    return cs.from_arrays(where, columns, fields={"x": X}, **{"history": True} | options)


@pytest.fixture
def ds():
    return make(cs.MemoryStorage())


def storage_of(ds):
    return ds.source.folder.storage


def test_keeping_history_moves_no_shard_and_changes_the_format(tmp_path):
    ds = make(tmp_path, history=False)
    stale, shard = cs.open(tmp_path, "r+"), (tmp_path / "x/c/0").stat()
    assert (ds.version, json.loads((tmp_path / "info.json").read_text())["format"]) == (None, 1)
    ds.keep_history()
    ds.keep_history()
    info = json.loads((tmp_path / "info.json").read_text())
    assert (ds.version, info["format"], info["needs"], (tmp_path / "x/c/0").stat()) == (0, 2, ["history"], shard)
    stale["x", 3] = -3  # through a handle from before
    assert (stale.version, ds.at(0)["x", 3], ds.at(1)["x", 3]) == (1, 3, -3)


@pytest.mark.slow
def test_a_dataset_of_the_first_release_keeps_its_versions(tmp_path):
    ds = cs.open(shutil.copytree(HERE / "format-1", tmp_path / "copy"), "r+")
    ds.keep_history()
    ds[3] = row(4)
    ds.remove_rows([0, 40])
    cs.from_arrays(ds.url, {"number": [1]}, overwrite=True)
    assert_rows(ds.at(0), ROWS)
    ds.restore(0)
    assert_rows(cs.open(ds.url), ROWS)
    assert (ds.verify(), ds.at(2).verify(), bool(ds.diff(0))) == ([], [], False)


@pytest.mark.parametrize(
    "call",
    [
        lambda ds: ds.remove_rows([1]),
        lambda ds: ds.transaction().__enter__(),
        lambda ds: ds.versions(),
        lambda ds: ds.tag("a"),
        lambda ds: ds.untag("a"),
        lambda ds: ds.at(),
        lambda ds: ds.restore(0),
        lambda ds: ds.diff(0),
        lambda ds: ds.expire(1),
        lambda ds: cs.open(storage_of(ds), version=0),
    ],
)
def test_without_a_history_each_call_names_keep_history(call):
    ds = make(cs.MemoryStorage(), history=False)
    with pytest.raises(ValueError, match=r"keep_history\(\)"):
        call(ds)
    assert len(ds) == 20


def test_an_unknown_or_expired_version_names_those_that_are_kept(ds):
    for n in range(4):
        ds["x", 0] = n
    ds.tag("first", 1)
    assert ds.expire(3) == [0, 2]
    calls = (ds.at, ds.restore, ds.diff, lambda v: ds.tag("t", v), lambda v: cs.open(storage_of(ds), version=v))
    for version, problem in {2: "has expired", 5: "does not exist", -1: "does not exist", "x": "no tag 'x'"}.items():
        for call in calls:
            with pytest.raises(ValueError, match=rf"{problem}. It keeps versions 3 to 4, and the tags 'first' \(1\)"):
                call(version)
    for version in (1.0, True, [1]):
        with pytest.raises(TypeError, match="whole number or a tag"):
            ds.at(version)
    assert (ds.version, ds.at(np.int64(3)).version) == (4, 3)


def test_versions_have_times_messages_and_tags(ds):
    with ds.transaction("Fix row 3"):
        ds["x", 3] = 0
    ds.tag("a")
    ds.tag("b", "a")
    ds.tag("a")
    ds.remove_rows([0, 1])
    found = ds.versions()
    assert [(one.version, one.message, one.tags, one.rows) for one in found] == [
        (0, "", [], 20),
        (1, "Fix row 3", ["a", "b"], 20),
        (2, "Remove 2 rows", [], 18),
    ]
    assert found[0].time <= found[2].time <= datetime.datetime.now(datetime.UTC)
    for name, problem in {"a": "untag", "12": "not a number", "": "1 to 200"}.items():
        with pytest.raises(ValueError, match=problem):
            ds.tag(name)


def test_what_changes_nothing_makes_no_version(ds):
    ds.extend({"x": [], "text": []})
    ds.resize(20)
    ds.remove_rows([])
    ds.attrs.update({})
    ds.cleanup()
    with ds.transaction(), ds.writer():
        pass
    assert ds.version == 0
    ds.restore(0)
    assert ds.version == 1


def test_each_call_is_one_version(ds):
    ds[3] = {"x": -1, "text": "both"}
    with ds.buffered():
        for number in range(20):
            ds["x", number] = ds["x", number] + 1
            ds["text", number] = "new"
    with ds.writer() as writer:
        writer.append({"x": 1, "text": ""})
        writer.commit()
        writer.append({"x": 2, "text": ""})
    assert [(ds.at(n)["x", 3], ds.at(n)["text", 3], len(ds.at(n))) for n in range(1, ds.version + 1)] == [
        (-1, "both", 20),
        (0, "new", 20),
        (0, "new", 21),
        (0, "new", 22),
    ]


def test_a_pinned_dataset_is_read_only_and_stays_put(ds):
    pinned = ds.at()
    ds["x", 0] = 7
    ds["x"].attrs["units"] = "m"
    pinned.refresh()
    for one in (pinned, pickle.loads(pickle.dumps(pinned)), ds.at().at(0)):
        assert (one.version, one["x", 0], one["x"].attrs, "version 0" in repr(one)) == (0, 0, {}, True)
    for write in (lambda: pinned.append((1, "")), lambda: pinned.__setitem__(("x", 0), 1), lambda: pinned.tag("a")):
        with pytest.raises(cs.ReadOnlyError, match="pinned to version 0"):
            write()
    with pytest.raises(ValueError, match="only be read"):
        cs.open(storage_of(ds), "r+", version=0)


def test_classes_belong_to_their_version(tmp_path):
    ds = cs.from_arrays(tmp_path, {"y": [0]}, fields={"y": cs.Field((), "uint8", classes=["cat"])}, history=True)
    other = cs.open(tmp_path)
    assert other["y"].classes == ["cat"]
    ds["y"].add_classes(["dog"])
    other.refresh()
    assert (ds["y"].classes, other["y"].classes, ds.at(0)["y"].classes) == (["cat", "dog"], ["cat", "dog"], ["cat"])
    assert ds.diff(0).classes == {"y": (["cat"], ["cat", "dog"])}
    assert zarr.open_array(tmp_path / "y").attrs["chunkstore"]["classes"] == ["cat", "dog"]
    ds.restore(0)
    assert ds["y"].classes == ["cat"]


def test_a_class_name_is_not_stored_as_a_number_that_has_since_become_another_class(tmp_path):
    ds = cs.from_arrays(tmp_path, {"y": [0]}, fields={"y": cs.Field((), "uint8", classes=["cat"])}, history=True)
    ds["y"].add_classes(["dog"])
    other = cs.open(tmp_path, "r+")
    other.restore(0)
    other["y"].add_classes(["fox"])
    with pytest.raises(cs.ConflictError, match="other classes"):
        ds["y", 0] = "dog"


def test_a_transaction_is_seen_only_by_its_own_thread_and_others_wait_for_it(ds):
    array, entered = ds["x"], threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with ds.transaction():
            array[0] = 100
            ds.append((20, "new"))
            assert (array[0], len(ds), next(iter(ds.loader(30)))["x"].sum()) == (100, 21, 310)
            assert pool.submit(lambda: (ds["x", 0], len(ds))).result() == (0, 20)
            waiting = pool.submit(lambda: (entered.set(), ds.__setitem__(("x", 1), 200)))
            entered.wait()
            view = ds.take([0, 20])
        waiting.result()
    assert (ds.at(1)["x", :2].tolist(), ds.at(2)["x", :2].tolist()) == ([100, 1], [100, 200])
    assert view["x"][:].tolist() == [100, 20]


def test_an_exception_in_a_transaction_leaves_the_old_version_and_no_files(ds):
    before = set(storage_of(ds).list())
    with pytest.raises(KeyboardInterrupt), ds.transaction():
        ds["x", :] = 0
        ds.add("y", np.arange(20))
        ds.drop("text")
        ds.resize(3)
        view = ds.take(2)
        raise KeyboardInterrupt
    assert (ds.version, ds.keys(), ds["x"][:].tolist()) == (0, ["x", "text"], list(range(20)))
    assert set(storage_of(ds).list()) == before
    with pytest.raises(cs.ConflictError, match=r"transaction.*failed"):
        view["x"][:]


def test_a_transaction_goes_on_after_a_refused_write_but_not_after_a_partial_one(ds):
    with ds.transaction():
        ds["x", 0] = 5
        for refused in (lambda: ds.append(("five", "")), lambda: ds.add("y", [1]), lambda: ds.tag("t"), ds.cleanup):
            with pytest.raises((ValueError, TypeError)):
                refused()
        with ds.writer() as writer:
            writer.append({"x": 6, "text": ""})
    assert (ds.version, ds["x", 0], ds["x", -1], ds.keys()) == (1, 5, 6, ["x", "text"])
    with pytest.raises(ValueError, match="failed part of the way"), ds.transaction():
        with pytest.raises(ZeroDivisionError), ds.transaction():
            ds["x", 0] = 9
            raise ZeroDivisionError
        assert ds.version == 1
    assert (ds.version, ds["x", 0]) == (1, 5)


def test_row_numbers_from_before_another_handles_removal_are_refused(ds):
    stale = cs.open(storage_of(ds), "r+")
    ds.remove_rows([0])
    for call in (lambda: stale.remove_rows([5]), stale.transaction().__enter__, lambda: stale.__setitem__(("x", 5), 0)):
        with pytest.raises(cs.ConflictError, match="refresh"):
            call()
    assert ds.versions()[-1].version == 1


@pytest.mark.parametrize(
    "rows", [3, -1, [5, 5, -20], (1, 2), {7, 9}, slice(2, None, 3), range(20), np.arange(20) % 2 > 0]
)
def test_rows_are_removed_as_numpy_deletes_them(ds, rows):
    ds.remove_rows(rows)
    wanted = np.delete(np.arange(20), list(rows) if isinstance(rows, set | tuple) else rows).tolist()
    assert (ds["x"][:].tolist(), ds["text"][:].tolist()) == (wanted, [f"row {n}" for n in wanted])


@pytest.mark.parametrize("rows", [[20], [1.5], np.ones(3, bool), None, True, "x"])
def test_rows_that_are_not_there_cannot_be_removed(ds, rows):
    with pytest.raises((IndexError, TypeError)):
        ds.remove_rows(rows)
    assert (ds.version, len(ds)) == (0, 20)


def test_a_failed_overwrite_leaves_the_old_dataset_and_no_files(ds):
    def rows():
        yield from ({"x": 0.5, "more": "text"} for _ in range(3000))
        raise ZeroDivisionError

    before = set(storage_of(ds).list())
    with pytest.raises(ZeroDivisionError):
        cs.from_rows(storage_of(ds), rows(), overwrite=True)
    assert (set(storage_of(ds).list()), cs.open(storage_of(ds))["x"][:].tolist()) == (before, list(range(20)))


def test_an_overwrite_whose_types_widen_on_the_way_spares_the_old_version(ds):
    rows = [{"x": n, "text": [1, 2]} for n in range(2100)] + [{"x": None, "text": [3, None]}]
    new = cs.from_rows(storage_of(ds), rows, overwrite=True)
    for one in (new, cs.open(storage_of(ds))):
        assert (one.version, one[7], one[-1], one.verify()) == (1, rows[7], rows[-1], [])
    assert ds.at(0)[7] == {"x": 7, "text": "row 7"}


def test_a_view_can_be_saved_over_its_own_dataset(ds):
    new = ds.take([9, 2]).save(storage_of(ds), overwrite=True, progress=False)
    assert (new.version, new["text"][:].tolist(), len(new.at(0))) == (1, ["row 9", "row 2"], 20)


def test_zarr_xarray_and_tensorstore_read_the_newest_version(tmp_path):
    import tensorstore

    ds = cs.from_arrays(tmp_path, {"x": np.arange(6), "gone": np.arange(6)}, history=True)
    ds["x", 1] = 10
    ds.remove_rows([0])
    ds["x"].attrs["units"] = "m"
    assert xarray.open_zarr(tmp_path, consolidated=False)["x"].values.tolist() == [10, 2, 3, 4, 5]
    assert zarr.open_group(tmp_path, mode="r")["x"].attrs["units"] == "m"
    values = np.arange(8.0).reshape(4, 2)
    cs.from_arrays(tmp_path, {"x": values}, attrs={"new": True}, overwrite=True)
    found = xarray.open_zarr(tmp_path, consolidated=False)
    assert (list(found), found["x"].values.tolist(), found.attrs) == (["x"], values.tolist(), {"new": True})
    spec = {"driver": "zarr3", "kvstore": f"file://{tmp_path}/x"}
    assert tensorstore.open(spec).result().read().result().tolist() == values.tolist()


def test_a_changed_label_keeps_a_chunk_and_restoring_it_writes_one_shard():
    bucket = Bucket({})
    ds = cs.from_arrays(bucket, {"x": np.zeros((300, 3072), "uint8"), "label": np.arange(300)}, history=True)
    assert ds.fields["label"].shards[0] * 8 <= 1 << 20
    before = sum(map(len, bucket.objects.values()))
    ds["label", 7] = 0
    assert sum(map(len, bucket.objects.values())) - before < 20_000
    bucket.seen.clear()
    ds.restore(0)
    assert {key for call, key in bucket.seen if call == "put" and key.startswith(("x/", "label/"))} == {"label/c/0"}


def test_pinning_and_tagging_cost_the_same_however_many_versions_there_are():
    def calls_at(count):
        ds = make(bucket := FarBucket({}))
        for n in range(count):
            ds.attrs["n"] = n
        bucket.seen.clear()
        ds.tag("t", 1)
        assert cs.open(bucket, version="t")["x"][:].tolist() == list(range(20))
        return sorted(call for call, _ in bucket.seen)

    assert calls_at(2) == calls_at(12)


def test_readers_ask_for_one_more_file_for_each_later_change_until_those_are_folded():
    ds = make(bucket := FarBucket({}), count=8)
    for n in range(6):
        ds["x", n] = -1

    def files_read(**options):
        bucket.seen.clear()
        cs.open(bucket, **options)["x"][:]
        assert {call for call, _ in bucket.seen} == {"get"}
        return len({key for _, key in bucket.seen if "/c/" in key})

    assert (files_read(), files_read(version=6), files_read(version=0)) == (1, 1, 7)
    ds.tag("first", 0)
    ds.expire(6)
    assert (files_read(version=0), ds.at(0)["x"][:].tolist()) == (2, list(range(8)))


@pytest.mark.parametrize("harm", ["deleted", "flipped", "swapped"])
def test_damage_to_a_kept_file_is_named_and_spares_the_newest_version(tmp_path, harm):
    ds = make(tmp_path)
    ds["x", [0, 9]] = -1
    [kept], [other] = (list(tmp_path.glob(f".history/*/c/{n}.1")) for n in (0, 1))
    data = other.read_bytes() if harm == "swapped" else bytes([kept.read_bytes()[0] ^ 1]) + kept.read_bytes()[1:]
    kept.unlink() if harm == "deleted" else kept.write_bytes(data)
    with pytest.raises(cs.CorruptionError, match="'x' is damaged in rows 0 to 7"):
        ds.at(0)["x", 0]
    assert (len(ds.at(0).verify()), ds.verify(), ds.at(0)["x", 9]) == (1, [], 9)


def test_a_damaged_record_is_named(tmp_path):
    ds = make(tmp_path)
    ds.append((1, ""))
    record = tmp_path / ".history/versions/0.json"
    record.write_text(record.read_text().replace(": 20", ": 19"))
    with pytest.raises(cs.CorruptionError, match=r"0\.json fails its checksum"):
        ds.at(0)
    assert ds.expire(1) == [0]


def test_a_copy_without_the_hidden_folder_still_reads_its_newest_version(tmp_path):
    make(tmp_path)["x", 0] = 5
    shutil.rmtree(tmp_path / ".history")
    assert cs.open(tmp_path)[0] == {"x": 5, "text": "row 0"}
    with pytest.raises(cs.CorruptionError, match="is missing"):
        cs.open(tmp_path, version=0)


def test_delete_removes_the_history_and_leaves_an_editors_folder_of_that_name(tmp_path):
    ds = make(tmp_path)
    (tmp_path / ".history/notes_20240101.md").write_text("mine")
    pinned = ds.at()
    ds["x", 0] = 1
    ds.drop("text")
    ds.cleanup()
    cs.delete(tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == [".history", "notes_20240101.md"]
    shutil.rmtree(tmp_path / ".history")
    make(tmp_path)
    with pytest.raises(cs.ConflictError, match="deleted, with its versions"):
        pinned["x", 0]


def test_a_pinned_loaders_state_names_its_version(ds):
    ds["x", 0] = 5
    loader = ds.at(0).loader(4, shuffle=True)
    batches = iter(loader)
    next(batches)
    state = json.loads(json.dumps(loader.state_dict()))
    rest = [batch["x"].tolist() for batch in batches]
    ds.remove_rows([1])
    for other in (ds, ds.at(1), ds.at(2)):
        with pytest.raises(ValueError, match="version=0"):
            other.loader(4, shuffle=True).load_state_dict(state)
    resumed = ds.at(0).loader(4, shuffle=True)
    resumed.load_state_dict(state)
    assert [batch["x"].tolist() for batch in resumed] == rest
    assert "versions" not in ds.loader(4).state_dict()
    with pytest.raises(ValueError, match="damaged"):
        resumed.load_state_dict(state | {"versions": ["0"]})


@pytest.mark.slow
@pytest.mark.parametrize("file", ["info.json", ".history/versions/1.json", "layout.json"])
def test_no_change_to_a_historys_metadata_gives_wrong_rows_unreported_or_a_strange_error(file):
    ds = cs.from_arrays(storage := cs.MemoryStorage(), {"x": np.arange(4), "y": np.arange(4)}, history=True)
    ds["x", 0] = 9
    ds.tag("one")
    with ds.transaction():
        ds.drop("y")
        ds["x", 1] = 9
    key, refused = f".history/{ds.source.info.ids['x']}/{file}" if file == "layout.json" else file, 0
    for document in mutations(json.loads(storage.get(key).data)):
        storage.put(key, json.dumps(document).encode())
        try:
            old = cs.open(storage, version=1)
            found = old["x"][:].tolist(), old.diff(0).rows["x"].tolist(), len(old.versions())
            assert found == ([9, 1, 2, 3], [0], 3) or old.verify(), document
        except (cs.ChunkstoreError, FileNotFoundError):
            refused += 1
        except ValueError as error:  # with no format, it names another writer's arrays
            assert "format" not in document, error
    assert refused > 50
