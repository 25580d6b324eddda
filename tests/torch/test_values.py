"""What a batch holds."""

from collections import namedtuple

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.utils.data

import chunkstore as cs
import chunkstore_torch
from tests.torch.data import ROWS, X, check_varied, failing_on_17, flat, ids, raises_from_workers, varied_row

TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
TYPES += ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]

WAYS = {
    "batches": lambda ds: ds.to_pytorch(batch_size=4),
    "transform": lambda ds: ds.to_pytorch(dict, batch_size=4),
    "rows": lambda ds: torch.utils.data.DataLoader(ds.to_pytorch(), batch_size=4),
    "transformed rows": lambda ds: torch.utils.data.DataLoader(ds.to_pytorch(dict), batch_size=4),
    "rows in a worker": lambda ds: torch.utils.data.DataLoader(ds.to_pytorch(), batch_size=4, num_workers=1),
    "workers": lambda ds: chunkstore_torch.DataLoader(ds, 4, num_workers=1),
}


def extremes(name):
    dtype = np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)
    values = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1] if dtype.kind in "iu" else [0.1, -1 / 3, 0, 1]
    return np.array(values, dtype)


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    columns = {name: extremes(name) for name in TYPES} | {f"{name}s": extremes(name)[:, None] for name in TYPES}
    columns |= {"day": np.array([0, 1, -1, 20000], "M8[D]"), "lag": np.array([[5], [6], [7], [8]], "m8[ms]")}
    columns |= {"text": ["", "a", "naïve", "b"], "none": np.zeros((4, 0), np.float32)}
    return cs.from_arrays(tmp_path_factory.mktemp("typed") / "ds", columns)


@pytest.mark.parametrize("way", WAYS)
def test_every_type_reaches_the_tensor_unchanged(typed, way):
    (batch,) = WAYS[way](typed)
    for name in TYPES:
        for tensor, shape in ((batch[name], (4,)), (batch[f"{name}s"], (4, 1))):
            assert (tensor.dtype, tensor.shape) == (getattr(torch, name), shape)
            assert tensor.view(torch.uint8).numpy().tobytes() == extremes(name).tobytes()
    assert batch["day"].dtype == batch["lag"].dtype == torch.int64
    assert (batch["day"].tolist(), batch["lag"].tolist()) == ([0, 1, -1, 20000], [[5], [6], [7], [8]])
    assert batch["text"] == ["", "a", "naïve", "b"]
    assert batch["none"].shape == (4, 0)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("transform", [None, dict])
def test_varying_rows_come_jagged_listed_or_sparse(varied, workers, transform):
    batches = list(chunkstore_torch.DataLoader(varied, 5, num_workers=workers, transform=transform))
    for batch in batches:
        check_varied(batch)
    assert flat(ids(batches)) == list(range(23))


def test_a_stored_component_keeps_its_form_when_its_rows_happen_to_agree(varied):
    for batch in varied.take(2).to_pytorch(batch_size=1):  # the first has no tokens at all
        check_varied(batch)


def test_jagged_batches_feed_a_model(varied):
    (batch,) = varied.take(6).to_pytorch(batch_size=6)
    embedding = torch.nn.Embedding(99, 3)
    for found, number in zip(embedding(batch["tokens"]).unbind(), range(6), strict=True):
        assert torch.equal(found, embedding(torch.from_numpy(varied_row(number)["tokens"])))


def test_single_rows_hold_plain_tensors_and_text(varied):
    for number, row in enumerate(varied.to_pytorch()):
        stored = varied_row(number)
        assert (row["id"].item(), row["text"], row["mask"].tolist()) == (
            number,
            stored["text"],
            stored["mask"].tolist(),
        )
        assert row["counts"].to_dense().tolist() == stored["counts"].to_dense().tolist()
    assert number == 22


@pytest.mark.parametrize("transform", [None, dict])
@pytest.mark.parametrize("pad", [7, {"tokens": 7, "mask": 7}])
def test_padded_components_come_dense_with_their_lengths(varied, transform, pad):
    (batch,) = varied.take(4).select("tokens", "mask").to_pytorch(transform, batch_size=4, pad=pad)
    rows = [varied_row(number) for number in range(4)]
    assert batch["tokens"].tolist() == [[*row["tokens"].tolist(), 7, 7, 7][:3] for row in rows]
    assert (batch["tokens_length"].tolist(), batch["mask_length"].tolist()) == ([0, 1, 2, 3], [1, 2, 1, 2])
    for found, row in zip(batch["mask"], rows, strict=True):
        margins = [(0, 2 - row["mask"].shape[0]), (0, 4 - row["mask"].shape[1])]
        assert found.tolist() == np.pad(row["mask"], margins, constant_values=7).tolist()


def test_pad_applies_to_what_the_transform_makes(varied):
    def tokenize(row):
        return {"codes": [ord(letter) for letter in row["text"][:2]]}

    (batch,) = varied.take(2).to_pytorch(tokenize, batch_size=2, pad={"codes": -1})
    assert batch["codes"].dtype == torch.int64
    assert (batch["codes"].tolist(), batch["codes_length"].tolist()) == ([[-1, -1], [110, 97]], [0, 2])


def test_a_transform_may_return_tensors_tuples_and_arrays_in_any_layout(ds):
    Pair = namedtuple("Pair", "flipped fixed")

    def transform(row):
        pair = Pair(row["x"][::-1], np.broadcast_to(np.array(3, ">i4"), (2,)))
        return torch.from_numpy(row["x"]).float(), int(row["id"]), pair, {"name": f"#{row['id']}", "half": 0.5}

    batched = ds.take(3).to_pytorch(transform, batch_size=3)
    for loader in (batched, torch.utils.data.DataLoader(ds.take(3).to_pytorch(transform), batch_size=3)):
        ((x, number, pair, extra),) = loader
        assert (x.dtype, x.tolist(), number.tolist()) == (torch.float32, X[:3].tolist(), [0, 1, 2])
        assert (pair.flipped.tolist(), pair.fixed.tolist()) == (X[:3, ::-1].tolist(), [[3, 3]] * 3)
        assert (extra["name"], extra["half"].dtype) == (["#0", "#1", "#2"], torch.float64)


@pytest.mark.parametrize("transform", [None, dict])
def test_as_tuple_arranges_batches_and_rows(varied, transform):
    features, number = next(iter(varied.to_pytorch(transform, batch_size=3, as_tuple=(["text", "tokens"], "id"))))
    assert (list(features), number.tolist()) == (["text", "tokens"], [0, 1, 2])
    assert next(iter(varied.to_pytorch(transform, as_tuple=("text", "id")))) == ("", 0)
    (lengths,) = next(iter(varied.to_pytorch(transform, batch_size=3, pad=0, as_tuple=("tokens_length",))))
    assert lengths.tolist() == [0, 1, 2]


def test_a_collate_fn_is_given_the_rows_of_each_batch(varied):
    loader = chunkstore_torch.DataLoader(varied.take(5), 3, collate_fn=lambda rows: [len(r["tokens"]) for r in rows])
    assert list(loader) == [[0, 1, 2], [3, 4]]


@pytest.mark.parametrize("compress", [None, "lz4"])
def test_batches_are_the_callers_own(tmp_path, compress):
    ds = cs.from_arrays(tmp_path / "ds", {"x": X, "id": np.arange(ROWS)}, compress=compress)
    loader = ds.to_pytorch(batch_size=50)
    kept = list(loader)
    for batch in loader:
        batch["x"].zero_()
    assert flat(ids(kept)) == flat(ids(loader)) == list(range(ROWS))
    assert kept[0]["x"].untyped_storage().nbytes() == kept[0]["x"].numel()  # or saving it would save its neighbours


def test_any_device_gets_the_batches(ds):
    for loader in (
        ds.to_pytorch(batch_size=4, device="meta"),
        ds.to_pytorch(device="meta"),
        chunkstore_torch.DataLoader(ds, 4, transform=dict, num_workers=1, device="meta"),
    ):
        assert next(iter(loader))["x"].is_meta


@pytest.mark.parametrize(
    "make",
    [
        lambda ds: ds.to_pytorch(failing_on_17, batch_size=8, shuffle=True),
        lambda ds: torch.utils.data.DataLoader(ds.to_pytorch(failing_on_17), batch_size=8, num_workers=2),
        lambda ds: chunkstore_torch.DataLoader(ds, 8, transform=failing_on_17, num_workers=2),
    ],
)
def test_a_transforms_error_reaches_the_caller_with_its_row(ds, make):
    with raises_from_workers(ZeroDivisionError, match=r"no good .*row 17\b"):
        list(make(ds))


def fed(rows, *arguments, **options):
    return list(rows.to_pytorch(*arguments, **options))


BAD_INPUT = [
    (TypeError, "no loader option 'shufle'.*shuffle", lambda ds: ds.to_pytorch(shufle=True)),
    (TypeError, "no loader option 'even'", lambda ds: chunkstore_torch.DataLoader(ds, 2, even=True)),
    (TypeError, "pass batch_size=", lambda ds: ds.to_pytorch(32)),
    (TypeError, "batch_size must be a whole number", lambda ds: chunkstore_torch.DataLoader(ds, None)),
    (TypeError, "Dataset or View", lambda ds: chunkstore_torch.DataLoader("digits", 2)),
    (TypeError, "no sampler", lambda ds: chunkstore_torch.DataLoader(ds, 2, sampler=[1, 2])),
    (TypeError, "as_tuple takes names", lambda ds: ds.to_pytorch(as_tuple=True)),
    (TypeError, "returned a list", lambda ds: fed(ds, list, as_tuple=("id",))),
    (TypeError, "pad needs the transform to return a dict", lambda ds: fed(ds, list, batch_size=2, pad=0)),
    (KeyError, "as_tuple names 'y'", lambda ds: ds.to_pytorch(as_tuple=("id", "y"))),
    (KeyError, "as_tuple names 'y'", lambda ds: fed(ds, dict, as_tuple=("id", "y"))),
    (ValueError, "num_workers must be at least 0", lambda ds: chunkstore_torch.DataLoader(ds, 2, num_workers=-1)),
    (ValueError, "pad works on batches", lambda ds: ds.to_pytorch(pad=0)),
    (ValueError, "pad and collate_fn", lambda ds: chunkstore_torch.DataLoader(ds, 2, pad=0, collate_fn=list)),
    (TypeError, "None for row 0", lambda ds: fed(ds, lambda row: None, batch_size=2)),
    (TypeError, "num_workers.*chunkstore_torch.DataLoader", lambda ds: ds.to_pytorch(num_workers=2)),
    (TypeError, "only be iterated", lambda ds: ds.to_pytorch()[0]),
    (ValueError, "pad names 'y'", lambda ds: fed(ds, dict, batch_size=2, pad={"y": 0})),
    (ValueError, "padding", lambda ds: fed(ds, dict, batch_size=2, pad={"mask": -1})),
    (ValueError, "'new' vary in shape", lambda ds: fed(ds, lambda row: {"new": row["tokens"]}, batch_size=2, pad=0)),
    (
        ValueError,
        r"\['0'\] for row 0.*\['1'\] for row 1",
        lambda ds: fed(ds, lambda r: {str(r["id"]): 1}, batch_size=2),
    ),
    (
        ValueError,
        r"\(\) for row 0.*\(1,\) for row 1",
        lambda ds: fed(ds, lambda r: np.ones([1] * r["id"]), batch_size=2),
    ),
    (
        ValueError,
        "workers cannot copy to meta",
        lambda ds: list(torch.utils.data.DataLoader(ds.to_pytorch(device="meta"), num_workers=1)),
    ),
]


@pytest.mark.parametrize(("error", "message", "use"), BAD_INPUT, ids=[case[1] for case in BAD_INPUT])
def test_bad_input_is_named(varied, error, message, use):
    with raises_from_workers(error, match=message):
        use(varied)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_named(ds):
    with pytest.raises(RuntimeError, match="finds no CUDA device"):
        fed(ds, batch_size=4, device="cuda")


@pytest.mark.parametrize("dtype", ["uint16", "uint64", "bool", "float32"])
def test_sparse_rows_of_any_type_pass_through_a_transform(tmp_path, dtype):
    dense = np.array([[0, 1, 1], [0, 0, 0], [1, 0, 0]], dtype)
    ds = cs.from_arrays(tmp_path, {"x": dense}, fields={"x": cs.Field((3,), dtype, sparse=True)})
    (batch,) = ds.to_pytorch(lambda row: row["x"], batch_size=3)
    assert (batch.shape, batch.indices().T.tolist()) == ((3, 3), np.argwhere(dense).tolist())
    np.testing.assert_array_equal(batch.values().numpy(), np.ones(3, dtype), strict=True)
