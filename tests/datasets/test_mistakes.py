"""What new users try first. Each gets the way out, and changes nothing."""

import operator

import numpy as np
import pytest

import chunkstore as cs

LABELS = np.arange(10) % 4
MASKED = np.ma.masked_equal(LABELS, 3)


@pytest.fixture
def ds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table.csv").write_text("a\n1\n")
    return cs.from_arrays("data", {"label": LABELS})


def new(**options):
    return cs.from_arrays("new", {"x": LABELS}, **options)


MISTAKES = {
    "open a file": (lambda ds: cs.open("table.csv"), FileNotFoundError, r"table.csv.*convert\(\)"),
    "no timeout": (lambda ds: cs.open("data", timeout=None), ValueError, "timeout must be a number of seconds"),
    "Array without a storage": (lambda ds: cs.Array("data/label", "r"), TypeError, r"Storage.*use open\(\)"),
    "View by hand": (cs.View, TypeError, r"select\(\)"),
    "Loader by hand": (lambda ds: cs.Loader(ds, 32), TypeError, r"loader\(batch_size\)"),
    "rows for arrays": (lambda ds: cs.from_arrays("new", [{"x": 1}]), ValueError, r"this list.*from_rows\(\)"),
    "a Field for fields": (lambda ds: new(fields=cs.Field()), ValueError, "fields must be a dict"),
    "a dtype for a Field": (lambda ds: new(fields={"x": "int32"}, compress="lz4"), TypeError, "'x' needs a Field"),
    "a level with no codec": (lambda ds: new(compresslevel=1), ValueError, 'compress="zstd"'),
    "text for shuffle": (lambda ds: ds.split({"a": 0.5, "b": 0.5}, shuffle="no"), TypeError, "True or False"),
    "text for a flag": (lambda ds: cs.from_arrays("data", {"x": [1]}, overwrite="False"), TypeError, "True or False"),
    "compare to a number": (lambda ds: operator.setitem(ds, ("label", ds["label"] != 3), 0), TypeError, r"'\]\[:\]"),
    "compare two components": (lambda ds: ds["label"] == ds.take(10)["label"], TypeError, r"filter\(\)"),
    "masked column": (
        lambda ds: cs.from_arrays("new", {"x": MASKED}, fields={"x": cs.Field()}),
        ValueError,
        r"Row 3 .*'x'.*filled\(\)",
    ),
    "masked row": (
        lambda ds: cs.from_rows("new", [{"x": MASKED}], fields={"x": cs.Field(10)}),
        ValueError,
        r"Row 0 .*'x'.*filled\(\)",
    ),
    "masked assignment": (lambda ds: operator.setitem(ds, "label", MASKED + 1), ValueError, r"'label'.*filled\(\)"),
    "values for a name": (lambda ds: ds.split({"a": 0.5, "b": 0.5}, stratify=LABELS), KeyError, r"\['label'\]"),
    "del": (lambda ds: operator.delitem(ds, "label"), TypeError, r"drop\(\)"),
    "shuffle": (lambda ds: ds.shuffle(), AttributeError, "shuffle=True"),
    "append to a view": (lambda ds: ds.take(3).append({"label": 1}), AttributeError, r"read-only.*save\(\)"),
    "any other attribute": (lambda ds: ds.lable, AttributeError, "'Dataset' object has no attribute 'lable'"),
    "write a component opened alone": (
        lambda ds: operator.setitem(cs.open("data/label", "r+"), "data", 0),
        cs.ReadOnlyError,
        "data/label.*open the dataset",
    ),
}


@pytest.mark.parametrize(("mistake", "kind", "way_out"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named_with_its_way_out_and_changes_nothing(ds, tmp_path, mistake, kind, way_out):
    with pytest.raises(kind, match=way_out):
        mistake(ds)
    assert cs.open("data")["label"][:].tolist() == LABELS.tolist()
    assert not (tmp_path / "new").exists()


def test_what_only_looks_like_a_mistake_works(ds):
    assert (ds["label"] == LABELS).all()
    assert len({ds["label"], ds["label"]}) == 2
    assert cs.from_arrays("whole", {"x": np.ma.masked_equal(LABELS, 9)})["x"][:].tolist() == LABELS.tolist()
    assert new(compress="zstd").save("smaller", compresslevel=1).compresslevel == {"x": 1}
    assert set(cs.__all__) <= set(dir(cs))


def test_datasets_can_be_joined_one_at_a_time_past_the_recursion_limit(ds):
    joined = ds.take(1)
    for number in range(1, 400):
        joined = cs.concat([joined, ds.take([number % 10])])
    assert next(iter(joined.loader(400)))["label"].tolist() == LABELS.tolist() * 40


@pytest.mark.parametrize("dtype", ["float32", "Int64"])
@pytest.mark.parametrize("names", [["a", "b"], [0, 1]])
def test_a_data_frame_as_one_component_gives_its_rows_and_not_the_names_of_its_columns(dtype, names):
    values = [[5, 6], [7, 8]]
    frame = pytest.importorskip("pandas").DataFrame(values, index=[9, 3], columns=names, dtype=dtype)
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": frame})
    ds.extend({"x": frame})
    assert ds["x"][:].tolist() == 2 * values
