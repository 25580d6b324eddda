import json

import numpy as np
import pytest

import chunkstore as cs

VALUES = np.random.default_rng(0).integers(0, 9, (100, 300))


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


HARMS = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "beheaded": lambda path: path.write_bytes(path.read_bytes()[100:]),
    "bit in a chunk": lambda path: flip(path, 50),
    "bit in the index": lambda path: flip(path, -10),
}


def make(path, compress=None):
    field = cs.Field((300,), "int64", chunks=(10, 300), shards=(40, 300), compress=compress)
    return cs.from_arrays(path, {"x": VALUES, "y": np.arange(100)}, fields={"x": field})


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize(("compress", "mmap"), [(None, True), (None, False), ("lz4", True)])
def test_a_damaged_shard_is_named_by_every_reader(harm, compress, mmap, tmp_path):
    make(tmp_path, compress)
    ds = cs.open(tmp_path, "r+", storage_options={"mmap": mmap})
    assert (ds["x"][:] == VALUES).all()
    HARMS[harm](tmp_path / "x/c/1/0")
    reads = [lambda: ds["x", 41], lambda: ds[:], lambda: list(ds), lambda: ds.__setitem__(("x", 41, 0), 1)]
    for read in [*reads, lambda: list(ds.loader(8)), lambda: list(ds.loader(8, shuffle=True))]:
        with pytest.raises(cs.CorruptionError, match=r"'x'.*rows 40 to 79.*x/c/1/0"):
            read()
    assert ["x/c/1/0" in problem for problem in ds.verify()] == [True]
    assert (ds["x", :40] == VALUES[:40]).all()
    ds["x", 40:80] = VALUES[40:80]
    assert ds.verify() == []


def test_a_write_beside_a_damaged_chunk_does_not_hide_the_damage(tmp_path):
    ds = make(tmp_path)
    flip(tmp_path / "x/c/1/0", 50)
    ds["x", 79] = 1
    with pytest.raises(cs.CorruptionError):
        ds["x", 40]


@pytest.mark.parametrize("file", ["info.json", "x/zarr.json"])
@pytest.mark.parametrize("text", ['{"format": 1, "pa', "[]", '{"format": 1}', "[" * 100_000, " " * (17 << 20)], ids=len)
def test_damaged_metadata_is_a_format_error_that_names_the_file(file, text, tmp_path):
    make(tmp_path)
    (tmp_path / file).write_text(text)
    with pytest.raises(cs.FormatError, match=file):
        cs.open(tmp_path)["x", 0]


def mutations(value):
    """The document with each value in turn replaced by one of another kind, or removed."""
    yield from (None, -1, "../x", [], 2**70)
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        changed = value.copy()
        del changed[key]
        yield changed
        for inner in mutations(value[key]):
            changed = value.copy()
            changed[key] = inner
            yield changed


@pytest.mark.parametrize("file", ["info.json", "x/zarr.json"])
def test_no_change_to_metadata_gives_wrong_rows_or_a_strange_error(file):
    storage = cs.MemoryStorage()
    make(storage, "lz4")
    refused = 0
    for document in mutations(json.loads(storage.get(file).data)):
        storage.put(file, json.dumps(document).encode())
        try:
            assert (cs.open(storage)["x", 35:45] == VALUES[35:45]).all(), document
        except (cs.FormatError, cs.CorruptionError, FileNotFoundError):
            refused += 1
    assert refused > 50


def test_a_lost_metadata_file_is_reported(tmp_path):
    make(tmp_path)
    (tmp_path / "x/zarr.json").unlink()
    assert ["x/zarr.json" in problem for problem in cs.open(tmp_path).verify()] == [True]


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_long_row_that_is_checked_as_it_is_copied_is_never_handed_out_damaged(shuffle, tmp_path):
    values = np.random.default_rng(0).integers(0, 255, (30, 140_000), "uint8")
    cs.from_arrays(tmp_path, {"x": values})
    flip(tmp_path / "x/c/0/0", 17 * 140_004 + 5)
    loader, seen = cs.open(tmp_path).with_index().loader(4, shuffle=shuffle, buffer="1MiB"), []
    for _ in range(2):  # a failed check must not count as done
        with pytest.raises(cs.CorruptionError, match=r"'x'.*fails its checksum"):
            seen.extend(loader)
    assert seen
    assert all((batch["x"] == values[batch["index"]]).all() for batch in seen)
