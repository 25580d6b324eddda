"""Classes, encoded images, dims and attrs travel with the values."""

import numpy as np
import pytest
import zarr

import chunkstore as cs
from tests.kinds.nullable import plain
from tests.varying import common


def labelled(classes, labels, **options):
    field = cs.Field(options.pop("shape", ()), "int8", classes=classes, **options)
    return cs.from_arrays(cs.MemoryStorage(), {"label": labels}, fields={"label": field})


def by_writer(old, new):
    with old.writer() as writer:
        writer.extend(new)


WAYS = {
    "dataset": lambda old, new: old.extend(new),
    "view": lambda old, new: old.extend(new.with_index().select("label")),
    "components": lambda old, new: old.extend(dict(new.items())),
    "writer": by_writer,
}


@pytest.mark.parametrize("way", WAYS)
def test_extending_matches_classes_by_name(way):
    old = labelled(["cat", "dog"], ["cat"], nullable=True)
    WAYS[way](old, labelled(["dog", "unused", "cat"], ["dog", "cat", -1, None], nullable=True))
    assert plain(old["label"][:]) == [0, 1, 0, -1, None]


def test_classes_in_ragged_rows_and_as_text():
    old, new = labelled(["a", "b"], [["a"]], shape=(None,)), labelled(["b", "a"], [["b", "a"], []], shape=(None,))
    old.extend(new)
    texts = cs.from_arrays(cs.MemoryStorage(), {"label": ["x"]})
    texts.extend(labelled(["b", "a"], [1, 0]))
    assert (old["label"][:].tolist(), list(texts["label"])) == ([[0], [1, 0], []], ["x", "a", "b"])


def test_a_new_class_is_refused_until_it_is_added(tmp_path):
    old, new = labelled(["cat", "dog"], [1]).save(tmp_path / "old", progress=False), labelled(["fox", "cat"], [1, 0])
    other = cs.open(old.url, "r+")
    assert other["label"].classes == ["cat", "dog"]
    with pytest.raises(ValueError, match=r"lacks here: \['fox'\].*add_classes"):
        old.extend(new)
    old["label"].add_classes(new["label"].classes)
    old.extend(new)
    other["label"].add_classes(["owl"])  # through a handle that has not seen the fox
    old.refresh()
    assert old["label"][:].tolist() == [1, 0, 2]
    for ds in old, other, cs.open(old.url):
        assert ds["label"].classes == ds.fields["label"].classes == ["cat", "dog", "fox", "owl"]


def test_a_handle_that_has_not_seen_a_new_class_writes_it_all_the_same(tmp_path):
    first = labelled(["cat"], [0]).save(tmp_path / "ds", progress=False)
    cs.open(first.url, "r+")["label"].add_classes(["dog"])
    first.append({"label": "dog"})
    assert (first["label"][:].tolist(), first["label"].classes) == ([0, 1], ["cat", "dog"])


def test_classes_that_cannot_be_added():
    ds = labelled(["cat"], [0])
    ds.add("x", [0.5])
    for name, classes in [("label", "dog"), ("label", list(map(str, range(128)))), ("x", ["a"])]:
        with pytest.raises(ValueError, match=f"Cannot add classes to '{name}'"):
            ds[name].add_classes(classes)
    assert ds["label"].classes == ["cat"]


def test_a_number_with_no_class_must_not_gain_one():
    with pytest.warns(cs.ChunkstoreWarning):
        new = labelled(["b"], [0, 1])
    with pytest.raises(ValueError, match="none of their classes but would be 'b'"):
        labelled(["a", "b"], [0]).extend(new)


def test_extending_copies_encoded_images_and_may_double_a_dataset():
    noise = np.random.default_rng(0).integers(0, 256, (3, 9, 7, 3), np.uint8)
    old, new = (
        cs.from_arrays(cs.MemoryStorage(), {"image": noise}, compress=codec, compresslevel=level)
        for codec, level in [("png", 0.5), ("jpeg", 0.3)]
    )
    before = list(old["image"].encoded[:])
    old.extend(new.take([2, 0]))
    old.extend(old)
    assert list(old["image"].encoded[:]) == [*before, *new["image"].encoded[[2, 0]]] * 2
    plain_pixels = cs.from_arrays(cs.MemoryStorage(), {"image": noise[:0]})
    plain_pixels.extend(new)
    common.assert_same(plain_pixels["image"][:], new["image"][:])


def test_extending_with_other_components_is_refused():
    ds = labelled(["cat"], [0])
    with pytest.raises(ValueError, match="has 'index'"):
        ds.extend(ds.with_index())
    with pytest.raises(TypeError, match="a dataset, a view, or a dict"):
        ds.extend([{"label": 0}])


def test_a_label_with_no_class_warns_and_is_stored():
    ds = labelled(["a", "b", "c"], [2, -1])
    for write in (lambda: ds.append({"label": 3}), lambda: ds.__setitem__(("label", 0), 3)):
        with pytest.warns(cs.ChunkstoreWarning, match="3 classes.*so 3 is not one.*add_classes"):
            write()
    assert ds["label"][:].tolist() == [3, -1, 3]


@pytest.mark.parametrize("batched", [False, True])
def test_a_filter_that_compares_classes_with_names_warns(batched):
    ds = labelled(["cat", "dog"], [0, 1]).with_index()
    with pytest.warns(cs.ChunkstoreWarning, match="'label' has classes, which read as their numbers"):
        assert not len(ds.filter(lambda row: row["label"] == "cat", batched=batched))
    assert len(ds.filter(lambda row: row["label"] == 0, batched=batched)) == 1
    assert not len(ds.filter(lambda row: row["index"] > 5, batched=batched))


def weather(**attrs):
    fields = {"t": cs.Field((2, 3), "float32", dims=("time", "y", "x")), "u": cs.Field((2,), "float32", dims=("y",))}
    ds = cs.create(cs.MemoryStorage(), fields, rows=6, attrs={"title": "weather"})
    ds["t"].attrs.update({"units": "K"} | attrs)
    return ds


def test_views_show_dims_and_attrs_and_saving_keeps_them():
    ds = weather()
    plain_dims = {"t": ("time", "y", "x"), "u": ("row", "y")}
    for view, dims in [
        (ds.take(3), plain_dims),
        (cs.concat([ds, ds.take(2)]), plain_dims),
        (cs.mix([ds, weather()], [1, 1]), plain_dims),
        (ds.map(dict), plain_dims),
        (ds.windows(2), {"t": ("row", "time", "y", "x"), "u": ("row", "step", "y")}),
    ]:
        for one in view, view.save(cs.MemoryStorage(), progress=False):
            assert {name: array.dims for name, array in one.items()} == dims
            assert (one.attrs, one["t"].attrs, one["u"].attrs) == ({"title": "weather"}, {"units": "K"}, {})
    with pytest.raises(TypeError):
        ds.take(3)["t"].attrs["units"] = "C"


def test_attrs_that_may_have_stopped_being_true_are_dropped():
    ds = weather(mean=1)
    assert cs.concat([ds, weather(mean=2)])["t"].attrs == {"units": "K"}
    view = ds.map(lambda row: {"t": row["t"] - 273, "kelvin": row["t"]})
    assert (view["t"].attrs, view["kelvin"].attrs) == ({}, {"units": "K", "mean": 1})


def test_joining_other_units_warns():
    ds, other = weather(), weather(units="C")
    with pytest.warns(cs.ChunkstoreWarning, match="'t' has the units 'K' .* 'C'"):
        assert cs.concat([ds, other])["t"].attrs == {}
    with pytest.warns(cs.ChunkstoreWarning, match="'t' has the units 'K' .* 'C'"):
        ds.extend(other)


def test_another_writers_dims_are_kept(tmp_path):
    array = zarr.open_group(tmp_path / "in", mode="w").create_array(
        "t", data=np.ones((4, 2)), dimension_names=["time", "x"], attributes={"units": "K"}
    )
    ds = cs.open(tmp_path / "in")
    assert ds.take(2)["t"].dims == ds.take(2).save(tmp_path / "out", progress=False)["t"].dims == ("time", "x")
    assert (ds.windows(2)["t"].dims, ds.windows(2)["t"].attrs) == (("row", "time", "x"), array.attrs.asdict())


def test_assigning_a_component_whose_classes_have_other_numbers_warns(tmp_path):
    ours, theirs = (
        cs.from_arrays(tmp_path / names[0], {"label": [0]}, fields={"label": cs.Field((), "uint8", classes=names)})
        for names in (["cat", "dog"], ["dog", "cat"])
    )
    ours["label", :] = ours["label"]
    with pytest.warns(cs.ChunkstoreWarning, match="assign the names"):
        ours["label", :] = theirs["label"]
