"""anndata, reading the originals, agrees with what comes back."""

import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import chunkstore as cs
from chunkstore.importers import base
from chunkstore.importers.science import csc

GENES = ["CD3E", "MS4A1", "Ångström", "LYZ", "NKG7", "GNLY", "PPBP"]


def cells(count=30, layout="csr", kinds=("T", "B"), genes=GENES, seed=0):
    rng = np.random.default_rng(seed)
    counts = (rng.poisson(0.5, (count, len(genes))) * (np.arange(count) % 5 > 0)[:, None]).astype("float32")
    obs = {
        "kind": pd.Categorical.from_codes(np.arange(count) % 3 - 1, kinds),
        "stage": pd.Categorical(np.arange(count) % 2 + 10, ordered=True),
        "depth": np.where(np.arange(count) == 2, np.nan, counts.sum(1)),
        "age": pd.array([None, 2**53 + 1, *range(count - 2)], "Int64"),
        "kept": pd.array([True, None] * (count // 2), "boolean"),
        "barcode": [f"é{n}" for n in range(count)],
    }
    return anndata.AnnData(
        counts if layout == "dense" else sparse.csr_matrix(counts).asformat(layout),
        pd.DataFrame(obs, pd.Index([f"cell{seed}-{n}" for n in range(count)], name="cell")),
        pd.DataFrame({"is_marker": np.arange(len(genes)) < 2}, genes),
        layers={"counts": sparse.csc_matrix(counts.astype("int32")), "scaled": counts / 2},
        obsm={"X_pca": rng.normal(size=(count, 3))},
    )


def saved(data, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # anndata's notice of its coming default for Zarr
        (data.write_zarr if path.suffix == ".zarr" else data.write_h5ad)(path)
        return (anndata.read_zarr if path.suffix == ".zarr" else anndata.read_h5ad)(path)


def convert(source, **options):
    return cs.convert(source, cs.MemoryStorage(), progress=False, **options)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def assert_same(ds, expected):
    matrices = {"X": expected.X, "obsm/X_pca": expected.obsm["X_pca"]}
    for name, matrix in (matrices | {f"layers/{name}": one for name, one in expected.layers.items()}).items():
        assert ds.fields[name].sparse == sparse.issparse(matrix)
        found = ds[name][:].to_scipy() if sparse.issparse(matrix) else ds[name][:]
        np.testing.assert_array_equal(dense(found), dense(matrix), strict=True)
    assert ds["obs_names"][:].tolist() == list(expected.obs_names)
    for name, column in expected.obs.items():
        classes, found = ds[f"obs/{name}"].classes, ds[f"obs/{name}"][:].tolist()
        wanted = [None if pd.isna(item) else str(item) if classes else item for item in column]
        assert [None if pd.isna(item) else classes[item] if classes else item for item in found] == wanted, name
    assert ds.constants["var_names"].tolist() == list(expected.var_names)


@pytest.mark.parametrize(
    ("name", "layout"), [("a.h5ad", "csr"), ("a.h5ad", "csc"), ("a.h5", "dense"), ("a.zarr", "csr")]
)
def test_a_row_for_each_cell(name, layout, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "BATCH_BYTES", 1500)
    monkeypatch.setattr(csc, "_SLAB_ENTRIES", 20)
    monkeypatch.setattr(sparse.csr_matrix, "toarray", None, raising=False)
    monkeypatch.setattr(sparse.csc_matrix, "toarray", None, raising=False)
    expected = saved(cells(layout=layout), tmp_path / name)
    ds = convert(tmp_path / name)
    monkeypatch.undo()
    assert_same(ds, expected)
    assert (ds["obs/kind"].classes, ds["obs/kind", 0], ds.fields["obs/stage"].nullable) == (["T", "B"], None, False)
    assert (ds["obs/stage"].attrs, ds.constants["var/is_marker"].sum()) == ({"ordered": True}, 2)


@pytest.mark.parametrize("later", [["low", "high"], ["low", "mid", "high"]])
def test_joined_categories_are_ordered_only_where_anndata_says_so(later, tmp_path):
    parts = []
    for name, grades in {"a": ["low", "high"], "b": later}.items():
        obs = pd.DataFrame({"grade": pd.Categorical(grades, grades, ordered=True)}, [name + one for one in grades])
        parts.append(saved(anndata.AnnData(obs=obs), tmp_path / f"{name}.h5ad"))
    is_ordered = getattr(anndata.concat(parts).obs["grade"].dtype, "ordered", False)
    assert convert(tmp_path)["obs/grade"].attrs == ({"ordered": True} if is_ordered else {})


def test_views_and_copies_keep_the_genes(tmp_path):
    expected = saved(cells(), tmp_path / "a.h5ad")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "a.h5ad", "a.h5ad")
    view = convert(tmp_path / "a.zip").take([7, 3, 3])
    with pytest.warns(UserWarning, match="not unique"):
        expected = expected[[7, 3, 3]].copy()
    assert_same(view.save(tmp_path / "copy", progress=False), expected)
    some = convert(tmp_path / "a.h5ad", select=["obs/kind", "obsm"])
    assert (some.keys(), list(some.constants)) == (["obs/kind", "obsm/X_pca"], [])


def test_files_are_joined_with_classes_matched_by_name_if_their_genes_agree(tmp_path):
    parts = [saved(cells(), tmp_path / "a.h5ad"), saved(cells(10, "csc", ("NK", "T"), seed=1), tmp_path / "b.h5ad")]
    with ThreadPoolExecutor(2) as executor:
        ds = convert(tmp_path, executor=executor)
    assert_same(ds, anndata.concat(parts))
    parts[1].var["is_marker"] = True
    saved(parts[1], tmp_path / "b.h5ad")
    with pytest.warns(cs.ChunkstoreWarning, match="'var/is_marker'"):
        assert list(convert(tmp_path).constants) == ["var_names"]
    saved(cells(genes=GENES[::-1]), tmp_path / "b.h5ad")
    with pytest.raises(cs.FormatError, match=r"b\.h5ad.*'var_names'"):
        convert(tmp_path)
    with pytest.raises(ValueError, match="'var_names' differs"):
        cs.concat([ds.select("X"), convert(tmp_path / "b.h5ad", select="X")])


def test_raw_counts_come_with_their_own_genes_and_the_rest_is_named(tmp_path):
    data = cells()
    data.raw = data.copy()
    data = data[:, :2].copy()
    data.obsp["near"], data.uns["note"] = sparse.eye(30, format="csr"), "text"
    data.obsm["table"] = pd.DataFrame({"n": np.arange(30)}, data.obs_names)
    data.obsm["texts"] = np.full((30, 2), "a")
    expected = saved(data, tmp_path / "a.h5ad")
    with pytest.warns(cs.ChunkstoreWarning) as caught:
        ds = convert(tmp_path / "a.h5ad")
    assert all(name in str([one.message for one in caught]) for name in ("obsp/near", "uns/note", "obsm/texts"))
    np.testing.assert_array_equal(ds["raw/X"][:].to_dense(), expected.raw.X.toarray())
    assert (ds.constants["raw/var_names"].tolist(), ds["obsm/table/n", 4]) == (GENES, 4)


def test_categories_as_version_0_7_wrote_them(tmp_path):
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        file["X"] = np.eye(2)
        for name, columns in ("obs", ["kind"]), ("var", []):
            marks = {"encoding-type": "dataframe", "encoding-version": "0.1.0", "_index": "_index"}
            file.create_group(name).attrs.update(marks | {"column-order": np.array(columns, h5py.string_dtype())})
            file[name]["_index"] = ["a", "b"]
        file["obs/kind"], file["obs/__categories/kind"] = np.array([1, -1], "int8"), ["T", "B"]
        file["obs/kind"].attrs["categories"] = file["obs/__categories/kind"].ref
    ds = convert(tmp_path / "a.h5ad")
    assert (ds["obs/kind"].classes, ds["obs/kind"][:].tolist(), len(ds.keys())) == (["T", "B"], [1, None], 3)


@pytest.mark.parametrize("path", ["X/indices", "layers/counts/indices", "obs/kind/codes"])
def test_numbers_that_point_nowhere_are_damage(path, tmp_path):
    saved(cells(), tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "a.h5ad", "r+") as file:
        file[path][3] = 99
    with pytest.raises(cs.FormatError, match=r"a\.h5ad as AnnData"):
        cs.convert(tmp_path / "a.h5ad", tmp_path / "ds", progress=False)
    assert not list((tmp_path / "ds").rglob("*.json"))


def test_a_codec_that_could_run_code_is_refused(tmp_path):
    import numcodecs

    for name, encoding in {"": "anndata", "obs": "dataframe"}.items():
        group = zarr.open_group(tmp_path, path=name, zarr_format=2, attributes={"encoding-type": encoding})
    group.create_array("n", shape=(1,), dtype="i1", filters=[numcodecs.Pickle()])
    with pytest.raises(cs.FormatError, match="pickle"):
        convert(tmp_path)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=3), st.integers(0, 99))
def test_to_scipy_gives_the_same_array(shape, seed):
    values = np.random.default_rng(seed).poisson(0.6, [n + 1 for n in shape])
    whole = cs.Sparse.of(values)
    for rows in slice(None), slice(None, None, -2):
        np.testing.assert_array_equal(whole[rows].to_scipy().toarray(), values[rows])
        np.testing.assert_array_equal(whole[rows].indices, np.argwhere(values[rows]))


def test_null_rows_do_not_become_zeros_in_scipy():
    ds = cs.from_rows(cs.MemoryStorage(), [{"x": cs.Sparse([1], [2], 3)}, {"x": None}])
    with pytest.raises(ValueError, match="null"):
        ds["x"][:].to_scipy()
    assert ds["x"][:1].to_scipy().toarray().tolist() == [[0, 2, 0]]
