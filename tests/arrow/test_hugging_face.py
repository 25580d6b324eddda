"""Against `datasets` itself, which takes seconds to import."""

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import chunkstore as cs
from tests.arrow.tables import assert_same

pytestmark = pytest.mark.slow
PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)


@pytest.fixture(scope="module")
def datasets():
    return pytest.importorskip("datasets")


@pytest.fixture
def theirs(datasets):
    label = datasets.ClassLabel(names=["cat", "dog"])
    features = datasets.Features(
        image=datasets.Image(),
        label=label,
        tags=datasets.List(label),
        grid=datasets.Array2D((2, 2), "float32"),
        frames=datasets.Array2D((None, 2), "int16"),
        chat=datasets.List({"role": datasets.Value("string")}),
    )
    columns = {
        "image": [Image.fromarray(PIXELS), None, {"bytes": pa.py_buffer(png()).to_pybytes(), "path": "b.png"}],
        "label": [1, 0, None],
        "tags": [[0, 1], [], [1]],
        "grid": [np.eye(2)] * 3,
        "frames": [[[1, 2]], [[3, 4], [5, 6]], [[7, 8]]],
        "chat": [[{"role": "user"}], [], None],
    }
    return datasets.Dataset.from_dict(columns, features)


def png():
    Image.fromarray(PIXELS).save(stream := pa.BufferOutputStream(), "PNG")
    return stream.getvalue()


def test_a_dataset_keeps_its_meaning_by_every_way_in_and_out(datasets, theirs, place, tmp_path):
    theirs.save_to_disk(tmp_path / "saved", num_shards=2)
    datasets.load_from_disk(tmp_path / "saved").filter(lambda row: True)  # which leaves cache files in the folder
    theirs.to_parquet(tmp_path / "a.parquet")
    for number, ds in enumerate(
        [
            cs.from_arrow(place(), theirs),
            cs.from_arrow(place(), theirs.to_iterable_dataset()),
            cs.convert(tmp_path / "saved", place()),
            cs.convert(tmp_path / "a.parquet", place(), exact=True),
        ]
    ):
        assert ds.fields["label"].classes == ds.fields["tags"].classes == ["cat", "dog"]
        assert (ds.fields["grid"].shape, ds.fields["frames"].shape, ds.fields["image"].kind) == (
            (2, 2),
            (None, 2),
            "image",
        )
        assert (ds[0]["image"].tolist(), ds[1]["image"], ds[2]["image.path"]) == (PIXELS.tolist(), None, "b.png")
        assert_same(pa.table(ds), theirs.data.table, metadata=False)
        ds.export(path := tmp_path / f"{number}.parquet")
        back = datasets.Dataset.from_parquet(str(path), cache_dir=tmp_path / "cache")
        assert (back.features, back.to_dict()) == (theirs.features, theirs.to_dict())


def test_rows_come_in_the_datasets_own_order(theirs, place):
    assert cs.from_arrow(place(), theirs.select([1, 0]).with_format("numpy"))["label"][:].tolist() == [0, 1]


def test_images_that_a_dataset_points_to_are_read_in(datasets, place, tmp_path, parquet, convert):
    (tmp_path / "a.png").write_bytes(png())
    pointing = datasets.Dataset.from_dict({"image": [str(tmp_path / "a.png")]}).cast_column("image", datasets.Image())
    assert cs.from_arrow(place(), pointing)[0]["image"].tolist() == PIXELS.tolist()
    result = convert(parquet(pointing.data.table), exact=True)
    assert result["image"] == [{"bytes": None, "path": str(tmp_path / "a.png")}]
    assert result.warned("'image'", "paths")


def test_splits_are_not_joined_unasked_and_their_classes_are_matched(datasets, place, tmp_path):
    def split(*names):
        return datasets.Dataset.from_dict({"y": [0, 1]}, datasets.Features(y=datasets.ClassLabel(names=list(names))))

    splits = datasets.DatasetDict(train=split("cat", "dog"), test=split("dog", "eel"))
    splits.save_to_disk(tmp_path / "both")
    with pytest.raises(TypeError, match="splits"):
        cs.from_arrow(place(), splits)
    with pytest.raises(cs.FormatError, match="'test', 'train'"):
        cs.convert(tmp_path / "both", place())
    ds = cs.convert([tmp_path / "both/train", tmp_path / "both/test"], place())
    assert (ds.fields["y"].classes, ds["y"][:].tolist()) == (["cat", "dog", "eel"], [0, 1, 1, 2])


def test_an_iterable_with_no_features_loses_no_key(datasets, place):
    def stream(late):
        rows = [{"n": n, "meta": {"a": 1}} | (late[1] if n == late[0] else {}) for n in range(300)]
        return datasets.IterableDataset.from_generator(lambda: iter(rows))

    ds = cs.from_arrow(place(), stream((7, {"score": 1.5})))
    assert ds["score", :].tolist() == [1.5 if n == 7 else None for n in range(300)]
    for name, value in [("score", 1.5), ("meta", {"a": 1, "b": 2})]:
        with pytest.raises(cs.FormatError, match=f"do not show that '{name}' holds"):
            cs.from_arrow(place(), stream((299, {name: value})))
