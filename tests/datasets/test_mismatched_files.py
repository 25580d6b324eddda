"""Files that are each sound, but do not belong together: outdated, swapped, or from after a shrink."""

import json
import shutil

import numpy as np
import pytest
import zarr

import chunkstore as cs
from chunkstore.arrays.shards import shard_format
from chunkstore.arrays.shards.stamp import STAMP_BYTES
from chunkstore.storage.cache import Cache
from chunkstore.tables.info import Info, new_id
from tests.durability.stores import Bucket

FIELDS = {
    "x": cs.Field((), "int64", chunks=(2,), shards=(8,)),
    "y": cs.Field((2,), "int64", chunks=(2, 1), shards=(8, 1)),
    "tokens": cs.Field((None,), "int64"),
}


def rows(numbers):
    return {"x": list(numbers), "y": [[n, -n] for n in numbers], "tokens": [[n] for n in numbers]}


def make(where, numbers):
    return cs.from_arrays(where, rows(numbers), fields=FIELDS)


def copy_json(source, copy):
    for path in source.rglob("*.json"):
        shutil.copy(path, copy / path.relative_to(source))


class FarBucket(Bucket):
    remote = True


@pytest.fixture(
    params=["disk", *(pytest.param(name, marks=pytest.mark.slow) for name in ("unmapped", "bucket")), "cached bucket"]
)
def place(request, tmp_path):
    if "bucket" not in request.param:
        return cs.LocalStorage(tmp_path, mmap=request.param == "disk")
    return FarBucket({}).with_cache(Cache(tmp_path) if "cached" in request.param else False)


@pytest.fixture
def as_first_release(monkeypatch):
    """Call it to write as release ec5748f does: with no stamps, and no record of a shrink."""
    assemble = shard_format.assemble_shard

    def begin():
        monkeypatch.setattr(shard_format, "assemble_shard", lambda *given: lambda stamp: assemble(*given)(None))
        monkeypatch.setattr(Info, "shrunk", lambda info, n: info.replace(id=new_id(), rows=dict.fromkeys(info.rows, n)))

    return begin


READS = {
    "slice": lambda ds: ds[:],
    "row": lambda ds: ds[2],
    "value": lambda ds: ds["y", 3, 0],
    "ragged": lambda ds: ds["tokens", 2],
    "inside ragged": lambda ds: ds["tokens", 2, 0],
    "view": lambda ds: list(ds.take([3, 1])),
    "lengths": lambda ds: ds.source.lengths("tokens", np.arange(4)),
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize(
    ("regrow", "is_old_writer"),
    [
        (lambda ds: ds.extend(rows([11, 12, 13])), False),
        pytest.param(lambda ds: ds.resize(4), False, marks=pytest.mark.slow),
        pytest.param(lambda ds: ds.extend(rows([11, 12, 13])), True, marks=pytest.mark.slow),
    ],
)
def test_rows_that_were_cut_off_and_written_again_are_a_conflict(place, read, regrow, is_old_writer, as_first_release):
    writer, reader = make(place, range(4)), cs.open(place)
    assert reader["x"][:].tolist() == [0, 1, 2, 3]  # which a remote reader then has at hand
    if is_old_writer:
        as_first_release()
    writer.resize(1)
    regrow(writer)
    with pytest.raises(cs.ConflictError, match="shrunk"):
        READS[read](reader)
    reader.refresh()
    assert reader["x"][:].tolist() in ([0, 11, 12, 13], [0, 0, 0, 0])
    assert reader.verify() == []


def test_rows_below_every_shrink_still_read(place):
    writer, reader = make(place, range(12)), cs.open(place)
    own_view = writer.take(12)
    for length in (7, 5, 9):
        writer.resize(length)
        writer.extend(rows(range(100, 112 - length)))
    for old in (reader, own_view):
        assert old[:5]["y"][:, 0].tolist() == [0, 1, 2, 3, 4]
        with pytest.raises(cs.ConflictError):
            old[5]


def test_a_loader_stops_mid_epoch_before_it_gives_a_row_that_it_never_had(place):
    field = cs.Field((1024,), "int64", chunks=(4, 1024), shards=(16, 1024))
    values = np.arange(1024)[:, None].repeat(1024, axis=1)
    writer = cs.from_arrays(place, {"x": values}, fields={"x": field})
    batches = iter(cs.open(place, cache=False).loader(4, buffer="256KiB"))
    seen = [next(batches)]
    writer.resize(1)
    writer.extend({"x": -values[1:]})
    with pytest.raises(cs.ConflictError):
        seen.extend(batches)
    assert np.concatenate([batch["x"][:, 0] for batch in seen]).tolist() == list(range(4 * len(seen)))


CHANGES = {
    "extend": lambda ds: ds.extend(rows([4, 5])),
    "grow": lambda ds: ds.resize(5),
    "shrink and extend": lambda ds: (ds.resize(1), ds.extend(rows([7, 8]))),
}


@pytest.mark.parametrize("change", CHANGES)
def test_shards_older_than_the_json_files_are_damage(tmp_path, change):
    source, copy = tmp_path / "source", tmp_path / "copy"
    ds = make(source, [1, 2, 3])
    early = cs.open(shutil.copytree(source, copy), "r+")
    assert early[:]["x"].tolist() == [1, 2, 3]
    CHANGES[change](ds)
    copy_json(source, copy)
    early.refresh()
    for outdated in (early, cs.open(copy, "r+")):
        for name in FIELDS:
            with pytest.raises(cs.CorruptionError, match=f"'{name}'.*older than info.json"):
                outdated[name][:]
        with pytest.raises(cs.CorruptionError):
            list(outdated.loader(2))
        with pytest.raises(cs.CorruptionError, match="older than"):
            outdated.extend(rows([9]))
        outdated["x", 0] = 5  # which does not hide it
        assert all(any(f"/{name}/" in problem for problem in outdated.verify()) for name in FIELDS)


def test_values_older_than_a_replaced_row_are_damage(tmp_path):
    ds, old = make(tmp_path, [1, 2, 3]), (tmp_path / "tokens/values/c/0").read_bytes()
    ds["tokens", 1] = [7, 8]
    (tmp_path / "tokens/values/c/0").write_bytes(old)
    with pytest.raises(cs.CorruptionError, match="older than"):
        cs.open(tmp_path)["tokens", 1]


def test_json_files_older_than_the_shards_give_the_old_rows_unless_those_were_cut_off(tmp_path):
    source, early = tmp_path / "source", tmp_path / "early"
    ds = make(source, [1, 2, 3])
    shutil.copytree(source, early)
    ds.extend(rows([4]))
    copy_json(early, shutil.copytree(source, tmp_path / "longer"))
    assert cs.open(tmp_path / "longer")["x"][:].tolist() == [1, 2, 3]
    CHANGES["shrink and extend"](ds)
    copy_json(early, source)
    with pytest.raises(cs.CorruptionError, match="after the dataset was shrunk"):
        cs.open(source)["x"][:]


@pytest.mark.parametrize(
    ("one", "other"), [("x/c/0", "x/c/1"), ("y/c/0/0", "y/c/0/1"), ("x/c/0", "y/c/0/0"), ("x/c/0", "twin/x/c/0")]
)
def test_swapped_shards_are_damage(place, one, other):
    make(place, range(16))
    twin = cs.MemoryStorage()
    make(twin, range(16))
    place.put("twin/x/c/0", twin.get("x/c/0").data)
    first, second = place.get(one).data, place.get(other).data
    place.put(one, second)
    place.put(other, first)
    ds = cs.open(place, "r+")
    for act in (lambda: ds[0], lambda: list(ds.loader(4)), lambda: ds.__setitem__((one[0], 0), 1)):
        with pytest.raises(cs.CorruptionError, match=f"{one}.*belongs"):
            act()
    assert len(ds.verify()) == (1 if "twin" in other else 2)


def test_any_flipped_bit_of_a_stamp_is_damage():
    storage = cs.MemoryStorage()
    make(storage, range(4))
    sound = storage.get("x/c/0").data
    for at in range(2 * 20, 2 * 20 + STAMP_BYTES):
        storage.put("x/c/0", sound[:at] + bytes([sound[at] ^ 4]) + sound[at + 1 :])
        with pytest.raises(cs.CorruptionError, match="stamp"):
            cs.open(storage)["x", 0]


def test_shards_with_and_without_stamps_mix(tmp_path, as_first_release, monkeypatch):
    ds = make(tmp_path, range(10))
    as_first_release()
    ds.extend(rows(range(10, 20)))
    monkeypatch.undo()
    ds["x", 9] = 9
    ds.extend(rows(range(20, 30)))
    assert cs.open(tmp_path)["x"][:].tolist() == zarr.open_array(tmp_path / "x")[:].tolist() == list(range(30))
    assert ds.verify() == []


@pytest.mark.parametrize("bit", [0, pytest.param(1, marks=pytest.mark.slow), pytest.param(3, marks=pytest.mark.slow)])
def test_no_flipped_bit_of_info_json_changes_what_is_read_unreported(bit):
    storage = cs.MemoryStorage()
    cs.from_arrays(storage, {"tokens": [[1], [2, 3], []]}, attrs={"rate": 16000})
    sound, reported = storage.get("info.json").data, 0

    def contents(ds):
        return ds.keys(), [row.tolist() for row in ds["tokens"][:]], dict(ds.attrs), ds.loader(2).state_dict()

    expected = contents(cs.open(storage))
    for at in range(len(sound)):
        storage.put("info.json", sound[:at] + bytes([sound[at] ^ 1 << bit]) + sound[at + 1 :])
        try:
            ds = cs.open(storage)
        except (cs.FormatError, FileNotFoundError):
            continue
        if problems := ds.verify():
            reported += "info.json fails its checksum" in problems[0]
        else:
            assert contents(ds) == expected, at
    assert reported > 40


def test_a_damaged_count_is_not_written_over_unless_its_checksum_is_removed(tmp_path):
    cs.from_arrays(tmp_path, {"x": [1, 2, 3]})
    info = json.loads((tmp_path / "info.json").read_text()) | {"attrs": {"by": "hand"}}
    (tmp_path / "info.json").write_text(json.dumps(info))
    with pytest.raises(cs.CorruptionError, match='remove its "checksum"'):
        cs.open(tmp_path, "r+").append({"x": 4})
    # The first release keeps the key as it is, and raises `commit`.
    (tmp_path / "info.json").write_text(json.dumps(info | {"commit": info["commit"] + 2}))
    assert cs.open(tmp_path).verify() == []
    del info["checksum"]
    (tmp_path / "info.json").write_text(json.dumps(info))
    cs.open(tmp_path, "r+").append({"x": 4})
    assert cs.open(tmp_path).verify() == []


def test_a_remote_read_asks_for_info_json_only_if_a_shard_is_newer_than_it():
    bucket = FarBucket({})
    writer = make(bucket, range(20))
    for count in (0, 1):
        reader = cs.open(bucket)
        writer.extend(rows([20] * count))
        bucket.seen.clear()
        assert reader["x"][:20].tolist() == list(range(20))
        assert bucket.seen.count(("get", "info.json")) == count
