"""from_rows, and the Fields that are learnt from values."""

import datetime

import numpy as np
import pytest
from PIL import Image

import chunkstore as cs
from chunkstore import Field
from tests.varying.common import assert_same, assert_same_rows, by_pillow, encoded, picture

NOON = datetime.datetime(2020, 1, 2, 12)


@pytest.mark.parametrize(
    ("values", "field"),
    [
        ([1, 2], Field((), "int64")),
        ([1, 2.5], Field((), "float64")),
        ([True, False], Field((), bool)),
        ([np.float32(1), np.float32(2)], Field((), "float32")),
        ([[1, 2], (3, 4)], Field((2,), "int64")),
        ([[], [1, 2], [3, 4]], Field((None,), "int64")),
        ([np.array([]), np.int32([1])], Field((None,), "int32")),
        ([[], []], Field((None,), "float64")),
        ([[[1, 2]], [], [[1, 2]]], Field((None, 2), "int64")),
        ([np.zeros((2, 3), "u1"), np.ones((2, 4), "u1")], Field((2, None), "uint8")),
        (["a", ""], Field((), str)),
        ([b"a\0", bytearray(b"b")], Field((), bytes)),
        ([NOON, NOON], Field((), "datetime64[us]")),
        ([NOON.date()], Field((), "datetime64[D]")),
        ([NOON - datetime.datetime.min], Field((), "timedelta64[us]")),
    ],
    ids=repr,
)
def test_the_field_fits_the_values(values, field):
    by_rows = cs.from_rows("memory://rows", ({"x": value} for value in values), overwrite=True)
    for ds in (by_rows, cs.from_arrays("memory://lists", {"x": values}, overwrite=True)):
        assert (ds.fields["x"].shape, ds.dtype["x"]) == (field.shape, field.dtype)
        plain = [value if isinstance(value, str | bytes) else value.tolist() for value in ds["x"]]
        assert plain == [
            value if isinstance(value, str | bytes | bytearray) else np.array(value).tolist() for value in values
        ]


def test_integers_past_int64_are_exact_or_refused(tmp_path):
    big = 2**63 + 1
    ds = cs.from_rows(tmp_path / "ds", [{"hash": 1, "many": [1, big]}, {"hash": big, "many": [2]}])
    assert (ds["hash", :].tolist(), ds["many", :].tolist()) == ([1, big], [[1, big], [2]])
    for values in ([-1, big], [[-1, big]], [2**64]):
        with pytest.raises(ValueError, match="'x'"):
            cs.from_arrays(tmp_path / "bad", {"x": values})


def test_a_generator_may_fill_the_same_memory_for_every_row(tmp_path):
    def rows():
        row = {"array": np.zeros(2), "list": [0], "nested": [[0]], "sparse": cs.Sparse([1], [0], 3)}
        for n in range(1100):
            row["array"][:] = row["list"][0] = row["nested"][0][0] = row["sparse"].values[0] = n
            yield row

    batch = cs.from_rows(tmp_path, rows())[:]
    for values in (batch["array"][:, 1], batch["list"][:, 0], batch["nested"][:, 0, 0], batch["sparse"].values):
        assert values.tolist() == list(range(1100))


def test_nested_dicts_are_flattened_and_times_become_utc(tmp_path):
    when = NOON.replace(tzinfo=datetime.timezone(datetime.timedelta(hours=2)))
    ds = cs.from_rows(tmp_path, [{"a": {"b": 1, "c": {"d": "x"}}, "when": when}])
    assert ds[0] == {"a.b": 1, "a.c.d": "x", "when": np.datetime64("2020-01-02T10")}


def test_fields_settle_what_the_first_rows_cannot_show(tmp_path):
    rows = [{"x": [1, 2], "y": "cat"}] * 1500 + [{"x": [3], "y": "dog"}]
    with pytest.raises(ValueError, match=r"Row 1500 of 'x'.*None for each axis"):
        cs.from_rows(tmp_path / "ds", rows)
    fields = {"x": Field((None,), "int8"), "y": Field((), "uint8", classes=["cat", "dog"])}
    assert_same(cs.from_rows(tmp_path / "ds", rows, fields=fields)[-1], {"x": np.int8([3]), "y": np.uint8(1)})
    assert cs.from_rows(tmp_path / "none", [], fields=fields).shapes == {"x": (0, None), "y": (0,)}


@pytest.mark.parametrize(
    ("rows", "error", "words"),
    [
        ([], ValueError, "no rows"),
        ({"x": [1]}, TypeError, "from_arrays"),
        ([(1, 2)], TypeError, "row 0 is"),
        ([{"x": 1}, {"x": None}, {"x": object()}], ValueError, "Row 2 of 'x' is <object"),
        ([{"x": 1}, {"x": []}], ValueError, "Row 1 of 'x'"),
        ([{"x": "a"}, {"x": 1}], ValueError, "Row 1 of 'x'"),
        ([{"x": [1]}, {"x": [[1]]}], ValueError, "Row 1 of 'x'.*number of axes"),
        ([{"x": ["a", b"b"]}], ValueError, "Row 0 of 'x' has the bytes"),
        ([{"x": 1}] * 1024 + [{"x": 1.5}], ValueError, "row 1024 of the component 'x'"),
        ([{"a": {"b": 1}, "a.b": 2}], ValueError, "'a.b' twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_rows_are_named_and_leave_nothing(tmp_path, rows, error, words):
    with pytest.raises(error, match=words):
        cs.from_rows(tmp_path / "ds", rows)
    assert not (tmp_path / "ds").exists()


@pytest.mark.parametrize(
    ("modes", "kept"), [("L L", "L"), ("RGBA RGBA", "RGBA"), ("P P", "RGB"), ("L CMYK RGB", "RGB")]
)
def test_pillow_images_keep_one_plain_mode_or_become_rgb(tmp_path, modes, kept):
    pictures = [Image.fromarray(picture(5, 6, n)).convert(mode) for n, mode in enumerate(modes.split())]
    ds = cs.from_rows(tmp_path, ({"image": one} for one in pictures))
    assert_same(ds["image", :], np.stack([one.convert(kept) for one in pictures]))


@pytest.mark.slow
@pytest.mark.parametrize("form", ["plain", "numpy", "streaming"])
def test_a_hugging_face_dataset_keeps_its_types_classes_and_image_files(tmp_path, form):
    import datasets

    files = [encoded(picture(9, 12)), encoded(picture(7, 7)[..., 0]), encoded(picture(8, 5), "PNG")]
    (tmp_path / "0.jpg").write_bytes(files[0])
    features = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=["cat", "dog"]),
        "tokens": datasets.List(datasets.Value("uint16")),
        "meta": {"score": datasets.Value("float32"), "text": datasets.Value("string")},
    }
    columns = {
        "image": [str(tmp_path / "0.jpg"), *files[1:]],
        "label": [1, 0, 1],
        "tokens": [[1, 2], [], [3]],
        "meta": [{"score": n / 3, "text": "é" * n} for n in range(3)],
    }
    theirs = datasets.Dataset.from_dict(columns, datasets.Features(features))
    theirs = {"plain": theirs, "numpy": theirs.with_format("numpy"), "streaming": theirs.to_iterable_dataset()}[form]
    ds = cs.from_rows(tmp_path / "ds", theirs, fields={"image": Field((None, None, 3), "uint8", compress="jpeg")})
    assert list(ds["image"].encoded[:]) == files
    assert (ds["label"].classes, ds["label", :].tolist()) == (["cat", "dog"], [1, 0, 1])
    assert_same_rows(ds["tokens"], [np.array(row, np.uint16) for row in columns["tokens"]])
    assert_same(ds["meta.score", :], np.float32([0, 1 / 3, 2 / 3]))
    assert list(ds["meta.text"]) == ["", "é", "éé"]
    if form != "numpy":
        assert_same_rows(cs.from_rows(tmp_path / "arrays", theirs)["image"], map(by_pillow, files))
        assert list(cs.from_rows(tmp_path / "jpeg", theirs, compress="jpeg")["image"].encoded[:]) == files
