"""Stored rows that vary, against plain lists, SciPy, zarr and xarray."""

import numpy as np
import pytest
import scipy.sparse
import zarr
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import chunkstore as cs
from tests.arrays.indices import any_index
from tests.varying.common import assert_same, assert_same_rows, counted, rows_in

pytestmark = pytest.mark.filterwarnings("ignore:.*small writes:chunkstore.ChunkstoreWarning")

FIELDS = {
    "tokens": cs.Field((None,), "int32"),
    "blocks": cs.Field((2, None, 3), "float32", compress="lz4"),
    "text": cs.Field((), str),
    "blob": cs.Field((), bytes, compress="zstd"),
    "picture": cs.Field((None, None, 3), "uint8", compress="png"),
    "counts": cs.Field((4, 50), "int16", sparse=True),
}
BLANK = {name: np.zeros(field.least_shape, field.dtype) for name, field in FIELDS.items()} | {"text": "", "blob": b""}


def row_from(seed):
    rng = np.random.default_rng(seed)
    short, long = rng.integers(4), rng.choice([0, 1, 7, 4096, 9000])  # which fill a chunk exactly, and cross several
    return {
        "tokens": rng.integers(-99, 99, long, np.int32),
        "blocks": rng.random((2, long // 8, 3), np.float32),
        "text": "naïve 👩‍🔬\0" * short,
        "blob": rng.bytes(long) + b"\0" * short,
        "picture": rng.integers(256, size=(short + 1, 5 - short, 3), dtype=np.uint8),
        "counts": (rng.integers(1, 9, (4, 50)) * (rng.random((4, 50)) < short / 3)).astype(np.int16),
    }


def columns_of(rows):
    return {name: [row[name] for row in rows] for name in FIELDS}


def assert_holds(ds, rows):
    assert len(ds) == len(rows)
    assert_same_rows(ds, rows)
    assert_same_rows(rows_in([ds[::-2]]), rows[::-2])
    assert_same_rows(rows_in(ds.loader(3)), rows)


seeds = st.integers(0, 999)
steps = st.tuples(st.sampled_from(["append", "extend", "write", "replace", "buffer", "resize", "reopen"]), seeds)


@settings(max_examples=10)
@given(st.lists(steps, min_size=3, max_size=7))
def test_any_run_of_writes_leaves_what_a_list_would_hold(tmp_path_factory, steps):
    path, rows = tmp_path_factory.mktemp("ds"), [row_from(1), row_from(2)]
    ds = cs.from_arrays(path, columns_of(rows), fields=FIELDS)
    for step, seed in steps:
        new, place = [row_from(seed + n) for n in range(3)], seed % len(rows)
        if step == "append":
            ds.append(new[0])
            rows.append(new[0])
        elif step == "extend":
            ds.extend(columns_of(new))
            rows += new
        elif step == "write":
            with ds.writer() as writer:
                writer.append(new[0])
                writer.extend(columns_of(new[1:]))
            rows += new
        elif step == "replace":
            ds[place] = rows[place] = new[0]
        elif step == "buffer":
            with ds.buffered():
                ds[place] = rows[place] = new[0]
                assert_same(ds[place], new[0])
                ds[-1] = new[1]
                ds[-1] = rows[-1] = new[2]
        elif step == "resize":
            rows = (rows + [BLANK] * 6)[: 1 + seed % 6]
            ds.resize(len(rows))
        else:
            ds = cs.open(path, "r+")
        assert_same(ds[-1], rows[-1])
    assert_holds(ds, rows)
    assert_holds(cs.open(path), rows)
    assert ds.verify() == []


@pytest.fixture
def stored(tmp_path):
    rows = [row_from(seed) for seed in range(12)]
    return cs.from_arrays(tmp_path / "ds", columns_of(rows), fields=FIELDS), rows


def test_no_rows_and_unwritten_rows_read_as_empty(tmp_path):
    assert_holds(cs.create(tmp_path / "none", FIELDS), [])
    assert_holds(cs.create(tmp_path / "blank", FIELDS, rows=3), [BLANK] * 3)


def test_rows_cut_off_by_shrinking_do_not_come_back(stored):
    ds, rows = stored
    ds.resize(5)
    ds.resize(8)
    assert_holds(ds, rows[:5] + [BLANK] * 3)


def test_several_rows_come_as_ragged_objects_and_sparse(stored):
    kinds = {name: type(column) for name, column in stored[0][[3, 1, 3]].items()}
    assert list(kinds.values()) == [cs.Ragged, cs.Ragged, np.ndarray, np.ndarray, cs.Ragged, cs.Sparse]
    assert stored[0]["text", :2].dtype == object


def test_what_is_read_is_the_callers_own(stored):
    ds, rows = stored
    for values in (ds["tokens", :].values, ds["blocks", :].values, ds["counts", :].values, ds["picture", 0]):
        assert values.flags.aligned
        values[...] = 0
    assert_holds(ds, rows)


def test_batches_read_from_one_dataset_can_be_written_to_another(stored, tmp_path):
    ds, rows = stored
    copy = cs.from_arrays(tmp_path / "copy", ds[:4], fields=FIELDS)
    copy.extend(ds[4:])
    copy[[1, 0]] = ds[[5, 6]]
    assert_holds(copy, [rows[6], rows[5], *rows[2:]])


def test_a_reader_sees_a_row_that_another_writer_replaces(stored):
    ds, _ = stored
    reader = cs.open(ds.url)
    list(reader)
    ds["tokens", 2] = longer = np.arange(20_000, dtype=np.int32)
    assert_same(reader["tokens", 2], longer)


def test_part_of_a_ragged_row_can_be_assigned(tmp_path):
    ds = cs.from_arrays(tmp_path, {"x": [[1, 2, 3], [4]]})
    ds["x", 0, 1:] = 9
    assert ds["x", :].tolist() == [[1, 9, 9], [4]]


def test_saving_reclaims_the_space_of_replaced_rows(tmp_path):
    ds = cs.from_arrays(tmp_path / "old", {"x": [np.arange(5000), np.arange(3)]})
    ds["x", 0] = [7]
    ds.save(tmp_path / "new")
    assert zarr.open_array(tmp_path / "old/x/values").shape == (5004,)
    assert zarr.open_array(tmp_path / "new/x/values")[:].tolist() == [7, 0, 1, 2]


def test_zarr_and_xarray_read_the_rows_with_no_plug_in(stored):
    import xarray

    ds, rows = stored
    ds[3] = rows[3] = row_from(77)
    tree = xarray.open_datatree(ds.url, engine="zarr", consolidated=False, mask_and_scale=False)
    for group in (zarr.open_group(ds.url, mode="r"), tree):

        def read(name, part="values", group=group):
            values = np.asarray(group[name][part][...])
            return [
                (values[start : start + np.prod(shape)], shape) for start, *shape in np.asarray(group[name]["index"])
            ]

        for name in ("tokens", "blocks"):
            assert_same_rows([values.reshape(shape) for values, shape in read(name)], [row[name] for row in rows])
        assert [values.tobytes().decode() for values, _ in read("text")] == [row["text"] for row in rows]
        assert [values.tobytes() for values, _ in read("picture")] == list(ds["picture"].encoded[:])
        for (values, _), (indices, _), row in zip(read("counts"), read("counts", "indices"), rows, strict=True):
            assert_same(scipy.sparse.coo_array((values, indices.T), (4, 50)).toarray(), row["counts"])


@pytest.fixture(scope="module")
def long_rows(tmp_path_factory):
    rng = np.random.default_rng(0)
    columns = {
        "cube": [rng.random(shape, np.float32) for shape in [(1, 1, 3), (9, 1500, 3), (700, 11, 3)]],
        "line": [np.arange(n, dtype=np.int32) for n in (5, 0, 1_000_000)],
        "blob": [b"ab\0", b"", rng.bytes(1_000_000)],
        "text": ["é", "", "aé€👩" * 100_000],
    }
    return cs.from_arrays(tmp_path_factory.mktemp("long"), columns), columns


@given(st.data())
def test_indexing_inside_a_row_is_what_numpy_gives(long_rows, data):
    ds, columns = long_rows
    number = data.draw(st.integers(-3, 2))
    row = columns["cube"][number]
    points = hnp.integer_array_indices(row.shape, result_shape=st.just((3,)))
    mixed = st.tuples(st.slices(len(row)), st.lists(st.integers(0, row.shape[1] - 1), min_size=1, max_size=3))
    key = data.draw(hnp.basic_indices(row.shape, allow_newaxis=True) | points | mixed | st.just(row[..., 0] > 0.999))
    assert_same(ds[("cube", number, *(key if isinstance(key, tuple) else [key]))], row[key])


@given(st.sampled_from(["blob", "text"]), st.integers(0, 2), st.slices(20) | st.slices(500_000))
def test_slicing_text_and_bytes_is_what_python_gives(long_rows, name, number, key):
    ds, columns = long_rows
    assert_same(ds[name, number, key], columns[name][number][key])


def test_single_items_and_slices_of_several_rows(long_rows):
    ds, columns = long_rows
    assert (ds["text", 2, 3], ds["text", 2, -2], ds["blob", 0, 1], ds["line", 2, -1]) == ("👩", "€", 98, 999_999)
    assert ds["line", :, :2].tolist() == [[0, 1], [], [0, 1]]
    assert ds["line", [0, 2], -1].tolist() == [4, 999_999]
    assert ds["text", :, :2].tolist() == [text[:2] for text in columns["text"]]
    for key in [("line", 0, 5), ("line", 3, 0), ("line", 0, 0, 0), ("text", 0, 1), ("blob", 1, 0), ("text", 0, [0])]:
        with pytest.raises(IndexError):
            ds[key]


@pytest.fixture(scope="module")
def even_rows(tmp_path_factory):
    cube = np.random.default_rng(0).integers(0, 3, (4, 3, 2, 5), np.int16)
    fields = {"sparse": cs.Field((3, 2, 5), "int16", sparse=True), "ragged": cs.Field((None, 2, 5), "int16")}
    return cs.from_arrays(tmp_path_factory.mktemp("even"), dict.fromkeys(fields, cube), fields=fields), cube


@settings(max_examples=200)
@given(st.data())
def test_an_index_that_goes_inside_several_rows_pairs_its_arrays_as_numpy_does(even_rows, data):
    ds, cube = even_rows
    inside = data.draw(any_index(cube.shape[1:]))
    assume(any(item is not ... for item in inside) and not any(isinstance(item, bool) for item in inside))
    rows = data.draw(st.sampled_from([2, slice(None, None, -2), [1], [3, 0], [1, 1, 2], np.arange(4) % 3 == 0]))
    try:
        expected = cube[rows, *inside]
    except IndexError:
        for name in ["sparse", "ragged"]:
            with pytest.raises(IndexError):
                ds[name, rows, *inside]
        return
    assert_same(ds["sparse", rows, *inside], expected)
    if np.ndim(rows) and len(expected) and all(np.ndim(item) < 2 or item.dtype == bool for item in inside):
        assert_same(np.asarray(ds["ragged", rows, *inside]), expected)


def test_a_bare_flag_beside_a_list_of_ragged_rows_is_refused(even_rows):
    with pytest.raises(IndexError, match="True cannot be paired"):
        even_rows[0]["ragged", [0, 1], True]


@pytest.mark.parametrize(
    "through",
    [lambda ds: ds, lambda ds: ds.take([0, 1, 2]).with_index().select(*ds.keys()), lambda ds: cs.concat([ds, ds])],
    ids=["dataset", "views", "concat"],
)
def test_a_slice_of_a_long_row_costs_one_small_read(long_rows, through):
    ds, storage = counted(long_rows[0].url)
    for name, key in {"line": np.s_[500_000:502_000], "blob": np.s_[-9000:], "text": np.s_[5:900]}.items():
        ds[name, 0]  # which fetches the shards' indexes
        storage.taken()
        assert_same(through(ds)[name, 2, key], long_rows[1][name][2][key])
        reads, size = storage.taken(f"{name}/values")
        assert reads == 1
        assert size <= 2 * (16 * 1024 + 4)


@pytest.mark.parametrize("kind", ["csr_array", "csr_matrix", "csc_array", "coo_matrix", "lil_array", "dok_array"])
def test_scipy_goes_in_whole_or_row_by_row(tmp_path, kind):
    array = scipy.sparse.random_array((40, 1000), density=0.002, dtype=np.float32, rng=0).toarray()
    given = getattr(scipy.sparse, kind)(array)
    ds = cs.from_arrays(tmp_path / "whole", {"x": given})
    ds.extend({"x": given})
    ds["x", 0] = getattr(scipy.sparse, kind)(array[[5]])
    assert ds.fields["x"] == cs.Field((1000,), "float32", sparse=True)
    assert_same(np.asarray(ds["x"]), np.concatenate([array[[5]], array[1:], array]))
    by_row = cs.from_rows(tmp_path / "rows", ({"x": getattr(scipy.sparse, kind)(row[None])} for row in array))
    assert_same(by_row["x", :], array)


def test_a_sparse_row_too_wide_to_be_dense_is_stored_and_loaded(tmp_path):
    ds = cs.from_arrays(tmp_path, {"x": [cs.Sparse([2**40, 3], [1.5, 2.5], 2**41), cs.Sparse([], [], 2**41)]})
    (batch,) = ds.map(lambda row: row).loader(2)
    assert (batch["x"].indices.tolist(), batch["x"].values.tolist()) == ([[0, 3], [0, 2**40]], [2.5, 1.5])


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("blocks", np.zeros((2, 5, 4)), r"shape \(2, 5, 4\).*\(2, None, 3\)"),
        ("tokens", [[1, 2]], r"shape \(1, 2\)"),
        ("tokens", 3, r"shape \(\)"),
        ("tokens", [1.5], "would change"),
        ("tokens", [[1], [1, 2]], "Cannot use"),
        ("tokens", None, "None"),
        ("text", b"bytes", "holds str"),
        ("text", None, "not nullable"),
        ("text", "\ud800", "Unicode"),
        ("blob", "text", "holds bytes"),
        ("counts", cs.Sparse([1], [1], 50), r"shape \(50,\)"),
        ("counts", cs.Sparse([[1, 1]], [1e6], (4, 50)), "would change"),
        ("picture", np.zeros((4, 4, 2), np.uint8), r"shape \(4, 4, 2\)"),
        ("picture", np.full((4, 4, 3), 0.5), "would change"),
    ],
)
def test_a_bad_row_is_named_with_its_component_and_changes_nothing(name, value, words):
    rows = [row_from(1), row_from(2)]
    ds = cs.from_arrays("memory://bad-rows", columns_of(rows), fields=FIELDS, overwrite=True)
    bad = rows[0] | {name: value}
    for number, write in enumerate(
        [lambda: ds.__setitem__(1, bad), lambda: ds.append(bad), lambda: ds.extend(columns_of([rows[0], bad]))], 1
    ):
        with pytest.raises(ValueError, match=rf"(?i)row {number} of (the component )?'{name}'") as caught:
            write()
        assert caught.match(words)
    assert_same_rows(cs.open(ds.url), rows)


@pytest.mark.parametrize(
    ("field", "column"),
    [
        (cs.Field((None,), "uint8"), cs.Ragged([1, 2, 300], [0, 2, 3])),
        (cs.Field((None, 2), "int64"), cs.Ragged.from_rows([[[1, 2]], [[1, 2, 3]]])),
        (cs.Field((9,), "uint8", sparse=True), cs.Sparse([[0, 0], [1, 0]], [1, 300], (2, 9))),
    ],
)
def test_the_bad_row_of_a_whole_column_is_named(tmp_path, field, column):
    with pytest.raises(ValueError, match=r"(?i)row 1 of (the component )?'x'"):
        cs.create(tmp_path, {"x": field}).extend({"x": column})


@pytest.mark.parametrize("data", [b"a\xff", "é".encode()])
def test_bytes_that_are_not_whole_characters_are_not_stored_as_text(tmp_path, data):
    with pytest.raises(ValueError, match="of 'x'"):
        cs.create(tmp_path, {"x": cs.Field((), str)}).extend({"x": cs.Ragged(np.frombuffer(data, np.uint8), [0, 1, 2])})


def flip(file):
    data = bytearray(file.read_bytes())
    data[10] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("harm", [flip, lambda file: file.unlink(), lambda file: file.write_bytes(b"short")])
@pytest.mark.parametrize("folder", ["tokens/values", "tokens/index", "text/values", "picture/values", "counts/indices"])
def test_damage_is_reported_by_every_way_of_reading(stored, tmp_path, folder, harm):
    (file,) = (path for path in (tmp_path / "ds" / folder).glob("c/**/*") if path.is_file())
    harm(file)
    ds, name = cs.open(tmp_path / "ds"), folder.partition("/")[0]
    for read in (lambda: ds[name, :], lambda: list(ds), lambda: list(ds.map(dict).loader(4, shuffle=True))):
        with pytest.raises(cs.CorruptionError, match=rf"'{name}' is damaged in rows \d+ to \d+.*{folder}"):
            read()
    (problem,) = ds.verify()
    assert folder in problem
    assert_same_rows(ds["blob"], [row["blob"] for row in stored[1]])


@pytest.mark.parametrize("entry", [[10**9, 1], [-1, 1], [0, -1], [2**62, 2**62]])
def test_an_index_entry_outside_the_values_is_damage(tmp_path, entry):
    cs.from_arrays(tmp_path, {"x": [[1, 2], [3]]})
    zarr.open_array(tmp_path / "x/index")[1] = entry
    with pytest.raises(cs.CorruptionError, match="Row 1 of 'x'"):
        cs.open(tmp_path)["x", 1]
    assert len(cs.open(tmp_path).verify()) == 1
