"""Every kind of commit, each beside a model of it in plain lists. A state is (columns, attrs), or None if absent."""

import copy
import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import zarr
from zarr.buffer import default_buffer_prototype

import chunkstore as cs
from tests.durability.stores import Bucket

FIELDS = {
    "x": cs.Field((2,), "int64", chunks=(2, 2), shards=(4, 2)),
    "tokens": cs.Field((None,), "int64"),
    "sparse": cs.Field((3,), "int64", sparse=True),
}
BLANK = {"x": [0, 0], "tokens": [], "sparse": [0, 0, 0], "more": [0]}
ROWS = 5


def rows(start, stop):
    numbers = range(start, stop)
    return {
        "x": [[n, -n] for n in numbers],
        "tokens": [[n] * (n % 4) for n in numbers],
        "sparse": [[n * (n % 3 == place) for place in range(3)] for n in numbers],
    }


def make(storage, start=1, stop=1 + ROWS, **options):
    return cs.from_arrays(storage, rows(start, stop), fields=FIELDS, attrs={"from": start}, **options)


def state_of(storage):
    """All that a new reader sees. A component's attributes count among the dataset's."""
    try:
        ds = cs.open(storage)
    except FileNotFoundError:
        return None
    return columns_of(ds), {**ds.attrs, **ds["x"].attrs}


def columns_of(ds):
    def listed(column):
        return [row.tolist() for row in (column.to_dense() if isinstance(column, cs.Sparse) else column)]

    return {name: listed(column) for name, column in ds[:].items()}


def arrays_in_zarr(objects, names):
    """Each array of those components, as zarr reads it."""
    buffer = default_buffer_prototype().buffer
    store = zarr.storage.MemoryStore({key: buffer.from_bytes(data) for key, data in objects.items()})
    group, found = zarr.open_group(store, mode="r"), {}
    for name in names:
        node = group[name]
        found[name] = node[:] if isinstance(node, zarr.Array) else {part: one[:] for part, one in node.arrays()}
    return found, dict(group.attrs)


def rows_in_zarr(arrays):
    """One component's rows, as far as zarr sees all of their values."""
    if not isinstance(arrays, dict):
        return arrays.tolist()
    found = []
    for start, count in arrays["index"].tolist():
        if start + count > min(len(array) for part, array in arrays.items() if part != "index"):
            break
        row = arrays["values"][start : start + count]
        if "indices" in arrays:
            values, row = row, np.zeros(3, int)
            row[arrays["indices"][start : start + count, 0]] = values
        found.append(row.tolist())
    return found


class Commit(NamedTuple):
    """`act` takes a storage. `change` makes the same change to a state's columns and attrs, in place."""

    act: Callable
    change: Callable | None = None
    result: tuple | None = None

    def after(self, state):
        if self.change is None:
            return self.result
        state = copy.deepcopy(state)
        self.change(*state)
        return state


def on_dataset(act, change):
    return Commit(lambda storage: act(cs.open(storage, "r+")), change)


def creating(start, stop, **options):
    return Commit(lambda storage: make(storage, start, stop, **options), result=(rows(start, stop), {"from": start}))


def appending(start, stop, act=cs.Dataset.extend):
    new = rows(start, stop)

    def given(names):
        return {name: new.get(name, [[start]] * (stop - start)) for name in names}

    def change(columns, attrs):
        for name, column in given(columns).items():
            columns[name] += column

    return on_dataset(lambda ds: act(ds, given(ds.keys())), change)


def _append_one(ds, columns):
    ds.append({name: column[0] for name, column in columns.items()})


def _append_through_writer(ds, columns):
    with ds.writer() as writer:
        for row in zip(*columns.values(), strict=True):
            writer.append(dict(zip(columns, row, strict=True)))


def assigning(name, row, value):
    return on_dataset(
        lambda ds: ds.__setitem__((name, row), value), lambda columns, attrs: columns[name].__setitem__(row, value)
    )


def resizing(length):
    def change(columns, attrs):
        for name, column in columns.items():
            columns[name] = (column + [BLANK[name]] * length)[:length]

    return on_dataset(lambda ds: ds.resize(length), change)


def adding(field, value=None):
    def act(ds):
        ds.add("more", field if value is None else [np.array(value[: 1 + n % 2]) for n in range(len(ds))])

    def change(columns, attrs):
        columns["more"] = [(value or [0])[: 1 + n % 2] for n in range(len(columns["x"]))]

    return on_dataset(act, change)


def noting(owner):
    return on_dataset(lambda ds: owner(ds).attrs.update(note=1), lambda columns, attrs: attrs.update(note=1))


COMMITS = {
    "create": creating(1, 1 + ROWS),
    "overwrite": creating(20, 23, overwrite=True),
    "append": appending(7, 8, _append_one),
    "extend": appending(10, 15),
    "writer": appending(10, 15, _append_through_writer),
    "assign": assigning("x", 4, [70, 71]),
    "replace ragged": assigning("tokens", 4, [70, 71, 72, 73, 74, 75]),
    "replace sparse": assigning("sparse", 1, [70, 0, 72]),
    "grow": resizing(10),
    "shrink": resizing(3),
    "add": adding(cs.Field((1,), "int64", chunks=(2, 1), shards=(4, 1))),
    "add ragged": adding(None, [8, 9]),
    "drop": on_dataset(lambda ds: ds.drop("tokens"), lambda columns, attrs: columns.pop("tokens")),
    "attrs": noting(lambda ds: ds),
    "component attrs": noting(lambda ds: ds["x"]),
    "delete": Commit(cs.delete),
}


def starting_point(kind):
    """The files before that commit, and their state."""
    objects = {}
    if kind != "create":
        make(Bucket(objects))
    return objects, state_of(Bucket(objects))


def operations(commit, objects):
    """What an unhindered run asks of the storage."""
    bucket = Bucket(dict(objects))
    commit.act(bucket)
    return bucket.seen


def outline(objects, start):
    """What tells the outcomes of runs apart, without the random bytes that every run has of its own."""
    info = json.loads(objects.get("info.json", "{}"))
    files = sorted((key, len(data), data == start.get(key)) for key, data in objects.items() if key != "info.json")
    return str([files, *map(info.get, ("rows", "values", "attrs", "unfinished"))])


def check_files(objects):
    """The files are those of a run in which nothing went wrong: every zarr.json in step, and the shards under it."""
    info, wanted = json.loads(objects["info.json"]), {"info.json", "zarr.json"}
    assert not info["lease"]
    for name, path in info["paths"].items():
        wanted.add(f"{path}/zarr.json")
        parts = ["/index", "/values", *["/indices"] * (name == "sparse")] if name in info["values"] else [""]
        for part in parts:
            document = json.loads(objects[f"{path}{part}/zarr.json"])
            assert document["shape"][0] == info["rows" if part in ("", "/index") else "values"][name]
            grid = -(-np.array(document["shape"]) // document["chunk_grid"]["configuration"]["chunk_shape"])
            shards = ("/".join(["c", *map(str, shard)]) for shard in np.ndindex(*grid))
            wanted |= {f"{path}{part}/{key}" for key in ("zarr.json", *shards)}
    assert set(objects) == wanted
