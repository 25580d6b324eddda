"""Indexing, writing and damage, for every kind of component, in every place and under views."""

import re

import numpy as np
import pytest

import chunkstore as cs
from tests.crossed.model import (
    FIELDS,
    ROWS,
    chain,
    chained,
    checked,
    columns,
    epoch_of,
    flat,
    mixed,
    on_ranks,
    plain,
    row,
    unchanged,
    write,
)
from tests.crossed.places import DAMAGE, damaged_copy, our_threads
from tests.crossed.scale import SCALE, if_scaled

WRITABLE = pytest.mark.parametrize("place", ["local", if_scaled("s3")])
READABLE = pytest.mark.parametrize("place", ["zip", if_scaled("s3"), if_scaled("zip on http")])
VARYING = [name for name, field in FIELDS.items() if field.kind != "fixed"]


def row_keys(rows):
    return [np.s_[::-2], np.s_[5:5], [], [3, 1, 3], np.arange(rows) % 3 == 1, np.uint64(2)]


def keys(rows):
    paired = [np.s_[[0, 2], :, [1, 3]], np.s_[[0, 2], [1, 3]], np.s_[[0, 2], ..., [3]], np.s_[2, :, [1, 3]]]
    return [*row_keys(rows), *paired, np.s_[..., None], np.s_[np.arange(rows) < 2, None, [1, 3], ::-1]]


def rearranged(ds):
    """The same rows in the same order, through several views."""
    back = ds.take(slice(None, None, -1))
    return cs.concat([ds.take(2), back.take(np.arange(len(ds) - 2)[::-1])]).map(unchanged)


def dense(result):
    return result.to_dense() if isinstance(result, cs.Sparse) else np.asarray(result)


@READABLE
def test_an_index_reads_what_numpy_reads_however_the_rows_are_stored(tmp_path, publish, place):
    cube = np.random.default_rng(0).integers(0, 3, (100 * SCALE, 5, 4), np.uint8)
    fields = {
        "tiled": cs.Field((5, 4), "uint8", compress="zstd", chunks=(8, 2, 3), shards=(64, 4, 6)),
        "png": cs.Field((5, 4), "uint8", compress="png"),
        "sparse": cs.Field((5, 4), "uint8", sparse=True),
        "ragged": cs.Field((None, 4), "uint8", compress="lz4"),
    }
    cs.from_arrays(tmp_path / "cube", dict.fromkeys(fields, cube), fields=fields)
    ds = cs.open(publish(tmp_path / "cube", place), cache=tmp_path / "cache")
    for rows in (ds, rearranged(ds)):
        for key in keys(len(cube)):
            for name in fields:
                found, wanted = rows[name][key], cube[key]
                if name == "ragged" and not wanted.size:
                    assert len(found) == 0
                elif name == "ragged" and isinstance(key, tuple) and isinstance(key[0], int):
                    assert plain(found) == plain(cube[key[0]][key[1:]])
                else:
                    assert plain(dense(found)) == plain(wanted), (name, key)


@WRITABLE
def test_an_index_writes_what_numpy_writes(target, tmp_path):
    cube, rng = np.zeros((100 * SCALE, 5, 4), np.int32), np.random.default_rng(0)
    field = cs.Field((5, 4), "int32", compress="zstd", chunks=(8, 2, 3), shards=(64, 4, 6))
    cs.create(target, {"cube": field}, rows=len(cube))
    ds = cs.open(target, "r+", cache=tmp_path / "cache")
    for key in keys(len(cube)):
        cube[key] = ds["cube"][key] = rng.integers(99, size=cube[key].shape)
        assert plain(ds["cube"][:]) == plain(cube), key
    with ds.buffered():
        for key in keys(len(cube))[::-1]:
            cube[key] = ds["cube"][key] = rng.integers(99, size=cube[key].shape)
    assert plain(cs.open(target)["cube"][:]) == plain(cube)


@WRITABLE
def test_an_index_replaces_the_rows_that_numpy_replaces_in_every_kind(target):
    numbers = np.arange(100 * SCALE)
    ds = write(target, numbers.tolist())
    for turn, key in enumerate(row_keys(len(numbers)), 1):
        new = turn * len(numbers) + np.arange(numbers[key].size).reshape(numbers[key].shape)
        numbers[key] = new
        ds[key] = row(int(new)) if not new.ndim else columns(new.tolist()) if new.size else ds[:0]
        assert checked(ds[:]) == numbers.tolist(), key
    assert epoch_of(chain(cs.open(target))) == sorted(chained(numbers.tolist()))


@WRITABLE
def test_no_rows_pass_through_views_ranks_and_saving(target):
    ds = write(target, [])
    full = write(f"{target}-full", range(5))
    for rows in (ds, cs.concat([ds, ds]).map(unchanged), full.filter(lambda row: False), full.take(0).with_index()):
        assert checked(rows[:]) == epoch_of(rows) == epoch_of(rows, bucket_by="tokens", pad=0) == []
        assert len(rows.flatten("tokens")) == len(rows.save(f"{target}-saved", shuffle=True, overwrite=True)) == 0
    assert epoch_of(cs.concat([ds, full, ds]), 2) == list(range(5))


@READABLE
def test_rows_that_hold_nothing_store_read_and_load(tmp_path, publish, place):
    fields = {
        "none": cs.Field((0,), "float32", compress="lz4"),
        "inner": cs.Field((3, 0, 2), "int8"),
        "ragged": cs.Field((None, 2), "int32", compress="zstd"),
        "wide": cs.Field((None, 0), "int32"),
        "sparse": cs.Field((0, 4), "int32", sparse=True),
        "image": cs.Field((None, None, 3), "uint8", compress="png"),
    }
    empty = {name: np.zeros((ROWS, *field.least_shape), field.dtype) for name, field in fields.items()}
    empty |= {"wide": np.zeros((ROWS, 7, 0), "int32")}
    cs.from_arrays(tmp_path / "empty", empty | {"id": np.arange(ROWS), "void": [""] * ROWS}, fields=fields)
    ds = cs.open(publish(tmp_path / "empty", place))
    for rows, numbers in ((chain(ds), chained()), (mixed(ds).save(tmp_path / "saved", shuffle=True), range(ROWS))):
        batches = flat(on_ranks(rows, 3))
        assert sorted(flat(batch["id"].tolist() for batch in batches)) == list(numbers)
        for batch in batches:
            assert all(plain(dense(batch[name])) == plain(empty[name][batch["id"]]) for name in fields)
            assert set(batch["void"]) == {""}
    windows = flat(on_ranks(ds.select("none", "inner").windows(4, 2), 3))
    assert np.concatenate([batch["inner"] for batch in windows]).shape == ((ROWS - 2) // 2, 4, 3, 0, 2)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


LAYOUTS = {
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "Fortran": lambda array: np.array(array, order="F"),
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "read-only": read_only,
}


@pytest.mark.parametrize(
    ("layout", "place"),
    [("big-endian", "local"), if_scaled("big-endian", "s3"), *(if_scaled(one, "local") for one in list(LAYOUTS)[1:])],
)
def test_any_memory_layout_comes_back_the_same_by_every_way_of_writing(target, layout, place):
    def odd(value):
        return LAYOUTS[layout](value) if isinstance(value, np.ndarray) else value

    def odd_row(values):
        return {name: odd(value) for name, value in values.items()}

    def odd_columns(numbers):
        found = columns(numbers)
        whole = {name: odd(np.array(found[name])) for name in ("id", "x", "grid")}
        tokens, bag = cs.Ragged.from_rows(found["tokens"]), cs.Sparse.of(found["bag"])
        whole["tokens"] = cs.Ragged(odd(tokens.values), odd(tokens.offsets))
        whole["bag"] = cs.Sparse(odd(bag.indices), odd(bag.values), bag.shape)
        return {name: list(map(odd, column)) for name, column in found.items()} | whole

    part = 20 * SCALE
    ds = cs.from_rows(target, (odd_row(row(n)) for n in range(part)), fields=FIELDS)
    ds.extend(odd_columns(range(part, 2 * part)))
    with ds.writer() as writer:
        for n in range(2 * part, 3 * part):
            writer.append(odd_row(row(n)))
    ds.resize(4 * part)
    ds[3 * part :] = odd_columns(range(3 * part, 4 * part))
    view = ds.map(odd_row)
    for rows in (cs.open(target), view, view.save(f"{target}-saved", compress={"x": "lz4"})):
        assert epoch_of(rows) == list(range(4 * part))


@pytest.mark.slow
@WRITABLE
def test_rows_that_were_shrunk_away_come_back_empty_in_every_kind_and_cache(target, tmp_path):
    rows, kept = 400 * SCALE, 200 * SCALE + 3
    write(target, range(rows))
    ds, other = (cs.open(target, mode, cache=tmp_path / "cache") for mode in ("r+", "r"))
    assert checked(ds[:]) == checked(other[:]) == list(range(rows))
    ds.resize(kept)
    ds.resize(rows)
    ds.append(row(rows))
    other.refresh()
    for handle in (ds, other, rearranged(cs.open(target, cache=tmp_path / "cache"))):
        assert epoch_of(handle.take([*range(kept), rows])) == [*range(kept), rows]
        for batch in (handle[kept:rows], *flat(on_ranks(handle.take(slice(kept, rows)), 3))):
            for name, field in FIELDS.items():
                blank = {"str": "", "bytes": b""}.get(field.kind, np.zeros(field.least_shape, field.dtype))
                assert set(map(plain, batch[name])) == {plain(blank)}, name
    assert ds.verify() == []


@READABLE
def test_zero_bytes_empty_texts_and_emoji_survive_views_buckets_and_saving(stored, publish, place, tmp_path):
    texts = chain(cs.open(publish(stored, place)).select("id", "text", "blob"))
    assert epoch_of(texts.map(unchanged), bucket_by="text") == chained()
    assert epoch_of(texts.save(tmp_path / "saved", compress="zstd", shuffle=True)) == chained()


NAMES = ["a/b", "x y", "größe", "..", "zarr.json", "X", "x", "info.json", "%2F?#+&", "c/0", ".tmp-1", "/"]


@READABLE
def test_any_name_holds_any_kind_inside_the_folder_in_any_place(tmp_path, publish, place):
    names = [name * count for count in range(1, SCALE + 1) for name in NAMES]
    kinds = dict(zip(names, [*VARYING, "grid"] * len(names), strict=False)) | {"id": "id"}
    fields = {name: FIELDS[kind] for name, kind in kinds.items()}
    given = columns(range(30))
    cs.from_arrays(tmp_path / "in/named", {name: given[kind] for name, kind in kinds.items()}, fields=fields)
    assert [path.name for path in (tmp_path / "in").iterdir()] == ["named"]
    assert len({path.name.lower() for path in (tmp_path / "in/named").iterdir()}) == len(kinds) + 2
    view = chain(cs.open(publish(tmp_path / "in/named", place)))
    for rows in (view, view.save(tmp_path / "saved")):
        batches = flat(on_ranks(rows, 2))
        assert sorted(flat(batch["id"].tolist() for batch in batches)) == chained(range(30))
        for batch in batches:
            for name, kind in kinds.items():
                checked({"id": batch["id"], kind: batch[name]})


WRONG = {
    "x": np.zeros(299),
    "tokens": np.zeros((2, 2)),
    "frames": np.zeros((2, 3)),
    "text": b"bytes",
    "blob": "text",
    "image": np.zeros((4, 5, 3), np.uint8),
    "bag": cs.Sparse([[0, 0]], [1], (5, 9)),
}


@WRITABLE
def test_a_wrong_last_row_of_a_long_append_is_named_and_nothing_grows(target):
    ds, added = write(target, range(10)), 300 * SCALE
    good = columns(range(1000, 1000 + added))
    for name, wrong in WRONG.items():
        with pytest.raises(ValueError, match=f"{9 + added} of {name!r}"):
            ds.extend(good | {name: [*good[name][:-1], wrong]})
        with pytest.raises(ValueError, match=repr(name)), ds.writer() as writer:
            writer.extend({name: column[: 20 * SCALE] for name, column in good.items()})
            writer.append({other: value for other, value in row(0).items() if other != name})
        assert {shape[0] for shape in cs.open(target).shapes.values()} == {10}
    ds.extend(columns(range(10, 10 + added // 2)))
    assert epoch_of(cs.open(target)) == list(range(10 + added // 2))
    assert ds.verify() == []


@pytest.mark.parametrize(
    ("damage", "place"),
    [
        *((damage, "local") for damage in DAMAGE),
        *(if_scaled(damage, "s3") for damage in ("deleted", "cut", "flipped in a chunk")),
        *(if_scaled(*case) for case in (("emptied", "http"), ("deleted", "zip"), ("flipped in a chunk", "zip on s3"))),
    ],
)
def test_damage_to_any_array_is_named_by_indexing_and_by_the_ranks(stored, tmp_path, publish, place, damage):
    shards = damaged_copy(stored, tmp_path / "damaged", damage)
    ds = cs.open(publish(tmp_path / "damaged", place))
    for name, shard in shards.items():
        view = chain(ds.select("id", name))
        for read in (lambda name=name: ds[name][:], lambda view=view: epoch_of(view)):
            with pytest.raises(cs.CorruptionError, match=f"{name!r}.*{re.escape(shard)}"):
                read()
    problems = ds.verify()
    assert all(any(shard in problem for problem in problems) for shard in shards.values())
    assert our_threads() == []
