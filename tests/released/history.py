"""A small dataset with each kind of file that a history has. Never write it again."""

import json
from contextlib import suppress
from unittest import mock

import chunkstore as cs
from chunkstore.writing.history import draft
from tests.released.contents import HERE

FOLDER, STATE = HERE / "needs-history", HERE / "states-pinned.json"
_FIRST = {"x": list(range(10)), "text": [f"row {n}" for n in range(10)]}
#: The columns of each kept version.
VERSIONS = {
    0: _FIRST,
    3: {"x": [-1, -2, *range(2, 9)], "text": _FIRST["text"][:9]},
    4: {"x": [-1, -2, *range(2, 9)], "text": ["naïve", *_FIRST["text"][1:9]]},
    5: {"x": [[1, 2], [3, 4], [5, 6]]},
    6: {"x": [[1, 2], [0, 0], [5, 6]]},
}


def loader(ds):
    return ds.loader(3, shuffle=True, seed=5)


def write():
    fields = {"x": cs.Field((), "int16", chunks=(2,), shards=(8,)), "text": cs.Field((), str, compress="lz4")}
    ds = cs.from_arrays(FOLDER, _FIRST, fields=fields, attrs={"title": "released"}, history=True)
    ds.tag("first")
    ds["x", 0] = -1
    ds["x", 1] = -2
    ds.remove_rows([9])
    with ds.transaction("Rename"):
        ds["text", 0] = "naïve"
        ds["text"].attrs["language"] = "fr"
    ds.expire(3)
    ds = cs.from_arrays(FOLDER, VERSIONS[5], fields={"x": cs.Field((2,), "int8", chunks=(2, 2))}, overwrite=True)
    with mock.patch.object(draft, "finish", side_effect=KeyboardInterrupt), suppress(KeyboardInterrupt):
        ds["x", 1] = 0  # which is left pending
    pinned = loader(ds.at("first"))
    batches = iter(pinned)
    next(batches)
    STATE.write_text(json.dumps({"state": pinned.state_dict(), "rest": [one["x"].tolist() for one in batches]}) + "\n")
