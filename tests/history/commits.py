"""Every kind of commit to a dataset with a history, and what must hold of its files after any of them is stopped."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor

import chunkstore as cs
from tests.durability import commits as plain
from tests.durability.commits import Commit, arrays_in_zarr, columns_of, on_dataset, rows, rows_in_zarr
from tests.durability.stores import Bucket

#: They make versions 1 to 4, of which 1 is tagged. Versions 0 and 2 have expired.
EARLIER = [plain.assigning("x", 0, [60, 61]), plain.assigning("x", 2, [5, 5]), plain.appending(6, 8), plain.resizing(6)]
FIRST = (rows(1, 1 + plain.ROWS), {"from": 1})
STATES = [FIRST]
for _commit in EARLIER:
    STATES.append(_commit.after(STATES[-1]))
NEWEST = len(STATES) - 1


def begin(storage):
    ds = plain.make(storage, history=True)
    for commit in EARLIER:
        commit.act(storage)
    ds.tag("early", 1)
    ds.expire(3)


def state_in(ds):
    return columns_of(ds), {**ds.attrs, **ds["x"].attrs}


def versions_in(storage, only=None):
    ds = cs.open(storage)
    return {one.version: state_in(ds.at(one.version)) for one in ds.versions() if not only or one.version in only}


def _edit(ds):
    with ds.transaction("edit"):
        ds["x", 5] = [1, 2]
        ds.resize(3)
        ds.extend(rows(30, 36))
        ds["tokens", 0] = [9, 9]
        ds["x"].attrs["note"] = 2


def _edited(columns, attrs):
    for name, new in rows(30, 36).items():
        columns[name] = columns[name][:3] + new
    columns["tokens"][0], attrs["note"] = [9, 9], 2


def _swap(ds):
    with ds.transaction():
        ds.drop("tokens")
        ds.add("tokens", [[n, n] for n in range(len(ds))])


def _removing(keep_order):
    def change(columns, attrs):
        for name, column in columns.items():
            columns[name] = [column[n] for n in ((0, 2, 3, 5) if keep_order else (0, 5, 2, 3))]

    return on_dataset(lambda ds: ds.remove_rows([1, 4], keep_order), change)


def _save_on_threads(storage):
    source = plain.make(cs.MemoryStorage(), 20, 27)
    with ThreadPoolExecutor(1) as pool:
        source.save(storage, overwrite=True, executor=pool)


def _unchanged(columns, attrs):
    pass


#: Those that make a version.
COMMITS = {name: commit for name, commit in plain.COMMITS.items() if name not in ("create", "delete")} | {
    "transaction": on_dataset(_edit, _edited),
    "remove rows": _removing(True),
    "fill gaps": _removing(False),
    "restore": Commit(lambda storage: cs.open(storage, "r+").restore(1), result=STATES[1]),
    "drop and add": on_dataset(
        _swap, lambda columns, attrs: columns.update(tokens=[[n, n] for n in range(len(columns["x"]))])
    ),
    "reshape": Commit(
        lambda storage: cs.from_arrays(storage, {"x": [7, 8], "sparse": [1, 2]}, overwrite=True),
        result=({"x": [7, 8], "sparse": [1, 2]}, {}),
    ),
    "executor": Commit(_save_on_threads, result=(rows(20, 27), {"from": 20})),
}
UPKEEP = {
    "tag": on_dataset(lambda ds: ds.tag("late"), _unchanged),
    "expire": on_dataset(lambda ds: ds.expire(99), _unchanged),
    "cleanup": on_dataset(lambda ds: ds.cleanup(), _unchanged),
}
EVERYTHING = COMMITS | UPKEEP


def starting_files():
    objects = {}
    begin(Bucket(objects))
    return objects


def check_versions(storage, kind):
    """Each kept version is whole. Returns the newest one's state."""
    found, wanted = versions_in(storage), dict(enumerate(STATES))
    wanted[NEWEST + 1] = EVERYTHING[kind].after(STATES[NEWEST])
    assert max(found) == NEWEST or (max(found) == NEWEST + 1 and kind in COMMITS)
    assert {1, NEWEST} <= found.keys() and (kind == "expire" or 3 in found)
    assert found == {version: wanted[version] for version in found}
    assert state_in(cs.open(storage)) == found[max(found)]
    return found[max(found)]


def files_of(storage):
    return {key: storage.get(key).data for key in storage.list() if not key.rpartition("/")[2].startswith(".")}


def check_zarr_sees_only_committed_rows(objects, states):
    """While a commit is being moved into place, each row is that of one of these states."""
    for name in ("x", "tokens", "sparse", "more"):
        if f"{name}/zarr.json" in objects:
            arrays = arrays_in_zarr(objects, [name])[0][name]
            if isinstance(arrays, dict) and not {"index", "values"} <= arrays.keys():
                continue  # a group whose arrays are not all described yet
            for number, row in enumerate(rows_in_zarr(arrays) if name != "sparse" or len(arrays) == 3 else ()):
                assert any([row] == columns.get(name, [])[number : number + 1] for columns, _ in states), (name, number)


def check_recovery(storage, state):
    """The next write works and loses no version, zarr then sees it, and nothing is left once all else has expired."""
    ds, (columns, attrs) = cs.open(storage, "r+"), copy.deepcopy(state)
    wanted = {1: STATES[1], ds.version: state, ds.version + 1: (columns, attrs)}
    ds["x", 0] = columns["x"][0] = columns["x"][1]
    assert versions_in(storage, wanted) == wanted
    in_zarr = arrays_in_zarr(files_of(storage), columns)[0]
    assert {name: rows_in_zarr(arrays) for name, arrays in in_zarr.items()} == columns
    for name in [name for one in ds.versions() for name in one.tags]:
        ds.untag(name)
    ds.expire(99)
    ds.cleanup()
    assert list(versions_in(storage).values()) == [(columns, attrs)]
    check_nothing_is_spare(files_of(storage))


def check_nothing_is_spare(objects):
    info = json.loads(objects["info.json"])
    assert not (info["lease"] or info["pending"] or info["retired"])
    wanted = {"info.json", "zarr.json", *(f".history/{identity}/layout.json" for identity in info["ids"].values())}
    for name, path in info["paths"].items():
        for part, document in json.loads(objects[f".history/{info['ids'][name]}/layout.json"]).items():
            root = f"{path}/{part}".rstrip("/")
            wanted.add(f"{root}/zarr.json")
            if "shape" in document:
                shard = document["chunk_grid"]["configuration"]["chunk_shape"]
                count = info["values" if part in ("values", "indices") else "rows"][name]
                separator = document["chunk_key_encoding"]["configuration"]["separator"]
                others = ["0"] * len(shard[1:])
                wanted |= {f"{root}/" + separator.join(["c", str(n), *others]) for n in range(-(-count // shard[0]))}
    assert set(objects) - {f".history/versions/{info['version']}.json"} == wanted
