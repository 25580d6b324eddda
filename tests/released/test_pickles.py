"""Values that version 0.1 pickled, when their classes were in other modules."""

import pickle

import chunkstore as cs
from tests.released.contents import HERE


def test_fields_and_columns_load_and_work(tmp_path):
    saved = pickle.loads((HERE / "values-1.pickle").read_bytes())
    assert saved["fields"] == [
        cs.Field((3,), "int16", fill=7, chunks=(4, 3), dims=("rgb",)),
        cs.Field((None,), "uint8", classes=["a", "b"]),
        cs.Field((), str, compress="zstd"),
        cs.Field((), bytes),
        cs.Field((None, None, 3), "uint8", compress="png"),
        cs.Field((9,), "float32", sparse=True),
    ]
    assert [field.kind for field in saved["fields"]] == ["fixed", "ragged", "str", "bytes", "image", "sparse"]
    ds = cs.create(tmp_path / "ds", {field.kind: field.replace() for field in saved["fields"]}, rows=1)
    assert ds["fixed", 0].tolist() == [7, 7, 7]
    assert (type(saved["ragged"]), saved["ragged"].tolist()) == (cs.Ragged, [[1, 2], [3]])
    assert (type(saved["sparse"]), saved["sparse"].to_dense().tolist()) == (cs.Sparse, [0, 0, 1.5, 0])
